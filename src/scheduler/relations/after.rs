//! Which unfinished jobs wait for which.
//!
//! A job can have a million dependents, so its end only notes that they are to be dealt with. They stay blocked
//! until [`After::next_step`] comes to them. The store needs no record of that work: it drops the edges that an end has
//! met, so a stored edge to a job that has ended means that the dependent has yet to fail.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, btree_set};

use crate::job::{JobId, Parent};
use crate::scheduler::table::Table;

#[derive(Default)]
pub struct After {
    /// The dependents, by their parent and whether any ending of it will do. No set is empty.
    children: BTreeMap<(JobId, bool), BTreeSet<JobId>>,
    /// By child and parent: whether any ending will do.
    parents: BTreeMap<(JobId, JobId), bool>,
    /// How many parents each child still waits for.
    open: BTreeMap<JobId, usize>,
    /// The latest goes first, so that a job with few dependents does not wait for one with many.
    backlog: Vec<Work>,
}

enum Work {
    /// This parent has ended as these dependents need. They stay released even if it is retried.
    Release(JobId, btree_set::IntoIter<JobId>),
    /// This parent has not succeeded, so the dependents that need it to must fail.
    Fail(JobId),
    /// The last daemon stopped before it had come to these jobs, which wait for nothing more.
    Resume(Vec<JobId>),
}

/// What the end of a parent means for one of its dependents.
pub enum Step {
    /// It has one parent less to wait for, or has ended meanwhile.
    Nothing,
    Freed(JobId),
    /// It must be ended before the next step is asked for.
    CannotRun {
        child: JobId,
        parent: JobId,
    },
}

impl After {
    /// No parent may be given twice.
    pub fn insert(&mut self, child: JobId, parents: &[Parent]) {
        for parent in parents {
            self.children.entry((parent.id, parent.any)).or_default().insert(child);
            self.parents.insert((child, parent.id), parent.any);
        }
        if !parents.is_empty() {
            self.open.insert(child, parents.len());
        }
    }

    pub fn remove(&mut self, id: JobId, succeeded: bool) {
        if self.open.is_empty() {
            return;
        }
        self.open.remove(&id);
        for ((_, parent), any) in self.parents.extract_if((id, JobId::FIRST)..=(id, JobId::LAST), |_, _| true) {
            if let Entry::Occupied(mut siblings) = self.children.entry((parent, any)) {
                siblings.get_mut().remove(&id);
                if siblings.get().is_empty() {
                    siblings.remove();
                }
            }
        }
        self.note_end(id, succeeded);
    }

    /// Queues the work for the dependents of a job that has ended.
    pub fn note_end(&mut self, parent: JobId, succeeded: bool) {
        for any in [false, true] {
            if succeeded || any {
                if let Some(children) = self.children.remove(&(parent, any)) {
                    self.backlog.push(Work::Release(parent, children.into_iter()));
                }
            } else if self.children.contains_key(&(parent, any)) {
                self.backlog.push(Work::Fail(parent));
            }
        }
    }

    /// Notes a restored job whose parents have all ended, but which has yet to get its timer.
    pub fn restore_freed(&mut self, id: JobId) {
        match self.backlog.last_mut() {
            Some(Work::Resume(ids)) => ids.push(id),
            _ => self.backlog.push(Work::Resume(vec![id])),
        }
    }

    /// Finds the work that the last daemon left, once all jobs are restored.
    pub fn resume(&mut self, unfinished: &Table) {
        if let Some(Work::Resume(ids)) = self.backlog.last_mut() {
            ids.reverse();
        }
        let parents = self.children.keys().map(|(parent, _)| *parent);
        let ended: BTreeSet<_> = parents.filter(|parent| unfinished.get(*parent).is_none()).collect();
        for parent in ended {
            self.note_end(parent, false);
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Deals with one more dependent of a job that has ended.
    pub fn next_step(&mut self, unfinished: &Table) -> Option<Step> {
        loop {
            match self.backlog.last_mut()? {
                Work::Release(parent, children) => {
                    if let Some(child) = children.next() {
                        let parent = *parent;
                        return Some(self.release(child, parent));
                    }
                }
                // If the parent has been retried, the dependents that are left wait for it again.
                Work::Fail(parent) if unfinished.get(*parent).is_some() => {}
                Work::Fail(parent) => {
                    if let Some(child) = self.children.get(&(*parent, false)).and_then(BTreeSet::first) {
                        return Some(Step::CannotRun { child: *child, parent: *parent });
                    }
                }
                Work::Resume(ids) => {
                    if let Some(id) = ids.pop() {
                        return Some(Step::Freed(id));
                    }
                }
            }
            self.backlog.pop();
        }
    }

    fn release(&mut self, child: JobId, parent: JobId) -> Step {
        let was_waiting = self.parents.remove(&(child, parent)).is_some();
        match self.open.get_mut(&child).filter(|_| was_waiting) {
            Some(1) => {
                self.open.remove(&child);
                Step::Freed(child)
            }
            Some(open) => {
                *open -= 1;
                Step::Nothing
            }
            None => Step::Nothing,
        }
    }

    /// How many pairs there are of a job and a parent that it waits for.
    pub fn edges(&self) -> usize {
        self.parents.len()
    }

    /// The first parent that `child` waits for, and how many there are.
    pub fn awaited_by(&self, child: JobId) -> Option<(JobId, usize)> {
        let open = *self.open.get(&child)?;
        self.parents.range((child, JobId::FIRST)..).next().map(|((_, parent), _)| (*parent, open))
    }

    pub fn children(&self) -> impl Iterator<Item = JobId> {
        self.open.keys().copied()
    }
}
