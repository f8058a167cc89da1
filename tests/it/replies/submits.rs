//! What a receipt says of a job, and the ids of a batch.

use serde_json::{Value, json};

use crate::support::{Link, Site};

fn finish_next(link: &mut Link, outcome: &str) {
    let lease = link.ok(json!({"request": "lease", "queue": "default", "wait": 60}))["leases"][0]["lease"].take();
    link.ok(json!({"request": "finish", "lease": lease, "outcome": outcome}));
}

#[test]
fn a_resent_submit_guesses_no_state_for_a_job_that_is_gone() {
    let site = Site::new("policy.default.max_attempts = 1");
    let _daemon = site.serve();
    let mut link = site.link();
    let submit = json!({"request": "submit", "job": {"task": 1}, "token": "t"});
    link.ok(submit.clone());
    finish_next(&mut link, "error:No");
    assert_eq!(link.ok(submit.clone())["state"], "failed");
    link.ok(json!({"request": "remove", "ids": [1]}));
    assert_eq!(link.ok(submit), json!({"ok": true, "id": 1, "duplicate": true}));
}

#[test]
fn a_success_that_is_retried_and_fails_no_longer_holds_its_key() {
    let site = Site::new("policy.default.max_attempts = 1");
    let daemon = site.serve();
    let mut link = site.link();
    let submit = json!({"request": "submit", "job": {"task": 1, "unique": "k", "unique_for": "1h"}});
    link.ok(submit.clone());
    finish_next(&mut link, "ok");
    assert_eq!(link.ok(submit.clone())["state"], "succeeded");
    link.ok(json!({"request": "retry", "ids": [1]}));
    finish_next(&mut link, "error:No");
    daemon.kill();
    let _daemon = site.serve();
    assert_eq!(site.link().ok(submit), json!({"ok": true, "id": 2, "duplicate": false, "state": "waiting"}));
}

#[test]
fn a_hook_takes_no_id_from_the_middle_of_a_batch() {
    let site = Site::new("template.alert.task = 'failed'");
    let _daemon = site.serve();
    let mut link = site.link();
    let dead = link.submit(json!({"task": 0}));
    link.ok(json!({"request": "cancel", "ids": [dead]}));
    let ids = link.submit_all([
        json!({"task": 1, "after": dead, "on_failure": "alert"}),
        json!({"task": 2}),
        json!({"task": 3, "after": dead + 2}),
    ]);
    assert_eq!(ids, [2, 3, 4]);
    assert_eq!(link.show(5)["hook_of"], 2);
}

#[test]
fn a_job_names_an_earlier_one_of_its_batch_by_index() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let holder = link.submit(json!({"task": 0, "unique": "k"}));
    let ids = link.submit_all([
        json!({"task": 1}),
        json!({"task": 2, "unique": "k"}),
        json!({"task": 3, "after": {"index": 0}, "after_any": [{"index": 1}]}),
    ]);
    let last = link.show(ids[2]);
    assert_eq!((&last["after"], &last["after_any"]), (&json!([ids[0]]), &json!([holder])));
    assert_eq!(last["waits_for"], "after");

    let batch = |parent: Value| json!({"request": "submit", "jobs": [{"task": 1}, {"task": 2, "after": parent}]});
    assert!(link.refused(batch(json!({"index": 1})), "invalid").contains("not an earlier job"));
    link.refused(batch(json!({"index": 0, "id": 1})), "bad_request");
    link.refused(batch(json!(u64::MAX)), "unknown_job");
    assert_eq!(link.status()["counts"]["waiting"], 3);
}
