//! The oracle for jobs. It knows what the manual promises, and reads the committed history against that.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::settings::{BURST, GAP, MAX_OUTAGE, RETRY_AFTER, Settings};
use crate::job::{JobId, JobSpec, Kind, OnDuplicate, State, UniqueUntil};
use crate::outcome::Outcome;
use crate::policy::Cause;
use crate::rules::Failed;
use crate::scheduler::{Body, Change, Ending, Redefinition, SchedulerEvent, Start, Tried};
use crate::time::{Anchor, Instant, Span, Timestamp};

pub struct Job {
    pub spec: JobSpec,
    pub state: State,
    is_hook: bool,
    /// Whether it follows the schedule, which a run does not if it was retried while there was none.
    is_run: bool,
    pub attempts: u32,
    spent: u32,
    /// When its timer was created, as far as the promises tell: no sooner than this.
    born: Instant,
    earliest: Instant,
    /// Whether its first attempt still waits for its `at`.
    is_pinned: bool,
    horizon: Instant,
    /// Each parent that it still waits for, and whether any ending will do.
    parents: BTreeMap<JobId, bool>,
    last: Option<Outcome>,

    pub is_cancelled: bool,
    cause: Option<Cause>,
}

impl Job {
    pub fn queue(&self) -> &str {
        self.spec.queue.as_deref().unwrap_or("default")
    }

    fn was_stopped(&self) -> bool {
        self.last == Some(Outcome::Error("Stop".into()))
    }

    fn replaces(&self) -> bool {
        self.spec.on_duplicate == Some(OnDuplicate::Replace)
    }

    fn shares_key(&self, spec: &JobSpec) -> bool {
        self.spec.unique == spec.unique && self.queue() == spec.queue.as_deref().unwrap_or("default")
    }

    fn set_due_time(&mut self, now: Instant, wall: Timestamp) {
        self.earliest = now + self.spec.delay.unwrap_or_default();
        self.born = self.born.min(now);
        self.is_pinned = self.spec.at.is_some_and(|at| wall < at);
    }

    fn policy(&self) -> &str {
        self.spec.policy.as_deref().unwrap_or("default")
    }
}

pub struct Jobs {
    pub settings: Settings,
    pub anchor: Anchor,
    pub sights: BTreeSet<&'static str>,
    jobs: BTreeMap<JobId, Job>,
    last_id: JobId,
    paused: BTreeSet<String>,
    /// Each with its queue, or with none for all.
    paused_tenants: BTreeSet<(String, Option<String>)>,
    /// The starts of each tenant in the default queue.
    tenant_starts: BTreeMap<String, Vec<Instant>>,
    /// By queue or target.
    last_start: BTreeMap<String, Instant>,
    /// By queue and key.
    kept: BTreeMap<(String, String), (JobId, Instant)>,
    hooks_owed: BTreeSet<JobId>,
}

impl Jobs {
    pub fn new(settings: Settings, anchor: Anchor) -> Self {
        let (sights, jobs, last_id, paused, paused_tenants, tenant_starts, last_start, kept, hooks_owed) =
            Default::default();
        Self {
            settings,
            anchor,
            sights,
            jobs,
            last_id,
            paused,
            paused_tenants,
            tenant_starts,
            last_start,
            kept,
            hooks_owed,
        }
    }

