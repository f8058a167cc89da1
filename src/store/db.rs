//! Opens the database, vouches for it, and commits.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, ffi};
use serde::Serialize;

use super::folder::{Folder, private};
use super::output::Logs;
use super::sql::{AsJson, Cached};
use super::tally::Tallies;
use crate::time::Anchor;

/// Each step takes a store from the format of its index to the next. A released step never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"rtyd");
const FILE: &str = "retryd.db";

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// There was no room. `maybe_logged` says that the commit may have reached the log all the same.
    #[error("{cause}")]
    Full { cause: String, maybe_logged: bool },
    #[error("{0}")]
    Other(String),
}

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

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

fn damaged(how: &str) -> StoreError {
    StoreError::Other(format!("it is damaged ({how}); restore a backup, or move the folder away to start with no jobs"))
}

pub type Result<T> = std::result::Result<T, StoreError>;

pub struct Db {
    pub(super) sql: Connection,
    pub(super) logs: Logs,
    pub(super) tallies: Tallies,
    pub(super) anchor: Anchor,
    pub(super) output_limit: u64,
    /// False only if no job has an `after` that is still to be met.
    pub(super) has_edges: bool,
    /// Last, so that the lock outlasts the connection.
    folder: Folder,
}

impl Db {
    pub fn file(folder: &Path) -> PathBuf {
        folder.join(FILE)
    }

    /// The write-ahead log, which is there for as long as the store is open.
    pub fn log_file(folder: &Path) -> PathBuf {
        Self::file(folder).with_extension("db-wal")
    }

    /// Opens the folder's store, or makes one if it has never had any. A store that cannot be
    /// trusted is refused, and left as it is.
    pub fn open(folder: Folder) -> Result<Self> {
        let (path, log) = (Self::file(folder.path()), Self::log_file(folder.path()));
        folder.free_reserve_if_full();
        let has_log = fs::metadata(&log).is_ok_and(|log| log.len() > 0);
        if !path.try_exists()? {
            if has_log {
                return Err(damaged("its log is there, but the database is gone"));
            }
            create(&path)?;
            folder.sync()?;
        }
        let is_short = is_short(&path)?;
        if is_short && !has_log {
            return Err(damaged("the file is truncated"));
        }
        if has_log {
            // The last daemon may have died between a write and its sync, and replies will vouch for that write.
            let synced = File::open(&log)?.sync_all();
            synced.map_err(|error| StoreError::Other(format!("a sync to disk failed: {error}")))?;
        }
        let sql = connect(&path)?;
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let format = format(&sql)?;
        // A crash in a checkpoint leaves the file short too, but then the log has the rest.
        if is_short && sql.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? != "ok" {
            return Err(damaged("the file is truncated"));
        }
        sql.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216;
             PRAGMA cache_size = -4096; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST",
        )?;
        Self::over(sql, format, folder)
    }

    #[cfg(test)]
    pub fn in_memory(folder: &Path) -> Self {
        Self::over(Connection::open_in_memory().unwrap(), 0, Folder::claim(folder).unwrap()).unwrap()
    }

    fn over(sql: Connection, format: usize, folder: Folder) -> Result<Self> {
        sql.set_prepared_statement_cache_capacity(128);
        migrate(&sql, format)?;
        let (logs, tallies) = (Logs::of(folder.path()), Tallies::read(&sql)?);
        Ok(Self { sql, logs, tallies, anchor: Anchor::default(), output_limit: u64::MAX, has_edges: true, folder })
    }

    /// Once all has been read without fault, a clean stop may fold the log into the database.
    pub fn trust(&self) -> Result<()> {
        self.sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        Ok(())
    }

    pub fn logs(&self) -> Logs {
        self.logs.clone()
    }

    pub fn begin(&mut self) -> Result<()> {
        self.sql.run("BEGIN", [])?;
        Ok(())
    }

    pub fn commit(&mut self) -> Result<()> {
        self.tallies.write(&self.sql)?;
        self.sql.run("COMMIT", [])?;
        Ok(())
    }

    /// After a commit that found no room: drops it, and frees the reserve.
    pub(super) fn make_room(&mut self, error: &StoreError) -> Result<()> {
        self.folder.free_reserve();
        if !self.sql.is_autocommit() {
            self.sql.run("ROLLBACK", [])?;
        }
        // The log then starts again from its beginning, in room that it already has.
        drop(self.sql.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(())));
        if matches!(error, StoreError::Full { maybe_logged: true, .. }) {
            // A commit over the same frames makes sure that no restart finds the refused one.
            self.set_meta("overwritten", &rand::random::<u64>())?;
        }
        (self.tallies, self.has_edges) = (Tallies::read(&self.sql)?, true);
        Ok(())
    }

    /// Whether the disk has room to work in, with the reserve set aside.
    pub fn has_room(&self) -> bool {
        self.folder.fill_reserve().is_ok()
    }

    pub(super) fn set_meta(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let upsert = "INSERT INTO meta VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value != ?2";
        self.sql.run(upsert, (key, AsJson(value)))?;
        Ok(())
    }

    /// Copies the store as of one moment into a file with no name. It runs beside the daemon's own
    /// connection, on any thread.
    pub fn snapshot(folder: &Path) -> Result<File> {
        let copy = folder.join(format!("snapshot-{:x}", rand::random::<u64>()));
        let file = private().open(&copy)?;
        let mut target = connect(&copy)?;
        let unlinked = target.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").and_then(|()| {
            let source = connect(&Self::file(folder))?;
            rusqlite::backup::Backup::new(&source, &mut target)?.step(-1)
        });
        drop(target);
        fs::remove_file(&copy)?;
        match unlinked? {
            rusqlite::backup::StepResult::Done => Ok(file),
            _ => Err(StoreError::Other("the store was busy; try again".to_owned())),
        }
    }

    /// Removes the copies that a crash has left behind.
    pub fn drop_snapshots(&self) {
        for entry in fs::read_dir(self.folder.path()).into_iter().flatten().flatten() {
            let is_ours =
                |name: &str| name.strip_prefix("snapshot-").is_some_and(|rest| u64::from_str_radix(rest, 16).is_ok());
            if entry.file_name().to_str().is_some_and(is_ours) {
                drop(fs::remove_file(entry.path()));
            }
        }
    }
}

