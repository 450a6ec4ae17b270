//! Makes a forked child start with no end, no timers and nobody listening.

use std::cell::Cell;
use std::sync::{MutexGuard, Once};

use super::job::State;
use super::{Job, signals, sys, watcher};

/// Our locks, held across a fork so that the child gets none from a thread that it lacks.
struct Frozen {
    listeners: signals::Frozen,
    job: Option<(&'static Job, MutexGuard<'static, State>)>,
    agenda: MutexGuard<'static, watcher::Agenda>,
}

thread_local! {
    static FROZEN: Cell<Option<Frozen>> = const { Cell::new(None) };
}

pub(super) fn prepare() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| sys::at_fork(before, in_parent, in_child));
}

extern "C" fn before() {
    let _ = FROZEN.try_with(|frozen| {
        let listeners = signals::freeze();
        let job = Job::process_if_made().map(|job| (job, job.state()));
        frozen.set(Some(Frozen { listeners, job, agenda: watcher::freeze() }));
    });
}

extern "C" fn in_parent() {
    let _ = FROZEN.try_with(Cell::take);
}

extern "C" fn in_child() {
    let Ok(Some(Frozen { listeners, job, mut agenda })) = FROZEN.try_with(Cell::take) else {
        return;
    };
    listeners.forget_parent();
    agenda.forget_parent();
    drop(agenda);
    if let Some((job, mut state)) = job {
        job.forget_parent(&mut state);
    }
}
