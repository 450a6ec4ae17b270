//! The comments that speak to jobend: `-- jobend: step NAME`, `chunk …` and `on end`.

use super::source::refuse_lone_cr;
use crate::script::Error;

const USAGE: &str =
    "use `-- jobend: step NAME`, `-- jobend: chunk TABLE.COLUMN [every N]` or `-- jobend: on end`";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::script) enum Directive {
    Step(String),
    Chunk(Chunk),
    OnEnd,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::script) struct Chunk {
    pub schema: Option<String>,
    pub table: String,
    pub column: String,
    /// Rows to a chunk; `None` sizes chunks by time.
    pub every: Option<u64>,
}

impl Directive {
    /// Reads a comment, given whole with its `--`, `#` or `/*`. An ordinary comment gives `None`.
    ///
    /// One that was plainly meant as a directive and is not one is an error: taken for a comment,
    /// it would quietly change what commits together, or run the `on end` SQL on success.
    pub fn parse(comment: &str) -> Result<Option<Self>, Error> {
        if !comment.starts_with("/*") {
            refuse_lone_cr(comment)?;
        }
        let is_line = comment.starts_with("--");
        let text = comment.trim_start_matches(|c: char| "-/*#".contains(c) || c.is_whitespace());
        let (tag, rest) =
            text.split_at(text.find(|c: char| c == ':' || c.is_whitespace()).unwrap_or(text.len()));
        let (tag, rest) = (tag.to_lowercase(), rest.trim_start());
        let (has_colon, rest) = rest.strip_prefix(':').map_or((false, rest), |rest| (true, rest));
        let parsed = Self::from_words(rest.trim_end_matches("*/").trim().trim_end_matches(';'));
        let mistyped =
            || Error::refused(format!("`{}` is not a directive: {USAGE}", first_line(comment)));
        match parsed {
            Some(directive) if tag == "jobend" && has_colon && is_line => Ok(Some(directive)),
            Some(_) if is_near(&tag, "jobend") => Err(mistyped()),
            None if tag == "jobend" && has_colon => Err(mistyped()),
            _ => Ok(None),
        }
    }

    fn from_words(text: &str) -> Option<Self> {
        let (verb, rest) = text.split_once(char::is_whitespace)?;
        let rest = rest.trim();
        match verb.to_lowercase().as_str() {
            "step" => Some(Self::Step(rest.into())),
            "on" if rest.eq_ignore_ascii_case("end") => Some(Self::OnEnd),
            "chunk" => Chunk::parse(rest).map(Self::Chunk),
            _ => None,
        }
    }
}

fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().chars().take(80).collect()
}

/// Whether one slip of the finger, or none, turns `word` into `right`.
fn is_near(word: &str, right: &str) -> bool {
    let (word, right) = (word.as_bytes(), right.as_bytes());
    let same = word.iter().zip(right).take_while(|(a, b)| a == b).count();
    let (word, right) = (&word[same..], &right[same..]);
    let swapped =
        matches!((word, right), ([a, b, x @ ..], [c, d, y @ ..]) if a == d && b == c && x == y);
    swapped
        || word.get(1..) == right.get(1..)
        || word.get(1..) == Some(right)
        || right.get(1..) == Some(word)
}

impl Chunk {
    fn parse(text: &str) -> Option<Self> {
        let (mut names, mut rest) = (Vec::new(), text);
        loop {
            let (name, tail) = take_name(rest)?;
            names.push(name);
            match tail.strip_prefix('.') {
                Some(tail) => rest = tail,
                None => break rest = tail,
            }
        }
        let every = match rest.split_whitespace().collect::<Vec<_>>()[..] {
            [] => None,
            [every, count] if every.eq_ignore_ascii_case("every") => {
                Some(count.replace('_', "").parse::<i64>().ok().filter(|&count| count > 0)? as u64)
            }
            _ => return None,
        };
        let (column, table, schema) = (names.pop()?, names.pop()?, names.pop());
        names.is_empty().then_some(Self { schema, table, column, every })
    }
}

fn take_name(text: &str) -> Option<(String, &str)> {
    let (name, rest) = match text.chars().next()? {
        quote @ ('"' | '`') => text[1..].split_once(quote)?,
        '[' => text[1..].split_once(']')?,
        _ => {
            text.split_at(text.find(|c: char| c == '.' || c.is_whitespace()).unwrap_or(text.len()))
        }
    };
    (!name.is_empty()).then(|| (name.into(), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directives_are_read_in_any_case_and_spacing() {
        for text in [
            "-- jobend: on end",
            "--JOBEND:On  End",
            "--\tJobEnd : on end; ",
            "--\u{a0}jobend: on end",
        ] {
            assert_eq!(Directive::parse(text).unwrap(), Some(Directive::OnEnd), "{text}");
        }
        let chunk = Chunk {
            schema: Some("aux".into()),
            table: "my table".into(),
            column: "id".into(),
            every: Some(10_000),
        };
        assert_eq!(
            Directive::parse("-- jobend: CHUNK aux.\"my table\".id EVERY 10_000").unwrap(),
            Some(Directive::Chunk(chunk))
        );
    }

    #[test]
    fn slips_are_refused_and_prose_is_not() {
        for text in [
            "-- jobend: stpe load",
            "-- jobend: step",
            "-- jobend on end",
            "-- jobned: step load",
            "-- job_end: on end",
            "-- joben: step load",
            "/* jobend: on end */",
            "# jobend: on end",
            "-- jobend: onend",
            "-- jobend: chunk rowid",
            "-- jobend: chunk t.id every 0",
            "-- jobend: chunk t.id every 1,000",
        ] {
            assert!(Directive::parse(text).is_err(), "{text}");
        }
        for text in ["-- jobend run nightly.sql", "-- job: step one", "-- step load", "--", "/* */"]
        {
            assert_eq!(Directive::parse(text).unwrap(), None, "{text}");
        }
    }
}
