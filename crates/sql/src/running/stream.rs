//! A query's rows as its caller gets them, and the handle through which others see and cancel it.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::RecordBatchStream;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};

use super::{QueryRecord, Stopped, Tracked};

/// The rows of a query from [`Session::sql_with`](crate::Session::sql_with). Dropping this cancels the query.
#[must_use = "dropping this cancels the query"]
pub struct QueryStream {
    schema: SchemaRef,
    /// `None` after the end or an error.
    batches: Option<BoxStream<'static, Result<RecordBatch>>>,
    query: Arc<Tracked>,
}

impl QueryStream {
    pub(super) fn new(
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
        query: Arc<Tracked>,
    ) -> Self {
        Self { schema, batches: Some(batches), query }
    }

    /// A handle that outlives the stream.
    pub fn handle(&self) -> QueryHandle {
        QueryHandle(Arc::clone(&self.query))
    }
}

impl Stream for QueryStream {
    type Item = Result<RecordBatch>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let Some(batches) = &mut this.batches else { return Poll::Ready(None) };
        let next = match this.query.poll_stopped(context) {
            Poll::Ready(reason) => Some(Err(reason.into())),
            Poll::Pending => ready!(batches.poll_next_unpin(context)),
        };
        if next.is_none() {
            this.query.end(Ok(()));
        }
        if !matches!(next, Some(Ok(_))) {
            this.batches = None;
        }
        Poll::Ready(next)
    }
}

impl RecordBatchStream for QueryStream {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }
}

impl Drop for QueryStream {
    fn drop(&mut self) {
        self.query.stop(Stopped::Killed);
    }
}

impl fmt::Debug for QueryStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryStream").field("id", &self.query.id).finish_non_exhaustive()
    }
}

/// Lets any thread see what a query has used, and cancel it.
#[derive(Debug, Clone)]
pub struct QueryHandle(pub(crate) Arc<Tracked>);

impl QueryHandle {
    /// Its state and its usage so far, as `system.queries` has them.
    pub fn record(&self) -> QueryRecord {
        self.0.record()
    }

    /// Ends the query with [`Stopped::Killed`], unless it has ended already.
    pub fn cancel(&self) {
        self.0.stop(Stopped::Killed);
    }

    /// Awaits `work` on the query's account, or fails as soon as the query is stopped.
    #[doc(hidden)]
    pub async fn attend<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.0.attend(work).await
    }

    /// Never ready for a query that ends by itself.
    #[doc(hidden)]
    pub async fn stopped(&self) -> Stopped {
        poll_fn(|context| self.0.poll_stopped(context)).await
    }
}
