//! The checked settings that jobs run under: policies, queues, targets, templates and schedules.

mod added;
mod addresses;
mod admit;
mod env;
mod limits;
mod queue;
mod role;
mod schedule;
mod target;
mod template;
mod users;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::backoff::Catalog;
use crate::job::{DEFAULT, Hook, JobSpec, Kind, Profile};
use crate::policy::{Policy, PolicySpec};
use crate::problem::{Code, Problem};
use crate::text::shorten;
use crate::time::Span;

pub use added::{Added, Definition};
pub use addresses::Addresses;
pub use admit::Admitted;
pub use env::SharedEnv;
pub use limits::{Limits, Rate};
pub use queue::{Nodes, Queue};
pub use role::{Patterns, Role};
pub use schedule::{Missed, Overlap, Schedule};
pub use target::{Target, TargetSpec};
pub use template::{Failed, Template};
pub use users::{Peer, Users, group_id};

const HTTP_TIMEOUT: Span = Span::from_secs(30);
const HTTP_WORKERS: u32 = 4096;
/// This bounds the processes when thousands of jobs with hooks fail at once, or runs pile up.
const RESERVED_WORKERS: u32 = 64;

/// A section that mixes job fields with keys of its own.
pub type Table = serde_json::Map<String, serde_json::Value>;

/// A map whose copies share their entries. A request that changes one queue makes a copy of the rules.
pub type SharedMap<T> = rpds::RedBlackTreeMapSync<String, T>;

/// The sections that jobs refer to. The store keeps the last version of each, since a job can outlive its section.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Definitions {
    pub policy: BTreeMap<String, PolicySpec>,
    pub queue: SharedMap<Queue>,
    pub template: BTreeMap<String, Table>,
    #[serde(default, skip_serializing_if = "Added::is_empty")]
    pub added: Arc<Added>,
}

/// The rules as they are written.
#[derive(Default)]
pub struct RulesSpec {
    pub named: Definitions,
    pub target: BTreeMap<String, TargetSpec>,
    pub schedule: BTreeMap<String, Table>,
    pub signing: BTreeSet<String>,
    pub env: SharedEnv,
    pub roles: Vec<Arc<Role>>,
    pub slots: Slots,
    pub is_cluster: bool,
}

/// How many attempts the daemon's own workers run at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slots {
    pub commands: u32,
    pub http: u32,
    /// How many more commands may run for schedules, and as many again for hooks. With 0, those
    /// count against `commands`.
    #[serde(default)]
    reserved_commands: u32,
    /// The same for calls.
    #[serde(default)]
    reserved_http: u32,
}

impl Default for Slots {
    fn default() -> Self {
        Self::new(None, None, 1)
    }
}

impl Slots {
    pub const NONE: Self = Self { commands: 0, http: 0, reserved_commands: 0, reserved_http: 0 };

    /// A limit that the config sets holds for every job. A default one leaves out runs and hooks.
    pub fn new(commands: Option<u32>, http: Option<u32>, cpus: u32) -> Self {
        Self {
            commands: commands.unwrap_or(cpus),
            http: http.unwrap_or(HTTP_WORKERS),
            reserved_commands: if commands.is_some() { 0 } else { RESERVED_WORKERS.max(cpus) },
            reserved_http: if http.is_some() { 0 } else { RESERVED_WORKERS },
        }
    }

    /// Lowers the limit on calls to half of the descriptors that the daemon may have.
    pub fn fitted_to(self, descriptors: u64) -> Self {
        let http = u64::from(self.http).min(descriptors / 2).max(1) as u32;
        Self { http, ..self }
    }

    /// How many workers there are for runs alone, and as many for hooks alone.
    pub fn reserved(self, kind: Kind) -> u32 {
        match kind {
            Kind::Command => self.reserved_commands,
            Kind::Http => self.reserved_http,
            Kind::Task => 0,
        }
    }

