//! Arrow's values as Python's own objects, for `fetchall`. It needs no other library.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, TimeUnit, UInt64Type};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use ringscan_writer::text::formatter;

use crate::errors::from_sql;

type Objects<'py> = Vec<Bound<'py, PyAny>>;

pub(crate) fn tuples<'py>(py: Python<'py>, batch: &RecordBatch) -> PyResult<Vec<Bound<'py, PyTuple>>> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let columns = columns.map(|(field, column)| objects_of(py, field, column)).collect::<PyResult<Vec<_>>>()?;
    (0..batch.num_rows()).map(|row| PyTuple::new(py, columns.iter().map(|column| &column[row]))).collect()
}

/// With the extension types that Python has a type for.
fn objects_of<'py>(py: Python<'py>, field: &Field, array: &ArrayRef) -> PyResult<Objects<'py>> {
    let stored = objects(py, array)?.into_iter();
    match field.extension_type_name() {
        Some("arrow.uuid") => {
            let class = py.import("uuid")?.getattr("UUID")?;
            stored.map(|bytes| if bytes.is_none() { Ok(bytes) } else { class.call1((py.None(), bytes)) }).collect()
        }
        Some("arrow.bool8") => {
            stored.map(|byte| if byte.is_none() { Ok(byte) } else { byte.is_truthy()?.into_bound_py_any(py) }).collect()
        }
        _ => Ok(stored.collect()),
    }
}

fn objects<'py>(py: Python<'py>, array: &ArrayRef) -> PyResult<Objects<'py>> {
    use DataType::*;
    let failed = |error: arrow::error::ArrowError| from_sql(py, &error.into());
    let cast = |to: &DataType| {
        cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() }).map_err(failed)
    };
    let each = |value: &dyn Fn(usize) -> PyResult<Bound<'py, PyAny>>| {
        (0..array.len()).map(|row| if array.is_null(row) { Ok(py.None().into_bound(py)) } else { value(row) }).collect()
    };
    let list = |items: ArrayRef| Ok(PyList::new(py, objects(py, &items)?)?.into_any());
    match array.data_type() {
        Null => Ok(vec![py.None().into_bound(py); array.len()]),
        Boolean => convert(py, array.as_boolean()),
        UInt64 => convert(py, array.as_primitive::<UInt64Type>()),
        integer if integer.is_integer() => convert(py, cast(&Int64)?.as_primitive::<Int64Type>()),
        float if float.is_floating() => convert(py, cast(&Float64)?.as_primitive::<Float64Type>()),
        Utf8 | LargeUtf8 | Utf8View => convert(py, cast(&LargeUtf8)?.as_string::<i64>()),
        Binary | LargeBinary | BinaryView => convert(py, cast(&LargeBinary)?.as_binary::<i64>()),
        FixedSizeBinary(_) => convert(py, array.as_fixed_size_binary()),
        Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            objects(py, &take(dictionary.values(), dictionary.keys(), None).map_err(failed)?)
        }
        RunEndEncoded(_, values) => objects(py, &cast(values.data_type())?),
        List(_) => each(&|row| list(array.as_list::<i32>().value(row))),
        LargeList(_) => each(&|row| list(array.as_list::<i64>().value(row))),
        ListView(_) => each(&|row| list(array.as_list_view::<i32>().value(row))),
        LargeListView(_) => each(&|row| list(array.as_list_view::<i64>().value(row))),
        FixedSizeList(..) => each(&|row| list(array.as_fixed_size_list().value(row))),
        Map(..) => each(&|row| tuples(py, &array.as_map().value(row).into())?.into_bound_py_any(py)),
        Union(..) => {
            (0..array.len()).map(|row| Ok(objects(py, &array.as_union().value(row))?.swap_remove(0))).collect()
        }
        Struct(fields) => {
            let children =
                array.as_struct().columns().iter().map(|child| objects(py, child)).collect::<PyResult<Vec<_>>>()?;
            each(&|row| {
                let dict = PyDict::new(py);
                fields.iter().zip(&children).try_for_each(|(field, child)| dict.set_item(field.name(), &child[row]))?;
                Ok(dict.into_any())
            })
        }
        Date32 | Date64 | Timestamp(..) | Time32(_) | Time64(_) | Duration(_) => {
            times(py, array.data_type(), &cast(&Int64)?)
        }
        // Decimals, and intervals, which Python has no type for.
        other => {
            let (text, class) = (
                formatter(array).map_err(failed)?,
                if other.is_decimal() { ("decimal", "Decimal") } else { ("builtins", "str") },
            );
            let class = py.import(class.0)?.getattr(class.1)?;
            each(&|row| class.call1((text.value(row).try_to_string().map_err(failed)?,)))
        }
    }
}

fn convert<'py>(py: Python<'py>, values: impl IntoIterator<Item: IntoPyObject<'py>>) -> PyResult<Objects<'py>> {
    values.into_iter().map(|value| value.into_bound_py_any(py)).collect()
}

/// `counts` has the stored numbers.
fn times<'py>(py: Python<'py>, data_type: &DataType, counts: &ArrayRef) -> PyResult<Objects<'py>> {
    let nanos = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 1_000_000_000_i64,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    };
    let (kind, unit_nanos, zone) = match data_type {
        DataType::Timestamp(unit, zone) => ("datetime", nanos(unit), zone.as_deref()),
        DataType::Time32(unit) | DataType::Time64(unit) => ("time", nanos(unit), None),
        DataType::Duration(unit) => ("timedelta", nanos(unit), None),
        DataType::Date64 => ("date", nanos(&TimeUnit::Millisecond), None),
        _ => ("date", 86_400 * nanos(&TimeUnit::Second), None),
    };
    let counts = Vec::from_iter(counts.as_primitive::<Int64Type>());
    py.import("ringscan._times")?.call_method1("from_counts", (kind, unit_nanos, zone, counts))?.extract()
}