pub(super) fn connect(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)
}

/// The store gets its name only once it is whole, so an empty file is never mistaken for a new one.
fn create(path: &Path) -> Result<()> {
    let draft = path.with_extension("new");
    let file = private().truncate(true).open(&draft)?;
    let sql = connect(&draft)?;
    sql.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA application_id = {APPLICATION_ID}"
    ))?;
    migrate(&sql, 0)?;
    drop(sql);
    file.sync_all()?;
    Ok(fs::rename(draft, path)?)
}

/// Whether the file has fewer pages than its header counts.
fn is_short(path: &Path) -> Result<bool> {
    let (mut file, mut header) = (File::open(path)?, [0; 100]);
    file.read_exact(&mut header).map_err(|_| damaged("the file is truncated"))?;
    if !header.starts_with(b"SQLite format 3\0") {
        return Err(damaged("the file is not a database"));
    }
    let page = u64::from(u16::from_be_bytes([header[16], header[17]]));
    let pages = u64::from(u32::from_be_bytes([header[28], header[29], header[30], header[31]]));
    Ok(file.metadata()?.len() < page * pages)
}

fn format(sql: &Connection) -> Result<usize> {
    let read = |pragma| sql.pragma_query_value(None, pragma, |row| row.get::<_, i32>(0));
    let format = read("user_version")?.unsigned_abs() as usize;
    if read("application_id")? != APPLICATION_ID || format == 0 {
        return Err(StoreError::Other("it is another program's database; name another folder".to_owned()));
    }
    if format > MIGRATIONS.len() {
        let newest = MIGRATIONS.len();
        return Err(StoreError::Other(format!(
            "a newer retryd wrote it (format {format}, and this one reads up to {newest}); upgrade retryd"
        )));
    }
    Ok(format)
}

fn migrate(sql: &Connection, from: usize) -> Result<()> {
    for (step, format) in MIGRATIONS.iter().zip(1..).skip(from) {
        sql.execute_batch(&format!("BEGIN; {step}; PRAGMA user_version = {format}; COMMIT"))?;
    }
    Ok(())
}
