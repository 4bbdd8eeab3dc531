//! Computes the windows that sessionising needs a batch at a time: `lag`, `lead`, `row_number`, and running counts and sums.
//!
//! DataFusion keeps a state for each partition and makes a scalar for each row, at many times the cost. Any
//! other window, and any input that is not sorted by the partitions, is left to it.

mod calls;
mod rows;
mod sort_key;

use std::fmt;
use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{OrderingRequirements, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    InputOrderMode, PlanProperties,
};
use futures::{TryStreamExt, stream};

use self::calls::Call;
use self::rows::HeldRows;
use crate::physical::rule;

type Plan = Arc<dyn ExecutionPlan>;

/// This goes after all other physical rules. Its node cannot be sent to a worker.
pub fn batch_windows_rule() -> Arc<dyn PhysicalOptimizerRule + Send + Sync> {
    rule("BatchWindows", |plan, config| {
        let replaced = plan.transform_up(|node| match BatchWindowExec::of(&node, config) {
            Some(ours) => Ok(Transformed::yes(Arc::new(ours))),
            None => Ok(Transformed::no(node)),
        });
        Ok(replaced?.data)
    })
}

#[derive(Debug)]
struct BatchWindowExec {
    /// DataFusion's node, which still answers for the plan's properties.
    original: BoundedWindowAggExec,
    /// The same rows in the same order as the input of `original`.
    input: Plan,
    calls: Vec<Call>,
    metrics: ExecutionPlanMetricsSet,
}

impl BatchWindowExec {
    fn of(node: &Plan, config: &ConfigOptions) -> Option<Self> {
        let original = node.downcast_ref::<BoundedWindowAggExec>()?;
        let (windows, first) = (original.window_expr(), original.window_expr().first()?);
        let is_alike =
            windows.iter().all(|it| it.partition_by() == first.partition_by() && it.order_by() == first.order_by());
        if !is_alike || original.input_order_mode != InputOrderMode::Sorted {
            return None;
        }
        let calls = windows.iter().map(Call::of).collect::<Option<_>>()?;
        let sort = original.input().downcast_ref().and_then(|sort| sort_key::with_one_key(sort, config));
        let input = sort.map_or_else(|| Arc::clone(original.input()), |sort| Arc::new(sort));
        Some(Self { original: original.clone(), input, calls, metrics: ExecutionPlanMetricsSet::new() })
    }
}

impl DisplayAs for BatchWindowExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if format != DisplayFormatType::TreeRender {
            f.write_str("BatchWindowExec: ")?;
        }
        f.write_str(&Vec::from_iter(self.original.window_expr().iter().map(|window| window.name())).join(", "))
    }
}

impl ExecutionPlan for BatchWindowExec {
    fn name(&self) -> &str {
        "BatchWindowExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.original.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.input.output_ordering().cloned().map(OrderingRequirements::from)]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        self.original.input_distribution_requirements()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.original.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        let Ok([input]) = <[Plan; 1]>::try_from(children) else { return internal_err!("a window has one input") };
        let (original, calls) = (self.original.clone(), self.calls.clone());
        Ok(Arc::new(Self { original, input, calls, metrics: ExecutionPlanMetricsSet::new() }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(window) = self.original.window_expr().first() else { return internal_err!("there is no window") };
        let rows = HeldRows::new(Arc::clone(window), self.calls.clone(), self.schema());
        let (input, metrics) =
            (self.input.execute(partition, context)?, BaselineMetrics::new(&self.metrics, partition));
        let batches = stream::try_unfold((Some(input), rows, metrics), |(mut input, mut rows, metrics)| async move {
            while let Some(batches) = &mut input {
                match batches.try_next().await? {
                    Some(batch) => rows.push(batch),
                    None => input = None,
                }
                let timer = metrics.elapsed_compute().timer();
                let ready = rows.take_ready(input.is_none())?;
                timer.done();
                if let Some(batch) = ready {
                    return Ok(Some((batch.record_output(&metrics), (input, rows, metrics))));
                }
            }
            Ok(None)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
