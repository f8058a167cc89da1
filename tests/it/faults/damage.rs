//! A store that cannot be trusted is refused with the cause, and left as it is.

use std::fs;

use serde_json::json;

use crate::support::{Daemon, Site, until_some};

const DATABASE: &str = "state/retryd.db";
const LOG: &str = "state/retryd.db-wal";
const PAGE: usize = 4096;

/// A stopped daemon's site. After a crash, the newest job is only in the write-ahead log.
fn used(crashed: bool) -> Site {
    let site = Site::on_its_own("");
    let daemon = site.serve();
    site.link().submit_all((0..200).map(|_| json!({"task": "x".repeat(1000)})));
    daemon.stop();
    if crashed {
        let daemon = site.serve();
        site.link().submit(json!({"task": "newest"}));
        daemon.kill();
    }
    site
}

#[track_caller]
fn assert_refused(site: &Site, cause: &str) {
    let bytes = || [DATABASE, LOG].map(|name| fs::read(site.path(name)).unwrap_or_default());
    let before = bytes();
    let log = fs::File::create(site.path("log")).unwrap();
    let mut daemon = Daemon(site.command(&["serve"]).stderr(log).spawn().unwrap());
    let status = until_some("the daemon has ended", || {
        assert!(!site.read("log").contains("is listening"), "it started, though it should say '{cause}'");
        daemon.0.try_wait().unwrap()
    });
    let message = site.read("log");
    assert!(status.code() == Some(1) && message.contains("retryd.db") && message.contains(cause), "{message}");
    assert!(bytes() == before, "the store was changed: {message}");
}

/// Tries each damaged form of the database, and then that the whole one still has every job.
#[track_caller]
fn assert_each_refused(crashed: bool, cause: &str, damage: impl Fn(&[u8]) -> Vec<Vec<u8>>) {
    let site = used(crashed);
    let whole = fs::read(site.path(DATABASE)).unwrap();
    for damaged in damage(&whole) {
        site.write(DATABASE, damaged);
        assert_refused(&site, cause);
    }
    site.write(DATABASE, whole);
    let _daemon = site.serve();
    assert_eq!(site.link().status()["counts"]["waiting"], 200 + u64::from(crashed));
}

fn patched(whole: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    [&whole[..at], bytes, &whole[at + bytes.len()..]].concat()
}

#[test]
fn an_empty_or_truncated_database() {
    let cut = |whole: &[u8], lens: &[usize]| lens.iter().map(|len| whole[..*len].to_vec()).collect();
    assert_each_refused(false, "truncated", |whole| cut(whole, &[0, 50, PAGE, whole.len() / 2, whole.len() - 1]));
    assert_each_refused(true, "damaged", |whole| cut(whole, &[0, 50, PAGE, whole.len() / 2]));
}

#[test]
fn garbage_in_place_of_the_database_or_its_pages() {
    for crashed in [false, true] {
        assert_each_refused(crashed, "damaged", |whole| {
            let garbage = vec![0xa5; whole.len()];
            vec![patched(whole, PAGE, &garbage[PAGE..]), vec![0; whole.len()], garbage]
        });
    }
}

#[test]
fn a_newer_format() {
    assert_each_refused(false, "a newer retryd wrote it", |whole| vec![patched(whole, 60, &999_u32.to_be_bytes())]);
}

#[test]
fn another_programs_database() {
    assert_each_refused(false, "another program's", |whole| vec![patched(whole, 68, b"else")]);
}

#[test]
fn a_log_without_its_database() {
    let site = used(true);
    fs::remove_file(site.path(DATABASE)).unwrap();
    assert_refused(&site, "the database is gone");
}
