//! How a worker learns which query a stage is of, and when its coordinator has no more use for it.

use std::sync::{Arc, OnceLock};

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{exec_datafusion_err, internal_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{BroadcastExec, DistributedExt, WorkerPlanRewriteEvent};
use futures::{StreamExt, stream};
use ringscan_sql::{RingscanOptions, Stage, Stages, Terms};
use serde::{Deserialize, Serialize};

/// A [`Brief`], as JSON in Base64.
const BRIEF: HeaderName = HeaderName::from_static("x-ringscan-brief");

/// Names one run of a query. On its coordinator, it is an extension of the config.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RunId(pub(super) u64);

/// What goes to the workers with each stage of one run of a query.
#[derive(Serialize, Deserialize)]
struct Brief {
    run_id: RunId,
    terms: Terms,
    /// The true name of the group of its scans.
    group: Option<String>,
}

tokio::task_local! {
    /// The stage that the call being answered has brought.
    static BROUGHT: Arc<OnceLock<Arc<Stage>>>;
}

/// Puts all that the workers need to know of one run into the config that it runs on.
pub(super) fn brief_workers(config: &mut SessionConfig, terms: Terms) -> Result<()> {
    let run_id = RunId(rand::random());
    config.set_extension(Arc::new(run_id));
    // `datafusion-distributed` sends each of our settings as a header too, and fails on any text but ASCII.
    let group = config.options_mut().extensions.get_mut::<RingscanOptions>().map(|options| {
        let escaped = options.group.escape_default().to_string();
        std::mem::replace(&mut options.group, escaped)
    });
    let json = serde_json::to_vec(&Brief { run_id, terms, group }).map_err(malformed)?;
    let header = HeaderValue::try_from(STANDARD_NO_PAD.encode(json)).map_err(malformed)?;
    config.set_distributed_passthrough_headers(HeaderMap::from_iter([(BRIEF, header)]))
}

fn malformed(error: impl std::error::Error) -> DataFusionError {
    exec_datafusion_err!("the brief of a stage is malformed: {error}")
}

/// Begins the stage that the current call brings, and puts its settings in `config`. It lasts as long as the call's request.
pub(super) fn begin(stages: &Stages, headers: &HeaderMap, config: &mut SessionConfig) -> Result<Arc<Stage>> {
    let Brief { run_id, terms, group } = match headers.get(BRIEF) {
        Some(header) => {
            serde_json::from_slice(&STANDARD_NO_PAD.decode(header).map_err(malformed)?).map_err(malformed)?
        }
        None => Brief { run_id: RunId(rand::random()), terms: Terms::default(), group: None },
    };
    config.set_distributed_option_extension_from_headers::<RingscanOptions>(headers)?;
    if let (Some(group), Some(options)) = (group, config.options_mut().extensions.get_mut::<RingscanOptions>()) {
        options.group = group;
    }
    let stage = stages.begin(run_id.0, &terms)?;
    let kept = BROUGHT.try_with(|brought| Arc::clone(brought.get_or_init(|| stage)));
    kept.map_err(|_| internal_datafusion_err!("a stage has come with no call"))
}

/// `datafusion-distributed` replaces an exchange at the top of a plan with one of its own, so what is below that is guarded.
pub(super) fn guard(task: WorkerPlanRewriteEvent<'_>, stage: &Arc<Stage>) -> Result<Arc<dyn ExecutionPlan>> {
    let guard = |plan| stage.guard(plan, task.session_config.batch_size());
    if task.plan.is::<RepartitionExec>() || task.plan.is::<BroadcastExec>() {
        return Ok(task.plan.map_children(|input| guard(input).map(Transformed::yes))?.data);
    }
    guard(task.plan)
}

/// A coordinator keeps the request that brought a stage open until the query ends, however it ends. `datafusion-distributed`
/// stops nothing at that point, so the stage is tied to the request's body.
pub(super) async fn keep_with_request(request: Request, next: Next) -> Response {
    let brought = Arc::new(OnceLock::new());
    let request = request.map(|body| {
        let chunks = body.into_data_stream().zip(stream::repeat(Arc::clone(&brought)));
        Body::from_stream(chunks.map(|(chunk, _stage)| chunk))
    });
    BROUGHT.scope(brought, next.run(request)).await
}
