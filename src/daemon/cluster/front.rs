//! A node's clients. Their requests go to the leader, and go again if the session ends first.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::letters::Up;
use crate::daemon::access::Role;
use crate::daemon::clients::{Caller, ClientId, Clients};
use crate::daemon::wire::WINDOW;
use crate::problem::{Code, Problem};
use crate::protocol::{self, Request};
use crate::rules::Peer;
use crate::store::{Seq, Ticket};
use crate::time::{Instant, Span};

/// How long a request whose fate is unknown waits for the database to come back and tell.
const DOUBT: Span = Span::from_secs(10);

/// Clients that have just been answered tend to ask again at once. A letter and a commit cost the
/// same for one request as for many, so the first to ask waits this long for the others.
const GATHERING: Span = Span::from_micros(300);

/// What a request is, should its session end before its reply has come.
#[derive(Clone, Copy, PartialEq)]
enum Nature {
    /// It changes nothing, and can wait for that long.
    Patient(Span),
    /// It changes nothing that its client could miss.
    Harmless,
    /// It may have taken effect, and sending it again under its ticket finds out.
    Changing(Ticket),
    /// The same, but what it may have been granted comes back by itself.
    Leasing(Ticket),
}

struct Pending {
    caller: Caller,
    line: String,
    nature: Nature,
    came: Instant,
    was_sent: bool,
}

struct Relay {
    peer: Peer,
    /// Whether the leader knows this client in the present session.
    is_known: bool,
    /// Whether the leader holds something of its that no new session has: a stream, or an export.
    is_bound: bool,
    pending: VecDeque<Pending>,
    /// Bytes of replies that have come since the leader last heard of any being taken.
    received: usize,
}

#[derive(Default)]
pub struct Front {
    pub clients: Clients,
    relays: BTreeMap<ClientId, Relay>,
    /// Clients for which the leader will soon hold replies back.
    brimming: BTreeSet<ClientId>,
    /// Since when the database has been out of reach, and why.
    away: Option<(Instant, String)>,
    has_session: bool,
    /// How many clients have just been answered and not asked again, and until when they are waited for.
    awaited: (usize, Instant),
    tickets: Tickets,
    pub outbox: Vec<Up>,
}

struct Tickets {
    last: Ticket,
    /// Whether the leader may have an entry that it could drop.
    are_unsettled: bool,
}

impl Default for Tickets {
    /// They must differ from those of the node's earlier processes.
    fn default() -> Self {
        Self { last: Ticket(rand::random_range(0..1 << 62)), are_unsettled: true }
    }
}

impl Tickets {
    fn next(&mut self) -> Ticket {
        self.last.0 += 1;
        self.last
    }
}

impl Pending {
    fn ticket(&self) -> Option<Ticket> {
        if let Nature::Changing(ticket) | Nature::Leasing(ticket) = self.nature { Some(ticket) } else { None }
    }
}

impl Relay {
    fn send(&mut self, client: ClientId, index: usize) -> Up {
        let pending = &mut self.pending[index];
        pending.was_sent = true;
        Up::Request {
            client: client.0,
            peer: (!std::mem::replace(&mut self.is_known, true)).then(|| self.peer.clone()),
            ticket: pending.ticket(),
            line: pending.line.clone(),
        }
    }
}

impl Front {
    pub fn refuse(&mut self, caller: Caller, problem: Problem) {
        self.clients.reply(caller, protocol::refusal(problem), Seq::default());
    }

    pub fn forward(&mut self, caller: Caller, role: Role, request: Request, now: Instant) {
        use Request::{Cancel, Finish, Forget, Import, Lease, Pause, Remove, Resume, Retry, Submit};
        let nature = match &request {
            Request::Wait(wait) => Nature::Patient(wait.timeout.unwrap_or(Span::FOREVER)),
            Lease(_) => Nature::Leasing(self.tickets.next()),
            Submit(_) | Finish(_) | Cancel(_) | Retry(_) | Remove(_) | Pause(_) | Resume(_) | Import(_) | Forget(_) => {
                Nature::Changing(self.tickets.next())
            }
            _ => Nature::Harmless,
        };
        if let Some((_, cause)) = self.away.as_ref().filter(|_| !matches!(nature, Nature::Patient(_))) {
            return self.refuse(caller, unavailable(cause));
        }
        let Some(peer) = self.clients.connection(caller.client).map(|connection| connection.peer.clone()) else {
            return;
        };
        // Who is an admin here is for this node's machine and config to say.
        let peer = if role == Role::Admin { Peer { uid: 0, groups: Vec::new() } } else { peer };
        if self.relays.get(&caller.client).is_some_and(|relay| relay.peer.uid != peer.uid) {
            // A reload has changed its role, and the leader knows it by the old one.
            self.clients.cut_off(caller.client);
            return self.forget(caller.client);
        }
        let relay = self.relays.entry(caller.client).or_insert(Relay {
            peer,
            is_known: false,
            is_bound: false,
            pending: VecDeque::new(),
            received: 0,
        });
        self.awaited.0 = self.awaited.0.saturating_sub(1);
        relay.is_bound |= matches!(request, Request::Events(_) | Request::Export(_));
        relay.pending.push_back(Pending {
            caller,
            line: serde_json::to_string(&request).unwrap_or_default() + "\n",
            nature,
            came: now,
            was_sent: false,
        });
        self.outbox.extend(self.has_session.then(|| relay.send(caller.client, relay.pending.len() - 1)));
        if matches!(request, Request::Events(_)) {
            self.clients.subscribe(caller.client);
        }
    }

