//! The requests that change nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::unknown_job;
use crate::daemon::access::Role;
use crate::daemon::clients::Caller;
use crate::daemon::connection::Asked;
use crate::daemon::journal::Answer;
use crate::daemon::server::Server;
use crate::job::{Filter, Job, JobId, State, Stream};
use crate::problem::{Code, Problem};
use crate::protocol::{Failures, ListRequest, Logs, Measured, Output, QueueStatus, Shown, Status};
use crate::store::Query;
use crate::time::Span;

const PAGE: u32 = 100;
const MAX_PAGE: u32 = 1000;

/// About how much memory the parts of a job take that can be large.
fn size(job: &Job) -> usize {
    let json = [&job.task, &job.result].into_iter().flatten().map(|json| json.as_str().len());
    let arguments = job.command.iter().flatten().map(|argument| argument.0.len());
    let variables = job.env.iter().flatten().map(|(name, _)| name.len());
    let call = job.http.iter().flat_map(|http| http.headers.keys().chain([&http.url])).map(String::len);
    let parents = [&job.after, &job.after_any].into_iter().flatten().map(|ids| size_of_val(ids.as_slice()));
    let attempts =
        job.attempts.iter().map(|attempt| size_of_val(attempt) + attempt.message.as_ref().map_or(0, String::len));
    let parts = json.chain(arguments).chain(variables).chain(call).chain(parents).chain(attempts);
    parts.map(|len| len + size_of::<String>()).sum()
}

impl Server {
    fn describe(&self, job: &mut Job, role: Role) {
        self.scheduler.describe(job, self.clock.now());
        if role != Role::Admin {
            job.hide_operation();
        }
    }

    pub fn show(&mut self, caller: Caller, role: Role, id: JobId) {
        self.fetch(caller, role, id, self.clients.allowance(role).0);
    }

    /// Takes up a request that [`fetch`](Self::fetch) has put off.
    pub fn show_at_last(&mut self, caller: Caller, asked: Asked) {
        let Some(role) = self.clients.role(caller.client) else { return };
        self.absorb();
        match asked {
            // It has been retried meanwhile.
            Asked::Wait(id) if self.scheduler.state(id).is_some() => self.wait(caller, role, id, None),
            Asked::Wait(id) | Asked::Show(id) => self.fetch(caller, role, id, usize::MAX),
        }
    }

    /// Answers with a job. A few bytes can ask for megabytes, so while the client has more than
    /// `allowance` of jobs to take, the job is not even read.
    fn fetch(&mut self, caller: Caller, role: Role, id: JobId, allowance: usize) {
        let Some(connection) = self.clients.connection(caller.client) else { return };
        let fetched = Arc::clone(&connection.fetched);
        // This is also called while changes are being absorbed, so it goes to the journal itself.
        self.journal.ask(move |db| {
            if fetched.load(Ordering::Relaxed) > allowance {
                return Ok(Answer::Then(Box::new(move |server| server.clients.put_off(caller, id))));
            }
            // To a stranger, another's job looks like none at all.
            let job = db.job(id)?.filter(|job| role.sees(job.owner));
            let size = job.as_ref().map_or(0, size);
            fetched.fetch_add(size, Ordering::Relaxed);
            Ok(Answer::Then(Box::new(move |server| {
                if let Some(connection) = server.clients.connection(caller.client) {
                    connection.note_fetched(caller.slot, size);
                }
                let shown = job.ok_or_else(|| unknown_job(id)).map(|mut job| {
                    server.describe(&mut job, role);
                    Shown { job }
                });
                server.answer(caller, shown);
            })))
        });
    }

    pub(super) fn wait(&mut self, caller: Caller, role: Role, id: JobId, timeout: Option<Span>) {
        if let Some(connection) = self.clients.connection(caller.client) {
            connection.note_wait(caller.slot);
        }
        match self.scheduler.profile(id).filter(|profile| role.sees(profile.owner)) {
            Some(_) => self.waiters.add(caller, id, self.clock.now() + timeout.unwrap_or(Span::FOREVER)),
            None => self.show(caller, role, id),
        }
    }

