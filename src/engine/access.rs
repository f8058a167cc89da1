//! Who asks, and what they may do. Whoever may submit a command can run code as the daemon's user.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::job::{DEFAULT, Job, JobPatch, JobSpec, KeyHash, Owner, Profile, Scope};
use crate::problem::{Code, Problem};
use crate::protocol::Request;
use crate::rules::{Peer, Role, Rules};
use crate::text::shorten;

/// All that someone who is no admin can give beside a template.
const TEMPLATE_KEYS: [&str; 7] = ["template", "params", "name", "meta", "delay", "at", "unique"];

/// With no right at all, a principal can submit the templates that allow it, and read and cancel its own jobs.
#[derive(Debug, Clone, Copy)]
pub enum Right {
    /// To retry, remove and update its own jobs, follow their events, and send requests of the full size.
    /// Every role has it.
    ManageOwn,
    /// To lease and finish the tasks of some queue.
    Work,
    /// To see the status of some queue.
    ReadSome,
    /// To see every job, and all of the daemon's status and events.
    ReadAll,
    /// To do anything, and to use the part of each limit that is kept back from others.
    Admin,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Principal {
    /// With none, it has come with a token.
    pub user: Option<Peer>,
    is_admin: bool,
    /// In the order of their names. An admin has none.
    roles: Vec<Arc<Role>>,
}

fn forbidden(message: String) -> Problem {
    Problem::new(Code::Forbidden, message)
}

fn right_for(request: &Request) -> Option<Right> {
    use Request::*;
    match request {
        Show(show) if show.reveals() => Some(Right::Admin),
        Submit(_) | Show(_) | Wait(_) | List(_) | Count(_) | Logs(_) | Follow(_) | Cancel(_) => None,
        Retry(_) | Remove(_) | Update(_) | Tries(_) | Events(_) => Some(Right::ManageOwn),
        Lease(_) | Heartbeat(_) | Finish(_) | FinishAll(_) | Release(_) => Some(Right::Work),
        Status(_) => Some(Right::ReadSome),
        Failures(_) | Policies(_) | Schedules(_) | Metrics(_) => Some(Right::ReadAll),
        PutQueue(_) | DeleteQueue(_) | PutSchedule(_) | DeleteSchedule(_) | CheckConfig(_) | RunSchedule(_)
        | SkipSchedule(_) | PauseSchedule(_) | ResumeSchedule(_) | Pause(_) | Resume(_) | Probe(_) | Forget(_)
        | Reload(_) | Compact(_) | Backup(_) | Export(_) | Import(_) | Secrets(_) | PutSecret(_) | DeleteSecret(_) => {
            Some(Right::Admin)
        }
    }
}

/// Names it in a refusal.
impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.roles.iter().map(|role| format!("'{}'", role.name)).collect();
        match (&self.user, &names[..]) {
            (Some(user), []) => write!(f, "user {}", user.uid),
            _ => write!(f, "role {}", names.join(" or ")),
        }
    }
}

impl Principal {
    fn new(user: Option<Peer>, is_admin: bool, roles: Vec<Arc<Role>>) -> Self {
        let is_admin = is_admin || roles.iter().any(|role| role.is_admin);
        Self { user, is_admin, roles: if is_admin { Vec::new() } else { roles } }
    }

    pub fn admin(user: Peer) -> Self {
        Self::new(Some(user), true, Vec::new())
    }

    /// A user who is neither root nor the daemon's own.
    pub fn of_user(user: Peer, config: &Config) -> Self {
        let is_admin = config.access.admins.include(&user);
        let roles = config.access.roles_of_user(&user);
        Self::new(Some(user), is_admin, roles)
    }

    pub fn of_token(token: &[u8], config: &Config) -> Option<Self> {
        let roles = config.access.roles_of_token(token);
        (!roles.is_empty()).then(|| Self::new(None, false, roles))
    }

