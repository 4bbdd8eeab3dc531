//! The barrier in a physical plan.

use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::statistics::{ChildStats, StatisticsArgs};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, SortOrderPushdownResult};
use futures::StreamExt;

use super::conceal;
use super::unused_values::without_unused_values;
use crate::running::{Tracked, WorkerLost};
use crate::scan_filter::is_dynamic;
use crate::source::{Distributed, NO_ANSWER, after_travel, for_travel, lost_worker};

type Plan = Arc<dyn ExecutionPlan>;

/// The rows of a view, for a tenant who may not see what is below it.
#[derive(Debug, Clone)]
pub struct ViewExec {
    view: String,
    input: Plan,
    /// Set in a plan that is only explained. The node then shows no input.
    is_leaf: bool,
}

impl ViewExec {
    /// `input` gives the view's rows.
    pub fn above(input: Plan, view: &str) -> Plan {
        Arc::new(Self { view: view.into(), input, is_leaf: false })
    }

    pub(super) fn hiding(input: Plan, view: &str) -> Plan {
        Arc::new(Self { view: view.into(), input, is_leaf: true })
    }

    /// The view's name.
    pub fn view(&self) -> &str {
        &self.view
    }
}

impl DisplayAs for ViewExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if format == DisplayFormatType::TreeRender {
            f.write_str(&self.view)
        } else {
            write!(f, "ViewExec: {}", self.view)
        }
    }
}

impl ExecutionPlan for ViewExec {
    fn name(&self) -> &str {
        "ViewExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        if self.is_leaf { Vec::new() } else { vec![&self.input] }
    }

    /// The rows do keep their order. Saying so would let a sort, and the expressions of its keys, move below the barrier.
    fn maintains_input_order(&self) -> Vec<bool> {
        vec![false; self.children().len()]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.children().len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        if self.is_leaf {
            return Ok(self);
        }
        Ok(Self::above(children.pop().ok_or_else(|| internal_datafusion_err!("a view has one input"))?, &self.view))
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        self.children().iter().map(|_| ChildStats::At(partition)).collect()
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(inputs.first().cloned().unwrap_or_else(|| Arc::new(Statistics::new_unknown(&self.schema()))))
    }

    fn supports_limit_pushdown(&self) -> bool {
        !self.is_leaf
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    /// The dynamic filter of a top-k or a join only compares its keys, so it cannot fail if those are columns.
    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let is_safe = |filter: &Arc<dyn PhysicalExpr>| {
            is_dynamic(filter)
                && filter.expression_id().is_some()
                && filter.children().iter().all(|key| key.is::<Column>())
        };
        if phase == FilterPushdownPhase::Post && filters.iter().all(is_safe) {
            return FilterDescription::from_children(filters, &self.children());
        }
        Ok(FilterDescription::all_unsupported(&filters, &self.children()))
    }

    fn try_pushdown_sort(&self, order: &[PhysicalSortExpr]) -> Result<SortOrderPushdownResult<Plan>> {
        if self.is_leaf || !order.iter().all(|key| key.expr.is::<Column>()) {
            return Ok(SortOrderPushdownResult::Unsupported);
        }
        Ok(self.input.try_pushdown_sort(order)?.map(|input| Self::above(input, &self.view)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        // On a worker there is no session, and errors have to travel.
        let is_on_worker = context.session_config().get_extension::<Tracked>().is_none();
        let is_on_cluster = is_on_worker || context.session_config().get_extension::<Distributed>().is_some();
        let conceal = move |error| {
            let error = after_travel(error);
            // The cause is left out, since a hidden row could have supplied its text.
            if is_on_cluster && let Some(lost) = lost_worker(&error) {
                tracing::warn!(target: "ringscan::cluster", "a view could not be read: {lost}");
                return WorkerLost(NO_ANSWER.into()).into();
            }
            if is_on_worker { for_travel(conceal(error)) } else { conceal(error) }
        };
        let batches = self.input.execute(partition, context).map_err(conceal)?;
        let batches = batches.map(move |batch| batch.and_then(without_unused_values).map_err(conceal));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
