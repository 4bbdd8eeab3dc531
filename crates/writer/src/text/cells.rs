//! Values as text, for every format that is text.

use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::timezone::Tz;
use arrow::array::{Array, ArrayData, ArrayRef, AsArray, Int64Array, PrimitiveArray, RecordBatch, make_array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType, DurationMillisecondType,
    DurationSecondType, Field, Int64Type, TimeUnit,
};
use arrow::error::ArrowError;
use arrow::temporal_conversions::{
    timestamp_ms_to_datetime, timestamp_ns_to_datetime, timestamp_s_to_datetime, timestamp_us_to_datetime,
};
use arrow::util::display::{ArrayFormatter, ArrayFormatterFactory, DisplayIndex, FormatOptions, FormatResult};
use chrono::{Offset, TimeZone};

use crate::map_children;

/// A value that cannot be shown is an error, and never an error's text in a cell.
const PLAIN: FormatOptions<'static> = FormatOptions::new().with_display_error(false).with_null("null");
const OPTIONS: FormatOptions<'static> = PLAIN.with_formatter_factory(Some(&AsStored));

/// Shows any value of an array, even one that is outside its type.
pub fn formatter(array: &dyn Array) -> Result<ArrayFormatter<'_>, ArrowError> {
    AsStored.create_array_formatter(array, &OPTIONS, None)?.map_or_else(|| ArrayFormatter::try_new(array, &OPTIONS), Ok)
}

/// Shows values that are outside their type as they are stored. arrow would fail on a time that no calendar
/// has, such as 24:00:00, and cut the digits off a decimal that is beyond its precision.
#[derive(Debug)]
struct AsStored;

struct LenientTime<'a>(&'a dyn Array, ArrayFormatter<'a>);

/// A timestamp's stored values, their unit and zone, and how it is shown in that zone.
struct ZonedTime<'a>(Int64Array, TimeUnit, Tz, LenientTime<'a>);

struct WholeDecimal<'a, T: DecimalType>(&'a PrimitiveArray<T>);

impl ArrayFormatterFactory for AsStored {
    fn create_array_formatter<'a>(
        &self,
        array: &'a dyn Array,
        _: &FormatOptions<'a>,
        _: Option<&'a Field>,
    ) -> Result<Option<ArrayFormatter<'a>>, ArrowError> {
        let display: Box<dyn DisplayIndex> = match array.data_type() {
            DataType::Decimal32(..) => Box::new(WholeDecimal::<Decimal32Type>(array.as_primitive())),
            DataType::Decimal64(..) => Box::new(WholeDecimal::<Decimal64Type>(array.as_primitive())),
            DataType::Decimal128(..) => Box::new(WholeDecimal::<Decimal128Type>(array.as_primitive())),
            DataType::Decimal256(..) => Box::new(WholeDecimal::<Decimal256Type>(array.as_primitive())),
            DataType::Timestamp(unit, Some(zone)) => {
                let local = LenientTime(array, ArrayFormatter::try_new(array, &PLAIN)?);
                Box::new(ZonedTime(cast(array, &DataType::Int64)?.as_primitive().clone(), *unit, zone.parse()?, local))
            }
            time if time.is_temporal() => Box::new(LenientTime(array, ArrayFormatter::try_new(array, &PLAIN)?)),
            _ => return Ok(None),
        };
        Ok(Some(ArrayFormatter::new(display, false)))
    }
}

impl<T: DecimalType<Native: std::fmt::Display>> DisplayIndex for WholeDecimal<'_, T> {
    fn write(&self, row: usize, text: &mut dyn std::fmt::Write) -> FormatResult {
        let (stored, places) = (self.0.value(row).to_string(), self.0.scale().unsigned_abs().into());
        let (sign, digits) = stored.split_at(stored.starts_with('-').into());
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
        Ok(match self.0.scale() {
            _ if self.0.is_null(row) => text.write_str(PLAIN.null()),
            1.. => write!(text, "{sign}{whole:0>1}.{fraction:0>places$}"),
            _ if digits == "0" => text.write_str(digits),
            _ => write!(text, "{stored}{}", "0".repeat(places)),
        }?)
    }
}

