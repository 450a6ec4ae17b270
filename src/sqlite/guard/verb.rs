//! What a statement does to the transaction, read from its first words.
//!
//! SQLite has accepted the statement already, so a letter or two decide, and nothing is checked.

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Begin,
    Commit,
    Rollback,
    Savepoint(Name),
    Release(Name),
    RollbackTo(Name),
    Vacuum,
    /// A statement that may spend all its time in one opcode, as `count(*)` does.
    Query,
    Other,
}

/// A savepoint's name, unquoted and in lower case.
pub(super) type Name = Vec<u8>;

/// Whether the text starts right away with INSERT, UPDATE, DELETE or the like.
#[inline]
pub(super) fn is_write(mut sql: impl Iterator<Item = u8>) -> bool {
    sql.next().is_some_and(|first| matches!(first | 0x20, b'i' | b'u' | b'd'))
}

/// Whether the text starts right away with SELECT.
#[inline]
pub(super) fn is_select(mut sql: impl Iterator<Item = u8>) -> bool {
    matches!(sql.next(), Some(b'S' | b's')) && matches!(sql.next(), Some(b'E' | b'e'))
}

impl Verb {
    #[inline]
    pub fn of(sql: impl Iterator<Item = u8> + Clone) -> Self {
        let sql = sql.skip_while(u8::is_ascii_whitespace);
        match (is_write(sql.clone()), is_select(sql.clone())) {
            (true, _) => Self::Other,
            (_, true) => Self::Query,
            _ => Self::read(sql),
        }
    }

    #[inline(never)]
    fn read(sql: impl Iterator<Item = u8> + Clone) -> Self {
        let mut words = Words(sql);
        let Some(first) = words.skip_to_word() else { return Self::Other };
        let mut rest = words.0.clone().map(|byte| byte | 0x20);
        match [first | 0x20, rest.next().unwrap_or(0), rest.next().unwrap_or(0)] {
            [b'b', ..] => Self::Begin,
            [b'c', b'o', _] | [b'e', b'n', _] => Self::Commit,
            [b's', b'a', _] => Self::Savepoint(words.last_after(first)),
            [b'r', b'e', b'l'] => Self::Release(words.last_after(first)),
            [b'r', b'o', _] => {
                words.finish_word(first);
                match words.any(|word| word == b"to") {
                    true => Self::RollbackTo(words.last().unwrap_or_default()),
                    false => Self::Rollback,
                }
            }
            [b'v', b'a', b'c'] => Self::Vacuum,
            [b's' | b'w' | b'v' | b'p', ..] => Self::Query,
            _ => Self::Other,
        }
    }
}

struct Words<I>(I);

impl<I: Iterator<Item = u8> + Clone> Words<I> {
    fn peek(&self) -> Option<u8> {
        self.0.clone().next()
    }

    /// Passes over blanks, comments, empty statements and byte order marks.
    fn skip_to_word(&mut self) -> Option<u8> {
        loop {
            match self.0.next()? {
                ..=b' ' | b';' => {}
                0xEF if self.0.clone().take(2).eq([0xBB, 0xBF]) => drop(self.0.nth(1)),
                b'-' => drop(self.0.find(|&byte| byte == b'\n')),
                b'/' => {
                    self.0.next();
                    while self.0.next()? != b'*' || self.peek() != Some(b'/') {}
                    self.0.next();
                }
                byte => return Some(byte),
            }
        }
    }

    fn finish_word(&mut self, first: u8) -> Name {
        let mut word = Name::new();
        if let b'"' | b'\'' | b'`' | b'[' = first {
            let quote = if first == b'[' { b']' } else { first };
            while let Some(byte) = self.0.next() {
                if byte == quote && (self.peek() != Some(quote) || self.0.next().is_none()) {
                    break;
                }
                word.push(byte);
            }
        } else {
            word.push(first);
            let goes_on =
                |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..);
            while self.peek().is_some_and(|byte| goes_on(&byte)) {
                word.extend(self.0.next());
            }
        }
        word.make_ascii_lowercase();
        word
    }

    fn last_after(mut self, first: u8) -> Name {
        self.finish_word(first);
        self.last().unwrap_or_default()
    }
}

impl<I: Iterator<Item = u8> + Clone> Iterator for Words<I> {
    type Item = Name;

    fn next(&mut self) -> Option<Name> {
        self.skip_to_word().map(|first| self.finish_word(first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_are_known_however_they_are_spelled() {
        for (sql, verb) in [
            ("begin immediate", Verb::Begin),
            ("\u{feff}\r\n\tBEGIN;", Verb::Begin),
            ("-- BEGIN\n/* ROLLBACK **/ ;; Commit", Verb::Commit),
            ("/*/ x */END TRANSACTION", Verb::Commit),
            ("ROLLBACK TRANSACTION -- to a", Verb::Rollback),
            ("ROLLBACK/**/TO/**/SAVEPOINT A_1$;", Verb::RollbackTo(b"a_1$".into())),
            ("SAVEPOINT\"_apsw-\"\"0\"", Verb::Savepoint(b"_apsw-\"0".into())),
            ("release savepoint [My; point] /* c */", Verb::Release(b"my; point".into())),
            ("RELEASE `É`", Verb::Release("É".into())),
            ("VACUUM", Verb::Vacuum),
            ("VALUES (1)", Verb::Query),
            ("select 1", Verb::Query),
            ("CREATE TRIGGER t AFTER INSERT ON u BEGIN SELECT 1; END", Verb::Other),
            ("REPLACE INTO t VALUES (1)", Verb::Other),
            ("\n  insert into t values (1)", Verb::Other),
            ("EXPLAIN COMMIT", Verb::Other),
            ("/* open", Verb::Other),
        ] {
            assert_eq!(Verb::of(sql.bytes()), verb, "{sql}");
        }
    }
}
