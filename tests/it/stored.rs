//! What is stored can be carried to another daemon, and read by a later one.

mod damaged;
pub mod fixture;
mod migration;
mod sample;
mod space;

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{Ran, Site, outcomes};
use sample::{CONFIG, Sample, jobs, lease, logs, named};

fn without(mut job: Value, keys: &[&str]) -> Value {
    job.as_object_mut().unwrap().retain(|key, _| !keys.contains(&key.as_str()));
    job
}

/// Waits until the sample's running command has been counted as lost.
fn settled(site: &Site) -> Value {
    site.when(named(site, "running"), |job| job["state"] == "waiting")
}

fn export(site: &Site) -> String {
    site.run(&["export", "-"]).ok()
}

fn import(site: &Site, flags: &[&str], export: impl AsRef<[u8]>) -> Ran {
    Ran::of(site.command(&["import", "-"]).args(flags), export.as_ref())
}

#[test]
fn export_and_import_carry_everything() {
    let (sample, new) = (Sample::new(), Site::new(CONFIG));
    let (old, daemon, exported) = (&sample.site, new.serve(), export(&sample.site));
    let before = jobs(old);
    assert_eq!(import(&new, &["--json"], &exported).json(), json!({"count": before.len(), "offset": 0}));
    daemon.kill();
    let _daemon = new.serve();
    assert_eq!(outcomes(&settled(&new)), ["lost"]);

    let (after, mut printed) = (jobs(&new), String::new());
    assert_eq!(before.len(), after.len());
    for (before, after) in before.into_iter().zip(after).filter(|(job, _)| job["name"] != "running") {
        let output = logs(old, &before);
        assert_eq!(output, logs(&new, &after));
        printed.extend(output);
        // A held job waits for the gate until its probe is due, and then for a worker.
        let fleeting: &[_] = if before["name"] == "down" { &["why", "waits_for"] } else { &["why"] };
        assert_eq!(without(before, fleeting), without(without(after, fleeting), new.cluster_keys()));
    }
    for part in ["bytes cut", "no longer kept", "/wAK", "a réply"] {
        assert!(printed.contains(part), "the sample has no output with {part}: {printed}");
    }
    assert_eq!(old.show(named(old, "running"))["state"], "running", "the other daemon's process is left alone");
    let [failures, failures_after] = [old, &new].map(|site| site.link().ok(json!({"request": "failures"})));
    let groups = |reply: &Value| reply["groups"].as_array().unwrap().iter().map(Value::to_string).collect();
    let (groups, groups_after): (std::collections::BTreeSet<_>, _) = (groups(&failures), groups(&failures_after));
    assert_eq!(groups, groups_after);
    // This has what `show` hides. Only the header and the memos count from each store's own clock.
    // A cluster also gives each command a node.
    let (again, node) = (export(&new), regex::Regex::new(r#","node":"[^"]*""#).unwrap());
    let again = if new.is_cluster() { node.replace_all(&again, "").into_owned() } else { again };
    let is_carried =
        |line: &&str| !["{\"retryd\"", "{\"memo\"", "\"name\":\"running\""].iter().any(|it| line.contains(it));
    for line in exported.lines().filter(is_carried) {
        assert!(again.contains(line), "{line}");
    }

    let mut link = new.link();
    let resent = json!({"name": "paused", "template": "greet", "params": {"who": "you"}, "unique": "held"});
    assert_eq!(link.ok(json!({"request": "submit", "job": resent, "token": "once"}))["id"], named(old, "paused"));
    link.ok(json!({"request": "finish", "lease": sample.lease, "outcome": "ok"}));
    assert_eq!(new.show(named(&new, "child"))["waits_for"], "pause");
    assert_eq!(link.ok(json!({"request": "lease", "queue": "work"}))["leases"][0]["id"], named(&new, "next"));

    let call = named(&new, "unavailable");
    link.ok(json!({"request": "retry", "ids": [call]}));
    new.when(call, |job| outcomes(job) == ["http:503"; 2]);
    let calls = sample.web.calls();
    assert_eq!(calls[1].headers["idempotency-key"], calls[2].headers["idempotency-key"]);

    let former = named(&new, "former");
    link.ok(json!({"request": "retry", "ids": [former]}));
    let last = lease(&mut link, "former");
    link.ok(json!({"request": "finish", "lease": last, "outcome": "http:404"}));
    assert_eq!(new.show(named(&new, "hook"))["hook_of"], former, "a removed template still serves as its hook");
}

#[test]
fn an_export_is_private_and_may_be_larger_than_a_request() {
    let (old, new) = (Site::new(""), Site::new(""));
    let _daemons = (old.serve(), new.serve());
    // Pieces end in the middle of a character.
    let task = "€".repeat(300_000);
    let ids = old.link().submit_all((0..3).map(|_| json!({"task": task})));
    let file = old.write("jobs.jsonl", "an older export");
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o644)).unwrap();
    old.run(&["export", "jobs.jsonl"]).ok();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(new.run(&["import", file.to_str().unwrap()]).ok(), "imported 3 jobs\n");
    assert!(ids.iter().all(|id| new.show(*id)["task"] == task));
}

