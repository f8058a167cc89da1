//! Measures a queue or a target against its `concurrency` and `rate`.

use crate::rules::{Limits, Rate};
use crate::time::{Instant, Span};

/// A start that is at most this late counts as on time, so that wake-up delays do not add up.
const SLACK: Span = Span::from_millis(1);
/// The last start is stored only for gaps this long. A shorter gap has passed by the time that a restart ends.
const WORTH_STORING: Span = Span::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Limit {
    Concurrency(u32),
    /// With the time of the next start.
    Rate(Rate, Instant),
}

#[derive(Debug, Default)]
pub struct Meter {
    pub limits: Limits,
    pub running: u32,
    pub last_start: Option<Instant>,
}

impl Meter {
    pub fn next_start(&self) -> Option<Instant> {
        Some(self.last_start? + self.limits.rate?.gap())
    }

    pub fn reached(&self, now: Instant) -> Option<Limit> {
        let concurrency = self.limits.concurrency.filter(|limit| self.running >= *limit).map(Limit::Concurrency);
        concurrency.or_else(|| Some(Limit::Rate(self.limits.rate?, self.next_start().filter(|next| now < *next)?)))
    }

    pub fn record_start(&mut self, now: Instant) {
        self.last_start = Some(self.next_start().filter(|next| now - *next <= SLACK).unwrap_or(now));
    }

    /// The last start, if a restart has to know of it.
    pub fn start_to_store(&self) -> Option<Instant> {
        self.last_start.filter(|_| self.limits.rate.is_some_and(|rate| rate.gap() >= WORTH_STORING))
    }
}
