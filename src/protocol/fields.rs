//! The fields of each request.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::job::{Bytes, Filter, JobId, JobPatch, JobSpec, Json, SecretValue, State, Stream};
use crate::outcome::Outcome;
use crate::rules::Table;
use crate::time::{Span, Timestamp};

/// The most jobs in one submit.
pub const MAX_BATCH: usize = 100_000;

/// The most characters that are kept of a worker's message.
pub const MAX_MESSAGE: usize = 4096;

/// Declares a request's fields. Those that are `Option`s may be left out.
macro_rules! fields {
    ($($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $key:ident: $type:ty,)* })+) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($(#[$doc])* pub $key: $type,)*
        }
    )+};
}

fields! {
    #[derive(Default)]
    Submit {
        job: Option<Box<JobSpec>>,
        #[serde(default, deserialize_with = "batch")]
        jobs: Option<Vec<Box<JobSpec>>>,
        dry_run: Option<bool>,
        /// For a dry run: how many jobs will have been queued before these.
        ahead: Option<u32>,
        token: Option<String>,
        /// With a higher number than before, the token stands for a new submit. It is 0 unless set.
        #[serde(skip_serializing_if = "Option::is_none")]
        sequence: Option<u64>,
    }
    Show {
        id: JobId,
        #[serde(skip_serializing_if = "Option::is_none")]
        reveal: Option<bool>,
    }
    OfJob { id: JobId, }
    Wait { id: JobId, timeout: Option<Span>, }
    /// A job as someone saw it. What is left out may have changed.
    #[derive(Copy)]
    Seen {
        /// The job.
        id: JobId,
        /// The state that it must still be in.
        state: Option<State>,
        /// The number that its latest attempt must still have, which is 0 if it has had none.
        attempt: Option<u32>,
    }
    /// The jobs that a request acts on: ids, a filter, or jobs as they were seen.
    #[derive(Default)]
    Selection {
        /// These jobs.
        ids: Option<Vec<JobId>>,
        /// The jobs that match.
        filter: Option<Filter>,
        /// The most jobs that may match. If more do, the request is refused.
        expect: Option<u64>,
        /// These jobs, each only if it is still as it was seen. If none is, the request is refused.
        #[serde(skip_serializing_if = "Option::is_none")]
        seen: Option<Vec<Seen>>,
    }
    Update {
        ids: Option<Vec<JobId>>,
        filter: Option<Filter>,
        expect: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        seen: Option<Vec<Seen>>,
        set: JobPatch,
    }
    Count {
        filter: Option<Filter>,
    }
    /// A queue, a tenant in every queue, or a tenant in one.
    Pausable {
        #[serde(skip_serializing_if = "Option::is_none")]
        queue: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tenant: Option<String>,
    }
    OfTarget { target: String, }
    OfNode { node: String, }
    ScheduleRuns { name: Option<String>, from: Option<Timestamp>, count: Option<u32>, }
    PauseSchedule { name: String, until: Option<Timestamp>, }
    RunSchedule {
        name: String,
        /// The `last_job` that the schedule must still have, or 0 for none.
        #[serde(skip_serializing_if = "Option::is_none")]
        last_job: Option<u64>,
    }
    OfSecret { name: String, }
    OfQueue { queue: String, }
    OfName { name: String, }
    PutSchedule { name: String, schedule: Table, }
    PutSecret { name: String, value: SecretValue, }
    /// Asks for a page of jobs.
    #[derive(Default)]
    ListRequest {
        /// Only jobs that match.
        filter: Option<Filter>,
        /// Where the last page ended.
        cursor: Option<JobId>,
        /// The most jobs on the page.
        limit: Option<u32>,
        /// Whether ids go down.
        newest_first: Option<bool>,
    }
    /// Asks for a piece of an attempt's output.
    Logs {
        /// The job.
        id: JobId,
        /// The latest, unless set.
        attempt: Option<u32>,
        /// Stdout, unless set.
        stream: Option<Stream>,
        /// Where the last piece ended.
        offset: Option<u64>,
    }
    /// Asks for the tasks of one queue.
    LeaseRequest {
        /// The queue to take them from.
        queue: String,
        /// The most to take: 1 unless set.
        max: Option<u32>,
        /// How long to wait for the first.
        wait: Option<Span>,
        /// How long each lease lasts between heartbeats: 60 s unless set.
        duration: Option<Span>,
    }
    /// Asks for the tasks of one queue or of several.
    #[derive(Default)]
    LeaseOptions {
        /// The queue to take them from.
        #[serde(skip_serializing_if = "Option::is_none")]
        queue: Option<String>,
        /// The queues to take them from in turn, in place of `queue`.
        #[serde(skip_serializing_if = "Option::is_none")]
        queues: Option<Vec<String>>,
        /// The most to take in all: 1 unless set.
        max: Option<u32>,
        /// How long to wait for the first.
        wait: Option<Span>,
        /// How long each lease lasts between heartbeats: 60 s unless set.
        duration: Option<Span>,
    }
    Heartbeat {
        lease: String,
        duration: Option<Span>,
        #[serde(default, deserialize_with = "Json::present", skip_serializing_if = "Option::is_none")]
        progress: Option<Json>,
    }
    /// Gives back a task that its worker has not begun.
    Release { lease: String, }
    /// Ends a task's attempt.
    Finish {
        /// The token that `lease` gave.
        lease: String,
        /// How it went.
        outcome: Outcome,
        /// Any JSON, kept with the attempt.
        result: Option<Json>,
        /// A line for people, and for the `output` of a policy's rules.
        message: Option<String>,
        /// The least wait before the next attempt.
        retry_after: Option<Span>,
        /// With `false`, the failure spends no attempt.
        count: Option<bool>,
        /// With `true`, the failure is final.
        #[serde(skip_serializing_if = "Option::is_none")]
        stop: Option<bool>,
        /// Any JSON up to 4 KiB, which replaces the job's progress.
        #[serde(default, deserialize_with = "Json::present", skip_serializing_if = "Option::is_none")]
        progress: Option<Json>,
    }
    /// Ends several attempts that have the same outcome, and nothing more to tell.
    FinishAll {
        /// The tokens that `lease` gave: up to 1,000.
        leases: Vec<String>,
        /// How each of them went.
        outcome: Outcome,
    }
    Download { offset: Option<u64>, }
    /// A piece of an export. The last has `done`.
    Upload { offset: u64, data: Bytes, done: Option<bool>, renumber: Option<bool>, }
    Nothing {}
}

