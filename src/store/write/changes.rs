//! Folds the scheduler's changes into what they come to for each row.
//!
//! A job that is added and ends within one commit never gets a timer or a grant on disk, and a backend can apply
//! the result in one statement, since it touches no row twice.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::job::{Attempt, Grant, JobId, Json, KeyHash, Profile, Record, Route, State, Stream, Timing};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::scheduler::Ending;
use crate::store::backend::{AsJson, Edit, Edits, values};
use crate::store::rows::{TimerProfile, timing_columns};
use crate::time::{Instant, Timestamp};

/// Edits that have to see the results of the others, and so go to the backend after those.
pub type Sweeps = Edits;

pub struct NewAttempt {
    pub attempt: Attempt,
    pub had_output: bool,
    /// The room that its output takes, if that is kept.
    pub output_bytes: Option<u64>,
    /// Whether its output is the first to go when there is too much.
    pub is_surplus: bool,
    pub reply: Option<Vec<u8>>,
}

enum GrantChange {
    Put(u32, Grant),
    Amend(Grant),
    Drop,
}

#[derive(Default)]
pub struct Changes {
    /// The edits that no later change can touch again.
    pub edits: Edits,
    pub sweeps: Sweeps,
    new_timers: BTreeMap<JobId, Record>,
    moved_timers: BTreeMap<JobId, Timing>,
    grants: BTreeMap<JobId, GrantChange>,
    /// With no value, the progress goes.
    progress: BTreeMap<JobId, Option<Json>>,
    attempts: BTreeMap<(JobId, u32), NewAttempt>,
    pub ends: BTreeMap<JobId, Ending>,
    /// The jobs whose stored end goes.
    pub revived: BTreeSet<JobId>,
    culprits: BTreeMap<JobId, JobId>,
    /// By parent and child, whether any end will do.
    edges: BTreeMap<(JobId, JobId), bool>,
    pieces: BTreeMap<(JobId, u32, Stream, u64), Vec<u8>>,
    blocks: BTreeMap<u64, (Timestamp, Timestamp)>,
    pub keys: BTreeMap<KeyHash, (JobId, Instant)>,
    /// With no text, the memo goes.
    pub memos: BTreeMap<String, Option<String>>,
    /// By kind and name. With no text, the definition goes.
    pub definitions: BTreeMap<(&'static str, String), Option<String>>,
    pub meta: BTreeMap<&'static str, String>,
    /// About how much memory the attempts and pieces take.
    bytes: usize,
}

impl Changes {
    pub fn bytes(&self) -> usize {
        self.bytes + self.edits.bytes
    }

    pub fn widen_block(&mut self, block: u64, times: &RangeInclusive<Timestamp>) {
        let (earliest, latest) = self.blocks.entry(block).or_insert((*times.start(), *times.end()));
        *earliest = *times.start().min(earliest);
        *latest = *times.end().max(latest);
    }

    pub fn add_edge(&mut self, parent: JobId, child: JobId, any: bool) {
        self.edges.insert((parent, child), any);
    }

    pub fn add_timer(&mut self, record: Record) {
        if let Some(grant) = record.grant {
            self.start(record.id, record.timing.attempts, grant);
        }
        self.new_timers.insert(record.id, record);
    }

    /// The job must not be among [`ends`](Self::ends).
    pub fn revive(&mut self, record: Record) {
        self.culprits.remove(&record.id);
        self.revived.insert(record.id);
        self.add_timer(record);
    }

    pub fn start(&mut self, id: JobId, n: u32, grant: Grant) {
        self.grants.insert(id, GrantChange::Put(n, grant));
    }

    pub fn regrant(&mut self, id: JobId, grant: Grant) {
        match self.grants.entry(id).or_insert(GrantChange::Amend(grant)) {
            GrantChange::Put(_, old) | GrantChange::Amend(old) => *old = grant,
            GrantChange::Drop => {}
        }
    }

    pub fn set_progress(&mut self, id: JobId, progress: Option<Json>) {
        self.bytes += progress.as_ref().map_or(0, |progress| progress.as_str().len());
        self.progress.insert(id, progress);
    }

    fn drop_grant(&mut self, id: JobId) {
        if self.new_timers.contains_key(&id) {
            self.grants.remove(&id);
        } else {
            self.grants.insert(id, GrantChange::Drop);
        }
    }

    pub fn move_timer(&mut self, id: JobId, timing: Timing) {
        self.drop_grant(id);
        match self.new_timers.get_mut(&id) {
            Some(record) => record.timing = timing,
            None => _ = self.moved_timers.insert(id, timing),
        }
    }

    pub fn add_attempt(&mut self, id: JobId, new: NewAttempt) {
        let result = new.attempt.result.as_ref().map_or(0, |result| result.as_str().len());
        let message = new.attempt.message.as_ref().map_or(0, String::len);
        self.bytes += size_of::<NewAttempt>() + result + message + new.reply.as_ref().map_or(0, Vec::len);
        self.attempts.insert((id, new.attempt.n), new);
    }

    /// The outcome of an attempt that has ended among these changes.
    pub fn outcome(&self, id: JobId, n: u32) -> Option<&Outcome> {
        self.attempts.get(&(id, n))?.attempt.outcome.as_ref()
    }

    pub fn put_piece(&mut self, id: JobId, n: u32, stream: Stream, at: u64, data: Vec<u8>) {
        self.bytes += data.len();
        self.pieces.insert((id, n, stream, at), data);
    }

    pub fn drop_pieces(&mut self, id: JobId, n: u32) {
        self.pieces.retain(|key, _| (key.0, key.1) != (id, n));
        self.edits.push(Edit::DropStreams, values![id, n, n]);
    }

