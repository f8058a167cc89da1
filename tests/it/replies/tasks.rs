//! What workers hand in, and what others hear of their leases.

use serde_json::json;

use crate::support::Site;

#[test]
fn a_long_message_keeps_its_start_and_its_end() {
    let site = Site::new("policy.default = { max_attempts = 5, on = [{ output = 'KeyError', stop = true }] }");
    let _daemon = site.serve();
    let mut link = site.link();
    let id = link.submit(json!({"task": 1}));
    let lease = link.ok(json!({"request": "lease", "queue": "default"}))["leases"][0]["lease"].take();
    let message = format!("Traceback{}KeyError: 'to'", "é".repeat(10_000));
    link.ok(json!({"request": "finish", "lease": lease, "outcome": "error:E", "message": message}));
    let job = link.show(id);
    let kept = job["attempts"][0]["message"].as_str().unwrap();
    assert!(kept.starts_with("Traceback") && kept.contains("é…é") && kept.ends_with("KeyError: 'to'"));
    assert_eq!(kept.chars().count(), 4096);
    assert_eq!(job["cause"], "stop_on");
}

#[test]
fn tasks_that_do_not_fit_in_a_lease_are_not_said_to_have_started() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let mut events = site.link();
    for _ in 0..30 {
        link.submit(json!({"task": "x".repeat(1_000_000)}));
    }
    events.ok(json!({"request": "events"}));
    let mut leased = 0;
    while leased < 30 {
        let leases = link.ok(json!({"request": "lease", "queue": "default", "max": 1000}))["leases"].take();
        assert!((1..=8).contains(&leases.as_array().unwrap().len()));
        leased += leases.as_array().unwrap().len();
    }
    link.ok(json!({"request": "pause", "queue": "default"}));
    let started = std::iter::repeat_with(|| events.read()).take_while(|event| event["event"] == "started");
    let ids: Vec<_> = started.map(|event| event["id"].as_u64().unwrap()).collect();
    assert_eq!(ids, Vec::from_iter(1..=30));
}
