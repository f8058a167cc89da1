//! A daemon with a role of each kind, and clients that have those roles on either frontend.

use serde_json::{Value, json};

use super::machine::Machine;
use crate::support::{API, Api, Daemon, Link, Site, usual_requests};

/// Each has the user whose uid is [`FIRST_UID`] plus its place here, and its name as a token. The last has no role.
pub const PRINCIPALS: [&str; 8] = ["admin", "shop", "rival", "worker", "reader", "monitor", "empty", "nobody"];
const FIRST_UID: u32 = 61_100;

const CONFIG: &str = r#"
[queue.app]
[queue.private]
[policy.quick]
max_attempts = 1

[template.open]
command = ["true", "private-argument"]
queue = "app"
allow = ["role:shop"]
[template.closed]
command = ["true"]

[role.admin]
admin = true
[role.shop]
submit = ["app"]
secrets = ["shop-*"]
targets = ["smtp"]
addresses = ["127.0.0.1"]
[role.rival]
submit = ["app"]
[role.worker]
work = ["app"]
[role.reader]
read = ["app"]
[role.monitor]
read = ["*"]
[role.empty]
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Frontend {
    Socket,
    Api,
}

enum Host {
    Shared(Machine),
    Own(Site),
}

pub struct Service {
    _daemon: Daemon,
    host: Host,
}

fn uid(name: &str) -> u32 {
    FIRST_UID + PRINCIPALS.iter().position(|known| *known == name).unwrap() as u32
}

fn config(edit: impl FnOnce(&str) -> String) -> String {
    let mut config = format!("{}\n{API}", edit(CONFIG));
    for name in PRINCIPALS {
        let members = format!("[role.{name}]\nusers = ['{}']\ntoken_file = '{name}.token'\n", uid(name));
        config = config.replace(&format!("[role.{name}]\n"), &members);
    }
    config
}

impl Service {
    pub fn start(frontend: Frontend) -> Self {
        Self::with(frontend, str::to_owned)
    }

    /// With the usual config, as `edit` changes it.
    pub fn with(frontend: Frontend, edit: impl FnOnce(&str) -> String) -> Self {
        let host = match frontend {
            Frontend::Socket => Host::Shared(Machine::new(&config(edit))),
            Frontend::Api => Host::Own(Site::new(&config(edit))),
        };
        for name in PRINCIPALS {
            host.site().write(&format!("{name}.token"), name);
        }
        Self { _daemon: host.serve(), host }
    }

    pub fn site(&self) -> &Site {
        self.host.site()
    }

    pub fn restart(self) -> Self {
        let Self { _daemon: daemon, host } = self;
        daemon.stop();
        Self { _daemon: host.serve(), host }
    }

    pub fn reload(&self, edit: impl FnOnce(&str) -> String) {
        self.site().write("retryd.toml", config(edit));
        self.site().run(&["reload"]).ok();
    }

    pub fn client(&self, name: &str) -> Client {
        match &self.host {
            Host::Shared(machine) => Client::Socket(machine.link(uid(name))),
            // Many wrong tokens would slow down every sign-in.
            Host::Own(site) => Client::Api(site.api(if name == "nobody" { "" } else { name })),
        }
    }
}

impl Host {
    fn site(&self) -> &Site {
        match self {
            Self::Shared(machine) => &machine.site,
            Self::Own(site) => site,
        }
    }

    fn serve(&self) -> Daemon {
        match self {
            Self::Shared(machine) => machine.serve(),
            Self::Own(site) => site.serve(),
        }
    }
}

pub enum Client {
    Socket(Link),
    Api(Api),
}

impl Client {
    pub fn ask(&mut self, request: Value) -> Value {
        match self {
            Self::Socket(link) => link.ask(request),
            Self::Api(api) => api.ask(request).1,
        }
    }

    usual_requests!();

    /// The ids on all pages, which have two jobs each.
    #[track_caller]
    pub fn list(&mut self, filter: Value) -> Vec<u64> {
        let mut ids = Vec::new();
        let mut cursor = Value::Null;
        loop {
            let mut page = self.ok(json!({"request": "list", "filter": filter, "cursor": cursor, "limit": 2}));
            ids.extend(page["jobs"].as_array().unwrap().iter().map(|job| job["id"].as_u64().unwrap()));
            cursor = page["cursor"].take();
            if cursor.is_null() {
                return ids;
            }
        }
    }

    /// Subscribes, and gives a function that reads the next event.
    pub fn events(self) -> Box<dyn FnMut() -> Value> {
        match self {
            Self::Socket(mut link) => {
                link.ok(json!({"request": "events"}));
                Box::new(move || link.read())
            }
            Self::Api(mut api) => {
                api.send(json!({"request": "events"}));
                assert_eq!(api.read_head().status, 200);
                let chunks = std::iter::from_fn(move || api.read_chunk());
                let lines =
                    |chunk: Vec<u8>| serde_json::Deserializer::from_slice(&chunk).into_iter().flatten().collect();
                let mut events = chunks.flat_map::<Vec<Value>, _>(lines);
                assert_eq!(events.next().unwrap()["ok"], true);
                Box::new(move || events.next().unwrap())
            }
        }
    }
}

pub fn submit(job: Value) -> Value {
    json!({"request": "submit", "job": job})
}

/// A task in the queue `app`, with these keys added.
pub fn task(mut keys: Value) -> Value {
    let job = keys.as_object_mut().unwrap();
    job.entry("queue").or_insert("app".into());
    job.entry("task").or_insert(1.into());
    keys
}
