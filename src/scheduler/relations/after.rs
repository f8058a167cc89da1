//! Which unfinished jobs wait for which.

use std::collections::{BTreeMap, BTreeSet};

use super::Affected;
use crate::job::{JobId, Parent};

#[derive(Default)]
pub struct After {
    /// By parent and child: whether any ending will do.
    children: BTreeMap<(JobId, JobId), bool>,
    /// By child and parent.
    parents: BTreeSet<(JobId, JobId)>,
    /// How many parents each child still waits for.
    open: BTreeMap<JobId, usize>,
}

fn all_of(id: JobId) -> std::ops::RangeInclusive<(JobId, JobId)> {
    (id, JobId::FIRST)..=(id, JobId::LAST)
}

impl After {
    /// No parent may be given twice.
    pub fn insert(&mut self, child: JobId, parents: &[Parent]) {
        for parent in parents {
            self.children.insert((parent.id, child), parent.any);
            self.parents.insert((child, parent.id));
            *self.open.entry(child).or_default() += 1;
        }
    }

    pub fn remove(&mut self, id: JobId, succeeded: bool) -> Affected {
        let mut affected = Affected::default();
        if self.open.is_empty() {
            return affected;
        }
        self.open.remove(&id);
        for (_, parent) in self.parents.extract_if(all_of(id), |_| true) {
            self.children.remove(&(parent, id));
        }
        for ((_, child), any) in self.children.extract_if(all_of(id), |_, _| true) {
            if !(succeeded || any) {
                // It stays blocked until it is ended too.
                affected.cannot_run.push(child);
                continue;
            }
            self.parents.remove(&(child, id));
            match self.open.get_mut(&child) {
                Some(open) if *open > 1 => *open -= 1,
                Some(_) => {
                    self.open.remove(&child);
                    affected.freed.push(child);
                }
                None => {}
            }
        }
        affected
    }

    /// The first parent that `child` waits for, and how many there are.
    pub fn awaited_by(&self, child: JobId) -> Option<(JobId, usize)> {
        let open = *self.open.get(&child)?;
        self.parents.range(all_of(child)).next().map(|(_, parent)| (*parent, open))
    }

    pub fn children(&self) -> impl Iterator<Item = JobId> {
        self.open.keys().copied()
    }
}