#[test]
fn output_of_any_size_and_bytes_is_carried_in_little_memory() {
    let config = "limits.attempt_output = '50MB'";
    let (old, new) = (Site::new(config), Site::new(config));
    let daemons = [old.serve(), new.serve()];
    let id = old.submit(&["--shell", "head -c 50000000 /dev/zero; echo end"]);
    old.wait(id);
    old.run(&["export", "jobs.jsonl"]).ok();
    new.run(&["import", old.path("jobs.jsonl").to_str().unwrap()]).ok();
    let end = new.link().ok(json!({"request": "logs", "id": id, "offset": 49_999_999}));
    assert_eq!((&end["data"].as_str().unwrap()[..1], &new.show(id)["attempts"][0]["truncated"]), ("\0", &json!(true)));
    // A node holds some more on its way to the leader.
    let most = if new.is_cluster() { 64 << 10 } else { 24 << 10 };
    assert!(daemons.iter().all(|daemon| daemon.peak_data() < most));
}

#[test]
fn an_export_that_lacks_a_piece_of_output_is_refused() {
    let (old, new) = (Site::new(""), Site::new(""));
    let _daemons = (old.serve(), new.serve());
    old.wait(old.submit(&["echo", "hello"]));
    let whole = export(&old);
    let cut: String = whole.split_inclusive('\n').filter(|line| !line.starts_with("{\"piece\"")).collect();
    assert!(import(&new, &[], cut).fails(1).contains("lacks some of its pieces"));
    assert!(import(&new, &[], whole.replace("\"at\":0", "\"at\":9")).fails(1).contains("is not the next"));
}