    pub fn may(&self, right: Right) -> bool {
        let grants = |role: &Arc<Role>| match right {
            Right::ManageOwn => true,
            Right::Work => !role.work.is_empty(),
            Right::ReadSome => !role.read.is_empty(),
            Right::ReadAll => role.read.include_all(),
            Right::Admin => false,
        };
        self.is_admin || self.roles.iter().any(grants)
    }

    pub fn check(&self, request: &Request) -> Result<(), Problem> {
        let Some(right) = right_for(request).filter(|right| !self.may(*right)) else { return Ok(()) };
        let what = if matches!(request, Request::Show(_)) { "reveal" } else { request.name() };
        Err(forbidden(match right {
            _ if self.roles.is_empty() => {
                format!("{self} may not '{what}': they have no role, and are not in access.admins")
            }
            Right::Work => format!("{self} may not '{what}', since it has no queue under work"),
            Right::ReadSome => format!("{self} may not '{what}', since it has no queue under read"),
            Right::ReadAll => format!("{self} may not '{what}', which needs read = [\"*\"]"),
            _ => format!("{self} may not '{what}', which is for admins"),
        }))
    }

    /// The owners that it can submit as: its roles, and then its user.
    fn owners(&self) -> impl Iterator<Item = Owner> {
        self.roles.iter().map(|role| role.as_owner()).chain(self.user.iter().map(|user| Owner::User(user.uid)))
    }

    /// Whom it counts as for the limit on connections, and for the tokens of its submits.
    pub fn account(&self) -> Owner {
        self.owners().next().unwrap_or(Owner::User(0))
    }

    /// The same, unless it is an admin, who has no limits of their own.
    pub fn limited_account(&self) -> Option<Owner> {
        (!self.is_admin).then(|| self.account())
    }

    /// The key under which a submit's token is remembered.
    pub(super) fn token_key(&self, token: &str) -> KeyHash {
        KeyHash::of(&[&self.account().key_scope(), token.as_bytes()])
    }

    pub(super) fn owns(&self, owner: Option<&Owner>) -> bool {
        self.is_admin || owner.is_some_and(|owner| self.owners().any(|own| own == *owner))
    }

    pub(super) fn reads(&self, queue: &str) -> bool {
        self.is_admin || self.roles.iter().any(|role| role.read.include(queue))
    }

    pub(super) fn works(&self, queue: &str) -> bool {
        self.is_admin || self.roles.iter().any(|role| role.work.include(queue))
    }

    pub(super) fn check_work(&self, queue: &str) -> Result<(), Problem> {
        if self.works(queue) {
            return Ok(());
        }
        Err(forbidden(format!("{self} may not work on queue '{}'", shorten(queue, 64))))
    }

    pub(super) fn sees(&self, profile: &Profile) -> bool {
        self.owns(profile.owner.as_ref()) || self.reads(&profile.queue)
    }

    pub(super) fn sees_job(&self, job: &Job) -> bool {
        self.owns(job.owned_by().as_ref()) || self.reads(&job.queue)
    }

    /// Whether it is shown what the job runs. What comes from the config can hold the config's secrets.
    pub(super) fn sees_operation(&self, job: &Job) -> bool {
        self.is_admin || (job.template.is_none() && job.schedule.is_none() && !self.roles.is_empty())
    }

    /// The jobs that it may change.
    pub(super) fn own_jobs(&self) -> Scope {
        if self.is_admin {
            Scope::All
        } else {
            Scope::Only { owners: self.owners().collect(), queues: BTreeSet::new() }
        }
    }

    /// The jobs that it may read.
    pub(super) fn visible_jobs(&self, rules: &Rules) -> Scope {
        if self.may(Right::ReadAll) {
            return Scope::All;
        }
        let mut queues = BTreeSet::new();
        if self.may(Right::ReadSome) {
            queues.extend(self.roles.iter().flat_map(|role| role.read.exact()).map(str::to_owned));
            queues.extend(rules.known().queue.keys().filter(|queue| self.reads(queue)).cloned());
        }
        Scope::Only { owners: self.owners().collect(), queues }
    }

