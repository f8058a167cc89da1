//! What a database has to do to hold the store: answer each [`Select`], and carry out each [`Edit`].
//!
//! A backend has the SQL for those, and no rule about jobs. All that is above this trait is the same for both.

mod edit;
mod select;
mod value;

use std::io;
use std::sync::Arc;

use super::error::Result;
use crate::time::Instant;

pub use edit::{Edit, Edits, Rows};
pub use select::{Detail, Index, Label, Range, Select};
pub(super) use value::values;
pub use value::{AsJson, Cells, Row, ToValue, Value, as_key};

/// The format that this release writes.
pub const FORMAT: u32 = 2;
/// Jobs with so many consecutive ids form a block, whose earliest and latest times are stored.
pub const BLOCK: u64 = 1024;

/// Takes each row, with the position of its select.
pub type EachRow<'a> = dyn FnMut(usize, &mut Row<'_>) -> Result<()> + 'a;

pub trait Reader: Send {
    /// Answers the selects in order, in one round trip.
    fn select(&mut self, selects: &[Select<'_>], each: &mut EachRow<'_>) -> Result<()>;
}

impl dyn Reader + '_ {
    pub fn each(&mut self, select: Select<'_>, mut each: impl FnMut(&mut Row<'_>) -> Result<()>) -> Result<()> {
        self.select(&[select], &mut |_, row| each(row))
    }

    pub fn all<T>(&mut self, select: Select<'_>, mut read: impl FnMut(&mut Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(select, |row| {
            all.push(read(row)?);
            Ok(())
        })?;
        Ok(all)
    }

    /// As [`all`](Self::all), for rows that the jobs can do without. One that cannot be read is logged and left out.
    pub fn readable<T>(
        &mut self,
        select: Select<'_>,
        what: &str,
        mut read: impl FnMut(&mut Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(select, |row| {
            match read(row) {
                Ok(value) => all.push(value),
                Err(_) => log::error!("{what} in the store is damaged, and is left out"),
            }
            Ok(())
        })?;
        Ok(all)
    }

    /// The first column, of a select that has one row at most.
    pub fn one<T: value::FromValue>(&mut self, select: Select<'_>) -> Result<Option<T>> {
        Ok(self.all(select, |row| row.take::<Option<T>>())?.pop().flatten())
    }

    pub fn meta<T: serde::de::DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        Ok(self.one(Select::Meta(key))?.map(|AsJson(value)| value))
    }
}

/// A connection beside the writer's. It sees what is committed, and holds up no commit.
pub trait SideReader: Reader {
    /// All selects from here to [`end_snapshot`](Self::end_snapshot) see the store as of one moment.
    fn begin_snapshot(&mut self) -> Result<()>;
    fn end_snapshot(&mut self) -> Result<()>;
}

/// The store's only writer. Its selects see its own edits, committed or not.
pub trait Backend: Reader {
    /// Adds the edits to the open transaction, or begins one. An error may show only at a later call.
    fn write(&mut self, edits: Edits) -> Result<()>;
    /// Returns once the edits are on disk. In a cluster it fails if another node has taken the lead.
    fn commit(&mut self) -> Result<()>;
    /// After a transaction that found no room: drops it, and frees the reserve.
    fn roll_back(&mut self, maybe_logged: bool) -> Result<()>;
    /// Whether the disk has room to work in, with the reserve set aside.
    fn has_room(&mut self) -> bool;
    /// Says that all that is unfinished has been read, so the backend may begin to tidy the files.
    fn trust(&mut self) -> Result<()>;
    /// The database's clock, if several machines take their time from it.
    fn shared_now(&mut self) -> Result<Option<Instant>>;
    /// In bytes.
    fn size(&mut self) -> Result<u64>;
    /// Has [`upkeep`](Self::upkeep) give back all the free space that it can.
    fn begin_compaction(&mut self);
    /// When [`upkeep`](Self::upkeep) has work. With none, the store's thread sleeps until the next batch.
    fn next_upkeep(&self) -> Option<std::time::Instant>;
    /// Does a few milliseconds of work between two transactions. Gives the result of a compaction that has ended.
    fn upkeep(&mut self) -> Option<Result<()>>;
    fn connector(&self) -> Arc<dyn Connector>;
}

/// How other threads reach the store.
pub trait Connector: Send + Sync {
    fn connect(&self) -> Result<Box<dyn SideReader>>;
    /// The database as of one moment.
    fn backup(&self) -> Result<Arc<dyn Dump>>;
}

/// A copy of the store, which a client takes piece by piece.
pub trait Dump: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl Dump for std::fs::File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, buffer, offset)
    }
}
