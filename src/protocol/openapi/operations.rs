//! What each request does, and the type of its reply.

#![allow(dead_code, reason = "the types here only describe replies that are built elsewhere")]

use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::policy::{GivesUp, PolicySpec};
use crate::protocol::*;
use crate::time::Timestamp;

pub struct Operation {
    pub name: &'static str,
    pub summary: &'static str,
    pub reply: fn(&mut SchemaGenerator) -> Schema,
}

const fn of<Reply: JsonSchema>(name: &'static str, summary: &'static str) -> Operation {
    Operation { name, summary, reply: SchemaGenerator::subschema_for::<Reply> }
}

pub const OPERATIONS: &[Operation] = &[
    of::<Submitted>("submit", "Queue one job, or all of a list or none."),
    of::<JobReply>("show", "Get a job as it stands."),
    of::<JobReply>("wait", "Get a job once it is final. This is a long poll."),
    of::<Page>("list", "Get a page of jobs."),
    of::<Counted>("count", "Count the jobs that match."),
    of::<Output>("logs", "Read a piece of an attempt's output."),
    of::<Followed>("follow", "Wait until there may be more output to read. This is a long poll."),
    of::<Status>("status", "Sum up queues, targets, schedules and workers."),
    of::<Failures>("failures", "Group the failed and expired jobs."),
    of::<Policies>("policies", "Get the policies, with the waits that each gives."),
    of::<Schedules>("schedules", "Get the coming runs of schedules."),
    of::<RunReply>("run_schedule", "Queue a run of a schedule now."),
    of::<ScheduleReply>("skip_schedule", "Leave out a schedule's next run."),
    of::<ScheduleReply>("pause_schedule", "Keep a schedule from queuing runs."),
    of::<ScheduleReply>("resume_schedule", "End a schedule's pause, and take back its skip."),
    of::<Tries>("tries", "Get the times of a job's coming attempts."),
    of::<MetricsReply>("metrics", "Get the daemon's figures in Prometheus's format."),
    of::<Done>("events", "Stream what happens from now on."),
    of::<Counted>("cancel", "End unfinished jobs."),
    of::<Counted>("retry", "Give final jobs a fresh budget, and make waiting ones due now."),
    of::<Counted>("remove", "Delete final jobs."),
    of::<Counted>("update", "Change waiting and final jobs."),
    of::<Done>("pause", "Keep a queue or a tenant from starting attempts."),
    of::<Done>("resume", "Let a queue or a tenant start attempts again."),
    of::<Done>("probe", "Try a held target now."),
    of::<Done>("forget", "Stop listing a node that has left the cluster."),
    of::<Done>("put_queue", "Make a queue, or override its keys."),
    of::<Done>("delete_queue", "Take back all that put_queue has set."),
    of::<Done>("put_schedule", "Store or replace a schedule."),
    of::<Done>("delete_schedule", "Delete a stored schedule, and cancel its runs."),
    of::<ConfigCheck>("check_config", "See whether the config on disk is the one that runs."),
    of::<SecretList>("secrets", "List the named secrets, without their values."),
    of::<Done>("put_secret", "Store or replace a named secret."),
    of::<Done>("delete_secret", "Delete a stored secret."),
    of::<Leases>("lease", "Take due tasks. With a wait, this is a long poll."),
    of::<HeartbeatReply>("heartbeat", "Extend a lease."),
    of::<Done>("finish", "End a task's attempt."),
    of::<FinishedAll>("finish_all", "End the attempts of several tasks with one outcome."),
    of::<Done>("release", "Give back a task that has not been begun."),
    of::<Reloaded>("reload", "Read the config again."),
    of::<Compacted>("compact", "Give the store's free space back to the disk."),
    of::<Chunk>("backup", "Read a piece of a copy of the database."),
    of::<Chunk>("export", "Read a piece of an export of all jobs."),
    of::<Uploaded>("import", "Send a piece of an export."),
];

/// The reply to one job, to a list of jobs, or to a dry run.
#[derive(JsonSchema)]
#[serde(untagged)]
enum Submitted {
    One(Receipt),
    Several(Receipts),
    DryRun { dry_run: bool, count: u64 },
}

/// The reply to the last piece, or to an earlier one.
#[derive(JsonSchema)]
#[serde(untagged)]
enum Uploaded {
    Last(Imported),
    Earlier(Done),
}

#[derive(JsonSchema)]
struct Policies {
    policies: Vec<Policy>,
}

#[derive(JsonSchema)]
struct Policy {
    name: String,
    keys: PolicySpec,
    attempts: Vec<PolicyStep>,
    gives_up: GivesUp,
    more: bool,
}

/// One attempt, if each fails at once. A pair is the least and the most.
#[derive(JsonSchema)]
struct PolicyStep {
    n: u32,
    wait_ms: [u64; 2],
    at_ms: [u64; 2],
}

#[derive(JsonSchema)]
struct Schedules {
    schedules: Vec<ComingRuns>,
}

#[derive(JsonSchema)]
struct ComingRuns {
    name: String,
    queue: String,
    runs: Vec<Timestamp>,
}

#[derive(JsonSchema)]
struct Tries {
    tries: Vec<Try>,
    more: bool,
}

#[derive(JsonSchema)]
struct Try {
    n: u64,
    earliest: Timestamp,
    latest: Timestamp,
}
