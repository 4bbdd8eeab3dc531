//! The thread that keeps guarded queries' deadlines, time slices and memory. No query can delay it.

use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use parking_lot::Mutex;
use ringscan::internal::limits;

use super::Host;
use super::backstop::Backstop;
use super::lanes::Niceness;

const TICK: Duration = Duration::from_millis(10);
/// In a whole tick, queries can fill most of what the formula leaves for growth.
const TICK_CLOSE_TO_FORMULA: Duration = Duration::from_millis(2);
/// Queries that need no more than this of each core go before all others.
const SHORTEST_TIME: Duration = Duration::from_millis(15);
/// A query that has been stopped may hold its memory for about this long.
const LINGER: Duration = Duration::from_secs(1);

/// The thread starts with the first guarded query, sleeps while there is none, and ends with the session.
#[derive(Default)]
pub(super) struct Watch(Mutex<Option<Thread>>);

impl Watch {
    pub(super) fn start(&self, host: &Arc<Host>) -> Result<()> {
        let mut watcher = self.0.lock();
        if let Some(thread) = &*watcher {
            thread.unpark();
            return Ok(());
        }
        let host = Arc::downgrade(host);
        let started = thread::Builder::new().name("ringscan-watch".into()).spawn(move || watch(&host));
        *watcher =
            Some(started.map_err(|error| exec_datafusion_err!("cannot start a thread: {error}"))?.thread().clone());
        Ok(())
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(thread) = self.0.get_mut() {
            thread.unpark();
        }
    }
}

fn watch(host: &Weak<Host>) {
    let (mut backstop, mut last_needed) = (Backstop::new(limits::memory_bytes()), Instant::now());
    while let Some(is_needed) = host.upgrade().map(|host| look(&host, &mut backstop)) {
        if is_needed {
            last_needed = Instant::now();
        }
        let tick = if backstop.is_close { TICK_CLOSE_TO_FORMULA } else { TICK };
        if last_needed.elapsed() < LINGER { thread::sleep(tick) } else { thread::park() }
    }
}

/// Returns whether there is anything to watch.
fn look(host: &Host, backstop: &mut Backstop) -> bool {
    let mut queries = host.registry.running();
    queries.retain(|query| query.is_guarded && query.check().is_ok());
    for query in queries.iter().filter(|query| query.record().processor_time > SHORTEST_TIME * host.cores as u32) {
        query.give_way(Niceness::Middling);
    }
    host.gate.tick();
    let is_overflowing = backstop.look(&queries, host);
    !queries.is_empty() || is_overflowing || host.lanes.busy() > 0
}
