//! The targets that jobs depend on, and how long what is known of each is kept.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use compact_str::CompactString;

use super::alarms::Alarms;
use super::control::Control;
use super::gates::expiry;
use super::interned::{Interned, Keyed, id};
use super::pacing::{Pacing, Scope};
use crate::job::{FlowKey, JobId, as_host};
use crate::rules::Rules;
use crate::scheduler::{BUDGET, Change, StoredState};
use crate::time::{Instant, Span};

/// How long a target or a flow with a recent error is remembered once its jobs are gone.
const KEEP_AFTER_ERROR: Span = Span::from_secs(300);
/// Beyond this many controls, a target with a single job does not keep one just to remember that job's failure.
const MANY_CONTROLS: usize = 10_000;
/// Finding the jobs past `max_outage` scans all that are held, so scans are this far apart for each held job.
const SCAN_PAUSE_PER_JOB: Span = Span::from_micros(20);

id!(TargetId);

pub struct Target {
    pub name: CompactString,
    /// Its unfinished jobs, and those among them that are due.
    jobs: u32,
    pub held: u32,
    /// It has none before its first attempt, since there may be a million such targets. Until then it takes any job.
    pub control: Option<Box<Control>>,
}

impl Keyed for Target {
    type Id = TargetId;
    type Key<'a> = &'a str;

    fn key(&self) -> &str {
        &self.name
    }

    fn has_key(&self, key: &str) -> bool {
        self.name == key
    }
}

/// A due job that a gate may be holding.
pub struct HeldJob {
    pub id: JobId,
    pub flow: Option<FlowKey>,
    pub is_retry: bool,
    pub born: Instant,
}

#[derive(Default)]
pub struct Targets {
    pub all: Interned<Target>,
    controls: usize,
    /// When a held job may have reached `max_outage`.
    expiries: Alarms<TargetId>,
    /// When a target or one of its flows may be forgotten, having no jobs. Nothing wakes up for this.
    idle: Alarms<(TargetId, Scope)>,
}

impl Targets {
    /// The target with exactly this name, or else the host that it names in any case.
    pub fn find(&self, name: &str) -> Option<TargetId> {
        self.all.find(name).or_else(|| self.all.find(&as_host(name)?))
    }

    fn find_or_add(&mut self, name: &str) -> TargetId {
        let new = || Target { name: name.into(), jobs: 0, held: 0, control: None };
        self.all.find(name).unwrap_or_else(|| self.all.insert(new()))
    }

    pub fn control(&self, id: Option<TargetId>) -> Option<&Control> {
        self.all[id?].control.as_deref()
    }

    /// Makes one if the target has none.
    pub fn control_mut(&mut self, id: TargetId, rules: &Rules) -> &mut Control {
        let Target { name, control, .. } = &mut self.all[id];
        control.get_or_insert_with(|| {
            self.controls += 1;
            Box::new(Control::new(name, Arc::clone(rules.target(name))))
        })
    }

    pub fn join(&mut self, name: &str, flow: Option<FlowKey>) -> TargetId {
        let id = self.find_or_add(name);
        self[id].jobs += 1;
        if self[id].control.is_some() {
            self.idle.clear((id, Scope::Target));
            self.keep_flow(id, flow);
        }
        id
    }

    pub fn keep_flow(&mut self, id: TargetId, flow: Option<FlowKey>) {
        if let Some(key) = flow {
            self.idle.clear((id, Scope::Flow(key)));
        }
    }

    /// Counts one job less. `emptied` is its flow, if it was the last of its lane.
    pub fn leave(&mut self, id: TargetId, emptied: Option<FlowKey>, now: Instant) {
        self[id].jobs -= 1;
        if let Some((key, control)) = emptied.zip(self[id].control.as_mut())
            && !control.forget_flow_if_plain(key)
        {
            self.idle.set((id, Scope::Flow(key)), now + KEEP_AFTER_ERROR);
        }
        self.schedule_removal_if_idle(id, now);
    }

    fn schedule_removal_if_idle(&mut self, id: TargetId, now: Instant) {
        let target = &self.all[id];
        match &target.control {
            _ if target.jobs > 0 => {}
            None => self.remove(id),
            Some(control) => {
                let has_error = control.gates.target.last_error().is_some()
                    || !control.gates.flows.is_empty()
                    || control.traffic.keeps_failing();
                let linger = if has_error { now + KEEP_AFTER_ERROR } else { now };
                let needed = control.meter.rested(&control.settings.limits).max(control.pacing.forgotten_at());
                self.idle.set((id, Scope::Target), linger.max(needed.unwrap_or(now)));
                self.expiries.clear(id);
            }
        }
    }

    fn remove(&mut self, id: TargetId) {
        self.controls -= usize::from(self.all.remove(id).control.is_some());
        self.idle.clear_all((id, Scope::Target)..(id.next(), Scope::Target));
        self.expiries.clear(id);
    }

