//! Holds an attempt's stdout until it is known where that belongs.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// Output up to this size needs no file.
const IN_MEMORY: usize = 1 << 20;
const CHUNK: u64 = 256 << 10;

#[derive(Default)]
pub struct Spool {
    head: Vec<u8>,
    rest: Option<Overflow>,
}

/// A temporary file with no name.
struct Overflow {
    file: File,
    /// Bytes past this are from a write that failed.
    len: u64,
    /// Half of the space that was free, so that output without end does not fill a disk that others use.
    limit: u64,
}

impl Overflow {
    fn create() -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        // Some file systems report no size at all.
        let disk = rustix::fs::fstatvfs(&file).ok().filter(|disk| disk.f_blocks > 0);
        let limit = disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize) / 2);
        Ok(Self { file, len: 0, limit })
    }
}

impl Spool {
    /// On an error it holds none of `bytes`, and still all that came before them.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        let rest = match &mut self.rest {
            Some(rest) => rest,
            None if self.head.len() + bytes.len() <= IN_MEMORY => {
                self.head.extend(bytes);
                return Ok(());
            }
            None => self.rest.insert(Overflow::create()?),
        };
        let len = rest.len + bytes.len() as u64;
        if len > rest.limit {
            return Err(io::Error::other("it has taken half of the free space"));
        }
        rest.file.write_all_at(bytes, rest.len)?;
        rest.len = len;
        Ok(())
    }

    /// Gives all that it holds to `write`, a piece at a time.
    pub fn replay(self, mut write: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        write(&self.head)?;
        let Some(Overflow { file, len, .. }) = self.rest else { return Ok(()) };
        let mut buffer = vec![0; CHUNK as usize];
        for offset in (0..len).step_by(CHUNK as usize) {
            let piece = &mut buffer[..CHUNK.min(len - offset) as usize];
            file.read_exact_at(piece, offset)?;
            write(piece)?;
        }
        Ok(())
    }
}
