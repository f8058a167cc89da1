//! The writes that have yet to reach the backend, and what the writer has to remember to make rows of them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;

use foldhash::HashMap;
use serde::Serialize;

use super::changes::{Changes, Sweeps};
use super::hooks::{self, Hook};
use super::outputs::Outputs;
use super::recent::RecentOperations;
use super::tally::{Ended, Tallies};
use crate::config::Config;
use crate::job::{Attempt, IdempotencyKey, JobId, KeyHash, Kind, Profile, Record, Route, State, StoredOutput};
use crate::rules::Admitted;
use crate::scheduler::{Body, Change, Ending, Redefinition};
use crate::store::api::Token;
use crate::store::backend::{AsJson, BLOCK, Detail, Edit, Edits, Reader, Select, as_key, values};
use crate::store::dedup::Ledger;
use crate::store::error::Result;
use crate::store::read::READ_BUDGET;
use crate::store::rows::{self, Operation, Summary, TimerProfile, labels, summaries};
use crate::time::{Instant, Span, Timestamp};

/// Old tokens go in bunches, so that most commits write one page for a token and not two.
const TOKENS_PER_SWEEP: i64 = 64;
const REUSABLE_TOKENS: usize = 1 << 16;
const SPANNED_BLOCKS: usize = 4;

/// After a rollback it is read anew.
pub struct Gathered {
    pub changes: Changes,
    pub tallies: Tallies,
    pub ledger: Ledger,
    pub recent: RecentOperations,
    /// False only if no job has an `after` that is still to be met.
    pub has_edges: bool,
    pub last_id: JobId,
    pub outputs: Outputs,
    /// These two need what the store has of a job, so they are written after the other changes.
    hooks: Vec<Hook>,
    redefined: BTreeMap<JobId, (Box<Admitted>, Redefinition)>,
    last_token: i64,
    /// The rows of recent tokens that have a sequence, so that the next use of one can drop its row. A row that is
    /// missed, as one of the same commit is, is swept in its time. Until then a load finds the later one after it.
    reusable_tokens: HashMap<KeyHash, i64>,
    /// The latest blocks, each with times that its row is known to span. Most submits and ends fall within them, and
    /// write no such row.
    spanned: VecDeque<(u64, RangeInclusive<Timestamp>)>,
    /// The time as of the latest `unique` key that was kept.
    keys_now: Instant,
}

/// The row of a new job.
pub struct NewJob<'a> {
    pub id: JobId,
    pub at: Timestamp,
    pub profile: &'a Profile,
    pub route: &'a Route,
    pub hook_of: Option<JobId>,
    pub operation: &'a Operation,
}

/// A call's key is random, so that no other installation, and no restored backup, ever sends the same.
fn new_nonce(profile: &Profile) -> Option<IdempotencyKey> {
    (profile.kind == Kind::Http).then(IdempotencyKey::random)
}

impl Gathered {
    pub fn read(reader: &mut dyn Reader, output_limit: u64) -> Result<Self> {
        Ok(Self {
            changes: Changes::default(),
            tallies: Tallies::read(reader)?,
            ledger: Ledger::default(),
            recent: RecentOperations::default(),
            has_edges: true,
            last_id: rows::last_id(reader)?,
            outputs: Outputs::new(output_limit),
            hooks: Vec::new(),
            redefined: BTreeMap::new(),
            spanned: VecDeque::new(),
            last_token: reader.one(Select::LastToken)?.unwrap_or(0),
            reusable_tokens: HashMap::default(),
            keys_now: Instant::ZERO,
        })
    }

    pub fn set_meta(&mut self, key: &'static str, value: &impl Serialize) {
        self.changes.meta.insert(key, AsJson(value).text());
    }

    pub fn configure(&mut self, config: &Config) {
        self.outputs.limit = config.bounds.total_output;
        self.set_meta("definitions", config.rules.known());
    }

    /// Gives the size of its spec.
    pub fn add_job(&mut self, NewJob { id, at, profile, route, hook_of, operation }: NewJob<'_>) -> usize {
        let columns = operation.columns(id);
        let bytes = columns.iter().map(|value| value.bytes().len()).sum();
        let row =
            values![id, at, profile.owner.clone(), hook_of].into_iter().chain(labels(&operation.spec, profile, route));
        self.changes.edits.push(Edit::AddJob, row.chain(columns));
        if profile.kind == Kind::Task {
            for parent in BTreeSet::from_iter(operation.spec.parents().map(|parent| parent.id)) {
                self.changes.edits.push(Edit::AddTaskParent, values![parent, id]);
            }
        }
        self.note_time(id, at);
        self.last_id = self.last_id.max(id);
        bytes
    }

    /// Notes that the job was submitted, or has ended, at that time.
    fn note_time(&mut self, id: JobId, at: Timestamp) {
        let block = id.0 / BLOCK;
        if !self.spanned.iter().any(|(spanned, times)| *spanned == block && times.contains(&at)) {
            let times = at..=at + Span::from_secs(1);
            self.changes.widen_block(block, &times);
            self.spanned.push_front((block, times));
            self.spanned.truncate(SPANNED_BLOCKS);
        }
    }

