//! Tells from its first words what the plan must know of a statement.

use super::lexer::{Kind, Token, tokens};
use crate::script::Error;
use crate::script::checkpoint::table;
use crate::script::text::{Body, Class, Command, Statement};

/// Pragmas that cannot be set inside a transaction, or that ignore it there.
const SET_ALONE: [&str; 9] = [
    "auto_vacuum",
    "encoding",
    "foreign_keys",
    "journal_mode",
    "locking_mode",
    "page_size",
    "synchronous",
    "temp_store",
    "temp_store_directory",
];

/// Pragmas that change the file when they are given a value.
pub(super) const STORED_PRAGMAS: [&str; 5] = [
    "application_id",
    "default_cache_size",
    "incremental_vacuum",
    "schema_version",
    "user_version",
];

pub(super) fn classify(
    mut sql: String,
    may_have_params: bool,
    shares_line: bool,
) -> Result<Body, Error> {
    // A dump holds the finished keys of the database that it was made from.
    if let Some(rest) =
        sql.strip_prefix("CREATE TABLE ").filter(|rest| rest.starts_with(table::NAME))
    {
        sql = format!("CREATE TABLE IF NOT EXISTS {rest}");
    }
    let params = if may_have_params { required_params(&sql)? } else { Vec::new() };
    let verb = tokens(&sql).next();
    let is = |word| verb.is_some_and(|verb| verb.is(word));
    if (is("ATTACH") || is("VACUUM"))
        && let Some(command) = file_command(&sql, &params)
    {
        return Ok(Body::Command(command, sql));
    }
    let class = if is("INSERT") { Class::Write } else { class(&sql) };
    Ok(Body::Statement(Statement { sql, class, params, shares_line }))
}

fn class(sql: &str) -> Class {
    let head: Vec<Token<'_>> = tokens(sql).take(5).collect();
    let has = |words: &[&str]| head.iter().any(|token| token.is_any(words));
    let last_name = || head.last().map_or_default(|name| name.unquoted().into_owned());
    // What is taken over by the step never reaches SQLite, so its syntax is checked here.
    let is_plain = |words: &[&str]| head[1..].iter().all(|token| token.is_any(words));
    match head.first().map_or_default(|verb| verb.text.to_ascii_uppercase()).as_str() {
        "BEGIN"
            if is_plain(&["DEFERRED", "IMMEDIATE", "EXCLUSIVE", "TRANSACTION"])
                || is_named(&head) =>
        {
            Class::Begin { takes_lock: has(&["IMMEDIATE", "EXCLUSIVE"]) }
        }
        "COMMIT" | "END" if is_plain(&["TRANSACTION"]) || is_named(&head) => Class::Commit,
        "ROLLBACK" if is_plain(&["TRANSACTION"]) || is_named(&head) => Class::Rollback,
        "SAVEPOINT" => Class::Savepoint(last_name()),
        "RELEASE" => Class::Release(last_name()),
        verb @ ("VACUUM" | "DETACH") => Class::Alone(verb.into()),
        "PRAGMA" => pragma_class(&head),
        "SELECT" | "VALUES" | "EXPLAIN" => Class::Query,
        "WITH"
            if !tokens(sql)
                .any(|token| token.depth == 0 && token.is_any(&["INTO", "UPDATE", "DELETE"])) =>
        {
            Class::Query
        }
        _ => Class::Write,
    }
}

/// Cuts a `CREATE TABLE … AS query` before and after its AS.
pub(super) fn split_create_as(sql: &str) -> Option<(&str, &str)> {
    let mut head = tokens(sql).take_while(|token| !token.is("("));
    head.next().filter(|verb| verb.is("CREATE"))?;
    head.find(|token| !token.is_any(&["TEMP", "TEMPORARY"])).filter(|kind| kind.is("TABLE"))?;
    let keyword = head.find(|token| token.is("AS"))?;
    Some((&sql[..keyword.start], &sql[keyword.end()..]))
}

/// `… TRANSACTION name`, where SQLite ignores the name.
fn is_named(head: &[Token<'_>]) -> bool {
    matches!(head, [_, keyword, _] | [_, _, keyword, _] if keyword.is("TRANSACTION"))
}

fn pragma_class(head: &[Token<'_>]) -> Class {
    let at = if head.get(2).is_some_and(|token| token.is(".")) { 3 } else { 1 };
    let name = head.get(at).map_or_default(|name| name.unquoted().to_ascii_lowercase());
    let has_value = head.len() > at + 1;
    if name == "wal_checkpoint" || (has_value && SET_ALONE.contains(&&*name)) {
        Class::Alone(format!("PRAGMA {name}"))
    } else if has_value && STORED_PRAGMAS.contains(&&*name) {
        Class::Write
    } else {
        Class::Query
    }
}

/// ATTACH and VACUUM INTO name a file, which jobend must know before SQLite opens it.
fn file_command(sql: &str, params: &[String]) -> Option<Command> {
    let all: Vec<Token<'_>> = tokens(sql).filter(|token| token.depth == 0).collect();
    let params = params.to_vec();
    if all[0].is("VACUUM") {
        let into = all.iter().find(|token| token.is("INTO"))?;
        return Some(Command::VacuumInto {
            vacuum: sql[..into.start].into(),
            file: sql[into.end()..].into(),
            params,
        });
    }
    let start = all.get(1).filter(|token| token.is("DATABASE")).unwrap_or(&all[0]).end();
    let name = all.iter().find(|token| token.is("AS"))?.start;
    Some(Command::Attach { file: sql[start..name].into(), rest: sql[name..].into(), params })
}

fn required_params(sql: &str) -> Result<Vec<String>, Error> {
    let all: Vec<Token<'_>> = tokens(sql).collect();
    let mut names = Vec::new();
    for (index, token) in all.iter().enumerate() {
        match &all[index..] {
            _ if token.kind == Kind::Parameter && token.text.starts_with('?') => {
                return Err(Error::refused(
                    "nothing can fill a `?`: name the parameter, as in :day",
                ));
            }
            _ if token.kind == Kind::Parameter && token.text.len() > 1 => {
                names.push(token.text[1..].into())
            }
            [_, open, name, close, ..]
                if token.is("job_param")
                    && open.is("(")
                    && name.kind == Kind::String
                    && close.is(")") =>
            {
                names.push(name.unquoted().into());
            }
            _ => {}
        }
    }
    Ok(names)
}
