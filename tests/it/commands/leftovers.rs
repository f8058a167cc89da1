//! What an attempt leaves running gets time to finish, and is ended only when it must be.

use serde_json::json;

use super::{LINGER, make_setsid, pids, refusing, shell};
use crate::support::{Ran, Site, is_alive, outcomes, until};

/// Its `tee` is slow to start, as any is on a busy machine.
const LOGS_THROUGH_TEE: &str = "exec > >(sleep 0.2; tee -a job.log) 2>&1; echo FATAL; exit $0";
const STOP_ON_FATAL: &str = r#"{"output":"FATAL","stop":true}"#;
/// It prints once the test has written `go`, and then notes that it is still alive.
const PRINTS_LATER: &str = r#"(while [ -d "$HOME" ] && [ ! -e go ]; do sleep 0.02; done
    echo later; echo later too >&2; echo yes > lived) & echo now"#;

#[test]
fn under_the_daemon_a_tee_delivers_the_last_line_to_its_file_logs_and_rules() {
    let site = Site::new("");
    let _daemon = site.serve();
    for (status, cause) in [("1", "stop_on"), ("0", "ok")] {
        site.write("job.log", "");
        let flags = ["-n", "2", "--sleep", "0", "--on", STOP_ON_FATAL];
        let id = site.submit(&[&flags[..], &["--", "bash", "-c", LOGS_THROUGH_TEE, status]].concat());
        assert_eq!(site.wait(id)["cause"], cause);
        assert_eq!(site.run(&["logs", &id.to_string()]).ok(), "FATAL\n");
        until("the file has the line", || site.read("job.log") == "FATAL\n");
    }
}

#[test]
fn under_run_a_tee_delivers_the_last_line_to_its_file_and_rules() {
    for (flags, lines) in [(&["--on", STOP_ON_FATAL][..], 1), (&[], 2), (&["--live"], 2)] {
        let site = Site::new("");
        let mut run = site.command(&["run", "-n", "2", "--sleep", "0"]);
        Ran::of(run.args(flags).args(["--", "bash", "-c", LOGS_THROUGH_TEE, "1"]), b"").fails(1);
        assert_eq!(site.read("job.log"), "FATAL\n".repeat(lines), "{flags:?}");
    }
}

#[test]
fn an_attempt_that_leaves_nothing_behind_is_not_waited_for() {
    let site = Site::new("");
    // At a second for each attempt, the horizon would come first.
    let ran = site.run(&["run", "--sleep", "0", "--max-total-wait", "30s", "--shell", "[ $RETRYD_ATTEMPT = 50 ]"]);
    assert!(ran.fails(0).contains("attempt 50 succeeded"));
}

#[test]
fn the_child_of_a_success_still_prints_once_run_has_exited() {
    for flags in [STOP_ON_FATAL, r#"{"outcome":"timeout","stop":true}"#] {
        let site = Site::new("");
        let script = r#"retryd run --on "$0" --shell "$1" > out 2> err"#;
        Ran::of(site.program("sh").args(["-c", script, flags, PRINTS_LATER]), b"").ok();
        assert_eq!(site.read("out"), "now\n");
        site.write("go", "");
        until("the child has printed", || site.read("lived") == "yes\n");
        until("its output has arrived", || site.read("out") == "now\nlater\n" && site.read("err") == "later too\n");
    }
}

#[test]
fn the_child_of_a_success_still_prints_once_the_daemon_has_stopped() {
    let site = Site::new("");
    let daemon = site.serve();
    let job = site.wait(site.link().submit(shell(PRINTS_LATER, json!({}))));
    daemon.stop();
    site.write("go", "");
    until("the child has printed", || site.read("lived") == "yes\n");
    assert!(job["attempts"][0]["message"].as_str().unwrap().contains("later output is not kept"), "{job}");
}

