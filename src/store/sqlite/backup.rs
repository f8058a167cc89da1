//! Other connections to the database, and backups of it.
//!
//! A checkpoint never passes an open reader. So once the file has all that one reader sees, it stays as it is for as
//! long as that reader does, and can be read as plain bytes. A backup thus needs no room on the store's volume.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::file::{PAGE, file};
use super::session::{Session, connect, count};
use crate::store::PacedFile;
use crate::store::backend::{Connector, Dump, SideReader};
use crate::store::error::{Result, StoreError};
use crate::store::folder::room;
use crate::store::output::Logs;

/// A copy in the state folder has to leave at least this much free, beside room for another like it.
const MARGIN: u64 = 64 << 20;
const TRIES: u32 = 1000;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Files {
    folder: PathBuf,
    /// Closing any descriptor of the database would drop all of this process's locks on it, so there is just one.
    pub database: Arc<File>,
    backups: Mutex<Vec<Weak<Frozen>>>,
}

/// The database file, while a reader keeps it from changing.
struct Frozen {
    /// With the time of the last read. There is none once the backup has been ended.
    reader: Mutex<Option<(Connection, Instant)>>,
    database: Arc<File>,
    size: u64,
}

impl Files {
    pub fn new(folder: PathBuf, database: File) -> Self {
        Self { folder, database: Arc::new(database), backups: Mutex::default() }
    }

    /// How many bytes the store's volume has free.
    pub fn room(&self) -> Result<u64> {
        Ok(room(&rustix::fs::fstatvfs(&*self.database).map_err(io::Error::from)?))
    }

    /// Ends the backups that have not been read for this long, so that the log can be emptied.
    pub fn end_backups(&self, idle: Duration) {
        for backup in lock(&self.backups).iter().filter_map(Weak::upgrade) {
            lock(&backup.reader).take_if(|(_, read_at)| read_at.elapsed() >= idle);
        }
    }

    fn freeze(&self) -> Result<Frozen> {
        let reader = connect(&file(&self.folder))?;
        let other = connect(&file(&self.folder))?;
        for _ in 0..TRIES {
            reader.execute_batch("BEGIN")?;
            let size = count(&reader, "PRAGMA page_count")? * PAGE;
            let (is_busy, logged, copied): (bool, i64, i64) =
                other.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |row| row.try_into())?;
            if !is_busy && logged == copied {
                let reader = Mutex::new(Some((reader, Instant::now())));
                return Ok(Frozen { reader, database: Arc::clone(&self.database), size });
            }
            // A commit came between the two, or an older reader is in the way.
            reader.execute_batch("ROLLBACK")?;
            std::thread::sleep(Duration::from_millis(5));
        }
        Err(StoreError::Other("the store is busy, as during an export; try again when that has ended".to_owned()))
    }
}

impl Connector for Files {
    fn connect(&self) -> Result<Box<dyn SideReader>> {
        let sql = connect(&file(&self.folder))?;
        // The read opens the log.
        sql.execute_batch("PRAGMA query_only = true; PRAGMA cache_size = -1024")?;
        count(&sql, "PRAGMA page_count")?;
        Ok(Box::new(Session::new(sql, Logs::of(&self.folder))?))
    }

    fn backup(&self) -> Result<Arc<dyn Dump>> {
        let frozen = Arc::new(self.freeze()?);
        if self.room()? < frozen.size * 2 + MARGIN {
            let mut backups = lock(&self.backups);
            backups.retain(|backup| backup.strong_count() > 0);
            backups.push(Arc::downgrade(&frozen));
            return Ok(frozen);
        }
        // The log grows for as long as the file is frozen. With a copy, the client can take its time.
        let mut copy = PacedFile::new(tempfile::tempfile_in(&self.folder)?);
        let mut buffer = vec![0; 1 << 20];
        for offset in (0..frozen.size).step_by(buffer.len()) {
            buffer.truncate((frozen.size - offset) as usize);
            frozen.read_at(&mut buffer, offset)?;
            copy.write_all(&buffer)?;
        }
        Ok(Arc::new(copy.file))
    }
}

impl Dump for Frozen {
    fn size(&self) -> io::Result<u64> {
        Ok(self.size)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut reader = lock(&self.reader);
        let Some((_, read_at)) = &mut *reader else {
            return Err(io::Error::other("the backup was taken too slowly, and the disk has no room for a copy"));
        };
        *read_at = Instant::now();
        self.database.read_exact_at(buffer, offset)
    }
}
