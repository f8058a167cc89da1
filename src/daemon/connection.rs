//! One client: lines in, and replies out in the order of their requests.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::wire::Wire;
use crate::job::JobId;
use crate::problem::{Code, Problem};
use crate::protocol::Request;
use crate::rules::Peer;
use crate::store::Seq;

/// A buffer that has grown past this is given back once it is empty.
const KEPT_BUFFER: usize = 64 << 10;
/// What a reply costs beside its bytes.
const SLOT: usize = 64;

/// A request whose reply is a job.
#[derive(Clone, Copy)]
pub enum Asked {
    Show(JobId),
    Wait(JobId),
}

/// The place of one reply.
#[derive(Default)]
struct Slot {
    /// With none, it is still being worked out.
    line: Option<Vec<u8>>,
    /// The commit that it has to wait for.
    after: Seq,
    /// The memory that it holds, or is expected to.
    weight: usize,
    is_event: bool,
    is_wait: bool,
    /// Its part of [`Connection::fetched`].
    fetched: usize,
    /// The job that it will hold, once the client has taken the replies before it.
    put_off: Option<JobId>,
}

pub enum Input {
    /// With the length of its line.
    Request(Result<Request, Problem>, usize),
    /// The reply with this number was put off, and its turn has come.
    PutOff(u64, Asked),
    /// Part of a line has come, and there may be more.
    Partial,
    Nothing,
}

pub struct Connection {
    pub stream: Wire,
    pub peer: Peer,
    /// Whether a read may give something. `mio` says so only once.
    pub readable: bool,
    /// Whether the client has said that it has closed its writing side.
    pub closing: bool,
    at_end: bool,
    input: Vec<u8>,
    /// Where the next line starts, and how far it is known to have no end.
    start: usize,
    searched: usize,
    /// Whether the rest of a line that was refused is being dropped.
    skipping: bool,
    slots: VecDeque<Slot>,
    /// The number of the first slot.
    first: u64,
    weight: usize,
    output: Vec<u8>,
    written: usize,
    /// The size of the jobs that were read for this client, and that it has not taken. The store's
    /// thread adds to it, since no request tells how large its job is.
    pub fetched: Arc<AtomicUsize>,
    /// The part of that which is in `output`.
    fetched_out: usize,
    /// No request is read until this one has its reply.
    pub held_for: Option<u64>,
    /// What `backup` or `export` has made for this client.
    pub download: Option<Arc<File>>,
    /// What it has sent of an `import`.
    pub upload: Option<Arc<File>>,
}

impl Connection {
    pub fn new(stream: Wire, peer: Peer) -> Self {
        Self {
            stream,
            peer,
            readable: true,
            closing: false,
            at_end: false,
            input: Vec::new(),
            start: 0,
            searched: 0,
            skipping: false,
            slots: VecDeque::new(),
            first: 0,
            weight: 0,
            output: Vec::new(),
            written: 0,
            fetched: Arc::default(),
            fetched_out: 0,
            held_for: None,
            download: None,
            upload: None,
        }
    }

    /// The memory held for replies that the client has not taken yet.
    pub fn unread(&self) -> usize {
        self.weight + self.output.len()
    }

    /// Whether the socket has taken all that could be written to it.
    pub fn is_flushed(&self) -> bool {
        self.output.is_empty()
    }

    pub fn memory(&self) -> usize {
        self.unread() + self.input.len()
    }

    pub fn may_have_input(&self) -> bool {
        self.held_for.is_none() && (self.readable || self.searched < self.input.len())
    }

    pub fn is_done(&self) -> bool {
        self.at_end && self.input.is_empty() && self.slots.is_empty() && self.output.is_empty()
    }

