//! `submit`: every job is checked before any is queued.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use serde::Serialize;

use super::access::{Principal, Right};
use super::context::Context;
use super::messages::{Background, Effect, ReplyTo};
use super::nodes::Nodes;
use super::tokens::{LIFE, Tokens};
use crate::job::{JobId, JobSpec, KeyHash, NodeId, Owner};
use crate::problem::{Code, Problem};
use crate::protocol::{Receipt, Receipts, Submit};
use crate::rules::Admitted;
use crate::scheduler::FinalStates;
use crate::store::{Token, Write};
use crate::time::Instant;

/// A submit on its way. It may have to wait for a script to be read, and for the store.
pub struct Submission {
    pub to: ReplyTo,
    pub principal: Arc<Principal>,
    /// The node that took it.
    node: Option<NodeId>,
    #[allow(clippy::vec_box, reason = "each job keeps its box all the way to the store")]
    jobs: Vec<Box<JobSpec>>,
    /// Whom each job is submitted as.
    owners: Vec<Option<Owner>>,
    is_batch: bool,
    /// For a dry run, the jobs that are taken as queued before these.
    dry_run: Option<u32>,
    /// It gets its ids when the jobs are queued.
    token: Option<Token>,
    has_sequence: bool,
}

/// A submission that needs to know how these jobs ended, which only the store can tell.
pub struct Lookup(pub Submission, pub Vec<JobId>);

#[derive(Serialize)]
struct Checked {
    dry_run: bool,
    count: usize,
}

impl Submission {
    pub fn new(cx: &Context, to: ReplyTo, principal: Arc<Principal>, submit: Submit) -> Result<Self, Problem> {
        let (jobs, is_batch) = match (submit.job, submit.jobs) {
            (Some(job), None) => (vec![job], false),
            (None, Some(jobs)) => (jobs, true),
            _ => return Err(Problem::new(Code::BadRequest, "submit needs either job or jobs")),
        };
        let dry_run = (submit.dry_run == Some(true)).then(|| submit.ahead.unwrap_or(0));
        if dry_run.is_none() && submit.ahead.is_some() {
            return Err(Problem::invalid("ahead", "ahead has no effect without dry_run; remove it"));
        }
        if submit.token.is_none() && submit.sequence.is_some() {
            return Err(Problem::invalid("sequence", "sequence has no effect without token; remove it"));
        }
        let token = submit.token.map(|token| Token {
            key: principal.token_key(&token),
            sequence: submit.sequence.unwrap_or(0),
            jobs: KeyHash::of(&[&serde_json::to_vec(&jobs).unwrap_or_default()]),
            ids: Vec::new(),
            first_new: None,
        });
        let node = cx.clients.node(to.client);
        let has_sequence = submit.sequence.is_some();
        let mut submission =
            Self { to, principal, node, jobs, owners: Vec::new(), is_batch, dry_run, token, has_sequence };
        for (i, job) in submission.jobs.iter().enumerate() {
            let owner = submission.principal.check_job(job, &cx.config.rules);
            submission.owners.push(owner.map_err(|problem| submission.locate(i, problem))?);
        }
        Ok(submission)
    }

    /// Adds the place of the job at fault.
    fn locate(&self, index: usize, problem: Problem) -> Problem {
        if !self.is_batch {
            return problem.under("job");
        }
        Problem { message: format!("jobs.{index}: {problem}"), ..problem }.at_index(index).under(index).under("jobs")
    }

    fn original<'a>(&self, tokens: &'a mut Tokens, now: Instant) -> Result<Option<&'a Token>, Problem> {
        self.token.as_ref().map_or(Ok(None), |token| tokens.original(token, self.principal.may(Right::Admin), now))
    }

    fn sees_unfinished(&self, cx: &Context, id: JobId) -> bool {
        cx.scheduler.profile(id).is_some_and(|profile| self.principal.sees(profile))
    }

    fn admit(&mut self, cx: &Context, nodes: &Nodes, known: &FinalStates) -> Result<Vec<Admitted>, Problem> {
        let last_id = cx.scheduler.last_id();
        let mut admitted = Vec::with_capacity(self.jobs.len());
        let mut keys = BTreeSet::new();
        let mut added = u64::from(self.dry_run.unwrap_or(0));
        for (i, job) in std::mem::take(&mut self.jobs).into_iter().enumerate() {
            let mut job = cx.config.rules.admit(job, self.owners[i].take()).map_err(|it| self.locate(i, it))?;
            nodes.assign_home(&mut job, self.node).map_err(|problem| self.locate(i, problem))?;
            nodes.check_limits(cx, &job.spec).map_err(|problem| self.locate(i, problem))?;
            for id in job.spec.parents().map(|parent| parent.id) {
                let problem = match id.batch_index() {
                    Some(index) if (index as usize) < i => continue,
                    Some(index) => Problem::new(
                        Code::Invalid,
                        format!("index {index} is not an earlier job of this batch, which counts from 0"),
                    ),
                    None if self.sees_unfinished(cx, id) || known.contains_key(&id) => continue,
                    // A job may run after one that comes earlier in the same batch.
                    None if last_id < id && id.0 - last_id.0 <= added => continue,
                    None => id.unknown(),
                };
                return Err(self.locate(i, problem.under("after")));
            }
            let key = job.links.as_ref().and_then(|links| links.unique);
            let is_held = cx.scheduler.duplicate_of(job.links.as_deref(), cx.now).is_some();
            added += u64::from(!is_held && key.is_none_or(|key| keys.insert(key)));
            admitted.push(job);
        }
        cx.check_job_limit(added, &self.principal)?;
        let edges = admitted.iter().flat_map(|job| job.spec.parents()).filter(|it| !known.contains_key(&it.id)).count();
        cx.config.bounds.check_edges(cx.scheduler.edges(), edges as u64, self.principal.may(Right::Admin))?;
        Ok(admitted)
    }
}

