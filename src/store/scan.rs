//! Finds the jobs that match a filter, a bounded stretch at a time.

use super::db::{Db, Result};
use super::sql::Row;
use crate::job::{Filter, JobId, State};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::protocol::Page;
use crate::time::Timestamp;

/// The most jobs that one call looks at, so that it never holds up a commit for long.
const STRETCH: usize = 1024;
const PLENTY: usize = 100;
/// A page ends once it holds about this many bytes.
const PAGE_BYTES: usize = 512 << 10;
const ATTEMPT_BYTES: usize = 200;

#[derive(Debug, Clone)]
pub struct Scan {
    pub filter: Filter,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only this user's jobs.
    pub owner: Option<u32>,
    /// The last id that was looked at.
    pub cursor: Option<JobId>,
    pub newest_first: bool,
    pub limit: usize,
    /// The highest id that can match.
    pub last: JobId,
    /// Set if no other jobs can match. In order.
    pub among: Option<Vec<JobId>>,
}

impl Scan {
    pub fn new(filter: Filter, owner: Option<u32>, now: Timestamp, limit: usize) -> Self {
        let since = filter.since.map(|since| since.at(now));
        let until = filter.until.map(|until| until.at(now));
        Self { filter, since, until, owner, cursor: None, newest_first: false, limit, last: JobId::LAST, among: None }
    }

    /// The narrowest table or index that holds every match.
    fn source(&self) -> &'static str {
        let only = |states: &[State]| self.filter.states().iter().all(|state| states.contains(state));
        if only(State::UNFINISHED) {
            "timers WHERE"
        } else if only(State::GIVEN_UP) || self.filter.cause.is_some_and(|cause| State::from(cause).is_given_up()) {
            "ends INDEXED BY ends_given_up WHERE state IN ('failed', 'expired') AND"
        } else if only(State::FINAL) {
            "ends WHERE"
        } else {
            "jobs WHERE"
        }
    }

    fn matches(&self, row: &Row<'_>) -> Result<bool> {
        let filter = &self.filter;
        let text = |column| row.get_ref(column).map(|value| value.as_str().ok());
        let (cause, ended): (Option<Cause>, Option<Timestamp>) = (row.get(5)?, row.get(6)?);
        let state = cause.map_or(if row.get(7)? { State::Running } else { State::Waiting }, State::from);
        let latest = ended.unwrap_or(row.get(0)?);
        let (queue, name, target) = (text(1)?, text(2)?, text(3)?);
        Ok(filter.states().contains(&state)
            && filter.queue.as_deref().is_none_or(|wanted| Some(wanted) == queue)
            && filter.takes_name(name)
            && filter.takes_target(target, row.get(10)?)
            && (self.owner.is_none() || self.owner == row.get(4)?)
            && (filter.cause.is_none() || filter.cause == cause)
            && filter.takes_outcome(row.get::<Option<Outcome>>(8)?.as_ref())
            && self.since.is_none_or(|since| since <= latest)
            && self.until.is_none_or(|until| latest < until)
            && row.json::<crate::job::JobSpec>(11)?.is_none_or(|spec| {
                [(&filter.tenant, spec.tenant), (&filter.unique, spec.unique), (&filter.schedule, spec.schedule)]
                    .into_iter()
                    .all(|(wanted, own)| wanted.is_none() || *wanted == own)
            }))
    }
}

impl Db {
    /// Some matches, and where to go on unless that was all.
    pub fn scan(&self, scan: &Scan) -> Result<(Vec<JobId>, Option<JobId>)> {
        let (mut low, mut high) = (JobId::FIRST, scan.last);
        match scan.cursor {
            Some(cursor) if scan.newest_first => high = high.min(JobId(cursor.0.saturating_sub(1))),
            Some(cursor) => low = low.max(JobId(cursor.0.saturating_add(1))),
            None => {}
        }
        let (order, mut matches, mut last) = (if scan.newest_first { "DESC" } else { "ASC" }, Vec::new(), None);
        let outcome = if scan.filter.outcome.is_some() {
            "(SELECT outcome FROM attempts WHERE id = jobs.id ORDER BY n DESC LIMIT 1)"
        } else {
            "NULL"
        };
        let spec = if scan.filter.given().any(|key| ["tenant", "unique", "schedule"].contains(&key)) {
            "spec"
        } else {
            "NULL"
        };
        let select = format!(
            "SELECT submitted, queue, name, target, owner, cause, ends.at, granted IS NOT NULL, {outcome}, id,
                    nonce IS NOT NULL, {spec}
             FROM (SELECT id FROM {} id BETWEEN ? AND ? ORDER BY id {order} LIMIT ?) AS stretch
             LEFT JOIN jobs USING (id) LEFT JOIN ends USING (id) LEFT JOIN grants USING (id) ORDER BY id {order}",
            scan.source()
        );
        // Where nearly every row matches, no more are read than the page holds.
        let is_broad = scan.owner.is_none() && scan.filter.given().all(|key| key == "state");
        let most = if is_broad { scan.limit.max(PLENTY) } else { STRETCH };
        let ranges = match &scan.among {
            Some(among) if scan.newest_first => among.iter().rev().map(|id| (*id, *id)).collect(),
            Some(among) => among.iter().map(|id| (*id, *id)).collect(),
            None => vec![(low, high)],
        };
        let mut seen = 0;
        for (from, to) in ranges.into_iter().filter(|(from, to)| low <= *from && *to <= high).take(most) {
            seen += usize::from(scan.among.is_some());
            self.sql.each(&select, (from, to, most as u32), |row| {
                if matches.len() < scan.limit {
                    (seen, last) = (seen + usize::from(scan.among.is_none()), Some(row.get(9)?));
                    matches.extend(scan.matches(row)?.then_some(last).flatten());
                }
                Ok(())
            })?;
        }
        let has_more = seen >= most || matches.len() >= scan.limit;
        Ok((matches, last.filter(|_| has_more)))
    }

    pub fn count(&self, mut scan: Scan) -> Result<u64> {
        let most = std::mem::replace(&mut scan.limit, STRETCH);
        let mut count = 0;
        loop {
            let (ids, cursor) = self.scan(&scan)?;
            count += ids.len();
            scan.cursor = cursor;
            if cursor.is_none() || count >= most {
                return Ok(count.min(most) as u64);
            }
        }
    }

    pub fn size(&self) -> Result<u64> {
        let select = match self.sql {
            super::sql::Sql::Lite(_) => "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
            super::sql::Sql::Postgres(_) => "SELECT pg_database_size(current_database())",
        };
        Ok(self.sql.one(select, (), |row| row.get::<i64>(0))?.unwrap_or(0).unsigned_abs())
    }

    pub fn page(&self, scan: &Scan) -> Result<Page> {
        let (ids, cursor) = self.scan(scan)?;
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        for id in ids {
            let Some(mut job) = self.job(id)? else { continue };
            let json = [&job.task, &job.result].into_iter().flatten().map(|json| json.as_str().len());
            let texts =
                job.command.iter().flatten().map(|argument| argument.0.len()).chain(json).chain(job.input_bytes);
            bytes += texts.sum::<usize>() + ATTEMPT_BYTES * (job.attempts.len() + 1);
            job.hide_paths();
            jobs.push(job);
            if bytes > PAGE_BYTES {
                return Ok(Page { jobs, cursor: Some(id) });
            }
        }
        Ok(Page { jobs, cursor })
    }
}
