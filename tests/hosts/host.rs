//! One way to talk to every host.
//!
//! A host reads a statement or a dot command per line, and carries on after an error as the sqlite3
//! shell does. The programs in `drivers/` give the libraries that manner, and these commands:
//!
//! | command | does |
//! |---|---|
//! | `.print TEXT`, `.load PATH` | as in the shell |
//! | `.atomically SQL` | runs statements, split at `;`, in the driver's own kind of transaction |
//! | `.cached SQL`, `.fresh SQL` | repeats a statement until it fails, and prints how often it did not |
//! | `.cursor SQL`, `.next` | opens a cursor and reads its first row; reads another |
//! | `.each SQL` | runs a statement for each of that cursor's rows |
//! | `.hook NAME`, `.calls` | sets a hook of the host's own; prints whether it has been called since last asked |
//! | `.threads SQL` | runs a statement on four more connections, a thread each |
//! | `.fork`, `.close` | prints how a forked child takes SIGTERM; closes the connection |

use std::io::{BufRead, BufReader, Write, pipe};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use rusqlite::Connection;
use rustix::process::{Pid, Signal, kill_process};

use crate::support::extension::EXTENSION;
use crate::support::process::{Sandbox, wait_until};

const END_OF_REPLY: &str = "<end of reply>";

/// Counts for ever. Its table is `n`, and its column `i`.
pub const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";

pub const IDIOM: &str = "CASE WHEN IsJobEnd()='1' THEN \
    RAISE_ERROR('38E00', 'Controlled Shutdown Request was Received') ELSE 'OK' END='OK'";

const SCHEMA: &str = "
    CREATE TABLE old (x); INSERT INTO old VALUES (1), (2), (3);
    CREATE TABLE new (x);
    CREATE TABLE audit (x);
    CREATE TABLE numbers (i INTEGER PRIMARY KEY);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 3000)
    INSERT INTO numbers SELECT i FROM n;";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Shell,
    Python,
    Apsw,
    /// better-sqlite3.
    Node,
    /// Node's own `node:sqlite`.
    NodeSqlite,
    /// rusqlite, with `jobend::sqlite::register`.
    Linked,
    /// rusqlite, with the extension.
    Loaded,
}

#[derive(Clone, Debug)]
pub struct Program {
    pub kind: Kind,
    /// `None` is this binary.
    path: Option<PathBuf>,
}

/// The hosts under test: `JOBEND_TEST_HOSTS` has a `kind=program` on each line.
pub fn programs() -> Vec<Program> {
    let list = std::env::var("JOBEND_TEST_HOSTS").unwrap_or("linked\nloaded".into());
    let program = |line: &str| {
        let (name, path) =
            line.split_once('=').map_or((line, None), |(name, path)| (name, Some(path)));
        let kinds = [
            Kind::Shell,
            Kind::Python,
            Kind::Apsw,
            Kind::Node,
            Kind::NodeSqlite,
            Kind::Linked,
            Kind::Loaded,
        ];
        let kind = kinds.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(name));
        Program { kind: kind.expect("a kind of host"), path: path.map(Into::into) }
    };
    list.lines().map(program).collect()
}

/// Runs `test` for each host but those of some kinds, to which it does not apply.
pub fn for_hosts_but(kinds: &[Kind], test: impl Fn(&Program)) {
    for program in programs().iter().filter(|program| !kinds.contains(&program.kind)) {
        println!("host: {program:?}");
        test(program);
    }
}

pub fn for_hosts(test: impl Fn(&Program)) {
    for_hosts_but(&[], test);
}

/// A folder with `test.db`, which has the tables of `SCHEMA`.
pub fn database() -> Sandbox {
    let sandbox = Sandbox::new();
    open(&sandbox).execute_batch(SCHEMA).unwrap();
    sandbox
}

pub fn open(sandbox: &Sandbox) -> Connection {
    let db = Connection::open(sandbox.path("test.db")).unwrap();
    db.execute_batch("PRAGMA synchronous = OFF").unwrap();
    db
}

impl Program {
    /// The host on `test.db`, with jobend loaded and a busy timeout of a minute.
    pub fn command(&self, sandbox: &Sandbox) -> Command {
        let driver = |name| format!("{}/tests/hosts/drivers/{name}", env!("CARGO_MANIFEST_DIR"));
        let mut command =
            sandbox.command(self.path.clone().unwrap_or(std::env::current_exe().unwrap()));
        if self.kind != Kind::Linked {
            command.env("EXTENSION", &*EXTENSION);
        }
        match self.kind {
            Kind::Shell => {
                let load = format!(".load {}", EXTENSION.display());
                command.args([
                    "-batch",
                    "-init",
                    "/dev/null",
                    "-cmd",
                    ".timeout 60000",
                    "-cmd",
                    &load,
                    "test.db",
                ])
            }
            Kind::Python => command.args(["-u", &driver("python.py"), "sqlite3"]),
            Kind::Apsw => command.args(["-u", &driver("python.py"), "apsw"]),
            Kind::Node => command.args([&driver("node.js"), "better-sqlite3"]),
            Kind::NodeSqlite => command.args([&driver("node.js"), "node:sqlite"]),
            Kind::Linked | Kind::Loaded => {
                command.args(["--exact", "serve", "--ignored", "--nocapture"])
            }
        };
        command.env("DATABASE", "test.db");
        command
    }

    /// A host that has loaded jobend and done nothing else.
    pub fn start(&self, sandbox: Sandbox) -> Host {
        let command = self.command(&sandbox);
        Host::spawn(self.kind, command, sandbox)
    }

