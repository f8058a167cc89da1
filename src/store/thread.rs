//! The store's thread. Whatever arrives during one commit forms the next, so many changes share a sync.

use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use super::api::{Batch, StoreEvent};
use super::db::{Db, Result, StoreError};
use super::execute::commit;

const LINGER: Duration = Duration::from_micros(150);

pub struct Store {
    batches: Sender<Batch>,
    thread: JoinHandle<()>,
}

impl Store {
    /// `tell` runs on the store's thread. After an error nobody can tell what is stored, and the thread ends.
    pub fn start(db: Db, tell: impl Fn(Result<StoreEvent>) + Send + 'static) -> std::io::Result<Self> {
        let (batches, inbox) = crossbeam_channel::unbounded();
        let thread = std::thread::Builder::new().name("store".to_owned()).spawn(move || {
            let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| serve(db, &inbox, &tell)));
            if let Err(error) = served.unwrap_or_else(|_| Err(StoreError::Other("its thread panicked".to_owned()))) {
                tell(Err(error));
            }
        })?;
        Ok(Self { batches, thread })
    }

    pub fn send(&self, batch: Batch) {
        // If the thread has ended, it has said why.
        drop(self.batches.send(batch));
    }

    /// Commits what was sent, and closes the database.
    pub fn close(self) {
        drop(self.batches);
        drop(self.thread.join());
    }
}

fn serve(mut db: Db, inbox: &Receiver<Batch>, tell: &impl Fn(Result<StoreEvent>)) -> Result<()> {
    let mut epoch = 0;
    // With PostgreSQL, the threads that carry a commit's replies need the processor more.
    let linger = if let super::sql::Sql::Lite(_) = db.sql { LINGER } else { Duration::ZERO };
    let mut lingers = false;
    while let Some(first) = receive(inbox, linger, &mut lingers) {
        if first.epoch != epoch {
            continue;
        }
        match commit(&mut db, first, inbox.try_iter()) {
            Err(error @ StoreError::Full { .. }) => {
                let cause = error.to_string();
                db.make_room(error)?;
                epoch += 1;
                tell(Ok(StoreEvent::Full(cause)));
            }
            committed => tell(Ok(committed?)),
        }
    }
    Ok(())
}

/// Waking a thread takes a tenth as long as a commit. So while batches follow each other closely,
/// this one stays awake for the next.
fn receive(inbox: &Receiver<Batch>, linger: Duration, lingers: &mut bool) -> Option<Batch> {
    let began = std::time::Instant::now();
    while *lingers && inbox.is_empty() && began.elapsed() < linger {
        std::thread::yield_now();
    }
    let batch = inbox.recv().ok();
    *lingers = began.elapsed() < linger;
    batch
}
