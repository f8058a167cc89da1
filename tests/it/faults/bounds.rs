//! Each limit, just under and far over, with the daemon's memory capped.

use std::io::Write;

use serde_json::{Value, json};

use super::machine::capped;
use super::{assert_serves, shell, submit, with};
use crate::support::{Link, Site, millis, outcomes};

const MIB: usize = 1 << 20;

fn call(link: &mut Link, line: &str) -> Value {
    link.0.get_mut().write_all(format!("{line}\n").as_bytes()).unwrap();
    link.read()
}

/// How many bytes of a job's stdout are kept, and how many are cut.
fn kept(link: &mut Link, id: u64) -> (usize, u64) {
    let mut kept = 0;
    let mut cut = 0;
    let mut offset = json!(0);
    loop {
        let mut piece = link.ok(json!({"request": "logs", "id": id, "offset": offset}));
        let len = piece["data"].as_str().unwrap().len();
        kept += len;
        cut += piece["cut"].as_u64().unwrap();
        offset = piece["offset"].take();
        if len == 0 {
            return (kept, cut);
        }
    }
}

fn prints(site: &Site, bytes: usize) -> Value {
    shell(site, &format!("yes 123456789012345678901234567890 | head -c {bytes}"))
}

#[test]
fn a_request_line() {
    let site = Site::new("");
    let _daemon = capped(&site);
    let mut link = site.link();
    let status = r#"{"request":"status"}"#;
    let padded = |len: usize| status.to_owned() + " ".repeat(len - status.len()).as_str();
    assert_eq!(call(&mut link, &padded(8 * MIB))["ok"], true);
    for len in [8 * MIB + 1, 40 * MIB] {
        assert_eq!(
            call(&mut link, &padded(len))["error"]["message"],
            "a request line is limited to 8 MiB; send fewer jobs at a time, such as 1,000"
        );
    }
    link.status();
}

