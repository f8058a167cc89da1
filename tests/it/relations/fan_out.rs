//! Jobs with very many dependents.

use serde_json::{Value, json};

use crate::support::{Site, until};

const MANY: u64 = 10_000;

fn count(site: &Site, state: &str) -> u64 {
    site.link().ok(json!({"request": "count", "filter": {"state": state}}))["count"].as_u64().unwrap()
}

fn after(parents: Value) -> Value {
    json!({"task": 1, "after": parents})
}

#[test]
fn a_retry_right_after_the_end_brings_back_every_dependent() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let parent = link.submit(json!({"task": 0}));
    link.submit_all((0..MANY).map(|_| after(json!(parent))));
    link.send(&json!({"request": "cancel", "ids": [parent]}));
    link.send(&json!({"request": "retry", "ids": [parent]}));
    assert_eq!([link.read()["count"].take(), link.read()["count"].take()], [1, 1]);
    assert_eq!(count(&site, "waiting"), MANY + 1);
}

#[test]
fn an_import_carries_on_with_dependents_that_have_yet_to_fail() {
    let old = Site::new("");
    let _old = old.serve();
    let parent = old.link().submit(json!({"task": 0}));
    old.link().submit_all([after(json!(parent)), after(json!(parent + 1))]);
    old.run(&["export", "before"]).ok();
    old.link().ok(json!({"request": "cancel", "ids": [parent]}));
    old.run(&["export", "after"]).ok();
    // This is an export from between two steps: the parent has ended, and its dependents have not.
    let before = old.read("before");
    let after = old.read("after");
    let mut lines: Vec<_> = before.lines().collect();
    let first_job = lines.iter().position(|line| line.starts_with(r#"{"job""#)).unwrap();
    lines[first_job] = after.lines().find(|line| line.starts_with(r#"{"job""#)).unwrap();

    let site = Site::new("");
    let _daemon = site.serve();
    site.write("between", lines.join("\n") + "\n");
    site.run(&["import", "between"]).ok();
    until("both have failed", || count(&site, "failed") == 2);
    site.link().ok(json!({"request": "retry", "ids": [parent]}));
    assert_eq!(count(&site, "waiting"), 3);
}

#[test]
fn the_total_of_edges_is_limited() {
    let site = Site::new("[limits]\nedges = 5");
    let _daemon = site.serve();
    let mut link = site.link();
    let parents = link.submit_all((0..3).map(|n| json!({"task": n})));
    let first = link.submit(after(json!(parents)));
    let said = link.refused(json!({"request": "submit", "job": after(json!(parents))}), "limit");
    assert!(said.contains("limits.edges"), "{said}");
    link.submit(after(json!(parents[..2])));
    link.ok(json!({"request": "cancel", "ids": [first]}));
    link.submit(after(json!(parents)));
}
