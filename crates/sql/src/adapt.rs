//! Arrays in the form in which DataFusion gives right answers for them.
//!
//! - Operators merge the dictionaries of batches, so 8-bit keys overflow as soon as two files differ.
//! - Few operators take run-end encoding, and 16-bit run ends overflow when batches are joined.
//! - Taking a field out of a struct ignores the struct's nulls, and pyarrow leaves valid zeros under them.
//! - Some kernels ignore nulls among a dictionary's values.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, MutableArrayData, StructArray, make_array};
use arrow::compute::{cast, nullif};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, FieldRef};
use arrow::error::Result;
pub(crate) use ringscan_functions::values;

/// A field as SQL sees it.
pub(crate) fn sql_field(field: &Field) -> Field {
    // These can read as null with no null of their own, and the planner would trust the declaration.
    let is_indirect = matches!(field.data_type(), Null | Dictionary(..) | RunEndEncoded(..) | Union(..));
    field.clone().with_data_type(sql_type(field.data_type())).with_nullable(field.is_nullable() || is_indirect)
}

fn sql_type(data_type: &DataType) -> DataType {
    let nested = |field: &Field| field.clone().with_data_type(sql_type(field.data_type()));
    match data_type {
        RunEndEncoded(_, values) => sql_type(values.data_type()),
        Dictionary(keys, values) if keys.primitive_width() < Some(4) => {
            Dictionary(Int32.into(), sql_type(values).into())
        }
        other => map_children(other, nested),
    }
}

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
        | Union(..) => {
            let data = column.to_data();
            let mut copy = MutableArrayData::new(vec![&data], false, data.len());
            copy.try_extend(0, 0, data.len())?;
            without_spare_views(copy.freeze())?
        }
        _ => Arc::clone(column),
    })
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

/// `to` is the [`sql_field`] type of the array's own.
pub(crate) fn adapt(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    match (array.data_type(), to) {
        (RunEndEncoded(_, values), _) => adapt(&cast(array, values.data_type())?, to),
        (Dictionary(..), Dictionary(keys, values)) => {
            let stored = array.as_any_dictionary();
            if array.data_type() == to && !values.is_nested() && stored.values().logical_null_count() == 0 {
                return Ok(Arc::clone(array));
            }
            let keyed =
                cast(stored.keys(), keys)?.to_data().into_builder().data_type(to.clone()).nulls(array.logical_nulls());
            Ok(make_array(keyed.child_data(vec![adapt(stored.values(), values)?.to_data()]).build()?))
        }
        (Struct(_), Struct(fields)) => {
            let is_null = array.nulls().map(|nulls| BooleanArray::new(!nulls.inner(), None));
            let children = array.as_struct().columns().iter().zip(fields).map(|(child, field)| {
                match (field.data_type(), &is_null) {
                    (to @ (Null | Union(..)), _) | (to, None) => adapt(child, to),
                    (to, Some(is_null)) if matches!(child.data_type(), RunEndEncoded(..)) => {
                        nullif(&adapt(child, to)?, is_null)
                    }
                    (to, Some(is_null)) => adapt(&nullif(child, is_null)?, to),
                }
            });
            let children = children.collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                children,
                array.nulls().cloned(),
                array.len(),
            )?))
        }
        _ if to.is_nested() => {
            let data = array.to_data();
            let children = data
                .child_data()
                .iter()
                .map(|child| Ok(adapt(&make_array(child.clone()), &sql_type(child.data_type()))?.to_data()));
            let children: Vec<_> = children.collect::<Result<_>>()?;
            if children.iter().zip(data.child_data()).all(|(adapted, child)| adapted.ptr_eq(child)) {
                return Ok(Arc::clone(array));
            }
            Ok(make_array(data.into_builder().data_type(to.clone()).child_data(children).build()?))
        }
        _ => Ok(Arc::clone(array)),
    }
}
