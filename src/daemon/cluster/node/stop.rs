//! A node's signals, and its way out of the cluster.

use signal_hook::consts::SIGHUP;

use super::Node;
use crate::daemon::cluster::courier::Order;
use crate::daemon::stop::{self, ENDING, Phase};

impl Node {
    pub(super) fn on_signal(&mut self, signal: i32) {
        let now = self.clock.now();
        match self.phase {
            _ if signal == SIGHUP => self.reload(None, true),
            Phase::Running => {
                self.phase = Phase::Draining(now + self.config.grace);
                self.notifier.stopping(self.config.grace + ENDING.times(2));
                self.courier.order(Order::HandOver);
                stop::log_draining(self.agent.running(), self.config.grace);
            }
            Phase::Draining(_) => self.phase = Phase::Draining(now),
            Phase::Ending(_) | Phase::Closing => {}
        }
    }

    /// From then on it reads no request, and only sees those through that it has taken.
    pub(super) fn is_leaving(&self) -> bool {
        self.phase == Phase::Closing || (matches!(self.phase, Phase::Ending(_)) && self.agent.is_idle())
    }

    pub(super) fn mind_stop(&mut self) {
        let now = self.clock.now();
        if matches!(self.phase, Phase::Draining(until) if until <= now || self.agent.running() == 0) {
            stop::log_interrupting(self.agent.running());
            self.phase = Phase::Ending(now + ENDING);
            self.front.outbox.extend(self.agent.interrupt_all());
        }
        let is_on_its_own = self.agent.is_idle() && (self.front.is_away() || self.seat.is_none());
        if matches!(self.phase, Phase::Ending(until) if until <= now || is_on_its_own) {
            self.phase = Phase::Closing;
        }
    }
}
