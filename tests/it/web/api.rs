//! What the pages are told.

use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use super::{Dashboard, api_path};
use crate::support::{Site, millis, outcomes, until};

#[test]
fn it_says_when_the_daemon_is_away_and_finds_it_again() {
    let site = Site::new("");
    let web = Dashboard::start(&site, &[]);
    let assert_away = |why: &str| {
        let answer = web.get("/api/status");
        assert!(answer.status == 503 && answer.body.contains(why), "{answer:?}");
    };
    assert_away("no daemon at");
    assert_eq!(web.get("/metrics").status, 503);
    let mute = UnixListener::bind(site.socket()).unwrap();
    assert_away("has not answered");
    std::fs::remove_file(site.socket()).unwrap();
    drop(mute);
    let daemon = site.serve();
    assert_eq!(web.read("status", json!({}))["counts"]["waiting"], 0);
    daemon.kill();
    assert_away("no daemon at");
    let _daemon = site.serve();
    assert_eq!(web.read("status", json!({}))["counts"]["waiting"], 0);
}

#[test]
fn the_charts_count_what_happens_while_no_page_is_open() {
    let site = Site::new("");
    let _daemon = site.serve();
    let web = Dashboard::start(&site, &[]);
    let values = |key: &str| -> Vec<f64> {
        let series = web.get("/api/history?range=1h").json();
        series["points"].as_array().unwrap().iter().filter_map(|point| point[key].as_f64()).collect()
    };
    until("there is a first sample", || !values("waiting").is_empty());
    let failing = json!({"command": ["false"], "retry": {"sleep": 0, "max_attempts": 3}});
    site.link().submit_all([json!({"command": ["true"]}), failing, json!({"task": 1})]);
    until("the samples have it all", || {
        let [succeeded, failed] = ["succeeded", "failed"].map(|key| values(key).iter().sum::<f64>());
        (succeeded, failed) == (1.0, 3.0) && values("waiting").last() >= Some(&1.0)
    });
    assert_eq!(web.get("/api/history?range=soon").status, 400);
}

#[test]
fn a_group_with_no_target_or_no_outcome_is_picked_alone() {
    let site = Site::new("");
    let _daemon = site.serve();
    let web = Dashboard::start(&site, &[]);
    let mut link = site.link();
    let retry = json!({"sleep": "1h", "max_total_wait": "100ms"});
    let once = json!({"max_attempts": 1});
    let ids = link.submit_all([
        json!({"command": ["false"], "retry": once}),
        json!({"command": ["false"], "retry": once, "target": "db"}),
        json!({"task": 1, "retry": retry}),
        json!({"task": 1, "retry": retry, "target": "db"}),
    ]);
    for id in &ids {
        link.wait(*id);
    }
    let filter = |group: &Value| {
        let or = |key: &str, none| Some(group[key].clone()).filter(|value| !value.is_null()).unwrap_or(none);
        json!({"filter": {
            "queue": group["queue"], "cause": group["cause"],
            "target": or("target", json!("")), "outcome": or("outcome", json!([])),
        }})
    };
    let groups = web.read("failures", json!({}))["groups"].as_array().unwrap().clone();
    assert_eq!(groups.len(), 4);
    for group in &groups {
        assert_eq!(web.read("list", filter(group))["jobs"].as_array().unwrap().len(), 1, "{group}");
    }
    let bare = groups.iter().find(|group| group["target"].is_null() && group["outcome"] == "exit:1").unwrap();
    assert_eq!(web.post("retry", &filter(bare)).json()["count"], 1);
    assert_eq!([0, 1].map(|at| outcomes(&link.wait(ids[at])).len()), [2, 1]);
}

