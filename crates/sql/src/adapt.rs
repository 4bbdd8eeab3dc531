//! Arrays in the form in which DataFusion gives right answers for them.
//!
//! - Operators merge the dictionaries of batches, so 8-bit keys overflow as soon as two files differ.
//! - Few operators take run-end encoding, and 16-bit run ends overflow when batches are joined.
//! - Taking a field out of a struct ignores the struct's nulls, and pyarrow leaves valid zeros under them.
//! - Some kernels ignore nulls among a dictionary's values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, StructArray, make_array};
use arrow::compute::{cast, nullif};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, Schema, SchemaRef};
use arrow::error::Result;
use ringscan::internal::distinct_names;
pub(crate) use ringscan_functions::values;
pub use ringscan_writer::{compact, map_children};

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

/// Rows from elsewhere, as SQL sees those of a table.
pub(crate) fn adapt_all(schema: &Schema, batches: &[RecordBatch]) -> Result<(SchemaRef, Vec<RecordBatch>)> {
    let named = schema.fields().iter().zip(distinct_names(schema.fields()));
    let fields: Vec<_> = named.map(|(field, name)| sql_field(field).with_name(name).with_nullable(true)).collect();
    let schema = Arc::new(Schema::new(fields));
    let adapted = |batch: &RecordBatch| {
        let columns =
            batch.columns().iter().zip(schema.fields()).map(|(column, field)| adapt(column, field.data_type()));
        let counted = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(Arc::clone(&schema), columns.collect::<Result<_>>()?, &counted)
    };
    Ok((Arc::clone(&schema), batches.iter().map(adapted).collect::<Result<_>>()?))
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
