//! A daemon that holds every kind of job in every state, and keeps still.

use serde_json::{Value, json};

use crate::support::{Daemon, Link, Reply, Site, Web, until};

/// Nothing under this falls due, runs out or is pruned for 90 years.
pub const CONFIG: &str = r#"
workers = { commands = 4 }
store = { keep_succeeded = "100y" }
limits = { attempt_output = "200B", total_output = "22KiB" }
policy.default = { sleep = "90y", max_attempts = 9 }
policy.eager = { sleep = 0, max_attempts = 500 }
queue.work = {}
queue.held = {}
queue.outage = { policy = "eager" }
target.down = { max_outage = "100y" }
target.gone = { max_outage = "1ms" }
template.greet = { task = "hello {who}", params = { who = "[a-z]+" }, queue = "held" }
schedule.rare = { every = "90y", timezone = "UTC", task = 0, queue = "held" }
"#;

/// What the sample's config had once, and its jobs still name.
const REMOVED: &str = r#"
policy.former = { sleep = "90y", max_attempts = 7 }
queue.former = { policy = "former" }
template.alert = { task = "job {id} gave up", queue = "held", name = "hook" }
"#;

pub struct Sample {
    daemon: Option<Daemon>,
    pub site: Site,
    /// That of the job `leased`.
    pub lease: Value,
    pub web: Web,
}

pub fn jobs(site: &Site) -> Vec<Value> {
    let listed = site.link().ok(json!({"request": "list", "limit": 1000}));
    let mut link = site.link();
    listed["jobs"].as_array().unwrap().iter().map(|job| link.show(job["id"].as_u64().unwrap())).collect()
}

/// The id of the last job with this name.
#[track_caller]
pub fn named(site: &Site, name: &str) -> u64 {
    let listed = site.link().ok(json!({"request": "list", "filter": {"name": name}, "newest_first": true}));
    listed["jobs"][0]["id"].as_u64().unwrap_or_else(|| panic!("no job is named {name}"))
}

/// What `logs` prints for each attempt of a command or call that has ended.
pub fn logs(site: &Site, job: &Value) -> Vec<String> {
    let attempts = job["attempts"].as_array().unwrap().iter().filter(|_| job["kind"] != "task");
    let print = |attempt: &Value| {
        let ran = site.run(&["logs", "--json", "--attempt", &attempt["n"].to_string(), &job["id"].to_string()]);
        let is_gone = ran.stderr.contains("no longer kept");
        assert_eq!(ran.status.code(), Some(is_gone.into()), "{ran:?}");
        ran.stderr + ran.stdout.as_str()
    };
    attempts.filter(|attempt| attempt["outcome"].is_string()).map(print).collect()
}

#[track_caller]
pub fn lease(link: &mut Link, queue: &str) -> Value {
    link.ok(json!({"request": "lease", "queue": queue, "wait": 60, "duration": "90y"}))["leases"][0]["lease"].take()
}

fn fail(link: &mut Link, queue: &str, times: usize) {
    for _ in 0..times {
        let lease = lease(link, queue);
        link.ok(json!({"request": "finish", "lease": lease, "outcome": "error:Busy", "message": "later"}));
    }
}

impl Sample {
    pub fn new() -> Self {
        let site = Site::on_its_own(&format!("{CONFIG}{REMOVED}"));
        let web = Web::new(|call| Reply::new(call.path[1..4].parse().unwrap()).body("a réply"));
        let mut sample = Self { daemon: Some(site.serve()), site, lease: Value::Null, web };
        let link = &mut sample.site.link();
        link.ok(json!({"request": "pause", "queue": "held"}));
        sample.commands(link);
        sample.calls(link);
        sample.tasks(link);
        sample.relations(link);
        sample.outages(link);
        // The highest id is that of a job that is no more.
        let last = link.submit(json!({"task": 0, "queue": "held"}));
        for verb in ["cancel", "remove"] {
            link.ok(json!({"request": verb, "ids": [last]}));
        }
        sample.site.write("retryd.toml", CONFIG);
        link.ok(json!({"request": "reload"}));
        sample
    }

