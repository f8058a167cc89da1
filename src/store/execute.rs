//! Carries out batches: each write and query is one call on the database.

use super::api::{Action, Answer, Batch, Load, Loaded, Op, Query, Rest, Selected, Selector, StoreEvent, Write};
use super::db::{Db, Result, StoreError};
use super::{Import, Scan};
use crate::job::{Job, JobId, Json};
use crate::problem::{Code, Problem};
use crate::scheduler::{Body, Change, Scheduler};

/// A commit takes in no further batch once it holds this many operations.
const GROUP: usize = 8192;
/// A few bytes of request can ask for megabytes, so one commit reads only about this much for clients.
const READ_BUDGET: usize = 8 << 20;
/// How many jobs a bulk operation takes at a time.
pub const BULK_PAGE: usize = 256;

/// Commits `first` together with as many of the batches in `more` as it is worth taking in.
pub fn commit(db: &mut Db, first: Batch, more: impl Iterator<Item = Batch>) -> Result<StoreEvent> {
    let began = std::time::Instant::now();
    let mut seq = first.seq;
    let mut answers = Vec::new();
    let mut applied = 0;
    let mut read = 0;
    let mut new_jobs = Vec::new();
    db.begin()?;
    for batch in std::iter::once(first).chain(more) {
        seq = batch.seq;
        applied += batch.ops.len();
        db.expect_starts(batch.ops.iter().filter_map(|op| match op {
            Op::Write(Write::Change(Change::Started(start))) => Some(start.id),
            _ => None,
        }));
        for op in batch.ops {
            if let Op::Write(Write::Change(Change::Added { record, body: Body::Given(spec), at })) = op {
                new_jobs.push((record, spec, at));
                continue;
            }
            db.add_all(&mut new_jobs)?;
            match op {
                Op::Write(write) => apply(db, write)?,
                Op::Query(
                    id,
                    query @ (Query::Job(_) | Query::Page(_) | Query::Output { .. } | Query::Tasks { .. }),
                ) if read >= READ_BUDGET => answers.push((id, Answer::Later(query))),
                Op::Query(id, query) => {
                    let answer = answer(db, query)?;
                    read += size(&answer);
                    answers.push((id, answer));
                }
            }
        }
        db.add_all(&mut new_jobs)?;
        if applied >= GROUP {
            break;
        }
    }
    db.commit()?;
    Ok(StoreEvent::Committed { seq, answers, took: began.elapsed().into(), given_up: db.given_up() })
}

fn size(answer: &Answer) -> usize {
    match answer {
        Answer::Job(Some(job)) => job.size(),
        Answer::Page(page) => page.jobs.iter().map(Job::size).sum(),
        Answer::Output(Ok(output)) => output.data.0.len(),
        Answer::Tasks(tasks) => tasks.iter().map(|task| task.as_str().len()).sum(),
        _ => 0,
    }
}

fn apply(db: &mut Db, write: Write) -> Result<()> {
    match write {
        Write::Change(change) => db.apply(change),
        Write::Token { token, until, now } => db.add_token(&token, until, now),
        Write::Configure(config) => db.configure(&config),
        Write::Remove(ids) => db.remove(&ids).map(drop),
        Write::Output { id, n, stream, at, data } => db.keep_piece(id, n, stream, at, &data.0),
        Write::Record(id, recorded) => {
            db.record(id, recorded);
            Ok(())
        }
        Write::Settle(node, open) => db.settle(node, &open),
        Write::ForgetNode(node) => db.forget_node(node),
    }
}

