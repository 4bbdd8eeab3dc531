//! The calls of the protocol. Every ticket is a command.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult,
    Any, Command, CommandPreparedStatementQuery, DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo, HandshakeRequest,
    HandshakeResponse, IpcMessage, PollInfo, PutResult, SchemaAsIpc, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::actions::{self, CLOSE_SESSION, GET_OPTIONS, SET_OPTIONS};
use super::callers::Caller;
use super::queries::{Queries, Statement};
use super::status::status;
use super::types::Types;
use super::{catalog, parameters};

const PREPARE: &str = "CreatePreparedStatement";
const CLOSE: &str = "ClosePreparedStatement";
const PLAIN_TYPES: &str = "ringscan-plain-types";
/// A batch of parameters comes after its schema, and perhaps some dictionaries.
const PARAMETER_MESSAGES_MAX: usize = 64;
/// A call about the catalog or a session is no query, so it has no checkpoints, and its memory is not counted.
const SMALL_CALL_BYTES_MAX: usize = 4 << 10;
/// The type of every catalog call has this in its name.
const CATALOG_CALL: &str = ".CommandGet";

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

fn check_is_small(call: &[u8]) -> Result<(), Status> {
    if call.len() > SMALL_CALL_BYTES_MAX {
        let message = format!("the call has {} bytes, and may have {SMALL_CALL_BYTES_MAX}", call.len());
        return Err(Status::invalid_argument(message));
    }
    Ok(())
}

fn command(bytes: &[u8]) -> Result<Command, Status> {
    let message = Any::decode(bytes).map_err(malformed)?;
    if message.type_url.contains(CATALOG_CALL) {
        check_is_small(&message.value)?;
    }
    Command::try_from(message).map_err(malformed)
}

fn unpack<T: ProstMessageExt>(body: &[u8]) -> Result<T, Status> {
    Ok(Any::decode(body).map_err(malformed)?.unpack().map_err(malformed)?.unwrap_or_default())
}

/// Who is calling, and the types that they get. The listener has put the caller in the request.
fn caller_of<T>(request: &Request<T>) -> Result<(Arc<Caller>, Types), Status> {
    let caller: &Arc<Caller> =
        request.extensions().get().ok_or_else(|| Status::unauthenticated("the caller is not known"))?;
    let asked = request.metadata().get(PLAIN_TYPES).map(|value| value.as_bytes().eq_ignore_ascii_case(b"true"));
    Ok((Arc::clone(caller), if asked.unwrap_or(caller.has_plain_types) { Types::Plain } else { Types::Own }))
}

/// `None` for any command that is no query.
fn statement(caller: &Caller, command: &Command) -> Result<Option<Statement>, Status> {
    Ok(match command {
        Command::CommandStatementQuery(query) => Some(Statement::new(query.query.clone())),
        Command::CommandPreparedStatementQuery(query) => {
            let mut statement = Statement::decode(&*query.prepared_statement_handle).map_err(malformed)?;
            if statement.parameters.is_empty() {
                statement.parameters = caller.lasting.bindings.lock().get(statement.key);
            }
            Some(statement)
        }
        _ => None,
    })
}

