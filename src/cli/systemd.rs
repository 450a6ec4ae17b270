//! Speaking systemd's notify protocol: lines of `NAME=VALUE`, in datagrams to `NOTIFY_SOCKET`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::report::printable;
use crate::end::{End, Job, Mode, Reason, Subscription, duration, variable};
use crate::registry::{Ending, RUN_VARIABLE};

/// Time for the exit itself, after the deadline.
const MARGIN: Duration = Duration::from_secs(2);
/// In characters. systemd drops a datagram of over 4,096 bytes.
const LONGEST_STATUS: usize = 1000;

static SAID_READY: AtomicBool = AtomicBool::new(false);

enum News {
    Ready,
    Status(String),
    End(End),
    /// Answered once all that came before has been sent.
    Flush(Sender<()>),
}

/// A thread does the sending, so that a slow listener holds up no job.
pub(super) struct Systemd(Option<(Sender<News>, Subscription)>);

impl Systemd {
    pub fn connect(job: &Job) -> Self {
        Self(Manager::find().and_then(|manager| {
            let (sender, news) = mpsc::channel();
            std::thread::Builder::new().spawn(move || manager.relay(&news)).ok()?;
            let on_end = sender.clone();
            Some((sender, job.on_change(move |end| drop(on_end.send(News::End(end.clone()))))))
        }))
    }

    pub fn ready(&self) {
        SAID_READY.store(true, Ordering::SeqCst);
        self.send(|| News::Ready);
    }

    pub fn status(&self, text: &str) {
        self.send(|| News::Status(text.into()));
    }

    pub fn finished(&self, ending: &Ending, job: &Job) {
        // The work can be over before the watcher has told anybody of a signal.
        if let Some(end) = job.end() {
            self.send(|| News::End(end));
        }
        self.status(ending.state.as_str());
        let (done, flushed) = mpsc::channel();
        self.send(|| News::Flush(done));
        let _ = flushed.recv_timeout(Duration::from_secs(1));
    }

    fn send(&self, news: impl FnOnce() -> News) {
        if let Some((sender, _)) = &self.0 {
            let _ = sender.send(news());
        }
    }
}

/// A service that exits before it is ready has failed, even if it had nothing to do.
pub(super) fn ready_at_exit() {
    if let Some(manager) = Manager::find().filter(|_| !SAID_READY.load(Ordering::SeqCst)) {
        let _ = manager.socket.set_write_timeout(Some(MARGIN));
        manager.tell("READY=1");
    }
}

struct Manager {
    socket: UnixDatagram,
    address: SocketAddr,
}

impl Manager {
    fn find() -> Option<Self> {
        // The run that started this process speaks for the service.
        let name =
            std::env::var_os("NOTIFY_SOCKET").filter(|_| variable(RUN_VARIABLE).is_none())?;
        Some(Self { address: address(&name).ok()?, socket: UnixDatagram::unbound().ok()? })
    }

    fn tell(&self, lines: &str) {
        let _ = self.socket.send_to_addr(format!("{lines}\n").as_bytes(), &self.address);
    }

    fn show(&self, status: &str) {
        self.tell(&format!(
            "STATUS={}",
            String::from_iter(printable(status).chars().take(LONGEST_STATUS))
        ));
    }

    fn relay(&self, news: &mpsc::Receiver<News>) {
        let interval = watchdog_limit().map_or(duration::LONGEST, |limit| limit / 2);
        let mut next_ping = Instant::now() + interval;
        loop {
            if Instant::now() >= next_ping {
                self.tell("WATCHDOG=1");
                next_ping = Instant::now() + interval;
            }
            match news.recv_timeout(next_ping.saturating_duration_since(Instant::now())) {
                Ok(News::Ready) => self.tell("READY=1"),
                Ok(News::Status(text)) => self.show(&text),
                Ok(News::End(end)) => {
                    self.show(&end.error().message);
                    if is_stopping(&end) {
                        let more_time = (end.time_left() + MARGIN).as_micros();
                        self.tell(&format!("STOPPING=1\nEXTEND_TIMEOUT_USEC={more_time}"));
                    }
                }
                Ok(News::Flush(done)) => drop(done),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }
}

/// `STOPPING` cannot be taken back, and systemd then acts as if it had sent its SIGTERM. So it is
/// not for the end of a subsystem, which a persistent run outlasts, nor for a quiesce of an hour.
fn is_stopping(end: &End) -> bool {
    match end.reason {
        Reason::Signal(_) => true,
        Reason::Subsystem | Reason::System => false,
        _ => end.mode >= Mode::Controlled,
    }
}

fn address(name: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = name.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(name)
}

fn watchdog_limit() -> Option<Duration> {
    let is_ours = variable("WATCHDOG_PID").is_none_or(|pid| pid.parse() == Ok(std::process::id()));
    let micros = variable("WATCHDOG_USEC")?.parse().ok().filter(|&micros| micros > 0 && is_ours)?;
    Some(Duration::from_micros(micros))
}
