//! Reads all that the engine holds in memory.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::Builder;

use foldhash::HashMap;

use super::api::{Load, Loaded};
use super::backend::{AsJson, Detail, Edit, Reader, Row, Select, values};
use super::dedup::Recorded;
use super::error::Result;
use super::rows::{SECRET, kept_keys, memos, operations, summaries, tokens, while_running};
use super::timers::{Timer, TimerPage};
use super::write::Db;
use crate::job::{Grant, JobId, JobSpec, Parent, Profile, Record, Route, RunOf, SecretValues, Timing};
use crate::scheduler::{Scheduler, StoredState};
use crate::time::{Instant, Span};

const PROFILES_AT_ONCE: usize = 4096;

pub fn load(db: &mut Db, Load { config, anchor, now, seed }: Load) -> Result<Loaded> {
    let anchor = db.clock()?.map_or(anchor, |(_, stored)| stored);
    let config = config.with_added(&db.definitions()?.added);
    let mut scheduler = Scheduler::new(config.rules.clone(), anchor, seed);
    let last_id = db.gathered.last_id;
    let reader = db.reader()?;

    let unnamed_runs = restore_memos(reader, &mut scheduler, now)?;
    for (key, id, until) in kept_keys(reader)? {
        if until > now {
            scheduler.restore_key(key, id, until);
        }
    }
    let mut jobs = Unfinished::read(reader, unnamed_runs)?;
    let has_edges = !jobs.parents.is_empty();
    let damaged = jobs.restore(reader, &mut scheduler, now)?;
    scheduler.resume(last_id, now);
    for id in damaged {
        scheduler.set_aside(id, now);
    }
    let mut tokens = tokens(reader)?;
    tokens.retain(|(until, _)| *until > now);

    let secrets = read_secrets(reader)?;

    db.gathered.has_edges = has_edges;
    let recorded = db.gathered.ledger.load(&mut *db.backend)?;
    if !recorded.is_empty() {
        db.gathered.changes.sweeps.push(Edit::SweepLedger, values![Recorded::LIFE]);
    }
    Ok(Loaded { config, scheduler, tokens, recorded, secrets, given_up: db.gathered.tallies.given_up() })
}

/// A secret whose row is damaged counts as not set, so that only its own jobs wait.
fn read_secrets(reader: &mut dyn Reader) -> Result<SecretValues> {
    let read = |row: &mut Row<'_>| Ok(row.try_take().zip(row.try_take().map(|AsJson(value)| value)));
    Ok(reader.all(Select::Definitions(SECRET), read)?.into_iter().flatten().collect())
}

/// Release 0.1.0 stored no schedule with a run, only each schedule's last job. So this gives the schedule of each
/// such job that is unfinished, and of the unfinished ones before it with the very same spec.
fn restore_memos(reader: &mut dyn Reader, scheduler: &mut Scheduler, now: Instant) -> Result<HashMap<JobId, String>> {
    let mut last_jobs = Vec::new();
    for memo in memos(reader)? {
        if let StoredState::Schedule { name, mark: Some(mark) } = &memo {
            last_jobs.extend(mark.last_job.map(|id| (id, name.clone())));
        }
        scheduler.restore_state(memo, now);
    }
    let ids: Vec<_> = last_jobs.iter().map(|(id, _)| *id).collect();
    let mut unnamed = summaries(reader, &ids, Detail::Brief)?;
    unnamed.retain(|job| job.end.is_none() && job.schedule.is_none());
    let mut runs = HashMap::default();
    for (last, schedule) in last_jobs.iter().filter(|(id, _)| unnamed.iter().any(|job| job.id == *id)) {
        for id in reader.all(Select::Twins(*last), |row| row.take())? {
            runs.insert(id, schedule.clone());
        }
    }
    Ok(runs)
}

