//! The locks and atomics of every Ringscan crate.
//!
//! The `loom` feature swaps them for loom's, so that loom checks the code that ships. Locks do not
//! poison: a panic fails one query, and must not take the engine with it.

pub mod hold_times;
#[cfg(not(feature = "loom"))]
mod timed;

#[cfg(not(feature = "loom"))]
pub use {
    std::sync::atomic,
    timed::{Condvar, Mutex, MutexGuard},
};

#[cfg(feature = "loom")]
pub use {
    loom::sync::{MutexGuard, atomic},
    model::{Condvar, Mutex},
};

/// loom's locks behind the same signatures.
#[cfg(feature = "loom")]
#[allow(missing_docs)]
mod model {
    use std::sync::PoisonError;
    use std::time::Duration;

    use loom::sync::MutexGuard;

    #[derive(Debug, Default)]
    pub struct Mutex<T>(loom::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub fn lock(&self) -> MutexGuard<'_, T> {
            self.0.lock().unwrap_or_else(PoisonError::into_inner)
        }
    }

    /// Only threads that keep time wait on a condition variable, and loom has no clock. Every wait is
    /// modelled as a spurious wake-up.
    #[derive(Debug, Default)]
    pub struct Condvar;

    impl Condvar {
        pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
            loom::thread::yield_now();
            guard
        }

        pub fn wait_for<'a, T>(&self, guard: MutexGuard<'a, T>, _: Duration) -> MutexGuard<'a, T> {
            self.wait(guard)
        }

        pub fn notify_one(&self) {}
    }
}
