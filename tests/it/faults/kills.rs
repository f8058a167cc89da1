//! Rounds of `kill -9` under mixed load, all on one store.
//!
//! `RETRYD_KILL_ROUNDS` sets how many. `RETRYD_KILL_SEED` repeats a run's jobs and pauses, though
//! not the machine's timing.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::{shell, submit, with};
use crate::support::{Daemon, Link, Reply, Site, Web, millis, outcomes, until};

const CONFIG: &str = r#"
workers = { commands = 4, http = 4 }
policy.default = { sleep = "5ms" }
template.hook = { command = ["true"], name = "hook" }
"#;
/// Each process of an attempt adds lines to `runs`. The first attempt fails, and leaves a child that
/// goes on writing until it is ended, so an overlap shows as lines out of order.
const SCRIPT: &str = r#"
say() { echo "$RETRYD_JOB_ID $RETRYD_ATTEMPT $1" >> runs; }
say start
if [ "$RETRYD_ATTEMPT" = 1 ]; then
    (n=0; while [ $((n += 1)) -lt 500 ] && [ -e runs ]; do say child; sleep 0.02; done) > /dev/null 2>&1 &
fi
sleep 0.03
say end
[ "$RETRYD_ATTEMPT" != 1 ]
"#;
/// Submits pause at this many unfinished jobs, so that a late round costs what an early one does.
const BACKLOG: u64 = 16;

/// Knows what has been acknowledged.
struct Submitter {
    rng: SmallRng,
    jobs: BTreeMap<u64, Value>,
    /// The request that a kill has left with no reply. It is sent again, under its token.
    unanswered: Option<Value>,
}

impl Submitter {
    fn next_request(&mut self, site: &Site, web: &Web) -> Value {
        let name = format!("job-{}", self.jobs.len());
        let is_parent = |job: &Value| job.get("on_failure").is_none();
        let parents: Vec<_> =
            self.jobs.iter().rev().filter(|(_, job)| is_parent(job)).take(1).map(|job| job.0).collect();
        let job = match self.rng.random_range(0..9) {
            0 => shell(site, SCRIPT),
            1 => with(shell(site, SCRIPT), json!({"order": "line"})),
            2 => with(shell(site, SCRIPT), json!({"after": parents})),
            3 => json!({"command": ["false"], "retry": {"max_attempts": 2}, "on_failure": "hook"}),
            4..=6 => json!({"http": {"url": web.url(&format!("/{name}"))}}),
            _ => json!({"task": name, "unique": name}),
        };
        let token = match self.jobs.len() {
            count if count % 2 == 0 => json!({"token": name}),
            count => json!({"token": "used again", "sequence": count}),
        };
        with(submit(with(job, json!({"name": name}))), token)
    }

    /// Nothing if the daemon has gone.
    fn send(&mut self, link: &mut Link, request: Value) -> Option<()> {
        let reply = link.try_call(self.unanswered.insert(request))?;
        let id = reply["id"].as_u64().unwrap_or_else(|| panic!("{reply}"));
        let earlier = self.jobs.insert(id, self.unanswered.take().unwrap()["job"].take());
        assert_eq!(earlier, None, "id {id} was given out twice");
        Some(())
    }

    fn run(&mut self, site: &Site, web: &Web, mut link: Link, acknowledged: &AtomicU32) -> Option<()> {
        loop {
            while unfinished(&mut link)? >= BACKLOG {
                sleep(Duration::from_millis(3));
            }
            let request = self.unanswered.take().unwrap_or_else(|| self.next_request(site, web));
            self.send(&mut link, request)?;
            acknowledged.fetch_add(1, Ordering::Relaxed);
        }
    }
}

fn unfinished(link: &mut Link) -> Option<u64> {
    let counts = link.try_call(&json!({"request": "status"}))?["counts"].take();
    Some(counts["waiting"].as_u64().unwrap() + counts["running"].as_u64().unwrap())
}

/// What was seen from outside, by job and attempt.
#[derive(Default)]
struct Seen {
    leases: BTreeSet<(u64, u64)>,
    /// Outcomes that a reply or an event has vouched for.
    outcomes: BTreeMap<(u64, u64), Value>,
}

