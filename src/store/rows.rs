//! The groups of columns that several selects and edits have in common.
//!
//! A job's rows may be damaged, and that must not fail the read of any other. So only its id has to be readable.

use super::api::Token;
use super::backend::{AsJson, Detail, Reader, Row, Select, Value, as_key, values};
use super::error::Result;
use crate::job::{IdempotencyKey, JobId, JobSpec, KeyHash, Owner, Profile, Route, State, Timing};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::rules::Definitions;
use crate::scheduler::StoredState;
use crate::time::{Instant, Timestamp};

/// The kind of definition that holds a secret's value.
pub const SECRET: &str = "secret";
/// The kind that holds a queue or a schedule that has changed since all were written to `meta` as one.
pub const CHANGED: &str = "changed";

/// What an attempt is to do.
#[derive(Debug, Clone)]
pub struct Operation {
    pub spec: Box<JobSpec>,
    /// The key that all attempts of a call carry.
    pub nonce: Option<IdempotencyKey>,
}

/// It covers the id too, so that no job runs the intact spec of another.
pub fn checksum(id: JobId, nonce: &Value<'_>, spec: &Value<'_>) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&id.0.to_le_bytes());
    hasher.update(nonce.bytes());
    hasher.update(spec.bytes());
    hasher.finalize()
}

impl Operation {
    pub fn columns(&self, id: JobId) -> [Value<'static>; 3] {
        let [nonce, spec] = values![self.nonce, AsJson(&self.spec)];
        let checksum = Value::Integer(checksum(id, &nonce, &spec).into());
        [nonce, checksum, spec]
    }

    /// Gives nothing if it is not as it was written.
    pub fn read(id: JobId, row: &mut Row<'_>) -> Option<Self> {
        let nonce = row.take_value();
        let stored = row.try_take::<u32>();
        let spec = row.take_value();
        if stored != Some(checksum(id, &nonce, &spec)) {
            return None;
        }
        let nonce = Row::new(&[nonce]).try_take()?;
        Some(Self { spec: serde_json::from_slice(spec.bytes()).ok()?, nonce })
    }
}

/// The operations of as many of `ids`, from the first, as it takes to pass `bytes`. A damaged job has none.
pub fn operations(reader: &mut dyn Reader, ids: &[JobId], bytes: usize) -> Result<Vec<Option<Operation>>> {
    reader.all(Select::Operations { ids, bytes }, |row| Ok(Operation::read(row.take()?, row)))
}

pub fn labels(spec: &JobSpec, profile: &Profile, route: &Route) -> [Value<'static>; 6] {
    values![
        profile.queue.as_str(),
        spec.name.as_deref(),
        spec.tenant.as_deref(),
        route.target.as_deref().map(as_key),
        spec.unique.as_deref(),
        spec.schedule.as_deref().map(as_key),
    ]
}

/// A timer's `profile` column, which has the keys of both in one object.
#[derive(serde::Serialize)]
pub struct TimerProfile<'a> {
    #[serde(flatten)]
    pub profile: &'a Profile,
    #[serde(flatten)]
    pub route: &'a Route,
}

pub fn timing_columns(timing: &Timing) -> [Value<'static>; 7] {
    // NULL takes no room, and most jobs have no horizon.
    let horizon = Some(timing.horizon).filter(|horizon| *horizon != Instant::NEVER);
    values![timing.born, timing.next_event, horizon, timing.previous, timing.attempts, timing.spent, timing.at]
}

pub fn read_timing(row: &mut Row<'_>) -> Option<Timing> {
    let mut row = row.split(7);
    Some(Timing {
        born: row.try_take()?,
        next_event: row.try_take()?,
        horizon: row.try_take::<Option<_>>()?.unwrap_or(Instant::NEVER),
        previous: row.try_take()?,
        attempts: row.try_take()?,
        spent: row.try_take()?,
        at: row.try_take()?,
    })
}

/// A start does not write the timer. Until the attempt ends, its grant has its number, and `at` is void.
pub fn while_running(timing: Timing, n: u32) -> Timing {
    Timing { attempts: n, at: None, ..timing }
}

#[derive(Debug, Clone, Copy)]
pub struct End {
    pub cause: Cause,
    pub at: Timestamp,
    pub attempts: u32,
}

