//! Counts each job and each attempt with all that it shares with others: its queue, tenant, target and workers.

use std::sync::Arc;

use super::control::{Others, Subject, TargetStart};
use super::lanes::{Lane, LaneKey};
use super::line::{Round, Section, Stamp};
use super::load::Origin;
use super::pools::WorkerPools;
use super::queue::{Class, GroupId, QueueId, Queues};
use super::signal::Evidence;
use super::target::{Target, Targets};
use super::tenant::Tenants;
use crate::job::{FlowKey, FlowKind, Holder, JobId, Kind, NodeId, Route};
use crate::outcome::Outcome;
use crate::rules::Rules;
use crate::scheduler::running::RunningAttempt;
use crate::scheduler::table::Entry;
use crate::scheduler::{Change, StoredState};
use crate::time::Instant;

/// How an attempt was counted, since a reload may change the rules before it ends.
#[derive(Debug, Clone, Copy, Default)]
pub struct AttemptStart {
    has_own_worker: bool,
    at_target: TargetStart,
}

pub struct Parties {
    pub(super) rules: Arc<Rules>,
    pub queues: Queues,
    pub(super) tenants: Tenants,
    pub(super) targets: Targets,
    pub pools: WorkerPools,
}

impl Parties {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            queues: Queues::new(&rules),
            pools: WorkerPools::new(rules.is_cluster),
            rules,
            tenants: Tenants::default(),
            targets: Targets::default(),
        }
    }

    /// Counts one more unfinished job.
    pub(super) fn join(&mut self, group: GroupId, route: &Route) -> LaneKey {
        let queue = self.queues.groups[group].queue;
        self.queues[queue].unfinished += 1;
        let target = route.target.as_deref().map(|name| self.targets.join(name, route.flow));
        let tenant = route.tenant.as_deref().map(|name| self.tenants.join(queue, name));
        LaneKey { group, target, tenant, flow: route.flow }
    }

    pub(super) fn leave(&mut self, key: LaneKey, is_last_of_lane: bool, now: Instant) {
        let queue = self.queues.of_mut(key.group);
        queue.unfinished -= 1;
        if let Some(tenant) = key.tenant {
            self.tenants.leave(tenant, queue, now);
        }
        if let Some(target) = key.target {
            self.targets.leave(target, key.flow.filter(|_| is_last_of_lane), now);
        }
    }

    pub fn target(&self, key: LaneKey) -> Option<&str> {
        key.target.map(|target| self.targets[target].name.as_str())
    }

    #[cfg(test)]
    pub fn route(&self, key: LaneKey) -> Route {
        let tenant = key.tenant.map(|tenant| self.tenants[tenant].name.to_string());
        Route { target: self.target(key).map(str::to_owned), tenant, flow: key.flow }
    }

    /// For a lane that has had its turn, or had no due job until now.
    pub(super) fn next_stamp(&mut self, key: LaneKey) -> Stamp {
        let (queue, class) = self.queues.of(key.group);
        match (key.tenant, key.flow.map(FlowKey::kind)) {
            (Some(tenant), _) => Stamp::new(Section::Parties, self.tenants[tenant].next_round(queue.rounds.current)),
            (None, Some(FlowKind::Credential)) => Stamp::new(Section::Parties, queue.rounds.current.next()),
            _ if class.kind == Kind::Http => Stamp::new(Section::Urls, queue.rounds.of_urls.next()),
            _ => Stamp::new(Section::InOrder, Round::default()),
        }
    }

    pub(super) fn take_turn(&mut self, key: LaneKey, stamp: Stamp) {
        let rounds = &mut self.queues.of_mut(key.group).rounds;
        rounds.take_turn(stamp);
        if let Some(tenant) = key.tenant {
            self.tenants[tenant].served = rounds.current;
        }
    }

    /// Whether the lane's round has passed while it could not start, and its tenant has had a turn since.
    pub(super) fn has_missed_turn(&self, key: LaneKey, stamp: Stamp) -> bool {
        key.tenant.is_some_and(|tenant| stamp.round() <= self.tenants[tenant].served)
    }

    /// Counts one more due job.
    pub(super) fn hold(&mut self, key: LaneKey, job: &Entry) {
        self.queues.hold(key.group, job.timer.horizon());
        if let Some(target_id) = key.target {
            let target = &mut self.targets[target_id];
            target.held += 1;
            if let Some(control) = &mut target.control {
                control.backlog.join(target.held.into(), job.timer.horizon());
                self.targets.watch_expiry(target_id, key.flow, job.timer.num_events() > 0, job.born);
            }
        }
    }

    pub(super) fn release(&mut self, key: LaneKey) {
        self.queues.release(key.group);
        if let Some(target) = key.target {
            self.targets[target].held -= 1;
        }
    }

    /// In a cluster, the node that should run the group's next attempt.
    pub fn node_for(&self, group: GroupId, is_wanted: impl Fn(NodeId) -> bool) -> Option<Holder> {
        let (queue, class) = self.queues.of(group);
        self.pools.choose(queue.requirements(class), is_wanted)
    }

    pub fn started(
        &mut self,
        id: JobId,
        job: &Entry,
        key: LaneKey,
        holder: Option<Holder>,
        now: Instant,
        changes: &mut Vec<Change>,
    ) -> AttemptStart {
        self.queues.started(key.group, now, changes);
        let (queue, class) = self.queues.of(key.group);
        let has_own_worker = self.pools.enter(queue.requirements(class), holder);
        if let Some(tenant) = key.tenant {
            self.tenants[tenant].started(queue, class.kind, now, changes);
        }
        let Some(target) = key.target else { return AttemptStart { has_own_worker, ..AttemptStart::default() } };
        self.targets.keep_flow(target, key.flow);
        let Target { held, control: known, .. } = &self.targets[target];
        let (held, is_new) = (*held, known.is_none());
        let control = self.targets.control_mut(target, &self.rules);
        if is_new {
            control.backlog.join(u64::from(held) + 1, job.timer.horizon());
        }
        let at_target =
            control.started(subject(id, key, class, &self.tenants), job.timer.num_events() == 1, now, changes);
        AttemptStart { has_own_worker, at_target }
    }

    /// Counts an attempt that began before a restart.
    pub fn resumed(&mut self, id: JobId, key: LaneKey, holder: Option<Holder>, now: Instant) -> AttemptStart {
        let kind = self.queues.of(key.group).1.kind;
        self.queues.of_mut(key.group).enter(kind);
        let (queue, class) = self.queues.of(key.group);
        let has_own_worker = self.pools.enter(queue.requirements(class), holder);
        if let Some(tenant) = key.tenant {
            self.tenants[tenant].enter(kind);
        }
        if let Some(target) = key.target {
            self.targets.control_mut(target, &self.rules).enter(subject(id, key, class, &self.tenants), now);
        }
        AttemptStart { has_own_worker, ..AttemptStart::default() }
    }

    pub(super) fn ended(
        &mut self,
        id: JobId,
        lane: &Lane,
        run: &RunningAttempt,
        evidence: Option<Evidence<'_>>,
        now: Instant,
        changes: &mut Vec<Change>,
    ) {
        let Lane { key, jobs, head } = *lane;
        let is_done = evidence.is_some_and(|it| *it.outcome == Outcome::Ok || !it.is_retried);
        self.queues.ended(key.group, is_done, now, changes);
        let (queue, class) = self.queues.of(key.group);
        let kind = class.kind;
        let origin = if run.start.has_own_worker { &Origin::LimitedQueue } else { &class.origin };
        self.pools.exit(kind, origin, run.grant.holder);
        if let Some(tenant) = key.tenant {
            self.tenants[tenant].exit(queue, kind);
        }
        if let Some(target) = key.target {
            let held = u64::from(self.targets[target].held);
            let others = Others { due_at_target: held > 0, due_in_flow: head.is_some(), unfinished_in_flow: jobs > 1 };
            let control = self.targets.control_mut(target, &self.rules);
            control.ended(subject(id, key, class, &self.tenants), run.start.at_target, evidence, others, now, changes);
            if is_done && held > 0 {
                control.count_done(held, now, changes);
            }
            self.targets.settle(target, key.flow);
        }
    }

    pub fn queue_id(&self, name: &str) -> Option<QueueId> {
        self.queues.find(name)
    }

    /// Whether the queue is defined, or was and still has jobs.
    pub fn has_queue(&self, name: &str) -> bool {
        self.queues.find(name).is_some_and(|queue| self.queues[queue].is_live(&self.rules))
    }

    pub fn is_paused_everywhere(&self, tenant: &str) -> bool {
        self.tenants.is_paused_everywhere(tenant)
    }

    pub fn pause(&mut self, name: &str, paused: bool, changes: &mut Vec<Change>) -> bool {
        let queue = self.queues.find(name).filter(|_| self.has_queue(name));
        queue.map(|queue| self.queues[queue].pause(paused, changes)).is_some()
    }

    pub fn restore(&mut self, stored: StoredState, now: Instant) {
        match stored {
            StoredState::Queue { name, paused, last_start } => {
                let queue = self.queues.restore(&name, &self.rules);
                self.queues[queue].paused = paused;
                self.queues[queue].meter.last_start = last_start;
            }
            StoredState::Tenant { name, queue, last_start } => {
                let queue = self.queues.restore(&queue, &self.rules);
                let tenant = self.tenants.find_or_add(queue, &name);
                self.tenants.restore(tenant, &self.queues[queue], last_start, now);
            }
            StoredState::PausedTenant { name, queues } => self.tenants.restore_pauses(name, queues),
            StoredState::Target { ref name, .. } => self.targets.restore(&name.clone(), None, stored, &self.rules, now),
            StoredState::Flow { ref target, key, .. } => {
                self.targets.restore(&target.clone(), Some(key), stored, &self.rules, now);
            }
            StoredState::Schedule { .. } | StoredState::Boot { .. } => {}
        }
    }
}

fn subject<'a>(id: JobId, key: LaneKey, class: &Class, tenants: &'a Tenants) -> Subject<'a> {
    Subject { id, kind: class.kind, flow: key.flow, tenant: key.tenant.map(|tenant| tenants[tenant].name.as_str()) }
}
