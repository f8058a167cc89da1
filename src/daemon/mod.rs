//! The shell around the scheduler: one thread that waits in `mio`, and never blocks on anything else.

mod access;
mod alarm;
mod attempts;
mod clients;
mod clock;
mod cluster;
mod connection;
mod door;
mod effects;
mod errands;
mod journal;
mod listener;
mod metrics;
mod reload;
mod requests;
mod server;
mod space;
mod start;
mod stop;
mod systemd;
mod tokens;
mod waiting;
mod wire;

use std::path::PathBuf;

use crate::backoff::Backoffs;
use crate::config::{ConfigError, ConfigFile};

pub use clock::Clock;
pub use start::ignored_signals;

/// Why the daemon could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct DaemonError(String);

impl DaemonError {
    fn of(what: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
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

/// The daemon, for a program that runs it with backoffs of its own.
///
/// It takes over the process's handling of `SIGTERM`, `SIGINT` and `SIGHUP`, and logs through `log`.
///
/// ```no_run
/// use retryd::{BackoffBase, Backoffs, Daemon};
///
/// let squares = |n: u32, this: &BackoffBase| Ok(this.min(f64::from(n).powi(2) * this.sleep()));
/// Daemon::new("/run/mine.sock", "/var/lib/mine")
///     .with_config("/etc/mine/retryd.toml")
///     .with_backoffs(Backoffs::new().with("squares", squares))
///     .serve()?;
/// # Ok::<(), retryd::DaemonError>(())
/// ```
#[derive(Clone)]
pub struct Daemon {
    socket: PathBuf,
    state_dir: PathBuf,
    config: Option<ConfigFile>,
    backoffs: Backoffs,
}

impl Daemon {
    /// A daemon with no config file.
    pub fn new(socket: impl Into<PathBuf>, state_dir: impl Into<PathBuf>) -> Self {
        Self { socket: socket.into(), state_dir: state_dir.into(), config: None, backoffs: Backoffs::new() }
    }

    /// Names the config file, which must exist.
    pub fn with_config(self, path: impl Into<PathBuf>) -> Self {
        self.with_config_file(ConfigFile { path: path.into(), named: true })
    }

    pub(crate) fn with_config_file(self, file: ConfigFile) -> Self {
        Self { config: Some(file), ..self }
    }

    /// Adds backoffs for policies and jobs to name.
    pub fn with_backoffs(self, backoffs: Backoffs) -> Self {
        Self { backoffs, ..self }
    }

    /// Runs until a signal stops it.
    pub fn serve(self) -> Result<(), DaemonError> {
        start::serve(self)
    }
}
