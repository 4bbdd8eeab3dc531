//! Checkpoints in the functions of windows, which DataFusion works out for a whole partition in one step.
//!
//! An aggregate is guarded in the logical plan, since a physical window does not show its `FILTER`, and so cannot be made again.
//! Only its name reaches a worker, which guards it anew. Any other function is guarded in the physical plan, wherever that runs.

mod aggregates;
mod values;

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::resources_err;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowExpr};
use datafusion::scalar::ScalarValue;
use ringscan::internal::Size;

pub(super) use self::aggregates::guard_logical_aggregates;
use super::Plan;
use crate::running::Tracked;

type Window = Arc<dyn WindowExpr>;

/// Guards `first_value`, `lag` and the like. Any node but a window stays as it is.
pub(super) fn guard_values(node: Plan, query: &Arc<Tracked>) -> Result<Plan> {
    let has_whole_partitions = node.is::<WindowAggExec>();
    Ok(replace_windows(node, |window| Ok(values::guard(window, query, has_whole_partitions)))?.data)
}

/// Guards the aggregates in all windows of a plan that has come from a coordinator.
pub(super) fn guard_received_aggregates(plan: Plan) -> Result<Plan> {
    let guarded = plan.transform_up(|node| {
        let Some(input) = node.children().first().map(|input| input.schema()) else { return Ok(Transformed::no(node)) };
        replace_windows(node, |window| aggregates::guard_received(window, &input))
    });
    Ok(guarded?.data)
}

fn replace_windows(node: Plan, replace: impl Fn(&Window) -> Result<Window>) -> Result<Transformed<Plan>> {
    let replaced = |windows: &[Window]| windows.iter().map(&replace).collect::<Result<Vec<_>>>();
    if let Some(whole) = node.downcast_ref::<WindowAggExec>() {
        let (windows, input) = (replaced(whole.window_expr())?, Arc::clone(whole.input()));
        let is_partitioned = !whole.partition_keys().is_empty();
        return Ok(Transformed::yes(Arc::new(WindowAggExec::try_new(windows, input, is_partitioned)?)));
    }
    if let Some(bounded) = node.downcast_ref::<BoundedWindowAggExec>() {
        let (windows, input) = (replaced(bounded.window_expr())?, Arc::clone(bounded.input()));
        let (order, is_partitioned) = (bounded.input_order_mode.clone(), !bounded.partition_keys().is_empty());
        return Ok(Transformed::yes(Arc::new(BoundedWindowAggExec::try_new(windows, input, order, is_partitioned)?)));
    }
    Ok(Transformed::no(node))
}

/// Refuses values that are about to be copied into one array, if the query could not hold it.
fn check_copies(bytes: usize, query: &Tracked) -> Result<()> {
    if bytes > query.memory_bytes_max {
        return resources_err!("a window's values would take {}, since each row gets its own", Size(bytes as u64));
    }
    Ok(())
}

/// What each copy of a value takes in an array, without what it may share with others.
fn own_bytes(value: &ScalarValue) -> usize {
    let items = match value {
        ScalarValue::List(list) => list.value(0),
        ScalarValue::LargeList(list) => list.value(0),
        ScalarValue::Utf8(Some(text)) | ScalarValue::LargeUtf8(Some(text)) => return text.len(),
        ScalarValue::Binary(Some(bytes)) | ScalarValue::LargeBinary(Some(bytes)) => return bytes.len(),
        _ => return 0,
    };
    match items.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => items.to_data().get_slice_memory_size().unwrap_or(0),
        other => items.len() * other.primitive_width().unwrap_or(4),
    }
}
