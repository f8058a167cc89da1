//! The producers and workers under `docs/examples`.

use std::ffi::OsString;
use std::process::Command;

use serde_json::json;

use crate::support::{Daemon, Ran, Site, outcomes};

fn example(site: &Site, interpreter: &OsString, file: &str) -> Command {
    // It keeps the environment, which a version manager's shim may need.
    let mut command = Command::new(interpreter);
    command.arg(format!("{}/docs/examples/{file}", env!("CARGO_MANIFEST_DIR"))).env("RETRYD_SOCKET", site.socket());
    command
}

fn try_pair(interpreter: &OsString, extension: &str) {
    let site = Site::new("[policy.default]\nsleep = 0\nmax_attempts = 2");
    let daemon = site.serve();
    // Wrapped so that it is killed at the end.
    let _worker = Daemon(example(&site, interpreter, &format!("worker.{extension}")).spawn().unwrap());
    let produce =
        |texts: &[&str]| Ran::of(example(&site, interpreter, &format!("producer.{extension}")).args(texts), b"");
    assert_eq!(produce(&["one two three", "Zoë"]).ok(), "1 succeeded 3\n2 succeeded 1\n");

    let job = site.wait(site.link().submit(json!({"task": {"text": 7}})));
    assert!(outcomes(&job).iter().all(|outcome| outcome.starts_with("error:")) && job["state"] == "failed", "{job}");

    daemon.kill();
    let _daemon = site.serve();
    assert_eq!(produce(&["still here"]).ok(), "4 succeeded 2\n");

    // Only a heartbeat can tell the worker of this, and only the worker gives this message.
    let id = site.link().submit(json!({"task": {"text": "word ".repeat(100_000)}}));
    site.when(id, |job| job["state"] == "running");
    site.run(&["cancel", &id.to_string()]).ok();
    let job = site.wait(id);
    assert_eq!((outcomes(&job), job["attempts"][0]["message"].as_str()), (vec!["cancelled"], Some("told to stop")));
}

#[test]
#[ignore = "needs Python"]
fn the_python_examples_work() {
    try_pair(&std::env::var_os("RETRYD_TEST_PYTHON").unwrap_or("python3".into()), "py");
}

#[test]
#[ignore = "needs Node"]
fn the_node_examples_work() {
    try_pair(&"node".into(), "mjs");
}
