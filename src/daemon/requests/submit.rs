//! `submit`: every job is checked before any is queued.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;

use crate::daemon::access::{Role, check_strangers_job};
use crate::daemon::clients::Caller;
use crate::daemon::server::Server;
use crate::daemon::tokens::{LIFE, MAX_TOKENS};
use crate::job::{JobId, JobSpec, KeyHash};
use crate::problem::{Code, Problem};
use crate::protocol::{Receipt, Receipts, Submit};
use crate::rules::Admitted;
use crate::scheduler::Known;
use crate::store::Token;

/// A submit on its way. It may have to wait for a script to be read, and for the store.
struct Submission {
    caller: Caller,
    role: Role,
    #[allow(clippy::vec_box, reason = "each job keeps its box all the way to the store")]
    jobs: Vec<Box<JobSpec>>,
    is_batch: bool,
    /// For a dry run, the jobs that are taken as queued before these.
    dry_run: Option<u32>,
    /// The token, and what stands for the jobs.
    token: Option<(KeyHash, KeyHash)>,
}

#[derive(Serialize)]
struct Checked {
    dry_run: bool,
    count: usize,
}

impl Server {
    pub(super) fn submit(&mut self, caller: Caller, role: Role, submit: Submit) -> Result<(), Problem> {
        let (jobs, is_batch) = match (submit.job, submit.jobs) {
            (Some(job), None) => (vec![job], false),
            (None, Some(jobs)) => (jobs.into_iter().map(Box::new).collect(), true),
            _ => return Err(Problem::new(Code::BadRequest, "submit needs either job or jobs")),
        };
        let dry_run = submit.dry_run.filter(|dry_run| *dry_run).map(|_| submit.ahead.unwrap_or(0));
        let token = submit.token.filter(|_| dry_run.is_none()).map(|token| {
            let uid = self.clients.connection(caller.client).map_or(0, |connection| connection.peer.uid);
            (
                KeyHash::of(&[&uid.to_be_bytes(), token.as_bytes()]),
                KeyHash::of(&[&serde_json::to_vec(&jobs).unwrap_or_default()]),
            )
        });
        let submission = Submission { caller, role, jobs, is_batch, dry_run, token };
        if let (Role::Stranger(_), Some(connection)) = (role, self.clients.connection(caller.client)) {
            for (i, job) in submission.jobs.iter().enumerate() {
                check_strangers_job(job, &connection.peer, &self.config.rules)
                    .map_err(|problem| submission.place(i, problem))?;
            }
        }
        self.load_scripts(submission);
        Ok(())
    }

    fn load_scripts(&mut self, submission: Submission) {
        let named =
            submission.jobs.iter().enumerate().filter_map(|(i, job)| Some((i, job.retry.as_ref()?.backoff.as_ref()?)));
        let missing: Vec<_> =
            named.filter(|(_, name)| !self.config.rules.catalog.has(name)).map(|(i, name)| (i, name.clone())).collect();
        if missing.is_empty() {
            return self.look_up(submission);
        }
        self.clients.hold(submission.caller);
        let (catalog, is_batch, epoch) =
            (Arc::clone(&self.config.rules.catalog), submission.is_batch, self.journal.epoch());
        let load = move || {
            missing.iter().try_for_each(|(i, name)| {
                catalog.load(name).map_err(|problem| place(is_batch, *i, problem.under("retry")))
            })
        };
        self.offload(load, move |server, loaded| match loaded {
            // The disk has filled up meanwhile, and the request has been refused.
            _ if server.journal.epoch() != epoch => {}
            // A reload may have brought another catalog.
            Ok(()) => server.load_scripts(submission),
            Err(problem) => server.refuse(submission.caller, problem),
        });
    }

    /// Asks the store about the jobs that the scheduler no longer has: parents, and those that a
    /// resent submit queued the first time.
    fn look_up(&mut self, submission: Submission) {
        let resent = submission.token.and_then(|(key, _)| self.tokens.get(key, self.clock.now())).map(Token::ids);
        let ids = resent.unwrap_or_else(|| {
            // Each costs the store a query, and the jobs have not been checked against any limit yet.
            let (named, last_id) = (submission.jobs.iter().flat_map(|job| job.parents()), self.scheduler.last_id());
            let mut parents = BTreeSet::new();
            parents.extend(named.map(|parent| parent.id).filter(|id| *id <= last_id));
            parents.into_iter().collect()
        });
        if ids.iter().all(|id| self.scheduler.state(*id).is_some()) {
            return self.conclude(submission, &Known::default());
        }
        self.clients.hold(submission.caller);
        self.errand(
            move |db| db.endings(&ids, None),
            |server, mut known, ended| {
                known.extend(ended);
                server.conclude(submission, &known);
            },
        );
    }

    fn conclude(&mut self, mut submission: Submission, known: &Known) {
        let Submission { caller, is_batch, dry_run, .. } = submission;
        let count = submission.jobs.len();
        match self.queue(&mut submission, known) {
            Err(problem) => self.refuse(caller, problem),
            Ok(_) if dry_run.is_some() => self.reply(caller, Ok(Checked { dry_run: true, count })),
            Ok(jobs) if is_batch => self.reply(caller, Ok(Receipts { jobs })),
            Ok(jobs) => self.reply(caller, Ok(jobs[0])),
        }
    }

