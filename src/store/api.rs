//! What the store is asked to do, and what it answers. The engine knows the store only by these values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Import, Operation, Recorded, RequestId, RequestNumber, Scan};
use crate::config::{Config, Retention};
pub use crate::job::Action;
use crate::job::{
    Bytes, Counts, Job, JobId, JobSpec, Json, KeyHash, NodeId, Owner, Scope, SecretValue, SecretValues, Stream,
};
use crate::problem::Problem;
use crate::protocol::{FailureGroup, Logs, Output, Page, ParentResult};
use crate::rules::Definition;
use crate::scheduler::{Change, FinalStates, Revival, Scheduler};
use crate::time::{Anchor, Instant, Span, Timestamp};

/// The number of a batch.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seq(pub u64);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueryId(pub u64);

/// Operations that are committed all or none. They run in order, so a query sees every write before it.
pub struct Batch {
    pub seq: Seq,
    /// How many [`StoreEvent::Full`]s the sender had heard of. A batch that was built before the
    /// latest rests on writes that were dropped, and is dropped too.
    pub epoch: u64,
    pub ops: Vec<Op>,
}

#[allow(clippy::large_enum_variant, reason = "most are changes, and a box for each would cost more")]
pub enum Op {
    Write(Write),
    Query(QueryId, Query),
}

#[allow(clippy::large_enum_variant, reason = "most are changes, and a box for each would cost more")]
pub enum Write {
    Change(Change),
    Token {
        token: Token,
        until: Instant,
        now: Instant,
    },
    /// Keeps the config's definitions, and applies its limit on output.
    Configure(Box<Config>),
    /// Keeps a queue or a schedule that a request has changed.
    Define(Definition),
    /// Removes final jobs.
    Remove(Vec<JobId>),
    /// A piece of a large output from a node, ahead of its attempt's result.
    Output {
        id: JobId,
        n: u32,
        stream: Stream,
        at: u64,
        data: Bytes,
    },
    /// Replaces a running task's progress.
    Progress(JobId, Json),
    /// Adds to the deduplication log.
    Record(RequestId, Arc<Recorded>),
    /// Drops a node's entries from that log, except those of these requests.
    Settle(NodeId, BTreeSet<RequestNumber>),
    ForgetNode(NodeId),
    /// With no value, the secret is deleted.
    Secret {
        name: String,
        value: Option<SecretValue>,
    },
}

/// What the reader's thread answers. It sees every write before it, and may see later ones.
pub enum Read {
    Job(JobId),
    /// A job with nothing hidden but its named secrets.
    Revealed(JobId),
    Page(Box<Scan>),
    /// How many jobs match, counted no further than the scan's limit and added to those `counted` so far.
    Count {
        scan: Box<Scan>,
        counted: u64,
    },
    Output {
        request: Logs,
        scope: Scope,
    },
    Failures,
    /// How those of the jobs that are final ended.
    Endings {
        ids: Vec<JobId>,
        scope: Scope,
    },
    /// The next page of a bulk operation.
    Select(Box<Selector>),
}

impl From<Read> for Query {
    fn from(read: Read) -> Self {
        Self::Read(read)
    }
}

pub enum Query {
    /// The engine sends this to the reader, and not in a batch.
    Read(Read),
    /// Asks nothing. Its answer shows that all writes before it are on disk.
    Barrier,
    /// A job that has ended, before any later write can remove it or bring it back.
    FinalJob(JobId),
    Counts,
    /// Gives free space back to the disk. It takes many steps, and so is answered after its commit.
    Compact,
    /// What an attempt is to do.
    Operation(JobId),
    /// A job's `meta`, before any later write can remove the job.
    Meta(JobId),
    /// As many of these jobs' tasks, from the first, as fit in so many bytes. The first always does, if need be
    /// without some of its parents' results.
    Tasks {
        ids: Vec<JobId>,
        bytes: usize,
    },
    /// Removes some of the jobs that have outlived their retention.
    Prune {
        retention: Retention,
        now: Timestamp,
    },
    /// Sets the reserve aside again, if the disk has room for it.
    Reserve,
    Load(Box<Load>),
    /// Stores an export, and `record` with it, and then loads.
    Import {
        import: Box<Import>,
        record: Option<(RequestId, Arc<Recorded>)>,
        load: Box<Load>,
    },
}

