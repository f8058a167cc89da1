//! The socket, as a program meets it.

use serde_json::json;

use crate::support::{Site, outcomes};

#[test]
fn a_job_is_submitted_and_awaited() {
    let site = Site::new("");
    let _daemon = site.serve();
    let id = site.link().submit(json!({"command": ["sh", "-c", "[ $RETRYD_ATTEMPT = 2 ]"], "retry": {"sleep": 0}}));
    assert_eq!(outcomes(&site.wait(id)), ["exit:1", "ok"]);
}
