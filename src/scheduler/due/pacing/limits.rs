//! All that limits one scope, and what is stored of it.

use super::counter::{Counter, Position};
use super::pacer::{Call, Pacer};
use super::quota::{Allowance, Announcement};
use super::{Learned, StoredPace};
use crate::status::LearnedFrom;
use crate::time::{Instant, Span};

/// A limit is kept for this long after the last call, and a mere refusal or quota for [`BRIEFLY`].
const KEPT_FOR: Span = Span::from_secs(86_400);
const BRIEFLY: Span = Span::from_secs(60);
/// A `Retry-After` holds other jobs than its own for at most this long.
const LONGEST_HOLD: Span = Span::from_secs(300);
/// A limit is stored again when it has changed by this factor, but no more often than [`STORED_EVERY`].
const CHANGE: f64 = 1.25;
const STORED_EVERY: Span = Span::from_secs(10);

#[derive(Debug, Clone, Default)]
pub struct Limits {
    pub pacer: Pacer,
    pub allowance: Option<Box<Allowance>>,
    pub counter: Counter,
    held_until: Instant,
    last_used: Instant,
    /// Whether the announced quota has ever run out. Until then it is not worth telling of.
    has_run_out: bool,
    stored: Option<StoredPace>,
    stored_at: Option<Instant>,
}

impl Limits {
    pub fn new(pacer: Pacer, counter: Counter, now: Instant) -> Self {
        Self { pacer, counter, last_used: now, ..Self::default() }
    }

    pub fn restored(stored: StoredPace, now: Instant) -> Self {
        let is_fresh = now < stored.at + KEPT_FOR && stored.from != LearnedFrom::Headers;
        Self {
            pacer: if is_fresh { Pacer::restored(&stored) } else { Pacer::default() },
            held_until: stored.held_until,
            last_used: stored.at.min(now),
            stored: Some(stored),
            ..Self::default()
        }
    }

    pub fn hold(&mut self, wait: Span, now: Instant) {
        self.held_until = self.held_until.max(now + wait.min(LONGEST_HOLD));
        self.pacer.held(self.held_until);
    }

    /// Ends the hold, and forgets what refusals have taught.
    pub fn release(&mut self) {
        self.pacer.lift();
        self.held_until = Instant::ZERO;
    }

    /// The earliest start of the next call that both the hold and the announced quota allow.
    pub fn wait_until(&self) -> Instant {
        self.held_until.max(self.allowance.as_ref().map_or(Instant::ZERO, |allowance| allowance.next()))
    }

    pub fn has_useful_quota(&self) -> bool {
        self.allowance.as_ref().is_some_and(|allowance| allowance.is_useful())
    }

    /// Counts a start. The pacer sees it only if it is given a `load`.
    pub fn started(&mut self, load: Option<u32>, now: Instant) -> (Position, Call) {
        if self.pacer.is_active() && now > self.last_used + KEPT_FOR {
            self.pacer.lift();
        }
        self.last_used = now;
        if let Some(allowance) = &mut self.allowance {
            allowance.started(now);
        }
        (self.counter.started(now), load.map(|load| self.pacer.started(load, now)).unwrap_or_default())
    }

    pub fn announced(&mut self, report: Announcement, running: u32) {
        let allowance = self.allowance.get_or_insert_with(|| Box::new(Allowance::new(report)));
        allowance.update(report, self.counter.count(), running);
        self.pacer.announced();
        self.has_run_out |= allowance.is_spent();
    }

    /// Drops a quota that is used up, if a call that began later was admitted and told of none.
    pub fn unannounced(&mut self, began: Instant) {
        self.allowance.take_if(|allowance| allowance.is_spent() && began >= allowance.reset());
    }

    pub fn learned(&self) -> Option<Learned> {
        let allowance = self.allowance.as_ref().filter(|allowance| self.has_run_out && allowance.is_useful());
        self.pacer.learned().or(allowance.map(|allowance| allowance.learned()))
    }

    pub fn stored(&self) -> Option<&StoredPace> {
        self.stored.as_ref()
    }

    /// Brings what is stored up to date, if that is worth a write. Returns whether it did.
    pub fn store(&mut self, now: Instant) -> bool {
        let held_until = Some(self.wait_until()).filter(|&until| until > now + BRIEFLY);
        let learned = self.learned().filter(|learned| learned.from == LearnedFrom::Headers || self.pacer.is_proven());
        let current = (learned.is_some() || held_until.is_some()).then(|| StoredPace {
            rate: learned.and_then(|learned| learned.rate),
            concurrency: learned.and_then(|learned| learned.concurrency),
            from: learned.map_or(LearnedFrom::Refusals, |learned| learned.from),
            window: self.pacer.window(),
            held_until: held_until.unwrap_or_default(),
            at: now,
        });
        let is_due = match (&self.stored, &current) {
            (Some(old), Some(new)) => {
                let size =
                    |pace: &StoredPace| pace.rate.or(pace.concurrency.map(f64::from)).unwrap_or(f64::MIN_POSITIVE);
                let has_changed = (size(old) / size(new)).ln().abs() > CHANGE.ln() || old.from != new.from;
                let age = now - old.at;
                (has_changed && age >= STORED_EVERY)
                    || age.times(4) > KEPT_FOR
                    || new.held_until > old.held_until.max(now) + BRIEFLY
            }
            (None, None) => false,
            _ => self.stored_at.is_none_or(|at| now - at >= STORED_EVERY),
        };
        if is_due {
            self.stored = current;
            self.stored_at = Some(now);
        }
        is_due
    }

    pub fn forgotten_at(&self) -> Instant {
        let kept_for = if self.pacer.is_proven() && self.pacer.is_active() { KEPT_FOR } else { BRIEFLY };
        let reset = self.allowance.as_ref().filter(|allowance| allowance.is_spent()).map(|allowance| allowance.reset());
        (self.last_used + kept_for).max(self.held_until).max(reset.unwrap_or_default())
    }
}
