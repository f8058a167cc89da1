//! Which spellings of a target's name stand for one target.

use serde_json::json;

use crate::support::{Reply, Site, Web};

#[test]
fn a_filter_takes_a_given_name_exactly_and_a_host_in_any_case() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(404));
    let _daemon = site.serve();
    let mut link = site.link();
    let failing = |target| json!({"command": ["false"], "target": target, "retry": {"max_attempts": 1}});
    let url = web.url("/").replace("127.0.0.1", "localhost");
    let mut ids = link.submit_all(["DB", "db", "DB:5432", "db:5432"].map(failing));
    ids.push(link.submit(json!({"http": {"url": url}, "retry": {"max_attempts": 1}})));
    let jobs: Vec<_> = ids.iter().map(|id| site.wait(*id)).collect();
    let host = jobs[4]["target"].as_str().unwrap().to_uppercase();
    for target in ["DB", "DB:5432", &host] {
        assert_eq!(link.ok(json!({"request": "remove", "filter": {"target": target}}))["count"], 1, "{target}");
    }
    let failures = link.ok(json!({"request": "failures"}));
    let mut left: Vec<_> = failures["groups"].as_array().unwrap().iter().map(|it| it["target"].as_str()).collect();
    left.sort_unstable();
    assert_eq!(left, [Some("db"), Some("db:5432")]);
}

#[test]
fn names_that_differ_in_case_are_two_targets_under_one_section() {
    let site = Site::new("target.Db.concurrency = 1");
    let _daemon = site.serve();
    let mut link = site.link();
    let ids = link.submit_all(["DB", "DB", "db", "db"].map(|target| json!({"task": 0, "target": target})));
    let reply = link.ok(json!({"request": "lease", "queue": "default", "max": 9}));
    let leased: Vec<_> = reply["leases"].as_array().unwrap().iter().map(|it| it["id"].as_u64().unwrap()).collect();
    assert_eq!(leased, [ids[0], ids[2]]);
}
