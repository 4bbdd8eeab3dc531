//! One scan's morsels between being claimed and being consumed, shared by all its partitions.
//!
//! ```text
//! order ─▶ Idle ─▶ Loading ─┬─ wanted by a consumer ─▶ Delivered ─▶ consumer
//!           ▲               └─ read ahead ─▶ Parked ──────────────▶ consumer
//!           └────────────────── reclaimed ─────┘
//! ```
//!
//! Consumers take whichever slot is ready (the first, if the scan is ordered), so none owns work that it
//! might never come back for. With `n` consumers waiting, the first `n` unfinished slots are wanted: their
//! loads are urgent, and their results are handed over at once and so cannot be reclaimed. That is what
//! guarantees progress when memory is short.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};

use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tracing::Instrument;

use super::delivery::Delivery;
use super::order::Order;
use super::pruning::Verdicts;
use super::report::Report;
use super::{Morsel, Request, plan};
use crate::account::Counter;
use crate::cache::Outlook;
use crate::engine::Core;
use crate::load::{Chunks, Loader, Outcome, Ticket};
use crate::memory::Parked;
use crate::runtime::{Alarm, Task, guarded};
use crate::{Error, ErrorKind, Result};

const SLOTS_MAX: usize = 256;
/// Read-ahead starts at this many chunks, and grows by a morsel each time that a consumer has to wait for one.
const FIRST_READ_AHEAD_CHUNKS: u64 = 16;
/// Each compressed batch that is being streamed holds input for its cursors, so a small pool streams few.
const LANE_BUDGET_BYTES: usize = 64 << 20;
const LANES_MAX: usize = 16;

pub(super) struct Queue {
    pub(super) request: Request,
    /// Lets a consumer in the middle of a morsel see a deadline without the lock.
    has_failed: AtomicBool,
    state: Mutex<State>,
    report: Report,
}

impl Drop for Queue {
    fn drop(&mut self) {
        let phase = std::mem::take(&mut *self.state.lock()).phase;
        match phase {
            Phase::Unstarted => {}
            Phase::Ended(error) => self.report.close(&self.request, Some(error.as_ref())),
            running => {
                drop(running);
                self.report.close(&self.request, None);
            }
        }
    }
}

#[derive(Default)]
struct State {
    phase: Phase,
    order: Order,
    slots: VecDeque<Slot>,
    next_slot: u64,
    consumers: usize,
    waiting: VecDeque<(usize, Waker)>,
    read_ahead_bytes: u64,
    /// Cached and read morsels are taken in turn, so that the disk works while the cache is consumed.
    cached_next: bool,
    _alarm: Option<Alarm>,
}

#[derive(Default)]
enum Phase {
    #[default]
    Unstarted,
    Planning(#[expect(dead_code, reason = "dropping it cancels the planning")] Task<()>),
    Running(#[expect(dead_code, reason = "dropping it ends the scan's share of read-ahead")] Running),
    Ended(Option<Error>),
}

struct Running(Arc<Core>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.running_scans.fetch_sub(1, Relaxed);
    }
}

struct Slot {
    id: u64,
    morsel: Morsel,
    stage: Stage,
}

enum Stage {
    Idle,
    /// In the cache when last looked at, and not pinned.
    Cached,
    Loading {
        ticket: Arc<Ticket>,
        wanted: Arc<AtomicBool>,
        _task: Task<()>,
    },
    Parked(Parked<Chunks>),
    Delivered(Result<Delivery>),
}

impl Stage {
    fn is_wanted(&self) -> bool {
        matches!(self, Self::Loading { wanted, .. } if wanted.load(Relaxed))
    }

    fn is_ready(&self) -> bool {
        matches!(self, Self::Cached | Self::Parked(_) | Self::Delivered(_))
    }
}

enum Taken {
    Chunks(Morsel, Chunks),
    Delivered(Result<Delivery>),
}

impl Queue {
    pub(super) fn new(request: Request) -> Result<Arc<Self>> {
        let this = Arc::new(Self {
            report: Report::new(&request),
            request,
            has_failed: AtomicBool::new(false),
            state: Mutex::default(),
        });
        if let Some((timeout, deadline)) = this
            .request
            .options
            .timeout
            .and_then(|timeout| Some((timeout, std::time::Instant::now().checked_add(timeout)?)))
        {
            let queue = Arc::downgrade(&this);
            let late =
                move || Error::new(ErrorKind::Deadline, format_args!("the scan did not finish within {timeout:?}"));
            let alarm = this
                .core()
                .timer
                .at(deadline, move || queue.upgrade().into_iter().for_each(|queue| queue.fail(late())));
            this.state.lock()._alarm = Some(alarm.map_err(|error| Error::new(ErrorKind::Setup, error))?);
        }
        Ok(this)
    }

