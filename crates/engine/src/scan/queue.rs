//! One scan's order, slots and read-ahead under a lock, and the consumers that sleep on them.
//!
//! The queue knows no file, thread or clock: a [`Loader`] stands for those, so tests and loom can drive this very code.
//! Every change ends in [`Queue::settle`], which starts the loads and picks the consumers to wake. Chunks are got, and
//! wakers called, only after the lock has been released.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use ringscan_buffer_pool::sync::atomic::{AtomicBool, Ordering::Relaxed};
use ringscan_buffer_pool::sync::{Mutex, MutexGuard};

use super::order::Order;
use super::read_ahead::ReadAhead;
use super::slots::{Demand, Finished, SlotId, Slots, Supply, Taken, Work};
use crate::{Error, Result};

/// How a queue's morsels are loaded. All but [`collect`](Self::collect) are called under the queue's lock, and must
/// not wait or call back.
pub(super) trait Loader: Sized {
    type Morsel: Work;
    /// A running load, which stops when it is dropped.
    type Load;
    /// What a load leaves in its slot.
    type Loaded;
    /// What a consumer gets.
    type Output;

    fn is_cached(&self, morsel: &Self::Morsel) -> bool;

    /// Starts a load, which ends by calling [`Queue::finish_load`]. It holds the queue weakly, so that dropping the
    /// queue cancels it.
    fn start(&self, queue: Weak<Queue<Self>>, slot: SlotId, morsel: &Self::Morsel, is_wanted: bool) -> Self::Load;

    fn want(&self, load: &Self::Load);

    /// Gets a morsel from what its load left, or else from the cache. `None` if it is gone, and has to be loaded again.
    fn collect(&self, morsel: Self::Morsel, loaded: Option<Self::Loaded>) -> Option<Self::Output>;

    /// The most that this queue may read ahead beside the others.
    fn share_bytes(&self) -> u64;

    /// What the devices take in flight.
    fn device_bytes(&self) -> u64;
}

pub(super) struct Queue<L: Loader> {
    pub(super) loader: L,
    is_ordered: bool,
    /// Lets a consumer in the middle of a morsel see a failure without the lock.
    has_failed: AtomicBool,
    state: Mutex<State<L>>,
}

struct State<L: Loader> {
    phase: Phase<L>,
    consumers: usize,
    /// The consumers that are asleep, by number, oldest first.
    waiting: VecDeque<(usize, Waker)>,
    /// Dropped when the scan ends.
    attachments: Vec<Box<dyn Send>>,
}

enum Phase<L: Loader> {
    Planning,
    Running(Box<Running<L>>),
    Ended(Result<()>),
}

struct Running<L: Loader> {
    order: Order<L::Morsel>,
    slots: Slots<L::Morsel, L::Load, L::Loaded>,
    read_ahead: ReadAhead,
    /// Cached and loaded morsels are taken in turn, so that the disk works while the cache is consumed.
    is_turn_of_cached: bool,
}

impl<L: Loader> Queue<L> {
    /// A queue with one consumer, which waits until [`run`](Self::run) gives it the morsels.
    pub(super) fn new(loader: L, is_ordered: bool) -> Arc<Self> {
        let state = State { phase: Phase::Planning, consumers: 1, waiting: VecDeque::new(), attachments: Vec::new() };
        Arc::new(Self { loader, is_ordered, has_failed: AtomicBool::new(false), state: Mutex::new(state) })
    }

    pub(super) fn consumers(&self) -> usize {
        self.state.lock().consumers
    }

    pub(super) fn set_consumers(&self, consumers: usize) {
        self.state.lock().consumers = consumers;
    }

    /// Keeps something, such as a task or an alarm, until the scan ends.
    pub(super) fn attach(&self, attachment: impl Send + 'static) {
        let mut state = self.state.lock();
        if !matches!(state.phase, Phase::Ended(_)) {
            state.attachments.push(Box::new(attachment));
        }
    }

    pub(super) fn run(self: &Arc<Self>, order: Order<L::Morsel>, read_ahead: ReadAhead) {
        let mut state = self.state.lock();
        if matches!(state.phase, Phase::Planning) {
            let slots = Slots::new(self.is_ordered);
            state.phase = Phase::Running(Box::new(Running { order, slots, read_ahead, is_turn_of_cached: false }));
            // The order may have cached morsels for every consumer, and no load's end would announce those.
            let woken = std::mem::take(&mut state.waiting);
            self.settle(state);
            wake(woken);
        }
    }

