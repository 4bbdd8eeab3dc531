//! `hash(x)`: a fast hash for sampling and bucketing. Users store what it gives, so that never changes.

use std::sync::Arc;

use arrow::array::{AsArray, UInt64Array};
use arrow::datatypes::{DataType, Int64Type, UInt64Type};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};
use twox_hash::XxHash3_64;

use crate::arguments::values;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Hash(Signature);

impl Hash {
    pub(crate) fn new() -> Self {
        Self(Signature::user_defined(Volatility::Immutable))
    }
}

impl ScalarUDFImpl for Hash {
    fn name(&self) -> &str {
        "hash"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    /// Equal values have the same hash, whatever their width or layout.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        use DataType::*;
        Ok(vec![match types.first().map(values).filter(|_| types.len() == 1) {
            Some(UInt64) => UInt64,
            Some(number) if number.is_integer() || number.is_null() => Int64,
            Some(text) if text.is_string() => Utf8View,
            Some(Binary | LargeBinary | BinaryView | FixedSizeBinary(_)) => BinaryView,
            _ => return plan_err!("hash takes one integer, text or binary value; join several with concat_ws"),
        }])
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt64)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (column, hash) = (args.args[0].to_array(args.number_rows)?, XxHash3_64::oneshot);
        let hashes: UInt64Array = match column.data_type() {
            DataType::Int64 => column.as_primitive::<Int64Type>().unary(|number| hash(&number.to_le_bytes())),
            DataType::UInt64 => column.as_primitive::<UInt64Type>().unary(|number| hash(&number.to_le_bytes())),
            DataType::Utf8View => UInt64Array::from_unary(column.as_string_view(), |text| hash(text.as_bytes())),
            _ => UInt64Array::from_unary(column.as_binary_view(), hash),
        };
        Ok(ColumnarValue::Array(Arc::new(hashes)))
    }
}