pub enum Answer {
    Done,
    /// The store has read as much as it may at once, so this has to be asked to go on.
    Later(Query),
    /// Only for a [`Read`].
    Failed(Problem),
    Job(Option<Box<Job>>),
    Page(Page),
    Output(Result<Output, Problem>),
    Count(u64),
    /// The store's size in bytes, before and after.
    Compacted(Result<(u64, u64), Problem>),
    /// The final jobs of each queue, and the store's size in bytes.
    Counts(BTreeMap<String, Counts>, u64),
    Failures(Vec<FailureGroup>),
    Endings(FinalStates),
    Selected(Box<Selected>),
    /// A job that is damaged has none, in this and the next.
    Operation(Option<Operation>),
    Tasks(Vec<Option<Assignment>>),
    Meta(JobId, Option<Json>),
    /// When the next job outlives its retention.
    Pruned(Option<Timestamp>),
    /// Whether the reserve is set aside.
    Reserve(bool),
    Loaded(Box<Loaded>),
    /// With the reason if the export was not stored.
    Imported(Box<Loaded>, Option<Problem>),
}

/// All that a worker is given with the lease of a task.
pub struct Assignment {
    pub queue: String,
    pub task: Json,
    pub meta: Option<Json>,
    pub progress: Option<Json>,
    pub parents: Option<Vec<ParentResult>>,
    /// What those four take in a reply.
    pub bytes: usize,
}

pub enum StoreEvent {
    /// Every batch up to `seq` is on disk. `given_up` counts the failed and expired jobs.
    Committed { seq: Seq, answers: Vec<(QueryId, Answer)>, took: Span, given_up: u64 },
    /// Answers that belong to no commit. They come in any order.
    Answered(Vec<(QueryId, Answer)>),
    /// The disk is full. No batch after the last commit is stored, or will be.
    Full(String),
}

/// Asks for all that the engine holds in memory.
pub struct Load {
    pub config: Config,
    /// Used only if the store has none.
    pub anchor: Anchor,
    pub now: Instant,
    pub seed: [u8; 32],
}

pub struct Loaded {
    /// The config, with the definitions that it has dropped and stored jobs still name.
    pub config: Config,
    pub scheduler: Scheduler,
    /// Oldest first, each with its end.
    pub tokens: Vec<(Instant, Token)>,
    pub recorded: Vec<(RequestId, Arc<Recorded>)>,
    pub secrets: SecretValues,
    pub given_up: u64,
}

/// The jobs that a bulk operation has yet to look at.
#[derive(Clone)]
pub struct Selector {
    pub rest: Rest,
    pub action: Action,
    /// Jobs to leave out, since they have come back with a parent of an earlier page.
    pub early: BTreeSet<JobId>,
    /// For an update, about how many bytes it adds to each job.
    pub growth: usize,
}

#[derive(Clone)]
pub enum Rest {
    /// The next is last.
    Ids(Vec<JobId>),
    Matches(Box<Scan>),
    Nothing,
}

/// A job that an update is to change.
pub struct Editable {
    pub id: JobId,
    pub owner: Option<Owner>,
    pub is_hook: bool,
    /// With none, it is damaged.
    pub spec: Option<Box<JobSpec>>,
}

/// One page of a bulk operation.
pub struct Selected {
    /// For a removal, only those that are final.
    pub ids: Vec<JobId>,
    /// For a removal, the jobs of the page that are unfinished or gone.
    pub unremovable: Vec<JobId>,
    /// If the jobs were given by id, the state and the number of attempts of each that is final.
    pub ends: BTreeMap<JobId, (crate::job::State, u32)>,
    /// For a retry, those of `ids` that are final, and the jobs that failed only for running after one of them.
    pub revivals: Vec<Revival>,
    /// The jobs that failed for one of `revivals` and stay failed for another parent, each with that.
    pub blocked: Vec<(JobId, JobId)>,
    /// The jobs that would be among `revivals` if they were not damaged.
    pub damaged: Vec<JobId>,
    /// Those of `revivals` that a later page would select, in order.
    pub later: Vec<JobId>,
    /// For an update, each of `ids`.
    pub editable: Vec<Editable>,
    /// The last job that was looked at, unless that was all.
    pub cursor: Option<JobId>,
    pub selector: Selector,
}

/// Ties the store's steady clock to the kernel's, which starts anew with each boot.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClockState {
    pub boot: String,
    /// The steady clock less `CLOCK_BOOTTIME`, in microseconds.
    pub offset: i64,
}

/// A submit that may be sent again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Token {
    pub key: KeyHash,
    /// A submit with a higher one takes this one's place.
    #[serde(default)]
    pub sequence: u64,
    /// Stands for the jobs, so that a token that is used for others is found out.
    pub jobs: KeyHash,
    /// The ids that it was answered with, as runs: the first, and how many follow one another.
    pub ids: Vec<(JobId, u32)>,
    /// The first job that a submit with a sequence has queued, so that a resend is told which jobs are its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_new: Option<JobId>,
}
