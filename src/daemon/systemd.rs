//! Tells systemd how the daemon is, if systemd has asked to be told.

use sd_notify::NotifyState;

use crate::job::Kind;
use crate::scheduler::Scheduler;
use crate::time::{Instant, Span};

/// The status line changes no more often than this.
const STATUS_PAUSE: Span = Span::from_secs(1);

pub struct Notifier {
    is_wanted: bool,
    /// Half of the watchdog's period.
    beat: Span,
    next_beat: Instant,
    shown: String,
    next_status: Instant,
    is_stale: bool,
}

pub fn status(scheduler: &Scheduler, given_up: u64, now: Instant) -> String {
    let running = Kind::ALL.iter().map(|kind| u64::from(scheduler.busy(*kind))).sum();
    let trouble = scheduler.trouble(now).map(|trouble| format!("; {trouble}")).unwrap_or_default();
    format!(
        "{} waiting, {running} running, {given_up} failed or expired{trouble}",
        scheduler.unfinished().saturating_sub(running)
    )
}

impl Notifier {
    pub fn new(now: Instant) -> Self {
        let beat = sd_notify::watchdog_enabled().map_or(Span::FOREVER, |period| (period / 2).into());
        Self {
            is_wanted: std::env::var_os("NOTIFY_SOCKET").is_some(),
            beat,
            next_beat: now + beat,
            shown: String::new(),
            next_status: now,
            is_stale: false,
        }
    }

    /// For a loop that is not the process's main one.
    pub fn silent() -> Self {
        Self { is_wanted: false, ..Self::new(Instant::ZERO) }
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
    pub fn mind(&mut self, now: Instant, status: impl FnOnce() -> String) {
        if !self.is_wanted {
            return;
        }
        if self.next_beat <= now {
            self.next_beat = now + self.beat;
            self.notify(&[NotifyState::Watchdog]);
        }
        let status = status();
        self.is_stale = self.shown != status;
        if self.is_stale && self.next_status <= now {
            self.notify(&[NotifyState::Status(&status)]);
            (self.shown, self.next_status, self.is_stale) = (status, now + STATUS_PAUSE, false);
        }
    }

    pub fn next_wake(&self) -> Instant {
        match (self.is_wanted, self.is_stale) {
            (false, _) => Instant::NEVER,
            (true, false) => self.next_beat,
            (true, true) => self.next_beat.min(self.next_status),
        }
    }
}
