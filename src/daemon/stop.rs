//! The way from the first `SIGTERM` to the exit.

use crate::text::count;
use crate::time::{Instant, Span};
use crate::worker::Executor;

/// Time for a command to be ended, `SIGKILL` included.
pub const ENDING: Span = Span::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    Running,
    /// Running attempts have until then to finish. Clients are still served.
    Draining(Instant),
    /// Running attempts are being ended. Any that outlast this are left to the next daemon.
    Ending(Instant),
    /// No request is read, and the link finishes those that have begun.
    Leaving(Instant),
}

impl Phase {
    /// A second signal ends the grace.
    pub fn on_signal(&mut self, executor: &mut Executor, grace: Span, now: Instant) {
        match self {
            Self::Running => {
                executor.begin_stop();
                if executor.running() > 0 {
                    let attempts = count(executor.running(), "running attempt");
                    log::info!("stopping; waiting up to {grace} for {attempts}, or for a second signal");
                }
                *self = Self::Draining(now + grace);
            }
            Self::Draining(until) => *until = now,
            Self::Ending(_) | Self::Leaving(_) => {}
        }
    }

    pub fn advance(&mut self, executor: &mut Executor, now: Instant) {
        if matches!(*self, Self::Draining(until) if until <= now || executor.running() == 0) {
            if executor.running() > 0 {
                log::info!("interrupting {}", count(executor.running(), "attempt"));
            }
            executor.interrupt_all();
            *self = Self::Ending(now + ENDING);
        }
        if let Self::Ending(until) = *self
            && (until <= now || executor.is_idle())
        {
            *self = Self::Leaving(until);
        }
    }

    pub fn next_wake(self, now: Instant) -> Instant {
        match self {
            Self::Draining(until) | Self::Ending(until) => until,
            Self::Leaving(until) if now < until => until,
            Self::Running | Self::Leaving(_) => Instant::NEVER,
        }
    }
}
