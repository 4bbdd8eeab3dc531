//! The queries that are running, and those that have ended lately.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use datafusion::common::{exec_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use parking_lot::Mutex;

use super::lanes::{Lane, Niceness};
use super::{Host, QueryHandle, QueryRecord, QueryState, Stopped, Tracked};
use crate::tenant::Caller;

/// For each tenant, so that a busy one does not wipe out the others' history.
const RECENT_MAX: usize = 500;

pub(crate) type QueryLog = Box<dyn Fn(&QueryRecord) + Send + Sync>;

pub(crate) struct Registry {
    last_id: AtomicU64,
    queries: Mutex<Queries>,
    log: Option<QueryLog>,
}

#[derive(Default)]
struct Queries {
    running: BTreeMap<u64, Arc<Tracked>>,
    recent: BTreeMap<String, VecDeque<QueryRecord>>,
}

impl Registry {
    pub(super) fn new(log: Option<QueryLog>) -> Self {
        Self { last_id: AtomicU64::new(0), queries: Mutex::default(), log }
    }

    pub(super) fn running(&self) -> Vec<Arc<Tracked>> {
        self.queries.lock().running.values().cloned().collect()
    }

    /// Those that `caller` may see, in the order in which they began.
    pub(crate) fn records(&self, caller: &Caller) -> Vec<QueryRecord> {
        let queries = self.queries.lock();
        let running: Vec<_> = queries.running.values().cloned().collect();
        let recent = queries.recent.iter().filter(|(tenant, _)| caller.sees_queries_of(tenant));
        let mut records: Vec<_> = recent.flat_map(|(_, records)| records).cloned().collect();
        drop(queries);
        let running = running.iter().filter(|query| caller.sees_queries_of(query.caller.tenant_name()));
        records.extend(running.map(|query| query.record()));
        records.sort_unstable_by_key(|record| record.id);
        records
    }

    /// Another tenant's query gets the same answer as one that is not there.
    pub(crate) fn kill(&self, caller: &Caller, id: u64) -> Result<()> {
        let query = self.queries.lock().running.get(&id).cloned();
        match query.filter(|query| caller.sees_queries_of(query.caller.tenant_name())) {
            Some(query) => query.stop(Stopped::Killed),
            None => return plan_err!("no query with the id {id} is running; see system.queries"),
        }
        Ok(())
    }

    pub(super) fn retire(&self, query: &Tracked, record: QueryRecord) {
        let mut queries = self.queries.lock();
        let _removed = queries.running.remove(&query.id);
        if query.is_quiet.load(Relaxed) && record.state == QueryState::Finished {
            return;
        }
        let recent = queries.recent.entry(record.tenant.clone()).or_default();
        if recent.len() == RECENT_MAX {
            recent.pop_front();
        }
        recent.push_back(record.clone());
        drop(queries);

        let (id, tenant, state) = (record.id, &record.tenant, record.state.name());
        match &record.error {
            Some(error) if query.caller.is_isolated && record.state != QueryState::Cancelled => {
                tracing::warn!(target: "ringscan::query", id, tenant, state, "a query failed: {error}");
            }
            _ => {
                tracing::debug!(target: "ringscan::query", id, tenant, state, elapsed = ?record.elapsed, "a query ended")
            }
        }
        if let Some(log) = &self.log {
            log(&record);
        }
    }
}

/// A query from the moment that it is asked for. If this is dropped before the query has ended, it is cancelled.
#[derive(Debug)]
#[must_use]
pub struct Begun {
    pub(super) query: Arc<Tracked>,
    pub(super) host: Arc<Host>,
}

impl Begun {
    /// The tenant's time limit applies too.
    pub(crate) fn new(host: &Arc<Host>, caller: &Caller, text: &str, timeout: Option<Duration>) -> Result<Self> {
        let timeout = timeout.into_iter().chain(caller.tenant.as_ref().and_then(|tenant| tenant.timeout)).min();
        let id = host.registry.last_id.fetch_add(1, Relaxed) + 1;
        let query = Arc::new(Tracked::new(host, id, caller, text, timeout));
        host.registry.queries.lock().running.insert(id, Arc::clone(&query));
        let this = Self { query, host: Arc::clone(host) };
        if this.query.is_guarded {
            this.note(host.watch.start(host))?;
        }
        Ok(this)
    }

    /// Lets others see and cancel the query.
    pub fn handle(&self) -> QueryHandle {
        QueryHandle(Arc::clone(&self.query))
    }

    /// Keeps any message that may quote a parameter out of the query's record.
    pub fn note_parameters(&self) {
        self.query.has_parameters.store(true, Relaxed);
    }

    /// Ends the query if `result` is an error.
    pub fn note<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(error) = &result {
            self.query.end(Err(error));
        }
        result
    }

    /// Gives the query threads of its own, or ends it.
    pub(super) fn take_lane(&self, niceness: Niceness) -> Result<Lane> {
        let lane = self.host.lanes.take(self.host.cores, niceness);
        let lane =
            self.note(lane.map_err(|error| exec_datafusion_err!("cannot start the query's threads: {error}")))?;
        self.query.run_on(&lane.threads);
        Ok(lane)
    }

    /// Ends a query that was only described, and leaves no record of it.
    pub fn withdraw(self) {
        self.query.is_quiet.store(true, Relaxed);
        self.query.end(Ok(()));
    }
}

impl Drop for Begun {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.query.end(Err(&panicked()));
        }
        self.query.stop(Stopped::Killed);
    }
}

pub(super) fn panicked() -> DataFusionError {
    exec_datafusion_err!("the query failed inside DataFusion")
}
