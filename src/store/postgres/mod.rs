//! PostgreSQL, in the place of SQLite and as all that several daemons have between them.

mod backend;
mod connect;
mod edits;
mod mail;
mod membership;
#[cfg(test)]
mod plans;
mod schema;
mod selects;
mod session;
mod values;

use session::Session;

pub use backend::Writer;
pub use membership::{Epoch, Membership, NodeConnection, NodeLease, Renewal};
pub use schema::set_up;
#[cfg(test)]
pub use session::ROUND_TRIPS;
