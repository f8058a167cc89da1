//! Holds the jobs that are due, and picks the one that may start next.
//!
//! Jobs of one queue, class, target, tenant and flow are held back for the same reasons, so they stand in one lane,
//! and only the head of each lane is ever looked at. A lane that is refused is parked until something changes for it.
//! So held jobs cost nothing, and block no others.

mod admission;
mod alarms;
mod control;
mod forecast;
mod gate;
mod gates;
mod interned;
mod lanes;
mod line;
mod load;
mod meter;
mod offers;
mod pacing;
mod parties;
mod pass;
mod pools;
mod probes;
mod queue;
mod shares;
mod signal;
mod status;
mod target;
mod tenant;
mod traffic;
mod why;
mod window;

use std::sync::Arc;

use super::running::RunningAttempt;
use super::table::{Entry, Table};
use super::{BUDGET, Change};
use crate::job::{Holder, JobId, Kind, Route};
use crate::rules::Rules;
use crate::time::Instant;
use admission::{Admission, Stall};
use gate::Admit;
use lanes::{Lane, LaneKey, Lanes, Rank};
use line::{Blocker, Line, List, Place, TargetList, Waiting};
use offers::Offers;
use parties::Parties;
use pass::Pass;
use queue::Class;
use target::HeldJob;

pub use admission::Recipient;
pub use lanes::LaneId;
pub use pacing::StoredPace;
pub use parties::AttemptStart;
pub use queue::GroupId;
pub use signal::Evidence;

pub struct DueJobs {
    lanes: Lanes,
    line: Line,
    offers: Offers,
    pub parties: Parties,
    /// By kind.
    stalls: [Stall; 3],
    /// How often a group was asked whether it can start a job.
    #[cfg(test)]
    pub looks: std::cell::Cell<usize>,
}

