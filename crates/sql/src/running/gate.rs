//! Lets queries wait in the [lines](super::lines), and tells each when it gets or loses its place.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use datafusion::error::{DataFusionError, Result};
use parking_lot::Mutex;

use super::lanes::Niceness;
use super::lines::{Demand, LineLimits, Lines};
use super::{QueryState, Stopped, Tracked};

/// The error, inside [`DataFusionError::External`], of a query that found the
/// [waiting line](crate::SessionBuilder::with_waiting_queries_max) full.
#[derive(Debug)]
#[non_exhaustive]
pub struct Overloaded;

impl Overloaded {
    /// For a line of the server's own.
    #[doc(hidden)]
    pub fn error() -> DataFusionError {
        DataFusionError::External(Box::new(Self))
    }
}

impl fmt::Display for Overloaded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("too many queries are running and waiting; try again later")
    }
}

impl std::error::Error for Overloaded {}

pub(super) struct Gate(Mutex<State>);

struct State {
    lines: Lines,
    queries: HashMap<u64, Arc<Tracked>>,
}

impl Gate {
    pub(super) fn new(limits: LineLimits) -> Self {
        Self(Mutex::new(State { lines: Lines::new(limits, Instant::now()), queries: HashMap::new() }))
    }

    /// Waits for a place, which the query keeps until it [leaves](Self::leave).
    pub(super) async fn enter(&self, query: &Arc<Tracked>, demand: Demand) -> Result<()> {
        query.set_state(QueryState::Waiting);
        let is_let_in = self.change(|state, now| {
            state.queries.insert(query.id, Arc::clone(query));
            state.lines.arrive(query.id, demand, now)
        });
        if !is_let_in {
            return Err(Overloaded::error());
        }
        let placed = query.placed().await;
        if placed.is_err() {
            // It may have been stopped just before it arrived, when there was nothing to leave.
            self.leave(query.id);
        }
        Ok(placed?)
    }

    pub(super) fn leave(&self, id: u64) {
        let _query = self.change(|state, now| {
            state.lines.leave(id, now);
            state.queries.remove(&id)
        });
    }

    /// Gives up the query's place for a time. That fails if too many of its tenant's have done so.
    pub(super) fn pause(&self, query: &Tracked, state: QueryState) -> Result<()> {
        let has_room = self.change(|gate, now| {
            query.is_paused.store(true, SeqCst);
            query.set_state(state);
            gate.lines.pause(query.id, now)
        });
        match state {
            _ if has_room => Ok(()),
            QueryState::Paused => Err(Stopped::Unread.into()),
            _ => Err(Overloaded::error()),
        }
    }

    pub(super) async fn resume(&self, query: &Tracked) -> Result<()> {
        query.set_state(QueryState::Waiting);
        self.change(|state, now| state.lines.resume(query.id, now));
        query.is_paused.store(false, SeqCst);
        Ok(query.placed().await?)
    }

    /// Whether some of a tenant's queries were taken for short, and have proved not to be.
    pub(super) fn has_overdue(&self, tenant: &str) -> bool {
        let state = self.0.lock();
        state.lines.overdue().filter_map(|id| state.queries.get(&id)).any(|query| query.caller.tenant_name() == tenant)
    }

    pub(super) fn tick(&self) {
        self.change(|state, now| {
            state.lines.tick(now);
            for query in state.lines.overdue().filter_map(|id| state.queries.get(&id)) {
                query.give_way(Niceness::Long);
            }
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let state = &mut *self.0.lock();
        let result = change(state, Instant::now());
        for (id, has_place) in state.lines.changes.drain(..) {
            if let Some(query) = state.queries.get(&id) {
                query.set_state(if has_place { QueryState::Running } else { QueryState::Waiting });
            }
        }
        result
    }
}
