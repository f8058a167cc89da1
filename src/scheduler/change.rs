//! What the scheduler has done, for its driver to store, report and carry out.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::due::StoredPace;
use super::schedule_mark::ScheduleMark;
use crate::job::{Attempt, FlowKey, Grant, JobId, JobSpec, KeyHash, Kind, Profile, Record, StoredOutput, Timing};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::rules::{Admitted, Template};
use crate::status::{FlowName, GateState, LearnedFrom};
use crate::time::{Anchor, Instant, Span, Timestamp};

/// The changes that one call makes belong in one commit.
#[derive(Debug, Clone)]
pub enum Change {
    Added {
        record: Record,
        body: Body,
        at: Timestamp,
    },
    /// A final job is waiting again.
    Revived {
        record: Record,
    },
    /// A job that is not running takes another definition. Its history stays, and so does its timing unless `Moved` follows.
    Redefined {
        id: JobId,
        job: Box<Admitted>,
        by: Redefinition,
    },
    /// A job waits with this timing, and has no grant.
    Moved {
        id: JobId,
        timing: Timing,
    },
    /// An attempt may begin once this is on disk.
    Started(Start),
    /// A running attempt was cancelled, or its lease extended.
    Regranted {
        id: JobId,
        grant: Grant,
    },
    /// An attempt ended. `Moved` or `Finished` follows.
    Tried(Tried),
    Finished(Ending),
    /// A retried job stays failed, but now because of this other parent.
    CulpritChanged {
        id: JobId,
        culprit: JobId,
    },
    StateSet(StoredState),
    /// A `unique` key outlives its job.
    KeyKept {
        key: KeyHash,
        id: JobId,
        until: Instant,
        now: Instant,
    },
    /// The wall clock has stepped.
    Anchored(Anchor),
    /// An event for subscribers, which is not stored.
    Event(SchedulerEvent),
}

impl Change {
    /// The profile of the job that it is about, if it carries that. The scheduler may no longer have the job.
    pub fn profile(&self) -> Option<&Profile> {
        match self {
            Self::Added { record, .. } | Self::Revived { record } => Some(&record.profile),
            Self::Redefined { job, .. } => Some(&job.profile),
            Self::Tried(tried) => Some(&tried.profile),
            Self::Finished(ending) => Some(&ending.profile),
            _ => None,
        }
    }
}

/// What has given a job another definition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Redefinition {
    /// It is a waiting run, and its schedule has changed.
    Schedule,
    Update,
    UpdateOfFinal,
    /// A submit with its `unique` key. That is another message, so a call gets another `Idempotency-Key`.
    Replacement,
}

#[derive(Debug, Clone)]
pub enum Body {
    Given(Box<JobSpec>),
    /// Only the store knows the failed job's name and output, so it fills in the template.
    Hook {
        template: Arc<Template>,
        failed: JobId,
    },
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Start {
    pub id: JobId,
    pub n: u32,
    pub kind: Kind,
    pub grant: Grant,
    pub timeout: Option<Span>,
    /// How long the job had been due.
    pub late: Span,
    /// Whether no attempt would follow if this one lost its connection.
    pub is_last: bool,
}

impl Start {
    /// For an attempt that an earlier daemon began.
    pub fn left_running(id: JobId, n: u32, kind: Kind, grant: Grant) -> Self {
        Self { id, n, kind, grant, timeout: None, late: Span::ZERO, is_last: false }
    }
}

#[derive(Debug, Clone)]
pub struct Tried {
    pub id: JobId,
    pub attempt: Attempt,
    pub output: StoredOutput,
    pub profile: Arc<Profile>,
    pub target: Option<String>,
    pub took: Span,
    pub next_at: Option<Timestamp>,
}

#[derive(Debug, Clone)]
pub struct Ending {
    pub id: JobId,
    pub profile: Arc<Profile>,
    pub target: Option<String>,
    pub cause: Cause,
    /// The parent that did not succeed.
    pub culprit: Option<JobId>,
    pub attempts: u32,
    pub at: Timestamp,
}

/// State that belongs to no job, and has to outlast a restart. Each replaces the last of its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredState {
    Queue {
        name: String,
        paused: bool,
        last_start: Option<Instant>,
    },
    Tenant {
        name: String,
        queue: String,
        last_start: Option<Instant>,
    },
    /// Among its queues, `None` stands for all.
    PausedTenant {
        name: String,
        queues: BTreeSet<Option<String>>,
    },
    Target {
        name: String,
        outage: Option<Outage>,
        last_start: Option<Instant>,
        /// The flows that have failed in the outage.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        suspects: Vec<Option<FlowKey>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        pace: Option<StoredPace>,
    },
    Flow {
        target: String,
        key: FlowKey,
        name: FlowName,
        outage: Option<Outage>,
        pace: Option<StoredPace>,
    },
    Schedule {
        name: String,
        mark: Option<ScheduleMark>,
    },
    /// The last boot of this machine, or of a node of the cluster, that `@reboot` schedules have had their runs for.
    Boot {
        node: Option<String>,
        id: Option<String>,
    },
}

