//! The standard library's locks, which also report to [`hold_times`] while that is on.
//!
//! Those of `parking_lot` would not do. They keep all sleeping threads in one table for the process, which in a forked child
//! points at threads that are gone, so even a new engine could crash there.
#![allow(missing_docs)]

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;
use std::time::{Duration, Instant};

use super::hold_times;

#[derive(Debug, Default)]
pub struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let guard = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        MutexGuard {
            hold: Hold { name: std::any::type_name::<T>(), taken: hold_times::is_on().then(Instant::now) },
            guard,
        }
    }
}

pub struct MutexGuard<'a, T> {
    hold: Hold,
    guard: std::sync::MutexGuard<'a, T>,
}

/// Reports the time for which a lock was held, when it is dropped.
struct Hold {
    name: &'static str,
    taken: Option<Instant>,
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

impl Drop for Hold {
    #[inline]
    fn drop(&mut self) {
        if let Some(taken) = self.taken {
            hold_times::add(self.name, taken.elapsed());
        }
    }
}

/// A lock that has been waited on is not timed.
#[derive(Debug, Default)]
pub struct Condvar(std::sync::Condvar);

impl Condvar {
    pub fn wait<'a, T>(&self, MutexGuard { mut hold, guard }: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        hold.taken = None;
        MutexGuard { hold, guard: self.0.wait(guard).unwrap_or_else(PoisonError::into_inner) }
    }

    pub fn wait_for<'a, T>(
        &self,
        MutexGuard { mut hold, guard }: MutexGuard<'a, T>,
        timeout: Duration,
    ) -> MutexGuard<'a, T> {
        hold.taken = None;
        MutexGuard { hold, guard: self.0.wait_timeout(guard, timeout).unwrap_or_else(PoisonError::into_inner).0 }
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }
}
