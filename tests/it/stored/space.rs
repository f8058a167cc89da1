//! What is removed is gone, and so is the room that it took.

use std::fs;

use serde_json::json;

use crate::support::{Link, Site, until};

fn size(site: &Site) -> u64 {
    ["retryd.db", "retryd.db-wal"].iter().map(|name| fs::metadata(site.path("state").join(name)).unwrap().len()).sum()
}

fn remove(link: &mut Link, ids: &[u64]) {
    for request in ["cancel", "remove"] {
        assert_eq!(link.ok(json!({"request": request, "ids": ids}))["count"], ids.len());
    }
}

#[test]
fn a_removed_job_is_in_no_backup_and_soon_in_no_file() {
    let site = Site::on_its_own("");
    let _daemon = site.serve();
    let mut link = site.link();
    let job = |n: usize| {
        let word = if n.is_multiple_of(3) { "public" } else { "SECRET" };
        let body = word.repeat(1 + n * 7919 % if n.is_multiple_of(50) { 2000 } else { 90 });
        let http = json!({"url": "http://127.0.0.1:9/", "headers": {"Authorization": word}, "body": body});
        json!({"http": http, "name": format!("{}-{word}", n * 7919 % 1000), "delay": "1h"})
    };
    let ids = link.submit_all((0..1500).map(job));
    // Two rounds, so that pages are rearranged while they hold jobs that go later.
    for kind in [1, 2] {
        remove(&mut link, &ids.iter().copied().skip(kind).step_by(3).collect::<Vec<_>>());
    }
    site.run(&["backup", "copy"]).ok();
    assert!(site.read("copy").contains("public"));
    assert_eq!(site.read("copy").matches("SECRET").count(), 0);
    until("no file has the secret", || !site.stored().contains("SECRET"));
}

#[test]
fn free_space_goes_back_by_itself_once_it_is_much_and_on_request_before() {
    let site = Site::on_its_own("");
    let _daemon = site.serve();
    let mut link = site.link();
    let ids: Vec<_> = (0..100).map(|_| link.submit(json!({"task": "x".repeat(100_000)}))).collect();
    remove(&mut link, &ids[..10]);
    let reply = link.ok(json!({"request": "compact"}));
    let [before, after] = ["before", "after"].map(|key| reply[key].as_u64().unwrap());
    assert!(after + 900_000 < before && link.status()["store_bytes"] == after, "{reply}");
    until("the files have shrunk", || size(&site) == after);

    remove(&mut link, &ids[10..99]);
    until("the files have shrunk again", || size(&site) < 500_000);
    assert_eq!(link.show(ids[99])["task"].as_str().unwrap().len(), 100_000);
}
