//! What the zones of some rows tell of a filter, with no row read.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType;

use super::check::{Check, is_before};
use super::{Filter, Node, Term};
use crate::numbers::ranks_of;
use crate::predicate::Constant;
use crate::strings::{ByteRows, with_byte_rows};

/// What is known of one column in each of some zones.
#[derive(Debug, Clone)]
pub struct Bounds {
    /// No value is less. It is of the column's type, without dictionary encoding, and null where it is not known.
    pub min: ArrayRef,
    /// No value is greater.
    pub max: ArrayRef,
    /// How many rows of each zone are null.
    pub nulls: Vec<Verdict>,
}

/// How many of a zone's rows something holds for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Not one.
    NoRows,
    /// It is not known.
    Perhaps,
    /// Every one.
    AllRows,
}

impl Verdict {
    fn of(may_hold_for_some: bool, holds_for_all: bool) -> Self {
        match (may_hold_for_some, holds_for_all) {
            (false, _) => Self::NoRows,
            (true, false) => Self::Perhaps,
            (true, true) => Self::AllRows,
        }
    }

    fn negated_if(self, is_negated: bool) -> Self {
        if is_negated { Self::of(self != Self::AllRows, self == Self::NoRows) } else { self }
    }
}

type BoundsOf<'a> = &'a dyn Fn(usize) -> Option<&'a Bounds>;

impl Filter {
    /// For each of so many zones, how many of its rows pass. `bounds_of` gives what is known of a column.
    pub fn judge<'a>(&self, zones: usize, bounds_of: BoundsOf<'a>) -> Vec<Verdict> {
        self.0.judge(zones, bounds_of)
    }

    /// Columns that every passing row has one of a list of values in, with those values.
    ///
    /// For a column of numbers they are ranks, which are the values themselves unless they are floats.
    pub fn required_values(&self) -> Vec<(usize, Vec<Constant>)> {
        let nodes = match &self.0 {
            Node::Junction { needs_all: true, parts, .. } => parts.iter().map(|part| &part.node).collect(),
            node => vec![node],
        };
        let required = nodes.into_iter().filter_map(|node| {
            let Node::Term(Term { column, check, is_negated: false, .. }) = node else { return None };
            let values = match check {
                Check::Ranges(ranges) if ranges.iter().all(|range| range.start() == range.end()) => {
                    ranges.iter().map(|range| Constant::Integer(*range.start())).collect()
                }
                Check::Ranks(ranks) => ranks.iter().copied().map(Constant::Integer).collect(),
                Check::Among(set) => set.all.iter().cloned().map(Constant::Bytes).collect(),
                _ => return None,
            };
            Some((*column, values))
        });
        required.collect()
    }
}

impl Node {
    fn judge(&self, zones: usize, bounds_of: BoundsOf<'_>) -> Vec<Verdict> {
        let unknown = || vec![Verdict::Perhaps; zones];
        match self {
            Self::Constant(passes) => vec![Verdict::of(*passes, *passes); zones],
            Self::Term(term) => bounds_of(term.column).map_or_else(unknown, |bounds| term.judge(bounds)),
            Self::IsNull { column, is_negated } => bounds_of(*column).map_or_else(unknown, |bounds| {
                bounds.nulls.iter().map(|nulls| nulls.negated_if(*is_negated)).collect()
            }),
            Self::Others(node) => node.judge(zones, bounds_of).into_iter().map(|it| it.negated_if(true)).collect(),
            Self::Junction { needs_all, parts, .. } => {
                let mut verdicts = vec![Verdict::of(*needs_all, *needs_all); zones];
                for part in parts {
                    for (verdict, own) in verdicts.iter_mut().zip(part.node.judge(zones, bounds_of)) {
                        *verdict = if *needs_all { own.min(*verdict) } else { own.max(*verdict) };
                    }
                }
                verdicts
            }
        }
    }
}

impl Term {
    fn judge(&self, bounds: &Bounds) -> Vec<Verdict> {
        let of_values = self.check.judge(bounds).unwrap_or_else(|| vec![Verdict::Perhaps; bounds.nulls.len()]);
        let zones = of_values.into_iter().zip(&bounds.nulls);
        zones.map(|(values, nulls)| values.negated_if(self.is_negated).min(nulls.negated_if(true))).collect()
    }
}

impl Check {
    /// How many of each zone's values pass. `None` if bounds cannot tell.
    fn judge(&self, bounds: &Bounds) -> Option<Vec<Verdict>> {
        let byte_bounds = || Some((bytes_of(&bounds.min)?, bytes_of(&bounds.max)?));
        let rank_bounds = || Some((rank_of(&bounds.min)?, rank_of(&bounds.max)?));
        match self {
            Self::Ranges(ranges) => Some(judge_each(rank_bounds()?, |min, max| {
                let overlaps = ranges.iter().any(|range| *range.start() <= max && min <= *range.end());
                Verdict::of(overlaps, ranges.iter().any(|range| *range.start() <= min && max <= *range.end()))
            })),
            Self::Ranks(ranks) => Some(judge_among(ranks.iter().copied().collect(), rank_bounds()?)),
            Self::Among(set) => Some(judge_among(set.all.iter().map(Vec::as_slice).collect(), byte_bounds()?)),
            Self::Before(limit, or_equal) => Some(judge_each(byte_bounds()?, |min, max| {
                Verdict::of(is_before(min, limit, *or_equal), is_before(max, limit, *or_equal))
            })),
            Self::StartsWith(_) | Self::Like { .. } => None,
        }
    }
}

/// The least and the greatest value of each zone.
type Ends<T> = (Vec<Option<T>>, Vec<Option<T>>);

fn judge_each<T>((min, max): Ends<T>, judge: impl Fn(T, T) -> Verdict) -> Vec<Verdict> {
    let zones = min.into_iter().zip(max);
    zones.map(|(min, max)| min.zip(max).map_or(Verdict::Perhaps, |(min, max)| judge(min, max))).collect()
}

fn judge_among<T: Ord>(mut values: Vec<T>, ends: Ends<T>) -> Vec<Verdict> {
    values.sort_unstable();
    judge_each(ends, |min, max| {
        let first_inside = values.get(values.partition_point(|value| *value < min));
        Verdict::of(first_inside.is_some_and(|value| *value <= max), min == max)
    })
}

fn rank_of(array: &ArrayRef) -> Option<Vec<Option<i128>>> {
    match array.data_type() {
        DataType::Boolean => Some(array.as_boolean().iter().map(|value| value.map(i128::from)).collect()),
        _ => ranks_of(array).ok(),
    }
}

fn bytes_of(array: &ArrayRef) -> Option<Vec<Option<&[u8]>>> {
    with_byte_rows!(array, rows => (0..rows.len()).map(|row| rows.is_valid(row).then(|| rows.bytes(row))).collect())
        .ok()
}
