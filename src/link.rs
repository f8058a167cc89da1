//! How a daemon's frontend and workers reach the engine: directly on one machine, or through a cluster.
//!
//! Every instant here is on the daemon's own [`Clock`](crate::clock::Clock).

use crate::config::Config;
use crate::engine::{ClientId, FromClient, FromWorkers, NewConfig, ReplyTo, ToClient, ToWorkers};
use crate::problem::Problem;
use crate::scheduler::{Scheduler, Start};
use crate::time::Instant;

/// Who wants the config read again.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Asker {
    Signal,
    /// A request that the engine has taken.
    Engine(ReplyTo),
    /// A request that goes on to the leader once this node's own config has passed.
    Client(ReplyTo),
    /// Another node, which has read its own already.
    OtherNode,
    /// The leader, which has read its own and wants every node to follow.
    Leader,
}

impl Asker {
    pub fn in_engine(&self) -> Option<ReplyTo> {
        if let Self::Engine(to) = self { Some(*to) } else { None }
    }
}

/// What the link wants of the daemon.
pub enum Output {
    Client(ClientId, ToClient),
    /// Closes the connection, whatever it is still owed.
    Disconnect(ClientId),
    Workers(ToWorkers),
    /// Ends what the last daemon's attempts have left running, and reports them as lost.
    Reap(Vec<Start>),
    /// Ends every running attempt.
    Interrupt,
    /// The machine is short of something, so that this attempt cannot begin.
    Shortage(Box<Start>, String),
    /// Asks for a call of [`Link::reloaded`].
    Reload(Asker),
    /// Whether the config that was read holds now.
    Reloaded(Result<Box<Config>, Problem>),
    /// The daemon can answer requests.
    Ready,
}

pub trait Link {
    fn send_client(&mut self, client: ClientId, message: FromClient);

    fn send_workers(&mut self, message: FromWorkers);

    /// Takes in what other threads have sent. After an error the daemon has to stop.
    fn receive(&mut self) -> Result<(), String>;

    /// Does what is due, and sends off all that has gathered in this turn.
    fn advance(&mut self);

    fn take_outputs(&mut self, into: &mut Vec<Output>);

    fn next_wake(&self) -> Instant;

    /// Whether nothing is under way, so that the loop is likely to sleep until its next wake-up.
    fn is_idle(&self) -> bool;

    /// The scheduler, if it is in this process.
    fn scheduler(&self) -> Option<&Scheduler>;

    /// Offers a config that was read again. An [`Output::Reloaded`] follows.
    fn reloaded(&mut self, loaded: Result<Box<NewConfig>, Problem>, askers: Vec<Asker>);

    /// The jobs in one line, for systemd to show.
    fn summary(&self) -> String;

    /// The daemon has been asked to stop, and gives its attempts their grace.
    fn begin_stop(&mut self) {}

    /// The daemon has no attempt left, or has waited long enough, and reads no more requests. This is
    /// called in each turn from then on, and says whether the daemon may exit.
    fn leave(&mut self, is_overdue: bool) -> bool;

    /// `can_write_store` says whether the store may be written one last time.
    fn close(self: Box<Self>, can_write_store: bool);
}
