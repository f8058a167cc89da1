//! Every request and every field of a job, as each kind of principal. One that is missing here fails the test.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::principals::{Frontend, PRINCIPALS, Service, submit, task};
use crate::docs::{assert_none, captures, read};

on_both_frontends! {
    each_request_is_allowed_to_just_those_who_have_its_right,
    each_field_can_be_given_by_just_those_who_may,
}

/// A letter for each of [`PRINCIPALS`]: admin, shop, rival, worker, reader, monitor, empty and nobody.
/// `y` is allowed, `-` is forbidden, and with `?` the job looks as if it did not exist.
type Verdicts = &'static str;

const ADMINS: Verdicts = "y-------";
const SEES_THE_JOB: Verdicts = "yy??yy??";
const MANAGES_THE_JOB: Verdicts = "yy?????-";
const WORKS: Verdicts = "y--y----";
const READS_ALL: Verdicts = "y----y--";

/// `id` is a cancelled job of the shop, and `lease` holds another of its jobs.
fn requests(id: u64, lease: &Value) -> Vec<(Verdicts, &'static str, Value)> {
    let filter = json!({"name": format!("job-{id}")});
    let schedule = json!({"every": "1d", "command": ["true"]});
    vec![
        ("yyy-----", "submit", json!({"job": task(json!({"delay": "1d"}))})),
        ("yyy-----", "submit", json!({"jobs": [task(json!({}))], "dry_run": true})),
        (ADMINS, "submit", json!({"jobs": [task(json!({})), {"command": ["true"], "queue": "app"}], "dry_run": true})),
        (ADMINS, "submit", json!({"job": task(json!({"queue": "private"}))})),
        (ADMINS, "submit", json!({"job": {"task": 1}})),
        ("yy------", "submit", json!({"job": {"template": "open"}})),
        (ADMINS, "submit", json!({"job": {"template": "closed"}})),
        ("yy?-----", "submit", json!({"job": task(json!({"after_any": [id], "delay": "1d"}))})),
        (SEES_THE_JOB, "show", json!({"id": id})),
        (ADMINS, "show", json!({"id": id, "reveal": true})),
        (SEES_THE_JOB, "wait", json!({"id": id})),
        (SEES_THE_JOB, "logs", json!({"id": id})),
        (SEES_THE_JOB, "list", json!({"filter": filter})),
        (SEES_THE_JOB, "list", json!({"filter": {"search": format!("JOB-{id}"), "ids": [id]}})),
        (SEES_THE_JOB, "count", json!({"filter": {"ids": [id]}})),
        (SEES_THE_JOB, "count", json!({"filter": filter})),
        ("yy??yy?-", "tries", json!({"id": id})),
        // It is answered at once for a job that is final, and so it is for one that does not exist.
        ("yyyyyyyy", "follow", json!({"id": id, "attempt": 1})),
        ("yy??????", "cancel", json!({"ids": [id]})),
        (MANAGES_THE_JOB, "retry", json!({"ids": [id]})),
        (MANAGES_THE_JOB, "retry", json!({"filter": filter_in(&filter, "cancelled")})),
        (MANAGES_THE_JOB, "remove", json!({"ids": [id]})),
        (MANAGES_THE_JOB, "remove", json!({"filter": filter})),
        (MANAGES_THE_JOB, "update", json!({"ids": [id], "set": {"priority": 1}})),
        (ADMINS, "update", json!({"ids": [id], "set": {"queue": "unknown"}})),
        (MANAGES_THE_JOB, "update", json!({"filter": filter, "set": {"priority": 1}})),
        ("yyyyyyy-", "events", json!({})),
        (WORKS, "lease", json!({"queue": "app"})),
        (WORKS, "lease", json!({"queues": ["app"]})),
        (ADMINS, "lease", json!({"queue": "private"})),
        (ADMINS, "lease", json!({"queues": ["app", "private"]})),
        (WORKS, "heartbeat", json!({"lease": lease})),
        (WORKS, "finish", json!({"lease": lease, "outcome": "ok"})),
        (WORKS, "finish_all", json!({"leases": [lease], "outcome": "ok"})),
        (WORKS, "release", json!({"lease": lease})),
        ("y---yy--", "status", json!({})),
        (READS_ALL, "metrics", json!({})),
        (READS_ALL, "failures", json!({})),
        (READS_ALL, "policies", json!({})),
        (READS_ALL, "schedules", json!({})),
        (ADMINS, "pause", json!({"queue": "private"})),
        (ADMINS, "resume", json!({"queue": "app"})),
        (ADMINS, "pause", json!({"tenant": "t"})),
        (ADMINS, "probe", json!({"target": "smtp"})),
        (ADMINS, "forget", json!({"node": "n"})),
        (ADMINS, "put_queue", json!({"queue": "made"})),
        (ADMINS, "delete_queue", json!({"queue": "made"})),
        (ADMINS, "put_schedule", json!({"name": "s", "schedule": schedule})),
        (ADMINS, "run_schedule", json!({"name": "s"})),
        (ADMINS, "skip_schedule", json!({"name": "s"})),
        (ADMINS, "pause_schedule", json!({"name": "s"})),
        (ADMINS, "resume_schedule", json!({"name": "s"})),
        (ADMINS, "delete_schedule", json!({"name": "s"})),
        (ADMINS, "put_secret", json!({"name": "shop-a", "value": "v"})),
        (ADMINS, "secrets", json!({})),
        (ADMINS, "delete_secret", json!({"name": "shop-a"})),
        (ADMINS, "check_config", json!({})),
        (ADMINS, "reload", json!({})),
        (ADMINS, "compact", json!({})),
        (ADMINS, "backup", json!({})),
        (ADMINS, "export", json!({})),
        (ADMINS, "import", json!({"offset": 0, "data": "", "renumber": true})),
    ]
}

