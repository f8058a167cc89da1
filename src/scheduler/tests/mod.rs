//! The scheduler in virtual time: each test jumps from one wake-up to the next.

mod dependents;
mod flows;
mod gates;
mod limits;
mod relations;
mod runs;
mod schedules;
mod steering;
mod tenants;
mod timers;

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::Value;

use super::*;
use crate::config::Config;
use crate::job::{Receipt, Route, State, Timing, WaitsFor};
use crate::time::Timestamp;

impl Scheduler {
    pub fn why(&self, id: JobId, now: Instant) -> Option<(WaitsFor, String)> {
        self.view().why(id, now)
    }

    /// All that a restart must leave as it is.
    pub fn snapshot(&self) -> String {
        let mut text = String::new();
        for id in (1..=self.last_id.0).map(JobId).filter(|id| self.jobs.get(*id).is_some()) {
            // What a running job's timer says is replaced when the attempt ends.
            let next_event = self.jobs.running.get(id).map_or(self.jobs.table[id].timer, |run| run.before).next_event();
            let timing = Timing { next_event, ..self.jobs.timing(id) };
            let priority = self.jobs.table[id].priority;
            let blocker = self.jobs.relations.blocker(id);
            writeln!(
                text,
                "{id} {:?} {:?} {priority} {blocker:?} {:?}",
                timing,
                self.grant(id),
                (self.profile(id), self.jobs.due.parties.route(self.jobs.due.key(self.jobs.table[id].lane)))
            )
            .unwrap();
        }
        let status = self.status(Instant::ZERO);
        let paused: Vec<_> = status.queues.iter().map(|queue| queue.paused).collect();
        let outages: BTreeSet<_> =
            status.targets.iter().filter_map(|target| Some((&target.name, target.since?))).collect();
        let flows = status.targets.iter().flat_map(|target| target.flows.iter().map(move |flow| (&target.name, flow)));
        let flows: BTreeSet<_> = flows.filter_map(|(target, flow)| Some((target, flow.since?))).collect();
        format!(
            "{text}{} {paused:?} {:?} {outages:?} {flows:?} {:?}",
            self.last_id,
            status.paused_tenants,
            status.schedules.iter().map(|schedule| (schedule.last_job, schedule.skipped)).collect::<Vec<_>>()
        )
    }

    /// With no jobs, nothing of any job is left.
    pub fn assert_empty(&self) {
        assert!(
            self.jobs.sleepers.is_empty()
                && self.jobs.expired.is_empty()
                && self.jobs.wall_clock_starts.is_empty()
                && self.grants().is_empty()
                && self.jobs.runs.all().is_empty()
                && self.jobs.relations.ids().is_empty()
        );
        assert_eq!((self.jobs.profiles.len(), self.jobs.due.len(), self.next_wake()), (0, 0, Instant::NEVER));
    }
}

const EPOCH: &str = "2027-01-01T00:00:00Z";

struct Rig {
    scheduler: Scheduler,
    now: Instant,
    /// Each start: the job, and the seconds since the beginning.
    starts: Vec<(u64, f64)>,
    endings: Vec<(u64, Cause, f64)>,
    events: Vec<SchedulerEvent>,
    /// What a store would hold, by key.
    stored: BTreeMap<String, StoredState>,
}

fn at(secs: f64) -> Instant {
    Instant::ZERO + Span::from_secs_f64(secs)
}

impl Rig {
    fn new(config: &str) -> Self {
        Self::starting(EPOCH, config)
    }

    fn starting(wall: &str, config: &str) -> Self {
        let mut scheduler = Scheduler::new(
            Config::from_text(config).unwrap().rules,
            Anchor::between(Instant::ZERO, wall.parse().unwrap()),
            [7; 32],
        );
        scheduler.resume(JobId::FIRST, Instant::ZERO);
        Self {
            scheduler,
            now: Instant::ZERO,
            starts: Vec::new(),
            endings: Vec::new(),
            events: Vec::new(),
            stored: BTreeMap::new(),
        }
    }

    fn receipt(&mut self, job: Value) -> Receipt {
        let job = self.scheduler.rules.admit(serde_json::from_value(job).unwrap(), None).unwrap();
        self.scheduler.submit(job, &FinalStates::default(), self.now)
    }

    /// A command, with these keys.
    fn submit(&mut self, mut keys: Value) -> u64 {
        keys["command"] = ["true"].into();
        self.receipt(keys).id.0
    }

    fn turn(&mut self) {
        let secs = (self.now - Instant::ZERO).as_secs_f64();
        self.scheduler.advance(self.now);
        while self.scheduler.next_wake() <= self.now {
            self.scheduler.advance(self.now);
        }
        for change in self.scheduler.take_changes() {
            match change {
                Change::Started(start) => self.starts.push((start.id.0, secs)),
                Change::Finished(ending) => self.endings.push((ending.id.0, ending.cause, secs)),
                Change::Event(event) => self.events.push(event),
                Change::StateSet(state) if state.is_blank() => drop(self.stored.remove(&state.key())),
                Change::StateSet(state) => drop(self.stored.insert(state.key(), state)),
                _ => {}
            }
        }
    }

    fn end(&mut self, id: u64, outcome: &str) {
        assert_eq!(self.scheduler.state(JobId(id)), Some(State::Running));
        self.scheduler.report(JobId(id), Report::new(outcome.parse().unwrap()), self.now);
        self.turn();
    }

    /// Runs until `secs`. An attempt ends at once with what `outcome` gives, or with nothing runs on.
    fn run(&mut self, secs: f64, mut outcome: impl FnMut(u64, f64) -> Option<&'static str>) {
        loop {
            self.turn();
            let time = (self.now - Instant::ZERO).as_secs_f64();
            match self.scheduler.grants().into_iter().find_map(|(id, _)| Some((id.0, outcome(id.0, time)?))) {
                Some((id, outcome)) => self.end(id, outcome),
                None if self.now == at(secs) => return,
                None => self.now = self.scheduler.next_wake().min(at(secs)),
            }
        }
    }

    fn wait(&mut self, secs: f64) {
        self.run(secs, |_, _| None);
    }

    fn order(&self) -> Vec<u64> {
        self.starts.iter().map(|(id, _)| *id).collect()
    }

    fn times(&self, id: u64) -> Vec<f64> {
        self.starts.iter().filter(|(other, _)| *other == id).map(|(_, secs)| *secs).collect()
    }

    fn waits_for(&self, id: u64) -> WaitsFor {
        self.scheduler.why(JobId(id), self.now).unwrap().0
    }

    fn why(&self, id: u64) -> String {
        self.scheduler.why(JobId(id), self.now).unwrap().1
    }

    /// A new scheduler with no jobs, which has the stored state of this one.
    fn restarted(&self, config: &str) -> Self {
        let mut rig = Self { now: self.now, ..Self::new(config) };
        for state in self.stored.values() {
            let stored = serde_json::from_str(&serde_json::to_string(state).unwrap()).unwrap();
            rig.scheduler.restore_state(stored, self.now);
        }
        rig
    }

    fn reload(&mut self, config: &str) {
        let config = Config::from_text(config).unwrap().remembering(self.scheduler.rules.known());
        self.scheduler.reload(config.rules, self.now);
        self.turn();
    }

    fn step_clock(&mut self, secs: i64) {
        let wall = Timestamp::from_micros(self.scheduler.anchor.wall(self.now).as_micros() + secs * 1_000_000);
        self.scheduler.set_anchor(Anchor::between(self.now, wall), self.now);
    }
}
