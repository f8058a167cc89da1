//! Tells a running attempt to end.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{EventfdFlags, eventfd};

use crate::outcome::Outcome;

#[derive(Default)]
pub struct Stop(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    asked: Option<Outcome>,
    bell: Option<Arc<OwnedFd>>,
}

impl Stop {
    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The first outcome that is asked for stands.
    pub fn ask(&self, outcome: Outcome) {
        let mut inner = self.lock();
        inner.asked.get_or_insert(outcome);
        if let Some(bell) = &inner.bell {
            // It fails only when the count is about to overflow, and then it is ringing anyway.
            let _ = rustix::io::write(bell, &1_u64.to_ne_bytes());
        }
    }

    pub fn asked(&self) -> Option<Outcome> {
        self.lock().asked.clone()
    }

    /// A descriptor that any later [`ask`](Self::ask) makes readable.
    pub(super) fn bell(&self) -> io::Result<Arc<OwnedFd>> {
        let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        self.lock().bell = Some(Arc::clone(&bell));
        Ok(bell)
    }
}
