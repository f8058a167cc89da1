//! The oracle for replies. It knows only the requests and the committed history, so a reply that is early,
//! false or miscounted disagrees with it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::clients::Sent;
use super::disk::Step;
use super::jobs::Jobs;
use crate::job::{JobId, State};
use crate::policy::Cause;
use crate::scheduler::{Body, Change, Redefinition, Tried};
use crate::store::{Action, Op, Write};
use crate::time::{Instant, Span};

/// A `cancel`, `retry`, `remove` or `update` that has no reply yet. There is at most one of each.
struct Bulk {
    request: Value,
    /// The jobs that it has changed on disk and that it selects.
    changed: BTreeSet<JobId>,
    /// Those that it has brought back without selecting them, or before it came to them.
    dependents: usize,
    /// Its request's reply has been lost since it changed a job.
    is_resumed: bool,
}

pub struct Oracle {
    pub jobs: Jobs,
    pub steps: u64,
    /// For each job, every state that it has had and the step that it began in. With none, it was removed.
    states: BTreeMap<JobId, Vec<(u64, Option<State>)>>,
    /// What is on disk of each request: the names of jobs, and the messages of attempts.
    stored: BTreeMap<String, JobId>,
    /// The same, for requests that were refused.
    refused: BTreeSet<String>,
    /// For each job that had a `unique` key, and each queue that it had it in: that key, and until when it may have held it.
    keys: BTreeMap<(JobId, String), (String, Instant)>,
    /// The request that each lease was handed to.
    leases: BTreeMap<String, u64>,
    /// The attempt that each lease is for.
    leased_attempts: BTreeMap<String, (JobId, u64)>,
    /// How each attempt on disk has ended.
    outcomes: BTreeMap<(JobId, u64), Value>,
    bulks: [Option<Bulk>; 4],
    trace: bool,
}

pub fn action(request: &Value) -> Option<Action> {
    let all =
        [("cancel", Action::Cancel), ("retry", Action::Retry), ("remove", Action::Remove), ("update", Action::Update)];
    all.into_iter().find(|(name, _)| request["request"] == *name).map(|(_, action)| action)
}

fn id_of(value: &Value) -> JobId {
    JobId(value.as_u64().unwrap())
}

impl Bulk {
    fn selects(&self, id: JobId, jobs: &Jobs) -> bool {
        let Some(job) = jobs.get(id) else { return false };
        let filter = &self.request["filter"];
        let among = |list: &Value, value: Value| list.as_array().is_none_or(|list| list.contains(&value));
        among(&self.request["ids"], id.0.into())
            && among(&filter["state"], job.state.as_str().into())
            && filter["queue"].as_str().is_none_or(|queue| queue == job.queue())
    }
}

impl Oracle {
    pub fn new(jobs: Jobs, trace: bool) -> Self {
        let (states, stored, refused, keys, leases, leased_attempts, outcomes, bulks) = Default::default();
        Self { jobs, steps: 0, states, stored, refused, keys, leases, leased_attempts, outcomes, bulks, trace }
    }

    pub fn has_bulk(&self, action: Action) -> bool {
        self.bulks[action as usize].is_some()
    }

    pub fn on_request(&mut self, request: &Value) {
        if let Some(action) = action(request) {
            let bulk = Bulk { request: request.clone(), changed: BTreeSet::new(), dependents: 0, is_resumed: false };
            self.bulks[action as usize] = Some(bulk);
        }
    }

    /// Nobody will hear what became of these requests.
    pub fn give_up(&mut self, given_up: &[Sent]) {
        for action in given_up.iter().filter_map(|sent| action(&sent.request)) {
            self.bulks[action as usize] = None;
        }
    }

    pub fn on_crash(&mut self) {
        for bulk in self.bulks.iter_mut().flatten() {
            bulk.is_resumed |= !bulk.changed.is_empty();
        }
    }

    pub fn check_step(&mut self, step: Step, ops: &[Op]) {
        self.steps += 1;
        self.jobs.settings = step.settings;
        let mut revived = Vec::new();
        for op in ops {
            match op {
                Op::Write(Write::Change(change)) => {
                    if self.trace {
                        println!("{step:?} {change:?}");
                    }
                    revived.extend(if let Change::Revived { record } = change { Some(record.id) } else { None });
                    self.check_action(step, change);
                    self.jobs.change(change, step.at);
                    self.note(change, step.at);
                }
                Op::Write(Write::Remove(ids)) => {
                    for id in ids {
                        self.count(Action::Remove, *id);
                        self.jobs.remove(*id);
                        self.states.entry(*id).or_default().push((self.steps, None));
                    }
                }
                _ => {}
            }
        }
        self.jobs.end_step(&revived);
    }

