//! The engine's tests, all in virtual time: single cases for each part, and the [`simulation`].

mod bulk;
mod fan_out;
mod leases;
mod meta;
mod queues;
mod resends;
mod simulation;
mod tokens;
mod waiters;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{ClientId, Effect, Engine, FromClient, Input, Principal, ToClient};
use crate::config::Config;
use crate::job::NodeId;
use crate::protocol::Request;
use crate::rules::Peer;
use crate::store::{self, Batch, Db, Load, QueryId, Read, RequestNumber, StoreEvent};
use crate::time::{Anchor, Instant, Span};

/// An engine over a real store, which commits only when a test says so.
struct Rig {
    engine: Engine,
    db: Db,
    _folder: tempfile::TempDir,
    now: Instant,
    batches: Vec<Batch>,
    reads: Vec<(QueryId, Read)>,
    last_slot: u64,
    replies: BTreeMap<u64, Value>,
    deferred: Vec<u64>,
    events: Vec<Value>,
}

fn client(number: u64) -> ClientId {
    ClientId { frontend: 0, number }
}

impl Rig {
    /// Clients 1 to 3 are connected.
    fn new() -> Self {
        Self::with_config("")
    }

    fn with_config(config: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut db = Db::in_memory(folder.path());
        let now = Instant::ZERO;
        let load = Load { config: Config::from_text(config).unwrap(), anchor: Anchor::default(), now, seed: [0; 32] };
        let engine = Engine::new(store::load(&mut db, load).unwrap(), true, [0; 32], now);
        let (batches, reads, replies, deferred, events) = Default::default();
        let mut rig =
            Self { engine, db, _folder: folder, now, batches, reads, last_slot: 0, replies, deferred, events };
        for number in 1..=3 {
            let principal = Principal::admin(Peer { uid: 0, groups: Vec::new() });
            rig.tell(number, FromClient::Connected { principal, node: None });
        }
        rig
    }

    fn give(&mut self, input: Input) {
        self.engine.handle(input, self.now);
        self.pass(Span::ZERO);
    }

    fn pass(&mut self, span: Span) {
        self.now = self.now + span;
        self.engine.advance(self.now);
        self.engine.flush();
        for effect in self.engine.effects() {
            match effect {
                Effect::Commit(batch) => self.batches.push(batch),
                Effect::Read(id, read) => self.reads.push((id, read)),
                Effect::Client(_, ToClient::Deferred { slot }) => self.deferred.push(slot),
                Effect::Client(_, ToClient::Event(line)) => {
                    self.events.push(serde_json::from_slice(line.bytes()).unwrap())
                }
                Effect::Client(_, ToClient::Reply { slot, line }) => {
                    assert!(self.replies.insert(slot, serde_json::from_slice(line.bytes()).unwrap()).is_none());
                }
                _ => {}
            }
        }
    }

    fn tell(&mut self, from: u64, message: FromClient) {
        self.give(Input::Client(client(from), message));
    }

    /// Gives the slot of the reply. With a `number`, the request can be sent again.
    fn send_numbered(&mut self, from: u64, request: &Value, number: Option<u64>) -> u64 {
        self.last_slot += 1;
        let request = Request::parse(request.to_string().as_bytes()).unwrap();
        let id = number.map(|number| (NodeId(1), RequestNumber(number)));
        self.tell(from, FromClient::Request { slot: self.last_slot, request, id });
        self.last_slot
    }

    fn send(&mut self, from: u64, request: Value) -> u64 {
        self.send_numbered(from, &request, None)
    }

    /// Makes one commit, and says whether there was anything to commit.
    fn commit(&mut self) -> bool {
        let mut batches = std::mem::take(&mut self.batches).into_iter();
        let Some(first) = batches.next() else { return false };
        let event = store::commit(&mut self.db, first, batches).unwrap();
        self.give(Input::Store(event));
        true
    }

    /// Answers the reads so far, and says whether there were any.
    fn read(&mut self) -> bool {
        let answers = self.db.answer(std::mem::take(&mut self.reads));
        let has_read = !answers.is_empty();
        self.give(Input::Store(StoreEvent::Answered(answers)));
        has_read
    }

    fn commit_all(&mut self) {
        while self.read() || self.commit() {}
    }

    fn fail_commit(&mut self) {
        self.batches.clear();
        self.give(Input::Store(StoreEvent::Full("no room".to_owned())));
    }

    fn call(&mut self, request: Value) -> Value {
        let slot = self.send(1, request);
        self.commit_all();
        self.replies[&slot].clone()
    }

    fn submit_tasks(&mut self, count: usize, task: &Value) {
        assert_eq!(self.call(json!({"request": "submit", "jobs": vec![json!({"task": task}); count]}))["ok"], true);
    }
}

#[test]
fn a_reply_waits_for_the_commit_of_all_before_it_and_is_refused_if_that_fails() {
    let mut rig = Rig::new();
    let submit = json!({"request": "submit", "job": {"task": 1, "unique": "k"}});
    let slots = [1, 2].map(|from| rig.send(from, submit.clone()));
    assert!(rig.replies.is_empty(), "the duplicate has written nothing, but tells of the first");
    rig.fail_commit();
    assert!(slots.iter().all(|slot| rig.replies[slot]["error"]["code"] == "disk_full"));
    rig.commit_all();
    rig.pass(Span::from_secs(1));
    rig.commit_all();
    assert_eq!(rig.call(submit), json!({"ok": true, "id": 1, "duplicate": false, "state": "waiting"}));
}
