//! Reads what an attempt is to do.

use std::collections::BTreeMap;

use super::db::{Db, Result, StoreError};
use super::sql::{AsJson, Sql};
use crate::job::{JobId, JobSpec, Mark};

/// How many operations are kept at hand, and how large each may be.
const KEPT: usize = 1024;
const SMALL: u32 = 16 << 10;

/// On PostgreSQL each read is a round trip. So the newest operations are kept at hand, and the others
/// that a batch starts are read together.
#[derive(Default)]
pub struct AtHand {
    wanted: Vec<JobId>,
    /// Each with its nonce.
    kept: BTreeMap<JobId, (Box<JobSpec>, Option<Mark>)>,
}

impl AtHand {
    /// Drops a copy that the store is about to replace.
    pub(super) fn forget(&mut self, id: JobId) {
        self.kept.remove(&id);
    }
}

impl Db {
    pub(super) fn keep_at_hand(&mut self, id: JobId, spec: Box<JobSpec>, size: usize, nonce: Option<Mark>) {
        if let Sql::Postgres(_) = self.sql
            && size <= SMALL as usize
        {
            self.at_hand.kept.insert(id, (spec, nonce));
            while self.at_hand.kept.len() > KEPT {
                self.at_hand.kept.pop_first();
            }
        }
    }

    /// Tells which jobs the coming batch starts.
    pub(super) fn expect_starts(&mut self, ids: impl Iterator<Item = JobId>) {
        if let Sql::Postgres(_) = self.sql {
            self.at_hand.wanted = ids.filter(|id| !self.at_hand.kept.contains_key(id)).collect();
        }
    }

    /// What an attempt is to do and, for a call, the key that all its attempts carry.
    pub fn operation(&mut self, id: JobId) -> Result<(JobSpec, Option<Mark>)> {
        let AtHand { wanted, kept } = &mut self.at_hand;
        if !kept.contains_key(&id)
            && let Some(at) = wanted.iter().position(|wanted| *wanted == id)
        {
            let ids: Vec<_> = wanted.drain(at..wanted.len().min(at + KEPT)).map(|id| id.to_string()).collect();
            let select = "SELECT id, spec, nonce FROM jobs
                          WHERE id = ANY(string_to_array(?, ',')::bigint[]) AND octet_length(spec) <= ?";
            self.sql.each(select, (ids.join(","), SMALL), |row| {
                row.try_into().map(|(id, AsJson(spec), nonce)| drop(kept.insert(id, (spec, nonce))))
            })?;
        }
        if let Some((spec, nonce)) = kept.remove(&id) {
            return Ok((*spec, nonce));
        }
        let found = self.sql.one("SELECT spec, nonce FROM jobs WHERE id = ?", [id], |row| {
            Ok((row.get::<AsJson<_>>(0)?.0, row.get(1)?))
        })?;
        found.ok_or_else(|| StoreError::Other(format!("job {id} has a timer, but no operation")))
    }
}
