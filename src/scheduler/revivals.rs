//! Brings back the jobs that a retry names, with their dependents, of which there can be a million.
//!
//! If that takes several steps, the named jobs come back in the last. Until then they are only promised, so that their
//! dependents can wait for them. After a crash between two steps, those dependents are found waiting for a job that
//! has ended, and fail again. So the retry has happened either wholly or not at all, and can be sent again.

use foldhash::HashSet;

use super::{BUDGET, FinalStates, Refused, Revival, Scheduler};
use crate::job::{JobId, State};
use crate::time::Instant;

/// Nothing else may retry or remove a job between the first step and the last.
pub struct Revivals {
    rest: std::vec::IntoIter<Revival>,
    /// The named jobs that earlier steps have passed over.
    held_back: Vec<Revival>,
    /// The jobs that have succeeded since the store was asked.
    succeeded: HashSet<JobId>,
}

impl Revivals {
    /// `jobs` must be in the order of their ids.
    pub fn new(jobs: Vec<Revival>) -> Self {
        Self { rest: jobs.into_iter(), held_back: Vec::new(), succeeded: HashSet::default() }
    }

    pub fn is_done(&self) -> bool {
        self.rest.len() == 0 && self.held_back.is_empty()
    }

    /// Brings back some more jobs, and says how it went for each. `named` must be sorted, and `ended` must have the
    /// jobs that have ended since the last step.
    pub fn step(
        &mut self,
        scheduler: &mut Scheduler,
        named: &[JobId],
        ended: &FinalStates,
        now: Instant,
    ) -> Vec<(JobId, Result<(), Refused>)> {
        self.succeeded.extend(ended.iter().filter(|(_, state)| **state == State::Succeeded).map(|(id, _)| *id));
        let is_last = self.rest.len() == 0 || self.held_back.len() + self.rest.len() <= BUDGET as usize;
        let mut jobs = if is_last { std::mem::take(&mut self.held_back) } else { Vec::new() };
        jobs.extend(self.rest.by_ref().take(BUDGET as usize));
        let mut results = Vec::new();
        for mut job in jobs {
            job.parents.retain(|parent| !self.succeeded.contains(&parent.id));
            let id = job.id;
            if !is_last && named.binary_search(&id).is_ok() {
                if scheduler.check_revival(id, &job.parents, job.links.as_deref(), now).is_ok() {
                    scheduler.promised.insert(id);
                }
                self.held_back.push(job);
                continue;
            }
            let was_promised = scheduler.promised.remove(&id);
            let result = scheduler.revive(job, now);
            if was_promised && result.is_err() {
                scheduler.jobs.relations.after.note_end(id, false);
            }
            results.push((id, result));
        }
        results
    }
}
