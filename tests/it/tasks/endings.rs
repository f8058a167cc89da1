//! How a lease is kept, and how it ends.

use serde_json::{Value, json};

use super::{finish, heartbeat, ids, lease, take, with};
use crate::support::{Site, millis, outcomes, until_some};

fn length(attempt: &Value) -> i64 {
    millis(&attempt["ended_at"]) - millis(&attempt["started_at"])
}

#[test]
fn a_finish_on_any_connection_keeps_its_result() {
    let site = Site::new("");
    let _daemon = site.serve();
    let id = site.link().submit(json!({"task": 1}));
    let leased = take(&mut site.link(), "1h");
    site.link().ok(with(finish(&leased, "ok"), json!({"result": {"sent": [1, 2]}})));
    let job = site.wait(id);
    assert_eq!((&job["state"], &job["result"]), (&json!("succeeded"), &json!({"sent": [1, 2]})));
    site.link().refused(finish(&leased, "error:Twice"), "unknown_lease");
    assert_eq!(site.show(id), job);
}

#[test]
fn the_policy_judges_a_workers_error() {
    let site = Site::new(
        "[policy.default]\nsleep = 0\nstop_on = 'error:Gone'\n[[policy.default.on]]\noutput = 'no such'\nstop = true",
    );
    let _daemon = site.serve();
    let mut link = site.link();
    for (outcome, message) in [("error:Gone", "bye"), ("error:Busy", "no such user")] {
        let id = link.submit(json!({"task": 1}));
        for (outcome, message) in [("error:Busy", "try later"), (outcome, message)] {
            let leased = take(&mut link, "1h");
            link.ok(with(finish(&leased, outcome), json!({"message": message})));
        }
        let job = link.wait(id);
        assert_eq!((outcomes(&job), job["cause"].as_str()), (vec!["error:Busy", outcome], Some("stop_on")));
        assert_eq!(job["attempts"][1]["message"], message);
    }
}

#[test]
fn a_wrong_finish_leaves_the_lease_alive() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let [id, other] = [1, 2].map(|n| link.submit(json!({"task": n})));
    let leased = take(&mut link, "1h");
    let _ = take(&mut link, "1h");
    let borrowed = leased["lease"].as_str().unwrap().replacen(&id.to_string(), &other.to_string(), 1);
    let cases = [
        (json!({"outcome": "failed"}), "bad_request"),
        (json!({"retry_after": 5}), "invalid"),
        (json!({"result": "x".repeat(1 << 20)}), "limit"),
        (json!({"lease": ""}), "unknown_lease"),
        (json!({"lease": borrowed}), "unknown_lease"),
    ];
    for (fields, code) in cases {
        link.refused(with(finish(&leased, "ok"), fields), code);
    }
    link.ok(finish(&leased, "ok"));
    assert_eq!(
        (link.show(id)["state"].as_str(), link.show(other)["state"].as_str()),
        (Some("succeeded"), Some("running"))
    );
}

#[test]
fn a_lease_that_runs_out_is_lost_and_a_late_finish_changes_nothing() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let id = link.submit(json!({"task": 1, "retry": {"sleep": 0, "max_attempts": 2}}));
    let late = take(&mut link, "100ms");
    let current = take(&mut link, "1h");
    let before = link.show(id);
    assert_eq!(outcomes(&before), ["lost", "running"]);
    assert!(length(&before["attempts"][0]) >= 100);
    link.refused(finish(&late, "ok"), "unknown_lease");
    link.refused(heartbeat(&late), "unknown_lease");
    assert_eq!(link.show(id), before);

    link.ok(with(heartbeat(&current), json!({"duration": "1ms"})));
    let job = link.wait(id);
    assert_eq!((outcomes(&job), job["cause"].as_str()), (vec!["lost", "lost"], Some("max_attempts")));
}

