//! Flatbuffer types to Arrow types. arrow-ipc's own conversion panics on a bad schema.

use arrow_ipc as fb;
use arrow_schema::{DataType, FieldRef, IntervalUnit, TimeUnit, UnionFields, UnionMode};

use crate::error::{damaged, ensure};
use crate::{Error, Result};

/// The type of a field's values, leaving any dictionary encoding aside.
pub(super) fn value_type(field: fb::Field<'_>, children: Vec<FieldRef>) -> Result<DataType> {
    if let fb::Type(code @ 27..) = field.type_type() {
        let name = field.name().unwrap_or_default();
        return Err(Error::Unsupported(format!("field {name:?} has the unknown type {code}")));
    }
    if field.type_as_int().is_some_and(|int| int.bitWidth() == 128) {
        let name = field.name().unwrap_or_default();
        return Err(Error::Unsupported(format!(
            "field {name:?} has Polars' 128-bit integers, which are not part of Arrow; cast it to a decimal there"
        )));
    }
    let data_type = if children.is_empty() { leaf_type(field) } else { nested_type(field, children)? };
    data_type.ok_or_else(|| {
        damaged!("field {:?} is not a valid {:?} field", field.name().unwrap_or_default(), field.type_type())
    })
}

pub(super) fn integer_type(int: fb::Int<'_>) -> Option<DataType> {
    Some(match (int.bitWidth(), int.is_signed()) {
        (8, true) => DataType::Int8,
        (16, true) => DataType::Int16,
        (32, true) => DataType::Int32,
        (64, true) => DataType::Int64,
        (8, false) => DataType::UInt8,
        (16, false) => DataType::UInt16,
        (32, false) => DataType::UInt32,
        (64, false) => DataType::UInt64,
        _ => return None,
    })
}

fn leaf_type(field: fb::Field<'_>) -> Option<DataType> {
    Some(match field.type_type() {
        fb::Type::Null => DataType::Null,
        fb::Type::Bool => DataType::Boolean,
        fb::Type::Int => integer_type(field.type_as_int()?)?,
        fb::Type::FloatingPoint => match field.type_as_floating_point()?.precision() {
            fb::Precision::HALF => DataType::Float16,
            fb::Precision::SINGLE => DataType::Float32,
            fb::Precision::DOUBLE => DataType::Float64,
            _ => return None,
        },
        fb::Type::Decimal => decimal_type(field.type_as_decimal()?)?,
        fb::Type::Binary => DataType::Binary,
        fb::Type::LargeBinary => DataType::LargeBinary,
        fb::Type::BinaryView => DataType::BinaryView,
        fb::Type::Utf8 => DataType::Utf8,
        fb::Type::LargeUtf8 => DataType::LargeUtf8,
        fb::Type::Utf8View => DataType::Utf8View,
        fb::Type::FixedSizeBinary => {
            DataType::FixedSizeBinary(Some(field.type_as_fixed_size_binary()?.byteWidth()).filter(|&width| width >= 0)?)
        }
        fb::Type::Date => match field.type_as_date()?.unit() {
            fb::DateUnit::DAY => DataType::Date32,
            fb::DateUnit::MILLISECOND => DataType::Date64,
            _ => return None,
        },
        fb::Type::Time => {
            let time = field.type_as_time()?;
            match (time.bitWidth(), time_unit(time.unit())?) {
                (32, unit @ (TimeUnit::Second | TimeUnit::Millisecond)) => DataType::Time32(unit),
                (64, unit @ (TimeUnit::Microsecond | TimeUnit::Nanosecond)) => DataType::Time64(unit),
                _ => return None,
            }
        }
        fb::Type::Timestamp => {
            let timestamp = field.type_as_timestamp()?;
            // The format reads an empty zone as none.
            let zone = timestamp.timezone().filter(|zone| !zone.is_empty());
            DataType::Timestamp(time_unit(timestamp.unit())?, zone.map(Into::into))
        }
        fb::Type::Duration => DataType::Duration(time_unit(field.type_as_duration()?.unit())?),
        fb::Type::Interval => DataType::Interval(match field.type_as_interval()?.unit() {
            fb::IntervalUnit::YEAR_MONTH => IntervalUnit::YearMonth,
            fb::IntervalUnit::DAY_TIME => IntervalUnit::DayTime,
            fb::IntervalUnit::MONTH_DAY_NANO => IntervalUnit::MonthDayNano,
            _ => return None,
        }),
        fb::Type::Struct_ => DataType::Struct(Default::default()),
        fb::Type::Union => memberless_union(field).map(|_| DataType::Null)?,
        _ => return None,
    })
}

