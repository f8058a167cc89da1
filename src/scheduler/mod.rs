//! The loop, as a pure state machine.
//!
//! Time, randomness and results come in as arguments, and effects go out as [`Change`]s. It
//! touches no clock, socket, file or thread, so the daemon, `run`, `simulate` and the tests all
//! drive this same code.
//!
//! [`Scheduler`] decides what happens: the loop is here, the start and end of attempts are in `attempts`, what
//! moves schedules is in `steering`, and all other inputs are in `inputs`.
//! [`Jobs`] keeps each job in its place, and [`View`] explains the state.

mod attempts;
mod change;
mod due;
mod inputs;
mod jobs;
mod profiles;
mod relations;
mod revivals;
mod running;
mod runs;
mod schedule_mark;
mod schedule_state;
mod schedules;
mod secrets;
mod steering;
mod table;
mod updates;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::job::{Grant, Job, JobId, Kind, Links, NodeId, Profile, Report, State};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::rules::{Admitted, Rules};
use crate::status::{ScheduleStatus, Status, Workers};
use crate::time::{Anchor, Instant, Span};
use crate::timer::Tick;
use due::Recipient;
use jobs::Jobs;
use schedules::Schedules;
use secrets::Secrets;
use view::View;

pub use change::{BacklogOf, Body, Change, Ending, Outage, Redefinition, SchedulerEvent, Start, StoredState, Tried};
pub use inputs::{Cancelled, FinalStates, Refused, Revival};
pub use revivals::Revivals;
pub use steering::Steering;

/// The most jobs that one call moves. A million can fall due at once, and clients must not wait for that.
const BUDGET: u32 = 2048;

pub struct Scheduler {
    rules: Arc<Rules>,
    anchor: Anchor,
    rng: StdRng,
    last_id: JobId,
    jobs: Jobs,
    schedules: Schedules,
    /// The id of the last boot of this machine, or of each node of the cluster.
    boots: BTreeMap<Option<String>, String>,
    /// Schedules queue no run while at least this many jobs are unfinished.
    pub most_jobs: u64,
    /// While this is set, dependents and expiries get no new budget. Their changes would otherwise pile up before the
    /// store, and every reply would wait for them all.
    pub is_store_behind: bool,
    /// What is left of [`BUDGET`] in the latest call.
    budget: u32,
    /// How many more dependents of ended jobs may be moved before the next `advance`. It is apart from `budget`, so
    /// that a million of them keep no other job from starting.
    dependents_budget: usize,
    /// The same for jobs that reach their horizon or `max_outage`.
    expiries_budget: u32,
    /// When `advance` was last called. Whatever has become possible since then still needs a wake-up.
    advanced: Instant,
    /// The hooks of jobs that the current call has ended. They are queued last, so that a batch's ids are consecutive.
    due_hooks: Vec<(Admitted, Body)>,
    /// The final jobs that [`Revivals`] is about to bring back, and that others may already wait for.
    promised: BTreeSet<JobId>,
}

impl Scheduler {
    /// A scheduler with no jobs. Once any stored ones are restored, call [`resume`](Self::resume).
    pub fn new(rules: Arc<Rules>, anchor: Anchor, seed: [u8; 32]) -> Self {
        Self {
            jobs: Jobs::new(Arc::clone(&rules)),
            rules,
            anchor,
            rng: StdRng::from_seed(seed),
            last_id: JobId::FIRST,
            schedules: Schedules::default(),
            boots: BTreeMap::new(),
            most_jobs: u64::MAX,
            is_store_behind: false,
            budget: BUDGET,
            dependents_budget: BUDGET as usize,
            expiries_budget: BUDGET,
            advanced: Instant::ZERO,
            due_hooks: Vec::new(),
            promised: BTreeSet::new(),
        }
    }

    /// Does all that is due at `now`. Call it after any other input, and at [`next_wake`](Self::next_wake).
    pub fn advance(&mut self, now: Instant) {
        self.budget = BUDGET;
        if !self.is_store_behind {
            self.dependents_budget = BUDGET as usize;
            self.expiries_budget = BUDGET;
        }
        self.advanced = now;
        self.settle_dependents(now);
        self.queue_hooks(now);
        while let Some((id, outcome)) = self.jobs.running.lapsed(now).filter(|_| self.spend_budget()) {
            let message = if outcome == Outcome::Lost {
                "its lease ran out with no heartbeat"
            } else {
                "the worker did not finish in time"
            };
            self.report(id, Report::saying(outcome, message), now);
        }
        while let Some(due) = self.schedules.due(self.anchor.wall(now), &mut self.jobs.changes) {
            self.steer(now).on_due(due);
        }
        self.jobs.due.poll(now, &mut self.jobs.changes);
        let has_more = self.jobs.release_for_secrets();
        self.run(Recipient::Pool, now);
        // This comes after the loop, which parks the lanes that a gate holds, where they are found quickly.
        let outlasted = self.jobs.due.outlasted(self.expiries_budget, now, &self.jobs.table);
        self.expiries_budget -= outlasted.len() as u32;
        for id in &outlasted {
            self.finish(*id, Cause::MaxOutage, None, now);
        }
        if has_more || !outlasted.is_empty() {
            self.budget = 0;
        }
    }

