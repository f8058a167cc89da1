//! Acknowledged means on disk. `kill -9` cannot show that, since it leaves the page cache whole.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;

use super::machine::shimmed;
use super::{assert_serves, shell, submit, with};
use crate::support::{BINARY, Daemon, Site, outcomes, until_some};

/// A system call, with the lines of the trace on which it began and ended.
struct Call {
    text: String,
    began: usize,
    ended: usize,
}

impl Call {
    fn is_on_log(&self, name: &str) -> bool {
        self.text.starts_with(name) && self.text.split(['>', ',']).next().unwrap().ends_with("retryd.db-wal")
    }

    fn writes_log(&self) -> bool {
        self.is_on_log("pwrite") || self.is_on_log("write")
    }

    fn syncs_log(&self) -> bool {
        (self.is_on_log("fsync") || self.is_on_log("fdatasync")) && self.text.ends_with("= 0")
    }

    fn acknowledges(&self, id: u64) -> bool {
        self.text.contains(&format!(r#"{{\"ok\":true,\"id\":{id},"#))
    }
}

/// With `-D` the daemon is our own child, and strace ends when it does.
fn traced(site: &Site) -> Daemon {
    let calls = "trace=write,writev,pwrite64,pwritev,sendto,sendmsg,fsync,fdatasync";
    site.serve_with(site.program("strace").args(["-Dfy", "-s", "65536", "-e", calls, "-o", "trace", BINARY, "serve"]))
}

/// The trace, once it holds the reply that gives out `id`.
fn trace_up_to(site: &Site, id: u64) -> Vec<Call> {
    until_some("the trace has the last reply", || {
        let (trace, mut calls, mut open) = (site.read("trace"), Vec::<Call>::new(), BTreeMap::new());
        for (at, (thread, text)) in trace.lines().filter_map(|line| line.split_once(' ')).enumerate() {
            let text = text.trim_start();
            if let Some(call) = open.remove(thread).and_then(|index| calls.get_mut::<usize>(index)) {
                call.text += text;
                call.ended = at;
                continue;
            }
            if text.ends_with("<unfinished ...>") {
                open.insert(thread, calls.len());
            }
            calls.push(Call { text: text.to_owned(), began: at, ended: at });
        }
        calls.iter().any(|call| call.acknowledges(id)).then_some(calls)
    })
}

#[test]
#[ignore = "needs strace"]
fn the_log_is_synced_between_each_submit_and_its_reply() {
    let site = Site::on_its_own("");
    let _daemon = traced(&site);
    let mut link = site.link();
    // Tasks that nobody leases, one at a time, so every write before a reply is that submit's.
    let ids: Vec<_> = (1..=20).map(|n| link.submit(json!({"task": format!("marker-{n}-")}))).collect();
    let calls = trace_up_to(&site, ids[19]);
    for (id, n) in ids.into_iter().zip(1..) {
        let reply = calls.iter().find(|call| call.acknowledges(id)).unwrap();
        let writes: Vec<_> = calls.iter().filter(|call| call.writes_log() && call.began < reply.began).collect();
        assert!(writes.iter().any(|write| write.text.contains(&format!("marker-{n}-"))), "job {id} was not written");
        let written = writes.last().unwrap().ended;
        let is_between = |call: &Call| written < call.began && call.ended < reply.began;
        assert!(calls.iter().any(|call| call.syncs_log() && is_between(call)), "job {id} was not synced");
    }
}

/// A daemon can die between a write and its sync. The next one reads that write from the page cache.
#[test]
#[ignore = "needs strace"]
fn what_a_dead_daemon_wrote_is_synced_before_the_next_vouches_for_it() {
    let site = Site::on_its_own("");
    let request = with(submit(json!({"task": 1})), json!({"token": "once"}));
    let daemon = site.serve();
    site.link().ok(request.clone());
    daemon.kill();
    let _daemon = traced(&site);
    assert_eq!(site.link().ok(request)["duplicate"], true);
    let calls = trace_up_to(&site, 1);
    assert!(calls.iter().take_while(|call| !call.acknowledges(1)).any(Call::syncs_log));
}

#[test]
fn a_failed_sync_stops_the_daemon_with_nothing_acknowledged_refused_or_started() {
    let site = Site::on_its_own("");
    let daemon = site.serve_with(&mut shimmed(&site));
    let mut link = site.link();
    let old = link.submit(json!({"task": "old"}));
    site.write("fail-sync", "");
    let request = with(submit(shell(&site, "echo ran >> runs")), json!({"token": "once"}));
    assert_eq!(link.try_call(&request), None);
    assert_eq!(daemon.ended().code(), Some(1));
    assert!(site.read("log").contains("a sync to disk failed"), "{}", site.read("log"));
    assert_eq!(site.read("runs"), "");

    fs::remove_file(site.path("fail-sync")).unwrap();
    let _daemon = site.serve();
    assert_eq!(site.show(old)["task"], "old");
    // The commit may be there or not. Either way, sending it again gives one job that runs once.
    let id = site.link().ok(request)["id"].as_u64().unwrap();
    assert_eq!((id, outcomes(&site.wait(id)).pop()), (old + 1, Some("ok")));
    assert_eq!(site.read("runs"), "ran\n");
    assert_serves(&site);
}
