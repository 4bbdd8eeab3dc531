//! Stands in for an operator, and has a checkpoint before each of its batches.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{RecordBatchStream, SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{Stream, StreamExt};

use super::Plan;
use super::pace::{Pace, Paces, Slicer};
use crate::running::{Stage, Stopped, Tracked};

#[derive(Debug, Clone)]
pub(super) struct Guarded {
    pub(super) inner: Plan,
    pub(super) query: Arc<Tracked>,
    /// Set if the operator's time sets the size of the slices that it is given.
    pub(super) input_paces: Option<Paces>,
    /// Set if its batches are handed on in slices.
    pub(super) output_paces: Option<Paces>,
    /// Set at the top of a worker's plan, which may be kept for longer than its stage.
    pub(super) stage: Option<Weak<Stage>>,
}

impl Guarded {
    pub(super) fn new(inner: Plan, query: &Arc<Tracked>) -> Self {
        Self { inner, query: Arc::clone(query), input_paces: None, output_paces: None, stage: None }
    }

    fn around(&self, inner: Plan) -> Plan {
        Arc::new(Self { inner, ..self.clone() })
    }
}

impl DisplayAs for Guarded {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_as(format, f)
    }
}

impl ExecutionPlan for Guarded {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.inner.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.inner.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.inner.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Ok(self.around(replace_children_if_necessary(Arc::clone(&self.inner), children)?))
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(self.around(Arc::clone(&self.inner).reset_state()?))
    }

    fn with_new_state(&self, state: Arc<dyn Any + Send + Sync>) -> Option<Plan> {
        Some(self.around(self.inner.with_new_state(state)?))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.inner.metrics()
    }

    fn fetch(&self) -> Option<usize> {
        self.inner.fetch()
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        if let Some(stage) = &self.stage {
            return Ok(stage.upgrade().ok_or(Stopped::Killed)?.execute(Arc::clone(&self.inner), partition, context));
        }
        let pace_of = |paces: &Option<Paces>| paces.as_ref()?.get(partition).cloned();
        Ok(Box::pin(GuardedStream {
            batches: self.inner.execute(partition, context)?,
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