/// Fails each task's first attempt, until the daemon has gone.
fn work(mut link: Link, seen: &Mutex<Seen>) -> Option<()> {
    loop {
        let reply = link.try_call(&json!({"request": "lease", "queue": "default", "wait": 10, "duration": "500ms"}))?;
        for lease in reply["leases"].as_array().unwrap() {
            let attempt = (lease["id"].as_u64().unwrap(), lease["attempt"].as_u64().unwrap());
            assert!(seen.lock().unwrap().leases.insert(attempt), "{attempt:?} was leased twice");
            let outcome = json!(if attempt.1 == 1 { "error:First" } else { "ok" });
            if link.try_call(&json!({"request": "finish", "lease": lease["lease"], "outcome": outcome}))?["ok"] == true
            {
                seen.lock().unwrap().outcomes.insert(attempt, outcome);
            }
        }
    }
}

fn listen(mut link: Link, seen: &Mutex<Seen>) -> Option<()> {
    link.try_call(&json!({"request": "events"}))?;
    loop {
        let mut event = link.try_read()?;
        if event["event"] == "attempted" {
            let attempt = (event["id"].as_u64().unwrap(), event["attempt"].as_u64().unwrap());
            seen.lock().unwrap().outcomes.insert(attempt, event["outcome"].take());
        }
    }
}

/// Runs a daemon with a worker and a listener, and kills it once `wait` returns.
fn round(site: &Site, seen: &Mutex<Seen>, load: impl FnOnce(Link) + Send, wait: impl FnOnce()) {
    scope(|scope| {
        let daemon = site.serve();
        let [worker, listener, loader] = [(); 3].map(|()| site.link());
        scope.spawn(|| work(worker, seen));
        scope.spawn(|| listen(listener, seen));
        scope.spawn(|| load(loader));
        wait();
        daemon.kill();
    });
}

#[test]
fn no_job_is_lost_overlaps_itself_or_runs_again_once_finished() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().expect(name));
    let rounds = setting("RETRYD_KILL_ROUNDS").unwrap_or(10);
    let seed = setting("RETRYD_KILL_SEED");
    let seed = seed.unwrap_or_else(rand::random);
    println!("RETRYD_KILL_SEED={seed}");
    let mut rng = SmallRng::seed_from_u64(seed);
    let site = Site::new(CONFIG);
    let seen = Mutex::default();
    let called = Mutex::new(BTreeSet::new());
    let web = Web::new(move |call| {
        sleep(Duration::from_millis(5));
        Reply::new(if called.lock().unwrap().insert(call.path.clone()) { 500 } else { 200 })
    });
    let mut submitter = Submitter { rng: SmallRng::from_rng(&mut rng), jobs: BTreeMap::new(), unanswered: None };
    for n in 0..rounds {
        // Some daemons die while they make the store, or recover from the last kill.
        if n % 4 == 0 {
            let daemon = Daemon(site.command(&["serve"]).stderr(Stdio::null()).spawn().unwrap());
            sleep(Duration::from_micros(rng.random_range(0..30_000)));
            daemon.kill();
        }
        let acknowledged = AtomicU32::new(0);
        let enough = rng.random_range(1..12);
        let load = |link| _ = submitter.run(&site, &web, link, &acknowledged);
        round(&site, &seen, load, || {
            until("submits are acknowledged", || acknowledged.load(Ordering::Relaxed) >= enough);
            let longest = [1_000, 10_000, 100_000][rng.random_range(0..3)];
            sleep(Duration::from_micros(rng.random_range(0..longest)));
        });
    }
    round(&site, &seen, drop, || {
        let mut link = site.link();
        if let Some(request) = submitter.unanswered.take() {
            submitter.send(&mut link, request).unwrap();
        }
        until("every job has finished", || unfinished(&mut link) == Some(0));
    });

    let _daemon = site.serve();
    let stored = all_jobs(&mut site.link());
    check_jobs(&submitter.jobs, &stored);
    check_seen(&seen.into_inner().unwrap(), &stored);
    check_runs(&site.read("runs"), &stored);
    check_calls(&web, &stored);
    let attempts: Vec<_> = stored.values().flat_map(outcomes).collect();
    let lost = attempts.iter().filter(|outcome| **outcome == "lost").count();
    println!("{rounds} rounds, {} jobs, {} attempts, {lost} of them cut off", stored.len(), attempts.len());
}

