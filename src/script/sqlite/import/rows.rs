//! Reads a delimited file in batches of rows.
//!
//! The `csv` crate takes a quote that never closes, or one in the wrong place, for data. Here those
//! are errors, because they swallow rows without a trace.

use std::io::Read;

use xxhash_rust::xxh3::Xxh3;

const BLOCK_BYTES: usize = 128 << 10;
const LONGEST_ROW: usize = 256 << 20;
/// Far more than SQLite's 2,000 columns.
const MOST_FIELDS: usize = 100_000;

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub column: u8,
    /// `\n` stands for CRLF and CR as well.
    pub row: u8,
    pub quotes: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Field {
    /// A range of the batch's bytes.
    Text(u32, u32),
    Integer(i64),
    Real(f64),
}

pub(super) struct Row {
    pub line: u64,
    /// Of the batch's fields. An empty line has none.
    pub fields: std::ops::Range<usize>,
}

#[derive(Default)]
pub(super) struct Batch {
    pub bytes: Vec<u8>,
    pub fields: Vec<Field>,
    pub rows: Vec<Row>,
    /// How much of the file has been read.
    pub position: u64,
}

/// A line and what is wrong there.
pub(super) type Fault = (u64, String);

pub(super) struct Rows<R> {
    file: R,
    dialect: Dialect,
    /// The start of a row that the last block cut off.
    carried: Vec<u8>,
    line: u64,
    position: u64,
    is_at_end: bool,
    hash: Xxh3,
}

impl<R: Read> Rows<R> {
    pub fn new(file: R, dialect: Dialect) -> Self {
        Self {
            file,
            dialect,
            carried: Vec::new(),
            line: 1,
            position: 0,
            is_at_end: false,
            hash: Xxh3::new(),
        }
    }

    /// Of everything read so far.
    pub fn hash(&self) -> u64 {
        self.hash.digest()
    }

    pub fn next_batch(&mut self) -> Result<Option<Batch>, Fault> {
        if self.is_at_end {
            return Ok(None);
        }
        let mut bytes = std::mem::take(&mut self.carried);
        let (kept, wanted) = (bytes.len(), BLOCK_BYTES.max(bytes.len()));
        if kept > LONGEST_ROW {
            return Err((
                self.line,
                "this row is longer than 256 MB: a quote may be unclosed".into(),
            ));
        }
        bytes.reserve(wanted);
        let length = self
            .file
            .by_ref()
            .take(wanted as u64)
            .read_to_end(&mut bytes)
            .map_err(|cause| (self.line, cause.to_string()))?;
        self.hash.update(&bytes[kept..]);
        self.is_at_end = length < wanted;
        self.check_text(&bytes)?;
        let mut at =
            if self.position == 0 && bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        self.position += length as u64;

        let mut batch = Batch {
            position: self.position,
            fields: Vec::with_capacity(length / 6),
            ..Batch::default()
        };
        let mut unescaped = Vec::new();
        while at < bytes.len() {
            let first = batch.fields.len();
            let Some((end, lines)) = self.row(&bytes, at, &mut batch.fields, &mut unescaped)?
            else {
                batch.fields.truncate(first);
                break;
            };
            batch.rows.push(Row { line: self.line, fields: first..batch.fields.len() });
            (at, self.line) = (end, self.line + lines);
        }
        self.carried = bytes[at..].to_vec();
        bytes.append(&mut unescaped);
        Ok(Some(Batch { bytes, ..batch }))
    }

    fn check_text(&self, bytes: &[u8]) -> Result<(), Fault> {
        // A block may end in the middle of a character.
        let invalid = std::str::from_utf8(bytes)
            .err()
            .filter(|error| self.is_at_end || error.error_len().is_some());
        match invalid.map(|error| error.valid_up_to()).or_else(|| memchr::memchr(0, bytes)) {
            Some(at) => {
                let or_nul = if bytes[at] == 0 { ", or holds a NUL" } else { "" };
                let cause = format!("this is not UTF-8 text{or_nul}: save the file as UTF-8");
                Err((self.line + lines_in(&bytes[..at]), cause))
            }
            None => Ok(()),
        }
    }

