//! From a predicate to the nodes that evaluate it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray, new_empty_array};
use arrow_cast::cast;
use arrow_schema::DataType;

use super::check::{ByteSet, Check, FEW_VALUES_MAX};
use super::{Node, Part, Term};
use crate::column::type_of;
use crate::error::{Error, Result};
use crate::numbers::{Native, Number};
use crate::predicate::{Comparison, Constant, Predicate};
use crate::strings::is_bytes;

/// A node for the rows at which the predicate is `wanted`. Those at which it is null are never among them.
pub(super) fn compile(predicate: &Predicate, wanted: bool, types: &[DataType]) -> Result<Node> {
    let term = |column: usize, check, is_negated: bool| Node::Term(Term::new(column, check, is_negated == wanted));
    Ok(match predicate {
        Predicate::Constant(value) => Node::Constant(*value == Some(wanted)),
        Predicate::Compare(column, Comparison::Equal, constant) => {
            term(*column, among(*column, std::slice::from_ref(constant), types)?, false)
        }
        Predicate::Compare(column, comparison, Constant::Bytes(limit)) if is_bytes(type_of(types, *column)?) => {
            let or_equal = matches!(comparison, Comparison::LessOrEqual | Comparison::Greater);
            let is_negated = matches!(comparison, Comparison::Greater | Comparison::GreaterOrEqual);
            term(*column, Check::Before(limit.clone(), or_equal), is_negated)
        }
        Predicate::Compare(column, comparison, constant) => {
            let range = range_of(*comparison, equal_ranks(*column, constant, types)?);
            term(*column, Check::Ranges(vec![range]), false)
        }
        Predicate::In(column, constants) => term(*column, among(*column, constants, types)?, false),
        Predicate::Like { column, pattern, ignores_case } => {
            term(*column, like(*column, pattern, *ignores_case, types)?, false)
        }
        Predicate::IsNull(column) => {
            type_of(types, *column)?;
            Node::IsNull { column: *column, is_negated: !wanted }
        }
        Predicate::IsTrue(inner) if wanted => compile(inner, true, types)?,
        Predicate::IsTrue(inner) => Node::Others(compile(inner, true, types)?.into()),
        Predicate::Not(inner) => compile(inner, !wanted, types)?,
        Predicate::And(terms) => junction(terms, wanted, wanted, types)?,
        Predicate::Or(terms) => junction(&with_lists_joined(terms), !wanted, wanted, types)?,
    })
}

fn junction(terms: &[Predicate], needs_all: bool, wanted: bool, types: &[DataType]) -> Result<Node> {
    let mut nodes = Vec::new();
    for term in terms {
        match compile(term, wanted, types)? {
            Node::Junction { needs_all: inner, parts, .. } if inner == needs_all => {
                nodes.extend(parts.into_iter().map(|part| part.node));
            }
            node => nodes.push(node),
        }
    }
    if needs_all {
        nodes = with_ranges_joined(nodes);
    }
    let nodes = match <[Node; 1]>::try_from(nodes) {
        Ok([only]) => return Ok(only),
        Err(nodes) => nodes,
    };
    let parts = nodes.into_iter().map(|node| Part { node, asked_rows: 0, settled_rows: 0 }).collect();
    Ok(Node::Junction { needs_all, parts, steps: 0 })
}

/// The terms of an `OR`, with `a = 1 OR a = 2` as `a IN (1, 2)`.
fn with_lists_joined(terms: &[Predicate]) -> Vec<Predicate> {
    let (mut lists, mut joined) = (BTreeMap::<usize, Vec<Constant>>::new(), Vec::new());
    for term in terms {
        match term {
            Predicate::Compare(column, Comparison::Equal, value) => {
                lists.entry(*column).or_default().push(value.clone())
            }
            Predicate::In(column, values) => lists.entry(*column).or_default().extend_from_slice(values),
            other => joined.push(other.clone()),
        }
    }
    joined.extend(lists.into_iter().map(|(column, values)| Predicate::In(column, values)));
    joined
}

/// The nodes of an `AND`, with `a >= 1 AND a < 9` as one range.
fn with_ranges_joined(nodes: Vec<Node>) -> Vec<Node> {
    let (mut ranges, mut joined) = (BTreeMap::<usize, RangeInclusive<i128>>::new(), Vec::new());
    for node in nodes {
        match &node {
            Node::Term(Term { column, check: Check::Ranges(own), is_negated: false, .. }) if own.len() == 1 => {
                let range = ranges.entry(*column).or_insert(i128::MIN..=i128::MAX);
                *range = *range.start().max(own[0].start())..=*range.end().min(own[0].end());
            }
            _ => joined.push(node),
        }
    }
    for (column, range) in ranges {
        let check = Check::Ranges(if range.is_empty() { Vec::new() } else { vec![range] });
        joined.push(Node::Term(Term::new(column, check, false)));
    }
    joined
}

