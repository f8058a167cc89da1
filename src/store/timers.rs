//! Reads the timers of unfinished jobs, a page at a time.

use foldhash::HashMap;

use super::backend::{AsJson, Reader, Row, Select};
use super::error::Result;
use super::rows::read_timing;
use crate::job::{JobId, Links, Timing};

pub const PAGE: usize = 10_000;

pub struct Timer {
    /// The place of its `profile` column among the page's.
    pub profile: usize,
    pub priority: i32,
    pub timing: Timing,
    pub links: Option<Box<Links>>,
}

pub struct TimerPage {
    /// In the order of their ids. A row that cannot be read has no timer.
    pub timers: Vec<(JobId, Option<Timer>)>,
    /// Each text once, since it can be large and most jobs share a few.
    pub profiles: Vec<Vec<u8>>,
}

impl TimerPage {
    pub fn read(reader: &mut dyn Reader, after: JobId) -> Result<Self> {
        let mut places = HashMap::default();
        let select = Select::Timers { after, limit: PAGE };
        let timers = reader.all(select, |row| Ok((row.take()?, read_timer(row, &mut places))))?;
        let mut profiles = vec![Vec::new(); places.len()];
        for (text, place) in places {
            profiles[place] = text;
        }
        Ok(Self { timers, profiles })
    }

    /// The id after which the next page begins, unless this is the last.
    pub fn next(&self) -> Option<JobId> {
        self.timers.get(PAGE - 1).map(|(id, _)| *id)
    }
}

fn read_timer(row: &mut Row<'_>, places: &mut HashMap<Vec<u8>, usize>) -> Option<Timer> {
    let text = row.take_value();
    let next = places.len();
    Some(Timer {
        profile: places
            .get(text.bytes())
            .copied()
            .unwrap_or_else(|| *places.entry(text.bytes().to_vec()).or_insert(next)),
        priority: row.try_take()?,
        timing: read_timing(row)?,
        links: row.try_take::<Option<_>>()?.map(|AsJson(links)| links),
    })
}
