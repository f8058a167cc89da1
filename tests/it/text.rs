//! What a job holds or prints is data: it steers no terminal, forges no line, and splits no argument.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{Daemon, Ran, Site, until};

/// Clears the screen in two ways, sets the title, turns the text round, and starts lines of its own.
const HOSTILE: &str = "<\x1b[2J\u{9b}2J\x1b]0;title\x07\x08\x7f\u{202e}\u{2028}\rFORGED\nFORGED\u{85}FORGED\"\\>";

/// In a pipe the command would drop every escape sequence with its own colours, and so hide a leak.
fn in_colour(site: &Site, args: &[&str]) -> Command {
    let mut command = site.command(args);
    command.env("CLICOLOR_FORCE", "1");
    command
}

fn steers(text: &str) -> bool {
    text.contains("\nFORGED")
        || text.contains(|c: char| c != '\n' && (c.is_control() || "\u{202e}\u{2028}".contains(c)))
}

/// The text must have been printed, and escaped.
#[track_caller]
fn assert_harmless(what: &str, printed: &str) {
    let plain = regex::Regex::new("\x1b\\[[0-9;]*m").unwrap().replace_all(printed, "");
    assert!(plain.contains("[2J"), "{what} does not show the text: {printed:?}");
    assert!(!steers(&plain), "{what}: {printed:?}");
}

#[track_caller]
fn assert_prints_harmlessly(site: &Site, args: &[&str]) {
    let ran = Ran::of(&mut in_colour(site, args), b"");
    assert_harmless(&args.join(" "), &[ran.stdout, ran.stderr].concat());
}

fn serve(site: &Site) -> Daemon {
    site.serve_with(site.command(&["serve"]).env("RETRYD_LOG", "retryd=debug"))
}

/// Every line of the log is the daemon's own.
#[track_caller]
fn assert_log_is_harmless(site: &Site, daemon: Daemon) {
    daemon.stop();
    let log = site.read("log");
    assert!(!steers(&log), "{log:?}");
    assert!(log.lines().all(|line| line.split(' ').next().unwrap().parse::<retryd::Timestamp>().is_ok()), "{log}");
}

