//! The calls of the protocol. Every ticket is the command that it answers.

use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, Command,
    DoPutPreparedStatementResult, ProstMessageExt,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, IpcMessage, PollInfo, PutResult, SchemaAsIpc, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::queries::{Queries, Statement};
use super::status::status;
use super::{catalog, parameters};

const PREPARE: &str = "CreatePreparedStatement";
const CLOSE: &str = "ClosePreparedStatement";
/// A batch of parameters comes after its schema, and perhaps some dictionaries.
const PARAMETER_MESSAGES_MAX: usize = 64;

type Answer<T> = Result<Response<T>, Status>;
type Many<T> = BoxStream<'static, Result<T, Status>>;

pub(super) struct Service(pub(super) Queries);

fn malformed(error: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("the request is malformed: {error}"))
}

fn refused<T>() -> Answer<T> {
    Err(Status::unimplemented("this server only answers Flight SQL queries, and changes nothing"))
}

fn many<T: Send + 'static>(items: impl IntoIterator<Item = T, IntoIter: Send + 'static>) -> Answer<Many<T>> {
    Ok(Response::new(stream::iter(items).map(Ok).boxed()))
}

fn command(bytes: &[u8]) -> Result<Command, Status> {
    Command::try_from(Any::decode(bytes).map_err(malformed)?).map_err(malformed)
}

/// `None` for a question about the catalog.
fn statement(command: &Command) -> Result<Option<Statement>, Status> {
    Ok(match command {
        Command::CommandStatementQuery(query) => Some(Statement { sql: query.query.clone(), parameters: Vec::new() }),
        Command::CommandPreparedStatementQuery(query) => {
            Some(Statement::decode(&*query.prepared_statement_handle).map_err(malformed)?)
        }
        _ => None,
    })
}

fn encode(schema: &Schema) -> Result<IpcMessage, Status> {
    SchemaAsIpc::new(schema, &IpcWriteOptions::default())
        .try_into()
        .map_err(|error: ArrowError| Status::internal(error.to_string()))
}

impl Service {
    async fn schema(&self, descriptor: &FlightDescriptor) -> Result<IpcMessage, Status> {
        let command = command(&descriptor.cmd)?;
        encode(&*match statement(&command)? {
            Some(statement) => self.0.describe(statement).await?.0,
            None => catalog::answer(&self.0.settings.session, command).await?.schema(),
        })
    }
}

#[tonic::async_trait]
impl FlightService for Service {
    type HandshakeStream = Many<HandshakeResponse>;
    type ListFlightsStream = Many<FlightInfo>;
    type DoGetStream = Many<FlightData>;
    type DoPutStream = Many<PutResult>;
    type DoExchangeStream = Many<FlightData>;
    type DoActionStream = Many<arrow_flight::Result>;
    type ListActionsStream = Many<ActionType>;

    /// The token has been checked already, as for every call.
    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        many([HandshakeResponse::default()])
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        let descriptor = request.into_inner();
        let info = FlightInfo { schema: self.schema(&descriptor).await?.0, ..FlightInfo::new() };
        let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(descriptor.cmd.clone()));
        Ok(Response::new(info.with_endpoint(endpoint).with_descriptor(descriptor)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        Ok(Response::new(SchemaResult { schema: self.schema(request.get_ref()).await?.0 }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        let command = command(&request.get_ref().ticket)?;
        if let Some(statement) = statement(&command)? {
            return Ok(Response::new(self.0.run(statement)));
        }
        let rows = catalog::answer(&self.0.settings.session, command).await?;
        let encoder = FlightDataEncoderBuilder::new().with_schema(rows.schema());
        Ok(Response::new(encoder.build(stream::iter([Ok(rows)])).map_err(Status::from).boxed()))
    }

    /// Binds parameters, by giving the client a handle that has them.
    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        let mut messages = request.into_inner();
        let first = messages.message().await?.unwrap_or_default();
        let command = command(&first.flight_descriptor.clone().unwrap_or_default().cmd)?;
        let Some(mut statement) = statement(&command)? else { return refused() };
        let messages = stream::iter([Ok(FlightData { flight_descriptor: None, ..first })]).chain(messages);
        let messages = messages.take(PARAMETER_MESSAGES_MAX);
        statement.parameters =
            messages.try_filter(|message| std::future::ready(!message.data_header.is_empty())).try_collect().await?;
        if parameters::values(statement.parameters.clone()).await.map_err(status)?.is_empty() {
            statement.parameters.clear();
        }
        let bound = DoPutPreparedStatementResult { prepared_statement_handle: Some(statement.encode_to_vec().into()) };
        many([PutResult { app_metadata: bound.encode_to_vec().into() }])
    }

    async fn do_action(&self, request: Request<Action>) -> Answer<Self::DoActionStream> {
        let Action { r#type: kind, body } = request.into_inner();
        if kind != PREPARE {
            return if kind == CLOSE { many([]) } else { refused() };
        }
        let asked = Any::decode(body)
            .map_err(malformed)?
            .unpack::<ActionCreatePreparedStatementRequest>()
            .map_err(malformed)?;
        let statement = Statement { sql: asked.unwrap_or_default().query, parameters: Vec::new() };
        let (schema, parameters) = self.0.describe(statement.clone()).await?;
        let prepared = ActionCreatePreparedStatementResult {
            prepared_statement_handle: statement.encode_to_vec().into(),
            dataset_schema: encode(&schema)?.0,
            parameter_schema: encode(&parameters)?.0,
        };
        many([arrow_flight::Result::new(prepared.as_any().encode_to_vec())])
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        many([PREPARE, CLOSE].map(|kind| ActionType { r#type: kind.into(), description: String::new() }))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        refused()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Answer<PollInfo> {
        refused()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        refused()
    }
}
