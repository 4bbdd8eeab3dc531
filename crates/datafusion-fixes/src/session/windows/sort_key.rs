//! Has the sort below a window compare one wide integer, and not several columns.
//!
//! DataFusion compares two columns through function pointers while it sorts, and as bytes while it merges. One number takes a
//! third of the time, and the sort spills just as it did.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Decimal256Array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, UInt64Type, i256};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use datafusion::physical_expr::{PhysicalSortExpr, ScalarFunctionExpr};
use datafusion::physical_plan::sorts::sort::SortExec;

/// A sort that gives the rows in the same order. `None` unless it has several keys, all of which are integers or times.
pub(super) fn with_one_key(sort: &SortExec, config: &ConfigOptions) -> Option<SortExec> {
    let schema = sort.input().schema();
    let parts = sort.expr().iter().map(|key| Part::of(key, &schema)).collect::<Option<Vec<_>>>()?;
    let key = SortKey { parts, signature: Signature::variadic_any(Volatility::Immutable) };
    if key.parts.len() < 2 || key.bits() > 256 || sort.fetch().is_some() {
        return None;
    }
    let field = Field::new("sort_key", key.data_type(), false).into();
    let columns = sort.expr().iter().map(|key| Arc::clone(&key.expr)).collect();
    let call = ScalarFunctionExpr::new("sort_key", Arc::new(key.into()), columns, field, Arc::new(config.clone()));
    let sorted = SortExec::new([PhysicalSortExpr::new_default(Arc::new(call))].into(), Arc::clone(sort.input()));
    Some(sorted.with_preserve_partitioning(sort.preserve_partitioning()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct SortKey {
    /// The first has the highest bits.
    parts: Vec<Part>,
    signature: Signature,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Part {
    value_bits: u32,
    is_nullable: bool,
    options: SortOptions,
}

impl Part {
    fn of(key: &PhysicalSortExpr, schema: &Schema) -> Option<Self> {
        let data_type = key.expr.data_type(schema).ok()?;
        let is_time = matches!(data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64);
        let bytes = data_type.primitive_width().filter(|_| is_time || data_type.is_integer())?;
        Some(Self { value_bits: bytes as u32 * 8, is_nullable: key.expr.nullable(schema).ok()?, options: key.options })
    }

    /// One more than the value's tells nulls from values.
    fn bits(&self) -> u32 {
        self.value_bits + u32::from(self.is_nullable)
    }

    /// For each row, a number of [`bits`](Self::bits) bits that sorts as the row should.
    fn ranks(&self, column: &ArrayRef) -> Result<Vec<u128>> {
        let greatest = u64::MAX >> (u64::BITS - self.value_bits);
        let flip = if self.options.descending { greatest } else { 0 };
        let value_flag = u128::from(self.is_nullable && self.options.nulls_first) << self.value_bits;
        let rank = |above_least: u64| u128::from(above_least ^ flip) | value_flag;
        let mut ranks: Vec<u128> = if column.data_type().is_unsigned_integer() {
            cast(column, &DataType::UInt64)?.as_primitive::<UInt64Type>().values().iter().map(|&it| rank(it)).collect()
        } else {
            let least = i64::MIN >> (u64::BITS - self.value_bits);
            let values = cast(column, &DataType::Int64)?;
            values.as_primitive::<Int64Type>().values().iter().map(|it| rank(it.abs_diff(least))).collect()
        };
        if let Some(nulls) = column.nulls().filter(|_| self.is_nullable) {
            for row in (!nulls.inner()).set_indices() {
                ranks[row] = u128::from(!self.options.nulls_first) << self.value_bits;
            }
        }
        Ok(ranks)
    }
}

impl SortKey {
    fn bits(&self) -> u32 {
        self.parts.iter().map(Part::bits).sum()
    }

    fn data_type(&self) -> DataType {
        if self.bits() <= 128 { DataType::Decimal128(38, 0) } else { DataType::Decimal256(76, 0) }
    }
}

impl ScalarUDFImpl for SortKey {
    fn name(&self) -> &str {
        "sort_key"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type())
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut keys = vec![(0_u128, 0_u128); args.number_rows];
        for (part, column) in self.parts.iter().zip(&args.args) {
            let bits = part.bits();
            for ((high, low), rank) in keys.iter_mut().zip(part.ranks(&column.to_array(args.number_rows)?)?) {
                (*high, *low) = (*high << bits | *low >> (u128::BITS - bits), *low << bits | rank);
            }
        }
        // Decimals are signed, so the highest bit is flipped.
        let signed = |bits: u128| bits as i128 ^ i128::MIN;
        Ok(ColumnarValue::Array(if self.bits() <= 128 {
            let keys = keys.into_iter().map(|(_, low)| signed(low));
            Arc::new(Decimal128Array::from_iter_values(keys).with_data_type(self.data_type()))
        } else {
            let keys = keys.into_iter().map(|(high, low)| i256::from_parts(low, signed(high)));
            Arc::new(Decimal256Array::from_iter_values(keys).with_data_type(self.data_type()))
        }))
    }
}
