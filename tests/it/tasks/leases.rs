//! How tasks are handed out.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{finish, ids, lease, take};
use crate::support::{Link, Site, millis, outcomes};

/// A connection whose `lease` the daemon has read.
fn blocked(site: &Site, fields: Value) -> Link {
    let mut link = site.link();
    link.status();
    link.send(&lease(fields));
    // Connections are read in the order that they came.
    site.link().status();
    link
}

#[test]
fn a_task_waits_untouched_until_a_worker_takes_it() {
    let site = Site::new("[queue.mail]");
    let _daemon = site.serve();
    let mut link = site.link();
    let id = site.submit(&["--queue", "mail", "--task", "{\n\"to\": [\"ann\", null]\n}"]);
    assert!(ids(&link.ok(lease(json!({})))).is_empty());
    let job = link.show(id);
    assert_eq!((&job["state"], &job["waits_for"], outcomes(&job).len()), (&json!("waiting"), &json!("worker"), 0));

    let leased = link.ok(lease(json!({"queue": "mail"})))["leases"][0].take();
    assert_eq!((&leased["id"], &leased["attempt"]), (&json!(id), &json!(1)));
    assert_eq!(leased["task"], json!({"to": ["ann", null]}));
    assert_eq!(link.show(id)["state"], "running");
    assert!(ids(&link.ok(lease(json!({"queue": "mail"})))).is_empty());
}

#[test]
fn a_batch_holds_the_due_tasks_by_priority() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let jobs = link.submit_all([
        json!({"task": null}),
        json!({"task": 1, "delay": "1h"}),
        json!({"task": 2, "priority": 5}),
        json!({"task": 3}),
        json!({"task": 4}),
    ]);
    assert_eq!(ids(&link.ok(lease(json!({"max": 3})))), [jobs[2], jobs[0], jobs[3]]);
    assert_eq!(ids(&link.ok(lease(json!({"max": 3, "wait": "1h"})))), [jobs[4]]);
}

#[test]
fn a_batch_of_large_tasks_is_cut_short_at_no_cost_to_the_rest() {
    let site = Site::new("");
    let daemon = site.serve();
    let mut link = site.link();
    let jobs: Vec<_> = (0..10).map(|_| link.submit(json!({"task": "x".repeat(1_000_000)}))).collect();
    assert_eq!(ids(&link.ok(lease(json!({"max": 1000, "duration": "1h"})))), jobs[..8]);
    assert!(outcomes(&link.show(jobs[8])).is_empty());
    daemon.kill();
    let _daemon = site.serve();
    let rest = site.link().ok(lease(json!({"max": 1000})));
    assert_eq!((ids(&rest), &rest["leases"][1]["attempt"]), (jobs[8..].to_vec(), &json!(1)));
}

#[test]
fn blocked_workers_are_served_in_turn_and_one_that_left_gets_nothing() {
    let site = Site::new("");
    let _daemon = site.serve();
    let [left, mut first, mut second] = [(); 3].map(|()| blocked(&site, json!({"wait": "1h"})));
    // A child that another test is starting may hold the descriptor, so closing it is not enough.
    left.0.get_ref().shutdown(std::net::Shutdown::Both).unwrap();
    let mut link = site.link();
    for worker in [&mut first, &mut second] {
        let id = link.submit(json!({"task": 1}));
        let reply = worker.read();
        assert_eq!((ids(&reply), &reply["leases"][0]["attempt"]), (vec![id], &json!(1)));
    }
}

#[test]
fn a_blocked_lease_ends_empty_at_its_wait_or_the_next_request() {
    let site = Site::new("");
    let _daemon = site.serve();
    let began = Instant::now();
    assert!(ids(&site.link().ok(lease(json!({"wait": "100ms"})))).is_empty());
    assert!(began.elapsed() >= Duration::from_millis(100));

    let mut link = blocked(&site, json!({"wait": "1h"}));
    link.send(&json!({"request": "submit", "job": {"task": 1}}));
    assert!(ids(&link.read()).is_empty());
    let id = link.read()["id"].as_u64().unwrap();
    assert_eq!(link.show(id)["state"], "waiting");
}

#[test]
fn a_blocked_lease_wakes_when_a_delay_or_a_rate_allows() {
    let site = Site::new("[queue.default]\nrate = '10/s'");
    let _daemon = site.serve();
    let mut link = site.link();
    let jobs = link.submit_all([1, 2].map(|n| json!({"task": n, "delay": "100ms"})));
    assert_eq!([take(&mut link, "1h"), take(&mut link, "1h")].map(|leased| leased["task"].clone()), [1, 2]);
    for (id, least) in jobs.into_iter().zip([100, 200]) {
        let job = link.show(id);
        assert!(millis(&job["attempts"][0]["started_at"]) - millis(&job["submitted_at"]) >= least - 1, "{job}");
    }
}

#[test]
fn a_pause_and_the_queues_concurrency_hold_tasks_back() {
    let site = Site::new("[queue.default]\nconcurrency = 1");
    let _daemon = site.serve();
    let mut link = site.link();
    link.ok(json!({"request": "pause", "queue": "default"}));
    let jobs = link.submit_all([json!({"task": 1}), json!({"task": 2})]);
    let mut worker = blocked(&site, json!({"wait": "1h", "max": 5, "duration": "1h"}));
    assert_eq!(link.show(jobs[0])["waits_for"], "pause");
    link.ok(json!({"request": "resume", "queue": "default"}));
    let first = worker.read();
    assert_eq!(ids(&first), [jobs[0]]);

    let mut worker = blocked(&site, json!({"wait": "1h"}));
    assert_eq!(link.show(jobs[1])["waits_for"], "concurrency");
    link.ok(finish(&first["leases"][0], "ok"));
    assert_eq!(ids(&worker.read()), [jobs[1]]);
}

#[test]
fn a_task_that_nobody_takes_expires_at_its_horizon() {
    let site = Site::new("");
    let _daemon = site.serve();
    let job = site.wait(site.link().submit(json!({"task": 1, "retry": {"max_total_wait": "50ms"}})));
    assert_eq!((job["state"].as_str(), outcomes(&job).len()), (Some("expired"), 0));
}

#[test]
fn a_wrong_lease_request_says_why() {
    let site = Site::new("[queue.mail]");
    let _daemon = site.serve();
    let cases = [
        (json!({"queue": "mial"}), "unknown_queue", "'mail'"),
        (json!({"max": 0}), "limit", "1 to 1000"),
        (json!({"max": 1001}), "limit", "1 to 1000"),
        (json!({"duration": 0}), "invalid", "longer duration"),
    ];
    for (fields, code, fix) in cases {
        let message = site.link().refused(lease(fields), code);
        assert!(message.contains(fix), "{message}");
    }
}
