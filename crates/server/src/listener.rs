//! One port: a gRPC service behind the token, health checks in front of it, and a graceful stop.

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{Extensions, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::FutureExt;
use futures::channel::oneshot;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::Server;

use crate::connection::connections;
use crate::error::causes;
use crate::security::{CONNECTION_WINDOW_BYTES, STREAM_WINDOW_BYTES, token_in};
use crate::{Error, Result, Security};

/// Within Kubernetes's default of 30 seconds.
const GRACE: Duration = Duration::from_secs(25);
const METRICS: &str = "/metrics";
/// Finds clients that have vanished. A client that is busy with its last batch may be slow to answer.
const PING_PERIOD: Duration = Duration::from_secs(30);

/// What a caller's token allows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rights {
    None,
    Calls,
    /// The metrics too, which tell of every tenant.
    All,
}

/// Judges a token, and notes in the request whose it is.
pub(crate) type Admit = Arc<dyn Fn(Option<&[u8]>, &mut Extensions) -> Rights + Send + Sync>;

/// A server or a worker that has its port, and has not begun to answer.
#[must_use = "nothing is answered until `serve` is awaited"]
pub struct Listener {
    socket: TcpListener,
    health_socket: Option<TcpListener>,
    url: String,
    tls: Option<TlsAcceptor>,
    routes: axum::Router,
    metrics: axum::Router,
    admit: Admit,
    grace: Duration,
}

pub(crate) fn check_open_address(address: SocketAddr) -> Result<()> {
    if address.ip().to_canonical().is_loopback() {
        return Ok(());
    }
    let remedy = "give --token-file or set RINGSCAN_TOKEN";
    Err(Error::invalid(format!("{address} is not a loopback address, so it needs a token; {remedy}")))
}

/// Also gives the port that was really taken.
async fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let failed = |error| Error::network(format!("cannot listen on {address}: {error}"));
    let socket = TcpListener::bind(address).await.map_err(failed)?;
    let address = socket.local_addr().map_err(failed)?;
    Ok((socket, address))
}

impl Listener {
    pub(crate) async fn bind(routes: Routes, address: SocketAddr, security: &Security, admit: Admit) -> Result<Self> {
        let tls = security.acceptor()?;
        let (socket, address) = listen(address).await?;
        let url = format!("{}://{address}", if tls.is_some() { "grpc+tls" } else { "grpc" });
        let (routes, metrics) = (routes.into_axum_router(), axum::Router::new());
        Ok(Self { socket, health_socket: None, url, tls, routes, metrics, admit, grace: GRACE })
    }

    /// Answers the health checks on a second port too, without TLS, and nothing else there. Returns its address.
    pub async fn add_health_port(&mut self, address: SocketAddr) -> Result<SocketAddr> {
        let (socket, address) = listen(address).await?;
        self.health_socket = Some(socket);
        Ok(address)
    }

    /// Such as `grpc://127.0.0.1:50051`, with the port that was really given.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Answers `GET /metrics` with what `render` gives, to callers who have the token or are admins.
    pub fn with_metrics(self, render: impl Fn() -> String + Clone + Send + Sync + 'static) -> Self {
        let page = move || std::future::ready(([(CONTENT_TYPE, "text/plain; version=0.0.4")], render()));
        Self { metrics: axum::Router::new().route(METRICS, get(page)), ..self }
    }

    /// How long running queries may go on after the stop. The default is 25 seconds.
    pub fn with_grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Answers until `stop` is ready. It then takes no new calls, and returns when the running ones have ended.
    /// Any that outlast the grace, or this future, lose their connections and are cancelled.
    pub async fn serve(self, stop: impl Future<Output = ()> + Send) -> Result<()> {
        let Self { socket, health_socket, tls, routes, metrics, admit, grace, .. } = self;
        let check = middleware::from_fn(move |request, next| check_token(Arc::clone(&admit), request, next));
        let (stop, (_serving, ended)) = (stop.shared(), oneshot::channel());
        let ended = ended.shared();
        let serve = |routes: axum::Router, socket, tls| {
            let (_, health) = tonic_health::server::health_reporter();
            let routes = Routes::from(routes.route("/healthz", get(async || "ok\n"))).add_service(health);
            let mut server = Server::builder()
                .accept_http1(true)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .http2_keepalive_interval(Some(PING_PERIOD));
            server
                .add_routes(routes)
                .serve_with_incoming_shutdown(connections(socket, tls, ended.clone()), stop.clone())
        };
        let health = health_socket.map(|socket| serve(axum::Router::new(), socket, None));
        let health = async {
            if let Some(health) = health {
                let _ = health.await;
            }
            std::future::pending().await
        };
        let served = serve(routes.merge(metrics).layer(check), socket, tls);
        tokio::select! {
            served = served => served.map_err(|error| Error::network(causes(&error))),
            () = stop.clone().then(|()| tokio::time::sleep(grace)) => Ok(()),
            () = health => Ok(()),
        }
    }
}

async fn check_token(admit: Admit, mut request: Request, next: Next) -> Response {
    const REFUSAL: &str = "the bearer token is missing or wrong";
    let token = request.headers().get(AUTHORIZATION).and_then(|header| token_in(header.as_bytes()));
    let is_grpc =
        request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"));
    match admit(token.as_deref(), request.extensions_mut()) {
        Rights::None if is_grpc => Status::unauthenticated(REFUSAL).into_http(),
        Rights::None => (StatusCode::UNAUTHORIZED, REFUSAL).into_response(),
        Rights::Calls if request.uri().path() == METRICS => {
            (StatusCode::FORBIDDEN, "the metrics are for admins").into_response()
        }
        Rights::Calls | Rights::All => next.run(request).await,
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

    #[tokio::test(flavor = "multi_thread")]
    async fn a_client_gets_a_second_answer_beside_a_stream_that_it_does_not_read() {
        let engine = ringscan::Engine::builder().build().unwrap();
        let server = crate::Server::new(&Session::builder(&engine).build().unwrap());
        let listener = server.bind(([127, 0, 0, 1], 0).into(), &Security::new()).await.unwrap();
        let url = listener.url();
        tokio::spawn(listener.serve(std::future::pending()));

        let client = Client::connect(&url, &Security::new()).await.unwrap();
        let mut unread = client.sql("SELECT * FROM range(1000000000000000)").await.unwrap();
        unread.next().await.unwrap().unwrap();
        let paused = "SELECT * FROM system.queries WHERE state = 'paused'";
        let answered = async {
            while client.sql(paused).await.unwrap().all(async |batch| batch.unwrap().num_rows() == 0).await {}
        };
        tokio::time::timeout(Duration::from_secs(60), answered).await.unwrap();
    }
}
