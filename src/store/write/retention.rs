//! Finds the jobs that have outlived their retention. A round costs what it removes.
//!
//! A job stays for as long as one that failed for it does, so that both can be retried. Such a job is marked as
//! *held* by that dependent, which takes it out of the index that rounds look at until the dependent goes.

use crate::config::Retention;
use crate::job::JobId;
use crate::store::backend::{Reader, Select};
use crate::store::error::Result;
use crate::store::read::REMOVAL_BYTES;
use crate::store::rows::{Summary, count_within};
use crate::time::{Span, Timestamp};

/// The most jobs that one round looks at, of those that are given up and of the others.
const ROUND: usize = 512;

#[derive(Default)]
pub struct Round {
    pub removed: Vec<Summary>,
    /// Each with the dependent that holds it.
    pub held: Vec<(JobId, JobId)>,
    /// When there is work for another round.
    pub next: Option<Timestamp>,
}

pub fn plan(reader: &mut dyn Reader, retention: Retention, now: Timestamp) -> Result<Round> {
    let holds_after = now - retention.failed.unwrap_or(Span::FOREVER);
    let mut selects = Vec::new();
    let mut keeps = Vec::new();
    for (given_up, keep) in [(false, Some(retention.succeeded)), (true, retention.failed)] {
        let Some(keep) = keep else { continue };
        selects.push(Select::Expired { given_up, by: now - keep, holds_after, limit: ROUND });
        selects.push(Select::NextEnd { given_up, after: now - keep });
        keeps.resize(selects.len(), keep);
    }
    let mut round = Round::default();
    reader.select(&selects, &mut |nth, row| {
        if let Select::NextEnd { .. } = selects[nth] {
            let expiry = row.try_take::<Timestamp>().map(|at| at + keeps[nth]);
            round.next = round.next.into_iter().chain(expiry).min();
            return Ok(());
        }
        let job = Summary::read(row)?;
        match row.try_take() {
            Some(dependent) => round.held.push((job.id, dependent)),
            None => round.removed.push(job),
        }
        Ok(())
    })?;
    let found = round.removed.len();
    round.removed.truncate(count_within(&round.removed, Summary::bytes_with_output, REMOVAL_BYTES).min(ROUND));
    let may_release = round.removed.iter().any(|job| job.state().is_given_up());
    if found + round.held.len() >= ROUND || round.removed.len() < found || may_release {
        round.next = Some(now);
    }
    Ok(round)
}
