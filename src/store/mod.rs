//! What outlasts the daemon: SQLite or PostgreSQL behind one trait, and each attempt's output.

mod api;
mod backend;
mod dedup;
mod error;
mod execute;
mod folder;
mod load;
mod migration;
mod open;
mod output;
mod paced_file;
mod postgres;
mod read;
mod rows;
mod sqlite;
mod tasks;
#[cfg(test)]
mod tests;
mod thread;
mod timers;
mod transfer;
mod write;

pub use api::{
    Action, Answer, Assignment, Batch, ClockState, Editable, Load, Loaded, Op, Query, QueryId, Read, Rest, Selected,
    Selector, Seq, StoreEvent, Token, Write,
};
pub use backend::{Connector, Dump};
pub use dedup::{Progress, Recorded, RequestId, RequestNumber};
pub use error::StoreError;
#[cfg(test)]
pub use execute::commit;
pub use folder::Folder;
pub use load::load;
pub use open::Location;
pub use output::{Logs, PIECE, Recorder};
pub use paced_file::PacedFile;
pub use postgres::{Epoch, Membership, NodeConnection, NodeLease, Renewal, set_up};
pub use read::{BULK_PAGE, Scan};
pub use rows::Operation;
pub use thread::Store;
#[cfg(test)]
pub use transfer::store as import;
pub use transfer::{Import, export};
pub use write::Db;