    pub fn steer(&mut self, now: Instant) -> Steering<'_> {
        Steering { scheduler: self, now }
    }

    /// Grants up to `max` of a queue's tasks to an outside worker.
    pub fn lease(&mut self, queue: &str, max: u32, duration: Span, now: Instant) -> Vec<Start> {
        let before = self.jobs.changes.len();
        if let Some(queue) = self.jobs.due.parties.queue_id(queue) {
            let left = std::mem::replace(&mut self.budget, BUDGET);
            self.run(Recipient::Worker { queue, left: max, duration }, now);
            // This may have lined up jobs that only the pool can take.
            self.budget = if self.budget < BUDGET { 0 } else { left };
        }
        let start = |change: &Change| if let Change::Started(start) = change { Some(*start) } else { None };
        self.jobs.changes[before..].iter().filter_map(start).collect()
    }

    /// The loop.
    fn run(&mut self, mut recipient: Recipient, now: Instant) {
        while let Some(id) = self.pop(recipient, now) {
            let timer = &mut self.jobs.table[id].timer;
            let before = *timer;
            match timer.tick(now) {
                Tick::Expired => self.finish(id, Cause::MaxTotalWait, None, now),
                Tick::NotReady => {
                    self.jobs.sleepers.insert((timer.next_ready(), id));
                    break;
                }
                Tick::Ready => self.start(id, before, recipient.take(), now),
            }
        }
    }

    /// The next job to tick. A tick uses up an event, so a due job is returned only if it can start.
    fn pop(&mut self, recipient: Recipient, now: Instant) -> Option<JobId> {
        // Every due job is put in line before any is chosen, so that priority decides.
        loop {
            if self.expiries_budget > 0
                && let Some(id) = self.jobs.expired.pop_first()
            {
                self.expiries_budget -= 1;
                return Some(id);
            }
            let Some(&(_, id)) = self.jobs.sleepers.first().filter(|(at, _)| *at <= now) else { break };
            if !self.spend_budget() {
                return None;
            }
            self.jobs.sleepers.pop_first();
            if now < self.jobs.table[id].timer.horizon() {
                self.jobs.hold(id);
            } else {
                self.jobs.unplace(id);
                self.jobs.expired.insert(id);
            }
        }
        while let Some(id) = self.jobs.due.pick(recipient, &mut self.budget, now, &self.jobs.table) {
            if !self.jobs.set_aside_for_secret(id) {
                return Some(id);
            }
            if !self.spend_budget() {
                return None;
            }
        }
        let &(at, id) = self.jobs.sleepers.first()?;
        let is_asleep = at == self.jobs.table[id].timer.next_ready();
        if !is_asleep {
            return None;
        }
        self.jobs.sleepers.pop_first();
        Some(id)
    }

    fn spend_budget(&mut self) -> bool {
        self.budget = self.budget.saturating_sub(1);
        self.budget > 0
    }

    /// When [`advance`](Self::advance) next has something to do, if no input comes first.
    pub fn next_wake(&self) -> Instant {
        let now = self.advanced;
        let sleeper = self.jobs.sleepers.first().map_or(Instant::NEVER, |(at, _)| *at);
        let waits_for_store = self.is_store_behind && self.expiries_budget == 0;
        let waiting = if waits_for_store { sleeper } else { sleeper.min(self.jobs.due.next_wake(now)) };
        let schedule = self.schedules.next().map_or(Instant::NEVER, |at| self.anchor.steady(at));
        let has_jobs_to_move = self.has_unsettled_dependents() || !self.jobs.expired.is_empty();
        let unfinished =
            if self.budget == 0 || (has_jobs_to_move && !self.is_store_behind) { now } else { Instant::NEVER };
        waiting.min(schedule).min(unfinished).min(self.jobs.running.next_deadline())
    }

    /// All that has changed since the last call, in order.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.jobs.changes)
    }

    pub fn has_changes(&self) -> bool {
        !self.jobs.changes.is_empty()
    }

    /// Takes back the list that `take_changes` returned, which saves an allocation for each request.
    pub fn recycle(&mut self, mut list: Vec<Change>) {
        if self.jobs.changes.is_empty() && list.capacity() <= 64 {
            list.clear();
            self.jobs.changes = list;
        }
    }
}

