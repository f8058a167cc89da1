//! Writes the scheduler's changes.

use std::sync::LazyLock;

use super::db::{Db, Result, StoreError};
use super::sql::{AsJson, Param, Params, Rows, Sql, as_key};
use super::tally::End;
use crate::job::{
    Attempt, Grant, JobId, JobSpec, Json, Kind, Mark, Parent, Profile, Record, State, StoredOutput, Timing,
};
use crate::policy::Cause;
use crate::rules::{Admitted, Failed, Template};
use crate::scheduler::{Body, Change, Ending};
use crate::time::{Instant, Timestamp};

/// A job's history holds its first attempts and its last.
const FIRST_KEPT: u32 = 10;
const LAST_KEPT: u32 = 90;
/// How many new jobs go into one statement.
const BUNCH: usize = 16;
const UNGRANT: &str = "DELETE FROM grants WHERE id = ?";

/// NULL takes no room, and most jobs have no horizon.
fn horizon(timing: &Timing) -> Option<Instant> {
    Some(timing.horizon).filter(|horizon| *horizon != Instant::NEVER)
}

/// A call's key is random, so that no other installation, and no restored backup, ever sends the same.
fn new_nonce(profile: &Profile) -> Option<Mark> {
    (profile.kind == Kind::Http).then(|| Mark(rand::random()))
}

/// A row of `jobs`.
pub(super) struct JobRow<'a> {
    pub id: JobId,
    pub at: Timestamp,
    pub spec: &'a JobSpec,
    pub profile: &'a Profile,
    pub hook_of: Option<JobId>,
    pub nonce: Option<Mark>,
}

impl<'a> JobRow<'a> {
    fn new(record: &'a Record, spec: &'a JobSpec, at: Timestamp) -> Self {
        let nonce = new_nonce(&record.profile);
        Self { id: record.id, at, spec, profile: &record.profile, hook_of: None, nonce }
    }

    /// `json` is the spec.
    fn params<J: Param>(self, json: J) -> impl Params + use<'a, J> {
        let Self { id, at, spec, profile, hook_of, nonce } = self;
        (id, at, &profile.queue, &spec.name, &profile.target, profile.owner, hook_of, nonce, json)
    }
}

fn timer_row(record: &Record) -> impl Params {
    let Timing { born, next_event, previous, attempts, spent, at, .. } = record.timing;
    let (profile, links) = (AsJson(&record.profile), record.links.as_ref().map(AsJson));
    (
        record.id,
        profile,
        record.priority,
        born,
        next_event,
        horizon(&record.timing),
        previous,
        attempts,
        spent,
        at,
        links,
    )
}

/// With `OR FAIL`, SQLite keeps no journal for undoing half a statement.
fn insert_bunch(table: &str, columns: usize) -> String {
    format!(
        "INSERT OR FAIL INTO {table} VALUES {}",
        vec![format!("({})", vec!["?"; columns].join(",")); BUNCH].join(",")
    )
}

impl Db {
    /// Empties a list of new jobs into the store. SQLite needs half the time if a statement has many rows.
    pub(super) fn add_all(&mut self, jobs: &mut Vec<(Record, Box<JobSpec>, Timestamp)>) -> Result<()> {
        static INSERTS: LazyLock<[String; 2]> = LazyLock::new(|| [insert_bunch("jobs", 9), insert_bunch("timers", 11)]);
        let bunches = if let Sql::Lite(_) = self.sql { jobs.as_chunks::<BUNCH>().0 } else { &[] };
        for bunch in bunches {
            self.sql.run(
                &INSERTS[0],
                Rows(bunch.each_ref().map(|(record, spec, at)| JobRow::new(record, spec, *at).params(AsJson(spec)))),
            )?;
            self.sql.run(&INSERTS[1], Rows(bunch.each_ref().map(|(record, ..)| timer_row(record))))?;
            bunch.iter().try_for_each(|(record, ..)| self.add_edges(record.id, &record.parents))?;
        }
        let done = bunches.len() * BUNCH;
        jobs.drain(..).skip(done).try_for_each(|(record, spec, at)| self.add(&record, Body::Given(spec), at))
    }

