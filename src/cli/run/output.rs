//! Decides where an attempt's output goes. A program that reads our stdout gets only the last attempt's.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, Stat, fstat, stat};
use rustix::io::Errno;

use super::spool::Spool;
use crate::cli::print;
use crate::job::Stream;
use crate::worker::relay;

/// Whether holding stdout back would gain nothing: a person reads it, nobody does, or the output of earlier
/// attempts would reach the same file through stderr.
pub fn is_live_by_default() -> bool {
    let Ok(stdout) = fstat(io::stdout()) else { return true };
    let is_null = |null: Stat| {
        FileType::from_raw_mode(stdout.st_mode) == FileType::CharacterDevice && stdout.st_rdev == null.st_rdev
    };
    io::stdout().is_terminal()
        || stat("/dev/null").is_ok_and(is_null)
        || fstat(io::stderr()).is_ok_and(|stderr| (stderr.st_dev, stderr.st_ino) == (stdout.st_dev, stdout.st_ino))
}

/// Whether stdout is a pipe or a socket that nobody reads any more.
pub fn has_lost_its_reader() -> bool {
    let stdout = io::stdout();
    let mut fds = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut fds, Some(&Timespec::default())).is_ok_and(|broken| broken > 0)
}

/// Where one attempt's stdout goes.
pub enum Stdout {
    /// It is written to our stdout as it comes.
    Live,
    /// It is held in the spool, until it is known whether another attempt follows.
    Held(Spool),
    /// It is written to our stdout, since the spool was full. No attempt may follow, or the reader would get both.
    Overflowed,
    /// It is discarded, since writing to our stdout has failed. No attempt may follow.
    Failed(io::Error),
}

impl Stdout {
    /// Returns whether it can take more.
    pub fn write(&mut self, bytes: &[u8]) -> bool {
        if let Self::Held(spool) = self {
            if has_lost_its_reader() {
                *self = Self::Failed(ErrorKind::BrokenPipe.into());
            } else if let Err(error) = spool.push(bytes) {
                print::note(&format!(
                    "cannot hold more of stdout in {}: {error}; it is passed on from here, so this attempt is the last",
                    std::env::temp_dir().display()
                ));
                self.stop_holding(Self::Overflowed);
            }
        }
        if matches!(self, Self::Live | Self::Overflowed)
            && let Err(error) = write_all(io::stdout(), bytes)
        {
            *self = Self::Failed(error);
        }
        !matches!(self, Self::Failed(_))
    }

    /// Drops what is held.
    pub fn discard(&mut self) {
        if let Self::Held(spool) = self {
            *spool = Spool::default();
        }
    }

    pub fn allows_retry(&self) -> bool {
        matches!(self, Self::Live | Self::Held(_))
    }

    /// Ends the last attempt. An error means that the reader has not got all of it.
    pub fn deliver(mut self) -> io::Result<()> {
        self.stop_holding(Self::Live);
        match self {
            Self::Failed(error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Ends an attempt that another follows: what is held goes to stderr, and ends with a newline.
    pub fn divert(self) {
        let Self::Held(spool) = self else { return };
        let mut last = b'\n';
        let written = spool.replay(|bytes| {
            last = bytes.last().copied().unwrap_or(last);
            write_all(io::stderr(), bytes)
        });
        if written.is_ok() && last != b'\n' {
            write_stderr(b"\n");
        }
    }

    fn stop_holding(&mut self, next: Self) {
        if let Self::Held(spool) = self
            && let Err(error) = std::mem::take(spool).replay(|bytes| write_all(io::stdout(), bytes))
        {
            *self = Self::Failed(error);
        }
        if let Self::Held(_) = self {
            *self = next;
        }
    }
}

/// Returns whether stderr still has a reader. Any other error has nowhere to be reported.
pub fn write_stderr(bytes: &[u8]) -> bool {
    !write_all(io::stderr(), bytes).is_err_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

/// Passes on what background processes print from now on, also once `run` has exited.
pub fn pass_on(pipes: Vec<(Stream, File)>, is_last: bool) {
    for (stream, pipe) in pipes {
        let to = if is_last && stream == Stream::Stdout { io::stdout().into() } else { io::stderr().into() };
        if let Err(error) = relay(&pipe, to) {
            print::complain(&format!("cannot start cat to pass on the {stream} of a background process: {error}"));
        }
    }
}

/// Writes with no buffer, and waits where another program has made the descriptor non-blocking.
fn write_all(to: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&to, bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(len) => bytes = &bytes[len..],
            Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&to, PollFlags::OUT)], None)),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
