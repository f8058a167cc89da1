//! How other threads reach the daemon's loop.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::Receiver;
use mio::{Registry, Token};

struct Shared {
    waker: mio::Waker,
    /// Set from a wake-up until the loop next looks at its inboxes, so that needless wake-ups are skipped.
    is_woken: AtomicBool,
}

#[derive(Clone)]
pub struct Waker(Arc<Shared>);

impl Waker {
    pub fn new(registry: &Registry, token: Token) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared { waker: mio::Waker::new(registry, token)?, is_woken: false.into() })))
    }

    /// The loop calls this before it empties the inboxes.
    pub fn reset(&self) {
        self.0.is_woken.store(false, Ordering::SeqCst);
    }

    pub fn inbox<M>(&self) -> Inbox<M> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Inbox { receiver, sender: Sender { sender, waker: self.clone() } }
    }
}

pub struct Inbox<M> {
    receiver: Receiver<M>,
    sender: Sender<M>,
}

impl<M> Inbox<M> {
    pub fn sender(&self) -> Sender<M> {
        self.sender.clone()
    }

    /// What has come so far. Whatever comes meanwhile wakes the loop again.
    pub fn take(&self) -> Vec<M> {
        self.receiver.try_iter().take(self.receiver.len()).collect()
    }
}

pub struct Sender<M> {
    sender: crossbeam_channel::Sender<M>,
    waker: Waker,
}

impl<M> Clone for Sender<M> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), waker: self.waker.clone() }
    }
}

impl<M: Send + 'static> Sender<M> {
    pub fn send(&self, message: M) {
        // A failure means that the inbox is gone, so there is no loop to wake.
        if self.sender.send(message).is_ok() && !self.waker.0.is_woken.swap(true, Ordering::SeqCst) {
            drop(self.waker.0.waker.wake());
        }
    }

    /// Runs `work` on a thread of its own, and sends what it gives. If the thread cannot start or panics,
    /// this sends what `failed` makes of the cause instead.
    pub fn spawn(
        &self,
        work: impl FnOnce() -> M + Send + 'static,
        failed: impl Fn(String) -> M + Clone + Send + 'static,
    ) {
        let sender = self.clone();
        let panicked = failed.clone();
        let spawned = std::thread::Builder::new().name("background".to_owned()).spawn(move || {
            let done = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            sender.send(done.unwrap_or_else(|_| panicked("retryd panicked, which is a bug".to_owned())));
        });
        if let Err(error) = spawned {
            self.send(failed(format!("the daemon cannot start a thread ({error}); try again")));
        }
    }
}
