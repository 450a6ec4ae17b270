//! Whether a file's rows are what they seem. Where the shell would warn and load something else,
//! or say nothing at all, this gives the line and the cause.

use super::numbers::Numbers;
use super::rows::{Batch, Dialect, Fault, Row};
use crate::script::checkpoint::table::quote;
use crate::script::text::Import;

pub(super) const NO_HEADER: &str = "the file has no header to make the table from";

const SEPARATORS: [(u8, &str); 4] = [(b',', ","), (b';', ";"), (b'\t', "\\t"), (b'|', "|")];

/// `None` for a field that has become a number.
fn texts<'a>(batch: &'a Batch, row: &Row) -> impl Iterator<Item = Option<&'a [u8]>> + Clone {
    batch.fields[row.fields.clone()].iter().map(|field| batch.text(*field))
}

/// A separator other than the one in use, which a row that did not split is full of.
fn likely_separator(text: &[u8], dialect: Dialect) -> Option<(u8, &'static str)> {
    let count = |separator: u8| text.iter().filter(|&&byte| byte == separator).count();
    let others = SEPARATORS.iter().filter(|(byte, _)| *byte != dialect.column && count(*byte) > 0);
    others.max_by_key(|(byte, _)| count(*byte)).copied()
}

pub(super) fn create_table(
    import: &Import,
    batch: &Batch,
    header: &Row,
    dialect: Dialect,
) -> Result<String, String> {
    let mut names: Vec<&[u8]> = texts(batch, header).flatten().collect();
    // A separator may end every row. After a single name it more likely pads a title.
    if let [_, _, .., []] = names[..] {
        names.pop();
    }
    if let [only] = names[..]
        && let Some((_, separator)) = likely_separator(only, dialect)
    {
        return Err(format!(
            "the header is one column with `{separator}` in it: use `.separator {separator}` without --csv, or --skip for a title"
        ));
    }
    // An index column often has no name, and it comes first.
    if let Some(unnamed) = (0..names.len())
        .find(|&at| names[at].trim_ascii().is_empty() && (at > 0 || names.len() == 1))
    {
        return Err(format!(
            "column {} of the header has no name: name it, or use --skip for a title",
            unnamed + 1
        ));
    }
    let column = |name: &&[u8]| {
        format!(
            "{} TEXT",
            quote(&String::from_utf8_lossy(if name.is_empty() { b"?" } else { name }))
        )
    };
    let schema = import.schema.as_ref().map_or_default(|schema| quote(schema) + ".");
    Ok(format!(
        "CREATE TABLE {schema}{}(\n{})",
        quote(&import.table),
        names.iter().map(column).collect::<Vec<_>>().join(", ")
    ))
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn is_name((text, name): (Option<&[u8]>, &String)) -> bool {
    text.is_some_and(|text| text.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
}

pub(super) struct Shape {
    names: Vec<String>,
    numbers: Numbers,
    dialect: Dialect,
    /// The first blank line after a row, in a file of one column.
    blank: Option<u64>,
    /// How many fields the first row of data has, and so every other must.
    width: Option<usize>,
}

impl Shape {
    pub fn new(names: Vec<String>, types: &[String], dialect: Dialect) -> Self {
        Self { numbers: Numbers::new(&names, types), names, dialect, blank: None, width: None }
    }

    pub fn columns(&self) -> usize {
        self.names.len()
    }

    /// A skipped header must not show another separator, or the columns in another order.
    pub fn check_skipped(&self, batch: &Batch, row: &Row) -> Result<(), Fault> {
        if let (1, Some(Some(only))) = (row.fields.len(), texts(batch, row).next())
            && let Some((byte, typed)) = likely_separator(only, self.dialect)
            && only.split(|&other| other == byte).count() == self.names.len()
        {
            return Err((
                row.line,
                format!("this header is split by `{typed}`: say so with .separator, without --csv"),
            ));
        }
        let position =
            |text: Option<&[u8]>| self.names.iter().position(|name| is_name((text, name)));
        if !texts(batch, row).filter_map(position).is_sorted() {
            let names = self.names.join(", ");
            return Err((
                row.line,
                format!("this header has the table's columns in another order than {names}"),
            ));
        }
        Ok(())
    }

    /// Whether the row is data, as opposed to a blank line.
    pub fn takes(&mut self, batch: &Batch, row: &Row) -> Result<bool, Fault> {
        let (fields, columns) = (texts(batch, row), self.names.len());
        let count = row.fields.len();
        let is_blank = |text: Option<&[u8]>| text.is_some_and(|text| text.trim_ascii().is_empty());
        let refuse = |cause: String| Err((row.line, cause));
        if count == 0 || (count == 1 && columns > 1 && fields.clone().all(is_blank)) {
            if columns == 1 && self.width.is_some() {
                self.blank.get_or_insert(row.line);
            }
            return Ok(false);
        }
        if let Some(line) = self.blank {
            return Err((
                line,
                "in a file of one column a blank line may be a value: remove it, or write \"\""
                    .into(),
            ));
        }
        // Some exports end every row with a separator.
        let fits = count == columns
            || (count == columns + 1 && fields.clone().last().is_some_and(is_blank));
        if let Some(width) = self.width.filter(|&width| fits && width != count) {
            let count = counted(count, "field");
            return refuse(format!("this row has {count} and those above it have {width}"));
        }
        if !fits {
            let other = fields
                .clone()
                .next()
                .flatten()
                .filter(|_| count == 1)
                .and_then(|only| likely_separator(only, self.dialect));
            let hint = match other {
                Some((_, separator)) => {
                    format!(": if the separator is `{separator}`, say so with .separator")
                }
                None if columns == 1 || (self.width.is_none() && count.min(columns) < 3) => {
                    ": if there is a title above the header, use --skip".into()
                }
                None => String::new(),
            };
            let (count, columns) = (counted(count, "field"), counted(columns, "column"));
            return refuse(format!("this row has {count} and the table has {columns}{hint}"));
        }
        if columns > 1 && fields.clone().all(|text| text.is_some_and(<[u8]>::is_empty)) {
            let or_skip = if self.width.is_none() { ", or use --skip for a title" } else { "" };
            return refuse(format!("this row has nothing but separators: remove it{or_skip}"));
        }

        // Further down, one column's name is as likely to be a value as any other word.
        if (columns > 1 || self.width.is_none()) && fields.zip(&self.names).all(is_name) {
            return refuse(
                "this row is a header, and would be loaded as data: pass over it with --skip"
                    .into(),
            );
        }
        self.numbers.check(batch, row).map_err(|cause| (row.line, cause))?;
        self.width = Some(count);
        Ok(true)
    }
}
