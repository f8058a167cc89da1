//! The SQLite file: how it is made, vouched for and copied.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, ffi};

use super::db::{Db, Keeper, Location, MIGRATIONS, Result, StoreError, damaged};
use super::folder::{Folder, private};
use super::output::Logs;
use super::sql::Sql;
use super::tally::Tallies;

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"rtyd");
const FILE: &str = "retryd.db";
/// Half of the usual, since a commit writes whole pages and most change by one short row.
const PAGE: u32 = 2048;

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

/// The write-ahead log. We sync it after each commit, where `synchronous = FULL` would have SQLite
/// do so: that uses `fsync`, which also waits for the file's times to reach the disk.
pub(super) struct Log {
    file: File,
    /// How many rows had been changed at the last sync.
    changes: Option<u64>,
}

impl Log {
    pub fn sync(&mut self, sql: &Connection) -> Result<()> {
        if self.changes.replace(sql.total_changes()) == Some(sql.total_changes()) {
            return Ok(());
        }
        self.file.sync_data().map_err(|error| StoreError::Other(format!("a sync to disk failed: {error}")))
    }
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
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216;
             PRAGMA wal_autocheckpoint = 2000; PRAGMA cache_size = -4096; PRAGMA temp_store = MEMORY; PRAGMA secure_delete = FAST",
        )?;
        let mut db = Self::over_lite(sql, format, folder)?;
        db.log = Some(Log { file: File::open(log)?, changes: None });
        Ok(db)
    }

    #[cfg(test)]
    pub fn in_memory(folder: &Path) -> Self {
        Self::over_lite(Connection::open_in_memory().unwrap(), 0, Folder::claim(folder).unwrap()).unwrap()
    }

    fn over_lite(sql: Connection, format: usize, folder: Folder) -> Result<Self> {
        sql.set_prepared_statement_cache_capacity(128);
        migrate(&sql, format)?;
        Self::over(Sql::Lite(sql), Logs::of(folder.path()), Keeper::Folder(folder))
    }

    /// Once all has been read without fault, a clean stop may fold the log into the database, and
    /// the copies that a crash has left behind can go.
    pub fn trust(&self) -> Result<()> {
        let (Sql::Lite(sql), Keeper::Folder(folder)) = (&self.sql, &self.keeper) else { return Ok(()) };
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        // The log may be new.
        folder.sync()?;
        for entry in fs::read_dir(folder.path()).into_iter().flatten().flatten() {
            let is_ours =
                |name: &str| name.strip_prefix("snapshot-").is_some_and(|rest| u64::from_str_radix(rest, 16).is_ok());
            if entry.file_name().to_str().is_some_and(is_ours) {
                drop(fs::remove_file(entry.path()));
            }
        }
        Ok(())
    }

    /// After a commit that found no room: drops it, and frees the reserve.
    pub(super) fn make_room(&mut self, error: StoreError) -> Result<()> {
        let (Sql::Lite(sql), Keeper::Folder(folder)) = (&self.sql, &self.keeper) else { return Err(error) };
        folder.free_reserve();
        if !sql.is_autocommit() {
            self.sql.run("ROLLBACK", ())?;
        }
        // The log then starts again from its beginning, in room that it already has.
        drop(sql.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(())));
        if matches!(error, StoreError::Full { maybe_logged: true, .. }) {
            // A commit over the same frames makes sure that no restart finds the refused one.
            self.set_meta("overwritten", &rand::random::<u64>())?;
            self.log.iter_mut().try_for_each(|log| log.sync(sql))?;
        }
        (self.tallies, self.has_edges) = (Tallies::read(&self.sql)?, true);
        Ok(())
    }

    /// Copies the store as of one moment into a file with no name. It runs beside the daemon's own
    /// connection, on any thread.
    pub fn snapshot(Location { folder, .. }: &Location) -> Result<File> {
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
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA application_id = {APPLICATION_ID}; PRAGMA page_size = {PAGE}"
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
