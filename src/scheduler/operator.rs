//! What people and the machine do to the scheduler from outside.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Change, Scheduler};
use crate::job::{Holder, JobId, Kind};
use crate::policy::Cause;
use crate::rules::{Admitted, Rules, Slots};
use crate::time::{Anchor, Instant, Span};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cancelled {
    /// It was waiting, and is final now.
    AtOnce,
    /// It will be final when its attempt ends, which its driver should see to.
    Running(Kind),
}

impl Scheduler {
    /// Gives nothing for a job that is not unfinished.
    pub fn cancel(&mut self, id: JobId, now: Instant) -> Option<Cancelled> {
        let kind = self.profiles[self.jobs.get(id)?.profile].profile.kind;
        if self.running.get(id).is_some() {
            self.regrant(id, |grant| grant.cancelled = true);
            return Some(Cancelled::Running(kind));
        }
        self.finish(id, Cause::Cancelled, None, now);
        Some(Cancelled::AtOnce)
    }

    /// Makes a waiting job due now, and has its target probed. Says whether it was waiting.
    pub fn hurry(&mut self, id: JobId, now: Instant) -> bool {
        let Some(&job) = self.jobs.get(id).filter(|_| self.running.get(id).is_none()) else { return false };
        self.unplace(id);
        self.pinned.remove(&id);
        if now < job.born && job.born != Instant::NEVER {
            self.create_timer(id, now);
        }
        self.jobs[id].timer.rearm(job.timer.next_event().min(now));
        self.place(id, now);
        self.moved(id);
        self.dispatch.probe_with(self.profiles[job.profile].lane, id, now, &mut self.changes);
        true
    }

    /// Says whether there is such a queue.
    pub fn pause(&mut self, queue: &str, paused: bool) -> bool {
        self.dispatch.pause(queue, paused, &mut self.changes)
    }

    /// Lets a held target's next probe go now. Says whether there is such a target.
    pub fn probe(&mut self, target: &str, now: Instant) -> bool {
        self.dispatch.probe(target, now, &mut self.changes) || self.rules.has_target(target)
    }

    /// Says how many attempts a node of the cluster takes from now on, and what keeps it from taking any.
    pub fn set_node(&mut self, holder: Holder, name: &str, slots: Slots, trouble: Option<String>) {
        self.dispatch.crew.set_node(holder, name, slots, trouble);
    }

    /// Starts no attempt of `kind` before `until`.
    pub fn stall(&mut self, kind: Kind, until: Instant, why: &str) {
        self.dispatch.stall(kind, until, why);
    }

    /// Limits and the definitions of waiting runs apply at once, and policies from each job's next failure.
    pub fn reload(&mut self, rules: Arc<Rules>, now: Instant) {
        self.profiles.reload(&rules);
        self.dispatch.reload(Arc::clone(&rules), now, &mut self.changes);
        self.schedules.reload(&rules, self.anchor.wall(now), &mut self.changes);
        self.rules = rules;
        self.follow_schedules(now);
    }

    pub(super) fn follow_schedules(&mut self, now: Instant) {
        for id in self.runs.all() {
            self.follow_schedule(id, now);
        }
    }

    /// Gives a waiting run what the config now defines, or cancels it if its schedule has gone.
    /// A running one is left alone until its attempt has ended.
    pub(super) fn follow_schedule(&mut self, id: JobId, now: Instant) {
        let Some(profile) = self.profile(id).filter(|_| self.running.get(id).is_none()) else { return };
        let Some(name) = profile.schedule() else { return };
        match self.rules.schedules.get(name) {
            None => self.finish(id, Cause::Cancelled, None, now),
            Some(schedule) if schedule.job.profile != *profile => self.redefine(id, schedule.job.clone(), now),
            Some(_) => {}
        }
    }

    /// Replaces all of a waiting job but its history and its timer.
    fn redefine(&mut self, id: JobId, job: Admitted, now: Instant) {
        self.unplace(id);
        let old = self.jobs[id].profile;
        self.jobs[id].profile = self.join(&job.profile);
        self.jobs[id].priority = job.spec.priority.unwrap_or_default();
        let lane = self.profiles[old].lane;
        let was_last = self.profiles.leave(old);
        self.dispatch.leave(lane, was_last, now);
        let others = self.relations.relink(id, job.links.as_deref(), now);
        self.changes.push(Change::Redefined { id, job: Box::new(job) });
        for id in std::iter::once(id).chain(others) {
            self.replace(id, now);
        }
    }

    /// The backoffs that jobs name for themselves, which the next rules need too.
    pub fn own_backoffs(&self) -> BTreeSet<String> {
        self.profiles.own_backoffs()
    }

    /// Follows a step of the wall clock. Only `at` and schedules move with it.
    pub fn set_anchor(&mut self, anchor: Anchor, now: Instant) {
        self.anchor = anchor;
        self.changes.push(Change::Anchored(anchor));
        let mut pinned: Vec<_> = self.pinned.iter().map(|(id, at)| (*id, anchor.steady(*at).max(now))).collect();
        pinned.sort_unstable();
        for (id, start) in pinned {
            let born = self.jobs[id].born;
            if born.max(start) > now {
                self.unplace(id);
                if born == Instant::NEVER {
                    self.jobs[id].timer.rearm(start)
                } else {
                    self.create_timer(id, start)
                }
                self.place(id, now);
                self.moved(id);
            }
        }
        self.schedules.reload(&self.rules, anchor.wall(now), &mut self.changes);
    }

    /// Time spent suspended counts toward waits, but not against a worker that was suspended too.
    pub fn woke(&mut self, slept: Span) {
        for (id, _) in self.running.grants().into_iter().filter(|(_, grant)| grant.lease.is_some()) {
            self.regrant(id, |grant| {
                if let Some(lease) = &mut grant.lease {
                    (lease.until, lease.timeout) = (lease.until + slept, lease.timeout + slept);
                }
            });
        }
    }
}
