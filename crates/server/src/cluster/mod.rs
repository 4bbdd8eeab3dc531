//! Queries over many hosts. `datafusion-distributed` plans the stages and moves the rows. What is added here
//! is which worker reads which file, how a scan travels, and who may ask.

mod channels;
mod client;
mod codec;
mod fixes;
mod placement;
mod signals;
mod stages;
mod worker;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{DistributedExt, DistributedLeafExec, NetworkBoundaryExt, SessionStateBuilderExt};
use futures::future::join_all;
use parking_lot::Mutex;
use ringscan_sql::{Distributed, Planner, RingscanOptions, SessionBuilder, WorkerLost};
use url::Url;

use self::channels::Channels;
use self::codec::Codec;
use self::fixes::{large_lists, limits, orders, unsupported};
pub use self::worker::Worker;
use crate::{Error, Result, Security};

/// The workers that a session's queries are spread over.
///
/// Each file belongs to one worker, by rendezvous hashing of its path, so it stays in that worker's cache.
/// Every query first asks which workers are up, and shares the files among those. If a worker dies before a
/// query has given a row, the query is run again on the others. After that, it fails. The session reads the files' metadata itself, so it needs the same paths.
///
/// ```
/// use futures::TryStreamExt;
/// use ringscan_server::{Cluster, Security, Worker};
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples");
/// let engine = ringscan::Engine::builder().build()?;
/// let worker = Worker::new(&engine).with_root(folder).bind("127.0.0.1:0".parse()?, &Security::new()).await?;
/// let cluster = Cluster::new([worker.url()], &Security::new())?;
/// tokio::spawn(worker.serve(std::future::pending()));
///
/// let session = cluster.attach(ringscan_sql::Session::builder(&engine)).build()?;
/// session.register("events", engine.table(folder));
/// let rows = session.sql("SELECT country, max(play_ms) FROM events GROUP BY country").await?;
/// assert!(!rows.try_collect::<Vec<_>>().await?.is_empty());
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Cluster(Members);

/// Apart from [`Cluster`], so that the traits of `datafusion-distributed` are no part of this crate's interface.
#[derive(Debug, Clone)]
struct Members {
    workers: Arc<[Url]>,
    /// Those that answered when a query last asked.
    alive: Arc<Mutex<Vec<Url>>>,
    channels: Channels,
}

impl Cluster {
    /// Each URL is `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`, by which the other workers reach it too.
    pub fn new(urls: impl IntoIterator<Item = impl AsRef<str>>, security: &Security) -> Result<Self> {
        let parse = |url: &str| {
            Url::parse(&security.endpoint(url)?.uri().to_string())
                .map_err(|error| Error::invalid(format!("{url}: {error}")))
        };
        let mut workers = urls.into_iter().map(|url| parse(url.as_ref())).collect::<Result<Vec<_>>>()?;
        workers.sort();
        workers.dedup();
        if workers.is_empty() {
            return Err(Error::invalid("a cluster needs at least one worker"));
        }
        Ok(Self(Members { workers: workers.into(), alive: Arc::default(), channels: Channels::new(security)? }))
    }

    /// Makes a session run its queries on these workers.
    pub fn attach(&self, session: SessionBuilder) -> SessionBuilder {
        let this = self.0.clone();
        // With one partition, no plan has a place to be cut at.
        let session = session.with_config(|config| {
            let partitions = config.target_partitions().max(2);
            config.with_target_partitions(partitions).with_extension(Arc::new(Distributed {
                adapt: large_lists::as_lists,
                brief_workers: stages::brief_workers,
                is_remote: |node| node.is_network_boundary() || node.is::<DistributedLeafExec>(),
                whole_scan: |node| {
                    node.downcast_ref::<DistributedLeafExec>().map_or(node, |leaf| leaf.original().as_ref())
                },
            }))
        });
        session.with_state(move |state| {
            let mut state = state
                .with_query_planner(Arc::new(this.clone()))
                .with_analyzer_rule(Arc::new(unsupported::OneRowSubqueries))
                .with_distributed_planner()
                .with_distributed_worker_resolver(this.clone())
                .with_distributed_channel_resolver(this.channels.clone())
                .with_distributed_user_codec(Codec::default())
                .with_distributed_option_extension(RingscanOptions::default())
                .with_distributed_desired_task_count_handler(placement::task_count)
                .with_distributed_scale_up_leaf_node_handler(this)
                .with_distributed_route_tasks_handler(placement::route);
            // That would give each side of a union only some of the workers, and move its files.
            let _ = state.set_distributed_children_isolator_unions(false);
            let _ = state.set_distributed_worker_connection_buffer_budget_bytes(client::BUFFER_BYTES);
            let planner = state.query_planner();
            *planner = planner.take().map(|planner| Arc::new(large_lists::Checked(planner)) as _);
            state
        })
    }
}

#[async_trait]
impl QueryPlanner for Members {
    async fn create_physical_plan(
        &self,
        logical: &LogicalPlan,
        session: &dyn Session,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        if session.config_options().execution.time_zone.is_some() {
            return plan_err!("a session's time zone does not reach workers; use AT TIME ZONE in the query");
        }
        unsupported::check(logical)?;
        let answers = join_all(self.workers.iter().map(|url| self.channels.check(url))).await;
        let mut alive = Vec::new();
        for (url, answer) in self.workers.iter().zip(&answers) {
            match answer {
                Ok(()) => alive.push(url.clone()),
                Err(cause) => tracing::warn!(target: "ringscan::cluster", "the worker {url} is left out: {cause}"),
            }
        }
        if let Some(Err(cause)) = answers.first().filter(|_| alive.is_empty()) {
            self.channels.end_pauses();
            let message = format!("no worker answers; {} says: {cause}", self.workers[0]);
            return Err(WorkerLost(message).into());
        }
        // A plan with one task would not leave this process.
        *self.alive.lock() = if alive.len() == 1 { [&alive[..], &alive].concat() } else { alive };
        let plan = Planner.create_physical_plan(logical, session).await?;
        orders::restate(limits::protect(plan)?)
    }
}
