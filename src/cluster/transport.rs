//! A node's thread for the database: it renews the leases, and carries the messages.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::Receiver;
use serde::Deserialize;
use tokio::sync::Notify;

use super::messages::Envelope;
use crate::clock::Clock;
use crate::config::Postgres;
use crate::job::{Mark, NodeId};
use crate::store::{Epoch, Membership, NodeConnection, NodeLease, Renewal, StoreError, set_up};
use crate::time::{Instant, Span};
use crate::wake::Sender;

const RENEWAL: Span = Span::from_millis(500);
/// How long a node that has given up the lead leaves it to the others.
const RESIGN_PAUSE: Span = Span::from_millis(1500);

pub enum Command {
    Send(NodeId, Envelope),
    /// The config has this digest now.
    Reloaded(String),
    /// The leader of this epoch has failed.
    Resign(Epoch),
    /// The node is stopping, so another should lead.
    HandOver,
    /// With `true`, the node has no attempt left, and its lease can end now.
    Leave(bool),
}

pub enum Notice {
    /// The node's lease runs from `at`.
    Renewed {
        at: Instant,
        lease: NodeLease,
        membership: Membership,
    },
    /// The lead that this node holds from now on.
    Leads(Option<Epoch>),
    Received(Envelope),
    /// Messages may have been lost.
    Away(String),
    /// The database will not have this node, and waiting does not help.
    Refused(String),
}

pub struct Transport {
    commands: crossbeam_channel::Sender<Command>,
    waker: Arc<Notify>,
    thread: JoinHandle<()>,
}

impl Transport {
    /// `folder` tells this node's state folder from every other.
    pub fn start(settings: Postgres, folder: Mark, digest: String, notices: Sender<Notice>) -> std::io::Result<Self> {
        let (commands, inbox) = crossbeam_channel::unbounded();
        let waker = Arc::<Notify>::default();
        let state = State {
            settings,
            folder,
            digest,
            clock: Clock::resume(None).0,
            inbox,
            waker: Arc::clone(&waker),
            notices,
            lease: None,
            lead: None,
            has_others: false,
            renewed_at: Instant::ZERO,
            stands_aside_until: Instant::ZERO,
            leaves: None,
        };
        let thread = std::thread::Builder::new().name("transport".to_owned()).spawn(|| state.run())?;
        Ok(Self { commands, waker, thread })
    }

    pub fn send(&self, command: Command) {
        // If the thread has ended, it has said why.
        drop(self.commands.send(command));
        self.waker.notify_one();
    }

    pub fn leave(self, is_idle: bool) {
        self.send(Command::Leave(is_idle));
        drop(self.thread.join());
    }
}

struct State {
    settings: Postgres,
    folder: Mark,
    digest: String,
    clock: Clock,
    inbox: Receiver<Command>,
    waker: Arc<Notify>,
    notices: Sender<Notice>,
    lease: Option<NodeLease>,
    lead: Option<Epoch>,
    /// Whether another node is alive.
    has_others: bool,
    renewed_at: Instant,
    stands_aside_until: Instant,
    /// Set once the node has asked to leave.
    leaves: Option<bool>,
}

impl State {
    fn run(mut self) {
        while self.leaves.is_none() {
            let Err(error) = self.serve() else { break };
            // A leader whose link is too slow would otherwise take the lead back before it runs out.
            if self.set_lead(None).is_some() && self.renewed_at + NodeConnection::SILENCE <= self.clock.now() {
                self.stands_aside_until = self.renewed_at + NodeConnection::LEAD_LEASE + RESIGN_PAUSE;
            }
            match error {
                StoreError::Refused(cause) if self.lease.is_none() => return self.notices.send(Notice::Refused(cause)),
                error => self.notices.send(Notice::Away(error.to_string())),
            }
            let again = std::time::Instant::now() + Duration::from(RENEWAL);
            while self.leaves.is_none()
                && let Ok(command) = self.inbox.recv_deadline(again)
            {
                // With no connection there is no lead to give up, and messages have no session.
                drop(self.handle(command, None));
            }
        }
    }

