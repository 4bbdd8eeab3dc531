//! Threads of its own for each query of an isolated session.
//!
//! An operator may keep its thread for seconds, and on a shared runtime every other query would wait for it. With a lane each,
//! the kernel shares the processor out, and it can be told that long queries come last.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use ringscan::internal::ThreadHandle;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::STACK_BYTES;

/// A thread this much nicer gets about a tenth of the time of the others.
const NICE_STEPS: i32 = 10;
const IDLE_MAX: usize = 8;
/// Up to this many queries each get a thread for every core. Later ones get fewer, which keeps a large host's threads in bounds.
const WIDE_LANES: usize = 4;

thread_local! {
    static IS_ON_LANE: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn is_on_lane() -> bool {
    IS_ON_LANE.get()
}

#[derive(Default)]
pub(super) struct Lanes {
    idle: Mutex<Vec<Lane>>,
    /// Those that exist, idle or not.
    count: Arc<AtomicUsize>,
}

pub(super) struct Lane {
    /// `None` only while this is dropped.
    runtime: Option<Runtime>,
    pub(super) handle: Handle,
    pub(super) threads: Arc<Threads>,
    count: Arc<AtomicUsize>,
}

#[derive(Debug, Default)]
pub(super) struct Threads(Mutex<ThreadList>);

#[derive(Debug, Default)]
struct ThreadList {
    living: Vec<ThreadHandle>,
    time_of_ended: Duration,
    /// This cannot be undone, so such a lane serves only long queries from then on.
    gives_way: bool,
}

impl Lanes {
    pub(super) fn take(&self, cores: usize, gives_way: bool) -> io::Result<Lane> {
        let mut idle = self.idle.lock();
        let busy = self.count.load(Relaxed).saturating_sub(idle.len());
        let width = (cores * WIDE_LANES / (busy + 1)).next_power_of_two().max(2).min(cores);
        let fits = |lane: &Lane| {
            let metrics = lane.handle.metrics();
            metrics.num_workers() == width
                && metrics.num_alive_tasks() == 0
                && lane.threads.0.lock().gives_way == gives_way
        };
        if let Some(at) = idle.iter().rposition(fits) {
            return Ok(idle.remove(at));
        }
        drop(idle);
        Lane::start(width, gives_way, &self.count)
    }

    /// Keeps the lane of a query that has finished, for a later one.
    pub(super) fn put_back(&self, lane: Lane) {
        let mut idle = self.idle.lock();
        idle.push(lane);
        if idle.len() > IDLE_MAX {
            idle.remove(0);
        }
    }
}

impl Lane {
    fn start(width: usize, gives_way: bool, count: &Arc<AtomicUsize>) -> io::Result<Self> {
        let threads = Arc::new(Threads(Mutex::new(ThreadList { gives_way, ..ThreadList::default() })));
        let (starting, ending) = (Arc::clone(&threads), Arc::clone(&threads));
        let mut builder = Builder::new_multi_thread();
        builder.thread_name("ringscan-lane").worker_threads(width).thread_stack_size(STACK_BYTES);
        builder.on_thread_start(move || starting.add_current()).on_thread_stop(move || ending.remove_current());
        let runtime = builder.enable_all().build()?;
        count.fetch_add(1, Relaxed);
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime), threads, count: Arc::clone(count) })
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.count.fetch_sub(1, Relaxed);
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Threads {
    fn add_current(&self) {
        IS_ON_LANE.set(true);
        let (mut list, thread) = (self.0.lock(), ThreadHandle::current());
        list.living.push(thread);
        if list.gives_way {
            thread.give_way(NICE_STEPS);
        }
    }

    fn remove_current(&self) {
        let (mut list, thread) = (self.0.lock(), ThreadHandle::current());
        list.living.retain(|other| *other != thread);
        list.time_of_ended += thread.processor_time();
    }

    pub(super) fn give_way(&self) {
        let mut list = self.0.lock();
        if !std::mem::replace(&mut list.gives_way, true) {
            list.living.iter().for_each(|thread| thread.give_way(NICE_STEPS));
        }
    }

    pub(super) fn processor_time(&self) -> Duration {
        let list = self.0.lock();
        list.time_of_ended + list.living.iter().map(|thread| thread.processor_time()).sum()
    }
}
