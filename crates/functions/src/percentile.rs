//! `percentile_disc`: the first value that has at least a given share of the values at or before it.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, GroupsAccumulator, Signature, Volatility};

use crate::arguments::{constant, refuse_distinct, rows_with_values, values};
use crate::collecting::{Collector, Groups, Whole, state_fields};
use crate::records::Records;
use crate::row_bytes::{ValueBytes, has_row_bytes, pieces, write_piece};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct PercentileDisc {
    signature: Signature,
    aliases: [String; 1],
}

impl PercentileDisc {
    pub(crate) fn new() -> Self {
        Self { signature: Signature::user_defined(Volatility::Immutable), aliases: ["quantile_disc".into()] }
    }
}

impl AggregateUDFImpl for PercentileDisc {
    fn name(&self) -> &str {
        "percentile_disc"
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// DataFusion puts the key of `WITHIN GROUP` before the fraction.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match types {
            [value, fraction] if has_row_bytes(value) && (fraction.is_numeric() || fraction.is_null()) => {
                Ok(vec![values(value).clone(), DataType::Float64])
            }
            _ => plan_err!("write percentile_disc(0.5) WITHIN GROUP (ORDER BY x), with one fraction and one key"),
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn supports_within_group_clause(&self) -> bool {
        true
    }

    fn state_fields(&self, args: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        Ok(state_fields(args.name))
    }

    /// If it were insensitive, its `DESC` would not reach workers.
    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Whole::boxed(Ranked::new(&args)?))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs<'_>) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs<'_>) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Groups::boxed(Ranked::new(&args)?))
    }
}

/// A record is one piece: the value.
#[derive(Debug)]
struct Ranked {
    values: ValueBytes,
    fraction: f64,
}

impl Ranked {
    fn new(args: &AccumulatorArgs<'_>) -> Result<Self> {
        refuse_distinct(args, "percentile_disc")?;
        let ScalarValue::Float64(Some(fraction @ 0.0..=1.0)) = constant(args, 1, "the fraction of percentile_disc")?
        else {
            return plan_err!("the fraction of percentile_disc must be from 0 to 1");
        };
        let descending = args.order_bys.first().is_some_and(|key| key.options.descending);
        Ok(Self { values: ValueBytes::new(args.expr_fields[0].data_type(), descending)?, fraction })
    }

    fn pick<T: Ord + Copy>(&self, mut values: Vec<T>) -> Option<T> {
        let count = values.len() as f64;
        let mut rank = (self.fraction * count).ceil();
        // The product may have been rounded up past a whole number, as 0.07 times 100 is.
        if (rank - 1.0) / count >= self.fraction {
            rank -= 1.0;
        }
        let at = (rank as usize).saturating_sub(1);
        (at < values.len()).then(|| *values.select_nth_unstable(at).1)
    }

    fn pick_record<'a>(&self, records: &'a [u8]) -> Option<&'a [u8]> {
        if !matches!(self.values.data_type().primitive_width(), Some(..=8)) {
            return self.pick(pieces(records).collect());
        }
        // After the byte that says that it is not null, such a value fits a number, which compares much faster.
        let number = |value: &[u8]| value.iter().fold(0_u64, |number, &byte| number << 8 | u64::from(byte));
        let picked = self.pick(pieces(records).map(number).collect())?;
        pieces(records).find(|value| number(value) == picked)
    }
}

impl Collector for Ranked {
    fn collect(
        &self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        records: &mut Records,
    ) -> Result<()> {
        let values = self.values.encode(&columns[0])?;
        for row in rows_with_values(groups.len(), &columns[..1], filter).set_indices() {
            records.push(groups[row], |record| write_piece(record, values.row(row).data()));
        }
        Ok(())
    }

    fn answer<'a>(&self, groups: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef> {
        self.values.decode(groups.map(|records| self.pick_record(records).unwrap_or_default()))
    }
}
