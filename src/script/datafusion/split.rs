//! Cuts a script into statements and directives, with DataFusion's own tokenizer and parser.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{
    Location, Token, TokenWithSpan, Tokenizer, Whitespace,
};

use super::bind::{self, is_word};
use crate::script::text::{Body, Class, Directive, Item, Items, Source, Statement, mentions};
use crate::script::{Error, Place};

/// The tokenizer takes its text whole, and needs some fifty times the room.
const LONGEST_SCRIPT: usize = 32 << 20;

pub(in crate::script) fn split(source: &Source) -> Result<Items, Error> {
    let mut text = String::new();
    let mut lines = source.lines();
    while lines.advance()? {
        text.push_str(&lines.line);
        text.push('\n');
        if text.len() > LONGEST_SCRIPT {
            return Err(Error::refused("a DataFusion script may have 32 MiB: keep data in files")
                .at(&lines.place));
        }
    }
    let mut splitter =
        Splitter { source, text: &text, cursor: (Location::new(1, 1), 0), checks_syntax: true };
    Ok(Box::new(splitter.items()?.into_iter().map(Ok)))
}

struct Splitter<'a> {
    source: &'a Source,
    text: &'a str,
    /// A location, and its offset in the text.
    cursor: (Location, usize),
    /// Off once the script has chosen another dialect.
    checks_syntax: bool,
}

impl Splitter<'_> {
    fn items(&mut self) -> Result<Vec<Item>, Error> {
        let tokens = Tokenizer::new(&GenericDialect, self.text).tokenize_with_location();
        let tokens = tokens
            .map_err(|error| Error::refused(&error.message).at(&self.place(error.location)))?;
        let (mut items, mut statement) = (Vec::new(), Vec::<TokenWithSpan>::new());
        for token in tokens.into_iter().chain([TokenWithSpan::wrap(Token::SemiColon)]) {
            let comment = match &token.token {
                Token::Whitespace(Whitespace::SingleLineComment { prefix, comment }) => {
                    format!("{prefix}{}", comment.trim_end())
                }
                Token::Whitespace(Whitespace::MultiLineComment(comment)) => {
                    format!("/*{comment}*/")
                }
                Token::Whitespace(_) => continue,
                Token::SemiColon => {
                    items.extend(self.statement(std::mem::take(&mut statement))?);
                    continue;
                }
                _ => {
                    statement.push(token);
                    continue;
                }
            };
            let place = self.place(token.span.start);
            match Directive::parse(&comment).map_err(|error| error.at(&place))? {
                Some(directive) if statement.is_empty() => {
                    items.push(Item { place, body: Body::Directive(directive) })
                }
                Some(_) => {
                    return Err(Error::refused(
                        "the statement before this directive has no semicolon",
                    )
                    .at(&place));
                }
                None => {}
            }
        }
        Ok(items)
    }

    fn statement(&mut self, tokens: Vec<TokenWithSpan>) -> Result<Option<Item>, Error> {
        let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else { return Ok(None) };
        let place = self.place(first.span.start);
        let sql = self.text[self.offset(first.span.start)..self.offset(last.span.end)].to_owned();
        let last_line = last.span.end.line;
        let class = classify(first).map_err(|error| error.at(&place))?;
        let sets_dialect = is_word(first, &["set"]) && mentions(&sql, "sql_parser");

        let mut params = Vec::new();
        let bound = bind::bind(tokens, &mut |name, is_optional| {
            params.extend((!is_optional).then(|| name.to_owned()));
            Some(String::new())
        });
        if self.checks_syntax {
            bind::parse(bound, &GenericDialect, None).map_err(|error| {
                let unplaced = if error.message.ends_with("EOF") { last_line } else { place.line };
                let line = bind::line_of(&error.message).unwrap_or(unplaced);
                error.at(&Place { line, ..place.clone() })
            })?;
        }
        self.checks_syntax &= !sets_dialect;
        Ok(Some(Item {
            place,
            body: Body::Statement(Statement { sql, class, params, shares_line: false }),
        }))
    }

    fn place(&self, location: Location) -> Place {
        Place { file: self.source.name.clone(), line: location.line }
    }

    /// Locations count characters, and are asked for in order.
    fn offset(&mut self, wanted: Location) -> usize {
        let (at, offset) = &mut self.cursor;
        let mut rest = self.text[*offset..].chars();
        while *at < wanted
            && let Some(next) = rest.next()
        {
            *offset += next.len_utf8();
            *at = if next == '\n' {
                Location::new(at.line + 1, 1)
            } else {
                Location::new(at.line, at.column + 1)
            };
        }
        *offset
    }
}

fn classify(first: &TokenWithSpan) -> Result<Class, Error> {
    match first {
        _ if first.token == Token::Period => {
            Err(Error::refused("dot commands need the SQLite engine"))
        }
        _ if is_word(first, &["rollback", "savepoint", "release"]) => {
            Err(Error::refused(format!("{} needs the SQLite engine", first.token)))
        }
        _ if is_word(first, &["begin", "start"]) => Ok(Class::Begin { takes_lock: false }),
        _ if is_word(first, &["commit", "end"]) => Ok(Class::Commit),
        _ if is_word(first, &["copy", "insert", "update", "delete", "truncate"]) => {
            Ok(Class::Write)
        }
        _ => Ok(Class::Query),
    }
}