    fn serve(&mut self) -> Result<(), StoreError> {
        if self.lease.is_none() {
            set_up(&self.settings)?;
        }
        let mut connection = NodeConnection::open(&self.settings)?;
        let mut lease = self.lease.clone().map_or_else(|| self.join(&connection), Ok)?;
        connection.listen(lease.node)?;
        let mut next_renewal = Instant::ZERO;
        loop {
            if next_renewal <= self.clock.now() {
                next_renewal = self.clock.now() + RENEWAL;
                self.renew(&mut connection, &mut lease)?;
            }
            let lead = self.lead;
            for command in self.inbox.try_iter().collect::<Vec<_>>() {
                self.handle(command, Some(&mut connection))?;
            }
            for message in connection.receive(&lease)? {
                self.notices.send(Notice::Received(decode(&message)?));
            }
            if let Some(is_idle) = self.leaves {
                self.resign(&connection)?;
                return connection.leave(&lease, is_idle);
            }
            let is_notified = connection.wait(&lease, &self.waker, (next_renewal - self.clock.now()).into())?;
            if is_notified || lead != self.lead {
                next_renewal = Instant::ZERO;
            }
        }
    }

    fn join(&mut self, connection: &NodeConnection) -> Result<NodeLease, StoreError> {
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = self.settings.node.clone().unwrap_or_else(host);
        let lease = connection.join(&name, self.settings.node.is_some(), self.folder, &self.digest)?;
        Ok(self.lease.insert(lease).clone())
    }

    fn renew(&mut self, connection: &mut NodeConnection, lease: &mut NodeLease) -> Result<(), StoreError> {
        let at = self.clock.now();
        let renewal = connection.renew(lease, &self.digest, self.lead, self.stands_aside_until <= at)?;
        let Some(Renewal { held, membership }) = renewal else {
            log::warn!("this node's lease has run out; joining again");
            self.set_lead(None);
            *lease = self.join(connection)?;
            return Ok(());
        };
        self.set_lead(held);
        self.has_others = membership.members.iter().filter(|member| member.is_alive).count() > 1;
        self.renewed_at = at;
        self.notices.send(Notice::Renewed { at, lease: lease.clone(), membership });
        Ok(())
    }

    fn handle(&mut self, command: Command, connection: Option<&mut NodeConnection>) -> Result<(), StoreError> {
        match (command, connection) {
            (Command::Reloaded(digest), _) => self.digest = digest,
            (Command::Leave(is_idle), _) => self.leaves = Some(is_idle),
            (Command::Send(to, envelope), Some(connection)) => {
                connection.send(to, &serde_json::to_vec(&envelope).map_err(std::io::Error::from)?);
            }
            (Command::Resign(epoch), Some(connection)) if self.lead == Some(epoch) => self.resign(connection)?,
            (Command::HandOver, Some(connection)) if self.has_others => self.resign(connection)?,
            (Command::Send(..) | Command::Resign(_) | Command::HandOver, _) => {}
        }
        Ok(())
    }

    fn resign(&mut self, connection: &NodeConnection) -> Result<(), StoreError> {
        self.stands_aside_until = self.clock.now() + RESIGN_PAUSE;
        self.set_lead(None).map_or(Ok(()), |epoch| connection.resign(epoch))
    }

    /// Gives the lead that it had. Nothing waits for that leader to end: whatever it still writes is either
    /// in time or fenced off.
    fn set_lead(&mut self, lead: Option<Epoch>) -> Option<Epoch> {
        if lead != self.lead {
            self.notices.send(Notice::Leads(lead));
        }
        std::mem::replace(&mut self.lead, lead)
    }
}

fn decode(message: &[u8]) -> Result<Envelope, StoreError> {
    // A job from before the limit on nesting can be a few levels deeper than the parser allows by default.
    let mut json = serde_json::Deserializer::from_slice(message);
    json.disable_recursion_limit();
    Envelope::deserialize(&mut json)
        .map_err(|error| StoreError::Other(format!("a message cannot be read ({error}); run one version on all nodes")))
}
