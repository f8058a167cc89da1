//! The strategies that need no script.

use super::{Args, Backoff, BackoffBase, BackoffError};
use crate::text::words;

words! {
    /// A built-in strategy. Each gives its wait under the cap, and jitters that.
    pub enum Builtin as "backoff" {
        /// `sleep`. A list is walked, and its last value repeats.
        Fixed = "fixed",
        /// n × `sleep`.
        Linear = "linear",
        /// `args.base` (2) to the n × `sleep`.
        Exponential = "exponential",
        /// n to the `args.power` (4) × `sleep`.
        Polynomial = "polynomial",
        /// `fixed`, jittered.
        Jitter = "jitter",
        /// `linear`, jittered.
        LinearJitter = "linearjitter",
        /// `exponential`, jittered.
        ExponentialJitter = "exponentialjitter",
        /// `polynomial`, jittered.
        PolynomialJitter = "polynomialjitter",
        /// Uniform between `sleep` and 3 × the previous wait.
        Decorrelated = "decorrelated",
    }
}

impl Builtin {
    pub(crate) fn uses_jrc(self) -> bool {
        matches!(self, Self::Jitter | Self::LinearJitter | Self::ExponentialJitter | Self::PolynomialJitter)
    }

    pub(crate) fn walks_a_list(self) -> bool {
        matches!(self, Self::Fixed | Self::Jitter)
    }

    /// The one key of `args` that it reads, with its default.
    pub(crate) fn arg(self) -> Option<(&'static str, f64)> {
        match self {
            Self::Exponential | Self::ExponentialJitter => Some(("base", 2.0)),
            Self::Polynomial | Self::PolynomialJitter => Some(("power", 4.0)),
            _ => None,
        }
    }

    /// How many times `sleep` the wait after failure `n` is.
    pub(crate) fn factor(self, n: u32, args: &Args) -> f64 {
        let n = f64::from(n);
        let arg = self.arg().map_or(1.0, |(key, default)| args.get(key).and_then(|v| v.as_f64()).unwrap_or(default));
        let factor = match self {
            Self::Fixed | Self::Jitter | Self::Decorrelated => 1.0,
            Self::Linear | Self::LinearJitter => n,
            Self::Exponential | Self::ExponentialJitter => arg.powf(n),
            Self::Polynomial | Self::PolynomialJitter => n.powf(arg),
        };
        // The factor must be finite, since infinity times a sleep of zero is NaN.
        factor.min(f64::MAX)
    }
}

impl Backoff for Builtin {
    fn wait(&self, n: u32, this: &BackoffBase) -> Result<f64, BackoffError> {
        let sleeps = this.sleeps();
        let sleep = sleeps[(n as usize).clamp(1, sleeps.len()) - 1];
        let wait = this.min(match self {
            Self::Decorrelated => this.between(sleep, 3.0 * this.previous().max(sleep)),
            _ => (self.factor(n, this.args()) * sleep).min(f64::MAX),
        });
        Ok(if self.uses_jrc() { this.randomize(wait) } else { wait })
    }
}
