//! `unique` and `order`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{attempt, finish, lease, list, task};
use crate::support::{Link, Site};

/// The id, and whether it is an earlier job's.
fn submit(link: &mut Link, job: &Value) -> (u64, bool) {
    let reply = link.ok(json!({"request": "submit", "job": job}));
    (reply["id"].as_u64().unwrap(), reply["duplicate"].as_bool().unwrap())
}

#[test]
fn twenty_submits_of_one_key_with_a_crash_among_them_make_one_job() {
    let site = Site::new("");
    // The crash comes after so many replies.
    for replies in [0, 1, 10] {
        let name = format!("round {replies}");
        let request = json!({"request": "submit", "job": task(json!({"unique": name, "name": name}))});
        let daemon = site.serve();
        let mut links: Vec<_> = (0..20).map(|_| site.link()).collect();
        for link in &mut links {
            link.send(&request);
        }
        let mut receipts: Vec<_> = links.drain(..replies).map(|mut link| link.read()).collect();
        daemon.kill();
        receipts.extend(links.iter_mut().filter_map(Link::try_read));

        let _daemon = site.serve();
        let mut link = site.link();
        for receipt in &receipts {
            assert_eq!(link.show(receipt["id"].as_u64().unwrap())["name"], name);
        }
        receipts.extend((receipts.len()..=20).map(|_| link.ok(request.clone())));
        assert_eq!(receipts.iter().map(|receipt| receipt["id"].as_u64()).collect::<BTreeSet<_>>().len(), 1);
        assert!(receipts.iter().filter(|receipt| receipt["duplicate"] == false).count() <= 1);
        assert_eq!(list(&mut link, json!({"name": name})).len(), 1);
    }
}

#[test]
fn a_change_during_a_run_gets_one_run_of_its_own() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let sync = task(json!({"unique": "sync", "unique_until": "started"}));
    assert_eq!([(); 2].map(|()| submit(&mut link, &sync)), [(1, false), (1, true)]);
    lease(&mut link);
    assert_eq!([(); 2].map(|()| submit(&mut link, &sync)), [(2, false), (2, true)]);
}

#[test]
fn unique_for_keeps_the_key_through_removal_and_a_crash_but_only_after_success() {
    let site = Site::new("");
    let daemon = site.serve();
    let mut link = site.link();
    let job = task(json!({"unique": "invoice", "unique_for": "1h"}));
    let failed = link.submit(job.clone());
    attempt(&mut link, failed, "error:down");
    let kept = link.submit(job.clone());
    attempt(&mut link, kept, "ok");
    link.ok(json!({"request": "remove", "ids": [kept]}));
    assert_eq!(submit(&mut link, &job), (kept, true));
    daemon.kill();

    let _daemon = site.serve();
    let mut link = site.link();
    assert_eq!(submit(&mut link, &job), (kept, true));
    let refusal = link.refused(json!({"request": "retry", "ids": [failed]}), "wrong_state");
    assert_eq!(refusal, format!("job {failed} cannot come back while job {kept} holds its unique key"));
}

#[test]
fn an_order_key_keeps_its_line_through_retries_a_revival_and_a_crash() {
    let site = Site::new("");
    let daemon = site.serve();
    let mut link = site.link();
    let [a, b, c] = [0, 1, 2].map(|priority| {
        link.submit(task(json!({"order": "k", "priority": priority, "retry": {"sleep": 0, "max": 2}})))
    });
    attempt(&mut link, a, "error:down");
    assert_eq!(link.show(c)["why"], format!("its order key puts it behind job {a}"));
    site.submit(&["--wait", "--order", "another", "--", "true"]);
    attempt(&mut link, a, "error:down");
    let running = lease(&mut link);
    assert_eq!(running["id"], b);
    link.ok(json!({"request": "retry", "ids": [a]}));
    daemon.kill();

    let _daemon = site.serve();
    let mut link = site.link();
    assert_eq!(link.show(a)["why"], format!("its order key puts it behind job {b}"));
    finish(&mut link, &running, "error:down");
    for id in [a, b, c] {
        attempt(&mut link, id, "ok");
    }
}

#[test]
fn a_job_that_is_cancelled_while_it_runs_gives_up_its_unique_key_at_once() {
    let site = Site::new("");
    let daemon = site.serve();
    let mut link = site.link();
    let job = task(json!({"unique": "k"}));
    let first = link.submit(job.clone());
    let running = lease(&mut link);
    link.ok(json!({"request": "cancel", "ids": [first]}));
    let second = link.submit(job.clone());
    assert_ne!(second, first);
    daemon.kill();
    let _daemon = site.serve();
    let mut link = site.link();
    assert_eq!(link.submit(job.clone()), second);
    finish(&mut link, &running, "error:Stopped");
    assert_eq!(link.submit(job), second);
}