impl DisplayIndex for LenientTime<'_> {
    fn write(&self, row: usize, text: &mut dyn std::fmt::Write) -> FormatResult {
        // For these arrow writes `<invalid>`, and calls that a success.
        let is_too_long = match self.0.data_type() {
            _ if self.0.is_null(row) => false,
            DataType::Duration(TimeUnit::Second) => {
                self.0.as_primitive::<DurationSecondType>().value(row).checked_mul(1000).is_none()
            }
            DataType::Duration(TimeUnit::Millisecond) => {
                self.0.as_primitive::<DurationMillisecondType>().value(row) == i64::MIN
            }
            _ => false,
        };
        if is_too_long || self.1.value(row).write(text).is_err() {
            write!(text, "{}", cast(&self.0.slice(row, 1), &DataType::Int64)?.as_primitive::<Int64Type>().value(0))?;
        }
        Ok(())
    }
}

impl DisplayIndex for ZonedTime<'_> {
    /// In UTC where the local time would be another instant, as with an offset that has seconds, or cannot be had.
    fn write(&self, row: usize, text: &mut dyn std::fmt::Write) -> FormatResult {
        let Self(values, unit, zone, local) = self;
        let instant = values.is_valid(row).then(|| values.value(row)).and_then(match unit {
            TimeUnit::Second => timestamp_s_to_datetime,
            TimeUnit::Millisecond => timestamp_ms_to_datetime,
            TimeUnit::Microsecond => timestamp_us_to_datetime,
            TimeUnit::Nanosecond => timestamp_ns_to_datetime,
        });
        match instant.map(|instant| (instant, zone.offset_from_utc_datetime(&instant).fix())) {
            Some((instant, offset))
                if offset.local_minus_utc() % 60 != 0 || instant.checked_add_offset(offset).is_none() =>
            {
                Ok(write!(text, "{instant:?}Z")?)
            }
            _ => local.write(row, text),
        }
    }
}

/// One batch's values as text.
pub struct Cells<'a> {
    batch: &'a RecordBatch,
    columns: Vec<(ArrayFormatter<'a>, Option<arrow::buffer::NullBuffer>)>,
}

impl<'a> Cells<'a> {
    /// `columns` is the result of [`with_known_zones`].
    pub fn new(batch: &'a RecordBatch, columns: &'a [ArrayRef]) -> Result<Self> {
        let columns = columns.iter().map(|column| Ok((formatter(column)?, column.logical_nulls())));
        Ok(Self { batch, columns: columns.collect::<Result<_>>()? })
    }

    /// Replaces `text` with a value. Returns false for a null.
    pub fn get(&self, row: usize, column: usize, text: &mut String) -> Result<bool> {
        text.clear();
        let (formatter, nulls) = &self.columns[column];
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            return Ok(false);
        }
        formatter.value(row).write(text).with_context(|| {
            format!(
                "column {:?} has a value that cannot be shown as text; use --format arrow",
                self.batch.schema_ref().field(column).name()
            )
        })?;
        Ok(true)
    }
}

/// The columns, with each time zone that arrow cannot parse replaced. The instants stay the same.
pub fn with_known_zones(batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let column = |column: &ArrayRef| match known_zones(column.data_type()) {
        known if known == *column.data_type() => Ok(Arc::clone(column)),
        _ => Ok(make_array(retype(&column.to_data())?)),
    };
    batch.columns().iter().map(column).collect()
}

fn retype(data: &ArrayData) -> Result<ArrayData> {
    let children = data.child_data().iter().map(retype).collect::<Result<_>>()?;
    Ok(data.clone().into_builder().data_type(known_zones(data.data_type())).child_data(children).build()?)
}

fn known_zones(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Timestamp(unit, Some(zone)) if Tz::from_str(zone).is_err() => {
            // Julia writes fixed offsets as UTC+03:00.
            let offset = zone.strip_prefix("UTC").filter(|offset| Tz::from_str(offset).is_ok());
            Timestamp(*unit, Some(offset.unwrap_or("+00:00").into()))
        }
        other => map_children(other, |field| field.clone().with_data_type(known_zones(field.data_type()))),
    }
}
