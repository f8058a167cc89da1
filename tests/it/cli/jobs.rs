//! The commands that look at jobs, and those that change them.

use serde_json::{Value, json};

use super::{listed, sh, start};
use crate::support::{Site, outcomes, until};

fn ids(site: &Site, filters: &[&str]) -> Value {
    listed(site, filters).iter().map(|job| job["id"].clone()).collect()
}

/// Job 1 has succeeded, 2 has failed, 3 waits after a failure, and 4 is delayed in another queue.
fn fill(site: &Site) {
    site.wait(site.submit(&["--name", "dump-a", "true"]));
    site.wait(site.submit(&["--name", "dump-b", "-n", "2", "--sleep", "0", "--shell", "echo no route >&2; exit 75"]));
    site.when(site.submit(&["--sleep", "50h", "false"]), |job| outcomes(job) == ["exit:1"]);
    site.submit(&["--queue", "mail", "--delay", "1h", "true"]);
}

#[test]
fn list_show_and_status_tell_where_jobs_stand() {
    let site = Site::new("[queue.mail]");
    let _daemon = site.serve();
    fill(&site);
    for (filters, expected) in [
        (&["--state", "failed,succeeded"][..], json!([1, 2])),
        (&["--queue", "mail"], json!([4])),
        (&["--name", "dump-*", "--outcome", "exit:64-78"], json!([2])),
        (&["--outcome", "exit"], json!([2, 3])),
        (&["--since", "1h", "--limit", "2"], json!([3, 4])),
        (&["--since", "2099-01-01"], json!([])),
    ] {
        assert_eq!(ids(&site, filters), expected, "{filters:?}");
    }
    let table = site.run(&["list"]).ok();
    let rows: Vec<_> = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows[0], "ID STATE QUEUE TRIES WHEN JOB LAST ERROR");
    assert!(rows[2].starts_with("2 failed default 2 ") && rows[2].ends_with("dump-b exit:75 no route"), "{table}");
    assert_eq!(rows[3], "3 waiting default 1/25 in 2d 2h false exit:1");

    let shown = site.run(&["show", "3"]).ok();
    assert!(shown.starts_with("job 3 waiting: its backoff ends in 2d 2h\n"), "{shown}");
    assert!(shown.contains("attempt 1  exit:1 after ") && shown.ends_with("attempt 2  due in 2d 2h\n"), "{shown}");
    assert!(site.run(&["show", "9"]).fails(1).contains("no job 9"));

    assert!(site.run(&["status"]).ok().contains("2 waiting, 0 running, 1 succeeded, 1 failed"));
    assert_eq!(site.run(&["status", "--json"]).json()["counts"]["waiting"], 2);
}

#[test]
fn a_long_list_keeps_its_columns_and_ends_quietly_on_a_closed_pipe() {
    let site = Site::new("[queue.mail]");
    let _daemon = site.serve();
    site.link().submit_all(vec![json!({"command": ["true"], "delay": "1h", "name": "x".repeat(99)}); 800]);
    site.submit(&["--queue", "mail", "--delay", "1h", "true"]);
    let table = site.run(&["list"]).ok();
    let queues: Vec<_> = table.lines().map(|row| row.split_whitespace().nth(2).unwrap()).collect();
    assert_eq!((queues.len(), queues[0], queues[1], queues[801]), (802, "QUEUE", "default", "mail"));
    assert_eq!(sh(&site, "(retryd list; echo $? >&2) | true").stderr, "0\n");
}

#[test]
fn retry_gives_a_fresh_budget_or_brings_a_waiting_job_forward() {
    let site = Site::new("[queue.mail]");
    let _daemon = site.serve();
    fill(&site);
    assert_eq!(site.run(&["retry", "--name", "dump-*"]).ok(), "retrying 1 job\n");
    let job = site.wait(2);
    assert_eq!((outcomes(&job).len(), &job["attempts"][3]["n"]), (4, &json!(4)));
    assert_eq!(site.run(&["retry", "--json", "1", "4"]).json()["count"], 2);
    site.run(&["wait", "1", "4"]).ok();
    assert_eq!(outcomes(&site.show(1)), ["ok", "ok"]);
}

