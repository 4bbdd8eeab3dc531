//! Turns a caller's predicate into the kernels': columns become positions, and values become what their columns store.

use arrow_array::timezone::Tz;
use arrow_cast::parse::{string_to_datetime, string_to_time_nanoseconds};
use arrow_schema::{DataType, SchemaRef, TimeUnit};
use ringscan_kernels::{Comparison, Constant, Predicate};

use super::options::Column;
use super::predicate::{DEPTH_MAX, Literal, Node, Value};
use super::projection::Projection;
use crate::zones::value_type;
use crate::{Error, Result};

const NANOS_PER_SECOND: i128 = 1_000_000_000;

/// Columns that the projection lacks are added at its end. `table` is the schema that it was made from.
pub(super) fn bind(node: &Node, projection: &mut Projection, table: &SchemaRef) -> Result<Predicate> {
    let mut compare = |column, comparison, value| {
        let (at, mut constants) = bind_values(column, std::slice::from_ref(value), projection, table)?;
        Ok(Predicate::Compare(at, comparison, constants.remove(0)))
    };
    match node {
        Node::Less(column, value) => compare(column, Comparison::Less, value),
        Node::LessOrEqual(column, value) => compare(column, Comparison::LessOrEqual, value),
        Node::In(column, values) => {
            bind_values(column, values, projection, table).map(|(at, it)| Predicate::In(at, it))
        }
        Node::Like(column, pattern) => Ok(Predicate::Like {
            column: projection.include(table, column)?,
            pattern: pattern.clone(),
            ignores_case: false,
        }),
        Node::IsNull(column) => Ok(Predicate::IsNull(projection.include(table, column)?)),
        Node::Not(inner) => Ok(!bind(inner, projection, table)?),
        Node::And(_, terms) => {
            terms.iter().map(|term| bind(term, projection, table)).collect::<Result<_>>().map(Predicate::And)
        }
        Node::Or(_, terms) => {
            terms.iter().map(|term| bind(term, projection, table)).collect::<Result<_>>().map(Predicate::Or)
        }
        Node::TooDeep => {
            Err(Error::invalid(format_args!("the filter nests `and` and `or` more than {DEPTH_MAX} deep")))
        }
    }
}

fn bind_values(
    column: &Column,
    values: &[Value],
    projection: &mut Projection,
    table: &SchemaRef,
) -> Result<(usize, Vec<Constant>)> {
    let at = projection.include(table, column)?;
    let field = projection.schema.field(at);
    let data_type = value_type(field.data_type());
    let constants = values.iter().map(|Value(literal)| {
        constant_of(literal, data_type).ok_or_else(|| {
            let shown = match literal {
                Literal::Boolean(value) => value.to_string(),
                Literal::Integer(value) => value.to_string(),
                Literal::Float(bits) => format!("{:?}", f64::from_bits(*bits)),
                Literal::Text(text) => format!("{text:?}"),
                Literal::Bytes(_) => "bytes".into(),
            };
            Error::invalid(format_args!("the filter cannot compare values of type {data_type} with {shown}"))
                .in_column(field.name())
        })
    });
    Ok((at, constants.collect::<Result<_>>()?))
}

fn constant_of(literal: &Literal, data_type: &DataType) -> Option<Constant> {
    use DataType::*;
    let is_bytes = data_type.is_string() || data_type.is_binary();
    Some(match (literal, data_type) {
        (Literal::Boolean(value), Boolean) => Constant::Boolean(*value),
        (Literal::Text(text), _) if is_bytes => Constant::Bytes(text.as_bytes().into()),
        (Literal::Bytes(bytes), _) if is_bytes => Constant::Bytes(bytes.clone()),
        (Literal::Integer(value), Float32 | Float64) if *value as f64 as i128 == *value => {
            Constant::float(*value as f64)
        }
        (Literal::Float(bits), Float32 | Float64) => Constant::Float(*bits),
        (Literal::Integer(value), _) if data_type.is_integer() || data_type.is_temporal() => Constant::Integer(*value),
        (Literal::Float(bits), _) if data_type.is_integer() => integer_of_float(f64::from_bits(*bits)),
        (_, Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale)) => match literal {
            Literal::Integer(value) => scaled(&value.to_string(), *scale)?,
            Literal::Float(bits) if !f64::from_bits(*bits).is_finite() => integer_of_float(f64::from_bits(*bits)),
            // A float stands for the shortest decimal that gives it, which is what its writer typed.
            Literal::Float(bits) => scaled(&f64::from_bits(*bits).to_string(), *scale)?,
            Literal::Text(text) => scaled(text, *scale)?,
            Literal::Boolean(_) | Literal::Bytes(_) => return None,
        },
        (Literal::Text(text), Timestamp(unit, zone)) => in_units(nanos_of(text, zone.as_deref())?, nanos_in(*unit)),
        (Literal::Text(text), Date32) => in_units(nanos_of(text, None)?, 86_400 * NANOS_PER_SECOND),
        (Literal::Text(text), Date64) => in_units(nanos_of(text, None)?, nanos_in(TimeUnit::Millisecond)),
        (Literal::Text(text), Time32(unit) | Time64(unit)) => {
            in_units(string_to_time_nanoseconds(text).ok()?.into(), nanos_in(*unit))
        }
        _ => return None,
    })
}

fn integer_of_float(value: f64) -> Constant {
    let value = if value.is_nan() { f64::INFINITY.copysign(value) } else { value };
    if value.floor() == value { Constant::Integer(value as i128) } else { Constant::Fraction(value.floor() as i128) }
}

/// Decimal text, times ten to the power of `scale`. What passes 128 bits is beyond every decimal, and so is cut to them.
fn scaled(text: &str, scale: i8) -> Option<Constant> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let mut digits =
        whole.chars().chain(fraction.chars()).map(|digit| digit.to_digit(10)).collect::<Option<Vec<_>>>()?;
    if digits.is_empty() {
        return None;
    }
    let point = whole.len().saturating_add_signed(scale.into());
    digits.resize(digits.len().max(point), 0);
    let size = digits[..point].iter().fold(0_i128, |size, &digit| size.saturating_mul(10).saturating_add(digit.into()));
    let (is_negative, is_whole) = (text.starts_with('-'), digits[point..].iter().all(|&digit| digit == 0));
    Some(match (is_whole, is_negative) {
        (true, false) => Constant::Integer(size),
        (true, true) => Constant::Integer(-size),
        (false, false) => Constant::Fraction(size),
        (false, true) => Constant::Fraction(-size - 1),
    })
}

/// The nanoseconds since 1970 of a date or a time. Text that names no time zone is in `zone`.
fn nanos_of(text: &str, zone: Option<&str>) -> Option<i128> {
    let time = string_to_datetime(&zone.unwrap_or("+00:00").parse::<Tz>().ok()?, text).ok()?;
    Some(i128::from(time.timestamp()) * NANOS_PER_SECOND + i128::from(time.timestamp_subsec_nanos()))
}

fn nanos_in(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => NANOS_PER_SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

fn in_units(nanos: i128, unit_nanos: i128) -> Constant {
    let units = nanos.div_euclid(unit_nanos);
    if nanos % unit_nanos == 0 { Constant::Integer(units) } else { Constant::Fraction(units) }
}