fn among(column: usize, constants: &[Constant], types: &[DataType]) -> Result<Check> {
    let data_type = type_of(types, column)?;
    if is_bytes(data_type) {
        let bytes = constants.iter().map(|constant| match constant {
            Constant::Bytes(bytes) => Ok(bytes.clone()),
            _ => Err(mismatch(column, data_type, constant)),
        });
        return Ok(Check::Among(Arc::new(ByteSet::new(bytes.collect::<Result<_>>()?))));
    }
    if Native::of(data_type).is_none() && *data_type != DataType::Boolean {
        return Err(Error::unsupported(column, format!("values of type {data_type} cannot be compared")));
    }
    let mut ranges =
        constants.iter().map(|constant| equal_ranks(column, constant, types)).collect::<Result<Vec<_>>>()?;
    ranges.retain(|range| !range.is_empty());
    if ranges.len() <= FEW_VALUES_MAX || *data_type == DataType::Boolean {
        return Ok(Check::Ranges(ranges));
    }
    Ok(Check::Ranks(Arc::new(ranges.into_iter().flatten().collect())))
}

fn like(column: usize, pattern: &str, ignores_case: bool, types: &[DataType]) -> Result<Check> {
    let data_type = type_of(types, column)?;
    if !data_type.is_string() {
        return Err(Error::unsupported(
            column,
            format!("only text can be matched with a pattern, and not {data_type}"),
        ));
    }
    // arrow has a quick way of its own for views, which hold their first bytes.
    let prefix = pattern.strip_suffix('%').filter(|prefix| !prefix.contains(['%', '_', '\\']));
    if let Some(prefix) = prefix.filter(|_| !ignores_case && *data_type != DataType::Utf8View) {
        return Ok(Check::StartsWith(prefix.into()));
    }
    let pattern: ArrayRef = cast(&StringArray::from(vec![pattern]), data_type)?;
    let check = Check::Like { pattern, ignores_case };
    // A pattern that is too long to be compiled is refused now, and not at the first row.
    check.evaluate(&new_empty_array(data_type)).map_err(|error| Error::unsupported(column, error))?;
    Ok(check)
}

/// The ranks of the values that equal a constant. Where there are none the range is empty: it starts at the first rank
/// that is greater, and ends at the last that is less.
fn equal_ranks(column: usize, constant: &Constant, types: &[DataType]) -> Result<RangeInclusive<i128>> {
    let data_type = type_of(types, column)?;
    // No value is this far out, and it leaves room for the steps that comparisons take.
    let clamp = |integer: i128| integer.clamp(i128::MIN + 2, i128::MAX - 2);
    let only = |rank: i128| rank..=rank;
    let just_after = |rank: i128| RangeInclusive::new(rank + 1, rank);
    Ok(match (Native::of(data_type), constant) {
        (Some(native), Constant::Float(bits)) if native.is_float() => {
            let value = f64::from_bits(*bits);
            let narrow = value as f32;
            if value == 0.0 {
                -1..=0
            } else if native == Native::F64 {
                only(value.wide_rank())
            } else if value.is_nan() || f64::from(narrow) == value {
                only(narrow.wide_rank())
            } else {
                just_after(narrow.wide_rank() - i128::from(f64::from(narrow) > value))
            }
        }
        (Some(native), Constant::Integer(integer)) if !native.is_float() => only(clamp(*integer)),
        (Some(native), Constant::Fraction(below)) if !native.is_float() => just_after(clamp(*below)),
        (None, Constant::Boolean(value)) if *data_type == DataType::Boolean => only((*value).into()),
        _ => return Err(mismatch(column, data_type, constant)),
    })
}

fn range_of(comparison: Comparison, equal: RangeInclusive<i128>) -> RangeInclusive<i128> {
    match comparison {
        Comparison::Equal => equal,
        Comparison::Less => i128::MIN..=equal.start() - 1,
        Comparison::LessOrEqual => i128::MIN..=*equal.end(),
        Comparison::Greater => equal.end() + 1..=i128::MAX,
        Comparison::GreaterOrEqual => *equal.start()..=i128::MAX,
    }
}

fn mismatch(column: usize, data_type: &DataType, constant: &Constant) -> Error {
    let kind = match constant {
        Constant::Integer(_) | Constant::Fraction(_) | Constant::Float(_) => "a number",
        Constant::Bytes(_) => "text or bytes",
        Constant::Boolean(_) => "a boolean",
    };
    Error::unsupported(column, format!("values of type {data_type} cannot be compared with {kind}"))
}
