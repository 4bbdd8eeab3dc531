//! Keeps a tenant from learning anything of the rows that a view leaves out.
//!
//! An optimizer is free to work a query's expressions out before a view's filter, and an error would then quote a hidden row:
//! `WHERE CAST(email AS INT) = 0`. So a tenant's view has a barrier on top. Only filters that cannot fail go below it, and
//! what comes up has no values that its rows do not use, and no message from below.

mod barrier;
mod confined;
mod exec;
mod unused_values;

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use ringscan::internal::conflict_of;

pub(crate) use self::barrier::{PushSafeFilters, has_barrier};
pub(crate) use self::confined::{Confined, Explaining};
pub use self::exec::ViewExec;
use crate::guards::guard_logical;
use crate::running::{QueryState, Tracked, WorkerLost};

/// DataFusion's planner, which knows barriers too, and readies the plan of a guarded query for its checkpoints.
#[derive(Debug)]
pub struct Planner;

#[async_trait]
impl QueryPlanner for Planner {
    async fn create_physical_plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(barrier::BarrierPlanner)]);
        if Tracked::current().is_none() {
            return planner.create_physical_plan(plan, session).await;
        }
        planner.create_physical_plan(&guard_logical(plan.clone(), session)?, session).await
    }
}

/// A table's metadata may count all its rows, and the mark of a conflict names its files.
pub(crate) fn conceal_metadata(schema: &Schema) -> SchemaRef {
    let unmarked = |field: &FieldRef| match conflict_of(field) {
        Some(_) => Arc::new(Field::clone(field).with_metadata(Default::default())),
        None => Arc::clone(field),
    };
    Arc::new(Schema::new(schema.fields().iter().map(unmarked).collect::<Fields>()))
}

/// An error from below a barrier, without its message, which goes to the log. It keeps its kind.
pub(crate) fn conceal(error: DataFusionError) -> DataFusionError {
    const MESSAGE: &str = "a view could not be read; the server's log has the cause";
    let says_nothing = match crate::engine_error(&error) {
        Some(error) => error.to_string() == MESSAGE,
        None => {
            !matches!(QueryState::after(&error), QueryState::Invalid | QueryState::Failed)
                || crate::find_cause::<WorkerLost>(&error).is_some()
        }
    };
    if says_nothing {
        return error;
    }
    tracing::warn!(target: "ringscan::query", "a view could not be read: {}", crate::error_message(&error));
    let kind = crate::engine_error(&error).map_or(ringscan::ErrorKind::Schema, ringscan::Error::kind);
    crate::external(ringscan::Error::restated(kind, MESSAGE))
}
