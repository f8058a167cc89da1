//! The workers that attempts can go to: this machine's, or those of each node of a cluster.

use std::collections::BTreeMap;

use crate::job::{Holder, Kind, NodeId};
use crate::protocol::Workers;
use crate::rules::{Nodes, Slots};

struct Node {
    name: String,
    holder: Holder,
    slots: Slots,
    /// Why it has no slots for now, although it is there.
    trouble: Option<String>,
    /// By kind.
    busy: [u32; 3],
}

pub struct Crew {
    /// By kind.
    busy: [u32; 3],
    /// With none, there is only this machine.
    nodes: Option<BTreeMap<NodeId, Node>>,
}

/// Where a job may run.
#[derive(Clone, Copy)]
pub struct Placing<'a> {
    pub kind: Kind,
    /// The node that took it.
    pub home: Option<&'a str>,
    /// What its queue says.
    pub nodes: Option<&'a Nodes>,
}

impl Placing<'_> {
    fn allows(self, node: &str) -> bool {
        self.kind != Kind::Command
            || self.nodes.map_or(self.home.is_none_or(|home| home == node), |nodes| nodes.include(node))
    }
}

impl Crew {
    pub fn new(is_cluster: bool) -> Self {
        Self { busy: [0; 3], nodes: is_cluster.then(BTreeMap::new) }
    }

    fn node(&mut self, holder: Holder) -> Option<&mut Node> {
        let unknown = || Node { name: String::new(), holder, slots: Slots::NONE, trouble: None, busy: [0; 3] };
        Some(self.nodes.as_mut()?.entry(holder.node).or_insert_with(unknown))
    }

    pub fn set_node(&mut self, holder: Holder, name: &str, slots: Slots, trouble: Option<String>) {
        if let Some(node) = self.node(holder) {
            (node.name, node.holder, node.slots, node.trouble) = (name.to_owned(), holder, slots, trouble);
        }
    }

    pub fn name(&self, holder: Option<Holder>) -> Option<String> {
        Some(self.nodes.as_ref()?.get(&holder?.node)?.name.clone()).filter(|name| !name.is_empty())
    }

    fn fit<'a>(&'a self, placing: Placing<'a>) -> impl Iterator<Item = &'a Node> {
        self.nodes.iter().flat_map(BTreeMap::values).filter(move |node| placing.allows(&node.name))
    }

    /// The trouble of one of the nodes where it may run.
    pub fn trouble(&self, placing: Placing<'_>) -> Option<String> {
        self.fit(placing).find_map(|node| Some(format!("on node '{}', {}", node.name, node.trouble.as_ref()?)))
    }

    /// `own` is what this machine has, if it is alone.
    pub fn workers(&self, placing: Placing<'_>, own: Slots) -> Workers {
        let kind = placing.kind;
        match self.nodes {
            None => Workers { busy: self.busy(kind), limit: own.of(kind) },
            Some(_) => self.fit(placing).fold(Workers::default(), |sum, node| Workers {
                busy: sum.busy + node.busy[kind as usize],
                limit: sum.limit.saturating_add(node.slots.of(kind)),
            }),
        }
    }

    pub fn has_room(&self, placing: Placing<'_>, own: Slots) -> bool {
        if self.nodes.is_some() {
            self.choose(placing).is_some()
        } else {
            self.busy(placing.kind) < own.of(placing.kind)
        }
    }

    /// The node with the largest share of its workers free.
    pub fn choose(&self, placing: Placing<'_>) -> Option<Holder> {
        let load = |node: &Node| f64::from(node.busy[placing.kind as usize]) / f64::from(node.slots.of(placing.kind));
        let free = self.fit(placing).filter(|node| placing.kind != Kind::Task && load(node) < 1.0);
        free.min_by(|a, b| load(a).total_cmp(&load(b))).map(|node| node.holder)
    }

    pub fn enter(&mut self, kind: Kind, holder: Option<Holder>) {
        self.busy[kind as usize] += 1;
        if let Some(node) = holder.and_then(|holder| self.node(holder)) {
            node.busy[kind as usize] += 1;
        }
    }

    pub fn exit(&mut self, kind: Kind, holder: Option<Holder>) {
        self.busy[kind as usize] -= 1;
        if let Some(node) = holder.and_then(|holder| self.node(holder)) {
            node.busy[kind as usize] -= 1;
        }
    }

    pub fn busy(&self, kind: Kind) -> u32 {
        self.busy[kind as usize]
    }

    pub fn busy_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().flatten().filter(|(_, node)| node.busy != [0; 3]).map(|(id, _)| *id)
    }

    pub fn load_of(&self, node: NodeId, kind: Kind) -> Workers {
        let node = self.nodes.as_ref().and_then(|nodes| nodes.get(&node));
        node.map(|node| Workers { busy: node.busy[kind as usize], limit: node.slots.of(kind) }).unwrap_or_default()
    }
}
