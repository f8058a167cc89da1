//! A store as it is after a year: a million failed jobs and a million successes, which retention is removing.

use std::time::Instant;

use serde_json::{Value, json};

use crate::load::{Step, rate};
use crate::million::{MILLION, lateness_during, micros};
use crate::server::{Kind, Line, Server};
use crate::{ROUNDS, medians, row};

const CONFIG: &str = "[queue.timed]
[queue.old]
policy = 'once'
[policy.once]
max_attempts = 1
[target.default]
concurrency = 10000
gate = false
";
const BATCH: u32 = 1000;
/// The one job that each search finds.
const WANTED: u32 = 777;

fn old_job(n: u32) -> Value {
    let rare = |common: &str| if n == WANTED { "rare".to_owned() } else { format!("{common}-{}", n % 500) };
    let name = format!("order-{n}.pdf");
    json!({"task": n, "queue": "old", "name": name, "tenant": rare("shop"), "target": rare("db"), "unique": format!("k{n}")})
}

/// Runs a batch of jobs, of which every second one fails.
fn work_off(line: &mut Line, first: u32) {
    line.call(&json!({"request": "submit", "jobs": (first..first + BATCH).map(old_job).collect::<Vec<_>>()}));
    let leased = line.call(&json!({"request": "lease", "queue": "old", "max": BATCH}));
    let finish = |(leased, n): (&Value, u32)| {
        let result = n.is_multiple_of(20_000).then(|| "x".repeat(1_000_000));
        let outcome = if n.is_multiple_of(2) { "ok" } else { "error:Busy" };
        json!({"request": "finish", "lease": leased["lease"], "outcome": outcome, "result": result})
    };
    line.call_all(leased["leases"].as_array().unwrap().iter().zip(first..).map(finish));
}

/// Cancelled parents are kept for as long as the dependents that failed for them.
fn add_dead_families(line: &mut Line, count: u32) {
    let family = |n| {
        [
            json!({"task": 1, "queue": "old", "name": "parent"}),
            json!({"task": 2, "queue": "old", "after": {"index": 2 * n}}),
        ]
    };
    line.call(&json!({"request": "submit", "jobs": (0..count).flat_map(family).collect::<Vec<_>>()}));
    line.call(&json!({"request": "cancel", "filter": {"name": "parent"}}));
}

fn aged(jobs: u32) -> Server {
    let server = Server::with_config(Kind::Retryd, CONFIG);
    let mut line = server.line();
    add_dead_families(&mut line, jobs / 100);
    for first in (0..jobs).step_by(BATCH as usize) {
        work_off(&mut line, first);
    }
    server
}

fn set_retention(server: &Server, seconds: f64) {
    let config = format!("{CONFIG}[store]\nkeep_succeeded = {seconds:.3}");
    std::fs::write(server.socket().with_file_name("retryd.toml"), config).unwrap();
    server.line().call(&json!({"request": "reload"}));
}

pub fn after_a_year() {
    let began = Instant::now();
    let old = aged(2 * MILLION);
    let small = aged(1000);
    for (key, value) in
        [("name", "order-777.pdf"), ("name", "order-777.*"), ("tenant", "rare"), ("target", "rare"), ("unique", "k777")]
    {
        let request = json!({"request": "list", "filter": {key: value}});
        assert_eq!(old.line().call(&request)["jobs"][0]["task"], WANTED);
        let [many, few] = medians(ROUNDS, [&mut || micros(&old, &request), &mut || micros(&small, &request)]);
        row(
            &format!("the first page for `{key}` {value}, two million stored"),
            " µs",
            many,
            &[("with a thousand", few)],
        );
    }

    // During each round the oldest successes run out, at the pace that they were made: a fraction of a week's.
    let mut removed_seconds = 0.0;
    let mut with_retention = |measure: &dyn Fn() -> f64| {
        old.warm();
        set_retention(&old, began.elapsed().as_secs_f64() - removed_seconds);
        let round = Instant::now();
        let measured = measure();
        removed_seconds += round.elapsed().as_secs_f64();
        set_retention(&old, 7.0 * 86_400.0);
        measured
    };
    let cycle = [Step::Submit(1, 0, false), Step::Lease, Step::Finish];
    let rows: [(&str, usize, &[Step], f64); 4] = [
        ("submit, lease and finish, 16 clients", 16, &cycle, 1.0),
        ("durable submit, 1 client", 1, &cycle[..1], 1.0),
        ("durable submit, 16 clients", 16, &cycle[..1], 1.0),
        ("durable submit, 1,000 pipelined", 1, &[Step::Submit(1000, 0, false)], 1000.0),
    ];
    for (work, clients, steps, depth) in rows {
        let on = |server: &Server| rate(server, clients, steps) * depth;
        let [aged, fresh] =
            medians(3, [&mut || with_retention(&|| on(&old)), &mut || on(&Server::start(Kind::Retryd))]);
        row(&format!("{work}, on the aged store"), "/s", aged, &[("a fresh store", fresh)]);
    }

    let succeeded = || old.line().call(&json!({"request": "status"}))["counts"]["succeeded"].as_u64().unwrap();
    lateness_during(&old, "the retention of all its successes", &|| {
        set_retention(&old, 0.0);
        // The tasks that measure lateness succeed too.
        while succeeded() > 1000 {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    });
    for (work, args) in [
        ("a count of its failures by outcome", &["count", "--outcome", "error:Busy"][..]),
        ("its export", &["export", "-"]),
        ("its compaction", &["compact"]),
    ] {
        lateness_during(&old, work, &|| assert!(old.cli(args).status().unwrap().success()));
    }
}

/// Jobs with very many relations.
pub fn fans() {
    let server = Server::with_config(Kind::Retryd, CONFIG);
    let submit = |job: Value, count| server.line().call(&json!({"request": "submit", "jobs": vec![job; count]}));
    submit(json!({"task": 1, "name": "parent"}), 100_000);
    submit(json!({"task": 2, "after": Vec::from_iter(1..=100_000)}), 1);
    lateness_during(&server, "a cancel and retry of 100,000 jobs that one runs after", &|| {
        server.line().call(&json!({"request": "cancel", "filter": {"name": "parent"}}));
        server.line().call(&json!({"request": "retry", "filter": {"name": "parent", "state": "cancelled"}}));
    });
    let parent = submit(json!({"task": 3, "queue": "old"}), 1)["jobs"][0]["id"].take();
    for _ in 0..100 {
        submit(json!({"task": 4, "queue": "old", "after": parent}), MILLION as usize / 100);
    }
    lateness_during(&server, "the failure of a job that a million run after", &|| {
        let mut line = server.line();
        line.call(&json!({"request": "cancel", "ids": [parent]}));
        while line.call(&json!({"request": "status"}))["counts"]["failed"] != MILLION {
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
    });
}
