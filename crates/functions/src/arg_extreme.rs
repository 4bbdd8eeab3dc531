//! `arg_min` and `arg_max`: a value from the row that has the least or the greatest key.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array, new_empty_array};
use arrow::compute::{nullif, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility};

use crate::arguments::{row_count, rows_with_values, values};
use crate::one_group::OneGroup;
use crate::row_bytes::{ValueBytes, has_row_bytes};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ArgExtreme {
    is_max: bool,
    signature: Signature,
    aliases: [String; 2],
}

impl ArgExtreme {
    pub(crate) fn min() -> Self {
        let aliases = ["argmin".into(), "min_by".into()];
        Self { is_max: false, signature: Signature::user_defined(Volatility::Immutable), aliases }
    }

    pub(crate) fn max() -> Self {
        Self { is_max: true, aliases: ["argmax".into(), "max_by".into()], ..Self::min() }
    }

    fn winners(&self, args: &AccumulatorArgs<'_>) -> Result<Winners> {
        Ok(Winners {
            values: ValueBytes::new(args.expr_fields[0].data_type(), false)?,
            keys: ValueBytes::new(args.expr_fields[1].data_type(), self.is_max)?,
            groups: Vec::new(),
            heap_bytes: 0,
        })
    }
}

impl AggregateUDFImpl for ArgExtreme {
    fn name(&self) -> &str {
        if self.is_max { "arg_max" } else { "arg_min" }
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [value, key] if types.iter().all(has_row_bytes) => Ok(vec![values(value).clone(), values(key).clone()]),
            _ => plan_err!("write {}(value, key), with no union or dictionary inside either", self.name()),
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    /// The value keeps its extension type.
    fn return_field(&self, fields: &[FieldRef]) -> Result<FieldRef> {
        Ok(Arc::new(Field::clone(&fields[0]).with_name(self.name()).with_nullable(true)))
    }

    /// A state is the winning row itself.
    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let field = |(part, input): (&str, &FieldRef)| {
            Arc::new(Field::new(format_state_name(args.name, part), input.data_type().clone(), true))
        };
        Ok(["value", "key"].into_iter().zip(args.input_fields).map(field).collect())
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        let no_rows = Vec::from_iter(args.expr_fields.iter().map(|field| new_empty_array(field.data_type())));
        OneGroup::boxed(self.winners(&args)?, &no_rows)
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(self.winners(&args)?))
    }
}

/// The keys are encoded so that the least bytes win.
#[derive(Debug)]
struct Winners {
    values: ValueBytes,
    keys: ValueBytes,
    groups: Vec<Winner>,
    heap_bytes: usize,
}

#[derive(Debug, Default)]
struct Winner {
    /// The key and then the value. It is empty until the group has a row.
    bytes: Vec<u8>,
    key_length: usize,
    /// The row of the current batch that beats `bytes`, if any does.
    challenger: Option<u32>,
}

impl Winner {
    fn key(&self) -> &[u8] {
        &self.bytes[..self.key_length]
    }

    fn value(&self) -> &[u8] {
        &self.bytes[self.key_length..]
    }
}

impl Winners {
    fn take(&mut self, emit_to: EmitTo) -> Vec<Winner> {
        let taken = emit_to.take_needed(&mut self.groups);
        self.heap_bytes -= taken.iter().map(|winner| winner.bytes.capacity()).sum::<usize>();
        taken
    }
}

impl GroupsAccumulator for Winners {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize_with(group_count, Winner::default);
        let (keys, mut challenged) = (self.keys.encode(&columns[1])?, Vec::new());
        for row in rows_with_values(groups.len(), columns, filter).set_indices() {
            let winner = &mut self.groups[groups[row]];
            let best = winner.challenger.map_or_else(|| winner.key(), |row| keys.row(row as usize).data());
            if best.is_empty() || keys.row(row).data() < best {
                if winner.challenger.is_none() {
                    challenged.push(groups[row]);
                }
                winner.challenger = Some(row as u32);
            }
        }

        // Only the values that have won are encoded.
        let rows = UInt32Array::from_iter(challenged.iter().map(|&group| self.groups[group].challenger.take()));
        let values = self.values.encode(&take(&columns[0], &rows, None)?)?;
        for ((&group, &row), value) in challenged.iter().zip(rows.values()).zip(&values) {
            let (winner, key) = (&mut self.groups[group], keys.row(row as usize).data());
            self.heap_bytes -= winner.bytes.capacity();
            winner.bytes.clear();
            winner.bytes.reserve_exact(key.len() + value.data().len());
            winner.bytes.extend_from_slice(key);
            winner.bytes.extend_from_slice(value.data());
            winner.key_length = key.len();
            self.heap_bytes += winner.bytes.capacity();
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(states, groups, None, group_count)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let taken = self.take(emit_to);
        Ok(vec![self.values.decode(taken.iter().map(Winner::value))?, self.keys.decode(taken.iter().map(Winner::key))?])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let taken = self.take(emit_to);
        self.values.decode(taken.iter().map(Winner::value))
    }

    fn convert_to_state(&self, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let is_dropped = BooleanArray::new(!&rows_with_values(row_count(columns), &[], filter), None);
        Ok(vec![Arc::clone(&columns[0]), nullif(&columns[1], &is_dropped)?])
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Winner>() + self.heap_bytes
    }
}
