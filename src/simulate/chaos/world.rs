//! Plays the daemon, its workers, its clients, its disk and its clocks.

use std::collections::{BTreeSet, VecDeque};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::oracle::{Entry, Fact, Oracle};
use super::settings::{CALM, QUEUES, Settings, TARGETS, random_job, webhook};
use crate::job::{JobId, JobSpec, Kind, Report, State, WaitsFor};
use crate::outcome::Outcome;
use crate::scheduler::{Change, Memo, News, Scheduler, Start};
use crate::store::Db;
use crate::time::{Anchor, Instant, Span, Timestamp};

const STEPS: u32 = 400;

pub struct World {
    rng: StdRng,
    trace: bool,
    now: Instant,
    /// The machine's own, which the scheduler hears of.
    anchor: Anchor,
    settings: Settings,
    scheduler: Scheduler,
    db: Db,
    _folder: tempfile::TempDir,
    /// Batches on their way to the disk.
    pending: VecDeque<Vec<Entry>>,
    /// Attempts whose start is on disk.
    working: Vec<Start>,
    is_down: bool,
    oracle: Oracle,
}

impl World {
    pub fn new(seed: u64, trace: bool) -> Self {
        let (settings, folder) = (Settings(0), tempfile::tempdir().unwrap());
        let anchor = Anchor::between(Instant::ZERO, Timestamp::default() + Span::from_secs(1_800_000_000));
        let mut world = Self {
            rng: StdRng::seed_from_u64(seed),
            scheduler: Scheduler::new(settings.config().rules, anchor, [0; 32]),
            db: Db::in_memory(folder.path()),
            oracle: Oracle::new(settings, anchor),
            pending: VecDeque::new(),
            working: Vec::new(),
            now: Instant::ZERO,
            is_down: false,
            _folder: folder,
            trace,
            anchor,
            settings,
        };
        world.scheduler.resume(JobId::FIRST, world.now);
        world.log([]);
        world.crash();
        world
    }

