//! What a daemon reads at its start, and the little that it stores beside the scheduler's changes.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::db::{Db, Result};
use super::sql::{AsJson, Row};
use crate::config::Config;
use crate::job::{Grant, JobId, JobSpec, KeyHash, Parent, Profile, Record, RunOf, Timing};
use crate::rules::Definitions;
use crate::scheduler::{Scheduler, StoredState};
use crate::time::{Anchor, Instant};

/// Ties the store's steady clock to the kernel's, which starts anew with each boot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClockState {
    pub boot: String,
    /// The steady clock less `CLOCK_BOOTTIME`, in microseconds.
    pub offset: i64,
}

/// A submit that may be sent again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    pub key: KeyHash,
    /// Stands for the jobs, so that a token that is used for others is found out.
    pub jobs: KeyHash,
    /// The ids that it was answered with, as runs: the first, and how many follow one another.
    pub ids: Vec<(JobId, u32)>,
}

impl Db {
    pub fn clock(&self) -> Result<Option<(ClockState, Anchor)>> {
        Ok(self.sql.meta("clock")?.zip(self.sql.meta("anchor")?))
    }

    pub fn set_clock(&mut self, clock: &ClockState, anchor: Anchor) -> Result<()> {
        self.set_meta("clock", clock)?;
        self.set_meta("anchor", &anchor)
    }

    pub fn definitions(&self) -> Result<Definitions> {
        Ok(self.sql.meta("definitions")?.unwrap_or_default())
    }

    pub fn configure(&mut self, config: &Config) -> Result<()> {
        self.output_limit = config.bounds.total_output;
        self.set_meta("definitions", config.rules.known())
    }

    /// Fills a new scheduler with all that is unfinished.
    pub fn restore(&mut self, scheduler: &mut Scheduler, now: Instant) -> Result<()> {
        self.anchor = scheduler.anchor();
        let mut unnamed_runs: HashMap<JobId, String> = HashMap::default();
        for AsJson(memo) in self.sql.all("SELECT memo FROM memos", (), |row| row.get(0))? {
            if let StoredState::Schedule { name, mark: Some(mark) } = &memo
                && let Some(last) = mark.last_job
            {
                unnamed_runs.extend(self.unnamed_runs(last)?.into_iter().map(|id| (id, name.clone())));
            }
            scheduler.restore_state(memo, now);
        }
        self.sql.each("SELECT key, id, until FROM keys WHERE until > ?", [now], |row| {
            row.try_into().map(|(key, id, until)| scheduler.restore_key(key, id, until))
        })?;
        let mut parents: HashMap<JobId, Vec<Parent>> = HashMap::default();
        self.sql.each("SELECT parent, child, any_end FROM edges", (), |row| {
            row.try_into().map(|(id, child, any)| parents.entry(child).or_default().push(Parent { id, any }))
        })?;
        self.has_edges = !parents.is_empty();
        let mut grants: HashMap<JobId, (u32, Grant)> = HashMap::default();
        self.sql.each("SELECT id, n, granted FROM grants", (), |row| {
            row.try_into().map(|(id, n, AsJson(grant))| _ = grants.insert(id, (n, grant)))
        })?;
        let mut profiles: HashMap<Vec<u8>, Arc<Profile>> = HashMap::default();
        self.sql.walk("SELECT * FROM timers", 20_000, |row| {
            let text = row.get_ref(1)?.as_bytes().unwrap_or_default();
            let mut profile = match profiles.get(text) {
                Some(profile) => Arc::clone(profile),
                None => {
                    let profile: Arc<Profile> = row.get::<AsJson<_>>(1)?.0;
                    // A script that has gone shows on each of its jobs, at the next failure.
                    drop(profile.own_backoff().map(|name| scheduler.rules().catalog.load(name)));
                    Arc::clone(profiles.entry(text.to_vec()).or_insert(profile))
                }
            };
            let id = row.get(0)?;
            if let Some(schedule) = unnamed_runs.get(&id) {
                Arc::make_mut(&mut profile).run_of = Some(RunOf::outdated(schedule));
            }
            let parents = parents.remove(&id).unwrap_or_default();
            let (n, grant) = grants.remove(&id).unzip();
            scheduler.restore(
                &Record {
                    id,
                    profile,
                    priority: row.get(2)?,
                    timing: timing(row, n)?,
                    links: row.json(10)?,
                    parents,
                    grant,
                },
                now,
            );
            Ok(())
        })?;
        scheduler.resume(self.sql.last_id()?, now);
        Ok(())
    }

    /// Release 0.1.0 stored no schedule with a run, only each schedule's last job. If `last` is such
    /// a job and unfinished, this gives it and the unfinished ones before it with the very same spec.
    fn unnamed_runs(&self, last: JobId) -> Result<Vec<JobId>> {
        let select = "SELECT spec FROM timers JOIN jobs USING (id) WHERE id = ?";
        let spec = self.sql.one(select, [last], |row| row.get::<AsJson<JobSpec>>(0))?;
        if spec.is_none_or(|AsJson(spec)| spec.schedule.is_some()) {
            return Ok(Vec::new());
        }
        let select = "SELECT id FROM timers JOIN jobs USING (id)
                      WHERE id <= ?1 AND owner IS NULL AND spec = (SELECT spec FROM jobs WHERE id = ?1)";
        self.sql.all(select, [last], |row| row.get(0))
    }

    /// The tokens that still hold, oldest first, each with its end.
    pub fn tokens(&self, now: Instant) -> Result<Vec<(Instant, Token)>> {
        self.sql.all("SELECT until, token FROM tokens WHERE until > ? ORDER BY seq", [now], |row| {
            Ok((row.get(0)?, row.get::<AsJson<_>>(1)?.0))
        })
    }

    pub fn add_token(&mut self, token: &Token, until: Instant, now: Instant) -> Result<()> {
        self.last_token += 1;
        self.sql.run_for(
            self.last_token,
            "INSERT INTO tokens VALUES (?, ?, ?)",
            (self.last_token, until, AsJson(token)),
        )?;
        // Old ones go in bunches, so that most commits write one page for a token and not two.
        if self.last_token % 64 == 0 {
            self.sql.run("DELETE FROM tokens WHERE seq < (SELECT min(seq) + 256 FROM tokens) AND until <= ?", [now])?;
        }
        Ok(())
    }
}

/// From a whole row of `timers`, and the number of the attempt that is running.
pub(super) fn timing(row: &Row<'_>, running: Option<u32>) -> Result<Timing> {
    Ok(Timing {
        born: row.get(3)?,
        next_event: row.get(4)?,
        horizon: row.get::<Option<_>>(5)?.unwrap_or(Instant::NEVER),
        previous: row.get(6)?,
        attempts: running.unwrap_or(row.get(7)?),
        spent: row.get(8)?,
        at: row.get::<Option<_>>(9)?.filter(|_| running.is_none()),
    })
}
