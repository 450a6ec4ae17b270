//! Refuses a statement that would not give, chunk by chunk, what it gives in one go.
//!
//! The rows of a chunk enter where its bounds stand, and flow out through the queries that enclose
//! them or use them as a CTE. None of those may do anything that looks at rows of another chunk.

use std::collections::BTreeSet;

use super::Key;
use super::outline::{Outline, Query};
use crate::script::Error;
use crate::script::sqlite::db::{Db, Effects};
use crate::script::sqlite::lexer::Kind;
use crate::script::text::{Body, Class, Item};

/// The analysis is quadratic, and a statement of this many tokens takes about a second.
const MOST_TOKENS: usize = 50_000;

type Verdict = Result<(), String>;

pub(in crate::script::sqlite) fn check(db: &Db, key: &Key, item: &Item) -> Result<(), Error> {
    let checked = match &item.body {
        Body::Statement(statement)
            if matches!(statement.class, Class::Begin { .. } | Class::Commit) =>
        {
            Ok(())
        }
        Body::Statement(statement) => check_statement(db, key, &statement.sql),
        Body::Directive(_) => Ok(()),
        Body::Command(_, text) => Err(Error::refused(format!(
            "`{text}` cannot run in chunks: start a new step before it"
        ))),
    };
    checked.map_err(|error| error.at(&item.place))
}

fn check_statement(db: &Db, key: &Key, sql: &str) -> Result<(), Error> {
    let outline = Outline::new(sql);
    if !outline.is(0, &["INSERT", "REPLACE", "UPDATE", "DELETE", "WITH"]) {
        return Err(Error::refused(
            "only INSERT, UPDATE and DELETE can run in chunks: give this statement a step of its own",
        ));
    }
    if outline.tokens.len() > MOST_TOKENS {
        return Err(Error::refused(format!(
            "a statement in chunks may have {MOST_TOKENS} words and signs at most"
        )));
    }
    let (prepared, effects) = db.prepare(sql)?;
    if !prepared.column_names().is_empty() {
        return Err(Error::refused(
            "a result would come in pieces, one for each chunk: query the table in a later step",
        ));
    }
    if key.is_written_by(&effects) {
        return Err(Error::refused(format!(
            "the statement writes the key of {}, so rows could be met twice or never",
            key.object.1
        )));
    }
    // SQLite resolves the name: it is the table's own column if without it the table is read less.
    let is_of_table = |at: usize| {
        let (start, end) =
            (outline.tokens[outline.start_of_name(at)].start, outline.tokens[at].end());
        let without = db.prepare(&format!("{} job_chunk_first() {}", &sql[..start], &sql[end..]));
        without
            .is_ok_and(|(_, fewer)| fewer.reads.get(&key.object) < effects.reads.get(&key.object))
    };
    let mut functions =
        db.connection.prepare("SELECT name FROM pragma_function_list WHERE type <> 's'")?;
    let aggregates = functions.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    let mut rules = Rules { sql: &outline, key, effects: &effects, aggregates, bounds: Vec::new() };
    rules.bounds = outline.all().filter(|&at| rules.is_range(at) && is_of_table(at)).collect();
    rules.check().map_err(Error::refused)
}

struct Rules<'a> {
    sql: &'a Outline<'a>,
    key: &'a Key,
    effects: &'a Effects,
    aggregates: BTreeSet<String>,
    /// Where the key stands before its bounds.
    bounds: Vec<usize>,
}

