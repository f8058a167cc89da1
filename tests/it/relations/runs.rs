//! A schedule keeps time: other work does not starve it, its own retries do not block it, and it
//! runs what the config now says.

use serde_json::{Value, json};

use super::{attempt, finish, lease, list};
use crate::support::{Ran, Reply, Site, Web, outcomes, until, until_some};

/// A command that runs for as long as the site has a file named `hold`.
const HANG: [&str; 3] = ["sh", "-c", "while [ -e hold ]; do sleep 0.2; done"];
/// With this, a run that has failed waits until the test retries it.
const PATIENT: &str = "retry = { sleep = '1h', max_attempts = 9 }";

fn default_workers() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

fn count(site: &Site, filter: Value) -> usize {
    list(&mut site.link(), filter).len()
}

#[track_caller]
fn first_run_has_failed(site: &Site) -> Value {
    until("a run is queued", || count(site, json!({})) > 0);
    site.when(1, |job| job["state"] == "waiting" && !outcomes(job).is_empty())
}

fn reload(site: &Site, config: &str) {
    site.write("retryd.toml", config);
    site.run(&["reload"]).ok();
}

#[test]
fn schedules_that_hang_stop_no_other_and_their_skips_are_warnings() {
    let hung = (0..default_workers()).map(|n| format!("schedule.hung{n} = {{ every = 0.2, command = {HANG:?} }}\n"));
    let site = Site::new(&(hung.collect::<String>() + "schedule.tick = { every = 0.2, command = ['true'] }"));
    site.write("hold", "");
    let _daemon = site.serve();
    until("the other schedule has run", || count(&site, json!({"name": "tick", "state": "succeeded"})) >= 3);
    let skip = until_some("a skip is logged", || {
        site.read("log").lines().find(|line| line.contains("schedule 'hung0' skipped a run")).map(str::to_lowercase)
    });
    assert!(skip.contains("warn"), "{skip}");
}

#[test]
fn a_batch_that_fills_the_workers_holds_up_no_run_and_no_hook() {
    let alert = "template.alert.command = ['true']\n";
    let site = Site::new(alert);
    site.write("hold", "");
    let _daemon = site.serve();
    let mut link = site.link();
    let batch = link.submit_all(vec![json!({"command": HANG}); default_workers() + 1]);
    let schedule = "[schedule.s]\nevery = 0.2\ncommand = ['false']\nretry.max_attempts = 1\non_failure = 'alert'";
    reload(&site, &format!("{alert}{schedule}"));
    until("a run has failed, and its hook has run", || count(&site, json!({"state": "succeeded"})) > 0);
    assert_eq!(site.show(batch[default_workers()])["waits_for"], "worker");
}

#[test]
fn a_run_that_keeps_failing_expires_when_the_next_is_due() {
    let site = Site::new(
        "template.alert.command = ['echo', '{id}', '{outcome}']
         schedule.s = { every = 0.3, command = ['false'], on_failure = 'alert' }",
    );
    let _daemon = site.serve();
    until("a second run is queued", || count(&site, json!({"name": "s"})) > 1);
    let first = site.show(1);
    assert_eq!([&first["state"], &first["cause"], &first["schedule"]], ["expired", "superseded", "s"]);
    assert_eq!(site.wait(2)["hook_of"], 1);
    assert_eq!(site.run(&["logs", "2"]).ok(), "1 exit:1\n");
}

#[test]
fn a_run_that_a_crash_cut_off_gives_way_to_the_next() {
    let site = Site::new(&format!("schedule.s = {{ every = 0.2, command = {HANG:?} }}"));
    site.write("hold", "");
    let daemon = site.serve();
    until("a run has started", || count(&site, json!({"state": "running"})) == 1);
    let skipped = || site.link().status()["schedules"][0]["skipped"].take();
    let before = skipped();
    until("the schedule has fallen due during the run", || skipped() != before);
    daemon.kill();
    let _daemon = site.serve();
    let first = site.wait(1);
    assert_eq!((&first["state"], outcomes(&first)), (&json!("expired"), vec!["lost"]));
    site.when(2, |job| job["state"] == "running");
}

