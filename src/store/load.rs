//! Reads all that the engine holds in memory.

use std::sync::Arc;
use std::thread::Builder;

use foldhash::HashMap;

use super::api::{Load, Loaded};
use super::backend::{AsJson, Detail, Edit, Reader, Row, Select, values};
use super::dedup::Recorded;
use super::error::Result;
use super::rows::{SECRET, kept_keys, memos, summaries, tokens, while_running};
use super::timers::{Timer, TimerPage, TimerPages};
use super::write::Db;
use crate::job::{Grant, JobId, Parent, Profile, Record, Route, RunOf, SecretValues};
use crate::scheduler::{Scheduler, StoredState};
use crate::time::Instant;

const PAGES_AHEAD: usize = 2;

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
    jobs.restore(reader, &mut scheduler, now)?;
    scheduler.resume(last_id, now);
    for id in jobs.damaged {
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
    /// The jobs so far whose rows cannot be read.
    damaged: Vec<JobId>,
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
        Ok(Self { parents, grants, unnamed_runs, damaged: Vec::new() })
    }

    /// Gives the scheduler every timer, in the order of their ids.
    fn restore(&mut self, reader: &mut dyn Reader, scheduler: &mut Scheduler, now: Instant) -> Result<()> {
        let damaged_grants = self.grants.iter().filter(|(_, grant)| grant.is_none()).map(|(id, _)| *id).collect();
        let mut pages = TimerPages::new(reader, damaged_grants, now);
        let mut restore = |page: Result<TimerPage>| page.map(|page| self.restore_page(page, scheduler, now));
        // Reading a page takes as long as restoring it, so another thread reads ahead.
        std::thread::scope(|scope| {
            let (sender, receiver) = crossbeam_channel::bounded(PAGES_AHEAD);
            let pages = &mut pages;
            drop(Builder::new().spawn_scoped(scope, move || pages.try_for_each(|page| sender.send(page).ok())));
            receiver.into_iter().try_for_each(&mut restore)
        })?;
        // Pages are left only if that thread could not start.
        pages.try_for_each(restore)
    }

    fn restore_page(&mut self, page: TimerPage, scheduler: &mut Scheduler, now: Instant) {
        for name in page.profiles.iter().filter_map(|(profile, _)| profile.own_backoff()) {
            // A script that has gone shows on each of its jobs, at the next failure.
            drop(scheduler.rules().catalog.load(name));
        }
        let mut stand_ins = page.stand_ins.into_iter();
        for (id, timer) in page.timers {
            if let Some(timer) = timer {
                scheduler.restore(&self.record(id, page.profiles[timer.profile].clone(), timer), now);
            } else if let Some(stand_in) = stand_ins.next() {
                scheduler.restore(&stand_in, now);
                self.damaged.push(id);
            }
        }
    }

    fn record(&mut self, id: JobId, (mut profile, route): (Arc<Profile>, Route), timer: Timer) -> Record {
        let Timer { priority, timing, links, .. } = timer;
        if let Some(schedule) = self.unnamed_runs.get(&id) {
            Arc::make_mut(&mut profile).run_of = Some(RunOf::outdated(schedule));
        }
        let running = self.grants.remove(&id).flatten();
        let timing = running.map_or(timing, |(n, _)| while_running(timing, n));
        let parents = self.parents.remove(&id).unwrap_or_default();
        Record { id, profile, route, priority, timing, links, parents, grant: running.map(|(_, grant)| grant) }
    }
}
