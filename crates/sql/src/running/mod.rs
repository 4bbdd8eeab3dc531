//! Running queries side by side, so that none can take the others' places, threads or memory.
//!
//! ```text
//! Begun ─▶ plan ─▶ gate (lines) ─▶ execution ─▶ rows
//!   │                                 │ on a lane, if the session is isolated
//!   └─ Tracked ◀── checkpoints ───────┘
//!         ▲
//!         └── watch: deadlines, time slices, the memory backstop
//! ```
//!
//! A worker has no gate. The `stages` that it is sent of one query are tracked as one query, on one lane, and the
//! coordinator's `crew` tells it when to hold them.

mod backstop;
mod crew;
#[cfg(test)]
mod crowding_tests;
mod execution;
mod gate;
mod lanes;
mod lines;
mod memory;
mod record;
mod registry;
mod stages;
mod stopped;
mod stream;
mod tracked;
mod watch;

use std::fmt;
use std::sync::Arc;

pub use self::crew::{Answer, Crew, Member};
pub(crate) use self::execution::Execution;
use self::gate::Gate;
pub use self::gate::Overloaded;
use self::lanes::Lanes;
pub(crate) use self::lines::{Demand, LineLimits};
pub(crate) use self::memory::{Budget, QueryPool};
pub use self::record::{QueryRecord, QueryState};
pub use self::registry::Begun;
pub(crate) use self::registry::{QueryLog, Registry};
pub use self::stages::{Hold, Stage, Stages, Terms};
pub use self::stopped::{Stopped, WorkerLost};
pub use self::stream::{QueryHandle, QueryStream};
pub(crate) use self::tracked::Tracked;
use self::watch::Watch;

/// What all clones of a session share, whatever their tables.
pub(crate) struct Host {
    pub(crate) registry: Registry,
    pub(crate) budget: Arc<Budget>,
    pub(crate) limits: LineLimits,
    gate: Gate,
    lanes: Lanes,
    watch: Watch,
    cores: usize,
    /// The engine's budget.
    pool_bytes: usize,
}

impl Host {
    pub(crate) fn new(limits: LineLimits, budget: Arc<Budget>, pool_bytes: usize, log: Option<QueryLog>) -> Arc<Self> {
        Arc::new(Self {
            registry: Registry::new(log),
            budget,
            limits,
            gate: Gate::new(limits),
            lanes: Lanes::default(),
            watch: Watch::default(),
            cores: ringscan::internal::limits::cores(),
            pool_bytes,
        })
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("limits", &self.limits).finish_non_exhaustive()
    }
}
