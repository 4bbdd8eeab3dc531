//! Stands in for an operator, and has a checkpoint before each of its batches.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::{RecordBatchStream, SendableRecordBatchStream, TaskContext};
use futures::{Stream, StreamExt};

use super::pace::{Pace, Paces, Slicer};
use crate::running::Tracked;
use crate::stand_in::{Plan, Role};

#[derive(Debug, Clone)]
pub(super) struct Guarded {
    pub(super) query: Arc<Tracked>,
    /// Set if the operator's time sets the size of the slices that it is given.
    pub(super) input_paces: Option<Paces>,
    /// Set if its batches are handed on in slices.
    pub(super) output_paces: Option<Paces>,
}

impl Role for Guarded {
    fn execute(
        &self,
        operator: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let pace_of = |paces: &Option<Paces>| paces.as_ref()?.get(partition).cloned();
        Ok(Box::pin(GuardedStream {
            batches: operator.execute(partition, context)?,
            query: Arc::clone(&self.query),
            input_pace: pace_of(&self.input_paces),
            slicer: pace_of(&self.output_paces).map(Slicer::new),
        }))
    }
}

struct GuardedStream {
    batches: SendableRecordBatchStream,
    query: Arc<Tracked>,
    input_pace: Option<Arc<Pace>>,
    slicer: Option<Slicer>,
}

impl Stream for GuardedStream {
    type Item = Result<RecordBatch>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { batches, query, input_pace, slicer } = self.get_mut();
        ready!(query.poll_checkpoint(context))?;
        let mut poll_operator = |context: &mut Context<'_>| match input_pace {
            Some(pace) => pace.time_operator(|| batches.poll_next_unpin(context)),
            None => batches.poll_next_unpin(context),
        };
        query.within(|| match slicer {
            Some(slicer) => slicer.poll_next(context, poll_operator),
            None => poll_operator(context),
        })
    }
}

impl RecordBatchStream for GuardedStream {
    fn schema(&self) -> SchemaRef {
        self.batches.schema()
    }
}
