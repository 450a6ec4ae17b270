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
    /// Of the rows so far.
    sum: f64,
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
        let columns = numbers.map(|index| Column { index, name: names[index].clone(), sum: 0.0 });
        Self { columns: columns.collect(), rows: 0 }
    }

    /// The row has a field for each column of the table.
    pub fn check(&mut self, batch: &Batch, row: &Row) -> Result<(), String> {
        let fields = &batch.fields[row.fields.clone()];
        let mut repeats_a_sum = false;
        for Column { index, name, sum } in &mut self.columns {
            let value = match fields[*index] {
                Field::Integer(number) => number as f64,
                Field::Real(number) => number,
                text => parse(batch.text(text).unwrap_or_default()).map_err(|text| {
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
            repeats_a_sum |= value != 0.0 && (value - *sum).abs() <= 0.005 + value.abs() * 1e-9;
            *sum += value;
        }
        self.rows += 1;
        let mut texts = fields.iter().filter_map(|field| batch.text(*field));
        if repeats_a_sum && self.rows > 2 && texts.any(is_label_of_totals) {
            return Err("this row holds the totals of those above it: remove it, or import into TEXT columns".into());
        }
        Ok(())
    }
}

/// Takes what SQLite takes for a number, and a missing value as 0.
fn parse(text: &[u8]) -> Result<f64, &str> {
    // The reader has let only UTF-8 through.
    let text = std::str::from_utf8(text.trim_ascii()).unwrap_or_default();
    if MISSING.iter().any(|missing| missing.eq_ignore_ascii_case(text)) {
        return Ok(0.0);
    }
    // Rust reads `inf` too.
    text.parse().ok().filter(|_| text.contains(|c: char| c.is_ascii_digit())).ok_or(text)
}

fn is_label_of_totals(text: &[u8]) -> bool {
    let is_total =
        |word: &[u8]| TOTALS.iter().any(|total| total.as_bytes().eq_ignore_ascii_case(word));
    text.split(|byte| !byte.is_ascii_alphabetic()).take(2).any(is_total)
}
