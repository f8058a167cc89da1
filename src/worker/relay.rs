//! Keeps a reader on the pipes of an attempt's background processes, which would die of `SIGPIPE`
//! without one. The reader is a process, since they may outlive retryd.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::descriptors::with_own_limit;
use super::process::resolve;

/// Has `cat` copy `pipe` to `to`, until the last writer has closed it.
pub fn relay(pipe: &File, to: Stdio) -> io::Result<()> {
    let root = Path::new("/");
    let find = |search| resolve(OsStr::new("cat"), search, root);
    let own_path = std::env::var_os("PATH");
    let mut command = Command::new(find(None).or_else(|_| find(own_path.as_ref()))?);
    // Its own group keeps it from the signals of a terminal, which the writers may be ignoring.
    command.env_clear().current_dir(root).process_group(0).stdin(pipe.try_clone()?).stdout(to).stderr(Stdio::null());
    let mut child = with_own_limit(|| command.spawn())?;
    // Without this thread the relay still works, and only leaves a zombie.
    drop(in_background(move || drop(child.wait())));
    Ok(())
}

/// Throws away what comes through `pipe`. Where `cat` cannot be started, a thread does that for as
/// long as the daemon runs.
pub fn discard(mut pipe: File) -> io::Result<()> {
    relay(&pipe, Stdio::null()).or_else(|_| in_background(move || drop(io::copy(&mut pipe, &mut io::sink()))))
}

fn in_background(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name("relay".to_owned()).stack_size(64 << 10).spawn(work).map(drop)
}
