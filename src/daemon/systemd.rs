//! Tells systemd how the daemon is, if systemd has asked to be told.

use sd_notify::NotifyState;

use crate::job::Kind;
use crate::scheduler::Scheduler;
use crate::time::{Instant, Span};

/// The status line changes no more often than this.
const STATUS_PAUSE: Span = Span::from_secs(1);

/// Unfinished, running and given-up jobs, and any trouble.
type Figures = (u64, u64, u64, Option<String>);

pub struct Notifier {
    is_wanted: bool,
    /// Half of the watchdog's period.
    beat: Span,
    next_beat: Instant,
    shown: Option<Figures>,
    next_status: Instant,
    is_stale: bool,
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        log::debug!("cannot notify systemd: {error}");
    }
}

impl Notifier {
    pub fn new(now: Instant) -> Self {
        let beat = sd_notify::watchdog_enabled().map_or(Span::FOREVER, |period| (period / 2).into());
        Self {
            is_wanted: std::env::var_os("NOTIFY_SOCKET").is_some(),
            beat,
            next_beat: now + beat,
            shown: None,
            next_status: now,
            is_stale: false,
        }
    }

    pub fn ready(&self) {
        notify(&[NotifyState::Ready]);
    }

    pub fn reloading(&self) {
        notify(&[NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect::<Vec<_>>());
    }

    /// The unit's own timeout may be shorter than the grace that the config gives.
    pub fn stopping(&self, within: Span) {
        notify(&[NotifyState::Stopping, NotifyState::Custom(&format!("EXTEND_TIMEOUT_USEC={}", within.as_micros()))]);
    }

    /// Called from the loop itself, so that the watchdog notices a loop that is stuck.
    pub fn mind(&mut self, scheduler: &Scheduler, given_up: u64, now: Instant) {
        if !self.is_wanted {
            return;
        }
        if self.next_beat <= now {
            self.next_beat = now + self.beat;
            notify(&[NotifyState::Watchdog]);
        }
        let running = Kind::ALL.iter().map(|kind| u64::from(scheduler.busy(*kind))).sum();
        let figures = (scheduler.unfinished(), running, given_up, scheduler.trouble(now));
        self.is_stale = self.shown.as_ref() != Some(&figures);
        if self.is_stale && self.next_status <= now {
            let trouble = figures.3.as_ref().map(|trouble| format!("; {trouble}")).unwrap_or_default();
            notify(&[NotifyState::Status(&format!(
                "{} waiting, {running} running, {given_up} failed or expired{trouble}",
                figures.0.saturating_sub(running)
            ))]);
            (self.shown, self.next_status, self.is_stale) = (Some(figures), now + STATUS_PAUSE, false);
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
