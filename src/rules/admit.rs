//! Decides whether a job is one that these rules can run.

mod effect;

use std::collections::BTreeSet;

use super::{Queue, Rules, Template};
use crate::job::{
    JobSpec, LimitSupport, Links, OnDuplicate, Owner, Profile, Route, SecretNeed, SecretUse, check_secret_name,
};
use crate::problem::{Code, Problem};

/// A job that has passed every check that needs no other job.
#[derive(Debug, Clone)]
pub struct Admitted {
    pub spec: Box<JobSpec>,
    pub profile: Profile,
    pub route: Route,
    pub links: Option<Box<Links>>,
}

impl Admitted {
    pub fn trusted(spec: impl Into<Box<JobSpec>>, owner: Option<Owner>, is_hook: bool) -> Self {
        let spec = spec.into();
        let profile = Profile::of(&spec, owner, is_hook);
        Self { links: Links::of(&spec, &profile), route: Route::of(&spec, profile.own_role()), profile, spec }
    }
}

impl Rules {
    /// Fills in the job's template and checks the result. A script that the job names must have
    /// been loaded into the catalog.
    pub fn admit(&self, mut job: Box<JobSpec>, owner: Option<Owner>) -> Result<Admitted, Problem> {
        job.shell_to_command()?;
        if job.schedule.is_some() {
            return Err(Problem::invalid("schedule", "retryd sets schedule on the jobs that one queues; remove it"));
        }
        if job.edited_from.is_some() {
            return Err(Problem::invalid(
                "edited_from",
                "retryd sets edited_from on the runs that are edited; remove it",
            ));
        }
        let spec = match &job.template {
            Some(name) => Box::new(self.template(name)?.expand(*job)?),
            None => job,
        };
        spec.check()?;
        spec.check_new()?;
        effect::check(&spec)?;
        // A job can run only after earlier ones, and the job that it would replace may be earlier than its parents.
        if spec.on_duplicate == Some(OnDuplicate::Replace) && spec.parents().next().is_some() {
            let message = "a job that replaces another cannot have after or after_any; use order, or remove one";
            return Err(Problem::invalid("on_duplicate", message));
        }
        let job = Admitted::trusted(spec, owner, false);
        self.check_names(&job.spec)?;
        if job.profile.retry.is_some() {
            self.try_policy(&job.profile)
                .and_then(|policy| policy.check_patterns())
                .map_err(|problem| problem.under("retry"))?;
        }
        Ok(job)
    }

    /// Checks a stored job that has been changed, as a new one is checked.
    pub fn admit_changed(&self, mut job: JobSpec, owner: Option<Owner>, is_hook: bool) -> Result<Admitted, Problem> {
        if let Some(key) = job.given().find(|key| is_hook && ["on_failure", "on_success"].contains(key)) {
            return Err(Problem::invalid(key, format!("{key} has no effect, since a hook fires no other")));
        }
        // Its template has been filled in already, and its parents have been accepted.
        let template = job.template.take();
        let schedule = job.schedule.take();
        let after = job.after.take();
        let after_any = job.after_any.take();
        job.edited_from = None;
        let checked = *self.admit(Box::new(job), None)?.spec;
        // A run keeps the change for as long as its schedule is defined as it is now.
        let defined = schedule.as_ref().and_then(|name| self.schedules.get(name)?.job.profile.run_of.as_ref());
        let edited_from = defined.map(|run| run.definition.to_string());
        Ok(Admitted::trusted(JobSpec { template, schedule, edited_from, after, after_any, ..checked }, owner, is_hook))
    }

    /// As [`admit`](Self::admit), but reads the job's script if need be, and so may block.
    pub fn load_and_admit(&self, job: JobSpec) -> Result<Admitted, Problem> {
        if let Some(name) = job.retry.as_ref().and_then(|retry| retry.backoff.as_deref()) {
            self.catalog.load(name).map_err(|problem| problem.under("retry"))?;
        }
        self.admit(Box::new(job), None)
    }