impl Rules<'_> {
    fn check(&self) -> Verdict {
        let sql = self.sql;
        if self.bounds.is_empty() {
            return Err(format!(
                "a statement in chunks needs `{} BETWEEN job_chunk_first() AND job_chunk_last()`; \
                 if this one is not meant to be in chunks, start a new step before it",
                self.key.named
            ));
        }
        self.bounds.iter().try_for_each(|&bound| self.check_condition(bound))?;
        let (mut entries, mut flow) = (self.bounds.clone(), BTreeSet::new());
        while let Some(entry) = entries.pop() {
            let query = sql.query_of(entry);
            self.check_outer_joins(entry, query)?;
            if !flow.insert(query) {
                continue;
            }
            self.check_query(query)?;
            match query.map(|open| (open, sql.cte_name(open))) {
                Some((_, Some(name))) => entries.extend(self.uses_of_cte(name)?),
                Some((open, None)) => {
                    self.check_subquery(open)?;
                    entries.push(open);
                }
                None => {}
            }
        }
        if !flow.contains(&None) {
            return Err("the CTE that holds the bounds must be used in a plain FROM or JOIN".into());
        }
        self.check_feedback(&flow)?;
        self.check_self_join()
    }

    fn has_key_name(&self, at: usize) -> bool {
        self.sql
            .tokens
            .get(at)
            .is_some_and(|token| self.key.names.iter().any(|name| token.names(name)))
    }

    /// Whether the name at `at` is the very column that is bounded in the same query.
    fn is_bounded_key(&self, at: usize) -> bool {
        let sql = self.sql;
        let qualifier = |at: usize| {
            sql.follows(at, &["."]).then(|| sql.tokens[at - 2].unquoted().to_ascii_lowercase())
        };
        let is_same = |&bound: &usize| {
            sql.query_of(bound) == sql.query_of(at)
                && qualifier(bound).zip(qualifier(at)).is_none_or(|(a, b)| a == b)
        };
        self.has_key_name(at) && self.bounds.iter().any(is_same)
    }

    /// Whether the key at `at` starts `BETWEEN first AND last`, or `>= first AND key <= last`.
    fn is_range(&self, at: usize) -> bool {
        let sql = self.sql;
        let is_bound = |at, name| sql.reads(at, &[name, "(", ")"]);
        if !self.has_key_name(at)
            || !is_bound(at + 2, "job_chunk_first")
            || !sql.is(at + 5, &["AND"])
        {
            return false;
        }
        let start = sql.start_of_name(at);
        let name: Vec<&str> =
            sql.tokens[start..=at].iter().map(|token| token.text).chain(["<="]).collect();
        let last = match sql.is(at + 1, &[">="]) && sql.reads(at + 6, &name) {
            true => at + 6 + name.len(),
            false if sql.is(at + 1, &["BETWEEN"]) => at + 6,
            false => return false,
        };
        // Arithmetic or a collation on either side would move the edges of the range.
        let ends = sql.tokens.get(last + 3).is_none_or(|after| {
            after.is_any(&[")", ","])
                || (after.kind == Kind::Word && !after.is_any(&["COLLATE", "IS"]))
        });
        is_bound(last, "job_chunk_last")
            && sql.follows(start, &["WHERE", "ON", "AND", "OR", "("])
            && ends
    }

    /// The bounds must hold for every row: in a WHERE or an ON, and under no OR or NOT.
    fn check_condition(&self, mut at: usize) -> Verdict {
        let sql = self.sql;
        loop {
            let (start, clause) = sql.clause(at);
            let is_negated = sql.follows(at, &["IN", "EXISTS"]) && sql.follows(at - 1, &["NOT"]);
            let is_term = !sql.is(at, &["("])
                || (sql.follows(at, &["WHERE", "ON", "AND", "(", "IN", "EXISTS"]) && !is_negated);
            let is_sure = is_term && self.is_in_conjunction(at, &clause);
            match (start, sql.parents[at]) {
                (Some(start), _) if is_sure && sql.is(start, &["WHERE", "ON"]) => return Ok(()),
                (None, Some(open)) if is_sure => at = open,
                _ => return Err("the chunk's bounds must hold for every row: put them in WHERE, outside any OR, NOT or CASE".into()),
            }
        }
    }

    /// A CASE encloses its ORs as parentheses would.
    fn is_in_conjunction(&self, at: usize, clause: &[usize]) -> bool {
        let mut cases = 0;
        clause.iter().all(|&other| {
            cases +=
                i32::from(self.sql.is(other, &["CASE"])) - i32::from(self.sql.is(other, &["END"]));
            if cases == 0 { !self.sql.is(other, &["OR"]) } else { other != at }
        })
    }

    fn uses_of_cte(&self, name: usize) -> Result<Vec<usize>, String> {
        let uses = self.sql.sources_named(&self.sql.tokens[name].unquoted());
        if uses.len() > 1 || uses.iter().any(|&at| self.sql.follows(at, &["IN"])) {
            return Err("a CTE that holds the bounds may be used once, in a FROM".into());
        }
        Ok(uses)
    }

    /// A subquery that holds the bounds is either a source of rows or a condition on them.
    fn check_subquery(&self, open: usize) -> Verdict {
        let sql = self.sql;
        if sql.is_in_clause(open, &["FROM", "JOIN"]) {
            return Ok(());
        }
        self.check_condition(open)?;
        let selects_key = matches!(&sql.selected(Some(open))[..], [only] if sql.column_of(only).is_some_and(|at| self.is_bounded_key(at)));
        // A row that is deleted cannot be met again.
        if (sql.follows(open, &["IN"]) && selects_key)
            || sql.inside(None).any(|at| sql.is(at, &["DELETE"]))
        {
            return Ok(());
        }
        Err("a row could match this subquery in several chunks: have it select the chunk key, or use a join".into())
    }

    /// The other side of an outer join would come again with every chunk.
    fn check_outer_joins(&self, entry: usize, query: Query) -> Verdict {
        let sql = self.sql;
        let top = std::iter::successors(Some(entry), |&at| sql.parents[at])
            .find(|&at| sql.parents[at] == query)
            .unwrap_or(entry);
        let join = sql.inside(query).rfind(|&at| at < top && sql.is(at, &["JOIN", "FROM"]));
        let is_optional = join.is_some_and(|join| sql.follows(join, &["LEFT", "OUTER"]));
        if !sql.is_in_clause(top, &["WHERE"])
            && (is_optional || sql.inside(query).any(|at| sql.is(at, &["RIGHT", "FULL"])))
        {
            return Err("an outer join would repeat its unmatched rows in every chunk: put the bounds in WHERE".into());
        }
        Ok(())
    }

    fn check_query(&self, query: Query) -> Verdict {
        let sql = self.sql;
        let across =
            |what: &str| Err(format!("{what} would reach across chunks: do that in a later step"));
        let group = sql.inside(query).find(|&at| sql.reads(at, &["GROUP", "BY"]));
        if group.is_some_and(|group| !self.lists_key(group + 2, &sql.selected(query))) {
            return across("a GROUP BY without the key");
        }
        for at in sql.all().filter(|&at| sql.query_of(at) == query) {
            let name = sql.tokens[at].unquoted().to_ascii_lowercase();
            if sql.is(at, &["LIMIT", "UNION", "INTERSECT", "EXCEPT"])
                || (sql.is(at, &["DISTINCT"]) && sql.follows(at, &["SELECT"]))
            {
                return across(&name.to_ascii_uppercase());
            }
            let is_window = sql.is(at, &["OVER"]) && sql.follows(at, &[")"]);
            if is_window
                && !(sql.reads(at + 1, &["(", "PARTITION", "BY"]) && self.lists_key(at + 4, &[]))
            {
                return across("a window that is not partitioned by the key");
            }
            if group.is_none() && self.is_aggregate_call(at, &name) {
                return across(&format!("the aggregate {name}()"));
            }
        }
        Ok(())
    }

    /// Whether the key is a term of the list at `at`, by its name or its number among `selected`.
    fn lists_key(&self, at: usize, selected: &[Vec<usize>]) -> bool {
        let sql = self.sql;
        let has_star =
            selected.iter().any(|term| term.last().is_some_and(|&last| sql.is(last, &["*"])));
        let numbered = |at: usize| {
            selected.get(
                sql.tokens[at].text.parse::<usize>().ok().filter(|_| !has_star)?.checked_sub(1)?,
            )
        };
        let columns = sql.terms(at).into_iter().filter_map(|term| sql.column_of(&term));
        columns
            .filter_map(|at| numbered(at).map_or(Some(at), |term| sql.column_of(term)))
            .any(|at| self.is_bounded_key(at))
    }

    fn is_aggregate_call(&self, at: usize, name: &str) -> bool {
        let sql = self.sql;
        if !self.aggregates.contains(name)
            || !sql.is(at + 1, &["("])
            || sql.follows(at, &["INTO", "."])
        {
            return false;
        }
        let is_scalar = matches!(name, "min" | "max")
            && sql.inside(Some(at + 1)).any(|inner| sql.is(inner, &[","]));
        let next = sql
            .inside(sql.parents[at])
            .find(|&other| other > at && !sql.is(other, &["(", ")", "FILTER"]));
        !is_scalar && !next.is_some_and(|next| sql.is(next, &["OVER"]))
    }

    /// A subquery on a table that is being written would see more of that work with each chunk.
    /// Asking whether a row is there already is let through, since that is what it is for.
    fn check_feedback(&self, flow: &BTreeSet<Query>) -> Verdict {
        let sql = self.sql;
        for table in &self.effects.writes {
            let is_probe = |open: usize| {
                sql.follows(open, &["EXISTS", "IN"])
                    && sql.follows(open - 1, &["NOT"])
                    && *table != self.key.object
            };
            let mut queries = sql.sources_named(&table.1).into_iter().map(|at| sql.query_of(at));
            if queries.any(|query| !flow.contains(&query) && !query.is_some_and(is_probe)) {
                return Err(format!(
                    "a subquery reads {}, which each chunk changes: keep its answer in a table in an earlier step",
                    table.1
                ));
            }
        }
        Ok(())
    }

    /// Through a join to its own table, an UPDATE would read what the chunk before has set.
    fn check_self_join(&self) -> Verdict {
        let sql = self.sql;
        if !sql.inside(None).any(|at| sql.is(at, &["UPDATE"]) && !sql.follows(at, &["DO"])) {
            return Ok(());
        }
        for ((_, table), column) in &self.effects.updates {
            let sources = sql.sources_named(table);
            // At the top, the table that is updated is a source too.
            let is_joined = |&&at: &&usize| {
                let query = sql.query_of(at);
                query.is_none()
                    || sources.iter().any(|&other| other != at && sql.query_of(other) == query)
            };
            let reads_column = |&source: &usize| {
                let alias = sql.tokens.get(source + 1 + usize::from(sql.is(source + 1, &["AS"])));
                alias.is_some_and(|alias| {
                    sql.tokens.windows(3).any(|name| {
                        name[0].names(&alias.unquoted()) && name[1].is(".") && name[2].names(column)
                    })
                })
            };
            if sources.iter().filter(is_joined).any(reads_column) {
                return Err(format!(
                    "a join reads {table}.{column}, which each chunk changes: keep the old values in a table in an earlier step"
                ));
            }
        }
        Ok(())
    }
}
