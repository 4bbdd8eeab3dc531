//! Keeps an `OFFSET` skipping the rows that its own `ORDER BY` puts first.
//!
//! DataFusion moves sorts and their limits down the plan as if an offset were not there, and drops a sort below one if
//! its key is not selected. So each offset has its sorts placed as a query of its own, and is sealed while the rest do.

use std::fmt;
use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::output_requirements::OutputRequirements;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::Plan;

/// DataFusion's own rule, on each part between offsets.
pub(super) fn ensure_requirements(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let sealed = plan.transform_up(|node| {
        if node.downcast_ref::<GlobalLimitExec>().is_none_or(|limit| limit.skip() == 0) {
            return Ok(Transformed::no(node));
        }
        let marked = OutputRequirements::new_add_mode().optimize(node, config)?;
        let placed = EnsureRequirements::new().optimize(marked, config)?;
        Ok(Transformed::yes(Arc::new(Sealed(OutputRequirements::new_remove_mode().optimize(placed, config)?)) as Plan))
    });
    let opened = EnsureRequirements::new().optimize(sealed?.data, config)?.transform_down(|node| {
        let inside = node.downcast_ref::<Sealed>().map(|sealed| Arc::clone(&sealed.0));
        Ok(inside.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(opened?.data)
}

/// A plan that looks like a leaf.
#[derive(Debug)]
struct Sealed(Plan);

impl DisplayAs for Sealed {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Sealed {
    fn name(&self) -> &str {
        "Sealed"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a sealed plan was run")
    }
}
