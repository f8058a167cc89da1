//! The loop that every daemon of a cluster runs, whether it leads or not.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;

use mio::Events;
use signal_hook::consts::SIGHUP;

use super::agent::Agent;
use super::courier::{self, Dispatch, Notice, Order};
use super::front::Front;
use super::letters::{Down, Letter, Session, Up};
use crate::config::{Config, Postgres};
use crate::daemon::access::Role;
use crate::daemon::clients::{Caller, ClientId};
use crate::daemon::connection::Input;
use crate::daemon::door::{Door, Sources};
use crate::daemon::journal::Mailbox;
use crate::daemon::stop::{self, ENDING, Phase};
use crate::daemon::systemd::Notifier;
use crate::daemon::{Clock, Daemon, DaemonError};
use crate::job::{Bytes, Mark};
use crate::problem::{Code, Problem};
use crate::protocol::Request;
use crate::rules::Slots;
use crate::store::{Epoch, Folder, Lead, Logs, PIECE, Post, Roll, Seat};
use crate::time::{Instant, Span};
use crate::worker::{self, Done, Host, Setup, Trouble};

/// Attempts are ended this long before the node's lease runs out, which covers `SIGKILL`.
const MARGIN: Span = Span::from_secs(6);
const STALL: Span = Span::from_secs(1);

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
            self.door.mind(&mut self.front.clients, &self.config, self.sources.poll.registry(), self.clock.now())?;
            for client in self.front.clients.take_readers() {
                let mut share = Default::default();
                while let Some(input) = self.front.clients.next_within(client, &mut share) {
                    if let Input::Request(request, len) = input {
                        self.on_request(client, request, len);
                    }
                }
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
                Some(self.door.next_wake()),
                Some(self.notifier.next_wake()),
            ];
            let wake = wakes.into_iter().flatten().fold(self.phase.next_wake(), Instant::min);
            self.sources.sleep(
                &mut events,
                if self.front.clients.has_work() { now } else { wake },
                false,
                &self.clock,
            )?;
        }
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

    fn on_renewed(&mut self, at: Instant, seat: Seat, roll: &Roll) {
        self.safe_until = Some(at + Span::from_micros(Post::NODE_LEASE.as_micros() - MARGIN.as_micros()));
        if self.front.is_away() || self.seat.is_none() {
            log::info!("this is node '{}' of the cluster", seat.name);
            self.front.set_away(None, at);
            self.notifier.ready();
        }
        let is_new = self.seat.as_ref().is_none_or(|(old, _)| *old != seat);
        let first_epoch = self.seat.as_ref().map_or(seat.epoch, |(_, first)| *first);
        let leader = roll.members.iter().find(|member| roll.lead.is_some_and(|lead| lead.node == member.seat.node));
        if is_new || self.session.map(|(_, lead)| lead) != roll.lead {
            self.front.end_session();
            self.sessions += 1;
            let session =
                |lead: Lead| Session { node: seat.node, epoch: seat.epoch, serial: self.sessions, lead: lead.epoch };
            self.session = roll.lead.map(|lead| (session(lead), lead));
            if let Some(leader) = leader {
                log::info!("node '{}' leads", leader.seat.name);
                self.front.outbox.push(Up::Hello {
                    name: seat.name.clone(),
                    first_epoch,
                    attempts: self.agent.marks(),
                });
                self.front.outbox.extend(self.agent.results());
                self.front.begin_session(self.clock.now());
                self.offered = None;
            }
        }
        if let Some(leader) = leader
            && (leader.config != self.config.digest) != self.config_differs
        {
            self.config_differs ^= true;
            if self.config_differs {
                log::warn!(
                    "this node's config differs from that of the leader, node '{}', whose policies, queues, targets, templates and schedules hold",
                    leader.seat.name
                );
            }
        }
        self.seat = Some((seat, first_epoch));
    }

    fn on_letter(&mut self, session: Session, down: Down) {
        match down {
            _ if self.session.is_none_or(|(current, _)| current != session) => {}
            Down::Work { start, spec, nonce } => {
                let begun = self
                    .offer()
                    .is_ok()
                    .then(|| self.agent.begin(start, spec, nonce).map_err(|trouble| self.stall(&trouble)));
                if begun != Some(Ok(())) {
                    self.front.outbox.push(Up::Done { id: start.id, mark: start.grant.mark, report: None });
                }
            }
            Down::Stop { mark, outcome } => self.agent.stop(mark, outcome),
            Down::Stored { mark } => self.agent.stored(mark),
            Down::OutputStored => self.agent.output_stored(),
            Down::Replies { client, lines } => self.front.on_replies(ClientId(client), &lines, self.clock.now()),
            Down::Peek { peek, id, n, stream, offset } => {
                let piece = self.agent.logs.read(id, n, stream, offset, PIECE).unwrap_or_default();
                self.front.outbox.push(Up::Piece { peek, cut: piece.cut, data: Bytes(piece.data) });
            }
            Down::Summary(summary) => self.summary = Some(summary),
            Down::Released => self.phase = Phase::Closing,
            Down::OfferAgain => self.offered = None,
            Down::Reload => self.reload(None, false),
        }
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

    fn reload(&mut self, caller: Option<Caller>, is_passed_on: bool) {
        if self.phase == Phase::Running {
            self.notifier.reloading();
        }
        let (options, mailbox, old) = (self.options.clone(), self.mailbox.clone(), self.config.clone());
        let load =
            move || mailbox.send(Message::Loaded(options.reload_config(&old).map(Box::new), caller, is_passed_on));
        if let Err(error) = std::thread::Builder::new().name("helper".to_owned()).spawn(load) {
            self.on_loaded(
                Err(Problem::new(Code::Internal, format!("the daemon cannot start a thread ({error}); try again"))),
                caller,
                false,
            );
        }
    }

    fn on_loaded(&mut self, loaded: Result<Box<Config>, Problem>, caller: Option<Caller>, is_passed_on: bool) {
        if self.phase == Phase::Running {
            self.notifier.ready();
        }
        let config = match loaded {
            Ok(config) => config,
            Err(problem) => {
                log::error!("the config was not reloaded, and the old one still runs: {problem}");
                return caller.into_iter().for_each(|caller| self.front.refuse(caller, problem.clone()));
            }
        };
        self.agent.setup = Arc::new(self.agent.setup.reloaded(&config));
        self.front.clients.recast(|peer| Role::of(peer, &config));
        self.config = (*config).clone();
        self.courier.order(Order::Reloaded(config));
        match caller {
            Some(caller) => self.front.forward(caller, Role::Admin, Request::RELOAD, self.clock.now()),
            None => self.front.outbox.extend(is_passed_on.then_some(Up::Reload)),
        }
    }

    fn stall(&mut self, Trouble(cause): &Trouble) {
        if self.stalled_until <= self.clock.now() {
            log::warn!("a job could not start, which costs it no attempt; taking no more for {STALL}: {cause}");
        }
        (self.stalled_until, self.shortage) = (self.clock.now() + STALL, cause.clone());
    }

    fn mind_lease(&mut self) {
        if self.safe_until.take_if(|until| *until <= self.clock.now()).is_some() && self.agent.running() > 0 {
            log::warn!("this node cannot renew its lease, and ends its attempts before that runs out");
            self.is_fenced = true;
            self.front.outbox.extend(self.agent.interrupt_all());
        }
        self.is_fenced &= self.agent.running() > 0;
    }

    fn offer(&self) -> Result<Slots, String> {
        let now = self.clock.now();
        match () {
            () if self.phase != Phase::Running => Err(stop::STOPPING.to_owned()),
            () if now < self.stalled_until => Err(format!("the machine is short of something: {}", self.shortage)),
            () if self.is_fenced || self.safe_until.is_none_or(|until| until <= now) => {
                Err("the daemon was out of touch with the database, and is ending its attempts".to_owned())
            }
            () => Ok(self.config.rules.slots),
        }
    }

    fn post(&mut self) {
        self.mind_lease();
        let (offer, mut ups) = (self.offer(), std::mem::take(&mut self.front.outbox));
        let Some((session, lead)) = self.session else { return };
        ups.extend(self.agent.uploads());
        ups.extend((self.offered.replace(offer.clone()).as_ref() != Some(&offer)).then_some(Up::Offer(offer)));
        // After the offer of nothing, so that no more is granted.
        if matches!(self.phase, Phase::Ending(_))
            && self.agent.is_idle()
            && self.left_in.replace(session) != Some(session)
        {
            ups.push(Up::Leaving);
        }
        if !ups.is_empty() {
            self.courier.order(Order::Send(lead.node, Letter::Up(session, ups)));
        }
    }

    fn on_signal(&mut self, signal: i32) {
        let now = self.clock.now();
        match self.phase {
            _ if signal == SIGHUP => self.reload(None, true),
            Phase::Running => {
                self.phase = Phase::Draining(now + self.config.grace);
                self.notifier.stopping(self.config.grace + ENDING.times(2));
                self.courier.order(Order::HandOver);
                stop::log_draining(self.agent.running(), self.config.grace);
            }
            Phase::Draining(_) => self.phase = Phase::Draining(now),
            Phase::Ending(_) | Phase::Closing => {}
        }
    }

    fn mind_stop(&mut self) {
        let now = self.clock.now();
        if matches!(self.phase, Phase::Draining(until) if until <= now || self.agent.running() == 0) {
            stop::log_interrupting(self.agent.running());
            self.phase = Phase::Ending(now + ENDING);
            self.front.outbox.extend(self.agent.interrupt_all());
        }
        let is_on_its_own = self.agent.is_idle() && (self.front.is_away() || self.seat.is_none());
        if matches!(self.phase, Phase::Ending(until) if until <= now || is_on_its_own) {
            self.phase = Phase::Closing;
        }
    }
}
