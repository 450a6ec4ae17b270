//! The guards of the process's open connections.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use super::{Guard, PERIOD, lock_wait};
use crate::end::{Job, Subscription, lock};
use crate::functions::Session;
use crate::sqlite::raw::{self, Db, Handle};

/// By the connection's address.
static ATTACHED: Mutex<BTreeMap<usize, Weak<Guard>>> = Mutex::new(BTreeMap::new());

pub(in crate::sqlite) fn guards() -> Vec<Arc<Guard>> {
    lock(&ATTACHED).values().filter_map(Weak::upgrade).collect()
}

#[derive(Clone, Copy)]
pub(in crate::sqlite) struct Host {
    pub has_progress_handler: bool,
    /// Whether the program cannot translate "interrupted", so that stderr must say why.
    pub is_foreign: bool,
}

/// Owned by the connection's SQL functions, whose destructors are the only sure news of a close.
struct Attachment {
    guard: Arc<Guard>,
    _subscription: Subscription,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.guard.handle.close();
        let (mut attached, address) = (lock(&ATTACHED), self.guard.handle.address());
        if attached.get(&address).is_some_and(|guard| guard.as_ptr() == Arc::as_ptr(&self.guard)) {
            attached.remove(&address);
        }
    }
}

pub(in crate::sqlite) fn install(
    db: Db<'_>,
    job: &Job,
    host: Host,
) -> rusqlite::Result<Arc<Session>> {
    let earlier = lock(&ATTACHED).get(&db.address()).and_then(Weak::upgrade);
    if let Some(guard) = earlier.filter(|guard| guard.job == *job) {
        return Ok(guard.session.clone());
    }
    let session = Arc::new(Session::new(job));
    let handle = Handle::new(db, host.has_progress_handler);
    let guard = Guard::new(db, handle, session.clone(), host.is_foreign);
    let subscriber = Arc::downgrade(&guard);
    let subscription = job.on_change(move |_| {
        if let Some(guard) = subscriber.upgrade() {
            guard.end_changed();
        }
    });
    let attachment = Attachment { guard: guard.clone(), _subscription: subscription };
    raw::create_functions(db, &guard, Box::new(attachment))?;
    // At once: any earlier guard went with its functions, and the hooks still point to it.
    db.set_progress(&*guard, PERIOD);
    db.set_trace(&*guard, false);
    db.set_commit_hook(&*guard);
    raw::create_tables(db, &session)?;
    raw::wrap_sleep(lock_wait::nap);
    guard.claim_thread();
    lock(&ATTACHED).insert(db.address(), Arc::downgrade(&guard));
    Ok(session)
}
