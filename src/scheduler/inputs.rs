//! The scheduler's inputs other than time and outcomes: jobs that are new, retried or restored, the runs
//! of schedules, and the commands of an operator.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;

use super::jobs::placeholder_timer;
use super::secrets::Secrets;
use super::updates::DueTime;
use super::{Body, Change, Redefinition, Scheduler, StoredState};
use crate::job::{
    Holder, JobId, JobSpec, KeyHash, Kind, Links, Parent, Profile, Receipt, Record, Route, SecretNeed, State,
};
use crate::policy::Cause;
use crate::rules::{Admitted, Definition, Overlap, Rules, Schedule, Slots};
use crate::time::{Anchor, Instant};

/// How jobs that are no longer in the scheduler ended.
pub type FinalStates = HashMap<JobId, State>;

/// A final job, as the store has it.
#[derive(Debug, Clone)]
pub struct Revival {
    pub id: JobId,
    pub profile: Profile,
    pub route: Route,
    pub links: Option<Box<Links>>,
    pub priority: i32,
    pub attempts: u32,
    /// How it ended.
    pub state: State,
    /// The parents that had not yet ended in the way that it needs.
    pub parents: Vec<Parent>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refused {
    /// This job holds its `unique` key.
    KeyHeld(JobId),
    /// It runs after this job, which did not succeed.
    After(JobId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cancelled {
    /// It was waiting, and is final now.
    AtOnce,
    /// It will be final when its attempt ends, which its driver should see to.
    Running(Kind),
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
        let due = DueTime::of(&job.spec, self.anchor, now);
        if let Some(id) = self.duplicate_of(job.links.as_deref(), now) {
            let replaced =
                job.links.as_ref().is_some_and(|links| links.replaces && self.jobs.relations.shares_key(id, links));
            if replaced {
                if job.profile.run_of.is_none() {
                    self.schedules.forget_last_job(id, &mut self.jobs.changes);
                }
                self.jobs.replace(id, job, due, &self.rules, now);
            }
            // A final job keeps its key only for as long as it stays succeeded.
            return Receipt { id, duplicate: true, replaced, state: self.state(id).or(Some(State::Succeeded)) };
        }
        let Admitted { spec, profile, route, links } = job;
        self.last_id.0 += 1;
        let id = self.last_id;
        let mut parents: Vec<Parent> = spec.parents().collect();
        parents.sort_unstable_by_key(|parent| (parent.id, parent.any));
        parents.dedup_by_key(|parent| parent.id);
        parents.retain(|parent| {
            self.jobs.get(parent.id).is_some() || !(parent.any || known.get(&parent.id) == Some(&State::Succeeded))
        });
        self.jobs.track_wall_clock(id, due);
        let priority = spec.priority.unwrap_or_default();
        self.jobs.enter(id, &profile, &route, priority, placeholder_timer(0, due.start), &self.rules);
        let culprit = parents.iter().find(|parent| self.jobs.get(parent.id).is_none()).map(|parent| parent.id);
        if culprit.is_none() {
            self.jobs.relations.insert(id, links.as_deref(), &parents);
        }
        self.jobs.place(id, now);
        let record = self.jobs.record(id, route, links, parents);
        self.jobs.changes.push(Change::Added { record, body: body(spec), at: self.anchor.wall(now) });
        if culprit.is_some() {
            self.end(id, Cause::After, culprit, now);
        }
        let state = Some(if culprit.is_some() { State::Failed } else { State::Waiting });
        Receipt { id, duplicate: false, replaced: false, state }
    }

    /// Changes a job that is not running. With `moves`, a waiting one takes the due time of its new definition. In
    /// another queue its `unique` key may be held, or would no longer keep it behind the job that it follows. The error
    /// is then that other job.
    pub fn update(&mut self, id: JobId, job: Admitted, moves: bool, now: Instant) -> Result<(), JobId> {
        let changes_queue = self.profile(id).is_some_and(|old| old.queue != job.profile.queue);
        let holder = self.jobs.key_holder(job.links.as_deref(), now).or_else(|| self.jobs.relations.followed(id));
        if let Some(holder) = holder.filter(|_| changes_queue) {
            return Err(holder);
        }
        let due = moves.then(|| DueTime::of(&job.spec, self.anchor, now));
        self.jobs.update(id, job, due, &self.rules, now);
        Ok(())
    }

    pub(super) fn check_revival(
        &self,
        id: JobId,
        parents: &[Parent],
        links: Option<&Links>,
        now: Instant,
    ) -> Result<(), Refused> {
        let has_ended = |id| self.jobs.get(id).is_none() && !self.promised.contains(&id);
        if let Some(parent) = parents.iter().find(|parent| !parent.any && has_ended(parent.id)) {
            return Err(Refused::After(parent.id));
        }
        self.jobs.key_holder(links, now).filter(|holder| *holder != id).map_or(Ok(()), |it| Err(Refused::KeyHeld(it)))
    }

    /// Gives a final job a fresh budget. Parents must be revived before their children.
    pub fn revive(&mut self, job: Revival, now: Instant) -> Result<(), Refused> {
        let Revival { id, mut profile, mut route, mut links, mut priority, attempts, mut parents, .. } = job;
        // A run comes back as its schedule now defines it. If that has gone, it is an ordinary job.
        let name = profile.schedule().or_else(|| self.schedules.with_last_job(id));
        let defined = name.and_then(|name| self.rules.schedules.get(name)).map(|schedule| &schedule.job);
        let redefined = defined.filter(|job| job.profile.run_of != profile.run_of).cloned();
        if let Some(job) = &redefined {
            profile.clone_from(&job.profile);
            route.clone_from(&job.route);
            links.clone_from(&job.links);
            priority = job.spec.priority.unwrap_or_default();
        } else if defined.is_none() {
            profile.run_of = None;
        }
        parents.retain(|parent| !parent.any || self.jobs.get(parent.id).is_some());
        let checked = self.check_revival(id, &parents, links.as_deref(), now);
        if let Err(Refused::After(culprit)) = checked {
            self.jobs.changes.push(Change::CulpritChanged { id, culprit });
        }
        checked?;
        self.jobs.enter(id, &profile, &route, priority, placeholder_timer(attempts, now), &self.rules);
        if let Some(key) = links.as_ref().and_then(|links| links.unique) {
            self.jobs.relations.release_kept(key, id, now, &mut self.jobs.changes);
        }
        let displaced = self.jobs.relations.insert(id, links.as_deref(), &parents);
        self.jobs.place(id, now);
        let record = self.jobs.record(id, route, links, parents);
        self.jobs.changes.push(Change::Revived { record });
        if let Some(job) = redefined {
            self.jobs.changes.push(Change::Redefined { id, job: Box::new(job), by: Redefinition::Schedule });
        }
        for other in displaced {
            self.jobs.place_again(other, now);
        }
        Ok(())
    }

    /// Restores a stored job. Jobs must come in the order of their ids.
    pub fn restore(&mut self, record: &Record, now: Instant) {
        self.jobs.restore(record, &self.rules, now);
    }

    pub fn restore_state(&mut self, stored: StoredState, now: Instant) {
        match stored {
            StoredState::Schedule { name, mark } => self.schedules.restore(name, mark),
            StoredState::Boot { node, id } => self.boots.extend(id.map(|id| (node, id))),
            stored => self.jobs.due.parties.restore(stored, now),
        }
    }

    pub fn restore_key(&mut self, key: KeyHash, id: JobId, until: Instant) {
        self.jobs.relations.keep(key, id, until);
    }

    /// Ends the restoring. `last_id` is the highest id that the store has ever held.
    pub fn resume(&mut self, last_id: JobId, now: Instant) {
        self.last_id = last_id;
        self.jobs.relations.after.resume(&self.jobs.table);
        // Only now is it known which job of each `order` key is running.
        for id in self.jobs.relations.ids() {
            self.jobs.place_again(id, now);
        }
        self.schedules.reload(&self.rules, self.anchor.wall(now), &mut self.jobs.changes);
        self.follow_schedules(now);
    }

    /// Expires the runs that are still failing when their schedule falls due.
    pub(super) fn expire_runs(&mut self, name: &str, schedule: &Schedule, now: Instant) {
        let started = if schedule.expires_runs() { self.jobs.runs.started(name) } else { Vec::new() };
        let (running, waiting): (Vec<_>, Vec<_>) =
            started.into_iter().partition(|id| self.jobs.running.get(*id).is_some());
        self.schedules.set_overdue(name, running);
        for id in waiting {
            if self.jobs.has_failed(id) {
                self.finish(id, Cause::Superseded, None, now);
            }
        }
        for id in self.view().runs_behind_gate(name, now) {
            self.finish(id, Cause::Superseded, None, now);
        }
    }

    /// Queues a run of the schedule, or returns the reason why it must be skipped.
    pub(super) fn queue_run(&mut self, name: &str, schedule: &Schedule, now: Instant) -> Result<JobId, String> {
        // A cancelled run is no reason to skip. The new one waits for its end, by their `order` key.
        let is_wanted = |id: &JobId| self.grant(*id).is_none_or(|grant| !grant.cancelled);
        if schedule.overlap == Overlap::Skip
            && let Some(other) = self.jobs.runs.of(name).find(is_wanted)
        {
            return Err(format!("job {other} is unfinished"));
        }
        if self.jobs.len() >= self.most_jobs {
            return Err("the daemon is at limits.jobs".to_owned());
        }
        let receipt = self.submit(schedule.job.clone(), &FinalStates::default(), now);
        if receipt.duplicate && !receipt.replaced {
            return Err(format!("job {} holds its unique key", receipt.id));
        }
        self.schedules.queued(name, receipt.id, &mut self.jobs.changes);
        Ok(receipt.id)
    }

    fn follow_schedules(&mut self, now: Instant) {
        for id in self.jobs.runs.all() {
            self.follow_schedule(id, now);
        }
    }

    /// Gives a waiting run what the config now defines. A running one takes that once its attempt has ended.
    /// A run whose schedule has gone is cancelled in either state.
    pub(super) fn follow_schedule(&mut self, id: JobId, now: Instant) {
        let Some(profile) = self.profile(id) else { return };
        let Some(name) = profile.schedule() else { return };
        let grant = self.grant(id);
        match self.rules.schedules.get(name) {
            None if grant.is_some_and(|grant| grant.cancelled) => {}
            None => {
                log::warn!("job {id} is cancelled, since its schedule '{name}' has been removed");
                self.cancel(id, now);
            }
            Some(schedule) if grant.is_none() && schedule.job.profile.run_of != profile.run_of => {
                self.jobs.redefine(id, schedule.job.clone(), Redefinition::Schedule, &self.rules, now)
            }
            Some(_) => {}
        }
    }

    /// Returns `None` for a job that is final or unknown.
    pub fn cancel(&mut self, id: JobId, now: Instant) -> Option<Cancelled> {
        let kind = self.profile(id)?.kind;
        if self.jobs.running.get(id).is_some() {
            self.jobs.regrant(id, |grant| grant.cancelled = true);
            return Some(Cancelled::Running(kind));
        }
        self.finish(id, Cause::Cancelled, None, now);
        Some(Cancelled::AtOnce)
    }

    /// Fails a job that is damaged. An attempt that it was granted must not have begun.
    pub fn set_aside(&mut self, id: JobId, now: Instant) {
        self.withdraw(id, now);
        self.finish(id, Cause::Damaged, None, now);
    }

    /// Makes a waiting job due now, and has its target probed. Returns whether it was waiting.
    pub fn hurry(&mut self, id: JobId, now: Instant) -> bool {
        self.jobs.hurry(id, now)
    }

    /// Pauses or resumes a queue. Returns whether there is such a queue.
    pub fn pause(&mut self, queue: &str, paused: bool) -> bool {
        self.jobs.due.parties.pause(queue, paused, &mut self.jobs.changes)
    }

    /// Pauses or resumes a tenant in one queue, or in all. Resuming it in all also ends its pauses in single queues.
    /// Returns whether there is such a queue.
    pub fn pause_tenant(&mut self, tenant: &str, queue: Option<&str>, paused: bool) -> bool {
        let is_known = queue.is_none_or(|queue| self.has_queue(queue));
        // A pause can be ended although its queue has gone.
        if is_known || !paused {
            self.jobs.due.pause_tenant(tenant, queue, paused, &mut self.jobs.changes);
        }
        is_known
    }

    /// Lets a held target's next probe go now. Returns whether there is such a target.
    pub fn probe(&mut self, target: &str, now: Instant) -> bool {
        self.jobs.due.probe(target, now, &mut self.jobs.changes) || self.rules.has_target(target)
    }

    /// Sets how many attempts a node of the cluster takes from now on, and what keeps it from taking any.
    pub fn set_node(&mut self, holder: Holder, name: &str, slots: Slots, trouble: Option<String>) {
        self.jobs.due.parties.pools.set_node(holder, name, slots, trouble);
    }

    /// For telling the scheduler which secrets can be used.
    pub fn secrets_mut(&mut self) -> &mut Secrets {
        &mut self.jobs.secrets
    }

    /// Notes the secrets that a running job's operation names, which a profile that 0.1.0 stored does not list.
    pub fn note_secrets(&mut self, id: JobId, needs: Vec<SecretNeed>) {
        self.jobs.note_secrets(id, needs, &self.rules);
    }

    /// Starts no attempt of `kind` before `until`.
    pub fn stall(&mut self, kind: Kind, until: Instant, why: &str) {
        self.jobs.due.stall(kind, until, why);
    }

    /// Limits and the definitions of waiting runs apply at once, and policies from each job's next failure.
    pub fn reload(&mut self, rules: Arc<Rules>, now: Instant) {
        self.jobs.profiles.reload(Arc::clone(&rules));
        self.jobs.due.reload(Arc::clone(&rules), now, &mut self.jobs.changes);
        self.schedules.reload(&rules, self.anchor.wall(now), &mut self.jobs.changes);
        self.rules = rules;
        self.follow_schedules(now);
    }

    /// As [`reload`](Self::reload), but looks only at what has `changed`.
    pub fn reload_one(&mut self, rules: Arc<Rules>, changed: &Definition, now: Instant) {
        self.jobs.profiles.reload(Arc::clone(&rules));
        self.rules = Arc::clone(&rules);
        match changed {
            Definition::Queue { name, .. } => self.jobs.due.reload_queue(rules, Some(name)),
            Definition::Schedule { name, .. } => {
                self.jobs.due.reload_queue(rules, None);
                self.schedules.reload_one(name, &self.rules, self.anchor.wall(now), &mut self.jobs.changes);
                for id in Vec::from_iter(self.jobs.runs.of(name)) {
                    self.follow_schedule(id, now);
                }
            }
        }
    }

    /// Follows a step of the wall clock. Only `at` and schedules move with it.
    pub fn set_anchor(&mut self, anchor: Anchor, now: Instant) {
        self.anchor = anchor;
        self.jobs.changes.push(Change::Anchored(anchor));
        self.jobs.follow_wall_clock(anchor, now);
        self.schedules.reload(&self.rules, anchor.wall(now), &mut self.jobs.changes);
    }
}
