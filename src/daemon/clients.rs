//! All connections, with the limits that keep one from starving the others.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};

use foldhash::HashMap;
use mio::event::Event;
use mio::net::UnixStream;
use mio::{Interest, Registry, Token};
use rustix::process::{Resource, getrlimit};

use super::access::Role;
use super::connection::{Connection, Input};
use super::wire::Wire;
use crate::job::JobId;
use crate::problem::{Code, Problem};
use crate::protocol::{self, Happening, MAX_LINE};
use crate::rules::Peer;
use crate::store::Seq;
use crate::time::Timestamp;

/// Reading from a client pauses while it has this much in replies that it has not taken.
const ALLOWANCE: usize = 8 << 20;
/// The same, and the longest line, for strangers and for all once the daemon holds [`TOTAL`].
const SMALL: usize = 256 << 10;
const TOTAL: usize = 96 << 20;
/// What one client may have of a turn: steps, and bytes of requests.
const STEPS: usize = 256;
const BYTES: usize = 256 << 10;
/// Tokens below this are the loop's own.
const FIRST_ID: usize = 16;

/// Never used for a second connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientId(pub usize);

/// Where the reply to one request goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Caller {
    pub client: ClientId,
    pub slot: u64,
}

impl Caller {
    pub fn all_of(client: ClientId) -> std::ops::RangeInclusive<Self> {
        Self { client, slot: 0 }..=Self { client, slot: u64::MAX }
    }
}

struct Client {
    connection: Connection,
    role: Role,
    /// Its part of the total.
    memory: usize,
    has_left: bool,
}

#[derive(Default)]
pub struct Clients {
    all: HashMap<ClientId, Client>,
    accepted: usize,
    memory: usize,
    /// Those that may have a request to read.
    readers: BTreeSet<ClientId>,
    /// Those that may have a reply to write.
    writers: BTreeSet<ClientId>,
    /// Those whose next reply waits for a commit.
    uncommitted: BTreeSet<ClientId>,
    /// With how many events each has missed.
    subscribers: BTreeMap<ClientId, u64>,
    relayed: Vec<(ClientId, Vec<u8>)>,
    scratch: Vec<u8>,
}

impl Clients {
    /// Takes a connection on, or tells it why not.
    pub fn admit(
        &mut self,
        stream: UnixStream,
        role: Role,
        peer: Peer,
        limit: usize,
        registry: &Registry,
    ) -> io::Result<()> {
        let mut stream = match self.make_room(stream, role, limit) {
            Ok(stream) => stream,
            Err((mut stream, message)) => {
                return stream.write_all(&protocol::refusal(Problem::new(Code::Limit, message)));
            }
        };
        registry.register(&mut stream, Token(FIRST_ID + self.accepted), Interest::READABLE | Interest::WRITABLE)?;
        self.add(Wire::Socket(stream), role, peer);
        Ok(())
    }

    pub fn add(&mut self, wire: Wire, role: Role, peer: Peer) -> ClientId {
        let id = ClientId(FIRST_ID + self.accepted);
        self.accepted += 1;
        self.all.insert(id, Client { connection: Connection::new(wire, peer), role, memory: 0, has_left: false });
        self.readers.insert(id);
        id
    }

    /// Passes on what a client of another node has sent. With nothing, it has left.
    pub fn relay(&mut self, id: ClientId, bytes: Option<&[u8]>) {
        let Some(Client { connection, has_left, .. }) = self.all.get_mut(&id) else { return };
        if let Wire::Relayed { inbound, has_ended, .. } = &mut connection.stream {
            inbound.extend(bytes.unwrap_or_default());
            (*has_ended, *has_left, connection.closing, connection.readable) =
                (bytes.is_none(), bytes.is_none(), bytes.is_none(), true);
            self.readers.insert(id);
        }
    }

    /// A client of another node has taken that much of its replies.
    pub fn relay_more(&mut self, id: ClientId, taken: usize) {
        if let Some(Wire::Relayed { untaken, .. }) = self.connection(id).map(|connection| &mut connection.stream) {
            *untaken = untaken.saturating_sub(taken);
            self.writers.insert(id);
        }
    }

    /// What has been written to clients of other nodes.
    pub fn take_relayed(&mut self) -> Vec<(ClientId, Vec<u8>)> {
        std::mem::take(&mut self.relayed)
    }

    /// Closes a connection, whatever it is still owed.
    pub fn cut_off(&mut self, id: ClientId) {
        self.memory -= self.all.remove(&id).map_or(0, |client| client.memory);
        self.subscribers.remove(&id);
    }