    pub(super) fn query(&self, filter: Filter, role: Role, limit: usize) -> Query {
        let among = (filter.states() == [State::Running])
            .then(|| self.scheduler.grants().into_iter().map(|(id, _)| id).collect());
        Query { among, ..Query::new(filter, role.owner(), self.wall(), limit) }
    }

    pub(super) fn list(&mut self, caller: Caller, role: Role, request: ListRequest) -> Result<(), Problem> {
        let limit = request.limit.unwrap_or(PAGE).min(MAX_PAGE);
        if limit == 0 {
            return Err(Problem::invalid("limit", "limit must be at least 1"));
        }
        let query = self.query(request.filter.unwrap_or_default(), role, limit as usize);
        let query = Query { cursor: request.cursor, newest_first: request.newest_first.unwrap_or(false), ..query };
        // One page at a time for each client, so that a pipeline of them cannot fill a commit.
        self.clients.hold(caller);
        self.ask(
            move |db| db.page(&query),
            move |server, mut page| {
                page.jobs.iter_mut().for_each(|job| server.describe(job, role));
                server.answer(caller, Ok(page));
            },
        );
        Ok(())
    }

    pub(super) fn logs(&mut self, caller: Caller, role: Role, request: Logs) {
        let (id, stream) = (request.id, request.stream.unwrap_or(Stream::Stdout));
        self.ask(
            move |db| match db.job(id)?.filter(|job| role.sees(job.owner)) {
                Some(job) => Ok((db.output(&job, &request)?, request)),
                None => Ok((Err(unknown_job(id)), request)),
            },
            move |server, (mut output, request)| {
                // In a cluster, a running attempt's output is still on its node.
                if let (Some(leader), Ok(running @ Output { running: true, .. })) = (&mut server.leader, &output) {
                    let grant = server.scheduler.grant(id).filter(|_| server.scheduler.attempts(id) == running.attempt);
                    // It has ended since the store was read, and the store now has its output.
                    let Some(grant) = grant else { return server.logs(caller, role, request) };
                    let Some(unread) = leader.peek(caller, id, stream, &grant, running.clone()) else { return };
                    output = Ok(unread);
                }
                server.answer(caller, output);
            },
        );
    }

    pub(super) fn status(&mut self, caller: Caller) {
        self.with_status(move |server, status| server.answer(caller, Ok(status)));
    }

    pub(super) fn metrics(&mut self, caller: Caller) {
        self.with_status(move |server, status| {
            let text = server.metrics.render(&status, server.wall());
            server.answer(
                caller,
                text.map(|text| Measured { text }).map_err(|error| Problem::new(Code::Internal, error.to_string())),
            );
        });
    }

    fn with_status(&mut self, then: impl FnOnce(&mut Self, Status) + Send + 'static) {
        let mut status = self.scheduler.status(self.clock.now());
        self.add_nodes(&mut status);
        (status.version, status.started_at) = (env!("CARGO_PKG_VERSION").to_owned(), self.started_at);
        self.ask(
            |db| Ok(db.counts()),
            move |server, finals| {
                for (name, counts) in finals.into_iter().filter(|(_, counts)| *counts != Default::default()) {
                    let at = status.queues.binary_search_by(|queue| queue.name.cmp(&name)).unwrap_or_else(|at| {
                        status.queues.insert(at, QueueStatus { name, ..QueueStatus::default() });
                        at
                    });
                    status.queues[at].counts += counts;
                }
                status.queues.iter().for_each(|queue| status.counts += queue.counts);
                then(server, status);
            },
        );
    }

    pub(super) fn failures(&mut self, caller: Caller) {
        self.ask(|db| db.failures(), move |server, groups| server.answer(caller, Ok(Failures { groups })));
    }
}
