//! Finds and ends the processes of one attempt, and no others.
//!
//! A process is the attempt's if it has the attempt's mark in its environment, if it is in the
//! attempt's process group, or if its parent is the attempt's. A pid alone proves nothing, so each
//! is held with its start time, and signalled through a pidfd that was checked against that.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::time::{Duration, Instant};

use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, kill_process_group, pidfd_open, pidfd_send_signal, waitpid,
};
use serde::{Deserialize, Serialize};

use super::Trouble;
use crate::job::Mark;

pub const MARK_VARIABLE: &str = "RETRYD_MARK";
/// From `SIGTERM` to `SIGKILL`.
const PATIENCE: Duration = Duration::from_secs(5);
const KERNEL_THREAD: u64 = 0x0020_0000;

/// One process, for as long as the machine is up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Leader {
    pid: i32,
    /// In clock ticks since boot.
    started: u64,
}

impl Leader {
    pub fn of(pid: u32) -> Option<Self> {
        stat(pid as i32).ok().map(|stat| stat.id)
    }
}

struct Stat {
    id: Leader,
    parent: i32,
    group: i32,
    is_dead: bool,
    is_kernel: bool,
}

fn stat(pid: i32) -> io::Result<Stat> {
    let mut buffer = [0; 1024];
    let len = io::Read::read(&mut fs::File::open(format!("/proc/{pid}/stat"))?, &mut buffer)?;
    // The program's name comes first, in brackets, and can hold anything.
    let rest = buffer[..len].rsplit(|byte| *byte == b')').next().unwrap_or_default();
    let fields: Vec<&str> = std::str::from_utf8(rest).unwrap_or_default().split_whitespace().collect();
    let number = |i: usize| fields.get(i).and_then(|field| field.parse::<i64>().ok()).ok_or(io::ErrorKind::NotFound);
    Ok(Stat {
        id: Leader { pid, started: number(19)? as u64 },
        parent: number(1)? as i32,
        group: number(2)? as i32,
        // A process whose first thread has ended shows as a zombie while the others run.
        is_dead: matches!(fields[0], "Z" | "X") && number(17)? <= 1,
        is_kernel: number(6)? as u64 & KERNEL_THREAD != 0,
    })
}

/// A process that has gone, or is not ours to read, is no error. A shortage of descriptors is.
fn unless_gone<T>(read: io::Result<T>) -> io::Result<Option<T>> {
    match read {
        Err(error) if Trouble::is_shortage(&error) => Err(error),
        read => Ok(read.ok()),
    }
}

pub struct Tree {
    mark: String,
    leader: Option<Leader>,
    /// Set while the group's leader is our own child and has not been reaped, since its number
    /// can then be nobody else's.
    own_group: Option<Pid>,
    /// A process stays the attempt's when the parent that proved it has gone.
    proven: BTreeSet<Leader>,
}

struct Scan {
    living: Vec<Leader>,
    /// False if a process was caught between a fork, an exec and an exit.
    settled: bool,
}

impl Tree {
    pub fn new(mark: Mark, leader: Option<Leader>, own_group: Option<Pid>) -> Self {
        Self { mark: mark.to_string(), leader, own_group, proven: leader.into_iter().collect() }
    }

    /// Returns once none of the attempt's processes is left. `pause` must wait about that long.
    pub fn end(&mut self, mut pause: impl FnMut(Duration)) {
        let began = Instant::now();
        let (mut asked, mut doubts, mut wait, mut warned) = (false, 0, Duration::from_micros(500), false);
        loop {
            match self.scan() {
                Ok(Scan { living, settled }) if living.is_empty() && (settled || doubts == 3) => break,
                Ok(Scan { living, .. }) if living.is_empty() => doubts += 1,
                Ok(Scan { living, .. }) if began.elapsed() >= PATIENCE => self.signal(&living, &[Signal::KILL]),
                // Only once: what a process starts in order to clean up must be let be.
                Ok(Scan { living, .. }) if !std::mem::replace(&mut asked, true) => {
                    self.signal(&living, &[Signal::TERM, Signal::CONT])
                }
                Ok(_) | Err(_) => {}
            }
            if began.elapsed() > PATIENCE * 3 && !std::mem::replace(&mut warned, true) {
                log::warn!(
                    "an attempt has processes that cannot be ended; its job waits for them ({MARK_VARIABLE}={})",
                    self.mark
                );
            }
            let until_kill = PATIENCE.checked_sub(began.elapsed());
            pause(until_kill.map_or(wait, |left| left.min(wait)));
            wait = (wait * 2).min(Duration::from_millis(if warned { 1000 } else { 50 }));
        }
        // Whatever forked and exited faster than any scan could see it.
        let _ = self.own_group.map(|group| kill_process_group(group, Signal::KILL));
    }

