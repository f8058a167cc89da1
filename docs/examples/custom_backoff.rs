//! The `retryd` command, with one more backoff: `fibonacci`.
//!
//! ```sh
//! cargo run --example custom_backoff -- policy show --backoff fibonacci --sleep 2s
//! cargo run --example custom_backoff -- serve
//! ```
//!
//! Any client of that daemon can then name it, and so can the policies of its config.

use std::process::ExitCode;

use retryd::{Backoff, BackoffBase, BackoffError, Backoffs};

/// Waits 1, 1, 2, 3, 5, 8… times the policy's `sleep`.
struct Fibonacci;

impl Backoff for Fibonacci {
    fn wait(&self, n: u32, this: &BackoffBase) -> Result<f64, BackoffError> {
        // By the 100th, even a microsecond has grown past the longest wait that retryd allows.
        let (factor, _) = (1..n.min(100)).fold((1.0, 1.0), |(a, b), _| (b, a + b));
        // `max_interval` holds only for a backoff that calls `min`.
        Ok(this.min(factor * this.sleep()))
    }
}

fn main() -> ExitCode {
    retryd::main(Backoffs::new().with("fibonacci", Fibonacci))
}
