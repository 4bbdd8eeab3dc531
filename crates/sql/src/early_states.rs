//! Has a partial aggregate hand its states on often, if they keep every row anyway, as a funnel's do.
//!
//! Holding such states saves the final aggregate next to nothing, and a table of all groups outgrows the processor's caches.
//! DataFusion hands states on only when memory runs out, so this query's memory pool says that it has.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::resources_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use parking_lot::Mutex;
use ringscan_functions::keeps_every_row;

const STATE_BYTES_MAX: usize = 8 << 20;
/// Should DataFusion rename this, such queries only get slower.
const PARTIAL_AGGREGATE: &str = "PartialHashAggregateStream";

pub(crate) fn with_early_states(context: TaskContext, plan: &Arc<dyn ExecutionPlan>) -> Result<TaskContext> {
    let keeps_rows = |aggregate: &AggregateExec| {
        *aggregate.mode() == AggregateMode::Partial
            && aggregate.aggr_expr().iter().any(|call| keeps_every_row(call.fun()))
    };
    if !plan.exists(|node| Ok(node.downcast_ref().is_some_and(keeps_rows)))? {
        return Ok(context);
    }
    let runtime = context.runtime_env();
    let memory_pool = Arc::new(EarlyStates { pool: Arc::clone(&runtime.memory_pool), refused: Mutex::default() });
    Ok(context.with_runtime(Arc::new(RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&runtime) })))
}

#[derive(Debug)]
struct EarlyStates {
    pool: Arc<dyn MemoryPool>,
    /// The consumers whose last request was refused here. Refusing the next one too would fail the query.
    refused: Mutex<HashSet<usize>>,
}

impl fmt::Display for EarlyStates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pool.fmt(f)
    }
}

impl MemoryPool for EarlyStates {
    fn name(&self) -> &str {
        self.pool.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.pool.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.pool.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.pool.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let consumer = reservation.consumer();
        if consumer.name().starts_with(PARTIAL_AGGREGATE) {
            let mut refused = self.refused.lock();
            if !refused.remove(&consumer.id()) && reservation.size() + bytes > STATE_BYTES_MAX {
                refused.insert(consumer.id());
                return resources_err!("{} should hand its states on", consumer.name());
            }
        }
        self.pool.try_grow(reservation, bytes)
    }

    fn reserved(&self) -> usize {
        self.pool.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.pool.memory_limit()
    }
}
