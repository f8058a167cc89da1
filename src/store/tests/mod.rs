//! One suite for both backends. A real scheduler makes the changes.

mod changes;
pub mod plans;
mod relations;
mod searches;
mod tasks;

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::*;
use crate::config::Config;
use crate::job::{Filter, JobId, Report};
use crate::outcome::Outcome;
use crate::scheduler::{FinalStates, Scheduler};
use crate::time::{Anchor, Instant, Span, Timestamp};

/// Declares each of these functions as a test on SQLite, and as one on PostgreSQL.
macro_rules! on_both {
    ($($test:ident,)+) => {
        mod on_sqlite {
            $(#[test]
            fn $test() {
                super::$test(super::Rig::on_sqlite());
            })+
        }

        mod on_postgres {
            $(#[test]
            #[ignore = "needs PostgreSQL"]
            fn $test() {
                super::$test(super::Rig::on_postgres());
            })+
        }
    };
}
use on_both;

const CONFIG: &str = "queue.rare = {}\ntarget.all = { gate = false, concurrency = 10000 }\nlimits = { total_output = '2KB' }\ntemplate.alert = { task = '{id} {outcome} {output}' }";

/// A PostgreSQL server that listens in its own folder.
struct Server(tempfile::TempDir);

impl Server {
    fn control(&self, verb: &str) -> bool {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/postgres");
        Command::new(script).arg(verb).arg(self.0.path()).arg("5432").status().unwrap().success()
    }

    fn start() -> Self {
        let server = Self(tempfile::tempdir().unwrap());
        assert!(server.control("create"));
        let settings = "listen_addresses = ''\nfsync = off\nautovacuum = off";
        std::fs::write(server.0.path().join("data/postgresql.auto.conf"), settings).unwrap();
        assert!(server.control("start"));
        server
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.control("stop");
    }
}

pub struct Rig {
    db: Db,
    scheduler: Scheduler,
    pub config: Config,
    now: Instant,
    folder: tempfile::TempDir,
    _server: Option<Server>,
}

impl Rig {
    pub fn on_sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let db = Db::open(Folder::claim(folder.path()).unwrap()).unwrap();
        Self::over(db, Config::from_text(CONFIG).unwrap(), folder, None)
    }

    pub fn on_postgres() -> Self {
        let server = Server::start();
        let store = format!("store.postgres = 'host={} user=retryd dbname=postgres'", server.0.path().display());
        let config = Config::from_text(&format!("{CONFIG}\n{store}")).unwrap();
        set_up(config.postgres.as_ref().unwrap()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let location = Location { folder: folder.path().to_owned(), postgres: config.postgres.clone() };
        Self::over(Db::lead(&location, Epoch(0)).unwrap(), config, folder, Some(server))
    }

    fn over(mut db: Db, config: Config, folder: tempfile::TempDir, server: Option<Server>) -> Self {
        db.configure(&config).unwrap();
        let scheduler = load(&mut db, Self::load_request(&config, Instant::ZERO)).unwrap().scheduler;
        db.commit().unwrap();
        Self { db, scheduler, config, now: Instant::ZERO, folder, _server: server }
    }

    fn load_request(config: &Config, now: Instant) -> Load {
        Load { config: config.clone(), anchor: Anchor::default(), now, seed: [0; 32] }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    fn wall(&self) -> Timestamp {
        self.scheduler.anchor().wall(self.now)
    }

    fn pass(&mut self, seconds: u64) {
        self.now = self.now + Span::from_secs(seconds.try_into().unwrap());
    }

    /// A task with these keys.
    fn submit(&mut self, mut keys: Value) -> JobId {
        keys["task"] = json!(1);
        let job = self.config.rules.admit(serde_json::from_str(&keys.to_string()).unwrap(), None).unwrap();
        self.scheduler.submit(job, &FinalStates::default(), self.now).id
    }

    fn lease(&mut self, most: u32) -> Vec<JobId> {
        self.scheduler.advance(self.now);
        self.scheduler.lease("default", most, Span::from_secs(60), self.now).iter().map(|start| start.id).collect()
    }

    /// Ends an attempt of each of so many due jobs.
    fn work(&mut self, most: usize, outcome: &Outcome) {
        for _ in 0..most {
            for id in self.lease(1) {
                self.scheduler.report(id, Report::new(outcome.clone()), self.now);
            }
        }
    }

    /// Commits the scheduler's changes and then `more`, and gives the answers.
    fn commit_with(&mut self, more: impl IntoIterator<Item = Op>) -> Vec<Answer> {
        let changes = self.scheduler.take_changes().into_iter().map(|change| Op::Write(Write::Change(change)));
        let batch = Batch { seq: Seq(1), epoch: 0, ops: changes.chain(more).collect() };
        let Ok(StoreEvent::Committed { answers, .. }) = commit(&mut self.db, batch, std::iter::empty())
            .inspect_err(|error| panic!("the commit has failed: {error}"))
        else {
            unreachable!()
        };
        answers.into_iter().map(|(_, answer)| answer).collect()
    }

    fn commit(&mut self) {
        self.commit_with([]);
    }

    fn ask(&mut self, query: Query) -> Answer {
        self.commit_with([Op::Query(QueryId(1), query)]).remove(0)
    }

    fn read(&mut self, read: Read) -> Answer {
        match self.db.answer(vec![(QueryId(1), read)]).remove(0).1 {
            Answer::Later(Query::Read(read)) => self.read(read),
            answer => answer,
        }
    }

    fn scan(&self, filter: &Value, limit: usize) -> Scan {
        Scan::new(serde_json::from_value::<Filter>(filter.clone()).unwrap(), crate::job::Scope::All, self.wall(), limit)
    }

    fn count(&mut self, filter: &Value) -> u64 {
        let scan = Box::new(self.scan(filter, usize::MAX));
        let Answer::Count(count) = self.read(Read::Count { scan, counted: 0 }) else { unreachable!() };
        count
    }

    fn select(&mut self, action: Action, ids: &[JobId]) -> Selected {
        let rest = Rest::Ids(ids.iter().rev().copied().collect());
        let selector = Selector { rest, action, early: Default::default(), growth: 0 };
        let Answer::Selected(page) = self.read(Read::Select(Box::new(selector))) else { unreachable!() };
        *page
    }

    fn retry(&mut self, ids: &[JobId]) {
        for job in self.select(Action::Retry, ids).revivals {
            _ = self.scheduler.revive(job, self.now);
        }
    }

    /// Many jobs of every state and label, with relations.
    pub fn fill(&mut self, jobs: u64) {
        for n in 0..jobs {
            let mut keys = json!({"name": format!("job-{n}"), "tenant": format!("t{}", n % 3), "target": "all"});
            keys["unique"] = json!(format!("k{n}"));
            keys["unique_for"] = json!("1d");
            keys["retry"] = json!({"max_attempts": 1});
            if n % 4 == 1 {
                keys["after"] = json!([n]);
            }
            self.submit(keys);
        }
        self.commit();
        for (seconds, outcome) in [(1, Outcome::Ok), (2, Outcome::Exit(1))] {
            self.pass(seconds);
            self.work(jobs as usize / 4, &outcome);
            self.commit();
        }
        self.lease(jobs as u32 / 10);
        self.commit();
    }
}