#[test]
fn a_waiting_run_takes_the_definition_that_a_reload_or_a_restart_brings() {
    let config = |program: &str| {
        format!("template.t.command = ['{program}']\nschedule.s = {{ every = 0.2, template = 't', {PATIENT} }}")
    };
    for restarts in [false, true] {
        let site = Site::new(&config("false"));
        let mut daemon = site.serve();
        let before = first_run_has_failed(&site);
        if restarts {
            daemon.stop();
            site.write("retryd.toml", config("true"));
            daemon = site.serve();
        } else {
            reload(&site, &config("true"));
        }
        let after = site.show(1);
        assert_eq!((&after["command"], &after["spent"]), (&json!(["true"]), &before["spent"]));
        site.run(&["retry", "1"]).ok();
        assert_eq!(outcomes(&site.wait(1)), ["exit:1", "ok"]);
        daemon.stop();
    }
}

#[test]
fn a_running_run_takes_the_new_definition_for_its_next_attempt_even_of_another_kind() {
    let web = Web::new(|_| Reply::new(200));
    let site = Site::new(&format!("schedule.s = {{ every = 0.2, task = 'old', {PATIENT} }}"));
    let _daemon = site.serve();
    let mut link = site.link();
    let running = lease(&mut link);
    let call = format!("http.url = '{}', queue = 'calls', name = 'new'", web.url("/"));
    reload(&site, &format!("queue.calls = {{}}\nschedule.s = {{ every = '90y', {call}, {PATIENT} }}"));
    assert_eq!(site.show(1)["task"], "old");
    finish(&mut link, &running, "error:Old");
    assert_eq!(count(&site, json!({"queue": "calls", "name": "new", "state": "waiting"})), 1);
    site.run(&["retry", "1"]).ok();
    assert_eq!(outcomes(&site.wait(1)), ["error:Old", "ok"]);
    assert!(web.calls()[0].headers.contains_key("idempotency-key"));
}

#[test]
fn a_failed_run_that_is_retried_runs_what_the_config_now_says() {
    let site = Site::new("schedule.s = { every = 0.2, task = 'old', retry.max_attempts = 1 }");
    let _daemon = site.serve();
    let mut link = site.link();
    let running = lease(&mut link);
    reload(&site, "schedule.s = { every = '90y', task = 'new', retry.max_attempts = 1 }");
    finish(&mut link, &running, "error:Old");
    site.run(&["retry", "1"]).ok();
    assert_eq!(lease(&mut link)["task"], "new");
}

#[test]
fn the_run_of_a_deleted_schedule_is_cancelled_but_can_be_retried() {
    let site = Site::new(&format!("schedule.s = {{ every = 0.2, command = ['false'], {PATIENT} }}"));
    let daemon = site.serve();
    first_run_has_failed(&site);
    reload(&site, "");
    assert_eq!(site.show(1)["state"], "cancelled");
    site.run(&["retry", "1"]).ok();
    site.when(1, |job| outcomes(job) == ["exit:1"; 2]);
    daemon.stop();
    let _daemon = site.serve();
    assert_eq!(site.show(1)["state"], "waiting");
}

#[test]
fn the_hung_run_of_a_renamed_schedule_is_ended() {
    let config = |name: &str| format!("schedule.{name} = {{ every = 0.2, command = {HANG:?} }}");
    let site = Site::new(&config("old"));
    site.write("hold", "");
    let _daemon = site.serve();
    until("a run has started", || count(&site, json!({"state": "running"})) == 1);
    reload(&site, &config("new"));
    assert_eq!(outcomes(&site.wait(1)), ["cancelled"]);
    until("it is logged", || site.read("log").contains("job 1 is cancelled, since its schedule 'old'"));
}

