//! From nothing to a server that is ready for its first turn.

use std::io;
use std::sync::Arc;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_mio::v1_0::Signals;

use super::attempts::Attempts;
use super::cluster::{self, Leader};
use super::door::{Door, Sources};
use super::journal::{Journal, Mailbox, Message};
use super::listener::{Listener, Pinned};
use super::server::Server;
use super::space::Space;
use super::systemd::Notifier;
use super::tokens::Tokens;
use super::{Clock, Daemon, DaemonError};
use crate::config::Config;
use crate::job::Kind;
use crate::scheduler::Scheduler;
use crate::store::{Db, Epoch, Folder, Location, StoreError};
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

/// A server with neither a door nor a lead yet.
fn server(
    options: Daemon,
    config: Config,
    mut db: Db,
    (sources, mailbox): (Sources<Message>, Mailbox),
) -> Result<Server, StoreError> {
    let (clock, anchor) = match config.postgres {
        Some(_) => Clock::following(|| db.database_now(), db.clock()?.map(|(_, anchor)| anchor))?,
        None => Clock::resume(db.clock()?),
    };
    let config = config.remembering(&db.definitions()?);
    let Restored { scheduler, tokens } = Restored::read(&mut db, &config, anchor, clock.now())?;
    db.trust()?;
    db.begin()?;
    db.set_clock(&clock.state, anchor)?;
    db.configure(&config)?;
    db.commit()?;
    let (attempts, has_room, given_up) = (Attempts::new(&mailbox), db.has_room(), db.given_up());
    let host =
        Host::new(&options.socket, &options.state_dir, &clock.state.boot, db.logs(), config.bounds.attempt_output);
    let mut server = Server {
        journal: Journal::start(db, mailbox.clone(), attempts.inbox(Kind::Command), attempts.inbox(Kind::Http))?,
        setup: Arc::new(Setup { host, caller: Caller::new(&config) }),
        started_at: Timestamp::now(),
        notifier: Notifier::silent(),
        clients: Default::default(),
        waiters: Default::default(),
        lessees: Default::default(),
        errands: Default::default(),
        reloads: Default::default(),
        phase: Default::default(),
        metrics: Default::default(),
        ledger: Default::default(),
        space: Space::default(),
        door: None,
        leader: None,
        sources,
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
    server.errands.prune_by(server.clock.now());
    server.config.warnings().iter().for_each(|warning| log::warn!("{warning}"));
    Ok(server)
}

/// The server of a cluster. `leader` is told when it begins.
pub fn lead(
    options: Daemon,
    config: Config,
    epoch: Epoch,
    sources: (Sources<Message>, Mailbox),
    leader: impl FnOnce(Instant) -> Leader,
) -> Result<Server, DaemonError> {
    let location = Location { folder: options.state_dir.clone(), postgres: config.postgres.clone() };
    let server = Db::lead(&location, epoch).and_then(|mut db| {
        let ledger = db.read_ledger()?.into_iter().collect();
        Ok(Server { ledger, ..server(options, config, db, sources)? })
    });
    let mut server = server.map_err(|error| DaemonError::of("cannot read the store", error))?;
    // The last leader may have died just after an import, whose running attempts are on no node.
    server.reconcile();
    log::info!("leading, with {}", count(server.scheduler.unfinished(), "unfinished job"));
    Ok(Server { leader: Some(leader(server.clock.now())), ..server })
}

pub fn serve(mut options: Daemon) -> Result<(), DaemonError> {
    let passed =
        Listener::passed().map_err(|error| DaemonError::of("cannot use the socket that systemd has passed", error))?;
    shed_inheritance()?;
    // From here on a signal waits for the loop, rather than ending the process.
    let signals = Signals::new([SIGTERM, SIGINT, SIGHUP])?;
    let config = options.load_config()?;
    let folder = Folder::claim(&options.state_dir);
    let folder = folder.map_err(|error| {
        DaemonError::of(format!("cannot use the state folder {}", options.state_dir.display()), error)
    })?;
    options.state_dir = folder.path().to_owned();
    // Clients that come during a long recovery wait in the socket's backlog.
    let listener = passed.map_or_else(|| Listener::bind(&options.socket), Ok);
    let listener =
        listener.map_err(|error| DaemonError::of(format!("cannot listen on {}", options.socket.display()), error))?;
    options.socket.clone_from(&listener.path);
    let mut door = Door::new(listener, signals);
    if let Some(settings) = config.postgres.clone() {
        return cluster::serve(options, config, settings, &folder, door);
    }
    let (files, sources) = ([Db::file(folder.path()), Db::log_file(folder.path())], Sources::new()?);
    let server = Db::open(folder).and_then(|db| server(options, config, db, sources));
    let mut server =
        server.map_err(|error| DaemonError::of(format!("cannot open the store {}", files[0].display()), error))?;
    door.open(server.sources.poll.registry(), files.iter().map(|file| Pinned::at(file)).collect::<io::Result<_>>()?)?;
    (server.door, server.notifier) = (Some(door), Notifier::new(server.clock.now()));
    server.reap().map_err(|trouble| DaemonError::of("cannot start the workers", trouble.0))?;
    let (Daemon { socket, state_dir, .. }, unfinished) =
        (&server.options, count(server.scheduler.unfinished(), "unfinished job"));
    log::info!(
        "retryd {} is listening on {}, with {unfinished} in {}",
        env!("CARGO_PKG_VERSION"),
        socket.display(),
        state_dir.display()
    );
    server.notifier.ready();
    server.run()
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
