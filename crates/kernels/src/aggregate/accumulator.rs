//! One aggregate: which rows give it which values, and its states as arrays.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal32Type, Decimal64Type, Decimal128Type, DecimalType};
use arrow_array::{Array, ArrayRef, Float64Array, Int64Array, UInt64Array};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;

use super::plan::{Aggregate, Function, Operand};
use super::states::{IntegerSums, States, Targets};
use super::totals::{Sum, Totals};
use crate::column::type_of;
use crate::error::{Error, Result};
use crate::filter::Filter;
use crate::numbers::{Native, array_of_ranks};
use crate::predicate::Constant;
use crate::step::Step;
use crate::vector::ByteMasks;

/// Some of a step's rows. `None` is all of them.
type Mask = Option<BooleanBuffer>;

pub(super) struct Accumulator {
    function: Function,
    data_type: DataType,
    filter: Option<Filter>,
    branches: Vec<(Option<Filter>, Operand)>,
    states: States,
    /// For each group, its rows that gave no value. Those are usually few, and so cost less to count than the others.
    valueless_rows: Vec<u64>,
}

impl Accumulator {
    pub(super) fn new(aggregate: &Aggregate, types: &[DataType]) -> Result<Self> {
        let compile = |predicate: &Option<_>| predicate.as_ref().map(|it| Filter::new(it, types)).transpose();
        let branches = aggregate.branches.iter().map(|it| Ok((compile(&it.condition)?, it.operand.clone())));
        Ok(Self {
            function: aggregate.function,
            data_type: aggregate.data_type.clone(),
            filter: compile(&aggregate.filter)?,
            branches: branches.collect::<Result<_>>()?,
            states: states_for(aggregate, types)?,
            valueless_rows: Vec::new(),
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.states.bytes() + self.valueless_rows.capacity() * size_of::<u64>()
    }

    fn grow(&mut self, groups: usize) {
        self.states.grow(groups);
        self.valueless_rows.resize(groups, 0);
    }

    pub(super) fn update(
        &mut self,
        step: &mut Step<'_>,
        targets: &Targets<'_>,
        mask: Option<&BooleanBuffer>,
        groups: usize,
        byte_masks: &mut ByteMasks,
    ) -> Result<()> {
        self.grow(groups);
        let (len, mut valueless) = (step.len(), None);
        // These are the rows that no branch has taken yet.
        let mut open = mask.cloned();
        if let Some(filter) = &mut self.filter {
            let passes = filter.evaluate(step)?;
            add_rows(&mut valueless, both(&open, &!&passes));
            open = Some(both(&open, &passes));
        }
        for (condition, operand) in &mut self.branches {
            let mut taken;
            (taken, open) = match condition {
                Some(condition) => {
                    let holds = condition.evaluate(step)?;
                    (Some(both(&open, &holds)), Some(both(&open, &!&holds)))
                }
                None => (open, Some(BooleanBuffer::new_unset(len))),
            };
            if taken.as_ref().is_some_and(|taken| !taken.has_true()) {
                continue;
            }
            match operand {
                Operand::Column(column) => {
                    let (array, nulls) = if self.function == Function::Count {
                        (None, step.values(*column)?.nulls())
                    } else {
                        let array = step.narrow(*column).map_or_else(|| step.flat(*column), Ok)?;
                        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
                        (Some(array), nulls)
                    };
                    if let Some(nulls) = nulls {
                        add_rows(&mut valueless, both(&taken, &!nulls.inner()));
                        taken = Some(both(&taken, nulls.inner()));
                    }
                    if let Some(array) = array.filter(|_| taken.as_ref().is_none_or(BooleanBuffer::has_true)) {
                        self.states.update(&array, targets, taken.as_ref(), byte_masks)?;
                    }
                }
                Operand::Constant(_) if self.function == Function::Count => {}
                Operand::Constant(Constant::Integer(value)) => {
                    self.states.update_with(*value, targets, taken.as_ref(), len)
                }
                Operand::Constant(Constant::Float(bits)) => {
                    self.states.update_with(f64::from_bits(*bits), targets, taken.as_ref(), len);
                }
                Operand::Constant(_) | Operand::Null => {
                    add_rows(&mut valueless, taken.unwrap_or_else(|| BooleanBuffer::new_set(len)));
                }
            }
        }
        add_rows(&mut valueless, open.unwrap_or_else(|| BooleanBuffer::new_set(len)));
        if let Some(valueless) = valueless.filter(BooleanBuffer::has_true) {
            targets.count(Some(&valueless), len, &mut self.valueless_rows);
        }
        Ok(())
    }

    pub(super) fn add_totals(&mut self, totals: &Totals) -> Result<()> {
        let lacking = || Error::unsupported(None, "the totals lack what an aggregate needs");
        self.grow(1);
        let (None, [(None, operand)]) = (&self.filter, &self.branches[..]) else { return Err(lacking()) };
        match operand {
            Operand::Column(column) => {
                let (_, figures) = totals.columns.iter().find(|(known, _)| known == column).ok_or_else(lacking)?;
                self.valueless_rows[0] += totals.rows.checked_sub(figures.count).ok_or_else(lacking)?;
                let extreme = if self.function == Function::Min { &figures.min } else { &figures.max };
                match (self.function, figures.sum, extreme) {
                    (Function::Count, ..) => {}
                    _ if figures.count == 0 => {}
                    (Function::Sum | Function::Mean, Some(Sum::Integer(sum)), _) => {
                        self.states.add_integer(0, Some(sum))
                    }
                    (Function::Sum | Function::Mean, Some(Sum::Float(sum)), _) => {
                        self.states.add_copies(f64::from_bits(sum), 0, 1);
                    }
                    (Function::Min | Function::Max, _, Some(extreme)) => {
                        self.states.update(extreme, &Targets::One(0), None, &mut ByteMasks::default())?;
                    }
                    _ => return Err(lacking()),
                }
            }
            Operand::Constant(_) if self.function == Function::Count => {}
            Operand::Constant(Constant::Integer(value)) => self.states.add_copies(*value, 0, totals.rows),
            Operand::Constant(Constant::Float(bits)) => self.states.add_copies(f64::from_bits(*bits), 0, totals.rows),
            Operand::Constant(_) | Operand::Null => self.valueless_rows[0] += totals.rows,
        }
        Ok(())
    }

    /// Appends the states of groups that have had so many `rows`. `place` is this aggregate's among the others.
    pub(super) fn take_states(&mut self, rows: &[u64], place: usize, columns: &mut Vec<ArrayRef>) -> Result<()> {
        self.grow(rows.len());
        let valueless_rows = std::mem::take(&mut self.valueless_rows);
        let counts: Vec<u64> = rows.iter().zip(valueless_rows).map(|(rows, valueless)| rows - valueless).collect();
        let nulls = NullBuffer::new(BooleanBuffer::collect_bool(counts.len(), |group| counts[group] > 0));
        let nulls = Some(nulls).filter(|nulls| nulls.null_count() > 0);
        let overflow = || Error::Overflow { aggregate: place, data_type: self.data_type.clone() };
        let states: ArrayRef = match &mut self.states {
            States::None => Arc::new(Int64Array::from_iter_values(counts.iter().map(|&count| count as i64))),
            States::IntegerSums(sums) if self.data_type == DataType::Float64 => Arc::new(Float64Array::new(
                sums.take().ok_or_else(overflow)?.into_iter().map(|sum| sum as f64).collect(),
                nulls,
            )),
            States::IntegerSums(sums) => {
                let sums = array_of_ranks(sums.take().ok_or_else(overflow)?.into_iter(), nulls, &self.data_type);
                sums.filter(|sums| has_precision(sums)).ok_or_else(overflow)?
            }
            States::FloatSums(sums) => Arc::new(Float64Array::new(std::mem::take(sums).into(), nulls)),
            States::Least(ranks) | States::Greatest(ranks) => {
                let ranks = std::mem::take(ranks).into_iter().zip(&counts);
                let ranks = ranks.map(|(rank, &count)| if count > 0 { rank } else { 0 });
                array_of_ranks(ranks, nulls, &self.data_type).ok_or_else(|| Error::unexpected(&self.data_type))?
            }
        };
        if self.function == Function::Mean {
            columns.push(Arc::new(UInt64Array::new(counts.into(), states.nulls().cloned())));
        }
        columns.push(states);
        Ok(())
    }
}

fn both(rows: &Mask, other: &BooleanBuffer) -> BooleanBuffer {
    rows.as_ref().map_or_else(|| other.clone(), |rows| rows & other)
}

/// Here `None` is no rows.
fn add_rows(rows: &mut Option<BooleanBuffer>, more: BooleanBuffer) {
    *rows = Some(match rows {
        Some(rows) => &*rows | &more,
        None => more,
    });
}

/// Whether decimals have no more digits than their type allows.
fn has_precision(array: &dyn Array) -> bool {
    fn check<T: DecimalType>(array: &dyn Array, precision: u8) -> bool {
        array.as_primitive::<T>().values().iter().all(|&value| T::is_valid_decimal_precision(value, precision))
    }
    match *array.data_type() {
        DataType::Decimal32(precision, _) => check::<Decimal32Type>(array, precision),
        DataType::Decimal64(precision, _) => check::<Decimal64Type>(array, precision),
        DataType::Decimal128(precision, _) => check::<Decimal128Type>(array, precision),
        _ => true,
    }
}

/// Checks that the operands suit the function and the type of its result.
fn states_for(aggregate: &Aggregate, types: &[DataType]) -> Result<States> {
    let unsupported =
        || Error::unsupported(None, format!("{:?} does not give {}", aggregate.function, aggregate.data_type));
    let mut natives = Vec::new();
    for branch in &aggregate.branches {
        match &branch.operand {
            Operand::Column(column) => natives.push(Native::of(type_of(types, *column)?)),
            Operand::Constant(Constant::Integer(_)) => natives.push(Some(Native::I128)),
            Operand::Constant(Constant::Float(_)) => natives.push(Some(Native::F64)),
            Operand::Constant(_) => natives.push(None),
            Operand::Null => {}
        }
    }
    if aggregate.function == Function::Count {
        return if aggregate.data_type == DataType::Int64 { Ok(States::None) } else { Err(unsupported()) };
    }
    let natives: Vec<_> = natives.into_iter().collect::<Option<_>>().ok_or_else(unsupported)?;
    let result = Native::of(&aggregate.data_type).ok_or_else(unsupported)?;
    let has_floats = natives.iter().any(|native| native.is_float());
    // The ranks of floats of one width mean nothing beside those of any other type.
    let ranks_agree = if result.is_float() { natives.iter().all(|&native| native == result) } else { !has_floats };
    match aggregate.function {
        Function::Min if ranks_agree => Ok(States::Least(Vec::new())),
        Function::Max if ranks_agree => Ok(States::Greatest(Vec::new())),
        Function::Sum | Function::Mean if has_floats && result == Native::F64 => Ok(States::FloatSums(Vec::new())),
        Function::Sum | Function::Mean if !has_floats && result != Native::F32 => {
            Ok(States::IntegerSums(IntegerSums::default()))
        }
        _ => Err(unsupported()),
    }
}
