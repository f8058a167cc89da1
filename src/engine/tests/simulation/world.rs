//! Plays all that is around the engine: its clients, its workers, its disk and its clocks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::clients::{COUNT, Clients, RESENDING, Sent};
use super::disk::{Disk, Step};
use super::jobs::Jobs;
use super::replies::Oracle;
use super::settings::{
    CALM, QUEUES, RETRY_AFTER, Settings, TARGETS, TENANTS, TROUBLES, Trouble, random_job, random_patch, webhook,
};
use crate::engine::{Capacity, Effect, Engine, FromWorkers, Input, NewConfig, ReplyTo, ToClient, ToWorkers};
use crate::job::{Counts, JobId, JobSpec, Kind, Mark, Quota, Report, State, WaitsFor};
use crate::outcome::Outcome;
use crate::rules::Slots;
use crate::scheduler::{Change, SchedulerEvent, StoredState};
use crate::store::{Action, Answer, ClockState, Load, Op, QueryId, Read, StoreEvent, Write};
use crate::time::{Anchor, Instant, Span, Timestamp};

const STEPS: u32 = 400;

/// A command or call that a worker has been handed.
struct Attempt {
    id: JobId,
    /// Set once it has ended. With no report, it never began.
    result: Option<Option<Box<Report>>>,
}

pub struct World {
    rng: StdRng,
    now: Instant,
    /// The machine's own, which the engine hears of.
    anchor: Anchor,
    settings: Settings,
    /// The config that the engine has been offered, and has yet to take or refuse.
    offered: Option<Settings>,
    engine: Engine,
    disk: Disk,
    clients: Clients,
    requests: u64,
    attempts: BTreeMap<Mark, Attempt>,
    /// The tasks that outside workers hold, each with its lease.
    tasks: Vec<(JobId, Value)>,
    /// What the workers and the clients have yet to say in answer to an effect.
    answers: VecDeque<Input>,
    trouble: Option<Trouble>,
    oracle: Oracle,
}

impl World {
    pub fn new(seed: u64, trace: bool) -> Self {
        let settings = Settings(0);
        let anchor = Anchor::between(Instant::ZERO, Timestamp::default() + Span::from_secs(1_800_000_000));
        let mut disk = Disk::new();
        disk.db.set_clock(&ClockState { boot: String::new(), offset: 0 }, anchor);
        let loaded = disk.restart(Load { config: settings.config(), anchor, now: Instant::ZERO, seed: [0; 32] });
        let mut world = Self {
            rng: StdRng::seed_from_u64(seed),
            now: Instant::ZERO,
            anchor,
            settings,
            offered: None,
            engine: Engine::new(loaded, true, [0; 32], Instant::ZERO),
            disk,
            clients: Clients::default(),
            requests: 0,
            attempts: BTreeMap::new(),
            tasks: Vec::new(),
            answers: VecDeque::new(),
            trouble: None,
            oracle: Oracle::new(Jobs::new(settings, anchor), trace),
        };
        world.crash();
        world
    }

