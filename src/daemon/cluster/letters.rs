//! What a node and the leader tell each other.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::job::{Bytes, JobId, JobSpec, Mark, NodeId, Report, Stream};
use crate::outcome::Outcome;
use crate::rules::{Peer, Slots};
use crate::scheduler::Start;
use crate::store::{Epoch, Ticket};

/// One node's time with one lead. A node's later sessions are the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Session {
    pub node: NodeId,
    /// The node's lease.
    pub epoch: Epoch,
    pub serial: u64,
    pub lead: Epoch,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Letter {
    Up(Session, Vec<Up>),
    Down(Session, Vec<Down>),
}

/// From a node to the leader.
#[derive(Debug, Serialize, Deserialize)]
pub enum Up {
    Hello {
        name: String,
        /// The first lease of this process. Attempts that were granted under an earlier one are lost.
        first_epoch: Epoch,
        /// Those that it runs, or has a result of.
        attempts: Vec<Mark>,
    },
    /// How many attempts it takes, or why it takes none.
    Offer(Result<Slots, String>),
    /// A piece of a large output, which begins `at` that byte. All come before the attempt's `Done`.
    Output {
        id: JobId,
        mark: Mark,
        stream: Stream,
        at: u64,
        data: Bytes,
    },
    /// With no report, the attempt never began.
    Done {
        id: JobId,
        mark: Mark,
        report: Option<Box<Report>>,
    },
    /// `peer` comes with a client's first request of the session.
    Request {
        client: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        peer: Option<Peer>,
        ticket: Option<Ticket>,
        line: String,
    },
    /// The tickets of all requests that still wait for their replies.
    Awaits(BTreeSet<Ticket>),
    /// The client of this `lease` will never get its reply.
    Abandoned(Ticket),
    /// The client has taken that many bytes of replies, and can be sent more.
    Taken {
        client: usize,
        bytes: usize,
    },
    Gone {
        client: usize,
    },
    Piece {
        peek: u64,
        cut: u64,
        data: Bytes,
    },
    Reload,
    /// It is stopping and has no attempt, so whatever is still granted to it will never begin.
    Leaving,
}

/// From the leader to a node.
#[derive(Debug, Serialize, Deserialize)]
pub enum Down {
    Work {
        start: Start,
        spec: Box<JobSpec>,
        nonce: Option<Mark>,
    },
    Stop {
        mark: Mark,
        outcome: Outcome,
    },
    /// The attempt's result is on disk, or is no longer wanted.
    Stored {
        mark: Mark,
    },
    /// The same, for a piece of output.
    OutputStored,
    /// Whole lines.
    Replies {
        client: usize,
        lines: String,
    },
    /// Asks for output of an attempt that is still running.
    Peek {
        peek: u64,
        id: JobId,
        n: u32,
        stream: Stream,
        offset: u64,
    },
    /// The cluster's jobs in a line, for systemd to show.
    Summary(String),
    /// The store has no attempt in its name any more.
    Released,
    /// Whatever an abandoned `lease` was granted is back in its queue.
    TakenBack(Ticket),
    OfferAgain,
    Reload,
}