    pub fn ids(&self) -> Vec<JobId> {
        self.jobs.keys().copied().collect()
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (JobId, Kind)> {
        self.live().map(|(id, job)| (*id, job.spec.kind()))
    }

    fn live(&self) -> impl Iterator<Item = (&JobId, &Job)> {
        self.jobs.iter().filter(|(_, job)| !job.state.is_final())
    }

    pub fn state(&self, id: JobId) -> (State, u32) {
        (self.jobs[&id].state, self.jobs[&id].attempts)
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    pub fn remove(&mut self, id: JobId) {
        assert!(self.jobs.remove(&id).is_some_and(|job| job.state.is_final()), "job {id} is removed, but is not final");
    }

    pub fn cancel(&mut self, id: JobId) {
        self.job(id).is_cancelled = true;
    }

    pub fn hurry(&mut self, id: JobId, now: Instant) {
        let job = self.job(id);
        job.earliest = job.earliest.min(now);
        job.born = job.born.min(now);
        job.is_pinned = false;
    }

    /// Works out for itself what the job becomes.
    pub fn update(&mut self, id: JobId, set: &Value, now: Instant) {
        let wall = self.anchor.wall(now);
        let config = self.settings.config();
        let job = self.job(id);
        assert_ne!(job.state, State::Running, "job {id} is changed while it runs");
        // A run starts from its schedule's present definition, unless it was already edited under that.
        if let Some(defined) = job.spec.schedule.as_ref().and_then(|name| config.rules.schedules.get(name))
            && job.spec.edited_from != defined.job.profile.run_of.as_ref().map(|run| run.definition.to_string())
        {
            job.spec = (*defined.job.spec).clone();
        }
        let mut spec = json!(job.spec);
        for (key, value) in set.as_object().unwrap() {
            if key == "delay" || key == "at" {
                spec["delay"] = Value::Null;
                spec["at"] = Value::Null;
            }
            spec[key] = value.clone();
        }
        job.spec = serde_json::from_value(spec).unwrap();
        if set.get("delay").or(set.get("at")).is_some() {
            assert_eq!(job.state, State::Waiting);
            job.set_due_time(now, wall);
        }
    }

    fn job(&mut self, id: JobId) -> &mut Job {
        self.jobs.get_mut(&id).unwrap_or_else(|| panic!("job {id} was never added"))
    }

    fn is_live(&self, id: &JobId) -> bool {
        self.jobs.get(id).is_some_and(|job| !job.state.is_final())
    }

    /// One step is committed whole, so some promises need only hold at its end.
    pub fn end_step(&self, revived: &[JobId]) {
        assert!(self.hooks_owed.is_empty(), "jobs {:?} ended without their hooks", self.hooks_owed);
        for (id, job) in self.live() {
            assert!(job.parents.keys().all(|parent| self.is_live(parent)), "job {id} waits for a job that has ended");
        }
        for (id, job) in
            self.jobs.iter().filter(|(_, job)| job.cause == Some(Cause::After) && job.spec.unique.is_none())
        {
            let is_free = job.parents.keys().all(|parent| self.is_live(parent));
            assert!(
                !(is_free && job.parents.keys().any(|parent| revived.contains(parent))),
                "job {id} did not come back with its parent"
            );
        }
    }

    fn holders(&self, spec: &JobSpec, now: Instant) -> Vec<JobId> {
        let Some(key) = spec.unique.clone() else { return Vec::new() };
        let queue = spec.queue.as_deref().unwrap_or("default");
        let has_let_go = |job: &Job| {
            job.state == State::Running && (job.is_cancelled || job.spec.unique_until == Some(UniqueUntil::Started))
        };
        let live =
            self.live().filter(|(_, job)| job.spec.unique == spec.unique && job.queue() == queue && !has_let_go(job));
        live.map(|(id, _)| *id)
            .chain(self.kept.get(&(queue.to_owned(), key)).filter(|(_, until)| now < *until).map(|(id, _)| *id))
            .collect()
    }

    pub fn change(&mut self, change: &Change, now: Instant) {
        match change {
            Change::Added { record, body, .. } => self.added(record.id, body, record.timing.horizon, now),
            Change::Revived { record } => {
                self.sights.insert("revived");
                self.kept.retain(|_, (holder, _)| *holder != record.id);
                assert!(
                    self.holders(&self.jobs[&record.id].spec, now).iter().all(|holder| *holder == record.id),
                    "job {} came back to a key that is held",
                    record.id
                );
                let has_schedule = self.settings.run_command().is_some();
                let job = self.job(record.id);
                assert!(job.state.is_final());
                job.is_run = job.spec.schedule.is_some() && has_schedule;
                job.state = State::Waiting;
                job.spent = 0;
                job.born = now;
                job.earliest = now;
                job.horizon = record.timing.horizon;
                job.is_cancelled = false;
                job.is_pinned = false;
                job.cause = None;
                job.last = None;
            }
            Change::Moved { id, timing } => {
                let horizons = [0, 1, 2].map(|v| {
                    Settings(v).policy(self.jobs[id].policy()).horizon.map_or(Instant::NEVER, |span| timing.born + span)
                });
                assert!(horizons.contains(&timing.horizon), "job {id} has a horizon that no policy gives");
                let job = self.job(*id);
                // An attempt that was given back has never happened.
                job.attempts -= u32::from(job.state == State::Running);
                job.state = State::Waiting;
                job.horizon = timing.horizon;
                assert_eq!((timing.attempts, timing.spent), (job.attempts, job.spent), "the counts of job {id}");
            }
            Change::Started(start) => self.started(start, now),
            Change::Tried(tried) => self.tried(tried, now),
            Change::Finished(ending) => self.finished(ending, now),
            Change::Anchored(anchor) => {
                // A job whose time had come may stay due.
                let old = std::mem::replace(&mut self.anchor, *anchor);
                for job in self.jobs.values_mut() {
                    job.is_pinned &= job.spec.at.is_some_and(|at| old.wall(now) < at);
                }
            }
            Change::Event(SchedulerEvent::Paused { queue, paused: true }) => drop(self.paused.insert(queue.clone())),
            Change::Event(SchedulerEvent::Paused { queue, paused: false }) => drop(self.paused.remove(queue)),
            Change::Event(SchedulerEvent::Gate { state, .. }) => drop(self.sights.insert(state.as_str())),
            Change::Event(SchedulerEvent::FlowGate { .. }) => drop(self.sights.insert("flow gate")),
            Change::Event(SchedulerEvent::Paced { .. }) => drop(self.sights.insert("paced")),
            Change::Event(SchedulerEvent::TenantPaused { tenant, queue, paused: true }) => {
                self.sights.insert("tenant paused");
                self.paused_tenants.insert((tenant.clone(), queue.clone()));
            }
            Change::Event(SchedulerEvent::TenantPaused { tenant, queue, paused: false }) => {
                self.paused_tenants.retain(|(other, within)| other != tenant || (queue.is_some() && within != queue));
            }
            Change::Event(SchedulerEvent::WillExpire { .. }) => {}
            Change::Event(
                SchedulerEvent::WillSkip { .. }
                | SchedulerEvent::SchedulePaused { .. }
                | SchedulerEvent::ScheduleResumed { .. }
                | SchedulerEvent::ScheduleOverdue { .. },
            ) => panic!("no simulated client steers a schedule, and none expects a success"),
            Change::Event(SchedulerEvent::Skipped { .. }) => drop(self.sights.insert("skipped")),
            Change::Redefined { id, job: new, by: Redefinition::Replacement } => {
                self.sights.insert("replaced");
                let newest = self.live().filter(|(_, job)| job.shares_key(&new.spec)).last();
                assert_eq!(
                    newest.map(|(id, job)| (*id, job.state)),
                    Some((*id, State::Waiting)),
                    "a wrong replacement"
                );
                let wall = self.anchor.wall(now);
                let job = self.job(*id);
                job.spec = JobSpec {
                    after: job.spec.after.take(),
                    after_any: job.spec.after_any.take(),
                    ..(*new.spec).clone()
                };
                assert!(job.replaces());
                job.spent = 0;
                job.set_due_time(now, wall);
            }
            Change::Redefined { id, job: new, by: by @ (Redefinition::Update | Redefinition::UpdateOfFinal) } => {
                let is_final = *by == Redefinition::UpdateOfFinal;
                self.sights.insert(if is_final { "updated final" } else { "updated" });
                let job = self.job(*id);
                job.spec.edited_from.clone_from(&new.spec.edited_from);
                // Only the store knows what a hook was told.
                if job.is_hook {
                    job.spec.command.clone_from(&new.spec.command);
                    job.spec.env.clone_from(&new.spec.env);
                }
                assert_eq!((json!(job.spec), job.state.is_final()), (json!(new.spec), is_final), "job {id} as changed");
            }
            Change::Redefined { id, job: new, by: Redefinition::Schedule } => {
                self.sights.insert("redefined");
                let job = self.job(*id);
                assert!(job.state == State::Waiting && job.is_run, "job {id} is redefined, but is no waiting run");
                job.spec = (*new.spec).clone();
            }
            // The running run of a deleted schedule is cancelled with no request.
            Change::Regranted { id, grant }
                if grant.cancelled && self.jobs[id].is_run && self.settings.run_command().is_none() =>
            {
                self.cancel(*id);
            }
            Change::Regranted { .. } | Change::CulpritChanged { .. } | Change::StateSet(_) | Change::KeyKept { .. } => {
            }
        }
    }

    fn added(&mut self, id: JobId, body: &Body, horizon: Instant, now: Instant) {
        assert!(std::mem::replace(&mut self.last_id, id) < id, "id {id} is used again");
        let (spec, is_hook) = match body {
            Body::Given(spec) => ((**spec).clone(), false),
            Body::Hook { template, failed } => {
                self.sights.insert("hook");
                assert!(self.hooks_owed.remove(failed), "job {failed} got a hook that it is not owed");
                (template.hook(&Failed::default()).unwrap(), true)
            }
        };
        let newest = self.live().filter(|(_, job)| job.shares_key(&spec)).last().map(|(_, job)| job.state);
        if spec.on_duplicate == Some(OnDuplicate::Replace) && newest == Some(State::Running) {
            self.sights.insert("follower");
        } else {
            assert_eq!(self.holders(&spec, now), [], "job {id} duplicates another");
        }
        let is_run = spec.schedule.is_some();
        assert!(!is_run || self.live().all(|(_, job)| !job.is_run || job.is_cancelled), "run {id} overlaps another");
        let any = spec.after_any.iter().flat_map(|ids| &ids.0).filter(|id| self.is_live(id)).map(|id| (*id, true));
        let strict = spec
            .after
            .iter()
            .flat_map(|ids| &ids.0)
            .filter(|id| self.jobs[*id].state != State::Succeeded)
            .map(|id| (*id, false));
        let (parents, earliest, is_pinned) = (
            any.chain(strict).collect(),
            now + spec.delay.unwrap_or_default(),
            spec.at.is_some_and(|at| self.anchor.wall(now) < at),
        );
        let (attempts, spent, last, is_cancelled, cause) = Default::default();
        let job = Job {
            spec,
            state: State::Waiting,
            is_hook,
            is_run,
            attempts,
            spent,
            born: earliest,
            earliest,
            is_pinned,
            horizon,
            parents,
            last,

            is_cancelled,
            cause,
        };
        self.jobs.insert(id, job);
    }

    fn started(&mut self, start: &Start, now: Instant) {
        let (id, job) = (start.id, &self.jobs[&start.id]);
        assert_eq!(
            (job.state, job.attempts + 1),
            (State::Waiting, start.n),
            "job {id} overlaps itself, or runs after its end"
        );
        assert!(
            job.earliest <= now && !(job.is_pinned && job.spec.at > Some(self.anchor.wall(now))),
            "job {id} starts early"
        );
        let program = job.spec.command.as_ref().map(|command| command[0].lossy().into_owned());
        let follows_config = job.is_run && job.spec.edited_from.is_none();
        assert!(!follows_config || program == self.settings.run_command(), "run {id} is not what the config says");
        assert!(now < job.horizon, "job {id} starts past its horizon");
        assert!(job.parents.is_empty(), "job {id} starts before {:?}", job.parents);
        assert!(!self.paused.contains(job.queue()), "job {id} starts in a paused queue");
        let is_ahead = |(other_id, other): (&JobId, &Job)| {
            other.spec.order == job.spec.order && (*other_id < id || other.state == State::Running)
        };
        assert!(job.spec.order.is_none() || !self.live().any(is_ahead), "job {id} starts out of order");
        let is_followed = |(other_id, other): (&JobId, &Job)| *other_id < id && other.shares_key(&job.spec);
        assert!(
            !job.replaces() || !self.live().any(is_followed),
            "job {id} starts before the job that it follows ends"
        );
        let running = |is_counted: &dyn Fn(&Job) -> bool| {
            self.jobs.values().filter(|other| other.state == State::Running && is_counted(other)).count() as u32
        };
        let (queue, target) = (job.queue().to_owned(), job.spec.effective_target());
        assert!(
            running(&|other| other.spec.kind() == start.kind) < self.settings.slots(start.kind),
            "too many workers"
        );
        assert!(
            running(&|other| other.queue() == queue) < self.settings.queue_concurrency(&queue),
            "too many in {queue}"
        );
        assert!(
            target.as_ref().is_none_or(|name| running(&|other| other.spec.effective_target() == target)
                < self.settings.target_concurrency(name)),
            "too many at {target:?}"
        );
        if let Some(tenant) = &job.spec.tenant {
            let is_paused = |queue| self.paused_tenants.contains(&(tenant.clone(), queue));
            assert!(!is_paused(None) && !is_paused(Some(queue.clone())), "job {id} starts for a paused tenant");
            if queue == "default" {
                let own = running(&|other| other.queue() == queue && other.spec.tenant == job.spec.tenant);
                assert!(own < self.settings.tenant_concurrency(), "too many of {tenant}");
                let starts = self.tenant_starts.entry(tenant.clone()).or_default();
                for (since, start) in (1..).zip(starts.iter().rev()) {
                    let least = GAP.times((since + 1 - BURST).max(0));
                    assert!(*start + least <= now + Span::from_millis(1), "{tenant} passes its rate");
                }
                starts.push(now);
            }
        }
        for name in target.into_iter().chain([queue]).filter(|name| name == "slow" || name == "b:80") {
            let last = self.last_start.insert(name.clone(), now);
            assert!(last.is_none_or(|last| last + GAP <= now + Span::from_millis(1)), "{name} passes its rate");
        }
        let job = self.job(id);
        job.state = State::Running;
        job.attempts = start.n;
        job.is_pinned = false;
    }

    fn tried(&mut self, tried: &Tried, now: Instant) {
        let (id, facts, next) = (
            tried.id,
            self.settings.policy(self.jobs[&tried.id].policy()),
            tried.next_at.map(|at| self.anchor.steady(at)),
        );
        let job = self.job(id);
        assert_eq!((job.state, job.attempts), (State::Running, tried.attempt.n));
        // A worker's message says what it has added to the outcome.
        let message = tried.attempt.message.as_deref().unwrap_or_default();
        let retry_after = message.contains("later").then_some(RETRY_AFTER);
        let count = !message.contains("free");
        let is_counted = count && tried.attempt.outcome != Some(Outcome::Interrupted);
        let [least, most] = if is_counted { facts.wait } else { [Span::ZERO; 2] }
            .map(|wait| now + wait.max(retry_after.unwrap_or_default()));
        job.state = State::Waiting;
        job.last = tried.attempt.outcome.clone();
        job.earliest = least;
        job.spent += u32::from(is_counted);
        assert!(next.is_none_or(|next| least <= next && next <= most), "job {id} waits too long or too little");
        let is_spent = facts.max_attempts.is_some_and(|limit| limit == 1 || (is_counted && job.spent >= limit));
        assert!(
            next.is_none() || !(is_spent || job.is_cancelled || job.was_stopped() || job.last == Some(Outcome::Ok)),
            "job {id} goes on past its end"
        );
    }

    fn finished(&mut self, &Ending { id, cause, .. }: &Ending, now: Instant) {
        self.sights.insert(cause.as_str());
        let (job, state) = (&self.jobs[&id], State::from(cause));
        let is_right = match cause {
            Cause::Damaged => false,
            Cause::Ok => job.last == Some(Outcome::Ok),
            Cause::Cancelled => job.is_cancelled || (job.is_run && self.settings.run_command().is_none()),
            // A run that has had no attempt expires only if a gate can have held it.
            Cause::Superseded => {
                job.is_run
                    && self.settings == Settings(1)
                    && (job.last.is_some() || job.spec.effective_target().is_some())
            }
            Cause::MaxAttempts => {
                self.settings.policy(job.policy()).max_attempts.is_some_and(|limit| limit == 1 || job.spent >= limit)
            }
            Cause::MaxTotalWait => {
                let is_over = Settings(0).policy(job.policy()).horizon.is_some_and(|span| job.born + span <= now);
                // A run that takes its schedule's new definition keeps the horizon that it had.
                job.horizon <= now && (is_over || job.is_run)
            }
            Cause::StopOn => job.last == Some(Outcome::Exit(64)) || job.was_stopped(),
            Cause::NotRetried => job.last == Some(Outcome::Spawn),
            Cause::MaxOutage => job.spec.effective_target().is_some() && job.born + MAX_OUTAGE <= now,
            Cause::After => job.parents.keys().any(|parent| !self.is_live(parent)),
        };
        assert!(
            is_right && (job.state == State::Waiting || cause == Cause::Cancelled),
            "job {id} ends for {cause} without reason"
        );
        if state.is_given_up() && !job.is_hook && (job.spec.on_failure.is_some() || job.queue() == "narrow") {
            self.hooks_owed.insert(id);
        }
        if let (State::Succeeded, Some(key), Some(span)) = (state, &job.spec.unique, job.spec.unique_for) {
            self.kept.insert((job.queue().to_owned(), key.clone()), (id, now + span));
        }
        let job = self.job(id);
        job.attempts -= u32::from(job.state == State::Running);
        job.state = state;
        job.cause = Some(cause);
        for child in self
            .jobs
            .values_mut()
            .filter(|child| child.parents.get(&id).is_some_and(|any| *any || state == State::Succeeded))
        {
            child.parents.remove(&id);
            child.born = child.born.max(if child.state.is_final() { child.born } else { now });
        }
    }
}
