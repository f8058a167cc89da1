//! A retry of a job with more dependents than one step may bring back.

use super::*;

const MANY: u64 = 5000;

/// Job 1 is cancelled, and job 2 waits. All the others run after both, and have failed.
fn failed_fan_out() -> Rig {
    let mut rig = Rig::new();
    rig.call(json!({"request": "submit", "jobs": [{"task": 1, "unique": "k"}, {"task": 2}]}));
    rig.call(json!({"request": "submit", "jobs": vec![json!({"task": 3, "after": [1, 2]}); MANY as usize]}));
    rig.call(json!({"request": "cancel", "ids": [1]}));
    settle(&mut rig);
    assert_eq!(unfinished(&rig), 1);
    rig
}

fn unfinished(rig: &Rig) -> u64 {
    rig.engine.scheduler().unfinished()
}

fn settle(rig: &mut Rig) {
    rig.commit_all();
    while rig.engine.scheduler().has_unsettled_dependents() {
        rig.pass(Span::ZERO);
        rig.commit_all();
    }
}

/// Retries job 1, up to the commit of the first step. Returns the slot of the reply.
fn retry_halfway(rig: &mut Rig) -> u64 {
    let retry = rig.send(1, json!({"request": "retry", "ids": [1]}));
    while unfinished(rig) == 1 {
        assert!(rig.read() || rig.commit());
    }
    assert!(unfinished(rig) <= 2049);
    rig.commit();
    assert!(unfinished(rig) < MANY);
    retry
}

#[test]
fn all_come_back_although_their_other_parent_succeeds_between_two_steps() {
    let mut rig = failed_fan_out();
    let lease = rig.call(json!({"request": "lease", "queue": "default"}))["leases"][0]["lease"].take();
    let retry = retry_halfway(&mut rig);
    rig.send(2, json!({"request": "finish", "lease": lease, "outcome": "ok"}));
    settle(&mut rig);
    assert_eq!(rig.replies[&retry]["count"], 1);
    assert_eq!((unfinished(&rig), rig.engine.scheduler().edges()), (MANY + 1, MANY));
}

#[test]
fn a_filter_counts_each_job_once() {
    let mut rig = failed_fan_out();
    let retry = json!({"request": "retry", "filter": {"state": ["cancelled", "failed"]}});
    assert_eq!(rig.call(retry)["count"], MANY + 1);
}

#[test]
fn a_retry_that_is_cut_off_between_two_steps_can_be_repeated() {
    let mut rig = failed_fan_out();
    let retry = retry_halfway(&mut rig);
    // This drops what is not committed, and makes a new scheduler from the store, as a restart does.
    rig.fail_commit();
    assert_eq!(rig.replies[&retry]["error"]["code"], "disk_full");
    rig.commit_all();
    rig.pass(Span::from_secs(1));
    settle(&mut rig);
    assert_eq!(unfinished(&rig), 1);
    assert_eq!(rig.call(json!({"request": "retry", "ids": [1]}))["count"], 1);
    assert_eq!(unfinished(&rig), MANY + 2);
}

#[test]
fn all_fail_again_if_the_parents_key_is_taken_between_two_steps() {
    let mut rig = failed_fan_out();
    let retry = retry_halfway(&mut rig);
    rig.send(2, json!({"request": "submit", "job": {"task": 1, "unique": "k"}}));
    settle(&mut rig);
    assert_eq!(rig.replies[&retry]["error"]["code"], "wrong_state");
    assert_eq!(unfinished(&rig), 2);
}
