//! The daemon's end of the store: what is yet to be sent, and how far it has been committed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::Sender;
use mio::Waker;

use super::server::Server;
use crate::job::Kind;
use crate::scheduler::Change;
use crate::store::{Batch, Db, Op, Outcome, Seq, Store, StoreError};
use crate::worker::{Done, Work};

/// Something for the loop to do, once another thread is ready for it.
pub type Then = Box<dyn FnOnce(&mut Server) + Send>;

#[allow(clippy::large_enum_variant, reason = "many are results, and a box for each would cost more")]
pub enum Message {
    Store(Outcome<Answer>),
    Done(Done),
    Then(Then),
}

/// Reaches the loop from any thread.
pub struct Mailbox<M = Message> {
    pub sender: Sender<M>,
    pub bell: Arc<Bell>,
}

pub struct Bell {
    pub waker: Waker,
    /// Set from a ring until the loop next looks at its messages. Further rings would be wasted.
    pub has_rung: AtomicBool,
}

impl<M> Clone for Mailbox<M> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), bell: Arc::clone(&self.bell) }
    }
}

impl<M> Mailbox<M> {
    pub fn send(&self, message: M) {
        // If the loop has ended, nobody is left to tell.
        if self.sender.send(message).is_ok() && !self.bell.has_rung.swap(true, Ordering::SeqCst) {
            drop(self.bell.waker.wake());
        }
    }
}

/// What a question leads to, after its commit.
pub enum Answer {
    Nothing,
    Then(Then),
    /// This goes from the store's thread straight to the pool.
    Work(Box<Work>),
}

pub struct Journal {
    store: Store<Answer>,
    ops: Vec<Op<Answer>>,
    sent: Seq,
    pub committed: Seq,
    epoch: u64,
}

impl Journal {
    pub fn start(db: Db, mailbox: Mailbox, commands: Sender<Work>, calls: Sender<Work>) -> std::io::Result<Self> {
        let store = Store::start(db, move |mut outcome| {
            if let Outcome::Committed { answers, .. } = &mut outcome {
                for answer in answers.extract_if(.., |answer| !matches!(answer, Answer::Then(_))) {
                    if let Answer::Work(work) = answer {
                        drop(if work.start.kind == Kind::Http { &calls } else { &commands }.send(*work));
                    }
                }
            }
            mailbox.send(Message::Store(outcome));
        })?;
        Ok(Self { store, ops: Vec::new(), sent: Seq::default(), committed: Seq::default(), epoch: 0 })
    }

    pub fn write(&mut self, change: Change) {
        self.ops.push(Op::Write(change));
    }

    pub fn ask(&mut self, ask: impl FnOnce(&mut Db) -> Result<Answer, StoreError> + Send + 'static) {
        self.ops.push(Op::Ask(Box::new(ask)));
    }

    /// Runs `ask` on the store's thread, and `then` on the loop's after the commit.
    pub fn ask_then<T: Send + 'static>(
        &mut self,
        ask: impl FnOnce(&mut Db) -> Result<T, StoreError> + Send + 'static,
        then: impl FnOnce(&mut Server, T) + Send + 'static,
    ) {
        self.ask(|db| ask(db).map(|answer| Answer::Then(Box::new(|server| then(server, answer)))));
    }

    /// Stores something that is not the scheduler's.
    pub fn note(&mut self, write: impl FnOnce(&mut Db) -> Result<(), StoreError> + Send + 'static) {
        self.ask(|db| write(db).map(|()| Answer::Nothing));
    }

    /// The commit after which all that has been written so far is on disk.
    pub fn barrier(&self) -> Seq {
        Seq(self.sent.0 + u64::from(!self.ops.is_empty()))
    }

    pub fn is_idle(&self) -> bool {
        self.committed == self.barrier()
    }

    pub fn flush(&mut self) {
        if !self.ops.is_empty() {
            self.sent = self.barrier();
            let next = Vec::with_capacity(self.ops.len().min(256));
            let ops = std::mem::replace(&mut self.ops, next);
            self.store.send(Batch { seq: self.sent, epoch: self.epoch, ops });
        }
    }

    /// Gives up on all that has not been committed, as the store has.
    pub fn drop_pending(&mut self) {
        self.ops.clear();
        (self.epoch, self.sent) = (self.epoch + 1, self.committed);
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn close(mut self) {
        self.flush();
        self.store.close();
    }
}
