//! A node's thread for the database: it keeps the leases, carries the letters, and starts and ends
//! the leader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use tokio::sync::Notify;

use super::leader;
use super::letters::{Down, Letter, Session};
use crate::config::{Config, Postgres};
use crate::daemon::journal::{Mailbox, Message};
use crate::daemon::{Clock, Daemon};
use crate::job::{Mark, NodeId};
use crate::store::{Epoch, Post, Renewal, Roll, Seat, StoreError, set_up};
use crate::time::{Instant, Span};

const BEAT: Span = Span::from_millis(500);
/// How long a node that has given up the lead leaves it to the others.
const DEFERENCE: Span = Span::from_millis(1500);

pub enum Order {
    Send(NodeId, Letter),
    Reloaded(Box<Config>),
    /// The leader of this epoch has failed.
    Resign(Epoch),
    /// The node is stopping, so another should lead.
    HandOver,
    /// With `true`, the node has no attempt left, and its lease can end now.
    Leave(bool),
}

pub enum Notice {
    /// The node's lease runs from `at`.
    Renewed {
        at: Instant,
        seat: Seat,
        roll: Roll,
    },
    Letter(Session, Vec<Down>),
    /// Letters may have been lost.
    Away(String),
    /// The database will not have this node, and waiting does not help.
    Refused(String),
}

/// Reaches the courier from any thread.
#[derive(Clone)]
pub struct Dispatch {
    orders: Sender<Order>,
    bell: Arc<Notify>,
}

impl Dispatch {
    pub fn order(&self, order: Order) {
        drop(self.orders.send(order));
        self.bell.notify_one();
    }
}

struct Courier<F> {
    options: Daemon,
    config: Config,
    settings: Postgres,
    folder: Mark,
    clock: Clock,
    dispatch: Dispatch,
    orders: Receiver<Order>,
    tell: F,
    seat: Option<Seat>,
    leading: Option<(Epoch, Mailbox)>,
    roll: Roll,
    renewed_at: Instant,
    defers_until: Instant,
    /// Set once the node has asked to leave.
    leaves: Option<bool>,
}

pub fn start(
    options: &Daemon,
    config: &Config,
    settings: Postgres,
    folder: Mark,
    clock: Clock,
    tell: impl Fn(Notice) + Send + 'static,
) -> std::io::Result<(Dispatch, JoinHandle<()>)> {
    let (sender, orders) = crossbeam_channel::unbounded();
    let dispatch = Dispatch { orders: sender, bell: Arc::default() };
    let (options, config, (seat, leading, roll, renewed_at, defers_until, leaves)) =
        (options.clone(), config.clone(), Default::default());
    let courier = Courier {
        options,
        config,
        settings,
        folder,
        clock,
        dispatch: dispatch.clone(),
        orders,
        tell,
        seat,
        leading,
        roll,
        renewed_at,
        defers_until,
        leaves,
    };
    Ok((dispatch, std::thread::Builder::new().name("courier".to_owned()).spawn(|| courier.run())?))
}

impl<F: Fn(Notice)> Courier<F> {
    fn run(mut self) {
        while self.leaves.is_none() {
            let Err(error) = self.serve() else { break };
            // A leader whose link is too slow would otherwise take the lead back before it runs out.
            if self.depose().is_some() && self.renewed_at + Post::SILENCE <= self.clock.now() {
                self.defers_until = self.renewed_at + Post::LEAD_LEASE + DEFERENCE;
            }
            match error {
                StoreError::Refused(cause) if self.seat.is_none() => return (self.tell)(Notice::Refused(cause)),
                error => (self.tell)(Notice::Away(error.to_string())),
            }
            let again = std::time::Instant::now() + Duration::from(BEAT);
            while let Some(order) = self.orders.recv_deadline(again).ok().filter(|_| self.leaves.is_none()) {
                // With no connection there is no lead to give up, and letters have no session.
                drop(self.obey(order, None, &mut BTreeMap::new()));
            }
        }
    }

