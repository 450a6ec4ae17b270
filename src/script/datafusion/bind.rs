//! Gives a statement its parameters and parses it.
//!
//! A parameter becomes one string token after the text has been tokenized, so nothing in its value
//! is ever read as SQL. Unlike DataFusion's placeholders, that also works for `TO` and `LOCATION`.

use datafusion::config::SqlParserOptions;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::results::describe;
use crate::script::Error;

/// Gives a parameter's value, from its name and whether the statement has a default for it.
pub(super) type Lookup<'a> = dyn FnMut(&str, bool) -> Option<String> + 'a;

pub(super) fn parse_text(
    sql: &str,
    dialect: &dyn Dialect,
    options: Option<&SqlParserOptions>,
    lookup: &mut Lookup<'_>,
) -> Result<Statement, Error> {
    let mut tokens =
        Tokenizer::new(dialect, sql).tokenize_with_location().map_err(Error::refused)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    parse(bind(tokens, lookup), dialect, options)
}

pub(super) fn parse(
    tokens: Vec<TokenWithSpan>,
    dialect: &dyn Dialect,
    options: Option<&SqlParserOptions>,
) -> Result<Statement, Error> {
    let mut parser = DFParserBuilder::new(tokens).with_dialect(dialect);
    if let Some(options) = options {
        parser = parser.with_recursion_limit(options.recursion_limit.get());
    }
    let parsed = parser.build().and_then(|mut parser| parser.parse_statements());
    let mut statements = parsed.map_err(|error| Error::refused(describe(&error)))?;
    match (statements.pop_front(), statements.is_empty()) {
        (Some(mut statement), true) => {
            super::compression::infer(&mut statement);
            Ok(statement)
        }
        _ => Err(Error::refused("this is not one statement")),
    }
}

/// The line that a message of the parser names.
pub(super) fn line_of(message: &str) -> Option<u64> {
    message.rsplit_once(" at Line: ")?.1.split_once(',')?.0.parse().ok()
}

pub(super) fn is_word(token: &TokenWithSpan, words: &[&str]) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && words.iter().any(|it| word.value.eq_ignore_ascii_case(it)))
}

/// Replaces the parameters in a statement's tokens, which hold no white space.
pub(super) fn bind(tokens: Vec<TokenWithSpan>, lookup: &mut Lookup<'_>) -> Vec<TokenWithSpan> {
    let starts_with = |words| tokens.first().is_some_and(|first| is_word(first, words));
    let has_own_dollars = starts_with(&["prepare"]);
    let names_files = starts_with(&["copy", "create", "explain"]);
    let mut bound: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let (mut at, mut parentheses, mut in_path) = (0, 0, false);
    while let Some(token) = tokens.get(at) {
        let rest = &tokens[at..];
        let call = call(rest).and_then(|(name, default, length)| {
            Some((lookup(name, default.is_some()).or(default.cloned())?, length))
        });
        let mark = mark(at.checked_sub(1).map(|before| &tokens[before]), rest)
            .filter(|_| !(has_own_dollars && matches!(token.token, Token::Placeholder(_))))
            .and_then(|(name, length)| Some((lookup(name, false)?, length)));
        // Elsewhere `job_param` stays the function that it is.
        let (next, length) = match mark.or(call.filter(|_| in_path)) {
            // DataFusion compares text with numbers, but wants a number for a count of rows.
            Some((value, length))
                if value.parse::<u64>().is_ok()
                    && bound.last().is_some_and(|it| is_word(it, &["limit", "offset"])) =>
            {
                (Token::Number(value, false), length)
            }
            Some((value, length)) => (Token::SingleQuotedString(value), length),
            None => (token.token.clone(), 1),
        };
        at += length;
        match (&next, bound.as_mut_slice()) {
            (
                Token::SingleQuotedString(tail),
                [.., TokenWithSpan { token: Token::SingleQuotedString(head), .. }, concat],
            ) if in_path && concat.token == Token::StringConcat => {
                head.push_str(tail);
                bound.pop();
                continue;
            }
            (Token::SingleQuotedString(_) | Token::StringConcat, _) => {}
            (other, _) => {
                parentheses +=
                    i32::from(*other == Token::LParen) - i32::from(*other == Token::RParen);
                in_path = names_files && parentheses == 0 && is_word(token, &["to", "location"]);
            }
        }
        bound.push(TokenWithSpan::new(next, token.span));
    }
    bound
}

/// Reads `:name`, `$name` or `@name`: the name, and how many tokens it takes.
fn mark<'a>(before: Option<&TokenWithSpan>, rest: &'a [TokenWithSpan]) -> Option<(&'a str, usize)> {
    let (name, length) = match (&rest[0].token, rest.get(1)) {
        (Token::Placeholder(text), _) => (text.strip_prefix('$')?, 1),
        (Token::Word(word), _) if word.quote_style.is_none() => (word.value.strip_prefix('@')?, 1),
        (Token::Colon, Some(TokenWithSpan { token: Token::Word(word), span }))
            if span.start == rest[0].span.end && word.quote_style.is_none() =>
        {
            // In `{key:value}` and `list[first:last]` the colon follows a value.
            let follows_value = before.is_some_and(|before| match &before.token {
                Token::Word(_) => before.span.end == rest[0].span.start,
                other => matches!(
                    other,
                    Token::Number(..)
                        | Token::SingleQuotedString(_)
                        | Token::RParen
                        | Token::RBracket
                ),
            });
            ((!follows_value).then_some(&*word.value)?, 2)
        }
        _ => return None,
    };
    name.starts_with(|first: char| first.is_alphabetic() || first == '_').then_some((name, length))
}

/// Reads `job_param('name')` or `job_param('name', 'default')`, and how many tokens it takes.
fn call(rest: &[TokenWithSpan]) -> Option<(&str, Option<&String>, usize)> {
    use Token::{Comma, LParen, RParen, SingleQuotedString as Text};
    let arguments =
        is_word(&rest[0], &["job_param"]).then(|| rest[1..].iter().map(|it| &it.token).take(5))?;
    match arguments.collect::<Vec<_>>()[..] {
        [LParen, Text(name), RParen, ..] => Some((name, None, 4)),
        [LParen, Text(name), Comma, Text(default), RParen] => Some((name, Some(default), 6)),
        _ => None,
    }
}
