//! Checkpoints in the aggregates of windows, which DataFusion works out for a whole partition in one step.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::resources_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Expr, LogicalPlan, ReversedUDAF, Signature, WindowFunctionDefinition,
};
use datafusion::scalar::ScalarValue;
use ringscan::internal::Size;

use crate::running::Tracked;

/// These take the same time and room for each row. Other rules know them by their types, so they stay as they are.
const PLAIN: [&str; 5] = ["count", "sum", "avg", "min", "max"];

pub(crate) fn guard_windows(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up_with_subqueries(|node| match node {
        LogicalPlan::Window(_) => node.map_expressions(|expression| expression.transform_up(guard_call)),
        _ => Ok(Transformed::no(node)),
    });
    Ok(guarded?.data)
}

fn guard_call(mut expression: Expr) -> Result<Transformed<Expr>> {
    if let Expr::WindowFunction(call) = &mut expression
        && let WindowFunctionDefinition::AggregateUDF(function) = &mut call.fun
        && !PLAIN.contains(&function.name())
    {
        *function = guarded(function);
        return Ok(Transformed::yes(expression));
    }
    Ok(Transformed::no(expression))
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
        let bytes = if rows > 1 { rows.saturating_mul(own_bytes(&value)) } else { 0 };
        if bytes > query.memory_bytes_max {
            return resources_err!("a window's values would take {}, since each row gets its own", Size(bytes as u64));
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

/// What each copy of a value takes in an array, without what it shares with others.
fn own_bytes(value: &ScalarValue) -> usize {
    match value {
        ScalarValue::List(list) => {
            let items = list.value(0);
            let width = items.data_type().primitive_width();
            if items.data_type().is_string() && *items.data_type() != DataType::Utf8View {
                return items.to_data().get_slice_memory_size().unwrap_or(0);
            }
            items.len() * width.unwrap_or(4)
        }
        other => other.try_as_str().flatten().map_or(0, str::len),
    }
}
