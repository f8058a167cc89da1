//! Wakes the loop at an instant, or when the wall clock is set.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

use crate::time::Instant;

/// A timerfd is ten times as punctual as `mio`'s own timeout, and counts time spent suspended.
pub struct Alarm {
    steady: OwnedFd,
    wall: OwnedFd,
    set_for: Instant,
}

fn set(timer: &OwnedFd, flags: TimerfdTimerFlags, micros: i64) -> io::Result<()> {
    let it_value = Timespec { tv_sec: micros / 1_000_000, tv_nsec: micros % 1_000_000 * 1000 };
    timerfd_settime(
        timer,
        flags | TimerfdTimerFlags::ABSTIME,
        &Itimerspec { it_interval: Timespec::default(), it_value },
    )?;
    Ok(())
}

impl Alarm {
    pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        let timer = |clock| {
            let timer = timerfd_create(clock, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
            registry.register(&mut SourceFd(&timer.as_raw_fd()), token, Interest::READABLE).map(|()| timer)
        };
        let alarm = Self {
            steady: timer(TimerfdClockId::Boottime)?,
            wall: timer(TimerfdClockId::Realtime)?,
            set_for: Instant::NEVER,
        };
        set(&alarm.wall, TimerfdTimerFlags::CANCEL_ON_SET, i64::MAX / 1000)?;
        Ok(alarm)
    }

    /// Both instants are on `CLOCK_BOOTTIME`. While the daemon is busy, an alarm that is too early costs less than moving it would.
    pub fn set(&mut self, at: Instant, is_idle: bool, now: Instant) -> io::Result<()> {
        if at < self.set_for || (at > self.set_for && (is_idle || self.set_for <= now)) {
            // Zero disarms.
            set(
                &self.steady,
                TimerfdTimerFlags::empty(),
                if at == Instant::NEVER { 0 } else { at.as_micros().max(1) },
            )?;
            self.set_for = at;
        }
        Ok(())
    }

    /// Makes ready for the next step of the wall clock.
    pub fn rearm(&self) {
        // After a step of the wall clock this returns an error. That is ignored, since the clock detects the step.
        let _ = rustix::io::read(&self.wall, &mut [0; 8]);
    }
}
