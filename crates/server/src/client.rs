//! A client of any Flight SQL server.

use std::fmt;
use std::sync::Arc;

use arrow_flight::error::FlightError;
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::client::FlightSqlServiceClient;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tonic::transport::Channel;

use crate::error::causes;
use crate::{Error, ErrorKind, Result, Security};

/// A connection to a [`Server`](crate::Server). Clones share it.
#[derive(Clone)]
pub struct Client(FlightSqlServiceClient<Channel>);

impl Client {
    /// `url` is `grpc://HOST:PORT` or `grpc+tls://HOST:PORT`.
    pub async fn connect(url: &str, security: &Security) -> Result<Self> {
        let channel = security.endpoint(url)?.connect().await;
        let channel = channel.map_err(|error| Error::network(format!("cannot reach {url}: {}", causes(&error))))?;
        let mut client = FlightSqlServiceClient::new_from_inner(
            FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX),
        );
        if let Some(header) = security.header()? {
            client.set_header("authorization", header.to_str().unwrap_or_default());
        }
        Ok(Self(client))
    }

    /// Runs one statement. Dropping the stream cancels it. A failure, here or in the stream, is an [`Error`] inside
    /// `DataFusionError::External`.
    ///
    /// ```
    /// use ringscan_server::datafusion::error::DataFusionError;
    /// use ringscan_server::{Client, Error, ErrorKind, Security, Server};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let session = ringscan_sql::Session::builder(&ringscan::Engine::builder().build()?).build()?;
    /// let server = Server::new(&session).bind("127.0.0.1:0".parse()?, &Security::new().with_token("right")).await?;
    /// let url = server.url();
    /// tokio::spawn(server.serve(std::future::pending()));
    ///
    /// let client = Client::connect(&url, &Security::new().with_token("wrong")).await?;
    /// let Err(DataFusionError::External(cause)) = client.sql("SELECT 1").await else { panic!("it was let in") };
    /// assert_eq!(cause.downcast_ref().map(Error::kind), Some(ErrorKind::Unauthenticated));
    /// # Ok(())
    /// # }
    /// ```
    pub async fn sql(&self, sql: &str) -> Result<SendableRecordBatchStream, DataFusionError> {
        let client = self.0.clone();
        let info = client.clone().execute(sql.into(), None).await.map_err(failure)?;
        let tickets: Vec<_> = info.endpoint.iter().filter_map(|endpoint| endpoint.ticket.clone()).collect();
        let schema = Arc::new(info.try_decode_schema().map_err(|error| failure(error.into()))?);
        let parts = stream::iter(tickets).flat_map(move |ticket| {
            let mut client = client.clone();
            async move { client.do_get(ticket).await }.try_flatten_stream().map_err(failure).boxed()
        });
        let expected = Arc::clone(&schema);
        let checked = parts.map(move |batch| match batch {
            Ok(batch)
                if !expected
                    .fields()
                    .iter()
                    .map(|it| it.data_type())
                    .eq(batch.columns().iter().map(|it| it.data_type())) =>
            {
                let message = "the table's columns changed as the query began; run it again";
                Err(DataFusionError::External(Error::new(ErrorKind::Changed, message).into()))
            }
            other => other,
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, checked)))
    }
}

fn failure(error: FlightError) -> DataFusionError {
    DataFusionError::External(Box::new(match error {
        FlightError::Tonic(status) => Error::from_status(&status),
        other => Error::new(ErrorKind::Failed, other),
    }))
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
