//! One set of statements for SQLite and for PostgreSQL.
//!
//! They are written for SQLite, in the part of SQL that both have. [`Session`] rewrites the rest.

mod values;

use rusqlite::types::{FromSql, Value as Owned, ValueRef};
use rusqlite::{CachedStatement, Connection};
use serde::de::DeserializeOwned;

use super::db::{Result, StoreError};
use super::postgres::Session;
use crate::job::JobId;

pub use values::{AsJson, Param, Params, Rows, Value};

pub enum Sql {
    Lite(Connection),
    Postgres(Box<Session>),
}

pub enum Row<'a> {
    Lite(&'a rusqlite::Row<'a>),
    Postgres(&'a [Owned]),
}

impl Row<'_> {
    pub fn get_ref(&self, column: usize) -> Result<ValueRef<'_>> {
        match self {
            Self::Lite(row) => Ok(row.get_ref(column)?),
            Self::Postgres(row) => row
                .get(column)
                .map(Into::into)
                .ok_or_else(|| StoreError::Other(format!("a row has no column {column}"))),
        }
    }

    pub fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        T::column_result(self.get_ref(column)?)
            .map_err(|error| super::db::damaged(&format!("a value cannot be read: {error}")))
    }

    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<Option<T>> {
        Ok(self.get::<Option<AsJson<T>>>(column)?.map(|json| json.0))
    }
}

macro_rules! tuples {
    ($(($($type:ident $column:tt),+))+) => {$(
        impl<$($type: FromSql),+> TryFrom<&Row<'_>> for ($($type,)+) {
            type Error = StoreError;

            fn try_from(row: &Row<'_>) -> Result<Self> {
                Ok(($(row.get($column)?,)+))
            }
        }
    )+};
}

tuples! { (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5) }

/// As much of a text as may go into a key. PostgreSQL fails the commit past 2.7 KB, and the host in a
/// URL can be longer. Every name and label fits whole.
pub fn as_key(text: &str) -> &str {
    &text[..text.floor_char_boundary(1040)]
}

fn bound<'a>(connection: &'a Connection, sql: &str, params: &impl Params) -> Result<CachedStatement<'a>> {
    let (mut statement, mut index) = (connection.prepare_cached(sql)?, 0);
    params.each(&mut |value| {
        index += 1;
        // A statement comes out of the cache with every value NULL.
        Ok(if matches!(value, Value::Null) { Ok(()) } else { statement.raw_bind_parameter(index, value) }?)
    })?;
    Ok(statement)
}

impl Sql {
    /// On PostgreSQL this is sent with the next read or commit, and any error shows there.
    pub fn run(&self, sql: &str, params: impl Params) -> Result<()> {
        match self {
            Self::Lite(connection) => Ok(bound(connection, sql, &params)?.raw_execute().map(drop)?),
            Self::Postgres(session) => session.queue(sql, None, &params),
        }
    }

    /// [`run`](Self::run) for a plain `INSERT … VALUES`, `UPDATE` or `DELETE` that reads no other
    /// table, and touches only rows that `id` stands for. Its order among the others is of no account.
    pub fn run_for(&self, id: impl Param, sql: &str, params: impl Params) -> Result<()> {
        match (self, id.value()) {
            (Self::Postgres(session), Value::Integer(key)) => session.queue(sql, Some(key), &params),
            _ => self.run(sql, params),
        }
    }

    /// PostgreSQL sends all rows at once, so a statement that can have very many needs a `LIMIT`.
    pub fn each(&self, sql: &str, params: impl Params, mut read: impl FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
        match self {
            Self::Lite(connection) => {
                let mut statement = bound(connection, sql, &params)?;
                let mut rows = statement.raw_query();
                while let Some(row) = rows.next()? {
                    read(&Row::Lite(row))?;
                }
                Ok(())
            }
            Self::Postgres(session) => {
                session.query(sql, &params)?.iter().try_for_each(|row| read(&Row::Postgres(row)))
            }
        }
    }

    pub fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        mut read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(sql, params, |row| read(row).map(|item| all.push(item)))?;
        Ok(all)
    }

    /// For a statement that has one row at most.
    pub fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let (mut read, mut found) = (Some(read), None);
        self.each(sql, params, |row| read.take().map_or(Ok(()), |read| read(row).map(|item| found = Some(item))))?;
        Ok(found)
    }

    /// Every row of `select`, a statement without a `WHERE` whose first column is `id`.
    pub fn walk(&self, select: &str, page: u32, mut read: impl FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
        let (select, mut last) = (format!("{select} WHERE id > ? ORDER BY id LIMIT {page}"), Some(JobId::FIRST));
        while let Some(after) = last.take() {
            self.each(&select, [after], |row| {
                last = Some(row.get(0)?);
                read(row)
            })?;
        }
        Ok(())
    }

    pub fn meta<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.one("SELECT value FROM meta WHERE key = ?", [key], |row| row.json(0))?.flatten())
    }

    /// The highest id that the store has ever held.
    pub fn last_id(&self) -> Result<JobId> {
        let highest = self.one("SELECT id FROM jobs ORDER BY id DESC LIMIT 1", (), |row| row.get(0))?;
        Ok(highest.max(self.meta("last_id")?).unwrap_or_default())
    }
}
