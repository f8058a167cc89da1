//! Reads the timers of unfinished jobs, a page at a time.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::backend::{AsJson, Detail, Reader, Row, Select};
use super::error::Result;
use super::rows::{operations, read_timing, summaries};
use crate::job::{JobId, JobSpec, Links, Profile, Record, Route, Timing};
use crate::time::{Instant, Span};

pub const PAGE: usize = 10_000;

pub struct Timer {
    /// A place among the profiles of its page.
    pub profile: usize,
    pub priority: i32,
    pub timing: Timing,
    pub links: Option<Box<Links>>,
}

#[derive(Default)]
pub struct TimerPage {
    /// In the order of their ids. A job whose rows cannot be read has no timer.
    pub timers: Vec<(JobId, Option<Timer>)>,
    /// A record for each of those, in the same order.
    pub stand_ins: Vec<Record>,
    /// Each once, since most jobs share a few.
    pub profiles: Vec<(Arc<Profile>, Route)>,
}

pub struct TimerPages<'a> {
    reader: &'a mut dyn Reader,
    /// The id after which the next page begins, if there is one.
    after: Option<JobId>,
    damaged_grants: HashSet<JobId>,
    now: Instant,
}

impl<'a> TimerPages<'a> {
    pub fn new(reader: &'a mut dyn Reader, damaged_grants: HashSet<JobId>, now: Instant) -> Self {
        Self { reader, after: Some(JobId::FIRST), damaged_grants, now }
    }

    fn read(&mut self, after: JobId) -> Result<TimerPage> {
        let mut page = TimerPage::default();
        let mut places = HashMap::default();
        self.reader.each(Select::Timers { after, limit: PAGE }, |row| {
            let id = row.take()?;
            let timer = page.read_timer(row, &mut places).filter(|_| !self.damaged_grants.contains(&id));
            page.timers.push((id, timer));
            Ok(())
        })?;
        for (id, _) in page.timers.iter().filter(|(_, timer)| timer.is_none()) {
            page.stand_ins.push(stand_in(self.reader, *id, self.now)?);
        }
        self.after = page.timers.get(PAGE - 1).map(|(id, _)| *id);
        Ok(page)
    }
}

impl Iterator for TimerPages<'_> {
    type Item = Result<TimerPage>;

    fn next(&mut self) -> Option<Self::Item> {
        self.after.take().map(|after| self.read(after))
    }
}

impl TimerPage {
    /// `places` maps the text of each profile so far to its index in `profiles`.
    fn read_timer(&mut self, row: &mut Row<'_>, places: &mut HashMap<Vec<u8>, usize>) -> Option<Timer> {
        let text = row.take_value();
        let text = text.bytes();
        let profile = match places.get(text) {
            Some(place) => *place,
            None => {
                self.profiles.push((serde_json::from_slice(text).ok()?, serde_json::from_slice(text).ok()?));
                *places.entry(text.to_vec()).or_insert(self.profiles.len() - 1)
            }
        };
        Some(Timer {
            profile,
            priority: row.try_take()?,
            timing: read_timing(row)?,
            links: row.try_take::<Option<_>>()?.map(|AsJson(links)| links),
        })
    }
}

/// Enough of a job for the scheduler to end it, with its hook and its dependents.
fn stand_in(reader: &mut dyn Reader, id: JobId, now: Instant) -> Result<Record> {
    let job = summaries(reader, &[id], Detail::Brief)?.pop();
    let spec = match operations(reader, &[id], 1)?.pop().flatten() {
        Some(operation) => *operation.spec,
        None => JobSpec { queue: job.as_ref().map(|job| job.queue.clone()), ..JobSpec::default() },
    };
    let is_hook = job.as_ref().is_some_and(|job| job.hook_of.is_some());
    let profile = Profile { run_of: None, ..Profile::of(&spec, job.and_then(|job| job.owner), is_hook) };
    let numbers = reader.all(Select::Attempts { ids: &[id], all_results: false }, |row| {
        row.take_value();
        Ok(row.try_take().unwrap_or(0))
    })?;
    let attempts = numbers.into_iter().max().unwrap_or(0);
    let timing = Timing {
        born: now,
        next_event: now,
        horizon: Instant::NEVER,
        previous: Span::ZERO,
        attempts,
        spent: 0,
        at: None,
    };
    Ok(Record {
        id,
        route: Route::of(&spec, profile.own_role()),
        profile: Arc::new(profile),
        priority: 0,
        timing,
        links: None,
        parents: Vec::new(),
        grant: None,
    })
}
