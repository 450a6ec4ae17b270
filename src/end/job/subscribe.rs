//! Telling those who have asked that a job's end has changed.

use std::sync::{Arc, MutexGuard};

use super::{Job, State, WeakJob};
use crate::end::End;

pub(super) type Subscriber = Arc<dyn Fn(&End) + Send + Sync>;

impl Job {
    /// Calls `subscriber` when an end is requested and each time it tightens, until the
    /// subscription is dropped. If one is pending already, it is called at once.
    ///
    /// It runs on the thread that made the change, which may be the one that keeps deadlines, so
    /// it must not block.
    pub fn on_change(&self, subscriber: impl Fn(&End) + Send + Sync + 'static) -> Subscription {
        let subscriber: Subscriber = Arc::new(subscriber);
        let mut state = self.state();
        state.next_subscriber += 1;
        let id = state.next_subscriber;
        state.subscribers.insert(id, subscriber.clone());
        let pending = self.end_in(&mut state);
        drop(state);
        if let Some(end) = pending {
            subscriber(&end);
        }
        Subscription { job: self.downgrade(), id }
    }

    pub(super) fn announce(&self, mut state: MutexGuard<'_, State>) {
        let (true, Some(end)) = (std::mem::take(&mut state.unannounced), state.end.clone()) else {
            return;
        };
        let subscribers: Vec<Subscriber> = state.subscribers.values().cloned().collect();
        drop(state);
        self.0.changed.notify_all();
        subscribers.iter().for_each(|subscriber| subscriber(&end));
    }
}

/// Keeps a subscriber of [`Job::on_change`] subscribed.
#[must_use = "dropping it unsubscribes"]
pub struct Subscription {
    job: WeakJob,
    id: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(job) = self.job.upgrade() {
            // The subscriber may own subscriptions, so it is dropped after the lock.
            let _subscriber = job.state().subscribers.remove(&self.id);
        }
    }
}
