//! The sqlite3 shell's dot commands that ETL scripts use, and the SQL that names a file.

use std::time::Duration;

use super::Mode;
use super::source::refuse_lone_cr;
use crate::end::Setting;
use crate::script::Error;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::script) enum Command {
    Import(Import),
    Separator {
        column: String,
        row: Option<String>,
    },
    Mode(Mode),
    Headers(bool),
    Output(Output),
    Read(String),
    Print(String),
    Timeout(Duration),
    Bail(bool),
    /// `None` for jobend itself, which is there already.
    Load(Option<(String, Option<String>)>),
    Shell(String),
    /// `ATTACH <file> <rest>`, where `file` is an expression and `rest` starts with AS.
    Attach {
        file: String,
        rest: String,
        params: Vec<String>,
    },
    /// `<vacuum> INTO <file>`.
    VacuumInto {
        vacuum: String,
        file: String,
        params: Vec<String>,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::script) struct Import {
    pub file: String,
    pub schema: Option<String>,
    pub table: String,
    /// `--csv` or `--ascii`, in place of the current mode.
    pub mode: Option<Mode>,
    pub skip: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::script) struct Output {
    /// `None` goes back to standard output.
    pub file: Option<String>,
    /// Whether this starts or ends a `.once`.
    pub once: bool,
    pub bom: bool,
}

/// Each name, with the fewest letters of it that the shell takes, and its arguments.
const COMMANDS: [(&str, usize, &str); 13] = [
    ("bail", 3, "on|off"),
    ("headers", 4, "on|off"),
    ("import", 3, "[--csv] [--ascii] [--skip N] [--schema S] FILE TABLE"),
    ("load", 4, "FILE [ENTRY]"),
    ("mode", 4, Mode::NAMES),
    ("once", 4, "[--bom] FILE"),
    ("output", 3, "[--bom] [FILE]"),
    ("print", 3, "TEXT"),
    ("read", 4, "FILE"),
    ("separator", 3, "COLUMN [ROW]"),
    ("shell", 5, "COMMAND"),
    ("system", 6, "COMMAND"),
    ("timeout", 5, "MILLISECONDS"),
];

impl Command {
    /// Reads a line that starts with a dot.
    pub fn parse(line: &str) -> Result<Self, Error> {
        refuse_lone_cr(line)?;
        // A semicolon typed out of habit is dropped, unless it is the argument.
        let line = line.trim_end();
        let is_argument = |rest: &&str| {
            rest.starts_with(".sep") && rest.ends_with([' ', '\t']) || rest.ends_with('\\')
        };
        let line = line.strip_suffix(';').filter(|rest| !is_argument(rest)).unwrap_or(line);
        let words = words(&line[1..])?;
        let (typed, args) = words.split_first().map_or(("", &[][..]), |(name, args)| (name, args));
        let known = COMMANDS
            .iter()
            .find(|(name, shortest, _)| typed.len() >= *shortest && name.starts_with(typed));
        let Some((name, _, usage)) = known else {
            let all = COMMANDS.map(|(name, ..)| name).join(" .");
            return Err(Error::refused(format!(
                "the dot command .{typed} is not supported; these are: .{all}"
            )));
        };
        let args: Vec<&str> = args.iter().map(String::as_str).collect();
        if matches!(*name, "import" | "once" | "output" | "read")
            && args.iter().any(|arg| arg.starts_with('|'))
        {
            return Err(Error::refused(format!(
                ".{name} with a pipe cannot be made safe to stop: use a file and a .shell step"
            )));
        }
        Self::from_args(name, &args)
            .ok_or_else(|| Error::refused(format!("usage: .{name} {usage}")))
    }

    fn from_args(name: &str, args: &[&str]) -> Option<Self> {
        let owned = |args: &[&str]| args.first().map(|arg| arg.to_string());
        Some(match (name, args) {
            ("bail", [switch]) => Self::Bail(Setting::parse_switch(switch).ok()?),
            ("headers", [switch]) => Self::Headers(Setting::parse_switch(switch).ok()?),
            ("import", _) => Self::Import(Import::from_args(args)?),
            ("load", [file, entry @ ..]) if entry.len() < 2 => {
                let stem = std::path::Path::new(file).file_stem()?;
                Self::Load(
                    (stem != "jobend" && stem != "libjobend")
                        .then(|| (file.to_string(), owned(entry))),
                )
            }
            ("mode", _) => Self::Mode(Mode::from_args(args)?),
            ("once" | "output", _) => Self::Output(Output::from_args(args, name == "once")?),
            ("print", _) => Self::Print(args.join(" ")),
            ("read", [file]) => Self::Read(file.to_string()),
            ("separator", [column, row @ ..]) if row.len() < 2 => {
                Self::Separator { column: column.to_string(), row: owned(row) }
            }
            ("shell" | "system", [_, ..]) => {
                let quoted = |arg: &&str| {
                    if arg.contains(' ') { format!("\"{arg}\"") } else { arg.to_string() }
                };
                Self::Shell(args.iter().map(quoted).collect::<Vec<_>>().join(" "))
            }
            ("timeout", [millis]) => {
                Self::Timeout(Duration::from_millis(millis.parse::<i32>().ok()?.max(0) as u64))
            }
            _ => return None,
        })
    }

    /// The name for people of a command that cannot be part of a transaction.
    pub fn alone(&self) -> Option<&'static str> {
        match self {
            Self::Shell(_) => Some(".shell"),
            Self::Attach { .. } => Some("ATTACH"),
            Self::VacuumInto { .. } => Some("VACUUM INTO"),
            _ => None,
        }
    }
}

