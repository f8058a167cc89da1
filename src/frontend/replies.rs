//! One client's replies, which go out in the order of their requests whenever each may come.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};

use super::spool::Spooled;
use crate::protocol::Line;

/// What a reply costs beside its bytes.
const OVERHEAD: usize = 64;

pub enum Reply {
    Awaited,
    /// The engine makes it only once the client has taken all before it.
    Deferred,
    InMemory(Line),
    Spooled(Spooled),
}

impl Reply {
    fn len(&self) -> Option<usize> {
        match self {
            Self::Awaited | Self::Deferred => None,
            Self::InMemory(line) => Some(line.bytes().len()),
            Self::Spooled(spooled) => Some(spooled.len),
        }
    }
}

struct Slot {
    reply: Reply,
    /// What its request costs, and what its reply does or is expected to.
    request: usize,
    expected: usize,
    /// Whether the engine answers it in a short time, as it does all but `wait` and `lease`.
    is_prompt: bool,
}

#[derive(Default)]
pub struct Replies {
    slots: VecDeque<Slot>,
    /// The number of the first slot, and how much of it has been written.
    first: u64,
    written: usize,
    weight: usize,
    spooled: usize,
    /// How many prompt replies have yet to come.
    pub in_work: usize,
}

impl Replies {
    /// The bytes of the replies that the client has not taken yet.
    pub fn unread(&self) -> usize {
        self.weight
    }

    pub fn memory(&self) -> usize {
        self.weight - self.spooled
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// Whether the next reply has come, and is not yet all written.
    pub fn has_ready(&self) -> bool {
        self.slots.front().is_some_and(|slot| slot.reply.len().is_some())
    }

    /// Makes a place for a reply, and gives its number.
    pub fn open(&mut self, request: usize, expected: usize, is_prompt: bool) -> u64 {
        self.in_work += usize::from(is_prompt);
        self.slots.push_back(Slot { reply: Reply::Awaited, request: request + OVERHEAD, expected, is_prompt });
        self.weight += request + OVERHEAD + expected;
        self.first + self.slots.len() as u64 - 1
    }

    /// A slot takes only the first reply that it is given.
    pub fn fill(&mut self, n: u64, reply: Reply) {
        let slot = n.checked_sub(self.first).and_then(|at| self.slots.get_mut(at as usize));
        let Some(slot) = slot.filter(|slot| slot.reply.len().is_none()) else { return };
        self.in_work -= usize::from(std::mem::take(&mut slot.is_prompt));
        if let Some(len) = reply.len() {
            self.weight = self.weight + len - std::mem::replace(&mut slot.expected, len);
            self.spooled += if let Reply::Spooled(_) = reply { len } else { 0 };
        }
        slot.reply = reply;
    }

    /// Answers the prompt requests that have no reply yet, or else all the others.
    pub fn fill_all(&mut self, prompt: bool, line: &Line) {
        for at in 0..self.slots.len() {
            if self.slots[at].is_prompt == prompt {
                self.fill(self.first + at as u64, Reply::InMemory(line.clone()));
            }
        }
    }

    pub fn push(&mut self, line: Line) {
        let n = self.open(0, 0, false);
        self.fill(n, Reply::InMemory(line));
    }

    /// Says, once, that the next reply is one that was deferred.
    pub fn take_caught_up(&mut self) -> bool {
        let first = self.slots.front_mut().filter(|slot| matches!(slot.reply, Reply::Deferred));
        first.map(|slot| slot.reply = Reply::Awaited).is_some()
    }

    /// Writes as much as is ready and the client takes.
    pub fn flush(&mut self, to: &mut impl Write, scratch: &mut [u8]) -> io::Result<()> {
        loop {
            let len = self.gather(scratch)?;
            if len == 0 {
                return Ok(());
            }
            match to.write(&scratch[..len]) {
                Ok(written) => self.consume(written),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Copies the next bytes into `scratch`, so that many small replies take one write.
    fn gather(&self, scratch: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        let mut offset = self.written;
        for slot in &self.slots {
            let Some(len) = slot.reply.len().filter(|_| filled < scratch.len()) else { break };
            let end = scratch.len().min(filled + len - offset);
            match &slot.reply {
                Reply::InMemory(line) => scratch[filled..end].copy_from_slice(&line.bytes()[offset..][..end - filled]),
                Reply::Spooled(spooled) => spooled.read(offset, &mut scratch[filled..end])?,
                Reply::Awaited | Reply::Deferred => {}
            }
            filled = end;
            offset = 0;
        }
        Ok(filled)
    }

    fn consume(&mut self, bytes: usize) {
        self.written += bytes;
        while let Some(slot) = self.slots.pop_front_if(|slot| slot.reply.len().is_some_and(|len| len <= self.written)) {
            self.first += 1;
            self.written -= slot.expected;
            self.weight -= slot.request + slot.expected;
            self.spooled -= if let Reply::Spooled(_) = slot.reply { slot.expected } else { 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frontend::spool::Spool;

    #[test]
    fn replies_go_out_whole_and_in_order_from_memory_and_from_the_spool() {
        let folder = tempfile::tempdir().unwrap();
        let lines = [1, 20, 300].map(|len| Line::reply(&serde_json::json!({"a": "x".repeat(len)})));
        let mut replies = Replies::default();
        let slots = [0, 1, 2].map(|_| replies.open(10, 1000, true));
        let mut out = Vec::new();
        replies.fill(slots[2], Reply::Spooled(Spool::new(folder.path().into()).put(lines[2].bytes()).unwrap()));
        replies.fill(slots[1], Reply::Deferred);
        assert!(!replies.take_caught_up());
        replies.fill(slots[0], Reply::InMemory(lines[0].clone()));
        replies.flush(&mut out, &mut [0; 7]).unwrap();
        assert_eq!(
            (out.as_slice(), replies.take_caught_up(), replies.take_caught_up()),
            (lines[0].bytes(), true, false)
        );
        replies.fill(slots[1], Reply::InMemory(lines[1].clone()));
        replies.flush(&mut out, &mut [0; 7]).unwrap();
        assert_eq!(out, lines.each_ref().map(Line::bytes).concat());
        assert!(replies.is_empty() && replies.unread() == 0 && replies.memory() == 0);
    }
}
