//! Writes a large file without holding up commits.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};

/// A disk takes this much in a few milliseconds.
const BETWEEN_SYNCS: usize = 4 << 20;

/// Syncs as it goes. If all of a large file went to the disk at once, each commit's sync would wait behind it.
pub struct PacedFile {
    pub file: File,
    unsynced: usize,
}

impl PacedFile {
    pub fn new(file: File) -> Self {
        Self { file, unsynced: 0 }
    }
}

impl Write for PacedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= BETWEEN_SYNCS {
            self.file.sync_data()?;
            self.unsynced = 0;
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for PacedFile {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}