    pub fn apply(&mut self, change: Change) -> Result<()> {
        match change {
            Change::Added { record, body, at } => self.add(&record, body, at)?,
            Change::Revived { record } => {
                self.forget_end(record.id)?;
                self.add_timer(&record)?;
            }
            Change::Redefined { id, job } => self.redefine(id, &job)?,
            Change::Moved { id, timing } => {
                let Timing { born, next_event, previous, attempts, spent, at, .. } = timing;
                let update = "UPDATE timers SET born = ?, next_event = ?, horizon = ?, previous = ?, attempts = ?, spent = ?, at = ? WHERE id = ?";
                self.sql.run_for(id, UNGRANT, [id])?;
                self.sql.run_for(
                    id,
                    update,
                    (born, next_event, horizon(&timing), previous, attempts, spent, at, id),
                )?;
            }
            Change::Started(start) => self.add_grant(start.id, start.n, start.grant)?,
            Change::Regranted { id, grant } => {
                self.sql.run_for(id, "UPDATE grants SET granted = ? WHERE id = ?", (AsJson(grant), id))?
            }
            Change::Tried(tried) => self.add_attempt(tried.id, &tried.attempt, &tried.output)?,
            Change::Finished(ending) => self.end(&ending)?,
            Change::CulpritChanged { id, culprit } => {
                self.sql.run("UPDATE ends SET culprit = ? WHERE id = ? AND cause = 'after'", (culprit, id))?
            }
            Change::StateSet(memo) if memo.is_blank() => {
                self.sql.run("DELETE FROM memos WHERE key = ?", [as_key(&memo.key())])?
            }
            Change::StateSet(memo) => self.sql.run(
                "INSERT INTO memos VALUES (?1, ?2) ON CONFLICT (key) DO UPDATE SET memo = ?2",
                (as_key(&memo.key()), AsJson(&memo)),
            )?,
            Change::KeyKept { key, id, until, now } => {
                self.sql.run("DELETE FROM keys WHERE key IN (SELECT key FROM keys WHERE until <= ? LIMIT 4)", [now])?;
                self.sql.run(
                    "INSERT INTO keys VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET id = ?2, until = ?3",
                    (key, id, until),
                )?;
            }
            Change::Anchored(anchor) => {
                self.anchor = anchor;
                self.set_meta("anchor", &anchor)?;
            }
            Change::Event(_) => {}
        }
        Ok(())
    }

    fn add(&mut self, record: &Record, body: Body, at: Timestamp) -> Result<()> {
        let (spec, hook_of) = match body {
            Body::Given(spec) => (spec, None),
            Body::Hook { template, failed } => {
                (JobSpec { node: record.profile.node.clone(), ..self.hook(&template, failed)? }.into(), Some(failed))
            }
        };
        let row @ JobRow { nonce, .. } = JobRow { hook_of, ..JobRow::new(record, &spec, at) };
        let size = self.add_job(row)?;
        self.keep_at_hand(record.id, spec, size, nonce);
        self.add_edges(record.id, &record.parents)?;
        self.add_timer(record)
    }

    /// A call that stays a call keeps its `Idempotency-Key`, since an earlier attempt may have arrived.
    fn redefine(&mut self, id: JobId, Admitted { spec, profile, links }: &Admitted) -> Result<()> {
        self.at_hand.forget(id);
        let nonce = new_nonce(profile);
        self.sql.run(
            "UPDATE jobs SET queue = ?, name = ?, target = ?, spec = ?, nonce = CASE WHEN ? THEN coalesce(nonce, ?) END
             WHERE id = ?",
            (&profile.queue, &spec.name, &profile.target, AsJson(spec), nonce.is_some(), nonce, id),
        )?;
        self.sql.run(
            "UPDATE timers SET profile = ?, priority = ?, links = ? WHERE id = ?",
            (AsJson(profile), spec.priority.unwrap_or_default(), links.as_ref().map(AsJson), id),
        )
    }

