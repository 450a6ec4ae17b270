//! The end state, through the Rust API.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use jobend::{Job, Mode, Reason, Request, SqlState};

const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn jobs_are_independent_and_clones_are_not() {
    let (job, other) = (Job::new(), Job::new());
    assert!(job.clone().request_end(Mode::Controlled));
    assert_eq!(job.check().unwrap_err().state, SqlState::JOB_ENDED);
    assert!(!other.is_ending());
}

#[test]
fn a_repeat_changes_nothing() {
    let job = Job::new();
    job.request_end(Reason::Operator);
    let first = job.end();
    assert!(!job.request_end(Reason::Program));
    assert!(!job.request_end(Mode::Quiesce));
    assert_eq!(job.end(), first);
}

#[test]
fn a_quiesce_turns_controlled_and_then_immediate() {
    let job = Job::new();
    let (send, modes) = mpsc::channel();
    let _subscription = job.on_change(move |end| send.send(end.mode).unwrap());
    job.request_end(Request { delay: Some(Duration::from_secs(2)), ..Mode::Quiesce.into() });
    for mode in [Mode::Quiesce, Mode::Controlled, Mode::Immediate] {
        assert_eq!(modes.recv_timeout(PATIENCE), Ok(mode));
    }
}

#[test]
fn the_time_limit_wakes_a_waiting_thread() {
    let job = Job::new();
    assert_eq!(job.wait_timeout(Duration::from_millis(1)), None);
    job.set_time_limit(Some(Duration::from_millis(5)));
    assert_eq!(job.wait().reason, Reason::TimeLimit);
}

#[test]
fn a_future_is_woken_and_sits_out_a_quiesce() {
    struct Sender(mpsc::Sender<()>);
    impl Wake for Sender {
        fn wake(self: Arc<Self>) {
            self.0.send(()).unwrap();
        }
    }
    let (send, wakes) = mpsc::channel();
    let waker = Waker::from(Arc::new(Sender(send)));
    let job = Job::new();
    let mut stopped = job.stopped();
    let mut is_ready = || Pin::new(&mut stopped).poll(&mut Context::from_waker(&waker)).is_ready();

    job.request_end(Request { delay: Some(PATIENCE * 10), ..Mode::Quiesce.into() });
    assert!(!is_ready());
    wakes.try_iter().for_each(drop);
    job.request_end(Mode::Controlled);
    assert_eq!(wakes.try_recv(), Ok(()));
    assert!(is_ready());
}

#[test]
fn a_reset_starts_afresh_except_after_a_signal() {
    let job = Job::new();
    job.request_end(Mode::Immediate);
    assert!(job.reset());
    assert_eq!(job.end(), None);

    job.request_end(Reason::Signal(15));
    assert!(!job.reset());
    assert!(job.is_ending());
}

#[test]
fn bad_settings_name_the_cause_and_change_nothing() {
    let job = Job::new();
    for (key, value, cause) in [
        ("grace", "soon", "'soon' is not a duration"),
        ("signals", "TERM,KILL", "'KILL' is not a signal"),
        ("signal_mode", "gentle", "'gentle' is not a mode"),
        ("guard", "maybe", "'maybe' is neither on nor off"),
    ] {
        let before = job.config(key);
        assert!(job.set_config(key, value).unwrap_err().message.contains(cause));
        assert_eq!(job.config(key), before);
    }
    job.set_config("signals", "term, SIGUSR1,2").unwrap();
    assert_eq!(job.config("signals").unwrap(), "SIGTERM,SIGUSR1,SIGINT");
}
