//! What a command is started with, and how its end is named.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::json;

use super::{make_program, shell};
use crate::support::{Ran, Site, outcomes};

#[test]
fn arguments_and_stdin_arrive_as_they_were() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut submit =
        site.command(&["submit", "--wait", "--", "printf", "[%s]", "x;echo y", "", "$HOME *", "{}", "--wait"]);
    Ran::of(submit.arg(OsStr::from_bytes(b"caf\xe9")), b"").ok();
    assert_eq!(site.run(&["logs", "1"]).raw, b"[x;echo y][][$HOME *][{}][--wait][caf\xe9]");

    let script = r#"cat; printf %s "$1"; [ $RETRYD_ATTEMPT = 2 ]"#;
    let mut submit = site.command(&["submit", "--wait", "--sleep", "0", "--stdin", "--shell", script, "a b"]);
    Ran::of(&mut submit, b"\0\xff\r\n").ok();
    assert_eq!(site.run(&["logs", "2", "--attempt", "2"]).raw, b"\0\xff\r\na b");
}

#[test]
fn a_job_has_the_submitters_path_and_none_of_anyones_secrets() {
    let site = Site::new("");
    let _daemon = site.serve_with(site.command(&["serve"]).env("SECRET", "1"));
    make_program(&site, "venv/bin/python", "#!/bin/sh\necho in the virtualenv; pwd -P");
    let mut submit = site.command(&["submit", "--wait", "--", "python"]);
    Ran::of(submit.env("PATH", site.path("venv/bin")).current_dir(site.path("venv")), b"").ok();
    let venv = site.path("venv").canonicalize().unwrap();
    assert_eq!(site.run(&["logs", "1"]).ok(), format!("in the virtualenv\n{}\n", venv.display()));

    let mut submit = site.command(&["submit", "--wait", "--env", "ASKED", "--env", "SET=a=b", "--", "env"]);
    Ran::of(submit.envs([("TOKEN", "1"), ("ASKED", "hunter2"), ("TZ", "UTC"), ("LC_TIME", "C")]), b"").ok();
    let printed = site.run(&["logs", "2"]).ok();
    let env: BTreeMap<_, _> = printed.lines().map(|line| line.split_once('=').unwrap()).collect();
    assert_eq!(
        env.keys().copied().collect::<Vec<_>>().join(" "),
        "ASKED HOME LC_TIME PATH RETRYD_ATTEMPT RETRYD_JOB_ID RETRYD_MARK RETRYD_SOCKET SET TZ USER"
    );
    assert_eq!([env["ASKED"], env["SET"], env["RETRYD_JOB_ID"], env["RETRYD_ATTEMPT"]], ["hunter2", "a=b", "2", "1"]);
    assert!(!site.show(2).to_string().contains("hunter2"));
}

#[test]
fn each_way_of_ending_has_its_outcome_and_its_exit_status() {
    let site = Site::new("[policy.default]\nsleep = 0\nmax_attempts = 2");
    let _daemon = site.serve();
    make_program(&site, "windows", "#!/bin/sh\r\ntrue\r\n");
    site.write("plain", "true");
    for (job, expected, status, told) in [
        (&["--shell", "echo out; echo why >&2; exit 7"][..], &["exit:7", "exit:7"][..], 7, "exit:7 why"),
        (&["--shell", "kill -9 $$"], &["signal:KILL", "signal:KILL"], 137, "signal:KILL"),
        (&["--timeout", "20ms", "sleep", "60"], &["timeout", "timeout"], 124, "after 20ms"),
        (&["--shell", "exit 127"], &["exit:127"], 127, "exit:127"),
        (&["--stop-on", "exit:64-78", "--shell", "exit 70"], &["exit:70"], 70, "exit:70"),
        (&["no-such-program"], &["spawn"], 127, "cannot run no-such-program"),
        (&["echo a | cat"], &["spawn"], 127, "--shell"),
        (&["./plain"], &["spawn"], 127, "Permission denied"),
        (&["./windows"], &["spawn"], 127, "its #! line"),
        (&["--cwd", "nowhere", "true"], &["spawn"], 127, "cannot enter"),
    ] {
        let id = site.submit(job);
        let said = site.run(&["wait", &id.to_string()]).fails(status);
        assert!(said.contains(told), "{job:?}: {said}");
        assert_eq!(outcomes(&site.show(id)), expected, "{job:?}");
    }
}

#[test]
fn a_rule_reads_the_output_and_can_spare_the_attempt() {
    let site = Site::new("");
    let _daemon = site.serve();
    let rules = json!([{"output": "rate limit", "sleep": 0, "count": false}, {"output": "^fatal", "stop": true}]);
    let script = "if [ $RETRYD_ATTEMPT -lt 4 ]; then echo a rate limit; else echo fatal >&2; fi; exit 1";
    let job = site.wait(site.link().submit(shell(script, json!({"sleep": "1h", "max_attempts": 2, "on": rules}))));
    assert_eq!((outcomes(&job).len(), &job["cause"]), (4, &json!("stop_on")));
}