type Jobs = BTreeMap<u64, Value>;

fn all_jobs(link: &mut Link) -> Jobs {
    let mut jobs = Jobs::new();
    let mut cursor = Value::Null;
    loop {
        let mut page = link.ok(json!({"request": "list", "limit": 1000, "cursor": cursor}));
        jobs.extend(page["jobs"].as_array().unwrap().iter().map(|job| (job["id"].as_u64().unwrap(), job.clone())));
        cursor = page["cursor"].take();
        if cursor.is_null() {
            return jobs;
        }
    }
}

fn check_jobs(submitted: &Jobs, stored: &Jobs) {
    for (id, job) in submitted {
        assert_eq!(stored.get(id).map(|job| &job["name"]), Some(&job["name"]), "job {id} was lost");
    }
    let mut hooked: Vec<_> = stored.values().filter_map(|job| job["hook_of"].as_u64()).collect();
    hooked.sort_unstable();
    let failing = submitted.iter().filter(|(_, job)| job.get("on_failure").is_some());
    assert_eq!(hooked, failing.map(|(id, _)| *id).collect::<Vec<_>>(), "each failure has one hook");
    assert_eq!(stored.len(), submitted.len() + hooked.len(), "a submit that was sent again made a second job");
    for job in stored.values() {
        let outcomes = outcomes(job);
        let attempts = job["attempts"].as_array().unwrap();
        match job.get("on_failure") {
            Some(_) => assert!(job["state"] == "failed" && outcomes.len() == 2, "{job}"),
            None => assert_eq!(outcomes.iter().position(|outcome| *outcome == "ok"), Some(outcomes.len() - 1), "{job}"),
        }
        assert!(attempts.windows(2).all(|two| millis(&two[0]["ended_at"]) <= millis(&two[1]["started_at"])), "{job}");
    }
}

fn outcome(stored: &Jobs, (id, n): (u64, u64)) -> &Value {
    &stored[&id]["attempts"][n as usize - 1]["outcome"]
}

fn check_seen(seen: &Seen, stored: &Jobs) {
    for (attempt, told) in &seen.outcomes {
        assert_eq!(outcome(stored, *attempt), told, "the outcome of {attempt:?} has changed");
    }
    for attempt in &seen.leases {
        assert!(!outcome(stored, *attempt).is_null(), "{attempt:?} was leased, and is not on record");
    }
}

fn check_runs(runs: &str, stored: &Jobs) {
    let mut latest = BTreeMap::new();
    let mut in_order = 0;
    let mut released = BTreeSet::new();
    for line in runs.lines() {
        let words: Vec<_> = line.split(' ').collect();
        let (id, n): (u64, u64) = (words[0].parse().unwrap(), words[1].parse().unwrap());
        let job = &stored[&id];
        let before = latest.insert(id, n).unwrap_or(0);
        assert!(!outcome(stored, (id, n)).is_null(), "'{line}' is not on record: {job}");
        assert!(if words[2] == "start" { before < n } else { before == n }, "'{line}' overlaps attempt {before}");
        assert!(!released.contains(&id), "'{line}' came after a job that waits for it had started");
        released.extend(job["after"][0].as_u64());
        if job.get("order").is_some() {
            assert!(std::mem::replace(&mut in_order, id) <= id, "'{line}' is out of order");
        }
    }
    for (id, job) in stored.iter().filter(|(_, job)| job["command"][0] == "sh") {
        assert_eq!(latest.get(id), Some(&(outcomes(job).len() as u64)), "its last attempt never ran: {job}");
    }
}

fn check_calls(web: &Web, stored: &Jobs) {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for call in web.calls() {
        keys.entry(call.path[1..].to_owned()).or_default().push(call.headers["idempotency-key"].clone());
    }
    for job in stored.values().filter(|job| job["kind"] == "http") {
        let keys = &keys[job["name"].as_str().unwrap()];
        let outcomes = outcomes(job);
        let answered = outcomes.iter().filter(|outcome| **outcome != "lost").count();
        assert!((answered..=outcomes.len()).contains(&keys.len()), "{} calls for {job}", keys.len());
        assert!(keys.iter().all(|key| *key == keys[0]), "{keys:?}");
    }
}