fn filter_in(filter: &Value, state: &str) -> Value {
    json!({"name": filter["name"], "state": state})
}

fn verdict(request: &Value, reply: &Value) -> char {
    let has_found_none = reply["count"] == 0 || reply["jobs"] == json!([]);
    match reply["error"]["code"].as_str() {
        Some("forbidden" | "unauthorized") => '-',
        Some("unknown_job" | "unknown_lease") => '?',
        Some("bad_request") => panic!("{request} is no fair try: {reply}"),
        None if request["leases"].is_array() && reply["unknown"] == request["leases"] => '?',
        None if has_found_none && request["filter"].is_object() => '?',
        _ => 'y',
    }
}

/// Tries a request as each principal, and describes the verdicts that are not as expected.
fn try_as_all(
    service: &Service,
    frontend: Frontend,
    expected: Verdicts,
    mut make: impl FnMut() -> Value,
) -> Vec<String> {
    let mut faults = Vec::new();
    for (name, expected) in PRINCIPALS.into_iter().zip(expected.chars()) {
        // On the network, whoever has no role does not get in at all.
        let expected = if name == "nobody" && frontend == Frontend::Api { '-' } else { expected };
        let request = make();
        let reply = service.client(name).ask(request.clone());
        if verdict(&request, &reply) != expected {
            faults.push(format!("{name} should get '{expected}' for {request}, but got {reply}"));
        }
    }
    faults
}

