//! Stores an export that has been checked, all in one commit.

use std::sync::Arc;

use super::check::lines;
use super::{Header, Import, JobLine, Line, OutputLine, Standing};
use crate::job::{Attempt, Grant, JobId, Lease, Links, Mark, Parent, Profile, Record, StoredOutput, Timing};
use crate::scheduler::{Change, Ending, StoredState};
use crate::store::apply::JobRow;
use crate::store::db::{Db, Result, StoreError};
use crate::store::sql::{AsJson, as_key};
use crate::time::{Instant, Timestamp};

impl Db {
    /// A job that is running here under the same `order` key as one that is running in the export.
    pub fn rival(&self, import: &Import) -> Result<Option<JobId>> {
        if import.running_orders.is_empty() {
            return Ok(None);
        }
        let select =
            "SELECT grants.id, links FROM grants CROSS JOIN timers WHERE timers.id = grants.id AND links IS NOT NULL";
        let running: Vec<(JobId, AsJson<Links>)> = self.sql.all(select, (), |row| row.try_into())?;
        let is_shared = |links: &Links| links.order.is_some_and(|key| import.running_orders.contains(&key));
        Ok(running.into_iter().find(|(_, links)| is_shared(&links.0)).map(|(id, _)| id))
    }

    /// Every id grows by the highest that this store has ever held.
    pub fn import(&mut self, import: &Import, now: Instant) -> Result<()> {
        let offset = self.sql.last_id()?;
        let (mut attempts, mut failure) = (Vec::new(), None);
        let read = lines(&import.file, |mut line| {
            if let Line::Job(job) = &mut line
                && job.spec.command.is_some()
            {
                job.spec.node = job.spec.node.take().or_else(|| import.home.clone());
            }
            self.put(line, &import.header, offset, &mut attempts, now)
                .map_err(|error| failure.insert(error).to_string())
        });
        if let Err(cause) = read {
            // The ids will be given out again, and their next jobs must not find this output.
            drop(lines(&import.file, |line| {
                if let Line::Output(output) = line {
                    self.logs.remove(JobId(output.id.0 + offset.0), output.attempt);
                }
                Ok(())
            }));
            return Err(failure.unwrap_or(StoreError::Other(cause)));
        }
        self.set_meta("last_id", &JobId(import.header.last_id.0 + offset.0))
    }

    fn put(
        &mut self,
        line: Line,
        header: &Header,
        offset: JobId,
        attempts: &mut Vec<Attempt>,
        now: Instant,
    ) -> Result<()> {
        let (moved, anchor) = (|id: JobId| JobId(id.0.saturating_add(offset.0)), self.anchor);
        let rebased = |at: Instant| anchor.steady(header.anchor.wall(at));
        match line {
            Line::Job(job) => *attempts = self.put_job(*job, moved)?,
            Line::Output(output) => self.put_output(moved(output.id), output, attempts)?,
            Line::Memo(mut memo) => {
                match &mut memo {
                    StoredState::Queue { last_start, .. } => *last_start = last_start.map(rebased),
                    StoredState::Target { outage, last_start, .. } => {
                        *last_start = last_start.map(rebased);
                        outage.iter_mut().for_each(|outage| {
                            (outage.since, outage.next_probe) = (rebased(outage.since), rebased(outage.next_probe))
                        });
                    }
                    StoredState::Schedule { mark: Some(mark), .. } => {
                        for id in mark.last_job.iter_mut().chain(&mut mark.overdue) {
                            *id = moved(*id);
                        }
                    }
                    StoredState::Schedule { mark: None, .. } => {}
                }
                self.put_memo(memo, offset == JobId::FIRST)?;
            }
            Line::Key { key, id, until } => {
                let until = anchor.steady(until);
                if self.sql.one("SELECT until FROM keys WHERE key = ?", [key], |row| row.get(0))? < Some(until) {
                    self.apply(Change::KeyKept { key, id: moved(id), until, now })?;
                }
            }
            Line::Token { mut token, until } => {
                token.ids.iter_mut().for_each(|(id, _)| *id = moved(*id));
                self.add_token(&token, anchor.steady(until), now)?;
            }
            Line::Retryd(_) | Line::End { .. } => {}
        }
        Ok(())
    }

