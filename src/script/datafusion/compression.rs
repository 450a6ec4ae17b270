//! Takes a file's compression from its name. DataFusion would write plain text to `out.csv.gz`.

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::Value;

const ENDINGS: [&str; 4] = ["gz", "bz2", "xz", "zst"];
const TEXT_FORMATS: [&str; 3] = ["csv", "json", "ndjson"];

pub(super) fn infer(statement: &mut Statement) {
    match statement {
        Statement::CopyTo(copy) => {
            let Some((stem, ending)) = split(&copy.target) else { return };
            let format = stem.rsplit_once('.').map(|(_, format)| format.to_owned());
            copy.stored_as = copy.stored_as.take().or(format);
            add(&mut copy.options, copy.stored_as.as_deref().unwrap_or_default(), ending);
        }
        Statement::CreateExternalTable(table) => {
            let endings: Vec<_> = table.locations.iter().map(|it| Some(split(it)?.1)).collect();
            if let Some(&Some(first)) = endings.first()
                && endings.iter().all(|ending| *ending == Some(first))
            {
                add(&mut table.options, &table.file_type, first);
            }
        }
        Statement::Explain(explain) => infer(&mut explain.statement),
        _ => {}
    }
}

fn split(path: &str) -> Option<(&str, &str)> {
    path.rsplit_once('.').filter(|(_, ending)| is_among(ending, &ENDINGS))
}

fn add(options: &mut Vec<(String, Value)>, format: &str, ending: &str) {
    let is_given = options.iter().any(|(key, _)| key.to_lowercase().ends_with("compression"));
    if !is_given && is_among(format, &TEXT_FORMATS) {
        options.push(("format.compression".into(), Value::SingleQuotedString(ending.into())));
    }
}

fn is_among(word: &str, words: &[&str]) -> bool {
    words.iter().any(|it| it.eq_ignore_ascii_case(word))
}
