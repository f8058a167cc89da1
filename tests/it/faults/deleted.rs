//! Files that are deleted under a running daemon.

use std::fs;
use std::os::unix::net::UnixStream;

use serde_json::json;

use super::machine::assert_rests;
use super::{assert_serves, logged, shell, until_go};
use crate::support::{Site, outcomes, until};

#[test]
fn a_deleted_socket_is_made_again() {
    let site = Site::new("");
    let daemon = site.serve();
    let mut old = site.link();
    old.status();
    for _ in 0..3 {
        fs::remove_file(site.socket()).unwrap();
        until("the socket is back", || UnixStream::connect(site.socket()).is_ok());
        assert_serves(&site);
    }
    logged(&site, "was deleted; making it again");
    assert_eq!(old.status()["counts"]["succeeded"], 3);
    assert_rests(&daemon);
}

#[test]
fn a_deleted_log_folder_costs_only_the_output_in_it() {
    let site = Site::on_its_own("");
    let _daemon = site.serve();
    let mut link = site.link();
    let old = link.submit(shell(&site, "echo old"));
    link.wait(old);
    let running = link.submit(until_go(&site));
    until("it has started", || !site.read("started").is_empty());
    fs::remove_dir_all(site.path("state/logs")).unwrap();
    site.write("go", "");
    assert_eq!(outcomes(&link.wait(running)), ["ok"]);
    assert_eq!(link.ok(json!({"request": "logs", "id": running}))["data"], "done\n");
    assert_eq!(link.ok(json!({"request": "logs", "id": old}))["gone"], true);
    assert_eq!(link.ok(json!({"request": "remove", "ids": [old]}))["count"], 1);
}

/// Going on would acknowledge jobs into a file that no restart can find.
#[track_caller]
fn assert_stops_without(name: &str) -> Site {
    let site = Site::on_its_own("");
    let daemon = site.serve();
    site.link().submit(json!({"task": "kept"}));
    fs::remove_file(site.path(name)).unwrap();
    assert_eq!(daemon.ended().code(), Some(1));
    let log = site.read("log");
    assert!(log.contains(&format!("{name}: the store was deleted")), "{log}");
    site
}

#[test]
fn a_deleted_database_stops_the_daemon() {
    assert_stops_without("state/retryd.db");
}

#[test]
fn a_deleted_write_ahead_log_stops_the_daemon_and_loses_nothing() {
    let site = assert_stops_without("state/retryd.db-wal");
    let _daemon = site.serve();
    assert_eq!(site.show(1)["task"], "kept");
}

#[test]
fn a_job_never_shows_output_that_an_earlier_store_left_under_its_id() {
    let site = Site::on_its_own("");
    let daemon = site.serve();
    site.wait(site.submit(&["echo", "old"]));
    daemon.stop();
    fs::remove_file(site.path("state/retryd.db")).unwrap();
    let _daemon = site.serve();
    site.wait(site.submit(&["--shell", "echo new >&2"]));
    let logs = site.run(&["logs", "1"]);
    assert_eq!((logs.stdout.as_str(), logs.stderr.as_str()), ("", "new\n"));
}
