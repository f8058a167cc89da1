//! The fixed record of each unfinished job.

use foldhash::HashMap;

use super::due::LaneId;
use super::profiles::ProfileId;
use crate::job::JobId;
use crate::time::{Instant, Span};
use crate::timer::ExponentialTimer;

/// All that is kept in memory for a job, apart from its place in one queue.
#[derive(Debug, Clone, Copy)]
pub struct Entry {
    /// Its events are the job's attempts.
    pub timer: ExponentialTimer,
    /// [`Instant::NEVER`] until the job may first run. Till then the timer only holds its delay.
    pub born: Instant,
    /// The wait before the coming attempt, in seconds. Only backoffs read it, so it can be coarse.
    previous: f32,
    pub spent: u32,
    pub profile: ProfileId,
    pub lane: LaneId,
    pub priority: i32,
}

const _: () = assert!(size_of::<Entry>() == 64);

impl Entry {
    pub fn new(timer: ExponentialTimer, born: Instant, profile: ProfileId, lane: LaneId, priority: i32) -> Self {
        Self { timer, born, previous: 0.0, spent: 0, profile, lane, priority }
    }

    pub fn previous(&self) -> Span {
        Span::from_secs_f64(self.previous.into())
    }

    pub fn set_previous(&mut self, wait: Span) {
        self.previous = wait.as_secs_f64() as f32;
    }
}

/// Jobs by id. Ids are mostly consecutive, so jobs are kept in pages of 64. That has almost no overhead for each job,
/// and leaves so few keys that a rehash is no pause to speak of.
#[derive(Default)]
pub struct Table {
    pages: HashMap<u64, Page>,
    len: u64,
}

#[derive(Default)]
struct Page {
    present: u64,
    /// One for each bit of `present`, in order.
    entries: Vec<Entry>,
}

fn bit(id: JobId) -> u64 {
    1 << (id.0 % 64)
}

impl Page {
    fn index(&self, id: JobId) -> Result<usize, usize> {
        let index = (self.present & (bit(id) - 1)).count_ones() as usize;
        if self.present & bit(id) == 0 { Err(index) } else { Ok(index) }
    }
}

impl Table {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn get(&self, id: JobId) -> Option<&Entry> {
        let page = self.pages.get(&(id.0 / 64))?;
        page.entries.get(page.index(id).ok()?)
    }

    pub fn insert(&mut self, id: JobId, entry: Entry) {
        let page = self.pages.entry(id.0 / 64).or_default();
        let index = page.index(id).expect_err("a job is in the table once");
        page.entries.insert(index, entry);
        page.present |= bit(id);
        self.len += 1;
    }

    pub fn remove(&mut self, id: JobId) -> Option<Entry> {
        let page = self.pages.get_mut(&(id.0 / 64))?;
        let entry = page.entries.remove(page.index(id).ok()?);
        page.present &= !bit(id);
        self.len -= 1;
        if page.entries.is_empty() {
            self.pages.remove(&(id.0 / 64));
        } else if page.entries.len() * 4 <= page.entries.capacity() {
            page.entries.shrink_to_fit();
        }
        Some(entry)
    }
}

impl std::ops::Index<JobId> for Table {
    type Output = Entry;

    fn index(&self, id: JobId) -> &Entry {
        self.get(id).expect("every queue holds only unfinished jobs")
    }
}

impl std::ops::IndexMut<JobId> for Table {
    fn index_mut(&mut self, id: JobId) -> &mut Entry {
        let entry =
            self.pages.get_mut(&(id.0 / 64)).and_then(|page| page.index(id).ok().map(|index| &mut page.entries[index]));
        entry.expect("every queue holds only unfinished jobs")
    }
}
