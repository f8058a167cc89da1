//! Shows a command the start of our stdin without taking it out of the pipe.
//!
//! A command that reads nothing must leave stdin whole for whoever comes next, or a shell's
//! `while read` loop around `retryd run` would end after one turn.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::process::ChildStdin;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionread, retry_on_intr};
use rustix::pipe::{SpliceFlags, fcntl_getpipe_size, fcntl_setpipe_size, tee};

/// The command's pipe, and how many bytes were copied into it, until [`settle`](Self::settle) takes them.
#[derive(Default)]
pub struct Offer(Mutex<Option<(OwnedFd, usize)>>);

impl Offer {
    fn lock(&self) -> MutexGuard<'_, Option<(OwnedFd, usize)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Copies the first bytes of `source` to `pipe`, and waits until they are read or never will be.
    /// Returns how many they were, 0 if the command has gone first, and nothing if `source` has ended
    /// or cannot be copied from.
    pub fn make(&self, source: &File, pipe: &ChildStdin) -> Option<usize> {
        let size = fcntl_getpipe_size(pipe).ok()?;
        let own = pipe.as_fd().try_clone_to_owned().ok()?;
        // A pipe of one page is writable only when it is empty.
        let page = fcntl_setpipe_size(pipe, 1).ok()?;
        let offered = loop {
            let mut fds = [PollFd::new(source, PollFlags::IN), PollFd::new(pipe, PollFlags::empty())];
            let _ = poll(&mut fds, None);
            let mut offer = self.lock();
            match tee(source, pipe, page, SpliceFlags::NONBLOCK) {
                Err(Errno::AGAIN | Errno::INTR) if fds[1].revents().is_empty() => {}
                Err(Errno::AGAIN | Errno::INTR | Errno::PIPE) => break Some(0),
                Ok(0) | Err(_) => break None,
                Ok(len) => break Some(offer.insert((own, len)).1),
            }
        };
        if offered.is_some() {
            let _ = retry_on_intr(|| poll(&mut [PollFd::new(pipe, PollFlags::OUT)], None));
        }
        let _ = fcntl_setpipe_size(pipe, size);
        offered
    }

    /// Has `take` remove from the source as many bytes as the command has read. Only the first call
    /// does that, and others wait for it.
    pub fn settle(&self, take: impl FnOnce(usize)) {
        let mut offer = self.lock();
        if let Some((pipe, len)) = offer.take() {
            take(len.saturating_sub(ioctl_fionread(pipe).unwrap_or(0) as usize));
        }
    }
}
