//! Three nodes at work, under one fault after another.
//!
//! `RETRYD_CLUSTER_JOBS=20000` sets how many jobs they run.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use retryd::{Client, ClientError, Code, JobSpec};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::database::Fault;
use super::{Database, Node, cluster};
use crate::support::{Reply, Web, until, until_some};

const CONFIG: &str = "[policy.default]\nsleep = '10ms'\n[queue.default]\nnodes = 'any'";
const KEYS: usize = 20;
const FAULTS: usize = 6;

/// Every fourth job is a command. The others are calls, in order for each key.
fn job(web: &Web, n: usize) -> JobSpec {
    let call = json!({"http": {"url": web.url(&format!("/{n}"))}, "order": (n % KEYS).to_string()});
    serde_json::from_value(if n.is_multiple_of(4) { json!({"command": ["true"]}) } else { call }).unwrap()
}

fn leader(witness: &Node) -> usize {
    "abc"
        .find(
            witness.status_when("there is a leader", |status| status["leader"].is_string())["leader"].as_str().unwrap(),
        )
        .unwrap()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_acknowledged_job_is_lost_and_order_holds() {
    let jobs = std::env::var("RETRYD_CLUSTER_JOBS").map_or(1400, |jobs| jobs.parse().unwrap());
    let database = Database::start();
    let web = Web::new(|_| Reply::new(200));
    let mut nodes: [Node; 3] = cluster(&database, CONFIG);
    let mut acknowledged = Vec::new();
    let mut longest = Duration::ZERO;
    for round in 0..=FAULTS {
        let lead = leader(&nodes[0]);
        let victim = if round == 3 { (lead + 2) % 3 } else { lead };
        let witness = (lead + 1) % 3;
        let mut client = Client::connect(nodes[witness].site.socket()).unwrap();
        let first = jobs * round / (FAULTS + 1);
        let last = jobs * (round + 1) / (FAULTS + 1);
        let mut submit = |range: std::ops::Range<usize>| {
            for chunk in range.collect::<Vec<_>>().chunks(50) {
                let receipts = until_some("the jobs are taken", || {
                    match client.submit_all(chunk.iter().map(|n| job(&web, *n)).collect()) {
                        Err(ClientError::Refused(problem)) if problem.code == Code::Unavailable => None,
                        receipts => Some(receipts.unwrap()),
                    }
                });
                acknowledged.extend(receipts.iter().map(|receipt| receipt.id));
            }
        };
        submit(first..(first + last) / 2);
        let struck = Instant::now();
        match round {
            0 | 3 => nodes[victim].daemon = None,
            1 => nodes[victim].daemon().signal(Signal::STOP),
            2 => nodes[victim].wire.set(Fault::Cut),
            4 => {
                for verb in ["stop", "start"] {
                    database.control(verb).ok();
                }
            }
            5 => nodes[victim].daemon.take().unwrap().stop(),
            _ => {}
        }
        submit((first + last) / 2..last);
        if round < 4 {
            let is_relieved =
                |node: &Value| node["alive"] == false && node["commands"]["busy"] == 0 && node["http"]["busy"] == 0;
            nodes[witness]
                .status_when("the victim's jobs have been taken back", |status| is_relieved(&status["nodes"][victim]));
            longest = longest.max(struck.elapsed());
        }
        nodes[victim].wire.set(Fault::None);
        match &nodes[victim].daemon {
            Some(daemon) => daemon.signal(Signal::CONT),
            None => nodes[victim].start(),
        }
        nodes[victim].status_when("all nodes are back", |status| {
            status["nodes"].as_array().unwrap().iter().all(|node| node["alive"] == true)
        });
    }
    println!("a dead node's jobs were taken back within {longest:?}");
    let mut done = 0;
    while done < jobs as u64 {
        done =
            nodes[0]
                .status_when("more jobs have succeeded", |status| status["counts"]["succeeded"].as_u64() > Some(done))
                ["counts"]["succeeded"]
                .as_u64()
                .unwrap();
    }
    assert_eq!(acknowledged.iter().map(|id| id.0).collect::<Vec<_>>(), (1..=jobs as u64).collect::<Vec<_>>());
    until("nothing else is stored", || database.sql("SELECT count(*) FROM retryd.jobs") == jobs.to_string());
    // A call can come twice, but never for the first time before an earlier one of its key.
    let mut firsts: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for n in web.calls().iter().map(|call| call.path[1..].parse::<usize>().unwrap()) {
        let seen = firsts.entry(n % KEYS).or_default();
        if !seen.contains(&n) {
            seen.push(n);
        }
    }
    assert!(firsts.values().all(|seen| seen.is_sorted()));
    assert_eq!(firsts.values().map(Vec::len).sum::<usize>(), (0..jobs).filter(|n| n % 4 != 0).count());
}