    /// Reads the row at `at`, and gives its end and how many lines it took; `None` if it is cut off.
    fn row(
        &self,
        bytes: &[u8],
        mut at: usize,
        fields: &mut Vec<Field>,
        unescaped: &mut Vec<u8>,
    ) -> Result<Option<(usize, u64)>, Fault> {
        let Dialect { column, row, quotes } = self.dialect;
        let other_row = if row == b'\n' { b'\r' } else { row };
        let (start, most_fields, mut lines) = (at, fields.len() + MOST_FIELDS, 0);
        loop {
            let field = if quotes && bytes.get(at) == Some(&b'"') {
                let Some((end, has_doubles)) = closing_quote(bytes, at + 1) else {
                    return if self.is_at_end {
                        Err((self.line + lines, "a quote that opens here is never closed".into()))
                    } else {
                        Ok(None)
                    };
                };
                let text = std::mem::replace(&mut at, end + 1) + 1..end;
                lines += lines_in(&bytes[text.clone()]);
                if has_doubles {
                    unescape(&bytes[text], bytes.len(), unescaped)
                } else {
                    Field::Text(text.start as u32, text.end as u32)
                }
            } else {
                let end = memchr::memchr3(column, row, other_row, &bytes[at..])
                    .map_or(bytes.len(), |length| at + length);
                Field::Text(std::mem::replace(&mut at, end) as u32, end as u32)
            };
            let end = match bytes[at..] {
                [byte, ..] if byte == column => None,
                [] | [b'\r'] if !self.is_at_end => return Ok(None),
                [] => Some(at),
                [b'\r', b'\n', ..] if row == b'\n' => Some(at + 2),
                [byte, ..] if byte == row || byte == other_row => Some(at + 1),
                _ => {
                    return Err((self.line + lines, "text follows a closing quote: check the separator, and double any quote inside a field".into()));
                }
            };
            if end.is_none() || at > start {
                fields.push(field);
            }
            match end {
                Some(end) => return Ok(Some((end, lines + 1))),
                None if fields.len() == most_fields => {
                    return Err((
                        self.line,
                        format!("this row has over {MOST_FIELDS} fields: check the separators"),
                    ));
                }
                None => at += 1,
            }
        }
    }
}

fn lines_in(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// Where the quoted field that starts at `at` ends, and whether it holds doubled quotes.
fn closing_quote(bytes: &[u8], mut at: usize) -> Option<(usize, bool)> {
    let mut has_doubles = false;
    loop {
        at += memchr::memchr(b'"', &bytes[at..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some((at, has_doubles));
        }
        (at, has_doubles) = (at + 2, true);
    }
}

/// The text goes into `unescaped`, which will follow `offset` bytes in the batch.
fn unescape(text: &[u8], offset: usize, unescaped: &mut Vec<u8>) -> Field {
    let start = offset + unescaped.len();
    let mut is_second = true;
    unescaped.extend(text.iter().filter(|&&byte| {
        is_second ^= byte == b'"';
        byte != b'"' || is_second
    }));
    Field::Text(start as u32, (offset + unescaped.len()) as u32)
}

impl Batch {
    /// `None` for a field that has become a number.
    pub fn text(&self, field: Field) -> Option<&[u8]> {
        match field {
            Field::Text(start, end) => Some(&self.bytes[start as usize..end as usize]),
            _ => None,
        }
    }

    /// Converts what is plainly a number in the columns that would convert it anyway, which takes
    /// that work off the thread that inserts.
    pub fn convert_numbers(&mut self, is_numeric: &[bool]) {
        for row in &self.rows {
            for (field, _) in
                self.fields[row.fields.clone()].iter_mut().zip(is_numeric).filter(|(_, is)| **is)
            {
                if let Field::Text(start, end) = *field {
                    *field =
                        plain_number(&self.bytes[start as usize..end as usize]).unwrap_or(*field);
                }
            }
        }
    }
}

/// Up to 15 digits, with or without a point: few enough that one division is exact to the last bit.
fn plain_number(text: &[u8]) -> Option<Field> {
    let (sign, text) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    if text.len() > 15 || !text.first()?.is_ascii_digit() {
        return None;
    }
    let (mut digits, mut decimals) = (0i64, None);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'0'..=b'9' => digits = digits * 10 + i64::from(byte - b'0'),
            b'.' if decimals.is_none() => decimals = Some(text.len() - at - 1),
            _ => return None,
        }
    }
    // Minus zero is a number of its own.
    (sign > 0 || digits > 0).then(|| {
        decimals.map_or(Field::Integer(sign * digits), |decimals| {
            Field::Real((sign * digits) as f64 / 10i64.pow(decimals as u32) as f64)
        })
    })
}