    pub fn add_edge(&mut self, parent: JobId, child: JobId, any: bool) {
        self.has_edges = true;
        self.changes.add_edge(parent, child, any);
    }

    fn add(&mut self, record: Record, body: Body, at: Timestamp) {
        let id = record.id;
        match body {
            Body::Given(spec) => {
                let operation = Operation { spec, nonce: new_nonce(&record.profile) };
                let job = NewJob {
                    id,
                    at,
                    profile: &record.profile,
                    route: &record.route,
                    hook_of: None,
                    operation: &operation,
                };
                let bytes = self.add_job(job);
                self.recent.push(id, operation, bytes);
            }
            Body::Hook { template, failed } => {
                self.hooks.push(Hook {
                    id,
                    at,
                    profile: record.profile.clone(),
                    route: record.route.clone(),
                    template,
                    failed,
                });
            }
        }
        for parent in &record.parents {
            self.add_edge(parent.id, id, parent.any);
        }
        self.changes.add_timer(record);
    }

    /// With no `output`, the attempt had some that is no longer kept.
    pub fn add_attempt(&mut self, id: JobId, attempt: Attempt, output: Option<StoredOutput>, target: Option<&str>) {
        let is_gone = output.is_none();
        let mut row = self.outputs.add(&mut self.changes, id, attempt, output.unwrap_or_default(), target);
        row.had_output |= is_gone;
        self.tallies.output_bytes += row.output_bytes.unwrap_or(0);
        self.changes.add_attempt(id, row);
    }

    fn end(&mut self, ending: Ending) {
        self.note_time(ending.id, ending.at);
        self.changes.end(ending, self.has_edges);
    }

    pub fn add_token(&mut self, token: &Token, until: Instant, now: Instant) {
        self.last_token += 1;
        self.changes.edits.push(Edit::AddToken, values![self.last_token, until, AsJson(token)]);
        if self.reusable_tokens.len() >= REUSABLE_TOKENS {
            self.reusable_tokens.clear();
        }
        if token.sequence > 0
            && let Some(earlier) = self.reusable_tokens.insert(token.key, self.last_token)
        {
            self.changes.edits.push(Edit::DropToken, values![earlier]);
        }
        if self.last_token % TOKENS_PER_SWEEP == 0 {
            self.changes.sweeps.push(Edit::SweepTokens, values![now, TOKENS_PER_SWEEP * 4]);
        }
    }

