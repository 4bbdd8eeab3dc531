//! A query from its place in line to its last batch. Until it has given a row, it can start again.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use futures::channel::mpsc;
use futures::{StreamExt, TryStreamExt, stream};

use super::lanes::Niceness;
use super::memory::{QueryPool, Turn};
use super::registry::panicked;
use super::stages::CROWDED_OUT;
use super::{Begun, QueryState, QueryStream, Stopped, WorkerLost};
use crate::query::{Prepared, Query};

/// How long a batch may go unread before its query gives up its place.
const READER_PATIENCE: Duration = Duration::from_millis(500);
const WORKERS_LOST_MAX: usize = 2;

/// `None` is the end of the rows.
type Sender = mpsc::Sender<Result<Option<RecordBatch>>>;

pub(crate) struct Execution {
    /// `None` between two runs.
    batches: Option<SendableRecordBatchStream>,
    pool: Arc<QueryPool>,
    /// `None` once the query cannot start again.
    restart: Option<Restart>,
    begun: Begun,
}

struct Restart {
    prepared: Prepared,
    workers_lost: usize,
    /// Set during its turn at the memory, which it gets once.
    turn: Option<Turn>,
}

impl Execution {
    /// Waits for a place, and starts.
    pub(crate) async fn start(planned: Query, begun: Begun) -> Result<QueryStream> {
        let (query, host, schema) = (Arc::clone(&begun.query), Arc::clone(&begun.host), planned.schema());
        let entering = async {
            let demand = planned.demand().await;
            let is_long = !demand.is_short;
            host.gate.enter(&query, demand).await?;
            Ok(is_long)
        };
        let is_long = begun.note(query.attend(entering).await)?;
        let prepared = Some(planned.prepared().clone()).filter(|prepared| !prepared.writes());
        let restart = prepared.map(|prepared| Restart { prepared, workers_lost: 0, turn: None });
        let mut this = Self { batches: None, pool: host.budget.pool(Some(&query)), restart, begun };

        if !query.caller.is_isolated {
            this.execute(planned)?;
            let batches = stream::try_unfold(this, async |mut this| Ok(this.next().await?.map(|batch| (batch, this))));
            return Ok(QueryStream::new(schema, batches.boxed(), query));
        }
        let tenant = query.caller.tenant_name();
        let niceness = match is_long {
            true => Niceness::Long,
            false if !tenant.is_empty() && host.gate.has_overdue(tenant) => Niceness::Middling,
            false => Niceness::Short,
        };
        query.set_can_start_again(this.restart.is_some());
        let lane = this.begun.take_lane(niceness)?;
        let (mut sender, receiver) = mpsc::channel(0);
        lane.handle.clone().spawn(async move {
            let sent = this.send_all(planned, &mut sender).await;
            let sent = this.begun.note(sent);
            drop(this);
            match sent {
                Ok(()) => host.lanes.put_back(lane),
                // A new sender always has room for one message.
                Err(error) => _ = sender.clone().try_send(Err(error)),
            }
        });
        // Only a panic closes the channel without a last message.
        let batches = stream::try_unfold(receiver, async |mut receiver| {
            Ok(receiver.next().await.unwrap_or_else(|| Err(panicked()))?.map(|batch| (batch, receiver)))
        });
        Ok(QueryStream::new(schema, batches.boxed(), query))
    }

    fn execute(&mut self, planned: Query) -> Result<()> {
        let query = &self.begun.query;
        self.batches =
            Some(self.begun.note(query.within(|| planned.execute(query, self.pool.clone(), self.restart.is_some())))?);
        Ok(())
    }

