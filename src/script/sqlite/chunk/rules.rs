//! Refuses a statement that would not give, chunk by chunk, what it gives in one go.
//!
//! The rows of a chunk enter where its bounds stand, and flow out through the queries that enclose
//! them or use them as a CTE. None of those may do anything that looks at rows of another chunk.

use std::collections::BTreeSet;

use super::{Key, statement_of};
use crate::script::Error;
use crate::script::sqlite::db::Db;
use crate::script::sqlite::lexer::{Kind, Token, tokens};
use crate::script::text::Item;

const CLAUSES: [&str; 12] = [
    "SELECT",
    "FROM",
    "JOIN",
    "ON",
    "WHERE",
    "GROUP",
    "HAVING",
    "ORDER",
    "LIMIT",
    "SET",
    "RETURNING",
    "WINDOW",
];

pub(in crate::script::sqlite) fn check(db: &Db, key: &Key, item: &Item) -> Result<(), Error> {
    let checked = || {
        let Some(sql) = statement_of(item)? else { return Ok(()) };
        let mut functions =
            db.connection.prepare("SELECT name FROM pragma_function_list WHERE type <> 's'")?;
        let aggregates = functions.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        Shape::new(sql, key, aggregates).check().map_err(Error::refused)?;
        let (_, effects) = db.prepare(sql)?;
        let is_key = |column: &str| key.names.iter().any(|name| name.eq_ignore_ascii_case(column));
        if effects.inserts.contains(&key.object)
            || effects.updates.iter().any(|(table, column)| *table == key.object && is_key(column))
        {
            return Err(Error::refused(format!(
                "the statement writes the key of {}, so rows could be met twice or never",
                key.object.1
            )));
        }
        Ok(())
    };
    checked().map_err(|error: Error| error.at(&item.place))
}

struct Shape<'a> {
    tokens: Vec<Token<'a>>,
    /// For each token, the innermost parenthesis around it; `None` at the top.
    parents: Vec<Option<usize>>,
    key: &'a Key,
    aggregates: BTreeSet<String>,
}

/// A query, named by its opening parenthesis; `None` is the statement itself.
type Query = Option<usize>;

impl<'a> Shape<'a> {
    fn new(sql: &'a str, key: &'a Key, aggregates: BTreeSet<String>) -> Self {
        let tokens: Vec<Token<'a>> = tokens(sql).collect();
        let mut open = Vec::new();
        let parents = tokens.iter().enumerate().map(|(at, token)| {
            open.truncate(token.depth);
            let parent = open.last().copied();
            open.extend(token.is("(").then_some(at));
            parent
        });
        Self { parents: parents.collect(), tokens, key, aggregates }
    }

    fn is(&self, at: usize, words: &[&str]) -> bool {
        self.tokens.get(at).is_some_and(|token| token.is_any(words))
    }

    fn reads(&self, at: usize, words: &[&str]) -> bool {
        words.iter().enumerate().all(|(offset, word)| self.is(at + offset, &[word]))
    }

    fn is_key(&self, at: usize) -> bool {
        self.tokens.get(at).is_some_and(|token| self.key.names.iter().any(|name| token.names(name)))
    }

    fn query_of(&self, at: usize) -> Query {
        std::iter::successors(self.parents[at], |&open| self.parents[open])
            .find(|open| self.is(open + 1, &["SELECT", "WITH"]))
    }

    /// The tokens right inside a parenthesis.
    fn inside(&self, open: Option<usize>) -> impl DoubleEndedIterator<Item = usize> + Clone {
        (0..self.tokens.len()).filter(move |&at| self.parents[at] == open)
    }

