//! All that can wake a loop: its own sources, and the process's socket, signals and files.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_channel::Receiver;
use mio::{Events, Interest, Poll, Registry, Token, Waker};
use signal_hook_mio::v1_0::Signals;

use super::access::{Role, peer_of};
use super::alarm::Alarm;
use super::clients::Clients;
use super::journal::{Bell, Mailbox};
use super::listener::{Listener, Pinned, Watch};
use super::{Clock, DaemonError};
use crate::config::Config;
use crate::time::{Instant, Span};

const LISTENER: Token = Token(0);
const SIGNALS: Token = Token(1);
const ALARM: Token = Token(2);
const MAILBOX: Token = Token(3);
const WATCH: Token = Token(4);

const AT_ONCE: Instant = Instant::from_micros(i64::MIN);
/// How many connections one turn takes on.
const ACCEPTS: usize = 64;

/// What every loop has. `M` is what other threads send it.
pub struct Sources<M> {
    pub poll: Poll,
    pub inbox: Receiver<M>,
    alarm: Alarm,
    bell: Arc<Bell>,
}

impl<M> Sources<M> {
    pub fn new() -> io::Result<(Self, Mailbox<M>)> {
        let (poll, (sender, inbox)) = (Poll::new()?, crossbeam_channel::unbounded());
        let bell = Arc::new(Bell { waker: Waker::new(poll.registry(), MAILBOX)?, has_rung: false.into() });
        let mailbox = Mailbox { sender, bell: Arc::clone(&bell) };
        Ok((Self { alarm: Alarm::new(poll.registry(), ALARM)?, poll, inbox, bell }, mailbox))
    }

    /// Passes each event on to whoever it concerns, and gives the signals that have come. The caller then
    /// takes all that is in the inbox.
    pub fn sort(&mut self, events: &Events, mut door: Option<&mut Door>, clients: &mut Clients) -> Vec<i32> {
        let mut signals = Vec::new();
        for event in events {
            match (event.token(), door.as_deref_mut()) {
                (LISTENER, Some(door)) => door.accept_at = AT_ONCE,
                (SIGNALS, Some(door)) => signals.extend(door.signals.pending()),
                // Clients in the backlog of a deleted socket would go with it, so they are taken first.
                (WATCH, Some(door)) => (door.accept_at, door.is_in_doubt) = (AT_ONCE, true),
                (ALARM, _) => self.alarm.rang(),
                (MAILBOX, _) => self.bell.has_rung.store(false, Ordering::SeqCst),
                _ => clients.notice(event),
            }
        }
        signals
    }

    /// Waits for an event, or until `wake`.
    pub fn sleep(&mut self, events: &mut Events, wake: Instant, is_idle: bool, clock: &Clock) -> io::Result<()> {
        let is_due = wake <= clock.now();
        if !is_due {
            self.alarm.set(wake, is_idle, clock)?;
        }
        match self.poll.poll(events, is_due.then_some(Duration::ZERO)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            polled => polled,
        }
    }
}

/// What only one loop of the process has.
pub struct Door {
    pub listener: Listener,
    signals: Signals,
    /// When to look for new connections without being told of any.
    accept_at: Instant,
    /// Whether the last try failed, and the log has said so.
    accept_fails: bool,
    watch: Option<Watch>,
    /// The store's files.
    pub files: Vec<Pinned>,
    /// Whether a file may have been deleted.
    is_in_doubt: bool,
}

impl Door {
    pub fn new(listener: Listener, signals: Signals) -> Self {
        Self {
            listener,
            signals,
            accept_at: AT_ONCE,
            accept_fails: false,
            watch: None,
            files: Vec::new(),
            is_in_doubt: false,
        }
    }

    pub fn open(&mut self, registry: &Registry, files: Vec<Pinned>) -> io::Result<()> {
        registry.register(&mut self.listener.socket, LISTENER, Interest::READABLE)?;
        registry.register(&mut self.signals, SIGNALS, Interest::READABLE)?;
        let watch = Watch::new(registry, WATCH).inspect_err(|error| log::debug!("cannot watch files: {error}")).ok();
        watch.iter().for_each(|watch| self.listener.own.iter().chain(&files).for_each(|file| watch.add(file)));
        (self.watch, self.files) = (watch, files);
        Ok(())
    }

    pub fn next_wake(&self) -> Instant {
        self.accept_at
    }

    /// Takes new connections on, and sees to files that have been deleted.
    pub fn mind(
        &mut self,
        clients: &mut Clients,
        config: &Config,
        registry: &Registry,
        now: Instant,
    ) -> Result<(), DaemonError> {
        for _ in 0..ACCEPTS {
            if now < self.accept_at {
                break;
            }
            self.accept(clients, config, registry, now);
        }
        if std::mem::take(&mut self.is_in_doubt) { self.check_files(registry) } else { Ok(()) }
    }

    fn accept(&mut self, clients: &mut Clients, config: &Config, registry: &Registry, now: Instant) {
        let has_failed = std::mem::take(&mut self.accept_fails);
        match self.listener.socket.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.accept_at = Instant::NEVER,
            Err(error) => {
                if !has_failed {
                    log::warn!("cannot accept a connection, and will keep trying: {error}");
                }
                (self.accept_fails, self.accept_at) = (true, now + Span::from_millis(250));
            }
            Ok((stream, _)) => {
                self.accept_at = now;
                let admitted = peer_of(&stream).and_then(|peer| {
                    clients.admit(stream, Role::of(&peer, config), peer, config.bounds.connections as usize, registry)
                });
                admitted.unwrap_or_else(|error| log::debug!("a new connection was dropped: {error}"));
            }
        }
    }

    fn check_files(&mut self, registry: &Registry) -> Result<(), DaemonError> {
        let Self { watch: Some(watch), files, listener, accept_at, .. } = self else { return Ok(()) };
        watch.drain();
        if let Some(file) = files.iter().find(|file| file.is_gone()) {
            return Err(DaemonError::of(
                file.path.display(),
                "the store was deleted or replaced, so nothing more can be kept; stopping",
            ));
        }
        if listener.own.as_ref().is_some_and(Pinned::is_gone) {
            log::warn!("the socket {} was deleted; making it again", listener.path.display());
            *listener =
                Listener::bind(&listener.path).map_err(|error| DaemonError::of(listener.path.display(), error))?;
            registry.register(&mut listener.socket, LISTENER, Interest::READABLE)?;
            listener.own.iter().for_each(|own| watch.add(own));
            *accept_at = AT_ONCE;
        }
        Ok(())
    }
}
