//! Carries messages between nodes through a table. `NOTIFY` is only a hint to look there, and holds no data.
//!
//! A large message goes in parts, so that a slow link holds up no statement and no renewal for long.

use std::collections::{BTreeMap, VecDeque};

use super::Session;
use super::membership::NodeLease;
use crate::job::NodeId;
use crate::store::backend::values;
use crate::store::error::Result;

/// A node whose lease has run out can neither send mail nor read the table.
macro_rules! if_live {
    ($before:literal, $after:literal) => {
        concat!($before, " FROM nodes WHERE id = $1 AND epoch = $2 AND until > clock_timestamp()", $after)
    };
}

const PART: usize = 64 << 10;
/// About how many parts go each way between two chances to renew the lease.
const AT_ONCE: usize = 8;
/// Each look at the table steps over all rows that were ever taken, until a vacuum.
const VACUUM_AFTER: usize = 1000;
/// A broken connection leaves its message unfinished, so only the latest few are kept.
const UNFINISHED: usize = 64;

struct Part {
    /// The same for all parts of one message.
    message: i64,
    /// Counts from 0.
    n: u32,
    is_last: bool,
    body: Vec<u8>,
}

#[derive(Default)]
pub struct Mail {
    outgoing: BTreeMap<NodeId, VecDeque<Part>>,
    /// Each holds the parts so far, and the number of the latest.
    unfinished: VecDeque<Part>,
    /// Whether the table may have rows for this node.
    pub must_look: bool,
    /// Rows since the last vacuum.
    taken: usize,
}

pub fn channel(node: NodeId) -> String {
    format!("retryd_{}", node.0)
}

impl Mail {
    pub fn push(&mut self, to: NodeId, bytes: &[u8]) {
        let message = rand::random();
        let count = bytes.len().div_ceil(PART) as u32;
        let parts = bytes.chunks(PART).zip(0..);
        let parts = parts.map(|(body, n)| Part { message, n, is_last: n + 1 == count, body: body.to_vec() });
        self.outgoing.entry(to).or_default().extend(parts);
    }

    pub fn has_backlog(&self) -> bool {
        !self.outgoing.is_empty()
    }

    /// Sends some parts, to each node in turn.
    pub fn send_some(&mut self, session: &Session, lease: &NodeLease) -> Result<()> {
        let insert = if_live!(
            "INSERT INTO mail (recipient, message, n, is_last, body) SELECT $3, $4, $5, $6, $7",
            " RETURNING pg_notify($8, '')"
        );
        let mut sent = 0;
        while sent < AT_ONCE && self.has_backlog() {
            for (to, parts) in &mut self.outgoing {
                let Some(Part { message, n, is_last, body }) = parts.pop_front() else { continue };
                session
                    .queue(insert, values![lease.node, lease.epoch.0, *to, message, n, is_last, body, channel(*to)])?;
                sent += 1;
            }
            self.outgoing.retain(|_, parts| !parts.is_empty());
        }
        Ok(())
    }

    /// The messages that have come whole.
    pub fn take(&mut self, session: &Session, lease: &NodeLease) -> Result<Vec<Vec<u8>>> {
        if !self.must_look {
            return Ok(Vec::new());
        }
        if self.taken >= VACUUM_AFTER {
            self.taken = 0;
            session.script("VACUUM (SKIP_LOCKED, TRUNCATE false) mail")?;
        }
        let take = if_live!(
            "DELETE FROM mail WHERE recipient = $1
             AND seq = ANY (ARRAY (SELECT seq FROM mail WHERE recipient = $1 ORDER BY seq LIMIT $3)) AND EXISTS (SELECT",
            ") RETURNING seq, message, n, is_last, body"
        );
        let mut rows = session.all(take, values![lease.node, lease.epoch.0, AT_ONCE], |row| {
            let seq: i64 = row.take()?;
            Ok((seq, Part { message: row.take()?, n: row.take()?, is_last: row.take()?, body: row.take()? }))
        })?;
        self.taken += rows.len();
        self.must_look = rows.len() == AT_ONCE;
        rows.sort_by_key(|(seq, _)| *seq);
        Ok(rows.into_iter().filter_map(|(_, part)| self.assemble(part)).collect())
    }

    /// Gives the message that `part` ends. One that lacks a part is dropped: its session has ended too.
    fn assemble(&mut self, mut part: Part) -> Option<Vec<u8>> {
        if part.n > 0 {
            let at = self.unfinished.iter().position(|begun| begun.message == part.message && begun.n + 1 == part.n)?;
            let mut body = self.unfinished.remove(at)?.body;
            body.append(&mut part.body);
            part.body = body;
        }
        if part.is_last {
            return Some(part.body);
        }
        self.unfinished.push_front(part);
        self.unfinished.truncate(UNFINISHED);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_message_arrives_whole_or_not_at_all() {
        let large: Vec<u8> = (0..=250).cycle().take(PART * 3).collect();
        for lost in 0..4 {
            let mut mail = Mail::default();
            mail.push(NodeId(1), &large);
            mail.push(NodeId(1), b"next");
            let mut parts = mail.outgoing.remove(&NodeId(1)).unwrap();
            parts.remove(lost);
            let arrived: Vec<_> = parts.into_iter().filter_map(|part| mail.assemble(part)).collect();
            assert_eq!(arrived, [if lost == 3 { &large[..] } else { b"next" }]);
        }
    }
}
