//! The three ways in: a new job, a final one that is retried, and a stored one after a restart.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;

use super::profiles::ProfileId;
use super::running::Run;
use super::table::Entry;
use super::{Body, Change, Scheduler, StoredState};
use crate::job::{JobId, JobSpec, KeyHash, Links, Parent, Profile, Record, State};
use crate::policy::Cause;
use crate::protocol::Receipt;
use crate::rules::Admitted;
use crate::time::{Instant, Span};
use crate::timer::ExponentialTimer;

/// How jobs that are no longer in the scheduler ended.
pub type FinalStates = HashMap<JobId, State>;

/// A final job, as the store has it.
#[derive(Debug, Clone)]
pub struct Revival {
    pub id: JobId,
    pub profile: Profile,
    pub links: Option<Box<Links>>,
    pub priority: i32,
    pub attempts: u32,
    /// How it ended.
    pub state: State,
    /// Those that it has not yet seen end as it needs.
    pub parents: Vec<Parent>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refused {
    /// This job holds its `unique` key.
    KeyHeld(JobId),
    /// It runs after this job, which did not succeed.
    After(JobId),
}

/// Stands in for a timer until the job may first run. All that it holds is the earliest start.
fn unborn(attempts: u32, start: Instant) -> ExponentialTimer {
    ExponentialTimer::new(start, Span::ZERO, Span::ZERO, Span::ZERO, Span::FOREVER).resume(
        attempts,
        start,
        Instant::NEVER,
    )
}

impl Scheduler {
    /// Queues a job. `known` must hold each of its parents that is final.
    pub fn submit(&mut self, job: Admitted, known: &FinalStates, now: Instant) -> Receipt {
        let receipt = self.add(job, Body::Given, known, now);
        self.queue_hooks(now);
        receipt
    }

    /// Queues jobs under consecutive ids. Each index among their parents must be that of an earlier one.
    pub fn submit_all(&mut self, jobs: Vec<Admitted>, known: &FinalStates, now: Instant) -> Vec<Receipt> {
        let mut known = Cow::Borrowed(known);
        let mut receipts: Vec<Receipt> = Vec::with_capacity(jobs.len());
        for mut job in jobs {
            for id in [&mut job.spec.after, &mut job.spec.after_any].into_iter().flatten().flat_map(|ids| &mut ids.0) {
                *id = id.batch_index().map_or(*id, |index| receipts[index as usize].id);
            }
            let receipt = self.add(job, Body::Given, &known, now);
            if let Some(state) = receipt.state.filter(|state| state.is_final()) {
                known.to_mut().insert(receipt.id, state);
            }
            receipts.push(receipt);
        }
        self.queue_hooks(now);
        receipts
    }

    pub(super) fn add(
        &mut self,
        job: Admitted,
        body: impl FnOnce(Box<JobSpec>) -> Body,
        known: &FinalStates,
        now: Instant,
    ) -> Receipt {
        let Admitted { spec, profile, links } = job;
        if let Some(id) = self.key_holder(links.as_deref(), now) {
            // A final job keeps its key only for as long as it stays succeeded.
            return Receipt { id, duplicate: true, state: self.state(id).or(Some(State::Succeeded)) };
        }
        self.last_id.0 += 1;
        let id = self.last_id;
        let mut parents: Vec<Parent> = spec.parents().collect();
        parents.sort_unstable_by_key(|parent| (parent.id, parent.any));
        parents.dedup_by_key(|parent| parent.id);
        parents.retain(|parent| {
            self.jobs.get(parent.id).is_some() || !(parent.any || known.get(&parent.id) == Some(&State::Succeeded))
        });
        let start = spec.at.map_or(now + spec.delay.unwrap_or_default(), |at| self.anchor.steady(at).max(now));
        self.pinned.extend(spec.at.filter(|_| start > now).map(|at| (id, at)));
        let priority = spec.priority.unwrap_or_default();
        self.enter(id, &profile, priority, unborn(0, start), Instant::NEVER);
        let culprit = parents.iter().find(|parent| self.jobs.get(parent.id).is_none()).map(|parent| parent.id);
        if culprit.is_none() {
            self.relations.insert(id, links.as_deref(), &parents);
        }
        self.place(id, now);
        let record = self.record(id, links, parents);
        self.changes.push(Change::Added { record, body: body(spec), at: self.anchor.wall(now) });
        if culprit.is_some() {
            self.end(id, Cause::After, culprit, now);
        }
        Receipt { id, duplicate: false, state: Some(if culprit.is_some() { State::Failed } else { State::Waiting }) }
    }

    /// The job that a submit with these links would duplicate.
    pub fn key_holder(&self, links: Option<&Links>, now: Instant) -> Option<JobId> {
        self.relations.holder(links?.unique?, &self.running, now)
    }

