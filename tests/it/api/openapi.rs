//! The OpenAPI document, held against the real daemon.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{ADMIN, serve};
use crate::docs::{captures, read};
use crate::support::{API, Api, Ran, Site, until};

struct Document {
    json: Value,
    compiler: boon::Compiler,
    schemas: boon::Schemas,
}

impl Document {
    fn of(site: &Site) -> Self {
        let json = site.api("").call("GET", "/v1/openapi.json", "").json();
        let mut compiler = boon::Compiler::new();
        compiler.enable_format_assertions();
        compiler.add_resource("urn:retryd", json.clone()).unwrap();
        Self { json, compiler, schemas: boon::Schemas::new() }
    }

    /// `place` is a request's body or a response. No key of `value` may be left out of the schema either.
    #[track_caller]
    fn check(&mut self, place: &str, value: &Value) {
        let found = self.json.pointer(place).unwrap_or_else(|| panic!("the document has no {place}"));
        let place = found["$ref"].as_str().map_or(place, |target| &target[1..]);
        let media_type = self.json.pointer(place).unwrap()["content"].as_object().unwrap().keys().next().unwrap();
        let schema = format!("urn:retryd#{place}/content/{}/schema", media_type.replace('/', "~1"));
        let strict = format!("urn:strict:{}", rand::random::<u64>());
        self.compiler.add_resource(&strict, json!({"$ref": schema, "unevaluatedProperties": false})).unwrap();
        let compiled = self.compiler.compile(&strict, &mut self.schemas).unwrap();
        if let Err(error) = self.schemas.validate(value, compiled) {
            panic!("{value} does not fit {place}: {error:#}");
        }
    }

    /// Makes a request, and checks both it and its reply.
    #[track_caller]
    fn ask(&mut self, api: &mut Api, name: &str, mut fields: Value) -> (u16, Value) {
        self.check(&format!("/paths/~1v1~1{name}/post/requestBody"), &fields);
        fields["request"] = name.into();
        let (status, reply) = api.ask(fields);
        self.check(&format!("/paths/~1v1~1{name}/post/responses/{status}"), &reply);
        (status, reply)
    }
}