#[test]
fn a_command_and_its_output_steer_nothing() {
    let site = Site::new("");
    let daemon = serve(&site);
    site.write(&format!("{HOSTILE}/file"), "");
    let command =
        json!(["sh", "-c", r#"printf %s "$1" >&2; printf %s "$2" >&2; exit 1"#, "sh", HOSTILE, "\x1b[2J\x08[2J"]);
    let mut job = json!({"command": command, "cwd": site.path(HOSTILE), "env": {HOSTILE: "v"}});
    job["retry"] = json!({"sleep": 0, "max_attempts": 2});
    let nameless = site.link().submit(job.clone());
    for key in ["name", "target", "unique", "order"] {
        job[key] = HOSTILE.into();
    }
    let named = site.link().submit(job);
    let missing = site.link().submit(json!({"command": [HOSTILE, {"base64": "m/8="}]}));
    for id in [nameless, named, missing].map(|id| id.to_string()) {
        for args in [["wait", &id].as_slice(), &["wait", "--json", &id], &["show", &id], &["show", "--json", &id]] {
            assert_prints_harmlessly(&site, args);
        }
    }
    for args in [["list"].as_slice(), &["list", "--json"], &["logs", "--json", "1"]] {
        assert_prints_harmlessly(&site, args);
    }
    assert_eq!(site.run(&["list"]).ok().lines().count(), 4);
    assert_eq!(site.run(&["show", "--json", "2"]).json()["name"], HOSTILE, "JSON escapes the text, and loses none");
    assert_eq!(site.run(&["logs", "1"]).stderr, format!("{HOSTILE}\x1b[2J\x08[2J"), "logs alone is byte for byte");
    assert_log_is_harmless(&site, daemon);
}

#[test]
fn a_task_and_its_target_steer_nothing() {
    let site = Site::new("policy.default = { sleep = 0, max_attempts = 99 }");
    let daemon = serve(&site);
    let mut link = site.link();
    link.submit_all((0..5).map(|_| json!({"task": {HOSTILE: HOSTILE}, "target": HOSTILE})));
    for _ in 0..20 {
        let lease = link.ok(json!({"request": "lease", "queue": "default", "wait": 60}))["leases"][0]["lease"].take();
        let finish = |outcome: &str| json!({"request": "finish", "lease": lease, "outcome": outcome, "message": HOSTILE, "result": [HOSTILE]});
        link.refused(finish(&format!("error:{HOSTILE}")), "bad_request");
        link.ok(finish("error:Down"));
    }
    assert_eq!(link.status()["targets"][0]["state"], "holding");
    for command in [["list"].as_slice(), &["show", "1"], &["status"], &["metrics"]] {
        assert_prints_harmlessly(&site, command);
        assert_prints_harmlessly(&site, &[command, &["--json"]].concat());
    }
    assert_log_is_harmless(&site, daemon);
    assert_harmless("the log", &site.read("log"));
}

#[test]
fn events_steer_nothing() {
    let site = Site::new("");
    let _daemon = site.serve();
    for args in [["events"].as_slice(), &["events", "--json"]] {
        let mut events = Daemon(in_colour(&site, args).stdout(Stdio::piped()).spawn().unwrap());
        let stdout = BufReader::new(events.0.stdout.take().unwrap());
        let reader = std::thread::spawn(|| stdout.split(b'\n').take(3).map(Result::unwrap).collect::<Vec<_>>());
        // Only what happens after it has connected is told.
        until("three lines have come", || {
            site.link().submit(json!({"task": 0, "name": HOSTILE}));
            reader.is_finished()
        });
        assert_harmless("events", std::str::from_utf8(&reader.join().unwrap().join(&b'\n')).unwrap());
    }
}

#[test]
fn a_refusal_does_not_echo_what_steers() {
    let site = Site::new("");
    let _daemon = site.serve();
    site.write("jobs", json!({"task": 0, HOSTILE: 1}).to_string());
    site.write("export", json!({HOSTILE: 1}).to_string());
    site.write("bad.toml", r#"queue."\u001b[2J\nFORGED".policy = "x""#);
    for args in [
        ["submit", "--queue", HOSTILE, "--", "true"].as_slice(),
        &["submit", "--from", "jobs"],
        &["import", "export"],
        &["probe", HOSTILE],
        &["forget", HOSTILE],
        &["check", "--config", "bad.toml"],
    ] {
        assert_prints_harmlessly(&site, args);
    }
}

#[test]
fn a_value_never_becomes_a_second_argument() {
    let value = format!("a b\t'c' \"d\" $(touch ran) `touch ran`; * {{}} {{id}} {{text}} {HOSTILE}");
    let site = Site::new(
        r#"
        template.say = { command = ["printf", "[%s]", "{text}"], params = { text = "(?s).*" } }
        template.alert = { command = ["printf", "[%s]", "{name}", "{output}"] }
        "#,
    );
    let _daemon = site.serve();
    let printed = |id: u64| {
        assert_eq!(site.wait(id)["state"], "succeeded");
        site.run(&["logs", &id.to_string()]).ok()
    };
    let each = |args: &[&str]| {
        let ran = Ran::of(site.command(&["submit", "--each", "-0"]).args(args), value.as_bytes());
        ran.ok().trim().parse().unwrap()
    };
    for id in [
        site.submit(&["--", "printf", "[%s]", &value]),
        site.submit(&["--template", "say", &format!("text={value}")]),
        each(&["--", "printf", "[%s]", "{}"]),
        each(&["--", "printf", "[%s]"]),
        each(&["--shell", r#"printf '[%s]' "$@""#]),
        each(&["--template", "say", "text={}"]),
    ] {
        assert_eq!(printed(id), format!("[{value}]"), "job {id}");
    }
    let command = json!(["sh", "-c", r#"printf %s "$0"; exit 127"#, value]);
    let failed = site.link().submit(json!({"command": command, "name": value, "on_failure": "alert"}));
    site.wait(failed);
    assert_eq!(printed(failed + 1), format!("[{value}][{value}]"));
    assert!(!site.path("ran").exists());
}