impl End {
    /// Gives nothing for a job that is unfinished.
    pub fn read(row: &mut Row<'_>) -> Option<Self> {
        let mut row = row.split(4);
        row.try_take::<bool>()?;
        Some(Self {
            cause: row.try_take().unwrap_or(Cause::Damaged),
            at: row.try_take().unwrap_or_default(),
            attempts: row.try_take().unwrap_or_default(),
        })
    }
}

/// All that filters and totals need to know of a job. A value that cannot be read counts as not set.
#[derive(Debug)]
pub struct Summary {
    pub id: JobId,
    pub submitted: Timestamp,
    pub queue: String,
    pub name: Option<String>,
    pub tenant: Option<String>,
    pub target: Option<String>,
    pub unique: Option<String>,
    pub schedule: Option<String>,
    pub owner: Option<Owner>,
    pub hook_of: Option<JobId>,
    pub is_call: bool,
    pub is_running: bool,
    pub end: Option<End>,
    /// That of its last attempt. This and the sizes are read only in full detail.
    pub outcome: Option<Outcome>,
    pub bytes: usize,
    pub output_bytes: u64,
}

impl Summary {
    pub fn read(row: &mut Row<'_>) -> Result<Self> {
        Ok(Self {
            id: row.take()?,
            submitted: row.try_take().unwrap_or_default(),
            queue: row.try_take().unwrap_or_else(|| crate::job::DEFAULT.to_owned()),
            name: row.try_take(),
            tenant: row.try_take(),
            target: row.try_take(),
            unique: row.try_take(),
            schedule: row.try_take(),
            owner: row.try_take(),
            hook_of: row.try_take(),
            is_call: row.try_take().unwrap_or_default(),
            is_running: row.try_take().unwrap_or_default(),
            end: End::read(row),
            outcome: row.try_take(),
            bytes: row.try_take().unwrap_or_default(),
            output_bytes: row.try_take().unwrap_or_default(),
        })
    }

    pub fn bytes_with_output(&self) -> usize {
        self.bytes.saturating_add(self.output_bytes as usize)
    }

    pub fn state(&self) -> State {
        match self.end {
            Some(end) => end.cause.into(),
            None if self.is_running => State::Running,
            None => State::Waiting,
        }
    }
}

/// Those of `ids` that exist, in the order of their ids.
pub fn summaries(reader: &mut dyn Reader, ids: &[JobId], detail: Detail) -> Result<Vec<Summary>> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let mut all = reader.all(Select::Summaries(ids, detail), Summary::read)?;
    all.sort_unstable_by_key(|job| job.id);
    Ok(all)
}

/// How many of `jobs`, from the first, it takes for their sizes to pass `bytes`.
pub fn count_within(jobs: &[Summary], size: fn(&Summary) -> usize, bytes: usize) -> usize {
    let mut count = 0;
    let mut total = 0_usize;
    for job in jobs {
        count += 1;
        total = total.saturating_add(size(job));
        if total > bytes {
            break;
        }
    }
    count
}

/// The highest id that the store has ever held.
pub fn last_id(reader: &mut dyn Reader) -> Result<JobId> {
    Ok(reader.one(Select::LastJob)?.max(reader.meta("last_id")?).unwrap_or_default())
}

/// The queues, schedules and other sections that jobs refer to.
pub fn definitions(reader: &mut dyn Reader) -> Result<Definitions> {
    let mut all: Definitions = reader.meta("definitions")?.unwrap_or_default();
    let read = |row: &mut Row<'_>| {
        row.take_value();
        Ok(row.take::<AsJson<_>>()?.0)
    };
    for changed in reader.readable(Select::Definitions(CHANGED), "a queue or a schedule", read)? {
        all.apply(changed);
    }
    Ok(all)
}

/// The state of each queue, target and schedule.
pub fn memos(reader: &mut dyn Reader) -> Result<Vec<StoredState>> {
    reader.readable(Select::Memos, "the state of a queue, target or schedule", |row| Ok(row.take::<AsJson<_>>()?.0))
}

/// The keys that outlive their jobs, each with its job and its end.
pub fn kept_keys(reader: &mut dyn Reader) -> Result<Vec<(KeyHash, JobId, Instant)>> {
    reader.readable(Select::Keys, "a finished job's unique key", |row| Ok((row.take()?, row.take()?, row.take()?)))
}

/// The submit tokens, oldest first, each with its end.
pub fn tokens(reader: &mut dyn Reader) -> Result<Vec<(Instant, Token)>> {
    reader.readable(Select::Tokens, "a submit token", |row| Ok((row.take()?, row.take::<AsJson<_>>()?.0)))
}
