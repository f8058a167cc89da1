//! Everything that is read from a backend. Each select's comment lists the columns of its rows.

use super::{ToValue, Value, values};
use crate::job::{JobId, Owner, Stream};
use crate::time::Timestamp;

/// A column of `jobs` that has an index.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Label {
    Queue,
    Name,
    Tenant,
    Target,
    Unique,
    Schedule,
}

/// A set of jobs that the backend can walk in the order of their ids.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Index<'a> {
    All,
    Unfinished,
    Final,
    /// The failed and the expired.
    GivenUp,
    Label(Label, &'a str),
    Owner(&'a Owner),
    /// The names from the first up to, but without, the second. Its cost follows the number of those.
    Names(&'a str, &'a str),
}

/// Some of the ids from `low` to `high`.
#[derive(Debug, Clone, Copy)]
pub struct Range {
    pub low: JobId,
    pub high: JobId,
    pub newest_first: bool,
}

/// Whether a summary has the columns that take a look at the job's attempts.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Detail {
    Brief,
    Full,
}

/// A *summary* is: id, submitted, queue, name, tenant, target, unique key, schedule, owner, hook of, is a call,
/// is running; from its end: is given up, cause, at, attempts; and in full detail: last outcome, the bytes of its spec
/// and history, the bytes of its output.
///
/// A *timing* is: born, next event, horizon, previous, attempts, spent, at.
///
/// An *operation* is: nonce, checksum, spec.
#[derive(Debug, Clone, Copy)]
pub enum Select<'a> {
    /// Value.
    Meta(&'a str),
    /// The highest id among the jobs.
    LastJob,
    /// The highest number among the tokens.
    LastToken,
    /// Memo.
    Memos,
    /// Those of one kind: name, definition.
    Definitions(&'a str),
    /// Key, id, until.
    Keys,
    /// Until, token. The oldest comes first.
    Tokens,
    /// Queue, what, count.
    Tallies,
    /// Queue, target, cause, outcome, count, latest. The largest so many groups come, in that order.
    Failures(usize),
    /// Number, node, entries. The oldest comes first.
    Ledger,
    /// Parent, child, any end.
    Edges,
    /// Id, n, grant, its timer's links.
    Grants,
    /// Id, profile, priority, timing, links. They come in the order of their ids.
    Timers { after: JobId, limit: usize },
    /// The unfinished jobs up to this one that have no owner and the very same spec: id.
    Twins(JobId),

    /// The id of the job that follows `nth` others among those with a name from `from` and below `to`.
    NthName { from: &'a str, to: &'a str, nth: usize },
    /// A summary of each of the first jobs of the index, in order.
    Scan { index: Index<'a>, range: Range, limit: usize, detail: Detail },
    /// A summary of each of these jobs, in any order.
    Summaries(&'a [JobId], Detail),
    /// The number of the first block in a range of blocks that has a time from `since` on, and one before `until`.
    Block { range: Range, since: Timestamp, until: Timestamp },
    /// The oldest final jobs that ended by then and are not held: a full summary, and the last of its
    /// dependents that has been given up after `holds_after`.
    Expired { given_up: bool, by: Timestamp, holds_after: Timestamp, limit: usize },
    /// The first time after this at which such a job ended.
    NextEnd { given_up: bool, after: Timestamp },

    /// Id, operation. A row comes for each id in order, also if there is no such job, until the specs pass `bytes`.
    Operations { ids: &'a [JobId], bytes: usize },
    /// Id, submitted, queue, name, owner, hook of, operation, timing, the grant's n, grant, is given up, cause, at,
    /// attempts, culprit.
    Jobs(&'a [JobId]),
    /// Id, n, started, ended, outcome, message, note, node, truncated, processor time, peak memory, had output, has a
    /// reply, result. They come in order. Without `all_results`, only each job's last attempt has its result.
    Attempts { ids: &'a [JobId], all_results: bool },
    /// Id, progress.
    Progress(&'a [JobId]),
    /// For each of these jobs that exists or has a kept result: id, cause, is running, the bytes of its last result.
    ResultSizes(&'a [JobId]),
    /// For the same jobs: id, last result.
    Results(&'a [JobId]),
    /// Id, cause, the bytes of the result. They come in the order of their ids.
    KeptResults { after: JobId, limit: usize },
    /// For each of these jobs, its highest so many parents: child, parent, any end, is unfinished.
    Parents { children: &'a [JobId], limit: usize },
    /// The jobs that failed for running after one of these, those that failed for them in turn, and so on: id.
    Dependents(&'a [JobId]),

    /// The bytes of its output, its reply, its message.
    Output { id: JobId, n: u32 },
    /// Id, n, bytes. So many outputs come, and the one that is least worth keeping first.
    CheapestOutputs(usize),
    /// The parts of these jobs' streams that are kept: id, n, stream, at, length. A stream's come in order.
    Extents(&'a [JobId]),
    /// The piece that has the byte at `offset`, or else the next that is kept: at, data.
    Piece { id: JobId, n: u32, stream: Stream, offset: u64 },
    /// Data. The rows follow each other, and have at least the last so many bytes that are kept.
    Tail { id: JobId, n: u32, stream: Stream, bytes: u64 },
}

impl Select<'_> {
    /// The values for its statement's parameters.
    pub fn params(&self) -> Vec<Value<'static>> {
        match *self {
            Self::LastJob | Self::LastToken | Self::Memos | Self::Keys | Self::Tokens => Vec::new(),
            Self::Tallies | Self::Ledger | Self::Edges | Self::Grants => Vec::new(),
            Self::Meta(key) | Self::Definitions(key) => values![key].into(),
            Self::Failures(limit) | Self::CheapestOutputs(limit) => values![limit].into(),
            Self::Timers { after, limit } | Self::KeptResults { after, limit } => values![after, limit].into(),
            Self::NthName { from, to, nth } => values![from, to, nth].into(),
            Self::Twins(id) => values![id].into(),
            Self::Scan { index, range, limit, .. } => {
                let mut params = Vec::from(values![range.low, range.high, limit]);
                match index {
                    Index::Label(_, value) => params.extend(values![value]),
                    Index::Owner(owner) => params.extend(values![owner.clone()]),
                    Index::Names(from, to) => params.extend(values![from, to]),
                    Index::All | Index::Unfinished | Index::Final | Index::GivenUp => {}
                }
                params
            }
            Self::Summaries(ids, _)
            | Self::Jobs(ids)
            | Self::Extents(ids)
            | Self::Progress(ids)
            | Self::Dependents(ids)
            | Self::ResultSizes(ids)
            | Self::Results(ids) => vec![set_of(ids)],
            Self::Block { range, since, until } => values![range.low, range.high, since, until].into(),
            Self::Expired { given_up, by, holds_after, limit } => values![given_up, by, holds_after, limit].into(),
            Self::NextEnd { given_up, after } => values![given_up, after].into(),
            Self::Operations { ids, bytes } => values![ids, bytes].into(),
            Self::Attempts { ids, all_results } => vec![set_of(ids), all_results.into_value()],
            Self::Parents { children, limit } => values![children, limit].into(),
            Self::Output { id, n } => values![id, n].into(),
            Self::Piece { id, n, stream, offset: number } | Self::Tail { id, n, stream, bytes: number } => {
                values![id, n, stream, number.min(1 << 60)].into()
            }
        }
    }
}

/// Each id once and in order, so that a join with them gives each row once.
fn set_of(ids: &[JobId]) -> Value<'static> {
    let mut ids = ids.to_vec();
    ids.sort_unstable();
    ids.dedup();
    ids.as_slice().into_value()
}
