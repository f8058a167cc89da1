//! The poll loop.

use std::io;
use std::sync::Arc;

use mio::Events;
use serde::Serialize;

use super::attempts::Attempts;
use super::clients::{Caller, ClientId, Clients};
use super::cluster::{Leader, Ledger};
use super::connection::Input;
use super::door::{Door, Sources};
use super::errands::Errands;
use super::journal::{Answer, Journal, Mailbox, Message};
use super::metrics::Metrics;
use super::reload::Reloads;
use super::space::Space;
use super::stop::Phase;
use super::systemd::Notifier;
use super::tokens::Tokens;
use super::waiting::{Lessees, Waiters};
use super::{Clock, Daemon, DaemonError};
use crate::config::Config;
use crate::problem::{Code, Problem};
use crate::protocol;
use crate::scheduler::Scheduler;
use crate::store::{Db, Entry, Outcome, Seq, StoreError};
use crate::time::{Instant, Timestamp};
use crate::worker::Setup;

pub struct Server {
    pub options: Daemon,
    pub config: Config,
    pub setup: Arc<Setup>,
    pub started_at: Timestamp,
    pub clock: Clock,
    pub scheduler: Scheduler,
    pub journal: Journal,
    /// Failed and expired jobs, as of the last commit.
    pub given_up: u64,
    pub attempts: Attempts,
    pub clients: Clients,
    pub waiters: Waiters,
    pub lessees: Lessees,
    pub tokens: Tokens,
    pub errands: Errands,
    pub reloads: Reloads,
    pub space: Space,
    pub phase: Phase,
    pub metrics: Metrics,
    pub notifier: Notifier,
    pub mailbox: Mailbox,
    pub sources: Sources<Message>,
    /// On one machine the server has the socket. In a cluster it leads, and the nodes have the sockets.
    pub door: Option<Door>,
    pub leader: Option<Leader>,
    pub ledger: Ledger,
}

impl Server {
    pub fn run(mut self) -> Result<(), DaemonError> {
        let mut events = Events::with_capacity(1024);
        let ended = loop {
            if let Err(error) = self.turn(&events) {
                break Err(error);
            }
            if self.has_stopped() {
                break Ok(());
            }
            if let Err(error) = self.sleep(&mut events) {
                break Err(error.into());
            }
        };
        // A deleted log is still open, and closing the store saves its commits into the database.
        let must_close = ended.is_ok()
            || self
                .door
                .as_ref()
                .is_some_and(|door| matches!(&door.files[..], [database, log] if log.is_gone() && !database.is_gone()));
        self.shut_down(must_close);
        ended
    }

    fn turn(&mut self, events: &Events) -> Result<(), DaemonError> {
        self.follow_clocks();
        self.sources
            .sort(events, self.door.as_mut(), &mut self.clients)
            .into_iter()
            .for_each(|signal| self.on_signal(signal));
        for _ in 0..self.sources.inbox.len() {
            if let Ok(message) = self.sources.inbox.try_recv() {
                self.on_message(message)?;
            }
        }
        self.mind_space();
        self.mind_stop();
        if self.is_serving() {
            if let Some(door) = &mut self.door {
                door.mind(&mut self.clients, &self.config, self.sources.poll.registry(), self.clock.now())?;
            }
            self.serve_heirs();
            self.read_requests();
            self.scheduler.most_jobs = self.config.bounds.jobs.saturating_sub(self.given_up);
            self.scheduler.advance(self.clock.now());
            self.serve_waiting();
            self.mind_retention();
            self.absorb();
        }
        self.journal.flush();
        let ended = self.clients.flush(self.journal.committed);
        ended.iter().for_each(|client| self.forget(*client));
        self.post(&ended);
        self.notifier
            .mind(self.clock.now(), || super::systemd::status(&self.scheduler, self.given_up, self.clock.now()));
        Ok(())
    }

    pub fn forget(&mut self, client: ClientId) {
        self.waiters.forget(client);
        self.lessees.remove(client);
        self.errands.counts.retain(|caller, _| caller.client != client);
    }

    fn is_serving(&self) -> bool {
        !self.space.is_recovering() && self.phase != Phase::Closing
    }

    fn sleep(&mut self, events: &mut Events) -> io::Result<()> {
        let now = self.clock.now();
        let mut wake = self.space.next_wake().min(self.phase.next_wake()).min(self.notifier.next_wake());
        if self.is_serving() {
            let own = [
                self.waiters.next_wake(),
                self.lessees.next_wake(),
                self.errands.next_wake(),
                self.door.as_ref().map_or(Instant::NEVER, Door::next_wake),
            ];
            wake = own.into_iter().fold(wake.min(self.scheduler.next_wake()), Instant::min);
        }
        let has_work = self.is_serving() && self.clients.has_work();
        self.sources.sleep(events, if has_work { now } else { wake }, self.journal.is_idle(), &self.clock)
    }

