//! Reads the timers of unfinished jobs, a page at a time.

use std::ops::Range;

use super::backend::{AsJson, Reader, Row, Select};
use super::error::Result;
use super::rows::read_timing;
use crate::job::{JobId, Links, Timing};

pub const PAGE: usize = 10_000;

pub struct Timer {
    /// Where its `profile` column is among the page's.
    profile: Range<usize>,
    pub priority: i32,
    pub timing: Timing,
    pub links: Option<Box<Links>>,
}

pub struct TimerPage {
    /// In the order of their ids. A row that cannot be read has no timer.
    pub timers: Vec<(JobId, Option<Timer>)>,
    pub profiles: ProfileTexts,
}

/// The `profile` columns of a page, one after another.
#[derive(Default)]
pub struct ProfileTexts(Vec<u8>);

impl ProfileTexts {
    pub fn of(&self, timer: &Timer) -> &[u8] {
        &self.0[timer.profile.clone()]
    }
}

impl TimerPage {
    pub fn read(reader: &mut dyn Reader, after: JobId) -> Result<Self> {
        let mut profiles = ProfileTexts::default();
        let select = Select::Timers { after, limit: PAGE };
        let timers = reader.all(select, |row| Ok((row.take()?, read_timer(row, &mut profiles))))?;
        Ok(Self { timers, profiles })
    }

    /// The id after which the next page begins, unless this is the last.
    pub fn next(&self) -> Option<JobId> {
        self.timers.get(PAGE - 1).map(|(id, _)| *id)
    }
}

fn read_timer(row: &mut Row<'_>, profiles: &mut ProfileTexts) -> Option<Timer> {
    let start = profiles.0.len();
    profiles.0.extend(row.take_value().bytes());
    Some(Timer {
        profile: start..profiles.0.len(),
        priority: row.try_take()?,
        timing: read_timing(row)?,
        links: row.try_take::<Option<_>>()?.map(|AsJson(links)| links),
    })
}
