//! A program in a process group of its own, which ends when its job does.
//!
//! A controlled end sends the group SIGTERM, once, and the deadline sends it SIGKILL. A quiesce
//! sends nothing until it turns into a controlled end.
#![allow(unsafe_code)]

use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process_group, test_kill_process_group, wait,
};

use crate::end::{Job, Mode, Reason, lock, signals};

/// The group in hand. Holding the lock keeps the deadline from missing one that is being started.
static GROUP: Mutex<Option<Pid>> = Mutex::new(None);

/// Call it before the run registers, so that the program is killed before the run is recorded.
pub(super) fn prepare(job: &Job, command: &mut Command) {
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| job.before_exit(|| signal(Signal::KILL)));
    command.process_group(0);
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{getpid, set_child_subreaper, set_parent_process_death_signal};
        // Orphans come to us to be reaped, as they would if we were PID 1.
        let _ = set_child_subreaper(Some(getpid()));
        // If we are killed, the run's slot is free, and its work should not go on unseen.
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    }
}

/// The program's status, or `None` if it was told to end.
pub(super) fn run(job: &Job, command: &mut Command) -> io::Result<Option<ExitStatus>> {
    let mut undertaker = Undertaker::hire();
    let leader = {
        let mut group = lock(&GROUP);
        *group.insert(Pid::from_child(&command.spawn()?))
    };
    undertaker.tell(leader.as_raw_nonzero());
    let told = Arc::new(AtomicBool::new(false));
    let telling = told.clone();
    let subscription = job.on_change(move |end| {
        if end.mode == Mode::Immediate {
            telling.store(true, Ordering::SeqCst);
            signal(Signal::KILL);
        } else if end.mode == Mode::Controlled && !telling.swap(true, Ordering::SeqCst) {
            signal(Signal::TERM);
            signal(Signal::CONT);
        }
    });
    let status = reap_until(leader);
    if pass_terminal(leader, Toward::Us)
        && status.as_ref().is_ok_and(|status| status.signal() == Some(libc::SIGINT))
    {
        // Ctrl-C went to the program, which had the terminal.
        job.request_end(Reason::Signal(libc::SIGINT));
    }
    // A supervisor may signal the program along with us, so it can be gone before we have told it.
    let stopped = told.load(Ordering::SeqCst) || job.mode() >= Some(Mode::Controlled);
    // `sh -c` dies at once, while the program behind it is still cleaning up.
    while stopped && test_kill_process_group(leader).is_ok() {
        if !matches!(wait(WaitOptions::NOHANG), Ok(Some(_))) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    drop(subscription);
    lock(&GROUP).take();
    Ok((!stopped).then_some(status?))
}

/// A shell that kills the group if this process dies first, so that the next run has no twin.
///
/// It reads the group's number, and then a second line, for which the end of its input may come
/// instead. On a system with no shell, only the program itself dies with us.
struct Undertaker(Option<Child>);

impl Undertaker {
    const ORDERS: &str =
        r#"read group && [ "$group" != over ] && ! read over && kill -s KILL -- "-$group""#;

    fn hire() -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", Self::ORDERS]).env_clear().current_dir("/").process_group(0);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok())
    }

    fn tell(&mut self, line: impl std::fmt::Display) {
        if let Some(input) = self.0.as_mut().and_then(|shell| shell.stdin.as_mut()) {
            let _ = input.write_all(format!("{line}\n").as_bytes());
        }
    }
}

impl Drop for Undertaker {
    fn drop(&mut self) {
        self.tell("over");
        let _ = self.0.as_mut().map(Child::wait);
    }
}

fn signal(signal: Signal) {
    if let Some(group) = *lock(&GROUP) {
        let _ = kill_process_group(group, signal);
    }
}

fn reap_until(leader: Pid) -> io::Result<ExitStatus> {
    loop {
        match wait(WaitOptions::UNTRACED) {
            Ok(Some((pid, status))) if pid == leader => match status.stopping_signal() {
                None => return Ok(ExitStatus::from_raw(status.as_raw())),
                // It wants the terminal, as for a password.
                Some(libc::SIGTTIN | libc::SIGTTOU) if pass_terminal(leader, Toward::Program) => {
                    signal(Signal::CONT)
                }
                // Ctrl-Z reached it alone. We stop as well, so that the shell gets its prompt back.
                Some(libc::SIGTSTP) if pass_terminal(leader, Toward::Us) => {
                    let _ = signal_hook::low_level::raise(libc::SIGTSTP);
                    signal(Signal::CONT);
                }
                Some(_) => {}
            },
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

#[derive(Clone, Copy)]
enum Toward {
    Program,
    Us,
}

/// Moves the terminal's foreground, if the other side has it.
fn pass_terminal(leader: Pid, toward: Toward) -> bool {
    // From the background this raises SIGTTOU, unless that is blocked.
    // SAFETY: these calls take plain numbers. rustix's would panic in a PID namespace, where a
    // group outside it has the number 0.
    signals::with_all_blocked(|| unsafe {
        let (ours, its) = (libc::getpgrp(), leader.as_raw_nonzero().get());
        let (from, to) = match toward {
            Toward::Program => (ours, its),
            Toward::Us => (its, ours),
        };
        [libc::STDIN_FILENO, libc::STDERR_FILENO]
            .into_iter()
            .any(|terminal| libc::tcgetpgrp(terminal) == from && libc::tcsetpgrp(terminal, to) == 0)
    })
}
