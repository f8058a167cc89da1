//! The loop, as a pure state machine.
//!
//! Time, randomness and results come in as arguments, and effects go out as [`Change`]s. It
//! touches no clock, socket, file or thread, so the daemon, `run`, `simulate` and the tests all
//! drive this same code.
//!
//! An unfinished job is in one of four places:
//!
//! | place | kept by | leaves |
//! | --- | --- | --- |
//! | blocked by other jobs | `relations` | when they end |
//! | asleep | `sleepers` | at its timer's `next_ready` |
//! | due, but held back | `dispatch` | when a worker, the limits and the gate allow |
//! | running | `running` | with a report |
//!
//! A blocked or held job that has a horizon is among the sleepers too, at that horizon.

mod attempts;
mod change;
mod dispatch;
mod intake;
mod operator;
mod profiles;
mod relations;
mod running;
mod runs;
mod schedules;
mod table;
mod why;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::job::{JobId, Report, Timing};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::rules::{Admitted, Overlap, Rules, Schedule};
use crate::time::{Anchor, Instant, Span, Timestamp};
use crate::timer::Tick;
use dispatch::{Dispatch, Taker};
use profiles::Profiles;
use relations::Relations;
use running::Running;
use runs::Runs;
use schedules::{Beat, Schedules};
use table::Table;

pub use change::{Body, Change, Ending, SchedulerEvent, Start, StoredState, Tried};
pub use intake::{FinalStates, Refused, Revival};
pub use operator::Cancelled;

/// How many jobs one call moves. A million can fall due at once, and clients must not wait for that.
const BUDGET: u32 = 2048;

pub struct Scheduler {
    rules: Arc<Rules>,
    anchor: Anchor,
    rng: StdRng,
    last_id: JobId,
    jobs: Table,
    profiles: Profiles,
    /// The priority queue.
    sleepers: BTreeSet<(Instant, JobId)>,
    dispatch: Dispatch,
    running: Running,
    relations: Relations,
    schedules: Schedules,
    runs: Runs,
    /// Jobs whose first attempt is set by the wall clock, and is still to come.
    pinned: HashMap<JobId, Timestamp>,
    /// Schedules queue nothing while so many jobs are unfinished.
    pub most_jobs: u64,
    /// What is left of [`BUDGET`] in the latest call.
    budget: u32,
    /// When `advance` was last called. Whatever has become possible since then still needs a wake-up.
    advanced: Instant,
    /// The hooks of jobs that the current call has ended. They wait, so that a batch's ids are consecutive.
    due_hooks: Vec<(Admitted, Body)>,
    changes: Vec<Change>,
}

impl Scheduler {
    /// A scheduler with no jobs. Once any stored ones are restored, call [`resume`](Self::resume).
    pub fn new(rules: Arc<Rules>, anchor: Anchor, seed: [u8; 32]) -> Self {
        Self {
            dispatch: Dispatch::new(Arc::clone(&rules)),
            rules,
            anchor,
            rng: StdRng::from_seed(seed),
            last_id: JobId::FIRST,
            jobs: Table::default(),
            profiles: Profiles::default(),
            sleepers: BTreeSet::new(),
            running: Running::default(),
            relations: Relations::default(),
            schedules: Schedules::default(),
            runs: Runs::default(),
            pinned: HashMap::default(),
            most_jobs: u64::MAX,
            budget: BUDGET,
            advanced: Instant::ZERO,
            due_hooks: Vec::new(),
            changes: Vec::new(),
        }
    }

    /// Does all that is due at `now`. Call it after any other input, and at [`next_wake`](Self::next_wake).
    pub fn advance(&mut self, now: Instant) {
        (self.budget, self.advanced) = (BUDGET, now);
        while let Some((id, outcome)) = self.running.lapsed(now).filter(|_| self.spend()) {
            let message = if outcome == Outcome::Lost {
                "its lease ran out with no heartbeat"
            } else {
                "the worker did not finish in time"
            };
            self.report(id, Report::saying(outcome, message), now);
        }
        while let Some(beat) = self.schedules.due(self.anchor.wall(now)) {
            self.beat(&beat, now);
        }
        for id in self.dispatch.ring(now, &self.jobs, &mut self.changes) {
            self.finish(id, Cause::MaxOutage, None, now);
        }
        self.run(Taker::Pool, now);
    }