    /// Gives the rare things that happened.
    pub fn run(mut self) -> BTreeSet<&'static str> {
        for _ in 0..STEPS {
            self.step();
            self.advance();
        }
        self.settle();
        self.oracle.sights
    }

    /// Ends a batch: what was done from outside, and then what the scheduler made of it.
    fn log(&mut self, facts: impl IntoIterator<Item = Fact>) {
        let facts = facts
            .into_iter()
            .chain(self.scheduler.take_changes().into_iter().map(|change| Fact::Change(Box::new(change))));
        let batch: Vec<_> = facts.map(|fact| Entry { at: self.now, fact }).collect();
        self.pending.extend((!batch.is_empty()).then_some(batch));
    }

    fn advance(&mut self) {
        self.scheduler.advance(self.now);
        while self.scheduler.next_wake() <= self.now {
            self.scheduler.advance(self.now);
        }
        self.log([]);
        for (id, kind) in self.oracle.unfinished().filter(|(_, kind)| *kind != Kind::Task) {
            let has_room = self.scheduler.busy(kind) < self.settings.slots(kind);
            assert!(
                !(has_room && matches!(self.scheduler.why(id, self.now), Some((WaitsFor::Worker, _)))),
                "job {id} could run, and does not"
            );
        }
    }

    fn commit(&mut self, batches: usize) {
        self.db.begin().unwrap();
        for batch in self.pending.drain(..batches.min(self.pending.len())) {
            if self.trace {
                batch.iter().for_each(|entry| println!("{entry:?}"));
            }
            self.oracle.check(&batch);
            for Entry { fact, .. } in batch {
                let Fact::Change(change) = fact else { continue };
                self.working.extend(if let Change::Started(start) = *change { Some(start) } else { None });
                self.db.apply(*change).unwrap();
            }
        }
        self.db.commit().unwrap();
    }

    fn step(&mut self) {
        let some_job = self.oracle.ids().choose(&mut self.rng).copied();
        match (self.rng.random_range(0..100), some_job) {
            (0..17, _) => {
                self.commit(usize::MAX);
                let job = random_job(&mut self.rng, &self.oracle.ids(), self.anchor.wall(self.now));
                self.submit(job);
            }
            (17..45, _) => (0..self.rng.random_range(1..5)).for_each(|_| self.end_attempt(false)),
            (45..60, _) => {
                let batches = self.rng.random_range(1..6);
                self.commit(batches);
            }
            (60..75, _) => self.pass_time(),
            (75..81, _) => self.scheduler.lease(
                QUEUES.choose(&mut self.rng).unwrap(),
                self.rng.random_range(1..4),
                Span::from_secs(5),
                self.now,
            ),
            (81..83, Some(id))
                if self
                    .scheduler
                    .grant(id)
                    .is_some_and(|grant| self.scheduler.live_lease(id, grant.mark, self.now).is_some()) =>
            {
                self.scheduler.heartbeat(id, None, self.now)
            }
            (83..85, Some(id)) => {
                let cancelled = self.scheduler.cancel(id, self.now);
                self.log(cancelled.map(|_| Fact::Cancelled(id)));
            }
            (85..89, Some(id)) => self.retry(id),
            (89, Some(id)) => {
                self.commit(usize::MAX);
                assert_eq!(self.db.remove(&[id]).unwrap() == 1, self.oracle.remove(id));
            }
            (90 | 91, _) => {
                assert!(self.scheduler.pause(QUEUES.choose(&mut self.rng).unwrap(), self.rng.random_bool(0.3)))
            }
            (92, _) => assert!(self.scheduler.probe(TARGETS.choose(&mut self.rng).unwrap(), self.now)),
            (93, _) => {
                let settings = Settings(self.rng.random_range(0..3));
                self.reload(settings);
            }
            (94, _) => {
                self.step_clock();
                self.scheduler.set_anchor(self.anchor, self.now);
            }
            (95, _) => {
                let slept = Span::from_secs(self.rng.random_range(1..200));
                self.now = self.now + slept;
                self.scheduler.woke(slept);
            }
            (96 | 97, _) => self.crash(),
            (98, _) => self.is_down = !self.is_down,
            (99, _) => {
                self.is_down = true;
                (0..12).for_each(|_| self.submit(webhook()));
            }
            _ => {}
        }
        self.log([]);
    }

    fn submit(&mut self, job: JobSpec) {
        let parents: Vec<_> = job.parents().map(|parent| parent.id).collect();
        let (known, admitted) = (
            self.db.endings(&parents, None).unwrap(),
            self.settings.config().rules.admit(Box::new(job.clone()), None).unwrap(),
        );
        let receipt = self.scheduler.submit(admitted, &known, self.now);
        self.log(receipt.duplicate.then(|| Fact::Duplicate(Box::new(job), receipt.id)));
    }

    fn end_attempt(&mut self, is_calm: bool) {
        let Some(start) =
            (!self.working.is_empty()).then(|| self.working.swap_remove(self.rng.random_range(0..self.working.len())))
        else {
            return;
        };
        let is_live = match start.kind {
            Kind::Task => self.scheduler.live_lease(start.id, start.grant.mark, self.now).is_some(),
            _ => true,
        };
        let is_down = self.is_down
            && self.scheduler.profile(start.id).is_some_and(|profile| profile.target.as_deref() == Some(TARGETS[0]));
        let mut report = Report::new(match self.rng.random_range(0..20) {
            _ if is_calm => Outcome::Ok,
            _ if is_down => Outcome::Connect,
            0..9 => Outcome::Ok,
            9 => Outcome::Exit(64),
            10 => Outcome::Spawn,
            11 => Outcome::Interrupted,
            // A worker that has died says nothing, and one that cannot start gives the attempt back.
            12 if start.kind == Kind::Task => return,
            12 => return self.scheduler.withdraw(start.id, self.now),
            _ => Outcome::Timeout,
        });
        if report.outcome == Outcome::Timeout && self.rng.random_bool(0.2) {
            (report.retry_after, report.count) = (Some(Span::from_secs(7)), self.rng.random());
        }
        if is_live {
            self.log([]);
            self.scheduler.report(start.id, report.clone(), self.now);
            self.log([Fact::Asked { id: start.id, retry_after: report.retry_after, count: report.count }]);
        }
    }

    /// Nothing may fall due before the wake-up that the scheduler has asked for.
    fn pass_time(&mut self) {
        let (wake, wanted) = (self.scheduler.next_wake(), self.now + Span::from_millis(self.rng.random_range(0..8000)));
        self.now = wanted.min(Instant::from_micros(wake.as_micros() - 1));
        self.scheduler.advance(self.now);
        let changes = self.scheduler.take_changes();
        let is_forgetting =
            |change: &Change| matches!(change, Change::Noted(Memo::Target { .. }) | Change::Told(News::Gate { .. }));
        assert!(changes.iter().all(is_forgetting), "no wake-up was set for {changes:?}");
        self.log(changes.into_iter().map(|change| Fact::Change(Box::new(change))));
        self.now = wanted;
    }

    fn retry(&mut self, id: JobId) {
        self.commit(usize::MAX);
        let hurried = self.scheduler.hurry(id, self.now);
        for job in self.db.revivals(&[id]).unwrap() {
            let _ = self.scheduler.revive(job, self.now);
        }
        self.log(hurried.then_some(Fact::Hurried(id)));
    }

    fn reload(&mut self, settings: Settings) {
        self.settings = settings;
        self.scheduler.reload(settings.config().rules, self.now);
        self.log([Fact::Reloaded(settings)]);
    }

    fn step_clock(&mut self) {
        let (wall, by) = (self.anchor.wall(self.now), Span::from_secs(*[10, 86_400].choose(&mut self.rng).unwrap()));
        self.anchor = Anchor::between(self.now, if self.rng.random() { wall + by } else { wall - by });
    }

    /// All that is not committed is gone, and so is every attempt but the outside workers'.
    fn crash(&mut self) {
        let was_whole = self.pending.is_empty();
        let before = self.scheduler.snapshot();
        self.pending.clear();
        self.working.retain(|start| start.kind == Kind::Task);
        self.now = self.now + Span::from_secs(*[0, 0, 3, 100].choose(&mut self.rng).unwrap());
        self.scheduler = Scheduler::new(self.settings.config().rules, self.oracle.anchor, self.rng.random());
        self.db.restore(&mut self.scheduler, self.now).unwrap();
        for (before, after) in before.lines().zip(self.scheduler.snapshot().lines()).filter(|_| was_whole) {
            assert_eq!(before, after, "a restart has changed something");
        }
        // A reload that the crash has undone takes effect now, and can change or cancel runs.
        self.log([Fact::Reloaded(self.settings)]);
        self.commit(usize::MAX);
        self.compare();
        if self.rng.random_bool(0.1) {
            self.step_clock();
        }
        self.scheduler.set_anchor(self.anchor, self.now);
        self.log([]);
        for (id, _) in self.scheduler.grants().into_iter().filter(|(_, grant)| grant.lease.is_none()) {
            self.scheduler.report(id, Report::new(Outcome::Lost), self.now);
        }
    }

    /// The store, the scheduler and the oracle agree on every job that was ever acknowledged.
    fn compare(&mut self) {
        let mut counts = crate::job::Counts::default();
        for id in self.oracle.ids() {
            let (job, (state, attempts)) =
                (self.db.job(id).unwrap().unwrap_or_else(|| panic!("job {id} is lost")), self.oracle.state(id));
            assert_eq!(
                (job.state, job.attempts.last().map_or(0, |attempt| attempt.n)),
                (state, attempts),
                "job {id} in the store"
            );
            assert_eq!(
                self.scheduler.state(id),
                Some(state).filter(|state| !state.is_final()),
                "job {id} in the scheduler"
            );
            counts[state] += u64::from(state.is_final());
        }
        self.db.counts().values().for_each(|tally| State::ALL.iter().for_each(|state| counts[*state] -= tally[*state]));
        assert_eq!(counts, Default::default(), "the tallies are off");
        assert_eq!(self.db.failures().unwrap().iter().map(|group| group.count).sum::<u64>(), self.db.given_up());
    }

    /// Once the faults stop, every job finishes, and nothing of it stays in memory.
    fn settle(&mut self) {
        self.reload(CALM);
        QUEUES.iter().for_each(|queue| assert!(self.scheduler.pause(queue, false)));
        for round in 0.. {
            assert!(
                round < 5000,
                "jobs are stuck: {:?}",
                self.oracle.unfinished().map(|(id, _)| (id, self.scheduler.why(id, self.now))).collect::<Vec<_>>()
            );
            self.advance();
            QUEUES.iter().for_each(|queue| self.scheduler.lease(queue, 100, Span::from_secs(5), self.now));
            self.log([]);
            self.commit(usize::MAX);
            match (self.scheduler.unfinished(), self.working.len(), self.scheduler.next_wake()) {
                (0, ..) => break,
                (_, 0, Instant::NEVER) => {}
                (_, 0, wake) => self.now = wake.max(self.now),
                (_, working, _) => (0..working).for_each(|_| self.end_attempt(true)),
            }
        }
        self.compare();
        self.scheduler.advance(self.now + Span::from_secs(3600));
        self.scheduler.assert_empty();
    }
}