    fn make_room(&self, stream: UnixStream, role: Role, limit: usize) -> Result<UnixStream, (UnixStream, String)> {
        if self.all.len() >= limit {
            return Err((
                stream,
                format!("the daemon is at its limit of {limit} connections; close some, or raise limits.connections"),
            ));
        }
        if role != Role::Admin {
            let count =
                |is_counted: &dyn Fn(Role) -> bool| self.all.values().filter(|client| is_counted(client.role)).count();
            let (each, together) = (limit.div_ceil(8), limit / 2);
            if count(&|other| other == role) >= each || count(&|other| other != Role::Admin) >= together {
                return Err((
                    stream,
                    format!("users who are not admins are limited to {each} connections each, and {together} together"),
                ));
            }
        }
        // Attempts need descriptors too, so connections must leave them some.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        if (self.all.len() as u64) < descriptors / 4 {
            return Ok(stream);
        }
        let fd = OwnedFd::from(stream);
        match crate::worker::set_aside(&fd) {
            Some(moved) => Ok(moved.into()),
            None if (fd.as_raw_fd() as u64) < descriptors / 4 * 3 => Ok(fd.into()),
            None => {
                Err((fd.into(), format!("the daemon's limit of {descriptors} descriptors allows no more connections")))
            }
        }
    }

    pub fn notice(&mut self, event: &Event) {
        let id = ClientId(event.token().0);
        let Some(client) = self.all.get_mut(&id) else { return };
        client.connection.closing |= event.is_read_closed();
        client.has_left |= event.is_write_closed();
        if event.is_readable() || event.is_read_closed() {
            client.connection.readable = true;
            self.readers.insert(id);
        }
        self.writers.insert(id);
    }

    pub fn has_work(&self) -> bool {
        !self.readers.is_empty()
    }

    pub fn take_readers(&mut self) -> BTreeSet<ClientId> {
        // Flushing puts back those that have more, and closes those that are done.
        self.writers.extend(&self.readers);
        std::mem::take(&mut self.readers)
    }

    /// How much it may have in unread replies, and in one line.
    pub fn allowance(&self, role: Role) -> (usize, usize) {
        if role == Role::Admin && self.memory < TOTAL { (ALLOWANCE, MAX_LINE) } else { (SMALL, SMALL) }
    }

    /// The client's next input, unless it has had its share of this turn: `used` steps and bytes.
    pub fn next_within(&mut self, id: ClientId, used: &mut (usize, usize)) -> Option<Input> {
        let input = (used.0 < STEPS && used.1 < BYTES).then(|| self.next(id))?;
        let bytes = match input {
            Input::Nothing => return None,
            Input::Request(_, len) => len,
            Input::Partial | Input::PutOff(..) => BYTES / 16,
        };
        *used = (used.0 + 1, used.1 + bytes);
        Some(input)
    }

    fn next(&mut self, id: ClientId) -> Input {
        let Some((allowance, max_line)) = self.role(id).map(|role| self.allowance(role)) else { return Input::Nothing };
        let Some(client) = self.all.get_mut(&id) else { return Input::Nothing };
        if let Some(input) = client.connection.take_put_off() {
            return input;
        }
        // What a client that has left can still have sent is bounded by the socket's buffer.
        if (!client.has_left && client.connection.unread() > allowance) || !client.connection.may_have_input() {
            return Input::Nothing;
        }
        // Its node has held it to the limit, and a request that comes again must not be judged differently.
        let max_line = if let Wire::Relayed { .. } = client.connection.stream { usize::MAX } else { max_line };
        self.scratch.resize(64 << 10, 0);
        let input = client.connection.next(max_line, &mut self.scratch);
        self.memory = self.memory + client.connection.memory()
            - std::mem::replace(&mut client.memory, client.connection.memory());
        input
    }

    pub fn role(&self, id: ClientId) -> Option<Role> {
        self.all.get(&id).map(|client| client.role)
    }

    pub fn connection(&mut self, id: ClientId) -> Option<&mut Connection> {
        self.all.get_mut(&id).map(|client| &mut client.connection)
    }

    /// Whether someone is still there to take a reply.
    pub fn is_listening(&self, id: ClientId) -> bool {
        self.all.get(&id).is_some_and(|client| !client.has_left)
    }

    /// `weight` is the memory that the request is expected to hold until it is answered.
    pub fn open(&mut self, client: ClientId, weight: usize) -> Caller {
        Caller { client, slot: self.connection(client).map_or(0, |connection| connection.open_slot(weight)) }
    }

    /// Reads no more from this client until the request has its reply.
    pub fn hold(&mut self, caller: Caller) {
        if let Some(connection) = self.connection(caller.client) {
            connection.held_for = Some(caller.slot);
        }
    }

    pub fn reply(&mut self, caller: Caller, line: Vec<u8>, after: Seq) {
        if let Some(connection) = self.connection(caller.client) {
            connection.fill(caller.slot, line, after);
            self.writers.insert(caller.client);
        }
    }

    pub fn put_off(&mut self, caller: Caller, id: JobId) {
        if let Some(connection) = self.connection(caller.client) {
            connection.put_off(caller.slot, id);
            self.writers.insert(caller.client);
        }
    }

    pub fn subscribe(&mut self, id: ClientId) {
        self.subscribers.insert(id, 0);
    }

    pub fn has_subscribers(&self) -> bool {
        !self.subscribers.is_empty()
    }

    /// A subscriber that does not keep up misses events, and is told how many.
    pub fn publish(&mut self, at: Timestamp, after: Seq, what: Happening) {
        if self.subscribers.is_empty() {
            return;
        }
        let line = event_line(what, at);
        self.subscribers
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.publish_to(id, line.clone(), after));
    }

    pub fn publish_to(&mut self, id: ClientId, line: Vec<u8>, after: Seq) {
        let allowance = self.allowance(Role::Admin).0;
        let Some(missed) = self.subscribers.get_mut(&id) else { return };
        match self.all.get_mut(&id).filter(|client| *missed == 0 && client.connection.unread() <= allowance) {
            Some(client) => client.connection.push_event(line, after),
            None => *missed += 1,
        }
        self.writers.insert(id);
    }

    /// Judges everyone anew after a reload.
    pub fn recast(&mut self, role_of: impl Fn(&Peer) -> Role) {
        self.all.values_mut().for_each(|client| client.role = role_of(&client.connection.peer));
        self.subscribers.retain(|id, _| self.all.get(id).is_some_and(|client| client.role == Role::Admin));
    }

    pub fn refuse_pending(&mut self, own: &BTreeMap<Caller, Problem>, committed: Seq, problem: Problem) {
        for (id, client) in &mut self.all {
            let refusal = |slot| protocol::refusal(own.get(&Caller { client: *id, slot }).unwrap_or(&problem).clone());
            client.connection.refuse_pending(committed, refusal);
        }
        self.writers.extend(self.all.keys());
    }

    pub fn committed(&mut self) {
        self.writers.append(&mut self.uncommitted);
    }

    /// Writes what may go out, and gives the connections that have ended.
    pub fn flush(&mut self, committed: Seq) -> Vec<ClientId> {
        let mut ended = Vec::new();
        while let Some(id) = self.writers.pop_first() {
            let Some((allowance, _)) = self.role(id).map(|role| self.allowance(role)) else { continue };
            let Some(client) = self.all.get_mut(&id) else { continue };
            let connection = &mut client.connection;
            let flushed = connection.flush(committed);
            if let Wire::Relayed { outbound, .. } = &mut connection.stream
                && !outbound.is_empty()
            {
                self.relayed.push((id, std::mem::take(outbound)));
            }
            if let Some(missed) =
                self.subscribers.get_mut(&id).filter(|missed| **missed > 0 && connection.unread() <= allowance / 2)
            {
                connection.push_event(
                    event_line(Happening::Lagged { missed: std::mem::take(missed) }, Timestamp::now()),
                    committed,
                );
                self.writers.insert(id);
            }
            self.memory =
                self.memory + connection.memory() - std::mem::replace(&mut client.memory, connection.memory());
            let is_stuck = !client.has_left && connection.unread() > allowance;
            let is_abandoned = client.has_left && connection.is_drained();
            if flushed.is_err() || is_abandoned || (connection.is_done() && !self.subscribers.contains_key(&id)) {
                self.cut_off(id);
                ended.push(id);
                continue;
            }
            self.uncommitted.extend(flushed.is_ok_and(|waits| waits).then_some(id));
            self.readers
                .extend(((connection.may_have_input() && !is_stuck) || connection.has_caught_up()).then_some(id));
        }
        ended
    }
}

fn event_line(what: Happening, at: Timestamp) -> Vec<u8> {
    let mut line = serde_json::to_vec(&protocol::Event { what, at }).unwrap_or_default();
    line.push(b'\n');
    line
}
