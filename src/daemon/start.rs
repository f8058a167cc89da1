//! From nothing to a server that is ready for its first turn.

use std::io;
use std::sync::Arc;

use mio::{Interest, Poll, Waker};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_mio::v1_0::Signals;

use super::alarm::Alarm;
use super::attempts::Attempts;
use super::journal::{Journal, Mailbox};
use super::listener::{Listener, Pinned, Watch};
use super::server::{ALARM, LISTENER, MAILBOX, SIGNALS, Server, Sources, WATCH};
use super::space::Space;
use super::systemd::Notifier;
use super::tokens::Tokens;
use super::{Clock, Daemon, DaemonError};
use crate::config::Config;
use crate::job::Kind;
use crate::scheduler::Scheduler;
use crate::store::{Db, Folder, StoreError};
use crate::text::count;
use crate::time::{Anchor, Instant, Timestamp};
use crate::worker::{Caller, Host, Setup};

impl Daemon {
    pub(super) fn load_config(&self) -> Result<Config, crate::config::ConfigError> {
        match &self.config {
            Some(file) => Config::load(file, &self.backoffs),
            None => Config::built_in(&self.backoffs),
        }
    }
}

/// All of the daemon's state that the store can give back.
pub struct Restored {
    pub scheduler: Scheduler,
    pub tokens: Tokens,
}

impl Restored {
    pub fn read(db: &mut Db, config: &Config, anchor: Anchor, now: Instant) -> Result<Self, StoreError> {
        let mut scheduler = Scheduler::new(Arc::clone(&config.rules), anchor, rand::random());
        db.restore(&mut scheduler, now)?;
        Ok(Self { scheduler, tokens: db.tokens(now)?.into_iter().collect() })
    }
}

fn open(folder: Folder, config: Config) -> Result<(Db, Config, Clock, Restored), StoreError> {
    let mut db = Db::open(folder)?;
    let (clock, anchor) = Clock::resume(db.clock()?);
    let config = config.remembering(&db.definitions()?);
    let restored = Restored::read(&mut db, &config, anchor, clock.now())?;
    db.trust()?;
    db.drop_snapshots();
    db.begin()?;
    db.set_clock(&clock.state, anchor)?;
    db.configure(&config)?;
    db.commit()?;
    Ok((db, config, clock, restored))
}

pub fn start(mut options: Daemon) -> Result<Server, DaemonError> {
    let passed =
        Listener::passed().map_err(|error| DaemonError::of("cannot use the socket that systemd has passed", error))?;
    shed_inheritance()?;
    // From here on a signal waits for the loop, rather than ending the process.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let config = options.load_config()?;
    let folder = Folder::claim(&options.state_dir);
    let folder = folder.map_err(|error| {
        DaemonError::of(format!("cannot use the state folder {}", options.state_dir.display()), error)
    })?;
    options.state_dir = folder.path().to_owned();
    // Clients that come during a long recovery wait in the socket's backlog.
    let listener = passed.map_or_else(|| Listener::bind(&options.socket), Ok);
    let mut listener =
        listener.map_err(|error| DaemonError::of(format!("cannot listen on {}", options.socket.display()), error))?;
    let file = Db::file(&options.state_dir);
    let opened = open(folder, config)
        .map_err(|error| DaemonError::of(format!("cannot open the store {}", file.display()), error));
    let (db, config, clock, Restored { scheduler, tokens }) = opened?;

    let poll = Poll::new()?;
    let registry = poll.registry();
    registry.register(&mut listener.socket, LISTENER, Interest::READABLE)?;
    registry.register(&mut signals, SIGNALS, Interest::READABLE)?;
    let (database, watch) = (
        Pinned::at(&file)?,
        Watch::new(registry, WATCH).inspect_err(|error| log::debug!("cannot watch files: {error}")).ok(),
    );
    let log = Pinned::at(&Db::log_file(&options.state_dir))?;
    watch.iter().for_each(|watch| listener.own.iter().chain([&database, &log]).for_each(|file| watch.add(file)));
    let (sender, inbox) = crossbeam_channel::unbounded();
    let mailbox = Mailbox { sender, waker: Arc::new(Waker::new(registry, MAILBOX)?) };
    let attempts = Attempts::new(&mailbox);
    let host =
        Host::new(&listener.path, &options.state_dir, &clock.state.boot, db.logs(), config.bounds.attempt_output);
    let (has_room, given_up, now) = (db.has_room(), db.given_up(), clock.now());
    let mut server = Server {
        journal: Journal::start(db, mailbox.clone(), attempts.inbox(Kind::Command), attempts.inbox(Kind::Http))?,
        sources: Sources {
            alarm: Alarm::new(registry, ALARM)?,
            poll,
            inbox,
            listener,
            accept_at: now,
            accept_fails: false,
            signals,
            watch,
            database,
            log,
        },
        setup: Arc::new(Setup { host, caller: Caller::new(&config) }),
        own_uid: rustix::process::geteuid().as_raw(),
        started_at: Timestamp::now(),
        notifier: Notifier::new(now),
        clients: Default::default(),
        waiters: Default::default(),
        lessees: Default::default(),
        errands: Default::default(),
        reloads: Default::default(),
        phase: Default::default(),
        metrics: Default::default(),
        space: Space::default(),
        options,
        config,
        clock,
        scheduler,
        given_up,
        attempts,
        tokens,
        mailbox,
    };
    if !has_room {
        server.run_low("there is no room for the reserve");
    }
    server.reap().map_err(|trouble| DaemonError::of("cannot start the workers", trouble.0))?;
    server.errands.prune_by(now);
    server.config.warnings().iter().for_each(|warning| log::info!("{warning}"));
    let (socket, unfinished) =
        (server.sources.listener.path.display(), count(server.scheduler.unfinished(), "unfinished job"));
    log::info!(
        "retryd {} is listening on {socket}, with {unfinished} in {}",
        env!("CARGO_PKG_VERSION"),
        server.options.state_dir.display()
    );
    server.notifier.ready();
    Ok(server)
}

pub fn ignored_signals() -> io::Result<Vec<i32>> {
    let status = std::fs::read_to_string("/proc/self/status")
        .map_err(|error| io::Error::other(format!("retryd needs /proc: {error}")))?;
    let bits =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok()).unwrap_or(0);
    Ok((1..=64).filter(|signal| bits >> (signal - 1) & 1 == 1).collect())
}

/// Commands would inherit whatever the daemon's parent left ignored, blocked or open.
fn shed_inheritance() -> io::Result<()> {
    let ignored = ignored_signals()?;
    // A handler that does nothing acts like ignoring here, but a child starts with the default.
    // A write past the limit on file sizes is then an error rather than the end.
    for signal in ignored.into_iter().filter(|signal| *signal != libc::SIGPIPE).chain([libc::SIGXFSZ]) {
        if !signal_hook::consts::FORBIDDEN.contains(&signal) {
            drop(signal_hook::flag::register(signal, Arc::default()));
        }
    }
    nix::sys::signal::SigSet::empty().thread_set_mask()?;
    for fd in std::fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<i32>().ok())
        .filter(|fd| *fd > 2)
    {
        // SAFETY: this only sets a flag, and fails without harm on a descriptor that has been closed.
        unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    Ok(())
}