    /// Judges everyone anew after a reload. The leader would answer what a former admin still waits for as to an admin.
    pub fn recast(&mut self, role_of: impl Fn(&Peer) -> Role) {
        self.clients.recast(role_of);
        let is_demoted =
            |id: ClientId, relay: &Relay| relay.peer.uid == 0 && self.clients.role(id) != Some(Role::Admin);
        let waiting = self.relays.iter().filter(|(id, relay)| !relay.pending.is_empty() && is_demoted(**id, relay));
        for client in waiting.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.clients.cut_off(client);
            self.forget(client);
        }
    }

    /// Until when the outbox should stay here.
    pub fn gathers_until(&self, now: Instant) -> Option<Instant> {
        let (count, until) = self.awaited;
        (count > 0 && now < until && !self.outbox.is_empty()).then_some(until)
    }

    pub fn on_replies(&mut self, client: ClientId, lines: &str, now: Instant) {
        let Some(relay) = self.relays.get_mut(&client) else { return };
        // Later replies do not put off the time, or a stream of them would hold the outbox for good.
        let (count, until) = self.awaited;
        self.awaited =
            if now < until { (count + 1, until) } else { (usize::from(self.outbox.is_empty()), now + GATHERING) };
        relay.received += lines.len();
        self.brimming.extend((relay.received >= WINDOW / 2).then_some(client));
        for line in lines.split_inclusive('\n') {
            if line.starts_with("{\"event\"") {
                self.clients.publish_to(client, line.into(), Seq::default());
            } else if let Some(pending) = relay.pending.pop_front() {
                self.tickets.are_unsettled |= pending.ticket().is_some();
                self.clients.reply(pending.caller, line.into(), Seq::default());
            }
        }
    }

    /// Writes replies out, and asks for more for the clients that keep up.
    pub fn flush(&mut self) {
        self.clients.flush(Seq::default()).into_iter().for_each(|client| self.forget(client));
        let keeps_up = |client: &ClientId| self.clients.connection(*client).is_none_or(|it| it.is_flushed());
        for client in self.brimming.extract_if(.., keeps_up) {
            let bytes = self.relays.get_mut(&client).map(|relay| std::mem::take(&mut relay.received));
            self.outbox.extend(bytes.map(|bytes| Up::Taken { client: client.0, bytes }));
        }
    }

    fn forget(&mut self, client: ClientId) {
        let relay = self.relays.remove(&client);
        self.tickets.are_unsettled |= relay.iter().flat_map(|relay| &relay.pending).any(|it| it.ticket().is_some());
        self.outbox.extend(relay.filter(|relay| relay.is_known).map(|_| Up::Gone { client: client.0 }));
    }

    pub fn end_session(&mut self) {
        (self.has_session, self.outbox) = (false, Vec::new());
        for (client, _) in self.relays.extract_if(.., |_, relay| relay.is_bound && relay.is_known) {
            self.clients.cut_off(client);
        }
        self.relays.values_mut().for_each(|relay| (relay.is_known, relay.received) = (false, 0));
        self.brimming.clear();
    }

    pub fn begin_session(&mut self) {
        (self.has_session, self.tickets.are_unsettled) = (true, true);
        for (client, relay) in &mut self.relays {
            self.outbox.extend((0..relay.pending.len()).map(|index| relay.send(*client, index)).collect::<Vec<_>>());
        }
    }

    /// Tells the leader which replies it need not remember any longer.
    pub fn settle_tickets(&mut self) {
        if self.has_session && self.tickets.are_unsettled {
            let open = self.relays.values().flat_map(|relay| &relay.pending).filter_map(Pending::ticket);
            self.outbox.push(Up::Awaits(open.collect()));
            self.tickets.are_unsettled = false;
        }
    }

    pub fn is_away(&self) -> bool {
        self.away.is_some()
    }

    pub fn set_away(&mut self, cause: Option<String>, now: Instant) {
        self.away = cause.map(|cause| (self.away.as_ref().map_or(now, |(since, _)| *since), cause));
        let Some((since, cause)) = self.away.clone() else { return };
        self.refuse_pending(|pending| match pending.nature {
            Nature::Patient(timeout) => (pending.came + timeout <= now).then(|| {
                Problem::new(Code::Timeout, format!("the wait ran out while PostgreSQL was out of reach ({cause})"))
            }),
            Nature::Changing(_) | Nature::Leasing(_) if pending.was_sent && now < since + DOUBT => None,
            Nature::Changing(_) if pending.was_sent => Some(in_doubt()),
            _ => Some(unavailable(&cause)),
        });
    }

    /// Only between sessions, since replies are matched to requests by their order.
    fn refuse_pending(&mut self, verdict: impl Fn(&Pending) -> Option<Problem>) {
        for relay in self.relays.values_mut() {
            relay.pending.retain(|pending| {
                verdict(pending)
                    .map(|problem| self.clients.reply(pending.caller, protocol::refusal(problem), Seq::default()))
                    .is_none()
            });
        }
    }
}

fn unavailable(cause: &str) -> Problem {
    Problem::new(
        Code::Unavailable,
        format!("this node cannot reach PostgreSQL ({cause}), so nothing was changed; try again later"),
    )
}

fn in_doubt() -> Problem {
    Problem::new(
        Code::InDoubt,
        "the database went away before this request was confirmed, so it may have taken effect; a submit can be sent again under its token",
    )
}
