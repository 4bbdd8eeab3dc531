//! Reads the arguments of a call row by row, whichever type of text they have and whether or not they are constants.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs};

/// A value for each row, or one for all.
pub(super) struct Column<T>(pub(super) Vec<Option<T>>);

impl<T: Copy> Column<T> {
    pub(super) fn constant(value: T) -> Self {
        Self(vec![Some(value)])
    }

    pub(super) fn at(&self, row: usize) -> Option<T> {
        let row = if self.0.len() == 1 { 0 } else { row };
        self.0.get(row).copied().flatten()
    }
}

/// Turns a dictionary or the like into a type that [`texts`] can read.
pub(super) fn decoded(argument: &ColumnarValue) -> Result<ColumnarValue> {
    match argument.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View | DataType::Int64 => Ok(argument.clone()),
        _ => argument.cast_to(&DataType::Utf8View, None),
    }
}

pub(super) fn texts(argument: &ColumnarValue) -> Result<Column<&str>> {
    Ok(Column(match (argument, argument.data_type()) {
        (ColumnarValue::Scalar(value), _) if let Some(text) = value.try_as_str() => vec![text],
        (ColumnarValue::Array(array), DataType::Utf8) => array.as_string::<i32>().iter().collect(),
        (ColumnarValue::Array(array), DataType::LargeUtf8) => array.as_string::<i64>().iter().collect(),
        (ColumnarValue::Array(array), DataType::Utf8View) => array.as_string_view().iter().collect(),
        (_, other) => return internal_err!("a search was given {other} for a text"),
    }))
}

/// `default` stands for an argument that was left out.
pub(super) fn numbers(argument: Option<&ColumnarValue>, default: i64) -> Result<Column<i64>> {
    Ok(Column(match argument {
        None => vec![Some(default)],
        Some(ColumnarValue::Scalar(ScalarValue::Int64(number))) => vec![*number],
        Some(ColumnarValue::Array(array)) if let Some(all) = array.as_primitive_opt::<Int64Type>() => {
            all.iter().collect()
        }
        Some(other) => return internal_err!("a search was given {} for a number", other.data_type()),
    }))
}

/// Gives `answers` the number of rows to work out. That is one if every argument is a constant, such as a subquery's value.
pub(super) fn once_if_constant(
    call: &ScalarFunctionArgs,
    answers: impl FnOnce(usize) -> Result<ArrayRef>,
) -> Result<ColumnarValue> {
    if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
        return Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&answers(1)?, 0)?));
    }
    Ok(ColumnarValue::Array(answers(call.number_rows)?))
}
