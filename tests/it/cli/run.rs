//! `retryd run`.

mod output;

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::Signal;

use super::{sh, start};
use crate::commands::{LINGER, pids};
use crate::support::{Daemon, Ran, Site, is_alive};

#[test]
fn a_flaky_command_is_retried_with_no_daemon_and_no_files() {
    let site = Site::on_its_own("");
    let script = "echo $SECRET $RETRYD_ATTEMPT; echo oops >&2; [ $RETRYD_ATTEMPT = 3 ]";
    let mut run = site.command(&["run", "--sleep", "1ms,2ms", "--", "sh", "-c", script]);
    let ran = Ran::of(run.env_remove("RETRYD_CONFIG").env("SECRET", "kept"), b"");
    assert_eq!(
        ran.stderr,
        "oops\nretryd: attempt 1 failed (exit:1); trying again in 1ms\nkept 1\n\
         oops\nretryd: attempt 2 failed (exit:1); trying again in 2ms\nkept 2\n\
         oops\nretryd: attempt 3 succeeded\n"
    );
    assert_eq!(ran.ok(), "kept 3\n");
    assert_eq!(std::fs::read_dir(site.root()).unwrap().count(), 1);
}

#[test]
fn it_tries_five_times_unless_given_a_policy_or_a_limit() {
    let site = Site::new("[policy.seven]\nsleep = 0\nmax_attempts = 7");
    for (flags, attempts, status) in [
        (&["--sleep", "0"][..], 5, 9),
        (&["--policy", "seven"], 7, 9),
        (&["--sleep", "0", "--max-attempts", "2"], 2, 9),
        (&["--sleep", "0", "--max-total-wait", "1h"], 30, 0),
        (&["--on", r#"{"output":"^x$","stop":true}"#], 1, 9),
    ] {
        let ran = Ran::of(
            site.command(&["run", "--live", "--shell", "echo x; [ $RETRYD_ATTEMPT = 30 ] || exit 9"]).args(flags),
            b"",
        );
        assert_eq!((ran.stdout.lines().count(), ran.status.code()), (attempts, Some(status)), "{flags:?}");
    }
}

#[test]
fn its_exit_status_and_last_words_name_the_cause() {
    let site = Site::new("");
    for (args, status, told) in [
        (&["-n", "1", "--timeout", "10ms", "sleep", "60"][..], 124, "timeout"),
        (&["-n", "1", "--shell", "kill -TERM $$"], 143, "signal:TERM"),
        (&["--quiet", "no-such-program"], 127, "cannot run no-such-program"),
        (&["--sleep", "1h", "--max-total-wait", "1s", "false"], 1, "at max_total_wait"),
        (&["--backoff", "exponental", "true"], 1, "did you mean 'exponential'"),
        (&["--queue", "mail", "true"], 2, "needs a daemon"),
        (&[], 2, "say what to do"),
    ] {
        let said = Ran::of(site.command(&["run"]).args(args), b"").fails(status);
        assert!(said.contains(told), "{args:?}: {said}");
    }
}

#[test]
fn stdin_is_replayed_whole_however_much_each_attempt_took() {
    let site = Site::new("");
    let input: Vec<u8> = (0..=250).cycle().take(1_000_000).collect();
    site.write("input", &input);
    let script =
        "case $RETRYD_ATTEMPT in 1) ;; 2) head -c 3;; 3) head -c 200000;; 4) cat;; 5) exec cat > got;; esac; false";
    for from in ["cat input |", "< input"] {
        let ran = sh(&site, &format!("{from} retryd run --live --sleep 0 --shell '{script}'"));
        assert!(ran.raw == [&input[..3], &input[..200_000], &input].concat(), "{from} {}", ran.stderr);
        assert!(std::fs::read(site.path("got")).unwrap() == input, "{from}");
    }
}

#[test]
fn stdin_that_is_not_read_is_left_for_the_shell() {
    let site = Site::new("");
    let each =
        "seq 20 | while read n; do retryd run -q --sleep 0 --shell '[ $RETRYD_ATTEMPT = 2 ] && echo $1' $n; done";
    assert_eq!(sh(&site, each).ok(), sh(&site, "seq 20").ok());
    assert_eq!(sh(&site, "seq 3 | { retryd run --shell 'read n; echo got $n'; cat; }").ok(), "got 1\n2\n3\n");
    assert_eq!(sh(&site, "seq 3 | { retryd run wc -l; cat; }").ok(), "3\n");
}

#[test]
fn a_pipe_that_stays_open_holds_nothing_up() {
    let site = Site::new("");
    let mut run = site.command(&["run", "--quiet", "--sleep", "0", "false"]);
    assert_eq!(Daemon(run.stdin(Stdio::piped()).spawn().unwrap()).ended().code(), Some(1));
}

#[test]
fn it_ends_quietly_when_its_reader_has_seen_enough() {
    let site = Site::new("");
    // With a rule on the output, that passes through retryd.
    for flags in ["", r#"--on '{"output":"x","stop":true}'"#] {
        let ran =
            sh(&site, &format!("(retryd run --live --sleep 0 --timeout 10 {flags} yes; echo $? >&2) | head -n 1"));
        assert_eq!([ran.stdout, ran.stderr], ["y\n", "141\n"], "{flags}");
    }
}

#[test]
fn a_signal_ends_the_attempt_with_its_children_and_then_run_itself() {
    let site = Site::new("");
    let run = start(&site, &["run", "--shell", &format!("{LINGER} & echo $! >> pids; echo $$ >> pids; wait")]);
    let tree = pids(&site, "pids", 2);
    run.signal(Signal::TERM);
    assert_eq!(run.ended().signal(), Some(libc::SIGTERM));
    assert!(!tree.into_iter().any(is_alive));
}
