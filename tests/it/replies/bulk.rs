//! `cancel`, `retry` and `remove` act on what they say, and count what they did.

use serde_json::{Value, json};

use crate::support::{Site, outcomes, until};

fn by_filter(request: &str, filter: Value) -> Value {
    json!({"request": request, "filter": filter})
}

#[test]
fn a_job_that_starts_while_waiting_jobs_are_cancelled_runs_on() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    for _ in 0..10 {
        let ids = link.submit_all((0..100).map(|_| json!({"command": ["sleep", "0.002"]})));
        until("some have run", || link.show(ids[2])["state"] == "succeeded");
        let count = link.ok(by_filter("cancel", json!({"state": "waiting"})))["count"].take();
        let jobs: Vec<_> = ids.iter().map(|id| link.wait(*id)).collect();
        let cancelled: Vec<_> = jobs.iter().filter(|job| job["state"] == "cancelled").collect();
        assert!(cancelled.iter().all(|job| outcomes(job).is_empty()), "a running job was cancelled");
        assert_eq!(count, cancelled.len());
    }
}

#[test]
fn jobs_that_are_cancelled_with_their_parent_do_not_fail_for_it() {
    let site = Site::new("template.alert.task = 'failed'");
    let _daemon = site.serve();
    let mut link = site.link();
    let child = |parent: u64| json!({"task": 1, "after": parent, "on_failure": "alert"});
    link.submit_all([json!({"task": 1})].into_iter().chain((1..1000).map(child)));
    assert_eq!(link.ok(by_filter("cancel", json!({"state": "waiting"})))["count"], 1000);
    let counts = link.status()["counts"].take();
    assert_eq!([&counts["cancelled"], &counts["failed"], &counts["waiting"]], [1000, 0, 0]);
}

#[test]
fn a_retry_is_held_to_the_limit_on_jobs() {
    let site = Site::new("limits.jobs = 5");
    let _daemon = site.serve();
    let mut link = site.link();
    for _ in 0..4 {
        let ids = link.submit_all((0..5).map(|_| json!({"task": 1})));
        link.ok(json!({"request": "cancel", "ids": ids}));
    }
    assert!(link.refused(by_filter("retry", json!({"state": "cancelled"})), "limit").contains("limits.jobs"));
    assert_eq!(link.status()["counts"]["waiting"], 0);
    assert_eq!(link.ok(json!({"request": "retry", "ids": [1, 2, 3, 4, 5]}))["count"], 5);
    link.refused(json!({"request": "retry", "ids": [6]}), "limit");

    // A failed job is counted already, so it can always come back.
    let lease = link.ok(json!({"request": "lease", "queue": "default"}))["leases"][0].take();
    link.ok(json!({"request": "finish", "lease": lease["lease"], "outcome": "exit:127"}));
    assert_eq!(link.wait(lease["id"].as_u64().unwrap())["state"], "failed");
    assert_eq!(link.ok(by_filter("retry", json!({"state": "failed"})))["count"], 1);
}

#[test]
fn a_request_that_expects_fewer_jobs_than_match_changes_none() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let ids = link.submit_all((0..300).map(|_| json!({"task": 1})));
    let cancel = |expect: u64| json!({"request": "cancel", "filter": {"queue": "default"}, "expect": expect});
    link.refused(cancel(299), "changed");
    link.refused(json!({"request": "cancel", "ids": ids, "expect": 299}), "changed");
    assert_eq!(link.status()["counts"]["waiting"], 300);
    assert_eq!(link.ok(cancel(300))["count"], 300);
    assert!(site.run(&["remove", "--state", "cancelled", "--expect", "3"]).fails(1).contains("than the 3"));
    assert_eq!(site.run(&["retry", "--state", "cancelled", "--expect", "500"]).ok(), "retrying 300 jobs\n");
}

#[test]
fn counts_and_dry_runs_follow_every_filter_and_change_nothing() {
    let site = Site::new("schedule.tick = { every = '100ms', task = 1 }");
    let _daemon = site.serve();
    let mut link = site.link();
    until("the schedule has a run", || link.status()["counts"]["waiting"] == 1);
    let job = |tenant: &str, key: &str| json!({"task": 1, "tenant": tenant, "unique": key});
    let ids = link.submit_all([job("acme", "a"), job("acme", "b"), job("Acme", "c")]);
    link.ok(json!({"request": "cancel", "ids": [ids[0]]}));
    let count = |filter: &[&str]| site.run(&[&["count"], filter].concat()).ok().trim().parse::<u64>().unwrap();
    assert_eq!(
        [count(&[]), count(&["--tenant", "acme"]), count(&["--unique", "c"]), count(&["--schedule", "tick"])],
        [4, 2, 1, 1]
    );
    assert_eq!([count(&["--older-than", "1h"]), count(&["--until", "2100-01-01 00:00"])], [0, 4]);

    let first = ids[0].to_string();
    let second = ids[1].to_string();
    for (args, said) in [
        (["cancel", "--tenant", "acme"], "would cancel 1 job\n"),
        (["cancel", &first, &second], "would cancel 1 job\n"),
        (["remove", "--queue", "default"], "would remove 1 job\n"),
        (["retry", "--queue", "default"], "would retry 0 jobs\n"),
    ] {
        assert_eq!(site.run(&[&args[..], &["--dry-run"]].concat()).ok(), said);
    }
    assert!(site.run(&["remove", "--dry-run", &second]).fails(1).contains("cancel it first"));
    site.run(&["cancel", "--dry-run", "--tenant", "nobody"]).fails(1);
    assert_eq!([count(&["--state", "waiting"]), count(&["--state", "cancelled"])], [3, 1]);
}