#[test]
fn run_leaves_the_server_of_its_last_attempt_running() {
    // The attempt is the last by the limit, and then by its outcome.
    for flags in [["-n", "2"], ["--stop-on", "exit:2"]] {
        let site = Site::new("");
        make_setsid(&site);
        let script = format!(
            "./setsid sh -c 'echo $$ > pids.$RETRYD_ATTEMPT; {LINGER}' > /dev/null 2>&1 &
            until [ -s pids.$RETRYD_ATTEMPT ]; do sleep 0.01; done; exit $RETRYD_ATTEMPT"
        );
        Ran::of(site.command(&["run", "--sleep", "0", "--shell", &script]).args(flags), b"").fails(2);
        assert_eq!(["pids.1", "pids.2"].map(|file| is_alive(pids(&site, file, 1)[0])), [false, true], "{flags:?}");
    }
}

#[test]
fn a_timeout_ends_the_attempt_where_there_are_no_pidfds() {
    for (call, error) in [(libc::SYS_pidfd_open, libc::ENOSYS), (libc::SYS_pidfd_send_signal, libc::EPERM)] {
        let site = Site::new("");
        make_setsid(&site);
        let _daemon = site.serve_with(refusing(&site, &[call], error).args(["retryd", "serve"]));
        // The child is outside the process group, so only a signal of its own reaches it.
        let script = "./setsid sh -c 'sleep 9; echo yes > ran-on' & wait";
        let job = site.wait(site.submit(&["-n", "1", "--timeout", "1s", "--shell", script]));
        assert_eq!(site.read("ran-on"), "");
        assert_eq!(job["attempts"][0]["message"], "it was ended after 1s");
    }
}

#[test]
fn a_timeout_that_cannot_end_the_attempt_says_so() {
    let site = Site::new("");
    // Every signal is refused, as it is for a command under sudo.
    let unprivileged = || refusing(&site, &[libc::SYS_kill, libc::SYS_pidfd_send_signal], libc::EPERM);
    let job = ["-n", "1", "--timeout", "100ms", "--", "sleep", "3"];
    let _daemon = site.serve_with(unprivileged().args(["retryd", "serve"]));
    let id = site.submit(&job);
    let said = Ran::of(unprivileged().args(["retryd", "run"]).args(job), b"").fails(124);
    assert!(said.contains("could not be ended after 100ms") && said.contains("waiting until it exits"), "{said}");
    let job = site.wait(id);
    assert_eq!(outcomes(&job), ["timeout"]);
    assert!(job["attempts"][0]["message"].as_str().unwrap().contains("not permitted to signal"), "{job}");
}

#[test]
fn a_tee_delivers_what_a_script_prints_as_it_is_ended() {
    let site = Site::new("");
    let _daemon = site.serve();
    for redirect in ["exec > >(tee -a job.log) 2>&1", "exec > >(tee -a job.log | cat)"] {
        site.write("job.log", "");
        let script = format!("{redirect}; trap 'echo FATAL; exit 1' TERM; ({LINGER}) & echo ready; wait");
        let id = site.submit(&["--", "bash", "-c", &script]).to_string();
        until("the tee runs", || site.run(&["logs", &id]).ok() == "ready\n");
        site.run(&["cancel", &id]).ok();
        let said = site.run(&["logs", &id]).ok();
        assert!(said.contains("FATAL") && site.read("job.log") == said, "{redirect}: {said}");
    }
}

#[test]
fn a_carrier_that_does_not_finish_and_the_stages_of_a_pipeline_get_sigterm() {
    let site = Site::new("");
    let _daemon = site.serve();
    let start = "trap 'echo ended >> how; exit' TERM; : > ready";
    for script in
        [format!("exec > >({start}; {LINGER}); {LINGER}"), format!("({LINGER}) | ({start}; cat; echo complete >> how)")]
    {
        drop(std::fs::remove_file(site.path("ready")));
        site.write("how", "");
        let id = site.submit(&["--", "bash", "-c", &script]);
        until("it is ready", || site.path("ready").exists());
        site.run(&["cancel", &id.to_string()]).ok();
        assert_eq!(site.read("how"), "ended\n", "{script}");
    }
}
