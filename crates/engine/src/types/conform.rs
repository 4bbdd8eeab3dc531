//! Makes one file's array the table's type. A value that would change is an error.

use std::mem::discriminant;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, StructArray, make_array, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, Fields, TimeUnit};
use arrow_select::take::take;
use foldhash::HashMap;

use super::names::names;
use super::widen::{list_item, widen, with_list_item};
use crate::{Error, ErrorKind, Result};

/// The same values, as another type.
pub fn conform(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    convert(array, to).map_err(|error| {
        let cause = match error {
            ArrowError::CastError(cause) | ArrowError::InvalidArgumentError(cause) => cause,
            other => other.to_string(),
        };
        Error::new(ErrorKind::Schema, format_args!("{} cannot be read as {to}: {cause}", array.data_type()))
    })
}

fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    use DataType::*;
    let from = array.data_type();
    let same_layout = discriminant(from) == discriminant(to);
    match (from, to) {
        _ if from == to => Ok(Arc::clone(array)),
        (Null, _) => Ok(new_null_array(to, array.len())),
        (Dictionary(..), Dictionary(keys, values)) => {
            let stored = array.as_any_dictionary();
            let keyed = cast(stored.keys(), keys)?.to_data().into_builder().data_type(to.clone());
            Ok(make_array(keyed.child_data(vec![convert(stored.values(), values)?.to_data()]).build()?))
        }
        // Encodings come off first and go on last, so that the values get the same checks as any others.
        (Dictionary(..), _) => {
            convert(&take(array.as_any_dictionary().values(), array.as_any_dictionary().keys(), None)?, to)
        }
        (_, Dictionary(_, values)) => cast(&convert(array, values)?, to),
        (RunEndEncoded(_, values), _) if !same_layout => convert(&cast(array, values.data_type())?, to),
        (Struct(_), Struct(fields)) => by_name(array.as_struct(), fields),
        _ if let Some(item) = list_item(to)
            && let Some(with_items) = with_list_item(from, item) =>
        {
            cast(&with_children(array, &with_items, &[item.data_type()])?, to)
        }
        (RunEndEncoded(..), RunEndEncoded(ends, values)) => {
            with_children(array, to, &[ends.data_type(), values.data_type()])
        }
        (Union(from_fields, mode), Union(fields, to_mode))
            if mode == to_mode && from_fields.iter().map(|it| it.0).eq(fields.iter().map(|it| it.0)) =>
        {
            with_children(array, to, &fields.iter().map(|(_, field)| field.data_type()).collect::<Vec<_>>())
        }
        (Map(..), Map(entries, _)) => {
            let Struct(pair) = entries.data_type() else { return cast(array, to) };
            let stored: ArrayRef = Arc::new(array.as_map().entries().clone());
            let entries = with_children(
                &stored,
                entries.data_type(),
                &pair.iter().map(|field| field.data_type()).collect::<Vec<_>>(),
            )?;
            Ok(make_array(
                array.to_data().into_builder().data_type(to.clone()).child_data(vec![entries.to_data()]).build()?,
            ))
        }
        _ if from.is_floating() && to.is_integer() => unchanged(&without_nan(array)?, to),
        _ if from.is_string()
            && let Some(parsed) = finest(to).and_then(|finest| cast(array, &finest).ok()) =>
        {
            convert(&parsed, to)
        }
        // arrow has no cast from these to views.
        (FixedSizeBinary(_), BinaryView) => cast(&cast(array, &Binary)?, to),
        _ if may_round(from, to) => unchanged(array, to),
        _ => cast(array, to),
    }
}

fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })
}

/// What text is parsed as, on its way to a type that arrow would round it to.
fn finest(to: &DataType) -> Option<DataType> {
    match to {
        DataType::Date32 => Some(DataType::Timestamp(TimeUnit::Microsecond, None)),
        DataType::Timestamp(unit, zone) => Some(DataType::Timestamp(TimeUnit::Microsecond.max(*unit), zone.clone())),
        DataType::Time32(_) | DataType::Time64(_) => Some(DataType::Time64(TimeUnit::Nanosecond)),
        _ => to.is_decimal().then_some(DataType::Decimal256(76, 38)),
    }
}

/// Whether arrow might make the cast by rounding, which it does without a word.
fn may_round(from: &DataType, to: &DataType) -> bool {
    let is_quantity =
        |data_type: &DataType| data_type.is_numeric() || data_type.is_temporal() || *data_type == DataType::Boolean;
    is_quantity(from) && is_quantity(to) && widen(from, to).as_ref() != Some(to)
}

fn unchanged(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    let converted = cast(array, to)?;
    // NaN is still NaN, whatever becomes of its bits.
    let comparable =
        |array: &ArrayRef| if array.data_type().is_floating() { without_nan(array) } else { Ok(Arc::clone(array)) };
    if comparable(&cast(&converted, array.data_type())?)? != comparable(array)? {
        return Err(ArrowError::CastError("a value would be rounded".into()));
    }
    Ok(converted)
}

/// pandas turns integers with nulls into floats with NaN. Going back, NaN is null again and -0.0 is 0.
fn without_nan(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let floats = cast(array, &DataType::Float64)?;
    Ok(Arc::new(
        floats
            .as_primitive::<Float64Type>()
            .unary_opt::<_, Float64Type>(|value| (!value.is_nan()).then_some(value + 0.0)),
    ))
}

fn by_name(array: &StructArray, fields: &Fields) -> Result<ArrayRef, ArrowError> {
    let stored: HashMap<_, _> = names(array.fields()).zip(array.columns()).collect();
    let children = names(fields).zip(fields).map(|(name, field)| match stored.get(&name) {
        Some(child) => convert(child, field.data_type()),
        None => Ok(new_null_array(field.data_type(), array.len())),
    });
    let children = children.collect::<Result<_, _>>()?;
    Ok(Arc::new(StructArray::try_new_with_length(fields.clone(), children, array.nulls().cloned(), array.len())?))
}

fn with_children(array: &ArrayRef, to: &DataType, types: &[&DataType]) -> Result<ArrayRef, ArrowError> {
    let data = array.to_data();
    let children =
        data.child_data().iter().zip(types).map(|(child, to)| Ok(convert(&make_array(child.clone()), to)?.to_data()));
    let children = children.collect::<Result<_, ArrowError>>()?;
    Ok(make_array(data.into_builder().data_type(to.clone()).child_data(children).build()?))
}
