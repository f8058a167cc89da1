//! The store on one machine: SQLite in WAL mode, with the output of commands in files beside it.

mod backup;
mod edits;
mod file;
#[cfg(test)]
mod plans;
mod selects;
mod session;
mod upkeep;
mod wal;

use std::fs::{self, File};
use std::sync::Arc;
use std::time::Duration;

use rusqlite::config::DbConfig;

use super::backend::{Backend, Connector, EachRow, Edit, Edits, Reader, Row, Rows, Select, Value, values};
use super::error::{Result, StoreError};
use super::folder::Folder;
use super::output::{Layout, Logs};
use crate::job::JobId;
use crate::time::Instant;
use backup::Files;
use edits::How;
use file::PAGE;
use session::{Session, bind, bind_values, count, is_bad_index};
use upkeep::Upkeep;
use wal::Wal;

pub use file::{file, log_file};

/// How many rows go into one `INSERT`. A statement of several rows first copies each page that it changes, so that
/// it can be undone. The more rows it has, the more of them share a copy.
const BUNCHES: [usize; 3] = [64, 8, 1];
/// Only another program can hold the lock for writing.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub struct Writer {
    session: Session,
    log: Wal,
    upkeep: Upkeep,
    /// Whether the reserve is missing.
    is_low: bool,
    /// The database's size at the last commit, in bytes.
    size: u64,
    /// Whether the open transaction removes data.
    has_removed: bool,
    /// The attempts whose files the open transaction has made.
    created: Vec<(JobId, u32)>,
    /// These two are last, so that the locks outlast the connection.
    files: Arc<Files>,
    folder: Folder,
}

fn no_room(cause: impl ToString) -> StoreError {
    StoreError::Full { cause: cause.to_string(), maybe_logged: false }
}

