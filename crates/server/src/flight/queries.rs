//! Plans clients' statements and encodes their rows, on threads apart from those that serve connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use arrow_flight::FlightData;
use datafusion::common::{ParamValues, plan_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::sql::parser;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use ringscan_sql::{Begun, Overloaded, Prepared, Query, STACK_BYTES, Session, on_spare_thread};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tonic::{Code, Status};

use super::callers::Caller;
use super::meters::{self, Active};
use super::status::status;
use super::types::Types;
use super::{messages, parameters};

/// A statement of up to this size never waits to be planned behind longer ones.
const SHORT_STATEMENT_BYTES_MAX: usize = 4 << 10;
/// How long a ticket's plan is kept for it, with its files open. After that, the ticket is planned again.
const PLAN_LIFETIME: Duration = Duration::from_secs(5);
const PLANS_MAX: usize = 128;
/// For all of one tenant's plans. A plan has its constants worked out, and no query's limit covers it while it is kept.
const PLAN_BYTES_MAX: u64 = 16 << 20;

/// A ticket's or a prepared statement's handle.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Statement {
    #[prost(string, tag = "1")]
    pub(super) sql: String,
    /// The messages of one row, or none.
    #[prost(message, repeated, tag = "2")]
    pub(super) parameters: Vec<FlightData>,
    /// A random number, under which the server may have kept a ticket's plan or a prepared statement's parameters.
    #[prost(fixed64, tag = "3")]
    pub(super) key: u64,
}

impl Statement {
    pub(super) fn new(sql: String) -> Self {
        Self { sql, ..Self::default() }
    }

    fn parse(&self, caller: &Caller) -> Result<parser::Statement> {
        let (bytes, bytes_max) = (self.sql.len(), caller.statement_bytes_max);
        if bytes > bytes_max {
            return plan_err!("the statement has {bytes} bytes, and the server's limit is {bytes_max}");
        }
        let parsed = Session::parse(&ringscan_sql::from_client(&self.sql)?)?;
        let [parsed] = <[_; 1]>::try_from(parsed).map_err(|_| plan_datafusion_err!("send exactly one statement"))?;
        Ok(parsed)
    }

    /// The id, if this is `KILL QUERY id`. Anything that is long enough to be slow to parse is not.
    pub(super) fn query_to_kill(&self, caller: &Caller) -> Option<u64> {
        let may_be = self.sql.len() <= 256 && self.sql.to_ascii_uppercase().contains("KILL");
        ringscan_sql::query_to_kill(&may_be.then(|| self.parse(caller).ok())??)
    }

    async fn prepare(&self, caller: &Caller, is_described: bool) -> Result<Prepared> {
        let prepared = caller.session.plan(self.parse(caller)?, is_described).await?;
        if self.parameters.is_empty() {
            Ok(prepared)
        } else {
            prepared.bind(parameters::values(self.parameters.clone()).await?)
        }
    }
}

pub(super) struct Queries {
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
    pub(super) fn start() -> io::Result<Self> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.thread_name("ringscan-query").thread_stack_size(STACK_BYTES).enable_all().build()?;
        Ok(Self { threads: runtime.handle().clone(), runtime: Some(runtime) })
    }

    /// Starts `work`. Dropping the future ends it.
    pub(super) fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Status>> + Send + 'static,
    ) -> impl Future<Output = Result<T, Status>> + Send + 'static {
        let mut task = JoinSet::new();
        task.spawn_on(work, &self.threads);
        async move {
            match task.join_next().await {
                Some(Ok(result)) => result,
                Some(Err(error)) if error.is_panic() => Err(Status::internal("the query failed inside DataFusion")),
                _ => Err(Status::unavailable("the server is stopping")),
            }
        }
    }

    /// Plans a statement that is not run yet. It counts as a query only if that fails. Also returns the heap that
    /// the outcome holds.
    async fn look_at<T: Send + 'static>(
        &self,
        caller: &Arc<Caller>,
        statement: Statement,
        look: impl FnOnce(Arc<Caller>, Statement) -> BoxFuture<'static, Result<T>> + Send + 'static,
    ) -> Result<(T, u64), Status> {
        let its_caller = Arc::clone(caller);
        let looked = self.spawn(async move {
            let begun = begin(&its_caller, &statement).map_err(status)?;
            let work = look(Arc::clone(&its_caller), statement.clone());
            let seen = plan(&its_caller, &statement, &begun, work).await.map_err(status)?;
            let bytes = begun.handle().record().memory_bytes;
            begun.withdraw();
            Ok((seen, bytes))
        });
        looked.await.inspect_err(|error| meters::counter(&caller.name, error.code()).increment(1))
    }

    /// The schemas of the result and of the parameters.
    pub(super) async fn describe(
        &self,
        caller: &Arc<Caller>,
        statement: Statement,
    ) -> Result<(SchemaRef, Schema), Status> {
        let described = self.look_at(caller, statement, |caller, statement| {
            Box::pin(async move {
                // A recent schema may lack a column that is there now.
                let prepared = match statement.prepare(&caller, true).await {
                    Err(error) if matches!(error.find_root(), DataFusionError::SchemaError(..)) => {
                        statement.prepare(&caller, false).await?
                    }
                    prepared => prepared?,
                };
                let parameters = parameters::schema(prepared.logical())?;
                // Types are final only in the physical plan, which needs the parameters' values.
                let schema = match parameters.fields().is_empty() {
                    true => prepared.query().await?.schema(),
                    false => prepared.schema(),
                };
                Ok((schema, parameters))
            })
        });
        Ok(described.await?.0)
    }

    /// Returns the schema of the result, and the statement for its ticket. The plan is kept for a while, so that the rows
    /// come from the same listing of the tables as that schema.
    pub(super) async fn issue(
        &self,
        caller: &Arc<Caller>,
        mut statement: Statement,
    ) -> Result<(SchemaRef, Statement), Status> {
        statement.key = rand::random();
        let issued = self.look_at(caller, statement.clone(), |caller, statement| {
            Box::pin(async move {
                // A `KILL` takes effect here, since a client need not fetch a result that it has no use for.
                let prepared = statement.prepare(&caller, false).await?;
                if !prepared.logical().get_parameter_names()?.is_empty() {
                    return Ok((prepared.schema(), None));
                }
                let query = prepared.query().await?;
                Ok((query.schema(), Some(query)))
            })
        });
        let ((schema, query), bytes) = issued.await?;
        if let Some(query) = query {
            self.threads.spawn(keep(Arc::clone(caller), KeptPlan { statement: statement.clone(), query, bytes }));
        }
        Ok((schema, statement))
    }

    /// The query goes no further ahead of the client than a few messages.
    pub(super) fn run(
        &self,
        caller: &Arc<Caller>,
        statement: Statement,
        types: Types,
    ) -> BoxStream<'static, Result<FlightData, Status>> {
        let (caller, (sender, mut receiver)) = (Arc::clone(caller), mpsc::channel(2));
        let ended = self.spawn(async move {
            let active = Active::new(&caller.name);
            let result = send_rows(&caller, statement, types, sender).await.map_err(status);
            active.end(result.as_ref().map_or_else(Status::code, |()| Code::Ok));
            result
        });
        let messages = stream::poll_fn(move |context| receiver.poll_recv(context));
        // The channel closes on an error as at the end. Only the task's result tells them apart.
        let end = stream::once(async move { ended.await.err().map(Err) }).filter_map(std::future::ready);
        messages.map(Ok).chain(end).boxed()
    }
}

