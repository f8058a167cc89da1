//! The file of SQLite's write-ahead log, which we sync ourselves after each commit. `synchronous = FULL` would have
//! SQLite do so with `fsync`, which also waits for the file's times to reach the disk.

use std::fs::File;
use std::io::{Seek, SeekFrom, Write};

use super::file::failed_sync;
use crate::store::error::Result;

/// A sync takes twice as long when the file has grown. So the file grows by this much at a time, in zeros, which SQLite
/// takes for the end of the log and later overwrites.
const GROWTH: usize = 256 << 10;
/// SQLite starts the log again from its beginning at about this size, unless a reader is in the way.
const USUAL_SIZE: u64 = 8 << 20;

pub struct Wal {
    file: File,
    /// As of the last sync.
    synced_size: u64,
}

impl Wal {
    /// `file` must be open for appending, so that the zeros can never land on a commit.
    pub fn new(file: File) -> Self {
        Self { file, synced_size: 0 }
    }

    /// `stat` would make the next write change the file's times.
    pub fn size(&self) -> u64 {
        (&self.file).seek(SeekFrom::End(0)).unwrap_or(0)
    }

    /// Gives the size of the file.
    pub fn sync(&mut self, may_grow: bool) -> Result<u64> {
        let mut size = self.size();
        if may_grow && size != self.synced_size && (1..USUAL_SIZE).contains(&size) {
            // Without the room, later commits are only slower.
            size += self.file.write(&vec![0; GROWTH]).unwrap_or(0) as u64;
        }
        self.file.sync_data().map_err(failed_sync)?;
        self.synced_size = size;
        Ok(size)
    }
}
