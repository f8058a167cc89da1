//! `retryd serve`, and its log.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use log::{Level, LevelFilter};

use super::{Context, Failure, Result};
use crate::config::ConfigFile;
use crate::daemon::Daemon;
use crate::text::{printable, shorten};
use crate::time::Timestamp;

const BACKLOG: usize = 4096;
/// How long the exit may wait for the last lines of the log to be written.
const LAST_LINES: Duration = Duration::from_secs(2);

pub fn run(context: &Context) -> Result {
    let places = context.own_places()?;
    let file = ConfigFile { path: places.config, named: context.flags.config.is_some() };
    let log = start_log()?;
    let served = Daemon::new(places.socket, places.state_dir)
        .with_config_file(file)
        .with_backoffs(context.backoffs.clone())
        .serve();
    log.finish();
    match served {
        // With no level, `journalctl --priority err` would miss the line that matters most.
        Err(error) if is_journal() => {
            drop(writeln!(io::stderr(), "<3>{}", printable(&error.to_string())));
            Err(Failure::Exit(1))
        }
        served => Ok(served?),
    }
}

/// Passes lines to a thread, so that a log that nobody reads cannot stall the loop.
struct Relay {
    lines: Sender<Vec<u8>>,
    dropped: u64,
}

impl Write for Relay {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let gap = if self.dropped > 0 {
            format!("({} log lines were dropped, since the log was read too slowly)\n", self.dropped)
        } else {
            String::new()
        };
        self.dropped = if self.lines.try_send([gap.as_bytes(), line].concat()).is_ok() { 0 } else { self.dropped + 1 };
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Log {
    lines: Sender<Vec<u8>>,
    ended: Receiver<()>,
}

impl Log {
    pub fn finish(self) {
        // An empty line tells the thread to stop.
        if self.lines.send_timeout(Vec::new(), LAST_LINES).is_ok() {
            let _ = self.ended.recv_timeout(LAST_LINES);
        }
    }
}

/// Whether stderr is the journal's, which reads a level from the start of each line.
fn is_journal() -> bool {
    let own = rustix::fs::fstat(io::stderr().as_fd()).map(|stream| format!("{}:{}", stream.st_dev, stream.st_ino));
    own.is_ok_and(|own| std::env::var("JOURNAL_STREAM") == Ok(own))
}

/// The filter that `RETRYD_LOG` gives. env_logger would take a mistyped level for the name of a
/// module, and then log nothing at all.
fn own_filter() -> Result<Option<String>> {
    let Some(filter) = std::env::var_os("RETRYD_LOG").filter(|filter| !filter.is_empty()) else { return Ok(None) };
    let filter = filter.to_string_lossy();
    let directives = filter.split('/').next().unwrap_or_default();
    for directive in directives.split(',').map(str::trim).filter(|directive| !directive.is_empty()) {
        let level = directive.rsplit('=').next().unwrap_or_default();
        if level.parse::<LevelFilter>().is_err() && !level.starts_with("retryd") {
            return Err(Failure::Refused(format!(
                "RETRYD_LOG has '{}', which is not a level; give error, warn, info, debug or trace",
                shorten(level, 40)
            )));
        }
    }
    Ok(Some(filter.into_owned()))
}

pub fn start_log() -> Result<Log> {
    let mut logger = env_logger::Builder::new();
    match own_filter()? {
        Some(filter) => logger.parse_filters(&filter),
        None => logger.parse_env(env_logger::Env::new().default_filter_or("retryd=info")),
    };
    let (lines, inbox) = crossbeam_channel::bounded::<Vec<u8>>(BACKLOG);
    let (running, ended) = crossbeam_channel::bounded(0);
    std::thread::Builder::new().name("log".to_owned()).spawn(move || {
        let _running: Sender<()> = running;
        for line in inbox.iter().take_while(|line| !line.is_empty()) {
            drop(io::stderr().write_all(&line));
        }
    })?;
    let is_journal = is_journal();
    logger.target(env_logger::Target::Pipe(Box::new(Relay { lines: lines.clone(), dropped: 0 })));
    logger.format(move |out, record| {
        // At their lowest levels these would log whole URLs, headers and jobs.
        if ["ureq", "tokio_postgres"].iter().any(|library| record.target().starts_with(library)) {
            return Ok(());
        }
        let message = record.args().to_string();
        let priority = match record.level() {
            Level::Error => 3,
            Level::Warn => 4,
            Level::Info => 6,
            Level::Debug | Level::Trace => 7,
        };
        let prefix =
            if is_journal { format!("<{priority}>") } else { format!("{} {:5} ", Timestamp::now(), record.level()) };
        writeln!(out, "{prefix}{}", printable(&message))
    });
    // A program that embeds the command may have a logger of its own.
    drop(logger.try_init());
    Ok(Log { lines, ended })
}
