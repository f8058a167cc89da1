//! A store and an export of format 1, which every later retryd has to read whole.
//!
//! Once a format is released its folder never changes: a migration has to carry it forward.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use serde_json::{Value, json};

use super::sample::{self, CONFIG, Sample, named};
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

/// A daemon on the fixture's store, once it has dealt with the command that was running.
pub fn open() -> (Daemon, Site) {
    let site = Site::on_its_own(CONFIG);
    copy_logs(&path("logs"), &site.path("state/logs/0"));
    fs::set_permissions(site.path("state"), fs::Permissions::from_mode(0o700)).unwrap();
    Connection::open(site.path("state/retryd.db")).unwrap().execute_batch(&read("store.sql")).unwrap();
    let daemon = site.serve();
    settled(&site);
    (daemon, site)
}

#[track_caller]
fn assert_whole(site: &Site) {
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
        values.split(' ').for_each(|value| assert!(shown.contains(&format!(r#""{key}":"{value}""#)), "{value}"));
    }
    for table in dump.lines().filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next()) {
        assert!(dump.contains(&format!("INSERT INTO {table} ")), "{table} is empty");
    }
}

fn dump(sql: &Connection) -> String {
    let texts = |select: &str| -> Vec<String> {
        sql.prepare(select).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
    };
    let mut lines = vec!["BEGIN".to_owned()];
    for pragma in ["application_id", "user_version"] {
        lines.extend(texts(&format!("SELECT 'PRAGMA {pragma} = ' || {pragma} FROM pragma_{pragma}")));
    }
    lines.extend(texts("SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY rowid"));
    for table in texts("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY rowid") {
        let values = texts(&format!("SELECT 'quote(' || name || ')' FROM pragma_table_info('{table}')"));
        let values = values.join(" || ', ' || ");
        lines.extend(texts(&format!("SELECT 'INSERT INTO {table} VALUES (' || {values} || ')' FROM {table}")));
    }
    lines.join(";\n") + ";\nCOMMIT;\n"
}

/// `RETRYD_REGENERATE=1 cargo test --test it regenerate_the_fixture -- --ignored`
///
/// Without the variable, as under `--include-ignored`, the files go to a scratch folder.
#[test]
#[ignore = "needs RETRYD_REGENERATE=1 to rewrite tests/data/format-1"]
fn regenerate_the_fixture() {
    let sample = Sample::new();
    let site = &sample.site;
    let folder = if std::env::var_os("RETRYD_REGENERATE").is_some() { path("") } else { site.path("fixture") };
    site.run(&["backup", "copy.db"]).ok();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let store = dump(&Connection::open(site.path("copy.db")).unwrap()).replace(boot.trim(), "an earlier boot");
    let shown = shown(site).iter().map(|job| format!("{job}\n")).collect();
    drop(fs::remove_dir_all(folder.join("logs")));
    copy_logs(&site.path("state/logs/0"), &folder.join("logs"));
    for (name, text) in
        [("store.sql", store), ("shown.jsonl", shown), ("export.jsonl", site.run(&["export", "-"]).ok())]
    {
        assert!(!text.contains(site.root().to_str().unwrap()), "{name} has a path of this machine");
        fs::write(folder.join(name), text).unwrap();
    }
}
