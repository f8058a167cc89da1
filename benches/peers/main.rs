//! Runs the real daemon and its peers in turn, with one load client, and prints medians and ratios.
//!
//! `cargo bench --bench peers` runs every row. Words after `--` pick rows.
//! `RETRYD_BIN` names a daemon to measure in place of the one that cargo built.

mod aged;
mod cluster;
mod commands;
mod distance;
mod distinct;
mod http;
mod limiters;
mod load;
mod million;
#[path = "../../tests/it/support/nginx.rs"]
mod nginx;
mod packages;
mod queues;
mod server;

/// A row is measured this often for each side, in turn.
const ROUNDS: usize = 5;

/// The median of each side. Taking turns spreads the machine's moods evenly over them.
fn medians<const N: usize>(rounds: usize, mut sides: [&mut dyn FnMut() -> f64; N]) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| sides.each_mut().map(|side| side())).collect();
    std::array::from_fn(|side| quantile(rounds.iter().map(|round| round[side]).collect(), 0.5))
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn row(work: &str, unit: &str, ours: f64, peers: &[(&str, f64)]) {
    let shown = |value: f64| format!("{value:.*}{unit}", if value < 10.0 { 2 } else { 0 });
    let peers: Vec<_> =
        peers.iter().map(|(name, theirs)| format!("{name} {} ({:.2} ×)", shown(*theirs), ours / theirs)).collect();
    println!("| {work} | {} | {} |", shown(ours), peers.join(", "));
}

fn main() {
    let rows: [(&str, fn()); _] = [
        ("submit-1", || queues::submit("durable submit, 1 client", 1, 1)),
        ("submit-16", || queues::submit("durable submit, 16 clients", 16, 1)),
        ("pipelined", || queues::submit("durable submit, 1,000 pipelined", 1, 1000)),
        ("cycle", queues::cycle),
        ("api", queues::api),
        ("node-drain", packages::node_drain),
        ("node-enqueue", packages::node_enqueue),
        ("python", packages::python_results),
        ("bulk", commands::bulk),
        ("start", commands::start),
        ("http", http::calls),
        ("nginx", http::drain),
        ("limiters", limiters::nginx),
        ("million", million::waiting),
        ("distinct", distinct::memory),
        ("fail", million::lease_and_fail),
        ("stall", million::stalls),
        ("aged", aged::after_a_year),
        ("fans", aged::fans),
        ("sets", distance::sets),
        ("retention", distance::retention),
        ("nodes", cluster::nodes),
        ("follower", cluster::follower),
        ("follower-drain", packages::follower_drain),
        ("ceiling", cluster::ceiling),
        ("ten-million", million::ten_million),
    ];
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = wanted.iter().find(|word| rows.iter().all(|(name, _)| name != word)) {
        return eprintln!("no row '{unknown}'; the rows are {}", rows.map(|(name, _)| name).join(", "));
    }
    println!("| work | retryd | beside it (retryd's ratio) |\n| --- | --- | --- |");
    for (name, run) in rows {
        if wanted.iter().any(|word| word == name) || wanted.is_empty() {
            run();
        }
    }
}
