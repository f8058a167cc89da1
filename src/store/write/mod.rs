//! The store as its writer has it. Writes are gathered, and reach the backend when a read needs them or at the commit.

mod changes;
mod gathered;
mod given_up;
mod hooks;
mod outputs;
mod recent;
mod retention;
mod shares;
mod tally;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::api::{ClockState, Write};
use super::backend::{AsJson, Backend, Connector, Detail, Edit, Edits, Reader, Select, values};
use super::error::Result;
use super::rows::{CHANGED, Operation, SECRET, definitions, summaries};
use crate::config::{Config, Retention};
use crate::job::{Counts, JobId};
use crate::rules::Definitions;
use crate::scheduler::Change;
use crate::time::{Anchor, Instant, Timestamp};
use gathered::Gathered;
use given_up::GivenUp;

pub use gathered::NewJob;
pub use outputs::{ROW, begin_stream};

/// Gathered writes go to the backend once they take about this much memory.
const GATHERED_BYTES: usize = 1 << 20;

pub struct Db {
    pub(super) backend: Box<dyn Backend>,
    pub(super) gathered: Gathered,
    given_up: GivenUp,
    /// The queries that wait for a compaction, each with the store's size when it came.
    pub(super) compactions: Vec<(super::QueryId, u64)>,
}

impl Db {
    pub(super) fn over(mut backend: Box<dyn Backend>) -> Result<Self> {
        let gathered = Gathered::read(&mut *backend, u64::MAX)?;
        Ok(Self { gathered, given_up: GivenUp::default(), backend, compactions: Vec::new() })
    }

    pub fn connector(&self) -> Arc<dyn Connector> {
        self.backend.connector()
    }

    /// A reader that sees every write so far.
    pub(super) fn reader(&mut self) -> Result<&mut dyn Reader> {
        self.flush()?;
        Ok(&mut *self.backend)
    }

    /// The operations of as many of `ids`, from the first, as `read` gives of those that are not in memory.
    pub(super) fn find_operations(
        &mut self,
        ids: &[JobId],
        read: impl FnOnce(&mut dyn Reader, &[JobId]) -> Result<Vec<Option<Operation>>>,
    ) -> Result<Vec<Option<Operation>>> {
        let recent: Vec<_> = ids.iter().map(|id| self.gathered.recent.take(*id)).collect();
        let missing: Vec<_> = ids.iter().zip(&recent).filter(|(_, found)| found.is_none()).map(|(id, _)| *id).collect();
        if missing.is_empty() {
            return Ok(recent);
        }
        let mut stored = read(self.reader()?, &missing)?.into_iter();
        Ok(recent.into_iter().map_while(|found| found.map(Some).or_else(|| stored.next())).collect())
    }

    /// The database's clock, which all leaders take their steady clock from. A store on one machine has none.
    pub fn shared_now(&mut self) -> Result<Option<Instant>> {
        self.backend.shared_now()
    }

    pub fn clock(&mut self) -> Result<Option<(ClockState, Anchor)>> {
        let reader = self.reader()?;
        Ok(reader.meta("clock")?.zip(reader.meta("anchor")?))
    }

    pub fn set_clock(&mut self, clock: &ClockState, anchor: Anchor) {
        self.gathered.set_meta("clock", clock);
        self.gathered.set_meta("anchor", &anchor);
    }

    pub fn definitions(&mut self) -> Result<Definitions> {
        definitions(self.reader()?)
    }

    pub fn configure(&mut self, config: &Config) -> Result<()> {
        for key in self.reader()?.all(Select::Definitions(CHANGED), |row| row.take())? {
            self.gathered.changes.definitions.insert((CHANGED, key), None);
        }
        self.gathered.configure(config);
        Ok(())
    }

    /// Says that all that is unfinished has been read without fault. Until then no file is changed.
    pub fn trust(&mut self) -> Result<()> {
        self.backend.trust()
    }

    /// Whether the disk has room to work in, with the reserve set aside.
    pub fn has_room(&mut self) -> bool {
        self.backend.has_room()
    }

