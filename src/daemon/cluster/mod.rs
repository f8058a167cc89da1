//! Several daemons on one PostgreSQL database.
//!
//! Every daemon is a [`node`]: it answers on its socket and lends its workers. One of them also runs
//! the ordinary server, as the [`leader`], on a thread of its own. A node passes its clients'
//! requests to the leader and is given attempts by it, all as [`letters`] that the [`courier`]
//! carries through the database.
//!
//! Letters belong to a session between one node and one lead, within which they arrive in order.
//! Any fault ends the session. The node then begins another: it says which attempts it has, and
//! sends again whatever was not answered. The [`ledger`] keeps that from taking effect twice.

mod agent;
mod courier;
mod front;
mod guests;
mod leader;
mod ledger;
mod letters;
mod members;
mod node;
mod pending;
mod uploads;

pub use leader::Leader;
pub use ledger::Ledger;
pub use node::serve;
