//! Why the daemon does not run.

use crate::config::ConfigError;

/// Why the daemon could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DaemonError(pub(super) String);

impl DaemonError {
    pub(super) fn of(what: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self(format!("{what}: {cause}"))
    }
}

impl From<ConfigError> for DaemonError {
    fn from(error: ConfigError) -> Self {
        Self(error.to_string())
    }
}

impl From<std::io::Error> for DaemonError {
    fn from(error: std::io::Error) -> Self {
        Self::of("the system refused", error)
    }
}
