//! A `sum` that never wraps round.
//!
//! Totals are kept in 128 bits, and only the last one has to fit its type. So whether a sum of integers fails does not depend on
//! the order of the rows.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::*;
use datafusion::common::{ScalarValue, exec_datafusion_err, internal_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, Documentation, EmitTo, GroupsAccumulator, ReversedUDAF, Signature,
};
use foldhash::HashMap;

/// Whether sums of this type, or sums that have it, are checked. Others are left to DataFusion.
pub(super) fn is_checked(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Int64 | UInt64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Duration(_))
}

/// Stands in for DataFusion's `sum`, under the same name.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct CheckedSum(Sum);

/// Makes an accumulator for the type of a sum.
macro_rules! for_type {
    ($accumulator:ident, $args:expr) => {
        match $args.return_type() {
            DataType::Int64 => Ok(Box::new($accumulator::<Int64Type>::new(&$args))),
            DataType::UInt64 => Ok(Box::new($accumulator::<UInt64Type>::new(&$args))),
            DataType::Decimal32(..) => Ok(Box::new($accumulator::<Decimal32Type>::new(&$args))),
            DataType::Decimal64(..) => Ok(Box::new($accumulator::<Decimal64Type>::new(&$args))),
            DataType::Decimal128(..) => Ok(Box::new($accumulator::<Decimal128Type>::new(&$args))),
            DataType::Duration(unit) => match unit {
                TimeUnit::Second => Ok(Box::new($accumulator::<DurationSecondType>::new(&$args))),
                TimeUnit::Millisecond => Ok(Box::new($accumulator::<DurationMillisecondType>::new(&$args))),
                TimeUnit::Microsecond => Ok(Box::new($accumulator::<DurationMicrosecondType>::new(&$args))),
                TimeUnit::Nanosecond => Ok(Box::new($accumulator::<DurationNanosecondType>::new(&$args))),
            },
            other => internal_err!("sums of {other} are not checked"),
        }
    };
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        if !is_checked(args.return_type()) {
            return self.0.state_fields(args);
        }
        let total = total_type(args.return_type());
        let state = if args.is_distinct { DataType::new_list(total, true) } else { total };
        Ok(vec![Field::new(format_state_name(args.name, "sum"), state, true).into()])
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        if is_checked(args.return_type()) { for_type!(Total, args) } else { self.0.accumulator(args) }
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        if is_checked(args.return_type()) { self.accumulator(args) } else { self.0.create_sliding_accumulator(args) }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs<'_>) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        if is_checked(args.return_type()) { for_type!(Totals, args) } else { self.0.create_groups_accumulator(args) }
    }
}

trait Summed: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>> + Debug + Send + Sync {}

impl<T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>> + Debug + Send + Sync> Summed for T {}

fn total_type(sum: &DataType) -> DataType {
    match sum {
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) | DataType::Decimal128(_, scale) => {
            DataType::Decimal128(DECIMAL128_MAX_PRECISION, *scale)
        }
        _ => DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0),
    }
}

pub(super) fn overflow(sum: &DataType) -> DataFusionError {
    let wider = match sum {
        DataType::Decimal128(..) => "DOUBLE".into(),
        DataType::Decimal32(_, scale) | DataType::Decimal64(_, scale) => format!("DECIMAL(38, {scale})"),
        DataType::Duration(_) => {
            return exec_datafusion_err!("overflow: the sum does not fit {sum}; use sum(extract(epoch FROM x))");
        }
        _ => "DECIMAL(38, 0)".into(),
    };
    exec_datafusion_err!("overflow: the sum does not fit {sum}; cast first, as in sum(CAST(x AS {wider}))")
}

/// Totals in the type of the sum.
fn narrowed<T: Summed>(totals: &Decimal128Array, sum: &DataType) -> Result<ArrayRef> {
    let sums: PrimitiveArray<T> = totals.try_unary(|total| total.try_into().map_err(|_| overflow(sum)))?;
    Ok(Arc::new(sums.with_data_type(sum.clone())))
}

/// The total of one group or one window frame.
#[derive(Debug)]
struct Total<T> {
    data_type: DataType,
    total: i128,
    /// It is zero exactly when the sum is null.
    count: usize,
    /// For `DISTINCT`, how often each value is there.
    copies: Option<HashMap<i128, usize>>,
    summed: PhantomData<T>,
}

impl<T: Summed> Total<T> {
    fn new(args: &AccumulatorArgs<'_>) -> Self {
        let copies = args.is_distinct.then(HashMap::default);
        Self { data_type: args.return_type().clone(), total: 0, count: 0, copies, summed: PhantomData }
    }

    fn add<U: Summed>(&mut self, values: &PrimitiveArray<U>) -> Result<()> {
        self.count += values.len() - values.null_count();
        let add = |total: i128, value: U::Native| total.checked_add(value.into());
        let total = match &mut self.copies {
            None if values.null_count() == 0 => values.values().iter().copied().try_fold(self.total, add),
            None => values.iter().flatten().try_fold(self.total, add),
            Some(copies) => values.iter().flatten().try_fold(self.total, |total, value| {
                let count = copies.entry(value.into()).or_default();
                *count += 1;
                if *count == 1 { add(total, value) } else { Some(total) }
            }),
        };
        self.total = total.ok_or_else(|| overflow(&self.data_type))?;
        Ok(())
    }