    /// Tasks have no limit here: their workers are outside.
    pub fn of(self, kind: Kind) -> u32 {
        match kind {
            Kind::Command => self.commands,
            Kind::Http => self.http,
            Kind::Task => u32::MAX,
        }
    }
}

#[derive(Clone)]
pub struct Rules {
    pub catalog: Arc<Catalog>,
    pub slots: Slots,
    pub schedules: BTreeMap<String, Arc<Schedule>>,
    /// What the config itself says, under what requests have added.
    configured_queues: SharedMap<Queue>,
    configured_schedules: BTreeSet<String>,
    unusable: Vec<String>,
    /// What is defined now. New jobs can name nothing else.
    current: Definitions,
    /// The current definitions, and the last version of each that has been removed.
    known: Definitions,
    has_own_default: bool,
    pub is_cluster: bool,
    policies: BTreeMap<String, Arc<Policy>>,
    templates: BTreeMap<String, Arc<Template>>,
    targets: BTreeMap<String, Arc<Target>>,
    default_target: Arc<Target>,
    signing: BTreeSet<String>,
    env: SharedEnv,
    roles: BTreeMap<Arc<str>, Arc<Role>>,
}

/// Checks the name of a section, and adds it to the section's problem.
pub fn within<T>(section: &str, name: &str, result: Result<T, Problem>) -> Result<T, Problem> {
    let is_plain = (1..=255).contains(&name.len()) && !name.contains(crate::text::steers);
    let bad_name = || Problem::new(Code::Invalid, format!("a {section}'s name must be 1 to 255 bytes of plain text"));
    let checked = if is_plain { result } else { Err(bad_name()) };
    checked.map_err(|problem| {
        let message = format!("{section} '{}': {problem}", shorten(name, 64));
        Problem { message, ..problem }.under(name).under(section)
    })
}

impl Rules {
    /// Checks everything. This reads scripts and looks up users, so it may block.
    pub fn new(spec: RulesSpec, catalog: Catalog) -> Result<Self, Problem> {
        let mut current = spec.named;
        let has_own_default = current.policy.contains_key(DEFAULT);
        current.policy.entry(DEFAULT.to_owned()).or_insert_with(PolicySpec::builtin);
        if !current.queue.contains_key(DEFAULT) {
            current.queue.insert_mut(DEFAULT.to_owned(), Queue::default());
        }
        let base = spec.target.get(DEFAULT).cloned().unwrap_or_default();
        let mut rules = Self {
            catalog: Arc::new(catalog),
            slots: spec.slots,
            schedules: BTreeMap::new(),
            configured_queues: current.queue.clone(),
            configured_schedules: spec.schedule.keys().cloned().collect(),
            unusable: Vec::new(),
            known: current.clone(),
            current: current.clone(),
            has_own_default,
            is_cluster: spec.is_cluster,
            policies: BTreeMap::new(),
            templates: BTreeMap::new(),
            targets: BTreeMap::new(),
            default_target: Arc::new(Target {
                has_own_concurrency: false,
                ..within("target", DEFAULT, Target::new(&base, &base, spec.slots))?
            }),
            signing: spec.signing,
            env: spec.env,
            roles: spec.roles.into_iter().map(|role| (Arc::clone(&role.name), role)).collect(),
        };
        for (name, policy) in &current.policy {
            rules.policies.insert(name.clone(), within("policy", name, rules.compile(policy))?);
        }
        for (name, target) in &spec.target {
            let checked = target::check_name(name).and_then(|()| Target::new(target, &base, spec.slots));
            let checked = Arc::new(within("target", name, checked)?);
            rules.targets.insert(name.clone(), Arc::clone(&checked));
            rules.targets.entry(name.to_lowercase()).or_insert(checked);
        }
        for (name, table) in &current.template {
            let template = within("template", name, Template::new(name, table, &rules.env))?;
            rules.templates.insert(name.clone(), Arc::new(template));
        }
        for (name, template) in &rules.templates {
            within("template", name, rules.check_template(template))?;
        }
        for (name, queue) in &current.queue {
            within("queue", name, rules.check_queue(queue))?;
        }
        for (name, table) in &spec.schedule {
            let schedule = within("schedule", name, Schedule::new(name, table, &rules))?;
            rules.schedules.insert(name.clone(), Arc::new(schedule));
        }
        Ok(rules)
    }

