//! A summary of the queues, targets, schedules and workers, which is also the reply to `status`.

use serde::{Deserialize, Serialize};

use crate::job::{Counts, JobId};
use crate::outcome::Outcome;
use crate::text::words;
use crate::time::Timestamp;

words! {
    /// How a target's gate stands.
    pub enum GateState as "gate" {
        /// Jobs start as they fall due.
        Open = "open",
        /// The target is down. One job at a time probes it.
        Holding = "holding",
        /// The target is back, and the load on it is rising.
        Recovering = "recovering",
    }
}

/// The daemon at a glance.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The daemon's version.
    pub version: String,
    /// When it started.
    pub started_at: Timestamp,
    /// What keeps it from starting attempts or taking jobs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trouble: Option<String>,
    /// The jobs that it holds.
    pub counts: Counts,
    /// The size of its database, without the output that is kept in files.
    #[serde(default)]
    pub store_bytes: u64,
    /// Its workers for commands.
    pub commands: Workers,
    /// Its workers for HTTP calls.
    pub http: Workers,
    /// Every queue that is defined or holds jobs.
    pub queues: Vec<QueueStatus>,
    /// Up to 100 targets: the troubled ones first, then by backlog.
    pub targets: Vec<TargetStatus>,
    /// Every schedule.
    pub schedules: Vec<ScheduleStatus>,
    /// In a cluster, the node that leads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<String>,
    /// In a cluster, every node that has ever joined.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<NodeStatus>,
}

/// One node of a cluster.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its name.
    pub name: String,
    /// Whether its lease holds.
    pub alive: bool,
    /// Whether it leads.
    pub leader: bool,
    /// Its workers for commands.
    pub commands: Workers,
    /// Its workers for HTTP calls.
    pub http: Workers,
    /// Whether its rules are not the leader's, which are the ones that hold.
    pub config_differs: bool,
}

/// The workers of one kind.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Workers {
    /// How many have an attempt.
    pub busy: u32,
    /// How many there can be.
    pub limit: u32,
}

/// One queue.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueueStatus {
    /// Its name.
    pub name: String,
    /// Whether it starts nothing.
    pub paused: bool,
    /// Its jobs.
    pub counts: Counts,
    /// How many waiting jobs are due.
    pub due: u64,
    /// Since when the first in line has been due.
    pub due_since: Option<Timestamp>,
    /// Its limit on attempts at once.
    pub concurrency: Option<u32>,
    /// Its limit on starts.
    pub rate: Option<String>,
}

/// One target.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TargetStatus {
    /// Its name.
    pub name: String,
    /// Its gate.
    pub state: GateState,
    /// Its jobs that are due and held back.
    pub backlog: u64,
    /// Its attempts under way.
    pub running: u32,
    /// How many attempts it may have at once now.
    pub window: u32,
    /// The last failure that counted against it, unless it has answered since.
    pub last_error: Option<Outcome>,
    /// When the outage began.
    pub since: Option<Timestamp>,
    /// When the next probe may go.
    pub next_probe: Option<Timestamp>,
}

/// One schedule.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScheduleStatus {
    /// Its name.
    pub name: String,
    /// Its recurrence and time zone.
    pub when: String,
    /// Its next run.
    pub next_at: Option<Timestamp>,
    /// Its latest run.
    pub last_job: Option<JobId>,
    /// How many runs it has skipped.
    pub skipped: u64,
}
