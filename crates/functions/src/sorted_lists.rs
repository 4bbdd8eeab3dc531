//! `array_agg` and `string_agg` with an `ORDER BY`, which sort each group by itself and keep no object for a row.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, LargeStringBuilder, ListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility};

use crate::arguments::{constant_text, refuse_distinct, rows_with_values};
use crate::collecting::{Collector, Groups, Whole, state_fields};
use crate::records::Records;
use crate::row_bytes::{ValueBytes, pieces, write_piece};

/// Stands in for one of DataFusion's two functions, with the same arguments and the same result.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SortedList {
    is_text: bool,
    signature: Signature,
}

impl SortedList {
    /// For `array_agg`.
    pub fn of_values() -> Self {
        Self { is_text: false, signature: Signature::any(1, Volatility::Immutable) }
    }

    /// For `string_agg`.
    pub fn of_text() -> Self {
        Self { is_text: true, signature: Signature::any(2, Volatility::Immutable) }
    }

    fn collector(&self, args: &AccumulatorArgs<'_>) -> Result<Items> {
        refuse_distinct(args, self.name())?;
        if args.order_bys.is_empty() {
            return plan_err!("{} needs an ORDER BY", self.name());
        }
        let mut keys = Vec::new();
        for key in args.order_bys {
            keys.push(SortField::new_with_options(key.expr.data_type(args.schema)?, key.options));
        }
        Ok(Items {
            keys: RowConverter::new(keys)?,
            first_key: args.exprs.len(),
            values: ValueBytes::new(args.expr_fields[0].data_type(), false)?,
            skips_nulls: args.ignore_nulls || self.is_text,
            separator: if self.is_text { Some(constant_text(args, 1, "the separator")?) } else { None },
        })
    }
}

impl AggregateUDFImpl for SortedList {
    fn name(&self) -> &str {
        if self.is_text { "sorted_string_agg" } else { "sorted_array_agg" }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(if self.is_text { DataType::LargeUtf8 } else { DataType::new_list(types[0].clone(), true) })
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        Ok(state_fields(args.name))
    }

    /// With this the keys are passed after the arguments, and the plan has no sort for them.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn supports_null_handling_clause(&self) -> bool {
        true
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Whole::boxed(self.collector(&args)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Groups::boxed(self.collector(&args)?))
    }
}

/// A record is two pieces: the row's keys, and its value.
#[derive(Debug)]
struct Items {
    keys: RowConverter,
    first_key: usize,
    values: ValueBytes,
    skips_nulls: bool,
    separator: Option<String>,
}

impl Collector for Items {
    fn collect(
        &self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        records: &mut Records,
    ) -> Result<()> {
        let (keys, values) = (self.keys.convert_columns(&columns[self.first_key..])?, self.values.encode(&columns[0])?);
        let required = if self.skips_nulls { &columns[..1] } else { &[] };
        for row in rows_with_values(groups.len(), required, filter).set_indices() {
            records.push(groups[row], |record| {
                write_piece(record, keys.row(row).data());
                write_piece(record, values.row(row).data());
            });
        }
        Ok(())
    }

    fn answer<'a>(&self, groups: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
        let (mut lengths, mut values, mut items) = (Vec::new(), Vec::new(), Vec::new());
        for records in groups {
            let mut pieces = pieces(records);
            items.extend(std::iter::from_fn(|| pieces.next().zip(pieces.next())));
            // The sort is stable, so two lists with the same order have their ties in step.
            items.sort_by_key(|&(key, _)| key);
            lengths.push(items.len());
            values.extend(items.drain(..).map(|(_, value)| value));
        }
        let values = self.values.decode(values)?;
        match &self.separator {
            Some(separator) => joined(&values, &lengths, separator),
            None => listed(values, &lengths),
        }
    }
}

fn listed(values: ArrayRef, lengths: &[usize]) -> Result<ArrayRef> {
    if i32::try_from(values.len()).is_err() {
        return exec_err!("array_agg cannot give more than {} values at once", i32::MAX);
    }
    let item = Field::new_list_field(values.data_type().clone(), true);
    let nulls = NullBuffer::from_iter(lengths.iter().map(|&length| length > 0));
    let offsets = OffsetBuffer::from_lengths(lengths.iter().copied());
    Ok(Arc::new(ListArray::try_new(item.into(), offsets, values, Some(nulls))?))
}

fn joined(values: &ArrayRef, lengths: &[usize], separator: &str) -> Result<ArrayRef> {
    let values = cast(values, &DataType::LargeUtf8)?;
    let (mut values, mut texts) = (values.as_string::<i64>().iter().flatten(), LargeStringBuilder::new());
    let mut text = String::new();
    for &length in lengths {
        text.clear();
        for (at, value) in values.by_ref().take(length).enumerate() {
            if at > 0 {
                text.push_str(separator);
            }
            text.push_str(value);
        }
        texts.append_option((length > 0).then_some(&text));
    }
    Ok(Arc::new(texts.finish()))
}
