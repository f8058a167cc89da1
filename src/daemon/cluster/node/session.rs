//! A node's lease, and its letters to and from the leader.

use super::Node;
use crate::daemon::clients::ClientId;
use crate::daemon::cluster::courier::Order;
use crate::daemon::cluster::letters::{Down, Letter, Session, Up};
use crate::daemon::stop::{self, Phase};
use crate::job::Bytes;
use crate::rules::Slots;
use crate::store::{Lead, PIECE, Post, Roll, Seat};
use crate::time::{Instant, Span};
use crate::worker::Trouble;

/// Attempts are ended this long before the node's lease runs out, which covers `SIGKILL`.
const MARGIN: Span = Span::from_secs(6);
const STALL: Span = Span::from_secs(1);

impl Node {
    pub(super) fn on_renewed(&mut self, at: Instant, seat: Seat, roll: &Roll) {
        // The leader may have seen the lease run out just before this renewal was committed.
        let was_late = self.safe_until.is_none_or(|until| until <= self.clock.now());
        self.safe_until = Some(at + Span::from_micros(Post::NODE_LEASE.as_micros() - MARGIN.as_micros()));
        if self.front.is_away() || self.seat.is_none() {
            log::info!("this is node '{}' of the cluster", seat.name);
            self.front.set_away(None, at);
            self.notifier.ready();
        }
        let is_new = was_late || self.seat.as_ref().is_none_or(|(old, _)| *old != seat);
        let first_epoch = self.seat.as_ref().map_or(seat.epoch, |(_, first)| *first);
        let leader = roll.members.iter().find(|member| roll.lead.is_some_and(|lead| lead.node == member.seat.node));
        if is_new || self.session.map(|(_, lead)| lead) != roll.lead {
            self.front.end_session();
            self.sessions += 1;
            let session =
                |lead: Lead| Session { node: seat.node, epoch: seat.epoch, serial: self.sessions, lead: lead.epoch };
            self.session = roll.lead.map(|lead| (session(lead), lead));
            if let Some(leader) = leader {
                log::info!("node '{}' leads", leader.seat.name);
                self.front.outbox.push(Up::Hello {
                    name: seat.name.clone(),
                    first_epoch,
                    attempts: self.agent.marks(),
                });
                self.front.outbox.extend(self.agent.results());
                self.front.begin_session(self.clock.now());
                self.offered = None;
            }
        }
        if let Some(leader) = leader
            && (leader.config != self.config.digest) != self.config_differs
        {
            self.config_differs ^= true;
            if self.config_differs {
                log::warn!(
                    "this node's config differs from that of the leader, node '{}', whose policies, queues, targets, templates and schedules hold",
                    leader.seat.name
                );
            }
        }
        self.front.settle_tickets();
        self.seat = Some((seat, first_epoch));
    }

    pub(super) fn on_letter(&mut self, session: Session, down: Down) {
        match down {
            _ if self.session.is_none_or(|(current, _)| current != session) => {}
            Down::Work { start, spec, nonce } => {
                let begun = self
                    .offer()
                    .is_ok()
                    .then(|| self.agent.begin(start, spec, nonce).map_err(|trouble| self.stall(&trouble)));
                if begun != Some(Ok(())) {
                    self.front.outbox.push(Up::Done { id: start.id, mark: start.grant.mark, report: None });
                }
            }
            Down::Stop { mark, outcome } => self.agent.stop(mark, outcome),
            Down::Stored { mark } => self.agent.stored(mark),
            Down::OutputStored => self.agent.output_stored(),
            Down::Replies { client, lines } => self.front.on_replies(ClientId(client), &lines, self.clock.now()),
            Down::Peek { peek, id, n, stream, offset } => {
                let piece = self.agent.logs.read(id, n, stream, offset, PIECE).unwrap_or_default();
                self.front.outbox.push(Up::Piece { peek, cut: piece.cut, data: Bytes(piece.data) });
            }
            Down::Summary(summary) => self.summary = Some(summary),
            Down::Released => self.phase = Phase::Closing,
            Down::TakenBack(ticket) => self.front.on_taken_back(ticket),
            Down::OfferAgain => self.offered = None,
            Down::Reload => self.reload(None, false),
        }
    }

    pub(super) fn stall(&mut self, Trouble(cause): &Trouble) {
        if self.stalled_until <= self.clock.now() {
            log::warn!("a job could not start, which costs it no attempt; taking no more for {STALL}: {cause}");
        }
        (self.stalled_until, self.shortage) = (self.clock.now() + STALL, cause.clone());
    }

    pub(super) fn mind_lease(&mut self) {
        if self.safe_until.take_if(|until| *until <= self.clock.now()).is_some() && self.agent.running() > 0 {
            log::warn!("this node cannot renew its lease, and ends its attempts before that runs out");
            self.is_fenced = true;
            self.front.outbox.extend(self.agent.interrupt_all());
        }
        self.is_fenced &= self.agent.running() > 0;
    }

    fn offer(&self) -> Result<Slots, String> {
        let now = self.clock.now();
        match () {
            () if self.phase != Phase::Running => Err(stop::STOPPING.to_owned()),
            () if now < self.stalled_until => Err(format!("the machine is short of something: {}", self.shortage)),
            () if self.is_fenced || self.safe_until.is_none_or(|until| until <= now) => {
                Err("the daemon was out of touch with the database, and is ending its attempts".to_owned())
            }
            () => Ok(self.config.rules.slots),
        }
    }

    pub(super) fn post(&mut self) {
        self.mind_lease();
        let leaves = self.is_leaving() && self.front.wind_down();
        if leaves {
            self.front.settle_tickets();
        }
        let (offer, mut ups) = (self.offer(), std::mem::take(&mut self.front.outbox));
        let Some((session, lead)) = self.session else { return };
        ups.extend(self.agent.uploads());
        ups.extend((self.offered.replace(offer.clone()).as_ref() != Some(&offer)).then_some(Up::Offer(offer)));
        // After the offer of nothing, so that no more is granted.
        if leaves && self.left_in.replace(session) != Some(session) {
            ups.push(Up::Leaving);
        }
        if !ups.is_empty() {
            self.courier.order(Order::Send(lead.node, Letter::Up(session, ups)));
        }
    }
}
