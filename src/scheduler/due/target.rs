//! Each target's limits and gate, for as long as jobs depend on it.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use foldhash::HashMap;
use slab::Slab;

use super::LaneId;
use super::gate::{AttemptSeq, Demand, Gate, HealthSignal};
use super::meter::{Limit, Meter};
use crate::job::{JobId, as_host};
use crate::rules::Rules;
use crate::scheduler::change::Outage;
use crate::scheduler::{BUDGET, Change, SchedulerEvent, StoredState};
use crate::status::GateState;
use crate::time::{Instant, Span};

pub use super::gate::Admit;

/// How long a target with a recent error is remembered once its jobs are gone.
const KEEP_AFTER_ERROR: Span = Span::from_secs(300);
/// Finding the jobs past `max_outage` scans all that are held, so scans are this far apart for each held job.
const SCAN_PAUSE_PER_JOB: Span = Span::from_micros(20);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TargetId(usize);

pub struct Target {
    pub name: String,
    pub meter: Meter,
    pub gate: Gate,
    pub lanes: Vec<LaneId>,
    pub held: u64,
    /// Whether it has refused a job, and nothing has changed for it since.
    pub is_refusing: bool,
    has_gate: bool,
    max_outage: Span,
    /// Whether the store holds any state for it.
    is_stored: bool,
}

impl Target {
    pub fn started(&mut self, now: Instant, changes: &mut Vec<Change>) -> AttemptSeq {
        self.meter.running += 1;
        self.meter.record_start(now);
        if self.meter.start_to_store().is_some() {
            self.store(changes);
        }
        self.gate.started()
    }

    pub fn probe(&mut self, job: Option<JobId>, now: Instant, changes: &mut Vec<Change>) {
        self.watch(changes, |target| target.gate.probe(job, now));
    }

    pub fn concurrency(&self) -> u32 {
        self.meter.limits.concurrency.unwrap_or(u32::MAX)
    }

    /// Runs `change`, and reports what it did to the gate.
    fn watch(&mut self, changes: &mut Vec<Change>, change: impl FnOnce(&mut Self)) {
        let state = self.gate.state();
        let outage = self.gate.outage().cloned();
        change(self);
        if self.gate.outage() != outage.as_ref() {
            self.store(changes);
        }
        if self.gate.state() != state {
            let error = self.gate.last_error().cloned();
            changes.push(Change::Event(SchedulerEvent::Gate {
                target: self.name.clone(),
                state: self.gate.state(),
                error,
            }));
        }
    }

    fn store(&mut self, changes: &mut Vec<Change>) {
        let stored = StoredState::Target {
            name: self.name.clone(),
            outage: self.gate.outage().cloned(),
            last_start: self.meter.start_to_store(),
        };
        self.is_stored = !stored.is_blank();
        changes.push(Change::StateSet(stored));
    }

    fn configure(&mut self, rules: &Rules) {
        let settings = rules.target(&self.name);
        self.meter.limits = settings.limits;
        self.has_gate = settings.gate;
        self.max_outage = settings.max_outage;
    }

    /// When a held job whose timer was created at `born` reaches `max_outage`.
    fn expiry(&self, born: Instant) -> Instant {
        let outage = self.gate.outage().filter(|_| self.gate.state() == GateState::Holding);
        outage.map_or(Instant::NEVER, |outage| outage.since.max(born) + self.max_outage)
    }
}

/// At most one time for each target.
#[derive(Default)]
struct Alarms {
    times: HashMap<TargetId, Instant>,
    order: BTreeSet<(Instant, TargetId)>,
}

impl Alarms {
    fn set(&mut self, id: TargetId, at: Instant) {
        if let Some(old) = self.times.remove(&id) {
            self.order.remove(&(old, id));
        }
        if at != Instant::NEVER {
            self.times.insert(id, at);
            self.order.insert((at, id));
        }
    }

    fn next(&self) -> Instant {
        self.order.first().map_or(Instant::NEVER, |(at, _)| *at)
    }

    fn pop(&mut self, now: Instant) -> Option<TargetId> {
        let &(_, id) = self.order.first().filter(|(at, _)| *at <= now)?;
        self.set(id, Instant::NEVER);
        Some(id)
    }
}

#[derive(Default)]
pub struct Targets {
    all: Slab<Target>,
    ids: HashMap<String, TargetId>,
    /// When a refusing target may admit a job again.
    alarms: Alarms,
    /// When a held job may have reached `max_outage`.
    expiries: Alarms,
    /// When a target with no jobs may be forgotten. Nothing wakes up for this.
    idle: Alarms,
}

impl Targets {
    /// The target with exactly this name, or else the host that it names in any case.
    pub fn find(&self, name: &str) -> Option<TargetId> {
        self.ids.get(name).or_else(|| self.ids.get(&as_host(name)?)).copied()
    }

