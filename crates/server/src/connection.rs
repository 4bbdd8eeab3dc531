//! Takes connections. Each fails once its listener has ended, since tonic serves it in a task that nothing else can stop.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::channel::oneshot::Receiver;
use futures::future::{Shared, ready};
use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tonic::transport::server::Connected;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// With no descriptor left, taking a connection fails at once for as long as one is waiting.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) fn connections(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    end: Shared<Receiver<()>>,
) -> impl Stream<Item = io::Result<Connection>> {
    let sockets = stream::unfold(listener, async |listener| Some((accept(&listener).await, listener)));
    let handshakes = sockets.map(move |socket| {
        let (tls, end) = (tls.clone(), Some(end.clone()));
        async move {
            let socket: Box<dyn Socket> = match tls {
                Some(tls) => Box::new(timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await.ok()?.ok()?),
                None => Box::new(socket),
            };
            Some(Ok(Connection { socket, end }))
        }
    });
    handshakes.buffer_unordered(usize::MAX).filter_map(ready)
}

async fn accept(listener: &TcpListener) -> TcpStream {
    let mut has_warned = false;
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                let _ = socket.set_nodelay(true);
                return socket;
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(target: "ringscan::server", "cannot take a connection: {error}");
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }
}

pub(crate) struct Connection {
    socket: Box<dyn Socket>,
    /// `None` once it has been seen.
    end: Option<Shared<Receiver<()>>>,
}

impl Connection {
    fn socket(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut dyn Socket>> {
        self.end.take_if(|end| end.poll_unpin(context).is_ready());
        if self.end.is_some() { Ok(Pin::new(&mut *self.socket)) } else { Err(io::ErrorKind::ConnectionAborted.into()) }
    }
}

impl Connected for Connection {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.socket(context)?.poll_read(context, into)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.socket(context)?.poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.socket(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