    /// A warning for each schedule and template with a limit that this machine cannot enforce.
    pub fn limit_warnings(&self, support: &LimitSupport) -> Vec<String> {
        let schedules = self.schedules.iter().map(|(name, schedule)| ("schedule", name, &*schedule.job.spec));
        let templates = self.templates.iter().filter(|(name, _)| self.current.template.contains_key(*name));
        let jobs = schedules.chain(templates.map(|(name, template)| ("template", name, &template.job)));
        jobs.filter_map(|(kind, name, job)| {
            let problem = support.check(job.memory, job.cpu, "this machine").err()?;
            Some(format!("{kind} '{name}' cannot run here, since {}", problem.message))
        })
        .collect()
    }

    pub fn check_names(&self, job: &JobSpec) -> Result<(), Problem> {
        if let Some(queue) = job.queue.as_ref().filter(|queue| !self.current.queue.contains_key(*queue)) {
            return Err(self.unknown_queue(queue));
        }
        for SecretNeed { name, purpose } in SecretNeed::all_of(job) {
            match purpose {
                SecretUse::Signing if self.signing.contains(&name) => {}
                SecretUse::Signing => check_secret_name("sign", &name).map_err(|problem| problem.under("http"))?,
                SecretUse::Header => check_secret_name("headers", &name).map_err(|problem| problem.under("http"))?,
                SecretUse::Variable => check_secret_name("env", &name)?,
            }
        }
        if job.node.is_some() && !self.is_cluster {
            return Err(Problem::invalid("node", "node has no effect without store.postgres; remove it"));
        }
        self.check_policy_and_hooks(job.policy.as_deref(), [&job.on_failure, &job.on_success])
    }

    fn check_policy_and_hooks(&self, policy: Option<&str>, hooks: [&Option<String>; 2]) -> Result<(), Problem> {
        policy.map(|name| self.named_policy(name)).transpose()?;
        for (key, hook) in ["on_failure", "on_success"].into_iter().zip(hooks) {
            let checked = hook.as_deref().map_or(Ok(()), |name| self.template(name)?.check_hook());
            checked.map_err(|problem| Problem { path: vec![key.to_owned()], ..problem })?;
        }
        Ok(())
    }

    pub(super) fn check_queue(&self, queue: &Queue) -> Result<(), Problem> {
        queue.check()?;
        if queue.nodes.is_some() && !self.is_cluster {
            return Err(Problem::invalid("nodes", "nodes has no effect without store.postgres; remove it"));
        }
        self.check_policy_and_hooks(queue.policy.as_deref(), [&queue.on_failure, &queue.on_success])
    }

    pub(super) fn check_template(&self, template: &Template) -> Result<(), Problem> {
        if let Some(name) = template.allowed_roles.iter().find(|name| !self.roles.contains_key(name.as_str())) {
            let known = self.roles.keys().map(|name| &**name);
            return Err(Problem {
                path: vec!["allow".to_owned()],
                ..Problem::unknown(Code::Invalid, "role", name, known)
            });
        }
        self.load_and_admit(template.sample()?).map(drop)
    }

    /// Checks a name from someone who is no admin as a param is checked, since it becomes a param of the job's hooks.
    pub(super) fn check_name_for_hooks(&self, name: &str, job: &JobSpec) -> Result<(), Problem> {
        let profile = Profile::of(job, None, false);
        let mut hooks = [self.hook(&profile), self.success_hook(&profile)].into_iter().flatten();
        let cause = match hooks.find_map(|hook| hook.unmatched_pattern("name", name)) {
            _ if name.starts_with('-') => "cannot start with '-'".to_owned(),
            Some(pattern) => format!("must match the whole of {pattern}"),
            None => return Ok(()),
        };
        Err(Problem::invalid("name", format!("name {cause}")))
    }

    /// A warning for each queue that a role names and that does not exist.
    pub fn role_warnings(&self) -> impl Iterator<Item = String> {
        self.roles.values().flat_map(|role| {
            let named = [&role.submit, &role.work, &role.read].into_iter().flat_map(|queues| queues.exact());
            let missing = BTreeSet::from_iter(named.filter(|queue| !self.current.queue.contains_key(*queue)));
            missing.into_iter().map(|queue| {
                format!("role '{}' names queue '{queue}', which the config lacks; add [queue.{queue}]", role.name)
            })
        })
    }
}
