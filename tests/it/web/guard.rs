//! Who is let in, and what they can reach.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{Dashboard, api_path, bearer};
use crate::support::{Daemon, PATIENCE, Site, until};

const CANCEL: &str = r#"{"ids":[1]}"#;

/// Job 1 waits, for as long as nobody cancels it.
fn scene(args: &[&str]) -> (Dashboard, Daemon, Site) {
    let site = Site::new("");
    let daemon = site.serve();
    site.link().submit(json!({"task": 1, "name": "confidential"}));
    (Dashboard::start(&site, args), daemon, site)
}

#[track_caller]
fn assert_unchanged(site: &Site) {
    let status = site.link().status();
    assert_eq!((&status["counts"]["waiting"], &status["queues"][0]["paused"]), (&json!(1), &json!(false)));
    site.link().refused(json!({"request": "show", "id": 2}), "unknown_job");
}

#[test]
fn nothing_is_told_or_changed_without_the_token() {
    let (web, _daemon, site) = scene(&[]);
    let token = &web.token;
    let wrong = [
        "Accept: */*".to_owned(),
        bearer(""),
        bearer(&token[1..]),
        bearer(&format!("{token}0")),
        format!("Authorization: Basic {token}"),
        format!("Cookie: token={token}"),
    ];
    let in_query = format!("GET /api/list?token={token}");
    for header in &wrong {
        for line in ["GET /", "GET /?token=0", "GET /api/list", "GET /api/history", "GET /metrics", &in_query] {
            let answer = web.send(line, &[header], "");
            assert!(answer.status == 401 && !answer.body.contains("confidential"), "{line} {header}: {answer:?}");
        }
        assert_eq!(web.send("POST /api/cancel", &[header], CANCEL).status, 401);
    }
    assert_unchanged(&site);
    assert_eq!(web.read("list", json!({}))["jobs"][0]["name"], "confidential");
}

#[test]
fn a_foreign_host_or_origin_is_refused_even_with_the_token() {
    let (web, _daemon, site) = scene(&["--allow-host", "jobs.example"]);
    let token = bearer(&web.token);
    let foreign = [
        "Host: other.example",
        "Host: localhost.other.example",
        "Host: 192.0.2.1",
        "Host: localhost\r\nHost: other.example",
        "Origin: http://other.example",
        "Origin: http://127.0.0.1:1",
        "Origin: http://jobs.example",
        "Origin: null",
    ];
    for header in foreign {
        for line in [&format!("GET /?token={}", web.token), "GET /api/list", "GET /metrics", "POST /api/cancel"] {
            assert_eq!(web.send(line, &[&token, header], CANCEL).status, 403, "{line} {header}");
        }
    }
    assert_eq!(web.raw(format!("GET /api/list HTTP/1.0\r\n{token}\r\n\r\n").as_bytes()).status, 403);
    assert_unchanged(&site);
    for [host, origin] in [
        ["Host: localhost:9000", "Origin: http://localhost:9000"],
        ["Host: jobs.example", "Origin: https://jobs.example"],
    ] {
        assert_eq!(web.send("POST /api/cancel", &[&token, host, origin], CANCEL).status, 200, "{host}");
    }
    assert_eq!(site.show(1)["state"], "cancelled");
}

#[test]
fn a_get_changes_nothing() {
    let (web, _daemon, site) = scene(&[]);
    let job = json!({"ids": [1]});
    let queue = json!({"queue": "default"});
    let changes = [("cancel", &job), ("retry", &job), ("remove", &job), ("pause", &queue), ("resume", &queue)];
    for (name, fields) in changes.into_iter().chain([("probe", &json!({"target": "db"}))]) {
        for method in ["GET", "HEAD", "OPTIONS"] {
            let line = format!("{method} {}", api_path(name, fields));
            assert_eq!(web.send(&line, &[&bearer(&web.token)], &fields.to_string()).status, 405, "{line}");
        }
    }
    assert_eq!(web.get(&api_path("list", &json!({"request": "cancel", "filter": queue}))).status, 400);
    assert_unchanged(&site);
}