    /// A bulk operation may change only a job that its request selects at that very moment.
    fn count(&mut self, action: Action, id: JobId) {
        let bulk =
            self.bulks[action as usize].as_mut().unwrap_or_else(|| panic!("nobody asked to {action:?} job {id}"));
        assert!(bulk.selects(id, &self.jobs), "{} does not select job {id} now", bulk.request);
        assert!(bulk.changed.insert(id) || action != Action::Update, "{} changes job {id} twice", bulk.request);
    }

    fn check_action(&mut self, step: Step, change: &Change) {
        let cancelled = match change {
            Change::Finished(ending) if ending.cause == Cause::Cancelled => Some(ending.id),
            Change::Regranted { id, grant } if grant.cancelled => Some(*id),
            _ => None,
        };
        let retry = self.bulks[Action::Retry as usize].as_mut();
        match (step.acting, change, cancelled) {
            (Some(Action::Cancel), _, Some(id)) if self.jobs.get(id).is_some_and(|job| !job.is_cancelled) => {
                self.count(Action::Cancel, id);
                self.jobs.cancel(id);
            }
            (Some(Action::Retry), Change::Moved { id, .. }, _)
                if retry.as_ref().is_some_and(|it| it.request["ids"][0] == id.0) =>
            {
                self.count(Action::Retry, *id);
                self.jobs.hurry(*id, step.at);
            }
            (Some(Action::Retry), Change::Revived { record }, _) => {
                let bulk = retry.expect("nobody asked for a retry");
                let is_dependent = !record.parents.is_empty();
                bulk.dependents += usize::from(is_dependent);
                if !is_dependent || bulk.selects(record.id, &self.jobs) {
                    self.count(Action::Retry, record.id);
                }
            }
            (_, Change::Redefined { id, by: Redefinition::Update | Redefinition::UpdateOfFinal, .. }, _) => {
                self.count(Action::Update, *id);
                let set = &self.bulks[Action::Update as usize].as_ref().unwrap().request["set"];
                self.jobs.update(*id, set, step.at);
            }
            (_, Change::Revived { record }, _) => panic!("job {} has come back by itself", record.id),
            _ => {}
        }
    }

    fn note(&mut self, change: &Change, now: Instant) {
        if let Change::Tried(Tried { id, attempt, .. }) = change {
            self.outcomes.insert((*id, attempt.n.into()), serde_json::json!(attempt.outcome));
        }
        let (id, tag) = match change {
            Change::Added { record, body: Body::Given(spec), .. } if spec.schedule.is_none() => {
                (record.id, spec.name.clone())
            }
            Change::Added { record, .. } | Change::Revived { record } => (record.id, None),
            Change::Tried(tried) => (tried.id, tried.attempt.message.clone().filter(|it| it.starts_with('#'))),
            Change::Redefined { id, job, by: Redefinition::Replacement } => (*id, job.spec.name.clone()),
            Change::Moved { id, .. } | Change::Redefined { id, by: Redefinition::Update, .. } => (*id, None),
            Change::Started(start) => (start.id, None),
            Change::Finished(ending) => (ending.id, None),
            _ => return,
        };
        if let Some(tag) = tag {
            assert!(!self.refused.contains(&tag), "{tag} was refused, and takes effect");
            assert!(self.stored.insert(tag.clone(), id).is_none(), "{tag} takes effect twice");
        }
        let job = self.jobs.get(id).unwrap();
        self.states.entry(id).or_default().push((self.steps, Some(job.state)));
        if let Some(key) = job.spec.unique.clone() {
            let until =
                if job.state.is_final() { now + job.spec.unique_for.unwrap_or(Span::ZERO) } else { Instant::NEVER };
            self.keys.insert((id, job.queue().to_owned()), (key, until));
        }
    }

    /// Whether the job has been in that state, or with none has not existed, at some time since `step`.
    fn has_been(&self, id: JobId, state: Option<State>, step: u64) -> bool {
        let history = self.states.get(&id).map_or(&[][..], Vec::as_slice);
        let later = history.partition_point(|(began, _)| *began <= step);
        history[..later].last().and_then(|(_, state)| *state) == state
            || history[later..].iter().any(|it| it.1 == state)
    }

