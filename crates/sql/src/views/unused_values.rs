//! Takes the values that no row uses out of a batch.
//!
//! A filter leaves a dictionary whole, and a slice keeps all of a list's items. A cast works on all of those, and its error
//! would quote one. `CASE` leaves the values that it masks under their nulls, where a client could read them.

use arrow::array::{Array, ArrayRef, AsArray, MutableArrayData, RecordBatch, RecordBatchOptions, make_array};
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
    let column = &blank_under_nulls(column)?;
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

fn blank_under_nulls(column: &ArrayRef) -> Result<ArrayRef> {
    let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) else { return Ok(column.clone()) };
    let data = column.to_data();
    let mut copy = MutableArrayData::new(vec![&data], true, data.len());
    for (start, end) in nulls.valid_slices().chain([(data.len(), data.len())]) {
        copy.try_extend_nulls(start - copy.len())?;
        copy.try_extend(0, start, end)?;
    }
    Ok(make_array(copy.freeze()))
}
