//! Real child processes in a scratch folder, and waiting for conditions.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Pid;
pub use rustix::process::Signal;
use tempfile::{NamedTempFile, TempDir};

/// Only a broken test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// The number of trials of a seeded test: `quick`, unless `JOBEND_TEST_TRIALS` asks for a long run.
pub fn trials(quick: u64) -> u64 {
    std::env::var("JOBEND_TEST_TRIALS").map_or(quick, |count| count.parse().unwrap())
}

/// A working directory with its own `JOBEND_HOME`.
pub struct Sandbox {
    dir: TempDir,
    home: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { dir: TempDir::new().unwrap(), home: TempDir::new().unwrap() }
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Any program, run in the sandbox with none of the caller's `JOBEND_*` variables.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"JOBEND_"))
        {
            command.env_remove(name);
        }
        command.current_dir(self.dir()).env("JOBEND_HOME", self.home());
        command
    }

    #[cfg(feature = "cli")]
    pub fn jobend(&self, args: &[&str]) -> Command {
        let mut command = self.command(env!("CARGO_BIN_EXE_jobend"));
        command.args(args);
        command
    }

    /// Starts `jobend` with these arguments.
    #[cfg(feature = "cli")]
    pub fn start(&self, args: &[&str]) -> Running {
        Running::spawn(&mut self.jobend(args))
    }

    /// Runs `jobend` with these arguments to its end.
    #[cfg(feature = "cli")]
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Finished {
        self.start(args).finish()
    }
}

/// A child whose output goes to files, so that it never blocks. Dropping it kills it.
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command
            .stdin(Stdio::piped())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Writes to the child's stdin, which stays open until `finish`.
    pub fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// Does nothing to a child that has exited, whose pid may be another's by now.
    pub fn signal(&mut self, signal: Signal) {
        if !self.has_exited() {
            rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(&self.stdout).unwrap())
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy_owned(fs::read(&self.stderr).unwrap())
    }

    /// Waits until `text` has appeared on stdout or stderr.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) {
        wait_until(&format!("the child prints {text:?}"), || {
            let exited = self.has_exited();
            let output = self.stdout() + &self.stderr();
            assert!(
                output.contains(text) || !exited,
                "the child exited without {text:?}:\n{output}"
            );
            output.contains(text)
        });
    }

    /// Waits for the child to exit while its stdin is still open.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        wait_until("the child exits", || self.has_exited());
        Finished {
            status: self.child.wait().unwrap(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }

    /// Closes the child's stdin and waits for it to exit.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.child.stdin = None;
        self.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:#?}");
        self
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }

    /// Asserts the whole of stdout.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert_eq!(self.stdout, text, "{self:#?}");
        self
    }
}
