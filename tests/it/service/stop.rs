//! `SIGTERM`, and clients across a restart.

use std::io::Write;
use std::os::unix::net::UnixListener;

use rustix::process::Signal;
use serde_json::json;

use super::{HELD, background, hold, release};
use crate::support::{Daemon, Link, Site, Web, is_alive, outcomes, until, until_some};

const NO_GRACE: &str = "[workers]\ngrace = 0";
const LONG_GRACE: &str = "[workers]\ngrace = '1h'\ncommands = 2";

fn begin_stop(site: &Site, daemon: &Daemon) {
    daemon.signal(Signal::TERM);
    until("the stop has begun", || site.read("log").contains("stopping; waiting"));
}

#[test]
fn a_stop_lets_running_attempts_finish_and_starts_no_more() {
    let site = Site::new(LONG_GRACE);
    let daemon = site.serve();
    let running = hold(&site, json!({}));
    begin_stop(&site, &daemon);
    let late = site.submit(&["--", "touch", "late"]);
    assert_eq!(site.show(late)["waits_for"], "daemon");
    release(&site);
    assert!(daemon.ended().success());
    assert!(!site.path("late").exists() && !site.socket().exists());

    let _daemon = site.serve();
    assert_eq!(outcomes(&site.show(running)), ["ok"]);
    assert_eq!(outcomes(&site.wait(late)), ["ok"]);
}

#[test]
fn the_grace_is_30_seconds_and_a_second_signal_skips_it() {
    let site = Site::new("");
    let daemon = site.serve();
    hold(&site, json!({}));
    begin_stop(&site, &daemon);
    assert!(site.read("log").contains("waiting up to 30s for 1 running attempt"), "{}", site.read("log"));
    daemon.signal(Signal::TERM);
    assert!(daemon.ended().success());

    // No test waits this long, so only the signal can end the attempt.
    site.write("retryd.toml", LONG_GRACE);
    site.write("log", "");
    let daemon = site.serve();
    until("it has begun again", || site.read("starts") == "1\n2\n");
    begin_stop(&site, &daemon);
    daemon.signal(Signal::INT);
    assert!(daemon.ended().success());
    release(&site);
    let _daemon = site.serve();
    assert_eq!(outcomes(&site.wait(1)), ["interrupted", "interrupted", "ok"]);
}

#[test]
fn a_stop_during_the_last_attempt_does_not_spend_it() {
    let site = Site::new("[workers]\ngrace = '50ms'");
    let daemon = site.serve();
    site.write("hold", "");
    let script = format!("[ $RETRYD_ATTEMPT -ge 3 ] || exit 1; echo $$ > pid; {HELD}");
    let id = site.link().submit(json!({"command": ["sh", "-c", script], "retry": {"sleep": 0, "max_attempts": 3}}));
    until("the last attempt has begun", || site.read("starts") == "3\n");
    daemon.stop();
    assert!(!is_alive(site.read("pid").trim().parse().unwrap()));
    release(&site);
    let _daemon = site.serve();
    assert_eq!(outcomes(&site.wait(id)), ["exit:1", "exit:1", "interrupted", "ok"]);
}

#[test]
fn a_stop_fails_a_job_that_may_run_only_once() {
    let site = Site::new(NO_GRACE);
    let daemon = site.serve();
    let id = hold(&site, json!({"max_attempts": 1}));
    daemon.stop();
    let _daemon = site.serve();
    let job = site.show(id);
    assert_eq!((job["state"].as_str(), outcomes(&job)), (Some("failed"), vec!["interrupted"]));
    assert_eq!(site.read("starts"), "1\n");
}

#[test]
fn a_stop_interrupts_a_call_that_hangs() {
    let site = Site::new(NO_GRACE);
    let web = Web::down();
    web.start_raw(|mut stream, _| drop(std::io::copy(&mut stream, &mut std::io::sink())));
    let daemon = site.serve();
    let id = site.link().submit(json!({"http": {"url": web.url("/")}, "timeout": "1h", "retry": {"sleep": "1h"}}));
    site.when(id, |job| job["state"] == "running");
    daemon.stop();
    let _daemon = site.serve();
    site.when(id, |job| outcomes(job) == ["interrupted", "running"]);
}

#[test]
fn wait_and_logs_carry_on_across_a_stop_and_a_crash() {
    let site = Site::new(NO_GRACE);
    let daemon = site.serve();
    site.write("hold", "");
    let script = format!("{HELD}; exit 7");
    let submit = ["submit", "--wait", "--sleep", "0", "--stop-on", "exit:7", "--shell", &script];
    let waiter = background(&site, &mut site.command(&submit), "id");
    until("the job has its id", || site.read("id") == "1\n");
    let follower = background(&site, &mut site.command(&["logs", "-f", "--", "1"]), "followed");
    until("the first attempt is followed", || site.read("followed") == "1\n");
    daemon.stop();
    let daemon = site.serve();
    until("the second attempt is followed", || site.read("followed") == "1\n2\n");
    daemon.kill();
    let _daemon = site.serve();
    until("the third attempt has begun", || site.read("starts") == "1\n2\n3\n");
    release(&site);
    assert_eq!(waiter.ended().code(), Some(7));
    assert!(follower.ended().success());
    assert_eq!(site.read("followed"), "1\n2\n3\n");
}

#[test]
fn a_submit_whose_reply_is_lost_in_a_crash_queues_one_job() {
    let site = Site::new("");
    let daemon = site.serve();
    let relay = UnixListener::bind(site.path("relay")).unwrap();
    relay.set_nonblocking(true).unwrap();
    let pass_on = || {
        let mut client = Link::over(until_some("the client connects", || relay.accept().ok()).0);
        let reply = site.link().ok(client.read());
        (client, reply)
    };
    let submitter = background(&site, &mut site.command(&["submit", "--socket", "relay", "--task", "1"]), "id");
    let (unanswered, _) = pass_on();
    daemon.kill();
    let _daemon = site.serve();
    drop(unanswered);
    let (mut client, reply) = pass_on();
    writeln!(client.0.get_mut(), "{reply}").unwrap();
    assert!(submitter.ended().success());
    assert_eq!(site.read("id"), "1\n");
    assert_eq!(site.link().status()["counts"]["waiting"], 1);
}
