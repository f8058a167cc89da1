//! Several daemons on one PostgreSQL database.
//!
//! Every daemon is a [`node`]: it answers on its socket and lends its workers. One of them is also the
//! [`leader`], which runs the engine. A node's [`proxy`] passes its clients' requests to the leader, and its
//! workers are given attempts by it, all as [`messages`] that the [`transport`] carries through the database.
//!
//! Messages belong to a session between one node and one lead, within which they arrive in order.
//! Any fault ends the session. The node then begins another: it says which attempts it has, and
//! sends again whatever was not answered. The engine keeps that from taking effect twice.

mod attempts;
mod lead;
mod leader;
mod messages;
mod node;
mod pending;
mod proxy;
mod transport;
mod uploads;

pub use node::Cluster;
