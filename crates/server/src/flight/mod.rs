//! The Flight SQL server. A ticket or a prepared statement's handle holds the statement itself, so a client that never
//! comes back costs nothing that lasts.

mod actions;
mod bindings;
mod callers;
mod catalog;
mod facts;
mod messages;
mod meters;
mod parameters;
mod queries;
mod service;
mod status;
mod types;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ringscan_sql::{Session, Tenant};
use tonic::service::Routes;

use self::callers::Callers;
use self::queries::Queries;
use self::service::Service;
use crate::{Error, ErrorKind, Listener, Result, Security};

/// Room in a message for a statement's parameters.
const PARAMETER_BYTES_MAX: usize = 4 << 20;

/// Serves a session's tables over Arrow Flight SQL.
///
/// Clients can only query the tables that have names: no paths, DDL, `COPY` or `SET`. Their queries are
/// [isolated](Session::isolated). The limits on running and waiting queries, and on their memory, are the session's.
#[must_use]
pub struct Server {
    session: Session,
    /// Each with its token.
    tenants: Vec<(String, Tenant)>,
    statement_bytes_max: usize,
    query_timeout: Duration,
    has_plain_types: bool,
}

impl Server {
    /// The default limits.
    pub fn new(session: &Session) -> Self {
        Self {
            session: session.isolated(),
            tenants: Vec::new(),
            statement_bytes_max: 1 << 20,
            query_timeout: Duration::from_secs(300),
            has_plain_types: false,
        }
    }

    /// Refuses longer statements. The default is 1 MiB.
    pub fn with_statement_bytes_max(self, statement_bytes_max: usize) -> Self {
        Self { statement_bytes_max, ..self }
    }

    /// Ends a query this long after it was asked for, time in line and a slow client's included. The default is 5 minutes.
    /// A tenant's own limit takes the place of this.
    pub fn with_query_timeout(self, query_timeout: Duration) -> Self {
        Self { query_timeout, ..self }
    }

    /// Lets in whoever has `token`, as this tenant. Once there is a tenant, every caller needs a token. The one in the
    /// server's [`Security`] is an admin's.
    pub fn with_tenant(mut self, token: impl Into<String>, tenant: Tenant) -> Self {
        self.tenants.push((token.into(), tenant));
        self
    }

    /// Sends only types that older JDBC drivers and BI tools can read: `Utf8` for string views, and so on. A client can
    /// also ask for that, with the header `ringscan-plain-types: true`.
    pub fn with_plain_types(self, has_plain_types: bool) -> Self {
        Self { has_plain_types, ..self }
    }

    /// Takes the port. Any address but loopback needs a token or a tenant.
    pub async fn bind(self, address: SocketAddr, security: &Security) -> Result<Listener> {
        Ok(self.bind_reloadable(address, security).await?.0)
    }

    /// The same, for a server whose tables and tenants will change.
    #[doc(hidden)]
    pub async fn bind_reloadable(self, address: SocketAddr, security: &Security) -> Result<(Listener, Reloader)> {
        // Somewhat longer messages are taken, so that the refusal can be a clear one.
        let message_bytes_max = self.statement_bytes_max.saturating_mul(2).saturating_add(PARAMETER_BYTES_MAX);
        let callers = Callers::new(&self, security)?;
        if callers.are_open() {
            crate::listener::check_open_address(address)?;
        }
        let queries = Queries::start()
            .map_err(|error| Error::new(ErrorKind::Failed, format!("cannot start threads: {error}")))?;
        let service = FlightServiceServer::new(Service(queries)).max_decoding_message_size(message_bytes_max);
        let reloader = Reloader(Arc::clone(&callers));
        let admit = Arc::new(move |token: Option<&[u8]>, request: &mut _| callers.admit(token, request));
        Ok((Listener::bind(Routes::new(service), address, security, admit).await?, reloader))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("session", &self.session).finish_non_exhaustive()
    }
}

/// Changes what a running server serves.
pub struct Reloader(Arc<Callers>);

impl Reloader {
    /// Later calls get this server's session and tenants, all at once. After an error, nothing has changed.
    pub fn replace(&self, server: &Server, security: &Security) -> Result<()> {
        self.0.replace(server, security)
    }
}

impl fmt::Debug for Reloader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reloader").finish_non_exhaustive()
    }
}