    fn totals(&self, totals: impl IntoIterator<Item = Option<i128>>) -> Decimal128Array {
        Decimal128Array::from_iter(totals).with_data_type(total_type(&self.data_type))
    }
}

impl<T: Summed> Accumulator for Total<T> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.add(columns[0].as_primitive::<T>())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let Some(lists) = states[0].as_list_opt::<i32>() else {
            return self.add(states[0].as_primitive::<Decimal128Type>());
        };
        for values in lists.iter().flatten() {
            self.add(values.as_primitive::<Decimal128Type>())?;
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for value in columns[0].as_primitive::<T>().iter().flatten().map(Into::<i128>::into) {
            self.count -= 1;
            if let Some(copies) = &mut self.copies {
                let count = copies.entry(value).or_insert(1);
                *count -= 1;
                if *count > 0 {
                    continue;
                }
                copies.remove(&value);
            }
            self.total = self.total.checked_sub(value).ok_or_else(|| overflow(&self.data_type))?;
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![match &self.copies {
            Some(copies) => {
                let values = Arc::new(self.totals(copies.keys().copied().map(Some)));
                datafusion::common::utils::SingleRowListArrayBuilder::new(values).build_list_scalar()
            }
            None => ScalarValue::try_from_array(&self.totals([(self.count > 0).then_some(self.total)]), 0)?,
        }])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let sum = T::Native::try_from(self.total).map_err(|_| overflow(&self.data_type))?;
        match (&self.data_type, (self.count > 0).then_some(sum)) {
            // A window asks for every row, and the general way builds an array each time.
            (DataType::Int64, sum) => Ok(ScalarValue::Int64(sum.map(|_| self.total as i64))),
            (data_type, sum) => ScalarValue::new_primitive::<T>(sum, data_type),
        }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.copies.as_ref().map_or(0, |copies| copies.capacity() * size_of::<(i128, usize)>())
    }
}

/// The total of a group that has had no value. No total that fits its type is this low.
const NO_TOTAL: i128 = i128::MIN;

#[derive(Debug)]
struct Totals<T> {
    data_type: DataType,
    totals: Vec<i128>,
    summed: PhantomData<T>,
}

impl<T: Summed> Totals<T> {
    fn new(args: &AccumulatorArgs<'_>) -> Self {
        Self { data_type: args.return_type().clone(), totals: Vec::new(), summed: PhantomData }
    }

    fn add<U: Summed>(&mut self, values: &PrimitiveArray<U>, groups: &[usize], kept: Option<NullBuffer>) -> Result<()> {
        let (totals, values, mut has_overflowed) = (&mut self.totals[..], &values.values()[..], false);
        let mut add = |group: usize, value: U::Native| {
            let before = if totals[group] == NO_TOTAL { 0 } else { totals[group] };
            let (total, overflows) = before.overflowing_add(value.into());
            has_overflowed |= overflows || total == NO_TOTAL;
            totals[group] = total;
        };
        match kept {
            Some(kept) => {
                for row in kept.valid_indices() {
                    add(groups[row], values[row]);
                }
            }
            None => {
                for (&group, &value) in groups.iter().zip(values) {
                    add(group, value);
                }
            }
        }
        if has_overflowed { Err(overflow(&self.data_type)) } else { Ok(()) }
    }

    fn take(&mut self, emit_to: EmitTo) -> Decimal128Array {
        let totals = emit_to.take_needed(&mut self.totals);
        let nulls = totals.contains(&NO_TOTAL).then(|| totals.iter().map(|&total| total != NO_TOTAL).collect());
        Decimal128Array::new(totals.into(), nulls).with_data_type(total_type(&self.data_type))
    }
}

/// The rows that have a value and pass the filter. `None` stands for all.
fn kept_rows(values: &ArrayRef, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passed = filter.and_then(|it| NullBuffer::union(Some(&NullBuffer::new(it.values().clone())), it.nulls()));
    NullBuffer::union(values.nulls(), passed.as_ref())
}

impl<T: Summed> GroupsAccumulator for Totals<T> {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.totals.resize(group_count, NO_TOTAL);
        self.add(columns[0].as_primitive::<T>(), groups, kept_rows(&columns[0], filter))
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.totals.resize(group_count, NO_TOTAL);
        self.add(states[0].as_primitive::<Decimal128Type>(), groups, kept_rows(&states[0], None))
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.take(emit_to))])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        narrowed::<T>(&self.take(emit_to), &self.data_type)
    }

    fn convert_to_state(&self, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let totals = columns[0].as_primitive::<T>().values().iter().map(|&value| value.into()).collect();
        let totals = Decimal128Array::new(totals, kept_rows(&columns[0], filter));
        Ok(vec![Arc::new(totals.with_data_type(total_type(&self.data_type)))])
    }

    fn size(&self) -> usize {
        self.totals.capacity() * size_of::<i128>()
    }
}
