//! Lets the daemon hold more connections than its limit on descriptors, without raising that limit
//! for the commands that inherit it.

use std::os::fd::OwnedFd;
use std::sync::{PoisonError, RwLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Locked for writing while the limit is raised, and for reading while a command is started.
static LIMIT: RwLock<()> = RwLock::new(());

pub(super) fn with_own_limit<T>(spawn: impl FnOnce() -> T) -> T {
    let _held = LIMIT.read().unwrap_or_else(PoisonError::into_inner);
    spawn()
}

/// Moves a descriptor above the soft limit, where it takes no room from attempts. The limit only
/// bars new descriptors, so it is raised for just that moment.
pub fn move_above_limit(fd: &OwnedFd) -> Option<OwnedFd> {
    let _held = LIMIT.write().unwrap_or_else(PoisonError::into_inner);
    let limit = getrlimit(Resource::Nofile);
    let floor = i32::try_from(limit.current?).ok()?;
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).ok()?;
    let moved = rustix::io::fcntl_dupfd_cloexec(fd, floor);
    setrlimit(Resource::Nofile, limit).ok().and(moved.ok())
}
