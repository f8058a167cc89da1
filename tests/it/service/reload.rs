//! A changed config, by `retryd reload` and by `SIGHUP`.

use std::os::unix::net::UnixStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{hold, release};
use crate::support::{Link, Site, millis, outcomes, until};

const SCRIPTED: &str = "[policy.p]\nbackoff = 'mine.wait'\nmax_attempts = 9\n";

fn reload(site: &Site, config: &str) {
    site.write("retryd.toml", config);
    site.run(&["reload"]).ok();
}

/// The seconds that a job has to wait, once it has failed `n` times.
fn wait_after(site: &Site, id: u64, n: usize) -> i64 {
    let job = site.when(id, |job| job["state"] == "waiting" && outcomes(job).len() == n);
    (millis(&job["next_at"]) - millis(&job["attempts"][n - 1]["ended_at"]) + 500) / 1000
}

fn retry_now(site: &Site, id: u64) {
    site.link().ok(json!({"request": "retry", "ids": [id]}));
}

fn failing(policy: &str) -> Value {
    json!({"command": ["false"], "policy": policy})
}

#[test]
fn a_reload_takes_policies_limits_and_templates_and_no_running_job_notices() {
    let site = Site::new("[workers]\ncommands = 1");
    let _daemon = site.serve();
    let held = hold(&site, json!({}));
    let behind = site.submit(&["true"]);
    assert_eq!(site.show(behind)["waits_for"], "worker");
    reload(
        &site,
        "workers.commands = 2\nlimits.jobs = 2\npolicy.once.max_attempts = 1
         template.t = { command = ['false'], policy = 'once' }",
    );
    assert_eq!(outcomes(&site.wait(behind)), ["ok"]);
    assert_eq!(site.wait(site.submit(&["--template", "t"]))["cause"], "max_attempts");
    site.link().refused(json!({"request": "submit", "job": {"task": 1}}), "limit");
    release(&site);
    assert_eq!(outcomes(&site.wait(held)), ["ok"]);
}

#[test]
fn a_bad_file_changes_nothing_and_fails_with_the_cause() {
    let site = Site::new("[queue.old]");
    let daemon = site.serve();
    site.write("retryd.toml", "[queue.new]\n[workers]\ncommands = 77");
    site.write("conf.d/late.toml", "[policy.p]\nmax_atempts = 3");
    let complaint = site.run(&["reload"]).fails(1);
    assert!(complaint.contains("late.toml:2") && complaint.contains("max_attempts"), "{complaint}");
    daemon.signal(Signal::HUP);
    until("both refusals are logged", || site.read("log").matches("the old one still runs").count() == 2);
    site.submit(&["--queue", "old", "true"]);
    site.link().refused(json!({"request": "submit", "job": {"task": 1, "queue": "new"}}), "unknown_queue");
    assert_ne!(site.link().status()["commands"]["limit"], 77);

    site.write("conf.d/late.toml", "");
    daemon.signal(Signal::HUP);
    until("the mended config runs", || site.link().status()["commands"]["limit"] == 77);
    site.submit(&["--queue", "new", "true"]);
}

#[test]
fn a_waiting_job_follows_the_new_policy_from_its_next_failure() {
    let site = Site::new("policy.p.sleep = 1000");
    let _daemon = site.serve();
    let id = site.link().submit(failing("p"));
    assert_eq!(wait_after(&site, id, 1), 1000);
    reload(&site, "policy.p.sleep = 2000");
    assert_eq!(wait_after(&site, id, 1), 1000);
    retry_now(&site, id);
    assert_eq!(wait_after(&site, id, 2), 2000);
}

