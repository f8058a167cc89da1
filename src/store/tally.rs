//! Running totals, so that nobody has to count a million rows.

use std::collections::{BTreeMap, BTreeSet};

use super::db::{Db, Result};
use super::sql::{Sql, as_key};
use crate::job::{Counts, JobId, State};
use crate::policy::Cause;
use crate::protocol::FailureGroup;
use crate::time::Timestamp;

const GROUPS_SHOWN: u32 = 200;

#[derive(Default)]
pub struct Tallies {
    queues: BTreeMap<String, Counts>,
    pub output_bytes: u64,
    written_bytes: u64,
    /// Queues whose counts the store does not have yet.
    changed: BTreeSet<(State, String)>,
}

impl Tallies {
    pub fn read(sql: &Sql) -> Result<Self> {
        let mut tallies = Self::default();
        sql.each("SELECT queue, what, count FROM tallies", (), |row| {
            let (queue, count) = (row.get::<String>(0)?, row.get::<i64>(2)?.unsigned_abs());
            if queue.is_empty() {
                (tallies.output_bytes, tallies.written_bytes) = (count, count);
            } else {
                tallies.queues.entry(queue).or_default()[row.get(1)?] = count;
            }
            Ok(())
        })?;
        Ok(tallies)
    }

    /// Once for each commit, however many jobs it ends.
    pub fn write(&mut self, sql: &Sql) -> Result<()> {
        let set = "INSERT INTO tallies VALUES (?, ?, ?) ON CONFLICT (queue, what) DO UPDATE SET count = excluded.count";
        for ((state, queue), nth) in std::mem::take(&mut self.changed).into_iter().zip(1_i64..) {
            sql.run_for(nth, set, (&queue, state, self.queues[&queue][state] as i64))?;
        }
        if std::mem::replace(&mut self.written_bytes, self.output_bytes) != self.output_bytes {
            sql.run_for(0_i64, set, ("", "output", self.output_bytes as i64))?;
        }
        Ok(())
    }
}

/// What the totals need to know of a final job.
pub struct End<'a> {
    pub id: JobId,
    pub queue: &'a str,
    pub target: Option<&'a str>,
    pub cause: Cause,
    pub attempts: u32,
    pub at: Timestamp,
}

impl Db {
    /// Counts a final job in, or with -1 out. Its last attempt must be in the store.
    pub(super) fn tally(&mut self, end: &End<'_>, by: i64) -> Result<()> {
        let state = State::from(end.cause);
        let count = &mut self.tallies.queues.entry(end.queue.to_owned()).or_default()[state];
        *count = count.saturating_add_signed(by);
        self.tallies.changed.insert((state, end.queue.to_owned()));
        if state.is_given_up() {
            let outcome =
                self.last_outcome(end.id, end.attempts)?.map(|outcome| outcome.to_string()).unwrap_or_default();
            let key = (end.queue, as_key(end.target.unwrap_or_default()), end.cause, outcome);
            let upsert = "INSERT INTO failures VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (queue, target, cause, outcome)
                          DO UPDATE SET count = failures.count + ?5, latest = CASE WHEN failures.latest > ?6 THEN failures.latest ELSE ?6 END";
            self.sql.run(upsert, (key.0, key.1, key.2, &key.3, by, end.at))?;
            if by < 0 {
                self.sql.run(
                    "DELETE FROM failures WHERE queue = ? AND target = ? AND cause = ? AND outcome = ? AND count <= 0",
                    key,
                )?;
            }
        }
        Ok(())
    }

    /// The final jobs of each queue.
    pub fn counts(&self) -> BTreeMap<String, Counts> {
        self.tallies.queues.clone()
    }

    pub fn given_up(&self) -> u64 {
        self.tallies.queues.values().map(|counts| counts.failed + counts.expired).sum()
    }

    /// The largest groups of failed and expired jobs.
    pub fn failures(&self) -> Result<Vec<FailureGroup>> {
        let select = "SELECT queue, nullif(target, ''), cause, nullif(outcome, ''), count, latest FROM failures ORDER BY count DESC, latest DESC LIMIT ?";
        self.sql.all(select, [GROUPS_SHOWN], |row| {
            let count = row.get::<i64>(4)?.unsigned_abs();
            Ok(FailureGroup {
                queue: row.get(0)?,
                target: row.get(1)?,
                cause: row.get(2)?,
                outcome: row.get(3)?,
                count,
                latest: row.get(5)?,
            })
        })
    }
}