    /// The job must not be among [`revived`](Self::revived). `has_edges` says whether any job may wait for it.
    pub fn end(&mut self, ending: Ending, has_edges: bool) {
        let id = ending.id;
        self.drop_grant(id);
        self.moved_timers.remove(&id);
        if self.new_timers.remove(&id).is_none() {
            self.edits.push(Edit::DropTimer, values![id]);
        }
        if has_edges {
            let has_succeeded = ending.cause == Cause::Ok;
            let own = (id, JobId::FIRST)..=(id, JobId::LAST);
            for _ in self.edges.extract_if(own, |_, any| *any || has_succeeded) {}
            self.edits.push(Edit::MeetEdges, values![id, has_succeeded]);
        }
        let had_failure = ending.attempts > u32::from(ending.cause == Cause::Ok);
        if had_failure && !State::from(ending.cause).is_given_up() {
            self.edits.push(Edit::CheapenOutputs, values![id]);
        }
        self.ends.insert(id, ending);
    }

    pub fn set_culprit(&mut self, id: JobId, culprit: JobId) {
        match self.ends.get_mut(&id) {
            Some(ending) => ending.culprit = ending.culprit.map(|_| culprit),
            None => _ = self.culprits.insert(id, culprit),
        }
    }

    pub fn into_edits(mut self) -> (Edits, Sweeps) {
        self.put_timers();
        self.put_attempts();
        let edits = &mut self.edits;
        for (id, change) in self.grants {
            match change {
                GrantChange::Put(n, grant) => edits.push(Edit::PutGrant, values![id, n, AsJson(grant)]),
                GrantChange::Amend(grant) => edits.push(Edit::Regrant, values![id, AsJson(grant)]),
                GrantChange::Drop => edits.push(Edit::DropGrant, values![id]),
            }
        }
        for (id, progress) in self.progress {
            match progress {
                Some(progress) => edits.push(Edit::PutProgress, values![id, progress.as_str()]),
                None => edits.push(Edit::DropProgress, values![id]),
            }
        }
        for (id, Ending { cause, at, attempts, culprit, .. }) in self.ends {
            edits.push(Edit::AddEnd, values![id, State::from(cause).is_given_up(), cause, at, attempts, culprit]);
        }
        for id in self.revived {
            edits.push(Edit::DropEnd, values![id]);
            self.sweeps.push(Edit::Release, values![id]);
        }
        for (id, culprit) in self.culprits {
            edits.push(Edit::SetCulprit, values![id, culprit]);
        }
        for ((parent, child), any) in self.edges {
            edits.push(Edit::AddEdge, values![parent, child, any]);
        }
        for ((id, n, stream, at), data) in self.pieces {
            edits.push(Edit::PutPiece, values![id, n, stream, at, data]);
        }
        for (block, (earliest, latest)) in self.blocks {
            edits.push(Edit::WidenBlock, values![block, earliest, latest]);
        }
        for (key, (id, until)) in self.keys {
            edits.push(Edit::PutKey, values![key, id, until]);
        }
        for (key, memo) in self.memos {
            match memo {
                Some(memo) => edits.push(Edit::PutMemo, values![key, memo]),
                None => edits.push(Edit::DropMemo, values![key]),
            }
        }
        for ((kind, name), definition) in self.definitions {
            match definition {
                Some(definition) => edits.push(Edit::PutDefinition, values![kind, name, definition]),
                None => edits.push(Edit::DropDefinition, values![kind, name]),
            }
        }
        for (key, value) in self.meta {
            edits.push(Edit::PutMeta, values![key, value]);
        }
        (self.edits, self.sweeps)
    }

    fn put_timers(&mut self) {
        // Most jobs have the profile of the one before them.
        let mut last: Option<(Arc<Profile>, Route, String)> = None;
        for (id, record) in std::mem::take(&mut self.new_timers) {
            last.take_if(|(profile, route, _)| !Arc::ptr_eq(profile, &record.profile) || *route != record.route);
            let (.., profile) = last.get_or_insert_with(|| {
                let text = AsJson(TimerProfile { profile: &record.profile, route: &record.route }).text();
                (record.profile, record.route, text)
            });
            let row = values![id, profile.as_str(), record.priority].into_iter().chain(timing_columns(&record.timing));
            self.edits.push(Edit::AddTimer, row.chain(values![record.links.map(AsJson)]));
        }
        for (id, timing) in std::mem::take(&mut self.moved_timers) {
            self.edits.push(Edit::MoveTimer, values![id].into_iter().chain(timing_columns(&timing)));
        }
    }

    fn put_attempts(&mut self) {
        for ((id, n), NewAttempt { attempt, had_output, output_bytes, is_surplus, reply }) in
            std::mem::take(&mut self.attempts)
        {
            // The output of a failure is worth more, until its job has succeeded or was cancelled.
            let is_settled = self.ends.get(&id).is_some_and(|ending| !State::from(ending.cause).is_given_up());
            let rank = if is_surplus { -1 } else { i32::from(attempt.outcome != Some(Outcome::Ok) && !is_settled) };
            let row = values![
                id,
                n,
                attempt.started_at,
                attempt.ended_at,
                attempt.outcome,
                attempt.truncated,
                had_output,
                output_bytes,
                rank,
                attempt.node,
                attempt.message,
                attempt.note,
                reply,
                attempt.result.as_ref().map(|result| result.as_str()),
                attempt.cpu_time,
                attempt.peak_memory,
            ];
            self.edits.push(Edit::AddAttempt, row);
        }
    }
}
