//! Cuts a script where the sqlite3 shell would.
//!
//! A semicolon outside quotes and comments ends a statement, but inside a trigger. Whether it is in
//! one is for SQLite's own `sqlite3_complete` to say.

use super::classify::classify;
use super::lexer::tokens;
use super::raw;
use crate::script::text::{Body, Command, Directive, Item, Items, LONGEST_LINE, Lines, Source};
use crate::script::{Error, Place};

pub(in crate::script) fn split(source: &Source) -> Items {
    let mut splitter = Splitter {
        lines: source.lines(),
        at: None,
        inside: Inside::Nothing,
        pending: None,
        is_over: false,
    };
    Box::new(std::iter::from_fn(move || {
        let item = if splitter.is_over { None } else { splitter.next_item().transpose() };
        splitter.is_over = !matches!(item, Some(Ok(_)));
        item
    }))
}

enum Inside {
    Nothing,
    /// With the byte that closes it, and the line where it opened.
    Quote(u8, u64),
    Comment(u64),
}

struct Pending {
    place: Place,
    sql: String,
    /// The length of `sql` up to its last token.
    length: usize,
    may_have_params: bool,
    /// In a trigger, where the text after its latest semicolon starts.
    in_trigger: Option<usize>,
}

struct Splitter {
    lines: Lines,
    /// How far the current line has been read; `None` between lines.
    at: Option<usize>,
    inside: Inside,
    pending: Option<Pending>,
    is_over: bool,
}

impl Splitter {
    fn next_item(&mut self) -> Result<Option<Item>, Error> {
        loop {
            if self.at.is_none() && !self.lines.advance()? {
                return self.at_end();
            }
            if let Some(item) = self.read_on().map_err(|error| error.at(&self.lines.place))? {
                return Ok(Some(item));
            }
        }
    }

    fn at_end(&mut self) -> Result<Option<Item>, Error> {
        let (what, line) = match self.inside {
            Inside::Quote(_, line) => ("quote", line),
            Inside::Comment(line) => ("comment", line),
            Inside::Nothing => {
                return self.pending.take().map(|last| last.finish(false)).transpose();
            }
        };
        let place = Place { line, ..self.lines.place.clone() };
        Err(Error::refused(format!("a {what} that opens here is never closed")).at(&place))
    }

    /// Reads to the end of an item or of the line.
    fn read_on(&mut self) -> Result<Option<Item>, Error> {
        let Lines { line, place, .. } = &self.lines;
        let mut at = self.at.take().unwrap_or(0);
        if at == 0 && matches!(self.inside, Inside::Nothing) {
            if let Some(body) = whole_line(line.trim_start(), self.pending.as_ref())? {
                return Ok(Some(Item { place: place.clone(), body }));
            }
            if self.pending.is_none() && line.starts_with('#') {
                return Directive::parse(line).map(|_| None);
            }
        }
        let bytes = line.as_bytes();
        let mut copied = at;
        while at < bytes.len() {
            let rest = &bytes[at..];
            let (length, is_token) = match (&self.inside, rest) {
                (Inside::Quote(close, _), _) => {
                    (self.inside.close(memchr::memchr(*close, rest).map(|at| at + 1), rest), true)
                }
                (Inside::Comment(_), _) => (
                    self.inside.close(memchr::memmem::find(rest, b"*/").map(|at| at + 2), rest),
                    false,
                ),
                (_, [b'-', b'-', ..]) => {
                    if Directive::parse(&line[at..])?.is_some() {
                        return Err(Error::refused("a directive needs a line of its own"));
                    }
                    (rest.len(), false)
                }
                (_, [b'/', b'*', ..]) => {
                    Directive::parse(line[at..].split_inclusive("*/").next().unwrap_or_default())?;
                    self.inside = Inside::Comment(place.line);
                    (2, false)
                }
                (_, [byte, ..])
                    if byte.is_ascii_whitespace() || (*byte == b';' && self.pending.is_none()) =>
                {
                    (1, false)
                }
                (_, [b';', ..]) => {
                    let Some(pending) = &mut self.pending else { break };
                    pending.sql += &line[copied..at];
                    copied = at;
                    if pending.is_complete() {
                        self.at = Some(at + 1);
                        let shares_line = tokens(&line[at + 1..]).any(|token| !token.is(";"));
                        return self
                            .pending
                            .take()
                            .map(|done| done.finish(shares_line))
                            .transpose();
                    }
                    (1, true)
                }
                (_, [open @ (b'\'' | b'"' | b'`' | b'['), ..]) => {
                    self.inside =
                        Inside::Quote(if *open == b'[' { b']' } else { *open }, place.line);
                    (1, true)
                }
                _ => {
                    (1 + rest[1..].iter().take_while(|&&byte| !STOPS[byte as usize]).count(), true)
                }
            };
            if is_token {
                if self.pending.is_none() {
                    copied = at;
                }
                let pending = self.pending.get_or_insert_with(|| Pending::new(place));
                let spaces = length - rest[..length].trim_ascii_end().len();
                pending.length = pending.sql.len() + (at + length - spaces - copied);
                pending.may_have_params |=
                    matches!(rest, [b':' | b'@' | b'$' | b'?', ..] | [b'_', b'p' | b'P', ..]);
            }
            at += length;
        }
        if let Some(pending) = &mut self.pending {
            pending.sql += &line[copied..];
            pending.sql.push('\n');
            if pending.sql.len() as u64 > LONGEST_LINE {
                return Err(Error::refused("the statement is longer than 1 GB").at(&pending.place));
            }
        }
        Ok(None)
    }
}

