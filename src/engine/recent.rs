//! What has happened to jobs since an exclusive operation asked the store about them.

use foldhash::{HashMap, HashSet};

use crate::job::{JobId, State};
use crate::outcome::Outcome;
use crate::scheduler::{Change, FinalStates};

#[derive(Default)]
pub struct Recent {
    pub ended: FinalStates,
    /// The owner of each of those.
    pub owners: HashMap<JobId, Option<u32>>,
    /// The last outcome of each job that has had an attempt.
    pub tried: HashMap<JobId, Outcome>,
    /// The runs that have taken another definition.
    pub redefined: HashSet<JobId>,
}

impl Recent {
    pub fn observe(&mut self, change: &Change) {
        match change {
            Change::Finished(ending) => {
                self.ended.insert(ending.id, State::from(ending.cause));
                self.owners.insert(ending.id, ending.profile.owner);
            }
            Change::Tried(tried) => self.tried.extend(tried.attempt.outcome.clone().map(|it| (tried.id, it))),
            Change::Redefined { id, .. } => _ = self.redefined.insert(*id),
            _ => {}
        }
    }
}
