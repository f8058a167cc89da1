//! Changes to a job that is queued already: by an `update`, or by a submit that replaces it.

use super::jobs::{Jobs, placeholder_timer};
use super::{Change, Redefinition};
use crate::job::{Hook, JobId, JobSpec};
use crate::rules::{Admitted, Rules};
use crate::time::{Anchor, Instant, Span, Timestamp};

/// When a job's `delay` or `at` lets it start.
#[derive(Clone, Copy)]
pub struct DueTime {
    pub start: Instant,
    /// Set if it has to follow the wall clock.
    at: Option<Timestamp>,
}

impl DueTime {
    pub fn of(job: &JobSpec, anchor: Anchor, now: Instant) -> Self {
        let start = job.at.map_or(now + job.delay.unwrap_or_default(), |at| anchor.steady(at).max(now));
        Self { start, at: job.at.filter(|_| start > now) }
    }
}

impl Jobs {
    pub fn track_wall_clock(&mut self, id: JobId, due: DueTime) {
        match due.at {
            Some(at) => self.wall_clock_starts.insert(id, at),
            None => self.wall_clock_starts.remove(&id),
        };
    }

    /// Gives a waiting or final job its changed definition. A waiting one keeps what it has spent of its budget.
    pub fn update(&mut self, id: JobId, mut job: Admitted, due: Option<DueTime>, rules: &Rules, now: Instant) {
        if self.table.get(id).is_none() {
            return self.changes.push(Change::Redefined { id, job: Box::new(job), by: Redefinition::UpdateOfFinal });
        }
        // A run that was retried while its schedule was gone stays an ordinary job.
        job.profile.run_of.take_if(|_| self.shared(id).profile.run_of.is_none());
        let has_failed = self.has_failed(id);
        let old_policy = self.policy(id).timer(Instant::ZERO);
        self.redefine(id, job, Redefinition::Update, rules, now);
        let new_policy = self.policy(id).timer(Instant::ZERO);
        let has_new_initial_wait = old_policy.next_event() != new_policy.next_event();
        if due.is_none() && !has_new_initial_wait && old_policy.horizon() == new_policy.horizon() {
            return;
        }
        self.unplace(id);
        let old = self.table[id];
        let next_event = due.map_or(old.timer.next_event(), |due| due.start);
        if old.born == Instant::NEVER {
            self.table[id].timer.rearm(next_event);
        } else if !has_failed && (due.is_some() || has_new_initial_wait) {
            self.create_timer(id, due.map_or(old.born, |due| due.start));
        } else {
            // The time by which a job is put off does not count against its horizon, or it could expire untried.
            let was_due = Some(old.timer.next_event()).filter(|at| *at < old.timer.horizon()).unwrap_or(now).max(now);
            let born = old.born + due.map_or(Span::ZERO, |due| due.start.max(was_due) - was_due);
            let fresh = self.policy(id).timer(born);
            self.table[id].born = born;
            self.table[id].timer = fresh.resume(old.timer.num_events(), next_event, fresh.horizon());
        }
        if let Some(due) = due {
            self.track_wall_clock(id, due);
        }
        self.place(id, now);
        self.report_timing(id);
    }

    /// Puts a new job in the place of a waiting one, with a fresh budget. The id, the history and the parents stay.
    pub fn replace(&mut self, id: JobId, mut job: Admitted, due: DueTime, rules: &Rules, now: Instant) {
        // The store goes on knowing a hook as one.
        if self.shared(id).profile.hook == Some(Hook::Never) {
            job.profile.hook = Some(Hook::Never);
        }
        self.redefine(id, job, Redefinition::Replacement, rules, now);
        self.unplace(id);
        let entry = &mut self.table[id];
        entry.timer = placeholder_timer(entry.timer.num_events(), due.start);
        entry.born = Instant::NEVER;
        entry.spent = 0;
        entry.set_previous(Span::ZERO);
        self.track_wall_clock(id, due);
        self.place(id, now);
        self.report_timing(id);
    }
}
