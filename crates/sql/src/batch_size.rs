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
use datafusion::physical_plan::sorts::sort::SortExec;
use serde::{Deserialize, Serialize};

use crate::formats::OtherSource;
use crate::source::{Distributed, RingscanSource};

/// Each partition's share of the query memory holds this many batches.
const BATCHES_PER_PARTITION: usize = 32;
/// A sort sets aside no more than one part in this many of its partition's share before it starts.
const SORT_RESERVE_PARTS: usize = 32;
/// What operators add to a row, however narrow it is.
const ROW_BYTES_MIN: usize = 32;
/// The most that is set aside for one batch, however much memory queries may have.
const RESERVED_BYTES_MAX: usize = 16 << 20;
/// What a value of no fixed width counts for: the size of a string view.
const VIEW_BYTES: usize = 16;
/// A sort that runs beside others has only a part of the memory, so its batches are sized for this many.
const SORTS_AT_ONCE: usize = 4;
/// What a merge sets aside for each spill that it reads, in batches.
const BATCHES_PER_MERGED_SPILL: usize = 4;

pub(crate) struct BatchSize {
    pub(crate) rows: usize,
    /// Left to itself, the first partition to merge its spills would take all the memory, and the others would fail.
    pub(crate) merged_spills_max: usize,
}

/// What the size of a plan's batches depends on, besides the memory.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct PlanShape {
    /// The widest row, as an operator sets room aside for it.
    reserved_bytes: usize,
    /// The same, or as it is stored if that is more.
    row_bytes: usize,
    sorts: bool,
    partitions: usize,
}

impl PlanShape {
    pub(crate) fn of(
        plan: &Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
        distributed: Option<&Distributed>,
    ) -> Result<Self> {
        let (mut reserved_bytes, mut sorts) = (ROW_BYTES_MIN, false);
        plan.apply(|node| {
            reserved_bytes = reserved_bytes.max(reserved_row_bytes(&node.schema()));
            sorts |= node.is::<SortExec>() && node.fetch().is_none();
            Ok(TreeNodeRecursion::Continue)
        })?;
        let scanned_bytes =
            RingscanSource::all_in(plan.as_ref(), distributed).into_iter().filter_map(RingscanSource::row_bytes);
        let scanned_bytes =
            scanned_bytes.chain(OtherSource::all_in(plan.as_ref()).into_iter().map(|scan| scan.row_bytes));
        let row_bytes = reserved_bytes.max(scanned_bytes.max().unwrap_or(0) as usize);
        Ok(Self { reserved_bytes, row_bytes, sorts, partitions: config.execution.target_partitions })
    }

    /// `memory_bytes` is the query memory that the plan could have alone.
    pub(crate) fn batch_size(self, config: &ConfigOptions, memory_bytes: usize) -> BatchSize {
        let (partition_bytes, row_bytes) = (memory_bytes / self.partitions.max(1), self.row_bytes.max(1));
        let share_bytes = partition_bytes / BATCHES_PER_PARTITION / if self.sorts { SORTS_AT_ONCE } else { 1 };
        let rows = (share_bytes / row_bytes).min(RESERVED_BYTES_MAX / self.reserved_bytes.max(1));
        let rows = rows.min(config.execution.batch_size.get()).max(1);
        let merged_spills_max = (partition_bytes / 2 / BATCHES_PER_MERGED_SPILL / (rows * row_bytes)).max(2);
        BatchSize { rows, merged_spills_max }
    }
}

/// Each partition of a sort sets some memory aside before it starts. This lowers the amount if the query has little.
pub(crate) fn fit_sorts(config: &mut ConfigOptions, memory_bytes: usize) {
    let execution = &mut config.execution;
    let bytes_max = memory_bytes / SORT_RESERVE_PARTS / execution.target_partitions.max(1);
    execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(bytes_max);
}

fn reserved_row_bytes(schema: &Schema) -> usize {
    schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(VIEW_BYTES)).sum()
}

/// Gives filters the plan's [`BatchSize`]. Other operators take theirs from the context that they run in, but a filter
/// keeps the number that it was planned with.
#[derive(Debug)]
pub(crate) struct SizeFilterBatches {
    pub(crate) memory_bytes: usize,
}

impl PhysicalOptimizerRule for SizeFilterBatches {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let rows = PlanShape::of(&plan, config, None)?.batch_size(config, self.memory_bytes).rows;
        shorten_filters(plan, rows)
    }

    fn name(&self) -> &str {
        "SizeFilterBatches"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Has no filter give batches of more than so many rows.
pub(crate) fn shorten_filters(plan: Arc<dyn ExecutionPlan>, rows: usize) -> Result<Arc<dyn ExecutionPlan>> {
    let sized = plan.transform_up(|node| match node.downcast_ref::<FilterExec>() {
        Some(filter) if filter.batch_size() > rows => Ok(Transformed::yes(Arc::new(filter.with_batch_size(rows)?))),
        _ => Ok(Transformed::no(node)),
    });
    Ok(sized?.data)
}