    /// An import lifts no pause and opens no gate. A store that has had jobs keeps its schedules' marks.
    fn put_memo(&mut self, mut memo: StoredState, is_new_store: bool) -> Result<()> {
        let own = self.sql.one("SELECT memo FROM memos WHERE key = ?", [as_key(&memo.key())], |row| row.get(0))?;
        match (&mut memo, own.map(|AsJson(own)| own)) {
            (
                StoredState::Queue { paused, last_start, .. },
                Some(StoredState::Queue { paused: held, last_start: own, .. }),
            ) => {
                (*paused, *last_start) = (*paused || held, own.max(*last_start));
            }
            (
                StoredState::Target { outage, last_start, .. },
                Some(StoredState::Target { outage: held, last_start: own, .. }),
            ) => {
                (*outage, *last_start) = (held.or(outage.take()), own.max(*last_start));
            }
            (StoredState::Schedule { .. }, Some(_)) if !is_new_store => return Ok(()),
            _ => {}
        }
        self.apply(Change::StateSet(memo))
    }

    fn put_job(&mut self, mut job: JobLine, moved: impl Fn(JobId) -> JobId) -> Result<Vec<Attempt>> {
        [&mut job.spec.after, &mut job.spec.after_any]
            .into_iter()
            .flatten()
            .flat_map(|ids| &mut ids.0)
            .for_each(|id| *id = moved(*id));
        let (id, anchor, profile) =
            (moved(job.id), self.anchor, Arc::new(Profile::of(&job.spec, job.owner, job.hook_of.is_some())));
        let parents: Vec<_> = job.awaits.iter().map(|(id, any)| Parent { id: moved(*id), any: *any }).collect();
        let (hook_of, nonce) = (job.hook_of.map(&moved), job.idempotency_key);
        self.add_job(JobRow { id, at: job.submitted_at, spec: &job.spec, profile: &profile, hook_of, nonce })?;
        self.add_edges(id, &parents)?;
        job.attempts.iter().try_for_each(|attempt| self.add_attempt(id, attempt, &StoredOutput::Nothing))?;
        let steady = |at: Option<Timestamp>| at.map_or(Instant::NEVER, |at| anchor.steady(at));
        match job.standing {
            Standing::Final { cause, at, culprit } => self.apply(Change::Finished(Ending {
                id,
                profile,
                cause,
                culprit: culprit.map(moved),
                attempts: job.last_attempt,
                at,
            }))?,
            Standing::Unfinished { born, next_event, horizon, previous, spent, at, running } => {
                let at = at.filter(|_| running.is_none());
                let timing = Timing {
                    born: steady(born),
                    next_event: anchor.steady(next_event),
                    horizon: steady(horizon),
                    previous,
                    attempts: job.last_attempt,
                    spent,
                    at,
                };
                let grant = running.map(|running| Grant {
                    // A command's own mark could make this daemon end the other daemon's processes.
                    mark: running.lease.as_ref().map_or_else(|| Mark(rand::random()), |lease| lease.mark),
                    started: anchor.steady(running.started_at),
                    started_at: running.started_at,
                    lease: running.lease.map(|lease| Lease {
                        duration: lease.duration,
                        until: anchor.steady(lease.until),
                        timeout: steady(lease.timeout),
                    }),
                    cancelled: running.cancelled,
                    holder: None,
                });
                self.add_timer(&Record {
                    id,
                    links: Links::of(&job.spec, &profile),
                    profile,
                    priority: job.spec.priority.unwrap_or_default(),
                    timing,
                    parents,
                    grant,
                })?;
            }
        }
        Ok(job.attempts)
    }

    fn put_output(&mut self, id: JobId, output: OutputLine, attempts: &[Attempt]) -> Result<()> {
        let Some(attempt) = attempts.iter().find(|attempt| attempt.n == output.attempt) else { return Ok(()) };
        self.sql.run("UPDATE attempts SET had_output = TRUE WHERE id = ? AND n = ?", (id, attempt.n))?;
        let kept = match (output.reply, [output.stdout, output.stderr]) {
            (Some(reply), _) => StoredOutput::Inline(reply),
            (None, [None, None]) => StoredOutput::Nothing,
            (None, streams) => StoredOutput::Streams(Box::new(streams)),
        };
        self.keep_output(id, attempt, &kept)
    }
}