    fn check(&self) -> Result<(), String> {
        let all = 0..self.tokens.len();
        let bounds: Vec<usize> =
            all.clone().filter(|&at| self.is_key(at) && self.is_range(at)).collect();
        let column = &self.key.names[0];
        if bounds.is_empty() {
            return Err(format!(
                "a statement in chunks needs `{column} BETWEEN job_chunk_first() AND job_chunk_last()`; \
                 if this one is not meant to be in chunks, start a new step before it"
            ));
        }
        let mut entries = Vec::new();
        for &bound in &bounds {
            self.check_condition(bound)?;
            entries.push(bound);
        }
        let mut seen = BTreeSet::new();
        while let Some(entry) = entries.pop() {
            let query = self.query_of(entry);
            self.check_outer_joins(entry, query)?;
            if seen.insert(query) {
                self.check_query(query)?;
                let uses = |name: usize| {
                    all.clone().filter(move |&at| {
                        at != name && self.tokens[at].names(&self.tokens[name].unquoted())
                    })
                };
                match query.map(|open| (open, self.cte_name(open))) {
                    Some((_, Some(name))) => {
                        entries.extend(uses(name).filter(|&at| !self.is(at + 1, &["."])))
                    }
                    Some((open, None)) => {
                        self.check_condition_around(open)?;
                        entries.push(open);
                    }
                    None => {}
                }
            }
        }
        if seen.contains(&None) {
            Ok(())
        } else {
            Err("the bounds stand in a CTE that the statement does not use".into())
        }
    }

    /// Whether the key at `at` starts `BETWEEN first AND last` or `>= first AND key <= last`.
    fn is_range(&self, at: usize) -> bool {
        let is_bound = |at, name| self.reads(at, &[name, "(", ")"]);
        if !is_bound(at + 2, "job_chunk_first") || !self.is(at + 5, &["AND"]) {
            return false;
        }
        let mut next = at + 6;
        if self.is(at + 1, &[">="]) {
            while self.is(next + 1, &["."]) {
                next += 2;
            }
            if !self.is_key(next) || !self.is(next + 1, &["<="]) {
                return false;
            }
            next += 2;
        } else if !self.is(at + 1, &["BETWEEN"]) {
            return false;
        }
        let mut start = at;
        while start >= 2 && self.is(start - 1, &["."]) {
            start -= 2;
        }
        // Arithmetic or a collation on either side would move the edges of the range.
        let after = self.tokens.get(next + 3);
        is_bound(next, "job_chunk_last")
            && start > 0
            && self.is(start - 1, &["WHERE", "ON", "AND", "OR", "("])
            && after.is_none_or(|after| {
                after.is(")")
                    || after.is(",")
                    || (after.kind == Kind::Word && !after.is_any(&["COLLATE", "IS"]))
            })
    }

    /// The start of the clause in which `at` stands, and the tokens of that clause at its level.
    fn clause(&self, at: usize) -> (Option<usize>, Vec<usize>) {
        let level = self.inside(self.parents[at]);
        let is_keyword = |at: &usize| self.is(*at, &CLAUSES);
        let start = level.clone().rfind(|other| *other < at && is_keyword(other));
        (
            start,
            level
                .filter(|other| Some(*other) > start)
                .take_while(|other| !is_keyword(other))
                .collect(),
        )
    }

    /// The bounds must hold for every row: in a WHERE or an ON, and under no OR or NOT.
    fn check_condition(&self, mut at: usize) -> Result<(), String> {
        loop {
            let (start, clause) = self.clause(at);
            let is_conjunct = !self.is(at, &["("])
                || self.is(at.wrapping_sub(1), &["WHERE", "ON", "AND", "(", "IN", "EXISTS"]);
            let is_negated =
                (1..=2).any(|back| self.is(at, &["("]) && self.is(at.wrapping_sub(back), &["NOT"]));
            let is_sure = is_conjunct && !is_negated && self.is_term_of_conjunction(at, &clause);
            match (start, self.parents[at]) {
                (Some(start), _) if is_sure && self.is(start, &["WHERE", "ON"]) => return Ok(()),
                (None, Some(open)) if is_sure => at = open,
                _ => return Err("the chunk's bounds must hold for every row: put them in WHERE, outside any OR, NOT or CASE".into()),
            }
        }
    }

    /// A CASE encloses its ORs as parentheses would.
    fn is_term_of_conjunction(&self, at: usize, clause: &[usize]) -> bool {
        let mut cases = 0;
        clause.iter().all(|&other| {
            cases += i32::from(self.is(other, &["CASE"])) - i32::from(self.is(other, &["END"]));
            if cases == 0 { !self.is(other, &["OR"]) } else { other != at }
        })
    }

