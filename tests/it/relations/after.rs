//! Jobs that run after others.

use serde_json::{Value, json};

use super::{attempt, task};
use crate::support::{Link, Site, outcomes, until};

fn retry_failed(link: &mut Link) -> Value {
    link.ok(json!({"request": "retry", "filter": {"state": "failed"}}))
}

fn is_gone(link: &mut Link, id: u64) -> bool {
    link.try_call(&json!({"request": "show", "id": id})).unwrap()["error"]["code"] == "unknown_job"
}

#[test]
fn a_job_waits_through_its_parents_retries_and_a_crash() {
    let site = Site::new("");
    let daemon = site.serve();
    let mut link = site.link();
    let a = link.submit(task(json!({"retry": {"sleep": 0}})));
    let b = link.submit(task(json!({"after": [a]})));
    attempt(&mut link, a, "error:down");
    daemon.kill();

    let _daemon = site.serve();
    let mut link = site.link();
    attempt(&mut link, a, "error:down");
    let waiting = link.show(b);
    assert_eq!([&waiting["waits_for"], &waiting["why"]], ["after", &format!("it runs after job {a}")]);
    attempt(&mut link, a, "ok");
    attempt(&mut link, b, "ok");
}

#[test]
fn when_all_failed_jobs_are_retried_a_dependent_runs_only_if_its_parent_succeeds() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let a = link.submit(task(json!({})));
    let b = link.submit(task(json!({"after": [a]})));
    for _ in 0..2 {
        attempt(&mut link, a, "error:down");
        let failed = link.wait(b);
        assert_eq!([&failed["state"], &failed["cause"]], ["failed", "after"]);
        assert!(outcomes(&failed).is_empty());
        assert!(site.run(&["retry", &b.to_string()]).fails(1).contains(&format!("runs after job {a}")));
        assert_eq!(retry_failed(&mut link)["count"], 2);
    }
    attempt(&mut link, a, "ok");
    attempt(&mut link, b, "ok");
}

#[test]
fn after_any_takes_any_ending_and_an_unknown_id_is_refused() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let a = site.submit(&["--delay", "1h", "--", "true"]).to_string();
    let [strict, lenient] = ["--after", "--after-any"].map(|flag| site.submit(&[flag, &a, "--", "true"]));
    assert_eq!(link.show(lenient)["waits_for"], "after");
    site.run(&["cancel", &a]).ok();
    let late = site.submit(&["--after", &a, "--", "true"]);
    assert_eq!([strict, lenient, late].map(|id| link.wait(id)["cause"].take()), ["after", "ok", "after"]);
    assert!(
        link.refused(json!({"request": "submit", "job": task(json!({"after": [99]}))}), "unknown_job").contains("99")
    );
}

#[test]
fn a_long_chain_fails_and_comes_back_whole() {
    const LENGTH: u64 = 20_000;
    let site = Site::new("");
    let daemon = site.serve();
    let mut link = site.link();
    link.submit(task(json!({})));
    link.submit_all((1..LENGTH).map(|parent| task(json!({"after": [parent]}))));
    attempt(&mut link, 1, "error:down");
    crate::support::until("the whole chain has failed", || link.status()["counts"]["failed"] == LENGTH);
    assert_eq!(link.ok(json!({"request": "failures"}))["groups"][0]["count"], LENGTH - 1);
    assert_eq!(retry_failed(&mut link)["count"], LENGTH);
    assert_eq!(link.ok(json!({"request": "failures"}))["groups"], json!([]));
    daemon.kill();

    let _daemon = site.serve();
    let mut link = site.link();
    assert_eq!(link.status()["counts"]["waiting"], LENGTH);
    for id in 1..=3 {
        attempt(&mut link, id, "ok");
    }
    link.ok(json!({"request": "cancel", "ids": [4]}));
    let refused = retry_failed(&mut link);
    assert_eq!(refused["count"], 0);
    assert!(refused["skipped"][0].as_str().unwrap().starts_with("job 5 runs after job 4"), "{refused}");
}

#[test]
fn a_retry_of_many_ids_runs_each_job_once() {
    const LAST: u64 = 3000;
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    // These two are far apart, and run while the daemon still works through the ids between them.
    let fails_at_first = json!({"command": ["test", "-e", site.path("ready")], "retry": {"max_attempts": 1}});
    link.wait(site.link().submit(fails_at_first));
    link.submit_all((2..LAST).map(|_| task(json!({"after": [1]}))));
    link.submit(json!({"command": ["true"], "after": [1]}));
    site.write("ready", "");
    let done = link.ok(json!({"request": "retry", "ids": (1..=LAST).collect::<Vec<_>>()}));
    assert_eq!(done, json!({"ok": true, "count": LAST}));
    assert_eq!(outcomes(&link.wait(LAST)), ["ok"]);
}

#[test]
fn retention_strands_no_dependent() {
    let site = Site::new("[store]\nkeep_succeeded = '10ms'");
    let daemon = site.serve();
    let mut link = site.link();
    let [cancelled, succeeds] = [json!({"delay": "1h"}), json!({})].map(|fields| link.submit(task(fields)));
    let child = link.submit(task(json!({"after": [cancelled, succeeds]})));
    link.ok(json!({"request": "cancel", "ids": [cancelled]}));
    attempt(&mut link, succeeds, "ok");
    until("the parent that succeeded is gone", || is_gone(&mut link, succeeds));
    daemon.kill();

    // The other ran out earlier, and is kept for the job that failed for it.
    let _daemon = site.serve();
    let mut link = site.link();
    site.run(&["retry", &cancelled.to_string()]).ok();
    attempt(&mut link, cancelled, "ok");
    attempt(&mut link, child, "ok");
}

#[test]
fn a_job_never_runs_for_a_parent_that_was_removed_without_succeeding() {
    let site = Site::new("");
    let _daemon = site.serve();
    let mut link = site.link();
    let a = link.submit(task(json!({})));
    let b = link.submit(task(json!({"after": [a]})));
    attempt(&mut link, a, "error:down");
    link.ok(json!({"request": "remove", "ids": [a]}));
    link.refused(json!({"request": "retry", "ids": [b]}), "wrong_state");
}
