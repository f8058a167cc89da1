//! Carries letters between nodes, through a table and notifications. [`route`](super::route) has the rules.

use std::collections::VecDeque;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use foldhash::HashMap;
use tokio_postgres::Notification;

use super::route::{Correspondent, Opened, Outgoing, Row, Stamp};
use super::{Post, Seat};
use crate::job::NodeId;
use crate::store::db::Result;

/// A node whose lease has run out can neither send mail nor read the table.
macro_rules! if_live {
    ($before:literal, $after:literal) => {
        concat!($before, " FROM nodes WHERE id = ?1 AND epoch = ?2 AND until > clock_timestamp()", $after)
    };
}

/// About how many pieces go each way between two chances of a beat.
const AT_ONCE: usize = 8;
/// Each look at the table steps over all rows that were ever taken, until a vacuum.
const VACUUM_AFTER: usize = 1000;

#[derive(Default)]
pub struct Mail {
    others: HashMap<NodeId, Correspondent>,
    heard: VecDeque<Notification>,
    /// Set by a beat, which trusts no hint, and by a look that has left rows behind.
    must_look: bool,
    /// Notifications pile up behind a listener that is stuck, and copies would soon fill their queue.
    is_queue_long: bool,
    /// Rows since the last vacuum.
    taken: usize,
}

fn channel(node: NodeId) -> String {
    format!("retryd_{}", node.0)
}

impl Mail {
    fn has_backlog(&self) -> bool {
        self.others.values().any(Correspondent::has_backlog)
    }

    fn open(&mut self, payload: &str) -> Option<Opened> {
        let (sender, sealed) = payload.split_once(' ')?;
        Some(self.others.get_mut(&NodeId(sender.parse().ok()?))?.open(BASE64_STANDARD.decode(sealed).ok()?))
    }
}

impl Post {
    pub fn listen(&self, node: NodeId) -> Result<()> {
        self.session().script(&format!("LISTEN retryd_all; LISTEN {}", channel(node)))
    }

    /// The letter begins to go with the next [`wait`](Self::wait).
    pub fn send(&mut self, to: NodeId, letter: &[u8]) {
        self.mail.others.entry(to).or_default().push(letter);
    }

    /// Sends some pieces, to each node in turn.
    pub(super) fn dispatch(&mut self, seat: &Seat) -> Result<()> {
        let (mut pieces, may_copy) = (Vec::new(), !self.mail.is_queue_long);
        while pieces.len() < AT_ONCE && self.mail.has_backlog() {
            pieces.extend(self.mail.others.iter_mut().filter_map(|(to, other)| Some((*to, other.pop(may_copy)?))));
        }
        pieces.into_iter().try_for_each(|(to, piece)| match piece {
            Outgoing::Rows(rows) => self.insert(seat, to, rows),
            Outgoing::Sealed(sealed) => {
                let mut payload = format!("{} ", seat.node.0);
                BASE64_STANDARD.encode_string(sealed, &mut payload);
                self.sql.run(if_live!("SELECT pg_notify(?3, ?4)", ""), (seat.node, seat.epoch.0, channel(to), payload))
            }
        })
    }

    fn insert(&self, seat: &Seat, to: NodeId, rows: Vec<Row>) -> Result<()> {
        let insert = if_live!(
            "INSERT INTO mail (sender, recipient, route, n, key, body) SELECT ?1, ?3, ?4, ?5, ?6, ?7",
            " RETURNING pg_notify(?8, '')"
        );
        rows.into_iter().try_for_each(|Row { stamp: Stamp { route, n }, key, body }| {
            self.sql.run(insert, (seat.node, seat.epoch.0, to, route, n, key.to_vec(), body, channel(to)))
        })
    }

    /// Makes up for whatever notifications were lost, in both directions.
    pub(super) fn mind_mail(&mut self, seat: &Seat, is_queue_long: bool) -> Result<()> {
        (self.mail.must_look, self.mail.is_queue_long) = (true, is_queue_long);
        let overdue: Vec<_> = self.mail.others.iter_mut().map(|(to, other)| (*to, other.beat())).collect();
        overdue.into_iter().try_for_each(|(to, rows)| self.insert(seat, to, rows))
    }

    /// The letters that have come.
    pub fn take(&mut self, seat: &Seat) -> Result<Vec<Vec<u8>>> {
        let mut has_looked = self.mail.must_look;
        let mut letters = if has_looked { self.look(seat)? } else { Vec::new() };
        // A copy may follow rows that are still in the table. Once that is empty, all that these
        // notifications tell of has been found.
        while let Some(notification) = self.mail.heard.pop_front_if(|_| !self.mail.must_look) {
            match self.mail.open(notification.payload()).unwrap_or(Opened::Unusable) {
                Opened::Letter(letter) => letters.push(letter),
                Opened::Unusable if !std::mem::replace(&mut has_looked, true) => letters.extend(self.look(seat)?),
                Opened::Unusable | Opened::Nothing => {}
            }
        }
        Ok(letters)
    }

    fn look(&mut self, seat: &Seat) -> Result<Vec<Vec<u8>>> {
        if self.mail.taken >= VACUUM_AFTER {
            self.mail.taken = 0;
            self.session().script("VACUUM (SKIP_LOCKED, TRUNCATE false) mail")?;
        }
        let take = if_live!(
            "DELETE FROM mail WHERE recipient = ?1 AND seq = ANY (ARRAY (SELECT seq FROM mail WHERE recipient = ?1 ORDER BY seq LIMIT ?3))
             AND EXISTS (SELECT",
            ") RETURNING seq, sender, route, n, key, body"
        );
        let mut rows = self.sql.all(take, (seat.node, seat.epoch.0, AT_ONCE as u32), |row| {
            let (seq, sender, route, n, key, body): (i64, NodeId, _, _, _, _) = row.try_into()?;
            Ok((seq, sender, Row { stamp: Stamp { route, n }, key, body }))
        })?;
        (self.mail.taken, self.mail.must_look) = (self.mail.taken + rows.len(), rows.len() == AT_ONCE);
        rows.sort_by_key(|(seq, ..)| *seq);
        Ok(rows
            .into_iter()
            .filter_map(|(_, sender, row)| self.mail.others.entry(sender).or_default().read(row))
            .collect())
    }

    /// Sends some mail. Unless there is more to send or take, it then waits for news, for `bell`, or for
    /// that long. Says whether the roll may have changed.
    pub fn wait(&mut self, seat: &Seat, bell: &tokio::sync::Notify, at_most: Duration) -> Result<bool> {
        self.dispatch(seat)?;
        self.session().flush()?;
        if self.mail.must_look || self.mail.has_backlog() {
            bell.notify_one();
        }
        let heard = self.session().listen(bell, at_most)?;
        let has_news = heard.iter().any(|notification| notification.channel() == "retryd_all");
        self.mail.heard.extend(heard);
        Ok(has_news)
    }
}