#[test]
fn every_request_is_in_the_document_and_its_real_reply_fits() {
    let (site, _daemon) = serve("");
    let mut document = Document::of(&site);
    let [mut api, mut subscriber] = [ADMIN; 2].map(|token| site.api(token));
    subscriber.send(json!({"request": "events"}));
    subscriber.read_head();
    let mut tried = BTreeSet::new();
    let mut ask = |status: u16, name: &str, fields: Value| {
        tried.insert(name.to_owned());
        let answer = document.ask(&mut api, name, fields);
        assert_eq!(answer.0, status, "{name}: {}", answer.1);
        answer.1
    };
    let command = json!({
        "command": ["sh", "-c", "printf '\\377'; exit 3", {"base64": "/w=="}], "env": {"A": "b", "K": {"secret": "key"}},
        "umask": "027", "stdin": "in", "name": "n", "meta": {"a": 1}, "timeout": "1m", "tenant": "t", "target": "disk",
        "retry": {"max_attempts": 1, "sleep": [1, "2s"], "on": [{"outcome": "exit:9", "stop": true}]},
    });
    let headers = json!({"A": "b", "B": ["c", "d"], "C": null, "D": {"secret": "key"}});
    let call = json!({"http": {"url": "http://127.0.0.1:1/", "headers": headers, "body": [1]}, "delay": "1h"});
    ask(200, "put_secret", json!({"name": "key", "value": "hush"}));
    ask(200, "submit", json!({"job": command, "token": "once"}));
    ask(200, "wait", json!({"id": 1}));
    ask(200, "submit", json!({"jobs": [call, {"task": null, "after_any": 1}, {"task": 1, "after": [{"index": 0}]}]}));
    ask(200, "submit", json!({"job": {"task": 1}, "dry_run": true}));
    let lease = ask(200, "lease", json!({"queues": ["default"], "wait": 30}))["leases"][0]["lease"].take();
    ask(200, "heartbeat", json!({"lease": lease, "progress": 0.5}));
    ask(200, "release", json!({"lease": lease}));
    let lease = ask(200, "lease", json!({"queue": "default", "wait": 30}))["leases"][0]["lease"].take();
    ask(200, "finish", json!({"lease": lease, "outcome": "ok", "result": [1]}));
    ask(200, "finish_all", json!({"leases": [lease], "outcome": "ok"}));
    for id in 1..=4 {
        ask(200, "show", json!({"id": id, "reveal": id < 3}));
        ask(200, "tries", json!({"id": id}));
    }
    ask(200, "list", json!({"filter": {"state": ["failed", "waiting"], "since": "1h"}, "limit": 2}));
    ask(200, "logs", json!({"id": 1}));
    ask(200, "follow", json!({"id": 1, "attempt": 1}));
    ask(200, "put_queue", json!({"queue": "extra", "rate": "1/s"}));
    ask(200, "pause", json!({"queue": "extra", "tenant": "t"}));
    ask(200, "put_schedule", json!({"name": "often", "schedule": {"every": "1h", "task": 1}}));
    for name in ["run_schedule", "skip_schedule", "pause_schedule", "resume_schedule"] {
        ask(200, name, json!({"name": "often"}));
    }
    for name in
        "count status failures policies schedules metrics events check_config secrets reload compact export".split(' ')
    {
        ask(200, name, json!({}));
    }
    ask(if site.is_cluster() { 400 } else { 200 }, "backup", json!({}));
    ask(200, "import", json!({"offset": 0, "data": "{", "renumber": true}));
    let export = ask(200, "export", json!({}))["data"].take();
    ask(200, "import", json!({"offset": 0, "data": export, "done": true, "renumber": true}));
    ask(200, "batch", json!({"requests": [{"request": "count"}, {"request": "show", "id": 99}]}));
    ask(200, "update", json!({"ids": [2], "set": {"priority": 1, "timeout": null}}));
    ask(200, "probe", json!({"target": "127.0.0.1:1"}));
    ask(200, "cancel", json!({"ids": [2]}));
    ask(200, "retry", json!({"ids": [3]}));
    ask(200, "remove", json!({"ids": [1]}));
    ask(200, "resume", json!({"queue": "extra", "tenant": "t"}));
    ask(200, "delete_queue", json!({"queue": "extra"}));
    ask(200, "delete_schedule", json!({"name": "often"}));
    ask(200, "delete_secret", json!({"name": "key"}));
    ask(400, "forget", json!({"node": "gone"}));
    ask(404, "submit", json!({"jobs": [{"task": 1, "policy": "absent"}]}));

    let paths = document.json["paths"].as_object().unwrap().iter().filter(|(_, path)| path["post"].is_object());
    assert_eq!(tried, paths.map(|(path, _)| path.replace("/v1/", "")).collect());
    let requests = captures(r#"\) = "(\w+)","#, &read("src/protocol/request.rs"));
    assert_eq!(tried, requests.into_iter().chain(["batch".to_owned()]).collect());

    let mut events = String::new();
    until("the last event has come", || {
        events += std::str::from_utf8(&subscriber.read_chunk().unwrap()).unwrap();
        events.contains("tenant_resumed") && events.ends_with('\n')
    });
    for line in events.lines().filter(|line| !line.is_empty()) {
        document.check("/paths/~1v1~1events/post/responses/200", &line.parse().unwrap());
    }
}

/// `RETRYD_TEST_SCHEMATHESIS` names the program. The role's one queue is paused, and it may call no address.
#[test]
#[ignore = "needs schemathesis"]
fn schemathesis_finds_no_fault() {
    const TOKEN: &str = "fuzz-0123456789abcdef0123456789abcdef";
    let role = "[role.fuzz]\ntoken_file = 'fuzz.token'\nsubmit = ['default']\nwork = ['default']\nread = ['*']\naddresses = []";
    let site = Site::new(&format!("{API}max_poll = '1s'\n{role}"));
    site.write("fuzz.token", TOKEN);
    let _daemon = site.serve();
    site.run(&["pause", "default"]).ok();
    site.write("schemathesis.toml", include_str!("schemathesis.toml"));
    let program = std::env::var_os("RETRYD_TEST_SCHEMATHESIS").unwrap_or("schemathesis".into());
    let mut run = site.program(program);
    run.args([
        "run",
        &format!("{}/v1/openapi.json", site.api_url()),
        "--header",
        &format!("Authorization: Bearer {TOKEN}"),
    ]);
    println!("{}", Ran::of(&mut run, b"").ok());
    let jobs = site.link().ok(json!({"request": "list", "limit": 1000}))["jobs"].take();
    let jobs = jobs.as_array().unwrap();
    assert!(!jobs.is_empty() && jobs.iter().all(|job| job["attempts"] == json!([])), "{jobs:?}");
    assert!(!site.read("log").contains("panicked"), "{}", site.read("log"));
}
