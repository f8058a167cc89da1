//! The server's side of a cluster: its clients and its workers are on the nodes.

use std::collections::{BTreeMap, VecDeque};

use super::courier::{Dispatch, Order};
use super::guests::Guests;
use super::letters::{Down, Letter, Session, Up};
use crate::config::Config;
use crate::daemon::access::Role;
use crate::daemon::clients::{Caller, ClientId};
use crate::daemon::door::Sources;
use crate::daemon::journal::Mailbox;
use crate::daemon::server::Server;
use crate::daemon::stop::Phase;
use crate::daemon::wire::Wire;
use crate::daemon::{Daemon, start as server};
use crate::job::{Bytes, Grant, Holder, JobId, Mark, NodeId, Report, Stream};
use crate::outcome::Outcome;
use crate::protocol::Output;
use crate::rules::Slots;
use crate::scheduler::Start;
use crate::store::{Epoch, Roll, Seq};
use crate::time::Instant;

pub(super) struct Present {
    session: Session,
    pub(super) name: String,
    pub(super) holder: Holder,
    /// The last that it was sent.
    summary: String,
}

pub struct Leader {
    epoch: Epoch,
    dispatch: Dispatch,
    pub(super) since: Instant,
    pub(super) roll: Roll,
    pub(super) present: BTreeMap<NodeId, Present>,
    pub guests: Guests,
    /// What may go to its node only after that commit.
    unconfirmed: VecDeque<(Seq, Session, Down)>,
    /// Replies to `logs` that wait for a node.
    peeks: BTreeMap<u64, (NodeId, Caller, Output)>,
    serial: u64,
    outbox: BTreeMap<Session, Vec<Down>>,
}

/// Runs the server on a thread of its own. Messages to it wait until it has read the store.
pub fn start(options: &Daemon, config: &Config, epoch: Epoch, dispatch: Dispatch) -> std::io::Result<Mailbox> {
    let (sources, mailbox) = Sources::new()?;
    let (options, config, own_mailbox) = (options.clone(), config.clone(), mailbox.clone());
    std::thread::Builder::new().name("leader".to_owned()).spawn(move || {
        let (roll, present, guests, unconfirmed, peeks, serial, outbox) = Default::default();
        let leader = |since| Leader {
            epoch,
            dispatch: dispatch.clone(),
            since,
            roll,
            present,
            guests,
            unconfirmed,
            peeks,
            serial,
            outbox,
        };
        let led = std::panic::AssertUnwindSafe(|| {
            server::lead(options, config, epoch, (sources, own_mailbox), leader)?.run()
        });
        if let Ok(Err(error)) = std::panic::catch_unwind(led) {
            log::warn!("giving up the lead: {error}");
        }
        dispatch.order(Order::Resign(epoch));
    })?;
    Ok(mailbox)
}

impl Leader {
    fn send(&mut self, session: Session, down: Down) {
        self.outbox.entry(session).or_default().push(down);
    }

    fn session(&self, holder: Option<Holder>) -> Option<Session> {
        Some(self.present.get(&holder?.node)?.session)
    }

    pub fn stop(&mut self, grant: &Grant, outcome: Outcome) {
        if let Some(session) = self.session(grant.holder) {
            self.send(session, Down::Stop { mark: grant.mark, outcome });
        }
    }

    pub(super) fn sum_up(&mut self, summary: &str) {
        for node in self.present.values_mut().filter(|node| node.summary != summary) {
            summary.clone_into(&mut node.summary);
            self.outbox.entry(node.session).or_default().push(Down::Summary(summary.to_owned()));
        }
    }

    pub fn reload_all(&mut self) {
        self.present
            .values()
            .map(|node| node.session)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|session| self.send(session, Down::Reload));
    }

    /// The node that a client is connected to.
    pub fn home_of(&self, client: ClientId) -> Option<&str> {
        Some(&self.present.get(&self.guests.node(client)?)?.name)
    }

    /// Has the attempt's node fill in `output`. If that node is away, `output` comes back.
    pub fn peek(&mut self, caller: Caller, id: JobId, stream: Stream, grant: &Grant, output: Output) -> Option<Output> {
        let Some(session) = self.session(grant.holder) else { return Some(output) };
        self.serial += 1;
        self.send(session, Down::Peek { peek: self.serial, id, n: output.attempt, stream, offset: output.offset });
        self.peeks.insert(self.serial, (session.node, caller, output));
        None
    }
}

