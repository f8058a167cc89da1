//! The clients of the socket and of the HTTP API: bytes to requests, with who asks, and replies to bytes. It decides
//! nothing about a request, and only keeps one client from starving the others.

mod allowance;
mod api;
mod connection;
mod descriptors;
mod lines;
mod listener;
mod peer;
mod replies;
mod seats;
mod session;
mod spool;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;

use foldhash::HashMap;
use mio::event::Event;
use mio::net::UnixStream;
use mio::{Interest, Registry, Token};

use crate::config::Config;
use crate::engine::{ClientId, FromClient, Principal, Right, ToClient};
use crate::link::Link;
use crate::problem::{LimitKind, Problem};
use crate::protocol::{Happening, Line, Request};
use crate::time::Timestamp;
use allowance::TOTAL;
use connection::{Connection, Transport, going_away};
use lines::{Lines, Next};
use replies::Reply;
use session::{Bearer, FromServer, Session, SessionId};
use spool::Spool;

pub use api::Server;
pub use listener::{Listener, SocketAccess, WatchedFile};

/// Once the daemon holds this much, replies larger than [`SCRATCH`] wait in the spool.
const SPOOL_FROM: usize = TOTAL / 2;
const SCRATCH: usize = 64 << 10;
/// What one client may have of a turn: steps, and bytes of requests.
const STEPS: usize = 64;
const BYTES: usize = 256 << 10;
/// Tokens below this are the loop's own.
const FIRST_TOKEN: usize = 16;

pub struct Frontend {
    all: HashMap<usize, Connection>,
    /// The token of each connection that is a session of the API.
    sessions: HashMap<SessionId, usize>,
    api: Option<Server>,
    next_token: usize,
    memory: allowance::Memory,
    /// Those that may have a request to read.
    readers: BTreeSet<usize>,
    /// Those that may have a reply to write.
    writers: BTreeSet<usize>,
    spool: Spool,
    scratch: Vec<u8>,
}

fn client_id(token: usize) -> ClientId {
    ClientId { frontend: 0, number: token as u64 }
}

/// The memory that a request is expected to take until it has its reply.
fn expected(request: &Result<Request, Problem>) -> usize {
    match request {
        Ok(Request::Show(show)) if show.reveals() => 1 << 20,
        Ok(Request::Show(_) | Request::Lease(_)) => 64 << 10,
        Ok(Request::List(_) | Request::Logs(_)) => 1 << 20,
        _ => 1 << 10,
    }
}

impl Frontend {
    pub fn new(state_dir: PathBuf, api: Option<Server>) -> Self {
        Self {
            all: HashMap::default(),
            sessions: HashMap::default(),
            api,
            next_token: FIRST_TOKEN,
            memory: allowance::Memory::default(),
            readers: BTreeSet::new(),
            writers: BTreeSet::new(),
            spool: Spool::new(state_dir),
            scratch: vec![0; SCRATCH],
        }
    }

    /// Takes a connection to the socket on, or tells it why not.
    pub fn admit(
        &mut self,
        stream: UnixStream,
        config: &Config,
        registry: &Registry,
        link: &mut dyn Link,
    ) -> io::Result<()> {
        let principal = peer::authenticate(peer::peer_of(&stream)?, config);
        let mut stream = match self.make_room(stream, &principal, config.bounds.connections as usize) {
            Ok(stream) => stream,
            Err((mut stream, message)) => {
                return stream.write_all(Line::refusal(Problem::past(LimitKind::Connections, message)).bytes());
            }
        };
        registry.register(&mut stream, Token(self.next_token), Interest::READABLE)?;
        let mut lines = Lines::default();
        lines.is_readable = true;
        self.add(Transport::Socket { stream, lines, waits_for_room: false }, principal, link);
        Ok(())
    }

    fn add(&mut self, transport: Transport, principal: Principal, link: &mut dyn Link) -> usize {
        let token = self.next_token;
        self.next_token += 1;
        link.send_client(client_id(token), FromClient::Connected { principal: principal.clone(), node: None });
        self.all.insert(token, Connection::new(client_id(token), transport, principal));
        self.readers.insert(token);
        token
    }

