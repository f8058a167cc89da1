//! Carries out batches. The reads that several queries need are made together, so a commit costs a fixed number of
//! round trips.

use std::collections::BTreeMap;

use super::api::{Answer, Batch, Op, Query, QueryId, StoreEvent, Write};
use super::backend::{Detail, Reader};
use super::error::{Result, StoreError};
use super::load::load;
use super::read::{self, READ_BUDGET, jobs::views};
use super::rows::{Operation, count_within, operations, summaries};
use super::transfer;
use super::write::Db;
use crate::job::{Job, JobId};
use crate::scheduler::Change;

/// A commit takes in no further batch once it holds this many operations.
const GROUP: usize = 8192;

/// Commits `first` together with as many of the batches in `more` as it is worth taking in.
pub fn commit(db: &mut Db, first: Batch, more: impl Iterator<Item = Batch>) -> Result<StoreEvent> {
    let began = std::time::Instant::now();
    let mut seq = first.seq;
    let mut applied = 0;
    let mut queries = Queries::default();
    for batch in std::iter::once(first).chain(more) {
        seq = batch.seq;
        applied += batch.ops.len();
        for op in batch.ops {
            if changes_final_jobs(&op) {
                queries.answer_final_jobs(db)?;
            }
            match op {
                Op::Write(write) => db.write(write)?,
                Op::Query(id, query) => queries.take(db, id, query)?,
            }
        }
        if applied >= GROUP {
            break;
        }
    }
    queries.answer_final_jobs(db)?;
    queries.answer_starts(db)?;
    queries.answer_leases(db)?;
    db.commit()?;
    let mut answers = queries.answers;
    answers.sort_by_key(|(id, _)| *id);
    Ok(StoreEvent::Committed { seq, answers, took: began.elapsed().into(), given_up: db.gathered.tallies.given_up() })
}

fn changes_final_jobs(op: &Op) -> bool {
    matches!(
        op,
        Op::Write(Write::Remove(_) | Write::Change(Change::Revived { .. })) | Op::Query(_, Query::Prune { .. })
    )
}

/// The queries of one commit.
#[derive(Default)]
struct Queries {
    answers: Vec<(QueryId, Answer)>,
    /// How much has been read for clients.
    bytes: usize,
    final_jobs: Vec<(QueryId, JobId)>,
    /// A running job keeps its operation, so these two can wait for the end of the commit.
    starts: Vec<(QueryId, JobId)>,
    leases: Vec<(QueryId, Vec<JobId>, usize)>,
}

impl Queries {
    fn take(&mut self, db: &mut Db, id: QueryId, query: Query) -> Result<()> {
        match query {
            Query::FinalJob(job) => self.final_jobs.push((id, job)),
            Query::Operation(job) => self.starts.push((id, job)),
            Query::Tasks { ids, bytes } => self.leases.push((id, ids, bytes)),
            Query::Compact => {
                db.compactions.push((id, db.backend.size()?));
                db.backend.begin_compaction();
            }
            Query::Barrier => self.answers.push((id, Answer::Done)),
            Query::Read(read) => self.answers.push((id, read::answer(db.reader()?, &read)?)),
            Query::Counts => {
                let size = db.backend.size()?;
                self.answers.push((id, Answer::Counts(db.counts()?, size)));
            }
            Query::Prune { retention, now } => self.answers.push((id, Answer::Pruned(db.prune(retention, now)?))),
            Query::Reserve => self.answers.push((id, Answer::Reserve(db.has_room()))),
            Query::Load(request) => self.answers.push((id, Answer::Loaded(Box::new(load(db, *request)?)))),
            Query::Import { import, record, load: mut request } => {
                let refusal = transfer::store(db, &import, &mut request)?;
                if let Some((request, recorded)) = record.filter(|_| refusal.is_none()) {
                    db.write(Write::Record(request, recorded))?;
                }
                self.answers.push((id, Answer::Imported(Box::new(load(db, *request)?), refusal)));
            }
        }
        Ok(())
    }

