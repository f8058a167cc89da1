//! Jobs that retry for ever use no more and more of anything.

use std::fs;

use serde_json::json;

use super::machine::capped;
use crate::support::{Link, Site};

const JOBS: usize = 100;

/// Fails this many attempts for each job. They are tasks, whose attempts cost a test the least.
fn fail(link: &mut Link, attempts: usize) {
    let mut left = attempts * JOBS;
    while left > 0 {
        let reply = link.ok(json!({"request": "lease", "queue": "default", "max": JOBS.min(left), "wait": 30}));
        let leases = reply["leases"].as_array().unwrap();
        assert!(!leases.is_empty(), "the jobs have stopped");
        for lease in leases {
            link.send(&json!({"request": "finish", "lease": lease["lease"], "outcome": "error:No", "message": "x".repeat(500)}));
        }
        for _ in 0..leases.len() {
            assert_eq!(link.read()["ok"], true);
        }
        left -= leases.len();
    }
}

#[test]
fn memory_and_disk_level_off_under_a_hundred_jobs_that_never_succeed() {
    let site = Site::on_its_own("policy.default.sleep = '10ms'");
    let daemon = capped(&site);
    let mut link = site.link();
    link.submit_all((0..JOBS).map(|n| json!({"task": n})));
    // The file lags behind its log, but a backup has every page.
    let stored = || site.link().ok(json!({"request": "backup"}))["size"].as_u64().unwrap();
    // A history is full at 100 attempts. With no bound, the next 50 would add 2.5 MB of messages.
    fail(&mut link, 110);
    let disk = stored();
    fail(&mut link, 5);
    let memory = daemon.figure("RssAnon");
    fail(&mut link, 45);
    let (later_memory, later_disk) = (daemon.figure("RssAnon"), stored());
    println!("memory {memory} to {later_memory} KiB, database {disk} to {later_disk} bytes");
    assert!(later_memory < memory + 1024 && later_disk < disk + disk / 6);
    assert!(fs::metadata(site.path("state/retryd.db-wal")).unwrap().len() <= 32 << 20);
}
