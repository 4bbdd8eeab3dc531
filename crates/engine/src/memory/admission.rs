//! The one place where loads wait: a semaphore of bytes, with priorities and reclaiming.
//!
//! Why nothing here waits for ever:
//! - A load asks for all that it needs at once, and holds no permit while it waits. One that turns out to
//!   need more gives back what it has and asks again.
//! - A permit belongs either to a running load, which finishes whatever consumers do, or to a result that
//!   is [`Parked`], which is dropped if an urgent load cannot fit beside it.
//! - Urgent loads go in order, and one that is larger than the capacity runs alone.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::runtime::{Alarm, Priority, Timer, oneshot};

/// Read-ahead that nobody has taken for this long gives way to any load.
const STALE_AFTER: Duration = Duration::from_secs(1);

/// `T` is what can be parked.
pub(crate) struct Admission<T: Send + 'static>(Arc<Shared<T>>);

struct Shared<T: Send + 'static> {
    state: Mutex<State<T>>,
    /// Changed only under the lock.
    admitted: AtomicUsize,
    /// The part of that which is parked, likewise.
    parked: AtomicUsize,
    /// Announces that a parked value has gone stale, which no other event does.
    timer: Option<Arc<Timer>>,
}

struct State<T: Send + 'static> {
    capacity: usize,
    waiters: VecDeque<Waiter<T>>,
    /// Oldest first.
    parked: BTreeMap<u64, ParkedValue<T>>,
    next_parked: u64,
    /// Set while a load waits and some parked value is going to go stale, with the time at which it rings.
    alarm: Option<(Instant, Alarm)>,
}

struct ParkedValue<T> {
    value: T,
    bytes: usize,
    stale_at: Instant,
}

struct Waiter<T: Send + 'static> {
    bytes: usize,
    priority: Arc<Priority>,
    reply: oneshot::Sender<Permit<T>>,
}

/// Takes a waiter out of the line if its load is dropped, and lets those behind it go.
struct InLine<'a, T: Send + 'static>(Option<&'a Admission<T>>);

impl<T: Send + 'static> Drop for InLine<'_, T> {
    fn drop(&mut self) {
        if let Some(admission) = self.0 {
            admission.change(|state| state.waiters.retain(|waiter| !waiter.reply.is_abandoned()));
        }
    }
}

/// Admitted bytes, given back on drop.
pub(crate) struct Permit<T: Send + 'static> {
    admission: Admission<T>,
    bytes: usize,
}

/// The claim to a parked value. Dropping it drops the value.
pub(crate) struct Parked<T: Send + 'static> {
    admission: Admission<T>,
    /// `None` once the value has been taken.
    key: Option<u64>,
}

