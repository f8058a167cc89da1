//! When attempts come, on the real clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;

use super::shell;
use crate::support::{Daemon, Site, millis, outcomes, until};

#[test]
fn a_job_expires_at_its_horizon_and_is_never_tried_early_or_late() {
    let site = Site::new("[policy.default]\ninitial_interval = 1\nmax_total_wait = 5");
    let _daemon = site.serve();
    let mut link = site.link();
    let id = link.submit(json!({"command": ["false"]}));
    let horizon = millis(&link.show(id)["expires_at"]);
    let job = link.wait(id);
    assert_eq!([&job["state"], &job["cause"]], ["expired", "max_total_wait"]);
    assert_eq!(horizon - millis(&job["submitted_at"]), 5000);
    assert!(millis(&job["ended_at"]) >= horizon);
    let starts: Vec<_> = job["attempts"].as_array().unwrap().iter().map(|tried| millis(&tried["started_at"])).collect();
    assert!((1..=3).contains(&starts.len()) && starts.iter().all(|start| *start < horizon), "{job}");
    assert!(starts.windows(2).zip([1000, 2000]).all(|(pair, wait)| pair[1] - pair[0] >= wait), "{job}");
}

#[test]
fn jittered_waits_at_the_cap_stay_under_it_and_are_spread() {
    let site =
        Site::new("[policy.default]\nbackoff = 'exponentialjitter'\njrc = 0.5\nsleep = '1d'\nmax_interval = '1h'");
    let _daemon = site.serve();
    let ids = site.link().submit_all(vec![json!({"command": ["false"]}); 200]);
    let waits = ids.into_iter().map(|id| {
        let job = site.when(id, |job| outcomes(job) == ["exit:1"]);
        millis(&job["next_at"]) - millis(&job["attempts"][0]["ended_at"])
    });
    let waits: BTreeSet<_> = waits.collect();
    let least = *waits.first().unwrap();
    let most = *waits.last().unwrap();
    assert!((1_800_000..2_100_000).contains(&least) && (3_300_000..=3_600_000).contains(&most), "{least} to {most}");
    assert!(waits.len() > 190);
}

#[test]
fn a_script_gives_the_waits_and_a_broken_one_gives_way_to_doubling() {
    let site = Site::new(
        "[policy.mine]\nbackoff = 'mydir.mybackoffs.MyBackoff'\nmax = 123\nsleep = 456\nbackoffArgs = { myArg = 789.01 }",
    );
    site.write("mydir/mybackoffs.rhai", "fn MyBackoff(n) { n + this.sleep + this.args.myArg }\nfn Spin(n) { loop {} }");
    let _daemon = site.serve();
    let id = site.submit(&["--policy", "mine", "false"]);
    for (n, wait) in [1_246_010, 1_247_010].into_iter().enumerate() {
        let job = site.when(id, |job| job["attempts"][n]["outcome"] == "exit:1");
        assert_eq!(millis(&job["next_at"]) - millis(&job["attempts"][n]["ended_at"]), wait);
        site.run(&["retry", "1"]).ok();
    }
    let id = site.link().submit(shell("false", json!({"backoff": "mydir.mybackoffs.Spin", "sleep": 600})));
    let job = site.when(id, |job| outcomes(job) == ["exit:1"]);
    assert_eq!(millis(&job["next_at"]) - millis(&job["attempts"][0]["started_at"]), 600_000);
    assert!(site.run(&["show", "2"]).ok().contains("gave way to doubling: it ran past the limit of 10000 operations"));
}

/// For each thread, its context switches and whether it sleeps.
fn switches(daemon: &Daemon) -> BTreeMap<std::path::PathBuf, Vec<String>> {
    let threads = std::fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let figures = |thread: std::path::PathBuf| {
        let status = std::fs::read_to_string(thread.join("status")).unwrap_or_default();
        let lines = status.lines().filter(|line| line.starts_with("State:") || line.contains("ctxt_switches"));
        (thread, lines.map(str::to_owned).collect())
    };
    threads.map(|thread| figures(thread.unwrap().path())).collect()
}

#[test]
fn an_idle_daemon_with_100_000_future_jobs_does_not_wake() {
    let site = Site::on_its_own("");
    let daemon = site.serve();
    let mut link = site.link();
    site.wait(site.submit(&["true"]));
    for batch in 0..10 {
        link.submit_all((0..10_000).map(|i| json!({"command": ["true"], "delay": 86_400 + i * 10 + batch})));
    }
    assert_eq!(link.status()["counts"]["waiting"], 100_000);
    // Only time can show that nothing happens. A daemon that polls never gets through one stretch.
    until("no thread has run for 3 s", || {
        let before = switches(&daemon);
        before.values().all(|thread| thread.len() == 3 && thread[0].contains("sleeping"))
            && (0..30).all(|_| {
                std::thread::sleep(Duration::from_millis(100));
                switches(&daemon) == before
            })
    });
    assert_eq!(site.wait(site.submit(&["--delay", "50ms", "true"]))["state"], "succeeded");
}
