//! How an attempt starts, how its outcome is fed back, and how a job ends.

use std::sync::Arc;

use rand::RngExt;

use super::dispatch::Sign;
use super::running::Run;
use super::{Body, Change, Ending, Scheduler, Start, Tried};
use crate::job::{Attempt, Grant, JobId, Lease, Mark, Report, State};
use crate::outcome::Outcome;
use crate::policy::{Cause, Failure, Retry, Verdict};
use crate::rules::{Admitted, Failed, Missed, Overlap};
use crate::time::{Instant, Span};
use crate::timer::ExponentialTimer;

impl Scheduler {
    /// Grants the attempt that a tick has just paid for.
    pub(super) fn start(&mut self, id: JobId, before: ExponentialTimer, lease: Option<Span>, now: Instant) {
        let job = &self.jobs[id];
        let shared = &self.profiles[job.profile];
        debug_assert!(before.next_event() <= now && now < before.horizon() && !self.relations.blocks(id));
        self.sleepers.remove(&(before.horizon(), id));
        let timeout = self.rules.timeout(&shared.profile);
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
            holder: self.dispatch.node_for(shared.lane),
        };
        let ordinal = self.dispatch.started(shared.lane, grant.holder, now, &mut self.changes);
        self.running.insert(id, Run { grant, ordinal, before });
        self.relations.started(id);
        if let Some(schedule) = shared.profile.schedule() {
            self.runs.start(schedule, id);
        }
        self.pinned.remove(&id);
        let (n, kind, late) = (job.timer.num_events(), shared.profile.kind, now - before.next_event());
        self.changes.push(Change::Started(Start { id, n, kind, grant, timeout, late }));
    }

    /// Ends a job's running attempt. A report for a job that has none changes nothing.
    pub fn report(&mut self, id: JobId, report: Report, now: Instant) {
        let Some(run) = self.running.remove(id) else { return };
        let outcome = if run.grant.cancelled && report.outcome != Outcome::Ok {
            Outcome::Cancelled
        } else {
            report.outcome.clone()
        };
        let verdict = match outcome {
            Outcome::Ok => Verdict::GiveUp(Cause::Ok),
            Outcome::Cancelled => Verdict::GiveUp(Cause::Cancelled),
            _ => self.judge(id, &run.grant, &report, now),
        };
        let is_overdue = self.take_overdue(id);
        let verdict = match verdict {
            Verdict::Retry(_) if is_overdue && self.run_expiry(id).is_some() => Verdict::GiveUp(Cause::Superseded),
            verdict => verdict,
        };
        let job = &self.jobs[id];
        let shared = &self.profiles[job.profile];
        let is_retried = !matches!(verdict, Verdict::GiveUp(Cause::StopOn | Cause::NotRetried));
        // A task that is put off has not failed.
        let sign = if report.count {
            Sign::of(shared.profile.kind, &outcome, is_retried, report.retry_after)
        } else {
            Sign::Silent
        };
        self.dispatch.ended(shared.lane, &run, id, sign, now, &mut self.changes);
        let retry = if let Verdict::Retry(retry) = &verdict { Some(retry) } else { None };
        let attempt = Attempt {
            n: job.timer.num_events(),
            started_at: run.grant.started_at,
            ended_at: Some(self.anchor.wall(now)),
            outcome: Some(outcome),
            message: report.message,
            note: retry.and_then(|retry| retry.note.clone()),
            node: self.dispatch.crew.name(run.grant.holder),
            result: report.result,
            truncated: false,
        };
        let horizon = shared.policy.timer(job.born).horizon();
        let expiry = horizon.min(self.run_expiry(id).unwrap_or(Instant::NEVER));
        let next_at = retry.filter(|retry| retry.at.max(now) < expiry).map(|retry| self.anchor.wall(retry.at.max(now)));
        let (profile, took) = (Arc::clone(&shared.profile), now - run.grant.started);
        self.changes.push(Change::Tried(Box::new(Tried {
            id,
            attempt,
            output: report.output,
            profile,
            took,
            next_at,
        })));
        match verdict {
            Verdict::GiveUp(Cause::Superseded) => self.supersede(id, now),
            Verdict::GiveUp(cause) => self.finish(id, cause, None, now),
            Verdict::Retry(retry) => self.feed_back(id, &retry, horizon, now),
        }
    }

    /// Says whether the job is a run whose next beat passed during the attempt that has just ended.
    fn take_overdue(&mut self, id: JobId) -> bool {
        let schedule = self.profiles[self.jobs[id].profile].profile.schedule();
        schedule.is_some_and(|name| self.schedules.take_overdue(name, id, &mut self.changes))
    }

    /// Expires a run whose attempt failed after the next beat. The run that was skipped for it takes
    /// its place, unless the schedule wants no late runs.
    fn supersede(&mut self, id: JobId, now: Instant) {
        let rules = Arc::clone(&self.rules);
        let schedule = self.profile(id).and_then(|profile| rules.schedules.get_key_value(profile.schedule()?));
        self.finish(id, Cause::Superseded, None, now);
        if let Some((name, schedule)) = schedule
            && schedule.overlap == Overlap::Skip
            && schedule.missed != Missed::Skip
        {
            // The beat has been counted as skipped already, so a second obstacle is not reported.
            drop(self.queue_run(name, schedule, now));
        }
    }

    fn judge(&mut self, id: JobId, grant: &Grant, report: &Report, now: Instant) -> Verdict {
        let job = &self.jobs[id];
        self.profiles[job.profile].policy.judge(&Failure {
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
        })
    }

    fn feed_back(&mut self, id: JobId, retry: &Retry, horizon: Instant, now: Instant) {
        let job = &mut self.jobs[id];
        // The policy may have been reloaded, so the timer is made anew from it.
        job.timer = self.profiles[job.profile].policy.timer(job.born).resume(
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
        let next = self.relations.stopped(id);
        self.place(id, now);
        self.moved(id);
        if let Some(next) = next {
            self.replace(next, now);
        }
        self.follow_schedule(id, now);
    }

    /// Takes back an attempt that could not begin, through no fault of the job's.
    pub fn withdraw(&mut self, id: JobId, now: Instant) {
        let Some(run) = self.running.remove(id) else { return };
        self.take_overdue(id);
        let job = &mut self.jobs[id];
        job.timer = run.before;
        self.dispatch.ended(self.profiles[job.profile].lane, &run, id, Sign::Silent, now, &mut self.changes);
        if run.grant.cancelled { self.finish(id, Cause::Cancelled, None, now) } else { self.wait_again(id, now) }
    }

    pub fn grant(&self, id: JobId) -> Option<Grant> {
        self.running.get(id).map(|run| run.grant)
    }

    /// The grant of a job's running attempt, if `mark` is that attempt's and it has not run out.
    pub fn live_lease(&self, id: JobId, mark: Mark, now: Instant) -> Option<Grant> {
        let grant = self.grant(id)?;
        grant.lease.filter(|lease| grant.mark == mark && now < lease.until.min(lease.timeout)).map(|_| grant)
    }

    pub fn heartbeat(&mut self, id: JobId, duration: Option<Span>, now: Instant) {
        self.regrant(id, |grant| {
            if let Some(lease) = &mut grant.lease {
                lease.duration = duration.unwrap_or(lease.duration);
                lease.until = now + lease.duration;
            }
        });
    }

    pub(super) fn regrant(&mut self, id: JobId, change: impl FnOnce(&mut Grant)) {
        self.changes.extend(self.running.amend(id, change).map(|grant| Change::Regranted { id, grant }));
    }

    /// Ends a job that is not running, and with it all that can now never run.
    pub(super) fn finish(&mut self, id: JobId, cause: Cause, culprit: Option<JobId>, now: Instant) {
        self.end(id, cause, culprit, now);
        self.queue_hooks(now);
    }

    /// As [`finish`](Self::finish), but the hooks get their ids only from [`queue_hooks`](Self::queue_hooks).
    pub(super) fn end(&mut self, id: JobId, cause: Cause, culprit: Option<JobId>, now: Instant) {
        // A list rather than recursion, since a chain can be of any length.
        let mut endings = vec![(id, cause, culprit)];
        while let Some((id, cause, culprit)) = endings.pop() {
            let Some(&job) = self.jobs.get(id) else { continue };
            self.unplace(id);
            self.jobs.remove(id);
            self.pinned.remove(&id);
            let (profile, lane) = (Arc::clone(&self.profiles[job.profile].profile), self.profiles[job.profile].lane);
            if let Some(schedule) = profile.schedule() {
                self.runs.remove(schedule, id);
            }
            let was_last = self.profiles.leave(job.profile);
            self.dispatch.leave(lane, was_last, now);
            let left = self.relations.remove(id, cause == Cause::Ok, now, &mut self.changes);
            let hook = self.rules.hook(&profile).filter(|_| State::from(cause).is_given_up()).cloned();
            let home = hook.as_ref().and_then(|_| profile.node.clone());
            let (attempts, at) = (job.timer.num_events(), self.anchor.wall(now));
            self.changes.push(Change::Finished(Ending { id, profile, cause, culprit, attempts, at }));
            endings.extend(left.doomed.into_iter().rev().map(|child| (child, Cause::After, Some(id))));
            left.freed.into_iter().for_each(|next| self.replace(next, now));
            if let Some(template) = hook
                && let Ok(mut spec) = template.hook(&Failed { id, ..Failed::default() })
            {
                spec.node = spec.node.or(home).filter(|_| spec.command.is_some());
                self.due_hooks.push((Admitted::trusted(spec, None, true), Body::Hook { template, failed: id }));
            }
        }
    }

    pub(super) fn queue_hooks(&mut self, now: Instant) {
        for (job, body) in std::mem::take(&mut self.due_hooks) {
            self.add(job, |_| body, &super::FinalStates::default(), now);
        }
    }
}
