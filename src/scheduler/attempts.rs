//! How an attempt starts, how its outcome is fed back, and how a job ends.

use std::sync::Arc;

use rand::RngExt;

use super::due::Evidence;
use super::relations::Step;
use super::{Body, Change, Ending, Scheduler, Start, Tried};
use crate::job::{Attempt, Grant, JobId, Kind, Lease, Mark, Report, State};
use crate::outcome::Outcome;
use crate::policy::{Cause, Failure, Retry, Verdict};
use crate::rules::{Admitted, Failed, Missed, Overlap};
use crate::time::{Instant, Span};
use crate::timer::ExponentialTimer;

impl Scheduler {
    /// Grants the attempt that a `Ready` tick has allowed.
    pub(super) fn start(&mut self, id: JobId, before: ExponentialTimer, lease: Option<Span>, now: Instant) {
        let shared = self.jobs.shared(id);
        let kind = shared.profile.kind;
        let timeout = self.rules.timeout(&shared.profile);
        let policy = self.jobs.policy(id);
        let is_last = policy.max_attempts.is_some_and(|limit| self.jobs.table[id].spent >= limit - 1)
            || (kind == Kind::Http && !policy.always_retries(&Outcome::Connect));
        let lease = lease.map(|duration| Lease {
            duration,
            until: now + duration,
            timeout: now + timeout.unwrap_or(Span::FOREVER),
        });
        let grant = Grant {
            mark: Mark(self.rng.random()),
            started: now,
            started_at: self.anchor.wall(now),
            lease,
            cancelled: false,
            holder: self.jobs.node_for(shared),
        };
        self.jobs.begin_attempt(id, grant, before, now);
        let late = now - before.next_event();
        self.jobs.changes.push(Change::Started(Start {
            id,
            n: self.attempts(id),
            kind,
            grant,
            timeout,
            late,
            is_last,
        }));
    }

    /// Ends a job's running attempt. A report for a job that has none changes nothing.
    pub fn report(&mut self, id: JobId, report: Report, now: Instant) {
        let Some(run) = self.jobs.running.remove(id) else { return };
        let outcome = if run.grant.cancelled && report.outcome != Outcome::Ok {
            Outcome::Cancelled
        } else {
            report.outcome.clone()
        };
        let verdict = match outcome {
            Outcome::Ok => Verdict::GiveUp(Cause::Ok),
            Outcome::Cancelled => Verdict::GiveUp(Cause::Cancelled),
            _ if report.stop => Verdict::GiveUp(Cause::StopOn),
            _ => self.judge(id, &run.grant, &report, now),
        };
        let is_overdue = self.take_overdue(id);
        let verdict = match verdict {
            Verdict::Retry(_) if is_overdue && self.view().run_expiry(id).is_some() => {
                Verdict::GiveUp(Cause::Superseded)
            }
            verdict => verdict,
        };
        let profile = Arc::clone(&self.jobs.shared(id).profile);
        let is_retried = !matches!(verdict, Verdict::GiveUp(Cause::StopOn | Cause::NotRetried));
        // A task that its worker has postponed has not failed, so it says nothing about the target.
        let Report { transient, retry_after, quota, .. } = report;
        let evidence =
            report.count.then_some(Evidence { outcome: &outcome, is_retried, transient, retry_after, quota });
        self.jobs.end_attempt(id, &run, evidence, now);
        let stopped = (report.stop && verdict == Verdict::GiveUp(Cause::StopOn)).then(|| Attempt::STOPPED.to_owned());
        let retry = if let Verdict::Retry(retry) = &verdict { Some(retry) } else { None };
        let attempt = Attempt {
            n: self.attempts(id),
            started_at: run.grant.started_at,
            ended_at: Some(self.anchor.wall(now)),
            outcome: Some(outcome),
            message: report.message,
            note: retry.and_then(|retry| retry.note.clone()).or(stopped).or(report.note),
            node: self.jobs.due.parties.pools.name(run.grant.holder),
            webhook_id: None,
            result: report.result,
            truncated: report.truncated,
            cpu_time: report.cpu_time,
            peak_memory: report.peak_memory,
        };
        let horizon = self.jobs.policy(id).timer(self.jobs.table[id].born).horizon();
        let expiry = horizon.min(self.view().run_expiry(id).unwrap_or(Instant::NEVER));
        let next_at = retry.filter(|retry| retry.at.max(now) < expiry).map(|retry| self.anchor.wall(retry.at.max(now)));
        let took = now - run.grant.started;
        let target = self.jobs.target(id);
        self.jobs.changes.push(Change::Tried(Tried {
            id,
            attempt,
            output: report.output,
            profile,
            target,
            took,
            next_at,
        }));
        match verdict {
            Verdict::GiveUp(Cause::Superseded) => self.supersede(id, now),
            Verdict::GiveUp(cause) => self.finish(id, cause, None, now),
            Verdict::Retry(retry) => self.schedule_retry(id, &retry, horizon, now),
        }
    }

