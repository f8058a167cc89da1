//! The poll loop.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use mio::{Events, Interest, Poll, Token};
use serde::Serialize;
use signal_hook_mio::v1_0::Signals;

use super::access::{Role, peer_of};
use super::alarm::Alarm;
use super::attempts::Attempts;
use super::clients::{Caller, Clients};
use super::connection::Input;
use super::errands::Errands;
use super::journal::{Answer, Journal, Mailbox, Message};
use super::listener::{Listener, Pinned, Watch};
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
use crate::store::{Db, Outcome, Seq, StoreError};
use crate::time::{Instant, Span, Timestamp};
use crate::worker::Setup;

pub const LISTENER: Token = Token(0);
pub const SIGNALS: Token = Token(1);
pub const ALARM: Token = Token(2);
pub const MAILBOX: Token = Token(3);
pub const WATCH: Token = Token(4);

/// What one client may have of a turn: steps, and bytes of requests.
const STEPS: usize = 256;
const BYTES: usize = 256 << 10;
const ACCEPTS: usize = 64;

pub struct Server {
    pub options: Daemon,
    pub config: Config,
    pub setup: Arc<Setup>,
    pub own_uid: u32,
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
    pub sources: Sources,
}

/// All that can wake the loop.
pub struct Sources {
    pub poll: Poll,
    pub inbox: Receiver<Message>,
    pub listener: Listener,
    /// When to look for new connections without being told of any.
    pub accept_at: Instant,
    /// Whether the last try failed, and the log has said so.
    pub accept_fails: bool,
    pub signals: Signals,
    pub alarm: Alarm,
    pub watch: Option<Watch>,
    pub database: Pinned,
    pub log: Pinned,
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
        let must_close = ended.is_ok() || (self.sources.log.is_gone() && !self.sources.database.is_gone());
        self.shut_down(must_close);
        ended
    }

    fn turn(&mut self, events: &Events) -> Result<(), DaemonError> {
        self.follow_clocks();
        for event in events {
            match event.token() {
                LISTENER => self.sources.accept_at = self.clock.now(),
                SIGNALS => self.sources.signals.pending().for_each(|signal| self.on_signal(signal)),
                ALARM => self.sources.alarm.rang(),
                WATCH => self.check_files()?,
                MAILBOX => {}
                _ => self.clients.notice(event),
            }
        }
        for _ in 0..self.sources.inbox.len() {
            if let Ok(message) = self.sources.inbox.try_recv() {
                self.on_message(message)?;
            }
        }
        self.mind_space();
        self.mind_stop();
        if self.is_serving() {
            self.accept();
            self.read_requests();
            self.scheduler.most_jobs = self.config.bounds.jobs.saturating_sub(self.given_up);
            self.scheduler.advance(self.clock.now());
            self.serve_waiting();
            self.mind_retention();
            self.absorb();
        }
        self.journal.flush();
        for client in self.clients.flush(self.journal.committed) {
            self.waiters.forget(client);
            self.lessees.remove(client);
        }
        self.notifier.mind(&self.scheduler, self.given_up, self.clock.now());
        Ok(())
    }

    fn is_serving(&self) -> bool {
        !self.space.is_recovering() && self.phase != Phase::Closing
    }

    fn sleep(&mut self, events: &mut Events) -> io::Result<()> {
        let now = self.clock.now();
        let mut wake = self.space.next_wake().min(self.phase.next_wake()).min(self.notifier.next_wake());
        if self.is_serving() {
            let own =
                [self.waiters.next_wake(), self.lessees.next_wake(), self.errands.next_wake(), self.sources.accept_at];
            wake = own.into_iter().fold(wake.min(self.scheduler.next_wake()), Instant::min);
        }
        let is_busy = wake <= now || (self.is_serving() && self.clients.has_work());
        if !is_busy {
            self.sources.alarm.set(wake, self.journal.is_idle(), &self.clock)?;
        }
        match self.sources.poll.poll(events, is_busy.then_some(Duration::ZERO)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            polled => polled,
        }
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
                return Err(DaemonError::of(
                    format!("stopping, since the store {} has failed", self.sources.database.path.display()),
                    cause,
                ));
            }
        }
        Ok(())
    }

    fn accept(&mut self) {
        let now = self.clock.now();
        if now < self.sources.accept_at {
            return;
        }
        for _ in 0..ACCEPTS {
            let accepted = self.sources.listener.socket.accept();
            let has_failed = std::mem::take(&mut self.sources.accept_fails);
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return self.sources.accept_at = Instant::NEVER,
                Err(error) => {
                    if !has_failed {
                        log::warn!("cannot accept a connection, and will keep trying: {error}");
                    }
                    self.sources.accept_fails = true;
                    return self.sources.accept_at = now + Span::from_millis(250);
                }
            };
            let admitted = peer_of(&stream).and_then(|peer| {
                let (role, limit) =
                    (Role::of(&peer, &self.config, self.own_uid), self.config.bounds.connections as usize);
                self.clients.admit(stream, peer, role, limit, self.sources.poll.registry())
            });
            if let Err(error) = admitted {
                log::debug!("a new connection was dropped: {error}");
            }
        }
    }

    fn read_requests(&mut self) {
        for client in self.clients.take_readers() {
            let mut bytes = 0;
            for _ in 0..STEPS {
                match self.clients.next(client) {
                    Input::Request(request, len) => {
                        bytes += len;
                        self.on_request(client, request, len);
                    }
                    Input::PutOff(slot, asked) => self.show_at_last(Caller { client, slot }, asked),
                    Input::Partial => bytes += BYTES / 16,
                    Input::Nothing => break,
                }
                if bytes >= BYTES {
                    break;
                }
            }
        }
    }

    fn check_files(&mut self) -> Result<(), DaemonError> {
        // Clients in the backlog of a deleted socket would go with it.
        self.sources.accept_at = self.clock.now();
        self.accept();
        let Sources { watch: Some(watch), database, log, listener, poll, accept_at, .. } = &mut self.sources else {
            return Ok(());
        };
        watch.drain();
        if let Some(file) = [database, log].into_iter().find(|file| file.is_gone()) {
            return Err(DaemonError::of(
                file.path.display(),
                "the store was deleted or replaced, so nothing more can be kept; stopping",
            ));
        }
        if listener.own.as_ref().is_some_and(Pinned::is_gone) {
            log::warn!("the socket {} was deleted; making it again", listener.path.display());
            *listener =
                Listener::bind(&listener.path).map_err(|error| DaemonError::of(listener.path.display(), error))?;
            poll.registry().register(&mut listener.socket, LISTENER, Interest::READABLE)?;
            listener.own.iter().for_each(|own| watch.add(own));
            *accept_at = self.clock.now();
        }
        Ok(())
    }

    pub fn wall(&self) -> Timestamp {
        self.scheduler.anchor().wall(self.clock.now())
    }

    /// Answers once all that has happened so far is on disk.
    pub fn reply(&mut self, caller: Caller, reply: Result<impl Serialize, Problem>) {
        self.absorb();
        self.clients.reply(caller, protocol::encode(&reply), self.journal.barrier());
    }

    /// Answers with what a commit has just vouched for.
    pub fn answer(&mut self, caller: Caller, reply: Result<impl Serialize, Problem>) {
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
        self.journal.ask(|db| ask(db).map(|answer| Answer::Then(Box::new(|server| then(server, answer)))));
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
