//! Standard output for the verbs that list things.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};

use jiff::tz::TimeZone;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::report::{Failure, printable};
use crate::registry::Moment;

/// It remembers the first error, so that callers can write freely and ask once.
pub(super) struct Listing {
    out: BufWriter<StdoutLock<'static>>,
    error: Option<io::Error>,
}

impl Listing {
    pub fn new() -> Self {
        Self { out: BufWriter::with_capacity(64 << 10, io::stdout().lock()), error: None }
    }

    pub fn write(
        &mut self,
        write: impl FnOnce(&mut BufWriter<StdoutLock<'static>>) -> io::Result<()>,
    ) {
        if self.error.is_none() {
            self.error = write(&mut self.out).err();
        }
    }

    pub fn line(&mut self, text: impl Display) {
        self.write(|out| writeln!(out, "{}", printable(text.to_string().trim_end_matches(' '))));
    }

    /// One value on one line.
    pub fn json(&mut self, value: &impl Serialize) {
        self.write(|out| {
            serde_json::to_writer(&mut *out, value)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(out))
        });
    }

    /// Aligned columns. Nothing is printed for no rows.
    pub fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let mut lines = vec![header.map(String::from)];
        lines.extend(rows.into_iter().map(|row| row.map(|cell| printable(&cell))));
        let widths: [usize; N] = std::array::from_fn(|column| {
            lines.iter().map(|line| line[column].width()).max().unwrap_or(0)
        });
        for line in lines.iter().filter(|_| lines.len() > 1) {
            self.line(
                line.iter()
                    .zip(widths)
                    .map(|(cell, width)| padded(cell, width + 2))
                    .collect::<String>(),
            );
        }
    }

    /// Whether there is no point in writing more.
    pub fn is_closed(&self) -> bool {
        self.error.is_some()
    }

    /// A reader that has seen enough, as `head` does, is no failure.
    pub fn finish(mut self, code: u8) -> Result<u8, Failure> {
        self.write(Write::flush);
        match self.error {
            Some(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Failure::failed(format!("cannot write the output: {error}")))
            }
            _ => Ok(code),
        }
    }
}

pub(super) fn padded(text: &str, width: usize) -> String {
    format!("{text}{}", " ".repeat(width.saturating_sub(text.width())))
}

/// On this machine's clock, to the second.
pub(super) fn local_time(moment: Moment) -> String {
    TimeZone::system().to_datetime(moment.timestamp()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

pub(super) fn or_blank(value: Option<impl Display>) -> String {
    value.map_or_default(|value| value.to_string())
}
