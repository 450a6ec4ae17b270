//! The nesting of a statement's parentheses, queries and clauses, by the index of each token.

use std::ops::Range;

use crate::script::sqlite::lexer::{Token, tokens};

const CLAUSES: [&str; 13] = [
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
    "UNION",
];

/// A query, named by its opening parenthesis; `None` is the statement itself.
pub(super) type Query = Option<usize>;

pub(super) struct Outline<'a> {
    pub tokens: Vec<Token<'a>>,
    /// For each token, the innermost parenthesis around it; `None` at the top.
    pub parents: Vec<Option<usize>>,
}

impl<'a> Outline<'a> {
    pub fn new(sql: &'a str) -> Self {
        let tokens: Vec<Token<'a>> = tokens(sql).collect();
        let mut open = Vec::new();
        let parents = tokens.iter().enumerate().map(|(at, token)| {
            open.truncate(token.depth);
            let parent = open.last().copied();
            open.extend(token.is("(").then_some(at));
            parent
        });
        Self { parents: parents.collect(), tokens }
    }

    pub fn all(&self) -> Range<usize> {
        0..self.tokens.len()
    }

    pub fn is(&self, at: usize, words: &[&str]) -> bool {
        self.tokens.get(at).is_some_and(|token| token.is_any(words))
    }

    pub fn follows(&self, at: usize, words: &[&str]) -> bool {
        self.is(at.wrapping_sub(1), words)
    }

    pub fn reads(&self, at: usize, words: &[&str]) -> bool {
        words.iter().enumerate().all(|(offset, word)| self.is(at + offset, &[word]))
    }

    /// Where the name that ends at `at` starts, with its qualifiers.
    pub fn start_of_name(&self, mut at: usize) -> usize {
        while at >= 2 && self.follows(at, &["."]) {
            at -= 2;
        }
        at
    }

    /// Where the name that starts at `at` ends.
    pub fn end_of_name(&self, mut at: usize) -> usize {
        while self.is(at + 1, &["."]) {
            at += 2;
        }
        at
    }

    pub fn query_of(&self, at: usize) -> Query {
        std::iter::successors(self.parents[at], |&open| self.parents[open])
            .find(|open| self.is(open + 1, &["SELECT", "WITH"]))
    }

    /// The tokens right inside a parenthesis.
    pub fn inside(&self, open: Option<usize>) -> impl DoubleEndedIterator<Item = usize> + Clone {
        self.all().filter(move |&at| self.parents[at] == open)
    }

    /// The keyword of the clause in which `at` stands, and that clause's tokens at its level.
    pub fn clause(&self, at: usize) -> (Option<usize>, Vec<usize>) {
        let level = self.inside(self.parents[at]);
        // The FROM of `IS DISTINCT FROM` starts nothing.
        let is_keyword = |at: &usize| self.is(*at, &CLAUSES) && !self.follows(*at, &["DISTINCT"]);
        let start = level.clone().rfind(|other| *other < at && is_keyword(other));
        (
            start,
            level
                .filter(|other| Some(*other) > start)
                .take_while(|other| !is_keyword(other))
                .collect(),
        )
    }

    pub fn is_in_clause(&self, at: usize, keywords: &[&str]) -> bool {
        self.clause(at).0.is_some_and(|start| self.is(start, keywords))
    }

    /// The terms of the list that starts at `at`.
    pub fn terms(&self, at: usize) -> Vec<Vec<usize>> {
        let clause = if at < self.tokens.len() { self.clause(at).1 } else { Vec::new() };
        let list: Vec<usize> = clause
            .into_iter()
            .filter(|&other| other >= at)
            .take_while(|&other| !self.is(other, &["ROWS", "RANGE", "GROUPS"]))
            .collect();
        list.split(|&other| self.is(other, &[","])).map(<[usize]>::to_vec).collect()
    }

    /// The terms of a query's SELECT.
    pub fn selected(&self, query: Query) -> Vec<Vec<usize>> {
        self.inside(query)
            .find(|&at| self.is(at, &["SELECT"]))
            .map_or_default(|select| self.terms(select + 1))
    }

    /// The column that a term is, with or without an alias; `None` for any other expression.
    pub fn column_of(&self, term: &[usize]) -> Option<usize> {
        let end = self.end_of_name(*term.first()?);
        let last = *term.last()?;
        (last == end || (last == end + 2 && self.is(end + 1, &["AS"]))).then_some(end)
    }

    /// In `name [(columns)] AS [[NOT] MATERIALIZED] (`, where `name` stands.
    pub fn cte_name(&self, open: usize) -> Option<usize> {
        let level = self.inside(self.parents[open]).rev().filter(|&at| at < open);
        let mut before = level.skip_while(|&at| self.is(at, &["NOT", "MATERIALIZED"]));
        before.next().filter(|&at| self.is(at, &["AS"]))?;
        before.find(|&at| !self.is(at, &["(", ")"]))
    }

    /// Where `name` stands as a source of rows.
    pub fn sources_named(&self, name: &str) -> Vec<usize> {
        let is_source = |at: usize| {
            let start = self.start_of_name(at);
            self.follows(start, &["IN"])
                || (self.follows(start, &["FROM", "JOIN", ","])
                    && self.is_in_clause(start, &["FROM", "JOIN", "ON"]))
        };
        self.all()
            .filter(|&at| self.tokens[at].names(name) && !self.is(at + 1, &["."]) && is_source(at))
            .collect()
    }
}
