//! A node's clients. Their requests go to the leader, and go again if the session ends first.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::letters::Up;
use super::pending::{Pending, Tickets};
use crate::daemon::access::Role;
use crate::daemon::clients::{Caller, ClientId, Clients};
use crate::daemon::wire::WINDOW;
use crate::problem::Problem;
use crate::protocol::{self, Request};
use crate::rules::Peer;
use crate::store::{Seq, Ticket};
use crate::time::{Instant, Span};

/// Clients that have just been answered tend to ask again at once. A letter and a commit cost the
/// same for one request as for many, so the first to ask waits this long for the others.
const GATHERING: Span = Span::from_micros(300);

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
    /// Whether the leader may have an entry in its ledger that it could drop.
    is_unsettled: bool,
    /// Leases that no client waits for any longer, until the leader has taken back what they were granted.
    abandoned: BTreeSet<Ticket>,
    pub outbox: Vec<Up>,
}

impl Relay {
    fn send(&mut self, client: ClientId, index: usize, now: Instant) -> Up {
        let (pending, is_new) = (&mut self.pending[index], !std::mem::replace(&mut self.is_known, true));
        let peer = is_new.then(|| self.peer.clone());
        Up::Request { client: client.0, peer, ticket: pending.ticket(), line: pending.send(now) }
    }
}

impl Front {
    pub fn refuse(&mut self, caller: Caller, problem: Problem) {
        self.clients.reply(caller, protocol::refusal(problem), Seq::default());
    }

    pub fn forward(&mut self, caller: Caller, role: Role, request: Request, now: Instant) {
        let pending = Pending::new(caller, &request, &mut self.tickets, now);
        if let Some(problem) = self.away.as_ref().and_then(|(since, cause)| pending.verdict(*since, cause, now)) {
            return self.refuse(caller, problem);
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
        relay.pending.push_back(pending);
        self.outbox.extend(self.has_session.then(|| relay.send(caller.client, relay.pending.len() - 1, now)));
        if matches!(request, Request::Events(_)) {
            self.clients.subscribe(caller.client);
        }
    }

    /// Judges everyone anew after a reload. The leader would answer what a former admin still waits for as to an admin.
    pub fn recast(&mut self, role_of: impl Fn(&Peer) -> Role) {
        self.clients.recast(role_of);
        self.cut_off(|role, relay| {
            relay.peer.uid == 0 && role != Some(Role::Admin) && relay.pending.iter().any(Pending::can_block)
        });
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
                self.is_unsettled |= pending.ticket().is_some();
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
        let Some(relay) = self.relays.remove(&client) else { return };
        self.is_unsettled |= relay.pending.iter().any(|pending| pending.ticket().is_some());
        self.outbox.extend(relay.is_known.then_some(Up::Gone { client: client.0 }));
        for ticket in relay.pending.iter().filter_map(Pending::lease) {
            self.abandoned.insert(ticket);
            self.outbox.extend(self.has_session.then_some(Up::Abandoned(ticket)));
        }
    }

    pub fn on_taken_back(&mut self, ticket: Ticket) {
        self.is_unsettled |= self.abandoned.remove(&ticket);
    }

    fn cut_off(&mut self, is_cut: impl Fn(Option<Role>, &Relay) -> bool) {
        let cut = self.relays.iter().filter(|(id, relay)| is_cut(self.clients.role(**id), relay));
        for client in cut.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.clients.cut_off(client);
            self.forget(client);
        }
    }

    /// For a stop. Closes each connection that is not about to be told of a change, and says whether that was all.
    pub fn wind_down(&mut self) -> bool {
        let is_owed = |relay: &Relay| relay.pending.iter().take_while(|it| !it.can_block()).any(Pending::is_change);
        self.cut_off(|_, relay| !relay.pending.is_empty() && !is_owed(relay));
        self.relays.values().all(|relay| relay.pending.is_empty())
    }

    pub fn end_session(&mut self) {
        self.has_session = false;
        self.cut_off(|_, relay| relay.is_bound && relay.is_known);
        self.outbox.clear();
        self.relays.values_mut().for_each(|relay| (relay.is_known, relay.received) = (false, 0));
        self.brimming.clear();
    }

    pub fn begin_session(&mut self, now: Instant) {
        self.refuse_pending(|pending| pending.staleness(now));
        (self.has_session, self.is_unsettled) = (true, true);
        self.outbox.extend(self.abandoned.iter().copied().map(Up::Abandoned));
        for (client, relay) in &mut self.relays {
            self.outbox
                .extend((0..relay.pending.len()).map(|index| relay.send(*client, index, now)).collect::<Vec<_>>());
        }
    }

    /// Tells the leader which replies it need not remember any longer.
    pub fn settle_tickets(&mut self) {
        if self.has_session && self.is_unsettled {
            let open = self.relays.values().flat_map(|relay| &relay.pending).filter_map(Pending::ticket);
            self.outbox.push(Up::Awaits(open.chain(self.abandoned.iter().copied()).collect()));
            self.is_unsettled = false;
        }
    }

    pub fn is_away(&self) -> bool {
        self.away.is_some()
    }

    pub fn set_away(&mut self, cause: Option<String>, now: Instant) {
        self.away = cause.map(|cause| (self.away.as_ref().map_or(now, |(since, _)| *since), cause));
        if let Some((since, cause)) = self.away.clone() {
            self.refuse_pending(|pending| pending.verdict(since, &cause, now));
        }
    }

    /// Only between sessions, since replies are matched to requests by their order.
    fn refuse_pending(&mut self, verdict: impl Fn(&Pending) -> Option<Problem>) {
        for relay in self.relays.values_mut() {
            relay.pending.retain(|pending| {
                let Some(problem) = verdict(pending) else { return true };
                self.clients.reply(pending.caller, protocol::refusal(problem), Seq::default());
                self.abandoned.extend(pending.lease());
                false
            });
        }
    }
}
