//! What passes over the socket: one JSON object a line, each way. `docs/protocol.md` is the manual.

mod event;
mod fields;
mod follow;
pub mod openapi;
mod reply;
mod request;
mod shape;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::job::Json;
use crate::problem::Problem;
use crate::time::Timestamp;

pub use crate::job::{FlowKind, Receipt};
pub use crate::status::{
    FlowName, FlowStatus, GateState, LastRun, LearnedFrom, NodeStatus, Pace, PausedTenant, QueueStatus, RunResult,
    ScheduleStatus, Status, TargetStatus, Traffic, Workers,
};
pub use event::{Event, Happening};
pub use fields::{
    Download, Finish, FinishAll, Heartbeat, LeaseOptions, LeaseRequest, ListRequest, Logs, MAX_BATCH, MAX_MESSAGE,
    OfName, OfQueue, OfSecret, Pausable, PauseSchedule, PutQueue, PutSchedule, PutSecret, Release, RunSchedule,
    ScheduleRuns, Seen, Selection, Submit, Update, Upload,
};
pub use follow::{Follow, Followed};
pub use reply::{
    Chunk, Compacted, ConfigCheck, Counted, Done, FailureGroup, Failures, FinishedAll, HeartbeatReply, Imported,
    JobReply, Leased, Leases, MetricsReply, Output, Page, ParentResult, Receipts, Reloaded, RunReply, ScheduleReply,
    SecretInfo, SecretList, SecretSource,
};
pub use request::Request;

/// The longest request, without its line break.
pub const MAX_LINE: usize = 8 << 20;

/// The most requests in a `batch` of the HTTP API.
pub const MAX_BATCHED: usize = 1000;

/// A reply or an event as it goes to a client, with its line break. Copies share one text.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Line(Arc<str>);

impl Line {
    /// `body` must serialize as an object.
    pub fn reply(body: &impl Serialize) -> Self {
        const OK: &[u8] = b"{\"ok\":true";
        let mut line = Vec::with_capacity(96);
        line.extend(OK);
        serde_json::to_writer(&mut line, body).expect("replies have string keys and no failing serializer");
        if &line[OK.len()..] == b"{}" {
            line.remove(OK.len());
        } else {
            line[OK.len()] = b',';
        }
        Self::ending(line)
    }

    pub fn refusal(problem: Problem) -> Self {
        Self::ending(serde_json::to_vec(&Refusal { ok: false, error: Some(problem) }).unwrap_or_default())
    }

    pub fn of(reply: Result<impl Serialize, Problem>) -> Self {
        reply.map_or_else(Self::refusal, |body| Self::reply(&body))
    }

    pub fn event(what: Happening, at: Timestamp) -> Self {
        Self::ending(serde_json::to_vec(&Event { what, at, meta: None }).unwrap_or_default())
    }

    /// This event, with its job's `meta`.
    pub fn with_meta(&self, meta: &Json) -> Self {
        let open = self.0.strip_suffix("}\n").unwrap_or_default();
        Self(format!("{open},\"meta\":{}}}\n", meta.as_str()).into())
    }

    fn ending(mut json: Vec<u8>) -> Self {
        json.push(b'\n');
        Self(String::from_utf8(json).expect("JSON is UTF-8").into())
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// Whether another copy keeps the text in memory.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn is_copy_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Serialize, Deserialize)]
struct Refusal {
    ok: bool,
    error: Option<Problem>,
}

pub fn decode<'a, T: Deserialize<'a>>(line: &'a [u8]) -> serde_json::Result<Result<T, Problem>> {
    if !line.starts_with(b"{\"ok\":true")
        && let Some(problem) = serde_json::from_slice::<Refusal>(line)?.error
    {
        return Ok(Err(problem));
    }
    // A job from before the limit on nesting can be a few levels deeper than the parser allows by default.
    let mut json = serde_json::Deserializer::from_slice(line);
    json.disable_recursion_limit();
    let reply = T::deserialize(&mut json)?;
    json.end().map(|()| Ok(reply))
}
