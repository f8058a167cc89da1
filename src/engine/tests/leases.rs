use super::*;

fn lease(wait: u32) -> Value {
    json!({"request": "lease", "queue": "default", "max": 100, "wait": wait})
}

#[test]
fn workers_get_tasks_in_the_order_that_they_came_until_their_time_is_up() {
    let mut rig = Rig::new();
    let first = rig.send(3, lease(10));
    rig.pass(Span::from_secs(1));
    let second = rig.send(2, lease(10));
    rig.submit_tasks(1, &json!(1));
    assert_eq!((&rig.replies[&first]["leases"][0]["id"], rig.replies.get(&second)), (&json!(1), None));
    rig.pass(Span::from_secs(10));
    assert_eq!(rig.replies[&second]["leases"], json!([]));
}

#[test]
fn a_task_whose_worker_has_left_goes_back_with_no_attempt() {
    let mut rig = Rig::new();
    rig.submit_tasks(1, &json!(1));
    rig.send(2, lease(0));
    rig.tell(2, FromClient::HungUp);
    rig.commit_all();
    assert_eq!(rig.call(lease(0))["leases"][0]["attempt"], 1);
}

#[test]
fn once_tasks_are_known_to_be_large_no_more_are_granted_than_fit() {
    let mut rig = Rig::new();
    rig.submit_tasks(20, &json!("x".repeat(1_000_000)));
    assert_eq!(rig.call(lease(0))["leases"].as_array().unwrap().len(), 8);
    rig.send(2, lease(0));
    assert_eq!(rig.engine.scheduler().grants().len(), 16);
}

#[test]
fn an_unreadable_line_ends_the_wait_before_it_also_behind_a_blocked_request() {
    let mut rig = Rig::new();
    rig.send(2, json!({"request": "list"}));
    let slot = rig.send(2, lease(10));
    rig.tell(2, FromClient::Unreadable);
    rig.commit_all();
    assert_eq!(rig.replies[&slot]["leases"], json!([]));
}

#[test]
fn finish_all_ends_each_lease_that_holds_and_gives_the_others_back() {
    let mut rig = Rig::new();
    rig.submit_tasks(3, &json!(1));
    let granted = rig.call(lease(0));
    let [first, second, third] = [0, 1, 2].map(|n| granted["leases"][n]["lease"].clone());
    let finish_all = |leases: Value, outcome| json!({"request": "finish_all", "leases": leases, "outcome": outcome});
    assert_eq!(rig.call(finish_all(json!(vec![&first; 1001]), "ok"))["error"]["code"], "limit");
    let reply = rig.call(finish_all(json!([first, "none", first, third]), "ok"));
    assert_eq!(reply["unknown"], json!(["none", first]));
    assert_eq!(rig.call(finish_all(json!([second]), "error:Busy"))["unknown"], json!([]));
    let states = [1, 2, 3].map(|id| rig.call(json!({"request": "show", "id": id}))["job"]["state"].take());
    assert_eq!(states, ["succeeded", "waiting", "succeeded"]);
}