    /// Whether the gathered changes have a row that this one would touch in a way that does not fold.
    pub fn conflicts_with(&self, change: &Change) -> bool {
        match change {
            Change::Revived { record } => self.changes.ends.contains_key(&record.id),
            Change::Finished(ending) => self.changes.revived.contains(&ending.id),
            Change::Redefined { id, by: Redefinition::UpdateOfFinal, .. } => self.redefined.contains_key(id),
            _ => false,
        }
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::Added { record, body, at } => self.add(record, body, at),
            Change::Revived { record } => self.changes.revive(record),
            Change::Redefined { id, job, by } => {
                self.recent.take(id);
                if by == Redefinition::Replacement {
                    // It is other work now, which must not go on from where the old had come to.
                    self.changes.set_progress(id, None);
                }
                // A replacement needs its new key, whatever has changed the job since.
                let earlier = self.redefined.get(&id).map(|(_, by)| *by).filter(|by| *by == Redefinition::Replacement);
                self.redefined.insert(id, (job, earlier.unwrap_or(by)));
            }
            Change::Moved { id, timing } => self.changes.move_timer(id, timing),
            Change::Started(start) => self.changes.start(start.id, start.n, start.grant),
            Change::Regranted { id, grant } => self.changes.regrant(id, grant),
            Change::Tried(tried) => {
                self.add_attempt(tried.id, tried.attempt, Some(tried.output), tried.target.as_deref())
            }
            Change::Finished(ending) => self.end(ending),
            Change::CulpritChanged { id, culprit } => self.changes.set_culprit(id, culprit),
            Change::StateSet(memo) => {
                let text = (!memo.is_blank()).then(|| AsJson(&memo).text());
                self.changes.memos.insert(as_key(&memo.key()).to_owned(), text);
            }
            Change::KeyKept { key, id, until, now } => {
                self.changes.keys.insert(key, (id, until));
                self.keys_now = now;
            }
            Change::Anchored(anchor) => self.set_meta("anchor", &anchor),
            Change::Event(_) => {}
        }
    }

    /// Takes out the final ones among `jobs`, whose summaries have to be in full detail.
    pub fn remove(&mut self, jobs: &[Summary]) {
        let Changes { edits, sweeps, .. } = &mut self.changes;
        // The row of a block goes with its last job.
        self.spanned.retain(|(block, _)| jobs.iter().all(|job| job.id.0 / BLOCK != *block));
        let mut blocks = BTreeSet::new();
        for job in jobs.iter().filter(|job| job.end.is_some()) {
            self.recent.take(job.id);
            self.tallies.count_out(job);
            self.tallies.drop_output(job.output_bytes);
            if job.output_bytes > 0 {
                edits.push(Edit::DropStreams, values![job.id, 0, u32::MAX]);
            }
            edits.push(Edit::DropJob, values![job.id]);
            if job.state().is_given_up() {
                sweeps.push(Edit::Release, values![job.id]);
            }
            blocks.insert(job.id.0 / BLOCK);
        }
        for block in &blocks {
            sweeps.push(Edit::SweepBlock, values![*block, block * BLOCK, block * BLOCK + (BLOCK - 1)]);
        }
        if !blocks.is_empty() {
            self.changes.meta.insert("last_id", AsJson(self.last_id).text());
        }
    }

    /// Counts the gathered ends in and the revived jobs out. Most need no read, since they come with their attempt.
    pub fn tally_ends(&mut self, reader: &mut dyn Reader) -> Result<()> {
        let changes = &self.changes;
        let lacks_outcome = |ending: &&Ending| {
            let is_grouped = State::from(ending.cause).is_given_up() && ending.attempts > 0;
            is_grouped && changes.outcome(ending.id, ending.attempts).is_none()
        };
        let unknown = changes.ends.values().filter(lacks_outcome).map(|ending| ending.id);
        let ids: Vec<_> = unknown.chain(changes.revived.iter().copied()).collect();
        let stored = summaries(reader, &ids, Detail::Full)?;
        for job in stored.iter().filter(|job| changes.revived.contains(&job.id)) {
            self.tallies.count_out(job);
        }
        for &Ending { id, ref profile, ref target, cause, attempts, at, .. } in changes.ends.values() {
            let stored = || stored[stored.binary_search_by_key(&id, |job| job.id).ok()?].outcome.as_ref();
            let outcome = changes.outcome(id, attempts).or_else(stored);
            self.tallies.count_in(&Ended { queue: &profile.queue, target: target.as_deref(), cause, outcome, at });
        }
        Ok(())
    }

    pub fn take_edits(&mut self) -> (Edits, Sweeps) {
        let keys = self.changes.keys.len();
        let (mut edits, mut sweeps) = std::mem::take(&mut self.changes).into_edits();
        if keys > 0 {
            sweeps.push(Edit::SweepKeys, values![self.keys_now, keys * 4]);
        }
        self.tallies.write(&mut edits, &mut sweeps);
        self.ledger.write(&mut edits);
        (edits, sweeps)
    }

    pub fn add_hooks(&mut self, reader: &mut dyn Reader) -> Result<()> {
        let hooks = std::mem::take(&mut self.hooks);
        for (hook, spec) in hooks.iter().zip(hooks::specs(reader, &hooks)?) {
            let operation = Operation { spec: Box::new(spec), nonce: new_nonce(&hook.profile) };
            let Hook { id, at, ref profile, ref route, failed, .. } = *hook;
            self.add_job(NewJob { id, at, profile, route, hook_of: Some(failed), operation: &operation });
        }
        Ok(())
    }

    pub fn has_redefined(&self) -> bool {
        !self.redefined.is_empty()
    }

    /// Counts the final jobs that have been changed under their new queues and targets.
    fn tally_updates(&mut self, reader: &mut dyn Reader) -> Result<()> {
        let finals = self.redefined.iter().filter(|(_, (_, by))| *by == Redefinition::UpdateOfFinal);
        let ids: Vec<_> = finals.map(|(id, _)| *id).collect();
        for mut stored in summaries(reader, &ids, Detail::Full)? {
            let (job, _) = &self.redefined[&stored.id];
            self.tallies.count_out(&stored);
            stored.queue.clone_from(&job.profile.queue);
            stored.target.clone_from(&job.route.target);
            self.tallies.count_stored(&stored, 1);
        }
        Ok(())
    }

    /// A call keeps its `Idempotency-Key` unless it is replaced, since an earlier attempt may have arrived.
    pub fn redefine(&mut self, reader: &mut dyn Reader) -> Result<()> {
        self.tally_updates(reader)?;
        while !self.redefined.is_empty() {
            let ids: Vec<_> = self.redefined.keys().copied().take(4096).collect();
            for old in rows::operations(reader, &ids, READ_BUDGET)? {
                let Some((id, (job, by))) = self.redefined.pop_first() else { break };
                let Admitted { mut spec, profile, route, links } = *job;
                let kept = old.as_ref().and_then(|old| old.nonce).filter(|_| by != Redefinition::Replacement);
                let nonce = new_nonce(&profile).map(|new| kept.unwrap_or(new));
                if let Some(old) = old {
                    *spec = spec.with_parents_of(*old.spec);
                }
                let both = TimerProfile { profile: &profile, route: &route };
                let timer = values![id, AsJson(both), spec.priority.unwrap_or_default(), links.map(AsJson)];
                self.changes.edits.push(Edit::RedefineTimer, timer);
                let row = values![id].into_iter().chain(labels(&spec, &profile, &route));
                self.changes.edits.push(Edit::ReplaceJob, row.chain(Operation { spec, nonce }.columns(id)));
            }
        }
        Ok(())
    }
}
