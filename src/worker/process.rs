//! Runs a command once: starts it, reads its output, and leaves nothing of a failure running.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Access, access};
use rustix::process::{Pid, PidfdFlags, WaitId, WaitIdOptions, pidfd_open, waitid};

use super::tree::{Leader, Tree};
use super::{Stop, Trouble};
use crate::job::{Bytes, Mark, Report, Stream};
use crate::outcome::Outcome;
use crate::text::shorten;
use crate::time::Span;

/// How much of the end of each stream a policy's rules see.
const TAIL: usize = 4096;
/// How long output may trail a command that has succeeded, as that of a `tee` does.
const TRAILING: Duration = Duration::from_millis(100);
/// How many pipes are kept open for background children, which would die of a closed one.
const MAX_DRAINED: usize = 128;
const NO_INTERPRETER: &str = "its interpreter is missing; check its #! line, also for a Windows line end";

pub struct Launch<'a> {
    pub argv: &'a [Bytes],
    pub cwd: &'a Path,
    /// The whole environment. It must hold the mark.
    pub env: BTreeMap<OsString, OsString>,
    pub mark: Mark,
    pub stdin: Stdio,
    /// Without this, the command writes to our own stdout and stderr.
    pub capture: bool,
    /// A command that shares a terminal with us must share our process group too.
    pub own_group: bool,
    pub timeout: Option<Span>,
}

pub trait Watcher {
    fn spawned(&mut self, child: &mut Child, leader: Option<Leader>);
    /// With `false`, nobody reads that stream any more, and the command's pipe is closed.
    fn output(&mut self, stream: Stream, bytes: &[u8]) -> bool;
}

pub fn run_process(launch: Launch<'_>, stop: &Stop, watcher: &mut impl Watcher) -> Result<Report, Trouble> {
    let bell = stop.bell()?;
    if let Some(outcome) = stop.asked() {
        return Ok(Report::new(outcome));
    }
    let (mark, own_group, timeout) = (launch.mark, launch.own_group, launch.timeout);
    let mut child = match spawn(launch) {
        Ok(child) => child,
        Err((_, error)) if Trouble::is_shortage(&error) => return Err(error.into()),
        Err((what, error)) => {
            return Ok(Report::saying(Outcome::Spawn, format!("{}: {}", shorten(&what, 200), explain(&error))));
        }
    };
    // The monotonic clock, so that time spent suspended does not count.
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout.into()));
    let (pid, leader) = (Pid::from_child(&child), Leader::of(child.id()));
    watcher.spawned(&mut child, leader);
    let handle = pidfd_open(pid, PidfdFlags::empty()).ok();
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let mut output = Output { pipes: pipes.map(|pipe| pipe.map(File::from)), tails: Default::default(), watcher };
    let outcome = loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        // With no descriptor to spare for the exit, look for it now and then.
        let wait = left.into_iter().chain(handle.is_none().then_some(Duration::from_millis(20))).min();
        output.pump(&handle.iter().map(AsFd::as_fd).chain([bell.as_fd()]).collect::<Vec<_>>(), wait);
        if let Some(outcome) =
            exit(pid).or_else(|| stop.asked()).or((left == Some(Duration::ZERO)).then_some(Outcome::Timeout))
        {
            break outcome;
        }
    };
    if outcome != Outcome::Ok {
        Tree::new(mark, leader, own_group.then_some(pid)).end(|pause| output.pump_for(pause, false));
    }
    output.pump_for(TRAILING, true);
    drop(child.wait());
    output.pipes.iter_mut().filter_map(Option::take).for_each(drain);
    let message = match outcome {
        Outcome::Timeout => timeout.map(|timeout| format!("it was ended after {timeout}")),
        Outcome::Exit(_) | Outcome::Signal(_) => output.tails.iter().rev().find_map(|tail| last_line(tail)),
        _ => None,
    };
    Ok(Report { message, tail: output.tails.join(&b'\n'), ..Report::new(outcome) })
}

/// On failure, also gives what could not be used.
fn spawn(launch: Launch<'_>) -> Result<Child, (String, io::Error)> {
    let name = launch.argv.first().map(Bytes::as_os_str).unwrap_or_default();
    // Under `sudo -u`, we may be in a directory that we could not enter.
    let moves = launch.cwd != Path::new(".");
    let blame = |error: io::Error| match access(launch.cwd.join("."), Access::EXEC_OK) {
        Err(cause) if moves && !Trouble::is_shortage(&error) => {
            (format!("cannot enter {}", launch.cwd.display()), cause.into())
        }
        _ => (format!("cannot run {}", name.display()), error),
    };
    // Given a bare name, `Command` would fork instead of using `posix_spawn`, and be far slower.
    let program = resolve(name, launch.env.get(OsStr::new("PATH")), launch.cwd).map_err(blame)?;
    let mut command = Command::new(&program);
    command
        .arg0(name)
        .args(launch.argv.iter().skip(1).map(Bytes::as_os_str))
        .env_clear()
        .envs(launch.env)
        .stdin(launch.stdin);
    if moves {
        command.current_dir(launch.cwd);
    }
    if launch.capture {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
    }
    if launch.own_group {
        command.process_group(0);
    }
    super::descriptors::with_own_limit(|| command.spawn()).map_err(|error| match error.kind() {
        ErrorKind::NotFound if program.is_file() => blame(io::Error::other(NO_INTERPRETER)),
        _ => blame(error),
    })
}

