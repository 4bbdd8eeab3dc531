//! A worker's files, which are opened when their scan is first polled.
//!
//! The coordinator waits only ten seconds for a worker to take its plan, and thousands of cold objects take longer than that.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt, TryStreamExt};
use ringscan::{Snapshot, Table};

use super::{RingscanSource, for_travel};
use crate::external;

#[derive(Clone)]
pub(super) struct Opening(Shared<BoxFuture<'static, ringscan::Result<Snapshot>>>);

impl Opening {
    pub(super) fn new(table: Table, versions: Vec<(u64, i64)>) -> Self {
        let snapshot = async move {
            let snapshot = table.snapshot().await?;
            snapshot.check_versions(&versions)?;
            Ok(snapshot)
        };
        Self(snapshot.boxed().shared())
    }

    /// The stream that `open` makes of `source`, once that has its files.
    pub(super) fn then(
        &self,
        source: &RingscanSource,
        open: impl FnOnce(RingscanSource) -> Result<SendableRecordBatchStream> + Send + 'static,
    ) -> SendableRecordBatchStream {
        let (schema, source, snapshot) = (Arc::clone(source.schema()), source.clone(), self.0.clone());
        let batches = async move {
            open(RingscanSource { snapshot: snapshot.await.map_err(external)?, opening: None, ..source })
        };
        Box::pin(RecordBatchStreamAdapter::new(schema, batches.try_flatten_stream().map_err(for_travel)))
    }
}