    fn follow_clocks(&mut self) {
        if self.space.is_recovering() {
            return;
        }
        let jolts = self.clock.jolts(self.scheduler.anchor());
        if let Some(slept) = jolts.slept {
            self.scheduler.woke(slept);
        }
        if let Some(anchor) = jolts.stepped {
            log::info!(
                "the wall clock has stepped by {}; waits keep their lengths",
                anchor.distance(self.scheduler.anchor())
            );
            self.scheduler.set_anchor(anchor, self.clock.now());
            self.errands.prune_by(self.clock.now());
        }
    }

    fn on_message(&mut self, message: Message) -> Result<(), DaemonError> {
        match message {
            Message::Done(done) => self.on_done(done),
            Message::Then(then) => then(self),
            Message::Store(Outcome::Committed { seq, answers, took, given_up }) => {
                (self.journal.committed, self.given_up) = (seq, given_up);
                self.metrics.committed(took);
                self.attempts.committed(seq);
                self.clients.committed();
                for answer in answers {
                    if let Answer::Then(then) = answer {
                        then(self);
                    }
                }
            }
            Message::Store(Outcome::Full(cause)) => self.on_full(&cause),
            // Whether the last commit is on disk is for the next start to read, so nobody is refused.
            Message::Store(Outcome::Broken(cause)) => {
                let what = match self.door.as_ref().and_then(|door| door.files.first()) {
                    Some(file) => format!("stopping, since the store {} has failed", file.path.display()),
                    None => "the store has failed".to_owned(),
                };
                return Err(DaemonError::of(what, cause));
            }
        }
        Ok(())
    }

    fn read_requests(&mut self) {
        for client in self.clients.take_readers() {
            let mut share = Default::default();
            while let Some(input) = self.clients.next_within(client, &mut share) {
                match input {
                    Input::Request(request, len) => self.on_request(client, request, len),
                    Input::PutOff(slot, asked) => self.show_at_last(Caller { client, slot }, asked),
                    Input::Partial | Input::Nothing => {}
                }
            }
        }
    }

    pub fn wall(&self) -> Timestamp {
        self.scheduler.anchor().wall(self.clock.now())
    }

    /// Answers once all that has happened so far is on disk.
    pub fn reply(&mut self, caller: Caller, reply: Result<impl Serialize, Problem>) {
        self.absorb();
        // A refusal is kept too, or its request could take effect after later ones. But once its session has
        // ended, that may be the refusal's very cause.
        let is_kept = |_: &_| reply.is_ok() || self.clients.role(caller.client).is_some();
        let (line, slip) = (protocol::encode(&reply), self.ledger.end_work(caller).filter(is_kept));
        self.enter(slip, || Entry::replied(&line));
        self.clients.reply(caller, line, self.journal.barrier());
    }

    pub fn refuse(&mut self, caller: Caller, problem: Problem) {
        self.reply(caller, Err::<protocol::Done, _>(problem));
    }

    /// Answers with what a commit has just vouched for.
    pub fn answer(&mut self, caller: Caller, reply: Result<impl Serialize, Problem>) {
        self.ledger.end_work(caller);
        self.clients.reply(caller, protocol::encode(&reply), Seq::default());
    }

    /// Runs `ask` on the store's thread, after all that has happened so far, and `then` here once
    /// that is on disk.
    pub fn ask<T: Send + 'static>(
        &mut self,
        ask: impl FnOnce(&mut Db) -> Result<T, StoreError> + Send + 'static,
        then: impl FnOnce(&mut Self, T) + Send + 'static,
    ) {
        self.absorb();
        self.journal.ask_then(ask, then);
    }

    /// Runs `slow` on a thread of its own, and `then` here afterwards.
    pub fn offload<T: Send + 'static, F: FnOnce(&mut Self, Result<T, Problem>) + Send + 'static>(
        &mut self,
        slow: impl FnOnce() -> Result<T, Problem> + Send + 'static,
        then: F,
    ) {
        let (mailbox, (give, take)) = (self.mailbox.clone(), crossbeam_channel::bounded::<F>(1));
        let internal = |cause: String| Problem::new(Code::Internal, cause);
        let spawned = std::thread::Builder::new().name("helper".to_owned()).spawn(move || {
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(slow))
                .unwrap_or_else(|_| Err(internal("retryd panicked, which is a bug".to_owned())));
            if let Ok(then) = take.recv() {
                mailbox.send(Message::Then(Box::new(|server| then(server, result))));
            }
        });
        match spawned {
            Ok(_) => drop(give.send(then)),
            Err(error) => then(self, Err(internal(format!("the daemon cannot start a thread ({error}); try again")))),
        }
    }
}
