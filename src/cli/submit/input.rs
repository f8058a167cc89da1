//! The lines of `submit --from` and `submit --each`.

use std::io::{self, Read};

use crate::cli::{Failure, Result};
use crate::protocol::MAX_LINE;
use crate::text;

#[derive(Clone, Copy, PartialEq)]
pub enum Split {
    /// Lines of text.
    Json,
    /// Lines of any bytes, as file names are.
    Lines,
    Nul,
}

pub struct Input {
    pub name: String,
    bytes: Vec<u8>,
    split: Split,
}

impl Input {
    pub fn read(name: &str, mut from: impl Read, split: Split) -> Result<Self> {
        let wrong = |cause: &dyn std::fmt::Display| Failure::Refused(format!("{name}: {cause}; nothing was queued"));
        let mut bytes = Vec::new();
        let mut line_start = 0;
        let end = if split == Split::Nul { 0 } else { b'\n' };
        loop {
            let before = bytes.len();
            if from.by_ref().take(1 << 20).read_to_end(&mut bytes).map_err(|error| wrong(&error))? == 0 {
                break;
            }
            line_start = bytes[before..].iter().rposition(|byte| *byte == end).map_or(line_start, |at| before + at);
            if bytes.len() - line_start > MAX_LINE * 2 {
                return Err(wrong(&"a line is limited to 8 MiB"));
            }
        }
        if split == Split::Json || (split == Split::Lines && encoding_rs::Encoding::for_bom(&bytes).is_some()) {
            bytes = text::decode(&bytes).map_err(|error: io::Error| wrong(&error))?.into_owned().into_bytes();
        }
        if split == Split::Lines && bytes.contains(&0) {
            return Err(wrong(&"it holds NUL bytes; give -0 if they end its items, or else save it as UTF-8"));
        }
        if split != Split::Nul && !bytes.contains(&b'\n') && bytes.trim_ascii().contains(&b'\r') {
            return Err(wrong(&"its lines end in a bare carriage return; save it with Unix or Windows line ends"));
        }
        Ok(Self { name: name.to_owned(), bytes, split })
    }

    /// Whether each item is a whole job, rather than a value for `{}`.
    pub fn holds_jobs(&self) -> bool {
        self.split == Split::Json
    }

    /// Each item that is not blank, with its number.
    pub fn items(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let is_nul = self.split == Split::Nul;
        let items = (1..).zip(self.bytes.split(move |byte| *byte == if is_nul { 0 } else { b'\n' }));
        items.filter_map(move |(number, item)| {
            if is_nul {
                (!item.is_empty()).then_some((number, item))
            } else {
                (!item.trim_ascii().is_empty()).then_some((number, item.strip_suffix(b"\r").unwrap_or(item)))
            }
        })
    }
}
