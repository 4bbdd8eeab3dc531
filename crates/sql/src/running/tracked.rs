//! One query, as its own threads and those that watch it share it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use datafusion::error::{DataFusionError, Result};
use parking_lot::Mutex;
use ringscan::internal::heap::HeapAccount;

use super::lanes::{Niceness, Threads, query_of_this_thread};
use super::{Host, QueryRecord, QueryState, Stopped, backstop};
use crate::guards::PatternCache;
use crate::tenant::Caller;

const TEXT_BYTES_MAX: usize = 16 << 10;

thread_local! {
    /// The guarded query that this thread is working for.
    static CURRENT: RefCell<Option<Arc<Tracked>>> = const { RefCell::new(None) };
}

#[derive(Debug)]
pub(crate) struct Tracked {
    pub(crate) id: u64,
    pub(crate) caller: Caller,
    /// The query memory that it could have if it ran alone.
    pub(crate) memory_bytes_max: usize,
    /// Whether its plan gets [checkpoints](crate::guards).
    pub(crate) is_guarded: bool,
    pub(crate) counts: Counts,
    pub(crate) patterns: PatternCache,
    pub(super) heap: HeapAccount,
    pub(super) has_parameters: AtomicBool,
    /// Set while a statement is only being described. It is then recorded only if that fails.
    pub(super) is_quiet: AtomicBool,
    host: Weak<Host>,
    text: Arc<str>,
    began: (Instant, SystemTime),
    timeout: Option<Duration>,
    stop: OnceLock<Stopped>,
    /// Set while it has to wait for a place.
    is_held: AtomicBool,
    /// Set while it is not even in line, and only its own threads can put it back.
    pub(super) is_paused: AtomicBool,
    /// Set while it could free its memory by starting again. An eviction holds the lock until it has set `must_start_again`.
    can_start_again: Mutex<bool>,
    /// Set when it has been told to do that. Its checkpoints fail until it has.
    pub(super) must_start_again: AtomicBool,
    /// The tasks to wake when any of those changes.
    wakers: Mutex<Vec<Waker>>,
    progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
pub(crate) struct Counts {
    pub(crate) read_bytes: AtomicU64,
    pub(crate) cached_bytes: AtomicU64,
    pub(super) rows: AtomicU64,
    pub(super) reserved_bytes: AtomicU64,
    /// Whether it has had a sort or an aggregate, which may need less memory at another time.
    pub(super) has_spillers: AtomicBool,
    /// Whether it is having its turn at the memory. Its pool keeps this up to date.
    pub(super) has_turn: AtomicBool,
    peak_bytes: AtomicU64,
}

#[derive(Debug)]
struct Progress {
    state: QueryState,
    since: Instant,
    waited: Duration,
    /// Its lane's threads, and the time that they had used before it.
    threads: Option<(Arc<Threads>, Duration)>,
    /// Set once it has ended.
    last_record: Option<QueryRecord>,
}

impl Tracked {
    pub(super) fn new(host: &Arc<Host>, id: u64, caller: &Caller, text: &str, timeout: Option<Duration>) -> Self {
        let memory_bytes_max = host.budget.bytes_max.min(caller.memory_bytes_max());
        let (is_guarded, now) = (caller.is_isolated || timeout.is_some(), Instant::now());
        let heap_bytes_max = backstop::heap_bytes_max(memory_bytes_max, host.cores);
        let progress = Progress {
            state: QueryState::Planning,
            since: now,
            waited: Duration::ZERO,
            threads: None,
            last_record: None,
        };
        Self {
            id,
            caller: caller.clone(),
            memory_bytes_max,
            is_guarded,
            counts: Counts::default(),
            patterns: PatternCache::default(),
            heap: HeapAccount::open(if caller.is_isolated { heap_bytes_max } else { usize::MAX }),
            has_parameters: false.into(),
            is_quiet: false.into(),
            host: Arc::downgrade(host),
            text: text[..text.floor_char_boundary(TEXT_BYTES_MAX)].into(),
            began: (now, SystemTime::now()),
            timeout,
            stop: OnceLock::new(),
            is_held: false.into(),
            is_paused: false.into(),
            can_start_again: false.into(),
            must_start_again: false.into(),
            wakers: Mutex::default(),
            progress: Mutex::new(progress),
        }
    }

    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone).or_else(query_of_this_thread)
    }

    /// Fails if this thread works for a query that has been stopped.
    pub(crate) fn check_current() -> Result<(), Stopped> {
        Self::current().map_or(Ok(()), |query| query.check())
    }

    /// Runs `work` on this query's account.
    pub(crate) fn within<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Tracked>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        if !self.is_guarded || CURRENT.with_borrow(|current| current.as_ref().is_some_and(|it| Arc::ptr_eq(it, self))) {
            return work();
        }
        let _entered = (Restore(CURRENT.replace(Some(Arc::clone(self)))), self.heap.enter());
        work()
    }

    /// Awaits `work` on this query's account, until the query is stopped. An error is then the reason for that.
    pub(crate) async fn attend<T>(self: &Arc<Self>, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = pin!(work);
        poll_fn(|context| {
            if let Poll::Ready(reason) = self.poll_stopped(context) {
                return Poll::Ready(Err(reason.into()));
            }
            let polled = self.within(|| work.as_mut().poll(context));
            polled.map_err(|error| self.stop.get().map_or(error, |&reason| reason.into()))
        })
        .await
    }

    /// Fails if the query has been stopped, or has to be.
    pub(crate) fn check(&self) -> Result<(), Stopped> {
        if self.heap.has_overflowed() {
            self.stop(Stopped::OutOfMemory);
        } else if let Some(limit) = self.timeout.filter(|&limit| self.began.0.elapsed() >= limit) {
            self.stop(Stopped::TimedOut(limit));
        }
        match self.stop.get() {
            Some(&reason) => Err(reason),
            None if self.must_start_again.load(SeqCst) => Err(Stopped::OutOfMemory),
            None => Ok(()),
        }
    }

    /// Ready once the query has a place, or has been stopped.
    pub(crate) fn poll_checkpoint(&self, context: &Context<'_>) -> Poll<Result<(), Stopped>> {
        if self.is_held.load(SeqCst) {
            self.wake_on_change(context);
            if self.is_held.load(SeqCst) && self.stop.get().is_none() && !self.must_start_again.load(SeqCst) {
                return Poll::Pending;
            }
        }
        self.note_memory();
        Poll::Ready(self.check())
    }

    pub(super) async fn placed(&self) -> Result<(), Stopped> {
        poll_fn(|context| self.poll_checkpoint(context)).await
    }

    /// Waits until the query has no place, or has one.
    pub(super) async fn until_held_is(&self, is_held: bool) {
        let poll = |context: &mut Context<'_>| {
            self.wake_on_change(context);
            if self.is_held.load(SeqCst) == is_held { Poll::Ready(()) } else { Poll::Pending }
        };
        poll_fn(poll).await;
    }

    /// A checkpoint for code that cannot return and be polled again. Only a query on a lane loses its place midway.
    pub(crate) fn checkpoint(&self) -> Result<()> {
        if self.is_held.load(SeqCst) && !self.is_paused.load(SeqCst) && query_of_this_thread().is_some() {
            futures::executor::block_on(poll_fn(|context| {
                let polled = self.poll_checkpoint(context);
                if self.is_paused.load(SeqCst) { Poll::Ready(Ok(())) } else { polled }
            }))?;
        }
        Ok(self.check()?)
    }

    pub(super) fn poll_stopped(&self, context: &Context<'_>) -> Poll<Stopped> {
        self.wake_on_change(context);
        self.stop.get().map_or(Poll::Pending, |&reason| Poll::Ready(reason))
    }

    fn wake_on_change(&self, context: &Context<'_>) {
        /// A caller may bring a new waker each time. Those that are woken early only poll again.
        const WAKERS_MAX: usize = 4096;
        let mut wakers = self.wakers.lock();
        if wakers.iter().rev().any(|known| known.will_wake(context.waker())) {
            return;
        }
        let oldest = (wakers.len() == WAKERS_MAX).then(|| wakers.remove(0));
        wakers.push(context.waker().clone());
        drop(wakers);
        if let Some(oldest) = oldest {
            oldest.wake();
        }
    }

    fn wake_all(&self) {
        let wakers = std::mem::take(&mut *self.wakers.lock());
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Any state but `Running` holds the query at its next checkpoint.
    pub(super) fn set_state(&self, state: QueryState) {
        let (mut progress, now) = (self.progress.lock(), Instant::now());
        if progress.state == QueryState::Waiting {
            progress.waited = progress.waited + (now - progress.since);
        }
        (progress.state, progress.since) = (state, now);
        drop(progress);
        self.is_held.store(state != QueryState::Running, SeqCst);
        self.wake_all();
    }

    pub(super) fn run_on(self: &Arc<Self>, threads: &Arc<Threads>) {
        threads.work_for(self);
        let mut progress = self.progress.lock();
        if progress.last_record.is_none() {
            progress.threads = Some((Arc::clone(threads), threads.processor_time()));
        }
    }

    /// Has its threads give way to those of short queries.
    pub(super) fn give_way(&self, niceness: Niceness) {
        if let Some((threads, _)) = &self.progress.lock().threads {
            threads.give_way(niceness);
        }
    }

    pub(super) fn set_can_start_again(&self, can: bool) {
        *self.can_start_again.lock() = can;
    }

    /// Whether it would start again if it were evicted.
    pub(super) fn is_restartable(&self) -> bool {
        self.counts.has_spillers.load(Relaxed) && *self.can_start_again.lock()
    }

    /// Takes its memory away for others' sake. It starts again if it can, and is stopped if not.
    pub(super) fn evict(&self) {
        let mut can_start_again = self.can_start_again.lock();
        if self.counts.has_spillers.load(Relaxed) && std::mem::take(&mut *can_start_again) {
            self.must_start_again.store(true, SeqCst);
            drop(can_start_again);
            self.wake_all();
        } else {
            drop(can_start_again);
            self.stop(Stopped::OutOfMemory);
        }
    }

    /// Ends the query for its caller at once. Its threads follow at their next checkpoints.
    pub(crate) fn stop(&self, reason: Stopped) {
        if self.progress.lock().last_record.is_none() && self.stop.set(reason).is_ok() {
            // One that holds much memory needs the processor to give it back.
            if self.heap.bytes() <= super::lanes::STOPPED_BYTES_MAX {
                self.give_way(Niceness::Long);
            }
            self.end(Err(&reason.into()));
            self.wake_all();
        }
    }

    /// Records how the query ended, and frees its place. Only the first call counts.
    pub(super) fn end(&self, outcome: Result<(), &DataFusionError>) {
        let mut record = self.record();
        record.state = outcome.map_or_else(QueryState::after, |()| QueryState::Finished);
        record.error = outcome.err().map(|error| self.message_for_records(error));
        record.memory_bytes = 0;
        let mut progress = self.progress.lock();
        if progress.last_record.is_some() {
            return;
        }
        (progress.last_record, progress.threads) = (Some(record.clone()), None);
        drop(progress);
        if let Some(host) = self.host.upgrade() {
            host.gate.leave(self.id);
            host.registry.retire(self, record);
        }
    }

    fn message_for_records(&self, error: &DataFusionError) -> String {
        let may_quote_values = matches!(QueryState::after(error), QueryState::Invalid | QueryState::Failed);
        if self.has_parameters.load(Relaxed) && may_quote_values && crate::engine_error(error).is_none() {
            return "the message is left out, since it may quote a parameter".into();
        }
        let message = crate::error_message(error);
        message[..message.floor_char_boundary(TEXT_BYTES_MAX)].into()
    }

    /// Returns what it holds now.
    pub(super) fn note_memory(&self) -> u64 {
        let bytes = self.counts.reserved_bytes.load(Relaxed).max(self.heap.bytes() as u64);
        if bytes > self.counts.peak_bytes.load(Relaxed) {
            self.counts.peak_bytes.fetch_max(bytes, Relaxed);
        }
        bytes
    }

    pub(crate) fn record(&self) -> QueryRecord {
        let progress = self.progress.lock();
        if let Some(record) = &progress.last_record {
            return record.clone();
        }
        let waiting = if progress.state == QueryState::Waiting { progress.since.elapsed() } else { Duration::ZERO };
        let threads = progress.threads.as_ref();
        QueryRecord {
            id: self.id,
            tenant: self.caller.tenant_name().into(),
            text: Arc::clone(&self.text),
            state: progress.state,
            error: None,
            started_at: self.began.1,
            elapsed: self.began.0.elapsed(),
            waited: progress.waited + waiting,
            processor_time: threads
                .map_or(Duration::ZERO, |(all, before)| all.processor_time().saturating_sub(*before)),
            rows: self.counts.rows.load(Relaxed),
            memory_bytes: self.note_memory(),
            peak_memory_bytes: self.counts.peak_bytes.load(Relaxed),
            read_bytes: self.counts.read_bytes.load(Relaxed),
            cached_bytes: self.counts.cached_bytes.load(Relaxed),
        }
    }
}