    /// Returns whether the job is a run whose schedule fell due again during the attempt that has just ended.
    fn take_overdue(&mut self, id: JobId) -> bool {
        let schedule = self.jobs.profiles[self.jobs.table[id].profile].profile.schedule();
        schedule.is_some_and(|name| self.schedules.take_overdue(name, id, &mut self.jobs.changes))
    }

    /// Expires a run whose attempt failed after its schedule fell due again. The run that was skipped for it takes its
    /// place, unless the schedule wants no late runs.
    fn supersede(&mut self, id: JobId, now: Instant) {
        let rules = Arc::clone(&self.rules);
        let schedule = self.profile(id).and_then(|profile| rules.schedules.get_key_value(profile.schedule()?));
        self.finish(id, Cause::Superseded, None, now);
        if let Some((name, schedule)) = schedule
            && schedule.overlap == Overlap::Skip
            && schedule.missed != Missed::Skip
            && self.schedules.mark(name).is_some_and(|mark| mark.is_active())
        {
            // This occurrence has already been counted as skipped, so a second obstacle is not reported.
            drop(self.queue_run(name, schedule, now));
        }
    }

    fn judge(&mut self, id: JobId, grant: &Grant, report: &Report, now: Instant) -> Verdict {
        let job = &self.jobs.table[id];
        self.jobs.profiles.policy(job.profile).judge(&Failure {
            outcome: &report.outcome,
            output: &report.tail,
            spent: job.spent,
            born: job.born,
            started: grant.started,
            ended: now,
            previous: job.previous(),
            jitter_sample: self.rng.random(),
            retry_after: report.retry_after,
            count: report.count,
            transient: report.transient,
        })
    }

    fn schedule_retry(&mut self, id: JobId, retry: &Retry, horizon: Instant, now: Instant) {
        let job = &mut self.jobs.table[id];
        // The policy may have been reloaded, so the timer is made anew from it.
        job.timer = self.jobs.profiles.policy(job.profile).timer(job.born).resume(
            job.timer.num_events(),
            retry.at.max(now),
            horizon,
        );
        if retry.counted {
            job.spent = job.spent.saturating_add(1);
            job.set_previous(retry.at - now);
        }
        self.wait_again(id, now);
    }

    fn wait_again(&mut self, id: JobId, now: Instant) {
        self.jobs.wait_again(id, now);
        self.follow_schedule(id, now);
    }

    /// Takes back an attempt that could not begin, through no fault of the job's.
    pub fn withdraw(&mut self, id: JobId, now: Instant) {
        let Some(run) = self.jobs.running.remove(id) else { return };
        self.take_overdue(id);
        self.jobs.table[id].timer = run.before;
        self.jobs.end_attempt(id, &run, None, now);
        if run.grant.cancelled { self.finish(id, Cause::Cancelled, None, now) } else { self.wait_again(id, now) }
    }