    /// The next morsel for a consumer, or `None` at the end of the scan.
    pub(super) fn poll_next(
        self: &Arc<Self>,
        consumer: usize,
        context: &Context<'_>,
    ) -> Poll<Option<Result<L::Output>>> {
        loop {
            let Taken { slot, morsel, loaded } = match self.poll_take(consumer, context) {
                Poll::Ready(Ok(Some(taken))) => taken,
                Poll::Ready(Ok(None)) => return Poll::Ready(None),
                Poll::Ready(Err(error)) => return Poll::Ready(Some(Err(error))),
                Poll::Pending => return Poll::Pending,
            };
            match self.loader.collect(morsel, loaded) {
                Some(output) => {
                    self.change(|running| running.slots.collected(slot));
                    return Poll::Ready(Some(Ok(output)));
                }
                None => self.change(|running| running.slots.missed(slot)),
            };
        }
    }

    #[expect(clippy::type_complexity, reason = "it has one caller, just above")]
    fn poll_take(
        self: &Arc<Self>,
        consumer: usize,
        context: &Context<'_>,
    ) -> Poll<Result<Option<Taken<L::Morsel, L::Loaded>>>> {
        let mut guard = self.state.lock();
        let state = &mut *guard;
        state.waiting.retain(|(waiter, _)| *waiter != consumer);
        match &mut state.phase {
            Phase::Planning => {}
            Phase::Ended(outcome) => return Poll::Ready(outcome.clone().map(|()| None)),
            Phase::Running(running) => loop {
                if let Some(taken) = running.take(&self.loader) {
                    return Poll::Ready(Ok(Some(taken)));
                }
                // This consumer counts as waiting. Looking ahead for it may yet find its morsel in the cache.
                self.advance(running, state.consumers, state.waiting.len() + 1);
                if !running.slots.has_ready() {
                    break;
                }
            },
        }
        state.waiting.push_back((consumer, context.waker().clone()));
        Poll::Pending
    }

    pub(super) fn finish_load(self: &Arc<Self>, slot: SlotId, finished: Finished<L::Morsel, L::Loaded>) {
        let device_bytes = self.loader.device_bytes();
        let mut guard = self.state.lock();
        let state = &mut *guard;
        if let Phase::Running(running) = &mut state.phase
            && let Some(end) = running.slots.finish(slot, finished)
        {
            running.read_ahead.note_load(end, device_bytes, state.consumers);
            self.settle(guard);
        }
    }

    /// Drops the morsels that `keeps` refuses, cancels their loads, and counts them.
    pub(super) fn retain(self: &Arc<Self>, keeps: impl Fn(&L::Morsel) -> bool) -> usize {
        let dropped = self.change(|running| running.slots.retain(&keeps) + running.order.retain(&keeps));
        dropped.unwrap_or(0)
    }

    /// Has the morsels that are not claimed yet read in the order of their ranks.
    pub(super) fn rank(self: &Arc<Self>, rank: impl Fn(&L::Morsel) -> Option<i64>) {
        if !self.is_ordered {
            self.change(|running| running.order.rank(rank));
        }
    }

    /// A consumer has gone. If it had been woken for a slot, another is woken in its place.
    pub(super) fn leave(self: &Arc<Self>, consumer: usize) {
        let mut state = self.state.lock();
        state.waiting.retain(|(waiter, _)| *waiter != consumer);
        if !state.waiting.is_empty() {
            self.settle(state);
        }
    }

