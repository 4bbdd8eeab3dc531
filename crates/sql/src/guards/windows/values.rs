//! Guards a function that picks a value for each row of a window. Each row gets a copy, and may search its whole frame for it.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::error::Result;
use datafusion::logical_expr::window_state::WindowAggState;
use datafusion::logical_expr::{LimitEffect, PartitionEvaluator};
use datafusion::physical_expr::window::{StandardWindowExpr, StandardWindowFunctionExpr};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::scalar::ScalarValue;

use super::{Window, check_copies, own_bytes};
use crate::running::Tracked;

/// An aggregate stays as it is. With `has_whole_partitions`, all the values of a partition go into one array.
pub(super) fn guard(window: &Window, query: &Arc<Tracked>, has_whole_partitions: bool) -> Window {
    let Some(standard) = window.as_any().downcast_ref::<StandardWindowExpr>() else { return Arc::clone(window) };
    let inner = Arc::clone(standard.get_standard_func_expr());
    let function = Arc::new(GuardedFunction { inner, query: Arc::clone(query), has_whole_partitions });
    let frame = Arc::clone(window.get_window_frame());
    Arc::new(StandardWindowExpr::new(function, window.partition_by(), window.order_by(), frame))
}

#[derive(Debug)]
struct GuardedFunction {
    inner: Arc<dyn StandardWindowFunctionExpr>,
    query: Arc<Tracked>,
    has_whole_partitions: bool,
}

impl StandardWindowFunctionExpr for GuardedFunction {
    fn as_any(&self) -> &dyn Any {
        self.inner.as_any()
    }

    fn field(&self) -> Result<FieldRef> {
        self.inner.field()
    }

    fn expressions(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.inner.expressions()
    }

    fn name(&self) -> &str {
        self.inner.name()
    }

    fn create_evaluator(&self) -> Result<Box<dyn PartitionEvaluator>> {
        let (inner, query) = (self.inner.create_evaluator()?, Arc::clone(&self.query));
        Ok(Box::new(GuardedEvaluator { inner, query, given_bytes: self.has_whole_partitions.then_some(0) }))
    }

    fn get_result_ordering(&self, schema: &SchemaRef) -> Option<PhysicalSortExpr> {
        self.inner.get_result_ordering(schema)
    }

    fn limit_effect(&self) -> LimitEffect {
        self.inner.limit_effect()
    }
}

#[derive(Debug)]
struct GuardedEvaluator {
    inner: Box<dyn PartitionEvaluator>,
    query: Arc<Tracked>,
    /// The size of its values so far, if they are all kept. A list takes no memory of its own until they are joined.
    given_bytes: Option<usize>,
}

impl PartitionEvaluator for GuardedEvaluator {
    fn evaluate(&mut self, arguments: &[ArrayRef], frame: &Range<usize>) -> Result<ScalarValue> {
        self.query.checkpoint()?;
        let value = self.inner.evaluate(arguments, frame)?;
        if let Some(bytes) = &mut self.given_bytes {
            *bytes = bytes.saturating_add(own_bytes(&value));
            check_copies(*bytes, &self.query)?;
        }
        Ok(value)
    }

    fn evaluate_all(&mut self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        self.query.checkpoint()?;
        self.inner.evaluate_all(arguments, rows)
    }

    fn evaluate_all_with_rank(&self, rows: usize, ties: &[Range<usize>]) -> Result<ArrayRef> {
        self.query.checkpoint()?;
        self.inner.evaluate_all_with_rank(rows, ties)
    }

    fn memoize(&mut self, state: &mut WindowAggState) -> Result<()> {
        self.inner.memoize(state)
    }

    fn get_range(&self, row: usize, rows: usize) -> Result<Range<usize>> {
        self.inner.get_range(row, rows)
    }

    fn is_causal(&self) -> bool {
        self.inner.is_causal()
    }

    fn supports_bounded_execution(&self) -> bool {
        self.inner.supports_bounded_execution()
    }

    fn uses_window_frame(&self) -> bool {
        self.inner.uses_window_frame()
    }

    fn include_rank(&self) -> bool {
        self.inner.include_rank()
    }
}
