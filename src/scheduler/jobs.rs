//! The unfinished jobs, and the place that each is in.
//!
//! | place | kept by | leaves |
//! | --- | --- | --- |
//! | blocked by other jobs | `relations` | when they end |
//! | asleep | `sleepers` | at its timer's `next_ready` |
//! | due, but held back | `due` | when a worker, the limits and the gate allow |
//! | due, but lacking a secret | `secrets` | when a machine has it |
//! | past its horizon | `expired` | when the store can take its end |
//! | running | `running` | with a report |
//!
//! A blocked or held job that has a horizon is among the sleepers too, at that horizon.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::due::{DueJobs, Evidence, LaneId};
use super::profiles::{ProfileId, Profiles, SharedProfile};
use super::relations::Relations;
use super::running::{Running, RunningAttempt};
use super::runs::Runs;
use super::secrets::Secrets;
use super::table::{Entry, Table};
use super::{Change, Redefinition};
use crate::job::{Grant, JobId, Links, Parent, Profile, Record, Route, State, Timing};
use crate::policy::Policy;
use crate::rules::{Admitted, Rules};
use crate::time::{Anchor, Instant, Span, Timestamp};
use crate::timer::ExponentialTimer;

pub struct Jobs {
    pub table: Table,
    pub profiles: Profiles,
    /// The priority queue of the loop.
    pub sleepers: BTreeSet<(Instant, JobId)>,
    pub due: DueJobs,
    /// Jobs past their horizon wait here for their end, where they hold up no sleeper behind them.
    pub expired: BTreeSet<JobId>,
    pub running: Running,
    pub relations: Relations,
    pub runs: Runs,
    pub secrets: Secrets,
    /// The jobs whose first attempt is set by the wall clock, and is still to come.
    pub wall_clock_starts: HashMap<JobId, Timestamp>,
    /// The changes that the caller has not yet taken, in order.
    pub changes: Vec<Change>,
}

/// The timer of a job that may not run yet. It holds only the attempt count and the earliest start.
pub fn placeholder_timer(attempts: u32, start: Instant) -> ExponentialTimer {
    ExponentialTimer::new(start, Span::ZERO, Span::ZERO, Span::ZERO, Span::FOREVER).resume(
        attempts,
        start,
        Instant::NEVER,
    )
}

