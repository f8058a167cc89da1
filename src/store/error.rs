//! Why the store could not do what it was asked.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// There was no room. `maybe_logged` says that the commit may have reached the log all the same.
    #[error("{cause}")]
    Full { cause: String, maybe_logged: bool },
    /// PostgreSQL will not have us, and waiting does not help.
    #[error("{0}")]
    Refused(String),
    #[error("it is damaged ({0}); restore a backup, or move the folder away to start with no jobs")]
    Damaged(String),
    #[error("{0}")]
    Other(String),
}

pub type Result<T> = std::result::Result<T, StoreError>;

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::Other(error.to_string())
    }
}

pub fn damaged(how: &str) -> StoreError {
    StoreError::Damaged(how.to_owned())
}
