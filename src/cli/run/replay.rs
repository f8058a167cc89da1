//! Gives each attempt the same stdin.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::process::{ChildStdin, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::offer::Offer;
use crate::job::Bytes;

pub enum Replay {
    /// A terminal, or a device such as `/dev/null`.
    Shared,
    /// A file, and where in it we were started.
    Seek(File, u64),
    Spool(Arc<Spool>),
}

/// What has been read of a pipe so far. It is read only once an attempt reads it, and only as fast,
/// so a pipe that never ends holds nothing up.
pub struct Spool {
    /// The source, if it is a pipe, whose bytes can be copied without consuming them.
    fifo: Option<File>,
    /// This is `None` once the source has ended.
    source: Mutex<Option<Box<dyn Read + Send>>>,
    /// A temporary file with no name, which is made when the first byte comes.
    file: OnceLock<File>,
    len: AtomicU64,
    trouble: OnceLock<String>,
}

impl Spool {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if offset == self.len.load(Ordering::Acquire) {
            // An earlier attempt's feeder may hold this lock. The bytes that it reads then serve us too.
            let mut source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(reader) = source.as_mut().filter(|_| offset == self.len.load(Ordering::Acquire)) {
                match reader.read(buffer)? {
                    0 => *source = None,
                    len => {
                        let file = self
                            .file
                            .get()
                            .map_or_else(|| tempfile::tempfile().map(|file| self.file.get_or_init(|| file)), Ok)?;
                        file.write_all_at(&buffer[..len], offset)?;
                        self.len.fetch_add(len as u64, Ordering::Release);
                    }
                }
            }
        }
        let len = buffer.len().min((self.len.load(Ordering::Acquire) - offset) as usize);
        self.file.get().map_or(Ok(0), |file| file.read_at(&mut buffer[..len], offset))
    }

    /// Moves the bytes that an attempt has read of its offer from the source to the file.
    fn settle(&self, offer: &Offer) {
        offer.settle(|len| {
            if let Some(Err(error)) = (len > 0).then(|| self.read_at(&mut vec![0; len], 0)) {
                drop(self.trouble.set(error.to_string()));
            }
        });
    }

    fn feed(&self, mut pipe: ChildStdin, offer: &Offer) {
        let untouched = self.fifo.as_ref().filter(|_| self.len.load(Ordering::Acquire) == 0);
        let offered = untouched.and_then(|fifo| offer.make(fifo, &pipe)).map(|len| len as u64);
        self.settle(offer);
        if offered.is_some_and(|offered| offered == 0 || offered > self.len.load(Ordering::Acquire)) {
            return;
        }
        let mut buffer = vec![0; 64 << 10];
        let mut offset = offered.unwrap_or(0);
        loop {
            match self.read_at(&mut buffer, offset) {
                Ok(len) if len > 0 && pipe.write_all(&buffer[..len]).is_ok() => offset += len as u64,
                Ok(_) => return,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return drop(self.trouble.set(error.to_string())),
            }
        }
    }
}

/// Feeds stdin to one attempt. It must be dropped when the attempt has ended.
pub struct Feed(Arc<Spool>, Arc<Offer>);

impl Drop for Feed {
    fn drop(&mut self) {
        self.0.settle(&self.1);
    }
}

impl Replay {
    /// `given` is a template's own stdin.
    pub fn new(given: Option<&Bytes>) -> io::Result<Self> {
        let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let kind = stdin.metadata()?.file_type();
        let fifo = (given.is_none() && kind.is_fifo()).then(|| stdin.try_clone()).transpose()?;
        let source: Box<dyn Read + Send> = match given {
            Some(bytes) => Box::new(io::Cursor::new(bytes.0.clone())),
            None if kind.is_fifo() || kind.is_socket() => Box::new(stdin),
            None if kind.is_file() => return stdin.stream_position().map(|start| Self::Seek(stdin, start)),
            None => return Ok(Self::Shared),
        };
        Ok(Self::Spool(Arc::new(Spool {
            fifo,
            source: Mutex::new(Some(source)),
            file: OnceLock::new(),
            len: AtomicU64::new(0),
            trouble: OnceLock::new(),
        })))
    }

    /// The next attempt's stdin. If that is a pipe, it must be given to [`feed`](Self::feed).
    pub fn rewind(&self) -> io::Result<Stdio> {
        match self {
            Self::Shared => Ok(Stdio::inherit()),
            Self::Seek(file, start) => (&*file).seek(SeekFrom::Start(*start)).map(|_| Stdio::inherit()),
            Self::Spool(_) => Ok(Stdio::piped()),
        }
    }

    pub fn feed(&self, pipe: ChildStdin) -> Option<Feed> {
        let Self::Spool(spool) = self else { return None };
        let feed = Feed(Arc::clone(spool), Arc::default());
        let feeder = Arc::clone(spool);
        let offer = Arc::clone(&feed.1);
        if let Err(error) = std::thread::Builder::new().spawn(move || feeder.feed(pipe, &offer)) {
            drop(spool.trouble.set(error.to_string()));
        }
        Some(feed)
    }

    /// Fails if stdin could not be replayed, so that an attempt with partial input is not taken for a success.
    pub fn check(&self) -> io::Result<()> {
        match self {
            Self::Spool(spool) => spool.trouble.get().map_or(Ok(()), |cause| {
                Err(io::Error::other(format!("stdin was cut short, since it could not be kept: {cause}")))
            }),
            _ => Ok(()),
        }
    }
}