    fn make_room(&self, stream: UnixStream, who: &Principal, limit: usize) -> Result<UnixStream, (UnixStream, String)> {
        let open = self.all.len() - self.sessions.len();
        if open >= limit {
            let fix = "close some, or raise limits.connections";
            return Err((stream, format!("the daemon is at its limit of {limit} connections; {fix}")));
        }
        if !who.may(Right::Admin) {
            let on_socket = self.all.values().filter(|it| matches!(it.transport, Transport::Socket { .. }));
            let others = on_socket.map(|it| &it.principal).filter(|it| !it.may(Right::Admin));
            let each = limit.div_ceil(8);
            let together = limit / 2;
            if others.clone().filter(|other| other.account() == who.account()).count() >= each
                || others.count() >= together
            {
                let limits = format!("{each} connections each, and {together} together");
                return Err((stream, format!("users who are not admins are limited to {limits}")));
            }
        }
        descriptors::place(stream.into(), open as u64, 3).map(Into::into).map_err(|(fd, cause)| (fd.into(), cause))
    }

    pub fn on_event(&mut self, event: &Event, link: &mut dyn Link) {
        let token = event.token().0;
        let Some(connection) = self.all.get_mut(&token) else { return };
        let Transport::Socket { lines, .. } = &mut connection.transport else { return };
        lines.is_closing |= event.is_read_closed();
        if event.is_readable() || event.is_read_closed() {
            lines.is_readable = true;
            self.readers.insert(token);
        }
        if event.is_write_closed() {
            connection.hang_up(link);
        }
        self.writers.insert(token);
    }

    /// Takes in what the API's thread has sent. Once the daemon `is_leaving`, new requests are refused.
    pub fn receive(&mut self, config: &Config, is_leaving: bool, link: &mut dyn Link) {
        for message in self.api.as_ref().map(Server::take_messages).unwrap_or_default() {
            match message {
                FromServer::Exchange { exchange, .. } if is_leaving => exchange.refuse(going_away()),
                FromServer::Exchange { session, token, seat, exchange } => {
                    match self.session_for(Session::new(session, token, seat), config, link) {
                        Some(session) => session.begin(exchange),
                        None => exchange.refuse(Bearer::refusal()),
                    }
                }
                FromServer::Taken(id) => {
                    if let Some(session) = self.stir(id).and_then(Connection::session) {
                        session.credit = 1;
                    }
                }
                FromServer::Closed(id) => {
                    if let Some(connection) = self.stir(id) {
                        connection.hang_up(link);
                    }
                }
            }
        }
    }

    /// A session's connection, which will be looked at in this turn.
    fn stir(&mut self, id: SessionId) -> Option<&mut Connection> {
        let token = *self.sessions.get(&id)?;
        self.readers.insert(token);
        self.writers.insert(token);
        self.all.get_mut(&token)
    }

    /// The session that takes an exchange, unless its token is not valid. `new` replaces one that has another token, or
    /// whose last exchange was given up.
    fn session_for(&mut self, new: Session, config: &Config, link: &mut dyn Link) -> Option<&mut Session> {
        let id = new.id;
        if let Some(old) = self.stir(id) {
            let client = old.id;
            if !(old.is_idle() && old.session().is_some_and(|old| !old.is_at_end && old.token.is(&new.token.0))) {
                self.disconnect(client, link);
            }
        }
        if !self.sessions.contains_key(&id) {
            let principal = Principal::of_token(&new.token.0, config)?;
            let token = self.add(Transport::Api(new), principal, link);
            self.sessions.insert(id, token);
        }
        self.all.get_mut(self.sessions.get(&id)?)?.session()
    }

    pub fn has_requests(&self) -> bool {
        !self.readers.is_empty()
    }

    /// Passes each client's next requests on, up to its share of a turn.
    pub fn read_requests(&mut self, link: &mut dyn Link) {
        while let Some(token) = self.readers.pop_first() {
            let Some(connection) = self.all.get_mut(&token) else { continue };
            // Flushing puts back those that have more, and closes those that are done.
            self.writers.insert(token);
            let mut bytes = 0;
            for _ in 0..STEPS {
                if bytes >= BYTES || !connection.may_read(&self.memory) {
                    break;
                }
                match connection.next_request(&self.memory, &mut self.scratch) {
                    Next::Nothing => break,
                    Next::Partial => bytes += BYTES / 16,
                    Next::Request(request, len) => {
                        bytes += len;
                        let is_prompt =
                            !matches!(request, Ok(Request::Wait(_) | Request::Follow(_) | Request::Lease(_)));
                        let slot = connection.replies.open(len, expected(&request), is_prompt);
                        let message = request.map(|request| FromClient::Request { slot, request, id: None });
                        let message = message.unwrap_or_else(|problem| {
                            connection.refuse(slot, problem);
                            FromClient::Unreadable
                        });
                        link.send_client(client_id(token), message);
                    }
                }
                connection.recount(&mut self.memory);
            }
        }
    }

