//! The fields of each reply, beside `"ok":true`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::job::{Bytes, Job, JobId, Json, Receipt, State};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::status::ScheduleStatus;
use crate::text::words;
use crate::time::Timestamp;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Done {}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Receipts {
    pub jobs: Vec<Receipt>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobReply {
    pub job: Job,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunReply {
    pub id: JobId,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleReply {
    pub schedule: ScheduleStatus,
}

/// Some jobs of a listing. It may hold none and still have a cursor.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Page {
    /// The jobs.
    pub jobs: Vec<Job>,
    /// Where to go on, unless this was the last page.
    pub cursor: Option<JobId>,
}

/// What `cancel`, `retry`, `remove` or `update` did.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Counted {
    /// How many of the selected jobs it changed.
    pub count: u64,
    /// Why others could not be retried or updated, for the first 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<String>,
    /// For an `update`, or with `seen`, how many selected jobs it left alone in all.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub skipped_count: u64,
    /// Cancelled commands and calls that are still being ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ending: Vec<JobId>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// The store's size in bytes, before and after `compact`.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Compacted {
    pub before: u64,
    pub after: u64,
}

/// A piece of an attempt's output.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Output {
    /// The attempt, or 0 if the job has had none.
    pub attempt: u32,
    /// How many bytes were cut before `data`.
    pub cut: u64,
    /// The bytes. There are none once the reader has caught up.
    pub data: Bytes,
    /// Where to go on.
    pub offset: u64,
    /// Whether the attempt is still running.
    pub running: bool,
    /// Where the job stands.
    pub state: State,
    /// Whether the attempt had output that is no longer kept.
    pub gone: bool,
}

/// A task that a worker holds.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Leased {
    /// The token for `heartbeat` and `finish`.
    pub lease: String,
    /// The job.
    pub id: JobId,
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// The queue that it is from.
    #[serde(default)]
    pub queue: String,
    /// What was submitted.
    pub task: Json,
    /// The job's `meta`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
    /// The last progress that a worker has sent for the job.
    #[serde(default, deserialize_with = "Json::present", skip_serializing_if = "Option::is_none")]
    pub progress: Option<Json>,
    /// The jobs of its `after` and then of its `after_any`, in the order that it named them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parents: Option<Vec<ParentResult>>,
}

/// A job that a leased task runs after.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ParentResult {
    /// The job.
    pub id: JobId,
    /// Where it stands, unless nothing is known of it any more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// What its worker gave back last.
    #[serde(default, deserialize_with = "Json::present", skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    /// Whether it has or may have had a result that is not given, as when that does not fit in the reply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub result_omitted: bool,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Leases {
    pub leases: Vec<Leased>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct HeartbeatReply {
    pub cancelled: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct FinishedAll {
    /// The leases that had run out, were finished already, or never existed.
    pub unknown: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ConfigCheck {
    /// With none, the config on disk is the one that runs.
    pub trouble: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct MetricsReply {
    /// In Prometheus's format.
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Imported {
    pub count: u64,
    /// What was added to each id.
    pub offset: u64,
}

/// A piece of a file that the daemon has made for this connection.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Chunk {
    pub data: Bytes,
    pub size: u64,
    /// With the first piece of an export: the jobs that are damaged, and so are only named in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damaged: Vec<JobId>,
}

/// The failed or expired jobs that share a queue, a target, a cause and an outcome.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct FailureGroup {
    pub queue: String,
    pub target: Option<String>,
    pub cause: Cause,
    /// That of the last attempt, if there was one.
    pub outcome: Option<Outcome>,
    pub count: u64,
    pub latest: Timestamp,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Failures {
    pub groups: Vec<FailureGroup>,
}

words! {
    /// Where a secret's value is kept.
    #[non_exhaustive]
    pub enum SecretSource as "source" {
        /// In the store, by `put_secret`.
        Store = "store",
        /// In a file that the config names.
        File = "file",
    }
}

/// A named secret, without its value.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SecretInfo {
    /// What jobs call it.
    pub name: String,
    /// Where its value is kept.
    pub source: SecretSource,
    /// In a cluster, the node whose config names the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// Why the file cannot be used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretList {
    pub secrets: Vec<SecretInfo>,
}
