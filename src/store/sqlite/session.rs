//! One connection to the database, with the files of output that go with it.

use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{CachedStatement, Connection, OpenFlags, Statement, ToSql, ffi};

use super::selects;
use crate::job::{JobId, Stream};
use crate::store::backend::{AsJson, Cells, EachRow, Reader, Row, Select, SideReader, Value, values};
use crate::store::error::{Result, StoreError, damaged};
use crate::store::output::{Logs, PIECE};

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        let cause = error.to_string();
        match error.sqlite_error().map(|error| error.extended_code.get()) {
            Some(ffi::SQLITE_FULL) => Self::Full { cause, maybe_logged: false },
            // SQLite calls these only I/O errors.
            Some(code @ (ffi::SQLITE_IOERR_WRITE | ffi::SQLITE_IOERR_SHMSIZE)) => Self::Full {
                cause: "a write failed: the disk is full or faulty, or a quota or size limit is reached".to_owned(),
                maybe_logged: code == ffi::SQLITE_IOERR_SHMSIZE,
            },
            Some(ffi::SQLITE_IOERR_FSYNC | ffi::SQLITE_IOERR_DIR_FSYNC) => {
                Self::Other("a sync to disk failed".to_owned())
            }
            Some(code) if matches!(code & 0xff, ffi::SQLITE_CORRUPT | ffi::SQLITE_NOTADB) => damaged(&cause),
            _ => Self::Other(cause),
        }
    }
}

pub fn is_bad_index(error: &rusqlite::Error) -> bool {
    error.sqlite_error().is_some_and(|error| error.extended_code.get() == ffi::SQLITE_CORRUPT_INDEX)
}

impl ToSql for Value<'_> {
    fn to_sql(&self, to: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null => to.assign_null(),
            Self::Integer(integer) => to.assign_int(*integer),
            Self::Text(text) => to.assign_transient_text(text),
            Self::Blob(bytes) => to.assign_transient_blob(bytes),
            Self::Ids(ids) => to.assign_transient_text(AsJson(ids).text()),
        }
    }
}

impl Cells for rusqlite::Row<'_> {
    fn cell(&self, column: usize) -> Value<'_> {
        match self.get_ref(column).unwrap_or(ValueRef::Null) {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(integer) => Value::Integer(integer),
            ValueRef::Text(text) => Value::from_text(text),
            ValueRef::Blob(bytes) => Value::Blob(bytes.into()),
            // Only damage puts one there.
            ValueRef::Real(_) => Value::Blob(Vec::new().into()),
        }
    }
}

/// Closing the connection changes no file, until that is allowed.
pub fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let sql = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    Ok(sql)
}

pub fn bind<'a>(sql: &'a Connection, text: &str, params: &[Value<'_>]) -> Result<CachedStatement<'a>> {
    let mut statement = sql.prepare_cached(text)?;
    bind_values(&mut statement, params)?;
    Ok(statement)
}

/// Every parameter must be NULL beforehand, as it is when a statement comes out of the cache. Values beyond the last
/// parameter are left out.
pub fn bind_values(statement: &mut Statement<'_>, params: &[Value<'_>]) -> Result<()> {
    for (value, index) in params.iter().zip(1..=statement.parameter_count()) {
        if !matches!(value, Value::Null) {
            statement.raw_bind_parameter(index, value)?;
        }
    }
    Ok(())
}

/// The value of a pragma that counts something.
pub fn count(sql: &Connection, pragma: &str) -> Result<u64> {
    Ok(sql.prepare_cached(pragma)?.query_row([], |row| row.get::<_, i64>(0))?.unsigned_abs())
}

pub struct Session {
    pub sql: Connection,
    pub logs: Logs,
}

impl Session {
    pub fn new(sql: Connection, logs: Logs) -> Result<Self> {
        sql.set_prepared_statement_cache_capacity(192);
        // Otherwise a statement is planned anew for each value of its `LIMIT`.
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        sql.execute_batch("PRAGMA temp_store = MEMORY")?;
        Ok(Self { sql, logs })
    }

    fn select_rows(
        &self,
        text: &str,
        select: Select<'_>,
        each: &mut dyn FnMut(&dyn Cells) -> Result<()>,
    ) -> Result<()> {
        let mut statement = bind(&self.sql, text, &select.params())?;
        let mut rows = statement.raw_query();
        let mut read = 0;
        while let Some(row) = rows.next()? {
            match select {
                Select::Extents(_) => {
                    let mut attempt = Row::new(row);
                    self.extents(attempt.take()?, attempt.take()?, each)?;
                }
                Select::Operations { bytes, .. } => {
                    each(row)?;
                    read += row.cell(3).bytes().len();
                    if read > bytes {
                        break;
                    }
                }
                _ => each(row)?,
            }
        }
        Ok(())
    }

    /// A file that cannot be read counts as gone.
    fn extents(&self, id: JobId, n: u32, each: &mut dyn FnMut(&dyn Cells) -> Result<()>) -> Result<()> {
        for &stream in Stream::WITH_ORDER {
            let Some(layout) = self.logs.layout(id, n, stream) else { continue };
            each(&values![id, n, stream, 0, layout.head])?;
            each(&values![id, n, stream, layout.head + layout.cut, layout.tail])?;
        }
        Ok(())
    }

    fn select_files(&self, select: Select<'_>, each: &mut dyn FnMut(&dyn Cells) -> Result<()>) -> Result<()> {
        match select {
            Select::Piece { id, n, stream, offset } => {
                let piece = self.logs.read(id, n, stream, offset, PIECE);
                let piece = piece.map_err(|error| StoreError::Other(format!("the output of job {id}: {error}")))?;
                each(&values![offset + piece.cut, piece.data])
            }
            Select::Tail { id, n, stream, bytes } => {
                each(&values![self.logs.tail(id, n, stream, bytes).unwrap_or_default()])
            }
            _ => Ok(()),
        }
    }
}

impl Reader for Session {
    fn select(&mut self, selects: &[Select<'_>], each: &mut EachRow<'_>) -> Result<()> {
        for (nth, &select) in selects.iter().enumerate() {
            let mut each = |cells: &dyn Cells| each(nth, &mut Row::new(cells));
            match selects::statement(select) {
                Some(text) => self.select_rows(&text, select, &mut each)?,
                None => self.select_files(select, &mut each)?,
            }
        }
        Ok(())
    }
}

impl SideReader for Session {
    fn begin_snapshot(&mut self) -> Result<()> {
        if self.sql.is_autocommit() {
            self.sql.prepare_cached("BEGIN")?.raw_execute()?;
        }
        Ok(())
    }

    fn end_snapshot(&mut self) -> Result<()> {
        if !self.sql.is_autocommit() {
            self.sql.prepare_cached("ROLLBACK")?.raw_execute()?;
        }
        Ok(())
    }
}