    /// Expires the schedule's runs that are still failing, and queues or skips the next.
    fn beat(&mut self, Beat { name, schedule, is_dropped }: &Beat, now: Instant) {
        let started = if schedule.expires_runs() { self.runs.started(name) } else { Vec::new() };
        let (running, waiting): (Vec<_>, Vec<_>) = started.into_iter().partition(|id| self.running.get(*id).is_some());
        self.schedules.set_overdue(name, running);
        for id in waiting {
            if self.has_failed(id) {
                self.finish(id, Cause::Superseded, None, now);
            }
        }
        if *is_dropped {
            self.schedules.skip(name, "its time was missed".to_owned(), &mut self.changes);
        } else if let Err(why) = self.queue_run(name, schedule, now) {
            self.schedules.skip(name, why, &mut self.changes);
        }
    }

    /// Queues a run of the schedule, or says what stands in its way.
    fn queue_run(&mut self, name: &str, schedule: &Schedule, now: Instant) -> Result<(), String> {
        // A cancelled run is no reason to skip. The new one waits for its end, by their `order` key.
        let is_wanted = |id: &JobId| self.grant(*id).is_none_or(|grant| !grant.cancelled);
        if schedule.overlap == Overlap::Skip
            && let Some(other) = self.runs.of(name).find(is_wanted)
        {
            return Err(format!("job {other} is unfinished"));
        }
        if self.jobs.len() >= self.most_jobs {
            return Err("the daemon is at limits.jobs".to_owned());
        }
        let receipt = self.submit(schedule.job.clone(), &FinalStates::default(), now);
        self.schedules.queued(name, receipt, &mut self.changes);
        Ok(())
    }

    /// Whether a job waits after a failure, and not for the first attempt since it was queued or retried.
    fn has_failed(&self, id: JobId) -> bool {
        let Some(job) = self.jobs.get(id) else { return false };
        let first = self.profiles[job.profile].policy.timer(job.born).next_event();
        job.spent > 0 || (job.timer.num_events() > 0 && first < job.timer.next_event())
    }

    /// The beat at which a run expires, if it has failed by then.
    fn run_expiry(&self, id: JobId) -> Option<Instant> {
        let name = self.profile(id)?.schedule()?;
        self.rules.schedules.get(name).filter(|schedule| schedule.expires_runs())?;
        self.schedules.next_of(name).map(|at| self.anchor.steady(at))
    }

    /// Grants up to `max` of a queue's tasks to an outside worker.
    pub fn lease(&mut self, queue: &str, max: u32, duration: Span, now: Instant) -> Vec<Start> {
        let before = self.changes.len();
        if let Some(queue) = self.dispatch.queue_id(queue) {
            let left = std::mem::replace(&mut self.budget, BUDGET);
            self.run(Taker::Worker { queue, left: max, duration }, now);
            // This may have lined up jobs that only the pool can take.
            self.budget = if self.budget < BUDGET { 0 } else { left };
        }
        let start = |change: &Change| if let Change::Started(start) = change { Some(*start) } else { None };
        self.changes[before..].iter().filter_map(start).collect()
    }

    /// The loop.
    fn run(&mut self, mut taker: Taker, now: Instant) {
        while let Some(id) = self.pop(taker, now) {
            let timer = &mut self.jobs[id].timer;
            let before = *timer;
            match timer.tick(now) {
                Tick::Expired => self.finish(id, Cause::MaxTotalWait, None, now),
                Tick::NotReady => {
                    self.sleepers.insert((timer.next_ready(), id));
                    break;
                }
                Tick::Ready => self.start(id, before, taker.take(), now),
            }
        }
    }

