//! Where each request goes.

use std::sync::Arc;

use super::Engine;
use crate::engine::access::Principal;
use crate::engine::bulk::Bulk;
use crate::engine::clients::Incoming;
use crate::engine::exclusive::{ExclusiveOp, ImportRequest};
use crate::engine::journal::Pending;
use crate::engine::messages::{Background, BackgroundDone, ClientId, Effect, ReplyTo, StoreCopy, ToClient};
use crate::engine::submit::Submission;
use crate::engine::{control, definitions, reads, reports, steering, update};
use crate::job::JobPatch;
use crate::problem::Problem;
use crate::protocol::{Download, Request, Selection, Update};
use crate::store::{Action, Query, Read, Recorded};
use crate::time::Span;

impl Engine {
    pub(super) fn on_request(&mut self, client: ClientId, incoming: Incoming) {
        self.leases.end_wait(&mut self.cx, client);
        let Incoming::Request { slot, request, id } = incoming else { return };
        let to = ReplyTo { client, slot };
        let Some(principal) = self.cx.clients.principal(to.client).cloned() else { return };
        if id.is_some_and(|id| !self.resends.begin(&mut self.cx, to, id)) {
            return;
        }
        if let Err(problem) = principal.check(&request).and_then(|()| self.route(to, principal, request)) {
            self.cx.refuse(to, problem);
        }
    }

    /// Each arm sees to its reply, unless it gives a problem back.
    fn route(&mut self, to: ReplyTo, principal: Arc<Principal>, request: Request) -> Result<(), Problem> {
        let cx = &mut self.cx;
        match request {
            Request::Submit(submit) => {
                let submission = Submission::new(cx, to, principal, submit)?;
                if let Some(lookup) = self.submits.begin(cx, &self.nodes, submission) {
                    self.exclusive.push(ExclusiveOp::Submit(lookup));
                }
            }
            Request::Show(show) if show.reveals() => reads::reveal(cx, to, show.id),
            Request::Show(show) => self.waiters.show(cx, to, show.id),
            Request::Wait(wait) => self.waiters.wait(cx, to, wait.id, cx.now + wait.timeout.unwrap_or(Span::FOREVER)),
            Request::List(list) => reads::list(cx, to, &principal, *list)?,
            Request::Count(count) => {
                let scan = cx.scan(count.filter.unwrap_or_default(), cx.visible_to(&principal), usize::MAX);
                cx.clients.block(to);
                cx.ask(Read::Count { scan: Box::new(scan), counted: 0 }, Pending::Count(to));
            }
            Request::Compact(_) => {
                cx.clients.block(to);
                cx.ask(Query::Compact, Pending::Compact(to));
            }
            Request::Logs(logs) => reads::logs(cx, to, logs),
            Request::Follow(follow) => self.followers.follow(cx, to, &principal, &follow),
            Request::Status(_) => self.status(to, false),
            Request::Metrics(_) => self.status(to, true),
            Request::Failures(_) => cx.ask(Read::Failures, Pending::Failures(to)),
            Request::Policies(_) => reads::in_background(cx, to, Background::Policies(cx.config.rules.clone())),
            Request::Schedules(request) => steering::forecast(cx, to, request)?,
            Request::RunSchedule(run) => steering::run(cx, to, &principal, &run)?,
            Request::SkipSchedule(of) => steering::skip(cx, to, &of.name)?,
            Request::PauseSchedule(pause) => steering::pause(cx, to, &pause)?,
            Request::ResumeSchedule(of) => steering::resume(cx, to, &of.name)?,
            Request::Tries(of) => {
                cx.clients.block(to);
                cx.ask(Read::Job(of.id), Pending::Tries(to, of.id));
            }
            Request::Events(_) => {
                cx.clients.subscribers.insert(to.client);
                cx.emit(Effect::Client(to.client, ToClient::Subscribed));
                cx.reply_done(to);
            }
            Request::Cancel(selection) => self.bulk(to, principal, Action::Cancel, *selection, None)?,
            Request::Retry(selection) => self.bulk(to, principal, Action::Retry, *selection, None)?,
            Request::Remove(selection) => self.bulk(to, principal, Action::Remove, *selection, None)?,
            Request::Update(update) => self.update(to, principal, *update)?,
            Request::Pause(of) => control::pause(cx, to, &of, true)?,
            Request::Resume(of) => control::pause(cx, to, &of, false)?,
            Request::Probe(of) => control::probe(cx, to, &of.target)?,
            Request::Forget(of) => {
                self.nodes.forget(cx, to, &of.node)?;
                self.boots.forget(&of.node);
            }
            Request::PutQueue(put) => definitions::put_queue(cx, to, put)?,
            Request::DeleteQueue(of) => definitions::delete_queue(cx, to, &of.queue)?,
            Request::PutSchedule(put) => definitions::begin_put_schedule(cx, &self.nodes, to, put)?,
            Request::DeleteSchedule(of) => definitions::delete_schedule(cx, to, &of.name)?,
            Request::CheckConfig(_) => reads::in_background(cx, to, Background::CheckConfig(cx.config.origin.clone())),
            Request::Secrets(_) => self.secrets.list(cx, to),
            Request::PutSecret(put) => self.secrets.put(cx, to, put)?,
            Request::DeleteSecret(of) => self.secrets.delete(cx, to, of.name)?,
            Request::Lease(lease) => self.leases.lease(cx, &mut self.resends, to, lease)?,
            Request::Heartbeat(heartbeat) => reports::heartbeat(cx, to, heartbeat)?,
            Request::Release(release) => reports::release(cx, to, &release)?,
            Request::Finish(finish) => reports::finish(cx, to, finish)?,
            Request::FinishAll(finish) => reports::finish_all(cx, to, finish)?,
            Request::Reload(_) => {
                cx.clients.block(to);
                cx.emit(Effect::Reload(to));
            }
            Request::Backup(download) => self.download(to, StoreCopy::Backup, &download),
            Request::Export(download) => self.download(to, StoreCopy::Export, &download),
            Request::Import(upload) => {
                ImportRequest::check(cx, &principal, upload.renumber.unwrap_or(false), 0)?;
                reads::in_background(cx, to, Background::Upload(upload));
            }
        }
        Ok(())
    }

