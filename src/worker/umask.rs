//! Starts a command with its own umask.
//!
//! `posix_spawn` has no attribute for that, and the threads of a process share one umask. So the thread
//! that starts the command takes a private copy first.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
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

/// A shell that sets the umask, and is then replaced by `program`. The program's arguments can be added.
pub fn through_shell(mask: Umask, program: &Path, env: &BTreeMap<OsString, OsString>) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("umask {mask} && exec \"$@\""), "sh"]);
    // A shell may drop a variable whose name it could not use itself, so `env` sets those again.
    let dropped: Vec<_> = env.iter().filter(|(name, _)| !is_shell_name(name)).collect();
    if !dropped.is_empty() {
        command.args(["/usr/bin/env", "--"]);
        for (name, value) in dropped {
            command.arg([name.as_os_str(), value].join(OsStr::new("=")));
        }
    }
    command.arg(program);
    command
}

fn is_shell_name(name: &OsStr) -> bool {
    let bytes = name.as_encoded_bytes();
    bytes.first().is_some_and(|first| !first.is_ascii_digit())
        && bytes.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}
