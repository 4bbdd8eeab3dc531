//! A worker: runs the stages that it is sent, on its own engine, over files below its roots.

use std::fs;
use std::future::ready;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::middleware;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::{DefaultObjectStoreRegistry, ObjectStoreRegistry, ObjectStoreUrl};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_distributed::{
    DistributedExt, WorkerPlanRewriteEvent, WorkerPlanRewriteEventResponse, WorkerQueryContext,
};
use ringscan::Engine;
use ringscan::internal::as_url;
use ringscan_sql::{ScanParts, Session, SessionBuilder, Stages, Stopped, for_travel};
use tokio::runtime::{Handle, RuntimeFlavor};
use tonic::service::Routes;

use super::channels::{Channels, VERSION};
use super::codec::Codec;
use super::{signals, stages};
use crate::listener::{Rights, check_open_address};
use crate::security::is_same_token;
use crate::{Error, Listener, Result, Security};

/// Runs parts of the queries of any [`Cluster`](crate::Cluster) that has its URL and its token.
#[derive(Debug)]
#[must_use]
pub struct Worker {
    engine: Engine,
    roots: Vec<PathBuf>,
    index_dir: Option<PathBuf>,
    query_memory_bytes: Option<usize>,
    spill_bytes_max: Option<u64>,
}

impl Worker {
    /// A worker on `engine`. It needs at least one root.
    pub fn new(engine: &Engine) -> Self {
        Self {
            engine: engine.clone(),
            roots: Vec::new(),
            index_dir: None,
            query_memory_bytes: None,
            spill_bytes_max: None,
        }
    }

    /// Lets it read below this folder or URL. Links are followed first, and have to end below a root too.
    pub fn with_root(mut self, root: impl AsRef<Path>) -> Self {
        self.roots.push(root.as_ref().into());
        self
    }

    /// Looks for indexes in this folder, and not beside the files.
    pub fn with_index_dir(self, folder: impl AsRef<Path>) -> Self {
        Self { index_dir: Some(folder.as_ref().into()), ..self }
    }

    /// As [`SessionBuilder::with_query_memory_bytes`].
    pub fn with_query_memory_bytes(self, bytes: usize) -> Self {
        Self { query_memory_bytes: Some(bytes), ..self }
    }

    /// As [`SessionBuilder::with_spill_bytes_max`].
    pub fn with_spill_bytes_max(self, bytes: u64) -> Self {
        Self { spill_bytes_max: Some(bytes), ..self }
    }

    /// Takes the port. Any address but loopback needs a token, which is also what it shows to other workers.
    pub async fn bind(mut self, address: SocketAddr, security: &Security) -> Result<Listener> {
        if security.token.is_none() {
            check_open_address(address)?;
        }
        if self.roots.is_empty() {
            return Err(Error::invalid("a worker needs at least one root to read under; give --root"));
        }
        for root in self.roots.iter_mut().filter(|root| as_url(root).is_none()) {
            *root = fs::canonicalize(&root)
                .map_err(|error| Error::invalid(format!("the root {}: {error}", root.display())))?;
        }
        let invalid = |error: DataFusionError| Error::invalid(ringscan_sql::error_message(&error));
        let session = self
            .query_memory_bytes
            .into_iter()
            .fold(Session::builder(&self.engine), SessionBuilder::with_query_memory_bytes);
        let session = self.spill_bytes_max.into_iter().fold(session, SessionBuilder::with_spill_bytes_max);
        let session = session.build().map_err(invalid)?;
        let sessions = StageSessions::new(self, &session, Channels::new(security)?).map_err(invalid)?;
        let signals = signals::routes(Arc::clone(&sessions.stages));
        let worker = datafusion_distributed::Worker::from_session_builder(move |call| ready(sessions.for_stage(call)));
        let service = worker.with_version(VERSION).into_worker_server();
        let routes = Routes::new(service).into_axum_router().layer(middleware::from_fn(stages::keep_with_request));
        let token = security.token.clone();
        let admit = move |given: Option<&[u8]>, _: &mut _| match &token {
            Some(token) if !is_same_token(token, given) => Rights::None,
            _ => Rights::All,
        };
        Listener::bind(Routes::from(routes.merge(signals)), address, security, Arc::new(admit)).await
    }

    /// Plans are decoded with no way to wait, so this blocks while the paths are checked. The files are opened later.
    pub(super) fn assemble(&self, mut parts: ScanParts) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let assemble = || {
            for (path, _) in &mut parts.plain.files {
                *path = self.allowed(path).ok_or_else(|| {
                    let message = format!("{}: this worker has no such file under its roots (--root)", path.display());
                    // As an error of the engine, it is kept from those who only have a view of the file.
                    DataFusionError::External(ringscan::Error::restated(ringscan::ErrorKind::NotFound, &message).into())
                })?;
            }
            futures::executor::block_on(parts.assemble(&self.engine, self.index_dir.as_deref()))
        };
        let assembled = match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
            Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(assemble),
            _ => assemble(),
        };
        assembled.map_err(for_travel)
    }

    /// The path to open. A file that is missing gets the same answer as one that is outside.
    fn allowed(&self, path: &Path) -> Option<PathBuf> {
        let real = match as_url(path) {
            Some(url) => url.split('/').all(|part| part != ".." && part != ".").then(|| path.into())?,
            None => fs::canonicalize(path).ok()?,
        };
        self.roots.iter().any(|root| real.starts_with(root)).then_some(real)
    }
}

/// Makes the session on which each stage is decoded and run.
struct StageSessions {
    worker: Arc<Worker>,
    stages: Arc<Stages>,
    /// Has the worker's own functions and settings.
    local: SessionState,
    runtime: RuntimeEnv,
    channels: Channels,
}

impl StageSessions {
    fn new(worker: Worker, session: &Session, channels: Channels) -> Result<Self, DataFusionError> {
        let local = session.context().state();
        // A plan may name DataFusion's own readers and writers of files. They must find no file system.
        let stores = DefaultObjectStoreRegistry::new();
        stores.deregister_store(ObjectStoreUrl::local_filesystem().as_ref())?;
        let runtime = RuntimeEnv { object_store_registry: Arc::new(stores), ..RuntimeEnv::clone(local.runtime_env()) };
        Ok(Self { worker: Arc::new(worker), stages: Arc::new(Stages::new(session)), local, runtime, channels })
    }

    fn for_stage(&self, call: WorkerQueryContext) -> Result<SessionState, DataFusionError> {
        let WorkerQueryContext { mut builder, headers } = call;
        let config = builder.config().get_or_insert_default();
        let stage = stages::begin(&self.stages, &headers, config)?;
        config.options_mut().execution = self.local.config_options().execution.clone();
        let runtime = stage.fit(config, &self.runtime)?;
        // The session may be kept for longer than the stage.
        let stage = Arc::downgrade(&stage);
        let guard = move |task: WorkerPlanRewriteEvent<'_>| {
            stages::guard(task, &stage.upgrade().ok_or(Stopped::Killed)?).map(WorkerPlanRewriteEventResponse::new)
        };
        let builder = builder
            .with_runtime_env(runtime)
            .with_distributed_worker_plan_rewrite_handler(guard)
            .with_scalar_functions(self.local.scalar_functions().values().cloned().collect())
            .with_aggregate_functions(self.local.aggregate_functions().values().cloned().collect())
            .with_distributed_user_codec(Codec(Some(Arc::clone(&self.worker))))
            .with_distributed_channel_resolver(self.channels.clone());
        Ok(builder.build())
    }
}
