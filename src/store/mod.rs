//! What outlasts the daemon: SQLite or PostgreSQL on a thread of its own, and each attempt's output.

mod api;
mod apply;
mod db;
mod dedup;
mod execute;
mod folder;
mod kept;
mod lite;
mod operations;
mod output;
mod postgres;
mod read;
mod restore;
mod retire;
mod scan;
mod sql;
mod streams;
mod tally;
mod thread;
mod transfer;

pub use api::{
    Action, Answer, Batch, Load, Loaded, Op, Query, QueryId, Rest, Selected, Selector, Seq, StoreEvent, Write,
};
pub use db::{Db, Location, StoreError};
pub use dedup::{Progress, Recorded, RequestId, RequestNumber};
#[cfg(test)]
pub use execute::commit;
pub use execute::{BULK_PAGE, load};
pub use folder::Folder;
pub use output::{Logs, PIECE, Recorder};
pub use postgres::{Epoch, Membership, NodeConnection, NodeLease, Renewal, set_up};
pub use restore::{ClockState, Token};
pub use scan::Scan;
pub use thread::Store;
pub use transfer::Import;