    fn serve(&mut self) -> Result<(), StoreError> {
        if self.seat.is_none() {
            set_up(&self.settings)?;
        }
        let mut post = Post::open(&self.settings)?;
        let mut seat = self.seat.clone().map_or_else(|| self.join(&post), Ok)?;
        post.listen(seat.node)?;
        let mut next_beat = Instant::ZERO;
        loop {
            if next_beat <= self.clock.now() {
                next_beat = self.clock.now() + BEAT;
                self.beat(&mut post, &mut seat)?;
            }
            let (mut outgoing, was_leading) = (BTreeMap::new(), self.leading.is_some());
            for order in self.orders.try_iter().collect::<Vec<_>>() {
                self.obey(order, Some(&post), &mut outgoing)?;
            }
            // The leader and its own node need no database between them.
            self.deliver(outgoing.remove(&seat.node).unwrap_or_default());
            for (to, letters) in outgoing {
                post.send(to, &serde_json::to_vec(&letters).map_err(std::io::Error::from)?);
            }
            post.take(&seat)?.into_iter().try_for_each(|mail| self.open(&mail))?;
            if let Some(is_idle) = self.leaves {
                self.resign(&post)?;
                return post.leave(&seat, is_idle);
            }
            let has_news = post.wait(&seat, &self.dispatch.bell, (next_beat - self.clock.now()).into())?;
            if has_news || was_leading != self.leading.is_some() {
                next_beat = Instant::ZERO;
            }
        }
    }

    fn join(&mut self, post: &Post) -> Result<Seat, StoreError> {
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = self.settings.node.clone().unwrap_or_else(host);
        Ok(self.seat.insert(post.join(&name, self.settings.node.is_some(), self.folder, &self.config.digest)?).clone())
    }

    fn beat(&mut self, post: &mut Post, seat: &mut Seat) -> Result<(), StoreError> {
        let (at, held) = (self.clock.now(), self.leading.as_ref().map(|(epoch, _)| *epoch));
        let Some(Renewal { held: own, roll }) = post.renew(seat, &self.config.digest, held, self.defers_until <= at)?
        else {
            log::warn!("this node's lease has run out; joining again");
            self.depose();
            *seat = self.join(post)?;
            return Ok(());
        };
        if own != held {
            self.depose();
            if let Some(epoch) = own {
                self.leading = Some((epoch, leader::start(&self.options, &self.config, epoch, self.dispatch.clone())?));
            }
        }
        if let Some((_, mailbox)) = &self.leading {
            let roll = roll.clone();
            mailbox.send(Message::Then(Box::new(|server| server.on_roll(roll))));
        }
        (self.roll, self.renewed_at) = (roll.clone(), at);
        (self.tell)(Notice::Renewed { at, seat: seat.clone(), roll });
        Ok(())
    }

    fn obey(
        &mut self,
        order: Order,
        post: Option<&Post>,
        outgoing: &mut BTreeMap<NodeId, Vec<Letter>>,
    ) -> Result<(), StoreError> {
        let resigns = match order {
            Order::Send(to, letter) => {
                outgoing.entry(to).or_default().push(letter);
                false
            }
            Order::Reloaded(config) => {
                self.config = *config;
                false
            }
            Order::Leave(is_idle) => {
                self.leaves = Some(is_idle);
                false
            }
            Order::Resign(epoch) => self.leading.as_ref().is_some_and(|(held, _)| *held == epoch),
            Order::HandOver => self.roll.members.iter().filter(|member| member.is_alive).count() > 1,
        };
        if resigns {
            self.defers_until = self.clock.now() + DEFERENCE;
        }
        post.filter(|_| resigns).map_or(Ok(()), |post| self.resign(post))
    }

    fn resign(&mut self, post: &Post) -> Result<(), StoreError> {
        self.depose().map_or(Ok(()), |epoch| post.resign(epoch))
    }

    /// Nothing waits for the leader to end: whatever it still writes is either in time or fenced off.
    fn depose(&mut self) -> Option<Epoch> {
        let (epoch, mailbox) = self.leading.take()?;
        mailbox.send(Message::Then(Box::new(|server| server.step_down())));
        Some(epoch)
    }

    fn open(&self, mail: &[u8]) -> Result<(), StoreError> {
        let unreadable = |error| format!("a letter cannot be read ({error}); run one version on all nodes");
        serde_json::from_slice(mail)
            .map(|letters| self.deliver(letters))
            .map_err(|error| StoreError::Other(unreadable(error)))
    }

    fn deliver(&self, letters: Vec<Letter>) {
        for letter in letters {
            match (letter, &self.leading) {
                (Letter::Up(session, ups), Some((_, leader))) => {
                    leader.send(Message::Then(Box::new(move |server| server.on_letter(session, ups))))
                }
                (Letter::Up(..), None) => {}
                (Letter::Down(session, downs), _) => (self.tell)(Notice::Letter(session, downs)),
            }
        }
    }
}
