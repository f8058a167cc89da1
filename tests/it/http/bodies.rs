//! Replies as the daemon keeps them.

use std::io::{BufReader, Read, Write};

use serde_json::{Value, json};

use super::{attempt, logs, once};
use crate::support::{Call, Ran, Reply, Site, Web, outcomes, until};

/// It has blank lines, and is not UTF-8.
fn body(len: usize) -> Vec<u8> {
    (0..len).map(|at| if at % 1000 < 2 { b'\n' } else { (at % 251) as u8 }).collect()
}

/// Answers `/N` with a body of that length.
fn sized() -> Web {
    let web = Web::down();
    web.start_raw(|stream, connection| {
        let len = Call::read(&mut BufReader::new(&stream), connection).unwrap().path[1..].parse().unwrap();
        let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {len}\r\n\r\n");
        drop((&stream).write_all(&[head.into_bytes(), body(len)].concat()));
    });
    web
}

#[test]
fn a_body_is_kept_whole_and_exact_also_after_an_import() {
    let site = Site::new("");
    let web = sized();
    let _daemon = site.serve();
    let lengths = [0, 10, 65_536, 200_000, 3_000_000];
    for len in lengths {
        assert_eq!(attempt(&site, once(&web.url(&format!("/{len}"))))["outcome"], "ok");
    }
    let other = Site::new("");
    let _other_daemon = other.serve();
    Ran::of(&mut other.command(&["import", "-"]), &site.run(&["export", "-"]).raw).ok();
    for site in [&site, &other] {
        for (id, len) in (1..).zip(lengths) {
            assert_eq!(site.show(id)["attempts"][0]["truncated"], Value::Null);
            let alone = site.run(&["logs", "--body", &id.to_string()]);
            assert!(alone.status.success() && alone.raw == body(len), "{len}: {}", alone.stderr);
            let whole = site.run(&["logs", &id.to_string()]).raw;
            assert!(whole.starts_with(b"HTTP/1.1 200 OK\n") && whole.ends_with(&body(len)), "{len}");
        }
    }
    site.run(&["remove", "4", "5"]).ok();
    site.run(&["remove", "3"]).ok();
    until("the files are gone", || site.streams_stored() == 0);
}

#[test]
fn a_command_has_no_body() {
    let site = Site::new("");
    let _daemon = site.serve();
    site.wait(site.submit(&["echo", "a"]));
    assert!(site.run(&["logs", "--body", "1"]).fails(1).contains("not a call"));
}

#[test]
fn a_reply_that_cannot_be_stored_keeps_its_outcome_and_says_so() {
    let site = Site::new("");
    let web = sized();
    let _daemon = site.serve();
    // A file where the folder belongs makes every write fail, as a full disk does.
    let folder = if site.is_cluster() { "state/running-logs" } else { "state/logs" };
    drop(std::fs::remove_dir(site.path(folder)));
    site.write(folder, "");
    let attempt = attempt(&site, once(&web.url("/1000000")));
    assert!(attempt["outcome"] == "ok" && attempt["truncated"] == true, "{attempt}");
    assert!(site.run(&["logs", "--body", "1"]).fails(1).contains("could not store"));
}

#[test]
fn a_crash_during_a_long_reply_leaves_no_file_behind() {
    let site = Site::new("");
    let web = Web::down();
    web.start_raw(|mut stream, connection| {
        Call::read(&mut BufReader::new(&stream), connection).unwrap();
        drop(stream.write_all(&[&b"HTTP/1.1 200 OK\r\n\r\n"[..], &body(500_000)].concat()));
        drop(stream.read(&mut [0]));
    });
    let daemon = site.serve();
    let id = site.link().submit(json!({"http": {"url": web.url("/")}, "timeout": "1h", "retry": {"max_attempts": 1}}));
    until("some of it is on disk", || !logs(&site, id).is_empty());
    daemon.kill();
    let _daemon = site.serve();
    assert_eq!(outcomes(&site.wait(id)), ["lost"]);
    site.run(&["remove", &id.to_string()]).ok();
    until("the file is gone", || site.streams_stored() == 0);
}

#[test]
fn a_hook_gets_the_start_of_a_long_reply() {
    let site = Site::new("[template.alert]\ncommand = ['sh', '-c', 'cat > said']\nstdin = '{output}'\ncwd = '.'");
    let web = Web::new(|_| Reply::new(400).body(&format!("why{}", "x".repeat(200_000))));
    let _daemon = site.serve();
    site.submit(&["--url", &web.url("/"), "--on-failure", "alert"]);
    until("the hook has run", || site.read("said").contains("\n\nwhyx"));
}

#[test]
fn one_targets_error_pages_do_not_evict_other_output() {
    let site = Site::new("[limits]\ntotal_output = '2MiB'");
    let broken = Web::new(|_| Reply::new(400).body(&"x".repeat(100_000)));
    let other = Web::new(|_| Reply::new(404).body("gone"));
    let _daemon = site.serve();
    let mut link = site.link();
    let kept = link.submit_all([json!({"command": ["echo", "done"]}), once(&other.url("/"))]);
    for id in &kept {
        link.wait(*id);
    }
    let pages = link.submit_all(vec![once(&broken.url("/")); 60]);
    for id in &pages {
        link.wait(*id);
    }
    let evicted = pages.iter().filter(|id| link.show(**id)["attempts"][0]["truncated"] == true).count();
    assert!((30..50).contains(&evicted), "{evicted}");
    assert!(logs(&site, kept[0]) == "done\n" && logs(&site, kept[1]).ends_with("gone"));
}