/// The type as the file has it, if the field is a union with no members.
///
/// Such a union can hold no value, and arrow-rs panics when it makes an empty or a null array of one, as every
/// query engine does. So the field is read as the null type.
pub(super) fn memberless_union(field: fb::Field<'_>) -> Option<DataType> {
    let union = field.type_as_union().filter(|_| field.children().is_none_or(|children| children.is_empty()))?;
    union_type(union, Vec::new()).ok()
}

fn nested_type(field: fb::Field<'_>, children: Vec<FieldRef>) -> Result<Option<DataType>> {
    Ok(match (field.type_type(), children.as_slice()) {
        (fb::Type::List, [item]) => Some(DataType::List(item.clone())),
        (fb::Type::LargeList, [item]) => Some(DataType::LargeList(item.clone())),
        (fb::Type::ListView, [item]) => Some(DataType::ListView(item.clone())),
        (fb::Type::LargeListView, [item]) => Some(DataType::LargeListView(item.clone())),
        (fb::Type::FixedSizeList, [item]) => (field.type_as_fixed_size_list().map(|list| list.listSize()))
            .filter(|&size| size >= 0)
            .map(|size| DataType::FixedSizeList(item.clone(), size)),
        (fb::Type::Map, [entries]) if matches!(entries.data_type(), DataType::Struct(pair) if pair.len() == 2) => {
            field.type_as_map().map(|map| DataType::Map(entries.clone(), map.keysSorted()))
        }
        (fb::Type::RunEndEncoded, [ends, values]) if ends.data_type().is_run_ends_type() => {
            Some(DataType::RunEndEncoded(ends.clone(), values.clone()))
        }
        (fb::Type::Struct_, _) => Some(DataType::Struct(children.into())),
        (fb::Type::Union, _) => field.type_as_union().map(|union| union_type(union, children)).transpose()?,
        _ => None,
    })
}

fn union_type(union: fb::Union<'_>, children: Vec<FieldRef>) -> Result<DataType> {
    let codes: Vec<i32> =
        union.typeIds().map_or_else(|| (0..).take(children.len()).collect(), |ids| ids.iter().collect());
    ensure!(codes.iter().all(|code| (0..128).contains(code)), "a union has a type code outside 0 to 127");
    let mode = match union.mode() {
        fb::UnionMode::Sparse => UnionMode::Sparse,
        fb::UnionMode::Dense => UnionMode::Dense,
        mode => return Err(damaged!("a union has the unknown mode {}", mode.0)),
    };
    Ok(DataType::Union(UnionFields::try_new(codes.into_iter().map(|code| code as i8), children)?, mode))
}

fn decimal_type(decimal: fb::Decimal<'_>) -> Option<DataType> {
    let (precision, scale) = (u8::try_from(decimal.precision()).ok()?, i8::try_from(decimal.scale()).ok()?);
    match (decimal.bitWidth(), precision) {
        (32, 1..=9) => Some(DataType::Decimal32(precision, scale)),
        (64, 1..=18) => Some(DataType::Decimal64(precision, scale)),
        (128, 1..=38) => Some(DataType::Decimal128(precision, scale)),
        (256, 1..=76) => Some(DataType::Decimal256(precision, scale)),
        _ => None,
    }
}

fn time_unit(unit: fb::TimeUnit) -> Option<TimeUnit> {
    match unit {
        fb::TimeUnit::SECOND => Some(TimeUnit::Second),
        fb::TimeUnit::MILLISECOND => Some(TimeUnit::Millisecond),
        fb::TimeUnit::MICROSECOND => Some(TimeUnit::Microsecond),
        fb::TimeUnit::NANOSECOND => Some(TimeUnit::Nanosecond),
        _ => None,
    }
}