#[test]
fn coming_tries_follow_the_policy_up_to_its_limit_or_horizon() {
    let site = Site::new("");
    let _daemon = site.serve();
    let web = Dashboard::start(&site, &[]);
    let mut link = site.link();
    let retry = json!({"backoff": "linearjitter", "sleep": "1h", "jrc": 0.5, "max_attempts": 3});
    let id = link.submit(json!({"command": ["false"], "retry": retry}));
    let next = millis(&site.when(id, |job| outcomes(job) == ["exit:1"])["next_at"]);
    let tries = |id: u64| web.read("tries", json!({"id": id}))["tries"].as_array().unwrap().clone();
    let minutes = |time: &Value| ((millis(time) - next) as f64 / 60_000.0).round() as i64;
    let seen: Vec<_> =
        tries(id).iter().map(|it| (it["n"].clone(), minutes(&it["earliest"]), minutes(&it["latest"]))).collect();
    assert_eq!(seen, [(json!(2), 0, 0), (json!(3), 60, 120)]);

    let bounded = link.submit(json!({"task": 1, "retry": {"sleep": "1h", "max_total_wait": "150m"}}));
    assert_eq!(tries(bounded).len(), 3);
    link.ok(json!({"request": "lease", "queue": "default", "duration": "1h"}));
    assert_eq!(tries(bounded)[0]["n"], 2, "a running attempt is not a coming one");
    let endless = link.submit(json!({"task": 1}));
    assert_eq!((tries(endless).len(), &web.read("tries", json!({"id": endless}))["more"]), (10, &json!(true)));
    assert!(tries(link.submit(json!({"task": 1, "after": [id]}))).is_empty());
    link.ok(json!({"request": "cancel", "ids": [id]}));
    assert!(tries(id).is_empty());
    assert_eq!(web.patiently(&api_path("tries", &json!({"id": 99})), &web.token).status, 404);
}

#[test]
fn policies_and_schedules_are_the_daemons_and_not_the_files() {
    let site = Site::new(
        "[policy.api]\nbackoff = 'exponentialjitter'\nsleep = 1\njrc = 0.5\nmax_attempts = 4\n\
         [policy.endless]\nsleep = 1\n\
         [schedule.leap]\ncron = '0 0 29 2 *'\ntimezone = 'UTC'\ntask = 1\n",
    );
    let _daemon = site.serve();
    let shown = site.run(&["policy", "show", "api", "--json"]).json();
    let runs = site.run(&["schedule", "show", "leap", "--count", "5", "--json"]).json();
    site.write("retryd.toml", "not a config");
    let web = Dashboard::start(&site, &[]);
    let policies = &web.read("policies", json!({}))["policies"];
    let api = &policies[0];
    let endless = &policies[2];
    assert_eq!([&api["attempts"], &api["gives_up"]], [&shown["attempts"], &shown["gives_up"]]);
    assert_eq!([&api["more"], &endless["more"]], [false, true]);
    assert_eq!(endless["attempts"].as_array().unwrap().len(), 50);
    assert_eq!(web.read("schedules", json!({}))["schedules"][0]["runs"], runs["runs"]);
}

#[test]
fn every_file_of_the_page_is_served() {
    let site = Site::new("");
    let web = Dashboard::start(&site, &[]);
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src/web");
    let mut paths = vec![root.join("assets")];
    while let Some(path) = paths.pop() {
        match path.read_dir() {
            Ok(entries) => paths.extend(entries.map(|entry| entry.unwrap().path())),
            Err(_) => {
                let url = format!("/{}", path.strip_prefix(&root).unwrap().display()).replace("assets/index.html", "");
                assert!(web.get(&url).body == std::fs::read_to_string(&path).unwrap(), "{url}");
            }
        }
    }
}

#[test]
fn the_dashboard_reveals_no_job() {
    let site = Site::new("");
    let _daemon = site.serve();
    let id = site.submit(&["--env", "A=hush", "true"]);
    let web = Dashboard::start(&site, &[]);
    let answer = web.get(&api_path("show", &json!({"id": id, "reveal": true})));
    assert!(answer.status == 400 && answer.body.contains("--reveal"), "{answer:?}");
}
