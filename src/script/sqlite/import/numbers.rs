//! Whether the columns that are declared as numbers get numbers.
//!
//! SQLite would store `1,250.5`, a unit or the word "Total" there as text, which sums as 1 or 0 and
//! compares greater than any number.

use super::rows::{Batch, Field, Row};

/// SQLite gives DATE and BOOLEAN numeric affinity too, and text is usual there.
const NUMBER_TYPES: [&str; 12] = [
    "BIGINT",
    "DECIMAL",
    "DOUBLE",
    "FLOAT",
    "INT",
    "INTEGER",
    "MEDIUMINT",
    "NUMBER",
    "NUMERIC",
    "REAL",
    "SMALLINT",
    "TINYINT",
];

/// How exports spell a missing value. Scripts expect these as text, and turn them into NULL.
const MISSING: [&str; 8] = ["", "\\N", "N/A", "NA", "NaN", "nil", "None", "NULL"];

const TOTALS: [&str; 10] = [
    "gesamt", "somme", "subtotal", "sum", "summe", "totaal", "total", "totale", "totals", "totaux",
];

struct Column {
    index: usize,
    name: String,
    /// Plain NUMERIC is also what SQLite's own tools declare for dates.
    takes_dates: bool,
    /// Of the rows so far.
    sum: f64,
    /// How many of them were not 0.
    terms: u64,
    last: f64,
}

pub(super) struct Numbers {
    columns: Vec<Column>,
    rows: u64,
}

impl Numbers {
    /// The types are in capitals.
    pub fn new(names: &[String], types: &[String]) -> Self {
        let is_number = |declared: &str| {
            declared
                .split(|c: char| !c.is_ascii_alphabetic())
                .any(|word| NUMBER_TYPES.contains(&word))
        };
        let numbers = (0..names.len()).filter(|&index| is_number(&types[index]));
        let columns = numbers.map(|index| Column {
            index,
            name: names[index].clone(),
            takes_dates: types[index] == "NUMERIC",
            sum: 0.0,
            terms: 0,
            last: 0.0,
        });
        Self { columns: columns.collect(), rows: 0 }
    }

    /// The row has a field for each column of the table.
    pub fn check(&mut self, batch: &Batch, row: &Row) -> Result<(), String> {
        let fields = &batch.fields[row.fields.clone()];
        let is_label = |field: &Field| batch.text(*field).is_some_and(is_label_of_totals);
        let (mut repeats_a_sum, mut repeats_a_value, mut has_other_number) = (false, false, false);
        for Column { index, name, takes_dates, sum, terms, last } in &mut self.columns {
            let value = match fields[*index] {
                Field::Integer(number) => number as f64,
                Field::Real(number) => number,
                text => parse(batch.text(text).unwrap_or_default(), *takes_dates).map_err(|text| {
                    let shown: String = text.chars().take(40).collect();
                    let fix = if self.rows == 0 {
                        "use --skip if this is a header or units, mend the row"
                    } else {
                        "mend or remove the row"
                    };
                    format!(
                        "`{shown}` in column {name} is no number: {fix}, or declare the column TEXT"
                    )
                })?,
            };
            // A total may be rounded to cents, and a long sum drifts.
            let is_sum = value != 0.0 && (value - *sum).abs() <= 0.005 + value.abs() * 1e-9;
            // Ids that count 1, 2, 3 add up too, but a total stands after its label.
            if is_sum && (value != *last + 1.0 || fields[..*index].iter().any(is_label)) {
                repeats_a_sum |= *terms > 1;
                repeats_a_value = true;
            } else {
                has_other_number |= value != 0.0;
            }
            (*sum, *terms, *last) = (*sum + value, *terms + u64::from(value != 0.0), value);
        }
        self.rows += 1;
        // The second 1 in a column of flags is a sum as well, so alone it proves little.
        let adds_up = repeats_a_sum || (repeats_a_value && !has_other_number);
        if adds_up && self.rows > 2 && fields.iter().any(is_label) {
            return Err("this row holds the totals of those above it: remove it, or import into TEXT columns".into());
        }
        Ok(())
    }
}

/// Takes what SQLite takes for a number, and a missing value or a date as 0.
fn parse(text: &[u8], takes_dates: bool) -> Result<f64, &str> {
    // The reader has let only UTF-8 through.
    let text = std::str::from_utf8(text.trim_ascii()).unwrap_or_default();
    if MISSING.iter().any(|missing| missing.eq_ignore_ascii_case(text)) {
        return Ok(0.0);
    }
    // Rust reads `inf` too.
    let number = text.parse().ok().filter(|_| text.contains(|c: char| c.is_ascii_digit()));
    number.or_else(|| (takes_dates && starts_with_date(text)).then_some(0.0)).ok_or(text)
}

fn starts_with_date(text: &str) -> bool {
    let shape = text.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
    shape.take(10).eq(*b"0000-00-00")
}

fn is_label_of_totals(text: &[u8]) -> bool {
    let is_total =
        |word: &[u8]| TOTALS.iter().any(|total| total.as_bytes().eq_ignore_ascii_case(word));
    text.split(|byte| !byte.is_ascii_alphabetic()).take(2).any(is_total)
}
