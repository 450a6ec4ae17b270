//! A script file, which is read twice: once to plan and once to run.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use crate::script::checkpoint::Stamp;
use crate::script::{Error, Place};

/// Up to this size a script is kept in memory, and may be edited while it runs.
const KEPT_BYTES: u64 = 4 << 20;

/// SQLite's own limit on a statement.
pub(in crate::script) const LONGEST_LINE: u64 = 1_000_000_000;

#[derive(Clone)]
pub(in crate::script) struct Source {
    pub name: Arc<str>,
    pub stamp: Option<Stamp>,
    contents: Contents,
}

#[derive(Clone)]
enum Contents {
    Kept(Arc<[u8]>),
    OnDisk(Arc<File>, Stamp),
}

impl Source {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let is_stdin = path == Path::new("-");
        let name: Arc<str> = if is_stdin { "stdin".into() } else { path.to_string_lossy().into() };
        let opened = if is_stdin {
            spool(io::stdin().lock()).map(|all| (all, None))
        } else {
            open_file(path)
        };
        let (contents, stamp) =
            opened.map_err(|cause| Error::refused(format!("cannot read {name}: {cause}")))?;
        Ok(Self { name, stamp, contents })
    }

    pub fn lines(&self) -> Lines {
        let reader: Box<dyn BufRead> = match self.contents.clone() {
            Contents::Kept(bytes) => Box::new(io::Cursor::new(bytes)),
            Contents::OnDisk(file, stamp) => {
                Box::new(BufReader::with_capacity(1 << 18, Unchanged { file, stamp, offset: 0 }))
            }
        };
        Lines { reader, place: Place { file: self.name.clone(), line: 0 }, line: String::new() }
    }
}

fn open_file(path: &Path) -> io::Result<(Contents, Option<Stamp>)> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    let stamp = Stamp::of(&metadata);
    if metadata.is_file() && metadata.len() > KEPT_BYTES {
        return Ok((Contents::OnDisk(file.into(), stamp.clone()), Some(stamp)));
    }
    Ok((spool(file)?, metadata.is_file().then_some(stamp)))
}

fn spool(mut stream: impl Read) -> io::Result<Contents> {
    let mut start = Vec::new();
    // A NUL is refused later, and a stream of them may have no end.
    if stream.by_ref().take(KEPT_BYTES).read_to_end(&mut start)? < KEPT_BYTES as usize
        || start.contains(&0)
    {
        return Ok(Contents::Kept(start.into()));
    }
    let mut file = tempfile::tempfile()?;
    io::copy(&mut start.chain(stream), &mut file)?;
    let stamp = Stamp::of(&file.metadata()?);
    Ok(Contents::OnDisk(file.into(), stamp))
}

/// Fails rather than hand out bytes that are not the ones that were planned.
struct Unchanged {
    file: Arc<File>,
    stamp: Stamp,
    offset: u64,
}

impl Read for Unchanged {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.offset == self.stamp.size {
            return Ok(0);
        }
        let length = self.file.read_at(buffer, self.offset)?;
        if Stamp::of(&self.file.metadata()?) != self.stamp {
            return Err(io::Error::other("it changed while it was being read"));
        }
        self.offset += length as u64;
        Ok(length)
    }
}

/// The lines of a source, without a byte order mark or line ends.
pub(in crate::script) struct Lines {
    reader: Box<dyn BufRead>,
    /// Of the current line.
    pub place: Place,
    pub line: String,
}

impl Lines {
    /// Moves to the next line, or gives false at the end.
    pub fn advance(&mut self) -> Result<bool, Error> {
        self.line.clear();
        self.place.line += 1;
        let refuse = |cause: &str| Err(Error::refused(cause).at(&self.place));
        match self.reader.by_ref().take(LONGEST_LINE).read_line(&mut self.line) {
            Ok(0) => return Ok(false),
            Ok(_) if memchr::memchr(0, self.line.as_bytes()).is_some() => {
                return refuse("this is not UTF-8 text, or holds a NUL: save the script as UTF-8");
            }
            Ok(length) if length as u64 == LONGEST_LINE => {
                return refuse("the line is longer than 1 GB");
            }
            Ok(_) => {}
            Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                return refuse("this is not UTF-8 text: save the script as UTF-8");
            }
            Err(cause) => return refuse(&format!("cannot read the script: {cause}")),
        }
        self.line.truncate(self.line.trim_end_matches(['\n', '\r']).len());
        // Not on the first line alone: files get joined with `cat`.
        if self.line.starts_with('\u{feff}') {
            self.line.remove(0);
        }
        Ok(true)
    }
}

/// For a comment or a dot command, which would swallow the lines after such a line end. Anywhere
/// else a CR is a space or part of a string.
pub(super) fn refuse_lone_cr(rest_of_line: &str) -> Result<(), Error> {
    let message = "a line ends in a lone CR: save the script with LF or CRLF line ends";
    if rest_of_line.contains('\r') { Err(Error::refused(message)) } else { Ok(()) }
}
