//! A load's priority, which rises when somebody starts to wait for the load.
//!
//! A load starts as read-ahead or as urgent, and never falls back. Whatever it is waiting for at the moment of its
//! promotion has to rise with it: its reads, its place in an admission queue, and the loads that it has joined.

use std::sync::Arc;

use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::{AtomicBool, Ordering::Relaxed};

type Action = Box<dyn FnOnce() + Send>;

pub(crate) struct Priority {
    /// Set only while `on_promotion` is locked, so that no action is added after the list has been run.
    is_urgent: AtomicBool,
    on_promotion: Mutex<Vec<Action>>,
}

impl Priority {
    pub(crate) fn new(is_urgent: bool) -> Arc<Self> {
        Arc::new(Self { is_urgent: AtomicBool::new(is_urgent), on_promotion: Mutex::default() })
    }

    pub(crate) fn urgent() -> Arc<Self> {
        Self::new(true)
    }

    pub(crate) fn read_ahead() -> Arc<Self> {
        Self::new(false)
    }

    pub(crate) fn is_urgent(&self) -> bool {
        self.is_urgent.load(Relaxed)
    }

    /// Makes the load urgent, and with it all that it waits for.
    pub(crate) fn promote(&self) {
        let actions = {
            let mut actions = self.on_promotion.lock();
            self.is_urgent.store(true, Relaxed);
            std::mem::take(&mut *actions)
        };
        for action in actions {
            action();
        }
    }

    /// Runs `action` when the load becomes urgent, or now if it is urgent already.
    pub(crate) fn when_urgent(&self, action: impl FnOnce() + Send + 'static) {
        let mut actions = self.on_promotion.lock();
        if self.is_urgent() {
            drop(actions);
            action();
        } else {
            actions.push(Box::new(action));
        }
    }

    /// Makes `other` at least as urgent as this load, now and later.
    pub(crate) fn wait_for(&self, other: &Arc<Self>) {
        let other = Arc::downgrade(other);
        self.when_urgent(move || {
            if let Some(other) = other.upgrade() {
                other.promote();
            }
        });
    }
}

#[cfg(test)]
#[cfg(feature = "loom")]
mod loom_tests {
    use super::*;

    #[test]
    fn loom_a_promotion_reaches_a_load_that_is_joined_at_the_same_time() {
        loom::model(|| {
            let (first, second, third) = (Priority::read_ahead(), Priority::read_ahead(), Priority::read_ahead());
            let promoted = Arc::clone(&first);
            let promoter = loom::thread::spawn(move || promoted.promote());
            first.wait_for(&second);
            second.wait_for(&third);
            promoter.join().unwrap();
            assert!(second.is_urgent() && third.is_urgent());
        });
    }
}
