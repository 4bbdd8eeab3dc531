//! How many rows a query's batches have. Wide rows get shorter batches.
//!
//! A filter, a join or a repartition sets aside a whole batch for each of its columns as soon as one row arrives, and
//! asks the memory pool for none of it. A top-k above it is then charged for all that, and a sort that spills needs
//! room for several batches in each partition.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;

use crate::source::RingscanSource;

/// Each partition's share of the query memory holds this many batches.
const BATCHES_PER_PARTITION: usize = 32;
/// What operators add to a row, however narrow it is.
const ROW_BYTES_MIN: usize = 32;
/// The most that is set aside for one batch, however much memory queries may have.
const RESERVED_BYTES_MAX: usize = 16 << 20;
/// What a value of no fixed width counts for: the size of a string view.
const VIEW_BYTES: usize = 16;

/// The rows in a batch of this plan. `memory_bytes` is the session's query memory.
pub(crate) fn batch_rows(plan: &Arc<dyn ExecutionPlan>, config: &ConfigOptions, memory_bytes: usize) -> Result<usize> {
    let (mut reserved_bytes, mut row_bytes) = (ROW_BYTES_MIN, 0);
    plan.apply(|node| {
        reserved_bytes = reserved_bytes.max(reserved_row_bytes(&node.schema()));
        let scanned_bytes = RingscanSource::of(node.as_ref()).and_then(RingscanSource::row_bytes);
        row_bytes = row_bytes.max(scanned_bytes.unwrap_or(0) as usize);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let share_bytes = memory_bytes / config.execution.target_partitions.max(1) / BATCHES_PER_PARTITION;
    let rows = (share_bytes / row_bytes.max(reserved_bytes)).min(RESERVED_BYTES_MAX / reserved_bytes);
    Ok(rows.min(config.execution.batch_size.get()).max(1))
}

fn reserved_row_bytes(schema: &Schema) -> usize {
    schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(VIEW_BYTES)).sum()
}

/// Gives filters the plan's [`batch_rows`]. Other operators take theirs from the context that they run in, but a filter
/// keeps the number that it was planned with.
#[derive(Debug)]
pub(crate) struct SizeFilterBatches {
    pub(crate) memory_bytes: usize,
}

impl PhysicalOptimizerRule for SizeFilterBatches {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let rows = batch_rows(&plan, config, self.memory_bytes)?;
        let sized = plan.transform_up(|node| match node.downcast_ref::<FilterExec>() {
            Some(filter) if filter.batch_size() > rows => Ok(Transformed::yes(Arc::new(filter.with_batch_size(rows)?))),
            _ => Ok(Transformed::no(node)),
        });
        Ok(sized?.data)
    }

    fn name(&self) -> &str {
        "SizeFilterBatches"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
