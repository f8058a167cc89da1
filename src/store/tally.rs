//! Running totals, so that nobody has to count a million rows.

use std::collections::{BTreeMap, BTreeSet};

use super::db::{Db, Result};
use super::sql::{Sql, as_key};
use crate::job::{Counts, JobId, State};
use crate::policy::Cause;
use crate::protocol::FailureGroup;
use crate::time::Timestamp;

const GROUPS_SHOWN: u32 = 200;

/// A queue, a target, a cause and an outcome.
type Group = (String, String, Cause, String);

#[derive(Default)]
pub struct Tallies {
    queues: BTreeMap<String, Counts>,
    pub output_bytes: u64,
    written_bytes: u64,
    /// Queues whose counts the store does not have yet.
    changed: BTreeSet<(State, String)>,
    /// What it has yet to add to each group of failures, and the latest end among those.
    failures: BTreeMap<Group, (i64, Timestamp)>,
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
        self.write_failures(sql)
    }

    /// Each update of a row in one transaction costs PostgreSQL more than the last.
    fn write_failures(&mut self, sql: &Sql) -> Result<()> {
        let add = "INSERT INTO failures VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (queue, target, cause, outcome)
                   DO UPDATE SET count = failures.count + excluded.count,
                   latest = CASE WHEN failures.latest > excluded.latest THEN failures.latest ELSE excluded.latest END";
        let clear = "DELETE FROM failures WHERE queue = ? AND target = ? AND cause = ? AND outcome = ? AND count <= 0";
        for ((group, (by, latest)), nth) in std::mem::take(&mut self.failures).into_iter().zip(0_i64..) {
            sql.run_for(nth, add, (&group.0, &group.1, group.2, &group.3, by, latest))?;
            if by <= 0 {
                sql.run_for(nth, clear, group)?;
            }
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
            let last = if end.attempts == 0 { None } else { self.last_outcome(end.id, end.attempts)? };
            let (target, outcome) = (as_key(end.target.unwrap_or_default()), last.map(|outcome| outcome.to_string()));
            let group = (end.queue.to_owned(), target.to_owned(), end.cause, outcome.unwrap_or_default());
            let (count, latest) = self.tallies.failures.entry(group).or_insert((0, end.at));
            (*count, *latest) = (*count + by, end.at.max(*latest));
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
    pub fn failures(&mut self) -> Result<Vec<FailureGroup>> {
        self.tallies.write_failures(&self.sql)?;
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
