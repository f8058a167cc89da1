//! A store on each backend and an export, all of format 1, which every later retryd has to read whole.
//!
//! Once a format is released its folder never changes: a migration has to carry it forward.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::sample::{self, CONFIG, named};
use super::{settled, without};
use crate::support::{Daemon, Site, outcomes};

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/format-1").join(name)
}

pub fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

fn copy_logs(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

/// Each job with its output, less the wording, a cluster's node, and whatever depends on today's date.
fn shown(site: &Site) -> Vec<Value> {
    let with_logs = |mut job: Value| {
        job["logs"] = sample::logs(site, &job).into();
        without(without(job, &["why", "waits_for", "reason"]), site.cluster_keys())
    };
    sample::jobs(site).into_iter().map(with_logs).collect()
}

/// Gives the site the fixture's store.
pub fn install(site: &Site) {
    copy_logs(&path("logs"), &site.path("state/logs/0"));
    fs::set_permissions(site.path("state"), fs::Permissions::from_mode(0o700)).unwrap();
    site.sql(&read("store.sql"));
}

/// A daemon on the fixture's store, once it has dealt with the command that was running.
pub fn open() -> (Daemon, Site) {
    let site = Site::on_its_own(CONFIG);
    install(&site);
    let daemon = site.serve();
    settled(&site);
    (daemon, site)
}

#[track_caller]
pub fn assert_whole(site: &Site) {
    let expected: Vec<Value> = read("shown.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let found = shown(site);
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        if expected["name"] == "running" {
            assert_eq!((outcomes(found), &found["command"]), (vec!["lost"], &expected["command"]));
        } else {
            assert_eq!(found, expected);
        }
    }
    let mut link = site.link();
    let status = link.status();
    let find = |list: &str, name: &str| status[list].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(
        (&find("queues", "held")["paused"], &find("targets", "down")["state"]),
        (&json!(true), &json!("holding"))
    );
    for (state, count) in status["counts"].as_object().unwrap() {
        assert_eq!(found.iter().filter(|job| job["state"] == *state).count() as u64, count.as_u64().unwrap());
    }
    assert_eq!(link.submit(json!({"task": 0, "queue": "work", "unique": "kept"})), named(site, "done"));
    assert_eq!(link.submit(json!({"task": 0})), expected.last().unwrap()["id"].as_u64().unwrap() + 2);
    link.ok(json!({"request": "pause", "queue": "default"}));
    link.ok(json!({"request": "retry", "ids": [named(site, "loud")]}));
    assert_eq!(site.show(named(site, "orphan"))["waits_for"], "after", "it comes back with its parent");
}

#[test]
fn a_store_of_format_1_opens_whole() {
    let (_daemon, site) = open();
    assert_whole(&site);
}

#[test]
fn an_export_of_format_1_imports_whole() {
    let site = Site::new(CONFIG);
    let _daemon = site.serve();
    site.run(&["import", path("export.jsonl").to_str().unwrap()]).ok();
    settled(&site);
    assert_whole(&site);
}

#[test]
fn the_fixture_has_every_kind_state_cause_and_table() {
    let (shown, dump) = (read("shown.jsonl"), read("store.sql"));
    for (key, values) in [
        ("kind", "command http task"),
        ("state", "waiting running succeeded failed expired cancelled"),
        ("cause", "ok cancelled max_attempts max_total_wait stop_on not_retried max_outage after"),
    ] {
        for value in values.split(' ') {
            assert!(shown.contains(&format!(r#""{key}":"{value}""#)), "{value}");
        }
    }
    for table in dump.lines().filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next()) {
        assert!(dump.contains(&format!("INSERT INTO {table} ")), "{table} is empty");
    }
}
