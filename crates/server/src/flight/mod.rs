//! The Flight SQL server. It keeps nothing between calls: a ticket or a prepared statement's handle is the
//! statement itself, so clients that never come back cost nothing.

mod catalog;
mod messages;
mod parameters;
mod queries;
mod service;
mod status;

use std::net::SocketAddr;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ringscan_sql::Session;
use tonic::service::Routes;

use self::queries::Queries;
use self::service::Service;
use crate::{Error, ErrorKind, Listener, Result, Security};

/// Room in a message for a statement's parameters.
const PARAMETER_BYTES_MAX: usize = 4 << 20;

/// Serves a session's tables over Arrow Flight SQL.
///
/// Clients can only query the tables that have names: no paths, DDL, `COPY` or `SET`. The limits on running
/// and waiting queries, and on their memory, are the session's.
#[derive(Debug)]
#[must_use]
pub struct Server {
    session: Session,
    statement_bytes_max: usize,
    query_timeout: Duration,
}

impl Server {
    /// The default limits.
    pub fn new(session: &Session) -> Self {
        Self { session: session.restricted(), statement_bytes_max: 1 << 20, query_timeout: Duration::from_secs(300) }
    }

    /// Refuses longer statements. The default is 1 MiB.
    pub fn with_statement_bytes_max(self, statement_bytes_max: usize) -> Self {
        Self { statement_bytes_max, ..self }
    }

    /// Ends a query this long after it was asked for, time in line and a slow client's included. The default is 5 minutes.
    pub fn with_query_timeout(self, query_timeout: Duration) -> Self {
        Self { query_timeout, ..self }
    }

    /// Takes the port. Any address but loopback needs a token.
    pub async fn bind(self, address: SocketAddr, security: &Security) -> Result<Listener> {
        // Somewhat longer messages are taken, so that the refusal can be a clear one.
        let message_bytes_max = self.statement_bytes_max.saturating_mul(2).saturating_add(PARAMETER_BYTES_MAX);
        let queries = Queries::start(self)
            .map_err(|error| Error::new(ErrorKind::Failed, format!("cannot start threads: {error}")))?;
        let service = FlightServiceServer::new(Service(queries)).max_decoding_message_size(message_bytes_max);
        Listener::bind(Routes::new(service), address, security).await
    }
}