    /// The next request. It reads at most once, into `scratch`.
    pub fn next(&mut self, max_line: usize, scratch: &mut [u8]) -> Input {
        let end = line_break(&self.input[self.searched..]).map(|at| self.searched + at);
        self.searched = end.map_or(self.input.len(), |end| end + 1);
        let line = &self.input[self.start..end.unwrap_or(self.searched)];
        let input = match () {
            () if self.skipping => Input::Partial,
            () if line.len() > max_line => Input::Request(Err(too_long(max_line)), 0),
            () if end.is_none() => return self.read(scratch),
            () if line.trim_ascii().is_empty() => Input::Partial,
            () => Input::Request(Request::parse(line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line)), line.len()),
        };
        (self.start, self.skipping) = (self.searched, end.is_none());
        if self.start == self.input.len() {
            (self.start, self.searched) = (0, 0);
            self.input.clear();
            self.input.shrink_to(KEPT_BUFFER);
        }
        if end.is_none() && matches!(input, Input::Partial) { self.read(scratch) } else { input }
    }

    fn read(&mut self, scratch: &mut [u8]) -> Input {
        if !self.readable {
            return Input::Nothing;
        }
        self.input.drain(..self.start);
        (self.searched, self.start) = (self.searched - self.start, 0);
        match self.stream.read(scratch) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
            Ok(0) | Err(_) => {
                (self.readable, self.at_end) = (false, true);
                // The last line needs no line break. Half of a request never parses.
                self.input.extend((!self.input.is_empty()).then_some(b'\n'));
            }
            Ok(len) => {
                self.input.extend(&scratch[..len]);
                // A short read has emptied the socket, and more data will be announced.
                self.readable = len == scratch.len() || self.closing;
            }
        }
        Input::Partial
    }

    /// Makes room for a reply, and gives its number.
    pub fn open_slot(&mut self, weight: usize) -> u64 {
        self.slots.push_back(Slot { weight: weight + SLOT, ..Slot::default() });
        self.weight += weight + SLOT;
        self.first + self.slots.len() as u64 - 1
    }

    fn unfilled(&mut self, n: u64) -> Option<&mut Slot> {
        self.slots.get_mut(n.checked_sub(self.first)? as usize).filter(|slot| slot.line.is_none())
    }

    /// A slot takes only the first reply that it is given.
    pub fn fill(&mut self, n: u64, line: Vec<u8>, after: Seq) {
        let (Some(slot), len) = (self.unfilled(n), line.len()) else { return };
        (slot.weight, slot.after, slot.line) = (slot.weight + len, after, Some(line));
        self.weight += len;
        self.held_for.take_if(|held| *held == n);
    }

    pub fn note_wait(&mut self, n: u64) {
        self.unfilled(n).into_iter().for_each(|slot| slot.is_wait = true);
    }

    /// `size` is what the store has added to `fetched` for this reply.
    pub fn note_fetched(&mut self, n: u64, size: usize) {
        self.unfilled(n).into_iter().for_each(|slot| slot.fetched = size);
    }

    pub fn put_off(&mut self, n: u64, id: JobId) {
        self.unfilled(n).into_iter().for_each(|slot| slot.put_off = Some(id));
    }

    /// Whether the client has taken all that comes before a reply that was put off.
    pub fn has_caught_up(&self) -> bool {
        self.output.is_empty() && self.slots.front().is_some_and(|slot| slot.put_off.is_some())
    }

    pub fn take_put_off(&mut self) -> Option<Input> {
        let slot = self.slots.front_mut().filter(|_| self.output.is_empty())?;
        let id = slot.put_off.take()?;
        Some(Input::PutOff(self.first, if slot.is_wait { Asked::Wait(id) } else { Asked::Show(id) }))
    }

    pub fn push_event(&mut self, line: Vec<u8>, after: Seq) {
        self.weight += line.len() + SLOT;
        self.slots.push_back(Slot {
            weight: line.len() + SLOT,
            line: Some(line),
            after,
            is_event: true,
            ..Slot::default()
        });
    }

    /// Puts `refusal` in the place of every reply that is not already backed by `committed`.
    pub fn refuse_pending(&mut self, committed: Seq, refusal: impl Fn(u64) -> Vec<u8>) {
        for (n, slot) in
            (self.first..).zip(&mut self.slots).filter(|(_, slot)| slot.line.is_none() || slot.after > committed)
        {
            (slot.line, slot.after) = (Some(if slot.is_event { Vec::new() } else { refusal(n) }), committed);
        }
        self.slots.iter_mut().for_each(|slot| (slot.fetched, slot.put_off) = (0, None));
        (self.held_for, self.fetched, self.fetched_out) = (None, Arc::default(), 0);
    }

    /// Writes the replies that may go out. Says whether the next one waits only for a commit.
    pub fn flush(&mut self, committed: Seq) -> io::Result<bool> {
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.line.is_some() && slot.after <= committed) {
            (self.first, self.weight) = (self.first + 1, self.weight - slot.weight);
            self.fetched_out += slot.fetched;
            self.output.extend(slot.line.unwrap_or_default());
        }
        while self.written < self.output.len() {
            match self.stream.write(&self.output[self.written..]) {
                Ok(len) => self.written += len,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // A client may send its requests and leave. They still take effect.
                Err(_) if !self.at_end || !self.input.is_empty() => self.written = self.output.len(),
                Err(error) => return Err(error),
            }
        }
        if self.written * 2 >= self.output.len() {
            self.output.drain(..std::mem::take(&mut self.written));
            self.fetched.fetch_sub(std::mem::take(&mut self.fetched_out), Ordering::Relaxed);
            self.output.shrink_to(KEPT_BUFFER.max(self.output.len() * 2));
        }
        Ok(self.slots.front().is_some_and(|slot| slot.line.is_some()))
    }

    /// Whether every request that will ever come has been read.
    pub fn is_drained(&self) -> bool {
        self.at_end && self.input.is_empty() && self.held_for.is_none()
    }
}

/// `skip_until` searches a word at a time.
fn line_break(bytes: &[u8]) -> Option<usize> {
    let last = (&mut &*bytes).skip_until(b'\n').ok()?.checked_sub(1)?;
    (bytes[last] == b'\n').then_some(last)
}

fn too_long(max_line: usize) -> Problem {
    let message = match max_line {
        crate::protocol::MAX_LINE => "a request line is limited to 8 MiB".to_owned(),
        less => format!(
            "a request line is limited to {} KiB for users who are not admins, and while many large ones are under way",
            less >> 10
        ),
    };
    Problem::new(Code::Limit, message)
}
