//! Reads single jobs.

use super::db::{Db, Result};
use super::sql::AsJson;
use crate::job::{Attempt, Grant, Job, JobId, State};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::scheduler::FinalStates;
use crate::time::Instant;

impl Db {
    /// The job as it is stored. The scheduler has more to say about one that is unfinished.
    pub fn job(&self, id: JobId) -> Result<Option<Job>> {
        let found = self.sql.one("SELECT submitted, owner, hook_of, spec FROM jobs WHERE id = ?", [id], |row| {
            let mut job = Job::new(id, row.get(0)?, row.get::<AsJson<_>>(3)?.0);
            (job.owner, job.hook_of) = (row.get(1)?, row.get(2)?);
            Ok(job)
        })?;
        let Some(mut job) = found else { return Ok(None) };
        job.attempts = self.attempts(id)?;
        if let Some(last) = job.attempts.last().filter(|_| job.task.is_some()) {
            job.result = self
                .sql
                .one("SELECT result FROM attempts WHERE id = ? AND n = ?", (id, last.n), |row| row.json(0))?
                .flatten();
        }
        let timer =
            "SELECT born, next_event, horizon, n, spent, granted FROM timers LEFT JOIN grants USING (id) WHERE id = ?";
        let unfinished = self.sql.one(timer, [id], |row| {
            let (born, next_event, horizon): (Instant, Instant, Option<Instant>) =
                (row.get(0)?, row.get(1)?, row.get(2)?);
            (job.expires_at, job.spent) = (horizon.map(|at| self.anchor.wall(at)), row.get(4)?);
            if let Some(Grant { started_at, .. }) = row.json(5)? {
                job.state = State::Running;
                job.attempts.push(Attempt {
                    n: row.get(3)?,
                    started_at,
                    ended_at: None,
                    outcome: None,
                    message: None,
                    note: None,
                    node: None,
                    result: None,
                    truncated: self.streams().are_files() && self.logs.is_cut(id, row.get(3)?) == Some(true),
                });
            } else if born != Instant::NEVER {
                job.next_at = Some(self.anchor.wall(next_event.min(horizon.unwrap_or(Instant::NEVER))));
            }
            Ok(())
        })?;
        if unfinished.is_none() {
            self.sql.one("SELECT cause, at, culprit FROM ends WHERE id = ?", [id], |row| {
                let cause = row.get(0)?;
                (job.state, job.cause, job.ended_at) = (State::from(cause), Some(cause), row.get(1)?);
                job.reason = Some(reason(&job, cause, row.get(2)?));
                Ok(())
            })?;
        }
        Ok(Some(job))
    }

    /// Without their results, which can be large.
    pub(super) fn attempts(&self, id: JobId) -> Result<Vec<Attempt>> {
        let select =
            "SELECT n, started, ended, outcome, message, note, node, had_output FROM attempts WHERE id = ? ORDER BY n";
        let mut with_output = Vec::new();
        let mut attempts = self.sql.all(select, [id], |row| {
            let (n, started_at, ended_at, outcome, message, note): (_, _, _, _, Option<String>, _) = row.try_into()?;
            if row.get(7)? {
                with_output.push(n);
            }
            let truncated = message.as_ref().is_some_and(|message| message.contains(Attempt::OUTPUT_LOST));
            Ok(Attempt { n, started_at, ended_at, outcome, message, note, node: row.get(6)?, result: None, truncated })
        })?;
        if !with_output.is_empty() {
            let whole = self.whole_outputs(id)?;
            for attempt in &mut attempts {
                attempt.truncated |= with_output.contains(&attempt.n) && !whole.contains(&attempt.n);
            }
        }
        Ok(attempts)
    }

    /// The outcome of the latest attempt that has ended, up to number `n`.
    pub(super) fn last_outcome(&self, id: JobId, n: u32) -> Result<Option<Outcome>> {
        self.sql.one("SELECT outcome FROM attempts WHERE id = ? AND n <= ? ORDER BY n DESC LIMIT 1", (id, n), |row| {
            row.get(0)
        })
    }

    /// How those of `ids` that are final ended. With an owner, only that user's.
    pub fn endings(&self, ids: &[JobId], owner: Option<u32>) -> Result<FinalStates> {
        let mut known = FinalStates::default();
        for id in ids {
            let select = "SELECT state FROM ends JOIN jobs USING (id) WHERE id = ?1 AND (owner = ?2 OR ?2 IS NULL)";
            known.extend(self.sql.one(select, (id, owner), |row| Ok((*id, row.get::<State>(0)?)))?);
        }
        Ok(known)
    }
}

fn reason(job: &Job, cause: Cause, culprit: Option<JobId>) -> String {
    let last = job.last_ended();
    let (n, outcome) = (
        last.map_or(0, |attempt| attempt.n),
        last.and_then(|attempt| attempt.outcome.clone()).unwrap_or(Outcome::Lost),
    );
    match cause {
        Cause::Ok => format!("attempt {n} succeeded"),
        Cause::Cancelled => "it was cancelled".to_owned(),
        Cause::MaxAttempts => "it used all the attempts that its policy allows".to_owned(),
        Cause::MaxTotalWait => "it reached its policy's max_total_wait".to_owned(),
        Cause::StopOn => format!("its policy stops on {outcome}"),
        Cause::NotRetried => format!("{outcome} is not retried"),
        Cause::MaxOutage => {
            format!("{} stayed down past its max_outage", job.target.as_deref().unwrap_or("its target"))
        }
        Cause::Superseded => "it was still failing when its schedule's next run fell due".to_owned(),
        Cause::After => format!("it runs after job {}, which did not succeed", culprit.unwrap_or_default()),
    }
}
