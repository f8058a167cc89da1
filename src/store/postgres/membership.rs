//! Who is in the cluster, and who leads it. Leases run on the database's clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Session;
use super::mail::{Mail, channel};
use crate::config::Postgres;
use crate::job::{Mark, NodeId};
use crate::store::backend::values;
use crate::store::error::{Result, StoreError};
use crate::time::Span;

const QUIET: Span = Span::from_secs(2);

/// Numbers the leases of one node, or those of the lead.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub i64);

/// A node's lease.
#[derive(Debug, Clone, PartialEq)]
pub struct NodeLease {
    pub node: NodeId,
    pub name: String,
    pub epoch: Epoch,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Lead {
    pub node: NodeId,
    pub epoch: Epoch,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub lease: NodeLease,
    pub is_alive: bool,
    /// Whether it has missed several renewals.
    pub is_quiet: bool,
    /// Stands for its config, so that nodes can tell whether theirs are the same.
    pub config: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Membership {
    /// With none, its lease has run out.
    pub lead: Option<Lead>,
    /// All but those that were forgotten, or have been away for a week.
    pub members: Vec<Member>,
}

/// What a node learns when it renews its lease.
pub struct Renewal {
    /// The lead that it has kept, or has just taken.
    pub held: Option<Epoch>,
    pub membership: Membership,
}

/// A node's own connection, for all but the jobs.
pub struct NodeConnection {
    session: Session,
    mail: Mail,
}

impl NodeConnection {
    /// A connection that takes this long over a statement is given up.
    pub const SILENCE: Span = Span::from_secs(3);
    pub const NODE_LEASE: Span = Span::from_secs(12);
    pub const LEAD_LEASE: Span = Span::from_secs(4);

    pub fn open(settings: &Postgres) -> Result<Self> {
        Ok(Self { session: Session::open(settings, Self::SILENCE)?, mail: Mail::default() })
    }

    pub fn listen(&self, node: NodeId) -> Result<()> {
        self.session.script(&format!("LISTEN retryd_all; LISTEN {}", channel(node)))
    }

    /// The message begins to go with the next [`wait`](Self::wait).
    pub fn send(&mut self, to: NodeId, message: &[u8]) {
        self.mail.push(to, message);
    }

    /// The messages that have come.
    pub fn receive(&mut self, lease: &NodeLease) -> Result<Vec<Vec<u8>>> {
        self.mail.take(&self.session, lease)
    }

    /// Sends some mail. Unless there is more to send or receive, it then waits for a notification, for
    /// `waker`, or for that long. Says whether the membership may have changed.
    pub fn wait(&mut self, lease: &NodeLease, waker: &tokio::sync::Notify, at_most: Duration) -> Result<bool> {
        self.mail.send_some(&self.session, lease)?;
        self.session.send()?;
        if self.mail.must_look || self.mail.has_backlog() {
            waker.notify_one();
        }
        let heard = self.session.listen(waker, at_most)?;
        self.mail.must_look |= !heard.is_empty();
        Ok(heard.iter().any(|notification| notification.channel() == "retryd_all"))
    }

    /// Takes a new lease. `folder` stands for the state folder, which keeps its name for good. Under
    /// a name that `is_given`, another folder takes over once the lease of the last has run out.
    pub fn join(&self, wanted: &str, is_given: bool, folder: Mark, config: &str) -> Result<NodeLease> {
        let claim = "INSERT INTO nodes (name, folder, epoch, until, config) VALUES ($1, $2, 1, clock_timestamp() + $3::bigint * interval '1 microsecond', $4)
                     ON CONFLICT (name) DO UPDATE SET folder = $2, epoch = nodes.epoch + 1, until = excluded.until, config = $4, is_forgotten = false
                     WHERE nodes.folder = $2 OR ($5 AND nodes.until <= clock_timestamp()) RETURNING id, epoch";
        let had: Option<String> = self.session.one(
            "SELECT name FROM nodes WHERE folder = $1 ORDER BY until DESC LIMIT 1",
            values![folder],
            |row| row.take(),
        )?;
        let names = had
            .filter(|_| !is_given)
            .into_iter()
            .chain([wanted.to_owned()])
            .chain((2..).map(|n| format!("{wanted}-{n}")).take_while(|_| !is_given));
        for name in names {
            let params = values![name.as_str(), folder, Self::NODE_LEASE, config, is_given];
            if let Some((node, epoch)) = self.session.one(claim, params, |row| Ok((row.take()?, row.take()?)))? {
                self.session.queue("SELECT drop_mail($1)", values![node])?;
                self.session.script("NOTIFY retryd_all")?;
                return Ok(NodeLease { node, name, epoch: Epoch(epoch) });
            }
        }
        Err(StoreError::Refused(format!(
            "a node named '{wanted}' is running from another state folder; give each its own store.node"
        )))
    }

    /// Gives nothing if the node's lease has run out. `held` is the lead that it has.
    pub fn renew(
        &mut self,
        lease: &NodeLease,
        config: &str,
        held: Option<Epoch>,
        would_lead: bool,
    ) -> Result<Option<Renewal>> {
        let renew = values![
            lease.node,
            lease.epoch.0,
            config,
            held.map(|epoch| epoch.0),
            would_lead,
            Self::NODE_LEASE,
            Self::LEAD_LEASE,
        ];
        let select = "SELECT held FROM renew_lease($1, $2, $3, $4, $5, $6, $7)";
        let Some(held) = self.session.one(select, renew, |row| row.take())? else { return Ok(None) };
        // This makes up for any notification that was lost.
        self.mail.must_look = true;
        let lead = self.session.one("SELECT node, epoch FROM lead WHERE until > clock_timestamp()", [], |row| {
            Ok(Lead { node: row.take()?, epoch: Epoch(row.take()?) })
        })?;
        let select = "SELECT id, name, epoch, (extract(epoch FROM until - clock_timestamp()) * 1000000)::bigint, config
                      FROM nodes WHERE until > clock_timestamp() - interval '7 days' AND NOT is_forgotten ORDER BY name";
        let members = self.session.all(select, [], |row| {
            let lease = NodeLease { node: row.take()?, name: row.take()?, epoch: Epoch(row.take()?) };
            let left: i64 = row.take()?;
            let is_quiet = left < Self::NODE_LEASE.as_micros() - QUIET.as_micros();
            Ok(Member { lease, is_alive: left > 0, is_quiet, config: row.take()? })
        })?;
        Ok(Some(Renewal { held: Option::map(held, Epoch), membership: Membership { lead, members } }))
    }

    /// Ends the lead, so that another node need not wait for it to run out.
    pub fn resign(&self, lead: Epoch) -> Result<()> {
        self.session.queue("UPDATE lead SET until = '-infinity' WHERE epoch = $1", values![lead.0])?;
        self.session.script("NOTIFY retryd_all")
    }

    /// Sends the last messages. If the node `is_idle`, its lease ends now.
    pub fn leave(&mut self, lease: &NodeLease, is_idle: bool) -> Result<()> {
        self.mail.send_some(&self.session, lease)?;
        if is_idle {
            let end = "UPDATE nodes SET until = clock_timestamp() WHERE id = $1 AND epoch = $2";
            self.session.queue(end, values![lease.node, lease.epoch.0])?;
        }
        self.session.script("NOTIFY retryd_all")
    }
}
