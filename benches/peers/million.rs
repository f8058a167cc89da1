//! What changes when the daemon holds very many jobs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use retryd::{Span, Timestamp};
use serde_json::{Value, json};

use crate::load::{Step, fill, rate};
use crate::server::{Kind, Server};
use crate::{ROUNDS, medians, quantile, row};

pub const MILLION: u32 = 1_000_000;
pub const DAY: u32 = 86_400;
const SECOND_QUEUE: &str = "[queue.timed]";

/// A daemon with so many waiting jobs, the seconds that they took, and the bytes that each costs.
fn filled(kind: Kind, jobs: u32) -> (Server, f64, f64) {
    let server = Server::with_config(kind, SECOND_QUEUE);
    let empty = server.resident_bytes();
    let took = fill(&server, jobs, DAY, false);
    server.settle();
    let each = (server.resident_bytes() - empty) / f64::from(jobs);
    (server, took, each)
}

/// For each of some tasks, the milliseconds from its due time until its worker has it.
fn lateness(server: &Server, mut goes_on: impl FnMut(usize) -> bool) -> Vec<f64> {
    let mut line = server.line();
    let mut samples = Vec::new();
    while goes_on(samples.len()) {
        let due = Timestamp::from_micros((Timestamp::now() + Span::from_millis(4)).as_micros() / 1000 * 1000);
        line.call(&json!({"request": "submit", "job": {"task": 1, "queue": "timed", "at": due}}));
        let leased = line.call(&json!({"request": "lease", "queue": "timed", "wait": 60}));
        samples.push((Timestamp::now() - due).as_secs_f64() * 1e3);
        line.call(&json!({"request": "finish", "lease": leased["leases"][0]["lease"], "outcome": "ok"}));
    }
    samples
}

pub fn micros(server: &Server, request: &Value) -> f64 {
    let mut line = server.line();
    let request = request.to_string();
    let time = |_| {
        let began = Instant::now();
        assert!(line.ask(&request).starts_with("{\"ok\":true"));
        began.elapsed().as_secs_f64() * 1e6
    };
    quantile((0..200).map(time).collect(), 0.5)
}

pub fn waiting() {
    let [(mut ours, _, our_bytes), (mut redis, _, redis_bytes)] =
        [Kind::Retryd, Kind::Redis].map(|kind| filled(kind, MILLION));
    row("memory for each of a million waiting jobs", " bytes", our_bytes, &[("Redis", redis_bytes)]);
    let [our_start, redis_start] =
        medians(ROUNDS, [&mut || ours.restart(Kind::Retryd), &mut || redis.restart(Kind::Redis)]);
    row("restart with a million waiting jobs", " s", our_start, &[("Redis", redis_start)]);
    drop(redis);
    let (hundred, thousand) = (filled(Kind::Retryd, 100).0, filled(Kind::Retryd, 1000).0);
    let p99 = |server| quantile(lateness(server, |samples| samples < 600), 0.99);
    let [many, few] = medians(ROUNDS, [&mut || p99(&ours), &mut || p99(&hundred)]);
    row("lateness of a due job (p99), a million waiting", " ms", many, &[("with a hundred", few)]);
    for (work, request) in [
        ("`status`", json!({"request": "status"})),
        ("`show`", json!({"request": "show", "id": 777})),
        ("the first page of `list`", json!({"request": "list"})),
    ] {
        let [many, few] = medians(ROUNDS, [&mut || micros(&ours, &request), &mut || micros(&thousand, &request)]);
        row(&format!("{work}, a million stored"), " µs", many, &[("with a thousand", few)]);
    }
}

pub fn lease_and_fail() {
    let ours = Server::start(Kind::Retryd);
    let mut theirs = Server::start(Kind::HastyBeanstalkd);
    for server in &[&ours, &theirs] {
        _ = fill(server, MILLION, 0, true);
    }
    theirs.restart(Kind::Beanstalkd);
    rustix::fs::sync();
    let side = |server| rate(server, 16, &[Step::Lease, Step::Fail]);
    let mut warm = || {
        ours.warm();
        side(&ours)
    };
    let mut cold = || {
        ours.chill();
        side(&ours)
    };
    let [warm, theirs, cold] = medians(ROUNDS, [&mut warm, &mut || side(&theirs), &mut cold]);
    row("lease and fail, 16 clients, in random order among a million", "/s", warm, &[("beanstalkd", theirs)]);
    row("the same, with the store out of the page cache", "/s", cold, &[("beanstalkd", theirs)]);
}

/// Prints how late due jobs are while `act` runs.
pub fn lateness_during(server: &Server, work: &str, act: &(dyn Fn() + Sync)) {
    let is_done = AtomicBool::new(false);
    let began = Instant::now();
    let samples = std::thread::scope(|scope| {
        let samples = scope.spawn(|| lateness(server, |samples| samples == 0 || !is_done.load(Ordering::Relaxed)));
        act();
        is_done.store(true, Ordering::Relaxed);
        samples.join().unwrap()
    });
    println!(
        "| lateness (p99) during {work} | {:.1} ms | at worst {:.0} ms; it takes {:.0} s |",
        quantile(samples.clone(), 0.99),
        quantile(samples, 1.0),
        began.elapsed().as_secs_f64()
    );
}

/// How late due jobs are while the daemon works through a million others.
pub fn stalls() {
    let (server, ..) = filled(Kind::Retryd, MILLION);
    let during = |work, act: &(dyn Fn() + Sync)| lateness_during(&server, work, act);
    during("a listing of a million", &|| assert!(server.cli(&["list", "--json"]).status().unwrap().success()));
    during("a cancel of a million", &|| {
        assert!(server.cli(&["cancel", "--queue", "default"]).status().unwrap().success())
    });
    during("the retention of a million", &|| {
        std::fs::write(
            server.socket().with_file_name("retryd.toml"),
            format!("{SECOND_QUEUE}\n[store]\nkeep_succeeded = 0"),
        )
        .unwrap();
        let mut line = server.line();
        line.call(&json!({"request": "reload"}));
        while line.call(&json!({"request": "status"}))["counts"]["cancelled"] != 0 {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    });
}

pub fn ten_million() {
    let [one, ten] = [MILLION, 10 * MILLION].map(|jobs| {
        let (mut server, took, bytes) = filled(Kind::Retryd, jobs);
        [took, server.processor_seconds(), bytes * f64::from(jobs) / 1e6, server.restart(Kind::Retryd)]
    });
    for (i, (work, unit)) in
        [("submitting", " s"), ("processor time for", " s"), ("memory for", " MB"), ("restart with", " s")]
            .into_iter()
            .enumerate()
    {
        row(&format!("{work} ten million waiting jobs"), unit, ten[i], &[("one million", one[i])]);
    }
}
