//! Strategies that give the wait after a failure. They follow pypyr's.

mod builtin;
mod guarded;
mod registry;
mod script;

use std::sync::Arc;

use crate::outcome::Outcome;
use crate::time::Span;

pub use builtin::Builtin;
pub use registry::{Backoffs, Catalog};

/// A policy's `args`.
pub type Args = serde_json::Map<String, serde_json::Value>;

/// Why a backoff could not give a wait. The text ends up on the job.
pub type BackoffError = Box<dyn std::error::Error + Send + Sync>;

/// A strategy that gives the wait after a failure.
///
/// A closure of the same shape is one too:
///
/// ```
/// use retryd::{Backoff, BackoffBase, BackoffError, Span};
///
/// let squares = |n: u32, this: &BackoffBase| -> Result<f64, BackoffError> {
///     Ok(this.min(f64::from(n * n) * this.sleep()))
/// };
/// let base = BackoffBase::new(Span::from_secs(2)).with_max_sleep(Span::from_secs(10));
/// assert_eq!(squares.wait(2, &base).unwrap(), 8.0);
/// assert_eq!(squares.wait(3, &base).unwrap(), 10.0);
/// ```
pub trait Backoff: Send + Sync {
    /// The seconds to wait after failure number `n`, counted from 1.
    ///
    /// After an error, or a result that is negative or not finite, the timer's doubling is used instead.
    fn wait(&self, n: u32, this: &BackoffBase) -> Result<f64, BackoffError>;
}

impl<F> Backoff for F
where
    F: Fn(u32, &BackoffBase) -> Result<f64, BackoffError> + Send + Sync,
{
    fn wait(&self, n: u32, this: &BackoffBase) -> Result<f64, BackoffError> {
        self(n, this)
    }
}

/// The inputs of a backoff: its policy's settings, and the current failure. Times are in seconds.
#[derive(Debug, Clone)]
pub struct BackoffBase {
    /// Never empty.
    sleeps: Arc<[f64]>,
    max_sleep: Option<f64>,
    jrc: f64,
    args: Arc<Args>,
    outcome: Outcome,
    previous: f64,
    elapsed: f64,
    jitter_sample: f64,
}

impl BackoffBase {
    /// Settings with this `sleep`, no cap, a `jrc` of 0 and no `args`.
    pub fn new(sleep: Span) -> Self {
        Self::walking(sleep.as_secs_f64(), [])
    }

    pub(crate) fn walking(first: f64, rest: impl IntoIterator<Item = f64>) -> Self {
        Self {
            sleeps: std::iter::once(first).chain(rest).collect(),
            max_sleep: None,
            jrc: 0.0,
            args: Arc::default(),
            outcome: Outcome::Exit(1),
            previous: 0.0,
            elapsed: 0.0,
            jitter_sample: 1.0,
        }
    }

    /// Sets the cap.
    pub fn with_max_sleep(self, max_sleep: Span) -> Self {
        Self { max_sleep: (max_sleep != Span::FOREVER).then(|| max_sleep.as_secs_f64()), ..self }
    }

    /// Sets the jitter range coefficient.
    pub fn with_jrc(self, jrc: f64) -> Self {
        Self { jrc, ..self }
    }

    /// Sets the `args`.
    pub fn with_args(self, args: Args) -> Self {
        Self { args: Arc::new(args), ..self }
    }

    /// Sets the failure at hand. `jitter_sample`, from 0 to 1, is where [`randomize`](Self::randomize)
    /// lands in its range.
    pub fn with_failure(self, outcome: Outcome, previous: Span, elapsed: Span, jitter_sample: f64) -> Self {
        Self { outcome, previous: previous.as_secs_f64(), elapsed: elapsed.as_secs_f64(), jitter_sample, ..self }
    }

    /// The policy's `sleep`, or the first of a list.
    pub fn sleep(&self) -> f64 {
        self.sleeps[0]
    }

    /// Every value of the policy's `sleep`: at least one.
    pub fn sleeps(&self) -> &[f64] {
        &self.sleeps
    }

    /// The cap, if there is one. Only [`min`](Self::min) applies it.
    pub fn max_sleep(&self) -> Option<f64> {
        self.max_sleep
    }

    /// The jitter range coefficient.
    pub fn jrc(&self) -> f64 {
        self.jrc
    }

    /// The policy's `args`.
    pub fn args(&self) -> &Args {
        &self.args
    }

    /// How the attempt ended.
    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    /// The wait before this attempt, or 0 after the first.
    pub fn previous(&self) -> f64 {
        self.previous
    }

    /// The time since the job's timer was created.
    pub fn elapsed(&self) -> f64 {
        self.elapsed
    }

    /// `secs`, held under the cap.
    pub fn min(&self, secs: f64) -> f64 {
        match self.max_sleep {
            Some(cap) if secs > cap => cap,
            _ => secs,
        }
    }

    /// A uniform value between `jrc` × `secs` and `secs`. One draw serves all calls for a failure.
    pub fn randomize(&self, secs: f64) -> f64 {
        let secs = if secs > Span::LONGEST.as_secs_f64() { Span::LONGEST.as_secs_f64() } else { secs };
        self.between(self.jrc * secs, secs)
    }

    fn between(&self, a: f64, b: f64) -> f64 {
        let (low, high) = if a < b { (a, b) } else { (b, a) };
        low + (high.min(f64::MAX) - low) * self.jitter_sample
    }
}
