//! One client, on the socket or on the HTTP API: its requests on their way in, and its replies on their way out.

use std::io;

use mio::net::UnixStream;
use mio::{Interest, Registry, Token};

use super::allowance::{Allowance, Memory};
use super::lines::{Lines, Next};
use super::replies::{Replies, Reply};
use super::session::Session;
use crate::engine::{ClientId, FromClient, Principal};
use crate::job::Owner;
use crate::link::Link;
use crate::problem::{Code, Problem};
use crate::protocol::Line;

pub enum Transport {
    Socket { stream: UnixStream, lines: Lines, waits_for_room: bool },
    Api(Session),
}

pub struct Connection {
    pub id: ClientId,
    pub transport: Transport,
    pub principal: Principal,
    pub replies: Replies,
    /// What it was last counted with in the frontend's `memory`.
    memory: usize,
    /// Whom that is counted for, unless it connected as an admin.
    account: Option<Owner>,
    /// Whether it will read no more. What it has sent still takes effect.
    has_hung_up: bool,
    /// For a subscriber, how many events it has missed.
    pub missed: Option<u64>,
}

impl Connection {
    pub fn new(id: ClientId, transport: Transport, principal: Principal) -> Self {
        let account = principal.limited_account();
        Self {
            id,
            transport,
            principal,
            replies: Replies::default(),
            memory: 0,
            account,
            has_hung_up: false,
            missed: None,
        }
    }

    pub fn session(&mut self) -> Option<&mut Session> {
        if let Transport::Api(session) = &mut self.transport { Some(session) } else { None }
    }

    pub fn allowance(&self, memory: &Memory) -> Allowance {
        memory.allowance(&self.principal, self.account.as_ref())
    }

    fn may_have_more(&self) -> bool {
        match &self.transport {
            Transport::Socket { lines, .. } => lines.may_have_more(),
            Transport::Api(session) => session.unread_requests() > 0,
        }
    }

    /// A client that has hung up takes no reply, and what it can still have sent is bounded by the socket's buffer, or
    /// by the size of a batch.
    pub fn may_read(&self, memory: &Memory) -> bool {
        let has_room = self.replies.unread() <= self.allowance(memory).unread;
        self.may_have_more() && (has_room || (self.has_hung_up && self.replies.in_work == 0))
    }

    pub fn next_request(&mut self, memory: &Memory, scratch: &mut [u8]) -> Next {
        let most = self.allowance(memory).request;
        match &mut self.transport {
            Transport::Socket { stream, lines, .. } => lines.next(stream, most, scratch),
            Transport::Api(session) => session.next(),
        }
    }

    pub fn recount(&mut self, total: &mut Memory) {
        let input = if let Transport::Socket { lines, .. } = &self.transport { lines.memory() } else { 0 };
        let memory = input + self.replies.memory();
        total.recount(self.account.as_ref(), std::mem::replace(&mut self.memory, memory), memory);
    }

    /// Gives back all that it was counted with.
    pub fn uncount(&mut self, total: &mut Memory) {
        total.recount(self.account.as_ref(), std::mem::take(&mut self.memory), 0);
    }

    pub fn hang_up(&mut self, link: &mut dyn Link) {
        if let Some(session) = self.session() {
            session.is_at_end = true;
        }
        if !std::mem::replace(&mut self.has_hung_up, true) {
            link.send_client(self.id, FromClient::HungUp);
        }
    }

    /// Writes as much as is ready and the client takes.
    pub fn flush(&mut self, scratch: &mut [u8]) -> io::Result<()> {
        match &mut self.transport {
            Transport::Socket { stream, .. } => self.replies.flush(stream, scratch),
            Transport::Api(session) => self.replies.flush(session, scratch),
        }
    }

    /// Asks to hear of room in the socket only while a reply waits for it. Otherwise the loop would be woken each time
    /// that a client reads.
    pub fn watch_room(&mut self, registry: &Registry) -> io::Result<()> {
        let is_blocked = self.replies.has_ready();
        if let Transport::Socket { stream, waits_for_room, .. } = &mut self.transport
            && std::mem::replace(waits_for_room, is_blocked) != is_blocked
        {
            let interest = if is_blocked { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
            registry.reregister(stream, Token(self.id.number as usize), interest)?;
        }
        Ok(())
    }

    /// Whether it has nothing to be read, and nothing to come.
    pub fn is_idle(&self) -> bool {
        !self.may_have_more() && self.replies.is_empty() && self.missed.is_none()
    }

    /// Whether it can be closed. One that has hung up counts against the limits for as long as the engine works for it.
    pub fn is_done(&self) -> bool {
        let is_drained = match &self.transport {
            Transport::Socket { lines, .. } => lines.is_drained(),
            Transport::Api(session) => session.is_at_end && session.unread_requests() == 0,
        };
        is_drained && (self.is_idle() || (self.has_hung_up && self.replies.in_work == 0))
    }

    /// Ends a session of the API. Its polls, and its requests that have not been read, are refused with `problem`.
    /// Those that the engine is working on still get their replies.
    pub fn dismiss(&mut self, problem: Problem, link: &mut dyn Link) {
        let Some(unread) = self.session().map(Session::cut_off) else { return };
        let line = Line::refusal(problem);
        self.replies.fill_all(false, &line);
        for _ in 0..unread {
            self.replies.push(line.clone());
        }
        self.missed = None;
        // The engine must not hand a task to a poll that has been refused.
        link.send_client(self.id, FromClient::HungUp);
    }

    /// Gives a client of the API an answer to every request, since HTTP has no other way to say how far it got.
    pub fn answer_all(&mut self, link: &mut dyn Link) {
        if self.session().is_some() {
            self.dismiss(going_away(), link);
            let message = "the daemon stopped or lost its leader before it confirmed this, so it may have taken effect";
            self.replies.fill_all(true, &Line::refusal(Problem::new(Code::InDoubt, message)));
        }
    }

    pub fn refuse(&mut self, slot: u64, problem: Problem) {
        self.replies.fill(slot, Reply::InMemory(Line::refusal(problem)));
    }
}

pub fn going_away() -> Problem {
    Problem::new(Code::Unavailable, "the daemon is stopping or has lost its leader; send the request again")
}