    /// Follows the end of an attempt.
    pub fn settle(&mut self, id: TargetId, flow: Option<FlowKey>) {
        self.watch_expiry(id, flow, true, Instant::ZERO);
        let target = &mut self.all[id];
        let is_dispensable = |control: &mut Box<Control>| {
            let has_state = control.is_stored || !control.gates.flows.is_empty();
            control.meter.running == 0 && !has_state && control.settings.limits.rate.is_none()
        };
        if target.jobs == 1 && self.controls > MANY_CONTROLS && target.control.take_if(is_dispensable).is_some() {
            self.controls -= 1;
        }
    }

    /// Forgets the targets and flows whose time has come. Returns those flows.
    pub fn forget_idle(&mut self, now: Instant, changes: &mut Vec<Change>) -> Vec<(TargetId, FlowKey)> {
        let mut flows = Vec::new();
        for _ in 0..BUDGET {
            let Some((id, scope)) = self.idle.pop(now) else { break };
            let Some(control) = self.all[id].control.as_mut() else { continue };
            match scope {
                Scope::Flow(key) => {
                    control.reset_flow(key, changes);
                    if !control.forget_flow_if_plain(key) {
                        self.idle.set((id, scope), now + KEEP_AFTER_ERROR);
                    }
                    flows.push((id, key));
                }
                Scope::Target => {
                    control.meter.last_start = None;
                    control.pacing = Pacing::default();
                    control.reset_gates(changes);
                    self.remove(id);
                }
            }
        }
        flows
    }

    /// Makes sure that a held job, whose timer was created at `born`, is looked at when it reaches `max_outage`.
    pub fn watch_expiry(&mut self, id: TargetId, flow: Option<FlowKey>, is_retry: bool, born: Instant) {
        let Some(control) = &self.all[id].control else { return };
        let gates = control.gates.holding_job(flow, is_retry);
        if let Some(at) = gates.map(|gate| expiry(gate, born, control.settings.max_outage)).min() {
            self.expiries.set_at_latest(id, at.max(control.next_scan));
        }
    }

    pub fn next_expiry(&mut self, now: Instant) -> Option<TargetId> {
        self.expiries.pop(now)
    }

    /// Returns up to `most` jobs that have reached `max_outage`. A gate whose probe is overdue, as after a pause or a
    /// restart, expires nothing, since the target may be back. That probe's failure sets the alarm again.
    pub fn outlasted(
        &mut self,
        id: TargetId,
        held: impl Iterator<Item = HeldJob>,
        most: u32,
        now: Instant,
    ) -> Vec<JobId> {
        let Some(control) = self.all[id].control.as_mut() else { return Vec::new() };
        let mut over = Vec::new();
        let mut next = Instant::NEVER;
        let mut scanned = 0;
        for job in held {
            if over.len() == most as usize {
                self.expiries.set(id, now);
                return over;
            }
            let gates = control.gates.holding_job(job.flow, job.is_retry);
            let probed = gates.filter(|gate| gate.next_probe().is_some_and(|next| now < next));
            match probed.map(|gate| expiry(gate, job.born, control.settings.max_outage)).min() {
                Some(at) if at <= now => over.push(job.id),
                Some(at) => next = next.min(at),
                None => {}
            }
            scanned += 1;
        }
        control.next_scan = now + SCAN_PAUSE_PER_JOB.times(scanned);
        self.expiries.set(id, next.max(control.next_scan));
        over
    }

    pub fn next_wake(&self) -> Instant {
        self.expiries.next()
    }

    pub fn reload(&mut self, rules: &Rules, now: Instant, changes: &mut Vec<Change>) {
        let ids: Vec<_> = self.all.iter().filter(|(_, target)| target.control.is_some()).map(|(id, _)| id).collect();
        for id in ids {
            let settings = Arc::clone(rules.target(&self[id].name));
            let control = self.control_mut(id, rules);
            if !settings.learn {
                control.pacing = Pacing::default();
            }
            control.settings = settings;
            if !control.settings.gate {
                control.reset_gates(changes);
            }
            // A shorter `max_outage` applies at once.
            if control.gates.target.hold().is_some() || !control.gates.flows.is_empty() {
                self.expiries.set(id, now);
            }
            self.schedule_removal_if_idle(id, now);
        }
    }

    /// Takes up what was stored of the target `name`, or of its flow.
    pub fn restore(&mut self, name: &str, flow: Option<FlowKey>, stored: StoredState, rules: &Rules, now: Instant) {
        let id = self.find_or_add(name);
        self.control_mut(id, rules).restore(stored, now);
        if let Some(key) = flow {
            self.idle.set((id, Scope::Flow(key)), now + KEEP_AFTER_ERROR);
        }
        self.schedule_removal_if_idle(id, now);
    }
}

impl Index<TargetId> for Targets {
    type Output = Target;

    fn index(&self, id: TargetId) -> &Target {
        &self.all[id]
    }
}

impl IndexMut<TargetId> for Targets {
    fn index_mut(&mut self, id: TargetId) -> &mut Target {
        &mut self.all[id]
    }
}