#[test]
fn a_job_keeps_its_owner() {
    let site = Site::new(CONFIG);
    let _daemon = site.serve();
    import(&site, &[], fixture::read("export.jsonl").replace(r#"{"id":1,"sub"#, r#"{"id":1,"owner":4321,"sub"#)).ok();
    assert_eq!(site.show(1)["owner"], 4321);
    assert!(export(&site).contains(r#""owner":4321"#));
}

#[test]
fn a_store_that_has_had_jobs_takes_others_only_under_new_ids() {
    let (site, exported) = (Site::new(CONFIG), fixture::read("export.jsonl"));
    let _daemon = site.serve();
    let own = site.link().submit_all((0..100).map(|n| json!({"task": n})));
    assert!(import(&site, &[], &exported).fails(1).contains("--renumber"));
    assert!(import(&site, &["--renumber"], &exported).ok().contains("with 100 added to each id"));
    assert_eq!(site.show(own[99])["task"], 99);

    let job = |name| site.show(named(&site, name));
    assert_eq!((&job("loud")["id"], &job("hook")["hook_of"]), (&json!(102), &json!(102)));
    assert!(logs(&site, &job("loud"))[1].contains("bytes cut"));
    assert!(job("orphan")["reason"].as_str().unwrap().contains("job 102"));
    assert_eq!(job("child")["after"], json!([job("leased")["id"]]));
    assert_eq!(site.link().submit(json!({"task": 0, "queue": "work", "unique": "kept"})), job("done")["id"]);
    site.link().ok(json!({"request": "cancel", "ids": [job("paused")["id"]]}));
    assert_ne!(job("heir")["waits_for"], "after");
}

#[test]
fn an_import_leaves_the_stores_own_submit_tokens_alone() {
    let (old, new) = (Site::new(""), Site::new(""));
    let _daemons = (old.serve(), new.serve());
    let submit = |site: &Site, task| site.link().ok(json!({"request": "submit", "job": {"task": task}, "token": "t"}));
    submit(&old, "theirs");
    let id = submit(&new, "ours")["id"].take();
    import(&new, &["--renumber"], export(&old)).ok();
    assert_eq!(submit(&new, "ours")["id"], id);
}

#[test]
fn an_import_brings_a_later_use_of_a_token() {
    let (old, new) = (Site::new(""), Site::new(""));
    let _daemons = (old.serve(), new.serve());
    let submit = |site: &Site, sequence| {
        site.link().ok(json!({"request": "submit", "job": {"task": 1}, "token": "t", "sequence": sequence}))
    };
    submit(&new, 3);
    submit(&old, 5);
    import(&new, &["--renumber"], export(&old)).ok();
    let resent = submit(&new, 5);
    assert_eq!(json!([resent["id"], resent["duplicate"]]), json!([2, false]));
}

#[test]
fn an_import_lifts_no_pause_and_shortens_no_key() {
    let config = "queue.slow = { rate = '1000/s' }";
    let (old, new) = (Site::new(config), Site::new(config));
    let _daemons = (old.serve(), new.serve());
    for (site, keep) in [(&old, "1ms"), (&new, "1d")] {
        let mut link = site.link();
        link.submit(json!({"task": 0, "queue": "slow", "unique": "k", "unique_for": keep}));
        let lease = lease(&mut link, "slow");
        link.ok(json!({"request": "finish", "lease": lease, "outcome": "ok"}));
    }
    new.run(&["pause", "slow"]).ok();
    let unpaused = r#"{"memo":{"queue":{"name":"slow","paused":false,"last_start":1}}}"#;
    import(&new, &["--renumber"], export(&old).replace("{\"end\"", &format!("{unpaused}\n{{\"end\""))).ok();
    assert_eq!(new.link().submit(json!({"task": 0, "queue": "slow", "unique": "k"})), 1);
    assert_eq!(new.show(new.link().submit(json!({"task": 0, "queue": "slow"})))["waits_for"], "pause");
}

#[test]
fn two_jobs_of_one_order_key_never_come_to_run_at_once() {
    let (_daemon, site) = fixture::open();
    let (before, leased) = (export(&site), named(&site, "leased"));
    assert!(import(&site, &["--renumber"], &before).fails(1).contains(&format!("job {leased} is running")));
    assert_eq!(jobs(&site).len(), fixture::read("shown.jsonl").lines().count());
    assert_eq!(site.show(leased)["state"], "running");
}

#[test]
fn a_cut_or_damaged_export_changes_nothing() {
    let (site, whole) = (Site::new(CONFIG), fixture::read("export.jsonl"));
    let _daemon = site.serve();
    let empty = without(site.link().status(), &["schedules", "now"]);
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    let edit = |from: &str, to: &str| whole.replacen(from, to, 1);
    let drop_lines = |with: &str| lines.iter().copied().filter(|line| !line.contains(with)).collect::<String>();
    let cases = [
        (String::new(), "it is empty"),
        (lines[..lines.len() - 1].concat(), "cut short"),
        (lines[..3].concat() + &lines[3][..40], "line 4: it is cut short"),
        (lines[1..].concat(), "line 1: an export begins"),
        (whole.repeat(2), "a second export"),
        (whole.clone() + lines[1], "already ended"),
        (lines[..3].concat() + &*lines[1..].concat(), "order of their ids"),
        (lines[..3].concat() + &*lines[2..].concat(), "this output is not"),
        (drop_lines(r#""name":"pinned""#), "count of jobs"),
        (edit("[[18,true]]", "[[0,true]]"), "not in the export"),
        (edit(r#""format":1"#, r#""format":3"#), "upgrade retryd"),
        (edit(r#""format":1,"last_id""#, r#""format":3,"renamed""#), "upgrade retryd"),
        (edit(r#""last_id":"#, r#""last_id":99999999999999999"#), "last_id is limited"),
        (edit(r#""work":{}"#, r#""work":{"concurrency":0}"#), "concurrency"),
        (edit(r#""queue":"work""#, r#""queue":"\u001b[2J""#), "plain text"),
        (edit(r#""command":["false"]"#, r#""command":[]"#), "needs a program"),
        (edit(r#""last_attempt":1"#, r#""last_attempt":7"#), "last_attempt"),
        (edit(r#""spent":0"#, r#""spent":4294967295"#), "spent more"),
        (edit(r#""outcome":"ok""#, r#""outcome":"fine""#), "no outcome 'fine'"),
        (edit(r#""stdout":"#, r#""reply":"","stdout":"#), "not both"),
        (edit(",1]]},", ",4000000000]]},"), "token"),
    ];
    for (text, cause) in cases {
        let refusal = import(&site, &[], text).fails(1);
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
    let single = Site::on_its_own("");
    let _single_daemon = single.serve();
    assert!(import(&site, &[], single.run(&["backup", "-"]).raw).fails(1).contains("it is a backup"));
    assert_eq!(without(site.link().status(), &["schedules", "now"]), empty);
    assert_eq!(site.streams_stored(), 0);
    import(&site, &[], whole).ok();
}

#[test]
fn an_import_past_the_limit_on_jobs_is_refused() {
    let site = Site::new("limits.jobs = 5");
    let _daemon = site.serve();
    assert!(import(&site, &[], fixture::read("export.jsonl")).fails(1).contains("limits.jobs"));
    assert_eq!(site.link().submit(json!({"task": 0})), 1);
}

#[test]
fn an_import_that_cannot_write_its_output_leaves_none_for_later_jobs() {
    let site = Site::on_its_own(CONFIG);
    let _daemon = site.serve();
    std::fs::create_dir_all(site.path("state/logs/0/2-2.stdout")).unwrap();
    import(&site, &[], fixture::read("export.jsonl")).fails(1);
    assert!(jobs(&site).is_empty());
    assert!(!site.path("state/logs/0/2-1.stdout").exists());
}
