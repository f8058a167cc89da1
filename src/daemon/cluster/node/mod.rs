//! The loop that every daemon of a cluster runs, whether it leads or not.

mod reload;
mod session;
mod stop;

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use mio::Events;

use super::agent::Agent;
use super::courier::{self, Dispatch, Notice, Order};
use super::front::Front;
use super::letters::Session;
use crate::config::{Config, Postgres};
use crate::daemon::clients::{Caller, ClientId};
use crate::daemon::connection::Input;
use crate::daemon::door::{Door, Sources};
use crate::daemon::journal::Mailbox;
use crate::daemon::stop::Phase;
use crate::daemon::systemd::Notifier;
use crate::daemon::{Clock, Daemon, DaemonError};
use crate::job::Mark;
use crate::problem::{Code, Problem};
use crate::protocol::Request;
use crate::rules::Slots;
use crate::store::{Epoch, Folder, Lead, Logs, Seat};
use crate::time::Instant;
use crate::worker::{self, Done, Host, Setup};

enum Message {
    Courier(Notice),
    Done(Done),
    /// With whoever asked, and whether the leader is to hear of it.
    Loaded(Result<Box<Config>, Problem>, Option<Caller>, bool),
}

struct Node {
    options: Daemon,
    config: Config,
    clock: Clock,
    sources: Sources<Message>,
    door: Door,
    mailbox: Mailbox<Message>,
    courier: Dispatch,
    notifier: Notifier,
    front: Front,
    agent: Agent,
    phase: Phase,
    /// With the first that this process had.
    seat: Option<(Seat, Epoch)>,
    session: Option<(Session, Lead)>,
    /// How many it has begun.
    sessions: u64,
    /// Until when the node's lease is sure to outlast an attempt's ending.
    safe_until: Option<Instant>,
    /// Set from then until the attempts have ended, so that none can meet its own retry.
    is_fenced: bool,
    stalled_until: Instant,
    /// What the last stall was for.
    shortage: String,
    offered: Option<Result<Slots, String>>,
    /// The leader's, of all the cluster's jobs.
    summary: Option<String>,
    config_differs: bool,
    /// The session in which it has asked to leave.
    left_in: Option<Session>,
}

/// What tells this state folder from every other.
fn identity(folder: &Path) -> std::io::Result<Mark> {
    let path = folder.join("node-id");
    match std::fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let (mark, mut draft) = (Mark(rand::random()), tempfile::NamedTempFile::new_in(folder)?);
            writeln!(draft, "{mark}").and_then(|()| draft.as_file().sync_all())?;
            Ok(draft.persist(path).map(|_| mark)?)
        }
        text => {
            text?.trim().parse().map_err(|_| std::io::Error::other(format!("{} is damaged; remove it", path.display())))
        }
    }
}

pub fn serve(
    options: Daemon,
    config: Config,
    settings: Postgres,
    folder: &Folder,
    mut door: Door,
) -> Result<(), DaemonError> {
    let ((sources, mailbox), (clock, _), place) = (Sources::new()?, Clock::resume(None), settings.place());
    door.open(sources.poll.registry(), Vec::new())?;
    let host = Host::new(
        &door.listener.path,
        folder.path(),
        &clock.state.boot,
        Logs::of_node(folder.path()),
        config.bounds.attempt_output,
    );
    let (done, notices) = (mailbox.clone(), mailbox.clone());
    let agent =
        Agent::new(Arc::new(Setup { host, caller: worker::Caller::new(&config) }), folder.path(), move |result| {
            done.send(Message::Done(result))
        })?;
    let (courier, thread) =
        courier::start(&options, &config, settings, identity(folder.path())?, Clock::resume(None).0, move |notice| {
            notices.send(Message::Courier(notice))
        })?;
    log::info!(
        "retryd {} is listening on {}, with its jobs in {place}",
        env!("CARGO_PKG_VERSION"),
        door.listener.path.display()
    );
    if crate::store::Db::file(folder.path()).exists() {
        log::warn!(
            "the state folder also has a store of its own, whose jobs do not run now; move them with export and import"
        );
    }
    let (notifier, (front, phase, seat, session, safe_until, is_fenced, stalled_until, offered, config_differs)) =
        (Notifier::new(clock.now()), Default::default());
    let mut node = Node {
        options,
        config,
        clock,
        sources,
        door,
        mailbox,
        courier,
        notifier,
        front,
        agent,
        phase,
        seat,
        session,
        safe_until,
        is_fenced,
        stalled_until,
        shortage: String::new(),
        offered,
        summary: None,
        config_differs,
        left_in: None,
        sessions: 0,
    };
    let ran = node.run().map_err(|error| DaemonError::of(place, error));
    node.courier.order(Order::Leave(node.agent.is_idle()));
    drop((node, thread.join()));
    ran.inspect(|()| log::info!("stopped"))
}

