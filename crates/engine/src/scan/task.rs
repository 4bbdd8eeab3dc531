//! The load of one morsel, as a task on the decode workers, and what it leaves for a consumer.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};

use ringscan_buffer_pool::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tracing::{Instrument, Span};

use super::delivery::Delivery;
use super::morsel::Morsel;
use super::plan::sizes;
use super::progress::LoadProgress;
use super::queue::{Loader, Queue};
use super::request::{Purpose, Request};
use super::slots::{Finished, SlotId, Work};
use crate::chunk::Chunks;
use crate::format::ipc::CompressedBatchReader;
use crate::memory::{Parked, Permit, Stop};
use crate::runtime::{Counter, Priority, Task, guarded};
use crate::store::{Attempt, SpanLoad};
use crate::{Error, Result};

/// Loads a request's morsels through the store.
pub(super) struct MorselLoader {
    pub(super) request: Arc<Request>,
    /// The parent of the loads' tracing spans.
    pub(super) trace: Span,
}

pub(super) struct RunningLoad {
    urgency: Arc<Urgency>,
    _task: Task<()>,
}

struct Urgency {
    /// This also rises when another scan joins one of the load's reads.
    priority: Arc<Priority>,
    /// A consumer of this very scan is waiting.
    is_wanted: AtomicBool,
}

/// What a load leaves in its slot.
pub(super) enum Loaded {
    /// Read-ahead, which is reclaimed if its memory is needed.
    Parked(Parked<Chunks>),
    Ready(Collected),
}

/// What a consumer gets.
pub(super) enum Collected {
    Chunks(Morsel, Chunks),
    /// Already in the callers' share of memory, or copied.
    Delivery(Delivery),
    /// The request delivers nothing, and the chunks are in the cache.
    Nothing,
    Failed(Error),
}

impl Loader for MorselLoader {
    type Morsel = Morsel;
    type Load = RunningLoad;
    type Loaded = Loaded;
    type Output = Collected;

    fn is_cached(&self, morsel: &Morsel) -> bool {
        self.request.scanner.store.is_cached(&morsel.span)
    }

    fn start(&self, queue: Weak<Queue<Self>>, slot: SlotId, morsel: &Morsel, is_wanted: bool) -> RunningLoad {
        let trace = tracing::trace_span!(parent: &self.trace, "ringscan.load", bytes = morsel.memory_bytes, is_wanted);
        let urgency = Arc::new(Urgency { priority: Priority::read_ahead(), is_wanted: AtomicBool::new(false) });
        if is_wanted {
            self.promote(&urgency);
        }
        let load = run(queue, slot, Arc::clone(&self.request), morsel.clone(), Arc::clone(&urgency));
        let (workers, share) = (self.request.scanner.workers(), self.request.account().share());
        RunningLoad { urgency, _task: workers.spawn_for(share, load.instrument(trace)) }
    }

    fn want(&self, load: &RunningLoad) {
        self.promote(&load.urgency);
    }

    fn collect(&self, morsel: Morsel, loaded: Option<Loaded>) -> Option<Collected> {
        let parked_chunks = match loaded {
            Some(Loaded::Ready(collected)) => return Some(collected),
            Some(Loaded::Parked(mut parked)) => parked.take(),
            None if !self.request.delivers() => return Some(Collected::Nothing),
            None => None,
        };
        // Read-ahead that has been reclaimed may still be in the cache.
        let chunks =
            parked_chunks.or_else(|| self.request.scanner.store.ready(&morsel.span, &self.request.requester))?;
        Some(Collected::Chunks(morsel, chunks))
    }

    fn share_bytes(&self) -> u64 {
        self.request.scanner.read_ahead_share_bytes()
    }

    fn device_bytes(&self) -> u64 {
        self.request.scanner.store.io.scheduler.stats().in_flight_bytes_max as u64
    }
}

impl MorselLoader {
    /// A prefetch's consumer is only a task that keeps its queue moving, so its loads never become urgent that way.
    fn promote(&self, urgency: &Urgency) {
        if matches!(self.request.purpose, Purpose::Prefetch(_)) {
            return;
        }
        urgency.is_wanted.store(true, Relaxed);
        if !self.request.options.is_background {
            urgency.priority.promote();
        }
    }
}

