//! Takes the values that no row uses out of a batch.
//!
//! A filter leaves a dictionary whole, and a slice keeps all of a list's items. A cast works on all of those, and its error
//! would quote one.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, make_array};
use arrow::datatypes::DataType;
use datafusion::error::Result;

use crate::adapt::compact;
use crate::dictionaries::cut;

pub(super) fn without_unused_values(batch: RecordBatch) -> Result<RecordBatch> {
    let (schema, columns, rows) = batch.into_parts();
    let columns = columns.iter().map(only_used).collect::<Result<_>>()?;
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

fn only_used(column: &ArrayRef) -> Result<ArrayRef> {
    let column = match column.data_type() {
        DataType::Dictionary(_, values) if !values.is_nested() => return Ok(cut(column)?),
        DataType::Dictionary(..) => cut(column)?,
        other if other.is_nested() => compact(column)?,
        _ => return Ok(column.clone()),
    };
    if let Some(dictionary) = column.as_any_dictionary_opt() {
        return Ok(dictionary.with_values(only_used(dictionary.values())?));
    }
    let data = column.to_data();
    let children = data.child_data().iter().map(|child| Ok(only_used(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}
