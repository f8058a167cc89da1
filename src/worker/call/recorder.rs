//! Keeps a reply for `retryd logs`: a short one in the attempt's report, and a long one in a file.

use std::io;

use super::BodySink;
use crate::job::{Attempt, Bytes, Report, StoredOutput};
use crate::scheduler::Start;
use crate::store::Logs;

/// Once more than this has gathered in memory, it is added to the file.
const IN_MEMORY: usize = 64 << 10;

pub struct ReplyRecorder<'a> {
    logs: &'a Logs,
    start: &'a Start,
    /// What has not been written to the file.
    held: Vec<u8>,
    written: u64,
    /// How much more of the body may be kept.
    room: u64,
    shortfall: Option<Shortfall>,
}

/// Why less than the whole reply is kept.
enum Shortfall {
    TooLong,
    BrokeOff,
    NotStored(io::Error),
}

/// Adds to a report the start of a reply that its attempt has left in a file, if it has.
pub fn cut_off(logs: &Logs, start: &Start, report: Report) -> Report {
    let output = logs.size(start.id, start.n);
    Report { truncated: output != StoredOutput::Nothing, output, ..report }
}

impl<'a> ReplyRecorder<'a> {
    pub fn new(logs: &'a Logs, start: &'a Start, max_reply: u64) -> Self {
        Self { logs, start, held: Vec::new(), written: 0, room: max_reply, shortfall: None }
    }

    /// If this fails, the rest of the reply is lost, and the call's outcome stands.
    fn flush(&mut self) {
        if !matches!(self.shortfall, Some(Shortfall::NotStored(_))) {
            match self.logs.append_reply(self.start.id, self.start.n, self.written, &self.held) {
                Ok(()) => self.written += self.held.len() as u64,
                Err(error) => self.shortfall = Some(Shortfall::NotStored(error)),
            }
        }
        // The first part stays, so that the report can still hold it.
        if self.written > 0 {
            self.held.clear();
        }
    }

    pub fn finish(mut self, mut report: Report) -> Report {
        if self.written > 0 {
            self.flush();
            report.output = self.logs.size(self.start.id, self.start.n);
        } else if !self.held.is_empty() {
            report.output = StoredOutput::Inline(Bytes(self.held));
        }
        report.truncated = self.shortfall.is_some();
        let cause = match self.shortfall {
            None | Some(Shortfall::BrokeOff) => return report,
            Some(Shortfall::TooLong) => Attempt::REPLY_TOO_LONG.to_owned(),
            Some(Shortfall::NotStored(error)) => {
                log::warn!("job {}: some of the reply to attempt {} is lost: {error}", self.start.id, self.start.n);
                if self.written == 0 {
                    self.logs.remove(self.start.id, self.start.n);
                }
                format!("{}{error}", Attempt::OUTPUT_LOST)
            }
        };
        report.message = Some(report.message.map_or(cause.clone(), |message| format!("{message}; {cause}")));
        report
    }
}

impl BodySink for ReplyRecorder<'_> {
    fn head(&mut self, text: Vec<u8>) {
        self.held = text;
    }

    fn write(&mut self, bytes: &[u8]) -> bool {
        let kept = &bytes[..self.room.min(bytes.len() as u64) as usize];
        self.held.extend(kept);
        self.room -= kept.len() as u64;
        if kept.len() < bytes.len() {
            self.shortfall = Some(Shortfall::TooLong);
        }
        if self.held.len() > IN_MEMORY {
            self.flush();
        }
        self.shortfall.is_none()
    }

    fn broke_off(&mut self) {
        self.shortfall = Some(Shortfall::BrokeOff);
    }
}
