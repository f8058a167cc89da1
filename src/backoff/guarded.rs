//! Keeps a program's own backoff from crashing or blocking the loop.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;

use super::{Backoff, BackoffBase, BackoffError};

const TIME_LIMIT: Duration = Duration::from_millis(250);

/// Runs each call on a thread of its own, so that a panic or a hang affects only that call.
pub struct Guarded {
    inner: Arc<dyn Backoff>,
    /// Calls that have not returned. While one hangs no other is made, so threads cannot pile up.
    unreturned: Arc<AtomicUsize>,
    time_limit: Duration,
}

struct Call(Arc<AtomicUsize>);

impl Drop for Call {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl Guarded {
    pub fn new(inner: impl Backoff + 'static) -> Self {
        Self { inner: Arc::new(inner), unreturned: Arc::default(), time_limit: TIME_LIMIT }
    }
}

impl Backoff for Guarded {
    fn wait(&self, n: u32, this: &BackoffBase) -> Result<f64, BackoffError> {
        let earlier = self.unreturned.fetch_add(1, Ordering::SeqCst);
        let call = Call(self.unreturned.clone());
        if earlier > 0 {
            return Err("an earlier call has still not returned".into());
        }
        let (answer, answered) = crossbeam_channel::bounded(1);
        let (inner, this) = (self.inner.clone(), this.clone());
        std::thread::Builder::new().name("backoff".into()).spawn(move || {
            let wait = {
                let _call = call;
                inner.wait(n, &this)
            };
            // The receiver is gone if the call has timed out.
            answer.send(wait).ok();
        })?;
        match answered.recv_timeout(self.time_limit) {
            Ok(wait) => wait,
            Err(RecvTimeoutError::Timeout) => Err(format!("it ran for more than {:?}", self.time_limit).into()),
            Err(RecvTimeoutError::Disconnected) => Err("it panicked".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::Span;

    #[test]
    fn a_panic_is_an_error_for_that_call_alone() {
        let mut guarded = Guarded::new(|n: u32, _: &BackoffBase| Ok(f64::from(6 / (n - 1))));
        // Printing the panic's backtrace can take longer than the usual limit.
        guarded.time_limit = Duration::from_secs(60);
        let base = BackoffBase::new(Span::ZERO);
        assert_eq!(guarded.wait(1, &base).unwrap_err().to_string(), "it panicked");
        assert_eq!(guarded.wait(3, &base).unwrap(), 3.0);
    }

    #[test]
    fn a_call_that_hangs_is_given_up_and_not_repeated() {
        let (_release, held) = crossbeam_channel::bounded::<f64>(0);
        let guarded = Guarded::new(move |_: u32, _: &BackoffBase| Ok(held.recv()?));
        let base = BackoffBase::new(Span::ZERO);
        assert!(guarded.wait(1, &base).unwrap_err().to_string().contains("ran for more"));
        assert!(guarded.wait(2, &base).unwrap_err().to_string().contains("earlier call"));
    }
}