    pub(super) fn set_consumers(&self, consumers: usize) {
        self.state.lock().consumers = consumers;
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Relaxed)
    }

    /// Ends the scan for every consumer, and frees what it holds.
    pub(super) fn fail(&self, error: Error) {
        let mut state = self.state.lock();
        if matches!(state.phase, Phase::Ended(_)) {
            return;
        }
        self.has_failed.store(true, Relaxed);
        let ended = std::mem::replace(&mut *state, State { phase: Phase::Ended(Some(error)), ..State::default() });
        drop(state);
        ended.waiting.iter().for_each(|(_, waker)| waker.wake_by_ref());
    }

    /// A consumer has been given an error. The last morsel may have been taken by then, which looks like the end.
    pub(super) fn note_failure(&self, error: &Error) {
        self.fail(error.clone());
        if let Phase::Ended(outcome) = &mut self.state.lock().phase {
            outcome.get_or_insert_with(|| error.clone());
        }
    }

    /// A consumer has gone. If it had been woken for a slot, another must be.
    pub(super) fn leave(&self, consumer: usize) {
        let mut state = self.state.lock();
        state.waiting.retain(|(waiter, _)| *waiter != consumer);
        let waiting = std::mem::take(&mut state.waiting);
        drop(state);
        waiting.into_iter().for_each(|(_, waker)| waker.wake());
    }

    pub(super) fn poll_delivery(
        self: &Arc<Self>,
        consumer: usize,
        context: &Context<'_>,
    ) -> Poll<Option<Result<Delivery>>> {
        if let Some(verdicts) = self.request.skipping.as_ref().and_then(|skipping| skipping.pruning.judge_again()) {
            self.apply(&verdicts);
        }
        let mut state = self.state.lock();
        state.waiting.retain(|(waiter, _)| *waiter != consumer);
        match &state.phase {
            Phase::Unstarted => state.phase = Phase::Planning(self.start_planning()),
            Phase::Ended(error) => return Poll::Ready(error.clone().map(Err)),
            Phase::Planning(_) | Phase::Running(_) => {}
        }
        let taken = loop {
            let taken = self.take(&mut state);
            if taken.is_none() {
                state.waiting.push_back((consumer, context.waker().clone()));
            }
            self.advance(&mut state);
            // Looking ahead may have found the next morsel in the cache.
            if taken.is_some() || self.first_ready(&state).is_none() {
                break taken;
            }
            state.waiting.pop_back();
        };
        let is_done = matches!(state.phase, Phase::Running(_)) && state.slots.is_empty() && state.order.is_empty();
        if is_done {
            state.phase = Phase::Ended(None);
        }
        let wakers = if is_done { std::mem::take(&mut state.waiting) } else { VecDeque::new() };
        drop(state);
        wakers.into_iter().filter(|(waiter, _)| *waiter != consumer).for_each(|(_, waker)| waker.wake());
        match taken {
            Some(Taken::Chunks(morsel, chunks)) => {
                // Chunks from the cache have not passed a decode worker that knew of this filter.
                if let Some(skipping) = &self.request.skipping {
                    skipping.pruning.learn(&morsel, |at| chunks.get(at), &self.core().memory);
                }
                Poll::Ready(Some(Ok(self.hand_over(&morsel, &chunks))))
            }
            Some(Taken::Delivered(delivery)) => Poll::Ready(Some(delivery)),
            None if is_done => Poll::Ready(None),
            None => Poll::Pending,
        }
    }

    /// Drops the morsels that a dynamic filter has ruled out, and cancels their reads.
    fn apply(&self, verdicts: &Verdicts) {
        let mut state = self.state.lock();
        let slots = state.slots.len();
        // A sequential load that is cancelled would take its batch's cursors with it.
        state.slots.retain(|slot| verdicts.keeps(&slot.morsel) || slot.morsel.is_sequential());
        let dropped = slots - state.slots.len() + state.order.retain(|morsel| verdicts.keeps(morsel));
        if let Some(ranks) = verdicts.ranks.as_ref().filter(|_| !self.request.options.ordered) {
            state.order.rank(ranks);
        }
        self.request.account.add(Counter::DynamicallyPrunedMorsels, dropped as u64);
        let waiting = if dropped > 0 { std::mem::take(&mut state.waiting) } else { VecDeque::new() };
        drop(state);
        waiting.into_iter().for_each(|(_, waker)| waker.wake());
    }

    pub(super) fn core(&self) -> &Arc<Core> {
        &self.request.snapshot.engine().core
    }

