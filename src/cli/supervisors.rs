//! Speaking with systemd, and keeping Slurm's deadline.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use sd_notify::NotifyState;

use super::report::{Failure, printable};
use crate::end::{End, Job, Reason, Request, Subscription, duration, watcher};
use crate::registry::{Ending, Moment, inherited};

/// Time for the exit itself, after the deadline.
const MARGIN: Duration = Duration::from_secs(2);

enum News {
    Ready,
    Status(String),
    End(End),
    /// Answered once all that came before has been sent.
    Flush(Sender<()>),
}

/// The notify protocol. A thread does the sending, so that a slow listener holds up no job.
pub(super) struct Systemd(Option<(Sender<News>, Subscription)>);

impl Systemd {
    pub fn connect(job: &Job) -> Self {
        Self(std::env::var_os("NOTIFY_SOCKET").and_then(|_| {
            let (sender, news) = mpsc::channel();
            std::thread::Builder::new().spawn(move || relay(&news)).ok()?;
            let on_end = sender.clone();
            Some((sender, job.on_change(move |end| drop(on_end.send(News::End(end.clone()))))))
        }))
    }

    pub fn ready(&self) {
        self.send(|| News::Ready);
    }

    pub fn status(&self, text: &str) {
        self.send(|| News::Status(printable(text)));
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

fn relay(news: &mpsc::Receiver<News>) {
    let notify = |states: &[NotifyState<'_>]| drop(sd_notify::notify(states));
    let interval = sd_notify::watchdog_enabled().map_or(duration::LONGEST, |limit| limit / 2);
    let mut next_ping = Instant::now() + interval;
    loop {
        if Instant::now() >= next_ping {
            notify(&[NotifyState::Watchdog]);
            next_ping = Instant::now() + interval;
        }
        match news.recv_timeout(next_ping.saturating_duration_since(Instant::now())) {
            Ok(News::Ready) => notify(&[NotifyState::Ready]),
            Ok(News::Status(text)) => notify(&[NotifyState::Status(&text)]),
            Ok(News::End(end)) => {
                notify(&[NotifyState::Status(&printable(&end.error().message))]);
                // A persistent run outlasts its subsystem's end, and STOPPING cannot be taken back.
                if !matches!(end.reason, Reason::Subsystem | Reason::System) {
                    let more_time =
                        format!("EXTEND_TIMEOUT_USEC={}", (end.time_left() + MARGIN).as_micros());
                    notify(&[NotifyState::Stopping, NotifyState::Custom(&more_time)]);
                }
            }
            Ok(News::Flush(done)) => drop(done),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// Requests a controlled end whose deadline is the end of the Slurm allocation.
pub(super) fn keep_slurm_deadline(job: &'static Job) -> Result<(), Failure> {
    let Some(end_time) = inherited::count("SLURM_JOB_END_TIME")?.filter(|&time| time > 0) else {
        return Ok(());
    };
    let left =
        Moment(0).plus(Duration::from_secs(end_time)).since(Moment::now()).min(duration::LONGEST);
    let grace = job.config("grace").and_then(|text| duration::parse(&text)).unwrap_or_default();
    let delay = grace.min(left / 2);
    let note = Some("the Slurm allocation is about to end".into());
    let request = Request {
        delay: Some(delay.max(Duration::from_secs(1))),
        note,
        ..Reason::TimeLimit.into()
    };
    watcher::at(Instant::now() + (left - delay), move || {
        job.request_end(request);
    })
    .detach();
    Ok(())
}