    /// Gives the size of its spec.
    pub(super) fn add_job(&self, row: JobRow<'_>) -> Result<usize> {
        let json = AsJson(row.spec).text();
        self.sql.run_for(row.id, "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row.params(&json))?;
        Ok(json.len())
    }

    pub(super) fn add_edges(&mut self, child: JobId, parents: &[Parent]) -> Result<()> {
        self.has_edges |= !parents.is_empty();
        parents.iter().try_for_each(|parent| {
            self.sql.run_for(parent.id, "INSERT INTO edges VALUES (?, ?, ?)", (parent.id, child, parent.any))
        })
    }

    fn hook(&self, template: &Template, id: JobId) -> Result<JobSpec> {
        let select = "SELECT name, cause, attempts FROM jobs JOIN ends USING (id) WHERE id = ?";
        let found =
            self.sql.one(select, [id], |row| Ok((row.get::<Option<String>>(0)?, row.get::<Cause>(1)?, row.get(2)?)))?;
        let (name, cause, n) =
            found.ok_or_else(|| StoreError::Other(format!("job {id} has a hook, but has not ended")))?;
        let outcome = self
            .last_outcome(id, n)?
            .filter(|_| cause != Cause::After)
            .map_or_else(|| cause.to_string(), |outcome| outcome.to_string());
        let failed = Failed { id, name: name.unwrap_or_default(), outcome, output: self.last_words(id, n)? };
        // The scheduler has filled in the template with the id alone, so that cannot fail.
        let spec = template.hook(&failed).or_else(|_| template.hook(&Failed { id, ..Failed::default() }));
        spec.map_err(|problem| StoreError::Other(problem.message))
    }

    pub(super) fn add_timer(&self, record: &Record) -> Result<()> {
        self.sql.run_for(
            record.id,
            "INSERT INTO timers VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            timer_row(record),
        )?;
        record.grant.map_or(Ok(()), |grant| self.add_grant(record.id, record.timing.attempts, grant))
    }

    fn add_grant(&self, id: JobId, n: u32, grant: Grant) -> Result<()> {
        self.sql.run_for(id, "INSERT INTO grants VALUES (?, ?, ?)", (id, n, AsJson(grant)))
    }

    pub(super) fn add_attempt(&mut self, id: JobId, attempt: &Attempt, output: &StoredOutput) -> Result<()> {
        let result = attempt.result.as_ref().map(Json::as_str);
        let row = (
            id,
            attempt.n,
            attempt.started_at,
            attempt.ended_at,
            &attempt.outcome,
            *output != StoredOutput::Nothing,
            &attempt.message,
            &attempt.note,
            &attempt.node,
            result,
        );
        self.sql.run_for(id, "INSERT INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)?;
        if let Some(old) = attempt.n.checked_sub(LAST_KEPT).filter(|old| *old > FIRST_KEPT) {
            self.sql.run_for(id, "DELETE FROM attempts WHERE id = ? AND n = ?", (id, old))?;
            self.drop_outputs(id, old..=old)?;
        }
        self.keep_output(id, attempt, output)
    }

    fn end(&mut self, &Ending { id, ref profile, cause, culprit, attempts, at }: &Ending) -> Result<()> {
        let state = State::from(cause);
        self.sql.run_for(id, UNGRANT, [id])?;
        self.sql.run_for(id, "DELETE FROM timers WHERE id = ?", [id])?;
        self.sql.run_for(
            id,
            "INSERT INTO ends VALUES (?, ?, ?, ?, ?, ?)",
            (id, state, cause, at, attempts, culprit),
        )?;
        if self.has_edges {
            self.sql.run_for(
                id,
                "DELETE FROM edges WHERE parent = ? AND (any_end OR ?)",
                (id, state == State::Succeeded),
            )?;
        }
        if !state.is_given_up() && (attempts > 1 || state == State::Cancelled) {
            self.cheapen_outputs(id)?;
        }
        self.tally(&End { id, queue: &profile.queue, target: profile.target.as_deref(), cause, attempts, at }, 1)
    }
}
