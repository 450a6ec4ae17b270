//! Where results go and how they look: `--format`, `.mode`, `.headers`, `.separator`, `.output`.

mod escape;
mod grid;
mod render;
mod staged;
mod style;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

pub(crate) use escape::defuse;
use render::Renderer;
use staged::Staged;
pub(super) use style::Style;

use super::checkpoint::{Files, Record, cannot_resume};
use super::text::{Command, Mode, Output};
use super::{Error, Options};

/// One value of a result, as the engine prints it.
#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    /// Digits, or `true` or `false`: what JSON and SQL take without quotes.
    Number(&'a [u8]),
    Text(&'a [u8]),
    Blob(&'a [u8]),
}

/// Takes one statement's result. A statement that has no columns calls neither method.
pub(super) trait Sink {
    fn columns(&mut self, names: Vec<String>) -> Result<(), Error>;
    fn row(&mut self, cells: &[Cell<'_>]) -> Result<(), Error>;
}

/// Takes results that nobody wants.
pub(super) struct Discard;

impl Sink for Discard {
    fn columns(&mut self, _: Vec<String>) -> Result<(), Error> {
        Ok(())
    }

    fn row(&mut self, _: &[Cell<'_>]) -> Result<(), Error> {
        Ok(())
    }
}

enum Target {
    Stdout,
    /// Something that cannot be replaced, such as `/dev/null` or a pipe.
    Stream(BufWriter<File>),
    Staged(Staged),
    /// Opened by a step that an earlier run finished.
    Earlier(PathBuf),
}

pub(super) struct Console<'a> {
    options: &'a Options,
    /// The shell's settings, which files always get.
    pub style: Style,
    /// That of `--format`, which standard output gets until the script chooses for itself.
    format: Option<Style>,
    stdout: BufWriter<io::Stdout>,
    target: Target,
    /// Outputs that the step in hand has finished.
    finished: BTreeMap<PathBuf, Staged>,
    /// Whether it has sent rows to standard output.
    has_printed: bool,
}

pub(super) fn cannot_write(cause: io::Error) -> Error {
    Error::failed(format!("cannot write the results: {cause}"))
}

impl<'a> Console<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            style: Style::default(),
            format: Some(options.format.into()),
            stdout: BufWriter::with_capacity(1 << 16, io::stdout()),
            target: Target::Stdout,
            finished: BTreeMap::new(),
            has_printed: false,
        }
    }

    /// Applies `.mode`, `.headers` or `.separator`.
    pub fn set(&mut self, command: &Command) {
        // `.mode` and `.separator` are often there for `.import` alone, but the shell applies them
        // to both, and scripts count on that.
        if self.style.apply(command) {
            self.format = None;
        }
    }

    /// Runs `produce`, and prints the result that it gives.
    pub fn show<T>(
        &mut self,
        produce: impl FnOnce(&mut dyn Sink) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let to_stdout = matches!(self.target, Target::Stdout);
        let style = self.format.as_ref().filter(|_| to_stdout).unwrap_or(&self.style);
        let is_terminal = || to_stdout && io::stdout().is_terminal();
        let mut renderer =
            Renderer::new(style, writer(&mut self.target, &mut self.stdout), &is_terminal);
        let produced = produce(&mut renderer)?;
        self.has_printed |= to_stdout && renderer.rows > 0;
        renderer.finish().map_err(cannot_write)?;
        Ok(produced)
    }

    pub fn print(&mut self, text: &str) -> Result<(), Error> {
        let out = writer(&mut self.target, &mut self.stdout);
        writeln!(out, "{text}").and_then(|()| out.flush()).map_err(cannot_write)
    }

    pub fn redirect(&mut self, output: &Output) -> Result<(), Error> {
        self.close();
        let Some(file) = &output.file else { return Ok(()) };
        let path = self.resolve(file);
        self.target = if is_stream(&path) {
            let stream = File::options().append(true).open(&path);
            Target::Stream(BufWriter::new(stream.map_err(|cause| staged::cannot(&path, cause))?))
        } else {
            self.finished.remove(&path);
            Target::Staged(Staged::create(path)?)
        };
        let bom = if output.bom { "\u{feff}" } else { "" };
        writer(&mut self.target, &mut self.stdout).write_all(bom.as_bytes()).map_err(cannot_write)
    }

    /// Follows a `.output` in a step that an earlier run finished.
    pub fn recall(&mut self, output: &Output) {
        self.target =
            output.file.as_ref().map_or(Target::Stdout, |file| Target::Earlier(self.resolve(file)));
    }

    /// Publishes what an earlier run committed and did not live to publish, and takes up the file
    /// that it had open.
    pub fn resume(&mut self, records: &[Record]) -> Result<(), Error> {
        for (target, stamp) in records.iter().flat_map(|record| &record.files.publish) {
            Staged::mend(Path::new(target), stamp)?;
        }
        if let Target::Earlier(path) = &self.target {
            self.target = match records.last().and_then(|last| last.files.open_length) {
                Some(length) => {
                    Target::Staged(Staged::reopen(path.clone(), length).map_err(|_| {
                        cannot_resume(format!(
                            "the part of {} that was written already is gone",
                            path.display()
                        ))
                    })?)
                }
                None => Target::Stream(BufWriter::new(
                    File::options().append(true).open(path).map_err(cannot_write)?,
                )),
            };
        }
        Ok(())
    }

    /// An empty file for another writer to fill, which is published at `path` with the step.
    pub fn stage(&mut self, path: &str) -> Result<PathBuf, Error> {
        let target = self.resolve(path);
        let staged = Staged::create(target.clone())?;
        Ok(self.finished.entry(target).or_insert(staged).path().into())
    }

    /// Where to read a file that the script itself may have written.
    pub fn locate(&mut self, file: &str) -> Result<PathBuf, Error> {
        let path = self.resolve(file);
        match self.finished.get_mut(&path) {
            Some(staged) => staged.flush().map(|()| staged.path().into()).map_err(cannot_write),
            None if self.options.sandbox.is_some() && path.exists() => Ok(path),
            None => Ok(file.into()),
        }
    }

    pub fn close(&mut self) {
        if let Target::Staged(staged) = std::mem::replace(&mut self.target, Target::Stdout) {
            self.finished.insert(staged.target().into(), staged);
        }
    }

    /// Makes the step's files ready, and notes them in its record.
    pub fn prepare(&mut self, files: &mut Files, durably: bool) -> Result<(), Error> {
        files.printed = std::mem::take(&mut self.has_printed);
        if let Target::Staged(open) = &mut self.target {
            files.open_length = Some(open.mark(durably)?);
        }
        for (target, staged) in &mut self.finished {
            files.publish.insert(target.to_string_lossy().into(), staged.seal()?);
        }
        Ok(())
    }

    /// The step has committed.
    pub fn publish(&mut self) -> Result<(), Error> {
        if let Target::Staged(open) = &mut self.target {
            open.committed = true;
        }
        let mut finished = std::mem::take(&mut self.finished);
        // If one cannot be renamed, the rest wait with it for the resume.
        finished.values_mut().for_each(Staged::keep);
        finished.into_values().try_for_each(Staged::publish)
    }

    /// The run is over with steps left. A file that finished steps have added to stays for a resume.
    pub fn suspend(&mut self, resumable: bool) {
        self.close();
        let _ = self.stdout.flush();
        for mut staged in std::mem::take(&mut self.finished).into_values() {
            if resumable && staged.committed {
                staged.keep();
            }
        }
    }

    fn resolve(&self, file: &str) -> PathBuf {
        let path = match file {
            "stdout" | "stderr" => Path::new("/dev").join(file),
            "off" => "/dev/null".into(),
            _ => self.options.redirect(file),
        };
        // Through a link, so that the link stays and what it points at is replaced.
        if is_stream(&path) {
            path
        } else {
            path.canonicalize().or_else(|_| std::path::absolute(&path)).unwrap_or(path)
        }
    }
}

fn is_stream(path: &Path) -> bool {
    ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|stream| path.starts_with(stream))
        || path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

fn writer<'a>(target: &'a mut Target, stdout: &'a mut dyn Write) -> &'a mut dyn Write {
    match target {
        Target::Stdout | Target::Earlier(_) => stdout,
        Target::Stream(stream) => stream,
        Target::Staged(staged) => staged,
    }
}