    /// The grant of a job's running attempt, if `mark` is that attempt's and it has not run out.
    pub fn live_lease(&self, id: JobId, mark: Mark, now: Instant) -> Option<Grant> {
        let grant = self.grant(id)?;
        grant.lease.filter(|lease| grant.mark == mark && now < lease.until.min(lease.timeout)).map(|_| grant)
    }

    pub fn heartbeat(&mut self, id: JobId, duration: Option<Span>, now: Instant) {
        self.jobs.regrant(id, |grant| {
            if let Some(lease) = &mut grant.lease {
                lease.duration = duration.unwrap_or(lease.duration);
                lease.until = now + lease.duration;
            }
        });
    }

    /// Time spent suspended counts toward waits, but not against a worker that was suspended too.
    pub fn woke(&mut self, slept: Span) {
        for (id, _) in self.jobs.running.grants().into_iter().filter(|(_, grant)| grant.lease.is_some()) {
            self.jobs.regrant(id, |grant| {
                if let Some(lease) = &mut grant.lease {
                    lease.until = lease.until + slept;
                    lease.timeout = lease.timeout + slept;
                }
            });
        }
    }

    /// Ends a job that is not running, and deals with as many of its dependents as the budget allows.
    pub(super) fn finish(&mut self, id: JobId, cause: Cause, culprit: Option<JobId>, now: Instant) {
        self.end(id, cause, culprit, now);
        self.queue_hooks(now);
    }

    /// As [`finish`](Self::finish), but the hooks get their ids only from [`queue_hooks`](Self::queue_hooks).
    pub(super) fn end(&mut self, id: JobId, cause: Cause, culprit: Option<JobId>, now: Instant) {
        self.end_one(id, cause, culprit, now);
        self.settle_dependents(now);
    }

    /// Frees or fails the dependents of jobs that have ended. What is past the budget waits for the next `advance`.
    pub(super) fn settle_dependents(&mut self, now: Instant) {
        while self.dependents_budget > 0 {
            let edges = self.jobs.relations.after.edges();
            match self.jobs.relations.after.next_step(&self.jobs.table) {
                None => return,
                Some(Step::Nothing) => {}
                Some(Step::Freed(id)) => self.jobs.place_again(id, now),
                Some(Step::CannotRun { child, parent }) => self.end_one(child, Cause::After, Some(parent), now),
            }
            // A job that ends takes all its edges with it, and can have very many.
            let dropped = edges - self.jobs.relations.after.edges();
            self.dependents_budget = self.dependents_budget.saturating_sub(dropped.max(1));
        }
    }

    fn end_one(&mut self, id: JobId, cause: Cause, culprit: Option<JobId>, now: Instant) {
        let Some(job) = self.jobs.get(id) else { return };
        let attempts = job.timer.num_events();
        let profile = Arc::clone(&self.jobs.shared(id).profile);
        let target = self.jobs.target(id);
        let next_in_line = self.jobs.remove(id, cause == Cause::Ok, now);
        let hook = match State::from(cause) {
            State::Succeeded => self.rules.success_hook(&profile).cloned(),
            state => self.rules.hook(&profile).filter(|_| state.is_given_up()).cloned(),
        };
        let home = hook.as_ref().and_then(|_| profile.node.clone());
        let at = self.anchor.wall(now);
        if let Some(name) = profile.schedule() {
            self.schedules.ended(name, id, State::from(cause), at, &mut self.jobs.changes);
        }
        self.jobs.changes.push(Change::Finished(Ending { id, profile, target, cause, culprit, attempts, at }));
        for next in next_in_line {
            self.jobs.place_again(next, now);
        }
        if let Some(template) = hook
            && let Ok(mut spec) = template.hook(&Failed { id, ..Failed::default() })
        {
            spec.node = spec.node.or(home).filter(|_| spec.command.is_some());
            self.due_hooks.push((Admitted::trusted(spec, None, true), Body::Hook { template, failed: id }));
        }
    }

    pub(super) fn queue_hooks(&mut self, now: Instant) {
        for (job, body) in std::mem::take(&mut self.due_hooks) {
            self.add(job, |_| body, &super::FinalStates::default(), now);
        }
    }
}
