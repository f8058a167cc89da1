//! The operations of the newest jobs, so that an attempt that closely follows its submit reads nothing.

use std::collections::VecDeque;

use crate::job::JobId;
use crate::store::rows::Operation;

/// How much is kept from one commit to the next.
const JOBS: usize = 1024;
const BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct RecentOperations {
    /// In the order of their ids, each with the size of its spec.
    all: VecDeque<(JobId, Option<Operation>, usize)>,
    bytes: usize,
}

impl RecentOperations {
    pub fn push(&mut self, id: JobId, operation: Operation, bytes: usize) {
        if self.all.back().is_none_or(|(last, ..)| *last < id) {
            self.bytes += bytes;
            self.all.push_back((id, Some(operation), bytes));
        }
    }

    pub fn take(&mut self, id: JobId) -> Option<Operation> {
        let at = self.all.binary_search_by_key(&id, |(id, ..)| *id).ok()?;
        self.all[at].1.take()
    }

    pub fn trim(&mut self) {
        while (self.all.len() > JOBS || self.bytes > BYTES)
            && let Some((.., bytes)) = self.all.pop_front()
        {
            self.bytes -= bytes;
        }
    }
}
