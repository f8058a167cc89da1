use super::*;

#[test]
fn a_wait_ends_with_its_job_or_its_timeout() {
    let mut rig = Rig::new();
    rig.submit_tasks(1, &json!(1));
    let [short, long] = [1, 5].map(|timeout| rig.send(2, json!({"request": "wait", "id": 1, "timeout": timeout})));
    assert_eq!(rig.engine.next_wake(), rig.now + Span::from_secs(1));
    rig.pass(Span::from_secs(1));
    assert_eq!((&rig.replies[&short]["error"]["code"], rig.replies.get(&long)), (&json!("timeout"), None));
    rig.call(json!({"request": "cancel", "ids": [1]}));
    assert_eq!(rig.replies[&long]["job"]["state"], "cancelled");
}

#[test]
fn a_client_gets_more_large_jobs_only_as_it_takes_them() {
    let mut rig = Rig::new();
    rig.submit_tasks(1, &json!("x".repeat(600_000)));
    let slots = [(); 5].map(|()| rig.send(2, json!({"request": "show", "id": 1})));
    for answered in [2, 4, 5] {
        rig.commit_all();
        assert_eq!(slots.iter().filter(|slot| rig.replies.contains_key(slot)).count(), answered);
        rig.tell(2, FromClient::CaughtUp);
    }
    assert_eq!(rig.deferred, slots[2..]);
}

#[test]
fn a_wait_outlasts_a_full_disk_unless_its_job_was_refused() {
    let mut rig = Rig::new();
    rig.submit_tasks(1, &json!(1));
    rig.send(1, json!({"request": "submit", "job": {"task": 2}}));
    let [kept, refused] = [1, 2].map(|id| rig.send(2, json!({"request": "wait", "id": id})));
    rig.fail_commit();
    rig.call(json!({"request": "cancel", "ids": [1]}));
    assert_eq!(rig.replies[&kept]["job"]["state"], "cancelled");
    assert_eq!(rig.replies[&refused]["error"]["code"], "unknown_job");
}

#[test]
fn a_show_is_answered_before_its_clients_later_changes_and_holds_up_no_other_client() {
    let mut rig = Rig::new();
    rig.submit_tasks(1, &json!(1));
    let show = rig.send(1, json!({"request": "show", "id": 1}));
    let later = ["cancel", "remove"].map(|request| rig.send(1, json!({"request": request, "ids": [1]})));
    let other = rig.send(2, json!({"request": "submit", "job": {"task": 2}}));
    while rig.commit() {}
    assert_eq!((rig.reads.len(), &rig.replies[&other]["id"]), (1, &json!(2)));
    assert!(rig.engine.next_wake() > rig.now, "the engine spins while it waits for the reader");
    rig.commit_all();
    assert_eq!(rig.replies[&show]["job"]["state"], "waiting");
    assert!(later.iter().all(|slot| rig.replies[slot]["count"] == 1));
}

#[test]
fn a_failed_read_refuses_its_request_and_nothing_else() {
    let mut rig = Rig::new();
    rig.submit_tasks(2, &json!(1));
    rig.call(json!({"request": "cancel", "ids": [2]}));
    for request in [
        json!({"request": "show", "id": 1}),
        json!({"request": "list"}),
        json!({"request": "cancel", "filter": {"state": "waiting"}}),
        json!({"request": "cancel", "filter": {"state": "waiting"}, "expect": 1}),
        json!({"request": "submit", "job": {"task": 1, "after": [2]}}),
    ] {
        let slot = rig.send(1, request);
        let (id, _) = rig.reads.pop().unwrap();
        let problem = crate::problem::Problem::new(crate::problem::Code::Internal, "cannot read the store");
        rig.give(Input::Store(StoreEvent::Answered(vec![(id, store::Answer::Failed(problem))])));
        assert_eq!(rig.replies[&slot]["error"]["code"], "internal");
    }
    assert_eq!(rig.call(json!({"request": "cancel", "ids": [1]}))["count"], 1);
}
