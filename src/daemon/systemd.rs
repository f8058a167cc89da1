//! Tells systemd how the daemon is, if systemd has asked to be told.

use sd_notify::NotifyState;

use crate::time::{Instant, Span};

/// The status line changes no more often than this.
const STATUS_PAUSE: Span = Span::from_secs(1);

pub struct Notifier {
    is_wanted: bool,
    /// Half of the watchdog's period.
    ping_period: Span,
    next_ping: Instant,
    shown: String,
    next_status: Instant,
    is_stale: bool,
}

impl Notifier {
    pub fn new(now: Instant) -> Self {
        let ping_period = sd_notify::watchdog_enabled().map_or(Span::FOREVER, |period| (period / 2).into());
        Self {
            is_wanted: std::env::var_os("NOTIFY_SOCKET").is_some(),
            ping_period,
            next_ping: now + ping_period,
            shown: String::new(),
            next_status: now,
            is_stale: false,
        }
    }

    fn notify(&self, states: &[NotifyState<'_>]) {
        if let Some(Err(error)) = self.is_wanted.then(|| sd_notify::notify(states)) {
            log::debug!("cannot notify systemd: {error}");
        }
    }

    pub fn ready(&self) {
        self.notify(&[NotifyState::Ready]);
    }

    pub fn reloading(&self) {
        self.notify(&[NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect::<Vec<_>>());
    }

    /// The unit's own timeout may be shorter than the grace that the config gives.
    pub fn stopping(&self, within: Span) {
        self.notify(&[
            NotifyState::Stopping,
            NotifyState::Custom(&format!("EXTEND_TIMEOUT_USEC={}", within.as_micros())),
        ]);
    }

    /// Called from the loop itself, so that the watchdog notices a loop that is stuck.
    pub fn poll(&mut self, now: Instant, status: impl FnOnce() -> String) {
        if !self.is_wanted {
            return;
        }
        if self.next_ping <= now {
            self.next_ping = now + self.ping_period;
            self.notify(&[NotifyState::Watchdog]);
        }
        let status = status();
        self.is_stale = self.shown != status;
        if self.is_stale && self.next_status <= now {
            self.notify(&[NotifyState::Status(&status)]);
            self.shown = status;
            self.next_status = now + STATUS_PAUSE;
            self.is_stale = false;
        }
    }

    pub fn next_wake(&self) -> Instant {
        match (self.is_wanted, self.is_stale) {
            (false, _) => Instant::NEVER,
            (true, false) => self.next_ping,
            (true, true) => self.next_ping.min(self.next_status),
        }
    }
}