/// Makes a queue, or overrides the config for one.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PutQueue {
    pub queue: String,
    /// Whether it is dropped some time after its last job has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub temporary: Option<bool>,
    #[serde(flatten)]
    pub keys: Table,
}

/// Stops at the limit, since a job takes far more room in memory than `{}` does in a line.
#[allow(clippy::vec_box, reason = "each job keeps its box all the way to the store")]
fn batch<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<Box<JobSpec>>>, D::Error> {
    struct Batch;

    impl<'de> de::Visitor<'de> for Batch {
        type Value = Option<Vec<Box<JobSpec>>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of jobs")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut jobs = Vec::new();
            while let Some(job) = list.next_element()? {
                if jobs.len() == MAX_BATCH {
                    return Err(de::Error::custom(format!("one request is limited to {MAX_BATCH} jobs")));
                }
                jobs.push(job);
            }
            Ok(Some(jobs))
        }
    }

    from.deserialize_any(Batch)
}

impl From<Filter> for Selection {
    fn from(filter: Filter) -> Self {
        Self { filter: Some(filter), ..Self::default() }
    }
}

impl From<Vec<JobId>> for Selection {
    fn from(ids: Vec<JobId>) -> Self {
        Self { ids: Some(ids), ..Self::default() }
    }
}

impl From<LeaseRequest> for LeaseOptions {
    fn from(LeaseRequest { queue, max, wait, duration }: LeaseRequest) -> Self {
        Self { queue: Some(queue), queues: None, max, wait, duration }
    }
}

impl ScheduleRuns {
    /// The most runs that one request may ask for.
    pub const MAX: u32 = 100_000;
}

impl Show {
    pub fn reveals(&self) -> bool {
        self.reveal == Some(true)
    }
}

impl Finish {
    /// Ends the attempt under `lease` with `outcome`, and says no more.
    pub fn new(lease: impl Into<String>, outcome: Outcome) -> Self {
        Self {
            lease: lease.into(),
            outcome,
            result: None,
            message: None,
            retry_after: None,
            count: None,
            stop: None,
            progress: None,
        }
    }
}
