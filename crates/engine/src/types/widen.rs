//! The type that holds every value of two others unchanged, if there is one.

use std::sync::Arc;

use arrow_schema::DataType::{self, *};
use arrow_schema::{Field, FieldRef, Fields, UnionFields};

use super::names::names;

/// Where both would do, as with names and metadata of nested fields, `one`'s is kept.
pub fn widen(one: &DataType, other: &DataType) -> Option<DataType> {
    Some(match (one, other) {
        _ if one == other => one.clone(),
        (Null, known) | (known, Null) => known.clone(),
        (Dictionary(keys, values), Dictionary(other_keys, other_values)) => Dictionary(
            widen(keys, other_keys).filter(DataType::is_integer).unwrap_or(Int64).into(),
            widen(values, other_values)?.into(),
        ),
        (Dictionary(_, values), plain) => widen(values, plain)?,
        (plain, Dictionary(_, values)) => widen(plain, values)?,

        (Utf8 | LargeUtf8, Utf8 | LargeUtf8) => LargeUtf8,
        (Utf8 | LargeUtf8 | Utf8View, Utf8 | LargeUtf8 | Utf8View) => Utf8View,
        (Binary | FixedSizeBinary(_), Binary | FixedSizeBinary(_)) => Binary,
        (Binary | LargeBinary | FixedSizeBinary(_), Binary | LargeBinary | FixedSizeBinary(_)) => LargeBinary,
        (Binary | LargeBinary | FixedSizeBinary(_), BinaryView)
        | (BinaryView, Binary | LargeBinary | FixedSizeBinary(_)) => BinaryView,

        // A value that a finer unit cannot hold is an error when it is read.
        (Timestamp(unit, zone), Timestamp(other_unit, other_zone))
            if same_zone(zone.as_deref(), other_zone.as_deref()) =>
        {
            Timestamp(*unit.max(other_unit), zone.clone())
        }
        (Duration(unit), Duration(other_unit)) => Duration(*unit.max(other_unit)),
        (Time32(unit), Time32(other_unit)) => Time32(*unit.max(other_unit)),
        (Time32(unit) | Time64(unit), Time32(other_unit) | Time64(other_unit)) => Time64(*unit.max(other_unit)),
        (Date32 | Date64, Date32 | Date64) => Date64,

        _ if let Some((item, other_item)) = list_item(one).zip(list_item(other)) => {
            let item = field(item, other_item)?;
            match with_list_item(one, &item).filter(|list| with_list_item(other, &item).as_ref() == Some(list)) {
                Some(list) => list,
                None if [one, other].iter().any(|it| matches!(it, LargeList(_) | LargeListView(_))) => LargeList(item),
                None => List(item),
            }
        }
        (Struct(fields), Struct(other_fields)) => Struct(by_name(fields, other_fields)?),
        (Map(entries, sorted), Map(other_entries, other_sorted)) => {
            let (Struct(pair), Struct(other_pair)) = (entries.data_type(), other_entries.data_type()) else {
                return None;
            };
            let pair = pair.iter().zip(other_pair).map(|(one, other)| field(one, other)).collect::<Option<_>>()?;
            Map(Arc::new(Field::clone(entries).with_data_type(Struct(pair))), *sorted && *other_sorted)
        }
        (RunEndEncoded(ends, values), RunEndEncoded(other_ends, other_values)) => {
            RunEndEncoded(field(ends, other_ends)?, field(values, other_values)?)
        }
        (RunEndEncoded(_, values), plain) => widen(values.data_type(), plain)?,
        (plain, RunEndEncoded(_, values)) => widen(plain, values.data_type())?,
        (Union(fields, mode), Union(other_fields, other_mode))
            if mode == other_mode && fields.len() == other_fields.len() =>
        {
            let member = |((code, one), (other_code, other)): ((i8, &FieldRef), (i8, &FieldRef))| {
                Some((code, field(one, other).filter(|_| code == other_code && one.name() == other.name())?))
            };
            Union(fields.iter().zip(other_fields.iter()).map(member).collect::<Option<UnionFields>>()?, *mode)
        }
        _ => number(one, other).or_else(|| decimal(one, other))?,
    })
}

pub(super) fn list_item(list: &DataType) -> Option<&FieldRef> {
    match list {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => Some(item),
        _ => None,
    }
}

/// A list of the same layout, with other items.
pub(super) fn with_list_item(list: &DataType, item: &FieldRef) -> Option<DataType> {
    let item = Arc::clone(item);
    match list {
        List(_) => Some(List(item)),
        LargeList(_) => Some(LargeList(item)),
        ListView(_) => Some(ListView(item)),
        LargeListView(_) => Some(LargeListView(item)),
        FixedSizeList(_, size) => Some(FixedSizeList(item, *size)),
        _ => None,
    }
}

fn field(one: &FieldRef, other: &FieldRef) -> Option<FieldRef> {
    let nullable = one.is_nullable() || other.is_nullable();
    Some(Arc::new(retyped(one, other, widen(one.data_type(), other.data_type())?).with_nullable(nullable)))
}