#[test]
fn a_heartbeat_outlives_the_first_duration_and_a_restart() {
    let site = Site::new("");
    let daemon = site.serve();
    let mut link = site.link();
    link.submit_all([1, 2].map(|n| json!({"task": n, "retry": {"sleep": 0}})));
    // On a busy machine the first heartbeat can come too late.
    let (kept, neglected) = until_some("a heartbeat is in time", || {
        let mut pair = link.ok(lease(json!({"max": 2, "wait": "1h", "duration": "500ms"})))["leases"].take();
        let is_kept = pair.get(1).is_some()
            && link.try_call(&with(heartbeat(&pair[0]), json!({"duration": "1h"}))).unwrap()["ok"] == true;
        is_kept.then(|| (pair[0].take(), pair[1].take()))
    });
    daemon.kill();
    let daemon = site.serve();
    assert_eq!(take(&mut site.link(), "1h")["id"], neglected["id"]);
    site.link().refused(finish(&neglected, "ok"), "unknown_lease");
    daemon.stop();

    let _daemon = site.serve();
    let mut link = site.link();
    assert!(ids(&link.ok(lease(json!({})))).is_empty());
    assert_eq!(link.ok(heartbeat(&kept))["cancelled"], false);
    link.ok(finish(&kept, "ok"));
    assert_eq!(link.wait(kept["id"].as_u64().unwrap())["state"], "succeeded");
}

#[test]
fn a_heartbeat_tells_of_a_cancel_and_only_success_overrides_it() {
    let site = Site::new("");
    let daemon = site.serve();
    let mut link = site.link();
    let jobs = link.submit_all([1, 2, 3].map(|n| json!({"task": n})));
    let [stopped, done, vanished] = [(); 3].map(|()| take(&mut link, "1h"));
    assert_eq!(link.ok(heartbeat(&stopped))["cancelled"], false);
    assert_eq!(link.ok(json!({"request": "cancel", "ids": jobs}))["count"], 3);
    daemon.kill();

    let _daemon = site.serve();
    let mut link = site.link();
    assert_eq!(link.ok(heartbeat(&stopped))["cancelled"], true);
    link.ok(finish(&stopped, "error:Stopped"));
    link.ok(finish(&done, "ok"));
    link.ok(with(heartbeat(&vanished), json!({"duration": "1ms"})));
    let states: Vec<_> = jobs.iter().map(|id| link.wait(*id)["state"].take()).collect();
    assert_eq!(states, ["cancelled", "succeeded", "cancelled"]);
}

#[test]
fn a_task_that_is_put_off_spends_no_attempt() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let id = link.submit(json!({"task": 1, "retry": {"sleep": "1h", "max_attempts": 2}}));
    for _ in 0..3 {
        let leased = take(&mut link, "1h");
        link.ok(with(finish(&leased, "error:Later"), json!({"retry_after": "30ms", "count": false})));
    }
    let leased = take(&mut link, "1h");
    link.ok(with(finish(&leased, "error:Busy"), json!({"retry_after": "2h"})));
    let job = link.show(id);
    let attempts = job["attempts"].as_array().unwrap();
    assert_eq!((attempts.len(), &job["spent"]), (4, &json!(1)));
    assert!(attempts.windows(2).all(|pair| millis(&pair[1]["started_at"]) - millis(&pair[0]["ended_at"]) >= 30));
    assert_eq!(millis(&job["next_at"]) - millis(&attempts[3]["ended_at"]), 7_200_000);
}

#[test]
fn no_heartbeat_carries_a_task_past_its_timeout() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let id = link.submit(json!({"task": 1, "timeout": "200ms", "retry": {"max_attempts": 1}}));
    let leased = take(&mut link, "1h");
    let refusal = until_some("the lease ends", || link.try_call(&heartbeat(&leased)).unwrap().get("error").cloned());
    assert_eq!(refusal["code"], "unknown_lease");
    let job = link.wait(id);
    assert_eq!(outcomes(&job), ["timeout"]);
    assert!(length(&job["attempts"][0]) >= 200);
}
