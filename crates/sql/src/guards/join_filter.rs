//! Checkpoints in the filter of a join, which may try any number of pairs of rows without reading or giving a batch.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    HashJoinExec, HashJoinExecBuilder, NestedLoopJoinExec, NestedLoopJoinExecBuilder,
};
use parking_lot::Mutex;

use super::Plan;
use super::pace::{SliceSize, in_slices};
use crate::running::Tracked;

/// Any other node stays as it is.
pub(super) fn guard(node: Plan, query: &Arc<Tracked>) -> Result<Plan> {
    let sliced = |filter: &JoinFilter| {
        let expression = Arc::new(Sliced::new(filter.expression(), query));
        Some(JoinFilter::new(expression, filter.column_indices().to_vec(), Arc::clone(filter.schema())))
    };
    if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>()
        && let Some(filter) = join.filter()
    {
        return Ok(Arc::new(NestedLoopJoinExecBuilder::from(join).with_filter(sliced(filter)).build()?));
    }
    if let Some(join) = node.downcast_ref::<HashJoinExec>()
        && let Some(filter) = join.filter()
    {
        return HashJoinExecBuilder::from(join).with_filter(sliced(filter)).build_exec();
    }
    Ok(node)
}

#[derive(Debug)]
struct Sliced {
    inner: Arc<dyn PhysicalExpr>,
    query: Arc<Tracked>,
    size: Mutex<SliceSize>,
}

impl Sliced {
    fn new(inner: &Arc<dyn PhysicalExpr>, query: &Arc<Tracked>) -> Self {
        Self { inner: Arc::clone(inner), query: Arc::clone(query), size: Mutex::default() }
    }
}

impl PhysicalExpr for Sliced {
    fn return_field(&self, schema: &Schema) -> Result<FieldRef> {
        self.inner.return_field(schema)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        let mut size = *self.size.lock();
        let passed = in_slices(&self.query, batch.num_rows(), &mut size, |rows| {
            self.inner.evaluate(&batch.slice(rows.start, rows.len()))?.into_array(rows.len())
        });
        *self.size.lock() = size;
        passed.map(ColumnarValue::Array)
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.inner]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn PhysicalExpr>>) -> Result<Arc<dyn PhysicalExpr>> {
        let inner = children.first().ok_or_else(|| internal_datafusion_err!("a join's filter is missing"))?;
        Ok(Arc::new(Self::new(inner, &self.query)))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_sql(f)
    }
}

impl fmt::Display for Sliced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl PartialEq for Sliced {
    fn eq(&self, other: &Self) -> bool {
        self.inner.eq(&other.inner)
    }
}

impl Eq for Sliced {}

impl Hash for Sliced {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}