    /// Gives the rare things that happened.
    pub fn run(mut self) -> BTreeSet<&'static str> {
        for _ in 0..STEPS {
            self.step();
            self.advance();
        }
        self.settle();
        self.oracle.jobs.sights
    }

    fn give(&mut self, input: Input) {
        let mut acting = None;
        if let Input::Store(StoreEvent::Answered(answers)) = &input
            && let Some((_, Answer::Selected(page))) = answers.first()
        {
            acting = Some(page.selector.action);
            let was_waiting = |id: &JobId| self.oracle.jobs.get(*id).is_some_and(|job| job.state == State::Waiting);
            let has_started = |id| was_waiting(id) && self.engine.scheduler().state(*id) == Some(State::Running);
            let is_race = page.ids.iter().any(has_started);
            self.oracle.jobs.sights.extend(is_race.then_some("started meanwhile"));
        }
        self.engine.handle(input, self.now);
        self.take_effects(acting);
    }

    /// Each step is a batch of its own, so that the oracle knows when each change was made.
    fn take_effects(&mut self, acting: Option<Action>) {
        self.engine.flush();
        for effect in self.engine.effects().collect::<Vec<_>>() {
            match effect {
                Effect::Commit(batch) => self.disk.push(Step { at: self.now, acting, settings: self.settings }, batch),
                Effect::Client(client, ToClient::Reply { slot, line }) => {
                    self.on_reply(ReplyTo { client, slot }, &serde_json::from_slice(line.bytes()).unwrap());
                }
                Effect::Read(id, read) => self.disk.reads.push((id, read)),
                Effect::Workers(_, message) => self.on_order(message),
                Effect::Reloaded(result) => {
                    self.settings = self.offered.take().filter(|_| result.is_ok()).unwrap_or(self.settings);
                }
                _ => {}
            }
        }
        while let Some(input) = self.answers.pop_front() {
            self.give(input);
        }
    }

    fn on_reply(&mut self, to: ReplyTo, reply: &Value) {
        let Some(sent) = self.clients.take(to) else { return };
        // Only a cluster resends, and its database never reports a full disk. So that says nothing of a first try.
        if sent.is_resent && reply["error"]["code"] == "disk_full" {
            return self.oracle.give_up(&[sent]);
        }
        self.oracle.check_reply(&sent, reply);
        for leased in reply["leases"].as_array().into_iter().flatten() {
            self.tasks.push((JobId(leased["id"].as_u64().unwrap()), leased["lease"].clone()));
        }
    }

    fn on_order(&mut self, message: ToWorkers) {
        match message {
            ToWorkers::Start { start, .. } => {
                assert_eq!(self.oracle.jobs.state(start.id), (State::Running, start.n), "its start is not on disk");
                assert!(
                    self.attempts.values().all(|it| it.id != start.id || it.result.is_some()),
                    "it overlaps itself"
                );
                self.attempts.insert(start.grant.mark, Attempt { id: start.id, result: None });
            }
            ToWorkers::Stop { mark, outcome: Outcome::Cancelled } => {
                if let Some(Attempt { id, result: None }) = self.attempts.get(&mark) {
                    assert!(
                        self.oracle.jobs.get(*id).unwrap().is_cancelled,
                        "job {id} is ended before its cancel is on disk"
                    );
                }
            }
            ToWorkers::Stop { .. } | ToWorkers::Watch { .. } => {}
            ToWorkers::Stored(mark) => drop(self.attempts.remove(&mark)),
            ToWorkers::Resync => {
                let mut messages = vec![FromWorkers::Attempts(self.attempts.keys().copied().collect())];
                for (mark, Attempt { id, result }) in &self.attempts {
                    messages.extend(result.clone().map(|report| FromWorkers::Ended { id: *id, mark: *mark, report }));
                }
                messages.push(FromWorkers::Capacity(Capacity {
                    slots: Slots::default(),
                    stalled: None,
                    secret_files: Default::default(),
                    limit_support: Default::default(),
                }));
                self.answers.extend(messages.into_iter().map(|message| Input::Workers(None, message)));
            }
        }
    }

    fn advance(&mut self) {
        if !self.engine.is_loading() && self.engine.scheduler().anchor() != self.anchor {
            self.give(Input::Anchored(self.anchor));
        }
        loop {
            self.engine.advance(self.now);
            self.take_effects(None);
            if self.now < self.engine.next_wake() {
                break;
            }
        }
        let scheduler = self.engine.scheduler();
        // A replacement that is not committed yet may have given a job another kind.
        let jobs = self.oracle.jobs.unfinished().filter_map(|(id, _)| Some((id, scheduler.profile(id)?.kind)));
        for (id, kind) in jobs.filter(|(_, kind)| *kind != Kind::Task && !self.engine.is_loading()) {
            let has_room = scheduler.busy(kind) < self.settings.slots(kind);
            let waits_for_worker = matches!(scheduler.why(id, self.now), Some((WaitsFor::Worker, _)));
            assert!(!(has_room && waits_for_worker), "job {id} could run, and does not");
        }
    }

    /// The engine gets one answer at a time, so that each is a step of its own.
    fn commit(&mut self, batches: usize) {
        // The reader runs beside the writer, so a commit can come before a read, or between it and its answer.
        if self.rng.random_bool(0.8) {
            self.disk.read();
        }
        while !self.disk.answers.is_empty() && self.rng.random_bool(0.8) {
            let any = self.rng.random_range(0..self.disk.answers.len());
            let answer = self.disk.answers.swap_remove(any);
            self.give(Input::Store(StoreEvent::Answered(vec![answer])));
        }
        match self.disk.commit(batches, &mut self.oracle) {
            Some(StoreEvent::Committed { seq, answers, took, given_up }) => {
                for answers in std::iter::once(Vec::new()).chain(answers.into_iter().map(|answer| vec![answer])) {
                    self.give(Input::Store(StoreEvent::Committed { seq, answers, took, given_up }));
                }
            }
            Some(full) => self.give(Input::Store(full)),
            None => {}
        }
    }

    fn ask(&mut self, request: impl FnOnce(u64) -> Value) {
        self.requests += 1;
        let request = request(self.requests);
        self.oracle.on_request(&request);
        let sent = Sent { number: self.requests, request, at: self.now, step: self.oracle.steps, is_resent: false };
        let input = self.clients.send(self.rng.random_range(0..COUNT), sent);
        self.give(input);
    }

    fn step(&mut self) {
        let some_job = self.oracle.jobs.ids().choose(&mut self.rng).copied().unwrap_or(JobId(1));
        let queue = *QUEUES.choose(&mut self.rng).unwrap();
        match self.rng.random_range(0..130) {
            0..14 => {
                let others = self.oracle.jobs.ids();
                let count = self.rng.random_range(1..3);
                let jobs = (0..count).map(|_| random_job(&mut self.rng, &others, self.anchor.wall(self.now))).collect();
                self.submit(jobs);
            }
            14..40 => {
                for _ in 0..self.rng.random_range(1..5) {
                    self.end_attempt(false);
                }
            }
            40..75 => {
                let batches = self.rng.random_range(1..12);
                self.commit(batches);
            }
            75..90 => self.pass_time(),
            90..96 => {
                let (max, wait) = (self.rng.random_range(1..4), self.rng.random_range(0..4));
                let mut lease = json!({"request": "lease", "max": max, "duration": 5, "wait": wait});
                match max {
                    2 => lease["queues"] = json!([queue, "default"]),
                    _ => lease["queue"] = json!(queue),
                }
                self.ask(|_| lease);
            }
            96..98 => {
                if let Some((_, lease)) = self.tasks.choose(&mut self.rng).cloned() {
                    self.ask(|number| json!({"request": "heartbeat", "lease": lease, "progress": number}));
                }
            }
            98..110 => self.ask_bulk(some_job, queue),
            110..113 => self.ask(|_| json!({"request": "show", "id": some_job})),
            113..115 => self.ask(|_| json!({"request": "wait", "id": some_job, "timeout": 20})),
            115 | 116 => {
                let request = if self.rng.random_bool(0.3) { "pause" } else { "resume" };
                self.ask(|_| json!({"request": request, "queue": queue}));
            }
            117 => self.ask(|number| json!({"request": "probe", "target": TARGETS[number as usize % 2]})),
            118 => {
                let settings = Settings(self.rng.random_range(0..3));
                self.reload(settings);
            }
            119 => self.step_clock(),
            120 if !self.engine.is_loading() => {
                let slept = Span::from_secs(self.rng.random_range(1..200));
                self.now = self.now + slept;
                self.give(Input::Slept(slept));
            }
            121 | 122 => self.crash(),
            123 => self.trouble = TROUBLES.choose(&mut self.rng).copied().filter(|_| self.trouble.is_none()),
            124 => {
                self.trouble = self.trouble.or(TROUBLES.choose(&mut self.rng).copied());
                let jobs = vec![webhook(&mut self.rng); 12];
                self.submit(jobs);
            }
            125 | 126 => {
                let (inputs, _) = self.clients.reconnect(self.rng.random_range(0..RESENDING));
                self.answers.extend(inputs);
            }
            127 => self.give(self.clients.settle()),
            129 => {
                let request = if self.rng.random_bool(0.4) { "pause" } else { "resume" };
                let tenant = TENANTS.choose(&mut self.rng);
                let queue = Some(queue).filter(|_| self.rng.random());
                self.ask(|_| json!({"request": request, "tenant": tenant, "queue": queue}));
            }
            128 => self.disk.is_full = true,
            _ => {}
        }
        self.disk.is_full &= self.rng.random_bool(0.85);
    }

    fn submit(&mut self, mut jobs: Vec<JobSpec>) {
        self.ask(|number| {
            for (i, job) in jobs.iter_mut().enumerate() {
                job.name = Some(format!("#{number}.{i}"));
            }
            json!({"request": "submit", "jobs": jobs})
        });
    }

    fn ask_bulk(&mut self, id: JobId, queue: &str) {
        let set = random_patch(&mut self.rng, self.anchor.wall(self.now));
        let requests = [
            (Action::Cancel, json!({"request": "cancel", "ids": [id]})),
            (Action::Cancel, json!({"request": "cancel", "filter": {"state": ["waiting"], "queue": queue}})),
            (Action::Cancel, json!({"request": "cancel", "filter": {"state": ["running"], "queue": queue}})),
            (Action::Retry, json!({"request": "retry", "ids": [id]})),
            (Action::Retry, json!({"request": "retry", "ids": [id]})),
            (Action::Retry, json!({"request": "retry", "filter": {"state": ["failed", "cancelled"], "queue": queue}})),
            (Action::Remove, json!({"request": "remove", "ids": [id]})),
            (Action::Remove, json!({"request": "remove", "filter": {"state": ["succeeded", "expired"]}})),
            (Action::Update, json!({"request": "update", "ids": [id], "set": set})),
            (Action::Update, json!({"request": "update", "filter": {"queue": queue}, "set": set})),
        ];
        let (action, request) = requests.choose(&mut self.rng).unwrap();
        if !self.oracle.has_bulk(*action) {
            self.ask(|_| request.clone());
        }
    }

    fn random_report(&mut self, id: JobId, is_calm: bool) -> Option<Report> {
        let spec = self.oracle.jobs.get(id).map(|job| &job.spec);
        let trouble = self.trouble.filter(|_| spec.and_then(|it| it.effective_target()).as_deref() == Some(TARGETS[0]));
        let url = spec.and_then(|spec| Some(spec.http.as_ref()?.url.as_str()));
        let mut report = Report::new(match self.rng.random_range(0..20) {
            _ if is_calm => Outcome::Ok,
            _ if trouble == Some(Trouble::Down) => Outcome::Connect,
            _ if let Some(Trouble::BadPath(status)) = trouble
                && url.is_some_and(|url| url.ends_with('0')) =>
            {
                Outcome::Http(status)
            }
            10.. if trouble == Some(Trouble::Limited) && url.is_some() => Outcome::Http(429),
            0..9 => Outcome::Ok,
            9 => Outcome::Exit(64),
            10 => Outcome::Spawn,
            11 => Outcome::Interrupted,
            // An outside worker that has died says nothing, and one of ours that cannot start gives the attempt back.
            12 => return None,
            _ => Outcome::Timeout,
        });
        if trouble == Some(Trouble::Limited) && self.rng.random_bool(0.3) {
            let reset = Some(Span::from_secs(self.rng.random_range(0..20)));
            report.quota = Some(Quota { remaining: self.rng.random_range(0..4), reset, limit: Some(4), window: None });
        }
        if matches!(report.outcome, Outcome::Timeout | Outcome::Http(_)) && self.rng.random_bool(0.2) {
            report.retry_after = Some(RETRY_AFTER);
            report.count = self.rng.random();
            report.message = Some(if report.count { "later" } else { "later, and free" }.to_owned());
        }
        Some(report)
    }

    fn end_attempt(&mut self, is_calm: bool) {
        let running =
            self.attempts.iter().filter(|(_, attempt)| attempt.result.is_none()).map(|(mark, it)| (*mark, it.id));
        let chosen = running.choose(&mut self.rng).filter(|_| self.tasks.is_empty() || self.rng.random_bool(0.7));
        if let Some((mark, id)) = chosen {
            let report = self.random_report(id, is_calm).map(Box::new);
            self.attempts.insert(mark, Attempt { id, result: Some(report.clone()) });
            self.give(Input::Workers(None, FromWorkers::Ended { id, mark, report }));
        } else if !self.tasks.is_empty() {
            let (id, lease) = self.tasks.swap_remove(self.rng.random_range(0..self.tasks.len()));
            match self.rng.random_range(0..12) {
                0 if !is_calm => return self.ask(|_| json!({"request": "release", "lease": lease})),
                1 if !is_calm => {
                    return self.ask(|number| {
                        let message = format!("#{number}");
                        json!({"request": "finish", "lease": lease, "outcome": "error:Stop", "message": message, "stop": true})
                    });
                }
                _ => {}
            }
            let Some(Report { outcome, message, retry_after, count, .. }) = self.random_report(id, is_calm) else {
                return;
            };
            self.ask(|number| {
                if message.is_none() && number % 3 == 0 {
                    return json!({"request": "finish_all", "leases": ["none", lease], "outcome": outcome});
                }
                let message = format!("#{number} {}", message.unwrap_or_default());
                json!({"request": "finish", "lease": lease, "outcome": outcome, "message": message, "retry_after": retry_after, "count": count})
            });
        }
    }

    /// Nothing may fall due before the wake-up that the engine has asked for.
    fn pass_time(&mut self) {
        let wanted = self.now + Span::from_millis(self.rng.random_range(0..8000));
        self.now = wanted.min(Instant::from_micros(self.engine.next_wake().as_micros() - 1)).max(self.now);
        let before = (self.disk.queue.len(), self.clients.unanswered.len());
        self.engine.advance(self.now);
        self.take_effects(None);
        let is_forgetting = |op: &Op| {
            let Op::Write(Write::Change(change)) = op else { return false };
            matches!(
                change,
                Change::StateSet(StoredState::Target { .. } | StoredState::Flow { .. } | StoredState::Tenant { .. })
                    | Change::Event(SchedulerEvent::Gate { .. } | SchedulerEvent::FlowGate { .. })
            )
        };
        let mut ops = self.disk.queue.iter().skip(before.0).flat_map(|(_, batch)| &batch.ops);
        assert!(
            ops.all(is_forgetting) && before.1 == self.clients.unanswered.len(),
            "no wake-up was set for something"
        );
        self.now = wanted;
    }

    fn reload(&mut self, settings: Settings) {
        if self.offered.is_none() {
            self.offered = Some(settings);
            let new = NewConfig { config: settings.config(), warnings: Vec::new() };
            self.give(Input::Reloaded(Ok(Box::new(new)), Vec::new()));
        }
    }

    fn step_clock(&mut self) {
        let wall = self.anchor.wall(self.now);
        let by = Span::from_secs(*[10, 86_400].choose(&mut self.rng).unwrap());
        self.anchor = Anchor::between(self.now, if self.rng.random() { wall + by } else { wall - by });
    }

    /// All that is not committed is gone, and so is every attempt but the outside workers'.
    fn crash(&mut self) {
        let was_whole = self.disk.queue.is_empty() && !self.engine.is_loading();
        let before = self.engine.scheduler().snapshot();
        self.now = self.now + Span::from_secs(*[0, 0, 3, 100].choose(&mut self.rng).unwrap());
        let load = Load {
            config: self.settings.config(),
            anchor: self.oracle.jobs.anchor,
            now: self.now,
            seed: self.rng.random(),
        };
        let loaded = self.disk.restart(load);
        for (before, after) in before.lines().zip(loaded.scheduler.snapshot().lines()).filter(|_| was_whole) {
            assert_eq!(before, after, "a restart has changed something");
        }
        let lost = |start: crate::scheduler::Start| {
            (start.grant.mark, Attempt { id: start.id, result: Some(Some(Box::new(Report::new(Outcome::Lost)))) })
        };
        self.attempts =
            loaded.scheduler.running_attempts().into_iter().filter(|it| it.kind != Kind::Task).map(lost).collect();
        self.engine = Engine::new(loaded, true, self.rng.random(), self.now);
        self.offered = None;
        self.answers.clear();
        self.compare();
        if self.rng.random_bool(0.1) {
            self.step_clock();
        }

        self.take_effects(None);
        self.oracle.on_crash();
        for client in 0..COUNT {
            let (inputs, given_up) = self.clients.reconnect(client);
            self.oracle.give_up(&given_up);
            self.answers.extend(inputs);
        }
        self.take_effects(None);
    }

    /// The store and the oracle agree on every job that was ever acknowledged.
    fn compare(&mut self) {
        // A run whose schedule has gone is cancelled as the scheduler is read, and takes its dependents along.
        let is_run = |id| self.oracle.jobs.get(id).is_some_and(|job| job.spec.schedule.is_some());
        let has_dropped_run = self.settings == CALM && self.oracle.jobs.unfinished().any(|(id, _)| is_run(id));
        let db = &mut self.disk.db;
        let mut counts = Counts::default();
        for id in self.oracle.jobs.ids() {
            let job = db.job(id).unwrap().unwrap_or_else(|| panic!("job {id} is lost"));
            let stored = (job.state, job.attempts.last().map_or(0, |attempt| attempt.n));
            assert_eq!(stored, self.oracle.jobs.state(id), "job {id} in the store");
            let in_memory = self.engine.scheduler().state(id);
            assert!(has_dropped_run || in_memory == Some(job.state).filter(|it| !it.is_final()), "job {id} in memory");
            counts[job.state] += u64::from(job.state.is_final());
        }
        let mut tallies = Counts::default();
        for tally in db.counts().unwrap().into_values() {
            tallies += tally;
        }
        assert_eq!(counts, tallies, "the tallies are off");
        for (queue, tally) in db.counts().unwrap() {
            let jobs = self.oracle.jobs.ids().into_iter().filter_map(|id| self.oracle.jobs.get(id));
            let finals = jobs.filter(|job| job.state.is_final() && job.queue() == queue).count() as u64;
            assert_eq!(State::FINAL.iter().map(|state| tally[*state]).sum::<u64>(), finals, "the tally of {queue}");
        }
        let Some((_, Answer::Failures(groups))) = db.answer(vec![(QueryId(0), Read::Failures)]).pop() else { panic!() };
        assert_eq!(groups.iter().map(|group| group.count).sum::<u64>(), counts.failed + counts.expired);
    }

    /// Once the faults stop, every request gets its reply and every job finishes, and nothing of it stays in memory.
    fn settle(&mut self) {
        self.disk.is_full = false;
        for round in 0.. {
            let scheduler = self.engine.scheduler();
            let stuck =
                || self.oracle.jobs.unfinished().map(|(id, _)| (id, scheduler.why(id, self.now))).collect::<Vec<_>>();
            assert!(round < 5000, "stuck: {:?} {:?}", stuck(), self.clients.unanswered);
            let is_done = scheduler.unfinished() == 0 && self.settings == CALM && self.clients.unanswered.is_empty();
            if is_done && self.engine.is_idle() && !self.engine.is_loading() {
                break;
            }
            let has_jobs = scheduler.unfinished() > 0;
            if self.settings != CALM {
                self.reload(CALM);
            }
            for tenant in TENANTS.iter().filter(|_| has_jobs) {
                self.ask(|_| json!({"request": "resume", "tenant": tenant}));
            }
            for queue in QUEUES.iter().filter(|_| has_jobs) {
                self.ask(|_| json!({"request": "resume", "queue": queue}));
                self.ask(|_| json!({"request": "lease", "queue": queue, "max": 100, "duration": 5}));
            }
            self.advance();
            while !self.disk.is_idle() {
                self.commit(usize::MAX);
                self.advance();
            }
            let working = self.tasks.len() + self.attempts.values().filter(|attempt| attempt.result.is_none()).count();
            for _ in 0..working {
                self.end_attempt(true);
            }
            if working == 0 {
                self.now = self.engine.next_wake().min(self.now + Span::from_secs(3600)).max(self.now);
            }
        }
        self.compare();
        // A learned limit is what stays longest.
        self.engine.advance(self.now + Span::from_secs(365 * 86_400));
        self.engine.scheduler().assert_empty();
    }
}