    /// The final jobs of each queue.
    pub fn counts(&mut self) -> Result<BTreeMap<String, Counts>> {
        self.flush()?;
        Ok(self.gathered.tallies.queues.clone())
    }

    pub fn apply(&mut self, change: Change) -> Result<()> {
        if self.gathered.conflicts_with(&change) {
            self.flush()?;
        }
        self.gathered.apply(change);
        self.flush_if_large()
    }

    pub(super) fn write(&mut self, write: Write) -> Result<()> {
        let gathered = &mut self.gathered;
        match write {
            Write::Change(change) => {
                self.given_up.note(&change);
                return self.apply(change);
            }
            Write::Token { token, until, now } => gathered.add_token(&token, until, now),
            Write::Configure(config) => self.configure(&config)?,
            Write::Define(definition) => {
                gathered.changes.definitions.insert((CHANGED, definition.key()), Some(AsJson(&definition).text()));
            }
            Write::Remove(ids) => {
                let jobs = summaries(self.reader()?, &ids, Detail::Full)?;
                self.gathered.remove(&jobs);
                return self.flush();
            }
            Write::Output { id, n, stream, at, data } => gathered.changes.put_piece(id, n, stream, at, data.0),
            Write::Progress(id, progress) => gathered.changes.set_progress(id, Some(progress)),
            Write::Record(id, recorded) => gathered.ledger.record(id, recorded),
            Write::Settle(node, open) => gathered.ledger.settle(node, &open, &mut gathered.changes.edits),
            Write::Secret { name, value } => {
                gathered.changes.definitions.insert((SECRET, name), value.map(|value| AsJson(&value).text()));
            }
            Write::ForgetNode(node) => gathered.changes.edits.push(Edit::ForgetNode, values![node]),
        }
        self.flush_if_large()
    }

    /// Removes some jobs that have outlived their retention, and says when more will have.
    pub(super) fn prune(&mut self, retention: Retention, now: Timestamp) -> Result<Option<Timestamp>> {
        let round = retention::plan(self.reader()?, retention, now)?;
        for (id, dependent) in round.held {
            self.gathered.changes.edits.push(Edit::Hold, values![id, dependent]);
        }
        self.gathered.remove(&round.removed);
        self.flush()?;
        Ok(round.next)
    }

    pub(super) fn flush_if_large(&mut self) -> Result<()> {
        if self.gathered.changes.bytes() >= GATHERED_BYTES { self.flush() } else { Ok(()) }
    }

    fn send(&mut self, edits: Edits) -> Result<()> {
        if edits.is_empty() { Ok(()) } else { self.backend.write(edits) }
    }

    fn send_gathered(&mut self) -> Result<()> {
        let (edits, sweeps) = self.gathered.take_edits();
        self.send(edits)?;
        self.send(sweeps)
    }

    /// Gives the backend all that is gathered. Each step reads only if it has work, and then once for all its jobs.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.gathered.tally_ends(&mut *self.backend)?;
        self.send_gathered()?;
        self.given_up.look_up(&mut *self.backend)?;
        self.gathered.add_hooks(&mut *self.backend)?;
        if self.gathered.has_redefined() {
            // A hook can be replaced in the commit that adds it, and needs its row for that.
            self.send_gathered()?;
            self.gathered.redefine(&mut *self.backend)?;
        }
        let edits = self.gathered.outputs.trim_histories(&mut *self.backend, &mut self.gathered.tallies)?;
        self.send(edits)?;
        let edits = self.gathered.outputs.enforce_limit(&mut *self.backend, &mut self.gathered.tallies)?;
        self.send(edits)?;
        self.send_gathered()
    }

    pub fn commit(&mut self) -> Result<()> {
        self.flush()?;
        self.gathered.recent.trim();
        self.backend.commit()?;
        self.given_up.log();
        Ok(())
    }

    /// After a commit that found no room: drops it, and frees the reserve.
    pub(super) fn roll_back(&mut self, maybe_logged: bool) -> Result<()> {
        self.backend.roll_back(maybe_logged)?;
        self.given_up = GivenUp::default();
        self.gathered = Gathered::read(&mut *self.backend, self.gathered.outputs.limit)?;
        Ok(())
    }
}