#[derive(Default)]
pub struct Submits {
    pub tokens: Tokens,
    /// Those whose scripts are being read.
    loading: HashMap<ReplyTo, Submission>,
}

impl Submits {
    /// Takes a submission as far as it can go without the store.
    pub fn begin(&mut self, cx: &mut Context, nodes: &Nodes, submission: Submission) -> Option<Lookup> {
        let catalog = &cx.config.rules.catalog;
        let named = submission.jobs.iter().enumerate();
        let named = named.filter_map(|(i, job)| Some((i, job.retry.as_ref()?.backoff.as_ref()?)));
        let names: Vec<_> = named.filter(|(_, name)| !catalog.has(name)).map(|(i, name)| (i, name.clone())).collect();
        if !names.is_empty() {
            let work = Background::LoadScripts { catalog: Arc::clone(catalog), names };
            cx.emit(Effect::Background(submission.to, work));
            cx.clients.block(submission.to);
            self.loading.insert(submission.to, submission);
            return None;
        }
        let resent = submission.original(&mut self.tokens, cx.now).ok().flatten().map(Token::ids);
        let ids = resent.unwrap_or_else(|| {
            // Each costs the store a query, and the jobs have not been checked against any limit yet.
            let named = submission.jobs.iter().flat_map(|job| job.parents()).map(|parent| parent.id);
            BTreeSet::from_iter(named.filter(|id| *id <= cx.scheduler.last_id())).into_iter().collect()
        });
        if ids.iter().any(|id| cx.scheduler.state(*id).is_none()) {
            cx.clients.block(submission.to);
            return Some(Lookup(submission, ids));
        }
        self.conclude(cx, nodes, submission, &FinalStates::default());
        None
    }

    pub fn on_scripts(
        &mut self,
        cx: &mut Context,
        nodes: &Nodes,
        to: ReplyTo,
        loaded: Result<(), (usize, Problem)>,
    ) -> Option<Lookup> {
        let submission = self.loading.remove(&to)?;
        if let Err((i, problem)) = loaded {
            cx.refuse(to, submission.locate(i, problem.under("retry")));
            return None;
        }
        // From the start, since a reload may have brought another catalog.
        self.begin(cx, nodes, submission)
    }

    /// `known` has each job that the submission names and that is final.
    pub fn conclude(&mut self, cx: &mut Context, nodes: &Nodes, mut submission: Submission, known: &FinalStates) {
        let to = submission.to;
        let count = submission.jobs.len();
        match self.queue(cx, nodes, &mut submission, known) {
            Err(problem) => cx.refuse(to, problem),
            Ok(_) if submission.dry_run.is_some() => cx.reply(to, Checked { dry_run: true, count }),
            Ok(jobs) if submission.is_batch => cx.reply(to, Receipts { jobs }),
            Ok(jobs) => cx.reply(to, jobs[0]),
        }
    }

    fn queue(
        &mut self,
        cx: &mut Context,
        nodes: &Nodes,
        submission: &mut Submission,
        known: &FinalStates,
    ) -> Result<Vec<Receipt>, Problem> {
        if let Some(original) = submission.original(&mut self.tokens, cx.now)? {
            let state = |id| cx.scheduler.state(id).or(known.get(&id).copied());
            return Ok(original.receipts(state));
        }
        cx.check_space()?;
        let jobs = submission.admit(cx, nodes, known)?;
        if submission.dry_run.is_some() {
            return Ok(Vec::new());
        }
        let receipts = cx.scheduler.submit_all(jobs, known, cx.now);
        if let Some(token) = submission.token.take() {
            let first_new =
                receipts.iter().find(|receipt| submission.has_sequence && !receipt.duplicate).map(|new| new.id);
            let token = Token { first_new, ..token.with_ids(receipts.iter().map(|receipt| receipt.id)) };
            self.tokens.add(cx.now + LIFE, token.clone());
            cx.write(Write::Token { token, until: cx.now + LIFE, now: cx.now });
        }
        Ok(receipts)
    }
}