fn answer(db: &mut Db, query: Query) -> Result<Answer> {
    Ok(match query {
        Query::Barrier => Answer::Done,
        Query::Job(id) => Answer::Job(db.job(id)?.map(Box::new)),
        Query::Page(scan) => Answer::Page(db.page(&scan)?),
        Query::Output { request, owner } => {
            match db.job(request.id)?.filter(|job| owner.is_none() || job.owner == owner) {
                Some(job) => Answer::Output(db.output(&job, &request)?),
                None => Answer::Output(Err(request.id.unknown())),
            }
        }
        Query::Count(scan) => Answer::Count(db.count(*scan)?),
        Query::Compact => Answer::Compacted(Ok((db.size()?, db.size()?))),
        Query::Counts => Answer::Counts(db.counts(), db.size()?),
        Query::Failures => Answer::Failures(db.failures()?),
        Query::Endings { ids, owner } => Answer::Endings(db.endings(&ids, owner)?),
        Query::Select(selector) => Answer::Selected(Box::new(select(db, *selector)?)),
        Query::Operation(id) => {
            let (spec, nonce) = db.operation(id)?;
            Answer::Operation(Box::new(spec), nonce)
        }
        Query::Tasks { ids, bytes } => Answer::Tasks(tasks(db, &ids, bytes)?),
        Query::Prune { retention, now } => Answer::Pruned(db.prune(retention, now)?),
        Query::Reserve => Answer::Reserve(db.has_room()),
        Query::Load(request) => Answer::Loaded(Box::new(load(db, *request)?)),
        Query::Import { import, record, load: mut request } => {
            let refusal = store_import(db, &import, &mut request)?;
            if let Some((id, recorded)) = record.filter(|_| refusal.is_none()) {
                db.record(id, recorded);
            }
            Answer::Imported(Box::new(load(db, *request)?), refusal)
        }
    })
}

fn tasks(db: &mut Db, ids: &[JobId], mut room: usize) -> Result<Vec<Json>> {
    let mut tasks = Vec::new();
    for id in ids {
        let task = db.operation(*id)?.0.task.ok_or_else(|| StoreError::Other(format!("job {id} has lost its task")))?;
        let Some(left) = room.checked_sub(task.as_str().len()) else { break };
        room = left;
        tasks.push(task);
    }
    Ok(tasks)
}

fn select(db: &Db, mut selector: Selector) -> Result<Selected> {
    let (mut ids, cursor) = match &mut selector.rest {
        Rest::Ids(rest) => {
            let ids: Vec<_> = rest.drain(rest.len().saturating_sub(BULK_PAGE)..).rev().collect();
            let cursor = ids.last().copied().filter(|_| !rest.is_empty());
            (ids, cursor)
        }
        Rest::Matches(scan) => {
            let (ids, cursor) = db.scan(scan)?;
            scan.cursor = cursor;
            (ids, cursor)
        }
        Rest::Nothing => (Vec::new(), None),
    };
    if cursor.is_none() {
        selector.rest = Rest::Nothing;
    }
    ids.retain(|id| !selector.early.contains(id));
    if selector.action == Action::Remove {
        let finals = db.endings(&ids, None)?;
        ids.retain(|id| finals.contains_key(id));
    }
    let revivals = if selector.action == Action::Retry { db.revivals(&ids)? } else { Vec::new() };
    let mut later: Vec<_> = revivals.iter().map(|job| job.id).filter(|id| ids.binary_search(id).is_err()).collect();
    match &selector.rest {
        Rest::Ids(rest) => later.retain(|id| rest.binary_search_by(|other| id.cmp(other)).is_ok()),
        Rest::Matches(scan) => {
            for page in std::mem::take(&mut later).chunks(BULK_PAGE) {
                later.extend(db.scan(&Scan { among: Some(page.to_vec()), ..(**scan).clone() })?.0);
            }
        }
        Rest::Nothing => later.clear(),
    }
    Ok(Selected { ids, revivals, later, cursor, selector })
}

pub fn load(db: &mut Db, Load { config, anchor, now, seed }: Load) -> Result<Loaded> {
    let anchor = db.clock()?.map_or(anchor, |(_, stored)| stored);
    let mut scheduler = Scheduler::new(config.rules.clone(), anchor, seed);
    db.restore(&mut scheduler, now)?;
    Ok(Loaded { config, scheduler, tokens: db.tokens(now)?, recorded: db.recorded()?, given_up: db.given_up() })
}

fn store_import(db: &mut Db, import: &Import, load: &mut Load) -> Result<Option<Problem>> {
    if let Some(id) = db.rival(import)? {
        let cause = "is running, and so was a job of the export with the same order key";
        return Ok(Some(Problem::new(
            Code::WrongState,
            format!("job {id} {cause}; import once its attempt has ended"),
        )));
    }
    load.config = load.config.clone().remembering(import.definitions());
    db.configure(&load.config)?;
    db.import(import, load.now)?;
    Ok(None)
}