fn resolve(name: &OsStr, search: Option<&OsString>, cwd: &Path) -> io::Result<PathBuf> {
    if name.as_encoded_bytes().contains(&b'/') {
        return Ok(cwd.join(name));
    }
    let folders = std::env::split_paths(search.map_or(OsStr::new(super::command::STANDARD_PATH), OsString::as_os_str));
    let mut missing = io::Error::other(match name.as_encoded_bytes().contains(&b' ') {
        true => "no such program in the job's PATH; give each argument on its own, or use --shell",
        false => "no such program in the job's PATH",
    });
    for path in folders.map(|folder| cwd.join(folder).join(name)).filter(|path| path.is_file()) {
        match access(&path, Access::EXEC_OK) {
            Ok(()) => return Ok(path),
            Err(error) => missing = error.into(),
        }
    }
    Err(missing)
}

fn explain(error: &io::Error) -> String {
    let text = error.to_string();
    let text = text.split(" (os error").next().unwrap_or_default();
    match error.raw_os_error() {
        Some(libc::ENOEXEC) => format!("{text}; a script needs a first line such as #!/bin/sh"),
        _ => text.to_owned(),
    }
}

/// How the child ended. It is not reaped, so that its pid and group stay ours.
fn exit(pid: Pid) -> Option<Outcome> {
    let status =
        waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).ok()??;
    match status.exit_status() {
        Some(0) => Some(Outcome::Ok),
        Some(code) => Some(Outcome::Exit(code as u8)),
        None => status.terminating_signal().map(|signal| Outcome::Signal(signal as u8)),
    }
}

fn last_line(tail: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(tail);
    let line = text
        .rsplit(['\n', '\r'])
        .map(|line| anstream::adapter::strip_str(line).to_string())
        .find(|line| !line.trim().is_empty())?;
    Some(shorten(line.trim(), 200).into_owned())
}

fn drain(mut pipe: File) {
    static DRAINED: AtomicUsize = AtomicUsize::new(0);
    let has_room = DRAINED.fetch_add(1, Ordering::Relaxed) < MAX_DRAINED;
    let drain = move || {
        drop(io::copy(&mut pipe, &mut io::sink()));
        DRAINED.fetch_sub(1, Ordering::Relaxed);
    };
    if !has_room || std::thread::Builder::new().name("drain".to_owned()).stack_size(64 << 10).spawn(drain).is_err() {
        DRAINED.fetch_sub(1, Ordering::Relaxed);
    }
}

struct Output<'a, W> {
    /// By stream, until it ends.
    pipes: [Option<File>; 2],
    tails: [Vec<u8>; 2],
    watcher: &'a mut W,
}

impl<W: Watcher> Output<'_, W> {
    /// Waits for output or for any of `others`, and passes on one read of each pipe that is ready.
    fn pump(&mut self, others: &[BorrowedFd<'_>], wait: Option<Duration>) {
        let pipes = self.pipes.iter().flatten().map(AsFd::as_fd);
        let mut fds: Vec<_> =
            pipes.chain(others.iter().copied()).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // An interrupted wait looks like an idle one, and the caller comes again.
        let _ = poll(&mut fds, wait.and_then(|wait| wait.try_into().ok()).as_ref());
        let mut events = fds.iter().map(PollFd::revents).collect::<Vec<_>>().into_iter();
        for (stream, slot) in Stream::ALL.iter().zip(&mut self.pipes) {
            let Some((pipe, events)) = slot.as_mut().and_then(|pipe| Some((pipe, events.next()?))) else { continue };
            if !events.contains(PollFlags::IN) {
                slot.take_if(|_| !events.is_empty());
                continue;
            }
            let mut buffer = vec![0; 64 << 10];
            match pipe.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => *slot = None,
                Ok(len) => {
                    if !self.watcher.output(*stream, &buffer[..len]) {
                        *slot = None;
                    }
                    let tail = &mut self.tails[*stream as usize];
                    tail.extend(&buffer[len.saturating_sub(TAIL)..len]);
                    tail.drain(..tail.len().saturating_sub(TAIL));
                }
            }
        }
    }

    fn pump_for(&mut self, span: Duration, or_until_ended: bool) {
        let began = Instant::now();
        let mut left = Some(span);
        while left.is_some() && !(or_until_ended && self.pipes.iter().all(Option::is_none)) {
            self.pump(&[], left);
            left = span.checked_sub(began.elapsed());
        }
    }
}
