//! Reads a command's stdout and stderr.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::ioctl_fionread;

use super::process::Watcher;
use crate::job::Stream;

/// How much of the end of each stream a policy's rules see.
const TAIL: usize = 4096;
const CHUNK: usize = 64 << 10;

pub struct Pipes {
    /// Each stream's pipe, until that has ended.
    open: [Option<File>; 2],
    pub tails: [Vec<u8>; 2],
}

impl Pipes {
    pub fn of(child: &mut Child) -> Self {
        let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
        Self { open: pipes.map(|pipe| pipe.map(File::from)), tails: Default::default() }
    }

    /// Waits for output or for any of `others`, and passes on one read of each pipe that is ready.
    pub fn pump(&mut self, others: &[BorrowedFd<'_>], wait: Option<Duration>, watcher: &mut impl Watcher) {
        let pipes = self.open.iter().flatten().map(AsFd::as_fd);
        let mut fds: Vec<_> =
            pipes.chain(others.iter().copied()).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // An interrupted wait is treated as one with no output, since the caller loops.
        let _ = poll(&mut fds, wait.and_then(|wait| wait.try_into().ok()).as_ref());
        let mut events = fds.iter().map(PollFd::revents).collect::<Vec<_>>().into_iter();
        for &stream in Stream::STORED {
            if self.open[stream as usize].is_none() {
                continue;
            }
            match events.next() {
                Some(events) if events.contains(PollFlags::IN) => self.read(stream, CHUNK, watcher),
                Some(events) if !events.is_empty() => self.open[stream as usize] = None,
                _ => {}
            }
        }
    }

    /// Passes on output for as long as `span`.
    pub fn pump_for(&mut self, span: Duration, watcher: &mut impl Watcher) {
        let deadline = Instant::now() + span;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            self.pump(&[], Some(left), watcher);
        }
    }

    /// Passes on output until both pipes have ended, or until `deadline`. What is in a pipe by then is
    /// passed on too, however long a slow watcher has taken.
    pub fn finish(&mut self, deadline: Instant, watcher: &mut impl Watcher) {
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && self.is_any_open()
        {
            self.pump(&[], Some(left), watcher);
        }
        for &stream in Stream::STORED {
            let unread = self.open[stream as usize].as_ref().and_then(|pipe| ioctl_fionread(pipe).ok());
            if let Some(len @ 1..) = unread {
                self.read(stream, len as usize, watcher);
            }
        }
        if self.is_any_open() {
            // This closes a pipe that has ended since it was last polled.
            self.pump(&[], Some(Duration::ZERO), watcher);
        }
    }

    pub fn is_any_open(&self) -> bool {
        self.open.iter().any(Option::is_some)
    }

    /// The pipes that some process can still write to.
    pub fn into_open(self) -> Vec<(Stream, File)> {
        Stream::STORED.iter().zip(self.open).filter_map(|(stream, pipe)| Some((*stream, pipe?))).collect()
    }

    /// The pipe must be ready, or this blocks.
    fn read(&mut self, stream: Stream, most: usize, watcher: &mut impl Watcher) {
        let slot = &mut self.open[stream as usize];
        let Some(pipe) = slot else { return };
        let mut buffer = vec![0; most];
        match pipe.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => *slot = None,
            Ok(len) => {
                if !watcher.output(stream, &buffer[..len]) {
                    *slot = None;
                }
                let tail = &mut self.tails[stream as usize];
                tail.extend(&buffer[len.saturating_sub(TAIL)..len]);
                tail.drain(..tail.len().saturating_sub(TAIL));
            }
        }
    }
}
