//! Lets SQL name a time such as `TIMESTAMP '9999-12-31'`, which DataFusion would try to hold in nanoseconds.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use chrono::Utc;
use datafusion::sql::sqlparser::ast::{DataType, Expr, TypedString, Value};

/// Gives a timestamp literal microseconds, if it has no precision and is beyond nanoseconds.
pub(super) fn fit_timestamp(expr: &mut Expr) {
    let (data_type, value) = match expr {
        Expr::TypedString(TypedString { data_type, value, .. }) => (data_type, &value.value),
        Expr::Cast { expr, data_type, .. } => match &**expr {
            Expr::Value(value) => (data_type, &value.value),
            _ => return,
        },
        _ => return,
    };
    if let (DataType::Timestamp(digits @ None, _), Value::SingleQuotedString(text)) = (data_type, value)
        && string_to_datetime(&Utc, text).is_ok_and(|time| time.timestamp_nanos_opt().is_none())
    {
        *digits = Some(6);
    }
}
