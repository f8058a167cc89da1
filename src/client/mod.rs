//! A blocking client of the daemon, over its socket or its HTTP API.

mod api;
mod definitions;
mod link;
mod socket;
mod waits;
mod work;

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::config::SERVICE_USER;
use crate::job::{Filter, Job, JobId, JobSpec};
use crate::problem::{Code, Problem};
use crate::protocol::{
    self, Counted, Done, Event, JobReply, ListRequest, Logs, Output, Page, Receipt, Receipts, Request, Selection,
    Status, Submit,
};
use crate::time::Span;
use api::Server;
use link::{Address, Link};
use socket::SocketPath;
use waits::Waits;

pub use work::{Handlers, Task, TaskError};

const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a request did not succeed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// Nothing could be reached at the socket.
    #[error("no daemon at {}: {source}", socket.display())]
    NoDaemon {
        /// The path that was tried.
        socket: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// Nothing could be reached at the URL.
    #[error("no daemon at {url}: {source}")]
    Unreachable {
        /// The URL that was tried.
        url: String,
        /// What the system said.
        source: io::Error,
    },
    /// The URL, the token or the CA file cannot be used, or the server is not the daemon that they describe.
    #[error("{0}")]
    BadServer(String),
    /// A default socket path belongs to another user, so nothing was sent.
    #[error("{} belongs to user {uid}, who is neither you, root nor {SERVICE_USER}; nothing was sent to it", socket.display())]
    Untrusted {
        /// The path that was tried.
        socket: PathBuf,
        /// Its owner.
        uid: u32,
    },
    /// The daemon went away and did not come back, so the request may or may not have taken effect.
    #[error("lost the daemon before it answered: {0}")]
    Lost(io::Error),
    /// The daemon answered with something that this version cannot read.
    #[error("cannot read the daemon's reply: {0}")]
    Garbled(#[from] serde_json::Error),
    /// The daemon refused, and changed nothing.
    #[error(transparent)]
    Refused(#[from] Problem),
}

type Result<T> = std::result::Result<T, ClientError>;

/// One connection to the daemon.
///
/// If the daemon restarts, a request that is safe to repeat is sent again, for up to a minute.
/// That includes submits, which go under a token.
///
/// ```no_run
/// use retryd::{Client, JobSpec, State};
///
/// let mut client = Client::connect("/run/retryd.sock")?;
/// let id = client.submit(JobSpec::command(["rsync", "-a", "/srv/a/", "backup:a/"]))?.id;
/// assert_eq!(client.wait(id, None)?.state, State::Succeeded);
/// # Ok::<(), retryd::ClientError>(())
/// ```
pub struct Client {
    address: Address,
    link: Option<Link>,
    patience: Duration,
    /// When the daemon became unreachable, if it still is.
    unreachable_since: Option<Instant>,
    line: Vec<u8>,
    /// All of its submits go under this token, each with the next sequence.
    submit_token: u128,
    sequence: u64,
}

/// An empty variable counts as one that is not set.
fn variable(name: &str) -> Option<std::ffi::OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

impl Client {
    /// Fails at once if no daemon is there.
    pub fn connect(socket: impl AsRef<Path>) -> Result<Self> {
        Self::open(socket.as_ref(), false)
    }

    /// Connects to a daemon's HTTP API, and fails at once if none is there. A `ca_file` is trusted in place of the
    /// system's authorities.
    pub fn connect_url(url: &str, token: &str, ca_file: Option<&Path>) -> Result<Self> {
        Self::at(Address::Api(Arc::new(Server::new(url, token, ca_file)?)))
    }

    /// Connects to `RETRYD_URL` with `RETRYD_TOKEN` and any `RETRYD_CA_FILE`, or else to `RETRYD_SOCKET`.
    pub fn from_env() -> Result<Self> {
        match (variable("RETRYD_URL"), variable("RETRYD_SOCKET")) {
            (Some(url), _) => Self::at_url(&url.to_string_lossy()),
            (None, Some(socket)) => Self::connect(socket),
            (None, None) => Err(ClientError::BadServer("neither RETRYD_URL nor RETRYD_SOCKET is set".to_owned())),
        }
    }

    /// Takes the token and the CA file from the environment.
    pub(crate) fn at_url(url: &str) -> Result<Self> {
        let missing = || ClientError::BadServer("a daemon's URL needs a token in RETRYD_TOKEN".to_owned());
        let token = variable("RETRYD_TOKEN").ok_or_else(missing)?;
        Self::connect_url(url, &token.to_string_lossy(), variable("RETRYD_CA_FILE").as_deref().map(Path::new))
    }

    /// Connects to a socket. A default path is used only if a trusted user owns it.
    pub(crate) fn open(socket: &Path, is_default: bool) -> Result<Self> {
        Self::at(Address::Socket(SocketPath { path: socket.to_owned(), is_default }))
    }

    fn at(address: Address) -> Result<Self> {
        let link = Some(Link::connect(&address)?);
        Ok(Self {
            address,
            link,
            patience: RECONNECT_TIMEOUT,
            unreachable_since: None,
            line: Vec::new(),
            submit_token: rand::random(),
            sequence: 0,
        })
    }

    /// A second connection to the same daemon.
    pub(crate) fn another(&self) -> Result<Self> {
        Self::at(self.address.clone())
    }

    /// Sets how long a request waits for a daemon that has gone away.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    fn link(&mut self) -> Result<&mut Link> {
        let link = self.link.take().map_or_else(|| Link::connect(&self.address), Ok)?;
        Ok(self.link.insert(link))
    }

    fn send(&mut self, request: &Request) -> Result<()> {
        self.link()?.send(request)
    }

    fn read_line(&mut self) -> Result<()> {
        let link = self.link.as_mut().ok_or(ClientError::Lost(ErrorKind::NotConnected.into()))?;
        let began = Instant::now();
        let read = link.read_line(&mut self.line);
        if read.is_err() {
            self.link = None;
        }
        // If the request blocked this long, the daemon was up again, so the time limit starts anew.
        self.unreachable_since.take_if(|_| read.is_ok() || began.elapsed() > self.patience / 2);
        read
    }

    fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.read_line()?;
        Ok(protocol::decode(&self.line)??)
    }

    /// Pauses before another try if the daemon may be back soon, and otherwise returns the error.
    fn pause_or_fail(&mut self, error: ClientError) -> Result<()> {
        if !matches!(error, ClientError::NoDaemon { .. } | ClientError::Unreachable { .. } | ClientError::Lost(_)) {
            return Err(error);
        }
        let unreachable_since = self.unreachable_since.get_or_insert_with(Instant::now).elapsed();
        if unreachable_since >= self.patience {
            self.unreachable_since = None;
            return Err(error);
        }
        std::thread::sleep((unreachable_since / 4).clamp(Duration::from_millis(5), Duration::from_millis(250)));
        Ok(())
    }

    pub(crate) fn call<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        // A second `retry` or `run_schedule` could run a job again, and a transfer belongs to its connection.
        let may_repeat = !matches!(
            request,
            Request::Retry(_) | Request::RunSchedule(_) | Request::Backup(_) | Request::Export(_) | Request::Import(_)
        );
        let mut in_doubt_since = None;
        loop {
            match self.send(request).and_then(|()| self.receive()) {
                // A cluster's refusal does not rule out that an earlier try took effect.
                Err(ClientError::Refused(Problem { code, message, .. }))
                    if may_repeat
                        && (code == Code::InDoubt || (code == Code::Unavailable && in_doubt_since.is_some())) =>
                {
                    self.unreachable_since = Some(*in_doubt_since.get_or_insert_with(Instant::now));
                    self.pause_or_fail(ClientError::Lost(io::Error::other(message)))?;
                }
                Err(error) if may_repeat => {
                    self.pause_or_fail(error)?;
                    in_doubt_since = self.unreachable_since;
                }
                reply => return reply,
            }
        }
    }

    /// Queues a job. Once this returns, the job is on disk.
    pub fn submit(&mut self, job: JobSpec) -> Result<Receipt> {
        let submit = Submit { job: Some(Box::new(job)), ..self.next_submit() };
        self.call(&Request::Submit(submit))
    }

    /// Queues all of `jobs`, or none.
    pub fn submit_all(&mut self, jobs: Vec<JobSpec>) -> Result<Vec<Receipt>> {
        let jobs = jobs.into_iter().map(Box::new).collect();
        let submit = Submit { jobs: Some(jobs), ..self.next_submit() };
        self.call(&Request::Submit(submit)).map(|receipts: Receipts| receipts.jobs)
    }

    /// A submit with no jobs yet, which is safe to send again if this client ever does that.
    fn next_submit(&mut self) -> Submit {
        if self.patience.is_zero() {
            return Submit::default();
        }
        self.sequence += 1;
        Submit {
            token: Some(format!("{:032x}", self.submit_token)),
            sequence: Some(self.sequence),
            ..Submit::default()
        }
    }

    /// A job as it stands.
    pub fn show(&mut self, id: JobId) -> Result<Job> {
        self.call(&Request::show(id)).map(|shown: JobReply| shown.job)
    }

    /// A job with its variables, stdin, headers and body as they are sent, less its named secrets. It is for admins.
    pub fn reveal(&mut self, id: JobId) -> Result<Job> {
        self.call(&Request::reveal(id)).map(|shown: JobReply| shown.job)
    }

    /// Blocks until the job is final. Past `timeout`, it is refused with [`Code::Timeout`].
    pub fn wait(&mut self, id: JobId, timeout: Option<Span>) -> Result<Job> {
        let mut finished = None;
        self.wait_all(&[id], timeout, |job| finished = Some(job))?;
        finished.ok_or(ClientError::Lost(ErrorKind::UnexpectedEof.into()))
    }

    /// Gives each job to `finished` once it is final, in the order of `ids`.
    pub fn wait_all(&mut self, ids: &[JobId], timeout: Option<Span>, mut finished: impl FnMut(Job)) -> Result<()> {
        let began = Instant::now();
        let mut left = ids;
        let mut waits = Waits::default();
        while !left.is_empty() {
            let timeout = timeout.map(|timeout| Duration::from(timeout).saturating_sub(began.elapsed()).into());
            match waits.next(self, left, timeout) {
                Ok(jobs) => {
                    left = &left[jobs.len()..];
                    for job in jobs {
                        finished(job);
                    }
                }
                Err(error) => {
                    // The connection is dropped, or replies to the other waits would be taken for later ones.
                    self.link = None;
                    waits = Waits::default();
                    match error {
                        ClientError::Refused(Problem { code: Code::DiskFull, .. }) => {
                            std::thread::sleep(Duration::from_millis(250))
                        }
                        error => self.pause_or_fail(error)?,
                    }
                }
            }
        }
        Ok(())
    }

    /// One page of jobs. Pass its cursor to get the next.
    pub fn list(&mut self, request: ListRequest) -> Result<Page> {
        self.call(&Request::List(Box::new(request)))
    }

    /// How many jobs match.
    pub fn count(&mut self, filter: Filter) -> Result<u64> {
        self.call(&Request::count(filter)).map(|counted: Counted| counted.count)
    }

    /// One piece of an attempt's output. Pass its offset to get the next.
    pub fn logs(&mut self, request: Logs) -> Result<Output> {
        self.call(&Request::Logs(request))
    }

    /// Blocks until it is worth reading an attempt's output again: it has begun, has ended, or has written more.
    /// `written` is 0 at first, and then what the last call returned.
    pub fn follow(&mut self, id: JobId, attempt: u32, written: u64) -> Result<u64> {
        let request = Request::Follow(protocol::Follow { id, attempt, written: Some(written) });
        self.call(&request).map(|followed: protocol::Followed| followed.written)
    }

    /// The daemon at a glance.
    pub fn status(&mut self) -> Result<Status> {
        self.call(&Request::STATUS)
    }

    /// Ends unfinished jobs.
    pub fn cancel(&mut self, jobs: impl Into<Selection>) -> Result<Counted> {
        self.call(&Request::Cancel(Box::new(jobs.into())))
    }

    /// Gives final jobs a fresh budget, and makes waiting ones due now.
    pub fn retry(&mut self, jobs: impl Into<Selection>) -> Result<Counted> {
        self.call(&Request::Retry(Box::new(jobs.into())))
    }

    /// Deletes final jobs, with their history and output.
    pub fn remove(&mut self, jobs: impl Into<Selection>) -> Result<Counted> {
        self.call(&Request::Remove(Box::new(jobs.into())))
    }

    /// Changes fields of waiting and final jobs. Those that are running, or would become invalid, are skipped.
    pub fn update(&mut self, jobs: impl Into<Selection>, set: crate::job::JobPatch) -> Result<Counted> {
        let Selection { ids, filter, expect, seen } = jobs.into();
        self.call(&Request::Update(Box::new(crate::protocol::Update { ids, filter, expect, seen, set })))
    }

    /// Keeps a queue from starting attempts or, with `false`, lets it again.
    pub fn pause(&mut self, queue: &str, paused: bool) -> Result<()> {
        self.call(&Request::pause(Some(queue), None, paused)).map(|Done {}| ())
    }

    /// Keeps a tenant's jobs from starting, in one queue or in all, or with `false` lets them again.
    /// Resuming a tenant in all queues also ends its pauses in single ones.
    pub fn pause_tenant(&mut self, tenant: &str, queue: Option<&str>, paused: bool) -> Result<()> {
        self.call(&Request::pause(queue, Some(tenant), paused)).map(|Done {}| ())
    }

    /// Lets a held target's next probe go now.
    pub fn probe(&mut self, target: &str) -> Result<()> {
        self.call(&Request::probe(target)).map(|Done {}| ())
    }

    /// All that happens from now on. The last item is the error that ended the stream.
    pub fn events(mut self) -> Result<impl Iterator<Item = Result<Event>>> {
        self.call::<Done>(&Request::EVENTS)?;
        Ok(std::iter::from_fn(move || {
            self.link.is_some().then(|| self.read_line().and_then(|()| Ok(serde_json::from_slice(&self.line)?)))
        }))
    }
}