#[test]
fn no_job_can_be_submitted() {
    let (web, _daemon, site) = scene(&[]);
    for name in ["submit", "SUBMIT", "retry/../submit", "import", "export", "backup", "lease", "finish", "reload"] {
        assert_eq!(web.post(name, &json!({"job": {"task": 2}})).status, 404, "{name}");
    }
    let submit = json!({"request": "submit", "job": {"task": 2}});
    for body in [submit.to_string(), format!("{CANCEL}\n{submit}")] {
        assert_eq!(web.send("POST /api/retry", &[&bearer(&web.token)], &body).status, 400, "{body}");
    }
    assert_unchanged(&site);
}

#[test]
fn the_metrics_token_opens_nothing_else_and_outlives_a_restart() {
    let args = ["--metrics-token-file", "scrape"];
    let (first, _daemon, site) = scene(&args);
    let token = site.read("scrape").trim().to_owned();
    assert_eq!(site.path("scrape").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    first.process.stop();
    let web = Dashboard::start(&site, &args);
    assert!(web.patiently("/metrics", &token).body.contains(r#"retryd_jobs{queue="default",state="waiting"} 1"#));
    for line in ["GET /api/list", "GET /api/history", "GET /api/status", "POST /api/cancel"] {
        assert_eq!(web.send(line, &[&bearer(&token)], CANCEL).status, 403, "{line}");
    }
    assert_eq!(web.send(&format!("GET /?token={token}"), &[], "").status, 401);
    assert_eq!(web.send("GET /api/list", &[&bearer(&first.token)], "").status, 401, "a link ends with its process");
    assert_unchanged(&site);
}

#[test]
fn a_weak_metrics_token_or_a_taken_port_stops_the_start() {
    let site = Site::new("");
    site.write("scrape", "\n");
    assert!(site.run(&["web", "--listen", "0", "--metrics-token-file", "scrape"]).fails(1).contains("at least 16"));
    let web = Dashboard::start(&site, &[]);
    assert!(site.run(&["web", "--listen", &web.address]).fails(1).contains("--listen"));
}

#[test]
fn with_a_link_file_no_token_is_printed_or_logged() {
    let (web, _daemon, site) = scene(&["--link-file", "link", "--metrics-token-file", "scrape"]);
    assert!(web.address.starts_with("127.0.0.1:"));
    assert_eq!(site.path("link").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(web.send(&format!("GET /?token={}", web.token), &[], "").status, 200);
    assert_eq!(web.raw(format!("GET /?token={} HTTP/9\r\n\r\n", web.token).as_bytes()).status, 400);
    until("the broken request is logged", || site.read("web.log").contains("a connection failed"));
    let said = site.read("web.out") + site.read("web.log").as_str();
    assert!(!said.contains(&web.token) && !said.contains(site.read("scrape").trim()), "{said}");
}

#[test]
fn every_answer_has_the_strict_policy_and_no_cookie() {
    let site = Site::new("");
    let web = Dashboard::start(&site, &[]);
    for path in [&format!("/?token={}", web.token), "/", "/assets/app.js", "/api/history", "/assets/../mod.rs"] {
        let head = web.get(path).head;
        assert!(head.contains("content-security-policy: default-src 'none'; script-src 'self';"), "{head}");
        assert!(!["unsafe", "set-cookie", "access-control"].iter().any(|word| head.contains(word)), "{head}");
    }
}

#[test]
fn a_large_or_stalled_request_is_ended_and_holds_up_no_other() {
    let site = Site::new("");
    let web = Dashboard::start(&site, &[]);
    let stalled = ["GET / HTTP/1.1\r\nHo", "POST /api/retry HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"].map(|start| {
        let mut stream = TcpStream::connect(&web.address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(start.as_bytes()).unwrap();
        stream
    });
    assert_eq!(web.send("POST /api/retry", &[&bearer(&web.token)], &" ".repeat((64 << 10) + 1)).status, 413);
    for mut stream in stalled {
        stream.read_to_end(&mut Vec::new()).expect("the server closes it");
    }
}
