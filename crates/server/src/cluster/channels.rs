//! Connections to workers, with the token and TLS. Workers use these to reach each other too.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::error::DataFusionError;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{ChannelResolver, GetWorkerInfoRequest, WorkerChannel};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tonic::body::Body;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{HeaderValue, Request};
use tonic::transport::Channel;
use tower::ServiceExt;
use url::Url;

use super::client::WorkerClient;
use super::signals::Link;
use crate::{Result, Security};

/// Plans are not exchanged between versions.
pub(super) const VERSION: &str = concat!("Ringscan ", env!("CARGO_PKG_VERSION"));
/// What one partition's rows may have on their way. A stage reads many at once, and no query is charged for this.
const WINDOW_BYTES: u32 = 1 << 20;
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a worker that did not answer is left alone, so that not every query waits for it.
const SILENT_PAUSE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone)]
pub(super) struct Channels {
    security: Security,
    token: Option<HeaderValue>,
    open: Arc<Mutex<Open>>,
    /// When each worker last let a check time out.
    silent: Arc<Mutex<HashMap<Url, Instant>>>,
}

#[derive(Debug, Default)]
struct Open {
    /// Each connects again by itself after a failure.
    channels: HashMap<Url, Channel>,
    /// Connections outlive the query that opened them and its threads, and no busy query may keep them from their pings.
    runtime: Option<Runtime>,
}

impl Open {
    /// Also gives the threads that it runs on.
    fn channel(&mut self, url: &Url, security: &Security) -> Result<(Channel, Handle), DataFusionError> {
        let start = || Builder::new_multi_thread().thread_name("ringscan-links").enable_all().build();
        let runtime = self.runtime.take().map_or_else(start, Ok)?;
        let threads = self.runtime.insert(runtime).handle().clone();
        if !self.channels.contains_key(url) {
            let endpoint = security.endpoint(url.as_str()).map_err(|error| DataFusionError::External(error.into()))?;
            let _entered = threads.enter();
            self.channels.insert(url.clone(), endpoint.initial_stream_window_size(WINDOW_BYTES).connect_lazy());
        }
        Ok((self.channels[url].clone(), threads))
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Channels {
    pub(super) fn new(security: &Security) -> Result<Self> {
        Ok(Self { security: security.clone(), token: security.header()?, open: Arc::default(), silent: Arc::default() })
    }

    /// Has the next check of each worker ask it, even if it was silent.
    pub(super) fn end_pauses(&self) {
        self.silent.lock().clear();
    }

    /// Whether a worker is up, takes our token, and is of our version.
    pub(super) async fn check(&self, url: &Url) -> Result<(), String> {
        let silence = || format!("it has not answered in {CHECK_TIMEOUT:?}");
        if self.silent.lock().get(url).is_some_and(|since| since.elapsed() < SILENT_PAUSE) {
            return Err(silence());
        }
        let ask = async { self.get_worker_client_for_url(url).await?.get_worker_info(GetWorkerInfoRequest {}).await };
        match tokio::time::timeout(CHECK_TIMEOUT, ask).await {
            Ok(Ok(info)) if info.version == VERSION => Ok(()),
            Ok(Ok(info)) => Err(format!("it is {:?}, and this is {VERSION}", info.version)),
            Ok(Err(DataFusionError::External(ref error))) if let Some(status) = error.downcast_ref() => {
                Err(crate::Error::from_status(status).to_string())
            }
            Ok(Err(error)) => Err(ringscan_sql::error_message(&error)),
            Err(_) => {
                self.silent.lock().insert(url.clone(), Instant::now());
                Err(silence())
            }
        }
    }
}

#[async_trait]
impl ChannelResolver for Channels {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>, DataFusionError> {
        let ((channel, threads), token) = (self.open.lock().channel(url, &self.security)?, self.token.clone());
        let channel = channel.map_request(move |mut request: Request<Body>| {
            request.headers_mut().extend(token.clone().map(|token| (AUTHORIZATION, token)));
            request
        });
        let link = Link { url: url.clone(), channel: BoxCloneSyncChannel::new(channel), threads };
        Ok(Box::new(WorkerClient { calls: create_worker_client(link.channel.clone()), link }))
    }
}
