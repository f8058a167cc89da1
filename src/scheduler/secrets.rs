//! Sets aside the due jobs that lack a secret, so that they take no turn and hold up no others.
//!
//! A job is checked only when its turn has come. So a secret that goes missing costs nothing for the jobs that are
//! not due, and jobs with different secrets still share one lane.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::jobs::Jobs;
use super::profiles::{ProfileId, SharedProfile};
use crate::job::{Holder, JobId, NodeId, Profile, SecretNeed, SecretState, SecretStates, WaitsFor};
use crate::rules::Rules;

/// How many jobs of one profile go back in line at a time. If few nodes have their secret, most are set aside again.
const RELEASED_OF_PROFILE: usize = 64;
/// The same for all profiles together, which keeps each call short.
const RELEASED: usize = 1024;

const NOT_SET: &str = "it is not set; store it with `retryd secret set`, or name its file in the config";

/// The secrets that one machine has a file for.
struct Machine {
    node_name: Option<String>,
    files: Arc<SecretStates>,
}

struct SetAside {
    profile: Arc<Profile>,
    jobs: BTreeSet<JobId>,
}

/// What is known of the secrets, which is never their values.
#[derive(Default)]
pub struct Secrets {
    stored: SecretStates,
    /// Under `None` is the one machine that is in no cluster.
    machines: BTreeMap<Option<NodeId>, Machine>,
    set_aside: BTreeMap<ProfileId, SetAside>,
    /// Each secret that a profile in `set_aside` needs, so that setting one looks only at its own.
    needed_by: BTreeSet<(String, ProfileId)>,
    /// The profiles in `set_aside` whose secrets some machine may have.
    to_check: BTreeSet<ProfileId>,
}

impl Secrets {
    /// With no state, the secret has been deleted.
    pub fn set_stored(&mut self, name: &str, state: Option<SecretState>) {
        match state {
            Some(state) => self.stored.insert(name.to_owned(), state),
            None => self.stored.remove(name),
        };
        let from = self.needed_by.range((name.to_owned(), ProfileId::FIRST)..);
        self.to_check.extend(from.take_while(|(needed, _)| needed == name).map(|(_, profile)| profile));
    }

    /// With no files, the machine takes no attempts for now.
    pub fn set_files(&mut self, node: Option<NodeId>, node_name: Option<&str>, files: Option<&Arc<SecretStates>>) {
        if self.machines.get(&node).map(|machine| &machine.files) == files {
            return;
        }
        let machine = files.map(|files| Machine { node_name: node_name.map(str::to_owned), files: Arc::clone(files) });
        match machine {
            Some(machine) => self.machines.insert(node, machine),
            None => self.machines.remove(&node),
        };
        self.to_check.extend(self.set_aside.keys());
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.machines.values().any(|machine| machine.files.contains_key(name))
    }

    /// Each file's secret, with the name of its node in a cluster.
    pub fn files(&self) -> impl Iterator<Item = (Option<&str>, &String, &SecretState)> {
        self.machines
            .values()
            .flat_map(|machine| machine.files.iter().map(|(name, state)| (machine.node_name.as_deref(), name, state)))
    }

    /// The first of the secrets that the machine cannot use, and why.
    fn lack<'a>(&'a self, machine: &'a Machine, needs: &'a [SecretNeed]) -> Option<(&'a str, &'a str)> {
        needs.iter().find_map(|need| {
            let state = machine.files.get(&need.name).or_else(|| self.stored.get(&need.name));
            let cause = state.map_or(Some(NOT_SET), |state| state.fault(need.purpose))?;
            Some((need.name.as_str(), cause))
        })
    }

    fn has_all(&self, node: Option<NodeId>, needs: &[SecretNeed]) -> bool {
        needs.is_empty() || self.machines.get(&node).is_some_and(|machine| self.lack(machine, needs).is_none())
    }

    fn are_anywhere(&self, needs: &[SecretNeed]) -> bool {
        self.machines.values().any(|machine| self.lack(machine, needs).is_none())
    }

    fn insert(&mut self, profile_id: ProfileId, profile: &Arc<Profile>, id: JobId) {
        let set_aside = self.set_aside.entry(profile_id).or_insert_with(|| {
            self.needed_by.extend(profile.secrets.iter().map(|need| (need.name.clone(), profile_id)));
            SetAside { profile: Arc::clone(profile), jobs: BTreeSet::new() }
        });
        set_aside.jobs.insert(id);
    }

    /// Forgets a job, if it is set aside.
    pub fn remove(&mut self, profile: ProfileId, id: JobId) {
        if self.set_aside.get_mut(&profile).is_some_and(|it| it.jobs.remove(&id) && it.jobs.is_empty()) {
            for need in self.set_aside.remove(&profile).iter().flat_map(|it| &it.profile.secrets) {
                self.needed_by.remove(&(need.name.clone(), profile));
            }
            self.to_check.remove(&profile);
        }
    }
}

