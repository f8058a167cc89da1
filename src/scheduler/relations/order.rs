//! The line of jobs behind each `order` key.

use std::collections::{BTreeMap, BTreeSet};

use crate::job::{JobId, KeyHash};

#[derive(Default)]
pub struct Order {
    lines: BTreeSet<(KeyHash, JobId)>,
    /// This is the first of its line, unless an earlier job was revived during the attempt.
    running: BTreeMap<KeyHash, JobId>,
}

impl Order {
    fn first(&self, key: KeyHash) -> Option<JobId> {
        self.lines.range((key, JobId::FIRST)..=(key, JobId::LAST)).next().map(|(_, id)| *id)
    }

    /// Returns the job that was first until now.
    pub fn insert(&mut self, key: KeyHash, id: JobId) -> Option<JobId> {
        let displaced = self.first(key).filter(|first| id < *first);
        self.lines.insert((key, id));
        displaced
    }

    /// Returns the job that is first now.
    pub fn remove(&mut self, key: KeyHash, id: JobId) -> Option<JobId> {
        self.lines.remove(&(key, id));
        if self.running.get(&key) == Some(&id) {
            self.running.remove(&key);
        }
        self.first(key)
    }

    pub fn started(&mut self, key: KeyHash, id: JobId) {
        let other = self.running.insert(key, id);
        debug_assert_eq!(other, None, "a key runs one job at a time");
    }

    /// Returns the job that is first.
    pub fn stopped(&mut self, key: KeyHash) -> Option<JobId> {
        self.running.remove(&key);
        self.first(key)
    }

    pub fn ahead_of(&self, key: KeyHash, id: JobId) -> Option<JobId> {
        self.running.get(&key).copied().or_else(|| self.first(key)).filter(|ahead| *ahead != id)
    }
}
