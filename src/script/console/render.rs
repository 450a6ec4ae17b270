//! Prints one result in a style. A result that is cut short is left without its closing line.

use std::io::{self, Write};

use super::escape::{defuse, identifier, put_hex};
use super::grid::Grid;
use super::{Cell, Mode, Sink, Style, cannot_write};
use crate::script::Error;

pub(super) struct Renderer<'a> {
    style: &'a Style,
    out: &'a mut dyn Write,
    is_terminal: &'a dyn Fn() -> bool,
    defuses: bool,
    names: Vec<String>,
    pub rows: u64,
    grid: Option<Grid>,
    line: Vec<u8>,
    /// What each row starts with in `.mode insert`.
    insert: Option<String>,
}

impl Sink for Renderer<'_> {
    fn columns(&mut self, names: Vec<String>) -> Result<(), Error> {
        self.defuses = (self.is_terminal)();
        self.grid = Grid::new(self.style, &names);
        self.names = names;
        Ok(())
    }

    fn row(&mut self, cells: &[Cell<'_>]) -> Result<(), Error> {
        if let Some(grid) = &mut self.grid {
            grid.add(cells, self.out).map_err(cannot_write)?;
        } else {
            if self.rows == 0 {
                self.header();
            }
            self.format(cells);
            self.emit().map_err(cannot_write)?;
        }
        self.rows += 1;
        Ok(())
    }
}

impl<'a> Renderer<'a> {
    pub fn new(
        style: &'a Style,
        out: &'a mut dyn Write,
        is_terminal: &'a dyn Fn() -> bool,
    ) -> Self {
        Self {
            style,
            out,
            is_terminal,
            defuses: false,
            names: Vec::new(),
            rows: 0,
            grid: None,
            line: Vec::new(),
            insert: None,
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.names.is_empty() || (self.rows == 0 && !self.style.shows_empty) {
            return Ok(());
        }
        if let Some(grid) = self.grid.take() {
            grid.finish(self.out)?;
        } else if self.rows == 0 {
            self.header();
        }
        if self.style.mode == Mode::Json {
            self.line.extend(b"]\n");
        }
        self.emit()?;
        self.out.flush()
    }

    fn emit(&mut self) -> io::Result<()> {
        if self.defuses {
            self.line = defuse(&self.line, |c| matches!(c, '\n' | '\t' | '\r')).into_bytes();
        }
        self.out.write_all(&self.line)?;
        self.line.clear();
        Ok(())
    }

    fn header(&mut self) {
        match self.style.mode {
            Mode::Json => self.line.push(b'['),
            Mode::Insert(_) | Mode::Line => {}
            _ if self.style.headers == Some(true) => {
                let names = self.names.clone();
                self.format(
                    &names.iter().map(|name| Cell::Text(name.as_bytes())).collect::<Vec<_>>(),
                );
            }
            _ => {}
        }
    }

    fn format(&mut self, cells: &[Cell<'_>]) {
        let Self { style, names, line, insert, .. } = self;
        let separated =
            |line: &mut Vec<u8>, between: &str, put: &dyn Fn(&mut Vec<u8>, usize, Cell<'_>)| {
                for (index, cell) in cells.iter().enumerate() {
                    line.extend_from_slice(if index > 0 { between.as_bytes() } else { b"" });
                    put(line, index, *cell);
                }
            };
        match &style.mode {
            Mode::Json => {
                line.extend(if self.rows > 0 { &b",\n{"[..] } else { b"{" });
                separated(line, ",", &|line, index, cell| {
                    put_json(line, Cell::Text(names[index].as_bytes()));
                    line.push(b':');
                    put_json(line, cell);
                });
                return line.push(b'}');
            }
            Mode::Insert(table) => {
                line.extend_from_slice(
                    insert.get_or_insert_with(|| start_of_insert(table, style, names)).as_bytes(),
                );
                separated(line, ",", &|line, _, cell| put_in_script(line, cell));
                return line.extend(b");\n");
            }
            Mode::Line => {
                let width = names.iter().map(|name| name.chars().count()).fold(5, usize::max);
                line.extend(style.row_separator.bytes().filter(|_| self.rows > 0));
                separated(line, &style.row_separator, &|line, index, cell| {
                    line.extend(format!("{:>width$} = ", names[index]).bytes());
                    line.extend_from_slice(cell.bytes());
                });
            }
            Mode::Csv => {
                let separator = &style.column_separator;
                separated(line, separator, &|line, _, cell| put_csv(line, cell, separator));
            }
            Mode::Tabs => separated(line, &style.column_separator, &|line, _, cell| {
                put_tabbed(line, cell.bytes())
            }),
            Mode::Quote => {
                separated(line, &style.column_separator, &|line, _, cell| put_literal(line, cell))
            }
            _ => separated(line, &style.column_separator, &|line, _, cell| {
                line.extend_from_slice(cell.bytes())
            }),
        }
        line.extend_from_slice(style.row_separator.as_bytes());
    }
}

impl<'a> Cell<'a> {
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Null => b"",
            Self::Number(bytes) | Self::Text(bytes) | Self::Blob(bytes) => bytes,
        }
    }
}