impl DueJobs {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            lanes: Lanes::default(),
            line: Line::default(),
            offers: Offers::default(),
            parties: Parties::new(rules),
            stalls: Default::default(),
            #[cfg(test)]
            looks: Default::default(),
        }
    }

    /// For asking what may start at `now`, and why the rest may not.
    pub fn at(&self, now: Instant) -> Admission<'_> {
        let Self { lanes, line, parties: Parties { rules, queues, tenants, targets, pools }, stalls, .. } = self;
        Admission { rules, lanes, line, queues, tenants, targets, pools, stalls, now }
    }

    /// Counts one more unfinished job, and returns its lane.
    pub fn join(&mut self, group: GroupId, route: &Route) -> LaneId {
        let key = self.parties.join(group, route);
        let id = self.lanes.all.find(key).unwrap_or_else(|| self.lanes.all.insert(Lane { key, jobs: 0, head: None }));
        self.lanes[id].jobs += 1;
        id
    }

    pub fn leave(&mut self, id: LaneId, now: Instant) {
        self.lanes[id].jobs -= 1;
        let Lane { key, jobs, head } = self.lanes[id];
        if jobs == 0 {
            debug_assert!(head.is_none());
            self.lanes.all.remove(id);
        }
        let hold_number = |parties: &Parties| parties.targets.control(key.target).map(|it| it.gates.hold_number);
        let before = hold_number(&self.parties);
        self.parties.leave(key, jobs == 0, now);
        // A target that has a control is not removed here, so it can be asked again.
        if let Some(target) = key.target.filter(|_| before.is_some() && before != hold_number(&self.parties)) {
            self.line.wake_target(target);
        }
    }

    pub fn key(&self, lane: LaneId) -> LaneKey {
        self.lanes[lane].key
    }

    fn waiting(&self, id: LaneId) -> Option<Waiting> {
        let Lane { key, head, .. } = self.lanes[id];
        head.map(|head| Waiting { id, key, head })
    }

    pub fn hold(&mut self, id: JobId, job: &Entry) {
        let (before, rank) = (self.waiting(job.lane), Rank::of(id, job));
        let key = self.lanes[job.lane].key;
        self.lanes.insert(job.lane, rank);
        let waiting = Waiting { id: job.lane, key, head: before.map_or(rank, |lane| lane.head.min(rank)) };
        // A gate may let a first attempt pass the retries ahead of it.
        let may_pass = |lane: Waiting| {
            lane.head.is_retry && !rank.is_retry && matches!(self.line.place(lane.id), Place::Parked(_))
        };
        match before {
            None => {
                let stamp = self.parties.next_stamp(key);
                self.line.enter(waiting, stamp);
            }
            Some(before) if rank < before.head || may_pass(before) => {
                self.line.leave(before);
                self.line.enter(waiting, self.line.stamp(job.lane));
            }
            Some(_) => {}
        }
        self.parties.hold(key, job);
    }

    /// Takes a job out of its lane, if it is there.
    pub fn release(&mut self, id: JobId, job: &Entry) {
        let Some(before) = self.take_out(id, job).filter(|lane| lane.head.id == id) else { return };
        let stamp = self.line.stamp(job.lane);
        self.line.leave(before);
        match (self.waiting(job.lane), before.key.tenant) {
            (Some(lane), _) => self.line.enter(lane, stamp),
            (None, Some(tenant)) => self.parties.tenants[tenant].return_round(stamp.round()),
            (None, None) => {}
        }
    }

    /// Takes a job out for its start, and sends its lane to the back of the line.
    fn take_turn(&mut self, id: JobId, job: &Entry) {
        let Some(before) = self.take_out(id, job) else { return };
        self.parties.take_turn(before.key, self.line.stamp(job.lane));
        self.line.leave(before);
        if let Some(lane) = self.waiting(job.lane) {
            let stamp = self.parties.next_stamp(lane.key);
            self.line.enter(lane, stamp);
        }
    }

    /// Returns the lane as it stands in line, if the job was in it.
    fn take_out(&mut self, id: JobId, job: &Entry) -> Option<Waiting> {
        let before = self.waiting(job.lane).filter(|_| self.lanes.remove(job.lane, Rank::of(id, job)))?;
        self.parties.release(before.key);
        Some(before)
    }

    /// Takes out the job that `recipient` should start now, if any may start. Each lane that it moves spends `budget`.
    pub fn pick(&mut self, recipient: Recipient, budget: &mut u32, now: Instant, jobs: &Table) -> Option<JobId> {
        loop {
            self.offers.refresh(&mut self.parties.queues, &mut self.line, now);
            let admission = self.at(now);
            let Parties { queues, rules, .. } = &self.parties;
            let can_start = |group| {
                #[cfg(test)]
                self.looks.update(|looks| looks + 1);
                admission.can_start(recipient, group)
            };
            let turn = match recipient {
                Recipient::Pool => self.offers.next_turn(queues, &self.line, rules, can_start),
                Recipient::Worker { queue, .. } => {
                    queues.best_offer(queue, &self.line, rules, can_start).map(|offer| offer.turn)
                }
            }?;
            let lane = self.waiting(turn.lane)?;
            let id = match admission.admit_lane(lane.id) {
                Ok(_) if self.parties.has_missed_turn(lane.key, turn.stamp) => {
                    self.line.leave(lane);
                    let stamp = self.parties.next_stamp(lane.key);
                    self.line.enter(lane, stamp);
                    *budget = budget.checked_sub(1)?;
                    continue;
                }
                Ok(pass) if pass.is_probe() => self.choose_probe(lane, pass, recipient, now, jobs),
                Ok(pass) => admission.job_for(lane.id, pass).map(|job| job.id),
                Err(refusal) => {
                    self.line.park(lane, refusal.blocker, refusal.until);
                    *budget = budget.checked_sub(1)?;
                    continue;
                }
            };
            let id = id.unwrap_or(lane.head.id);
            self.take_turn(id, &jobs[id]);
            return Some(id);
        }
    }

    fn choose_probe(
        &mut self,
        lane: Waiting,
        pass: Pass,
        recipient: Recipient,
        now: Instant,
        jobs: &Table,
    ) -> Option<JobId> {
        let admission = self.at(now);
        let gates = &self.parties.targets.control(lane.key.target)?.gates;
        let wanted = [gates.target.probes.wanted, gates.flow(lane.key.flow).and_then(|flow| flow.gate.probes.wanted)];
        if let Some(id) =
            wanted.into_iter().flatten().find(|id| admission.may_probe(*id, lane.id, pass, recipient, jobs))
        {
            return Some(id);
        }
        let candidates = admission.probe_candidates(lane.id, pass, recipient, jobs);
        let gates = &mut self.parties.targets[lane.key.target?].control.as_mut()?.gates;
        let gate =
            if pass.of_target == Admit::Probe { &mut gates.target } else { &mut gates.flow_mut(lane.key.flow)?.gate };
        gate.probes.choose(&candidates)
    }

    pub fn started(
        &mut self,
        id: JobId,
        job: &Entry,
        holder: Option<Holder>,
        now: Instant,
        changes: &mut Vec<Change>,
    ) -> AttemptStart {
        let start = self.parties.started(id, job, self.key(job.lane), holder, now, changes);
        self.wake_released(job.lane);
        start
    }

    /// With no `evidence`, the attempt says nothing of its target.
    pub fn ended(
        &mut self,
        id: JobId,
        lane: LaneId,
        run: &RunningAttempt,
        evidence: Option<Evidence<'_>>,
        now: Instant,
        changes: &mut Vec<Change>,
    ) {
        self.parties.ended(id, &self.lanes[lane], run, evidence, now, changes);
        self.wake_released(lane);
        self.wake_blockers(lane);
    }

    /// Wakes all lanes of this lane's target, if its pacing has cut their waits short.
    fn wake_released(&mut self, lane: LaneId) {
        let target = self.key(lane).target;
        let control = target.and_then(|target| self.parties.targets[target].control.as_mut());
        if control.is_some_and(|control| control.pacing.take_released()) {
            self.line.wake_all(target);
        }
    }

    fn wake_blockers(&mut self, lane: LaneId) {
        if let Some(target) = self.key(lane).target {
            self.line.wake_target(target);
        }
        for blocker in [Blocker::Tenant, Blocker::Flow] {
            if let Some(list) = blocker.list(self.key(lane)) {
                self.line.wake(list);
            }
        }
    }

    /// Looks again at the lanes whose wait is over, and forgets the targets and tenants that have had no jobs.
    pub fn poll(&mut self, now: Instant, changes: &mut Vec<Change>) {
        self.parties.tenants.forget_idle(&self.parties.queues, now, changes);
        for (target, flow) in self.parties.targets.forget_idle(now, changes) {
            self.line.wake(List::Target(target, TargetList::of_flow(Some(flow))));
            self.line.wake_target(target);
        }
        for _ in 0..BUDGET {
            if !self.line.wake_next_due(now) {
                return;
            }
        }
    }

    /// Up to `most` jobs of one target that have been held for `max_outage`.
    pub fn outlasted(&mut self, most: u32, now: Instant, jobs: &Table) -> Vec<JobId> {
        let Some(target) = self.parties.targets.next_expiry(now) else { return Vec::new() };
        // A lane is parked only when a worker is free for it. One that has been held for long is near the front till then.
        let ready = self.line.first_ready(BUDGET as usize).filter(|lane| self.lanes[*lane].key.target == Some(target));
        let held = self.line.parked_at(target).chain(ready).flat_map(|lane| {
            let flow = self.lanes[lane].key.flow;
            let ranks = self.lanes.part(lane, false).chain(self.lanes.part(lane, true));
            ranks.map(move |Rank { id, is_retry, .. }| HeldJob { id, flow, is_retry, born: jobs[id].born })
        });
        self.parties.targets.outlasted(target, held, most, now)
    }

    pub fn next_wake(&self, now: Instant) -> Instant {
        let stalls = self.stalls.iter().filter_map(|stall| stall.until).filter(|until| now < *until);
        stalls.fold(
            self.offers.next_wake().min(self.parties.targets.next_wake()).min(self.line.next_wake()),
            Instant::min,
        )
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        let parties = self.parties.targets.all.iter().count() + self.parties.tenants.all.iter().count();
        self.lanes.all.iter().count() + self.parties.queues.groups.iter().count() + parties
    }

    pub fn has_tasks(&self, name: &str, now: Instant) -> bool {
        let queue = self.parties.queues.find(name).filter(|queue| self.parties.queues[*queue].obstacle(now).is_none());
        let group = queue.and_then(|queue| self.parties.queues.groups.find((queue, &Class::TASKS)));
        group.is_some_and(|group| self.line.firsts(group).next().is_some())
    }

    pub fn pause_tenant(&mut self, name: &str, queue: Option<&str>, paused: bool, changes: &mut Vec<Change>) {
        self.parties.tenants.pause(name, queue, paused, changes);
        for tenant in
            self.parties.queues.by_name().filter_map(|(queue, _)| self.parties.tenants.all.find((queue, name)))
        {
            self.line.wake(List::Tenant(tenant));
        }
    }

    /// Lets the next probe of the target and of each of its flows go now. Returns whether there is such a target.
    pub fn probe(&mut self, name: &str, now: Instant, changes: &mut Vec<Change>) -> bool {
        let Some(target) = self.parties.targets.find(name) else { return false };
        if let Some(control) = &mut self.parties.targets[target].control {
            let flows: Vec<_> = control.gates.flows.keys().copied().map(Some).collect();
            control.probe(flows.into_iter().chain([None]), None, now, changes);
        }
        self.line.wake_all(Some(target));
        true
    }

    /// Lets `job` be the next probe of its target and its flow, and that go now.
    pub fn probe_with(&mut self, lane: LaneId, job: JobId, now: Instant, changes: &mut Vec<Change>) {
        let key = self.lanes[lane].key;
        if let Some(control) = key.target.and_then(|target| self.parties.targets[target].control.as_mut())
            && control.probe([key.flow], Some(job), now, changes)
        {
            self.line.wake_all(key.target);
        }
        self.wake_blockers(lane);
    }

    pub fn stall(&mut self, kind: Kind, until: Instant, why: &str) {
        self.stalls[kind as usize] = Stall { until: Some(until), why: why.to_owned() };
    }

    pub fn reload(&mut self, rules: Arc<Rules>, now: Instant, changes: &mut Vec<Change>) {
        self.parties.queues.reload(&rules);
        self.parties.targets.reload(&rules, now, changes);
        self.line.wake_all(None);
        self.parties.rules = rules;
    }

    /// Takes up rules that differ from the last in this queue at most.
    pub fn reload_queue(&mut self, rules: Arc<Rules>, name: Option<&str>) {
        if name.is_some_and(|name| self.parties.queues.reload_one(name, &rules)) {
            self.line.wake_all(None);
        }
        self.parties.rules = rules;
    }
}
