//! Requests and their replies.

use std::io::Write;
use std::net::Shutdown;

use serde_json::{Value, json};

use crate::commands::shell;
use crate::support::{Ran, Site, outcomes, until};

#[test]
fn pipelined_replies_keep_their_order_through_bad_lines_and_a_half_close() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    link.send(&json!({"request": "submit", "job": {"command": ["true"], "delay": "1h"}}));
    link.send(&json!({"request": "wait", "id": 1}));
    link.0.get_mut().write_all(b"not JSON\n\xff\n").unwrap();
    link.send(&json!({"request": "show", "id": 9}));
    link.send(&json!({"request": "submit", "job": {"command": ["true"]}}));
    link.0.get_mut().write_all(br#"{"request":"wait","id":2}"#).unwrap();
    link.0.get_ref().shutdown(Shutdown::Write).unwrap();

    // The second submit takes effect while the wait before it is unanswered.
    assert_eq!(link.read(), json!({"ok": true, "id": 1, "duplicate": false, "state": "waiting"}));
    until("job 2 has run", || site.link().status()["counts"]["succeeded"] == 1);
    site.link().ok(json!({"request": "cancel", "ids": [1]}));
    let gist = |reply: Value| {
        [&reply["job"]["state"], &reply["error"]["code"], &reply["id"]].into_iter().find(|it| !it.is_null()).cloned()
    };
    let replies: Vec<_> = std::iter::from_fn(|| link.try_read()).map(gist).collect();
    assert_eq!(json!(replies), json!(["cancelled", "bad_request", "bad_request", "unknown_job", 2, "succeeded"]));
}

#[test]
fn a_batch_is_taken_whole_or_not_at_all() {
    let site = Site::new("[policy.api]\nmax_attempts = 2");
    let _daemon = site.serve();
    let mut link = site.link();
    let good = json!({"command": ["true"]});
    for (bad, code, told) in [
        (json!({"command": ["true"], "policy": "apl"}), "unknown_policy", "did you mean 'api'?"),
        (json!({"command": ["true"], "queue": "mail"}), "unknown_queue", "mail"),
        (json!({"command": ["true"], "retry": {"max_atempts": 1}}), "bad_request", "max_attempts"),
        (json!({"command": ["true"], "delay": "101y"}), "limit", "100 years"),
        (json!({"command": ["true"], "task": 1}), "invalid", "task"),
        (json!({"command": ["a\0b"]}), "invalid", "NUL"),
        (json!({"command": ["cat"], "stdin": "x".repeat((1 << 20) + 1)}), "limit", "1 MiB"),
    ] {
        let error = link.try_call(&json!({"request": "submit", "jobs": [good, bad]})).unwrap()["error"].take();
        assert!(error["code"] == code && error["index"] == 1, "{error}");
        assert!(error["message"].as_str().unwrap().contains(told), "{error}");
    }
    link.ok(json!({"request": "submit", "job": good, "dry_run": true}));
    assert_eq!(link.submit_all([good.clone(), good]), [1, 2]);
}

#[test]
fn a_token_makes_a_resend_harmless_even_across_a_crash() {
    let site = Site::new("");
    let daemon = site.serve();
    let submit = json!({"request": "submit", "token": "t", "job": shell("echo ran >> runs", json!({}))});
    let mut link = site.link();
    for _ in 0..2 {
        link.send(&submit);
    }
    assert_eq!(
        [link.read(), link.read()].map(|reply| json!([reply["id"], reply["duplicate"]])),
        [json!([1, false]), json!([1, true])]
    );
    link.wait(1);
    daemon.kill();

    let _daemon = site.serve();
    let mut link = site.link();
    assert_eq!(link.ok(submit), json!({"ok": true, "id": 1, "duplicate": true, "state": "succeeded"}));
    let other = link.try_call(&json!({"request": "submit", "token": "t", "job": {"command": ["true"]}})).unwrap();
    assert!(other["error"]["message"].as_str().unwrap().contains("token"), "{other}");
    assert_eq!((site.read("runs").as_str(), link.submit(json!({"command": ["true"]}))), ("ran\n", 2));
}

#[test]
fn a_wait_can_time_out_and_a_selection_must_select() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let id = link.submit(json!({"command": ["true"], "delay": "1h"}));
    link.refused(json!({"request": "wait", "id": id, "timeout": "10ms"}), "timeout");
    link.refused(json!({"request": "cancel"}), "bad_request");
    link.refused(json!({"request": "cancel", "filter": {}}), "bad_request");
    link.refused(json!({"request": "cancel", "ids": [id, 99]}), "unknown_job");
    assert_eq!(link.show(id)["state"], "waiting");
}

#[test]
#[ignore = "needs socat"]
fn socat_alone_submits_and_awaits_a_job() {
    let site = Site::new("");
    let _daemon = site.serve();
    let socat = |request: Value| {
        let mut socat = site.program("socat");
        Ran::of(socat.args(["-t", "60", "-", "UNIX-CONNECT:socket"]), format!("{request}\n").as_bytes()).json()
    };
    let receipt = socat(json!({"request": "submit", "job": shell("[ $RETRYD_ATTEMPT = 2 ]", json!({"sleep": 0.2}))}));
    assert_eq!(outcomes(&socat(json!({"request": "wait", "id": receipt["id"]}))["job"]), ["exit:1", "ok"]);
}
