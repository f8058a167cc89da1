//! A node's clients. Their requests go to the leader, and go again if the session ends first.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::letters::Up;
use crate::daemon::access::Role;
use crate::daemon::clients::{Caller, ClientId, Clients};
use crate::daemon::tokens;
use crate::daemon::wire::WINDOW;
use crate::problem::{Code, Problem};
use crate::protocol::{self, Request};
use crate::rules::Peer;
use crate::store::Seq;
use crate::time::{Instant, Span};

/// How long a request whose fate is unknown waits for the database to come back and tell.
const DOUBT: Span = Span::from_secs(10);

/// A request that was first sent this long ago is not sent again, since its token may be forgotten soon.
const STALE: Span = Span::from_micros(tokens::LIFE.as_micros() / 2);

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
    /// It may have taken effect, and sending it again finds out.
    Repeatable,
    /// It may have taken effect, and must not twice.
    Once,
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
    /// Whether the leader holds something of its that no new session has: a stream, or a transfer.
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
    pub outbox: Vec<Up>,
}

impl Relay {
    fn send(&mut self, client: ClientId, index: usize) -> Up {
        let pending = &mut self.pending[index];
        pending.was_sent = true;
        Up::Request {
            client: client.0,
            peer: (!std::mem::replace(&mut self.is_known, true)).then(|| self.peer.clone()),
            line: pending.line.clone(),
        }
    }
}

impl Front {
    pub fn refuse(&mut self, caller: Caller, problem: Problem) {
        self.clients.reply(caller, protocol::refusal(problem), Seq::default());
    }

    pub fn forward(&mut self, caller: Caller, role: Role, mut request: Request, now: Instant) {
        let nature = match &mut request {
            Request::Wait(wait) => Nature::Patient(wait.timeout.unwrap_or(Span::FOREVER)),
            Request::Submit(submit) => {
                submit.token.get_or_insert_with(|| format!("{:032x}", rand::random::<u128>()));
                Nature::Repeatable
            }
            Request::Cancel(_) | Request::Remove(_) | Request::Pause(_) | Request::Resume(_) | Request::Finish(_) => {
                Nature::Repeatable
            }
            Request::Retry(_) | Request::Import(_) => Nature::Once,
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
        relay.is_bound |= matches!(request, Request::Events(_) | Request::Export(_) | Request::Import(_));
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
        self.outbox.extend(relay.filter(|relay| relay.is_known).map(|_| Up::Gone { client: client.0 }));
    }

    pub fn end_session(&mut self) {
        (self.has_session, self.outbox) = (false, Vec::new());
        for (client, _) in self.relays.extract_if(.., |_, relay| relay.is_bound && relay.is_known) {
            self.clients.cut_off(client);
        }
        self.relays.values_mut().for_each(|relay| (relay.is_known, relay.received) = (false, 0));
        self.brimming.clear();
        self.settle(|pending| {
            (pending.nature == Nature::Once && pending.was_sent).then(|| in_doubt("the leader changed"))
        });
    }

    pub fn begin_session(&mut self, now: Instant) {
        self.settle(|pending| {
            let is_stale = pending.nature == Nature::Repeatable && pending.was_sent && pending.came + STALE <= now;
            is_stale.then(|| in_doubt("this node was out of touch for minutes"))
        });
        self.has_session = true;
        for (client, relay) in &mut self.relays {
            self.outbox.extend((0..relay.pending.len()).map(|index| relay.send(*client, index)).collect::<Vec<_>>());
        }
    }

    pub fn is_away(&self) -> bool {
        self.away.is_some()
    }

    pub fn set_away(&mut self, cause: Option<String>, now: Instant) {
        self.away = cause.map(|cause| (self.away.as_ref().map_or(now, |(since, _)| *since), cause));
        let Some((since, cause)) = self.away.clone() else { return };
        self.settle(|pending| match pending.nature {
            Nature::Patient(timeout) => (pending.came + timeout <= now).then(|| {
                Problem::new(Code::Timeout, format!("the wait ran out while PostgreSQL was out of reach ({cause})"))
            }),
            Nature::Repeatable if pending.was_sent => {
                (since + DOUBT <= now).then(|| in_doubt("the database went away"))
            }
            _ => Some(unavailable(&cause)),
        });
    }

    /// Only between sessions, since replies are matched to requests by their order.
    fn settle(&mut self, verdict: impl Fn(&Pending) -> Option<Problem>) {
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

fn in_doubt(how: &str) -> Problem {
    Problem::new(
        Code::InDoubt,
        format!(
            "{how} before this request was confirmed, so it may have taken effect; a submit can be sent again under its token"
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::daemon::wire::Wire;

    #[test]
    fn a_submit_is_sent_again_only_while_its_token_is_sure_to_be_known() {
        let (mut front, peer) = (Front::default(), Peer { uid: 0, groups: Vec::new() });
        let client = front.clients.add(Wire::relayed(), Role::Admin, peer);
        let (caller, submit) = (front.clients.open(client, 0), br#"{"request":"submit","job":{"task":1}}"#);
        front.begin_session(Instant::ZERO);
        front.forward(caller, Role::Admin, Request::parse(submit).unwrap(), Instant::ZERO);
        for (after, letters) in [(Span::from_secs(60), 1), (tokens::LIFE, 0)] {
            front.end_session();
            front.begin_session(Instant::ZERO + after);
            assert_eq!(front.outbox.len(), letters);
        }
        front.flush();
        assert!(String::from_utf8_lossy(&front.clients.take_relayed()[0].1).contains("in_doubt"));
    }
}