#[test]
fn cancel_and_remove_take_only_what_is_named() {
    let site = Site::new("[queue.mail]");
    let _daemon = site.serve();
    fill(&site);
    for verb in ["wait", "cancel", "retry", "remove"] {
        assert!(site.run(&[verb]).fails(2).contains("give their ids, or a filter"));
        site.run(&[verb, "1", "--state", "failed"]).fails(2);
        assert!(site.run(&[verb, "1", "9"]).fails(1).contains("no job 9"));
    }
    assert!(site.run(&["wait", "3", "9"]).fails(1).contains("no job 9"), "job 3 is not waited for first");
    assert!(site.run(&["remove", "1", "3"]).fails(1).contains("job 3 is waiting; cancel it first"));
    site.run(&["wait", "--timeout", "10ms", "4"]).fails(124);
    assert!(site.run(&["wait", "--name", "nobody"]).fails(1).contains("no job matches"));
    site.run(&["wait", "--name", "dump-*"]).fails(75);

    assert_eq!(site.run(&["cancel", "--queue", "mail"]).ok(), "cancelled 1 job\n");
    assert!(site.run(&["wait", "4"]).fails(1).contains("job 4 cancelled"));
    assert_eq!(site.run(&["remove", "--since", "1h"]).ok(), "removed 3 jobs\n");
    assert_eq!(ids(&site, &[]), json!([3]));
}

#[test]
fn logs_follows_a_job_through_its_attempts_as_they_print() {
    let site = Site::new("");
    let _daemon = site.serve();
    let script = r#"echo start $RETRYD_ATTEMPT; while [ -d "$HOME" -a ! -e go ]; do sleep 0.02; done; echo end; [ $RETRYD_ATTEMPT = 3 ]"#;
    site.submit(&["--sleep", "0", "--shell", script]);
    let follower = start(&site, &["logs", "-f", "1"]);
    until("the first line has come", || site.read("out") == "start 1\n");
    site.write("go", "");
    assert!(follower.ended().success());
    assert_eq!(site.read("out"), "start 1\nend\nstart 2\nend\nstart 3\nend\n");
    assert_eq!(site.run(&["logs", "1"]).ok(), "start 3\nend\n");
    assert!(site.run(&["logs", "-f", "--attempt", "4", "1"]).fails(1).contains("no attempt 4"));
}

#[test]
fn a_wait_outlasts_a_crash_of_the_daemon() {
    let site = Site::new("");
    let daemon = site.serve();
    let waiter = start(&site, &["submit", "--wait", "--delay", "1h", "-n", "1", "--shell", "exit 42"]);
    until("the id is printed", || site.read("out") == "1\n");
    daemon.kill();
    let _daemon = site.serve();
    site.run(&["retry", "1"]).ok();
    assert_eq!(waiter.ended().code(), Some(42));
}

#[test]
fn events_tell_a_jobs_story_in_order() {
    let site = Site::new("");
    let daemon = site.serve();
    let events = start(&site, &["events", "--json"]);
    until("the stream is open", || {
        site.run(&["reload"]).ok();
        site.read("out").contains("reloaded")
    });
    site.wait(site.submit(&["--sleep", "0", "--shell", "[ $RETRYD_ATTEMPT = 2 ]"]));
    until("the end is told", || site.read("out").contains("finished"));
    daemon.stop();
    assert_eq!(events.ended().code(), Some(69));
    let told: Vec<Value> = site.read("out").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let story = told.iter().filter(|event| event["id"] == 1).map(|event| json!([event["event"], event["outcome"]]));
    assert_eq!(
        story.collect::<Value>(),
        json!([
            ["submitted", null],
            ["started", null],
            ["attempted", "exit:1"],
            ["started", null],
            ["attempted", "ok"],
            ["finished", null]
        ])
    );
}

#[test]
fn show_prints_each_line_of_a_message_and_list_the_last() {
    let site = Site::new("");
    let _daemon = site.serve();
    site.submit(&["-n", "1", "--task", "1"]);
    let mut link = site.link();
    let lease = link.ok(json!({"request": "lease", "queue": "default", "duration": 600}))["leases"][0]["lease"].take();
    let message = "Traceback\r\n  in \u{1b}[2Jmain\nKeyError: 7\n";
    link.ok(json!({"request": "finish", "lease": lease, "outcome": "error:Key", "message": message}));
    let shown = site.run(&["show", "1"]).ok();
    let lines: Vec<_> = shown.lines().filter_map(|line| line.strip_prefix(&" ".repeat(25))).collect();
    assert!(matches!(lines[..], ["Traceback", middle, "KeyError: 7"] if middle.ends_with("[2Jmain")), "{shown}");
    assert!(!shown.contains('\u{1b}') && !shown.contains("\\n"), "{shown}");
    assert!(site.run(&["list"]).ok().ends_with("error:Key KeyError: 7\n"));
}
