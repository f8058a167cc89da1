//! Rides out a full disk.
//!
//! A commit that finds no room is dropped, with all that came after it. Those requests are refused,
//! and the scheduler is read anew from the store. The reserve that the store has freed lets running
//! attempts be recorded and jobs be removed. Nothing starts, and nothing is taken, until the reserve
//! can be set aside again.

use super::journal::Then;
use super::server::Server;
use super::start::Restored;
use super::stop::{Phase, STOPPING};
use crate::job::Kind;
use crate::problem::{Code, Problem};
use crate::time::{Instant, Span};

const PAUSE: Span = Span::from_secs(1);
const FULL: &str = "the disk that holds the store is full";

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Room {
    #[default]
    Enough,
    /// The scheduler is ahead of the store. With a time, it is read anew then.
    Recovering(Option<Instant>),
    /// With a time, the disk is looked at then.
    Low(Option<Instant>),
}

#[derive(Default)]
pub struct Space {
    room: Room,
    last_recovery: Option<Instant>,
    /// What needs the scheduler, and came while that was being read anew.
    postponed: Vec<Then>,
}

impl Space {
    pub fn is_recovering(&self) -> bool {
        matches!(self.room, Room::Recovering(_))
    }

    pub fn postpone(&mut self, then: Then) {
        self.postponed.push(then);
    }

    pub fn check(&self) -> Result<(), Problem> {
        if self.room == Room::Enough { Ok(()) } else { Err(refusal()) }
    }

    pub fn next_wake(&self) -> Instant {
        match self.room {
            Room::Recovering(Some(at)) | Room::Low(Some(at)) => at,
            _ => Instant::NEVER,
        }
    }
}

fn refusal() -> Problem {
    Problem::new(Code::DiskFull, format!("{FULL}, so nothing was changed; free some space, or remove finished jobs"))
}

impl Server {
    pub fn on_full(&mut self, cause: &str) {
        if !matches!(self.space.room, Room::Low(_)) {
            log::error!("{FULL} ({cause}); no job is taken or started until there is room");
        }
        self.journal.drop_pending();
        self.scheduler.take_changes();
        let committed = self.journal.committed;
        let mut refusals = std::collections::BTreeMap::new();
        for (caller, counts) in &self.errands.counts {
            if let Some((_, action, count)) = counts.iter().rfind(|(seq, ..)| *seq <= committed) {
                refusals.insert(*caller, action.stopped(refusal(), *count));
            }
        }
        self.clients.refuse_pending(&refusals, self.journal.committed, refusal());
        (self.waiters, self.lessees, self.errands) = Default::default();
        self.forget_reported();
        // A disk that stays full must not make the daemon spin.
        self.space.room =
            Room::Recovering(Some(self.space.last_recovery.map_or(self.clock.now(), |last| last + PAUSE)));
    }

    pub fn run_low(&mut self, cause: &str) {
        log::error!("{FULL} ({cause}); no job is taken or started until there is room");
        self.set_room(Room::Low(Some(self.clock.now() + PAUSE)));
    }

    pub fn mind_space(&mut self) {
        let now = self.clock.now();
        match self.space.room {
            Room::Recovering(Some(at)) if at <= now => {
                (self.space.room, self.space.last_recovery) = (Room::Recovering(None), Some(now));
                self.scheduler.take_changes();
                let (config, anchor) = (self.config.clone(), self.scheduler.anchor());
                self.ask(
                    move |db| Restored::read(db, &config, db.clock()?.map_or(anchor, |(_, stored)| stored), now),
                    Self::recovered,
                );
            }
            Room::Low(Some(at)) if at <= now => {
                self.space.room = Room::Low(None);
                self.ask(|db| Ok(db.has_room()), Self::probed);
            }
            _ => {}
        }
    }

    fn recovered(&mut self, restored: Restored) {
        self.replace_scheduler(restored, Room::Low(Some(self.clock.now() + PAUSE)));
    }

    /// Reads no request and advances no job, until [`go_on_with`](Self::go_on_with).
    pub fn stand_still(&mut self) {
        self.space.room = Room::Recovering(None);
    }

    pub fn go_on_with(&mut self, restored: Restored) {
        self.replace_scheduler(restored, Room::Enough);
    }

    fn replace_scheduler(&mut self, Restored { scheduler, tokens }: Restored, room: Room) {
        (self.scheduler, self.tokens) = (scheduler, tokens);
        self.set_room(room);
        self.errands.prune_by(self.clock.now());
        self.reconcile();
        self.call_roll();
        std::mem::take(&mut self.space.postponed).into_iter().for_each(|then| then(self));
    }

    fn probed(&mut self, has_room: bool) {
        if has_room {
            log::info!("the disk has room again");
        }
        self.set_room(if has_room { Room::Enough } else { Room::Low(Some(self.clock.now() + PAUSE)) });
    }

    fn set_room(&mut self, room: Room) {
        self.space.room = room;
        self.restall();
    }

    /// What keeps every attempt from starting, for as long as it lasts.
    pub fn hindrance(&self) -> Option<&'static str> {
        match (self.phase, self.space.room) {
            (Phase::Running, Room::Enough) => None,
            (Phase::Running, _) => Some(FULL),
            _ => Some(STOPPING),
        }
    }

    pub fn restall(&mut self) {
        let (until, why) = self.hindrance().map_or((self.clock.now(), ""), |why| (Instant::NEVER, why));
        Kind::ALL.iter().for_each(|kind| self.scheduler.stall(*kind, until, why));
    }
}
