//! When to try again, and when to give up.

mod compile;
mod output_pattern;
mod preview;
mod spec;

use std::sync::Arc;

use crate::backoff::{Backoff, BackoffBase};
use crate::outcome::{Outcome, Pattern};
use crate::text::{shorten, words};
use crate::time::{Instant, Span};
use crate::timer::ExponentialTimer;
use output_pattern::OutputPattern;

pub use compile::bad_regex;
pub use output_pattern::check_pattern_size;
pub use preview::{GivesUp, Preview};
pub(crate) use spec::keys;
pub use spec::{List, PolicySpec, RuleSpec};

words! {
    /// Why a job is final.
    #[non_exhaustive]
    pub enum Cause as "cause" {
        /// An attempt succeeded.
        Ok = "ok",
        /// Someone cancelled it.
        Cancelled = "cancelled",
        /// It used all its attempts.
        MaxAttempts = "max_attempts",
        /// It reached its horizon.
        MaxTotalWait = "max_total_wait",
        /// Its last outcome is in `stop_on`, or met a rule with `stop`.
        StopOn = "stop_on",
        /// Its last outcome is not one that is retried.
        NotRetried = "not_retried",
        /// Its target's gate held it through `max_outage`.
        MaxOutage = "max_outage",
        /// A job that it runs `after` did not succeed.
        After = "after",
        /// It was a schedule's run, and was still failing when the next fell due.
        Superseded = "superseded",
        /// What was stored of it has changed, or cannot be read.
        Damaged = "damaged",
    }
}

pub struct Policy {
    initial_interval: Span,
    max_interval: Span,
    initial_wait: Span,
    pub max_total_wait: Option<Span>,
    pub max_attempts: Option<u32>,
    /// With none, the timer's own doubling gives the waits.
    strategy: Option<Strategy>,
    stop_on: Vec<Pattern>,
    retry_on: Option<Vec<Pattern>>,
    rules: Vec<Rule>,
}

struct Strategy {
    name: String,
    backoff: Arc<dyn Backoff>,
    base: BackoffBase,
}

struct Rule {
    outcomes: Option<Vec<Pattern>>,
    output: Option<OutputPattern>,
    stop: bool,
    sleep: Option<Span>,
    count: bool,
}

/// A failed attempt, with everything that a policy needs to judge it.
pub struct Failure<'a> {
    pub outcome: &'a Outcome,
    /// The end of the attempt's output.
    pub output: &'a [u8],
    /// Attempts that were spent before this one.
    pub spent: u32,
    /// When the job's timer was created.
    pub born: Instant,
    pub started: Instant,
    pub ended: Instant,
    /// The wait before this attempt.
    pub previous: Span,
    /// A uniform draw from 0 to 1.
    pub jitter_sample: f64,
    /// The least wait, as the target or the worker asked for it.
    pub retry_after: Option<Span>,
    /// With `false`, the worker asks that the failure spend no attempt.
    pub count: bool,
    /// Whether the reply shows that the failure will pass, although its outcome is not retried by default.
    pub transient: bool,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    GiveUp(Cause),
    Retry(Retry),
}

#[derive(Debug, PartialEq)]
pub struct Retry {
    pub at: Instant,
    /// Whether the failure spends an attempt.
    pub counted: bool,
    /// Why a custom backoff failed, so that doubling was used instead.
    pub note: Option<String>,
}

fn any(patterns: &[Pattern], outcome: &Outcome) -> bool {
    patterns.iter().any(|pattern| pattern.matches(outcome))
}

impl Policy {
    pub fn timer(&self, born: Instant) -> ExponentialTimer {
        let max_total_wait = self.max_total_wait.unwrap_or(Span::FOREVER);
        ExponentialTimer::new(born, self.initial_interval, self.max_interval, self.initial_wait, max_total_wait)
    }

    /// Whether any rule looks at an attempt's output.
    pub fn reads_output(&self) -> bool {
        self.rules.iter().any(|rule| rule.output.is_some())
    }

    /// Whether this outcome is retried while attempts are left, whatever the attempt's output.
    pub fn always_retries(&self, outcome: &Outcome) -> bool {
        let mut rules = self.rules.iter().filter(|rule| rule.outcomes.as_ref().is_none_or(|it| any(it, outcome)));
        let is_listed = self.retry_on.as_ref().map_or(outcome.is_retried_by_default(), |it| any(it, outcome));
        !any(&self.stop_on, outcome)
            && !rules.clone().any(|rule| rule.stop)
            && (is_listed || rules.any(|rule| rule.output.is_none()))
    }

    pub fn judge(&self, failure: &Failure<'_>) -> Verdict {
        let outcome = failure.outcome;
        let rule = self.rules.iter().find(|rule| {
            rule.outcomes.as_ref().is_none_or(|patterns| any(patterns, outcome))
                && rule
                    .output
                    .as_ref()
                    .is_none_or(|pattern| pattern.regex().is_ok_and(|it| it.is_match(failure.output)))
        });
        if any(&self.stop_on, outcome) || rule.is_some_and(|rule| rule.stop) {
            return Verdict::GiveUp(Cause::StopOn);
        }
        let by_default = failure.transient || outcome.is_retried_by_default();
        let retried = rule.is_some()
            || matches!(outcome, Outcome::Lost | Outcome::Interrupted)
            || self.retry_on.as_ref().map_or(by_default, |patterns| any(patterns, outcome));
        if !retried {
            return Verdict::GiveUp(Cause::NotRetried);
        }
        let interrupted = *outcome == Outcome::Interrupted;
        let counted = !interrupted && failure.count && rule.is_none_or(|rule| rule.count);
        let n = failure.spent.saturating_add(1);
        // A limit of 1 means at most once, so there even a failure that is not counted is the last.
        if self.max_attempts.is_some_and(|limit| limit == 1 || (counted && n >= limit)) {
            return Verdict::GiveUp(Cause::MaxAttempts);
        }
        let (at, note) = match rule.and_then(|rule| rule.sleep) {
            Some(sleep) => (failure.ended + sleep, None),
            None if interrupted => (failure.ended, None),
            // A worker that postpones a task sets the whole wait itself.
            None if !failure.count && failure.retry_after.is_some() => (failure.ended, None),
            None => self.next_try(failure),
        };
        let at = failure.retry_after.map_or(at, |least| at.max(failure.ended + least));
        Verdict::Retry(Retry { at, counted, note })
    }

    fn next_try(&self, failure: &Failure<'_>) -> (Instant, Option<String>) {
        // The wait is computed from the count, so that a reloaded policy continues at the same step.
        let mut timer = self.timer(failure.born);
        timer.skip(failure.spent);
        let doubled = failure.started + timer.interval().min(Span::LONGEST);
        let Some(Strategy { name, backoff, base }) = &self.strategy else {
            return (doubled, None);
        };
        let elapsed = failure.ended - failure.born;
        let this = base.clone().with_failure(failure.outcome.clone(), failure.previous, elapsed, failure.jitter_sample);
        let cause = match backoff.wait(failure.spent.saturating_add(1), &this) {
            Ok(secs) if secs.is_finite() && secs >= 0.0 => return (failure.ended + Span::from_secs_f64(secs), None),
            Ok(secs) => format!("it returned {secs}"),
            Err(error) => error.to_string(),
        };
        (doubled, Some(format!("backoff '{name}' gave way to doubling: {}", shorten(&cause, 200))))
    }
}

#[cfg(test)]
mod tests;