    fn signal(&self, living: &[Leader], signals: &[Signal]) {
        // A signal to the group also reaches what was forked since the scan.
        if let Some(group) = self.own_group {
            let _ = signals.iter().try_for_each(|signal| kill_process_group(group, *signal));
        }
        for process in living {
            let Some(Ok(handle)) = Pid::from_raw(process.pid).map(|pid| pidfd_open(pid, PidfdFlags::empty())) else {
                continue;
            };
            if stat(process.pid)
                .is_ok_and(|now| now.id == *process && Some(now.group) != self.own_group.map(Pid::as_raw_pid))
            {
                let _ = signals.iter().try_for_each(|signal| pidfd_send_signal(&handle, *signal));
            }
        }
    }

    fn scan(&mut self) -> io::Result<Scan> {
        let (mut others, mut ours, mut settled) = (Vec::new(), Vec::new(), true);
        let (own_pid, oldest) = (std::process::id() as i32, self.leader.map_or(0, |leader| leader.started));
        let pids: Vec<i32> =
            fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        for pid in pids.into_iter().filter(|pid| *pid != own_pid) {
            match unless_gone(stat(pid))? {
                None => settled = false,
                Some(process) if process.is_kernel || process.id.started < oldest => {}
                Some(process) if self.proven.contains(&process.id) => ours.push(process),
                // Our other children are other attempts, unless we are a container's init and adopt orphans.
                Some(process) if process.parent == own_pid && own_pid != 1 && self.leader.is_some() => {}
                Some(process) => match unless_gone(fs::read(format!("/proc/{pid}/environ")))? {
                    Some(environment) if self.is_marked(&environment) => ours.push(process),
                    environment => {
                        settled &= !process.is_dead && environment.is_none_or(|environment| !environment.is_empty());
                        others.push(process);
                    }
                },
            }
        }
        // A group's number is not given out again while any process is in it.
        let stored_group =
            self.leader.map(|leader| leader.pid).filter(|group| ours.iter().any(|process| process.group == *group));
        let group = self.own_group.map(Pid::as_raw_pid).or(stored_group);
        ours.extend(others.extract_if(.., |process| Some(process.group) == group));
        let mut next = 0;
        while let Some(parent) = ours.get(next).map(|process| process.id) {
            ours.extend(
                others.extract_if(.., |process| process.parent == parent.pid && process.id.started >= parent.started),
            );
            next += 1;
        }
        // Nobody else will reap the orphans that we have adopted.
        for process in ours.iter().filter(|process| process.is_dead && process.parent == own_pid) {
            if self.leader.is_some_and(|leader| leader != process.id) {
                let _ = Pid::from_raw(process.id.pid).map(|pid| waitpid(Some(pid), WaitOptions::NOHANG));
            }
        }
        self.proven = ours.iter().map(|process| process.id).collect();
        Ok(Scan { living: ours.iter().filter(|process| !process.is_dead).map(|process| process.id).collect(), settled })
    }

    /// `retryd run` inside a job adds its own mark to the job's, so the variable is a list.
    fn is_marked(&self, environment: &[u8]) -> bool {
        let values = environment
            .split(|byte| *byte == 0)
            .filter_map(|entry| entry.strip_prefix(MARK_VARIABLE.as_bytes())?.strip_prefix(b"="));
        values.flat_map(|marks| marks.split(|byte| *byte == b',')).any(|mark| mark == self.mark.as_bytes())
    }
}
