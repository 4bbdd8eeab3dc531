//! A node that takes an operator's place in a finished plan, and changes only how the operator is started.
//!
//! It has the operator's name, inputs and metrics, so the plan keeps its shape in `EXPLAIN ANALYZE`, on workers too. It has
//! the operator's demands on its inputs, since a table may put a finished plan inside another, which is then optimized.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{OrderingRequirements, PhysicalExpr};
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, PlanProperties,
};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// What a stand-in does when it is asked for its operator's rows. A copy of the plan gets a clone.
pub(crate) trait Role: fmt::Debug + Clone + Send + Sync + 'static {
    fn execute(
        &self,
        operator: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream>;

    fn stand_in_for(self, operator: Plan) -> Plan {
        Arc::new(StandIn { inner: operator, role: self })
    }
}

#[derive(Debug)]
struct StandIn<R> {
    inner: Plan,
    role: R,
}

impl<R: Role> StandIn<R> {
    fn around(&self, inner: Plan) -> Plan {
        self.role.clone().stand_in_for(inner)
    }
}

impl<R: Role> DisplayAs for StandIn<R> {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_as(format, f)
    }
}

impl<R: Role> ExecutionPlan for StandIn<R> {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.inner.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.inner.input_distribution_requirements()
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        self.inner.required_input_ordering()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.inner.maintains_input_order()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.inner.benefits_from_input_partitioning()
    }

    fn children(&self) -> Vec<&Plan> {
        self.inner.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(self.around(replace_children_if_necessary(Arc::clone(&self.inner), children)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.around(Arc::clone(&self.inner).reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        Some(self.around(self.inner.with_new_state(state)?))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.inner.metrics()
    }

    fn fetch(&self) -> Option<usize> {
        self.inner.fetch()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.role.execute(&self.inner, partition, context)
    }
}
