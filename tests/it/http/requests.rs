//! What goes out, and what is refused before it can.

use std::collections::BTreeSet;

use serde_json::json;

use super::attempt;
use crate::support::{Reply, Site, Web, outcomes};

#[test]
fn a_call_arrives_as_it_was_given() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(200));
    let _daemon = site.serve();
    let cases = [
        (json!({}), "GET", &b""[..], None),
        (json!({"body": {"a": 1}}), "POST", br#"{"a":1}"#, Some("application/json")),
        (json!({"body": {"base64": "/wA="}, "method": "put"}), "PUT", b"\xff\0", None),
        (json!({"body": "[", "method": "GET", "headers": {"Content-Type": "a/b"}}), "GET", b"[", Some("a/b")),
        (json!({"body": "why", "method": "DELETE"}), "DELETE", b"why", None),
        (json!({"body": "late", "headers": {"Expect": "100-continue"}}), "POST", b"late", None),
        (json!({"method": "POST"}), "POST", b"", None),
        (json!({"method": "PURGE"}), "PURGE", b"", None),
        (json!({"method": "HEAD"}), "HEAD", b"", None),
    ];
    for (mut http, method, body, label) in cases {
        http["url"] = web.url("/a%20b?c=d#e").into();
        assert_eq!(attempt(&site, json!({"http": http, "retry": {"max_attempts": 1}}))["outcome"], "ok", "{http}");
        let call = web.calls().pop().unwrap();
        assert_eq!((&*call.method, &*call.path, &*call.body), (method, "/a%20b?c=d", body));
        assert_eq!(call.headers.get("content-type").map(String::as_str), label, "{http}");
        assert!(!call.headers.contains_key("transfer-encoding"), "{http}");
    }
}

#[test]
fn the_command_line_takes_curls_flags() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(204));
    let _daemon = site.serve();
    let body = "x".repeat(1 << 20);
    site.write("body", &body);
    let url = format!("http://ann:p%40ss@{}?q", web.address);
    site.run(&["submit", "--wait", "--url", &url, "-X", "PATCH", "-H", "X-Shop: Zoë", "-d", "@body"]).ok();
    let call = &web.calls()[0];
    assert_eq!((&*call.method, &*call.path, &*call.headers["x-shop"]), ("PATCH", "/?q", "Zoë"));
    assert_eq!(call.headers["authorization"], "Basic YW5uOnBAc3M=");
    assert_eq!(call.headers["host"], web.address.to_string());
    assert!(call.body == body.as_bytes());
}

#[test]
fn a_job_keeps_one_idempotency_key_for_life() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(500));
    let daemon = site.serve();
    let job = |path, headers| json!({"http": {"url": web.url(path), "headers": headers}, "retry": {"sleep": 0, "max_attempts": 2}});
    let jobs = [job("/a", json!({})), job("/b", json!({})), job("/own", json!({"IDEMPOTENCY-key": "mine"}))];
    let ids = site.link().submit_all(jobs);
    for id in &ids {
        site.wait(*id);
    }
    daemon.kill();
    let _daemon = site.serve();
    site.link().ok(json!({"request": "retry", "ids": ids}));
    for id in &ids {
        assert_eq!(outcomes(&site.wait(*id)).len(), 4);
    }

    let elsewhere = Site::new("");
    let _other = elsewhere.serve();
    elsewhere.wait(elsewhere.link().submit(job("/same-id", json!({}))));

    let sent: BTreeSet<_> =
        web.calls().into_iter().map(|call| (call.path, call.headers["idempotency-key"].clone())).collect();
    let keys: BTreeSet<_> = sent.iter().map(|(_, key)| key).collect();
    assert_eq!((sent.len(), keys.len()), (4, 4), "{sent:?}");
    assert!(sent.contains(&("/own".to_owned(), "mine".to_owned())));
}

#[test]
fn a_call_that_cannot_be_sent_is_refused_at_submit() {
    let site = Site::new("");
    let web = Web::down();
    let _daemon = site.serve();
    let url = web.url("/");
    let mut link = site.link();
    let cases = [
        (json!({"url": "file:///hush"}), "invalid", "http:// or https://"),
        (json!({"url": format!("ftp://{}/hush", web.address)}), "invalid", "http:// or https://"),
        (json!({"url": web.url("/hush\r\nX: y")}), "invalid", "not valid"),
        (json!({"url": "http://127.0.0.1:65536/hush"}), "invalid", "port"),
        (json!({"url": url, "method": "GET /"}), "invalid", "not a method"),
        (json!({"url": url, "method": "HEAD", "body": "x"}), "invalid", "no body"),
        (json!({"url": url, "headers": {"A": "hush\r\nB: c"}}), "invalid", "line break"),
        (json!({"url": url, "headers": {"A": "hush\n"}}), "invalid", "line break"),
        (json!({"url": url, "headers": {"A\nB": "c"}}), "invalid", "line break"),
        (json!({"url": url, "headers": {"Authorization: hush": ""}}), "invalid", "name"),
        (json!({"url": url, "headers": {"Authorization": "hush é"}}), "invalid", "ASCII"),
        (json!({"url": url, "headers": {"Host": "a", "host": "b"}}), "invalid", "twice"),
        (json!({"url": url, "headers": {"Content-Length": "1"}}), "invalid", "set from the body"),
        (json!({"url": url, "sign": "whsec_hush"}), "invalid", "its name"),
        (json!({"url": url, "headers": {"A": "x".repeat(64 << 10)}}), "limit", "64 KiB"),
        (json!({"url": url, "body": "x".repeat((1 << 20) + 1)}), "limit", "1 MiB"),
    ];
    for (http, code, cause) in cases {
        let message = link.refused(json!({"request": "submit", "job": {"http": http}}), code);
        assert!(message.contains(cause) && !message.contains("hush"), "{cause}: {message}");
    }
    let ran = site.run(&["submit", "--url", &url, "-H", "A: b\r\nC: d"]);
    assert!(!ran.status.success() && ran.stderr.contains("line break"), "{ran:?}");
    assert_eq!(site.run(&["list", "--json"]).ok(), "");
}

#[test]
fn run_retries_a_call_with_no_daemon() {
    let site = Site::new("");
    let web = Web::new(|_| Reply::new(503).body("busy"));
    let ran = site.run(&["run", "--url", &web.url("/"), "--sleep", "0", "--max-attempts", "3"]);
    assert_eq!((ran.status.code(), ran.stdout.matches("busy").count()), (Some(1), 1), "{ran:?}");
    assert_eq!(ran.stderr.matches("busy").count(), 2, "earlier replies go to stderr: {ran:?}");
    let keys: BTreeSet<_> = web.calls().iter().map(|call| call.headers["idempotency-key"].clone()).collect();
    assert_eq!(keys.len(), 1);
}
