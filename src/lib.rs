#![allow(dead_code, unused_imports)]
mod backoff;
mod outcome;
mod policy;
mod problem;
mod text;
mod time;
mod timer;

pub use backoff::{Backoff, BackoffBase, BackoffError, Backoffs};
pub use time::{Instant, Span, Timestamp};
pub use timer::{ExponentialTimer, Tick};