impl Jobs {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self {
            table: Table::default(),
            profiles: Profiles::new(Arc::clone(&rules)),
            sleepers: BTreeSet::new(),
            due: DueJobs::new(rules),
            expired: BTreeSet::new(),
            running: Running::default(),
            relations: Relations::default(),
            runs: Runs::default(),
            secrets: Secrets::default(),
            wall_clock_starts: HashMap::default(),
            changes: Vec::new(),
        }
    }

    pub fn get(&self, id: JobId) -> Option<&Entry> {
        self.table.get(id)
    }

    pub fn len(&self) -> u64 {
        self.table.len()
    }

    /// The profile and group of an unfinished job.
    pub fn shared(&self, id: JobId) -> &SharedProfile {
        &self.profiles[self.table[id].profile]
    }

    pub fn policy(&self, id: JobId) -> Arc<Policy> {
        self.profiles.policy(self.table[id].profile)
    }

    /// Returns `None` for a job that is final or unknown.
    pub fn state(&self, id: JobId) -> Option<State> {
        self.table.get(id).map(|_| if self.running.get(id).is_some() { State::Running } else { State::Waiting })
    }

    pub fn profile(&self, id: JobId) -> Option<&Profile> {
        Some(&self.profiles[self.table.get(id)?.profile].profile)
    }

    pub fn grant(&self, id: JobId) -> Option<Grant> {
        self.running.get(id).map(|run| run.grant)
    }

    /// Whether a job waits after a failure, and not for the first attempt since it was queued or retried.
    pub fn has_failed(&self, id: JobId) -> bool {
        let Some(job) = self.table.get(id) else { return false };
        let first = self.profiles.policy(job.profile).timer(job.born).next_event();
        job.spent > 0 || (job.timer.num_events() > 0 && first < job.timer.next_event())
    }

    /// The job that holds the `unique` key of these links.
    pub fn key_holder(&self, links: Option<&Links>, now: Instant) -> Option<JobId> {
        self.relations.holder(links?.unique?, &self.running, now)
    }

    pub fn timing(&self, id: JobId) -> Timing {
        let job = &self.table[id];
        Timing {
            born: job.born,
            next_event: job.timer.next_event(),
            horizon: job.timer.horizon(),
            previous: job.previous(),
            attempts: job.timer.num_events(),
            spent: job.spent,
            at: self.wall_clock_starts.get(&id).copied(),
        }
    }

    pub fn record(&self, id: JobId, route: Route, links: Option<Box<Links>>, parents: Vec<Parent>) -> Record {
        let job = &self.table[id];
        let profile = Arc::clone(&self.profiles[job.profile].profile);
        Record { id, profile, route, priority: job.priority, timing: self.timing(id), links, parents, grant: None }
    }

    /// Adds a job to the table. It is in no place until [`place`](Self::place) is called.
    pub fn enter(
        &mut self,
        id: JobId,
        profile: &Profile,
        route: &Route,
        priority: i32,
        timer: ExponentialTimer,
        rules: &Rules,
    ) {
        if let Some(schedule) = profile.schedule() {
            self.runs.insert(schedule, id);
        }
        let (profile, lane) = self.join(profile, route, rules);
        self.table.insert(id, Entry::new(timer, Instant::NEVER, profile, lane, priority));
    }

    /// Restores a stored job. Jobs must come in the order of their ids.
    pub fn restore(&mut self, record: &Record, rules: &Rules, now: Instant) {
        let Record { id, timing, .. } = *record;
        self.enter(id, &record.profile, &record.route, record.priority, placeholder_timer(0, now), rules);
        let job = &mut self.table[id];
        let fresh = self.profiles.policy(job.profile).timer(timing.born);
        let timer = |events| fresh.resume(events, timing.next_event, timing.horizon);
        job.born = timing.born;
        job.timer = timer(timing.attempts);
        job.spent = timing.spent;
        job.set_previous(timing.previous);
        if let Some(at) = timing.at {
            self.wall_clock_starts.insert(id, at);
        }
        self.relations.insert(id, record.links.as_deref(), &record.parents);
        if let Some(schedule) = record.profile.schedule().filter(|_| timing.attempts > 0) {
            self.runs.start(schedule, id);
        }
        if let Some(grant) = record.grant {
            let start = self.due.parties.resumed(id, self.due.key(job.lane), grant.holder, now);
            let before = timer(timing.attempts.saturating_sub(1));
            self.running.insert(id, RunningAttempt { grant, start, before });
            self.relations.started(id);
        } else if !self.relations.knows(id) {
            if timing.born == Instant::NEVER {
                self.relations.after.restore_freed(id);
            } else {
                self.place(id, now);
            }
        }
    }

    /// Removes a job that is not running, and returns the jobs that are now first of its keys.
    pub fn remove(&mut self, id: JobId, succeeded: bool, now: Instant) -> Vec<JobId> {
        self.unplace(id);
        self.wall_clock_starts.remove(&id);
        let Entry { profile, lane, .. } = self.table[id];
        if let Some(schedule) = self.profiles[profile].profile.schedule() {
            self.runs.remove(schedule, id);
        }
        self.table.remove(id);
        self.leave(profile, lane, now);
        self.relations.remove(id, succeeded, now, &mut self.changes)
    }

    /// Counts one more job of this profile, in its lane and its queue.
    fn join(&mut self, profile: &Profile, route: &Route, rules: &Rules) -> (ProfileId, LaneId) {
        let id = self.join_profile(profile, rules);
        (id, self.due.join(self.profiles[id].group, route))
    }

    fn leave(&mut self, profile: ProfileId, lane: LaneId, now: Instant) {
        self.due.leave(lane, now);
        self.leave_profile(profile);
    }

    pub(super) fn join_profile(&mut self, profile: &Profile, rules: &Rules) -> ProfileId {
        self.profiles.join(profile, || self.due.parties.queues.open_group(profile, rules))
    }

    pub(super) fn leave_profile(&mut self, profile: ProfileId) {
        let group = self.profiles[profile].group;
        if self.profiles.leave(profile) {
            self.due.parties.queues.close_group(group);
        }
    }

    pub fn target(&self, id: JobId) -> Option<String> {
        self.due.parties.target(self.due.key(self.table[id].lane)).map(str::to_owned)
    }

    /// Puts a waiting job, which is in no place, where it belongs. Returns whether its timer was created.
    pub fn place(&mut self, id: JobId, now: Instant) -> bool {
        if self.relations.blocks(id) {
            self.watch_horizon(id);
            return false;
        }
        let job = &self.table[id];
        let needs_timer = job.born == Instant::NEVER;
        if needs_timer {
            self.create_timer(id, job.timer.next_event().max(now));
        }
        let timer = self.table[id].timer;
        if timer.next_event() <= now && now < timer.horizon() {
            self.hold(id);
        } else {
            self.sleepers.insert((timer.next_ready(), id));
        }
        needs_timer
    }

    /// Takes a waiting job out of whatever place it is in.
    pub(super) fn unplace(&mut self, id: JobId) {
        let job = &self.table[id];
        if !self.sleepers.remove(&(job.timer.next_ready(), id)) {
            self.sleepers.remove(&(job.timer.horizon(), id));
        }
        self.due.release(id, job);
        self.secrets.remove(job.profile, id);
        self.expired.remove(&id);
    }

    /// Places a job anew, after a change in the jobs that it is related to.
    pub fn place_again(&mut self, id: JobId, now: Instant) {
        if self.table.get(id).is_some() && self.running.get(id).is_none() {
            self.unplace(id);
            if self.place(id, now) {
                self.report_timing(id);
            }
        }
    }

    /// Puts a due job in line for a worker.
    pub fn hold(&mut self, id: JobId) {
        self.due.hold(id, &self.table[id]);
        self.watch_horizon(id);
    }

    /// Makes sure that a blocked or held job is looked at when it reaches its horizon.
    fn watch_horizon(&mut self, id: JobId) {
        let horizon = self.table[id].timer.horizon();
        if horizon != Instant::NEVER {
            self.sleepers.insert((horizon, id));
        }
    }

    /// Gives a job that is in no place a fresh timer. Its attempt numbers go on.
    pub(super) fn create_timer(&mut self, id: JobId, born: Instant) {
        let job = &mut self.table[id];
        let fresh = self.profiles.policy(job.profile).timer(born);
        job.born = born;
        job.timer = fresh.resume(job.timer.num_events(), fresh.next_event(), fresh.horizon());
    }

    /// Reports a waiting job's new timing, so that it is stored.
    pub fn report_timing(&mut self, id: JobId) {
        self.changes.push(Change::Moved { id, timing: self.timing(id) });
    }

    /// Records that a job is running. `before` is its timer as it was before the tick.
    pub fn begin_attempt(&mut self, id: JobId, grant: Grant, before: ExponentialTimer, now: Instant) {
        debug_assert!(before.next_event() <= now && now < before.horizon() && !self.relations.blocks(id));
        let shared = &self.profiles[self.table[id].profile];
        self.sleepers.remove(&(before.horizon(), id));
        let start = self.due.started(id, &self.table[id], grant.holder, now, &mut self.changes);
        self.running.insert(id, RunningAttempt { grant, start, before });
        self.relations.started(id);
        if let Some(schedule) = shared.profile.schedule() {
            self.runs.start(schedule, id);
        }
        self.wall_clock_starts.remove(&id);
    }

    /// Frees the worker and the limits that an attempt has used, and tells its target how it went.
    pub fn end_attempt(&mut self, id: JobId, run: &RunningAttempt, evidence: Option<Evidence<'_>>, now: Instant) {
        self.due.ended(id, self.table[id].lane, run, evidence, now, &mut self.changes);
    }

    /// Places a job whose attempt has ended, and the job that now goes first for its `order` key.
    pub fn wait_again(&mut self, id: JobId, now: Instant) {
        let next = self.relations.stopped(id);
        self.place(id, now);
        self.report_timing(id);
        if let Some(next) = next {
            self.place_again(next, now);
        }
    }

    pub fn regrant(&mut self, id: JobId, change: impl FnOnce(&mut Grant)) {
        if let Some(grant) = self.running.amend(id, change) {
            self.changes.push(Change::Regranted { id, grant });
        }
    }

    /// Makes a waiting job due now, and has its target probed. Returns whether it was waiting.
    pub fn hurry(&mut self, id: JobId, now: Instant) -> bool {
        let Some(&job) = self.table.get(id).filter(|_| self.running.get(id).is_none()) else { return false };
        self.unplace(id);
        self.wall_clock_starts.remove(&id);
        if now < job.born && job.born != Instant::NEVER {
            self.create_timer(id, now);
        }
        self.table[id].timer.rearm(job.timer.next_event().min(now));
        self.place(id, now);
        self.report_timing(id);
        self.due.probe_with(job.lane, id, now, &mut self.changes);
        true
    }

    /// Replaces a waiting job's definition. Its history and its timer stay.
    pub fn redefine(&mut self, id: JobId, job: Admitted, by: Redefinition, rules: &Rules, now: Instant) {
        self.unplace(id);
        let old = self.table[id];
        if let Some(schedule) = self.profiles[old.profile].profile.schedule() {
            self.runs.remove(schedule, id);
        }
        if let Some(schedule) = job.profile.schedule() {
            self.runs.insert(schedule, id);
            if old.timer.num_events() > 0 {
                self.runs.start(schedule, id);
            }
        }
        let (profile, lane) = self.join(&job.profile, &job.route, rules);
        self.table[id].profile = profile;
        self.table[id].lane = lane;
        self.table[id].priority = job.spec.priority.unwrap_or_default();
        self.leave(old.profile, old.lane, now);
        let others = self.relations.relink(id, job.links.as_deref(), now);
        self.changes.push(Change::Redefined { id, job: Box::new(job), by });
        for id in std::iter::once(id).chain(others) {
            self.place_again(id, now);
        }
    }

    /// Moves the jobs that wait for a wall-clock time, after the wall clock has stepped.
    pub fn follow_wall_clock(&mut self, anchor: Anchor, now: Instant) {
        let mut starts: Vec<_> =
            self.wall_clock_starts.iter().map(|(id, at)| (*id, anchor.steady(*at).max(now))).collect();
        starts.sort_unstable();
        for (id, start) in starts {
            let born = self.table[id].born;
            if born.max(start) > now {
                self.unplace(id);
                if born == Instant::NEVER {
                    self.table[id].timer.rearm(start)
                } else {
                    self.create_timer(id, start)
                }
                self.place(id, now);
                self.report_timing(id);
            }
        }
    }
}