impl Jobs {
    /// In a cluster, the node that should run the next attempt of such a job.
    pub fn node_for(&self, shared: &SharedProfile) -> Option<Holder> {
        self.due.parties.node_for(shared.group, |node| self.secrets.has_all(Some(node), &shared.profile.secrets))
    }

    /// Whether a machine has the secrets. In a cluster it must have a free worker too, since the one that has may not.
    fn can_use_secrets(&self, profile: ProfileId) -> bool {
        let shared = &self.profiles[profile];
        self.secrets.has_all(None, &shared.profile.secrets) || self.node_for(shared).is_some()
    }

    /// Sets aside a job whose turn has come, if it lacks a secret. Returns whether it did.
    pub fn set_aside_for_secret(&mut self, id: JobId) -> bool {
        let profile = self.table[id].profile;
        if self.can_use_secrets(profile) {
            return false;
        }
        self.secrets.insert(profile, &self.profiles[profile].profile, id);
        if self.secrets.are_anywhere(&self.profiles[profile].profile.secrets) {
            self.secrets.to_check.insert(profile);
        }
        true
    }

    /// Puts some of the jobs whose secrets can now be used back in line. Returns whether more may follow at once.
    pub fn release_for_secrets(&mut self) -> bool {
        let mut released = 0;
        let mut next = self.secrets.to_check.first().copied();
        while let Some(profile) = next.filter(|_| released < RELEASED) {
            next = self.secrets.to_check.range(profile..).nth(1).copied();
            if self.can_use_secrets(profile) {
                let jobs = self.secrets.set_aside.get(&profile).into_iter().flat_map(|it| &it.jobs);
                let ids: Vec<_> = jobs.copied().take(RELEASED_OF_PROFILE).collect();
                released += ids.len();
                for id in ids {
                    self.secrets.remove(profile, id);
                    self.hold(id);
                }
            } else if !self.secrets.are_anywhere(&self.profiles[profile].profile.secrets) {
                self.secrets.to_check.remove(&profile);
            }
        }
        released > 0 && !self.secrets.to_check.is_empty()
    }

    /// The secret that a due job waits for, if it waits for one.
    pub fn missing_secret(&self, id: JobId) -> Option<(WaitsFor, String)> {
        let profile = self.table[id].profile;
        let needs = &self.profiles[profile].profile.secrets;
        let is_set_aside = self.secrets.set_aside.get(&profile).is_some_and(|it| it.jobs.contains(&id));
        let is_anywhere = self.secrets.are_anywhere(needs);
        if is_anywhere && !is_set_aside {
            return None;
        }
        self.secrets.machines.values().find_map(|machine| {
            let (name, cause) = self.secrets.lack(machine, needs)?;
            let node = machine.node_name.as_ref().filter(|_| is_anywhere || cause != NOT_SET);
            let place = node.map(|node| format!(" on node '{node}'")).unwrap_or_default();
            Some((WaitsFor::Secret, format!("secret '{name}' cannot be used{place}: {cause}")))
        })
    }

    /// Notes the secrets of a running job whose stored profile is from a version that listed none.
    pub fn note_secrets(&mut self, id: JobId, secrets: Vec<SecretNeed>, rules: &Rules) {
        let old = self.table[id].profile;
        if self.profiles[old].profile.secrets != secrets {
            let profile = Profile { secrets, ..Profile::clone(&self.profiles[old].profile) };
            self.table[id].profile = self.join_profile(&profile, rules);
            self.leave_profile(old);
        }
    }
}
