//! What a cluster's requests have done, kept until their nodes have had the replies.
//!
//! An entry is in the same commit as the changes that it tells of. So when a node sends a request
//! again, any leader knows whether it took effect, and what its reply was.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::db::{Db, Result};
use super::sql::{AsJson, Sql};
use crate::job::{JobId, Mark, NodeId};
use crate::protocol::Counted;
use crate::time::Span;

/// A node's number for a request that changes something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ticket(pub u64);

/// Names a request among those of all nodes.
pub type Slip = (NodeId, Ticket);

/// A later entry replaces an earlier.
#[derive(Debug, Serialize, Deserialize)]
pub enum Entry {
    /// With the reply's line.
    Replied(String),
    /// The attempts of a `lease`. Its reply can be large, and is made anew.
    Granted(Vec<(JobId, u32, Mark)>),
    Swept(Progress),
}

impl Entry {
    /// An entry may go once its node has been away this long.
    pub const LIFE: Span = Span::from_secs(7 * 86_400);

    pub fn replied(line: &[u8]) -> Self {
        Self::Replied(String::from_utf8_lossy(line).into_owned())
    }
}

/// How far a `cancel`, `retry` or `remove` has come.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Progress {
    pub tally: Counted,
    /// It has dealt with all jobs up to this one.
    pub cursor: JobId,
    /// The newest job when it began.
    pub last: JobId,
}

type Entries = Vec<(Ticket, Arc<Entry>)>;

/// A commit adds one row for each node, however many entries it has.
#[derive(Default)]
pub struct Rows {
    unwritten: BTreeMap<NodeId, Entries>,
    /// The tickets in each row.
    written: BTreeMap<(NodeId, i64), Vec<Ticket>>,
    last: i64,
}

impl Rows {
    pub fn write(&mut self, sql: &Sql) -> Result<()> {
        while let Some((node, entries)) = self.unwritten.pop_first() {
            self.last += 1;
            sql.run_for(self.last, "INSERT INTO ledger VALUES (?, ?, ?)", (self.last, node, AsJson(&entries)))?;
            self.written.insert((node, self.last), entries.iter().map(|(ticket, _)| *ticket).collect());
        }
        Ok(())
    }
}

impl Db {
    /// All entries, oldest first. A leader reads them once, before it adds any.
    pub fn read_ledger(&mut self) -> Result<Vec<(Slip, Arc<Entry>)>> {
        self.sql.run(
            "DELETE FROM ledger WHERE (SELECT until < now() - ?::bigint * interval '1 microsecond' FROM nodes WHERE id = node)",
            [Entry::LIFE],
        )?;
        let (rows, mut all) = (&mut self.ledger, Vec::new());
        self.sql.each("SELECT seq, node, entries FROM ledger ORDER BY seq", (), |row| {
            let (seq, node, AsJson::<Entries>(entries)) = row.try_into()?;
            rows.last = seq;
            rows.written.insert((node, seq), entries.iter().map(|(ticket, _)| *ticket).collect());
            all.extend(entries.into_iter().map(|(ticket, entry)| ((node, ticket), entry)));
            Ok(())
        })?;
        Ok(all)
    }

    pub fn enter(&mut self, (node, ticket): Slip, entry: Arc<Entry>) {
        self.ledger.unwritten.entry(node).or_default().push((ticket, entry));
    }

    /// Drops each of the node's rows that has none of these tickets.
    pub fn settle(&mut self, node: NodeId, open: &BTreeSet<Ticket>) -> Result<()> {
        let is_settled = |_: &_, tickets: &mut Vec<Ticket>| !tickets.iter().any(|ticket| open.contains(ticket));
        let mut settled = self.ledger.written.extract_if((node, 0)..=(node, i64::MAX), is_settled);
        settled.try_for_each(|((_, seq), _)| self.sql.run_for(seq, "DELETE FROM ledger WHERE seq = ?", [seq]))
    }
}
