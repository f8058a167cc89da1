//! Runs the engine in this process: gives it its clock, its store's threads and its background work.

mod background;
mod forecast;
mod local;

use crate::clock::{Clock, Readings};
use crate::config::Config;
use crate::engine::{Effect, Engine, Input};
use crate::store::{self, Db, Load, Location, Store, StoreError, StoreEvent};
use crate::time::Instant;
use crate::wake::{Inbox, Waker};
use background::BackgroundWork;

pub use local::Local;

pub struct Driver {
    pub engine: Engine,
    /// The engine's, which goes on from the store's.
    clock: Clock,
    store: Store,
    store_events: Inbox<Result<StoreEvent, StoreError>>,
    background: BackgroundWork,
}

impl Driver {
    /// Reads the store, which can take seconds. In a cluster, `heard` has the times that the last leader sent.
    pub fn start(
        mut db: Db,
        location: Location,
        config: Config,
        heard: &Readings,
        waker: &Waker,
    ) -> Result<Self, StoreError> {
        let stored = db.clock()?;
        let (clock, anchor) = match db.shared_now()? {
            Some(_) => Clock::following(|| db.shared_now().map(Option::unwrap_or_default), stored, heard)?,
            None => Clock::resume(stored),
        };
        let config = config.remembering(&db.definitions()?);
        let loaded = store::load(&mut db, Load { config, anchor, now: clock.now(), seed: rand::random() })?;
        db.trust()?;
        db.set_clock(&clock.state, anchor);
        db.configure(&loaded.config)?;
        db.commit()?;
        for warning in loaded.config.warnings() {
            log::warn!("{warning}");
        }
        let engine = Engine::new(loaded, db.has_room(), rand::random(), clock.now());
        let store_events = waker.inbox();
        let sender = store_events.sender();
        let background = BackgroundWork::new(location.folder, db.connector(), waker);
        let store = Store::start(db, move |event| sender.send(event))?;
        Ok(Self { engine, clock, store, store_events, background })
    }

    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    pub fn handle(&mut self, input: Input) {
        self.engine.handle(input, self.clock.now());
    }

    /// Passes on what the clocks and the other threads have done. After an error nobody can tell whether the
    /// last commit is on disk, so no request is refused: that is for the next start to read.
    pub fn receive(&mut self) -> Result<(), StoreError> {
        if !self.engine.is_loading() {
            self.follow_clocks();
        }
        for event in self.store_events.take() {
            self.handle(Input::Store(event?));
        }
        for (to, done) in self.background.take_done() {
            self.handle(Input::Background(to, done));
        }
        Ok(())
    }

    fn follow_clocks(&mut self) {
        let old = self.engine.scheduler().anchor();
        let jumps = self.clock.jumps(old);
        if let Some(span) = jumps.slept {
            self.handle(Input::Slept(span));
        }
        if let Some(anchor) = jumps.stepped {
            log::info!("the wall clock has stepped by {}; waits keep their lengths", anchor.distance(old));
            self.handle(Input::Anchored(anchor));
        }
    }

    pub fn advance(&mut self) {
        self.engine.advance(self.clock.now());
    }

    /// Carries out the effects that are the driver's own, and gives the others to `take`.
    pub fn take_effects(&mut self, mut take: impl FnMut(Effect)) {
        let mut reads = Vec::new();
        for effect in self.engine.effects() {
            match effect {
                Effect::Commit(batch) => self.store.send(batch),
                Effect::Read(id, read) => reads.push((id, read)),
                Effect::Background(to, work) => self.background.start(to, work),
                Effect::Forget(client) => self.background.forget(client),
                effect => take(effect),
            }
        }
        if !reads.is_empty() {
            self.store.read(reads);
        }
    }

    /// On the daemon's own clock.
    pub fn next_wake(&self) -> Instant {
        match self.engine.next_wake() {
            Instant::NEVER => Instant::NEVER,
            at => Instant::ZERO + self.clock.since_boot(at),
        }
    }

    /// Commits what is left, and closes the database.
    pub fn close(mut self) {
        self.engine.flush();
        self.take_effects(drop);
        self.store.close();
    }
}
