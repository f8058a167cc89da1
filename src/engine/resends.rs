//! Has each request take effect once, and get its true reply, however often its node sends it.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::context::Context;
use super::messages::ReplyTo;
use crate::job::NodeId;
use crate::protocol::Line;
use crate::store::{Recorded, RequestId, RequestNumber, Write};

/// The deduplication log. On one machine no request has an id, so it stays empty.
#[derive(Default)]
pub struct Resends {
    log: HashMap<RequestId, Arc<Recorded>>,
    /// The requests that are being worked on, by where they first came from.
    active: HashMap<ReplyTo, RequestId>,
    /// For each of those, where it came from last.
    latest: HashMap<RequestId, ReplyTo>,
}

impl Resends {
    pub fn load(&mut self, stored: Vec<(RequestId, Arc<Recorded>)>) {
        self.log = stored.into_iter().collect();
    }

    /// Says whether the request has to be worked on. If not, it has or will get the reply of its first coming.
    pub fn begin(&mut self, cx: &mut Context, to: ReplyTo, id: RequestId) -> bool {
        if let Some(latest) = self.latest.get_mut(&id) {
            cx.clients.on_reply(std::mem::replace(latest, to));
            cx.clients.block(to);
            return false;
        }
        if let Some(Recorded::Replied(line)) = self.log.get(&id).map(Arc::as_ref) {
            cx.step.replies.push((to, line.clone()));
            return false;
        }
        self.active.insert(to, id);
        self.latest.insert(id, to);
        true
    }

    /// Ends the work on a request, and gives the place where its reply goes now.
    pub fn end(&mut self, to: ReplyTo) -> ReplyTo {
        let Some(id) = self.id(to) else { return to };
        self.active.remove(&to);
        self.latest.remove(&id).unwrap_or(to)
    }

    /// As [`end`](Self::end), and records the reply. A refusal is recorded too, or its request could take
    /// effect after later ones.
    pub fn end_with(&mut self, cx: &mut Context, to: ReplyTo, line: &Line) -> ReplyTo {
        if let Some(id) = self.id(to) {
            self.record(cx, id, Recorded::Replied(line.clone()));
        }
        self.end(to)
    }

    pub fn id(&self, to: ReplyTo) -> Option<RequestId> {
        self.active.get(&to).copied()
    }

    /// What the request did when it came before.
    pub fn recorded(&self, id: Option<RequestId>) -> Option<&Recorded> {
        self.log.get(&id?).map(Arc::as_ref)
    }

    /// This belongs in the same step as the changes that `recorded` tells of.
    pub fn record(&mut self, cx: &mut Context, id: RequestId, recorded: Recorded) {
        let recorded = Arc::new(recorded);
        self.log.insert(id, Arc::clone(&recorded));
        cx.write(Write::Record(id, recorded));
    }

    /// Drops the node's entries, but for the requests in `open` and those that are still to be answered.
    pub fn settle(&mut self, cx: &mut Context, node: NodeId, mut open: BTreeSet<RequestNumber>) {
        let unanswered = cx.clients.backlog_ids().chain(self.latest.keys().copied());
        open.extend(unanswered.filter(|(of, _)| *of == node).map(|(_, number)| number));
        self.log.retain(|(of, number), _| *of != node || open.contains(number));
        cx.write(Write::Settle(node, open));
    }
}