/// What goes with the timers to make records of them.
struct Unfinished {
    parents: HashMap<JobId, Vec<Parent>>,
    /// With none, the grant cannot be read.
    grants: HashMap<JobId, Option<(u32, Grant)>>,
    unnamed_runs: HashMap<JobId, String>,
    /// The latest texts of the `profile` column, as most jobs share a few.
    profiles: HashMap<Vec<u8>, (Arc<Profile>, Route)>,
}

impl Unfinished {
    fn read(reader: &mut dyn Reader, unnamed_runs: HashMap<JobId, String>) -> Result<Self> {
        let mut parents: HashMap<JobId, Vec<Parent>> = HashMap::default();
        reader.each(Select::Edges, |row| {
            let id = row.take()?;
            parents.entry(row.take()?).or_default().push(Parent { id, any: row.take()? });
            Ok(())
        })?;
        let mut grants = HashMap::default();
        reader.each(Select::Grants, |row| {
            grants.insert(row.take()?, row.try_take().zip(row.try_take().map(|AsJson(grant)| grant)));
            Ok(())
        })?;
        Ok(Self { parents, grants, unnamed_runs, profiles: HashMap::default() })
    }

    /// Gives the scheduler every timer, in the order of their ids. Returns the jobs whose rows cannot be read.
    fn restore(&mut self, reader: &mut dyn Reader, scheduler: &mut Scheduler, now: Instant) -> Result<Vec<JobId>> {
        let mut damaged = Vec::new();
        let mut next = Some(TimerPage::read(reader, JobId::FIRST)?);
        while let Some(page) = next {
            let mut after = page.next();
            // Reading a page takes as long as restoring it, so another thread reads the next meanwhile, if one can start.
            let (mut read_ahead, unreadable) = std::thread::scope(|scope| {
                let reader = &mut *reader;
                let read = |after| Builder::new().spawn_scoped(scope, move || TimerPage::read(reader, after)).ok();
                let reading = after.and_then(read);
                let unreadable = self.restore_page(page, scheduler, now);
                (reading.map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))), unreadable)
            });
            // A stand-in takes another read, and the jobs behind it have to wait for that.
            if let Some(id) = unreadable {
                scheduler.restore(&stand_in(reader, id, now)?, now);
                damaged.push(id);
                after = Some(id);
                read_ahead = None;
            }
            next = read_ahead.or_else(|| after.map(|after| TimerPage::read(reader, after))).transpose()?;
        }
        Ok(damaged)
    }

    /// Stops at the first job whose rows cannot be read, and gives its id.
    fn restore_page(&mut self, page: TimerPage, scheduler: &mut Scheduler, now: Instant) -> Option<JobId> {
        for (id, timer) in page.timers {
            match timer.and_then(|timer| self.record(id, &page.profiles[timer.profile], timer, scheduler)) {
                Some(record) => scheduler.restore(&record, now),
                None => return Some(id),
            }
        }
        None
    }

    fn record(&mut self, id: JobId, text: &[u8], timer: Timer, scheduler: &Scheduler) -> Option<Record> {
        let Timer { priority, mut timing, links, .. } = timer;
        let (mut profile, route) = match self.profiles.get(text) {
            Some(known) => known.clone(),
            None => {
                let profile: Arc<Profile> = serde_json::from_slice(text).ok()?;
                // A script that has gone shows on each of its jobs, at the next failure.
                drop(profile.own_backoff().map(|name| scheduler.rules().catalog.load(name)));
                let route = serde_json::from_slice(text).ok()?;
                if self.profiles.len() >= PROFILES_AT_ONCE {
                    self.profiles.clear();
                }
                self.profiles.entry(text.to_vec()).or_insert((profile, route)).clone()
            }
        };
        if let Some(schedule) = self.unnamed_runs.get(&id) {
            Arc::make_mut(&mut profile).run_of = Some(RunOf::outdated(schedule));
        }
        let mut grant = None;
        if let Some(granted) = self.grants.remove(&id) {
            let (n, running) = granted?;
            timing = while_running(timing, n);
            grant = Some(running);
        }
        let parents = self.parents.remove(&id).unwrap_or_default();
        Some(Record { id, profile, route, priority, timing, links, parents, grant })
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
