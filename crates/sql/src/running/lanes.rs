//! Threads of its own for each query of an isolated session.
//!
//! An operator may keep its thread for seconds, and on a shared runtime every other query would wait for it. With a lane each,
//! the kernel shares the processor out, and it can be told that long queries come last.

use std::cell::OnceCell;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ringscan::internal::ThreadHandle;
use tokio::runtime::{Builder, Handle, Runtime};

use super::Tracked;
use crate::STACK_BYTES;

const IDLE_MAX: usize = 4;
/// The allocator keeps some of what an idle thread has used, so the lane of a query that used more than this is not kept.
const KEPT_BYTES_MAX: u64 = 4 << 20;
/// Up to this many queries each get a thread for every core. Later ones get fewer, which keeps a large host's threads in bounds.
const WIDE_LANES: usize = 4;
/// What a tenant's stopped queries may hold when its next one starts, and how long that one waits for them.
pub(super) const STOPPED_BYTES_MAX: usize = 16 << 20;
const STOPPED_PATIENCE: Duration = Duration::from_millis(300);
/// How long the tasks of a worker's stopped query get to end by themselves.
const CLOSING_PATIENCE: Duration = Duration::from_secs(30);

/// How much nicer than the process a lane's threads are. Each step costs a fifth of their share of a busy processor.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) enum Niceness {
    #[default]
    Short = 0,
    /// A short query that has had more processor time than the shortest need, or whose tenant's have proved long.
    Middling = 8,
    Long = 13,
}

thread_local! {
    /// Set on a lane's threads.
    static LANE: OnceCell<Arc<Threads>> = const { OnceCell::new() };
}

/// The query whose lane this thread is of. Operators start tasks of their own there, which pass through no guard.
pub(super) fn query_of_this_thread() -> Option<Arc<Tracked>> {
    LANE.with(|lane| lane.get()?.0.lock().query.clone())
}

fn charge_this_thread() {
    if let Some(query) = query_of_this_thread() {
        query.heap.take_thread();
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    idle: Mutex<Vec<Lane>>,
    /// Each is there for as long as any of its lane's threads lives.
    all: Mutex<Vec<Weak<Threads>>>,
}

pub(super) struct Lane {
    /// `None` only while this is dropped.
    runtime: Option<Runtime>,
    pub(super) handle: Handle,
    pub(super) threads: Arc<Threads>,
}

#[derive(Debug, Default)]
pub(super) struct Threads(Mutex<ThreadList>);

#[derive(Debug, Default)]
struct ThreadList {
    /// A stopped query stays here until its last thread has ended, so that the thread finds it at its checkpoints.
    query: Option<Arc<Tracked>>,
    living: Vec<ThreadHandle>,
    time_of_ended: Duration,
    /// A rise cannot be undone, so the lane then serves only queries that start as nice.
    niceness: Niceness,
}

impl Lanes {
    /// How many lanes are not idle. That of a stopped query counts until its threads have ended.
    pub(super) fn busy(&self) -> usize {
        self.living().len().saturating_sub(self.idle.lock().len())
    }

    fn living(&self) -> Vec<Arc<Threads>> {
        let mut all = self.all.lock();
        all.retain(|threads| threads.strong_count() > 0);
        all.iter().filter_map(Weak::upgrade).collect()
    }

    /// Waits while a tenant's stopped queries still hold much memory, or a stream of runaways would pile theirs up.
    pub(super) async fn wait_for_stopped(&self, tenant: &str) {
        let held_bytes = || -> usize {
            let queries = self.living().into_iter().filter_map(|threads| threads.0.lock().query.clone());
            let stopped = queries.filter(|query| query.check().is_err() && query.caller.tenant_name() == tenant);
            stopped.map(|query| query.heap.bytes()).sum()
        };
        let began = Instant::now();
        while held_bytes() > STOPPED_BYTES_MAX && began.elapsed() < STOPPED_PATIENCE {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    pub(super) fn take(&self, cores: usize, niceness: Niceness) -> io::Result<Lane> {
        let (busy, mut idle) = (self.busy(), self.idle.lock());
        let width = (cores * WIDE_LANES / (busy + 1)).next_power_of_two().max(2).min(cores);
        let fits = |lane: &Lane| {
            let metrics = lane.handle.metrics();
            metrics.num_workers() == width
                && metrics.num_alive_tasks() == 0
                && lane.threads.0.lock().niceness == niceness
        };
        if let Some(at) = idle.iter().rposition(fits) {
            return Ok(idle.remove(at));
        }
        drop(idle);
        let lane = Lane::start(width, niceness)?;
        self.all.lock().push(Arc::downgrade(&lane.threads));
        Ok(lane)
    }

    /// Keeps the lane of a query that has finished, for a later one.
    pub(super) fn put_back(&self, lane: Lane) {
        let query = lane.threads.0.lock().query.take();
        let is_heavy = query.is_some_and(|query| query.record().peak_memory_bytes > KEPT_BYTES_MAX);
        if is_heavy || lane.threads.0.lock().niceness == Niceness::Middling {
            return;
        }
        let mut idle = self.idle.lock();
        idle.push(lane);
        if idle.len() > IDLE_MAX {
            idle.remove(0);
        }
    }
}

impl Lane {
    fn start(width: usize, niceness: Niceness) -> io::Result<Self> {
        let threads = Arc::new(Threads(Mutex::new(ThreadList { niceness, ..ThreadList::default() })));
        let (starting, ending) = (Arc::clone(&threads), Arc::clone(&threads));
        let mut builder = Builder::new_multi_thread();
        builder.thread_name("ringscan-lane").worker_threads(width).thread_stack_size(STACK_BYTES);
        builder.on_thread_start(move || starting.add_current()).on_thread_stop(move || ending.remove_current());
        // Each spill that is being merged would get a thread, and the allocator keeps memory for each thread.
        builder.max_blocking_threads(width);
        let runtime = builder.on_thread_unpark(charge_this_thread).enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime), threads })
    }

    /// Lets its tasks pass their errors on first. If an exchange's task were dropped, a reader on another worker would take
    /// that for the end of the rows.
    pub(super) fn close_when_idle(self) {
        let began = Instant::now();
        self.handle.clone().spawn(async move {
            while self.handle.metrics().num_alive_tasks() > 1 && began.elapsed() < CLOSING_PATIENCE {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            drop(self);
        });
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Threads {
    pub(super) fn work_for(&self, query: &Arc<Tracked>) {
        self.0.lock().query = Some(Arc::clone(query));
    }

    fn add_current(self: &Arc<Self>) {
        LANE.with(|lane| _ = lane.set(Arc::clone(self)));
        charge_this_thread();
        let (mut list, thread) = (self.0.lock(), ThreadHandle::current());
        list.living.push(thread);
        thread.give_way(list.niceness as i32);
    }

    fn remove_current(&self) {
        let (mut list, thread) = (self.0.lock(), ThreadHandle::current());
        list.living.retain(|other| *other != thread);
        list.time_of_ended += thread.processor_time();
        // The query's wakers keep the runtime, which keeps this list, so none of them would ever be freed.
        let query = if list.living.is_empty() { list.query.take() } else { None };
        drop((list, query));
    }

    pub(super) fn give_way(&self, niceness: Niceness) {
        let mut list = self.0.lock();
        if niceness > list.niceness {
            list.niceness = niceness;
            list.living.iter().for_each(|thread| thread.give_way(niceness as i32));
        }
    }

    pub(super) fn processor_time(&self) -> Duration {
        let list = self.0.lock();
        list.time_of_ended + list.living.iter().map(|thread| thread.processor_time()).sum()
    }
}
