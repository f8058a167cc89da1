//! A reader of output that is not whole is told so.

use serde_json::{Value, json};

use super::shell;
use crate::support::{Ran, Reply, Site, Web, until};

const LIMITED: &str = "limits.attempt_output = '1000B'";

/// `show`, its JSON and `logs` must agree on whether the job's only attempt is truncated.
#[track_caller]
fn assert_told(site: &Site, id: u64, is_truncated: bool) {
    let flag = if is_truncated { json!(true) } else { Value::Null };
    assert_eq!(site.wait(id)["attempts"][0]["truncated"], flag, "job {id}");
    let id = &id.to_string();
    assert_eq!(site.run(&["show", id]).ok().contains("truncated"), is_truncated, "job {id}");
    assert_eq!(site.run(&["logs", "--json", id]).json()["truncated"], flag, "job {id}");
    for args in [&["logs", id][..], &["logs", "-f", id]] {
        let said = site.run(args).fails(0);
        let note = said.lines().find(|line| line.starts_with("retryd: the output of attempt 1 is truncated"));
        assert_eq!(note.is_some(), is_truncated, "job {id}: {said}");
    }
}

#[test]
fn output_and_replies_that_were_cut_are_marked_also_after_an_import() {
    let site = Site::new(&format!("{LIMITED}\n[http]\nmax_reply = '64KiB'"));
    let _daemon = site.serve();
    let web = Web::new(|call| Reply::new(200).body(&"x".repeat(call.path[1..].parse().unwrap())));
    let command = |script| shell(script, json!({}));
    let call = |path| json!({"http": {"url": web.url(path)}});
    let cases = [
        (command("true"), false),
        (command("head -c 1000 /dev/zero"), false),
        (command("head -c 1001 /dev/zero"), true),
        (command("echo short; head -c 5000 /dev/zero >&2"), true),
        (command("head -c 600 /dev/zero; head -c 600 /dev/zero >&2"), true),
        (call("/0"), false),
        (call("/65536"), false),
        (call("/65537"), true),
    ];
    let jobs = cases.map(|(job, is_cut)| (site.link().submit(job), is_cut));
    for (id, is_cut) in jobs {
        assert_told(&site, id, is_cut);
    }
    let other = Site::new("");
    let _other_daemon = other.serve();
    Ran::of(&mut other.command(&["import", "-"]), &site.run(&["export", "-"]).raw).ok();
    for (id, is_cut) in jobs {
        assert_told(&other, id, is_cut);
    }
}

#[test]
fn output_that_could_not_be_written_is_marked_with_the_cause() {
    let site = Site::new("");
    let _daemon = site.serve();
    // A file where the folder belongs makes every write fail, as a full disk does.
    let folder = if site.is_cluster() { "state/running-logs" } else { "state/logs" };
    drop(std::fs::remove_dir(site.path(folder)));
    site.write(folder, "");
    let job = site.wait(site.submit(&["echo", "data"]));
    assert_eq!(job["attempts"][0]["truncated"], true, "{job}");
    assert!(site.run(&["show", "1"]).ok().contains("could not store all of its output"));
    assert!(site.run(&["logs", "1"]).fails(1).contains("could not store all of its output"));
}

#[test]
fn output_that_is_not_kept_at_all_is_marked() {
    for limit in ["attempt_output = '0B'", "total_output = '150 KiB'"] {
        let site = Site::new(&format!("[limits]\n{limit}"));
        let _daemon = site.serve();
        for _ in 0..2 {
            site.wait(site.submit(&["head", "-c", "100000", "/dev/zero"]));
        }
        until("logs says so", || site.run(&["logs", "1"]).stderr.contains("no longer kept"));
        assert_eq!(site.show(1)["attempts"][0]["truncated"], true, "{limit}");
        for args in [&["logs", "1"][..], &["logs", "-f", "1"], &["logs", "--json", "1"]] {
            site.run(args).fails(1);
        }
    }
}

#[test]
fn the_flag_follows_what_happened_and_not_what_the_command_has_printed() {
    let site = Site::new("");
    let _daemon = site.serve();
    let left = site.link().submit(shell(&format!("echo a; ({}) &", super::LINGER), json!({})));
    assert_told(&site, left, true);
    assert!(site.run(&["logs", &left.to_string()]).stderr.contains("left processes running"));
    let script = "echo 'retryd could not store all of its output: no space' >&2; exit 1";
    assert_told(&site, site.link().submit(shell(script, json!({"max_attempts": 1}))), false);
}