/// Questions about the state, which change nothing.
impl Scheduler {
    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    pub fn secrets(&self) -> &Secrets {
        &self.jobs.secrets
    }

    pub fn anchor(&self) -> Anchor {
        self.anchor
    }

    pub fn last_id(&self) -> JobId {
        self.last_id
    }

    pub fn unfinished(&self) -> u64 {
        self.jobs.len()
    }

    pub fn unfinished_in(&self, queue: &str) -> u64 {
        let queues = &self.jobs.due.parties.queues;
        queues.find(queue).map_or(0, |id| queues[id].unfinished)
    }

    /// How many pairs there are of an unfinished job and a job that it runs after.
    pub fn edges(&self) -> u64 {
        self.jobs.relations.after.edges() as u64
    }

    /// Whether some jobs have yet to be freed, or to fail, for a job that has ended.
    pub fn has_unsettled_dependents(&self) -> bool {
        self.jobs.relations.after.has_backlog()
    }

    /// Returns `None` for a job that is final or unknown.
    pub fn state(&self, id: JobId) -> Option<State> {
        self.jobs.state(id)
    }

    pub fn profile(&self, id: JobId) -> Option<&Profile> {
        self.jobs.profile(id)
    }

    pub fn grant(&self, id: JobId) -> Option<Grant> {
        self.jobs.grant(id)
    }

    /// Every running attempt, by id.
    pub fn grants(&self) -> Vec<(JobId, Grant)> {
        self.jobs.running.grants()
    }

    /// Every running attempt as it was started, but without its timeout.
    pub fn running_attempts(&self) -> Vec<Start> {
        let start = |(id, grant)| Start::left_running(id, self.attempts(id), self.jobs.shared(id).profile.kind, grant);
        self.grants().into_iter().map(start).collect()
    }

    /// The number of a job's latest attempt.
    pub fn attempts(&self, id: JobId) -> u32 {
        self.jobs.get(id).map_or(0, |job| job.timer.num_events())
    }

    /// The job that a submit with these links would duplicate.
    pub fn duplicate_of(&self, links: Option<&Links>, now: Instant) -> Option<JobId> {
        self.jobs.relations.duplicate_of(links?, &self.jobs.running, now)
    }

    /// The backoffs that jobs name for themselves, which the next rules need too.
    pub fn own_backoffs(&self) -> BTreeSet<String> {
        self.jobs.profiles.own_backoffs()
    }

    /// How many attempts of a kind are running.
    pub fn busy(&self, kind: Kind) -> u32 {
        self.jobs.due.parties.pools.busy(kind)
    }

    /// The nodes that have an attempt.
    pub fn busy_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.jobs.due.parties.pools.busy_nodes()
    }

    pub fn load_of(&self, node: NodeId, kind: Kind) -> Workers {
        self.jobs.due.parties.pools.load_of(node, kind)
    }

    /// Why no attempts can start, if the driver has stalled them or a node has reported a problem.
    pub fn trouble(&self, now: Instant) -> Option<String> {
        self.jobs.due.at(now).trouble()
    }

    /// Whether the latest call has left work for the next.
    pub fn is_out_of_budget(&self) -> bool {
        self.budget == 0
    }

    pub fn is_paused_everywhere(&self, tenant: &str) -> bool {
        self.jobs.due.parties.is_paused_everywhere(tenant)
    }

    pub fn has_queue(&self, queue: &str) -> bool {
        self.jobs.due.parties.has_queue(queue)
    }

    /// Whether a lease on the queue might get a task now.
    pub fn has_tasks(&self, queue: &str, now: Instant) -> bool {
        self.jobs.due.has_tasks(queue, now)
    }

    /// The queues that have a due task. Only of these can [`has_tasks`](Self::has_tasks) be true.
    pub fn queues_with_due_tasks(&self) -> impl ExactSizeIterator<Item = &str> {
        self.jobs.due.parties.queues.with_held_tasks()
    }

    /// Adds what only the scheduler knows to a job that was read from the store.
    pub fn describe(&self, job: &mut Job, now: Instant) {
        self.view().describe(job, now);
    }

    /// The status, without the counts of final jobs, which only the store has.
    pub fn status(&self, now: Instant) -> Status {
        self.view().status(now)
    }

    pub fn schedule_status(&self, name: &str) -> Option<ScheduleStatus> {
        self.schedules.status_of(name, &self.jobs.runs)
    }

    pub fn schedule_statuses(&self) -> Vec<ScheduleStatus> {
        self.schedules.status(&self.jobs.runs)
    }

    fn view(&self) -> View<'_> {
        View { jobs: &self.jobs, schedules: &self.schedules, rules: &self.rules, anchor: self.anchor }
    }
}

#[cfg(test)]
mod tests;