    /// The next job to tick. A tick spends an event, so a due job comes out only if it can start.
    fn pop(&mut self, taker: Taker, now: Instant) -> Option<JobId> {
        // All that is due is lined up before any is chosen, so that priority decides.
        while let Some(&(_, id)) = self.sleepers.first().filter(|(at, _)| *at <= now) {
            self.spend().then(|| self.sleepers.pop_first())?;
            let job = &self.jobs[id];
            if job.timer.horizon() <= now {
                return Some(id);
            }
            self.hold(id);
        }
        self.dispatch.pick(taker, now, &self.jobs).or_else(|| {
            let &(at, id) = self.sleepers.first()?;
            let is_asleep = at == self.jobs[id].timer.next_ready();
            is_asleep.then(|| self.sleepers.pop_first())?.map(|_| id)
        })
    }

    fn spend(&mut self) -> bool {
        self.budget = self.budget.saturating_sub(1);
        self.budget > 0
    }

    /// When [`advance`](Self::advance) next has something to do, if no input comes first.
    pub fn next_wake(&self) -> Instant {
        let now = self.advanced;
        let sleeper = self.sleepers.first().map_or(Instant::NEVER, |(at, _)| *at);
        let schedule = self.schedules.next().map_or(Instant::NEVER, |at| self.anchor.steady(at));
        let unfinished = if self.budget == 0 { now } else { Instant::NEVER };
        sleeper.min(schedule).min(unfinished).min(self.running.next_deadline()).min(self.dispatch.next_wake(now))
    }

    /// All that has changed since the last call, in order.
    pub fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Takes an emptied list back, which saves making one for each request.
    pub fn recycle(&mut self, mut list: Vec<Change>) {
        if self.changes.is_empty() && list.capacity() <= 64 {
            list.clear();
            self.changes = list;
        }
    }

    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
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

    /// Puts a waiting job, which is in no place, where it belongs. Says whether that gave it its timer.
    fn place(&mut self, id: JobId, now: Instant) -> bool {
        if self.relations.blocks(id) {
            self.watch_horizon(id);
            return false;
        }
        let job = &self.jobs[id];
        let is_unborn = job.born == Instant::NEVER;
        if is_unborn {
            self.create_timer(id, job.timer.next_event().max(now));
        }
        match self.jobs[id].timer {
            timer if timer.next_event() <= now && now < timer.horizon() => self.hold(id),
            timer => drop(self.sleepers.insert((timer.next_ready(), id))),
        }
        is_unborn
    }

    /// Takes a waiting job out of whatever place it is in.
    fn unplace(&mut self, id: JobId) {
        let job = &self.jobs[id];
        if !self.sleepers.remove(&(job.timer.next_ready(), id)) {
            self.sleepers.remove(&(job.timer.horizon(), id));
        }
        self.dispatch.release(self.profiles[job.profile].lane, id, job);
    }

    /// Places a job anew, after a change in the jobs that it is related to.
    fn replace(&mut self, id: JobId, now: Instant) {
        if self.jobs.get(id).is_some() && self.running.get(id).is_none() {
            self.unplace(id);
            if self.place(id, now) {
                self.moved(id);
            }
        }
    }

    fn hold(&mut self, id: JobId) {
        let job = &self.jobs[id];
        self.dispatch.hold(self.profiles[job.profile].lane, id, job);
        self.watch_horizon(id);
    }

    fn watch_horizon(&mut self, id: JobId) {
        let horizon = self.jobs[id].timer.horizon();
        if horizon != Instant::NEVER {
            self.sleepers.insert((horizon, id));
        }
    }

    /// Gives a job that is in no place a fresh timer. Its attempt numbers go on.
    fn create_timer(&mut self, id: JobId, born: Instant) {
        let job = &mut self.jobs[id];
        let fresh = self.profiles[job.profile].policy.timer(born);
        (job.born, job.timer) = (born, fresh.resume(job.timer.num_events(), fresh.next_event(), fresh.horizon()));
    }

    fn timing(&self, id: JobId) -> Timing {
        let job = &self.jobs[id];
        Timing {
            born: job.born,
            next_event: job.timer.next_event(),
            horizon: job.timer.horizon(),
            previous: job.previous(),
            attempts: job.timer.num_events(),
            spent: job.spent,
            at: self.pinned.get(&id).copied(),
        }
    }

    fn moved(&mut self, id: JobId) {
        self.changes.push(Change::Moved { id, timing: self.timing(id) });
    }
}

#[cfg(test)]
mod tests;