impl Server {
    pub(super) fn step_down(&mut self) {
        self.phase = Phase::Closing;
    }

    pub(super) fn grants_on(&self, node: NodeId) -> Vec<(JobId, Grant)> {
        self.scheduler
            .grants()
            .into_iter()
            .filter(|(_, grant)| grant.holder.is_some_and(|holder| holder.node == node))
            .collect()
    }

    pub(super) fn end_session(&mut self, node: NodeId) {
        let Some(leader) = &mut self.leader else { return };
        let Some(Present { name, holder, .. }) = leader.present.remove(&node) else { return };
        self.scheduler.set_node(holder, &name, Slots::NONE, None);
        let guests = leader.guests.remove_connected(node);
        let peeks: Vec<_> = leader.peeks.extract_if(.., |_, (asked, ..)| *asked == node).collect();
        peeks.into_iter().for_each(|(_, (_, caller, output))| self.answer(caller, Ok(output)));
        // What they have sent and is still unread must not be taken up after it has come again.
        for client in guests {
            self.clients.cut_off(client);
            self.forget(client);
        }
    }

    pub(super) fn on_letter(&mut self, session: Session, ups: Vec<Up>) {
        if self.space.is_recovering() {
            return self.space.postpone(Box::new(move |server| server.on_letter(session, ups)));
        }
        for up in ups {
            let Some(leader) = self.leader.as_mut().filter(|leader| leader.epoch == session.lead) else { continue };
            let current = leader.present.get(&session.node).map(|node| node.session);
            match up {
                // A broken connection can deliver its last letter after the next connection's first.
                Up::Hello { name, first_epoch, attempts } if current < Some(session) => {
                    let holder = Holder { node: session.node, epoch: session.epoch.0 };
                    self.greet(Present { session, name, holder, summary: String::new() }, first_epoch, &attempts);
                }
                Up::Hello { .. } => {}
                _ if current != Some(session) => {}
                Up::Offer(offer) => {
                    let (Present { holder, name, .. }, slots) = (&leader.present[&session.node], offer.clone());
                    self.scheduler.set_node(*holder, name, slots.unwrap_or(Slots::NONE), offer.err());
                }
                Up::Output { id, mark, stream, at, data } => self.on_output(session, id, mark, stream, at, data),
                Up::Done { id, mark, report } => self.on_result(session, id, mark, report),
                Up::Request { client, peer, ticket, line } => {
                    if let Some(peer) = peer {
                        let role = if peer.uid == 0 { Role::Admin } else { Role::Stranger(peer.uid) };
                        leader.guests.add((session.node, client), self.clients.add(Wire::relayed(), role, peer));
                    }
                    if let Some(id) = leader.guests.expect((session.node, client), ticket) {
                        self.clients.relay(id, Some(line.as_bytes()));
                    }
                }
                Up::Abandoned(ticket) => {
                    self.abandon((session.node, ticket));
                    self.confirm(session, Down::TakenBack(ticket));
                }
                Up::Awaits(open) => self.settle(session.node, open),
                Up::Taken { client, bytes } => leader
                    .guests
                    .id((session.node, client))
                    .into_iter()
                    .for_each(|id| self.clients.relay_more(id, bytes)),
                Up::Gone { client } => leader
                    .guests
                    .disconnect((session.node, client))
                    .into_iter()
                    .for_each(|id| self.clients.relay(id, None)),
                Up::Piece { peek, cut, data } => {
                    if let Some((_, caller, output)) = leader.peeks.remove(&peek) {
                        self.answer(
                            caller,
                            Ok(Output { cut, offset: output.offset + cut + data.0.len() as u64, data, ..output }),
                        );
                    }
                }
                Up::Reload => self.reload(None),
                Up::Leaving => self.release(session),
            }
        }
    }

