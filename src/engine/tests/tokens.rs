use super::*;

fn submit(rig: &mut Rig, token: &str, sequence: u64, task: u32) -> Value {
    rig.call(json!({"request": "submit", "job": {"task": task}, "token": token, "sequence": sequence}))
}

fn receipt(reply: &Value) -> (u64, bool) {
    (reply["id"].as_u64().unwrap_or_else(|| panic!("{reply}")), reply["duplicate"] == true)
}

/// A full disk has the engine read all that it knows from the store.
fn load_again(rig: &mut Rig) {
    rig.send(2, json!({"request": "submit", "job": {"task": 0}}));
    rig.fail_commit();
    rig.commit_all();
    rig.pass(Span::from_secs(1));
    rig.commit_all();
}

#[test]
fn a_higher_sequence_is_a_new_submit_and_a_late_copy_of_an_earlier_one_queues_nothing() {
    let mut rig = Rig::new();
    assert_eq!(receipt(&submit(&mut rig, "t", 1, 7)), (1, false));
    assert_eq!(receipt(&submit(&mut rig, "t", 5, 7)), (2, false));
    for _ in 0..2 {
        assert_eq!(receipt(&submit(&mut rig, "t", 5, 7)), (2, false));
        assert_eq!(submit(&mut rig, "t", 5, 8)["error"]["path"], json!(["token"]));
        assert_eq!(submit(&mut rig, "t", 1, 7)["error"]["path"], json!(["sequence"]));
        load_again(&mut rig);
    }
    assert_eq!(receipt(&submit(&mut rig, "other", 1, 7)), (3, false));
}

#[test]
fn a_resend_with_a_sequence_is_told_which_jobs_were_new() {
    let mut rig = Rig::new();
    let job = |key| json!({"task": 1, "unique": key});
    rig.call(json!({"request": "submit", "job": job("old")}));
    let request =
        json!({"request": "submit", "jobs": (["old", "a", "a", "old", "b"].map(job)), "token": "t", "sequence": 0});
    for _ in 0..2 {
        let reply = rig.call(request.clone());
        let receipts = Vec::from_iter(reply["jobs"].as_array().unwrap().iter().map(receipt));
        assert_eq!(receipts, [(1, true), (2, false), (2, true), (1, true), (3, false)]);
        load_again(&mut rig);
    }
}

#[test]
fn a_submit_that_is_refused_leaves_its_token_as_it_was() {
    let mut rig = Rig::new();
    submit(&mut rig, "t", 1, 7);
    let refused = json!({"request": "submit", "job": {"task": 7, "queue": "none"}, "token": "t", "sequence": 2});
    assert_eq!(rig.call(refused)["ok"], false);
    assert_eq!(receipt(&submit(&mut rig, "t", 1, 7)), (1, false));
    assert_eq!(rig.call(json!({"request": "submit", "job": {"task": 7}, "sequence": 2}))["error"]["code"], "invalid");
}

#[test]
fn a_token_lasts_ten_minutes_from_its_latest_submit() {
    let mut rig = Rig::new();
    submit(&mut rig, "t", 1, 7);
    rig.pass(Span::from_secs(500));
    submit(&mut rig, "t", 2, 7);
    rig.pass(Span::from_secs(599));
    submit(&mut rig, "later", 1, 7);
    assert_eq!(receipt(&submit(&mut rig, "t", 2, 7)), (2, false));
    rig.pass(Span::from_secs(1));
    assert_eq!(receipt(&submit(&mut rig, "t", 2, 7)), (4, false));
    assert_eq!(receipt(&submit(&mut rig, "later", 1, 7)), (3, false));
}