    /// Gives a final job a fresh budget. Parents must be revived before their children.
    pub fn revive(&mut self, job: Revival, now: Instant) -> Result<(), Refused> {
        let Revival { id, mut profile, mut links, mut priority, attempts, mut parents, .. } = job;
        // A run comes back as its schedule now defines it. If that has gone, it is an ordinary job.
        let name = profile.schedule().or_else(|| self.schedules.with_last_job(id));
        let defined = name.and_then(|name| self.rules.schedules.get(name)).map(|schedule| &schedule.job);
        let redefined = defined.filter(|job| job.profile != profile).cloned();
        if let Some(job) = &redefined {
            profile.clone_from(&job.profile);
            links.clone_from(&job.links);
            priority = job.spec.priority.unwrap_or_default();
        } else if defined.is_none() {
            profile.run_of = None;
        }
        parents.retain(|parent| !parent.any || self.jobs.get(parent.id).is_some());
        if let Some(parent) = parents.iter().find(|parent| self.jobs.get(parent.id).is_none()) {
            self.changes.push(Change::CulpritChanged { id, culprit: parent.id });
            return Err(Refused::After(parent.id));
        }
        if let Some(holder) = self.key_holder(links.as_deref(), now).filter(|holder| *holder != id) {
            return Err(Refused::KeyHeld(holder));
        }
        self.enter(id, &profile, priority, unborn(attempts, now), Instant::NEVER);
        if let Some(key) = links.as_ref().and_then(|links| links.unique) {
            self.relations.release_kept(key, id, now, &mut self.changes);
        }
        let displaced = self.relations.insert(id, links.as_deref(), &parents);
        self.place(id, now);
        let record = self.record(id, links, parents);
        self.changes.push(Change::Revived { record });
        self.changes.extend(redefined.map(|job| Change::Redefined { id, job: Box::new(job) }));
        displaced.into_iter().for_each(|other| self.replace(other, now));
        Ok(())
    }

    /// Takes up a stored job. They must come in the order of their ids.
    pub fn restore(&mut self, record: &Record, now: Instant) {
        let Record { id, timing, .. } = *record;
        self.enter(id, &record.profile, record.priority, unborn(0, now), timing.born);
        let job = &mut self.jobs[id];
        let shared = &self.profiles[job.profile];
        let timer = |events| shared.policy.timer(timing.born).resume(events, timing.next_event, timing.horizon);
        (job.timer, job.spent) = (timer(timing.attempts), timing.spent);
        job.set_previous(timing.previous);
        self.pinned.extend(timing.at.map(|at| (id, at)));
        self.relations.insert(id, record.links.as_deref(), &record.parents);
        if let Some(schedule) = record.profile.schedule().filter(|_| timing.attempts > 0) {
            self.runs.start(schedule, id);
        }
        if let Some(grant) = record.grant {
            let ordinal = self.dispatch.resumed(shared.lane, grant.holder);
            self.running.insert(id, Run { grant, ordinal, before: timer(timing.attempts.saturating_sub(1)) });
            self.relations.started(id);
        } else if !self.relations.knows(id) {
            self.place(id, now);
        }
    }

    pub fn restore_state(&mut self, memo: StoredState, now: Instant) {
        match memo {
            StoredState::Schedule { name, mark } => self.schedules.restore(name, mark),
            memo => self.dispatch.restore(memo, now),
        }
    }

    pub fn restore_key(&mut self, key: KeyHash, id: JobId, until: Instant) {
        self.relations.keep(key, id, until);
    }

    /// Ends the restoring. `last_id` is the highest id that the store has ever held.
    pub fn resume(&mut self, last_id: JobId, now: Instant) {
        self.last_id = last_id;
        // Only now is it known which job of each `order` key is running.
        for id in self.relations.ids() {
            self.replace(id, now);
        }
        self.schedules.reload(&self.rules, self.anchor.wall(now), &mut self.changes);
        self.follow_schedules(now);
    }

    fn enter(&mut self, id: JobId, profile: &Profile, priority: i32, timer: ExponentialTimer, born: Instant) {
        if let Some(schedule) = profile.schedule() {
            self.runs.insert(schedule, id);
        }
        let profile = self.join(profile);
        self.jobs.insert(id, Entry::new(timer, born, profile, priority));
    }

    /// Counts one more job of this profile, in its lane and its queue.
    pub(super) fn join(&mut self, profile: &Profile) -> ProfileId {
        let id = self.profiles.join(profile, &self.rules, || self.dispatch.open_lane(profile));
        self.dispatch.join(self.profiles[id].lane);
        id
    }

    fn record(&self, id: JobId, links: Option<Box<Links>>, parents: Vec<Parent>) -> Record {
        let job = &self.jobs[id];
        let profile = Arc::clone(&self.profiles[job.profile].profile);
        Record { id, profile, priority: job.priority, timing: self.timing(id), links, parents, grant: None }
    }
}