    /// Runs the query on its lane, no further ahead of its reader than one batch. The query has not ended until the reader
    /// has taken the last message, so its limits hold for as long as its rows take memory.
    async fn send_all(&mut self, planned: Query, sender: &mut Sender) -> Result<()> {
        self.begun.host.lanes.wait_for_stopped(self.begun.query.caller.tenant_name()).await;
        self.execute(planned)?;
        loop {
            let batch = self.next().await?;
            if self.wait_for_reader(sender).await? {
                let Begun { query, host } = &self.begun;
                query.attend(host.gate.resume(query)).await?;
            }
            let is_last = batch.is_none();
            // If the reader has gone, it has stopped the query too.
            let _ = sender.start_send(Ok(batch));
            if is_last {
                self.wait_for_reader(sender).await?;
                self.begun.query.end(Ok(()));
                return Ok(());
            }
        }
    }

    /// Waits until the last message has been taken. Returns whether that took so long that the query has given up its place.
    async fn wait_for_reader(&mut self, sender: &mut Sender) -> Result<bool> {
        let Begun { query, host } = &self.begun;
        let waiting = async {
            let mut room = std::future::poll_fn(|context| sender.poll_ready(context));
            let is_late = tokio::time::timeout(READER_PATIENCE, &mut room).await.is_err();
            if is_late {
                host.gate.pause(query, QueryState::Paused)?;
                let _ = room.await;
            }
            Ok(is_late)
        };
        query.attend(waiting).await
    }

    /// After an error, the query has ended and freed its place.
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let query = Arc::clone(&self.begun.query);
        let next = query.attend(self.next_of_any_run()).await;
        match &next {
            Ok(Some(batch)) => _ = query.counts.rows.fetch_add(batch.num_rows() as u64, Relaxed),
            _ => self.batches = None,
        }
        // With no lane, the reader is the one who asks.
        if matches!(next, Ok(None)) && !query.caller.is_isolated {
            query.end(Ok(()));
        }
        self.begun.note(next)
    }

    async fn next_of_any_run(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(batches) = &mut self.batches {
            match batches.try_next().await {
                Ok(Some(batch)) if batch.num_rows() == 0 && self.restart.is_some() => {}
                Ok(batch) => {
                    if self.restart.take().is_some() {
                        self.begun.query.set_can_start_again(false);
                        self.begun.query.must_start_again.store(false, SeqCst);
                        self.pool.note_no_restart();
                    }
                    return Ok(batch);
                }
                Err(error) => self.start_again(error).await?,
            }
        }
        Ok(None)
    }

    /// Gives the error back unless another run may do better.
    async fn start_again(&mut self, error: DataFusionError) -> Result<()> {
        let Begun { query, host } = &self.begun;
        let Some(restart) = &mut self.restart else { return Err(error) };
        let is_lost = crate::find_cause::<WorkerLost>(&error).is_some() && restart.workers_lost < WORKERS_LOST_MAX;
        let is_refused_by_worker =
            matches!(error.find_root(), DataFusionError::ResourcesExhausted(cause) if cause.contains(CROWDED_OUT));
        let is_refused = is_refused_by_worker || self.pool.has_crowded_out(&error);
        let is_evicted = query.must_start_again.load(SeqCst) && Stopped::of(&error).is_some();
        let is_crowded_out = (is_evicted || is_refused) && restart.turn.is_none();
        if !is_lost && !is_crowded_out {
            return Err(error);
        }
        (self.batches, self.pool) = (None, host.budget.pool(Some(query)));
        if is_lost {
            restart.workers_lost += 1;
            tracing::warn!(target: "ringscan::cluster", "{}; the query is being run again", crate::error_message(&error));
        } else {
            // Keeping the place would keep out the query whose turn it is, if that one has lost its own.
            host.gate.pause(query, QueryState::Waiting)?;
            query.set_can_start_again(false);
            query.must_start_again.store(false, SeqCst);
            restart.turn = Some(host.budget.wait_for_turn(query.caller.tenant_name()).await);
            host.gate.resume(query).await?;
        }
        if restart.turn.is_some() {
            self.pool.claim().await;
        }
        let planned = restart.prepared.query().await?;
        self.execute(planned)
    }
}
