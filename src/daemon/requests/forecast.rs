//! The requests that look ahead. A policy may run a script for each wait, so none of this is
//! worked out on the loop's thread.

use std::sync::Arc;

use serde_json::{Value, json};

use super::unknown_job;
use crate::daemon::clients::Caller;
use crate::daemon::server::Server;
use crate::job::{Job, JobId, State};
use crate::policy::Policy;
use crate::problem::Problem;
use crate::time::Timestamp;

const ATTEMPTS: usize = 50;
const RUNS: usize = 5;
const TRIES: usize = 10;

impl Server {
    pub(super) fn policies(&mut self, caller: Caller) {
        let rules = Arc::clone(&self.config.rules);
        self.foresee(caller, move || {
            let mut policies = Vec::new();
            for (name, keys) in &rules.current().policy {
                let mut preview = rules.named_policy(name)?.preview(Some(ATTEMPTS as u32 + 1));
                let more = preview.steps.len() > ATTEMPTS;
                preview.steps.truncate(ATTEMPTS);
                let mut policy = preview.to_json();
                (policy["name"], policy["keys"], policy["more"]) = (json!(name), json!(keys), json!(more));
                policies.push(policy);
            }
            Ok(json!({"policies": policies}))
        });
    }

    pub(super) fn schedules(&mut self, caller: Caller) {
        let (rules, now) = (Arc::clone(&self.config.rules), self.wall());
        self.foresee(caller, move || {
            let schedules = rules.schedules.iter().map(|(name, schedule)| {
                let runs = std::iter::successors(schedule.next_after(now), |run| schedule.next_after(*run));
                json!({"name": name, "queue": schedule.job.profile.queue, "runs": runs.take(RUNS).collect::<Vec<_>>()})
            });
            Ok(json!({"schedules": schedules.collect::<Vec<_>>()}))
        });
    }

    pub(super) fn tries(&mut self, caller: Caller, id: JobId) {
        let (rules, profile) = (Arc::clone(&self.config.rules), self.scheduler.profile(id).cloned());
        self.clients.hold(caller);
        self.ask(
            move |db| db.job(id),
            move |server, job| {
                let now = server.wall();
                server.foresee(caller, move || {
                    let job = job.ok_or_else(|| unknown_job(id))?;
                    let mut tries = profile.map_or_else(Vec::new, |profile| tries(&job, &rules.policy(&profile), now));
                    let more = tries.len() > TRIES;
                    tries.truncate(TRIES);
                    Ok(json!({"tries": tries, "more": more}))
                });
            },
        );
    }

    /// The client is held meanwhile, so that a pipeline of these takes one thread.
    fn foresee(&mut self, caller: Caller, work: impl FnOnce() -> Result<Value, Problem> + Send + 'static) {
        self.clients.hold(caller);
        self.offload(work, move |server, reply| server.answer(caller, reply));
    }
}

/// One more than [`TRIES`], if the job has as many left.
fn tries(job: &Job, policy: &Policy, now: Timestamp) -> Vec<Value> {
    let is_running = job.state == State::Running;
    let Some(due) = job.next_at.or(is_running.then_some(now)) else { return Vec::new() };
    let next = due.max(now);
    let previous = due - job.last_ended().and_then(|attempt| attempt.ended_at).unwrap_or(due);
    let elapsed = next - job.attempts.first().map_or(next, |attempt| attempt.started_at);
    let steps = policy.rest(job.spent.unwrap_or(0), previous, elapsed).skip(is_running.into());
    let times = steps.map(|step| step.at.map(|at| next - elapsed + at));
    let first = u64::from(job.attempts.last().map_or(0, |attempt| attempt.n)) + 1;
    (first..)
        .zip(times.take_while(|[earliest, _]| job.expires_at.is_none_or(|horizon| *earliest < horizon)))
        .take(TRIES + 1)
        .map(|(n, [earliest, latest])| {
            json!({"n": n, "earliest": earliest, "latest": latest.min(job.expires_at.unwrap_or(latest))})
        })
        .collect()
}