#[test]
fn the_coming_tries_of_an_untried_or_running_run_stop_when_the_next_is_due() {
    let site = Site::new("policy.default.sleep = '1h'\nschedule.s = { every = 1, task = {} }");
    let _daemon = site.serve();
    let mut link = site.link();
    let mut tries = || link.ok(json!({"request": "tries", "id": 1}))["tries"].as_array().unwrap().len();
    until("a run is queued", || count(&site, json!({})) > 0);
    until("only its first attempt is to come", || tries() == 1);
    lease(&mut site.link());
    assert_eq!(tries(), 0);
}

#[test]
fn an_old_run_that_is_retried_waits_for_the_new_one() {
    let site = Site::new("schedule.s = { every = 0.2, task = {}, retry.max_attempts = 1 }");
    let _daemon = site.serve();
    let mut link = site.link();
    attempt(&mut link, 1, "error:Old");
    let new = lease(&mut link);
    site.run(&["retry", "1"]).ok();
    assert_eq!(site.show(1)["waits_for"], "order");
    finish(&mut link, &new, "ok");
    attempt(&mut link, 1, "ok");
}

#[test]
fn only_a_schedule_gives_a_job_its_schedule() {
    let site = Site::new("schedule.s = { every = '90y', task = {} }");
    let _daemon = site.serve();
    let refusal = site.link().try_call(&json!({"request": "submit", "job": {"task": 1, "schedule": "s"}})).unwrap();
    assert!(refusal["error"]["message"].as_str().unwrap().contains("retryd sets schedule"), "{refusal}");
    for section in ["template.t = { task = 1, schedule = 's' }", "schedule.t = { every = 1, task = 1, schedule = 's' }"]
    {
        assert!(Site::new(section).run(&["check"]).fails(1).contains("retryd sets schedule"));
    }
}

#[test]
fn the_waiting_runs_of_the_first_release_are_known_as_runs() {
    let config = |task: &str| format!("schedule.s = {{ every = '90y', task = '{task}', overlap = 'queue' }}");
    let old = Site::new(&config("old").replace("'90y'", "0.1"));
    let new = Site::new(&config("new"));
    let _daemons = (old.serve(), new.serve());
    let namesake = old.link().submit(json!({"task": "mine", "name": "s"}));
    until("two runs wait", || count(&old, json!({})) > 2);
    // The first release wrote the same export, but for this key.
    let export = old.run(&["export", "-"]).ok().replace(r#","schedule":"s""#, "");
    Ran::of(&mut new.command(&["import", "-"]), export.as_bytes()).ok();
    for job in list(&mut new.link(), json!({})) {
        let expected = if job["id"] == namesake { json!(["mine", null]) } else { json!(["new", "s"]) };
        assert_eq!(json!([job["task"], job["schedule"]]), expected);
    }
}

#[test]
fn a_time_zone_that_does_not_exist_is_an_error_that_names_it() {
    let site = Site::new("schedule.s = { cron = '@daily', command = ['true'] }");
    let run = |args: &[&str]| Ran::of(site.command(args).env("TZ", "Europe/Stokholm"), b"");
    for args in [&["check"][..], &["schedule", "list"], &["serve"]] {
        let message = run(args).fails(1);
        assert!(message.contains("'Europe/Stokholm'") && message.contains("'Europe/Stockholm'"), "{message}");
    }
    let _daemon = site.serve();
    for args in [&["submit", "--at", "02:30", "--", "true"][..], &["list", "--since", "2027-01-05 02:30"]] {
        let ran = run(args);
        assert!(!ran.status.success() && ran.stderr.contains("'Europe/Stokholm'"), "{ran:?}");
    }
    let id = run(&["submit", "--at", "2099-01-05T02:30:00Z", "--", "true"]).ok();
    assert_eq!(run(&["show", id.trim()]).stderr.matches("'Europe/Stokholm'").count(), 1);
    for zone in ["", ":Europe/Stockholm", "CET-1CEST,M3.5.0,M10.5.0/3"] {
        Ran::of(site.command(&["check"]).env("TZ", zone), b"").ok();
    }
}