impl Node {
    fn run(&mut self) -> Result<(), DaemonError> {
        let mut events = Events::with_capacity(1024);
        loop {
            let signals = self.sources.sort(&events, Some(&mut self.door), &mut self.front.clients);
            signals.into_iter().for_each(|signal| self.on_signal(signal));
            // First, since a node that wakes from a freeze must not act on its old letters.
            self.mind_lease();
            for message in self.sources.inbox.try_iter().take(self.sources.inbox.len()).collect::<Vec<_>>() {
                self.on_message(message)?;
            }
            if !self.is_leaving() {
                self.read_requests()?;
            }
            self.front.flush();
            self.mind_stop();
            let gathers_until = self.front.gathers_until(self.clock.now()).filter(|_| self.phase == Phase::Running);
            if gathers_until.is_none() {
                self.post();
            }
            let now = self.clock.now();
            self.notifier.mind(now, || {
                let summary = self.summary.as_deref().unwrap_or("waiting for the leader");
                let summary = if self.front.is_away() { "PostgreSQL is out of reach" } else { summary };
                format!("{summary}; {} running on this node", self.agent.running())
            });
            if self.phase == Phase::Closing {
                return Ok(());
            }
            let wakes = [
                gathers_until,
                self.safe_until,
                Some(self.stalled_until).filter(|until| now < *until),
                Some(if self.front.clients.has_work() { now } else { self.door.next_wake() })
                    .filter(|_| !self.is_leaving()),
                Some(self.notifier.next_wake()),
            ];
            let wake = wakes.into_iter().flatten().fold(self.phase.next_wake(), Instant::min);
            self.sources.sleep(&mut events, wake, false, &self.clock)?;
        }
    }

    fn read_requests(&mut self) -> Result<(), DaemonError> {
        self.door.mind(&mut self.front.clients, &self.config, self.sources.poll.registry(), self.clock.now())?;
        for client in self.front.clients.take_readers() {
            let mut share = Default::default();
            while let Some(input) = self.front.clients.next_within(client, &mut share) {
                if let Input::Request(request, len) = input {
                    self.on_request(client, request, len);
                }
            }
        }
        Ok(())
    }

    fn on_message(&mut self, message: Message) -> Result<(), DaemonError> {
        match message {
            Message::Done(done) => {
                done.result.as_ref().err().into_iter().for_each(|trouble| self.stall(trouble));
                self.front.outbox.extend(self.agent.ended(done));
            }
            Message::Loaded(loaded, caller, is_passed_on) => self.on_loaded(loaded, caller, is_passed_on),
            Message::Courier(Notice::Renewed { at, seat, roll }) => self.on_renewed(at, seat, &roll),
            Message::Courier(Notice::Letter(session, downs)) => {
                downs.into_iter().for_each(|down| self.on_letter(session, down))
            }
            Message::Courier(Notice::Away(cause)) => {
                if !self.front.is_away() {
                    log::warn!("PostgreSQL is out of reach, so requests are refused until it is back: {cause}");
                    self.notifier.ready();
                }
                self.session = None;
                self.front.end_session();
                self.front.set_away(Some(cause), self.clock.now());
            }
            Message::Courier(Notice::Refused(cause)) => return Err(DaemonError::of("cannot join", cause)),
        }
        Ok(())
    }

    fn on_request(&mut self, client: ClientId, request: Result<Request, Problem>, len: usize) {
        let clients = &mut self.front.clients;
        let (caller, Some(role)) =
            (clients.open(client, len + crate::daemon::requests::weight(&request)), clients.role(client))
        else {
            return;
        };
        match request.and_then(|request| role.check(&request).map(|()| request)) {
            Ok(Request::Reload(_)) => {
                clients.hold(caller);
                self.reload(Some(caller), true);
            }
            Ok(Request::Backup(_)) => self.front.refuse(
                caller,
                Problem::new(Code::Invalid, "the jobs are in PostgreSQL; back them up with pg_dump, or use export"),
            ),
            Ok(request) => self.front.forward(caller, role, request, self.clock.now()),
            Err(problem) => self.front.refuse(caller, problem),
        }
    }
}
