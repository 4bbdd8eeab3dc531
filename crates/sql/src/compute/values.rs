//! The leaves of expressions, as the kernels take them: columns and constants.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::physical_expr::expressions::{CastExpr, Column, Literal};
use ringscan_kernels::Constant;

use crate::adapt::values;
use crate::scan_filter::Filter;

/// The position of a column that is not nested. It may be inside casts that change none of its values.
pub(super) fn column_of(expr: &Filter, schema: &Schema) -> Option<usize> {
    if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        let column = column_of(cast.expr(), schema)?;
        return keeps_values(&cast.expr().data_type(schema).ok()?, cast.cast_type()).then_some(column);
    }
    let at = expr.downcast_ref::<Column>()?.index();
    (!schema.fields().get(at)?.data_type().is_nested()).then_some(at)
}

/// Whether a cast never fails, and leaves each value the same number or the same text.
pub(crate) fn keeps_values(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    // Casting to a dictionary could run out of keys.
    if matches!(to, Dictionary(keys, _) if keys.primitive_width() < Some(4)) {
        return false;
    }
    match (values(from), values(to)) {
        (from, to) if from == to => true,
        (from, to) if from.is_integer() && to.is_integer() => {
            from.primitive_width() < to.primitive_width() && (from.is_unsigned_integer() || to.is_signed_integer())
        }
        (Decimal128(from_digits, from_scale), Decimal128(digits, scale)) => {
            from_scale == scale && from_digits <= digits
        }
        (from, Decimal128(20.., 0)) if from.is_integer() => true,
        (Float32, Float64) => true,
        (from, to) => from.is_string() && to.is_string(),
    }
}

/// The value of a literal, with no dictionary around it.
pub(super) fn literal_of(expr: &Filter) -> Option<&ScalarValue> {
    Some(match expr.downcast_ref::<Literal>()?.value() {
        ScalarValue::Dictionary(_, value) => value,
        value => value,
    })
}

/// `None` for a null, and for a type that the kernels do not know.
pub(super) fn constant_of(value: &ScalarValue) -> Option<Constant> {
    use ScalarValue::*;
    let integer = |value: Option<i128>| value.map(Constant::Integer);
    match value {
        Boolean(value) => value.map(Constant::Boolean),
        Float32(value) => value.map(|value| Constant::float(value.into())),
        Float64(value) => value.map(Constant::float),
        Int8(value) => integer(value.map(Into::into)),
        Int16(value) => integer(value.map(Into::into)),
        UInt8(value) => integer(value.map(Into::into)),
        UInt16(value) => integer(value.map(Into::into)),
        UInt32(value) => integer(value.map(Into::into)),
        UInt64(value) => integer(value.map(Into::into)),
        Decimal128(value, ..) => integer(*value),
        Int32(value) | Date32(value) | Time32Second(value) | Time32Millisecond(value) | Decimal32(value, ..) => {
            integer(value.map(Into::into))
        }
        Int64(value)
        | Date64(value)
        | Decimal64(value, ..)
        | Time64Microsecond(value)
        | Time64Nanosecond(value)
        | TimestampSecond(value, _)
        | TimestampMillisecond(value, _)
        | TimestampMicrosecond(value, _)
        | TimestampNanosecond(value, _)
        | DurationSecond(value)
        | DurationMillisecond(value)
        | DurationMicrosecond(value)
        | DurationNanosecond(value) => integer(value.map(Into::into)),
        Utf8(text) | LargeUtf8(text) | Utf8View(text) => text.clone().map(|text| Constant::Bytes(text.into())),
        Binary(bytes) | LargeBinary(bytes) | BinaryView(bytes) | FixedSizeBinary(_, bytes) => {
            bytes.clone().map(Constant::Bytes)
        }
        _ => None,
    }
}