impl<T: Send + 'static> Admission<T> {
    /// For permits that are never parked.
    pub(crate) fn new(capacity: usize) -> Self {
        Self::build(capacity, None)
    }

    pub(crate) fn with_timer(capacity: usize, timer: Arc<Timer>) -> Self {
        Self::build(capacity, Some(timer))
    }

    fn build(capacity: usize, timer: Option<Arc<Timer>>) -> Self {
        let state = State { capacity, waiters: VecDeque::new(), parked: BTreeMap::new(), next_parked: 0, alarm: None };
        Self(Arc::new(Shared {
            state: Mutex::new(state),
            admitted: AtomicUsize::new(0),
            parked: AtomicUsize::new(0),
            timer,
        }))
    }

    pub(crate) fn admitted(&self) -> usize {
        self.0.admitted.load(Relaxed)
    }

    pub(crate) fn parked(&self) -> usize {
        self.0.parked.load(Relaxed)
    }

    pub(crate) async fn acquire(&self, bytes: usize, priority: &Arc<Priority>) -> Permit<T> {
        // This is declared first, so that it is dropped after the receiver.
        let mut in_line = InLine(Some(self));
        let (reply, permit) = oneshot::channel();
        let was_urgent = priority.is_urgent();
        self.change(|state| state.waiters.push_back(Waiter { bytes, priority: Arc::clone(priority), reply }));
        if !was_urgent && !permit.is_ready() {
            priority.when_urgent(self.review_later());
        }
        let permit = permit.await.expect("the queue lives as long as `self`, and answers every waiter that it removes");
        in_line.0 = None;
        permit
    }

    /// An action that looks at the waiters again, for when one has become urgent or a parked value stale.
    fn review_later(&self) -> impl FnOnce() + Send + 'static {
        let shared = Arc::downgrade(&self.0);
        move || {
            if let Some(shared) = shared.upgrade() {
                Self(shared).change(|_| ());
            }
        }
    }

    pub(crate) fn resize(&self, capacity: usize) {
        self.change(|state| state.capacity = capacity);
    }

    /// A permit for nothing, which can grow.
    pub(crate) fn empty_permit(&self) -> Permit<T> {
        self.permit(0)
    }

    fn permit(&self, bytes: usize) -> Permit<T> {
        Permit { admission: Self(Arc::clone(&self.0)), bytes }
    }

    /// Read-ahead may fill only half, so that urgent loads seldom need to reclaim it.
    fn fits(&self, state: &State<T>, bytes: usize, urgent: bool) -> bool {
        let admitted = self.admitted();
        admitted == 0 || admitted.saturating_add(bytes) <= if urgent { state.capacity } else { state.capacity / 2 }
    }

    /// Applies a change, and then admits whoever fits. Values are dropped and tasks woken outside the lock.
    fn change<R>(&self, apply: impl FnOnce(&mut State<T>) -> R) -> R {
        let (mut granted, mut reclaimed) = (Vec::new(), Vec::new());
        let mut state = self.0.state.lock();
        let result = apply(&mut state);
        while !state.waiters.is_empty() {
            let first_urgent = state.waiters.iter().position(|waiter| waiter.priority.is_urgent());
            let (at, is_urgent) = (first_urgent.unwrap_or(0), first_urgent.is_some());
            let next = &state.waiters[at];
            let bytes = if next.reply.is_abandoned() { 0 } else { next.bytes };
            if bytes == 0 || self.fits(&state, bytes, is_urgent) {
                self.0.admitted.fetch_add(bytes, Relaxed);
                granted.extend(state.waiters.remove(at).map(|waiter| (waiter.reply, bytes)));
                continue;
            }
            let Some((&key, oldest)) = state.parked.first_key_value() else { break };
            let stale_at = oldest.stale_at;
            let is_in_the_way = is_urgent && self.parked().saturating_add(bytes) > state.capacity;
            if !is_in_the_way && Instant::now() < stale_at {
                self.review_at(&mut state, stale_at);
                break;
            }
            reclaimed.extend(self.unpark(&mut state, key));
        }
        drop(state);
        drop(reclaimed);
        for (reply, bytes) in granted {
            reply.send(self.permit(bytes));
        }
        result
    }

    /// Makes sure that the waiters are looked at again no later than `time`.
    fn review_at(&self, state: &mut State<T>, time: Instant) {
        let is_set = state.alarm.as_ref().is_some_and(|(rings_at, _)| Instant::now() < *rings_at);
        if !is_set && let Some(timer) = &self.0.timer {
            // If the timer cannot start its thread, the next change of the queue still reclaims what is stale.
            state.alarm = timer.at(time, self.review_later()).ok().map(|alarm| (time, alarm));
        }
    }

    fn unpark(&self, state: &mut State<T>, key: u64) -> Option<T> {
        let ParkedValue { value, bytes, .. } = state.parked.remove(&key)?;
        self.0.parked.fetch_sub(bytes, Relaxed);
        self.0.admitted.fetch_sub(bytes, Relaxed);
        Some(value)
    }
}

impl<T: Send + 'static> Permit<T> {
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Grows to `bytes` if that fits now, or regardless if `overdraw` is set. It never waits.
    pub(crate) fn try_grow(&mut self, bytes: usize, overdraw: bool) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        let state = self.admission.0.state.lock();
        let granted = overdraw || self.admission.admitted() == self.bytes || self.admission.fits(&state, more, true);
        if granted {
            self.admission.0.admitted.fetch_add(more, Relaxed);
            self.bytes += more;
        }
        granted
    }

    pub(crate) fn give_back(&mut self, bytes: usize) {
        debug_assert!(bytes <= self.bytes, "more is given back than was permitted");
        let bytes = bytes.min(self.bytes);
        if bytes > 0 {
            self.bytes -= bytes;
            self.admission.change(|_| self.admission.0.admitted.fetch_sub(bytes, Relaxed));
        }
    }

    /// Keeps `value`, and `bytes` of the permit for it, until it is taken or the room is needed.
    pub(crate) fn park(mut self, value: T, bytes: usize) -> Parked<T> {
        let (admission, permitted) = (Admission(Arc::clone(&self.admission.0)), std::mem::take(&mut self.bytes));
        let bytes = bytes.min(permitted);
        let key = admission.change(|state| {
            admission.0.admitted.fetch_sub(permitted - bytes, Relaxed);
            state.next_parked += 1;
            admission.0.parked.fetch_add(bytes, Relaxed);
            state
                .parked
                .insert(state.next_parked, ParkedValue { value, bytes, stale_at: Instant::now() + STALE_AFTER });
            state.next_parked
        });
        Parked { admission, key: Some(key) }
    }
}

