//! When to look for jobs that have outlived their retention.

use super::context::Context;
use crate::job::State;
use crate::time::{Instant, Span, Timestamp};

/// A round waits this long after a job has run out, so that it takes many.
const DELAY: Span = Span::from_secs(1);

#[derive(Default)]
pub struct Retention {
    next: Option<Instant>,
}

impl Retention {
    /// Notes that a job may outlive its retention at `at`.
    pub fn due_by(&mut self, at: Instant) {
        self.next = Some(self.next_wake().min(at + DELAY));
    }

    pub fn on_finished(&mut self, cx: &Context, state: State) {
        if let Some(keep) = cx.config.retention.of(state) {
            self.due_by(cx.now + keep);
        }
    }

    pub fn take_due(&mut self, now: Instant) -> bool {
        self.next.take_if(|at| *at <= now).is_some()
    }

    /// `next` is when the next job runs out, and `asked` the time that the round was given.
    pub fn on_pruned(&mut self, cx: &Context, asked: Timestamp, next: Option<Timestamp>) {
        match next {
            Some(next) if next <= asked => self.next = Some(cx.now),
            Some(next) => self.due_by(cx.scheduler.anchor().steady(next)),
            None => {}
        }
    }

    pub fn next_wake(&self) -> Instant {
        self.next.unwrap_or(Instant::NEVER)
    }
}
