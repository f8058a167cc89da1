//! Who is in the cluster, who leads it, and the mail between them. Leases run on the database's clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Session;
use crate::config::Postgres;
use crate::job::{Mark, NodeId};
use crate::store::db::{Result, StoreError};
use crate::store::sql::Sql;
use crate::time::{Instant, Span};

/// A connection that says nothing for this long is given up.
const SILENCE: Span = Span::from_secs(3);

/// Numbers the leases of one node, or those of the lead.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub i64);

/// A node's lease.
#[derive(Debug, Clone, PartialEq)]
pub struct Seat {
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
    pub seat: Seat,
    pub is_alive: bool,
    /// Stands for its config, so that nodes can tell whether theirs are the same.
    pub config: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Roll {
    /// With none, its lease has run out.
    pub lead: Option<Lead>,
    pub members: Vec<Member>,
}

/// What may have changed. These are only hints, since each beat looks at both.
pub struct Heard {
    pub roll: bool,
    pub mail: bool,
}

/// A node's own connection, for all but the jobs.
pub struct Post(Sql);

impl Post {
    pub const NODE_LEASE: Span = Span::from_secs(12);
    pub const LEAD_LEASE: Span = Span::from_secs(4);

    pub fn open(settings: &Postgres) -> Result<Self> {
        Ok(Self(Sql::Postgres(Box::new(Session::open(settings, SILENCE)?))))
    }

    fn session(&self) -> &Session {
        match &self.0 {
            Sql::Postgres(session) => session,
            Sql::Lite(_) => unreachable!("a post is opened on PostgreSQL"),
        }
    }

    /// Takes a new lease. `folder` stands for the state folder, which keeps its name for good. Under
    /// a name that `is_given`, another folder takes over once the lease of the last has run out.
    pub fn join(&self, wanted: &str, is_given: bool, folder: Mark, config: &str) -> Result<Seat> {
        let claim = "INSERT INTO nodes (name, folder, epoch, until, config) VALUES (?1, ?2, 1, clock_timestamp() + ?3::bigint * interval '1 microsecond', ?4)
                     ON CONFLICT (name) DO UPDATE SET folder = ?2, epoch = nodes.epoch + 1, until = excluded.until, config = ?4
                     WHERE nodes.folder = ?2 OR (?5 AND nodes.until <= clock_timestamp()) RETURNING id, epoch";
        let had: Option<String> =
            self.0.one("SELECT name FROM nodes WHERE folder = ? ORDER BY until DESC LIMIT 1", [folder], |row| {
                row.get(0)
            })?;
        let names = had
            .filter(|_| !is_given)
            .into_iter()
            .chain([wanted.to_owned()])
            .chain((2..).map(|n| format!("{wanted}-{n}")).take_while(|_| !is_given));
        for name in names {
            if let Some((node, epoch)) =
                self.0.one(claim, (&name, folder, Self::NODE_LEASE, config, is_given), |row| row.try_into())?
            {
                self.0.run("DELETE FROM mail WHERE recipient = ?", [node])?;
                self.session().script("NOTIFY retryd_all")?;
                return Ok(Seat { node, name, epoch: Epoch(epoch) });
            }
        }
        Err(StoreError::Refused(format!(
            "a node named '{wanted}' is running from another state folder; give each its own store.node"
        )))
    }

    pub fn listen(&self, node: NodeId) -> Result<()> {
        self.session().script(&format!("LISTEN retryd_all; LISTEN retryd_{}", node.0))
    }

    /// Gives nothing if the node's lease has run out. `held` is the lead that it has.
    pub fn renew(&self, seat: &Seat, config: &str, held: Option<Epoch>, would_lead: bool) -> Result<Option<Roll>> {
        let renew = (
            seat.node,
            seat.epoch.0,
            config,
            held.map(|epoch| epoch.0),
            would_lead,
            Self::NODE_LEASE,
            Self::LEAD_LEASE,
        );
        if self.0.one("SELECT renew(?, ?, ?, ?, ?, ?, ?)", renew, |row| row.get(0))? != Some(true) {
            return Ok(None);
        }
        let lead = self.0.one("SELECT node, epoch FROM lead WHERE until > clock_timestamp()", (), |row| {
            Ok(Lead { node: row.get(0)?, epoch: Epoch(row.get(1)?) })
        })?;
        let members = self.0.all(
            "SELECT id, name, epoch, until > clock_timestamp(), config FROM nodes ORDER BY name",
            (),
            |row| {
                let (node, name, epoch, is_alive, config) = row.try_into()?;
                Ok(Member { seat: Seat { node, name, epoch: Epoch(epoch) }, is_alive, config })
            },
        )?;
        Ok(Some(Roll { lead, members }))
    }

    /// Ends the lead, so that another node need not wait for it to run out.
    pub fn resign(&self, lead: Epoch) -> Result<()> {
        self.0.run("UPDATE lead SET until = '-infinity' WHERE epoch = ?", [lead.0])?;
        self.session().script("NOTIFY retryd_all")
    }

    pub fn leave(&self, seat: &Seat) -> Result<()> {
        self.0
            .run("UPDATE nodes SET until = clock_timestamp() WHERE id = ? AND epoch = ?", (seat.node, seat.epoch.0))?;
        self.session().script("NOTIFY retryd_all")
    }

    /// Posts letters, and takes this node's. A node whose lease has run out can do neither.
    pub fn exchange(&self, seat: &Seat, outgoing: Vec<(NodeId, Vec<u8>)>) -> Result<Vec<Vec<u8>>> {
        const IS_LIVE: &str = "EXISTS (SELECT FROM nodes WHERE id = ?1 AND epoch = ?2 AND until > clock_timestamp())";
        for (to, letters) in outgoing {
            let post = format!(
                "WITH sent AS (INSERT INTO mail (recipient, letters) SELECT ?3, ?4 WHERE {IS_LIVE} RETURNING recipient) SELECT pg_notify('retryd_' || recipient, '') FROM sent"
            );
            self.0.run(&post, (seat.node, seat.epoch.0, to, letters))?;
        }
        let take = format!(
            "WITH taken AS (DELETE FROM mail WHERE recipient = ?1 AND {IS_LIVE} RETURNING seq, letters) SELECT letters FROM taken ORDER BY seq"
        );
        self.0.all(&take, (seat.node, seat.epoch.0), |row| row.get(0))
    }

    /// Waits for news, for `bell`, or for that long.
    pub fn wait(&self, bell: &tokio::sync::Notify, at_most: Duration) -> Result<Heard> {
        let channels = self.session().listen(bell, at_most)?;
        Ok(Heard { roll: channels.iter().any(|channel| channel == "retryd_all"), mail: !channels.is_empty() })
    }
}

impl Sql {
    /// The database's clock, which all leaders take their steady clock from.
    pub fn database_now(&self) -> Result<Instant> {
        Ok(self
            .one("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint", (), |row| row.get(0))?
            .unwrap_or_default())
    }
}