fn each_request_is_allowed_to_just_those_who_have_its_right(frontend: Frontend) {
    let table = requests(0, &Value::Null);
    let classed: BTreeSet<_> = table.iter().map(|(_, name, _)| name.to_string()).collect();
    assert_eq!(classed, captures(r#"\) = "(\w+)","#, &read("src/protocol/request.rs")).into_iter().collect());

    let service = Service::start(frontend);
    let mut admin = service.client("admin");
    let mut shop = service.client("shop");
    let mut faults = Vec::new();
    for (row, (expected, name, fields)) in table.iter().enumerate() {
        faults.extend(try_as_all(&service, frontend, expected, || {
            let mut id = 0;
            let mut lease = Value::Null;
            if fields.get("lease").or(fields.get("leases")).is_some() {
                shop.submit(task(json!({})));
                lease = admin.ok(json!({"request": "lease", "queue": "app"}))["leases"][0]["lease"].take();
            } else if *fields != requests(1, &lease)[row].2 {
                id = shop.submit(task(json!({"delay": "1d"})));
                shop.ok(json!({"request": "update", "ids": [id], "set": {"name": format!("job-{id}")}}));
                shop.ok(json!({"request": "cancel", "ids": [id]}));
            }
            let mut request = requests(id, &lease).swap_remove(row).2;
            request["request"] = (*name).into();
            request
        }));
    }
    assert_none(faults);
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    /// For every role that may submit to the queue.
    Open,
    /// For those too, and for whoever may submit a template.
    OpenBesideTemplates,
    /// For the shop, whose role has a grant that its rival's lacks.
    Granted,
    Admins,
    /// It makes the job one of a template, which has a class of its own.
    Template,
}

fn fields() -> Vec<(Class, &'static str, Value)> {
    use Class::*;
    let call = |keys: Value| {
        let mut http = keys;
        http["url"] = "http://127.0.0.1/".into();
        http
    };
    vec![
        (Admins, "command", json!(["true"])),
        (Admins, "shell", json!("true")),
        (Admins, "cwd", json!("/")),
        (Admins, "env", json!({"A": {"secret": "shop-a"}})),
        (Admins, "stdin", json!("")),
        (Admins, "umask", json!("077")),
        (Admins, "nice", json!(1)),
        (Admins, "memory", json!("1GiB")),
        (Admins, "cpu", json!(1)),
        (Admins, "kill_after", json!(1)),
        (Admins, "env_file", json!("/dev/null")),
        (Admins, "node", json!("n")),
        (Admins, "on_failure", json!("open")),
        (Admins, "on_success", json!("open")),
        (Admins, "schedule", json!("s")),
        (Admins, "edited_from", json!("0")),
        (Template, "template", json!("open")),
        (Template, "params", json!({})),
        (Open, "task", json!(2)),
        (Open, "http", call(json!({"headers": {"Authorization": "own"}}))),
        (Granted, "http", call(json!({"headers": {"Authorization": {"secret": "shop-a"}}}))),
        (Granted, "http", call(json!({"sign": "shop-b"}))),
        (Admins, "http", call(json!({"headers": {"Authorization": {"secret": "bank"}}}))),
        (Admins, "http", call(json!({"sign": "bank"}))),
        (Open, "queue", json!("app")),
        (Admins, "queue", json!("private")),
        (Open, "policy", json!("quick")),
        (Open, "retry", json!({"backoff": "linear", "sleep": 1})),
        (Admins, "retry", json!({"backoff": "script"})),
        (Granted, "target", json!("smtp")),
        (Admins, "target", json!("db")),
        (Open, "priority", json!(1)),
        (Open, "timeout", json!(1)),
        (Open, "tenant", json!("t")),
        (Open, "unique_until", json!("started")),
        (Open, "unique_for", json!(1)),
        (Open, "on_duplicate", json!("replace")),
        (Open, "order", json!("o")),
        (Open, "after", json!([])),
        (Open, "after_any", json!([])),
        (OpenBesideTemplates, "name", json!("n")),
        (OpenBesideTemplates, "meta", json!({"a": 1})),
        (OpenBesideTemplates, "delay", json!("1d")),
        (OpenBesideTemplates, "at", json!("2100-01-01T00:00:00Z")),
        (OpenBesideTemplates, "unique", json!("u")),
    ]
}

fn each_field_can_be_given_by_just_those_who_may(frontend: Frontend) {
    let unknown = serde_json::from_value::<retryd::JobSpec>(json!({"?": 1})).unwrap_err().to_string();
    let classed: BTreeSet<_> = fields().iter().map(|(_, key, _)| key.to_string()).collect();
    assert_eq!(classed, captures(r"`(\w+)`", &unknown).into_iter().collect());

    let service = Service::start(frontend);
    let mut admin = service.client("admin");
    let mut shop = service.client("shop");
    admin.ok(json!({"request": "pause", "queue": "app"}));
    let mut faults = Vec::new();
    for (class, key, value) in fields().into_iter().filter(|(class, ..)| *class != Class::Template) {
        let (in_job, in_update) = match class {
            Class::Open | Class::OpenBesideTemplates => ("yyy-----", MANAGES_THE_JOB),
            Class::Granted => ("yy------", MANAGES_THE_JOB),
            Class::Admins | Class::Template => (ADMINS, ADMINS),
        };
        let job = if key == "http" { json!({"queue": "app", key: value}) } else { task(json!({key: value})) };
        let dry_run = |job: &Value| json!({"request": "submit", "job": job, "dry_run": true});
        faults.extend(try_as_all(&service, frontend, in_job, || dry_run(&job)));

        let beside_template = if class == Class::OpenBesideTemplates { "yy------" } else { ADMINS };
        faults.extend(try_as_all(&service, frontend, beside_template, || {
            dry_run(&json!({"template": "open", key: value}))
        }));

        // No update can set these, whoever asks.
        if ["unique", "order", "after", "after_any", "schedule", "edited_from"].contains(&key) {
            continue;
        }
        let plain =
            if key == "http" { json!({"queue": "app", "http": {"url": "http://127.0.0.1/"}}) } else { task(json!({})) };
        for (name, expected) in PRINCIPALS.into_iter().zip(in_update.chars()) {
            let id = shop.submit(plain.clone());
            let before = admin.show(id);
            let request = json!({"request": "update", "ids": [id], "set": {key: value}});
            let reply = service.client(name).ask(request.clone());
            let is_right = match expected {
                'y' => verdict(&request, &reply) == 'y',
                _ if name == "shop" => verdict(&request, &reply) == '-' && admin.show(id) == before,
                _ => reply["ok"] == false && admin.show(id) == before,
            };
            faults
                .extend((!is_right).then(|| format!("{name} should get '{expected}' for {request}, but got {reply}")));
        }
    }
    shop.refused(submit(task(json!({"params": {}}))), "forbidden");
    let id = shop.submit(task(json!({})));
    assert_eq!(shop.ask(json!({"request": "update", "ids": [id], "set": {"template": "open"}}))["ok"], false);
    assert_none(faults);
}
