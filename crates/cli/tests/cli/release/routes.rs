//! What the ports of `ringscan serve` and `ringscan worker` answer, and to which token.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow_flight::sql::client::FlightSqlServiceClient;
use arrow_flight::sql::{CommandGetDbSchemas, CommandGetTables, CommandStatementQuery, ProstMessageExt, SqlInfo};
use arrow_flight::{FlightClient, FlightDescriptor, FlightInfo};
use futures::TryStreamExt;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::SAMPLE;

const TOKEN: &str = "open-sesame";

/// A server or a worker on loopback, whose token comes from `RINGSCAN_TOKEN`.
struct Service {
    process: Child,
    address: String,
    _log: BufReader<ChildStderr>,
}

impl Service {
    fn start(arguments: &[&str]) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringscan"));
        command.args(arguments).args(["--listen", "127.0.0.1:0"]).env("RINGSCAN_TOKEN", TOKEN);
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(process.stderr.take().unwrap());
        let address =
            log.by_ref().lines().find_map(|line| Some(line.ok()?.strip_prefix("listening on grpc://")?.into()));
        Self { process, address: address.unwrap(), _log: log }
    }

    fn server() -> Self {
        Self::start(&["serve", "--table", &format!("events={SAMPLE}")])
    }

    fn get(&self, path: &str, token: &str) -> String {
        let (mut socket, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        write!(socket, "GET {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\nConnection: close\r\n\r\n")
            .unwrap();
        socket.read_to_string(&mut answer).unwrap();
        answer
    }

    async fn channel(&self) -> Channel {
        Channel::from_shared(format!("http://{}", self.address)).unwrap().connect().await.unwrap()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[tokio::test]
async fn health_checks_need_no_token_and_metrics_do() {
    for service in [Service::server(), Service::start(&["worker", "--root", env!("CARGO_MANIFEST_DIR")])] {
        let health = service.get("/healthz", "wrong");
        assert!(health.starts_with("HTTP/1.1 200") && health.ends_with("\r\n\r\nok\n"), "{health}");
        let answer = HealthClient::new(service.channel().await).check(HealthCheckRequest::default()).await.unwrap();
        assert_eq!(answer.get_ref().status(), ServingStatus::Serving);

        assert!(service.get("/metrics", "wrong").starts_with("HTTP/1.1 401"));
        let page = service.get("/metrics", TOKEN);
        assert!(page.starts_with("HTTP/1.1 200") && page.contains("\nringscan_budget_bytes "), "{page}");
    }
}

async fn rows(client: &mut FlightSqlServiceClient<Channel>, info: FlightInfo) -> usize {
    let batches = client.do_get(info.endpoint[0].ticket.clone().unwrap()).await.unwrap();
    batches.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows())).await.unwrap()
}

#[tokio::test]
async fn every_call_of_flight_sql_is_answered() {
    let server = Service::server();
    let mut client = FlightSqlServiceClient::new(server.channel().await);
    client.set_token(TOKEN.into());

    let mut prepared = client.prepare("SELECT * FROM range(9) WHERE value < ?".into(), None).await.unwrap();
    let bound: ArrayRef = Arc::new(Int64Array::from(vec![4]));
    prepared.set_parameters(RecordBatch::try_from_iter([("$1", bound)]).unwrap()).unwrap();
    let tables = CommandGetTables { include_schema: true, ..Default::default() };
    let answers = [
        (client.execute("SELECT time FROM events".into(), None).await, 1000),
        (prepared.execute().await, 4),
        (client.get_catalogs().await, 1),
        (client.get_db_schemas(CommandGetDbSchemas::default()).await, 1),
        (client.get_tables(tables).await, 1),
        (client.get_table_types().await, 1),
        (client.get_sql_info(vec![SqlInfo::FlightSqlServerName]).await, 1),
    ];
    for (at, (info, expected)) in answers.into_iter().enumerate() {
        assert_eq!(rows(&mut client, info.unwrap()).await, expected, "call {at}");
    }
    prepared.close().await.unwrap();

    let mut client = FlightClient::new(server.channel().await);
    client.add_header("authorization", &format!("Bearer {TOKEN}")).unwrap();
    client.handshake("").await.unwrap();
    let query = CommandStatementQuery { query: "SELECT 1 AS n".into(), transaction_id: None };
    let command = FlightDescriptor::new_cmd(prost::Message::encode_to_vec(&query.as_any()));
    assert_eq!(client.get_schema(command).await.unwrap().field(0).name(), "n");
    let actions: Vec<_> = client.list_actions().await.unwrap().map_ok(|it| it.r#type).try_collect().await.unwrap();
    assert!(["CreatePreparedStatement", "ClosePreparedStatement"].iter().all(|it| actions.contains(&it.to_string())));

    let page = server.get("/metrics", TOKEN);
    let metrics = "read_bytes_total cached_bytes_total shared_bytes_total copied_bytes_total decompressed_bytes_total \
        morsels_total skipped_morsels_total scans_total failed_snapshots_total io_wait_seconds_count \
        memory_wait_seconds_count budget_bytes resident_bytes cache_bytes held_bytes zone_bytes running_scans \
        in_flight_reads in_flight_budget_bytes open_files uses_io_uring uses_direct_io uses_huge_pages \
        server_queries_total server_active_queries";
    for name in metrics.split_whitespace() {
        assert!(page.contains(&format!("\nringscan_{name}")), "{name} is not in {page}");
    }
}

#[test]
fn a_client_takes_its_token_from_the_environment() {
    let server = Service::server();
    let ask = |token: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ringscan"));
        command.args(["sql", "SELECT 7 AS n", "--format", "csv", "--connect", &server.address]);
        let output = command.env("RINGSCAN_TOKEN", token).output().unwrap();
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    };
    assert_eq!([ask(TOKEN), ask("wrong")], [(Some(0), "n\n7\n".into()), (Some(1), String::new())]);
}
