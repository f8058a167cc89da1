//! Where the output of `retryd run` goes.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

use crate::cli::{sh, start};
use crate::commands::{LINGER, pids};
use crate::support::{Daemon, Ran, Site, is_alive, until};

/// It prints half of its data and fails, twice.
const FLAKY: &str = "--sleep 0 --shell 'printf half$RETRYD_ATTEMPT; [ $RETRYD_ATTEMPT = 3 ] && echo , whole'";

#[test]
fn a_file_or_a_pipe_gets_only_the_last_attempts_stdout() {
    let site = Site::new("");
    for to in ["> f", "| cat > f", r#"--on '{"output":"x","stop":true}' > f"#] {
        let ran = sh(&site, &format!("retryd run -q {FLAKY} {to}"));
        assert_eq!(site.read("f"), "half3, whole\n", "{to}");
        assert_eq!(ran.fails(0), "half1\nhalf2\n", "{to}");
    }
}

#[test]
fn the_last_attempts_stdout_is_delivered_when_it_fails_too() {
    let site = Site::new("");
    for limit in ["-n 2 --sleep 0", "--sleep 0,1h --max-total-wait 3s", "--sleep 0 --stop-on exit:2"] {
        let ran = sh(&site, &format!("retryd run -q {limit} --shell 'echo $RETRYD_ATTEMPT; exit $RETRYD_ATTEMPT'"));
        assert_eq!(ran.stdout, "2\n", "{limit}");
        assert_eq!(ran.fails(2), "1\n", "{limit}");
    }
}

#[test]
fn stdout_is_live_when_asked_for_shared_with_stderr_or_from_a_single_attempt() {
    for rest in ["--live > f", "> f 2>&1", "-n 1 > f"] {
        let site = Site::new("");
        // The attempt ends only once it has seen its own line arrive.
        let script = "echo early; until [ -s f ]; do sleep 0.01; done";
        sh(&site, &format!("retryd run --timeout 30s --stop-on timeout --shell '{script}' {rest}")).ok();
        assert_eq!(site.read("f"), "early\n", "{rest}");
    }
    let site = Site::new("");
    assert_eq!(sh(&site, &format!("retryd run -q --live {FLAKY}")).ok(), "half1half2half3, whole\n");
    assert_eq!(sh(&site, &format!("retryd run -q {FLAKY} > /dev/null")).fails(0), "");
}

#[test]
fn large_output_is_held_in_flat_memory() {
    let site = Site::new("");
    // The attempt's parent is `run`, whose peak memory it reads once the output is held.
    let script = "seq 9000000; grep VmHWM /proc/$PPID/status > peak; [ $RETRYD_ATTEMPT = 2 ]";
    let ran = sh(&site, &format!("retryd run -q --sleep 0 --shell '{script}' 2> /dev/null | cksum"));
    assert_eq!(ran.ok(), sh(&site, "seq 9000000 | cksum").ok());
    let peak: u64 = site.read("peak").split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(peak < 48 << 10, "{peak} KiB");
}

#[test]
fn output_that_cannot_be_held_arrives_whole_and_ends_the_retries() {
    let site = Site::new("");
    let whole = sh(&site, "seq 900000").ok();
    for no_room in ["export TMPDIR=/nonexistent", "ulimit -f 2000"] {
        for status in [0, 3] {
            let ran = sh(&site, &format!("{no_room}; retryd run --sleep 0 --shell 'seq 900000; exit {status}'"));
            assert!(ran.stdout == whole, "{no_room}: {} bytes", ran.stdout.len());
            assert!(ran.fails(status).contains("this attempt is the last"), "{no_room}");
        }
    }
}

#[test]
fn stdout_that_cannot_be_written_is_a_failure() {
    let site = Site::new("");
    for flags in ["", r#"--on '{"output":"x","stop":true}'"#, r#"--live --on '{"output":"x","stop":true}'"#] {
        let said = sh(&site, &format!("retryd run {flags} --shell 'echo data; true' > /dev/full")).fails(1);
        assert!(said.contains("cannot write stdout") && said.contains("No space left"), "{flags}: {said}");
    }
}

#[test]
fn a_reader_that_has_gone_ends_an_attempt_whose_output_is_held() {
    let site = Site::new("");
    let ran = sh(&site, "(retryd run --sleep 0 --timeout 30 yes; echo $? >&2) | true");
    assert_eq!(ran.fails(0), "141\n");
}

#[test]
fn an_attempt_that_a_signal_ends_is_the_last_and_keeps_its_stdout() {
    let site = Site::new("");
    let script = format!("echo $RETRYD_ATTEMPT; [ $RETRYD_ATTEMPT = 2 ] || exit 1; echo $$ > pids; {LINGER}");
    let run = start(&site, &["run", "--sleep", "0", "--shell", &script]);
    pids(&site, "pids", 1);
    run.signal(Signal::TERM);
    assert_eq!(run.ended().signal(), Some(libc::SIGTERM));
    assert_eq!(site.read("out"), "2\n");
}

#[test]
fn what_an_earlier_attempts_child_prints_as_it_is_ended_stays_off_stdout() {
    let site = Site::new("");
    let script = format!(
        "[ $RETRYD_ATTEMPT = 2 ] && exec echo result
        (trap 'echo bye; exit' TERM; : > ready; {LINGER}) &
        until [ -e ready ]; do sleep 0.01; done; exit 1"
    );
    let ran = Ran::of(&mut site.command(&["run", "-q", "--sleep", "0", "--shell", &script]), b"");
    assert!(ran.stderr.contains("bye"), "{ran:?}");
    assert_eq!(ran.ok(), "result\n");
}

#[test]
fn the_last_stdout_is_delivered_when_ending_leftovers_outlasts_max_total_wait() {
    let site = Site::new("");
    // Only SIGKILL ends the first attempt's child, and that comes after the horizon.
    let script = format!(
        "echo $RETRYD_ATTEMPT; echo $RETRYD_ATTEMPT > last; trap '' TERM
        ({LINGER}) > /dev/null 2>&1 & echo $! > pid; exit 3"
    );
    let ran = site.run(&["run", "--max-total-wait", "3s", "--sleep", "100ms", "--shell", &script]);
    assert_eq!(ran.stdout, site.read("last"));
    ran.fails(3);
    assert!(is_alive(pids(&site, "pid", 1)[0]));
}

#[test]
fn an_attempt_is_the_last_if_the_planned_one_never_starts() {
    for is_signalled in [false, true] {
        let site = Site::new("");
        // The child prints more than a pipe holds, once the wait has begun.
        let script = format!(
            "echo first; (until [ -s err ]; do sleep 0.01; done; seq 100000; echo $$ > printed; {LINGER}) &
            echo $! > pid; exit 3"
        );
        let flags = if is_signalled { "--sleep 1h" } else { "--sleep 6s --max-total-wait 9s" };
        let mut command = site.program("sh");
        command.args(["-c", &format!(r#"exec retryd run {flags} --shell "$0" > out 2> err"#), &script]);
        let run = Daemon(command.stdin(std::process::Stdio::null()).spawn().unwrap());
        pids(&site, "printed", 1);
        if is_signalled {
            run.signal(Signal::TERM);
        } else {
            let began = std::time::Instant::now();
            run.signal(Signal::STOP);
            until("the horizon has passed", || began.elapsed().as_secs() >= 9);
            run.signal(Signal::CONT);
        }
        run.ended();
        assert!(site.read("out") == sh(&site, "echo first; seq 100000").ok(), "{}", site.read("err"));
        assert_eq!(is_alive(pids(&site, "pid", 1)[0]), !is_signalled);
    }
}
