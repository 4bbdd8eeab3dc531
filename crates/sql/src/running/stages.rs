//! The stages of queries that a worker runs for their coordinators.
//!
//! All the stages that it has of one query share a lane, a memory pool and a heap account, as a whole query does on a server.
//! The coordinator keeps the line and the deadline. Its [crew](super::crew) holds a run here, and says when it can no longer start
//! again. Until then, one that is crowded out here is started again.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use datafusion::common::resources_datafusion_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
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
use super::{Answer, Begun, QueryState, Stopped, Tracked};
use crate::batch_size::{PlanShape, fit_sorts, shorten_filters};
use crate::stand_in::{Plan, Role};
use crate::{Session, Tenant, guards, nested_loops, spills};

/// In the error of a run that is crowded out. Only the text of that gets to the coordinator.
pub(super) const CROWDED_OUT: &str = "other queries have taken a worker's memory";

pub(super) fn crowded_out() -> DataFusionError {
    resources_datafusion_err!("{CROWDED_OUT}")
}

/// `None` is the end of the rows.
type Message = Result<Option<RecordBatch>>;

/// What a coordinator tells its workers of the memory that one run of a query may have.
#[derive(Debug, Serialize, Deserialize)]
pub struct Terms {
    tenant: String,
    tenant_bytes_max: usize,
    shape: Option<PlanShape>,
    /// The coordinator's own batch size. A worker with less memory makes shorter batches.
    batch_rows_max: usize,
    /// Unset for a statement that writes, which is never run twice.
    can_restart: bool,
    /// Whether it has been crowded out, and this run is its turn at the memory.
    has_turn: bool,
}

impl Terms {
    pub(crate) fn of(query: &Tracked, shape: PlanShape, batch_rows_max: usize, can_restart: bool) -> Self {
        Self {
            tenant: query.caller.tenant_name().into(),
            tenant_bytes_max: query.caller.memory_bytes_max(),
            shape: Some(shape),
            batch_rows_max,
            can_restart,
            has_turn: query.counts.has_turn.load(SeqCst),
        }
    }
}

/// For a plan that is run on a session's context directly.
impl Default for Terms {
    fn default() -> Self {
        Self {
            tenant: String::new(),
            tenant_bytes_max: usize::MAX,
            shape: None,
            batch_rows_max: usize::MAX,
            can_restart: false,
            has_turn: false,
        }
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
        Ok(Arc::new(Stage { run }))
    }

    /// Holds a run at its checkpoints until the result is dropped. `None` if it has ended.
    pub fn hold(&self, run_id: u64) -> Option<Hold> {
        let run = self.run(run_id)?;
        run.count_holds(1);
        Some(Hold(Arc::downgrade(&run)))
    }

    /// The run's coordinator is about to give its first row, after which a refusal of memory would fail the query.
    pub fn note_first_row(&self, run_id: u64) -> Answer {
        let Some(run) = self.run(run_id) else { return Answer::Agreed };
        let query = &run.begun.query;
        run.pool.note_no_restart();
        query.set_can_start_again(false);
        if query.must_start_again.load(SeqCst) { Answer::CrowdedOut } else { Answer::Agreed }
    }

    fn run(&self, run_id: u64) -> Option<Arc<Run>> {
        self.runs.lock().get(&run_id)?.upgrade()
    }
}

/// See [`Stages::hold`]. It does not keep the run.
pub struct Hold(Weak<Run>);

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(run) = self.0.upgrade() {
            run.count_holds(-1);
        }
    }
}

/// A worker's share of one run of a query.
struct Run {
    begun: Begun,
    pool: Arc<QueryPool>,
    shape: Option<PlanShape>,
    batch_rows_max: usize,
    /// `None` only while this is dropped.
    lane: Option<Lane>,
    threads: Handle,
    /// Ready once there is room for it.
    room: Shared<BoxFuture<'static, ()>>,
    /// How many [`Hold`]s it has. A new one may arrive before the end of a call that has failed.
    holds: Mutex<isize>,
}

