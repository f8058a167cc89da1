//! The nodes of a cluster, as requests see them. One machine has none.

use super::context::Context;
use super::messages::{Node, ReplyTo};
use crate::job::{JobSpec, Kind, NodeId};
use crate::problem::{Code, Problem};
use crate::protocol::{NodeStatus, Status};
use crate::rules::Admitted;
use crate::store::Write;
use crate::text::shorten;

#[derive(Default)]
pub struct Nodes(pub Vec<Node>);

impl Nodes {
    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.0.iter().find(|node| node.id == id)
    }

    pub fn name(&self, id: Option<NodeId>) -> Option<&str> {
        Some(&self.get(id?)?.name)
    }

    pub fn find(&self, name: &str) -> Result<&Node, Problem> {
        let names = self.0.iter().map(|node| node.name.as_str());
        self.0.iter().find(|node| node.name == name).ok_or_else(|| Problem::unknown(Code::Invalid, "node", name, names))
    }

    /// A command belongs to the node that took it, unless it names another.
    pub fn assign_home(&self, job: &mut Admitted, taken_by: Option<NodeId>) -> Result<(), Problem> {
        if taken_by.is_none() || job.spec.command.is_none() {
            return Ok(());
        }
        let gone = || Problem::new(Code::Unavailable, "the node that took this command has gone");
        let name = job.spec.node.as_deref().or(self.name(taken_by)).ok_or_else(gone)?;
        job.profile.node = Some(self.find(name)?.name.clone());
        job.spec.node.clone_from(&job.profile.node);
        Ok(())
    }

    /// Refuses a `memory` or `cpu` that the job's machine cannot enforce. A node that has not been heard from is
    /// not judged here, and fails the attempt if it cannot.
    pub fn check_limits(&self, cx: &Context, job: &JobSpec) -> Result<(), Problem> {
        if job.memory.is_none() && job.cpu.is_none() {
            return Ok(());
        }
        let node = job.node.as_deref().map(|name| self.find(name)).transpose()?;
        let place = node.map_or("this machine".to_owned(), |node| format!("node '{}'", node.name));
        let support = cx.limit_support.get(&node.map(|node| node.id));
        support.map_or(Ok(()), |support| support.check(job.memory, job.cpu, &place))
    }

    pub fn forget(&mut self, cx: &mut Context, to: ReplyTo, name: &str) -> Result<(), Problem> {
        if self.0.is_empty() {
            let message = format!("no node '{}'; this daemon is in no cluster", shorten(name, 64));
            return Err(Problem::new(Code::Invalid, message));
        }
        let &Node { id, is_alive, .. } = self.find(name)?;
        if is_alive {
            let message = format!("node '{name}' still has its lease; stop it, or wait until status shows it as away");
            return Err(Problem::new(Code::WrongState, message));
        }
        self.0.retain(|node| node.id != id);
        cx.scheduler.steer(cx.now).forget_boot(name);
        cx.write(Write::ForgetNode(id));
        cx.reply_done(to);
        Ok(())
    }

    pub fn add_to(&self, cx: &Context, status: &mut Status) {
        status.leader = self.0.iter().find(|node| node.leads).map(|node| node.name.clone());
        status.nodes.extend(self.0.iter().map(|node| NodeStatus {
            name: node.name.clone(),
            alive: node.is_alive,
            leader: node.leads,
            commands: cx.scheduler.load_of(node.id, Kind::Command),
            http: cx.scheduler.load_of(node.id, Kind::Http),
            config_differs: node.is_alive && node.digest.as_ref().is_some_and(|digest| *digest != cx.config.digest),
        }));
    }
}
