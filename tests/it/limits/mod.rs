//! Queues, limits, gates and the simulator.

mod gates;
mod names;
mod queues;
mod simulate;

use serde_json::{Value, json};

use crate::support::{Link, Web};

/// Queues so many calls to `web`, each with its number as its path.
fn submit_calls(link: &mut Link, web: &Web, count: usize) -> Vec<u64> {
    link.submit_all((0..count).map(|n| json!({"http": {"url": web.url(&format!("/{n}"))}})))
}

fn why(job: &Value) -> (&str, &str) {
    (job["waits_for"].as_str().unwrap_or_default(), job["why"].as_str().unwrap_or_default())
}