    fn queue(&mut self, submission: &mut Submission, known: &Known) -> Result<Vec<Receipt>, Problem> {
        let now = self.clock.now();
        if let Some((key, jobs)) = submission.token {
            // Strangers cannot use them all up.
            let most = if submission.role == Role::Admin { MAX_TOKENS } else { MAX_TOKENS / 2 };
            let is_full = self.tokens.len() >= most;
            match self.tokens.get(key, now) {
                Some(first) if first.jobs == jobs => {
                    let state = |id| self.scheduler.state(id).or(known.get(&id).copied());
                    return Ok(first
                        .ids()
                        .into_iter()
                        .map(|id| Receipt { id, duplicate: true, state: state(id) })
                        .collect());
                }
                Some(_) => {
                    return Err(Problem::invalid(
                        "token",
                        "this token was used for other jobs in the last 10 minutes; give each submit its own",
                    ));
                }
                None if is_full => {
                    return Err(Problem::limit("token", format!("tokens are limited to {most} in 10 minutes")));
                }
                None => {}
            }
        }
        self.space.check()?;
        let jobs = self.admit(submission, known)?;
        if submission.dry_run.is_some() {
            return Ok(Vec::new());
        }
        let receipts = self.scheduler.submit_all(jobs, known, now);
        if let Some((key, jobs)) = submission.token {
            let token = Token::new(key, jobs, receipts.iter().map(|receipt| receipt.id));
            self.tokens.add(now + LIFE, token.clone());
            self.journal.note(move |db| db.add_token(&token, now + LIFE, now));
        }
        Ok(receipts)
    }

    /// In a cluster, a command belongs to the node that took it, unless it names another.
    fn give_home(&self, mut job: Admitted, caller: Caller) -> Result<Admitted, Problem> {
        let Some(leader) = self.leader.as_ref().filter(|_| job.spec.command.is_some()) else { return Ok(job) };
        match job.spec.node.as_deref().or_else(|| leader.home_of(caller.client)) {
            Some(node) if leader.node_names().any(|known| known == node) => job.profile.node = Some(node.to_owned()),
            Some(node) => return Err(Problem::unknown(Code::Invalid, "node", node, leader.node_names())),
            None => return Err(Problem::new(Code::Unavailable, "the node that took this command has gone")),
        }
        job.spec.node.clone_from(&job.profile.node);
        Ok(job)
    }

    fn admit(&self, submission: &mut Submission, known: &Known) -> Result<Vec<Admitted>, Problem> {
        let (now, last_id) = (self.clock.now(), self.scheduler.last_id());
        let (mut admitted, mut keys) = (Vec::with_capacity(submission.jobs.len()), BTreeSet::new());
        let mut added = u64::from(submission.dry_run.unwrap_or(0));
        for (i, job) in std::mem::take(&mut submission.jobs).into_iter().enumerate() {
            let job = self
                .config
                .rules
                .admit(job, submission.role.owner())
                .map_err(|problem| submission.place(i, problem))?;
            let job = self.give_home(job, submission.caller).map_err(|problem| submission.place(i, problem))?;
            if let Some(index) =
                job.spec.parents().filter_map(|it| it.id.batch_index()).find(|index| *index as usize >= i)
            {
                let message = format!("index {index} is not an earlier job of this batch, which counts from 0");
                return Err(submission.place(i, Problem::invalid("after", message)));
            }
            // A job may run after one that comes earlier in the same batch.
            let exists = |id: &JobId| {
                id.batch_index().is_some()
                    || self.scheduler.state(*id).is_some()
                    || known.contains_key(id)
                    || (last_id < *id && id.0 - last_id.0 <= added)
            };
            if let Some(id) = job.spec.parents().map(|parent| parent.id).find(|id| !exists(id)) {
                return Err(submission.place(i, super::unknown_job(id).under("after")));
            }
            let key = job.links.as_ref().and_then(|links| links.unique);
            added += u64::from(
                self.scheduler.key_holder(job.links.as_deref(), now).is_none()
                    && key.is_none_or(|key| keys.insert(key)),
            );
            admitted.push(job);
        }
        // Strangers leave a tenth for admins.
        let limit =
            self.config.bounds.jobs - if submission.role == Role::Admin { 0 } else { self.config.bounds.jobs / 10 };
        if added > 0 && self.scheduler.unfinished() + self.given_up + added > limit {
            let message = format!(
                "the daemon is limited to {limit} jobs that are unfinished, failed or expired; remove some, or raise limits.jobs"
            );
            return Err(Problem::new(Code::Limit, message));
        }
        Ok(admitted)
    }
}

fn place(is_batch: bool, index: usize, problem: Problem) -> Problem {
    if is_batch {
        Problem { message: format!("jobs.{index}: {problem}"), ..problem }.at_index(index).under(index).under("jobs")
    } else {
        problem.under("job")
    }
}

impl Submission {
    fn place(&self, index: usize, problem: Problem) -> Problem {
        place(self.is_batch, index, problem)
    }
}
