//! Carries out batches. The reads that several queries need are made together, so a commit costs a fixed number of
//! round trips.

use std::collections::BTreeMap;

use super::api::{Answer, Batch, Op, Query, QueryId, StoreEvent, Write};
use super::backend::{Detail, Reader};
use super::error::{Result, StoreError};
use super::load::load;
use super::read::{self, READ_BUDGET, jobs::views};
use super::rows::{count_within, operations, summaries};
use super::tasks::{self, LeaseQuery};
use super::transfer;
use super::write::Db;
use crate::job::{Job, JobId};
use crate::scheduler::Change;

/// A commit takes in no further batch once it holds this many operations.
const GROUP: usize = 8192;
/// With fewer operations than this, most of a commit's time is its sync. So it also takes in what has arrived while
/// it wrote its rows.
const SMALL: usize = 1024;

/// Commits `first` together with as many of the batches in `more` as it is worth taking in.
pub fn commit(db: &mut Db, first: Batch, mut more: impl Iterator<Item = Batch>) -> Result<StoreEvent> {
    let began = std::time::Instant::now();
    let mut seq = first.seq;
    let mut applied = 0;
    let mut queries = Queries::default();
    let mut next = Some(first);
    while let Some(batch) = next.take() {
        seq = batch.seq;
        applied += batch.ops.len();
        for op in batch.ops {
            if changes_final_jobs(&op) {
                queries.answer_final_jobs(db)?;
                queries.answer_metas(db)?;
            }
            match op {
                Op::Write(write) => db.write(write)?,
                Op::Query(id, query) => queries.take(db, id, query)?,
            }
        }
        if applied >= GROUP {
            break;
        }
        next = more.next();
        if next.is_none() && applied < SMALL {
            db.flush()?;
            next = more.next();
        }
    }
    queries.answer_final_jobs(db)?;
    queries.answer_metas(db)?;
    queries.answer_starts(db)?;
    tasks::answer(db, queries.leases, &mut queries.answers)?;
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
    metas: Vec<(QueryId, JobId)>,
    /// A running job keeps its operation, so these two can wait for the end of the commit.
    starts: Vec<(QueryId, JobId)>,
    leases: Vec<LeaseQuery>,
}

impl Queries {
    fn take(&mut self, db: &mut Db, id: QueryId, query: Query) -> Result<()> {
        match query {
            Query::FinalJob(job) => self.final_jobs.push((id, job)),
            Query::Operation(job) => self.starts.push((id, job)),
            Query::Tasks { ids, bytes } => self.leases.push(LeaseQuery { id, jobs: ids, bytes }),
            Query::Meta(job) => self.metas.push((id, job)),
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
        let found = db.find_operations(&ids, |reader, ids| operations(reader, ids, usize::MAX))?;
        for ((id, _), operation) in self.starts.drain(..).zip(found) {
            self.answers.push((id, Answer::Operation(operation)));
        }
        Ok(())
    }

    fn answer_metas(&mut self, db: &mut Db) -> Result<()> {
        let ids: Vec<_> = self.metas.iter().map(|(_, job)| *job).collect();
        let mut queries = std::mem::take(&mut self.metas).into_iter();
        while queries.len() > 0 {
            let found = operations(db.reader()?, &ids[ids.len() - queries.len()..], READ_BUDGET)?;
            for (operation, (id, job)) in found.into_iter().zip(&mut queries) {
                self.answers.push((id, Answer::Meta(job, operation.and_then(|operation| operation.spec.meta))));
            }
        }
        Ok(())
    }
}
