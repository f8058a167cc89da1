//! What the crate offers to Rust programs.

use retryd::{BackoffBase, Backoffs, Client, Daemon, ExponentialTimer, Instant, JobSpec, Span, State, Tick};
use serde_json::{Value, json};

use crate::support::{Site, until_some};

#[test]
fn the_timer_agrees_with_alluxios() {
    let lines: Vec<_> = include_str!("../../data/alluxio-timer.jsonl").lines().collect();
    assert_eq!(lines.len(), 60);
    for line in lines {
        let vector: Value = serde_json::from_str(line).unwrap();
        let span = |millis: &Value| Span::from_millis(millis.as_i64().unwrap());
        let [first, cap, wait, total] =
            ["initial_interval_ms", "max_interval_ms", "initial_wait_ms", "max_total_wait_ms"]
                .map(|key| span(&vector[key]));
        let mut timer = ExponentialTimer::new(Instant::ZERO, first, cap, wait, total);
        for expected in vector["ticks"].as_array().unwrap() {
            let now = Instant::ZERO + span(&expected[0]);
            let is_due = now >= timer.next_ready();
            let result = match timer.tick(now) {
                Tick::Ready => "READY",
                Tick::NotReady => "NOT_READY",
                Tick::Expired => "EXPIRED",
            };
            assert_eq!(json!([expected[0], result, timer.num_events()]), *expected, "{line}");
            assert_eq!(is_due, result != "NOT_READY", "{line}");
        }
    }
}

/// The program is this test, started again in a process of its own.
#[test]
fn a_program_runs_the_daemon_with_its_own_backoff() {
    if std::env::var_os("BE_THE_DAEMON").is_some() {
        let squares = |n: u32, this: &BackoffBase| match n {
            3 => panic!("a bug of the program's"),
            _ => Ok(this.min(f64::from(n * n) * this.sleep())),
        };
        let daemon = Daemon::new("socket", "state").with_config("retryd.toml");
        return daemon.with_backoffs(Backoffs::new().with("squares", squares)).serve().unwrap();
    }
    let site = Site::new("[policy.default]\nbackoff = 'squares'\nsleep = 100\nmax_interval = 350");
    let mut program = site.program(std::env::current_exe().unwrap());
    program
        .args(["--exact", "protocol::library::a_program_runs_the_daemon_with_its_own_backoff"])
        .env("BE_THE_DAEMON", "1");
    let daemon = site.serve_with(&mut program);

    let mut client = Client::connect(site.socket()).unwrap();
    let id = client.submit(JobSpec::command(["sh", "-c", "[ $RETRYD_ATTEMPT = 4 ]"])).unwrap().id;
    let waits = [1, 2, 3].map(|n| {
        let has_failed = |job: &retryd::Job| job.last_ended().is_some_and(|attempt| attempt.n == n);
        let job = until_some("an attempt has failed", || client.show(id).ok().filter(has_failed));
        client.retry(vec![id]).unwrap();
        let attempt = job.last_ended().unwrap();
        attempt.note.clone().unwrap_or_else(|| (job.next_at.unwrap() - attempt.ended_at.unwrap()).to_string())
    });
    assert_eq!(waits, ["1m 40s", "5m 50s", "backoff 'squares' gave way to doubling: it panicked"]);
    assert_eq!(client.wait(id, None).unwrap().state, State::Succeeded);
    daemon.stop();
}