fn start_of_insert(table: &str, style: &Style, names: &[String]) -> String {
    let names: Vec<_> = names.iter().map(|name| identifier(name)).collect();
    let list =
        if style.headers == Some(true) { format!("({})", names.join(",")) } else { String::new() };
    format!("INSERT INTO {}{list} VALUES(", identifier(table))
}

fn put_quoted(line: &mut Vec<u8>, text: &[u8], quote: u8) {
    line.push(quote);
    for piece in text.split_inclusive(|&byte| byte == quote) {
        line.extend_from_slice(piece);
        line.extend(piece.last().filter(|&&last| last == quote));
    }
    line.push(quote);
}

/// Quotes what the shell quotes, which is more than CSV demands.
fn put_csv(line: &mut Vec<u8>, cell: Cell<'_>, separator: &str) {
    let text = cell.bytes();
    let is_special = |byte: &u8| {
        matches!(byte, 0..=b' ' | b'"' | b'\'' | 0x7f..)
            || separator.as_bytes().first() == Some(byte)
    };
    if !matches!(cell, Cell::Null) && (text.is_empty() || text.iter().any(is_special)) {
        put_quoted(line, text, b'"');
    } else {
        line.extend_from_slice(text);
    }
}

/// SQLite prints infinity as `Inf`, which neither SQL nor JSON reads back.
fn finite(number: &[u8]) -> &[u8] {
    match number {
        b"Inf" | b"inf" => b"1e999",
        b"-Inf" | b"-inf" => b"-1e999",
        b"NaN" => b"null",
        _ => number,
    }
}

fn put_literal(line: &mut Vec<u8>, cell: Cell<'_>) {
    match cell {
        Cell::Null => line.extend(b"NULL"),
        Cell::Number(number) => line.extend_from_slice(finite(number)),
        Cell::Text(text) => put_quoted(line, text, b'\''),
        Cell::Blob(bytes) => put_hex(line, bytes),
    }
}

/// A reader of scripts drops the CR of a CRLF and stops at a NUL, so such text goes as bytes.
fn put_in_script(line: &mut Vec<u8>, cell: Cell<'_>) {
    match cell {
        Cell::Text(text) if memchr::memchr2(b'\r', 0, text).is_some() => {
            line.extend(b"CAST(");
            put_hex(line, text);
            line.extend(b" AS TEXT)");
        }
        _ => put_literal(line, cell),
    }
}

/// Quotes only what would not read back as one field.
fn put_tabbed(line: &mut Vec<u8>, text: &[u8]) {
    if text.starts_with(b"\"") || memchr::memchr3(b'\t', b'\n', b'\r', text).is_some() {
        put_quoted(line, text, b'"');
    } else {
        line.extend_from_slice(text);
    }
}

fn put_json(line: &mut Vec<u8>, cell: Cell<'_>) {
    let text = match cell {
        Cell::Null => return line.extend(b"null"),
        Cell::Number(number) => return line.extend_from_slice(finite(number)),
        Cell::Text(text) => String::from_utf8_lossy(text),
        // One character to a byte, so that none is lost.
        Cell::Blob(bytes) => bytes.iter().map(|&byte| char::from(byte)).collect(),
    };
    // Writing a string to memory cannot fail.
    let _ = serde_json::to_writer(line, &text);
}