    pub fn compile(&self, policy: &PolicySpec) -> Result<Arc<Policy>, Problem> {
        policy.backoff.as_deref().map_or(Ok(()), |name| self.catalog.load(name))?;
        Policy::compile(policy, &self.catalog).map(Arc::new)
    }

    /// Keeps the sections that `earlier` defined and these rules do not, for the jobs that still name them.
    pub fn remembering(mut self, earlier: &Definitions) -> Self {
        for (name, spec) in earlier.policy.iter().filter(|(name, _)| !self.current.policy.contains_key(*name)) {
            // If its script is gone too, the policy falls back to doubling, and notes that on each job.
            if let Ok(policy) = self.compile(spec).or_else(|_| Policy::compile(spec, &self.catalog).map(Arc::new)) {
                self.policies.insert(name.clone(), policy);
                self.known.policy.insert(name.clone(), spec.clone());
            }
        }
        for (name, table) in earlier.template.iter().filter(|(name, _)| !self.current.template.contains_key(*name)) {
            let mut table = table.clone();
            table.remove("allow");
            if let Ok(template) = Template::new(name, &table, &self.env) {
                self.templates.insert(name.clone(), Arc::new(template));
                self.known.template.insert(name.clone(), table);
            }
        }
        for (name, queue) in &earlier.queue {
            if !self.known.queue.contains_key(name) {
                self.known.queue.insert_mut(name.clone(), queue.clone());
            }
        }
        self
    }

    pub fn without_schedules(&self) -> Self {
        Self { schedules: BTreeMap::new(), is_cluster: false, ..self.clone() }
    }

    /// A copy for a simulation, with gates and pacing all on or all off, and with no schedules or hooks to add jobs.
    pub fn with_gates(&self, gate: bool) -> Self {
        let mut rules = self.without_schedules();
        for target in rules.targets.values_mut().chain([&mut rules.default_target]) {
            let target = Arc::make_mut(target);
            target.learn = gate && (target.learn || !target.gate);
            target.gate = gate;
        }
        for (name, queue) in &self.known.queue {
            rules.known.queue.insert_mut(name.clone(), Queue { on_failure: None, on_success: None, ..queue.clone() });
        }
        rules
    }

    pub fn current(&self) -> &Definitions {
        &self.current
    }

    pub fn known(&self) -> &Definitions {
        &self.known
    }

    pub fn queue(&self, name: &str) -> &Queue {
        self.known.queue.get(name).unwrap_or_else(|| &self.known.queue[DEFAULT])
    }

    /// A section matches in any case, but one that is spelled exactly so goes first.
    pub fn target(&self, name: &str) -> &Arc<Target> {
        self.targets.get(name).or_else(|| self.targets.get(&name.to_lowercase())).unwrap_or(&self.default_target)
    }

    pub fn has_target(&self, name: &str) -> bool {
        self.targets.contains_key(&name.to_lowercase())
    }

    pub fn named_policy(&self, name: &str) -> Result<&Arc<Policy>, Problem> {
        let policy = self.policies.get(name).filter(|_| self.current.policy.contains_key(name));
        policy.ok_or_else(|| {
            Problem::unknown(Code::UnknownPolicy, "policy", name, self.current.policy.keys().map(String::as_str))
        })
    }

    pub fn unknown_queue(&self, name: &str) -> Problem {
        Problem::unknown(Code::UnknownQueue, "queue", name, self.current.queue.keys().map(String::as_str))
    }