    pub fn check_reply(&mut self, sent: &Sent, reply: &Value) {
        if self.trace {
            println!("{sent:?} gets {reply}");
        }
        let request = &sent.request;
        if sent.is_resent {
            self.jobs.sights.insert("resent");
        }
        if let Some(action) = action(request) {
            return self.check_bulk(action, reply);
        }
        if let Some(code) = reply["error"]["code"].as_str() {
            return self.check_refusal(sent, code);
        }
        match request["request"].as_str().unwrap() {
            "submit" => self.check_receipts(sent, reply["jobs"].as_array().unwrap()),
            "finish" => {
                assert!(self.stored.contains_key(request["message"].as_str().unwrap()), "{request} is not on disk")
            }
            "finish_all" => {
                let unknown = reply["unknown"].as_array().unwrap();
                for lease in request["leases"].as_array().unwrap().iter().filter(|lease| !unknown.contains(lease)) {
                    let stored = self.outcomes.get(&self.leased_attempts[&lease.to_string()]);
                    // Any failure of a job that has been cancelled is stored as that.
                    let was_cancelled = request["outcome"] != "ok" && stored.is_some_and(|it| it == "cancelled");
                    assert!(was_cancelled || stored == Some(&request["outcome"]), "{request} is not on disk");
                    self.jobs.sights.insert("finished together");
                }
            }
            "show" | "wait" => {
                let state: State = reply["job"]["state"].as_str().unwrap().parse().unwrap();
                assert!(self.has_been(id_of(&request["id"]), Some(state), sent.step), "{request} gets {reply}");
                assert!(state.is_final() || request["request"] == "show", "{request} gets {reply}");
            }
            "lease" => {
                for leased in reply["leases"].as_array().unwrap() {
                    assert!(
                        self.has_been(id_of(&leased["id"]), Some(State::Running), sent.step),
                        "{leased} is not on disk"
                    );
                    let first = self.leases.entry(leased["lease"].to_string()).or_insert(sent.number);
                    assert_eq!(*first, sent.number, "{leased} goes to two workers");
                    let attempt = (id_of(&leased["id"]), leased["attempt"].as_u64().unwrap());
                    self.leased_attempts.insert(leased["lease"].to_string(), attempt);
                    self.jobs.sights.extend(sent.is_resent.then_some("leased again"));
                }
            }
            _ => {}
        }
    }

    fn check_receipts(&mut self, sent: &Sent, receipts: &[Value]) {
        let mut last = None;
        for (job, receipt) in sent.request["jobs"].as_array().unwrap().iter().zip(receipts) {
            let id = id_of(&receipt["id"]);
            let name = job["name"].as_str().unwrap();
            if receipt["duplicate"] == true {
                self.jobs.sights.insert("duplicate");
                let queue = job["queue"].as_str().unwrap_or("default").to_owned();
                let (key, until) = self.keys.get(&(id, queue)).unwrap_or_else(|| panic!("job {id} has no key on disk"));
                assert!(job["unique"] == **key, "{job} gets {receipt}");
                assert!(
                    sent.at <= *until || self.has_been(id, Some(State::Waiting), sent.step),
                    "job {id} held no key"
                );
                if receipt["replaced"] == true {
                    assert_eq!(self.stored.get(name), Some(&id), "{name} has replaced a job, and is not on disk");
                } else {
                    self.refuse(name);
                }
            } else {
                assert_eq!(self.stored.get(name), Some(&id), "{name} is acknowledged, and is not on disk");
                assert!(last.replace(id).is_none_or(|last| last.0 + 1 == id.0), "the ids of a batch have a gap");
            }
        }
    }

    fn refuse(&mut self, tag: &str) {
        assert!(!self.stored.contains_key(tag), "{tag} is refused, and has taken effect");
        self.refused.insert(tag.to_owned());
    }

    fn check_refusal(&mut self, sent: &Sent, code: &str) {
        let request = &sent.request;
        self.jobs.sights.extend((code == "disk_full").then_some("refused"));
        let jobs = request["jobs"].as_array().map_or(&[][..], Vec::as_slice);
        for tag in jobs.iter().map(|job| &job["name"]).chain([&request["message"]]).filter_map(Value::as_str) {
            self.refuse(tag);
        }
        if code == "unknown_job" && request["id"].is_u64() {
            assert!(
                self.has_been(id_of(&request["id"]), None, sent.step),
                "{request} is told that there is no such job"
            );
        }
    }

    fn check_bulk(&mut self, action: Action, reply: &Value) {
        let bulk = self.bulks[action as usize].take().unwrap();
        let count = reply["count"].as_u64().or(reply["error"]["count"].as_u64()).unwrap_or(0) as usize;
        // A dependent that was submitted after the request began comes back uncounted.
        let least = bulk.changed.len().saturating_sub(bulk.dependents);
        assert!(
            (least..=bulk.changed.len()).contains(&count),
            "{} changed {:?}, and gets {reply}",
            bulk.request,
            bulk.changed
        );
        self.jobs.sights.extend((reply["error"]["code"] == "disk_full" && count > 0).then_some("partial count"));
        self.jobs.sights.extend(bulk.is_resumed.then_some("resumed bulk"));
    }
}