/// The statement of a command that wants only a count of changed rows.
fn update(command: &Command) -> Result<Option<Statement>, Status> {
    Ok(match command {
        Command::CommandStatementUpdate(update) => Some(Statement::new(update.query.clone())),
        Command::CommandPreparedStatementUpdate(update) => {
            Some(Statement::decode(&*update.prepared_statement_handle).map_err(malformed)?)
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
    async fn catalog(
        &self,
        caller: Arc<Caller>,
        command: Command,
        types: Option<Types>,
    ) -> Result<RecordBatch, Status> {
        let answer = async move {
            let (limit, answer) = (caller.query_timeout, catalog::answer(&caller.session, command, types));
            let late =
                |_| Status::deadline_exceeded(format!("listing the tables took longer than the limit of {limit:?}"));
            tokio::time::timeout(limit, answer).await.map_err(late)?
        };
        self.0.spawn(answer).await
    }

    async fn flight_info(&self, request: Request<FlightDescriptor>) -> Result<FlightInfo, Status> {
        let ((caller, types), descriptor) = (caller_of(&request)?, request.into_inner());
        let command = command(&descriptor.cmd)?;
        let (schema, ticket) = match statement(&caller, &command)? {
            Some(statement) => {
                let (schema, statement) = self.0.issue(&caller, statement).await?;
                let ticket =
                    CommandPreparedStatementQuery { prepared_statement_handle: statement.encode_to_vec().into() };
                (types.as_sent(schema), ticket.as_any().encode_to_vec().into())
            }
            None => (self.catalog(caller, command, None).await?.schema(), descriptor.cmd.clone()),
        };
        let info = FlightInfo { schema: encode(&schema)?.0, ..FlightInfo::new() };
        Ok(info.with_endpoint(FlightEndpoint::new().with_ticket(Ticket { ticket })).with_descriptor(descriptor))
    }

    async fn prepare(&self, caller: &Arc<Caller>, sql: String, types: Types) -> Result<Vec<u8>, Status> {
        let statement = Statement { key: rand::random(), ..Statement::new(sql) };
        let (schema, parameters) = self.0.describe(caller, statement.clone()).await?;
        let prepared = ActionCreatePreparedStatementResult {
            prepared_statement_handle: statement.encode_to_vec().into(),
            dataset_schema: encode(&types.as_sent(schema))?.0,
            parameter_schema: encode(&parameters)?.0,
        };
        Ok(prepared.as_any().encode_to_vec())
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

    /// The token has been checked already, as for every call. A client that sent it as a password wants it back as a bearer's.
    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Answer<Self::HandshakeStream> {
        let mut answer = many([HandshakeResponse::default()])?;
        answer.metadata_mut().insert("authorization", caller_of(&request)?.0.bearer().parse().map_err(malformed)?);
        Ok(answer)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<FlightInfo> {
        self.flight_info(request).await.map(Response::new)
    }

    /// A query has one endpoint, which is known at once, so there is never anything more to poll for.
    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Answer<PollInfo> {
        Ok(Response::new(PollInfo {
            progress: Some(1.0),
            ..PollInfo::new().with_info(self.flight_info(request).await?)
        }))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Answer<SchemaResult> {
        let ((caller, types), command) = (caller_of(&request)?, command(&request.get_ref().cmd)?);
        let schema = match statement(&caller, &command)? {
            Some(statement) => types.as_sent(self.0.describe(&caller, statement).await?.0),
            None => self.catalog(caller, command, None).await?.schema(),
        };
        Ok(Response::new(SchemaResult { schema: encode(&schema)?.0 }))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Answer<Self::DoGetStream> {
        let ((caller, types), command) = (caller_of(&request)?, command(&request.get_ref().ticket)?);
        if let Some(statement) = statement(&caller, &command)? {
            return Ok(Response::new(self.0.run(&caller, statement, types)));
        }
        let rows = self.catalog(caller, command, Some(types)).await?;
        let encoder = FlightDataEncoderBuilder::new().with_schema(rows.schema());
        Ok(Response::new(encoder.build(stream::iter([Ok(rows)])).map_err(Status::from).boxed()))
    }

    /// Binds parameters, and gives the client a handle that has them. The only update that it takes is `KILL`.
    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Answer<Self::DoPutStream> {
        let ((caller, _), mut messages) = (caller_of(&request)?, request.into_inner());
        let first = messages.message().await?.unwrap_or_default();
        let command = command(&first.flight_descriptor.clone().unwrap_or_default().cmd)?;
        if let Some(kill) = update(&command)?.filter(|statement| statement.query_to_kill(&caller).is_some()) {
            self.0.run(&caller, kill, Types::Own).try_collect::<Vec<_>>().await?;
            return many([PutResult { app_metadata: DoPutUpdateResult { record_count: 1 }.encode_to_vec().into() }]);
        }
        let Some(mut statement) = statement(&caller, &command)? else { return refused() };
        let messages = stream::iter([Ok(FlightData { flight_descriptor: None, ..first })]).chain(messages);
        let messages = messages.take(PARAMETER_MESSAGES_MAX);
        statement.parameters =
            messages.try_filter(|message| std::future::ready(!message.data_header.is_empty())).try_collect().await?;
        if parameters::values(statement.parameters.clone()).await.map_err(status)?.is_empty() {
            statement.parameters.clear();
        }
        if statement.key != 0 {
            caller.lasting.bindings.lock().set(statement.key, &statement.parameters);
        }
        let bound = DoPutPreparedStatementResult { prepared_statement_handle: Some(statement.encode_to_vec().into()) };
        many([PutResult { app_metadata: bound.encode_to_vec().into() }])
    }

    async fn do_action(&self, request: Request<Action>) -> Answer<Self::DoActionStream> {
        let ((caller, types), Action { r#type: kind, body }) = (caller_of(&request)?, request.into_inner());
        let result = match &*kind {
            PREPARE => {
                self.prepare(&caller, unpack::<ActionCreatePreparedStatementRequest>(&body)?.query, types).await?
            }
            CLOSE => {
                let handle =
                    unpack::<ActionClosePreparedStatementRequest>(&body).unwrap_or_default().prepared_statement_handle;
                caller.lasting.bindings.lock().remove(Statement::decode(handle).unwrap_or_default().key);
                return many([]);
            }
            SET_OPTIONS => {
                check_is_small(&body)?;
                actions::set_options(&caller.session, &body).map_err(malformed)?
            }
            GET_OPTIONS => actions::get_options(&caller.session),
            CLOSE_SESSION => actions::close_session(),
            _ => return refused(),
        };
        many([arrow_flight::Result::new(result)])
    }

    async fn list_actions(&self, _: Request<Empty>) -> Answer<Self::ListActionsStream> {
        let kinds = [PREPARE, CLOSE, SET_OPTIONS, GET_OPTIONS, CLOSE_SESSION];
        many(kinds.map(|kind| ActionType { r#type: kind.into(), description: String::new() }))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Answer<Self::ListFlightsStream> {
        refused()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Answer<Self::DoExchangeStream> {
        refused()
    }
}
