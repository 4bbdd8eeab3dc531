//! How a worker learns which query a stage is of, and when its coordinator has no more use for it.

use std::sync::{Arc, OnceLock};

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::Response;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use datafusion::common::{exec_datafusion_err, internal_datafusion_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{DistributedConfig, DistributedExt};
use futures::StreamExt;
use ringscan_sql::{RingscanOptions, Stage, Stages, Terms};

/// The id of a run, its terms and the group of its scans, as JSON in Base64.
const TERMS: HeaderName = HeaderName::from_static("x-ringscan-terms");

tokio::task_local! {
    /// The stage that the call being answered has brought.
    static BROUGHT: Arc<OnceLock<Arc<Stage>>>;
}

/// Gives one run of a query an id, which goes to the workers with each of its stages.
pub(super) fn send_terms(config: &mut SessionConfig, batch_rows: usize, terms: &Terms) -> Result<()> {
    // `datafusion-distributed` sends this setting with each task, and makes it the batch size of the task's context.
    if let Some(distributed) = config.options_mut().extensions.get_mut::<DistributedConfig>() {
        distributed.shuffle_batch_size = batch_rows;
    }
    // It sends each of our settings as a header too, and fails on any text but ASCII. So the true group goes with the terms.
    let group = config.options_mut().extensions.get_mut::<RingscanOptions>().map(|options| {
        let escaped = options.group.escape_default().to_string();
        std::mem::replace(&mut options.group, escaped)
    });
    let json = serde_json::to_vec(&(rand::random::<u64>(), terms, group)).map_err(malformed)?;
    let header = HeaderValue::try_from(STANDARD_NO_PAD.encode(json)).map_err(malformed)?;
    config.set_distributed_passthrough_headers(HeaderMap::from_iter([(TERMS, header)]))
}

fn malformed(error: impl std::error::Error) -> DataFusionError {
    exec_datafusion_err!("the terms of a stage are malformed: {error}")
}

/// Begins the stage that the current call brings, and puts its settings in `config`. It lasts as long as the call's request.
pub(super) fn begin(stages: &Stages, headers: &HeaderMap, config: &mut SessionConfig) -> Result<Arc<Stage>> {
    let (run_id, terms, group) = match headers.get(TERMS) {
        Some(header) => {
            serde_json::from_slice(&STANDARD_NO_PAD.decode(header).map_err(malformed)?).map_err(malformed)?
        }
        None => (rand::random(), Terms::default(), None),
    };
    config.set_distributed_option_extension_from_headers::<RingscanOptions>(headers)?;
    if let (Some(group), Some(options)) = (group, config.options_mut().extensions.get_mut::<RingscanOptions>()) {
        options.group = group;
    }
    let stage = stages.begin(run_id, &terms)?;
    let kept = BROUGHT.try_with(|brought| Arc::clone(brought.get_or_init(|| stage)));
    kept.map_err(|_| internal_datafusion_err!("a stage has come with no call"))
}

/// A coordinator keeps the request that brought a stage open until the query ends, however it ends. `datafusion-distributed`
/// stops nothing at that point, so the stage is tied to the request's body.
pub(super) async fn keep_with_request(request: Request, next: Next) -> Response {
    let brought = Arc::new(OnceLock::new());
    let kept = Arc::clone(&brought);
    let keep = move |_: &_| {
        let _owned = &kept;
    };
    let request = request.map(|body| Body::from_stream(body.into_data_stream().inspect(keep)));
    BROUGHT.scope(brought, next.run(request)).await
}
