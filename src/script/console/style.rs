//! The settings that decide how results look, and how `.import` reads.

use crate::script::Format;
use crate::script::text::{Command, Mode};

#[derive(Clone, Debug)]
pub(in crate::script) struct Style {
    pub mode: Mode,
    /// `None` until the script says.
    pub headers: Option<bool>,
    pub column_separator: String,
    pub row_separator: String,
    /// Whether a result with no rows still shows its header, which in the shell it does not.
    pub shows_empty: bool,
}

impl Default for Style {
    fn default() -> Self {
        Self {
            mode: Mode::List,
            headers: None,
            column_separator: "|".into(),
            row_separator: "\n".into(),
            shows_empty: false,
        }
    }
}

impl From<Format> for Style {
    fn from(format: Format) -> Self {
        let mode = match format {
            Format::Table => Mode::Table,
            Format::Csv => Mode::Csv,
            Format::Json => Mode::Json,
        };
        Self {
            mode,
            headers: Some(true),
            column_separator: ",".into(),
            shows_empty: true,
            ..Self::default()
        }
    }
}

impl Style {
    /// Says whether the command was one of the style's.
    pub fn apply(&mut self, command: &Command) -> bool {
        match command {
            Command::Mode(mode) => self.set_mode(mode),
            Command::Headers(on) => self.headers = Some(*on),
            Command::Separator { column, row } => {
                self.column_separator.clone_from(column);
                row.iter().for_each(|row| self.row_separator.clone_from(row));
            }
            _ => return false,
        }
        true
    }

    pub fn set_mode(&mut self, mode: &Mode) {
        let (column, row) = match mode {
            Mode::List => ("|", "\n"),
            Mode::Tabs => ("\t", &*self.row_separator),
            Mode::Csv => (",", "\r\n"),
            Mode::Ascii => ("\x1f", "\x1e"),
            Mode::Quote => (",", "\n"),
            Mode::Line | Mode::Column => (&*self.column_separator, "\n"),
            _ => (&*self.column_separator, &*self.row_separator),
        };
        (self.column_separator, self.row_separator) = (column.into(), row.into());
        if *mode == Mode::Column {
            self.headers.get_or_insert(true);
        }
        self.mode = mode.clone();
    }
}
