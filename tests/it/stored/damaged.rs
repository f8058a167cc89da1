//! A damaged job is set aside, and all others go on.

use std::fs;

use serde_json::{Value, json};

use super::{export, import};
use crate::support::{Site, outcomes};

/// Flips the lowest bit of the last letter of `MARKER`, in the stopped daemon's store.
fn flip(site: &Site) {
    if site.is_cluster() {
        return site.sql("UPDATE jobs SET spec = replace(spec, 'MARKER', 'MARKES')");
    }
    let mut file = fs::read(site.path("state/retryd.db")).unwrap();
    let places: Vec<_> = (0..file.len()).filter(|at| file[*at..].starts_with(b"MARKER")).collect();
    assert!(!places.is_empty());
    for at in places {
        file[at + 5] ^= 1;
    }
    site.write("state/retryd.db", file);
}

/// A stopped daemon's site, with these jobs in the paused queue `q`.
fn holding(jobs: impl Fn(&Site) -> Vec<Value>) -> Site {
    let site = Site::new("queue.q = {}\ntemplate.alert = { task = '{id} {outcome}' }");
    let daemon = site.serve();
    site.run(&["pause", "q"]).ok();
    for mut job in jobs(&site) {
        job["queue"] = json!("q");
        site.link().submit(job);
    }
    daemon.stop();
    site
}

#[track_caller]
fn assert_damaged(job: &Value) {
    assert_eq!((&job["state"], &job["cause"], outcomes(job)), (&json!("failed"), &json!("damaged"), vec![]), "{job}");
}

#[test]
fn a_command_with_a_flipped_bit_is_never_run() {
    let site = holding(|site| {
        let touch = |name| json!({"command": ["touch", name], "cwd": site.root(), "on_failure": "alert"});
        vec![touch("MARKER"), touch("other"), json!({"task": 1, "after": [1]})]
    });
    flip(&site);
    let _daemon = site.serve();
    site.run(&["resume", "q"]).ok();
    assert_damaged(&site.wait(1));
    assert_eq!((outcomes(&site.wait(2)), &site.wait(3)["cause"]), (vec!["ok"], &json!("after")));
    assert_eq!(site.show(4)["task"], "1 damaged");
    assert!(!site.path("MARKES").exists() && !site.path("MARKER").exists());
    assert!(site.run(&["retry", "1"]).fails(1).contains("job 1 is damaged"));
    site.run(&["remove", "1"]).ok();
    assert_eq!(site.link().status()["counts"]["failed"], 1);
}

#[test]
fn a_flipped_bit_in_a_name_or_in_its_index_does_not_stop_the_daemon() {
    for nth in 0..2 {
        let site = holding(|_| vec![json!({"task": 1, "name": "MARKER"}), json!({"task": 2, "name": "other"})]);
        // PostgreSQL looks after its own indexes.
        if !site.is_cluster() {
            let mut file = fs::read(site.path("state/retryd.db")).unwrap();
            let is_bare_name = |at: &usize| file[*at..].starts_with(b"MARKER") && file[at - 1] != b'"';
            let at = (1..file.len()).filter(is_bare_name).nth(nth).unwrap();
            file[at + 5] ^= 1;
            site.write("state/retryd.db", file);
        }
        let _daemon = site.serve();
        site.link().ok(json!({"request": "cancel", "ids": [1]}));
        site.link().ok(json!({"request": "remove", "ids": [1]}));
        assert_eq!(site.run(&["count", "--name", "other"]).ok(), "1\n");
    }
}

#[test]
fn a_task_with_a_flipped_bit_is_never_leased() {
    let site = holding(|_| vec![json!({"task": "a"}), json!({"task": "MARKER"}), json!({"task": "b"})]);
    flip(&site);
    let _daemon = site.serve();
    site.run(&["resume", "q"]).ok();
    let reply = site.link().ok(json!({"request": "lease", "queue": "q", "max": 3}));
    assert_eq!(reply["leases"].as_array().unwrap().iter().map(|it| &it["task"]).collect::<Vec<_>>(), ["a", "b"]);
    assert_damaged(&site.show(2));
}

#[test]
fn export_names_it_and_carries_the_rest_and_list_sets_it_aside() {
    let site = holding(|_| vec![json!({"task": "MARKER"}), json!({"task": 2, "after": [1]}), json!({"task": 3})]);
    flip(&site);
    let _daemon = site.serve();
    let exported = site.run(&["export", "-"]);
    assert!(exported.stderr.contains("job 1 is damaged") && exported.stdout.contains(r#"{"damaged":{"id":1}}"#));
    let new = Site::new("");
    let _new_daemon = new.serve();
    assert_eq!(import(&new, &[], exported.ok()).ok(), "imported 2 jobs\n");
    assert_eq!((&new.wait(2)["cause"], &new.show(3)["state"]), (&json!("after"), &json!("waiting")));

    let page = site.link().ok(json!({"request": "list"}));
    assert_damaged(&page["jobs"][0]);
    assert!(!page.to_string().contains("MARKES"));
    assert_eq!(site.wait(2)["cause"], "after");
    import(&new, &["--renumber"], export(&site)).ok();
}

#[test]
fn a_job_with_a_row_that_cannot_be_read_stops_nothing() {
    let site = holding(|_| (0..5).map(|n| json!({"task": n})).collect());
    let daemon = site.serve();
    site.run(&["cancel", "4"]).ok();
    daemon.stop();
    site.sql("UPDATE timers SET profile = '{' WHERE id = 1; UPDATE timers SET links = '?' WHERE id = 3");
    site.sql("UPDATE ends SET cause = 'cancelles'");
    let _daemon = site.serve();
    let page = site.link().ok(json!({"request": "list"}));
    for at in [0, 2, 3] {
        assert_damaged(&page["jobs"][at]);
    }
    assert_eq!(site.link().status()["counts"]["waiting"], 2);
    site.run(&["remove", "1", "3", "4"]).ok();
}

#[test]
fn an_unreadable_token_or_queue_state_is_left_out() {
    let site = Site::new("queue.q = {}");
    let daemon = site.serve();
    site.run(&["pause", "q"]).ok();
    site.link().ok(json!({"request": "submit", "job": {"task": 1}, "token": "t"}));
    daemon.stop();
    site.sql("UPDATE tokens SET token = 'z'; UPDATE memos SET memo = 'z'");
    let _daemon = site.serve();
    assert_eq!(site.show(1)["task"], 1);
    assert!(export(&site).contains(r#""task":1"#));
}

#[test]
fn a_timer_that_repeats_an_attempts_number_does_not_stop_the_daemon() {
    let site = Site::new("");
    let daemon = site.serve();
    let ready = site.path("ready");
    let id = site.submit(&["--sleep", "1h", "--", "test", "-e", ready.to_str().unwrap()]);
    site.when(id, |job| job["state"] == "waiting" && outcomes(job).len() == 1);
    daemon.stop();
    site.sql("UPDATE timers SET attempts = 0, spent = 0");
    let _daemon = site.serve();
    site.write("ready", "");
    site.run(&["retry", "1"]).ok();
    assert_eq!(site.wait(id)["state"], "succeeded");
}
