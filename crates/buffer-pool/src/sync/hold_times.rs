//! How long each kind of lock is held, for the benchmark. While this is off, a lock pays one load for it.
#![cfg_attr(feature = "loom", allow(dead_code))]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

static IS_ON: AtomicBool = AtomicBool::new(false);
static TOTALS: Mutex<Vec<(&str, Duration)>> = Mutex::new(Vec::new());

/// Starts timing every lock in the process.
pub fn start() {
    IS_ON.store(true, Relaxed);
}

/// Stops, and returns the totals by the type that each lock guards. They include the cost of timing.
pub fn stop() -> Vec<(&'static str, Duration)> {
    IS_ON.store(false, Relaxed);
    std::mem::take(&mut TOTALS.lock().unwrap_or_else(PoisonError::into_inner))
}

#[inline]
pub(super) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

#[cold]
pub(super) fn add(guarded: &'static str, held: Duration) {
    let mut totals = TOTALS.lock().unwrap_or_else(PoisonError::into_inner);
    match totals.iter_mut().find(|(known, _)| *known == guarded) {
        Some((_, total)) => *total += held,
        None => totals.push((guarded, held)),
    }
}