/// A job of two bytes in a line takes hundreds in memory.
#[test]
fn a_line_full_of_empty_jobs() {
    let site = Site::new("");
    let _daemon = capped(&site);
    let line = format!(r#"{{"request":"submit","jobs":[{}{{}}]}}"#, "{},".repeat(MIB));
    assert_eq!(call(&mut site.link(), &line)["error"]["message"], "jobs: one request is limited to 100000 jobs");
    assert_serves(&site);
}

#[test]
fn a_body_stdin_or_task() {
    let site = Site::new("");
    let _daemon = capped(&site);
    let mut link = site.link();
    // A task's quotes count.
    let jobs = |len: usize| {
        [
            json!({"http": {"url": "http://127.0.0.1:1/", "body": "x".repeat(len)}}),
            json!({"command": ["cat"], "stdin": "x".repeat(len)}),
            json!({"task": "x".repeat(len - 2)}),
        ]
        .map(|job| with(job, json!({"delay": "1d"})))
    };
    assert_eq!(link.submit_all(jobs(MIB)).len(), 3);
    for job in [MIB + 1, 4 * MIB].into_iter().flat_map(jobs) {
        assert!(link.refused(submit(job), "limit").contains("1 MiB"));
    }
}

#[test]
fn a_duration_and_a_computed_wait() {
    let site = Site::new("");
    let _daemon = capped(&site);
    let mut link = site.link();
    link.submit(json!({"task": 1, "delay": "36500d", "timeout": "36500d", "retry": {"max_total_wait": "36500d"}}));
    for delay in [json!("36600d"), json!("99999999999999999999d"), json!(1e300), json!(u64::MAX)] {
        let reply = link.try_call(&submit(json!({"task": 1, "delay": delay}))).unwrap();
        assert!(reply["error"]["message"].as_str().is_some_and(|message| message.contains("100 years")), "{reply}");
    }
    let retry = json!({"backoff": "exponential", "sleep": "36500d", "args": {"base": 1e9}});
    let id = link.submit(json!({"command": ["false"], "retry": retry}));
    let job = site.when(id, |job| outcomes(job) == ["exit:1"]);
    let days = (millis(&job["next_at"]) - millis(&job["submitted_at"])) / 86_400_000;
    assert!((36_500..=36_525).contains(&days), "{job}");
}

#[test]
fn jobs_that_are_unfinished_or_failed() {
    let site = Site::new("limits.jobs = 100");
    let _daemon = capped(&site);
    let mut link = site.link();
    let failed = link.submit(json!({"command": ["false"], "retry": {"max_attempts": 1}}));
    link.wait(failed);
    let tasks = |count| json!({"request": "submit", "jobs": vec![json!({"task": 1}); count]});
    for count in [100, 10_000] {
        assert!(link.refused(tasks(count), "limit").contains("limits.jobs"));
    }
    link.ok(tasks(99));
    link.refused(tasks(1), "limit");
    link.ok(json!({"request": "remove", "ids": [failed]}));
    link.ok(tasks(1));
}

#[test]
fn the_output_of_an_attempt() {
    let site = Site::new("");
    let _daemon = capped(&site);
    let mut link = site.link();
    for len in [8 * MIB, 64 * MIB] {
        let id = link.submit(prints(&site, len));
        link.wait(id);
        assert_eq!(kept(&mut link, id), (8 * MIB, (len - 8 * MIB) as u64));
    }
}

#[test]
fn all_output() {
    let site = Site::new("limits.total_output = '1MiB'");
    let _daemon = capped(&site);
    let mut link = site.link();
    let mut run = |job| {
        let id = link.submit(job);
        link.wait(id);
        id
    };
    let failing = with(shell(&site, "yes | head -c 250000; false"), json!({"retry": {"max_attempts": 1}}));
    let mut ids = vec![run(failing)];
    let mut kept_after = |more: usize| {
        ids.extend((0..more).map(|_| run(prints(&site, 250_000))));
        ids.iter().copied().filter(|id| kept(&mut site.link(), *id).0 > 0).collect::<Vec<_>>()
    };
    assert_eq!(kept_after(3), [1, 2, 3, 4]);
    assert_eq!(kept_after(16), [1, 18, 19, 20]);
    assert_eq!(site.streams_stored(), 4);
}

#[test]
fn a_history_and_its_files() {
    let site = Site::new("");
    let _daemon = capped(&site);
    let mut link = site.link();
    let job =
        |attempts| with(shell(&site, "echo no; exit 1"), json!({"retry": {"sleep": "1ms", "max_attempts": attempts}}));
    for (id, last) in link.submit_all([job(100), job(150)]).into_iter().zip([100, 150]) {
        let job = link.wait(id);
        let numbers = job["attempts"].as_array().unwrap().iter().map(|attempt| attempt["n"].as_u64().unwrap());
        assert!(numbers.eq((1..=10).chain(last - 89..=last)), "{job}");
    }
    assert_eq!(site.streams_stored(), 200);
}

#[test]
fn a_config_or_script_file() {
    let site = Site::new("");
    let _daemon = capped(&site);
    let mut link = site.link();
    let padded = |text: &str, len: usize| text.to_owned() + " ".repeat(len - text.len()).as_str();
    let job = |file: &str| submit(json!({"task": 1, "retry": {"backoff": format!("{file}.wait")}}));
    site.write("retryd.toml", padded("", MIB));
    link.ok(json!({"request": "reload"}));
    site.write("under.rhai", padded("fn wait(n) { n }", MIB));
    link.ok(job("under"));
    for len in [MIB as u64 + 1, 1 << 30] {
        for name in ["retryd.toml", "over.rhai"] {
            std::fs::File::create(site.path(name)).unwrap().set_len(len).unwrap();
        }
        assert!(link.refused(json!({"request": "reload"}), "bad_config").contains("1 MiB"));
        assert!(link.refused(job("over"), "unknown_backoff").contains("1 MiB"));
    }
}

#[test]
fn a_call_of_a_script() {
    let site = Site::new("");
    let _daemon = capped(&site);
    let mut link = site.link();
    let bodies =
        ["for i in 0..1000 { n += 0 }", "loop {}", "let s = \"x\"; loop { s += s }", "let a = [1]; loop { a += a }"];
    for (body, n) in bodies.into_iter().zip(0..) {
        // Only a real failure reaches the body, so that the script loads.
        site.write(&format!("s{n}.rhai"), format!("fn wait(n) {{ if this.outcome == \"exit:42\" {{ {body} }} 3600 }}"));
        let id = link.submit(with(shell(&site, "exit 42"), json!({"retry": {"backoff": format!("s{n}.wait")}})));
        let job = site.when(id, |job| job["attempts"][0]["outcome"] == "exit:42");
        assert_eq!(job["attempts"][0]["note"].is_string(), n > 0, "{job}");
    }
}