    fn greet(&mut self, node: Present, first_epoch: Epoch, attempts: &[Mark]) {
        let (session, now) = (node.session, self.clock.now());
        self.end_session(session.node);
        self.scheduler.set_node(node.holder, &node.name, Slots::NONE, None);
        let grants = self.grants_on(session.node);
        let Some(leader) = &mut self.leader else { return };
        for (id, grant) in &grants {
            match (attempts.contains(&grant.mark), grant.holder.is_some_and(|holder| holder.epoch < first_epoch.0)) {
                (true, _) if grant.cancelled => {
                    leader.send(session, Down::Stop { mark: grant.mark, outcome: Outcome::Cancelled })
                }
                (true, _) => {}
                (false, true) => self.scheduler.report(
                    *id,
                    Report::saying(Outcome::Lost, format!("node '{}' died during this attempt", node.name)),
                    now,
                ),
                // The letter that granted it never arrived.
                (false, false) => self.scheduler.withdraw(*id, now),
            }
        }
        for mark in attempts.iter().filter(|mark| grants.iter().all(|(_, grant)| grant.mark != **mark)) {
            leader.send(session, Down::Stop { mark: *mark, outcome: Outcome::Interrupted });
        }
        leader.present.insert(session.node, node);
    }

    /// Once the node's lease has ended, these attempts would count as lost.
    fn release(&mut self, session: Session) {
        self.grants_on(session.node).into_iter().for_each(|(id, _)| self.scheduler.withdraw(id, self.clock.now()));
        self.confirm(session, Down::Released);
    }

    /// Sends `down` once all that has happened so far is on disk.
    fn confirm(&mut self, session: Session, down: Down) {
        self.absorb();
        let after = self.journal.barrier();
        if let Some(leader) = &mut self.leader {
            leader.unconfirmed.push_back((after, session, down));
        }
    }

    fn on_output(&mut self, session: Session, id: JobId, mark: Mark, stream: Stream, at: u64, data: Bytes) {
        let n = self.scheduler.grant(id).filter(|grant| grant.mark == mark).map(|_| self.scheduler.attempts(id));
        self.ask(
            move |db| n.map_or(Ok(()), |n| db.keep_piece(id, n, stream, at, &data.0)),
            move |server, ()| server.leader.iter_mut().for_each(|leader| leader.send(session, Down::OutputStored)),
        );
    }

    fn on_result(&mut self, session: Session, id: JobId, mark: Mark, report: Option<Box<Report>>) {
        match report {
            _ if self.scheduler.grant(id).is_none_or(|grant| grant.mark != mark) => {}
            Some(report) => self.scheduler.report(id, *report, self.clock.now()),
            None => self.scheduler.withdraw(id, self.clock.now()),
        }
        self.confirm(session, Down::Stored { mark });
    }

    /// Sends the attempt to its node, once its start is on disk.
    pub fn launch_on_node(&mut self, start: Start) {
        let Some(session) = self.leader.as_ref().and_then(|leader| leader.session(start.grant.holder)) else { return };
        self.journal.ask_then(
            move |db| db.operation(start.id),
            move |server, (spec, nonce)| {
                server
                    .leader
                    .iter_mut()
                    .zip([spec])
                    .for_each(|(leader, spec)| leader.send(session, Down::Work { start, spec: Box::new(spec), nonce }))
            },
        );
    }

    /// The end of a turn: hands all that is to go out to the courier.
    pub fn post(&mut self, ended: &[ClientId]) {
        let Some(leader) = &mut self.leader else { return };
        for (id, lines) in self.clients.take_relayed() {
            if let Some((node, client)) = leader.guests.address(id)
                && let Some(&Present { session, .. }) = leader.present.get(&node)
            {
                leader.send(session, Down::Replies { client, lines: String::from_utf8_lossy(&lines).into_owned() });
            }
        }
        ended.iter().for_each(|id| leader.guests.remove(*id));
        while let Some((_, session, down)) =
            leader.unconfirmed.pop_front_if(|(after, ..)| *after <= self.journal.committed)
        {
            leader.send(session, down);
        }
        std::mem::take(&mut leader.outbox).into_iter().for_each(|(session, downs)| {
            leader.dispatch.order(Order::Send(session.node, Letter::Down(session, downs)))
        });
    }

    /// After the scheduler has been read anew, it knows no node's workers. Each offers them again.
    pub fn call_roll(&mut self) {
        if let Some(leader) = &mut self.leader {
            for Present { session, name, holder, .. } in leader.present.values() {
                self.scheduler.set_node(*holder, name, Slots::NONE, None);
                leader.outbox.entry(*session).or_default().push(Down::OfferAgain);
            }
        }
    }
}
