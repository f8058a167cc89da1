//! `retryd backup`, and the restore that docs/service.md gives.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{hold, release};
use crate::support::{Ran, Site, outcomes};

fn restore(site: &Site, backup: &str) {
    let script = r#"{ [ ! -e state ] || mv state state.old; } && install -d -m 700 state && install -m 600 "$0" state/retryd.db"#;
    Ran::of(site.program("sh").args(["-c", script, backup]), b"").ok();
}

#[test]
fn a_restored_backup_has_the_jobs_of_its_moment() {
    let site = Site::on_its_own("workers.grace = 0\n[queue.q]");
    let daemon = site.serve();
    let done = site.submit(&["--wait", "echo", "hello"]);
    let running = hold(&site, json!({"sleep": 0}));
    site.run(&["pause", "q"]).ok();
    let waiting = site.submit(&["--queue", "q", "--delay", "1h", "true"]);
    let before = site.show(waiting);
    // A file that was open to all does not stay so.
    fs::set_permissions(site.write("copy", "old"), fs::Permissions::from_mode(0o644)).unwrap();
    site.run(&["backup", "copy"]).ok();
    assert_eq!(site.path("copy").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let later = site.submit(&["--delay", "1h", "true"]);
    daemon.stop();
    release(&site);

    restore(&site, "copy");
    let _daemon = site.serve();
    assert_eq!(outcomes(&site.show(done)), ["ok"]);
    let logs = site.run(&["logs", &done.to_string()]);
    assert!(logs.stdout.is_empty() && logs.stderr.contains("no longer kept"), "{logs:?}");
    assert_eq!(outcomes(&site.wait(running)), ["lost", "ok"]);
    assert_eq!(site.show(waiting)["next_at"], before["next_at"]);
    site.link().refused(json!({"request": "show", "id": later}), "unknown_job");
    assert_eq!(site.show(site.submit(&["--queue", "q", "true"]))["waits_for"], "pause");
}

#[test]
fn a_backup_of_a_busy_store_is_whole() {
    let (site, other) = (Site::on_its_own(""), Site::on_its_own(""));
    let _daemon = site.serve();
    // Enough for the copy to come in several pieces.
    site.link().submit_all((0..6).map(|_| json!({"task": "x".repeat(500_000)})));
    let copy = std::thread::scope(|scope| {
        let backup = scope.spawn(|| site.run(&["backup", "-"]));
        let mut link = site.link();
        while !backup.is_finished() {
            link.submit_all((0..6).map(|n| json!({"task": n})));
        }
        backup.join().unwrap()
    });
    assert!(copy.status.success(), "{}", copy.stderr);
    other.write("copy", copy.raw);
    restore(&other, "copy");
    let _restored = other.serve();
    let jobs = other.link().status()["counts"]["waiting"].as_u64().unwrap();
    assert!(jobs >= 6 && jobs.is_multiple_of(6), "{jobs}");
    assert_eq!(other.show(6)["task"].as_str().unwrap().len(), 500_000);
}

#[test]
fn a_backup_never_replaces_the_live_store() {
    let site = Site::on_its_own("");
    let _daemon = site.serve();
    assert!(site.run(&["backup", "state/retryd.db"]).fails(1).contains("running daemon"));
    assert!(site.run(&["backup", "state"]).fails(1).contains("not a plain file"));
    assert!(site.run(&["backup", "none/copy"]).fails(1).contains("none/copy"));
    site.submit(&["--wait", "true"]);
}