/// `one` with a type for both. It loses an extension that would misread `other`'s values, or not take that type.
pub(crate) fn retyped(one: &Field, other: &Field, data_type: DataType) -> Field {
    let extension = |field| (Field::extension_type_name(field), Field::extension_type_metadata(field));
    let is_other = other.extension_type_name().is_some() && extension(one) != extension(other);
    let mut field = one.clone().with_data_type(data_type);
    if is_other || !field.data_type().equals_datatype(one.data_type()) {
        field.metadata_mut().retain(|key, _| !key.starts_with("ARROW:extension:"));
    }
    field
}

fn by_name(fields: &Fields, other_fields: &Fields) -> Option<Fields> {
    let optional = |field: &FieldRef| Arc::new(Field::clone(field).with_nullable(true));
    let mut others: Vec<_> = names(other_fields).zip(other_fields).collect();
    let mut merged = Vec::new();
    for (name, one) in names(fields).zip(fields) {
        merged.push(match others.iter().position(|(other_name, _)| *other_name == name) {
            Some(at) => field(one, others.remove(at).1)?,
            None => optional(one),
        });
    }
    Some(merged.into_iter().chain(others.into_iter().map(|(_, other)| optional(other))).collect())
}

fn same_zone(one: Option<&str>, other: Option<&str>) -> bool {
    let is_utc = |zone| matches!(zone, Some("UTC" | "utc" | "Etc/UTC" | "Z" | "+00:00" | "+0000" | "GMT"));
    one == other || (is_utc(one) && is_utc(other))
}

/// The narrowest integer, or failing that float, with enough bits for both.
fn number(one: &DataType, other: &DataType) -> Option<DataType> {
    // Whether it has negative values, whether it has fractions, and the bits of the integers that it holds exactly.
    let range = |data_type: &DataType| match data_type {
        Float16 => Some((true, true, 11)),
        Float32 => Some((true, true, 24)),
        Float64 => Some((true, true, 53)),
        _ if data_type.is_integer() => {
            let signed = data_type.is_signed_integer();
            Some((signed, false, data_type.primitive_width()? * 8 - usize::from(signed)))
        }
        _ => None,
    };
    let needs = [range(one)?, range(other)?];
    let holds =
        |(signed, fractions, bits)| needs.iter().all(|need| signed >= need.0 && fractions >= need.1 && bits >= need.2);
    [UInt8, Int8, UInt16, Int16, UInt32, Int32, UInt64, Int64, Float32, Float64]
        .into_iter()
        .find(|candidate| range(candidate).is_some_and(holds))
}

fn decimal(one: &DataType, other: &DataType) -> Option<DataType> {
    let parts = |data_type: &DataType| match *data_type {
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => Some((i16::from(precision) - i16::from(scale), scale)),
        _ if data_type.is_integer() && (one.is_decimal() || other.is_decimal()) => {
            Some((data_type.primitive_width()? as i16 * 5 / 2 + 1, 0))
        }
        _ => None,
    };
    let ((whole, scale), (other_whole, other_scale)) = (parts(one)?, parts(other)?);
    let scale = scale.max(other_scale);
    match u8::try_from(whole.max(other_whole) + i16::from(scale)).ok()? {
        precision @ ..=38 => Some(Decimal128(precision, scale)),
        precision @ ..=76 => Some(Decimal256(precision, scale)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use arrow_schema::TimeUnit::*;

    use super::*;

    #[track_caller]
    fn check(one: DataType, other: DataType, expected: Option<DataType>) {
        assert_eq!((widen(&one, &other), widen(&other, &one)), (expected.clone(), expected));
    }

    #[test]
    fn types_widen_only_where_no_value_can_change() {
        check(Int32, Int64, Some(Int64));
        check(UInt32, Int8, Some(Int64));
        check(UInt64, Int8, None);
        check(Int32, Float32, Some(Float64));
        check(Int64, Float64, None);
        check(Float16, Float32, Some(Float32));
        check(Utf8, Utf8View, Some(Utf8View));
        check(Utf8, Binary, None);
        check(Utf8, Int32, None);
        check(Boolean, Int8, None);
        check(Null, Date32, Some(Date32));
        check(Decimal128(10, 2), Decimal64(12, 6), Some(Decimal128(14, 6)));
        check(Int32, Decimal128(5, 2), Some(Decimal128(13, 2)));
        check(FixedSizeBinary(2), LargeBinary, Some(LargeBinary));
        check(
            DataType::new_fixed_size_list(Int8, 2, true),
            DataType::new_list(Int16, true),
            Some(DataType::new_list(Int16, true)),
        );
        check(Decimal256(76, 0), Decimal128(3, 1), None);
        check(Timestamp(Second, None), Timestamp(Microsecond, None), Some(Timestamp(Microsecond, None)));
        check(Timestamp(Second, None), Timestamp(Second, Some("UTC".into())), None);
        check(Dictionary(Int8.into(), Utf8.into()), LargeUtf8, Some(LargeUtf8));
        check(
            DataType::new_list(Int8, false),
            DataType::new_large_list(Int16, true),
            Some(DataType::new_large_list(Int16, true)),
        );
    }
}
