//! Starts a command with its own umask.
//!
//! `posix_spawn` has no attribute for that, and the threads of a process share one umask. So the thread
//! that starts the command takes a private copy first.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::Mode;
use rustix::process::umask;

use crate::job::Umask;

/// While this exists, what the calling thread starts has the umask. No other thread is affected.
pub struct ThreadUmask {
    previous: Mode,
}

impl ThreadUmask {
    /// Returns `None` where `unshare` is refused, as it is by Docker's default seccomp profile.
    pub fn set(mask: Umask) -> Option<Self> {
        // SAFETY: it takes no pointer, and `CLONE_FS` copies only the thread's root, directory and umask.
        let is_private = unsafe { libc::unshare(libc::CLONE_FS) } == 0;
        is_private.then(|| Self { previous: umask(Mode::from_raw_mode(mask.bits())) })
    }
}

impl Drop for ThreadUmask {
    fn drop(&mut self) {
        umask(self.previous);
    }
}

/// The umask that a command would inherit. Unlike `umask(2)`, this reads it without changing it.
pub fn inherited() -> Option<Umask> {
    let status = std::fs::read_to_string("/proc/thread-self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("Umask:"))?.parse().ok()
}

/// Has the child set the umask for itself. That takes a `fork`, which is far slower than `posix_spawn`.
pub fn set_in_child(command: &mut Command, mask: Umask) {
    let mode = Mode::from_raw_mode(mask.bits());
    let set = move || {
        umask(mode);
        Ok(())
    };
    // SAFETY: the closure makes one async-signal-safe system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(set) };
}
