//! Has each request take effect once, and get its true reply, however often its node sends it.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use crate::daemon::access::Role;
use crate::daemon::clients::Caller;
use crate::daemon::server::Server;
use crate::job::NodeId;
use crate::problem::Problem;
use crate::protocol::Request;
use crate::store::{Entry, Slip, Ticket};

/// A request that came again while its first coming was still being worked on.
struct Heir {
    caller: Caller,
    role: Role,
    request: Request,
}

/// On one machine it stays empty.
#[derive(Default)]
pub struct Ledger {
    entries: HashMap<Slip, Arc<Entry>>,
    /// The requests with a ticket that are being worked on.
    slips: HashMap<Caller, Slip>,
    /// The same ones, by slip.
    heirs: HashMap<Slip, Option<Box<Heir>>>,
    /// Heirs whose turn has come.
    due: Vec<(Slip, Box<Heir>)>,
}

impl FromIterator<(Slip, Arc<Entry>)> for Ledger {
    fn from_iter<I: IntoIterator<Item = (Slip, Arc<Entry>)>>(stored: I) -> Self {
        Self { entries: stored.into_iter().collect(), ..Self::default() }
    }
}

impl Ledger {
    pub fn slip(&self, caller: Caller) -> Option<Slip> {
        self.slips.get(&caller).copied()
    }

    /// What the request did when it came before.
    pub fn entry(&self, slip: Option<Slip>) -> Option<Arc<Entry>> {
        self.entries.get(&slip?).cloned()
    }

    /// From now on, the same request may be taken up again.
    pub fn end_work(&mut self, caller: Caller) -> Option<Slip> {
        let slip = self.slip(caller)?;
        self.slips.remove(&caller);
        self.due.extend(self.heirs.remove(&slip).flatten().map(|heir| (slip, heir)));
        Some(slip)
    }
}

impl Server {
    pub fn handle_once(&mut self, slip: Slip, caller: Caller, role: Role, request: Request) -> Result<(), Problem> {
        if let Some(heir) = self.ledger.heirs.get_mut(&slip) {
            // Any earlier heir was of a session that has ended.
            *heir = Some(Box::new(Heir { caller, role, request }));
            self.clients.hold(caller);
        } else if let Some(Entry::Replied(line)) = self.ledger.entries.get(&slip).map(Arc::as_ref) {
            self.clients.reply(caller, line.clone().into_bytes(), self.journal.barrier());
        } else {
            self.ledger.slips.insert(caller, slip);
            self.ledger.heirs.insert(slip, None);
            self.handle(caller, role, request)?;
        }
        Ok(())
    }

    pub fn serve_heirs(&mut self) {
        while let Some((slip, heir)) = self.ledger.due.pop() {
            let Heir { caller, role, request } = *heir;
            if let Err(problem) = self.handle_once(slip, caller, role, request) {
                self.refuse(caller, problem);
            }
        }
    }

    /// To be called in the same turn as the changes that `entry` tells of.
    pub fn enter(&mut self, slip: Option<Slip>, entry: impl FnOnce() -> Entry) {
        if let Some(slip) = slip {
            let entry = Arc::new(entry());
            self.ledger.entries.insert(slip, Arc::clone(&entry));
            self.journal.note(move |db| {
                db.enter(slip, entry);
                Ok(())
            });
        }
    }

    /// Of the requests that the node has sent so far, it will never again send any but these.
    pub(super) fn settle(&mut self, node: NodeId, mut open: BTreeSet<Ticket>) {
        // Those of a client that has left may have come again, and still wait to be taken up.
        let unread = self.leader.iter().flat_map(|leader| leader.guests.unread());
        let waiting =
            unread.chain(self.ledger.heirs.keys().copied()).chain(self.ledger.due.iter().map(|(slip, _)| *slip));
        open.extend(waiting.filter(|(of, _)| *of == node).map(|(_, ticket)| ticket));
        self.ledger.entries.retain(|(of, ticket), _| *of != node || open.contains(ticket));
        self.journal.note(move |db| db.settle(node, &open));
    }
}
