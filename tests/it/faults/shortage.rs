//! A daemon with no descriptors, or no pids, charges no job for that.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;

use rustix::process::{Resource, geteuid};
use serde_json::{Value, json};

use super::machine::{assert_rests, descriptors, relimit};
use super::{assert_serves, logged, with};
use crate::support::{BINARY, Daemon, Link, Ran, Reply, Site, Web, outcomes, until};

const NOBODY: u32 = 65534;

/// A job that would fail for good if it were charged.
fn once(job: Value) -> Value {
    with(job, json!({"retry": {"max_attempts": 1}}))
}

fn call(url: String) -> Value {
    once(json!({"http": {"url": url, "headers": {"Connection": "close"}}}))
}

/// Submits each job under the limit, sees it held back, and lifts the limit.
#[track_caller]
fn assert_held_then_run(daemon: &Daemon, link: &mut Link, resource: Resource, jobs: &[Value]) {
    // A reply shows that the connection has its descriptor.
    link.status();
    relimit(daemon, resource, Some(0));
    let ids = link.submit_all(jobs.to_vec());
    for id in &ids {
        until("the job is held back", || {
            let job = link.show(*id);
            assert!(job["cause"].is_null(), "{job}");
            job["waits_for"] == "daemon"
        });
    }
    until("the status tells why", || link.status()["trouble"].as_str().is_some_and(|why| why.contains("short of")));
    assert_rests(daemon);
    relimit(daemon, resource, None);
    for id in ids {
        let job = link.wait(id);
        assert!(outcomes(&job) == ["ok"] && job["attempts"][0]["n"] == 1, "{job}");
    }
}

#[test]
fn with_no_descriptors_jobs_wait() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(200).header("Connection", "close"));
    let daemon = site.serve();
    let mut link = site.link();
    let command = once(json!({"command": ["cat"], "stdin": "x"}));
    assert_held_then_run(&daemon, &mut link, Resource::Nofile, &[command, call(web.url("/"))]);
    logged(&site, "Too many open files");
}

#[test]
fn with_no_descriptors_a_new_client_waits() {
    let site = Site::new("");
    let daemon = site.serve();
    relimit(&daemon, Resource::Nofile, Some(0));
    let mut link = site.link();
    link.send(&json!({"request": "status"}));
    logged(&site, "cannot accept a connection");
    for _ in 0..3 {
        assert_rests(&daemon);
    }
    relimit(&daemon, Resource::Nofile, None);
    assert_eq!(link.read()["ok"], true);
    assert_eq!(site.read("log").matches("cannot accept").count(), 1);
}

/// One daemon for each count of spare descriptors, so that each step is the one that fails in some.
fn assert_runs_once_or_waits(job: &Value) {
    let try_with = |spare: usize| {
        let site = Site::new("");
        let daemon = site.serve();
        let mut link = site.link();
        link.status();
        assert_rests(&daemon);
        relimit(&daemon, Resource::Nofile, Some((descriptors(&daemon) + spare) as u64));
        let id = link.submit(job.clone());
        until("it is held back, or has run", || {
            let job = link.show(id);
            job["waits_for"] == "daemon" || job["cause"].is_string()
        });
        relimit(&daemon, Resource::Nofile, None);
        let job = link.wait(id);
        assert_eq!(outcomes(&job), ["ok"], "with {spare} to spare: {job}");
    };
    std::thread::scope(|scope| {
        for spare in 0..10 {
            scope.spawn(move || try_with(spare));
        }
    });
}

#[test]
fn with_too_few_descriptors_a_command_runs_once_or_waits() {
    assert_runs_once_or_waits(&once(json!({"command": ["cat"], "stdin": "x"})));
}

#[test]
fn with_too_few_descriptors_to_look_a_name_up_a_call_runs_once_or_waits() {
    let web = Web::new(|_| Reply::new(200));
    assert_runs_once_or_waits(&call(format!("http://localhost:{}/", web.address.port())));
    assert_eq!(web.calls().len(), 10);
}

/// The limit on processes does not bind root, so under root the daemon runs as another user.
fn serve_unprivileged(site: &Site) -> Daemon {
    if !geteuid().is_root() {
        return site.serve();
    }
    chown(site.root(), Some(NOBODY), Some(NOBODY)).unwrap();
    // That user may not reach the build folder. A copy written by this process could still be open
    // in another test's child, and then could not be run.
    Ran::of(site.program("cp").args([BINARY, "retryd"]), b"").ok();
    fs::set_permissions(site.path("retryd"), fs::Permissions::from_mode(0o755)).unwrap();
    chown(site.path("retryd.toml"), Some(NOBODY), None).unwrap();
    site.serve_with(site.program(site.path("retryd")).arg("serve").uid(NOBODY).gid(NOBODY))
}

#[test]
fn with_no_pids_jobs_wait() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(200));
    let daemon = serve_unprivileged(&site);
    let mut link = site.link();
    let jobs = [once(json!({"command": ["true"]})), call(format!("http://localhost:{}/", web.address.port()))];
    // First no worker can be started. Then there are workers, but they can start nothing.
    for _ in 0..2 {
        assert_held_then_run(&daemon, &mut link, Resource::Nproc, &jobs);
    }
    logged(&site, "which costs it no attempt");
    relimit(&daemon, Resource::Nproc, Some(0));
    assert!(link.refused(json!({"request": "reload"}), "internal").contains("cannot start a thread"));
    relimit(&daemon, Resource::Nproc, None);
    link.ok(json!({"request": "reload"}));
    assert_serves(&site);
}
