//! Holds each distinct [`Profile`] once, with its group, and the policies of those in use.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::due::GroupId;
use crate::job::Profile;
use crate::policy::Policy;
use crate::rules::Rules;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProfileId(u32);

impl ProfileId {
    pub const FIRST: Self = Self(0);
}

pub struct SharedProfile {
    pub profile: Arc<Profile>,
    pub group: GroupId,
    jobs: u64,
}

/// A million jobs may each have a `retry` of their own. Policies for all would double their memory, and a reload
/// would have to compile every one.
const KEPT_POLICIES: usize = 1024;

type KeptPolicy = (ProfileId, Arc<Policy>);

pub struct Profiles {
    rules: Arc<Rules>,
    /// The policy that was last asked for, of the profiles whose ids leave the same remainder.
    policies: RefCell<Vec<Option<KeptPolicy>>>,
    slots: Slab<SharedProfile>,
    ids: HashMap<Arc<Profile>, ProfileId>,
}

impl Profiles {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self { rules, policies: vec![None; KEPT_POLICIES].into(), slots: Slab::new(), ids: HashMap::default() }
    }

    pub fn policy(&self, id: ProfileId) -> Arc<Policy> {
        let kept = &mut self.policies.borrow_mut()[id.0 as usize % KEPT_POLICIES];
        kept.take_if(|(of, _)| *of != id);
        Arc::clone(&kept.get_or_insert_with(|| (id, self.rules.policy(&self[id].profile))).1)
    }

    /// Counts one more job of `profile`. `group` is asked only for a profile that is new.
    pub fn join(&mut self, profile: &Profile, group: impl FnOnce() -> GroupId) -> ProfileId {
        let id = self.ids.get(profile).copied().unwrap_or_else(|| {
            let profile = Arc::new(profile.clone());
            let shared = SharedProfile { profile: Arc::clone(&profile), group: group(), jobs: 0 };
            let id = ProfileId(self.slots.insert(shared) as u32);
            self.ids.insert(profile, id);
            id
        });
        self.slots[id.0 as usize].jobs += 1;
        id
    }

    /// Counts one job less, and returns whether that was the last.
    pub fn leave(&mut self, id: ProfileId) -> bool {
        let shared = &mut self.slots[id.0 as usize];
        shared.jobs -= 1;
        let last = shared.jobs == 0;
        if last {
            self.policies.get_mut()[id.0 as usize % KEPT_POLICIES] = None;
            self.ids.remove(&self.slots.remove(id.0 as usize).profile);
        }
        last
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.slots.len() + self.ids.len()
    }

    pub fn reload(&mut self, rules: Arc<Rules>) {
        self.rules = rules;
        self.policies.get_mut().fill(None);
    }

    /// The backoffs that jobs name for themselves.
    pub fn own_backoffs(&self) -> BTreeSet<String> {
        self.slots.iter().filter_map(|(_, shared)| shared.profile.own_backoff()).map(str::to_owned).collect()
    }
}

impl std::ops::Index<ProfileId> for Profiles {
    type Output = SharedProfile;

    fn index(&self, id: ProfileId) -> &SharedProfile {
        &self.slots[id.0 as usize]
    }
}