impl StoredState {
    pub fn key(&self) -> String {
        match self {
            Self::Queue { name, .. } => format!("queue {name}"),
            Self::Tenant { name, queue, .. } => format!("tenant {}", KeyHash::of(&[queue.as_bytes(), name.as_bytes()])),
            Self::PausedTenant { name, .. } => format!("paused {}", KeyHash::of(&[name.as_bytes()])),
            Self::Target { name, .. } => format!("target {name}"),
            Self::Flow { target, key, .. } => format!("flow {:016x} {target}", key.as_u64()),
            Self::Schedule { name, .. } => format!("schedule {name}"),
            Self::Boot { node, .. } => format!("boot {}", node.as_deref().unwrap_or_default()),
        }
    }

    /// Whether it holds only defaults, so that it need not be stored.
    pub fn is_blank(&self) -> bool {
        match self {
            Self::Queue { paused, last_start, .. } => !paused && last_start.is_none(),
            Self::Tenant { last_start, .. } => last_start.is_none(),
            Self::PausedTenant { queues, .. } => queues.is_empty(),
            Self::Target { outage, last_start, pace, .. } => outage.is_none() && last_start.is_none() && pace.is_none(),
            Self::Flow { outage, pace, .. } => outage.is_none() && pace.is_none(),
            Self::Schedule { mark, .. } => mark.is_none(),
            Self::Boot { id, .. } => id.is_none(),
        }
    }
}

/// The widest set of jobs that one failure can speak of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blame {
    /// No job can reach the target.
    #[default]
    Target,
    /// The job's flow is down or overloaded, and perhaps others are.
    Flow,
    /// The job itself may be bad.
    Job,
}

/// The state of a gate that is not open.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub since: Instant,
    /// The wait between probes, or zero while the gate is recovering.
    pub interval: Span,
    pub next_probe: Instant,
    pub error: Outcome,
    #[serde(default)]
    pub blame: Blame,
}

#[derive(Debug, Clone, PartialEq)]
pub enum BacklogOf {
    Queue(String),
    Target(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum SchedulerEvent {
    Paused {
        queue: String,
        paused: bool,
    },
    Gate {
        target: String,
        state: GateState,
        error: Option<Outcome>,
    },
    /// With no queue, the tenant is paused or resumed in all.
    TenantPaused {
        tenant: String,
        queue: Option<String>,
        paused: bool,
    },
    /// A flow's own gate has changed, while its target's is open.
    FlowGate {
        target: String,
        flow: FlowName,
        state: GateState,
        error: Option<Outcome>,
    },
    /// A limit has been learned, has changed markedly, or is gone. With no flow, it is the whole target's.
    Paced {
        target: String,
        flow: Option<FlowName>,
        rate: Option<f64>,
        concurrency: Option<u32>,
        from: Option<LearnedFrom>,
    },
    /// At its present pace, this backlog will take so long that some of its jobs expire first.
    WillExpire {
        backlog_of: BacklogOf,
        backlog: u64,
        clears_in: Span,
    },
    Skipped {
        schedule: String,
        why: String,
    },
    WillSkip {
        schedule: String,
    },
    SchedulePaused {
        schedule: String,
        until: Option<Timestamp>,
    },
    ScheduleResumed {
        schedule: String,
    },
    ScheduleOverdue {
        schedule: String,
        why: String,
    },
}
