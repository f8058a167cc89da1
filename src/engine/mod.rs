//! What each request means, as a pure state machine around the scheduler.
//!
//! [`Input`]s and the time go in, and [`Effect`]s come out. It touches no socket, file, clock or thread, and
//! keeps no closure, so the daemon and the simulation drive this same code.

mod access;
mod attempts;
mod bulk;
mod clients;
mod context;
mod control;
mod core;
mod definitions;
mod disk;
mod events;
mod exclusive;
mod followers;
mod journal;
mod leases;
mod messages;
mod metrics;
mod nodes;
mod queue_metrics;
mod reads;
mod recent;
mod reports;
mod resends;
mod retention;
mod secrets;
mod seen;
mod steering;
mod submit;
mod tokens;
mod turns;
mod update;
mod waiters;

pub use access::{Principal, Right};
pub use core::Engine;
pub use messages::{
    Background, BackgroundDone, Capacity, ClientId, Effect, FromClient, FromCluster, FromWorkers, Input, NewConfig,
    Node, ReplyTo, StoreCopy, ToClient, ToWorkers,
};

#[cfg(test)]
mod tests;
