//! The store's two threads. Whatever reaches the writer during one commit forms the next, so many changes share a
//! sync. The reader has a connection of its own, so that no read delays a commit or can stop the daemon.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::api::{Answer, Batch, QueryId, Read, StoreEvent};
use super::backend::{Connector, SideReader};
use super::error::{Result, StoreError};
use super::execute::commit;
use super::read;
use super::write::Db;
use crate::problem::{Code, Problem};

type Reads = Vec<(QueryId, Read)>;

pub struct Store {
    batches: Sender<Batch>,
    reads: Sender<Reads>,
    writer: JoinHandle<()>,
    reader: JoinHandle<()>,
}

fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(StoreError::Other("its thread panicked".to_owned())))
}

impl Store {
    /// `tell` runs on the store's threads. After an error nobody can tell what is stored, and the writer ends.
    pub fn start(db: Db, tell: impl Fn(Result<StoreEvent>) + Clone + Send + 'static) -> Result<Self> {
        let connector = db.connector();
        // Connecting now means that reads go on when the daemon is short of descriptors.
        let mut side = SideConnection { reader: connector.connect().ok(), connector };
        let (reads, inbox) = crossbeam_channel::unbounded::<Reads>();
        let tell_answers = tell.clone();
        let reader = std::thread::Builder::new().name("store-reader".to_owned()).spawn(move || {
            while let Ok(mut reads) = inbox.recv() {
                reads.extend(inbox.try_iter().take(inbox.len()).flatten());
                let answers = read::answer_within_budget(reads, |read| side.answer(read));
                tell_answers(Ok(StoreEvent::Answered(answers)));
                side.end_round();
            }
        })?;

        let (batches, inbox) = crossbeam_channel::unbounded();
        let writer = std::thread::Builder::new().name("store".to_owned()).spawn(move || {
            if let Err(error) = without_panic(|| serve(db, &inbox, &tell)) {
                tell(Err(error));
            }
        })?;
        Ok(Self { batches, reads, writer, reader })
    }

    pub fn send(&self, batch: Batch) {
        // If the thread has ended, it has said why.
        drop(self.batches.send(batch));
    }

    /// The reads see all that has been committed.
    pub fn read(&self, reads: Reads) {
        drop(self.reads.send(reads));
    }

    /// Commits what was sent, and closes the database. The writer goes last, so that it can fold the log in.
    pub fn close(self) {
        drop(self.reads);
        drop(self.reader.join());
        drop(self.batches);
        drop(self.writer.join());
    }
}

struct SideConnection {
    connector: Arc<dyn Connector>,
    /// After a failure there is none, and the next read connects again.
    reader: Option<Box<dyn SideReader>>,
}

impl SideConnection {
    fn try_answer(&mut self, read: &Read) -> Result<Answer> {
        let mut reader = self.reader.take().map_or_else(|| self.connector.connect(), Ok)?;
        reader.begin_snapshot()?;
        let answer = without_panic(|| read::answer(&mut *reader, read))?;
        self.reader = Some(reader);
        Ok(answer)
    }

    fn answer(&mut self, read: &Read) -> Answer {
        // The server may have closed a connection that was idle, so a first failure says little.
        self.try_answer(read)
            .or_else(|_| self.try_answer(read))
            .unwrap_or_else(|error| Answer::Failed(read::failure(&error)))
    }

    fn end_round(&mut self) {
        self.reader.take_if(|reader| reader.end_snapshot().is_err());
    }
}

fn serve(mut db: Db, inbox: &Receiver<Batch>, tell: &impl Fn(Result<StoreEvent>)) -> Result<()> {
    let mut epoch = 0;
    loop {
        if db.backend.next_upkeep().is_some_and(|at| at <= Instant::now()) {
            upkeep(&mut db, tell)?;
        }
        let received = match db.backend.next_upkeep() {
            Some(at) => inbox.recv_deadline(at),
            None => inbox.recv().map_err(RecvTimeoutError::from),
        };
        let first = match received {
            Ok(batch) if batch.epoch == epoch => batch,
            Ok(_) | Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        match commit(&mut db, first, inbox.try_iter()) {
            Err(StoreError::Full { cause, maybe_logged }) => {
                db.roll_back(maybe_logged)?;
                epoch += 1;
                tell(Ok(StoreEvent::Full(cause)));
            }
            committed => tell(Ok(committed?)),
        }
    }
}

fn upkeep(db: &mut Db, tell: &impl Fn(Result<StoreEvent>)) -> Result<()> {
    let Some(compacted) = db.backend.upkeep() else { return Ok(()) };
    let after = db.backend.size()?;
    let compacted =
        compacted.map_err(|error| Problem::new(Code::Internal, format!("cannot compact the store: {error}")));
    let answer = |(id, before)| (id, Answer::Compacted(compacted.clone().map(|()| (before, after))));
    tell(Ok(StoreEvent::Answered(db.compactions.drain(..).map(answer).collect())));
    Ok(())
}
