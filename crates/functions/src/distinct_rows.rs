//! Counts the distinct rows of several columns, or the distinct values of a nested one.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array};
use arrow::datatypes::{DataType, FieldRef};
use arrow::row::{RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility};
use foldhash::HashSet;

use crate::arguments::rows_with_values;
use crate::collecting::{Collector, Groups, Whole, state_fields};
use crate::records::Records;
use crate::row_bytes::{pieces, write_piece};

/// Stands in for `count(DISTINCT ...)`. As there, a row with a null argument is not counted.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct CountDistinctRows(Signature);

impl Default for CountDistinctRows {
    fn default() -> Self {
        Self(Signature::variadic_any(Volatility::Immutable))
    }
}

impl AggregateUDFImpl for CountDistinctRows {
    fn name(&self) -> &str {
        "count_distinct_rows"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn is_nullable(&self) -> bool {
        false
    }

    fn default_value(&self, _: &DataType) -> Result<ScalarValue> {
        Ok(0_i64.into())
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        Ok(state_fields(args.name))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Whole::boxed(DistinctRows::new(&args)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Groups::boxed(DistinctRows::new(&args)?))
    }
}

/// A record is one piece: the row.
#[derive(Debug)]
struct DistinctRows(RowConverter);

impl DistinctRows {
    fn new(args: &AccumulatorArgs<'_>) -> Result<Self> {
        let fields = args.expr_fields.iter().map(|field| SortField::new(field.data_type().clone()));
        Ok(Self(RowConverter::new(fields.collect())?))
    }
}

impl Collector for DistinctRows {
    const SHRINKS: bool = true;

    fn collect(
        &self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        records: &mut Records,
    ) -> Result<()> {
        let rows = self.0.convert_columns(columns)?;
        for row in rows_with_values(groups.len(), columns, filter).set_indices() {
            records.push(groups[row], |record| write_piece(record, rows.row(row).data()));
        }
        Ok(())
    }

    fn shrink(&self, records: &[u8], kept: &mut Vec<u8>) {
        let mut seen = HashSet::default();
        for row in pieces(records) {
            if seen.insert(row) {
                write_piece(kept, row);
            }
        }
    }

    fn answer<'a>(&self, groups: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
        let counts = groups.map(|records| HashSet::from_iter(pieces(records)).len() as i64);
        Ok(Arc::new(Int64Array::from_iter_values(counts)))
    }
}
