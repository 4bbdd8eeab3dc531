//! Plans and runs clients' statements within the limits, on threads apart from those that serve connections.

use std::io;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_flight::FlightData;
use datafusion::error::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use ringscan_sql::{Prepared, STACK_BYTES, Session, on_spare_thread};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::{Code, Status};

use super::status::status;
use super::{Server, messages, parameters};
use crate::text;

const PLANNING_MAX: usize = 16;

/// A ticket's or a prepared statement's handle.
#[derive(Clone, prost::Message)]
pub(super) struct Statement {
    #[prost(string, tag = "1")]
    pub(super) sql: String,
    /// The messages of one row, or none.
    #[prost(message, repeated, tag = "2")]
    pub(super) parameters: Vec<FlightData>,
}

pub(super) struct Queries {
    pub(super) settings: Arc<Server>,
    planning: Arc<Semaphore>,
    threads: Handle,
    /// `None` only while this is dropped.
    runtime: Option<Runtime>,
}

impl Drop for Queries {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Queries {
    pub(super) fn start(settings: Server) -> io::Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.thread_name("ringscan-query").thread_stack_size(STACK_BYTES).enable_all().build()?;
        // A series that began at 1 would have no rate.
        for code in [Code::DeadlineExceeded, Code::ResourceExhausted, Code::Internal] {
            counter(code).increment(0);
        }
        let (settings, planning) = (Arc::new(settings), Arc::new(Semaphore::new(PLANNING_MAX)));
        Ok(Self { settings, planning, threads: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Starts `work` under the time limit. Dropping the future ends it.
    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Status>> + Send + 'static,
    ) -> impl Future<Output = Result<T, Status>> + Send + 'static {
        let (mut task, mut watcher, limit) = (JoinSet::new(), JoinSet::new(), self.settings.query_timeout);
        task.spawn_on(work, &self.threads);
        // The clock is kept here, where no query can delay it, and runs whether or not the client reads.
        watcher.spawn(async move {
            match timeout(limit, task.join_next()).await {
                Ok(Some(Ok(result))) => result,
                Ok(_) => Err(Status::internal("the query failed inside DataFusion")),
                Err(_) => Err(Status::deadline_exceeded(format!(
                    "the query took longer than the server's limit of {limit:?}"
                ))),
            }
        });
        async move {
            watcher
                .join_next()
                .await
                .and_then(Result::ok)
                .unwrap_or_else(|| Err(Status::unavailable("the server is stopping")))
        }
    }

    /// Makes a logical plan, and has `finish` go on from there. A plan that outlasts its time keeps its place until it
    /// is done, but no thread that runs queries.
    fn plan<T: Send + 'static, F: Future<Output = Result<T>> + Send>(
        &self,
        statement: Statement,
        finish: impl FnOnce(Prepared) -> F + Send + 'static,
    ) -> impl Future<Output = Result<T, Status>> + Send + 'static {
        let (settings, planning) = (Arc::clone(&self.settings), Arc::clone(&self.planning));
        async move {
            let (bytes, bytes_max) = (statement.sql.len(), settings.statement_bytes_max);
            if bytes > bytes_max {
                return Err(Status::invalid_argument(format!(
                    "the statement has {bytes} bytes, and the server's limit is {bytes_max}"
                )));
            }
            let place = planning.acquire_owned().await;
            let planned = on_spare_thread(async move {
                let _place = place;
                let parsed = text::from_client(&statement.sql).and_then(|sql| Session::parse(&sql)).map_err(status)?;
                let [parsed] =
                    <[_; 1]>::try_from(parsed).map_err(|_| Status::invalid_argument("send exactly one statement"))?;
                let mut prepared = settings.session.prepare(parsed).await.map_err(status)?;
                if !statement.parameters.is_empty() {
                    let values = parameters::values(statement.parameters).await;
                    prepared = values.and_then(|values| prepared.bind(values)).map_err(status)?;
                }
                finish(prepared).await.map_err(status)
            });
            planned.await
        }
    }

    /// The schemas of the result, as it is sent, and of the parameters.
    pub(super) async fn describe(&self, statement: Statement) -> Result<(SchemaRef, Schema), Status> {
        let described = self.plan(statement, |prepared| async move {
            let mut parameters: Vec<_> = prepared.logical().get_parameter_types()?.into_iter().collect();
            parameters.sort_by(|(one, _), (other, _)| (one.len(), one).cmp(&(other.len(), other)));
            // Types are final only in the physical plan, which needs the parameters' values.
            let schema = match parameters.is_empty() {
                true => prepared.query().await?.schema(),
                false => Arc::clone(prepared.logical().schema().inner()),
            };
            let parameters =
                parameters.into_iter().map(|(name, kind)| Field::new(name, kind.unwrap_or(DataType::Null), true));
            Ok((messages::as_sent(schema), Schema::new(parameters.collect::<Vec<_>>())))
        });
        self.spawn(described).await.inspect_err(|error| counter(error.code()).increment(1))
    }

    /// The query goes no further ahead of the client than two messages.
    pub(super) fn run(&self, statement: Statement) -> BoxStream<'static, Result<FlightData, Status>> {
        let is_bound = !statement.parameters.is_empty();
        let planned = self.plan(statement, move |prepared| async move {
            let prepared = if is_bound { prepared } else { prepared.bind(Vec::new())? };
            prepared.query().await
        });
        let (sender, mut receiver) = mpsc::channel(2);
        let ended = self.spawn(async move {
            let _running = Running::new();
            let batches = planned.await?.run().await.map_err(status)?;
            let mut messages = messages::encode(batches);
            while let Some(message) = messages.try_next().await? {
                sender.send(message).await.map_err(|_| Status::cancelled("the client has left"))?;
            }
            Ok(())
        });
        let (messages, outcome) =
            (stream::poll_fn(move |context| receiver.poll_recv(context)), Outcome(Code::Cancelled));
        // The channel closes on an error as at the end. Only the task's result tells them apart.
        let end = stream::once(async move { outcome.note(ended.await).err().map(Err) }).filter_map(std::future::ready);
        messages.map(Ok).chain(end).boxed()
    }
}

/// Counts a query when it is dropped.
struct Outcome(Code);

impl Outcome {
    fn note(mut self, result: Result<(), Status>) -> Result<(), Status> {
        self.0 = result.as_ref().map_or_else(Status::code, |()| Code::Ok);
        result
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        counter(self.0).increment(1);
    }
}

fn counter(code: Code) -> metrics::Counter {
    let outcome = match code {
        Code::Ok => "finished",
        Code::Cancelled => "cancelled",
        Code::DeadlineExceeded => "timed_out",
        Code::ResourceExhausted => "refused",
        Code::InvalidArgument => "invalid",
        _ => "failed",
    };
    metrics::counter!("ringscan_server_queries_total", "outcome" => outcome)
}

/// Counts a query that is being planned, waits in line or runs.
struct Running(metrics::Gauge);

impl Running {
    fn new() -> Self {
        let gauge = metrics::gauge!("ringscan_server_active_queries");
        gauge.increment(1);
        Self(gauge)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}
