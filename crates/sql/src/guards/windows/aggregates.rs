//! Guards an aggregate that gives each row of a window a huge value, or takes long over each.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, LogicalPlan, ReversedUDAF, Signature,
    WindowFunctionDefinition,
};
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_plan::windows::create_window_expr;
use datafusion::scalar::ScalarValue;

use super::{Window, check_copies, own_bytes};
use crate::running::Tracked;

/// Whether it takes the same time and room for each row. Physical rules know some of these by their types.
fn is_plain(function: &AggregateUDF, result: &DataType) -> bool {
    result.is_primitive() && ["count", "count_if", "sum", "avg", "min", "max"].contains(&function.name())
}

/// Any node but a window stays as it is.
pub(in crate::guards) fn guard_logical_aggregates(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &node else { return Ok(Transformed::no(node)) };
    let input = Arc::clone(window.input.schema());
    let guard_call = |mut expression: Expr| {
        let result = expression.get_type(&input).unwrap_or(DataType::Null);
        if let Expr::WindowFunction(call) = &mut expression
            && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
            && !is_plain(function, &result)
        {
            *function = guarded(function);
            return Ok(Transformed::yes(expression));
        }
        Ok(Transformed::no(expression))
    };
    node.map_expressions(|expression| match expression {
        Expr::Alias(_) => expression.map_children(guard_call),
        call => guard_call(call),
    })
}

/// Makes the window again, as it was made from its bytes. Those have no `FILTER`, so such a window is never sent.
pub(super) fn guard_received(window: &Window, input: &SchemaRef) -> Result<Window> {
    let plain = window.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
    let sliding = window.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr);
    let Some(call) = plain.or(sliding).filter(|call| !is_plain(call.fun(), call.field().data_type())) else {
        return Ok(Arc::clone(window));
    };
    create_window_expr(
        &WindowFunctionDefinition::AggregateUDF(guarded(&Arc::new(call.fun().clone()))),
        window.name().into(),
        &window.expressions(),
        window.partition_by(),
        window.order_by(),
        Arc::clone(window.get_window_frame()),
        Arc::clone(input),
        call.ignore_nulls(),
        call.is_distinct(),
        None,
    )
}

fn guarded(function: &Arc<AggregateUDF>) -> Arc<AggregateUDF> {
    Arc::new(GuardedAggregate(Arc::clone(function)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct GuardedAggregate(Arc<AggregateUDF>);

impl AggregateUDFImpl for GuardedAggregate {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn window_function_schema_name(&self, call: &WindowFunctionParams) -> Result<String> {
        self.0.window_function_schema_name(call)
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        self.0.return_field(fields)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.0.default_value(data_type)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        match self.0.reverse_udf() {
            ReversedUDAF::Reversed(function) => ReversedUDAF::Reversed(guarded(&function)),
            other => other,
        }
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(GuardedAccumulator { inner: self.0.accumulator(call)?, new_rows: 0 }))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(GuardedAccumulator { inner: self.0.create_sliding_accumulator(call)?, new_rows: 0 }))
    }
}

#[derive(Debug)]
struct GuardedAccumulator {
    inner: Box<dyn Accumulator>,
    /// The rows that have joined the frame since its last value. Each is about to get a copy of the next.
    new_rows: usize,
}

impl Accumulator for GuardedAccumulator {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.new_rows += values.first().map_or(0, |values| values.len());
        self.inner.update_batch(values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let (value, rows) = (self.inner.evaluate()?, std::mem::take(&mut self.new_rows));
        let Some(query) = Tracked::current() else { return Ok(value) };
        query.checkpoint()?;
        if rows > 1 {
            check_copies(rows.saturating_mul(own_bytes(&value)), &query)?;
        }
        Ok(value)
    }

    fn size(&self) -> usize {
        self.inner.size()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.inner.state()
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.inner.merge_batch(states)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.inner.retract_batch(values)
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }
}