    pub(super) fn running_loads(&self) -> usize {
        match &self.state.lock().phase {
            Phase::Running(running) => running.slots.running_loads(),
            Phase::Planning | Phase::Ended(_) => 0,
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Ends the scan for every consumer, unless it has ended already, and frees what it holds.
    pub(super) fn fail(&self, error: Error) {
        let state = self.state.lock();
        if !matches!(state.phase, Phase::Ended(_)) {
            self.has_failed.store(true, Relaxed);
            end(state, Err(error));
        }
    }

    /// Like [`fail`](Self::fail), for an error in a morsel that a consumer has taken. If that was the last morsel, the
    /// scan has already ended as if all were well.
    pub(super) fn fail_late(&self, error: Error) {
        let state = self.state.lock();
        if !matches!(state.phase, Phase::Ended(Err(_))) {
            self.has_failed.store(true, Relaxed);
            end(state, Err(error));
        }
    }

    /// Ends the scan once its consumers have gone. Returns how it had ended, or `None` if it had not.
    pub(super) fn close(&self) -> Option<Result<()>> {
        let state = self.state.lock();
        if let Phase::Ended(outcome) = &state.phase {
            return Some(outcome.clone());
        }
        end(state, Ok(()));
        None
    }

    /// Applies a change to a running scan, and settles it. `None` if the scan is not running.
    fn change<T>(self: &Arc<Self>, apply: impl FnOnce(&mut Running<L>) -> T) -> Option<T> {
        let mut state = self.state.lock();
        let Phase::Running(running) = &mut state.phase else { return None };
        let result = apply(running);
        self.settle(state);
        Some(result)
    }

    /// Acts on a change: ends the scan if nothing is left, and otherwise starts loads and wakes consumers.
    fn settle(self: &Arc<Self>, mut guard: MutexGuard<'_, State<L>>) {
        let state = &mut *guard;
        let Phase::Running(running) = &mut state.phase else { return };
        if running.slots.is_empty() && running.order.is_empty() {
            return end(guard, Ok(()));
        }
        // Consumers that are about to be woken no longer count as waiting, or loads would be made urgent for them.
        let mut count = running.slots.consumers_to_wake(state.waiting.len());
        self.advance(running, state.consumers, state.waiting.len() - count);
        if count == 0 {
            // Looking ahead may have found a morsel in the cache.
            count = running.slots.consumers_to_wake(state.waiting.len());
        }
        let woken: Vec<_> = state.waiting.drain(..count).collect();
        drop(guard);
        wake(woken);
    }

    fn advance(self: &Arc<Self>, running: &mut Running<L>, consumers: usize, waiting_consumers: usize) {
        let (window_bytes, share_bytes) = (running.read_ahead.window_bytes(), self.loader.share_bytes());
        let demand = Demand { consumers, waiting_consumers, window_bytes, share_bytes };
        running.slots.advance(demand, &mut QueueSupply { queue: self, order: &mut running.order });
    }
}

impl<L: Loader> Running<L> {
    fn take(&mut self, loader: &L) -> Option<Taken<L::Morsel, L::Loaded>> {
        let is_cached = |morsel: &L::Morsel| loader.is_cached(morsel);
        // What another scan has just loaded is on probation in the cache, and will not stay long.
        if let Some(morsel) = self.order.next_loaded_by_others(is_cached) {
            return Some(self.slots.take_cached(morsel));
        }
        self.is_turn_of_cached = !self.is_turn_of_cached;
        if (self.is_turn_of_cached || !self.slots.has_ready())
            && let Some(morsel) = self.order.next_cached(is_cached)
        {
            return Some(self.slots.take_cached(morsel));
        }
        self.slots.take_ready()
    }
}

/// Feeds the slots from the order, and passes their loads on to the loader.
struct QueueSupply<'a, L: Loader> {
    queue: &'a Arc<Queue<L>>,
    order: &'a mut Order<L::Morsel>,
}

impl<L: Loader> Supply<L::Morsel, L::Load> for QueueSupply<'_, L> {
    fn claim(&mut self) -> Option<(L::Morsel, bool)> {
        let morsel = self.order.next_cold()?;
        let is_cached = self.queue.loader.is_cached(&morsel);
        Some((morsel, is_cached))
    }

    fn start(&mut self, slot: SlotId, morsel: &L::Morsel, is_wanted: bool) -> L::Load {
        self.queue.loader.start(Arc::downgrade(self.queue), slot, morsel, is_wanted)
    }

    fn want(&mut self, load: &L::Load) {
        self.queue.loader.want(load);
    }
}

/// Ends a scan, and wakes all its consumers. What it held is dropped outside the lock, and before they wake.
fn end<L: Loader>(mut state: MutexGuard<'_, State<L>>, outcome: Result<()>) {
    let held = (std::mem::replace(&mut state.phase, Phase::Ended(outcome)), std::mem::take(&mut state.attachments));
    let woken = std::mem::take(&mut state.waiting);
    drop(state);
    drop(held);
    wake(woken);
}

fn wake(consumers: impl IntoIterator<Item = (usize, Waker)>) {
    for (_, waker) in consumers {
        waker.wake();
    }
}
