//! Several clients, of which some are behind a node that sends their requests again after a fault.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::engine::{ClientId, FromClient, FromCluster, Input, Principal, ReplyTo};
use crate::job::NodeId;
use crate::protocol::Request;
use crate::rules::Peer;
use crate::store::RequestNumber;
use crate::time::Instant;

pub const COUNT: usize = 4;
/// The first few clients resend.
pub const RESENDING: usize = 2;
const NODE: NodeId = NodeId(1);

#[derive(Debug, Clone)]
pub struct Sent {
    /// Unique among all requests. It names the jobs and the results that this one makes.
    pub number: u64,
    pub request: Value,
    pub at: Instant,
    /// How many steps were committed by then.
    pub step: u64,
    pub is_resent: bool,
}

#[derive(Default)]
pub struct Clients {
    /// Each client's present connection.
    connections: [u64; COUNT],
    last_connection: u64,
    last_slot: u64,
    /// By slot, each with its client.
    pub unanswered: BTreeMap<u64, (usize, Sent)>,
}

impl Clients {
    pub fn id(&self, client: usize) -> ClientId {
        ClientId { frontend: 0, number: self.connections[client] }
    }

    pub fn send(&mut self, client: usize, sent: Sent) -> Input {
        let request = Request::parse(sent.request.to_string().as_bytes()).unwrap();
        let changes = !matches!(request, Request::Show(_) | Request::Wait(_));
        let id = (client < RESENDING && changes).then_some((NODE, RequestNumber(sent.number)));
        self.last_slot += 1;
        self.unanswered.insert(self.last_slot, (client, sent));
        Input::Client(self.id(client), FromClient::Request { slot: self.last_slot, request, id })
    }

    /// Gives the client a new connection. Its open requests go again if it resends, and are given back if not.
    pub fn reconnect(&mut self, client: usize) -> (Vec<Input>, Vec<Sent>) {
        let mut inputs = vec![Input::Client(self.id(client), FromClient::Replaced)];
        self.last_connection += 1;
        self.connections[client] = self.last_connection;
        let principal = Principal::admin(Peer { uid: 0, groups: Vec::new() });
        inputs.push(Input::Client(self.id(client), FromClient::Connected { principal, node: None }));
        let open = self.unanswered.extract_if(.., |_, (of, _)| *of == client).map(|(_, (_, sent))| sent).collect();
        if client >= RESENDING {
            return (inputs, open);
        }
        inputs.extend(open.into_iter().map(|sent| self.send(client, Sent { is_resent: true, ..sent })));
        (inputs, Vec::new())
    }

    /// The request that a reply is for, unless the reply has gone to a connection of the past.
    pub fn take(&mut self, to: ReplyTo) -> Option<Sent> {
        let is_present = self.connections.contains(&to.client.number);
        is_present.then(|| self.unanswered.remove(&to.slot).expect("a request gets one reply").1)
    }

    pub fn settle(&self) -> Input {
        let open: BTreeSet<_> = self.unanswered.values().map(|(_, sent)| RequestNumber(sent.number)).collect();
        Input::Cluster(FromCluster::Settled(NODE, open))
    }
}