/// The shell takes an option with one dash or two.
fn option(arg: &str) -> Option<&str> {
    arg.strip_prefix("--").or(arg.strip_prefix('-'))
}

impl Import {
    fn from_args(args: &[&str]) -> Option<Self> {
        let (mut import, mut names, mut args) = (Self::default(), Vec::new(), args.iter());
        while let Some(arg) = args.next() {
            match option(arg) {
                None => names.push(arg.to_string()),
                Some("csv") => import.mode = Some(Mode::Csv),
                Some("ascii") => import.mode = Some(Mode::Ascii),
                Some("skip") => import.skip = args.next()?.parse().ok()?,
                Some("schema") => import.schema = Some(args.next()?.to_string()),
                Some("v") => {}
                Some(_) => return None,
            }
        }
        [import.file, import.table] = names.try_into().ok()?;
        Some(import)
    }
}

impl Output {
    fn from_args(args: &[&str], once: bool) -> Option<Self> {
        let (options, names): (Vec<&str>, Vec<&str>) =
            args.iter().partition(|arg| option(arg).is_some());
        let file = match names[..] {
            [] | ["stdout"] if !once => None,
            [file] if !file.is_empty() => Some(file.into()),
            _ => return None,
        };
        let bom = !options.is_empty();
        options.iter().all(|arg| option(arg) == Some("bom")).then_some(Self { file, once, bom })
    }
}

type Bytes<'a> = std::iter::Peekable<std::str::Bytes<'a>>;

/// Splits as the shell does: single quotes keep their text, and elsewhere `\t` and the like work.
fn words(line: &str) -> Result<Vec<String>, Error> {
    let (mut words, mut bytes) = (Vec::new(), line.bytes().peekable());
    loop {
        while bytes.next_if(u8::is_ascii_whitespace).is_some() {}
        if bytes.peek().is_none() {
            return Ok(words);
        }
        let quote = bytes.next_if(|byte| matches!(byte, b'\'' | b'"'));
        let mut word = Vec::new();
        loop {
            match bytes.next() {
                None if quote.is_some() => return Err(Error::refused("a quote is not closed")),
                None => break,
                Some(byte) if quote.map_or(byte.is_ascii_whitespace(), |end| byte == end) => break,
                Some(b'\\') if quote != Some(b'\'') => word.push(unescape(&mut bytes)),
                Some(byte) => word.push(byte),
            }
        }
        let not_text =
            |_| Error::refused("these escapes make no UTF-8 text: single quotes keep a backslash");
        words.push(String::from_utf8(word).map_err(not_text)?);
    }
}

/// An escape stands for one byte, so `\302\246` is one character.
fn unescape(bytes: &mut Bytes<'_>) -> u8 {
    if let Some(code) = take_number(bytes, 8, 3) {
        return code;
    }
    match bytes.next() {
        Some(b'a') => 0x07,
        Some(b'b') => 0x08,
        Some(b't') => b'\t',
        Some(b'n') => b'\n',
        Some(b'v') => 0x0b,
        Some(b'f') => 0x0c,
        Some(b'r') => b'\r',
        Some(b'x') => take_number(bytes, 16, 2).unwrap_or(b'x'),
        other => other.unwrap_or(b'\\'),
    }
}

fn take_number(bytes: &mut Bytes<'_>, radix: u32, most_digits: usize) -> Option<u8> {
    let digit = || bytes.next_if_map(|byte| char::from(byte).to_digit(radix).ok_or(byte));
    let digits = std::iter::from_fn(digit).take(most_digits);
    digits.reduce(|code, digit| code * radix + digit).map(|code| code as u8)
}
