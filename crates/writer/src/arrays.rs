//! Changes to arrays and types that keep their values.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, MutableArrayData, RecordBatch, RecordBatchOptions, make_array,
};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, FieldRef};
use arrow::error::Result;

/// The same type, with each field that is directly inside it changed.
pub fn map_children(data_type: &DataType, change: impl Fn(&Field) -> Field) -> DataType {
    let field = |field: &FieldRef| Arc::new(change(field));
    match data_type {
        List(item) => List(field(item)),
        LargeList(item) => LargeList(field(item)),
        ListView(item) => ListView(field(item)),
        LargeListView(item) => LargeListView(field(item)),
        FixedSizeList(item, size) => FixedSizeList(field(item), *size),
        Map(entries, sorted) => Map(field(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(field).collect()),
        Union(fields, mode) => Union(fields.iter().map(|(code, member)| (code, field(member))).collect(), *mode),
        RunEndEncoded(ends, values) => RunEndEncoded(Arc::clone(ends), field(values)),
        Dictionary(keys, values) => {
            Dictionary(keys.clone(), change(&Field::new("", DataType::clone(values), true)).data_type().clone().into())
        }
        other => other.clone(),
    }
}

/// The same values, with nothing behind them that they do not use, except in dictionaries. An IPC writer would
/// store every buffer behind a slice of views, whole, with each batch.
pub fn compact(column: &ArrayRef) -> Result<ArrayRef> {
    Ok(match column.data_type() {
        Utf8View => Arc::new(column.as_string_view().gc()),
        BinaryView => Arc::new(column.as_binary_view().gc()),
        List(_) | LargeList(_) | ListView(_) | LargeListView(_) | FixedSizeList(..) | Map(..) | Struct(_)
        | Union(..) => copy(column)?,
        _ => Arc::clone(column),
    })
}

/// The same values in new memory, but for those of dictionaries.
pub(crate) fn copy(column: &ArrayRef) -> Result<ArrayRef> {
    let data = column.to_data();
    let mut copy = MutableArrayData::new(vec![&data], false, data.len());
    copy.try_extend(0, 0, data.len())?;
    without_spare_views(copy.freeze())
}

fn without_spare_views(data: ArrayData) -> Result<ArrayRef> {
    if data.child_data().is_empty() || matches!(data.data_type(), Dictionary(..)) {
        let array = make_array(data);
        return if matches!(array.data_type(), Utf8View | BinaryView) { compact(&array) } else { Ok(array) };
    }
    let children = data.child_data().iter().map(|child| Ok(without_spare_views(child.clone())?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().child_data(children).build()?))
}

/// The same batch with each column changed. An error names its column.
pub(crate) fn map_columns(
    batch: &RecordBatch,
    mut map: impl FnMut(usize, &ArrayRef) -> anyhow::Result<ArrayRef>,
) -> anyhow::Result<RecordBatch> {
    let mut columns = Vec::new();
    for (at, (column, field)) in batch.columns().iter().zip(batch.schema_ref().fields()).enumerate() {
        columns.push(map(at, column).map_err(|error| error.context(format!("column {:?}", field.name())))?);
    }
    let counted = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), columns, &counted)?)
}
