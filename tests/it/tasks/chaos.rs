//! Many tasks, with workers that die and a daemon that restarts.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::{finish, lease};
use crate::support::{Link, Site, until, until_some};

const TASKS: u64 = 10_000;
const LEASE: Duration = Duration::from_secs(2);
/// The daemon's clock and ours are not read at one instant.
const SLACK: Duration = Duration::from_millis(5);

/// A lease, as its worker saw it.
#[derive(Debug)]
struct Held {
    attempt: u64,
    received: Instant,
    /// It was surely live until then: when its `finish` was sent, or the earliest that it could run out.
    until: Instant,
    succeeded: bool,
}

type LeaseLog = Mutex<BTreeMap<u64, Vec<Held>>>;

/// Works through one batch. All that the daemon sees of a worker's death is a connection that
/// ends, so giving nothing here, at any step, is one.
fn work(link: &mut Link, rng: &mut StdRng, lease_log: &LeaseLog) -> Option<()> {
    let asked = Instant::now();
    let request = lease(json!({"max": 50, "wait": "50ms", "duration": LEASE.as_secs()}));
    if rng.random_bool(0.02) {
        link.0.get_mut().write_all(format!("{request}\n").as_bytes()).ok()?;
        return None;
    }
    let reply = link.try_call(&request)?;
    let received = Instant::now();
    let leases = reply["leases"].as_array().unwrap();
    let done = if rng.random_bool(0.1) { rng.random_range(0..=leases.len()) } else { leases.len() };
    let outcomes: Vec<_> = (0..done).map(|_| if rng.random_bool(0.02) { "error:Flaky" } else { "ok" }).collect();
    let lines: String =
        leases.iter().zip(&outcomes).map(|(leased, how)| format!("{}\n", finish(leased, how))).collect();
    let sent = Instant::now();
    drop(link.0.get_mut().write_all(lines.as_bytes()));
    let replies: Vec<_> = (0..done).map_while(|_| link.try_read()).collect();
    let mut lease_log = lease_log.lock().unwrap();
    for (n, leased) in leases.iter().enumerate() {
        lease_log.entry(leased["task"].as_u64().unwrap()).or_default().push(Held {
            attempt: leased["attempt"].as_u64().unwrap(),
            received,
            until: if n < done { sent.min(asked + LEASE) } else { asked + LEASE },
            succeeded: replies.get(n).is_some_and(|reply| reply["ok"] == true && outcomes[n] == "ok"),
        });
    }
    (replies.len() == leases.len()).then_some(())
}

/// Ends the workers however the test ends.
struct Over<'a>(&'a AtomicBool);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn ten_thousand_tasks_succeed_and_none_is_leased_twice_at_once() {
    let site = Site::new("[policy.default]\nsleep = 0");
    let mut daemon = Some(site.serve());
    site.link().submit_all((0..TASKS).map(|n| json!({"task": n})));
    let lease_log = LeaseLog::default();
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _over = Over(&is_over);
        for seed in 0..4 {
            let site = &site;
            let lease_log = &lease_log;
            let is_over = &is_over;
            let mut rng = StdRng::seed_from_u64(seed);
            scope.spawn(move || {
                let is_over = || is_over.load(Ordering::Relaxed);
                let connect = || UnixStream::connect(site.socket()).ok().map(Link::over);
                while let Some(mut link) =
                    until_some("the daemon is back", || if is_over() { Some(None) } else { connect().map(Some) })
                {
                    while !is_over() && work(&mut link, &mut rng, lease_log).is_some() {}
                }
            });
        }
        for quarter in 1..=4 {
            let mut link = site.link();
            until("more have succeeded", || link.status()["counts"]["succeeded"].as_u64() >= Some(TASKS * quarter / 4));
            let old = daemon.take().unwrap();
            if quarter == 2 {
                old.stop()
            } else {
                old.kill()
            }
            daemon = Some(site.serve());
        }
    });
    assert_eq!(site.link().status()["counts"]["succeeded"], TASKS);

    let mut lease_log = lease_log.into_inner().unwrap();
    assert_eq!(lease_log.len() as u64, TASKS);
    assert!(lease_log.values().filter(|leases| leases.len() > 1).count() > 100, "too little went wrong");
    for (task, leases) in &mut lease_log {
        leases.sort_by_key(|held| held.attempt);
        for [earlier, later] in leases.array_windows() {
            let is_apart = earlier.attempt < later.attempt && earlier.until <= later.received + SLACK;
            assert!(is_apart && !earlier.succeeded, "task {task}: {earlier:?} and {later:?}");
        }
    }
}
