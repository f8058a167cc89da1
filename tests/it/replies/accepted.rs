//! Whatever passes `submit` can be listed, shown, exported, imported and sent to another node.

use std::io::{BufRead, Write};

use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;

use crate::support::{Link, Site};

fn nested(open: &str, inner: &str, close: &str, levels: usize) -> String {
    format!("{}{inner}{}", open.repeat(levels), close.repeat(levels))
}

/// JSON text. No `Value` could hold all of these.
fn any_json() -> impl Strategy<Value = String> {
    let leaves = ["1", "null", "1e999", "-0.0", "12345678901234567890123", r#""\ud800""#, r#""\u0000[\"""#, "{}"];
    let levels = select(&[0, 1, 50, 98, 99, 100, 101, 120, 124, 126, 127, 128, 5000][..]);
    (select(leaves.to_vec()), levels, 0..3).prop_map(|(leaf, levels, shape)| match shape {
        0 => nested("[", leaf, "]", levels),
        1 => nested("{\"a\":", leaf, "}", levels),
        _ => format!("[1e999,{}]", nested("[", leaf, "]", levels)),
    })
}

fn any_text() -> impl Strategy<Value = String> {
    let pieces = ["a", "\0", "\u{1}", "\u{1}0", "\n", "\u{1b}[2J", "'", "\"", "\\", "%", "é", "\u{1f980}", "{}", " "];
    let repeats = select(&[1, 1, 1, 50, 250][..]);
    (prop::collection::vec(select(pieces.to_vec()), 1..4), repeats)
        .prop_map(|(pieces, repeats)| json!(pieces.concat().repeat(repeats)).to_string())
}

fn any_duration() -> impl Strategy<Value = &'static str> {
    select(&["1", "0.000001", "0.0015", "\"36500d\"", "3155760000", "1e18"][..])
}

/// Calls and commands are delayed, so that none is ever made.
fn any_operation() -> impl Strategy<Value = String> {
    prop_oneof![
        3 => any_json().prop_map(|task| format!(r#""task":{task}"#)),
        1 => (any_text(), any_text()).prop_map(|(argument, stdin)| {
            format!(r#""command":[{{"base64":"/w=="}},{argument}],"stdin":{stdin},"delay":"1d""#)
        }),
        1 => any_json().prop_map(|body| format!(r#""http":{{"url":"http://127.0.0.1:1","body":{body}}},"delay":"1d""#)),
    ]
}

fn any_field() -> impl Strategy<Value = String> {
    let times = ["0001-01-01T00:00:00Z", "1969-12-31T23:59:59.999999Z", "2126-01-01T00:00:00Z", "9999-12-30T00:00:00Z"];
    prop_oneof![
        (select(&["name", "target", "unique", "order"][..]), any_text())
            .prop_map(|(key, text)| format!(r#""{key}":{text}"#)),
        (select(&["delay", "timeout"][..]), any_duration()).prop_map(|(key, span)| format!(r#""{key}":{span}"#)),
        select(times.to_vec()).prop_map(|time| format!(r#""at":"{time}""#)),
        select(&[i32::MIN, i32::MAX][..]).prop_map(|priority| format!(r#""priority":{priority}"#)),
        any_json().prop_map(|json| format!(r#""retry":{{"backoff":"own.wait","args":{{"a":{json}}}}}"#)),
        any_duration().prop_map(|span| format!(r#""retry":{{"initial_wait":{span},"max_total_wait":"36500d"}}"#)),
    ]
}

/// Sends a line, and gives the reply unparsed.
fn ask(link: &mut Link, line: &str) -> String {
    link.0.get_mut().write_all(format!("{line}\n").as_bytes()).unwrap();
    let mut reply = String::new();
    link.0.read_line(&mut reply).unwrap();
    reply
}

/// A custom backoff takes any `args`.
pub fn add_script(site: &Site) {
    site.write("own.rhai", "fn wait(n) { 1.0 }");
}

/// Submits the same odd jobs on every run, and checks that each one that is accepted can be read back.
pub fn submit_odd_jobs(site: &Site) -> usize {
    let jobs = (any_operation(), prop::collection::vec(any_field(), 0..3));
    let mut runner = TestRunner::deterministic();
    let mut link = site.link();
    let mut accepted = 0;
    for _ in 0..600 {
        let (operation, fields) = jobs.new_tree(&mut runner).unwrap().current();
        let job = [vec![operation], fields].concat().join(",");
        let reply = ask(&mut link, &format!(r#"{{"request":"submit","job":{{{job}}}}}"#));
        assert!(reply.starts_with("{\"ok\":"), "{reply}");
        if reply.contains("\"duplicate\":false") {
            accepted += 1;
            let shown = ask(&mut link, &json!({"request": "show", "id": accepted}).to_string());
            // Numbers and halves of surrogate pairs are the submitter's own business, but nesting is not.
            let error = serde_json::from_str::<serde_json::Value>(&shown.replace("1e999", "1")).err();
            assert!(error.is_none_or(|error| !error.to_string().contains("recursion")), "{job}");
            assert!(shown.starts_with("{\"ok\":true"), "{job}: {shown}");
        }
    }
    assert!(accepted > 150, "only {accepted} were accepted");
    assert!(ask(&mut link, r#"{"request":"lease","queue":"default","max":5}"#).contains("\"lease\":"));
    assert_eq!(site.run(&["list", "--all", "--json"]).ok().lines().count(), accepted);
    assert!(site.run(&["list", "--all"]).ok().lines().count() > accepted);
    accepted
}

#[test]
fn whatever_is_accepted_can_be_listed_shown_exported_and_imported() {
    let [first, second] = [Site::new(""), Site::new("")];
    add_script(&first);
    let daemon = first.serve();
    let accepted = submit_odd_jobs(&first);
    for id in (1..=accepted).step_by(7) {
        first.run(&["show", &id.to_string()]).ok();
    }
    daemon.kill();
    let _daemons = [first.serve(), second.serve()];
    let export = first.path("export");
    first.run(&["export", export.to_str().unwrap()]).ok();
    second.run(&["import", export.to_str().unwrap()]).ok();
    assert_eq!(second.run(&["list", "--all", "--json"]).ok().lines().count(), accepted);
}

#[test]
fn tasks_results_and_args_share_one_limit_on_nesting() {
    let site = Site::new("");
    add_script(&site);
    let _daemon = site.serve();
    let mut link = site.link();
    link.submit(json!({"task": 1}));
    let lease = link.ok(json!({"request": "lease", "queue": "default"}))["leases"][0]["lease"].take();
    let requests = [
        r#"{"request":"submit","job":{"task":[@]}}"#.to_owned(),
        r#"{"request":"submit","job":{"task":1,"retry":{"backoff":"own.wait","args":{"a":@}}}}"#.to_owned(),
        format!(r#"{{"request":"finish","lease":{lease},"outcome":"ok","result":[@]}}"#),
    ];
    for request in requests {
        for levels in [100, 124, 5000] {
            let reply = ask(&mut link, &request.replace('@', &nested("[", "1", "]", levels)));
            assert!(reply.contains("\"limit\"") && reply.contains("limited to 100 levels"), "{reply}");
        }
        let reply = ask(&mut link, &request.replace('@', &nested("[", "1", "]", 99)));
        assert!(reply.starts_with("{\"ok\":true"), "{reply}");
    }
    let deep = format!(r#"{{"request":"submit","job":{{"task":[1e999,{}]}}}}"#, nested("[", "", "]", 5000));
    assert!(ask(&mut link, &deep).contains("limited to 100 levels"));
}
