//! The argument of `.mode`.

/// The sqlite3 shell's output modes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::script) enum Mode {
    #[default]
    List,
    Tabs,
    Csv,
    Ascii,
    Quote,
    Insert(String),
    Line,
    Json,
    Column,
    Table,
    Box,
    Markdown,
}

impl Mode {
    pub const NAMES: &str =
        "list|tabs|csv|ascii|quote|insert [TABLE]|line|json|column|table|box|markdown";

    pub fn from_args(args: &[&str]) -> Option<Self> {
        Some(match args {
            ["list"] => Self::List,
            ["tab" | "tabs"] => Self::Tabs,
            ["csv"] => Self::Csv,
            ["ascii"] => Self::Ascii,
            ["quote"] => Self::Quote,
            ["insert"] => Self::Insert("table".into()),
            ["insert", table] => Self::Insert(table.to_string()),
            ["line" | "lines"] => Self::Line,
            ["json"] => Self::Json,
            ["col" | "column" | "columns"] => Self::Column,
            ["table"] => Self::Table,
            ["box"] => Self::Box,
            ["markdown"] => Self::Markdown,
            _ => return None,
        })
    }
}
