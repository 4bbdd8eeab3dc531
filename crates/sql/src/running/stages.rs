//! The stages of queries that a worker runs for their coordinators.
//!
//! All the stages that it has of one query share a lane, a memory pool and a heap account, as a whole query does on a server.
//! The coordinator keeps the line and the deadline, and starts a query again if it is crowded out here.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use datafusion::common::resources_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::lanes::{Lane, Niceness};
use super::memory::QueryPool;
use super::registry::panicked;
use super::{Begun, Stopped, Tracked};
use crate::batch_size::{PlanShape, fit_sorts, shorten_filters};
use crate::stand_in::{Plan, Role};
use crate::{Session, Tenant, guards, nested_loops, spills};

/// In the error of a run that is crowded out. Only the text of that gets to the coordinator.
pub(super) const CROWDED_OUT: &str = "other queries have taken a worker's memory";

/// `None` is the end of the rows.
type Message = Result<Option<RecordBatch>>;

/// What a coordinator tells its workers of the memory that one run of a query may have.
#[derive(Debug, Serialize, Deserialize)]
pub struct Terms {
    tenant: String,
    tenant_bytes_max: usize,
    shape: Option<PlanShape>,
    /// Whether it has been crowded out, and this run is its turn at the memory.
    has_turn: bool,
}

impl Terms {
    pub(crate) fn of(query: &Tracked, shape: PlanShape) -> Self {
        let (tenant, tenant_bytes_max) = (query.caller.tenant_name().into(), query.caller.memory_bytes_max());
        Self { tenant, tenant_bytes_max, shape: Some(shape), has_turn: query.counts.has_turn.load(SeqCst) }
    }
}

/// For a plan that is run on a session's context directly.
impl Default for Terms {
    fn default() -> Self {
        Self { tenant: String::new(), tenant_bytes_max: usize::MAX, shape: None, has_turn: false }
    }
}

/// The stages on one worker.
pub struct Stages {
    session: Session,
    runs: Mutex<HashMap<u64, Weak<Run>>>,
}

impl Stages {
    /// They share the limits of `session`.
    pub fn new(session: &Session) -> Self {
        Self { session: session.isolated(), runs: Mutex::default() }
    }

    /// Adds a stage to the run that has this id. A run is stopped when its last stage is dropped.
    pub fn begin(&self, run_id: u64, terms: &Terms) -> Result<Arc<Stage>> {
        let mut runs = self.runs.lock();
        runs.retain(|_, run| run.strong_count() > 0);
        let run = match runs.get(&run_id).and_then(Weak::upgrade) {
            Some(run) => run,
            None => Arc::new(Run::begin(&self.session, terms)?),
        };
        runs.insert(run_id, Arc::downgrade(&run));
        run.silent_stages.fetch_add(1, SeqCst);
        Ok(Arc::new(Stage { run, is_silent: true.into(), feeds_exchange: false.into() }))
    }
}

/// A worker's share of one run of a query.
struct Run {
    begun: Begun,
    pool: Arc<QueryPool>,
    shape: Option<PlanShape>,
    /// `None` only while this is dropped.
    lane: Option<Lane>,
    threads: Handle,
    /// Ready once there is room for it.
    room: Shared<BoxFuture<'static, ()>>,
    /// How many of its stages have given no row yet. The memory of its turn is kept for it until they all have.
    silent_stages: AtomicUsize,
}

impl Run {
    fn begin(session: &Session, terms: &Terms) -> Result<Self> {
        let tenant = Tenant::new(&terms.tenant).with_query_memory_bytes(terms.tenant_bytes_max);
        let begun = session.for_tenant(tenant).begin("stages of a query", None)?;
        let Begun { query, host } = &begun;
        let (pool, lane) = (host.budget.pool(Some(query)), begun.take_lane(Niceness::Short)?);
        pool.note_worker();
        query.can_start_again.store(!terms.has_turn, SeqCst);

        let (host, tenant) = (Arc::clone(host), terms.tenant.clone());
        let claimant = terms.has_turn.then(|| Arc::clone(&pool));
        let room = async move {
            host.lanes.wait_for_stopped(&tenant).await;
            if let Some(pool) = claimant {
                pool.claim().await;
            }
        };
        Ok(Self {
            begun,
            pool,
            shape: terms.shape,
            threads: lane.handle.clone(),
            lane: Some(lane),
            room: room.boxed().shared(),
            silent_stages: AtomicUsize::new(0),
        })
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.pool.close();
        let (Begun { query, host }, Some(lane)) = (&self.begun, self.lane.take()) else { return };
        if lane.handle.metrics().num_alive_tasks() == 0 {
            query.end(Ok(()));
            host.lanes.put_back(lane);
        } else {
            query.stop(Stopped::Killed);
            lane.close_when_idle();
        }
    }
}

