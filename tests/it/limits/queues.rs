//! Limits as the receiving server sees them, pauses, and whose turn it is.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::json;

use super::{submit_calls, why};
use crate::support::{Call, Reply, Site, Web, outcomes, until};

const SECTIONS: [&str; 2] = ["[queue.default]", "[target.default]"];

fn reload(site: &Site, config: &str) {
    site.write("retryd.toml", config);
    site.run(&["reload"]).ok();
}

#[test]
fn concurrency_holds_across_reloads() {
    for section in SECTIONS {
        let (release, released) = crossbeam_channel::unbounded();
        // How many calls were open as each came in, itself included.
        let loads = Arc::new(Mutex::new(Vec::new()));
        let noted = Arc::clone(&loads);
        let open = AtomicUsize::new(0);
        let web = Web::new(move |_| {
            noted.lock().unwrap().push(open.fetch_add(1, SeqCst) + 1);
            let _: Result<(), _> = released.recv();
            open.fetch_sub(1, SeqCst);
            Reply::new(200)
        });
        let site = Site::new(&format!("{section}\nconcurrency = 3"));
        let _daemon = site.serve();
        let last = submit_calls(&mut site.link(), &web, 60)[59];
        let mut answered = 0;
        let mut seen = 0;
        for (limit, at_first) in [(3, 3), (6, 6), (2, 6)] {
            reload(&site, &format!("{section}\nconcurrency = {limit}"));
            until("the limit is reached", || loads.lock().unwrap().len() >= answered + at_first);
            assert_eq!(why(&site.show(last)).0, "concurrency");
            for _ in 0..10 {
                release.send(()).unwrap();
            }
            answered += 10;
            until("the limit is reached again", || loads.lock().unwrap().len() >= answered + limit);
            let loads = loads.lock().unwrap();
            assert_eq!((loads[seen..].iter().max(), loads.len()), (Some(&limit), answered + limit), "{section}");
            seen = loads.len();
        }
    }
}

/// A busy machine can bunch calls up, but only by making some late. So each is held against the
/// earliest time that the rate allows, counted from a moment before any of them was granted.
#[track_caller]
fn assert_paced(calls: &[Call], from: Instant, gap: Duration) {
    for (n, call) in (0..).zip(calls) {
        // The daemon lets a start that is up to 1 ms late count as on time.
        assert!(call.at + Duration::from_millis(1) >= from + gap * n, "call {n} came after {:?}", call.at - from);
    }
}

#[test]
fn a_rate_holds_across_reloads() {
    for section in SECTIONS {
        let config = |rate: &str| format!("{section}\nconcurrency = 1\nrate = '{rate}'");
        let web = Web::new(|_| Reply::new(200));
        let site = Site::new(&config("1/h"));
        let _daemon = site.serve();
        let ids = submit_calls(&mut site.link(), &web, 30);
        site.wait(ids[0]);
        reload(&site, &config("2/h"));
        assert_eq!((why(&site.show(ids[1])).0, web.calls().len()), ("rate", 1), "a reload forgets no start");

        let faster = Instant::now();
        reload(&site, &config("50/s"));
        site.wait(ids[29]);
        assert_paced(&web.calls()[1..], faster, Duration::from_millis(20));

        submit_calls(&mut site.link(), &web, 3000);
        reload(&site, &config("10/s"));
        // One call may be on its way, granted under the old rate.
        let slower = Instant::now();
        let first = web.calls().len() + 1;
        until("more calls have come", || web.calls().len() >= first + 6);
        assert_paced(&web.calls()[first..], slower, Duration::from_millis(100));
    }
}

#[test]
fn a_slow_rate_outlasts_a_crash() {
    for section in SECTIONS {
        let web = Web::new(|_| Reply::new(200));
        let site = Site::new(&format!("{section}\nrate = '1/h'"));
        let daemon = site.serve();
        site.wait(submit_calls(&mut site.link(), &web, 1)[0]);
        daemon.kill();
        let _daemon = site.serve();
        let job = site.show(submit_calls(&mut site.link(), &web, 1)[0]);
        assert!(why(&job).1.contains("has a rate limit of 1/h; its next start is in "), "{job}");
    }
}

#[test]
fn a_pause_outlasts_a_crash_and_holds_only_its_own_queue() {
    let site = Site::new("[queue.mail]");
    let daemon = site.serve();
    assert!(site.run(&["pause", "mial"]).fails(1).contains("did you mean 'mail'?"));
    site.run(&["pause", "mail"]).ok();
    let held = site.submit(&["--queue", "mail", "--", "true"]);
    daemon.kill();

    let _daemon = site.serve();
    site.run(&["retry", &held.to_string()]).ok();
    site.submit(&["--wait", "--", "true"]);
    assert_eq!(why(&site.show(held)), ("pause", "queue 'mail' is paused, until it is resumed"));
    let status = site.run(&["status"]).ok();
    assert!(status.lines().any(|line| line.starts_with("mail") && line.contains("paused")), "{status}");
    site.run(&["resume", "mail"]).ok();
    assert_eq!(outcomes(&site.wait(held)), ["ok"]);
}

#[test]
fn queues_take_turns_unless_one_has_priority() {
    let site = Site::new("[workers]\nhttp = 1\n[queue.a]\n[queue.b]\n[queue.urgent]\npriority = 1");
    let web = Web::new(|_| Reply::new(200));
    let _daemon = site.serve();
    let queues = ["a", "a", "a", "b", "b", "urgent", "urgent"];
    let jobs = queues.map(|queue| json!({"http": {"url": web.url(&format!("/{queue}"))}, "queue": queue}));
    for id in site.link().submit_all(jobs) {
        site.wait(id);
    }
    let paths: String = web.calls().into_iter().map(|call| call.path).collect();
    assert_eq!(paths, "/urgent/urgent/a/b/a/b/a");
}

#[test]
fn a_queue_gives_its_jobs_a_policy_and_a_timeout() {
    let site =
        Site::new("[queue.brief]\npolicy = 'twice'\ntimeout = '50ms'\n[policy.twice]\nsleep = 0\nmax_attempts = 2");
    let _daemon = site.serve();
    let id = site.submit(&["--queue", "brief", "--", "sleep", "100"]);
    assert_eq!(outcomes(&site.wait(id)), ["timeout", "timeout"]);
}