async fn run(
    queue: Weak<Queue<MorselLoader>>,
    slot: SlotId,
    request: Arc<Request>,
    morsel: Morsel,
    urgency: Arc<Urgency>,
) -> Result<()> {
    let progress = match &request.purpose {
        Purpose::Prefetch(progress) => Some(progress.begin_load()),
        Purpose::Deliver | Purpose::Warm => None,
    };
    let compressed = morsel.span.compressed().filter(|_| progress.is_some()).map(Arc::downgrade);
    let finished = {
        let _room = match &progress {
            Some(progress) => Some(wait_for_room(&request, &morsel, progress).await),
            None => None,
        };
        match guarded(load_morsel(&request, &morsel, &urgency)).await {
            Ok(finished) => finished,
            Err(error) => Finished::Loaded(morsel, Loaded::Ready(Collected::Failed(error))),
        }
    };
    request.scanner.gauges.note_reading();
    if let Some(queue) = queue.upgrade() {
        queue.finish_load(slot, finished);
    }
    // The paused loads have let go of what they share with this one, but it may have taken that up again.
    if progress.as_ref().is_some_and(LoadProgress::is_last_before_pause) {
        release_for_pause(&request, compressed.and_then(|reader| reader.upgrade()).as_ref());
    }
    drop(progress);
    Ok(())
}

/// Waits until enough prefetched chunks have been used to make room for this morsel.
async fn wait_for_room(request: &Request, morsel: &Morsel, progress: &LoadProgress) -> Permit<()> {
    let mut room = pin!(request.scanner.store.prefetched().reserve(morsel.read_ahead_bytes() as usize));
    let pause = || release_for_pause(request, morsel.span.compressed());
    poll_fn(|context| progress.poll_room(room.as_mut(), context, pause)).await
}

/// A pause may last for ever, so it keeps no staged copy and no memory of a compressed batch.
fn release_for_pause(request: &Request, compressed: Option<&Arc<CompressedBatchReader>>) {
    request.requester.release_local_copy();
    if let Some(compressed) = compressed {
        compressed.release_memory();
    }
}

async fn load_morsel(request: &Request, morsel: &Morsel, urgency: &Urgency) -> Result<Finished<Morsel, Loaded>> {
    let (store, priority) = (&request.scanner.store, Arc::clone(&urgency.priority));
    let mut load = SpanLoad::begin(store, &request.requester, &morsel.span, morsel.memory_bytes, priority).await?;
    let mut too_large = load.known_too_large();
    loop {
        if let Some(how) = too_large {
            return Ok(Finished::Split(morsel.split(how, sizes(request))));
        }
        let mut attempt = load.attempt().await;
        match get_chunks(request, morsel, &load, &mut attempt).await {
            Ok(true) => {
                let (chunks, permit) = load.finish(attempt)?;
                return Ok(keep(request, morsel.loaded_as(&chunks), chunks, permit, urgency));
            }
            Ok(false) => {
                request.account().add(Counter::FilteredMorsels, 1);
                return Ok(Finished::Skipped);
            }
            Err(stop) => too_large = load.give_up(attempt, stop).await?,
        }
    }
}

/// Gets the morsel's chunks, unless it turns out that no row passes the filter. Returns whether some row may.
async fn get_chunks(
    request: &Request,
    morsel: &Morsel,
    load: &SpanLoad<'_>,
    attempt: &mut Attempt,
) -> Result<bool, Stop> {
    let Some(skipping) = &request.skipping else {
        load.get(attempt, |_| true).await?;
        return Ok(true);
    };
    let may_pass = skipping.load_filter_first(load, attempt).await?;
    if morsel.has_unknown_zones {
        skipping.pruning.learn(&morsel.span, |at| attempt.chunks[at].as_ref());
    }
    Ok(may_pass)
}

/// Decides how a morsel's chunks are kept until a consumer comes for them.
fn keep(
    request: &Request,
    morsel: Morsel,
    chunks: Chunks,
    permit: Permit<Chunks>,
    urgency: &Urgency,
) -> Finished<Morsel, Loaded> {
    let loaded = if !request.delivers() {
        Loaded::Ready(Collected::Nothing)
    } else if urgency.is_wanted.load(Relaxed) || morsel.span.is_sequential() {
        // These must not be reclaimed. A consumer might wait for the one for ever, and loading the other again would
        // send its cursors back to the start of the batch.
        Loaded::Ready(Delivery::new(request, &morsel, &chunks).map_or_else(Collected::Failed, Collected::Delivery))
    } else {
        Loaded::Parked(permit.park(chunks, morsel.memory_bytes as usize))
    };
    Finished::Loaded(morsel, loaded)
}