/// One plan that a worker has been sent. It is kept for as long as the coordinator wants its rows.
pub struct Stage {
    run: Arc<Run>,
    is_silent: AtomicBool,
    feeds_exchange: AtomicBool,
}

impl Stage {
    /// Fits the worker's settings and its runtime to the memory that this stage may use.
    pub fn fit(&self, config: &mut SessionConfig, worker: &RuntimeEnv) -> Result<Arc<RuntimeEnv>> {
        let memory_bytes = self.run.begun.query.memory_bytes_max;
        let mut runtime = RuntimeEnv { memory_pool: self.run.pool.clone(), ..worker.clone() };
        fit_sorts(config.options_mut(), memory_bytes);
        if let Some(shape) = self.run.shape {
            let size = shape.batch_size(config.options(), memory_bytes);
            *config = std::mem::take(config).with_batch_size(size.rows);
            runtime.disk_manager = spills::merging_at_most(size.merged_spills_max, &worker.disk_manager)?;
        }
        Ok(Arc::new(runtime))
    }

    /// The same plan, with checkpoints, which runs on the query's own threads. It does not keep the stage.
    pub fn guard(self: &Arc<Self>, plan: Plan, batch_rows: usize) -> Result<Plan> {
        let plan = shorten_filters(plan, batch_rows)?;
        let plan = nested_loops::protect(guards::guard_received(plan, &self.run.begun.query)?, None)?;
        Ok(OnLane(Arc::downgrade(self)).stand_in_for(plan))
    }

    /// Its rows go to other stages, and not to the client.
    pub fn note_exchange(&self) {
        self.feeds_exchange.store(true, SeqCst);
    }

    /// Starts a partition of the plan on the lane. Dropping the stream ends that at its next wait.
    fn execute(self: Arc<Self>, plan: Plan, partition: usize, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, room, stage) = (plan.schema(), self.run.room.clone(), Arc::downgrade(&self));
        let (sender, receiver) = mpsc::channel::<Message>(1);
        let query = Arc::clone(&self.run.begun.query);
        let attended = Arc::clone(&query);
        let work = async move {
            let sending = async {
                room.await;
                send_all(plan.execute(partition, context)?, &sender, &stage).await
            };
            let sent = attended.attend(sending).await;
            // A reader learns of a stop by itself.
            let _ = attended.attend(sender.send(sent.map(|()| None)).map(Ok)).await;
        };
        let _entered = self.run.threads.enter();
        let state = (Reader { receiver, query, pool: Arc::clone(&self.run.pool) }, SpawnedTask::spawn(work));
        let batches = stream::try_unfold(state, async |(mut reader, task)| {
            Ok(reader.next().await?.map(|batch| (batch, (reader, task))))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
    }

    /// One of its partitions has given a row, or has ended.
    fn note_answer(&self) {
        if !self.is_silent.swap(false, SeqCst) {
            return;
        }
        if !self.feeds_exchange.load(SeqCst) {
            // A later error may reach the client behind this row.
            self.run.pool.note_no_restart();
        }
        if self.run.silent_stages.fetch_sub(1, SeqCst) == 1 {
            self.run.begun.query.can_start_again.store(false, SeqCst);
            self.run.pool.note_first_row();
        }
    }
}

/// Stands at the top of a stage's plan, which may be kept for longer than the stage.
#[derive(Debug, Clone)]
struct OnLane(Weak<Stage>);

impl Role for OnLane {
    fn execute(
        &self,
        operator: &Plan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        Ok(self.0.upgrade().ok_or(Stopped::Killed)?.execute(Arc::clone(operator), partition, context))
    }
}

async fn send_all(
    mut batches: SendableRecordBatchStream,
    sender: &mpsc::Sender<Message>,
    stage: &Weak<Stage>,
) -> Result<()> {
    loop {
        let batch = batches.try_next().await?;
        if batch.as_ref().is_none_or(|batch| batch.num_rows() > 0)
            && let Some(stage) = stage.upgrade()
        {
            stage.note_answer();
        }
        if batch.is_none() || sender.send(Ok(batch)).await.is_err() {
            return Ok(());
        }
    }
}

/// Takes one partition's rows from the lane.
struct Reader {
    receiver: mpsc::Receiver<Message>,
    query: Arc<Tracked>,
    pool: Arc<QueryPool>,
}

impl Reader {
    async fn next(&mut self) -> Message {
        // Only a panic or a stop closes the channel without a last message. Neither may pass for the end of the rows.
        let received = async { self.receiver.recv().await.unwrap_or_else(|| Err(panicked())) };
        match self.query.attend(received).await {
            Err(error) if self.query.must_start_again.load(SeqCst) || self.pool.has_crowded_out(&error) => {
                resources_err!("{CROWDED_OUT}")
            }
            message => message,
        }
    }
}
