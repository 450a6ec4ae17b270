//! Results in aligned columns.

use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::escape::{defuse, put_hex};
use super::{Cell, Mode, Style};

/// The widths come from this many rows, so that memory does not grow with the result.
const MEASURED_ROWS: usize = 10_000;

/// What starts a line, stands between its columns and ends it.
type Joints = [&'static str; 3];

struct Frame {
    row: Joints,
    /// What a rule is drawn with, and its joints at the top, under the header and at the bottom.
    stroke: &'static str,
    rules: [Option<Joints>; 3],
    centres_header: bool,
}

const PLUS: Option<Joints> = Some(["+-", "-+-", "-+"]);
const TABLE: Frame =
    Frame { row: ["| ", " | ", " |"], stroke: "-", rules: [PLUS; 3], centres_header: true };
const MARKDOWN: Frame = Frame { rules: [None, Some(["|-", "-|-", "-|"]), None], ..TABLE };
const COLUMN: Frame = Frame {
    row: ["", "  ", ""],
    stroke: "-",
    rules: [None, Some(["", "  ", ""]), None],
    centres_header: false,
};
const BOX: Frame = Frame {
    row: ["│ ", " │ ", " │"],
    stroke: "─",
    rules: [Some(["┌─", "─┬─", "─┐"]), Some(["├─", "─┼─", "─┤"]), Some(["└─", "─┴─", "─┘"])],
    centres_header: true,
};

pub(super) struct Grid {
    frame: &'static Frame,
    header: Option<Vec<String>>,
    widths: Vec<usize>,
    /// `None` once the widths are fixed and rows go straight out.
    held: Option<Vec<Vec<String>>>,
}

impl Grid {
    /// `None` for a style that has no columns to align.
    pub fn new(style: &Style, names: &[String]) -> Option<Self> {
        let frame = match style.mode {
            Mode::Table => &TABLE,
            Mode::Markdown => &MARKDOWN,
            Mode::Column => &COLUMN,
            Mode::Box => &BOX,
            _ => return None,
        };
        let names: Vec<String> =
            names.iter().map(|name| show(Cell::Text(name.as_bytes()))).collect();
        let widths = names.iter().map(|name| name.width()).collect();
        let header = (style.mode != Mode::Column || style.headers == Some(true)).then_some(names);
        Some(Self { frame, header, widths, held: Some(Vec::new()) })
    }

    pub fn add(&mut self, cells: &[Cell<'_>], out: &mut dyn Write) -> io::Result<()> {
        let row: Vec<String> = cells.iter().map(|cell| show(*cell)).collect();
        let Some(held) = &mut self.held else { return self.row(&row, false, out) };
        self.widths
            .iter_mut()
            .zip(&row)
            .for_each(|(width, text)| *width = text.width().max(*width));
        held.push(row);
        if held.len() == MEASURED_ROWS { self.release(out) } else { Ok(()) }
    }

    pub fn finish(mut self, out: &mut dyn Write) -> io::Result<()> {
        self.release(out)?;
        self.rule(2, out)
    }

    fn release(&mut self, out: &mut dyn Write) -> io::Result<()> {
        let Some(held) = self.held.take() else { return Ok(()) };
        if let Some(header) = &self.header {
            self.rule(0, out)?;
            self.row(header, self.frame.centres_header, out)?;
            self.rule(1, out)?;
        }
        held.iter().try_for_each(|row| self.row(row, false, out))
    }

    fn rule(&self, which: usize, out: &mut dyn Write) -> io::Result<()> {
        let strokes = self.widths.iter().map(|&width| self.frame.stroke.repeat(width));
        self.frame.rules[which].map_or(Ok(()), |joints| line(joints, strokes, out))
    }

    fn row(&self, row: &[String], centred: bool, out: &mut dyn Write) -> io::Result<()> {
        let padded = row.iter().zip(&self.widths).map(|(text, width)| {
            let room = width.saturating_sub(text.width());
            let left = if centred { room / 2 } else { 0 };
            [&" ".repeat(left), text.as_str(), &" ".repeat(room - left)].concat()
        });
        line(self.frame.row, padded, out)
    }
}

fn line(
    [start, between, end]: Joints,
    columns: impl Iterator<Item = String>,
    out: &mut dyn Write,
) -> io::Result<()> {
    writeln!(out, "{start}{}{end}", columns.collect::<Vec<_>>().join(between))
}

fn show(cell: Cell<'_>) -> String {
    match cell {
        Cell::Blob(bytes) => {
            let mut literal = Vec::new();
            put_hex(&mut literal, bytes);
            defuse(&literal, |_| false)
        }
        _ => defuse(cell.bytes(), |_| false),
    }
}