impl Run {
    fn begin(session: &Session, terms: &Terms) -> Result<Self> {
        let tenant = Tenant::new(&terms.tenant).with_query_memory_bytes(terms.tenant_bytes_max);
        let begun = session.for_tenant(tenant).begin("stages of a query", None)?;
        let Begun { query, host } = &begun;
        let (pool, lane) = (host.budget.pool(Some(query)), begun.take_lane(Niceness::Short)?);
        query.set_can_start_again(terms.can_restart && !terms.has_turn);
        if !terms.can_restart {
            pool.note_no_restart();
        }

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
            batch_rows_max: terms.batch_rows_max,
            threads: lane.handle.clone(),
            lane: Some(lane),
            room: room.boxed().shared(),
            holds: Mutex::new(0),
        })
    }

    fn count_holds(&self, change: isize) {
        let mut holds = self.holds.lock();
        *holds += change;
        self.begun.query.set_state(if *holds > 0 { QueryState::Waiting } else { QueryState::Running });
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
}

impl Stage {
    /// Fits the worker's settings and its runtime to the memory that this stage may use.
    pub fn fit(&self, config: &mut SessionConfig, worker: &RuntimeEnv) -> Result<Arc<RuntimeEnv>> {
        let memory_bytes = self.run.begun.query.memory_bytes_max;
        let mut runtime = RuntimeEnv { memory_pool: self.run.pool.clone(), ..worker.clone() };
        fit_sorts(config.options_mut(), memory_bytes);
        if let Some(shape) = self.run.shape {
            let size = shape.batch_size(config.options(), memory_bytes);
            *config = std::mem::take(config).with_batch_size(size.rows.min(self.run.batch_rows_max).max(1));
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

    /// Starts a partition of the plan on the lane. Dropping the stream ends that at its next wait.
    fn execute(&self, plan: Plan, partition: usize, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (schema, room, pool) = (plan.schema(), self.run.room.clone(), Arc::clone(&self.run.pool));
        let (sender, receiver) = mpsc::channel::<Message>(1);
        let query = Arc::clone(&self.run.begun.query);
        let reader = Reader { receiver, query: Arc::clone(&query) };
        let work = async move {
            let sending = async {
                room.await;
                send_all(plan.execute(partition, context)?, &sender).await
            };
            let sent = query.attend(sending).await;
            if sent.as_ref().is_err_and(|error| pool.has_crowded_out(error)) {
                // The error may wait behind rows that nobody reads yet.
                query.must_start_again.store(true, SeqCst);
            }
            // A reader learns of a stop by itself.
            let _ = query.attend(sender.send(sent.map(|()| None)).map(Ok)).await;
        };
        let _entered = self.run.threads.enter();
        let state = (reader, SpawnedTask::spawn(work));
        let batches = stream::try_unfold(state, async |(mut reader, task)| {
            Ok(reader.next().await?.map(|batch| (batch, (reader, task))))
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, batches))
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

async fn send_all(mut batches: SendableRecordBatchStream, sender: &mpsc::Sender<Message>) -> Result<()> {
    while let Some(batch) = batches.try_next().await? {
        if sender.send(Ok(Some(batch))).await.is_err() {
            break;
        }
    }
    Ok(())
}

/// Takes one partition's rows from the lane.
struct Reader {
    receiver: mpsc::Receiver<Message>,
    query: Arc<Tracked>,
}

impl Reader {
    async fn next(&mut self) -> Message {
        // Only a panic or a stop closes the channel without a last message. Neither may pass for the end of the rows.
        let received = async { self.receiver.recv().await.unwrap_or_else(|| Err(panicked())) };
        match self.query.attend(received).await {
            Err(_) if self.query.must_start_again.load(SeqCst) => Err(crowded_out()),
            message => message,
        }
    }
}
