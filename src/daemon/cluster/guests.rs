//! Which of the leader's clients stands for which client of a node.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use crate::daemon::clients::ClientId;
use crate::job::NodeId;
use crate::store::{Slip, Ticket};

/// A node, and its number for one of its clients.
pub type Origin = (NodeId, usize);

struct Guest {
    origin: Origin,
    /// One for each of its requests that has yet to be read.
    tickets: VecDeque<Option<Ticket>>,
}

#[derive(Default)]
pub struct Guests {
    /// One that has left stays here until its requests have taken effect.
    all: HashMap<ClientId, Guest>,
    connected: BTreeMap<Origin, ClientId>,
}

impl Guests {
    pub fn add(&mut self, origin: Origin, id: ClientId) {
        self.connected.insert(origin, id);
        self.all.insert(id, Guest { origin, tickets: VecDeque::new() });
    }

    pub fn id(&self, origin: Origin) -> Option<ClientId> {
        self.connected.get(&origin).copied()
    }

    pub fn connected(&self, node: NodeId) -> impl Iterator<Item = ClientId> {
        self.connected.range((node, 0)..=(node, usize::MAX)).map(|(_, id)| *id)
    }

    pub fn node(&self, id: ClientId) -> Option<NodeId> {
        Some(self.all.get(&id)?.origin.0)
    }

    /// Where its replies go, unless it has left.
    pub fn address(&self, id: ClientId) -> Option<Origin> {
        Some(self.all.get(&id)?.origin).filter(|origin| self.id(*origin) == Some(id))
    }

    /// Notes a request that has come, and gives its client.
    pub fn expect(&mut self, origin: Origin, ticket: Option<Ticket>) -> Option<ClientId> {
        let id = self.id(origin)?;
        self.all.get_mut(&id)?.tickets.push_back(ticket);
        Some(id)
    }

    /// To be called once for each request that is read.
    pub fn next_slip(&mut self, id: ClientId) -> Option<Slip> {
        let guest = self.all.get_mut(&id)?;
        Some((guest.origin.0, guest.tickets.pop_front()??))
    }

    pub fn unread(&self) -> impl Iterator<Item = Slip> {
        self.all.values().flat_map(|guest| guest.tickets.iter().flatten().map(|ticket| (guest.origin.0, *ticket)))
    }

    pub fn disconnect(&mut self, origin: Origin) -> Option<ClientId> {
        self.connected.remove(&origin)
    }

    pub fn remove(&mut self, id: ClientId) {
        self.all.remove(&id);
    }

    /// Removes those whose requests the node will send again.
    pub fn remove_connected(&mut self, node: NodeId) -> Vec<ClientId> {
        let ids: Vec<_> =
            self.connected.extract_if((node, 0)..=(node, usize::MAX), |_, _| true).map(|(_, id)| id).collect();
        ids.iter().for_each(|id| self.remove(*id));
        ids
    }
}