    fn start_planning(self: &Arc<Self>) -> Task<()> {
        let (request, queue) = (self.request.clone(), Arc::downgrade(self));
        self.core().workers.spawn(async move {
            let morsels = guarded(plan::plan(&request)).await;
            let Some(queue) = queue.upgrade() else { return Ok(()) };
            let (core, options) = (queue.core(), &request.options);
            let lanes = queue
                .state
                .lock()
                .consumers
                .min(core.memory.pool.budget_bytes() / LANE_BUDGET_BYTES)
                .clamp(1, LANES_MAX);
            let Ok((morsels, ranks)) = morsels.map_err(|error| queue.fail(error)) else { return Ok(()) };
            let mut order = Order::new(morsels, options.ordered, lanes, request.account.id, &core.memory.cache);
            // The best morsels may well rule out all the others, so nothing is read ahead of them.
            let is_ranked = ranks.filter(|_| !options.ordered).inspect(|ranks| order.rank(ranks)).is_some();
            let read_ahead_bytes = if is_ranked { 0 } else { FIRST_READ_AHEAD_CHUNKS * core.chunk_bytes };
            let mut state = queue.state.lock();
            if matches!(state.phase, Phase::Planning(_)) {
                core.running_scans.fetch_add(1, Relaxed);
                state.phase = Phase::Running(Running(Arc::clone(core)));
                (state.order, state.read_ahead_bytes) = (order, read_ahead_bytes);
                queue.advance(&mut state);
                let waiting = std::mem::take(&mut state.waiting);
                drop(state);
                waiting.into_iter().for_each(|(_, waker)| waker.wake());
            }
            Ok(())
        })
    }

    fn first_ready(&self, state: &State) -> Option<usize> {
        let candidates = if self.request.options.ordered { 1 } else { usize::MAX };
        state.slots.iter().take(candidates).position(|slot| slot.stage.is_ready())
    }

    fn take(&self, state: &mut State) -> Option<Taken> {
        let account = &self.request.account;
        let from_cache = |morsel: &Morsel| {
            let chunks =
                morsel.segment_rows().and_then(|_| morsel.cached_chunks(&self.core().memory.cache, account.id))?;
            account.add(
                Counter::CachedBytes,
                chunks.iter().map(|chunk| morsel.bytes_from_others(chunk, account.id)).sum(),
            );
            Some(chunks)
        };
        let cached = |(morsel, chunks)| Taken::Chunks(morsel, chunks);
        // What another scan has just read is on probation, and will not stay long.
        if let Some(announced) = state.order.next_announced(from_cache) {
            return Some(cached(announced));
        }
        state.cached_next = !state.cached_next;
        if state.cached_next
            && let Some(found) = state.order.next_cached(from_cache)
        {
            return Some(cached(found));
        }
        while let Some(at) = self.first_ready(state) {
            let chunks = match std::mem::replace(&mut state.slots[at].stage, Stage::Idle) {
                Stage::Delivered(delivery) => {
                    state.slots.remove(at);
                    return Some(Taken::Delivered(delivery));
                }
                Stage::Parked(mut parked) => parked.take().or_else(|| from_cache(&state.slots[at].morsel)),
                _ => from_cache(&state.slots[at].morsel),
            };
            if let Some(chunks) = chunks {
                return Some(Taken::Chunks(state.slots.remove(at)?.morsel, chunks));
            }
        }
        state.order.next_cached(from_cache).map(cached)
    }

    /// Claims and starts morsels until the waiting consumers are provided for and the read-ahead is full.
    fn advance(self: &Arc<Self>, state: &mut State) {
        let core = self.core();
        let share = core.memory.read_ahead_bytes_max() / core.running_scans.load(Relaxed).max(1) as u64;
        let (mut room, mut unserved) = (state.read_ahead_bytes.min(share), state.waiting.len());
        let mut busy_sequences = Vec::new();
        for at in 0..SLOTS_MAX.max(2 * state.consumers) {
            if at == state.slots.len() {
                let Some(morsel) = (room > 0 || unserved > 0).then(|| state.order.next_cold()).flatten() else {
                    return;
                };
                let stage = if morsel.is_cached(&core.memory.cache) { Stage::Cached } else { Stage::Idle };
                state.next_slot += 1;
                state.slots.push_back(Slot { id: state.next_slot, morsel, stage });
            }
            let slot = &mut state.slots[at];
            let (cost, mut is_wanted) = (slot.morsel.bytes.saturating_add(slot.morsel.dictionary_bytes).max(1), false);
            if !slot.stage.is_ready() {
                let sequence = slot.morsel.sequence().filter(|_| slot.morsel.is_sequential()).map(Arc::as_ptr);
                if sequence.is_some() && busy_sequences.contains(&sequence) {
                    room = room.saturating_sub(cost);
                    // Looking further would claim the whole batch for nothing.
                    unserved = if room == 0 { 0 } else { unserved };
                    continue;
                }
                busy_sequences.extend(sequence.map(Some));
                is_wanted = unserved > 0;
                unserved -= usize::from(is_wanted);
            }
            match &slot.stage {
                Stage::Cached => continue,
                Stage::Idle if is_wanted || (room > 0 && cost <= share) => {
                    slot.stage = self.start_load(slot.id, &slot.morsel, is_wanted)
                }
                Stage::Loading { ticket, wanted, .. } if is_wanted && !wanted.swap(true, Relaxed) => {
                    ticket.promote(core)
                }
                _ => {}
            }
            if !is_wanted {
                room = room.saturating_sub(cost);
            }
        }
    }

