//! The real store, on a disk that commits when it is told to and may be full.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::replies::Oracle;
use super::settings::Settings;
use crate::store::{
    self, Action, Answer, Batch, Db, Load, Loaded, Op, QueryId, Read, Recorded, RequestId, Rest, StoreEvent, Write,
};
use crate::time::Instant;

/// What the oracle has to know of the step that a batch came from.
#[derive(Debug, Clone, Copy)]
pub struct Step {
    pub at: Instant,
    /// The bulk operation that has acted on a page.
    pub acting: Option<Action>,
    pub settings: Settings,
}

pub struct Disk {
    pub db: Db,
    _folder: tempfile::TempDir,
    pub queue: VecDeque<(Step, Batch)>,
    pub reads: Vec<(QueryId, Read)>,
    /// What the reader has found, and the engine has yet to hear.
    pub answers: Vec<(QueryId, Answer)>,
    pub is_full: bool,
    epoch: u64,
    /// The deduplication log, which SQLite has no table for.
    log: BTreeMap<RequestId, Arc<Recorded>>,
}

impl Disk {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::in_memory(folder.path());
        Self {
            db,
            _folder: folder,
            queue: VecDeque::new(),
            reads: Vec::new(),
            answers: Vec::new(),
            is_full: false,
            epoch: 0,
            log: BTreeMap::new(),
        }
    }

    pub fn push(&mut self, step: Step, batch: Batch) {
        if batch.epoch == self.epoch {
            self.queue.push_back((step, batch));
        }
    }

    /// Commits the next few batches together, and shows the oracle what they hold.
    pub fn commit(&mut self, count: usize, oracle: &mut Oracle) -> Option<StoreEvent> {
        let mut batches: Vec<_> = self.queue.drain(..count.min(self.queue.len())).collect();
        if self.is_full && batches.iter().flat_map(|(_, batch)| &batch.ops).any(|op| matches!(op, Op::Write(_))) {
            self.queue.clear();
            self.epoch += 1;
            return Some(StoreEvent::Full("no room".to_owned()));
        }
        for (step, batch) in &mut batches {
            oracle.check_step(*step, &batch.ops);
            for op in &mut batch.ops {
                match op {
                    Op::Write(Write::Record(id, recorded)) => _ = self.log.insert(*id, Arc::clone(recorded)),
                    Op::Write(Write::Settle(_, open)) => self.log.retain(|(_, number), _| open.contains(number)),
                    _ => {}
                }
            }
        }
        let mut batches = batches.into_iter().map(|(_, batch)| batch);
        let mut event = store::commit(&mut self.db, batches.next()?, batches).unwrap();
        if let StoreEvent::Committed { answers, .. } = &mut event {
            for (_, answer) in answers {
                match answer {
                    Answer::Loaded(loaded) => loaded.recorded = self.log.clone().into_iter().collect(),
                    Answer::Reserve(has_reserve) => *has_reserve = !self.is_full,
                    _ => {}
                }
            }
        }
        Some(event)
    }

    /// Carries out the reads so far.
    pub fn read(&mut self) {
        for (_, read) in &mut self.reads {
            // With so few jobs, only small pages make an operation take several.
            if let Read::Select(selector) = read
                && let Rest::Matches(scan) = &mut selector.rest
            {
                scan.limit = 3;
            }
        }
        self.answers.extend(self.db.answer(std::mem::take(&mut self.reads)));
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.reads.is_empty() && self.answers.is_empty()
    }

    /// All that is not committed is gone.
    pub fn restart(&mut self, load: Load) -> Loaded {
        self.queue.clear();
        self.reads.clear();
        self.answers.clear();
        self.epoch = 0;
        Loaded { recorded: self.log.clone().into_iter().collect(), ..store::load(&mut self.db, load).unwrap() }
    }
}