#[test]
fn a_script_changes_only_with_a_reload_that_succeeds() {
    let site = Site::new(SCRIPTED);
    site.write("mine.rhai", "fn wait(n) { 1000 }");
    let _daemon = site.serve();
    let ids = site.link().submit_all([failing("p"), json!({"command": ["false"], "retry": {"backoff": "mine.wait"}})]);
    let next_waits = |n| {
        let waits = ids.iter().map(|id| {
            wait_after(&site, *id, n - 1);
            retry_now(&site, *id);
            wait_after(&site, *id, n)
        });
        waits.collect::<Vec<_>>()
    };
    site.write("mine.rhai", "fn wait(n) { 2000 ");
    assert!(site.run(&["reload"]).fails(1).contains("mine.rhai"));
    assert_eq!(next_waits(2), [1000, 1000]);

    site.write("mine.rhai", "fn wait(n) { 2000 }");
    site.write("retryd.toml", format!("{SCRIPTED}[queue.q]\npolicy = 'none'"));
    site.run(&["reload"]).fails(1);
    assert_eq!(next_waits(3), [1000, 1000]);

    reload(&site, SCRIPTED);
    assert_eq!(next_waits(4), [2000, 2000]);
}

#[test]
fn jobs_finish_under_what_was_removed_even_after_a_restart() {
    let site = Site::new(
        "policy.p = { sleep = 1000, max_attempts = 3 }
         queue.q = { policy = 'p', on_failure = 'alarm' }
         template.alarm.command = ['touch', 'alarm-{id}']",
    );
    let daemon = site.serve();
    let id = site.link().submit(json!({"command": ["false"], "queue": "q"}));
    wait_after(&site, id, 1);
    reload(&site, "");
    let refuses_new_jobs = || {
        for (job, code) in [
            (failing("p"), "unknown_policy"),
            (json!({"task": 1, "queue": "q"}), "unknown_queue"),
            (json!({"template": "alarm"}), "unknown_template"),
        ] {
            site.link().refused(json!({"request": "submit", "job": job}), code);
        }
    };
    refuses_new_jobs();
    daemon.stop();
    site.serve().kill();

    let _daemon = site.serve();
    refuses_new_jobs();
    retry_now(&site, id);
    assert_eq!(wait_after(&site, id, 2), 1000);
    retry_now(&site, id);
    assert_eq!(outcomes(&site.wait(id)).len(), 3);
    until("the hook has run", || site.path(&format!("alarm-{id}")).exists());
}

#[test]
fn reloads_that_overlap_are_all_answered() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut links: Vec<_> = (0..8).map(|_| site.link()).collect();
    for (i, link) in links.iter_mut().enumerate() {
        std::fs::rename(site.write("draft", format!("workers.commands = {}", i + 1)), site.path("retryd.toml"))
            .unwrap();
        link.send(&json!({"request": "reload"}));
    }
    assert!(links.iter_mut().all(|link| link.read()["ok"] == true));
    assert_eq!(site.link().status()["commands"]["limit"], 8);
}

#[test]
fn a_lower_limit_on_connections_holds_for_new_ones() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    site.write("retryd.toml", "limits.connections = 1");
    link.ok(json!({"request": "reload"}));
    assert_eq!(Link::over(UnixStream::connect(site.socket()).unwrap()).read()["error"]["code"], "limit");
    link.status();
}

#[test]
fn a_config_that_is_gone_is_an_error_if_named_and_else_a_note() {
    let site = Site::new("[queue.q]");
    let daemon = site.serve();
    std::fs::remove_file(site.path("retryd.toml")).unwrap();
    assert!(site.run(&["reload"]).fails(1).contains("retryd.toml"));
    site.submit(&["--queue", "q", "true"]);
    daemon.stop();

    let file = site.write(".config/retryd/retryd.toml", "[queue.q]");
    let _daemon = site.serve_with(site.command(&["serve"]).env_remove("RETRYD_CONFIG"));
    std::fs::remove_file(file).unwrap();
    let ran = site.run(&["reload"]);
    assert!(ran.status.success() && ran.stderr.contains("retryd.toml is gone"), "{ran:?}");
}
