//! Throws random requests and random faults at the real engine and the real store, in virtual time, while
//! an oracle that shares no code with them checks every promise: [`jobs`] for what is stored, and
//! [`replies`] for what clients are told.
//!
//! `RETRYD_SEEDS=100000` runs that many seeds, from `RETRYD_FIRST_SEED` on, and `RETRYD_SEED=7` replays one with a trace.

mod clients;
mod disk;
mod jobs;
mod replies;
mod settings;
mod world;

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering};

use world::World;

const SEEDS: u64 = 60;
/// A long run goes on after a failure, so that it finds the others too.
const MOST_FAILURES: usize = 20;

fn number(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn every_promise_holds_under_random_faults() {
    let first = number("RETRYD_FIRST_SEED").unwrap_or(0);
    let seeds =
        number("RETRYD_SEED").map_or(first..first + number("RETRYD_SEEDS").unwrap_or(SEEDS), |seed| seed..seed + 1);
    let (next, seen) = (AtomicU64::new(seeds.start), std::sync::Mutex::new(std::collections::BTreeSet::new()));
    let failed = std::sync::Mutex::new(Vec::new());
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| seeds.contains(seed)) {
            match catch_unwind(|| World::new(seed, number("RETRYD_SEED").is_some()).run()) {
                Ok(sights) => seen.lock().unwrap().extend(sights),
                Err(_) => {
                    eprintln!("seed {seed} failed");
                    let mut failed = failed.lock().unwrap();
                    failed.push(seed);
                    if failed.len() >= MOST_FAILURES {
                        next.store(seeds.end, Ordering::Relaxed);
                    }
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, Into::into) {
            scope.spawn(work);
        }
    });
    let failed = failed.into_inner().unwrap();
    let replay = "RETRYD_SEED=N cargo test --lib simulation -- --nocapture";
    assert!(failed.is_empty(), "seeds {failed:?} failed; replay one with: {replay}");
    // A simulation that never reaches a state proves nothing about it.
    if seeds.end - seeds.start >= SEEDS {
        let seen = seen.into_inner().unwrap();
        for sight in [
            "ok",
            "cancelled",
            "max_attempts",
            "max_total_wait",
            "stop_on",
            "not_retried",
            "max_outage",
            "after",
            "hook",
            "revived",
            "duplicate",
            "holding",
            "recovering",
            "flow gate",
            "paced",
            "tenant paused",
            "skipped",
            "superseded",
            "redefined",
            "updated",
            "updated final",
            "replaced",
            "follower",
            "resent",
            "resumed bulk",
            "refused",
            "partial count",
            "started meanwhile",
            "leased again",
            "finished together",
        ] {
            assert!(seen.contains(sight), "no seed met '{sight}'");
        }
    }
}
