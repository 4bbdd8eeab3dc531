//! `retention`: whether a group met the first condition, and which of the others it met as well.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, ListArray, UInt32Array, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, UInt32Type};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility};

use super::events::{Conditions, condition_types};
use crate::arguments::{row_count, rows_with_values};
use crate::one_group::OneGroup;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Retention(Signature);

impl Retention {
    pub(crate) fn new() -> Self {
        Self(Signature::user_defined(Volatility::Immutable))
    }
}

impl AggregateUDFImpl for Retention {
    fn name(&self) -> &str {
        "retention"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        condition_types(types)
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::new_list(DataType::Boolean, true))
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        Ok(vec![Field::new(format_state_name(args.name, "met"), DataType::UInt32, true).into()])
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        OneGroup::boxed(Met::new(args.exprs.len()), &[new_empty_array(&DataType::UInt32)])
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Met::new(args.exprs.len())))
    }
}

#[derive(Debug)]
struct Met {
    condition_count: usize,
    /// For each group, a bit for each condition that some row has met.
    groups: Vec<u32>,
}

impl Met {
    fn new(condition_count: usize) -> Self {
        Self { condition_count, groups: Vec::new() }
    }
}

impl GroupsAccumulator for Met {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize(group_count, 0);
        let conditions = Conditions::new(columns);
        let met = conditions.met(groups.len());
        for row in conditions.narrow(&rows_with_values(groups.len(), columns, filter)).set_indices() {
            self.groups[groups[row]] |= met[row];
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.groups.resize(group_count, 0);
        for (&group, met) in groups.iter().zip(states[0].as_primitive::<UInt32Type>()) {
            self.groups[group] |= met.unwrap_or(0);
        }
        Ok(())
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::new(UInt32Array::from(emit_to.take_needed(&mut self.groups)))])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let (groups, count) = (emit_to.take_needed(&mut self.groups), self.condition_count);
        if i32::try_from(groups.len() * count).is_err() {
            return datafusion::common::exec_err!("retention cannot give more than {} values at once", i32::MAX);
        }
        let flags = groups.iter().flat_map(|&met| (0..count).map(move |at| met & met >> at & 1 == 1));
        let (item, offsets) =
            (Field::new_list_field(DataType::Boolean, true), OffsetBuffer::from_repeated_length(count, groups.len()));
        Ok(Arc::new(ListArray::try_new(
            item.into(),
            offsets,
            Arc::new(BooleanArray::new(flags.collect(), None)),
            None,
        )?))
    }

    fn convert_to_state(&self, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut each, groups) = (Self::new(self.condition_count), Vec::from_iter(0..row_count(columns)));
        each.update_batch(columns, &groups, filter, groups.len())?;
        each.state(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<u32>()
    }
}
