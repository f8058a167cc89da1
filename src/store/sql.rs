//! How retryd's types stand in SQLite's columns.

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Params, Row, ToSql};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::job::{JobId, KeyHash, Mark, State};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::time::{Instant, Span, Timestamp};

type Result<T> = rusqlite::Result<T>;

macro_rules! as_integer {
    ($($type:ty: $to:expr, $from:expr;)+) => {$(
        impl ToSql for $type {
            fn to_sql(&self, to: Assign<'_>) -> Result<()> {
                to.assign_int($to(*self))
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_i64().map($from)
            }
        }
    )+};
}

as_integer! {
    JobId: |id: JobId| id.min(JobId::LAST).0 as i64, |id| JobId(id as u64);
    Instant: Instant::as_micros, Instant::from_micros;
    Timestamp: Timestamp::as_micros, Timestamp::from_micros;
    Span: Span::as_micros, Span::from_micros;
}

macro_rules! as_text {
    ($($type:ty: $to:expr;)+) => {$(
        impl ToSql for $type {
            fn to_sql(&self, to: Assign<'_>) -> Result<()> {
                to.assign_transient_text($to(self))
            }
        }

        impl FromSql for $type {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                value.as_str()?.parse().map_err(|error| FromSqlError::Other(Box::from(error)))
            }
        }
    )+};
}

as_text! {
    State: |state: &State| state.as_str();
    Cause: |cause: &Cause| cause.as_str();
    Outcome: Outcome::to_string;
    KeyHash: KeyHash::to_string;
    Mark: Mark::to_string;
}

/// A value that is stored as JSON text.
pub struct AsJson<T>(pub T);

impl<T: Serialize> ToSql for AsJson<T> {
    fn to_sql(&self, to: Assign<'_>) -> Result<()> {
        to.assign_transient_text(
            serde_json::to_string(&self.0).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?,
        )
    }
}

impl<T: DeserializeOwned> FromSql for AsJson<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}

pub fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<Option<T>> {
    Ok(row.get::<_, Option<AsJson<T>>>(column)?.map(|json| json.0))
}

/// Statements that are prepared once.
pub trait Cached {
    fn run(&self, sql: &str, params: impl Params) -> Result<()>;
    fn one<T>(&self, sql: &str, params: impl Params, read: impl FnOnce(&Row<'_>) -> Result<T>) -> Result<Option<T>>;
    fn all<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row<'_>) -> Result<T>) -> Result<Vec<T>>;
    fn each(&self, sql: &str, params: impl Params, read: impl FnMut(&Row<'_>) -> Result<()>) -> Result<()>;

    fn meta<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.one("SELECT value FROM meta WHERE key = ?", [key], |row| json(row, 0))?.flatten())
    }

    /// The highest id that the store has ever held.
    fn last_id(&self) -> Result<JobId> {
        let highest = self.one("SELECT id FROM jobs ORDER BY id DESC LIMIT 1", [], |row| row.get(0))?;
        Ok(highest.max(self.meta("last_id")?).unwrap_or_default())
    }
}

impl Cached for Connection {
    fn run(&self, sql: &str, params: impl Params) -> Result<()> {
        self.prepare_cached(sql)?.execute(params).map(drop)
    }

    fn one<T>(&self, sql: &str, params: impl Params, read: impl FnOnce(&Row<'_>) -> Result<T>) -> Result<Option<T>> {
        self.prepare_cached(sql)?.query_row(params, read).optional()
    }

    fn all<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        self.prepare_cached(sql)?.query_map(params, read)?.collect()
    }

    fn each(&self, sql: &str, params: impl Params, read: impl FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
        self.prepare_cached(sql)?.query_map(params, read)?.collect()
    }
}
