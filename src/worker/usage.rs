//! Measures a command's processor time and peak memory.
//!
//! The kernel gives both when the command exits. But a child starts out in its parent's memory, so the kernel's peak
//! is never less than retryd's own. A smaller peak can only be read from /proc while the command runs.

use std::fs;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::stat::stat;
use crate::time::Span;

/// The pause between two samples doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The most processes that one sample reads.
const MAX_SAMPLED: usize = 64;
/// The kernel counts pages in batches, so two readings of one peak can differ by about this much.
const COUNTING_ERROR: u64 = 2 << 20;

/// The most that a process has had in memory since its `exec`, in bytes.
fn peak_of(pid: i32) -> Option<u64> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let size = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"))?;
    size.parse::<u64>().ok()?.checked_mul(1024)
}

/// Our own peak only rises, so /proc is read again only for a figure that is above the last reading.
fn is_above_own_peak(peak: u64) -> bool {
    static LAST_READING: AtomicU64 = AtomicU64::new(0);
    let is_above = |own| peak > own + COUNTING_ERROR;
    let read = || peak_of(std::process::id() as i32).inspect(|own| LAST_READING.store(*own, Ordering::Relaxed));
    is_above(LAST_READING.load(Ordering::Relaxed)) && read().is_some_and(is_above)
}

/// The usage of a child that has exited, with that of the processes that it has waited for. This does not reap it.
fn usage_at_exit(pid: Pid) -> Option<libc::rusage> {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: both structs are plain numbers, for which zero is valid, and they outlive the call that fills them.
    // Only the system call has the fifth argument, which libc's `waitid` leaves out.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let mut usage: libc::rusage = std::mem::zeroed();
        let result =
            libc::syscall(libc::SYS_waitid, libc::P_PID, pid.as_raw_pid(), &raw mut info, options, &raw mut usage);
        (result == 0 && info.si_pid() != 0).then_some(usage)
    }
}

#[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit machines")]
fn span(time: libc::timeval) -> Span {
    Span::from_secs(time.tv_sec.into()) + Span::from_micros(time.tv_usec.into())
}

/// Follows one command, which must be our own child and not yet reaped.
pub struct Meter {
    pid: Pid,
    sampled_peak: Option<u64>,
    pause: Duration,
    next_sample: Instant,
}

impl Meter {
    pub fn new(pid: Pid) -> Self {
        Self { pid, sampled_peak: None, pause: FIRST_PAUSE, next_sample: Instant::now() + FIRST_PAUSE }
    }

    /// Takes a sample if one is due, and returns the time until the next.
    pub fn sample(&mut self) -> Duration {
        if self.next_sample <= Instant::now() {
            // `posix_spawn` can return while the child is still in our memory.
            let has_begun = |pid: &i32| self.sampled_peak.is_some() || stat(*pid).is_ok_and(|it| it.has_own_program);
            let mut pids = Vec::from_iter(Some(self.pid.as_raw_pid()).filter(has_begun));
            for _ in 0..MAX_SAMPLED {
                let Some(pid) = pids.pop() else { break };
                self.sampled_peak = self.sampled_peak.max(peak_of(pid));
                let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
                pids.extend(children.split_whitespace().filter_map(|child| child.parse::<i32>().ok()));
            }
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
            self.next_sample = Instant::now() + self.pause;
        }
        self.next_sample.saturating_duration_since(Instant::now())
    }

    /// The processor time, and the peak of the largest process, of a command that has exited.
    pub fn finish(self) -> (Option<Span>, Option<u64>) {
        let Some(usage) = usage_at_exit(self.pid) else { return (None, self.sampled_peak) };
        let peak = u64::try_from(usage.ru_maxrss).ok().map(|kib| kib * 1024).filter(|peak| is_above_own_peak(*peak));
        (Some(span(usage.ru_utime) + span(usage.ru_stime)), peak.max(self.sampled_peak))
    }
}