impl Writer {
    pub fn open(folder: Folder) -> Result<Self> {
        folder.free_reserve_if_full();
        let has_log = file::has_log(folder.path());
        let sql = file::open(&folder)?;
        sql.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 16777216;
             PRAGMA wal_autocheckpoint = 2000; PRAGMA cache_size = -4096; PRAGMA secure_delete = ON",
        )?;
        let size = count(&sql, "PRAGMA page_count")? * PAGE;
        let database = File::open(file(folder.path()))?;
        let log = File::options().append(true).open(log_file(folder.path()))?;
        let mut writer = Self::over(sql, database, log, folder)?;
        writer.size = size;
        // The last daemon may have ended before its upkeep.
        if has_log || count(&writer.session.sql, "PRAGMA freelist_count")? * PAGE * 4 > size {
            writer.upkeep.on_removal();
        }
        Ok(writer)
    }

    #[cfg(test)]
    pub fn in_memory(folder: &std::path::Path) -> Self {
        let sql = rusqlite::Connection::open_in_memory().unwrap();
        sql.execute_batch(&format!("PRAGMA page_size = {PAGE}; {}", file::SCHEMA)).unwrap();
        // A sync of a file that is never written costs nothing.
        let unused = || File::open("/proc/self/exe").unwrap();
        Self::over(sql, tempfile::tempfile_in(folder).unwrap(), unused(), Folder::claim(folder).unwrap()).unwrap()
    }

    fn over(sql: rusqlite::Connection, database: File, log: File, folder: Folder) -> Result<Self> {
        sql.busy_timeout(LOCK_PATIENCE)?;
        Ok(Self {
            session: Session::new(sql, Logs::of(folder.path()))?,
            log: Wal::new(log),
            upkeep: Upkeep::default(),
            is_low: false,
            size: 0,
            has_removed: false,
            created: Vec::new(),
            files: Arc::new(Files::new(folder.path().to_owned(), database)),
            folder,
        })
    }

    fn run(&self, text: &str) -> Result<()> {
        self.run_each(text, std::iter::once(&[][..]))
    }

    fn run_each<'a>(&self, text: &str, rows: impl Iterator<Item = &'a [Value<'a>]>) -> Result<()> {
        let mut statement = self.session.sql.prepare_cached(text)?;
        for row in rows {
            bind_values(&mut statement, row)?;
            match statement.raw_execute() {
                // An index has nothing that its table lacks. Left as it is, it would stop the daemon at every start.
                Err(error) if is_bad_index(&error) => {
                    log::error!(
                        "an index of the store does not match its table, so all are being built again; check the disk"
                    );
                    self.session.sql.execute_batch("REINDEX")?;
                    statement.raw_execute()?
                }
                result => result?,
            };
            statement.clear_bindings();
        }
        Ok(())
    }

    fn insert(&self, start: &str, Rows { width, values }: &Rows) -> Result<()> {
        let row = format!("({}?)", "?,".repeat(width - 1));
        let mut rest = values.as_slice();
        for count in BUNCHES {
            let bunches = rest.chunks_exact(width * count);
            rest = bunches.remainder();
            if bunches.len() > 0 {
                self.run_each(&format!("{start} VALUES {}", vec![row.as_str(); count].join(",")), bunches)?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, edit: Edit, rows: &Rows) -> Result<()> {
        let each_row = rows.values.chunks_exact(rows.width);
        match edits::how(edit) {
            How::Insert(start) => self.insert(start, rows)?,
            How::Each(statements) => {
                for text in statements {
                    self.run_each(text, each_row.clone())?;
                }
            }
            How::Ranges(statements) => {
                let ranges = edits::ranges(rows)?;
                for text in statements {
                    self.run_each(text, ranges.iter().map(|range| range.as_slice()))?;
                }
            }
            How::DropFiles(text) => {
                for row in each_row {
                    self.drop_files(text, row)?;
                }
            }
            How::CreateFile => {
                for row in each_row {
                    self.create_file(&mut Row::new(&row))?;
                }
            }
            How::WriteFile => {
                for row in each_row {
                    let mut row = Row::new(&row);
                    let (id, n, stream, at) = (row.take()?, row.take()?, row.take()?, row.take()?);
                    self.session.logs.put(id, n, stream, at, row.take_value().bytes()).map_err(no_room)?;
                }
            }
        }
        Ok(())
    }

    /// Files go before the commit: a row without its files reads as gone, but files without their
    /// row would stay for ever.
    fn drop_files(&self, text: &str, params: &[Value<'_>]) -> Result<()> {
        let mut statement = bind(&self.session.sql, text, params)?;
        let mut attempts = statement.raw_query();
        while let Some(attempt) = attempts.next()? {
            let mut attempt = Row::new(attempt);
            self.session.logs.remove(attempt.take()?, attempt.take()?);
        }
        Ok(())
    }

    fn create_file(&mut self, row: &mut Row<'_>) -> Result<()> {
        let (id, n, stream) = (row.take()?, row.take()?, row.take()?);
        if self.created.last() != Some(&(id, n)) {
            self.session.logs.clear(id, n);
            self.created.push((id, n));
        }
        let layout = Layout { head: row.take()?, cut: row.take()?, tail: row.take()? };
        self.session.logs.create(id, n, stream, layout).map_err(no_room)
    }

    /// A log that the file has no room to take in could never be emptied, and then no job could be removed either.
    fn check_growth(&mut self) -> Result<()> {
        let size = self.size()?;
        if size > self.size && !self.is_low {
            let for_the_file = size.saturating_sub(self.files.database.metadata()?.len());
            if self.files.room()? < for_the_file + (size - self.size) {
                return Err(no_room("the database has no room to grow"));
            }
        }
        self.size = size;
        Ok(())
    }

    /// The log then starts again from its beginning, in room that it already has.
    fn checkpoint(&self) {
        drop(self.session.sql.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(())));
    }

    /// Overwriting a freed page takes room in the log. So while there is none, freed pages are cut off instead.
    fn set_low(&mut self, is_low: bool) {
        if self.is_low != is_low {
            self.is_low = is_low;
            let pragma = if is_low { "PRAGMA secure_delete = FAST" } else { "PRAGMA secure_delete = ON" };
            drop(self.session.sql.execute_batch(pragma));
            self.upkeep.hurry();
        }
    }
}

impl Reader for Writer {
    fn select(&mut self, selects: &[Select<'_>], each: &mut EachRow<'_>) -> Result<()> {
        self.session.select(selects, each)
    }
}

impl Backend for Writer {
    fn write(&mut self, edits: Edits) -> Result<()> {
        if self.session.sql.is_autocommit() {
            self.run("BEGIN")?;
        }
        for (edit, rows) in &edits.rows {
            self.has_removed |= edit.removes_data();
            self.apply(*edit, rows)?;
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        if self.session.sql.is_autocommit() {
            return Ok(());
        }
        self.check_growth()?;
        self.run("COMMIT")?;
        let log_size = self.log.sync(!self.is_low)?;
        self.created = Vec::new();
        if std::mem::take(&mut self.has_removed) {
            self.upkeep.on_removal();
        }
        if self.is_low {
            self.checkpoint();
            self.upkeep.hurry();
        }
        self.upkeep.on_log_size(log_size);
        Ok(())
    }

    fn roll_back(&mut self, maybe_logged: bool) -> Result<()> {
        self.folder.free_reserve();
        // The ids will be given out again, and their next jobs must not find this output.
        for (id, n) in std::mem::take(&mut self.created) {
            self.session.logs.remove(id, n);
        }
        if !self.session.sql.is_autocommit() {
            self.run("ROLLBACK")?;
        }
        self.files.end_backups(Duration::ZERO);
        self.checkpoint();
        self.set_low(true);
        if maybe_logged {
            // A commit over the same frames makes sure that no restart finds the refused one.
            let mut edits = Edits::default();
            edits.push(Edit::PutMeta, values!["overwritten", rand::random::<u64>().to_string()]);
            self.write(edits)?;
            self.commit()?;
        }
        Ok(())
    }

    fn has_room(&mut self) -> bool {
        self.set_low(self.folder.fill_reserve().is_err());
        !self.is_low
    }

    /// A clean stop may now fold the log into the database, and the copies that release 0.1.0 left behind can go.
    fn trust(&mut self) -> Result<()> {
        self.session.sql.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        // The log may be new.
        self.folder.sync()?;
        for entry in fs::read_dir(self.folder.path()).into_iter().flatten().flatten() {
            let is_ours =
                |name: &str| name.strip_prefix("snapshot-").is_some_and(|rest| u64::from_str_radix(rest, 16).is_ok());
            if entry.file_name().to_str().is_some_and(is_ours) {
                drop(fs::remove_file(entry.path()));
            }
        }
        Ok(())
    }

    fn shared_now(&mut self) -> Result<Option<Instant>> {
        Ok(None)
    }

    fn size(&mut self) -> Result<u64> {
        Ok(count(&self.session.sql, "PRAGMA page_count")? * PAGE)
    }

    fn begin_compaction(&mut self) {
        self.upkeep.compact();
    }

    fn next_upkeep(&self) -> Option<std::time::Instant> {
        self.upkeep.next()
    }

    fn upkeep(&mut self) -> Option<Result<()>> {
        if self.is_low {
            self.checkpoint();
        }
        self.upkeep.run(&self.session.sql, &self.files, self.log.size())
    }

    fn connector(&self) -> Arc<dyn Connector> {
        Arc::clone(&self.files) as _
    }
}

impl Drop for Writer {
    /// Only the last connection to close folds the log in.
    fn drop(&mut self) {
        self.files.end_backups(Duration::ZERO);
    }
}
