//! The calls with which a coordinator's [`Crew`] reaches a worker. They are plain HTTP, on the connection that the stages use.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Path, State};
use axum::http::{Request, StatusCode};
use axum::routing::post;
use datafusion::execution::TaskContext;
use datafusion_distributed::grpc::BoxCloneSyncChannel;
use futures::channel::oneshot;
use futures::{FutureExt, StreamExt};
use ringscan_sql::{Answer, Crew, Member, Stages};
use tokio::runtime::Handle;
use tower::ServiceExt;
use url::Url;

use super::stages::RunId;

/// The worker's side.
pub(super) fn routes(stages: Arc<Stages>) -> Router {
    let routes = Router::new().route("/runs/{id}/hold", post(hold)).route("/runs/{id}/first-row", post(first_row));
    routes.with_state(stages)
}

/// The body is empty, and ends when the hold does.
async fn hold(State(stages): State<Arc<Stages>>, Path(run_id): Path<u64>, body: Body) {
    let _hold = stages.hold(run_id);
    let _ = to_bytes(body, 0).await;
}

async fn first_row(State(stages): State<Arc<Stages>>, Path(run_id): Path<u64>) -> StatusCode {
    match stages.note_first_row(run_id) {
        Answer::Agreed => StatusCode::OK,
        Answer::CrowdedOut => StatusCode::CONFLICT,
    }
}

/// A coordinator's way to one worker.
pub(super) struct Link {
    pub(super) url: Url,
    pub(super) channel: BoxCloneSyncChannel,
    /// The threads that the connection runs on, which belong to no query.
    pub(super) threads: Handle,
}

impl Link {
    /// Adds the worker to the crew of the run that has this context. A plan that is run outside a session's line has no crew.
    pub(super) async fn enlist(&self, context: &TaskContext) {
        let config = context.session_config();
        if let (Some(crew), Some(run_id)) = (config.get_extension::<Crew>(), config.get_extension::<RunId>()) {
            let member = RunOnWorker { channel: self.channel.clone(), run_id: *run_id };
            crew.enlist(self.url.as_str(), Arc::new(member), &self.threads).await;
        }
    }
}

struct RunOnWorker {
    channel: BoxCloneSyncChannel,
    run_id: RunId,
}

impl RunOnWorker {
    /// A call that fails is passed over. The worker may be stopping gracefully, and if it is lost, its stages fail too.
    async fn call(&self, name: &str, body: Body) -> Option<StatusCode> {
        let request = Request::post(format!("/runs/{}/{name}", self.run_id.0)).body(tonic::body::Body::new(body));
        Some(self.channel.clone().oneshot(request.ok()?).await.ok()?.status())
    }
}

#[async_trait]
impl Member for RunOnWorker {
    async fn hold(&self, released: oneshot::Receiver<()>) {
        let nothing = released.into_stream().filter_map(async |_| None::<Result<Bytes, Infallible>>);
        self.call("hold", Body::from_stream(nothing)).await;
    }

    async fn announce_first_row(&self) -> Answer {
        match self.call("first-row", Body::empty()).await {
            Some(StatusCode::CONFLICT) => Answer::CrowdedOut,
            _ => Answer::Agreed,
        }
    }
}
