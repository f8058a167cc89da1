//! What the leader makes of the roll: which nodes there are, and which have gone.

use std::collections::BTreeSet;

use super::leader::Leader;
use crate::daemon::clients::Caller;
use crate::daemon::server::Server;
use crate::daemon::systemd;
use crate::job::{Kind, NodeId, Report};
use crate::outcome::Outcome;
use crate::problem::{Code, Problem};
use crate::protocol::{Done, Leases, NodeStatus, Status};
use crate::store::{Member, Roll};
use crate::text::shorten;
use crate::time::Span;

/// After an outage of the database every lease has run out, and nodes need a moment to come back
/// with their results.
const PATIENCE: Span = Span::from_secs(3);

impl Leader {
    fn member(&self, node: NodeId) -> Option<&Member> {
        self.roll.members.iter().find(|member| member.seat.node == node)
    }

    /// A roll can be older than a node's hello.
    fn is_gone(&self, node: NodeId) -> bool {
        match (self.member(node), self.present.get(&node)) {
            (Some(member), Some(present)) => !member.is_alive && present.holder.epoch <= member.seat.epoch.0,
            (Some(member), None) => !member.is_alive,
            (None, present) => present.is_none(),
        }
    }

    pub fn node_names(&self) -> impl Iterator<Item = &str> {
        let newcomers = self.present.iter().filter(|(id, _)| self.member(**id).is_none()).map(|(_, node)| &node.name);
        self.roll.members.iter().map(|member| &member.seat.name).chain(newcomers).map(String::as_str)
    }
}

impl Server {
    pub(super) fn on_roll(&mut self, roll: Roll) {
        let (now, Some(leader)) = (self.clock.now(), &mut self.leader) else { return };
        leader.roll = roll;
        leader.sum_up(&systemd::status(&self.scheduler, self.given_up, now));
        if self.space.is_recovering() {
            return;
        }
        let known: BTreeSet<_> = leader.present.keys().copied().chain(self.scheduler.busy_nodes()).collect();
        let name = |node| leader.member(node).map_or("its node".into(), |it| format!("node '{}'", it.seat.name));
        let gone: Vec<_> = known.into_iter().filter(|node| leader.is_gone(*node)).map(|it| (it, name(it))).collect();
        let is_patient = now < leader.since + PATIENCE;
        // A task that went to a worker of a dead node would wait out its whole lease. Living ones ask again.
        let quiet = leader.roll.members.iter().filter(|member| member.is_quiet);
        let guests = quiet.flat_map(|member| leader.guests.connected(member.seat.node));
        for lessee in guests.filter_map(|client| self.lessees.remove(client)).collect::<Vec<_>>() {
            self.answer(lessee.caller, Ok(Leases::default()));
        }
        for (node, name) in gone {
            self.end_session(node);
            for (id, _) in self.grants_on(node).into_iter().filter(|_| !is_patient) {
                let lost = Report::saying(Outcome::Lost, format!("{name} went away during this attempt"));
                self.scheduler.report(id, lost, now);
            }
        }
    }

    pub fn forget_node(&mut self, caller: Caller, name: &str) -> Result<(), Problem> {
        let alone =
            || Problem::new(Code::Invalid, format!("no node '{}'; this daemon is in no cluster", shorten(name, 64)));
        let leader = self.leader.as_mut().ok_or_else(alone)?;
        let Some(at) = leader.roll.members.iter().position(|member| member.seat.name == name) else {
            return Err(Problem::unknown(Code::Invalid, "node", name, leader.node_names()));
        };
        if !leader.is_gone(leader.roll.members[at].seat.node) {
            let message = format!("node '{name}' still has its lease; stop it, or wait until status shows it as away");
            return Err(Problem::new(Code::WrongState, message));
        }
        let node = leader.roll.members.remove(at).seat.node;
        self.end_session(node);
        self.journal.note(move |db| db.forget_node(node));
        self.reply(caller, Ok(Done {}));
        Ok(())
    }

    pub fn add_nodes(&self, status: &mut Status) {
        let Some(leader) = &self.leader else { return };
        for Member { seat, is_alive, config, .. } in &leader.roll.members {
            let is_leader = leader.roll.lead.is_some_and(|lead| lead.node == seat.node);
            let [commands, http] = [Kind::Command, Kind::Http].map(|kind| self.scheduler.load_of(seat.node, kind));
            status.leader = status.leader.take().or_else(|| is_leader.then(|| seat.name.clone()));
            status.nodes.push(NodeStatus {
                name: seat.name.clone(),
                alive: *is_alive,
                leader: is_leader,
                commands,
                http,
                config_differs: *is_alive && *config != self.config.digest,
            });
        }
    }
}
