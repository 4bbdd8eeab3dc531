//! One port: a gRPC service behind the token, health checks in front of it, and a graceful stop.

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::channel::oneshot;
use futures::{FutureExt, TryStreamExt};
use subtle::ConstantTimeEq;
use tokio::net::TcpListener;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};

use crate::connection::Connection;
use crate::error::causes;
use crate::{Error, Result, Security};

/// Within Kubernetes's default of 30 seconds.
const GRACE: Duration = Duration::from_secs(25);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Finds clients that have vanished. A client that is busy with its last batch may be slow to answer.
const PING_PERIOD: Duration = Duration::from_secs(30);

/// A server or a worker that has its port, and has not begun to answer.
#[must_use = "nothing is answered until `serve` is awaited"]
pub struct Listener {
    socket: TcpListener,
    url: String,
    server: Server,
    routes: axum::Router,
    metrics: axum::Router,
    token: Option<HeaderValue>,
    grace: Duration,
}

impl Listener {
    pub(crate) async fn bind(routes: Routes, address: SocketAddr, security: &Security) -> Result<Self> {
        let token = security.header()?;
        if token.is_none() && !address.ip().to_canonical().is_loopback() {
            let remedy = "give --token-file or set RINGSCAN_TOKEN";
            return Err(Error::invalid(format!("{address} is not a loopback address, so it needs a token; {remedy}")));
        }
        let mut server = Server::builder()
            .accept_http1(true)
            .http2_adaptive_window(Some(true))
            .http2_keepalive_interval(Some(PING_PERIOD));
        if let Some(identity) = security.identity.clone() {
            let tls = server.tls_config(ServerTlsConfig::new().identity(identity).timeout(HANDSHAKE_TIMEOUT));
            server = tls.map_err(|error| {
                Error::invalid(format!("the certificate or its key cannot be used: {}", causes(&error)))
            })?;
        }
        let failed = |error| Error::network(format!("cannot listen on {address}: {error}"));
        let socket = TcpListener::bind(address).await.map_err(failed)?;
        let scheme = if security.identity.is_some() { "grpc+tls" } else { "grpc" };
        let url = format!("{scheme}://{}", socket.local_addr().map_err(failed)?);
        Ok(Self {
            socket,
            url,
            server,
            routes: routes.into_axum_router(),
            metrics: axum::Router::new(),
            token,
            grace: GRACE,
        })
    }

    /// Such as `grpc://127.0.0.1:50051`, with the port that was really given.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Answers `GET /metrics` with what `render` gives, to callers who have the token.
    pub fn with_metrics(self, render: impl Fn() -> String + Clone + Send + Sync + 'static) -> Self {
        let page = move || std::future::ready(([(CONTENT_TYPE, "text/plain; version=0.0.4")], render()));
        Self { metrics: axum::Router::new().route("/metrics", get(page)), ..self }
    }

    /// How long running queries may go on after the stop. The default is 25 seconds.
    pub fn with_grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Answers until `stop` is ready. It then takes no new calls, and returns when the running ones have ended.
    /// Any that outlast the grace, or this future, lose their connections and are cancelled.
    pub async fn serve(self, stop: impl Future<Output = ()> + Send) -> Result<()> {
        let Self { socket, mut server, routes, metrics, token, grace, .. } = self;
        let guarded = routes
            .merge(metrics)
            .layer(middleware::from_fn(move |request, next| check_token(token.clone(), request, next)));
        let (_, health) = tonic_health::server::health_reporter();
        let routes = Routes::from(guarded.route("/healthz", get(async || "ok\n"))).add_service(health);
        let (stop, (_serving, ended)) = (stop.shared(), oneshot::channel());
        let (ended, incoming) = (ended.shared(), TcpIncoming::from(socket).with_nodelay(Some(true)));
        let incoming = incoming.map_ok(|socket| Connection::new(socket, ended.clone()));
        tokio::select! {
            served = server.add_routes(routes).serve_with_incoming_shutdown(incoming, stop.clone()) => {
                served.map_err(|error| Error::network(causes(&error)))
            }
            () = stop.then(|()| tokio::time::sleep(grace)) => Ok(()),
        }
    }
}

async fn check_token(token: Option<HeaderValue>, request: Request, next: Next) -> Response {
    const REFUSAL: &str = "the bearer token is missing or wrong";
    let given = request.headers().get(AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
    if token.is_none_or(|token| token.as_bytes().ct_eq(given).into()) {
        next.run(request).await
    } else if request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        Status::unauthenticated(REFUSAL).into_http()
    } else {
        (StatusCode::UNAUTHORIZED, REFUSAL).into_response()
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.url).finish()
    }
}

#[cfg(test)]
mod tests {
    use futures::StreamExt;
    use ringscan_sql::Session;

    use super::*;
    use crate::Client;

    #[tokio::test]
    async fn a_query_that_outlasts_the_grace_gives_up_its_place() {
        let engine = ringscan::Engine::builder().build().unwrap();
        let session = Session::builder(&engine).with_concurrent_queries_max(1).build().unwrap();
        let listener = crate::Server::new(&session).with_query_timeout(Duration::MAX);
        let listener = listener.bind(([127, 0, 0, 1], 0).into(), &Security::new()).await.unwrap();
        let listener = listener.with_grace(Duration::ZERO).with_metrics(String::new).with_metrics(String::new);
        let (url, (stop, stopped)) = (listener.url(), oneshot::channel::<()>());
        let served = tokio::spawn(listener.serve(stopped.map(drop)));

        let client = Client::connect(&url, &Security::new()).await.unwrap();
        let mut rows = client.sql("SELECT * FROM range(1000000000000000)").await.unwrap();
        rows.next().await.unwrap().unwrap();
        drop(stop);
        served.await.unwrap().unwrap();
        let next = tokio::time::timeout(Duration::from_secs(60), session.sql("SELECT 1")).await;
        assert!(next.is_ok_and(|rows| rows.is_ok()));
    }
}