    fn start_load(self: &Arc<Self>, id: u64, morsel: &Morsel, is_wanted: bool) -> Stage {
        let (ticket, wanted) = (Ticket::new(is_wanted), Arc::new(AtomicBool::new(is_wanted)));
        let loader =
            Loader::new(self.core(), &morsel.file.open, &self.request.account, Arc::clone(&ticket), Outlook::Unknown);
        let span = tracing::trace_span!(parent: &self.report.span, "ringscan.load", bytes = morsel.bytes, is_wanted);
        let load = load(Arc::downgrade(self), id, loader, morsel.clone(), Arc::clone(&wanted));
        let task = self.core().workers.spawn(load.instrument(span));
        Stage::Loading { ticket, wanted, _task: task }
    }

    fn finish_load(self: &Arc<Self>, id: u64, replacement: Vec<(Morsel, Stage)>) {
        self.core().refresh_gauges();
        let device_bytes = self.core().scheduler.stats().in_flight_bytes_max as u64;
        let mut state = self.state.lock();
        let Some(at) = state.slots.iter().position(|slot| slot.id == id) else { return };
        let Some(finished) = state.slots.remove(at) else { return };
        // A morsel that was skipped has read only a part of what it counted for.
        let is_skipped = replacement.is_empty();
        let enough = device_bytes
            .saturating_mul(if is_skipped { 8 } else { 2 })
            .saturating_add(finished.morsel.bytes.saturating_mul(state.consumers as u64));
        let was_wanted = finished.stage.is_wanted();
        state.read_ahead_bytes =
            enough.min(state.read_ahead_bytes.saturating_add(if was_wanted { finished.morsel.bytes } else { 0 }));
        let is_single = replacement.len() == 1;
        for (morsel, stage) in replacement.into_iter().rev() {
            state.next_slot += 1;
            let id = state.next_slot;
            state.slots.insert(at, Slot { id, morsel, stage });
        }
        // One consumer is enough, unless the others would have no load left to wake them should it not come.
        let loading = state.slots.iter().filter(|slot| slot.stage.is_wanted()).count();
        let woken = match self.first_ready(&state) {
            Some(_) if is_single && loading + 1 >= state.waiting.len() && !self.request.options.ordered => 1,
            None if !state.slots.is_empty() && !is_skipped => 0,
            _ => usize::MAX,
        };
        let woken = woken.min(state.waiting.len());
        let wakers: Vec<_> = state.waiting.drain(..woken).collect();
        self.advance(&mut state);
        drop(state);
        wakers.into_iter().for_each(|(_, waker)| waker.wake());
    }

    fn hand_over(&self, morsel: &Morsel, chunks: &Chunks) -> Delivery {
        Delivery::new(morsel, chunks, &self.core().memory.held, &self.request.account)
    }
}

/// Holds the queue only for moments, so that dropping the scan cancels it.
async fn load(queue: Weak<Queue>, id: u64, loader: Loader, morsel: Morsel, wanted: Arc<AtomicBool>) -> Result<()> {
    let skipping = queue.upgrade().and_then(|queue| queue.request.skipping.clone());
    let replacement = guarded(async {
        let (chunks, permit) = match loader.load(&morsel, skipping.as_deref()).await? {
            Outcome::Skipped => return Ok(Vec::new()),
            Outcome::Split(morsels) => return Ok(morsels.into_iter().map(|morsel| (morsel, Stage::Idle)).collect()),
            Outcome::Loaded(chunks, permit) => (chunks, permit),
        };
        let bytes = chunks.iter().map(|chunk| chunk.bytes).sum();
        // Reclaiming a sequential morsel would send its cursors back to the start of the batch.
        let stage = match queue.upgrade().filter(|_| wanted.load(Relaxed) || morsel.is_sequential()) {
            Some(queue) => Stage::Delivered(Ok(queue.hand_over(&morsel, &chunks))),
            None => Stage::Parked(permit.park(chunks, bytes)),
        };
        Ok(vec![(Morsel { bytes: bytes as u64, has_unknown_zones: false, ..morsel.clone() }, stage)])
    });
    let replacement = replacement.await.unwrap_or_else(|error| vec![(morsel.clone(), Stage::Delivered(Err(error)))]);
    if let Some(queue) = queue.upgrade() {
        queue.finish_load(id, replacement);
    }
    Ok(())
}