    /// A subquery that holds the bounds is either a source of rows or a condition on them.
    fn check_condition_around(&self, open: usize) -> Result<(), String> {
        let is_source = self.clause(open).0.is_some_and(|start| self.is(start, &["FROM", "JOIN"]));
        if is_source { Ok(()) } else { self.check_condition(open) }
    }

    /// The other side of an outer join would come again with every chunk.
    fn check_outer_joins(&self, entry: usize, query: Query) -> Result<(), String> {
        let top = std::iter::successors(Some(entry), |&at| self.parents[at])
            .find(|&at| self.parents[at] == query)
            .unwrap_or(entry);
        if self.clause(top).0.is_some_and(|start| self.is(start, &["WHERE"])) {
            return Ok(());
        }
        let join = self.inside(query).rfind(|&at| at < top && self.is(at, &["JOIN", "FROM"]));
        let is_optional = join
            .is_some_and(|join| (1..=2).any(|back| self.is(join.wrapping_sub(back), &["LEFT"])));
        if is_optional || self.inside(query).any(|at| self.is(at, &["RIGHT", "FULL"])) {
            return Err("an outer join would repeat its unmatched rows in every chunk: put the bounds in WHERE".into());
        }
        Ok(())
    }

    /// In `name [(columns)] AS [[NOT] MATERIALIZED] (`, where `name` stands.
    fn cte_name(&self, open: usize) -> Option<usize> {
        let mut before = self
            .inside(self.parents[open])
            .rev()
            .filter(|&at| at < open)
            .skip_while(|&at| self.is(at, &["NOT", "MATERIALIZED"]));
        before.next().filter(|&at| self.is(at, &["AS"]))?;
        before.find(|&at| !self.is(at, &["(", ")"]))
    }

    fn check_query(&self, query: Query) -> Result<(), String> {
        let across =
            |what: &str| Err(format!("{what} would reach across chunks: do that in a later step"));
        let groups_by_key =
            self.inside(query).any(|at| self.reads(at, &["GROUP", "BY"]) && self.lists_key(at + 1));
        for at in (0..self.tokens.len()).filter(|&at| self.query_of(at) == query) {
            let token = &self.tokens[at];
            let name = token.unquoted().to_ascii_lowercase();
            if token.is_any(&["LIMIT", "UNION", "INTERSECT", "EXCEPT"])
                || (token.is("DISTINCT") && self.is(at.wrapping_sub(1), &["SELECT"]))
            {
                return across(&name.to_ascii_uppercase());
            }
            if token.is("GROUP") && !groups_by_key {
                return across("a GROUP BY without the key");
            }
            if token.is("OVER")
                && self.is(at.wrapping_sub(1), &[")"])
                && !(self.reads(at + 1, &["(", "PARTITION", "BY"]) && self.lists_key(at + 3))
            {
                return across("a window that is not partitioned by the key");
            }
            if self.aggregates.contains(&name)
                && self.is(at + 1, &["("])
                && !groups_by_key
                && self.is_aggregate_call(at, &name)
            {
                return across(&format!("the aggregate {name}()"));
            }
        }
        Ok(())
    }

    /// Whether the list after the BY at `by` has the key, by itself, as one of its terms.
    fn lists_key(&self, by: usize) -> bool {
        let ends = |at: usize| {
            at == self.tokens.len()
                || self.is(at, &[",", ")", "ROWS", "RANGE", "GROUPS"])
                || self.is(at, &CLAUSES)
        };
        let starts = |at: usize| {
            self.is(at - 1, &[",", "BY"])
                || (self.is(at - 1, &["."]) && self.is(at - 3, &[",", "BY"]))
        };
        self.clause(by)
            .1
            .into_iter()
            .any(|at| at > by && self.is_key(at) && starts(at) && ends(at + 1))
    }

    fn is_aggregate_call(&self, at: usize, name: &str) -> bool {
        let is_table = self.is(at.wrapping_sub(1), &["INTO", "."]);
        let is_scalar = matches!(name, "min" | "max")
            && self.inside(Some(at + 1)).any(|inner| self.is(inner, &[","]));
        let mut after = self.inside(self.parents[at]).filter(|&other| other > at);
        let is_window = after
            .find(|&other| !self.is(other, &["(", ")", "FILTER"]))
            .is_some_and(|other| self.is(other, &["OVER"]));
        !(is_table || is_scalar || is_window)
    }
}
