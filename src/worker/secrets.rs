//! Gives attempts their secrets. Files are read on a thread of its own, since a read can block.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use super::CannotStart;
use crate::config::SecretFiles;
use crate::job::{JobSpec, Mark, SecretStates, SecretValues, insert_secrets};
use crate::wake::{self, Inbox, Waker};

/// How often all files are read, so that the jobs of one that has come back go on with no reload.
const POLL: Duration = Duration::from_secs(1);

/// Puts the job's secrets into it, or says which one is missing. A file goes before the store.
pub fn fill_secrets(job: &mut JobSpec, files: &mut SecretFiles, stored: &SecretValues) -> Result<(), String> {
    insert_secrets(job, |name, purpose| {
        let from_store = || {
            let value = stored.get(name).ok_or("the config has no such secret")?;
            value.fault(purpose).map_or_else(|| Ok(value.clone()), Err)
        };
        let value = files.read(name, purpose).unwrap_or_else(from_store);
        value.map_err(|cause| format!("secret '{name}' cannot be used: {cause}"))
    })
}

enum Task {
    Configure(SecretFiles),
    Fill(Mark, Box<JobSpec>, SecretValues),
}

enum Finding {
    States(Arc<SecretStates>),
    /// With no job, one of its secrets is missing.
    Filled(Mark, Option<Box<JobSpec>>),
}

/// `T` is what the caller keeps of an attempt while its secrets are read.
pub struct SecretReader<T> {
    files: SecretFiles,
    states: Arc<SecretStates>,
    /// The thread is started once it is needed.
    tasks: Option<Sender<Task>>,
    findings: Inbox<Finding>,
    waiting: BTreeMap<Mark, T>,
}

impl<T> SecretReader<T> {
    pub fn new(files: &SecretFiles, waker: &Waker) -> Self {
        let mut reader = Self {
            files: SecretFiles::default(),
            states: Arc::default(),
            tasks: None,
            findings: waker.inbox(),
            waiting: BTreeMap::new(),
        };
        reader.configure(files);
        reader
    }

    pub fn configure(&mut self, files: &SecretFiles) {
        self.files = files.clone();
        if self.tasks.is_none() {
            self.states = Arc::new(files.states());
        }
        if (self.tasks.is_some() || !files.is_empty())
            && let Err(CannotStart(cause)) = self.send(Task::Configure(files.clone()))
        {
            log::warn!("cannot watch the files of secrets, so one that is missing now needs a reload: {cause}");
        }
    }

    fn send(&mut self, task: Task) -> Result<(), CannotStart> {
        if self.tasks.is_none() {
            let (sender, tasks) = crossbeam_channel::unbounded();
            let watcher = Watcher {
                files: self.files.clone(),
                states: Arc::clone(&self.states),
                findings: self.findings.sender(),
            };
            std::thread::Builder::new().name("secrets".to_owned()).spawn(move || watcher.run(&tasks))?;
            self.tasks = Some(sender);
        }
        let sent = self.tasks.as_ref().and_then(|tasks| tasks.send(task).ok());
        sent.ok_or_else(|| CannotStart("the thread that reads secrets has ended, which is a bug".to_owned()))
    }

    /// How this machine's files stand.
    pub fn states(&self) -> Arc<SecretStates> {
        Arc::clone(&self.states)
    }

    /// The job comes back from [`receive`](Self::receive).
    pub fn fill(&mut self, mark: Mark, kept: T, job: Box<JobSpec>, stored: SecretValues) -> Result<(), CannotStart> {
        self.send(Task::Fill(mark, job, stored))?;
        self.waiting.insert(mark, kept);
        Ok(())
    }

    /// The attempts whose secrets have been looked up. One with no job lacks a secret.
    pub fn receive(&mut self) -> Vec<(T, Option<Box<JobSpec>>)> {
        let mut filled = Vec::new();
        for finding in self.findings.take() {
            match finding {
                Finding::States(states) => self.states = states,
                Finding::Filled(mark, job) => filled.extend(self.waiting.remove(&mark).map(|kept| (kept, job))),
            }
        }
        filled
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Gives up on an attempt, if it is still waiting here.
    pub fn take(&mut self, mark: Mark) -> Option<T> {
        self.waiting.remove(&mark)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.waiting).into_values()
    }
}

/// The state of the thread.
struct Watcher {
    files: SecretFiles,
    states: Arc<SecretStates>,
    findings: wake::Sender<Finding>,
}

impl Watcher {
    fn run(mut self, tasks: &Receiver<Task>) {
        let mut next_poll = Instant::now() + POLL;
        loop {
            let task =
                if self.files.is_empty() { tasks.recv().map_err(Into::into) } else { tasks.recv_deadline(next_poll) };
            match task {
                Ok(Task::Configure(files)) => {
                    self.files = files;
                    self.report_states();
                }
                Ok(Task::Fill(mark, mut job, stored)) => {
                    let is_filled = fill_secrets(&mut job, &mut self.files, &stored).is_ok();
                    // The scheduler must hear of a missing file before it gets the job back, or it would start it again.
                    if !is_filled {
                        self.report_states();
                    }
                    self.findings.send(Finding::Filled(mark, is_filled.then_some(job)));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if next_poll <= Instant::now() {
                self.files.read_all();
                self.report_states();
                next_poll = Instant::now() + POLL;
            }
        }
    }

    fn report_states(&mut self) {
        let states = self.files.states();
        if states == *self.states {
            return;
        }
        for (name, state) in &states {
            match (self.states.get(name).map(|old| old.trouble()), state.trouble()) {
                (Some(None), Some(cause)) => log::warn!("secret '{name}' cannot be read, so its jobs wait: {cause}"),
                (Some(Some(_)), None) => log::info!("secret '{name}' can be read again"),
                _ => {}
            }
        }
        self.states = Arc::new(states);
        self.findings.send(Finding::States(Arc::clone(&self.states)));
    }
}
