//! The lines that follow an `events` request.

use serde::{Deserialize, Serialize};

use super::GateState;
use crate::job::{JobId, State};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::time::Timestamp;

/// Something that has happened, and is on disk.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// What.
    #[serde(flatten)]
    pub what: Happening,
    /// When.
    pub at: Timestamp,
}

/// The kinds of [`Event`]. `docs/protocol.md` lists their fields.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of a job, by the same names")]
pub enum Happening {
    /// A job was queued.
    Submitted { id: JobId, queue: String, name: Option<String> },
    /// An attempt began.
    Started { id: JobId, attempt: u32 },
    /// An attempt ended. `next_at` is set if another will follow.
    Attempted { id: JobId, attempt: u32, outcome: Outcome, next_at: Option<Timestamp> },
    /// A job became final.
    Finished { id: JobId, queue: String, state: State, cause: Cause },
    /// A final job came back to waiting.
    Revived { id: JobId },
    /// Someone removed final jobs.
    Removed { count: u64 },
    /// A queue was paused.
    Paused { queue: String },
    /// A queue was resumed.
    Resumed { queue: String },
    /// A target's gate changed.
    Gate { target: String, state: GateState, last_error: Option<Outcome> },
    /// A schedule's run was not queued.
    Skipped { schedule: String, why: String },
    /// A new config took effect.
    Reloaded,
    /// This client read too slowly, and missed so many events.
    Lagged { missed: u64 },
}