    pub fn find_or_add(&mut self, name: &str, rules: &Rules) -> TargetId {
        *self.ids.entry(name.to_owned()).or_insert_with(|| {
            let mut target = Target {
                name: name.to_owned(),
                meter: Meter::default(),
                gate: Gate::default(),
                lanes: Vec::new(),
                held: 0,
                is_refusing: false,
                has_gate: true,
                max_outage: Span::FOREVER,
                is_stored: false,
            };
            target.configure(rules);
            TargetId(self.all.insert(target))
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Target> {
        self.all.iter().map(|(_, target)| target)
    }

    pub fn attach(&mut self, id: TargetId, lane: LaneId) {
        self[id].lanes.push(lane);
        self.idle.set(id, Instant::NEVER);
    }

    pub fn detach(&mut self, id: TargetId, lane: LaneId, now: Instant) {
        self[id].lanes.retain(|other| *other != lane);
        self.schedule_removal_if_idle(id, now);
    }

    fn schedule_removal_if_idle(&mut self, id: TargetId, now: Instant) {
        let target = &mut self.all[id.0];
        if target.lanes.is_empty() {
            target.is_refusing = false;
            let linger = if target.gate.last_error().is_some() { now + KEEP_AFTER_ERROR } else { now };
            self.idle.set(id, linger.max(target.meter.next_start().unwrap_or(now)));
            self.alarms.set(id, Instant::NEVER);
            self.expiries.set(id, Instant::NEVER);
        }
    }

    pub fn forget_idle(&mut self, now: Instant, changes: &mut Vec<Change>) {
        for id in std::iter::from_fn(|| self.idle.pop(now)).take(BUDGET as usize) {
            let mut target = self.all.remove(id.0);
            self.ids.remove(&target.name);
            target.meter.last_start = None;
            target.watch(changes, |target| target.gate.reset());
            if target.is_stored {
                target.store(changes);
            }
        }
    }

    pub fn hold(&mut self, id: TargetId, born: Instant) {
        self[id].held += 1;
        let expiry = self[id].expiry(born);
        if expiry < self.expiries.times.get(&id).copied().unwrap_or(Instant::NEVER) {
            self.expiries.set(id, expiry);
        }
    }

    /// What the target takes now. If that is nothing until a known time, it sets its alarm.
    pub fn admit(&mut self, id: TargetId, now: Instant) -> Admit {
        let target = &self.all[id.0];
        let (admit, again) = match target.meter.reached(now) {
            Some(Limit::Concurrency(_)) => (Admit::Nothing, None),
            Some(Limit::Rate(_, next)) => (Admit::Nothing, Some(next)),
            None => (target.gate.admit(target.meter.running, now), target.gate.next_probe().filter(|next| now < *next)),
        };
        if let Some(again) = again {
            self.alarms.set(id, again);
        }
        admit
    }

    pub fn ended(
        &mut self,
        id: TargetId,
        seq: AttemptSeq,
        job: JobId,
        health: HealthSignal,
        now: Instant,
        changes: &mut Vec<Change>,
    ) {
        let target = &mut self.all[id.0];
        target.meter.running -= 1;
        let before = target.expiry(Instant::ZERO);
        if target.has_gate {
            let demand = Demand { backlog: target.held, concurrency: target.concurrency() };
            target.watch(changes, |target| target.gate.ended(seq, job, health, demand, now));
        }
        if target.expiry(Instant::ZERO) != before || !self.expiries.times.contains_key(&id) {
            self.expiries.set(id, target.expiry(Instant::ZERO));
        }
    }

    pub fn next_alarm(&mut self, now: Instant) -> Option<TargetId> {
        self.alarms.pop(now)
    }

    /// Passes over a target whose probe is overdue, as after a pause or a restart: it may be back.
    /// That probe's failure sets its alarm again.
    pub fn next_expiry(&mut self, now: Instant) -> Option<TargetId> {
        std::iter::from_fn(|| self.expiries.pop(now))
            .find(|id| self.all[id.0].gate.next_probe().is_some_and(|next| now < next))
    }

    /// Returns the jobs that have reached `max_outage`. `held` has each job with its timer's creation time.
    pub fn outlasted(&mut self, id: TargetId, held: Vec<(JobId, Instant)>, now: Instant) -> Vec<JobId> {
        let target = &self.all[id.0];
        let rested = now + SCAN_PAUSE_PER_JOB.times(held.len() as i64);
        let (over, rest): (Vec<_>, Vec<_>) = held.into_iter().partition(|(_, born)| target.expiry(*born) <= now);
        let next = rest.iter().map(|(_, born)| target.expiry(*born)).min().unwrap_or(Instant::NEVER);
        self.expiries.set(id, next.max(rested));
        over.into_iter().map(|(id, _)| id).collect()
    }

    pub fn next_wake(&self) -> Instant {
        self.alarms.next().min(self.expiries.next())
    }

    /// Applies new rules. Returns every target, since any of them may now admit more.
    pub fn reload(&mut self, rules: &Rules, now: Instant, changes: &mut Vec<Change>) -> Vec<TargetId> {
        let ids: Vec<_> = self.all.iter().map(|(id, _)| TargetId(id)).collect();
        for id in ids.iter().copied() {
            self[id].configure(rules);
            if !self[id].has_gate {
                self[id].watch(changes, |target| target.gate.reset());
            }
            self.expiries.set(id, self[id].expiry(Instant::ZERO));
            self.schedule_removal_if_idle(id, now);
        }
        ids
    }

    pub fn restore(&mut self, id: TargetId, outage: Option<Outage>, last_start: Option<Instant>, now: Instant) {
        let target = &mut self.all[id.0];
        target.meter.last_start = last_start;
        target.is_stored = true;
        if let Some(outage) = outage.filter(|_| target.has_gate) {
            target.gate = Gate::restored(outage);
        }
        self.expiries.set(id, target.expiry(Instant::ZERO));
        self.schedule_removal_if_idle(id, now);
    }
}

impl Index<TargetId> for Targets {
    type Output = Target;

    fn index(&self, id: TargetId) -> &Target {
        &self.all[id.0]
    }
}

impl IndexMut<TargetId> for Targets {
    fn index_mut(&mut self, id: TargetId) -> &mut Target {
        &mut self.all[id.0]
    }
}