    fn answer_final_jobs(&mut self, db: &mut Db) -> Result<()> {
        if self.final_jobs.is_empty() {
            return Ok(());
        }
        match self.read_final_jobs(db.reader()?) {
            // Any other error may be that of a write which went out with the read.
            Err(error @ StoreError::Damaged(_)) => {
                let failed = |(id, _)| (id, Answer::Failed(read::failure(&error)));
                self.answers.extend(self.final_jobs.drain(..).map(failed));
                Ok(())
            }
            result => result,
        }
    }

    fn read_final_jobs(&mut self, reader: &mut dyn Reader) -> Result<()> {
        let mut ids: Vec<_> = self.final_jobs.iter().map(|(_, job)| *job).collect();
        let mut left_out = Vec::new();
        if self.bytes >= READ_BUDGET {
            left_out = std::mem::take(&mut ids);
            left_out.sort_unstable();
        } else if ids.len() > 1 {
            let sized = summaries(reader, &ids, Detail::Full)?;
            ids = sized.iter().map(|job| job.id).collect();
            left_out = ids.split_off(count_within(&sized, |job| job.bytes, READ_BUDGET - self.bytes));
        }
        let jobs: BTreeMap<_, _> = views(reader, &ids)?.into_iter().map(|job| (job.id, job)).collect();
        for (id, job) in self.final_jobs.drain(..) {
            // Many queries can ask for the same job, and each copy counts.
            if self.bytes >= READ_BUDGET || left_out.binary_search(&job).is_ok() {
                self.answers.push((id, Answer::Later(Query::FinalJob(job))));
                continue;
            }
            let found = jobs.get(&job);
            self.bytes += found.map_or(0, Job::size);
            self.answers.push((id, Answer::Job(found.cloned().map(Box::new))));
        }
        Ok(())
    }

    fn answer_starts(&mut self, db: &mut Db) -> Result<()> {
        let ids: Vec<_> = self.starts.iter().map(|(_, job)| *job).collect();
        // The number of workers bounds these.
        for ((id, _), operation) in self.starts.drain(..).zip(find_operations(db, &ids, usize::MAX)?) {
            self.answers.push((id, Answer::Operation(operation)));
        }
        Ok(())
    }

    fn answer_leases(&mut self, db: &mut Db) -> Result<()> {
        let all: Vec<_> = self.leases.iter().flat_map(|(_, ids, _)| ids).copied().collect();
        // The first lease gets all that fits in its reply, and the others what is left of as much.
        let budget = self.leases.first().map_or(0, |(.., bytes)| *bytes);
        let mut found = find_operations(db, &all, budget)?.into_iter();
        for (nth, (id, ids, bytes)) in self.leases.drain(..).enumerate() {
            let own: Vec<_> = found.by_ref().take(ids.len()).collect();
            if own.len() < ids.len() && nth > 0 {
                self.answers.push((id, Answer::Later(Query::Tasks { ids, bytes })));
                continue;
            }
            let mut tasks = Vec::with_capacity(own.len());
            let mut room = bytes;
            for operation in own {
                let task = operation.and_then(|operation| operation.spec.task);
                let Some(left) = room.checked_sub(task.as_ref().map_or(0, |task| task.as_str().len())) else { break };
                room = left;
                tasks.push(task);
            }
            self.answers.push((id, Answer::Tasks(tasks)));
        }
        Ok(())
    }
}

/// The operations of as many of `ids`, from the first, as it takes to read `bytes`. A damaged job has none.
fn find_operations(db: &mut Db, ids: &[JobId], bytes: usize) -> Result<Vec<Option<Operation>>> {
    let recent: Vec<_> = ids.iter().map(|id| db.gathered.recent.take(*id)).collect();
    let missing: Vec<_> = ids.iter().zip(&recent).filter(|(_, found)| found.is_none()).map(|(id, _)| *id).collect();
    if missing.is_empty() {
        return Ok(recent);
    }
    let mut stored = operations(db.reader()?, &missing, bytes)?.into_iter();
    Ok(recent.into_iter().map_while(|found| found.map(Some).or_else(|| stored.next())).collect())
}