    /// Whether it may submit the job, and as whom.
    pub(super) fn check_job(&self, job: &JobSpec, rules: &Rules) -> Result<Option<Owner>, Problem> {
        if self.is_admin {
            return Ok(None);
        }
        if let Some(name) = &job.template {
            return self.check_template(name, job, rules).map(Some);
        }
        // One role has to allow the whole job, so that no role's secret goes to another's address.
        let mut refusal = None;
        for role in &self.roles {
            match role.check_job(job, rules) {
                Ok(()) => return Ok(Some(role.as_owner())),
                // A role that has the queue says best what is wrong.
                Err(problem) if refusal.is_none() || role.submit.include(job.queue.as_deref().unwrap_or(DEFAULT)) => {
                    refusal = Some(problem);
                }
                Err(_) => {}
            }
        }
        let only = "and so may submit only the templates that allow them";
        Err(refusal.unwrap_or_else(|| forbidden(format!("{self} has no role and is not in access.admins, {only}"))))
    }

    fn check_template(&self, name: &str, job: &JobSpec, rules: &Rules) -> Result<Owner, Problem> {
        // The answer is the same whether or not the template exists, so that nobody can list them.
        let not_allowed = || forbidden(format!("no template '{}' allows {self}", shorten(name, 64)));
        let template = rules.template(name).map_err(|_| not_allowed())?;
        let role = self.roles.iter().find(|role| template.allowed_roles.iter().any(|name| **name == *role.name));
        let user = self.user.as_ref().filter(|user| template.allowed_users.include(user));
        let owner = role.map(|role| role.as_owner()).or(user.map(|user| Owner::User(user.uid)));
        let owner = owner.ok_or_else(not_allowed)?;
        match job.given().find(|key| !TEMPLATE_KEYS.contains(key) || (*key == "unique" && template.has_unique())) {
            Some("unique") => Err(forbidden(format!("template '{name}' sets unique itself")).under("unique")),
            Some(key) => {
                let others = "others may give params, name, meta, delay, at and unique";
                Err(forbidden(format!("only admins may give {key} beside a template; {others}")).under(key))
            }
            None => job.name.as_ref().map_or(Ok(()), |label| template.check_name(label, rules)).map(|()| owner),
        }
    }

    /// Refuses a patch that no job of its own could take. `values` are those that the patch sets.
    pub(super) fn check_patch(&self, patch: &JobPatch, values: &JobSpec) -> Result<(), Problem> {
        let has_queue = |role: &&Arc<Role>| values.queue.as_ref().is_none_or(|queue| role.submit.include(queue));
        let Some(role) = self.roles.iter().find(has_queue).or(self.roles.first()) else { return Ok(()) };
        role.check_fields(patch.keys())?;
        values.queue.as_ref().map_or(Ok(()), |queue| role.check_queue(queue))?;
        role.check_backoff(values)
    }

    /// The role of its own that has submitted the job, unless the job is of a template.
    fn role_of(&self, job: &Profile) -> Result<&Role, Problem> {
        let role = self.roles.iter().find(|role| job.own_role() == Some(&role.name));
        let why = "only admins may change or retry a job of a template; submit it again";
        role.map(|role| &**role).ok_or_else(|| forbidden(why.to_owned()))
    }

    /// Whether it may give a job of its own this definition, which is so if the same role could submit that.
    pub(super) fn check_update(&self, job: &Profile, changed: &JobSpec, rules: &Rules) -> Result<(), Problem> {
        if self.is_admin { Ok(()) } else { self.role_of(job)?.check_job(changed, rules) }
    }

    /// Whether it may have a job run again. What a call may use is checked at each attempt.
    pub(super) fn check_retry(&self, job: &Profile) -> Result<(), Problem> {
        if self.is_admin { Ok(()) } else { self.role_of(job)?.check_queue(&job.queue) }
    }
}
