//! The wall clock steps by a day, for the daemon alone. The kernel announces no such step, so the
//! daemon notices it when it next wakes.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use super::logged;
use super::machine::{assert_rests, shimmed};
use crate::support::{Site, millis, outcomes};

const DAY: i64 = 86_400;

/// Puts the clock this many seconds ahead of the machine's, and wakes the daemon.
fn step_to(site: &Site, seconds: i64) {
    std::os::unix::fs::symlink(seconds.to_string(), site.path("next-step")).unwrap();
    fs::rename(site.path("next-step"), site.path("clock-step")).unwrap();
    site.link().status();
    logged(site, "the wall clock has stepped");
}

fn waits_keep_their_lengths(step: i64) {
    let site = Site::new("");
    let daemon = site.serve_with(&mut shimmed(&site));
    let mut link = site.link();
    let began = Instant::now();
    let short = link.submit(json!({"command": ["true"], "delay": "2s"}));
    let long = link.submit(json!({"task": 1, "retry": {"initial_wait": "1h", "max_total_wait": "2h"}}));
    let leased = link.submit(json!({"task": 2, "timeout": "1h"}));
    let lease = link.ok(json!({"request": "lease", "queue": "default", "duration": "1h"}))["leases"][0]["lease"].take();
    let before = link.show(long);
    step_to(&site, step);

    assert_eq!(outcomes(&link.wait(short)), ["ok"]);
    assert!(began.elapsed() >= Duration::from_secs(2));
    assert_rests(&daemon);
    daemon.kill();
    let _daemon = site.serve_with(&mut shimmed(&site));
    let after = site.show(long);
    for time in ["next_at", "expires_at"] {
        assert!((millis(&after[time]) - millis(&before[time]) - step * 1000).abs() < 1000, "{before} {after}");
    }
    site.link().ok(json!({"request": "finish", "lease": lease, "outcome": "ok"}));
    assert_eq!(outcomes(&site.show(leased)), ["ok"]);
}

#[test]
fn a_step_forward_fires_and_expires_nothing() {
    waits_keep_their_lengths(DAY);
}

#[test]
fn a_step_back_stalls_nothing() {
    waits_keep_their_lengths(-DAY);
}

#[test]
fn at_follows_the_wall_clock_and_a_schedule_catches_up_once() {
    // Sixty runs a day, all about half a day from now, so that none falls due by itself.
    let now = jiff::Timestamp::now();
    let hour = (now.as_second() / 3600 + 12) % 24;
    let site = Site::new(&format!("[schedule.daily]\ncron = '* {hour} * * *'\ntimezone = 'UTC'\ncommand = ['true']"));
    let daemon = site.serve_with(&mut shimmed(&site));
    let mut link = site.link();
    let at = link.submit(json!({"command": ["true"], "at": (now + Duration::from_secs(3600)).to_string()}));
    step_to(&site, DAY);
    assert_eq!(outcomes(&link.wait(at)), ["ok"]);
    assert_eq!(outcomes(&link.wait(at + 1)), ["ok"]);
    assert_rests(&daemon);
    step_to(&site, 0);
    assert_rests(&daemon);
    link.refused(json!({"request": "show", "id": at + 2}), "unknown_job");
}