    fn status(&mut self, to: ReplyTo, as_metrics: bool) {
        let mut status = self.cx.scheduler.status(self.cx.now);
        env!("CARGO_PKG_VERSION").clone_into(&mut status.version);
        status.started_at = self.started_at;
        status.now = self.cx.wall();
        self.nodes.add_to(&self.cx, &mut status);
        if as_metrics {
            // They are written in the background, where a client has one piece of work at a time.
            self.cx.clients.block(to);
        }
        self.cx.ask(Query::Counts, Pending::Status { to, status: Box::new(status), as_metrics });
    }

    fn update(&mut self, to: ReplyTo, who: Arc<Principal>, request: Update) -> Result<(), Problem> {
        let values =
            update::check(&self.cx, &self.nodes, &who, &request.set).map_err(|problem| problem.under("set"))?;
        let catalog = Arc::clone(&self.cx.config.rules.catalog);
        if let Some(name) = values.retry.and_then(|retry| retry.backoff).filter(|name| !catalog.has(name)) {
            self.cx.emit(Effect::Background(to, Background::LoadScripts { catalog, names: vec![(0, name)] }));
            self.cx.clients.block(to);
            self.exclusive.loading.insert(to, (who, request));
            return Ok(());
        }
        let Update { ids, mut filter, expect, seen, set } = request;
        if let Some(filter) = &mut filter {
            set.narrow(filter);
        }
        self.bulk(to, who, Action::Update, Selection { ids, filter, expect, seen }, Some(set))
    }

    fn bulk(
        &mut self,
        to: ReplyTo,
        who: Arc<Principal>,
        action: Action,
        selection: Selection,
        patch: Option<JobPatch>,
    ) -> Result<(), Problem> {
        let progress = match self.resends.recorded(self.resends.id(to)) {
            Some(Recorded::Progress(progress)) => Some(progress),
            _ => None,
        };
        let bulk = Bulk::new(&self.cx, to, who, action, selection, patch, progress)?;
        match bulk.matches_to_count() {
            Some(scan) => {
                self.cx.ask(Read::Count { scan, counted: 0 }, Pending::Expect(to));
                self.exclusive.counting.insert(to, bulk);
            }
            None => self.exclusive.push(ExclusiveOp::Bulk(bulk)),
        }
        self.cx.clients.block(to);
        Ok(())
    }

    /// The copy is made on another connection to the database, which sees only what is committed.
    fn download(&mut self, to: ReplyTo, copy: StoreCopy, request: &Download) {
        self.cx.clients.block(to);
        self.cx.ask(Query::Barrier, Pending::Download(to, copy, request.offset.unwrap_or(0)));
    }

    pub(super) fn on_background(&mut self, to: ReplyTo, done: BackgroundDone) {
        match done {
            BackgroundDone::Reply(line) => self.cx.step.replies.push((to, line)),
            BackgroundDone::ScriptsLoaded(loaded) => {
                if let Some((who, request)) = self.exclusive.loading.remove(&to) {
                    let loaded = loaded.map_err(|(_, problem)| problem.under("retry").under("set"));
                    if let Err(problem) = loaded.and_then(|()| self.update(to, who, request)) {
                        self.cx.refuse(to, problem);
                    }
                } else if let Some(lookup) = self.submits.on_scripts(&mut self.cx, &self.nodes, to, loaded) {
                    self.exclusive.push(ExclusiveOp::Submit(lookup));
                }
            }
            BackgroundDone::ScheduleChecked(put, schedule) => {
                definitions::put_schedule(&mut self.cx, &self.nodes, to, put, schedule)
            }
            BackgroundDone::Uploaded { mut import, renumber } => {
                // A client stays for as long as it is blocked.
                let Some(principal) = self.cx.clients.principal(to.client).cloned() else { return };
                import.home = self.nodes.name(self.cx.clients.node(to.client)).map(str::to_owned);
                self.exclusive.push(ExclusiveOp::Import(ImportRequest { to, principal, import, renumber }));
            }
        }
    }
}
