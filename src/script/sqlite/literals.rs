//! Runs a dump's INSERTs through one prepared statement, since parsing is most of their cost.

use std::borrow::Cow;
use std::collections::HashMap;

use rusqlite::types::ValueRef;

use super::db::{Db, Effects};
use super::lexer::{Kind, Token, tokens};
use super::raw::Prepared;

const MOST_SHAPES: usize = 256;

enum Literal<'a> {
    Null,
    Integer(i64),
    Text(Cow<'a, str>),
    Blob(Vec<u8>),
}

#[derive(Default)]
pub(super) struct Inserts {
    shape: String,
    prepared: HashMap<String, (Prepared, Effects)>,
}

impl Inserts {
    /// What a statement touches may differ once any other kind has run.
    pub fn forget(&mut self) {
        self.prepared.clear();
    }

    /// Runs `sql` if it is `INSERT INTO … VALUES` with one row of literals.
    pub fn run(&mut self, db: &Db, sql: &str) -> Option<(&Effects, rusqlite::Result<()>)> {
        let literals = parse(sql, &mut self.shape)?;
        if !self.prepared.contains_key(&self.shape) {
            if self.prepared.len() == MOST_SHAPES {
                self.forget();
            }
            // Any complaint is better made about the statement as it was written.
            self.prepared.insert(self.shape.clone(), db.prepare(&self.shape).ok()?);
        }
        let (prepared, effects) = self.prepared.get_mut(&self.shape)?;
        let values = literals.iter().map(|literal| match literal {
            Literal::Null => ValueRef::Null,
            Literal::Integer(number) => ValueRef::Integer(*number),
            Literal::Text(text) => ValueRef::Text(text.as_bytes()),
            Literal::Blob(bytes) => ValueRef::Blob(bytes),
        });
        Some((effects, prepared.execute(values)))
    }
}

/// Gives the literals, and leaves in `shape` the statement with a `?` for each.
fn parse<'a>(sql: &'a str, shape: &mut String) -> Option<Vec<Literal<'a>>> {
    let mut tokens = tokens(sql);
    tokens.next().filter(|verb| verb.is("INSERT"))?;
    let is_part_of_target = |token: &Token<'_>| !token.is_any(&["VALUES", "SELECT", "WITH"]);
    tokens
        .find(|token| !is_part_of_target(token))
        .filter(|token| token.is("VALUES") && token.depth == 0)?;
    shape.clear();
    shape.push_str(&sql[..tokens.next().filter(|open| open.is("("))?.end()]);
    let mut literals = Vec::with_capacity(16);
    loop {
        let first = tokens.next()?;
        let token = if first.is("-") {
            tokens.next().filter(|next| next.kind == Kind::Number)?
        } else {
            first
        };
        let text = &sql[first.start..token.end()];
        let (literal, mark) = match token.kind {
            Kind::String => (Literal::Text(token.unquoted()), "?"),
            Kind::Word if token.is("NULL") => (Literal::Null, "?"),
            Kind::Blob => (Literal::Blob(unhex(text.get(2..text.len() - 1)?)?), "?"),
            Kind::Number if let Ok(number) = text.parse() => (Literal::Integer(number), "?"),
            // SQLite converts it, so that it rounds exactly as the literal would.
            Kind::Number if text.parse::<f64>().is_ok() => {
                (Literal::Text(text.into()), "CAST(? AS REAL)")
            }
            _ => return None,
        };
        literals.push(literal);
        let after = tokens.next().filter(|after| after.is_any(&[",", ")"]))?;
        shape.extend([mark, after.text]);
        if after.is(")") {
            return tokens.next().is_none().then_some(literals);
        }
    }
}

fn unhex(digits: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    digits
        .as_bytes()
        .chunks(2)
        .map(|pair| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8))
        .collect()
}