    pub fn policy_name<'a>(&'a self, queue: &str, own: Option<&'a str>) -> &'a str {
        own.or(self.queue(queue).policy.as_deref()).filter(|name| self.policies.contains_key(*name)).unwrap_or(DEFAULT)
    }

    /// The keys of the policy `name`, with a job's own laid over them.
    pub fn policy_keys(&self, name: &str, own: Option<&PolicySpec>) -> PolicySpec {
        let mut base = self.known.policy.get(name).cloned().unwrap_or_default();
        let Some(own) = own else { return base };
        if name == DEFAULT && !self.has_own_default && own.max_total_wait.is_some() {
            base.max_attempts = None;
        }
        base.overlaid(own.clone())
    }

    fn try_policy(&self, profile: &Profile) -> Result<Arc<Policy>, Problem> {
        let name = self.policy_name(&profile.queue, profile.policy.as_deref());
        match &profile.retry {
            Some(own) => Policy::compile_lazily(&self.policy_keys(name, Some(own)), &self.catalog).map(Arc::new),
            None => Ok(Arc::clone(&self.policies[name])),
        }
    }

    /// The policy of an admitted job. If a reload has left its own `jrc` or `args` with no
    /// strategy to act on, it keeps its other keys.
    pub fn policy(&self, profile: &Profile) -> Arc<Policy> {
        let fitting = |own: &PolicySpec| Box::new(PolicySpec { jrc: None, args: None, ..own.clone() });
        self.try_policy(profile)
            .or_else(|_| self.try_policy(&Profile { retry: profile.retry.as_deref().map(fitting), ..profile.clone() }))
            .unwrap_or_else(|_| Arc::clone(&self.policies[self.policy_name(&profile.queue, profile.policy.as_deref())]))
    }

    pub fn timeout(&self, profile: &Profile) -> Option<Span> {
        profile.timeout.or(self.queue(&profile.queue).timeout).or((profile.kind == Kind::Http).then_some(HTTP_TIMEOUT))
    }

    /// The lists that must all allow the address that a job's call dials, or why its role may no longer make it.
    pub fn addresses(&self, job: &JobSpec, role: Option<&str>) -> Result<Vec<Addresses>, Problem> {
        let mut of_role = None;
        if let Some(name) = role.filter(|_| job.http.is_some()) {
            let gone = || Problem::new(Code::Forbidden, format!("the config no longer has its role '{name}'"));
            let role = self.roles.get(name).ok_or_else(gone)?;
            if !role.is_admin {
                role.check_call(job, self)?;
                of_role = role.addresses.as_ref();
            }
        }
        let of_queue = &self.queue(job.queue.as_deref().unwrap_or(DEFAULT)).addresses;
        Ok(of_queue.iter().chain(of_role).filter(|list| !list.is_any()).cloned().collect())
    }

    /// The template that is queued when a job fails.
    pub fn hook(&self, profile: &Profile) -> Option<&Arc<Template>> {
        match &profile.hook {
            Some(Hook::Never) => None,
            Some(Hook::Template(name)) => self.templates.get(name),
            None => self.templates.get(self.queue(&profile.queue).on_failure.as_ref()?),
        }
    }

    /// The template that is queued when a job succeeds.
    pub fn success_hook(&self, profile: &Profile) -> Option<&Arc<Template>> {
        let name = profile.on_success.as_ref().or_else(|| self.queue(&profile.queue).on_success.as_ref())?;
        self.templates.get(name).filter(|_| profile.hook != Some(Hook::Never))
    }

    /// A template that new jobs may name.
    pub fn template(&self, name: &str) -> Result<&Arc<Template>, Problem> {
        let template = self.templates.get(name).filter(|_| self.current.template.contains_key(name));
        let known = self.current.template.keys().map(String::as_str);
        template.ok_or_else(|| Problem::unknown(Code::UnknownTemplate, "template", name, known))
    }
}