/// The bytes that may start something other than more of the same SQL.
static STOPS: [bool; 256] = {
    let (mut stops, bytes, mut index) = ([false; 256], b"-/;'\"`[:@$?_", 0);
    while index < bytes.len() {
        stops[bytes[index] as usize] = true;
        index += 1;
    }
    stops
};

/// A directive or a dot command, each of which takes a whole line.
fn whole_line(line: &str, pending: Option<&Pending>) -> Result<Option<Body>, Error> {
    let directive = if line.starts_with("--") { Directive::parse(line)? } else { None };
    match (directive, pending) {
        (Some(_), Some(open)) => Err(Error::refused(format!(
            "the statement that starts on line {} has no semicolon before this directive",
            open.place.line
        ))),
        (Some(directive), None) => Ok(Some(Body::Directive(directive))),
        (None, None) if line.starts_with('.') => {
            Ok(Some(Body::Command(Command::parse(line)?, line.trim_end().into())))
        }
        (None, _) => Ok(None),
    }
}

impl Inside {
    /// Gives how much of `rest` is inside, where `end` is just past the closing mark.
    fn close(&mut self, end: Option<usize>, rest: &[u8]) -> usize {
        end.inspect(|_| *self = Self::Nothing).unwrap_or(rest.len())
    }
}

impl Pending {
    fn new(place: &Place) -> Self {
        Self {
            place: place.clone(),
            sql: String::new(),
            length: 0,
            may_have_params: false,
            in_trigger: None,
        }
    }

    fn is_complete(&mut self) -> bool {
        let is_complete = match self.in_trigger {
            // Asking SQLite each time would read a long trigger over and over.
            Some(start) => tokens(&self.sql[start..]).map(|token| token.is("END")).eq([true]),
            // Only CREATE and EXPLAIN can start a trigger.
            None => {
                !self.sql.starts_with(['c', 'C', 'e', 'E'])
                    || raw::is_complete(&format!("{};", self.sql))
            }
        };
        self.in_trigger = Some(self.sql.len() + 1);
        is_complete
    }

    fn finish(mut self, shares_line: bool) -> Result<Item, Error> {
        self.sql.truncate(self.length);
        let body = classify(self.sql, self.may_have_params, shares_line)
            .map_err(|error| error.at(&self.place))?;
        Ok(Item { place: self.place, body })
    }
}
