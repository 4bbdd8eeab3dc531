//! The calls that `datafusion-distributed` makes to a worker, as they are changed on their way.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use axum::http::HeaderMap;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::{
    CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse, SetPlanRequest,
    WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;

use super::signals::Link;

/// A call takes no more messages while it has this much unread.
pub(super) const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct WorkerClient {
    pub(super) calls: Box<dyn WorkerChannel>,
    pub(super) link: Link,
}

#[async_trait]
impl WorkerChannel for WorkerClient {
    /// Asks for each partition in a call of its own. `datafusion-distributed` mixes them in one call, and keeps up to 64 MiB of
    /// its rows so that a slow partition seldom holds the others up. That would fill a query's memory. Calls of their own hold
    /// nothing up, so they need next to no buffer.
    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let mut partitions = Vec::new();
        for partition in request.target_partition_start..request.target_partition_end {
            let one = ExecuteTaskRequest {
                task_key: request.task_key,
                target_partition_start: partition,
                target_partition_end: partition + 1,
                producer_head: request.producer_head.clone(),
            };
            partitions.extend(self.calls.execute_task(headers.clone(), one, metrics.clone(), context).await?);
        }
        Ok(partitions)
    }

    /// Sends a stage, which has begun when this returns.
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let answers = self.calls.coordinator_channel(headers, plan, messages, metrics, context).await?;
        self.link.enlist(context).await;
        Ok(answers)
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.calls.get_worker_info(request).await
    }
}
