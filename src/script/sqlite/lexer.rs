//! SQLite's tokens, as far as jobend needs to tell them apart.

use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A keyword or a bare name.
    Word,
    /// A name in `"`, `` ` `` or `[]`.
    Quoted,
    String,
    Blob,
    Number,
    Parameter,
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
    /// How many parentheses enclose it. A parenthesis does not enclose itself.
    pub depth: usize,
}

impl<'a> Token<'a> {
    /// Whether it is this keyword or symbol.
    pub fn is(&self, text: &str) -> bool {
        self.text.eq_ignore_ascii_case(text)
    }

    pub fn is_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.is(text))
    }

    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    /// A name or a string without its quotes.
    pub fn unquoted(&self) -> Cow<'a, str> {
        if !matches!(self.kind, Kind::Quoted | Kind::String) {
            return self.text.into();
        }
        let (quote, inner) =
            (&self.text[..1], self.text.get(1..self.text.len() - 1).unwrap_or_default());
        if quote != "[" && memchr::memchr(quote.as_bytes()[0], inner.as_bytes()).is_some() {
            inner.replace(&quote.repeat(2), quote).into()
        } else {
            inner.into()
        }
    }

    pub fn names(&self, name: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Quoted) && self.unquoted().eq_ignore_ascii_case(name)
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// The tokens of `sql`, without spaces and comments.
pub(super) fn tokens(sql: &str) -> impl Iterator<Item = Token<'_>> {
    let (mut at, mut depth) = (0, 0usize);
    std::iter::from_fn(move || {
        loop {
            let start = at;
            let (kind, length) = scan(sql.as_bytes().get(at..).filter(|rest| !rest.is_empty())?);
            at += length;
            let Some(kind) = kind else { continue };
            let text = &sql[start..at];
            depth = depth.saturating_sub(usize::from(text == ")"));
            let token = Token { kind, text, start, depth };
            depth += usize::from(text == "(");
            return Some(token);
        }
    })
}

/// The kind and length of what `rest` starts with; no kind for a space or a comment.
fn scan(rest: &[u8]) -> (Option<Kind>, usize) {
    let word_from =
        |from: usize| from + rest[from..].iter().take_while(|&&byte| is_word_byte(byte)).count();
    let through = |from: usize, end: &[u8]| {
        memchr::memmem::find(&rest[from..], end).map_or(rest.len(), |at| from + at + end.len())
    };
    match rest {
        [byte, ..] if byte.is_ascii_whitespace() => (None, 1),
        [b'-', b'-', ..] => (None, through(2, b"\n")),
        [b'/', b'*', ..] => (None, through(2, b"*/")),
        [b'\'', ..] => (Some(Kind::String), quoted(rest)),
        [b'"' | b'`', ..] => (Some(Kind::Quoted), quoted(rest)),
        [b'[', ..] => (Some(Kind::Quoted), through(1, b"]")),
        [b'x' | b'X', b'\'', ..] => (Some(Kind::Blob), through(2, b"'")),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => {
            let continues = |pair: &[u8]| {
                is_word_byte(pair[1]) || matches!(pair, [_, b'.'] | [b'e' | b'E', b'+' | b'-'])
            };
            (Some(Kind::Number), 1 + rest.windows(2).take_while(|pair| continues(pair)).count())
        }
        [b':' | b'@' | b'$' | b'?', ..] => (Some(Kind::Parameter), word_from(1)),
        [byte, ..] if is_word_byte(*byte) => (Some(Kind::Word), word_from(0)),
        [b'<' | b'>' | b'!' | b'=', b'=', ..] | [b'<', b'>' | b'<', ..] | [b'>', b'>', ..] => {
            (Some(Kind::Symbol), 2)
        }
        _ => (Some(Kind::Symbol), 1),
    }
}

fn quoted(rest: &[u8]) -> usize {
    let mut at = 0;
    // A doubled quote reads as one string that ends and another that begins.
    while rest.get(at) == Some(&rest[0]) {
        at = memchr::memchr(rest[0], &rest[at + 1..]).map_or(rest.len(), |length| at + length + 2);
    }
    at
}
