//! A request at work: its queue, its deadline, its planning and its report. Scans, warming and prefetch each have one.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use ringscan_buffer_pool::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::morsel::Morsel;
use super::order::{Order, Subscription};
use super::plan::{Plan, plan};
use super::queue::Queue;
use super::read_ahead::ReadAhead;
use super::report::Report;
use super::request::Request;
use super::task::{Collected, MorselLoader};
use crate::cache::RecentlyLoaded;
use crate::runtime::{Counter, guarded};
use crate::{Error, ErrorKind, Result};

const FIRST_READ_AHEAD_CHUNKS: u64 = 16;
/// Each compressed batch that is being streamed holds input for its cursors, so a small pool streams few at once.
const BUDGET_BYTES_PER_LANE: u64 = 64 << 20;
const LANES_MAX: usize = 16;

pub(super) type MorselQueue = Queue<MorselLoader>;

/// Dropping this cancels the loads, and frees what they have read.
pub(super) struct Pipeline {
    pub(super) queue: Arc<MorselQueue>,
    has_started: AtomicBool,
    /// Only scans that deliver batches are reported.
    report: Option<Report>,
}

impl Pipeline {
    /// The deadline runs from now. Nothing is planned or read before the first poll.
    pub(super) fn new(request: Request) -> Result<Self> {
        let report = request.delivers().then(|| Report::new(&request));
        let trace = report.as_ref().map_or_else(tracing::Span::current, |report| report.trace.clone());
        let is_ordered = request.delivers() && request.options.ordered;
        let queue = Queue::new(MorselLoader { request: Arc::new(request), trace }, is_ordered);
        set_deadline(&queue)?;
        Ok(Self { queue, has_started: AtomicBool::new(false), report })
    }

    pub(super) fn request(&self) -> &Request {
        &self.queue.loader.request
    }

    /// The next morsel for a consumer, or `None` at the end.
    pub(super) fn poll_next(&self, consumer: usize, context: &Context<'_>) -> Poll<Option<Result<Collected>>> {
        if !self.has_started.swap(true, Relaxed) {
            self.start_planning();
        }
        self.follow_dynamic_filter();
        self.queue.poll_next(consumer, context)
    }

    fn start_planning(&self) {
        let (queue, request) = (Arc::downgrade(&self.queue), Arc::clone(&self.queue.loader.request));
        let planning = self.request().scanner.workers().spawn_for(self.request().account().share(), async move {
            let plan = guarded(plan(&request)).await;
            match (queue.upgrade(), plan) {
                (Some(queue), Ok(plan)) => run(&queue, plan),
                (Some(queue), Err(error)) => queue.fail(error),
                (None, _) => {}
            }
            Ok(())
        });
        self.queue.attach(planning);
    }

    /// Drops the morsels that a top-k or a join has ruled out since the last look.
    fn follow_dynamic_filter(&self) {
        let Some(skipping) = &self.request().skipping else { return };
        let Some(verdicts) = skipping.pruning.judge_again() else { return };
        if let Some(ranks) = &verdicts.ranks {
            self.queue.rank(|morsel| ranks.get(morsel.number).copied());
        }
        let dropped = self.queue.retain(|morsel| verdicts.keeps(morsel.number));
        self.request().account().add(Counter::DynamicallyPrunedMorsels, dropped as u64);
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if self.request().scanner.is_inherited() {
            // The queue's lock may have been held at the fork.
            std::mem::forget(Arc::clone(&self.queue));
            return;
        }
        let outcome = self.queue.close();
        if let Some(report) = &self.report
            && (outcome.is_some() || self.has_started.load(Relaxed))
        {
            report.close(self.request(), outcome);
        }
    }
}

fn set_deadline(queue: &Arc<MorselQueue>) -> Result<()> {
    let request = &queue.loader.request;
    let Some(timeout) = request.options.timeout else { return Ok(()) };
    let Some(deadline) = Instant::now().checked_add(timeout) else { return Ok(()) };
    let late = Arc::downgrade(queue);
    let ring = move || {
        if let Some(queue) = late.upgrade() {
            queue.fail(Error::new(ErrorKind::Deadline, format_args!("the scan did not finish within {timeout:?}")));
        }
    };
    let alarm = request.scanner.timer.at(deadline, ring);
    queue.attach(alarm.map_err(|error| Error::new(ErrorKind::Setup, &error).with_source(error))?);
    Ok(())
}

/// Gives a queue its morsels.
fn run(queue: &Arc<MorselQueue>, Plan { morsels, ranks }: Plan) {
    let request = &queue.loader.request;
    let store = &request.scanner.store;
    let mut read_ahead = ReadAhead::starting_at(FIRST_READ_AHEAD_CHUNKS * store.chunk_bytes);
    if !request.delivers() {
        return queue.run(Order::in_file_order(morsels), read_ahead);
    }
    queue.attach(request.scanner.start_running());
    store.note_scan_start();
    if request.options.ordered {
        for morsel in &morsels {
            // Asking makes the cached chunks recent, so that this scan's own reads do not evict them first.
            store.is_cached(&morsel.span);
        }
        return queue.run(Order::in_file_order(morsels), read_ahead);
    }
    let lanes =
        queue.consumers().min((store.memory().budget_bytes() / BUDGET_BYTES_PER_LANE) as usize).clamp(1, LANES_MAX);
    let subscription = subscribe(&morsels, request.account().id);
    let mut order = Order::unordered(morsels, |morsel| store.is_cached(&morsel.span), lanes, Some(subscription));
    if let Some(ranks) = ranks {
        order.rank(|morsel| ranks.get(morsel.number).copied());
        // The best morsels may well rule out all the others, so nothing is read ahead of them.
        read_ahead = ReadAhead::starting_at(0);
    }
    queue.run(order, read_ahead);
}

/// Has the other scans of these morsels' files tell this scan what they load.
fn subscribe(morsels: &[Morsel], scan: u64) -> Subscription {
    let (recently_loaded, mut starts) = (RecentlyLoaded::new(scan), Vec::with_capacity(morsels.len()));
    for (file, morsels) in morsels.chunk_by(|one, other| Arc::ptr_eq(&one.span.file, &other.span.file)).enumerate() {
        morsels[0].span.file.metadata.shared_scans.subscribe(&recently_loaded, file);
        starts.extend(morsels.iter().map(|morsel| (file, morsel.span.batch_number(), morsel.span.rows.start)));
    }
    Subscription { recently_loaded, starts }
}
