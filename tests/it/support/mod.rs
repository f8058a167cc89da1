//! What the tests of the real binary share.

#![allow(dead_code, unused_imports)]

mod api;
mod link;
mod nginx;
mod site;
mod web;

use std::time::{Duration, Instant};

pub use api::{API, Answer, Api};
pub use link::Link;
pub(crate) use link::usual_requests;
pub use nginx::Nginx;
pub use site::{Daemon, Ran, Site};
pub use web::{Call, Reply, Web};

pub const BINARY: &str = env!("CARGO_BIN_EXE_retryd");
/// Far longer than anything takes, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `probe` gives something.
#[track_caller]
pub fn until_some<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep((began.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    until_some(what, || holds().then_some(()));
}

/// A time in a reply, in milliseconds since the Unix epoch.
#[track_caller]
pub fn millis(time: &serde_json::Value) -> i64 {
    time.as_str().unwrap_or_else(|| panic!("{time} is not a time")).parse::<retryd::Timestamp>().unwrap().as_micros()
        / 1000
}

/// The outcome of each of a job's attempts, or `running`.
pub fn outcomes(job: &serde_json::Value) -> Vec<&str> {
    job["attempts"].as_array().unwrap().iter().map(|attempt| attempt["outcome"].as_str().unwrap_or("running")).collect()
}

/// Whether a process is there and has not exited.
pub fn is_alive(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat"));
    stat.is_ok_and(|stat| !stat.rsplit(") ").next().unwrap().starts_with(['Z', 'X']))
}