fn begin(caller: &Caller, statement: &Statement) -> Result<Begun> {
    let begun = caller.session.begin(&statement.sql, Some(caller.query_timeout))?;
    if !statement.parameters.is_empty() {
        begun.note_parameters();
    }
    Ok(begun)
}

/// Runs `work` in one of the tenant's places for planning. A rule of the optimizer cannot be stopped midway, so a plan
/// that has been stopped keeps its place until the next checkpoint, but no thread that others need.
async fn plan<T: Send + 'static>(
    caller: &Caller,
    statement: &Statement,
    begun: &Begun,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (query, places) =
        (begun.handle(), &caller.lasting.planning[usize::from(statement.sql.len() > SHORT_STATEMENT_BYTES_MAX)]);
    let planned = async {
        let place = match Arc::clone(places).try_acquire_owned() {
            Ok(place) => Some(place),
            Err(_) if statement.query_to_kill(caller).is_some() => None,
            Err(_) => {
                let _waiting = caller.lasting.waiting_to_plan.try_acquire().map_err(|_| Overloaded::error())?;
                Arc::clone(places).acquire_owned().await.ok()
            }
        };
        let query = query.clone();
        on_spare_thread(async move {
            let _place = place;
            query.attend(work).await
        })
        .await
    };
    begun.note(query.attend(planned).await)
}

pub(super) struct KeptPlan {
    statement: Statement,
    query: Query,
    bytes: u64,
}

/// Keeps a plan if there is room. The future ends its time.
fn keep(caller: Arc<Caller>, plan: KeptPlan) -> impl Future<Output = ()> {
    let (mut plans, key) = (caller.plans.lock(), plan.statement.key);
    let has_room =
        plans.len() < PLANS_MAX && plans.values().map(|other| other.bytes).sum::<u64>() + plan.bytes <= PLAN_BYTES_MAX;
    let unkept = if has_room { plans.insert(key, plan) } else { Some(plan) };
    drop(plans);
    async move {
        drop(unkept);
        tokio::time::sleep(PLAN_LIFETIME).await;
        let _plan = caller.plans.lock().remove(&key);
    }
}

async fn send_rows(
    caller: &Arc<Caller>,
    statement: Statement,
    types: Types,
    sender: mpsc::Sender<FlightData>,
) -> Result<()> {
    let begun = begin(caller, &statement)?;
    let kept = caller.plans.lock().remove(&statement.key);
    let planned = match kept {
        Some(kept) if kept.statement == statement => kept.query,
        _ => {
            let (its_caller, its_statement) = (Arc::clone(caller), statement.clone());
            let work = async move {
                let mut prepared = its_statement.prepare(&its_caller, false).await?;
                if its_statement.parameters.is_empty() {
                    // This says so if the statement has parameters.
                    prepared = prepared.bind(ParamValues::List(Vec::new()))?;
                }
                prepared.query().await
            };
            plan(caller, &statement, &begun, work).await?
        }
    };
    let (query, schema) = (begun.handle(), planned.schema());
    let mut messages = messages::encode(planned.run_as(begun).await?, schema, types);
    let sending = async {
        while let Some(message) = messages.try_next().await? {
            sender.send(message).await.map_err(|_| ringscan_sql::Stopped::Killed)?;
        }
        Ok(())
    };
    query.attend(sending).await
}
