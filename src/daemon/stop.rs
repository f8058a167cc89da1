//! Signals, and the way from the first `SIGTERM` to the exit.

use signal_hook::consts::SIGHUP;

use super::server::Server;
use crate::text::count;
use crate::time::{Instant, Span};

/// Time for a command to be ended, `SIGKILL` included.
pub const ENDING: Span = Span::from_secs(10);
pub const STOPPING: &str = "the daemon is stopping";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    Running,
    /// Running attempts have until then to finish. Clients are still served.
    Draining(Instant),
    /// Running attempts are being ended. Any that outlast this are left to the next daemon.
    Ending(Instant),
    /// The last commit is under way.
    Closing,
}

impl Phase {
    pub fn next_wake(self) -> Instant {
        match self {
            Self::Draining(until) | Self::Ending(until) => until,
            Self::Running | Self::Closing => Instant::NEVER,
        }
    }
}

pub fn log_draining(running: usize, grace: Span) {
    if running > 0 {
        log::info!("stopping; waiting up to {grace} for {}, or for a second signal", count(running, "running attempt"));
    }
}

pub fn log_interrupting(running: usize) {
    if running > 0 {
        log::info!("interrupting {}", count(running, "attempt"));
    }
}

impl Server {
    pub fn on_signal(&mut self, signal: i32) {
        let now = self.clock.now();
        match self.phase {
            _ if signal == SIGHUP => self.reload(None),
            Phase::Running => {
                self.phase = Phase::Draining(now + self.config.grace);
                self.restall();
                self.notifier.stopping(self.config.grace + ENDING.times(2));
                log_draining(self.attempts.running(), self.config.grace);
            }
            Phase::Draining(_) => self.phase = Phase::Draining(now),
            Phase::Ending(_) | Phase::Closing => {}
        }
    }

    pub fn mind_stop(&mut self) {
        let now = self.clock.now();
        if matches!(self.phase, Phase::Draining(until) if until <= now) {
            log_interrupting(self.attempts.running());
            self.phase = Phase::Ending(now + ENDING);
            self.interrupt_all();
        }
        if matches!(self.phase, Phase::Draining(until) | Phase::Ending(until) if until <= now || self.attempts.running() == 0)
        {
            self.phase = Phase::Closing;
            self.absorb();
        }
    }

    pub fn has_stopped(&self) -> bool {
        self.phase == Phase::Closing && self.journal.is_idle()
    }

    pub fn shut_down(self, is_clean: bool) {
        let Self { journal, door, clients, leader, .. } = self;
        drop((door, clients));
        if is_clean && leader.is_none() {
            journal.close();
            log::info!("stopped");
        }
    }
}
