//! What the scheduler can tell about its jobs.

use super::relations::Blocker;
use super::{Scheduler, Start};
use crate::job::{Grant, Job, JobId, Kind, NodeId, Profile, State, WaitsFor};
use crate::protocol::{Status, Workers};
use crate::time::Instant;

impl Scheduler {
    /// Gives nothing for a job that is final, or never was.
    pub fn state(&self, id: JobId) -> Option<State> {
        self.jobs.get(id).map(|_| if self.running.get(id).is_some() { State::Running } else { State::Waiting })
    }

    pub fn profile(&self, id: JobId) -> Option<&Profile> {
        Some(&self.profiles[self.jobs.get(id)?.profile].profile)
    }

    /// Every running attempt, by id.
    pub fn grants(&self) -> Vec<(JobId, Grant)> {
        self.running.grants()
    }

    /// The same, as each was started, but for its timeout.
    pub fn running_attempts(&self) -> Vec<Start> {
        let start = |(id, grant)| {
            Start::left_running(id, self.attempts(id), self.profiles[self.jobs[id].profile].profile.kind, grant)
        };
        self.grants().into_iter().map(start).collect()
    }

    /// The number of a job's latest attempt.
    pub fn attempts(&self, id: JobId) -> u32 {
        self.jobs.get(id).map_or(0, |job| job.timer.num_events())
    }

    /// How many attempts of a kind are running.
    pub fn busy(&self, kind: Kind) -> u32 {
        self.dispatch.crew.busy(kind)
    }

    /// The nodes that have an attempt.
    pub fn busy_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.dispatch.crew.busy_nodes()
    }

    pub fn load_of(&self, node: NodeId, kind: Kind) -> Workers {
        self.dispatch.crew.load_of(node, kind)
    }

    /// What the driver has stalled attempts for.
    pub fn trouble(&self, now: Instant) -> Option<String> {
        self.dispatch.trouble(now)
    }

    pub fn has_queue(&self, queue: &str) -> bool {
        self.dispatch.has_queue(queue)
    }

    /// Whether a lease on the queue might get a task now.
    pub fn has_tasks(&self, queue: &str, now: Instant) -> bool {
        self.dispatch.has_tasks(queue, now)
    }

    /// What a waiting job waits for, and until when.
    pub fn why(&self, id: JobId, now: Instant) -> Option<(WaitsFor, String)> {
        let job = self.jobs.get(id).filter(|_| self.running.get(id).is_none())?;
        let (next, horizon) = (job.timer.next_event(), job.timer.horizon());
        Some(match self.relations.blocker(id) {
            Some(Blocker::After(parent, 1)) => (WaitsFor::After, format!("it runs after job {parent}")),
            Some(Blocker::After(parent, all)) => {
                (WaitsFor::After, format!("it runs after job {parent} and {} more", all - 1))
            }
            Some(Blocker::Order(ahead)) => (WaitsFor::Order, format!("its order key puts it behind job {ahead}")),
            None if next <= now => self.dispatch.obstacle(self.profiles[job.profile].lane, now),
            None => {
                let is_first = !self.has_failed(id);
                if let Some(beat) = self.run_expiry(id).filter(|beat| !is_first && *beat <= next.min(horizon)) {
                    let why = format!("its backoff outlasts its schedule's next run, so it expires in {}", beat - now);
                    return Some((WaitsFor::Backoff, why));
                }
                // These two may well outlast the wait, which alone would promise too much.
                let besides = match self.dispatch.obstacle(self.profiles[job.profile].lane, now) {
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

    /// Adds what only the scheduler knows to a job that was read from the store.
    pub fn describe(&self, job: &mut Job, now: Instant) {
        job.policy = Some(self.rules.policy_name(&job.queue, job.policy.as_deref()).to_owned());
        if !job.state.is_final() {
            job.max_attempts = self.jobs.get(job.id).and_then(|entry| self.profiles[entry.profile].policy.max_attempts);
        }
        if let Some(running) = job.attempts.last_mut().filter(|attempt| attempt.outcome.is_none()) {
            running.node = self.dispatch.crew.name(self.grant(job.id).and_then(|grant| grant.holder));
        }
        if job.state == State::Waiting {
            let (waits_for, why) =
                self.why(job.id, now).unwrap_or((WaitsFor::Worker, "it is about to start".to_owned()));
            (job.waits_for, job.why) = (Some(waits_for), Some(why));
            if let Some(beat) = self.run_expiry(job.id).filter(|_| self.has_failed(job.id)) {
                let beat = self.anchor.wall(beat);
                job.expires_at = Some(job.expires_at.map_or(beat, |horizon| horizon.min(beat)));
                job.next_at = job.next_at.map(|next| next.min(beat));
            }
        }
    }

    /// All but the counts of final jobs, which only the store has.
    pub fn status(&self, now: Instant) -> Status {
        let workers = |kind| self.dispatch.workers(kind);
        Status {
            trouble: self.dispatch.trouble(now),
            commands: workers(Kind::Command),
            http: workers(Kind::Http),
            queues: self.dispatch.queue_status(self.anchor),
            targets: self.dispatch.target_status(self.anchor),
            schedules: self.schedules.status(),
            ..Status::default()
        }
    }
}
