//! Keeps large replies in a file while their clients are slow to take them and memory is short.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::rc::{Rc, Weak};

use rustix::fs::{FallocateFlags, fallocate};

pub struct Spool {
    folder: PathBuf,
    /// It has no name, and goes with its last reply.
    file: Weak<File>,
    end: u64,
}

pub struct Spooled {
    file: Rc<File>,
    start: u64,
    pub len: usize,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: Weak::new(), end: 0 }
    }

    pub fn put(&mut self, bytes: &[u8]) -> io::Result<Spooled> {
        let file = match self.file.upgrade() {
            Some(file) => file,
            None => {
                self.end = 0;
                Rc::new(tempfile::tempfile_in(&self.folder)?)
            }
        };
        self.file = Rc::downgrade(&file);
        let spooled = Spooled { file, start: self.end, len: bytes.len() };
        self.end += bytes.len().next_multiple_of(4096) as u64;
        spooled.file.write_all_at(bytes, spooled.start)?;
        Ok(spooled)
    }
}

impl Spooled {
    pub fn read(&self, offset: usize, into: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(into, self.start + offset as u64)
    }
}

impl Drop for Spooled {
    fn drop(&mut self) {
        // Where this fails, the room comes back with the file's last reply.
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ = fallocate(&self.file, flags, self.start, self.len.next_multiple_of(4096) as u64);
    }
}
