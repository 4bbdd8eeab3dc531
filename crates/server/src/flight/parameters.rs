//! The values that a client binds to a statement. They travel in its handle, so they are checked at each use.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema};
use arrow::ipc::root_as_message;
use arrow_flight::FlightData;
use arrow_flight::decode::FlightRecordBatchStream;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Cast, Expr, LogicalPlan, TryCast};
use datafusion::scalar::ScalarValue;
use futures::{TryStreamExt, stream};

use super::types::Types;

/// The parameters of a statement, in order. JDBC makes its vectors from these, so each needs a type, and a plain one.
pub(super) fn schema(plan: &LogicalPlan) -> Result<Schema> {
    let mut hints = HashMap::new();
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expression| {
            if let (LogicalPlan::Limit(_), Expr::Placeholder(parameter)) = (node, expression) {
                hints.insert(parameter.id.clone(), DataType::Int64);
            }
            expression.apply(|part| {
                if let Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) = part
                    && let Expr::Placeholder(parameter) = &**expr
                {
                    hints.entry(parameter.id.clone()).or_insert_with(|| field.data_type().clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    let mut parameters: Vec<_> = plan.get_parameter_types()?.into_iter().collect();
    parameters.sort_by(|(one, _), (other, _)| (one.len(), one).cmp(&(other.len(), other)));
    let fields = parameters.into_iter().map(|(name, inferred)| {
        let data_type = inferred.filter(|inferred| !inferred.is_null()).or_else(|| hints.remove(&name));
        Field::new(name, data_type.unwrap_or(DataType::Utf8), true)
    });
    Ok(Schema::clone(&Types::Plain.as_sent(Schema::new(Vec::from_iter(fields)).into())))
}

/// The one row that the messages hold. It is empty if they have no columns.
pub(super) async fn values(messages: Vec<FlightData>) -> Result<Vec<ScalarValue>> {
    // The decoder would allocate whatever size a compressed buffer claims, and abort if it could not.
    if messages.iter().any(is_compressed) {
        return plan_err!("parameters must not be compressed");
    }
    let batches = FlightRecordBatchStream::new_from_flight_data(stream::iter(messages.into_iter().map(Ok)));
    let batches: Vec<RecordBatch> =
        batches.try_collect().await.map_err(|error| plan_datafusion_err!("the parameters are malformed: {error}"))?;
    match &batches[..] {
        [row] if row.num_rows() == 1 => {
            row.columns().iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
        }
        _ if batches.iter().all(|batch| batch.num_columns() == 0) => Ok(Vec::new()),
        _ => plan_err!("a query takes exactly one row of parameters"),
    }
}

fn is_compressed(message: &FlightData) -> bool {
    let Ok(header) = root_as_message(&message.data_header) else { return false };
    let batch = header.header_as_record_batch().or_else(|| header.header_as_dictionary_batch()?.data());
    batch.is_some_and(|batch| batch.compression().is_some())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use arrow::ipc::CompressionType;
    use arrow::ipc::writer::IpcWriteOptions;
    use arrow_flight::encode::FlightDataEncoderBuilder;

    use super::*;

    async fn seven(codec: Option<CompressionType>) -> Vec<FlightData> {
        let row = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(vec![7])) as _)]).unwrap();
        let options = IpcWriteOptions::default().try_with_compression(codec).unwrap();
        FlightDataEncoderBuilder::new()
            .with_options(options)
            .build(stream::iter([Ok(row)]))
            .try_collect()
            .await
            .unwrap()
    }

    #[tokio::test]
    async fn a_size_that_a_buffer_claims_is_never_allocated() {
        assert_eq!(values(seven(None).await).await.unwrap(), [ScalarValue::from(7_i64)]);
        let mut messages = seven(Some(CompressionType::LZ4_FRAME)).await;
        messages[1].data_body = (1_i64 << 60).to_le_bytes().repeat(messages[1].data_body.len() / 8).into();
        assert!(values(messages).await.unwrap_err().to_string().contains("must not be compressed"));
    }
}
