//! Keeps a reply for `retryd logs`.

use super::BodySink;
use crate::job::{Attempt, Bytes, Report, StoredOutput};

/// How much of a reply's body is read. A connection that has more is closed.
const BODY: usize = 64 << 10;

#[derive(Default)]
pub struct ReplyRecorder {
    text: Vec<u8>,
    body_len: usize,
    is_cut: bool,
}

impl ReplyRecorder {
    pub fn finish(mut self, report: Report) -> Report {
        if self.text.is_empty() {
            return report;
        }
        if self.is_cut {
            self.text.extend(Attempt::REPLY_CUT.as_bytes());
        }
        Report { output: StoredOutput::Inline(Bytes(self.text)), ..report }
    }
}

impl BodySink for ReplyRecorder {
    fn head(&mut self, text: Vec<u8>) {
        self.text = text;
    }

    async fn write(&mut self, bytes: &[u8]) -> bool {
        let kept = bytes.len().min(BODY - self.body_len);
        self.text.extend(&bytes[..kept]);
        self.body_len += kept;
        self.is_cut = kept < bytes.len();
        !self.is_cut
    }

    fn broke_off(&mut self) {
        self.is_cut = true;
    }
}