    /// A host that listens, on a database with the usual tables.
    pub fn listening(&self) -> Host {
        self.listening_in(database())
    }

    pub fn listening_in(&self, sandbox: Sandbox) -> Host {
        let mut host = self.start(sandbox);
        host.run("PRAGMA synchronous = OFF;").succeeds();
        host.run("SELECT job_listen(60);").gives("1");
        host
    }
}

pub struct Host {
    pub kind: Kind,
    pub sandbox: Sandbox,
    /// What jobend has written to stderr.
    pub notices: Vec<String>,
    child: Child,
    lines: Receiver<String>,
}

#[derive(Debug, Default)]
pub struct Reply {
    pub rows: Vec<String>,
    pub errors: Vec<String>,
}

impl Host {
    pub fn spawn(kind: Kind, mut command: Command, sandbox: Sandbox) -> Self {
        let (output, input) = pipe().unwrap();
        command.stdin(Stdio::piped()).stdout(input.try_clone().unwrap()).stderr(input);
        let (child, (sender, lines)) = (command.spawn().unwrap(), channel());
        let mut output = BufReader::new(output).lines().map_while(Result::ok);
        std::thread::spawn(move || output.try_for_each(|line| sender.send(line)));
        let mut host = Self { kind, sandbox, notices: vec![], child, lines };
        host.run("").succeeds();
        host
    }

    /// Sends commands without waiting for their replies.
    pub fn send(&mut self, commands: &str) {
        let commands = commands.split('\n').map(|line| format!("{line}\n.print {END_OF_REPLY}\n"));
        let text: String = commands.collect();
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        let mut reply = Reply::default();
        loop {
            let Ok(line) = self.lines.recv_timeout(Duration::from_secs(120)) else {
                panic!("the host died or hangs, after {reply:?}");
            };
            match line {
                _ if line.ends_with(END_OF_REPLY) => return reply,
                _ if line.starts_with("jobend: ") => self.notices.push(line),
                _ if line.contains("rror") || line.contains("failed") => reply.errors.push(line),
                _ => reply.rows.push(line),
            }
        }
    }

    #[track_caller]
    pub fn run(&mut self, command: &str) -> Reply {
        self.send(command);
        self.reply()
    }

    /// Runs commands, one on a line, that must all succeed.
    #[track_caller]
    pub fn run_all(&mut self, commands: &str) {
        for command in commands.lines() {
            self.run(command.trim()).succeeds();
        }
    }

    pub fn terminate(&self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
    }

    /// Sends SIGTERM to an idle host, and waits until it knows.
    #[track_caller]
    pub fn end(&mut self) {
        self.terminate();
        wait_until("the job is ending", || self.run("SELECT is_job_ending();").rows == ["1"]);
    }

    /// Starts a command that takes long, and waits until it is well under way.
    pub fn begin(&mut self, command: &str) {
        let before = self.processor_time();
        self.send(command);
        wait_until("the host is busy", || self.processor_time() >= before + 3);
    }

    /// Sends SIGTERM in the middle of a command that takes long.
    #[track_caller]
    pub fn terminate_during(&mut self, command: &str) -> Reply {
        self.begin(command);
        self.terminate();
        self.reply()
    }

    /// In hundredths of a second. Where there is no `/proc`, the wall clock stands in.
    fn processor_time(&self) -> u64 {
        let Ok(stat) = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())) else {
            return std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64 / 10;
        };
        let fields = stat.rsplit_once(')').unwrap().1.split_whitespace();
        fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    }

    /// Lifts the guard and saves a row, which must work after every stop.
    #[track_caller]
    pub fn cleans_up(&mut self) {
        self.run("SELECT job_cleanup();").gives("1");
        self.run("INSERT INTO audit VALUES (job_end_reason());").succeeds();
    }

    /// Waits for the host to exit by itself.
    pub fn exit(&mut self) -> ExitStatus {
        wait_until("the host exits", || self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap()
    }

    /// Ends the host's input, and opens what it leaves behind.
    #[track_caller]
    pub fn finish(&mut self) -> Stored {
        self.child.stdin = None;
        let status = self.child.wait().unwrap();
        assert!(status.code().is_some(), "{status}");
        let db = open(&self.sandbox);
        assert_eq!(
            db.query_row("PRAGMA integrity_check", [], |row| row.get(0)),
            Ok("ok".to_owned())
        );
        Stored(db)
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Reply {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert!(self.errors.is_empty(), "{self:?}");
        self
    }

    #[track_caller]
    pub fn gives(self, row: &str) {
        assert_eq!(self.succeeds().rows, [row]);
    }

    #[track_caller]
    pub fn fails_with(self, text: &str) -> Self {
        assert!(self.errors.first().is_some_and(|error| error.contains(text)), "{self:?}");
        self
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        self.fails_with("")
    }

    #[track_caller]
    pub fn was_interrupted(self) -> Self {
        self.fails_with("interrupted")
    }
}

/// The database once the host has gone.
pub struct Stored(pub Connection);

impl Stored {
    #[track_caller]
    pub fn number(&self, sql: &str) -> i64 {
        self.0.query_row(sql, [], |row| row.get(0)).unwrap()
    }

    #[track_caller]
    pub fn has(self, table: &str, rows: i64) -> Self {
        assert_eq!(self.number(&format!("SELECT count(*) FROM {table}")), rows, "rows of {table}");
        self
    }
}
