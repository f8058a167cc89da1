//! HTTP calls, against servers on loopback.

mod addresses;
mod bodies;
mod connections;
mod curl;
mod http2;
mod in_flight;
mod names;
mod replies;
mod requests;
mod reveal;
mod run;
mod secrets;
mod signing;
mod tls;
mod waits;

use serde_json::{Value, json};

use crate::support::Site;

/// A job that calls `url` once.
fn once(url: &str) -> Value {
    json!({"http": {"url": url}, "retry": {"max_attempts": 1}})
}

/// The only attempt of a job, once that has ended.
#[track_caller]
fn attempt(site: &Site, job: Value) -> Value {
    let mut job = site.wait(site.link().submit(job));
    assert_eq!(job["attempts"].as_array().unwrap().len(), 1, "{job}");
    job["attempts"][0].take()
}

#[track_caller]
fn assert_ended(attempt: &Value, outcome: &str, message: &str) {
    assert_eq!(attempt["outcome"], outcome, "{attempt}");
    assert!(attempt["message"].as_str().unwrap_or_default().contains(message), "{attempt}");
}

fn logs(site: &Site, id: u64) -> String {
    site.run(&["logs", &id.to_string()]).ok()
}
