//! Explains the scheduler's state to people: why a job waits, and how the queues and targets stand.

use super::jobs::Jobs;
use super::relations::Blocker;
use super::schedules::Schedules;
use crate::job::{Job, JobId, Kind, State, WaitsFor};
use crate::rules::Rules;
use crate::status::Status;
use crate::time::{Anchor, Instant, Timestamp};

pub struct View<'a> {
    pub jobs: &'a Jobs,
    pub schedules: &'a Schedules,
    pub rules: &'a Rules,
    pub anchor: Anchor,
}

impl View<'_> {
    /// When a run's schedule next falls due. The run expires then if it has failed.
    pub fn run_expiry(&self, id: JobId) -> Option<Instant> {
        let name = self.jobs.profile(id)?.schedule()?;
        self.rules.schedules.get(name).filter(|schedule| schedule.expires_runs())?;
        self.schedules.next_of(name).map(|at| self.anchor.steady(at))
    }

    /// The schedule's runs that are due, but wait for a target that is down. They expire as failing ones do, or
    /// the outage would hold back both the alert and every later run.
    pub fn runs_behind_gate(&self, name: &str, now: Instant) -> Vec<JobId> {
        if !self.rules.schedules.get(name).is_some_and(|schedule| schedule.expires_runs()) {
            return Vec::new();
        }
        // A run that is made up in this same call has not had its period yet.
        let is_held = |id: &JobId| {
            self.jobs.due.at(now).is_gate_holding(self.jobs.table[*id].lane)
                && self.jobs.table[*id].born < now
                && self.why(*id, now).is_some_and(|(what, _)| matches!(what, WaitsFor::Gate | WaitsFor::Worker))
        };
        // The oldest come first, so runs that have piled up for another reason cost nothing here.
        self.jobs.runs.of(name).filter(|id| self.jobs.running.get(*id).is_none()).take_while(is_held).collect()
    }

    /// When a run expires if its attempts fail.
    fn last_chance(&self, job: &Job) -> Option<Timestamp> {
        let next_run = self.anchor.wall(self.run_expiry(job.id)?);
        let name = self.jobs.profile(job.id)?.schedule()?;
        match job.next_at {
            _ if job.state == State::Running => self.schedules.overdue_since(name, job.id).or(Some(next_run)),
            // A run outlives the times that come before its first attempt.
            Some(first) if first >= next_run && !self.jobs.has_failed(job.id) => {
                self.rules.schedules.get(name)?.next_after(first)
            }
            Some(_) => Some(next_run),
            None => None,
        }
    }

    /// What a waiting job waits for, and until when.
    pub fn why(&self, id: JobId, now: Instant) -> Option<(WaitsFor, String)> {
        let job = self.jobs.get(id).filter(|_| self.jobs.running.get(id).is_none())?;
        let (next, horizon) = (job.timer.next_event(), job.timer.horizon());
        let obstacle = || self.jobs.due.at(now).obstacle(job.lane, job.timer.num_events() > 0);
        Some(match self.jobs.relations.blocker(id) {
            Some(Blocker::After(parent, 1)) => (WaitsFor::After, format!("it runs after job {parent}")),
            Some(Blocker::After(parent, all)) => {
                (WaitsFor::After, format!("it runs after job {parent} and {} more", all - 1))
            }
            Some(Blocker::Order(ahead)) => (WaitsFor::Order, format!("its order key puts it behind job {ahead}")),
            Some(Blocker::Unique(ahead)) => {
                (WaitsFor::Unique, format!("it follows job {ahead}, which has its unique key"))
            }
            None if next <= now
                && let Some(missing) = self.jobs.missing_secret(id) =>
            {
                missing
            }
            None if next <= now => obstacle(),
            None => {
                let is_first = !self.jobs.has_failed(id);
                if let Some(next_run) =
                    self.run_expiry(id).filter(|next_run| !is_first && *next_run <= next.min(horizon))
                {
                    let why =
                        format!("its backoff outlasts its schedule's next run, so it expires in {}", next_run - now);
                    return Some((WaitsFor::Backoff, why));
                }
                // A pause or a gate may outlast the wait, so naming only the wait would mislead.
                let besides = match obstacle() {
                    (WaitsFor::Pause | WaitsFor::Gate, why) => format!("; besides, {why}"),
                    _ => String::new(),
                };
                match (is_first, next < horizon) {
                    (true, true) => (WaitsFor::Delay, format!("it is delayed for another {}{besides}", next - now)),
                    (false, true) => (WaitsFor::Backoff, format!("its backoff ends in {}{besides}", next - now)),
                    (_, false) => (
                        WaitsFor::Backoff,
                        format!("its backoff outlasts its horizon, so it expires in {}", horizon - now),
                    ),
                }
            }
        })
    }

    pub fn describe(&self, job: &mut Job, now: Instant) {
        job.policy = Some(self.rules.policy_name(&job.queue, job.policy.as_deref()).to_owned());
        if !job.state.is_final() {
            job.max_attempts =
                self.jobs.get(job.id).and_then(|entry| self.jobs.profiles.policy(entry.profile).max_attempts);
        }
        if let Some(running) = job.attempts.last_mut().filter(|attempt| attempt.outcome.is_none()) {
            running.node = self.jobs.due.parties.pools.name(self.jobs.grant(job.id).and_then(|grant| grant.holder));
        }
        if job.state == State::Waiting {
            let (waits_for, why) =
                self.why(job.id, now).unwrap_or((WaitsFor::Worker, "it is about to start".to_owned()));
            job.waits_for = Some(waits_for);
            job.why = Some(why);
        }
        if let Some(next_run) = self.last_chance(job) {
            job.expires_at = Some(job.expires_at.map_or(next_run, |horizon| horizon.min(next_run)));
            job.next_at = job.next_at.map(|next| next.min(next_run));
        }
        if job.state == State::Running {
            job.cancelling = self.jobs.grant(job.id).is_some_and(|grant| grant.cancelled).then_some(true);
        }
    }

    pub fn status(&self, now: Instant) -> Status {
        let due = self.jobs.due.at(now);
        Status {
            trouble: due.trouble(),
            ignored: self.rules.unusable().to_vec(),
            commands: due.workers(Kind::Command),
            http: due.workers(Kind::Http),
            queues: due.queue_status(self.anchor),
            targets: due.target_status(self.anchor),
            paused_tenants: due.paused_tenants(),
            schedules: self.schedules.status(&self.jobs.runs),
            ..Status::default()
        }
    }
}
