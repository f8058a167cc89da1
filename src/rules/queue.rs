//! A queue's settings.

use super::{Limits, Rate};
use crate::policy::keys;
use crate::problem::Problem;
use crate::time::Span;

keys! {
    pub struct Queue {
        pub concurrency: u32,
        pub rate: Rate,
        /// A queue with a higher priority gets free workers first.
        pub priority: i32,
        pub policy: String,
        pub timeout: Span,
        pub on_failure: String,
    }
}

impl Queue {
    pub fn limits(&self) -> Limits {
        Limits { concurrency: self.concurrency, rate: self.rate }
    }

    pub(super) fn check(&self) -> Result<(), Problem> {
        if self.timeout == Some(Span::ZERO) {
            return Err(Problem::invalid(
                "timeout",
                "a timeout of 0 would end every attempt at once; give more, or none",
            ));
        }
        self.limits().check().map(drop)
    }
}
