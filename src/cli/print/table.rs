//! Columns that fit the terminal, and that can be printed a page at a time.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anstyle::Style;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::{BOLD, PLAIN};
use crate::text::printable;

const GAP: usize = 2;
/// No column is narrowed below this width while another is wider.
const NARROW: usize = 12;

pub struct Cell(String, Style);

impl Cell {
    pub fn styled(style: Style, text: impl Display) -> Self {
        Self(printable(&text.to_string()).into_owned(), style)
    }

    pub fn plain(text: impl Display) -> Self {
        Self::styled(PLAIN, text)
    }

    pub fn maybe(text: Option<impl Display>) -> Self {
        text.map_or_else(|| Self::plain(""), Self::plain)
    }
}

pub fn terminal_width() -> Option<usize> {
    io::stdout().is_terminal().then(|| {
        rustix::termios::tcgetwinsize(io::stdout())
            .ok()
            .map(|size| size.ws_col.into())
            .filter(|width| *width > 0)
            .unwrap_or(80)
    })
}

pub struct Table {
    titles: Vec<&'static str>,
    widths: Vec<usize>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    /// A title that starts with `>` is of a column of numbers. One that starts with `?` is of a
    /// column that is left out while it is empty.
    pub fn new(titles: &[&'static str]) -> Self {
        let header = titles.iter().map(|title| Cell::styled(BOLD, title.trim_start_matches(['>', '?']))).collect();
        Self { titles: titles.to_vec(), widths: Vec::new(), rows: vec![header] }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// Prints the rows so far. Later ones keep at least these widths.
    pub fn print(&mut self) -> io::Result<()> {
        let has_header = self.widths.is_empty();
        self.widths.resize(self.titles.len(), 0);
        for (i, width) in self.widths.iter_mut().enumerate() {
            let is_unused =
                self.titles[i].contains('?') && self.rows.iter().skip(has_header.into()).all(|row| row[i].0.is_empty());
            *width = self.rows.iter().map(|row| row[i].0.width()).filter(|_| !is_unused).fold(*width, usize::max);
        }
        if let Some(room) = terminal_width() {
            self.fit(room);
        }
        let mut text = String::new();
        for row in std::mem::take(&mut self.rows) {
            let mut owed = 0;
            for ((Cell(cell, style), width), title) in
                row.iter().zip(&self.widths).zip(&self.titles).filter(|((_, width), _)| **width > 0)
            {
                let cell = cut(cell, *width);
                let spare = width.saturating_sub(cell.width());
                let before = if title.contains('>') { spare } else { 0 };
                if !cell.is_empty() {
                    let _ = write!(text, "{}{style}{cell}{style:#}", " ".repeat(std::mem::take(&mut owed) + before));
                }
                owed += GAP + spare - if cell.is_empty() { 0 } else { before };
            }
            text.push('\n');
        }
        anstream::stdout().write_all(text.as_bytes())
    }

    /// Takes from the widest column until all fit, and drops the last ones if that is not enough.
    fn fit(&mut self, room: usize) {
        for width in &mut self.widths {
            *width = room.min(*width);
        }
        while self.widths.iter().filter(|width| **width > 0).map(|width| width + GAP).sum::<usize>() > room + GAP {
            match self.widths.iter_mut().filter(|width| **width > NARROW).max() {
                Some(widest) => *widest -= 1,
                None => {
                    if let Some(last) = self.widths.iter_mut().rfind(|width| **width > 0) {
                        *last = 0;
                    }
                }
            }
        }
    }
}

fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['…']).collect()
}
