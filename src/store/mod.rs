//! What outlasts the daemon: SQLite or PostgreSQL on a thread of its own, and each attempt's output.

mod apply;
mod db;
mod folder;
mod kept;
mod ledger;
mod lite;
mod operations;
mod output;
mod postgres;
mod read;
mod restore;
mod retire;
mod scan;
mod sql;
mod streams;
mod tally;
mod transfer;

use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};

use crate::scheduler::{Body, Change};
use crate::time::Span;

pub use db::{Db, Location, StoreError};
pub use folder::Folder;
pub use ledger::{Entry, Progress, Slip, Ticket};
pub use output::{Logs, PIECE, Recorder};
pub use postgres::{Epoch, Lead, Member, Post, Renewal, Roll, Seat, set_up};
pub use restore::{ClockState, Token};
pub use scan::Query;
pub use transfer::Import;

/// A commit takes in no further batch once it holds this many operations.
const GROUP: usize = 8192;
const LINGER: Duration = Duration::from_micros(150);

pub type Ask<T> = Box<dyn FnOnce(&mut Db) -> Result<T, StoreError> + Send>;

/// Operations run in order, so a question sees every change that was sent before it.
#[allow(clippy::large_enum_variant, reason = "most are changes, and a box for each would cost more")]
pub enum Op<T> {
    Write(Change),
    /// Its answer is given out only after the commit.
    Ask(Ask<T>),
}

/// Numbers the batches.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seq(pub u64);

/// Operations that are committed all or none.
pub struct Batch<T> {
    pub seq: Seq,
    /// How many [`Outcome::Full`]s the sender had heard of. A batch that was built before the
    /// latest rests on changes that were dropped, and is dropped too.
    pub epoch: u64,
    pub ops: Vec<Op<T>>,
}

pub enum Outcome<T> {
    /// Every batch up to `seq` is on disk.
    Committed { seq: Seq, answers: Vec<T>, took: Span, given_up: u64 },
    /// No batch after the last commit is stored, or will be.
    Full(String),
    /// Nobody can tell what is stored. The thread has ended.
    Broken(String),
}

pub struct Store<T> {
    batches: Sender<Batch<T>>,
    thread: JoinHandle<()>,
}

impl<T: 'static> Store<T> {
    /// `tell` runs on the store's thread.
    pub fn start(db: Db, mut tell: impl FnMut(Outcome<T>) + Send + 'static) -> std::io::Result<Self> {
        let (batches, inbox) = crossbeam_channel::unbounded();
        let thread = std::thread::Builder::new().name("store".to_owned()).spawn(move || {
            let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| serve(db, &inbox, &mut tell)));
            if let Err(cause) = served.unwrap_or_else(|_| Err("its thread panicked".to_owned())) {
                tell(Outcome::Broken(cause));
            }
        })?;
        Ok(Self { batches, thread })
    }

    pub fn send(&self, batch: Batch<T>) {
        // If the thread has ended, it has said why.
        drop(self.batches.send(batch));
    }

    /// Commits what was sent, and closes the database.
    pub fn close(self) {
        drop(self.batches);
        drop(self.thread.join());
    }
}

fn serve<T>(mut db: Db, inbox: &Receiver<Batch<T>>, tell: &mut impl FnMut(Outcome<T>)) -> Result<(), String> {
    let mut epoch = 0;
    // With PostgreSQL, the threads that carry a commit's replies need the processor more.
    let (linger, mut lingers) = (if let sql::Sql::Lite(_) = db.sql { LINGER } else { Duration::ZERO }, false);
    while let Some(first) =
        std::iter::from_fn(|| receive(inbox, linger, &mut lingers)).find(|batch| batch.epoch == epoch)
    {
        match commit(&mut db, first, inbox) {
            Ok(committed) => tell(committed),
            Err(error @ StoreError::Full { .. }) => {
                let cause = error.to_string();
                db.make_room(error).map_err(|error| error.to_string())?;
                epoch += 1;
                tell(Outcome::Full(cause));
            }
            Err(error) => return Err(error.to_string()),
        }
    }
    Ok(())
}

/// Waking a thread takes a tenth as long as a commit. So while batches follow each other closely,
/// this one stays awake for the next.
fn receive<B>(inbox: &Receiver<B>, linger: Duration, lingers: &mut bool) -> Option<B> {
    let began = std::time::Instant::now();
    while *lingers && inbox.is_empty() && began.elapsed() < linger {
        std::thread::yield_now();
    }
    let batch = inbox.recv().ok();
    *lingers = began.elapsed() < linger;
    batch
}

/// One commit for `first` and all that arrives while it is being applied.
fn commit<T>(db: &mut Db, first: Batch<T>, inbox: &Receiver<Batch<T>>) -> Result<Outcome<T>, StoreError> {
    let began = std::time::Instant::now();
    let (mut seq, mut answers, mut applied) = (first.seq, Vec::new(), 0);
    let mut fresh = Vec::new();
    db.begin()?;
    for batch in std::iter::once(first).chain(inbox.try_iter()) {
        (seq, applied) = (batch.seq, applied + batch.ops.len());
        db.expect_starts(batch.ops.iter().filter_map(|op| match op {
            Op::Write(Change::Started(start)) => Some(start.id),
            _ => None,
        }));
        for op in batch.ops {
            match op {
                Op::Write(Change::Added { record, body: Body::Given(spec), at }) => fresh.push((record, spec, at)),
                Op::Write(change) => db.add_all(&mut fresh).and_then(|()| db.apply(change))?,
                Op::Ask(ask) => answers.push(db.add_all(&mut fresh).and_then(|()| ask(db))?),
            }
        }
        db.add_all(&mut fresh)?;
        if applied >= GROUP {
            break;
        }
    }
    db.commit()?;
    Ok(Outcome::Committed { seq, answers, took: began.elapsed().into(), given_up: db.given_up() })
}
