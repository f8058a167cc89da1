//! Between commits: gives free pages back to the disk, and empties the log.
//!
//! The log is emptied because it has old copies of removed data, and because readers can keep SQLite's own
//! checkpoints from ever starting it again. Nothing here is due unless a commit has given cause.

use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::backup::Files;
use super::file::PAGE;
use super::session::count;
use crate::store::error::{Result, StoreError};

/// The longest that one step keeps the writer from its next commit, but for a checkpoint's sync.
const STEP: Duration = Duration::from_millis(5);
/// Between the steps of a vacuum that nobody waits for.
const PAUSE: Duration = Duration::from_millis(50);
const SOON: Duration = Duration::from_secs(1);
/// How long removed data may stay in the log. Commits are slower while an emptied log grows again.
const ERASE_WITHIN: Duration = Duration::from_secs(15);
/// A backup that keeps the log from being emptied is ended once nobody has read it for this long, or once the
/// log is larger than the database and than `LOG_BESIDE_BACKUP`.
const BACKUP_IDLE: Duration = Duration::from_secs(30);
const LOG_BESIDE_BACKUP: u64 = 256 << 20;
const LARGE_LOG: u64 = 32 << 20;
/// Free pages are used again, so they are given back only once they are a quarter of the file and this many bytes.
const WORTH_GIVING_BACK: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
enum Vacuum {
    /// It begins only if it is worth it.
    #[default]
    Optional,
    Paced,
    /// Someone waits for it, or for the room.
    Urgent,
}

#[derive(Default)]
pub struct Upkeep {
    vacuum: Vacuum,
    vacuum_at: Option<Instant>,
    truncate_at: Option<Instant>,
    is_compacting: bool,
}

fn due_within(at: &mut Option<Instant>, span: Duration) {
    let latest = Instant::now() + span;
    *at = Some(at.map_or(latest, |at| at.min(latest)));
}

impl Upkeep {
    pub fn next(&self) -> Option<Instant> {
        self.vacuum_at.into_iter().chain(self.truncate_at).min()
    }

    pub fn on_removal(&mut self) {
        due_within(&mut self.vacuum_at, SOON);
        due_within(&mut self.truncate_at, ERASE_WITHIN);
    }

    pub fn on_log_size(&mut self, bytes: u64) {
        if bytes > LARGE_LOG {
            due_within(&mut self.truncate_at, SOON / 4);
        }
    }

    /// Gives back every free page, as fast as the commits allow.
    pub fn hurry(&mut self) {
        self.vacuum = Vacuum::Urgent;
        self.vacuum_at = Some(Instant::now());
    }

    pub fn compact(&mut self) {
        self.is_compacting = true;
        self.hurry();
    }

    /// Does one step. Gives the result of a compaction that has ended.
    pub fn run(&mut self, sql: &Connection, files: &Files, log_bytes: u64) -> Option<Result<()>> {
        let now = Instant::now();
        let mut result = Ok(());
        if self.truncate_at.take_if(|at| *at <= now).is_some() {
            result = self.truncate_log(sql, files, log_bytes);
        } else if self.vacuum_at.take_if(|at| *at <= now).is_some() {
            result = self.vacuum(sql);
            if self.vacuum_at.is_some() || (self.is_compacting && result.is_ok()) {
                return None;
            }
        }
        if let Err(error) = &result {
            log::debug!("cannot tidy the store: {error}");
        }
        // A reader in the way puts off the shrinking, and not the reply.
        let has_ended = result.is_err() || self.vacuum != Vacuum::Urgent;
        (has_ended && std::mem::take(&mut self.is_compacting)).then_some(result)
    }

    fn vacuum(&mut self, sql: &Connection) -> Result<()> {
        let mode = std::mem::take(&mut self.vacuum);
        let free = count(sql, "PRAGMA freelist_count")?;
        let is_worth_it = free * PAGE >= WORTH_GIVING_BACK && free * 4 >= count(sql, "PRAGMA page_count")?;
        // A log that is emptied for nothing would give up room that a full disk needs for the next commits.
        let has_work = free > 0 || self.is_compacting;
        if !has_work || (mode == Vacuum::Optional && !is_worth_it) {
            return Ok(());
        }
        let began = Instant::now();
        while began.elapsed() < STEP {
            let mut step = sql.prepare_cached("PRAGMA incremental_vacuum(32)")?;
            // It gives a row for each page.
            let mut pages = step.raw_query();
            while pages.next()?.is_some() {}
            if count(sql, "PRAGMA freelist_count")? == 0 {
                // The file shrinks at a checkpoint.
                self.truncate_at = Some(Instant::now());
                return Ok(());
            }
        }
        self.vacuum = if mode == Vacuum::Urgent { mode } else { Vacuum::Paced };
        due_within(&mut self.vacuum_at, if mode == Vacuum::Urgent { Duration::ZERO } else { PAUSE });
        Ok(())
    }

    fn truncate_log(&mut self, sql: &Connection, files: &Files, log_bytes: u64) -> Result<()> {
        let most = LOG_BESIDE_BACKUP.max(files.database.metadata()?.len()).min(files.room()?);
        files.end_backups(if log_bytes > most { Duration::ZERO } else { BACKUP_IDLE });
        sql.busy_timeout(STEP * 4)?;
        let is_busy = sql.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        sql.busy_timeout(super::LOCK_PATIENCE)?;
        match is_busy {
            Ok(false) => {}
            Ok(true) => due_within(&mut self.truncate_at, SOON),
            Err(_) => due_within(&mut self.truncate_at, ERASE_WITHIN),
        }
        is_busy.map(drop).map_err(StoreError::from)
    }
}