    pub fn deliver(&mut self, client: ClientId, message: ToClient) {
        let token = client.number as usize;
        let Some(connection) = self.all.get_mut(&token) else { return };
        let keeps_up = connection.replies.unread() <= connection.allowance(&self.memory).unread;
        match (message, &mut connection.missed) {
            (ToClient::Reply { slot, line }, _) => {
                // With no room in the spool either, memory is the lesser evil.
                let spools = self.memory.total > SPOOL_FROM && line.bytes().len() > SCRATCH && !line.is_shared();
                let spooled = spools.then(|| self.spool.put(line.bytes()).ok()).flatten();
                connection.replies.fill(slot, spooled.map_or(Reply::InMemory(line), Reply::Spooled));
            }
            (ToClient::Deferred { slot }, _) => connection.replies.fill(slot, Reply::Deferred),
            (ToClient::Subscribed, missed) => *missed = missed.or(Some(0)),
            // A subscriber that does not keep up misses events, and is told how many.
            (ToClient::Event(line), Some(0)) if keeps_up => connection.replies.push(line),
            (ToClient::Event(_), Some(missed)) => *missed += 1,
            (ToClient::Missed(count), Some(missed)) => *missed += count,
            (ToClient::Event(_) | ToClient::Missed(_), None) => {}
        }
        connection.recount(&mut self.memory);
        self.writers.insert(token);
    }

    /// Writes what may go out, and closes the connections that have ended.
    pub fn write_replies(&mut self, registry: &Registry, link: &mut dyn Link) {
        while let Some(token) = self.writers.pop_first() {
            let Some(connection) = self.all.get_mut(&token) else { continue };
            if connection.flush(&mut self.scratch).and_then(|()| connection.watch_room(registry)).is_err() {
                connection.hang_up(link);
                // Nobody reads these, and writing to nowhere cannot fail.
                drop(connection.replies.flush(&mut io::sink(), &mut self.scratch));
            }
            if connection.replies.take_caught_up() {
                link.send_client(client_id(token), FromClient::CaughtUp);
            }
            let has_room = connection.replies.unread() <= connection.allowance(&self.memory).unread / 2;
            if let Some(missed) = connection.missed.as_mut().filter(|missed| **missed > 0 && has_room) {
                let lagged = Happening::Lagged { missed: std::mem::take(missed) };
                connection.replies.push(Line::event(lagged, Timestamp::now()));
                self.writers.insert(token);
            }
            connection.recount(&mut self.memory);
            if connection.is_done() {
                self.disconnect(client_id(token), link);
            } else if connection.may_read(&self.memory) {
                self.readers.insert(token);
            } else if connection.replies.in_work == 0
                && let Some(session) = connection.session()
            {
                session.free_room();
            }
        }
    }

    /// Closes a connection, after one more try at the replies that are ready.
    pub fn disconnect(&mut self, client: ClientId, link: &mut dyn Link) {
        let Some(mut connection) = self.all.remove(&(client.number as usize)) else { return };
        if !connection.is_idle() {
            connection.answer_all(link);
        }
        if let Some(session) = connection.session() {
            self.sessions.remove(&session.id);
            session.credit = usize::MAX;
        }
        drop(connection.flush(&mut self.scratch));
        connection.uncount(&mut self.memory);
        link.send_client(client, FromClient::Closed);
    }

    /// Judges everyone anew after a reload.
    pub fn configure(&mut self, config: &Config, link: &mut dyn Link) {
        if let Some(api) = &self.api {
            api.configure(config);
        }
        for (token, connection) in &mut self.all {
            self.writers.insert(*token);
            let principal = match &connection.transport {
                Transport::Socket { .. } => {
                    connection.principal.user.clone().map(|user| peer::authenticate(user, config))
                }
                Transport::Api(session) => Principal::of_token(&session.token.0, config),
            };
            let Some(principal) = principal else {
                connection.dismiss(Bearer::refusal(), link);
                continue;
            };
            // Events that are already on their way must not reach it either.
            if let Err(problem) = principal.check(&Request::EVENTS)
                && connection.missed.take().is_some()
            {
                connection.dismiss(problem, link);
            }
            connection.principal = principal.clone();
            link.send_client(connection.id, FromClient::Connected { principal, node: None });
        }
    }

    /// Closes every connection. The server that this gives back sends its last replies until it is dropped.
    pub fn close(mut self, config: &Config, link: &mut dyn Link) -> Option<Server> {
        self.receive(config, true, link);
        for token in self.sessions.values().copied().collect::<Vec<_>>() {
            self.disconnect(client_id(token), link);
        }
        self.api.map(Server::stop)
    }
}