    fn commands(&self, link: &mut Link) {
        let loud = "seq 300; seq 500 700 >&2; exit 3";
        for job in [
            json!({"name": "forgotten", "command": ["echo", "pushed out by later output"]}),
            json!({"name": "loud", "command": ["sh", "-c", loud], "retry": {"sleep": 0, "max_attempts": 2}, "on_failure": "alert"}),
            json!({"name": "binary", "command": ["cat"], "stdin": {"base64": "/wAK"}, "env": {"KEY": "hush"}, "cwd": "/"}),
            json!({"name": "stopped", "command": ["false"], "retry": {"stop_on": "exit:1-9"}}),
            json!({"name": "missing", "command": ["/no/such/program", {"base64": "/w=="}]}),
        ] {
            let id = link.submit(job);
            link.wait(id);
        }
        // It ends by itself once the site is gone.
        let script = r#"while [ -S "$RETRYD_SOCKET" ]; do sleep 1; done"#;
        let id = link.submit(json!({"name": "running", "command": ["sh", "-c", script], "timeout": "90y"}));
        self.site.when(id, |job| job["state"] == "running");
    }

    fn calls(&self, link: &mut Link) {
        let http = json!({"url": self.web.url("/200?key=hush"), "headers": {"X-Key": "hush"}, "body": {"a": 1}});
        let id = link.submit(json!({"name": "delivered", "http": http}));
        link.wait(id);
        let id = link.submit(json!({"name": "unavailable", "http": {"url": self.web.url("/503")}}));
        self.site.when(id, |job| job["waits_for"] == "backoff");
    }

    fn tasks(&mut self, link: &mut Link) {
        link.submit(json!({"name": "done", "task": null, "queue": "work", "unique": "kept", "unique_for": "90y"}));
        let done = lease(link, "work");
        link.ok(json!({"request": "finish", "lease": done, "outcome": "ok", "result": {"rows": [1, null]}}));
        let id = link.submit(json!({"name": "long", "task": 1, "queue": "work", "policy": "eager"}));
        fail(link, "work", 102);
        link.ok(json!({"request": "cancel", "ids": [id]}));
        let id = link.submit(json!({"name": "revived", "task": 2, "queue": "work", "retry": {"max_attempts": 1}}));
        fail(link, "work", 1);
        link.ok(json!({"request": "retry", "ids": [id]}));
        fail(link, "work", 1);
        link.submit(json!({"name": "former", "task": 3, "queue": "former", "on_failure": "alert"}));
        fail(link, "former", 1);
        link.submit(json!({"name": "leased", "task": {"n": 4}, "queue": "work", "order": "line", "timeout": "91y"}));
        self.lease = lease(link, "work");
        let id = link.submit(json!({"name": "late", "task": 5, "queue": "held", "retry": {"max_total_wait": "1ms"}}));
        link.wait(id);
        link.submit(json!({"name": "delayed", "task": 6, "delay": "90y", "retry": {"max_total_wait": "1d"}}));
        link.submit(json!({"name": "pinned", "task": 7, "at": "2120-01-01T00:00:00Z", "priority": -3}));
        let job = json!({"name": "paused", "template": "greet", "params": {"who": "you"}, "unique": "held"});
        link.ok(json!({"request": "submit", "job": job, "token": "once"}));
    }

    fn relations(&self, link: &mut Link) {
        let [leased, loud, paused] = ["leased", "loud", "paused"].map(|name| named(&self.site, name));
        link.submit_all([
            json!({"name": "next", "task": 8, "queue": "work", "order": "line"}),
            json!({"name": "child", "task": 9, "queue": "held", "after": leased}),
            json!({"name": "heir", "task": 10, "after_any": [loud, paused], "unique": "u", "unique_until": "started"}),
            json!({"name": "orphan", "task": 11, "after": loud}),
        ]);
    }

    fn outages(&self, link: &mut Link) {
        for target in ["gone", "down"] {
            let ids = link
                .submit_all((0..5).map(|n| json!({"name": target, "task": n, "queue": "outage", "target": target})));
            fail(link, "outage", 20);
            if target == "gone" {
                // No job expires while a probe is overdue, as it may be on a busy machine.
                until("the held jobs have expired", || {
                    for probe in link.ok(json!({"request": "lease", "queue": "outage"}))["leases"].as_array().unwrap() {
                        link.ok(json!({"request": "finish", "lease": probe["lease"], "outcome": "error:Busy"}));
                    }
                    ids.iter().all(|id| link.show(*id)["state"] == "expired")
                });
            }
        }
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        if let Some(daemon) = self.daemon.take().filter(|_| !std::thread::panicking()) {
            let id = named(&self.site, "running");
            self.site.link().ok(json!({"request": "cancel", "ids": [id]}));
            self.site.wait(id);
            daemon.stop();
        }
    }
}