impl<T: Send + 'static> Drop for Permit<T> {
    fn drop(&mut self) {
        self.give_back(self.bytes);
    }
}

impl<T: Send + 'static> Parked<T> {
    /// `None` if it has been reclaimed, or taken before.
    pub(crate) fn take(&mut self) -> Option<T> {
        let key = self.key.take()?;
        self.admission.change(|state| self.admission.unpark(state, key))
    }
}

impl<T: Send + 'static> Drop for Parked<T> {
    fn drop(&mut self) {
        self.take();
    }
}

#[cfg(test)]
#[cfg(not(feature = "loom"))]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    fn now<F: Future>(future: F) -> Option<F::Output> {
        future.now_or_never()
    }

    #[test]
    fn read_ahead_gets_half_until_it_is_promoted() {
        let (admission, priority) = (Admission::<()>::new(100), Priority::new(false));
        let _first = now(admission.acquire(40, &priority)).unwrap();
        let mut second = pin!(admission.acquire(40, &priority));
        assert!(now(&mut second).is_none());
        priority.promote();
        assert!(now(&mut second).is_some());
    }

    #[test]
    fn parked_values_go_only_when_they_are_in_the_way() {
        let (admission, priority) = (Admission::new(100), Priority::new(true));
        let park = |name| now(admission.acquire(30, &priority)).unwrap().park(name, 20);
        let (mut old, mut new) = (park("old"), park("new"));
        drop(now(admission.acquire(60, &priority)).unwrap());
        assert_eq!(admission.admitted(), 40);
        let _large = now(admission.acquire(70, &priority)).unwrap();
        assert_eq!((old.take(), new.take()), (None, Some("new")));
    }

    #[test]
    fn a_load_larger_than_the_capacity_runs_alone() {
        let (admission, priority) = (Admission::<()>::new(100), Priority::new(true));
        let small = now(admission.acquire(1, &priority)).unwrap();
        let mut huge = pin!(admission.acquire(150, &priority));
        assert!(now(&mut huge).is_none());
        assert!(now(admission.acquire(1, &priority)).is_none(), "later loads must not starve it");
        drop(small);
        assert!(now(&mut huge).is_some());
        assert_eq!(admission.admitted(), 0);
    }
}

#[cfg(test)]
#[cfg(feature = "loom")]
mod loom_tests {
    use futures_util::FutureExt;
    use loom::future::block_on;

    use super::*;

    fn full() -> (Arc<Admission<()>>, Arc<Priority>, Permit<()>) {
        let (admission, priority) = (Arc::new(Admission::new(10)), Priority::new(true));
        let permit = block_on(admission.acquire(10, &priority));
        (admission, priority, permit)
    }

    #[test]
    fn loom_release_against_wait() {
        loom::model(|| {
            let (admission, priority, permit) = full();
            let releaser = loom::thread::spawn(move || drop(permit));
            drop(block_on(admission.acquire(10, &priority)));
            releaser.join().unwrap();
            assert_eq!(admission.admitted(), 0);
        });
    }

    #[test]
    fn loom_a_dropped_waiter_passes_on_its_wake_up() {
        loom::model(|| {
            let (admission, priority, permit) = full();
            let releaser = loom::thread::spawn(move || drop(permit));
            drop(admission.acquire(10, &priority).now_or_never());
            drop(block_on(admission.acquire(10, &priority)));
            releaser.join().unwrap();
            assert_eq!(admission.admitted(), 0);
        });
    }

    #[test]
    fn loom_read_ahead_that_is_never_taken_does_not_block() {
        loom::model(|| {
            let (admission, priority, permit) = full();
            let parker = loom::thread::spawn(move || permit.park((), 10));
            let _permit = block_on(admission.acquire(10, &priority));
            assert_eq!(parker.join().unwrap().take(), None);
        });
    }
}
