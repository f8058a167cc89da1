//! What can happen to a final job: it is retried, removed, or outlives its retention.

use std::collections::BTreeSet;

use super::db::{Db, Result};
use super::sql::AsJson;
use super::tally::End;
use crate::config::Retention;
use crate::job::{JobId, JobSpec, Links, Parent, Profile, State};
use crate::scheduler::Revival;
use crate::time::{Span, Timestamp};

/// The most jobs that one round of retention removes.
const ROUND: usize = 256;

impl Db {
    /// Those of `ids` that are final, and every job that failed only for running after one of them.
    /// They come in the order of their ids, and so parents first. The search ends at a job that a
    /// parent keeps from coming back, or a dead chain would be walked again for each of its pages.
    pub fn revivals(&self, ids: &[JobId]) -> Result<Vec<Revival>> {
        let (mut wanted, mut found): (BTreeSet<JobId>, _) = (ids.iter().copied().collect(), Vec::new());
        let mut coming_back = BTreeSet::new();
        while let Some(id) = wanted.pop_first() {
            let select =
                "SELECT attempts, owner, hook_of IS NOT NULL, spec, state FROM ends JOIN jobs USING (id) WHERE id = ?";
            let row: Option<(_, _, _, AsJson<JobSpec>, _)> = self.sql.one(select, [id], |row| row.try_into())?;
            let Some((attempts, owner, is_hook, AsJson(spec), state)) = row else { continue };
            let profile = Profile::of(&spec, owner, is_hook);
            let (links, priority) = (Links::of(&spec, &profile), spec.priority.unwrap_or_default());
            let parents = self.parents(id)?;
            let leads_on = self.has_edges && self.may_all_succeed(&parents, &coming_back)?;
            found.push(Revival { id, profile, links, priority, attempts, state, parents });
            if leads_on {
                coming_back.insert(id);
                let children = "SELECT child FROM edges JOIN ends ON child = id WHERE parent = ? AND cause = 'after'";
                wanted.extend(self.sql.all(children, [id], |row| row.get::<JobId>(0))?);
            }
        }
        Ok(found)
    }

    /// Whether each parent that has to succeed is unfinished, or about to be.
    fn may_all_succeed(&self, parents: &[Parent], coming_back: &BTreeSet<JobId>) -> Result<bool> {
        for parent in parents.iter().filter(|parent| !parent.any && !coming_back.contains(&parent.id)) {
            if self.sql.one("SELECT 1 FROM timers WHERE id = ?", [parent.id], |_| Ok(()))?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(super) fn parents(&self, child: JobId) -> Result<Vec<Parent>> {
        let select = "SELECT parent, any_end FROM edges WHERE child = ? ORDER BY parent";
        self.sql.all(select, [child], |row| Ok(Parent { id: row.get(0)?, any: row.get(1)? }))
    }

    /// Says whether the job was final.
    pub(super) fn forget_end(&mut self, id: JobId) -> Result<bool> {
        let select = "SELECT queue, target, cause, attempts, at FROM ends JOIN jobs USING (id) WHERE id = ?";
        let row: Option<(String, Option<String>, _, _, _)> = self.sql.one(select, [id], |row| row.try_into())?;
        let Some((queue, target, cause, attempts, at)) = row else { return Ok(false) };
        self.sql.run("DELETE FROM ends WHERE id = ?", [id])?;
        self.tally(&End { id, queue: &queue, target: target.as_deref(), cause, attempts, at }, -1)?;
        Ok(true)
    }

    /// Removes those of `ids` that are final, and counts them.
    pub fn remove(&mut self, ids: &[JobId]) -> Result<u64> {
        if !ids.is_empty() {
            self.set_meta("last_id", &self.sql.last_id()?)?;
        }
        let mut count = 0;
        for id in ids.iter().copied() {
            if self.forget_end(id)? {
                self.drop_outputs(id, 0..=u32::MAX)?;
                self.sql.run("DELETE FROM attempts WHERE id = ?", [id])?;
                self.sql.run("DELETE FROM jobs WHERE id = ?", [id])?;
                // Its children keep their edges: they must never run as if it had succeeded.
                self.sql.run("DELETE FROM edges WHERE child = ?", [id])?;
                count += 1;
            }
        }
        Ok(count)
    }

    /// Removes some jobs that have outlived their retention, and says when more will have.
    pub fn prune(&mut self, retention: Retention, now: Timestamp) -> Result<Option<Timestamp>> {
        let failed_kept_from = now - retention.failed.unwrap_or(Span::FOREVER);
        // A job stays for as long as one that failed for it does, so that both can be retried.
        let select = "SELECT id FROM ends AS old WHERE state = ?1 AND at <= ?2 AND NOT EXISTS (
                          SELECT 1 FROM edges JOIN ends ON child = ends.id
                          WHERE parent = old.id AND ends.state IN ('failed', 'expired') AND ends.at > ?3)
                      ORDER BY at LIMIT ?4";
        let (mut ids, mut next) = (Vec::new(), None::<Timestamp>);
        for state in State::FINAL {
            let Some(keep) = retention.of(*state) else { continue };
            ids.extend(self.sql.all(
                select,
                (state, now - keep, failed_kept_from, (ROUND - ids.len()) as u32),
                |row| row.get::<JobId>(0),
            )?);
            let oldest = self.sql.one(
                "SELECT at FROM ends WHERE state = ? AND at > ? ORDER BY at LIMIT 1",
                (state, now - keep),
                |row| row.get::<Timestamp>(0),
            )?;
            next = next.into_iter().chain(oldest.map(|at| at + keep)).min();
        }
        self.remove(&ids)?;
        Ok(if ids.len() == ROUND { Some(now) } else { next })
    }
}
