//! A script's text as a stream of items, so that a dump of any size reads in constant memory.

mod command;
mod directive;
mod mode;
mod reader;
mod source;

pub(super) use command::{Command, Import, Output};
pub(super) use directive::{Chunk, Directive};
pub(super) use mode::Mode;
pub(super) use reader::{Files, Reader};
pub(super) use source::{LONGEST_LINE, Lines, Source};

use super::{Error, Place};

pub(super) type Items = Box<dyn Iterator<Item = Result<Item, Error>>>;
/// Cuts a file into statements, directives and dot commands, by the rules of one engine.
pub(super) type Split = fn(&Source) -> Result<Items, Error>;

#[derive(Clone, Debug)]
pub(super) struct Item {
    pub place: Place,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    Statement(Statement),
    Directive(Directive),
    /// With its text as typed.
    Command(Command, String),
}

#[derive(Clone, Debug)]
pub(super) struct Statement {
    /// From its first token to its last, without the semicolon.
    pub sql: String,
    pub class: Class,
    /// The parameters that it cannot do without.
    pub params: Vec<String>,
    /// Whether another statement starts on its last line, which a `.once` then covers too.
    pub shares_line: bool,
}

/// What the plan must know of a statement.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// It reads, or changes a setting.
    Query,
    /// It may write.
    Write,
    /// It cannot run in a transaction, or does nothing there. The text names it for people.
    Alone(String),
    Begin {
        takes_lock: bool,
    },
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
}

/// The words of `sql`, roughly: enough to tell that a name is not in it.
pub(super) fn mentions(sql: &str, name: &str) -> bool {
    let (sql, name) = (sql.to_lowercase(), name.to_lowercase());
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    // A quote in the name would be doubled in the text.
    name.contains(['"', '\'', '`'])
        || sql.match_indices(&name).any(|(at, _)| {
            !sql[..at].ends_with(is_word) && !sql[at + name.len()..].starts_with(is_word)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lines that start well, so that the noise gets past the first word.
    #[test]
    fn no_line_makes_the_parsers_of_directives_and_dot_commands_panic() {
        let starts =
            "-- jobend: chunk ~-- jobend: ~--~/*~#~.~.import ~.once ~.sep ~.mode ~.load ~.timeout ";
        let pieces = " ~ ~\t~\r~\u{a0}~é~İ~.~t~t.a~'~\"~`~[~]~\\~\\x~7~377~99999999999999999999~-~--csv~--skip~every~step~on~end~jobend~:~;~|~*/";
        let [starts, pieces] = [starts, pieces].map(|all| Vec::from_iter(all.split('~')));
        let trials =
            std::env::var("JOBEND_TEST_TRIALS").map_or(100, |count| count.parse().unwrap());
        let mut accepted = [0; 2];
        for seed in 0..trials * 200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut line = starts[random.usize(..starts.len())].to_owned();
            line.extend((0..random.u8(..8)).map(|_| pieces[random.usize(..pieces.len())]));
            if line.starts_with('.') {
                accepted[0] += u64::from(Command::parse(&line).is_ok());
            } else {
                accepted[1] += u64::from(matches!(Directive::parse(&line), Ok(Some(_))));
            }
        }
        assert!(accepted.iter().all(|&count| count > 0));
    }
}
