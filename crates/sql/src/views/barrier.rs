//! The barrier in a logical plan, and the filters that may pass it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, Filter, LogicalPlan, Operator, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

use super::ViewExec;
use crate::compute::keeps_values;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct Barrier {
    view: String,
    input: LogicalPlan,
}

impl Barrier {
    pub(super) fn above(input: LogicalPlan, view: &str) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(Self { view: view.into(), input }) })
    }

    fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(extension) = plan { extension.node.as_any().downcast_ref() } else { None }
    }
}

pub(crate) fn has_barrier(plan: &LogicalPlan) -> bool {
    let is_found = |node: &LogicalPlan| match node {
        LogicalPlan::TableScan(scan) => scan.source.get_logical_plan().is_some_and(|view| has_barrier(&view)),
        other => Barrier::of(other).is_some(),
    };
    let search = plan.apply_with_subqueries(|node| {
        Ok(if is_found(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    !matches!(search, Ok(TreeNodeRecursion::Continue))
}

impl UserDefinedLogicalNodeCore for Barrier {
    fn name(&self) -> &str {
        "View"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View: {}", self.view)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let input = inputs.pop().ok_or_else(|| internal_datafusion_err!("a view has one input"))?;
        Ok(Self { view: self.view.clone(), input })
    }

    fn necessary_children_exprs(&self, columns: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![columns.to_vec()])
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }
}

pub(super) struct BarrierPlanner;

#[async_trait]
impl ExtensionPlanner for BarrierPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let barrier = node.as_any().downcast_ref::<Barrier>().zip(inputs.first());
        Ok(barrier.map(|(barrier, input)| ViewExec::above(Arc::clone(input), &barrier.view)))
    }
}

/// DataFusion's rule that moves filters down, except at a barrier. That rule would let a term pass if it names no column, and
/// `1 / 0 = 1` would then tell whether any row is there. This one lets only terms that cannot fail pass, for scans to skip by.
#[derive(Debug)]
pub(crate) struct PushSafeFilters(pub(crate) Arc<dyn OptimizerRule + Send + Sync>);

impl OptimizerRule for PushSafeFilters {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let (mut terms, mut below) = (Vec::new(), &plan);
        while let LogicalPlan::Filter(filter) = below {
            terms.splice(..0, split_conjunction(&filter.predicate));
            below = &filter.input;
        }
        let Some(barrier) = Barrier::of(below) else { return self.0.rewrite(plan, config) };
        let (safe, others): (Vec<_>, Vec<_>) =
            terms.into_iter().cloned().partition(|term| cannot_fail(term, barrier.input.schema()));
        let Some(safe) = conjunction(safe) else { return Ok(Transformed::no(plan)) };
        let filtered = |predicate, input| Filter::try_new(predicate, Arc::new(input)).map(LogicalPlan::Filter);
        let view = Barrier::above(filtered(safe, barrier.input.clone())?, &barrier.view);
        Ok(Transformed::yes(match conjunction(others) {
            Some(others) => filtered(others, view)?,
            None => view,
        }))
    }
}

/// Whether an expression gives a value for every row, whatever is in it.
fn cannot_fail(expression: &Expr, schema: &DFSchema) -> bool {
    use Operator::*;
    let all = |parts: &[&Expr]| parts.iter().all(|part| cannot_fail(part, schema));
    let is_literal = |part: &Expr| matches!(part, Expr::Literal(..));
    match expression {
        Expr::Column(_) | Expr::Literal(..) => true,
        Expr::BinaryExpr(binary) => {
            matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom | And | Or)
                && all(&[&binary.left, &binary.right])
        }
        Expr::Not(inner)
        | Expr::IsNull(inner)
        | Expr::IsNotNull(inner)
        | Expr::IsTrue(inner)
        | Expr::IsFalse(inner) => all(&[inner]),
        Expr::Between(range) => all(&[&range.expr, &range.low, &range.high]),
        Expr::InList(list) => all(&[&list.expr]) && list.list.iter().all(is_literal),
        // A pattern that is too large fails at the first row that reaches it, and so tells whether there is one.
        Expr::Like(like) => all(&[&like.expr]) && is_short_text(&like.pattern),
        Expr::Cast(cast) => {
            all(&[&cast.expr])
                && cast.expr.get_type(schema).is_ok_and(|from| keeps_values(&from, cast.field.data_type()))
        }
        Expr::ScalarFunction(call) if call.func.inner().is::<GetFieldFunc>() => {
            call.args.split_first().is_some_and(|(whole, names)| all(&[whole]) && names.iter().all(is_literal))
        }
        _ => false,
    }
}

fn is_short_text(expression: &Expr) -> bool {
    const BYTES_MAX: usize = 256;
    matches!(expression, Expr::Literal(value, _) if value.try_as_str().flatten().is_some_and(|text| text.len() <= BYTES_MAX))
}
