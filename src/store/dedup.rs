//! The deduplication log: what a cluster's requests have done, kept until their nodes have had the replies.
//!
//! An entry is in the same commit as the changes that it tells of. So when a node sends a request
//! again, any leader knows whether it took effect, and what its reply was.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::backend::{AsJson, Edit, Edits, Reader, Select, values};
use super::error::Result;
use crate::job::{JobId, Mark, NodeId};
use crate::protocol::{Counted, Line};
use crate::time::Span;

/// A node's number for a request that changes something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RequestNumber(pub u64);

/// Names a request among those of all nodes.
pub type RequestId = (NodeId, RequestNumber);

/// A later entry replaces an earlier.
#[derive(Debug, Serialize, Deserialize)]
pub enum Recorded {
    /// With the reply's line.
    Replied(Line),
    /// The attempts of a `lease`. Its reply can be large, and is made anew.
    Granted(Vec<(JobId, u32, Mark)>),
    Progress(Progress),
}

impl Recorded {
    /// An entry may go once its node has been away this long.
    pub const LIFE: Span = Span::from_secs(7 * 86_400);
}

/// How far a `cancel`, `retry` or `remove` has come.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Progress {
    pub counted: Counted,
    /// The last job that it has dealt with, unless that was all.
    pub cursor: Option<JobId>,
    /// The newest job when it began.
    pub last: JobId,
}

type Entries = Vec<(RequestNumber, Arc<Recorded>)>;

/// A commit adds one row for each node, however many entries it has.
#[derive(Default)]
pub struct Ledger {
    unwritten: BTreeMap<NodeId, Entries>,
    /// The numbers in each row.
    written: BTreeMap<(NodeId, i64), Vec<RequestNumber>>,
    last: i64,
}

impl Ledger {
    /// All entries, oldest first. One machine has none.
    pub fn load(&mut self, reader: &mut dyn Reader) -> Result<Vec<(RequestId, Arc<Recorded>)>> {
        let mut all = Vec::new();
        reader.each(Select::Ledger, |row| {
            self.last = row.take()?;
            let node = row.take()?;
            let AsJson::<Entries>(entries) = row.take()?;
            self.written.insert((node, self.last), entries.iter().map(|(number, _)| *number).collect());
            all.extend(entries.into_iter().map(|(number, entry)| ((node, number), entry)));
            Ok(())
        })?;
        Ok(all)
    }

    pub fn record(&mut self, (node, number): RequestId, entry: Arc<Recorded>) {
        self.unwritten.entry(node).or_default().push((number, entry));
    }

    pub fn write(&mut self, edits: &mut Edits) {
        while let Some((node, entries)) = self.unwritten.pop_first() {
            self.last += 1;
            edits.push(Edit::AddLedger, values![self.last, node, AsJson(&entries)]);
            self.written.insert((node, self.last), entries.iter().map(|(number, _)| *number).collect());
        }
    }

    /// Drops each of the node's rows that has none of these numbers.
    pub fn settle(&mut self, node: NodeId, open: &BTreeSet<RequestNumber>, edits: &mut Edits) {
        let is_settled = |_: &_, numbers: &mut Vec<RequestNumber>| !numbers.iter().any(|number| open.contains(number));
        for ((_, number), _) in self.written.extract_if((node, 0)..=(node, i64::MAX), is_settled) {
            edits.push(Edit::DropLedger, values![number]);
        }
    }
}
