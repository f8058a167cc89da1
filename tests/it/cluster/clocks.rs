//! Clocks and time zones that differ within a cluster.

use serde_json::json;

use super::{Database, Node, cluster};
use crate::support::{millis, outcomes, until};

/// Restarts the server with the clock that retryd reads there an hour ahead.
fn restart_an_hour_ahead(database: &Database) {
    database.sql(
        "ALTER FUNCTION pg_catalog.clock_timestamp RENAME TO true_clock;
         CREATE FUNCTION pg_catalog.clock_timestamp() RETURNS timestamptz LANGUAGE sql
         AS $$ SELECT true_clock() + interval '1 hour' $$",
    );
    database.control("stop").ok();
    database.control("start").ok();
}

/// Job 1 is still due at this time, and new jobs run.
#[track_caller]
fn assert_still_waits(node: &Node, due: i64) {
    node.status_when("a node leads", |_| true);
    let mut link = node.site.link();
    let later = link.submit(json!({"command": ["true"], "delay": "5ms"}));
    assert_eq!(outcomes(&link.wait(later)), ["ok"]);
    let job = link.show(1);
    assert!(outcomes(&job).is_empty() && (millis(&job["next_at"]) - due).abs() < 60_000, "{job}");
}

fn submit_delayed(node: &Node) -> i64 {
    let id = node.site.link().submit(json!({"command": ["true"], "delay": "30m"}));
    millis(&node.site.show(id)["next_at"])
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_step_of_the_databases_clock_changes_no_wait() {
    let database = Database::start();
    let [mut a] = cluster(&database, "");
    let due = submit_delayed(&a);
    restart_an_hour_ahead(&database);
    until("the node leads again", || a.site.read("log").matches("leading, with").count() > 1);
    assert_still_waits(&a, due);

    // The step is on record, so it also holds for a node that did not see it.
    a.daemon.take().unwrap().stop();
    let mut b = Node::new(&database, "b", "");
    b.start();
    assert_still_waits(&b, due);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_that_has_never_led_also_knows_the_time() {
    let database = Database::start();
    let [mut a, b] = cluster(&database, "");
    let due = submit_delayed(&b);
    b.daemon().signal(rustix::process::Signal::STOP);
    a.daemon.take().unwrap().kill();
    restart_an_hour_ahead(&database);
    b.daemon().signal(rustix::process::Signal::CONT);
    until("the other node leads", || b.site.read("log").contains("leading, with"));
    assert_still_waits(&b, due);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_schedule_with_no_timezone_does_not_move_with_the_lead() {
    let database = Database::start();
    // The one run of the year is about half a year away, so that it never falls due during the test.
    let month = (jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).month() + 5) % 12 + 1;
    let config = format!("[schedule.yearly]\ncron = '0 3 1 {month} *'\ncommand = ['true']\n");
    let lead_from = |name: &str, zone: &str, more: &str| {
        let node = Node::new(&database, name, &format!("{config}{more}"));
        let daemon = node.site.serve_with(node.site.command(&["serve"]).env("TZ", zone));
        let schedule = node.status_when("it leads", |status| status["leader"] == name)["schedules"][0].take();
        daemon.stop();
        schedule
    };
    let first = lead_from("a", "Asia/Tokyo", "");
    assert!(first["when"].as_str().unwrap().ends_with("(Asia/Tokyo)"), "{first}");
    assert_eq!(lead_from("b", "America/New_York", ""), first);
    let named = lead_from("c", "America/New_York", "timezone = 'UTC'");
    assert_eq!(millis(&named["next_at"]) - millis(&first["next_at"]), 9 * 3_600_000);
}
