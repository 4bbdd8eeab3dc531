//! A program that uses every public item of the four crates, with the types written out.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use ringscan::arrow_array::cast::AsArray;
use ringscan::arrow_array::types::Int64Type;
use ringscan::arrow_array::{ArrayRef, RecordBatch};
use ringscan::arrow_schema::{DataType, Field, Schema, SchemaRef};
use ringscan::{
    BatchHandle, Batches, Column, Engine, EngineBuilder, Error, ErrorKind, IndexReport, IoBackend, Materialized,
    MemoryGrowth, PageSize, Pending, Prefetch, Scan, ScanOptions, ScanStream, Snapshot, SortKey, Source, Stats, Table,
    Usage,
};
use ringscan_server::{Client, Cluster, Listener, Security, Server, Worker};
use ringscan_sql::datafusion::error::DataFusionError;
use ringscan_sql::datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use ringscan_sql::datafusion::prelude::{SessionConfig, SessionContext};
use ringscan_sql::{Overloaded, RingscanOptions, RingscanTable, RingscanTableFactory, Session, SessionBuilder};
use ringscan_stage::object_store::memory::InMemory;
use ringscan_stage::object_store::{ObjectStore, ObjectStoreExt};
use ringscan_stage::{Stage, StageBuilder};
use tempfile::TempDir;

use crate::SAMPLE;

const COUNT: &str = "SELECT count(play_ms + 1) FROM events";

fn engine() -> Engine {
    Engine::builder().with_memory_bytes(32 << 20).build().unwrap()
}

/// A caller may hand these futures to `tokio::spawn`.
fn sendable<F: Future + Send>(future: F) -> F {
    future
}

fn rows(batches: impl IntoIterator<Item = ringscan::Result<RecordBatch>>) -> usize {
    batches.into_iter().map(|batch| batch.unwrap().num_rows()).sum()
}

async fn number(batches: Result<SendableRecordBatchStream, DataFusionError>) -> i64 {
    let batch: ringscan_sql::arrow::array::RecordBatch = batches.unwrap().try_next().await.unwrap().unwrap();
    batch.column(0).as_primitive::<Int64Type>().value(0)
}

#[test]
fn an_engine_is_built_resized_and_reports() {
    let builder: EngineBuilder = Engine::builder()
        .with_memory_bytes(16_usize << 20)
        .with_memory_growth(MemoryGrowth::AtStart)
        .with_huge_pages(false)
        .with_io_backend(IoBackend::Pread)
        .with_direct_io(false)
        .with_strict(true)
        .with_decode_threads(1_usize)
        .with_in_flight_reads_max(8_usize)
        .with_in_flight_bytes_max(4_usize << 20)
        .with_open_files_max(8_usize);
    let engine: Engine = builder.build().unwrap();
    assert_eq!(rows(engine.scan(SAMPLE, &ScanOptions::new().with_group("acme", 2_u32)).unwrap()), 1000);
    let () = engine.resize(8_usize << 20).unwrap();

    let stats: Stats = engine.stats();
    let (usage, groups): (Usage, &BTreeMap<String, Usage>) = (stats.usage, &stats.groups);
    assert!(usage.read_bytes > 0 && groups["acme"].morsels > 0);
    assert_eq!((stats.io_backend, stats.budget_bytes), (IoBackend::Pread, 8 << 20));
    assert!([PageSize::Small, PageSize::TransparentHuge, PageSize::ReservedHuge].contains(&stats.page_size));
    let _: [&Option<String>; 2] = [&stats.io_fallback_reason, &stats.buffered_reason];
    let _: [Duration; 3] = [stats.queue_wait, usage.io_wait, usage.memory_wait];
    let _: [u64; 5] =
        [stats.reads, usage.cached_bytes, usage.shared_bytes, usage.copied_bytes, usage.decompressed_bytes];
    let _: [u64; 3] = [usage.pruned_morsels, usage.dynamically_pruned_morsels, usage.filtered_morsels];
    let _: [usize; 4] =
        [stats.in_flight_reads, stats.in_flight_reads_peak, stats.in_flight_bytes, stats.in_flight_bytes_max];
    let _: [usize; 4] = [stats.resident_bytes, stats.frame_bytes, stats.cache_bytes, stats.zone_bytes];
    let _: [usize; 3] = [stats.held_bytes, stats.reserved_bytes, stats.open_files];

    assert_eq!((IoBackend::default(), MemoryGrowth::default()), (IoBackend::Auto, MemoryGrowth::Background));
    let _ = (IoBackend::Uring, MemoryGrowth::OnDemand);
}

#[test]
fn an_error_names_its_kind_its_file_and_its_column() {
    let missing: ringscan::Result<Scan, Error> = engine().scan("no/such/file", &ScanOptions::default());
    let error = missing.unwrap_err();
    let (path, column): (Option<&Path>, Option<&str>) = (error.path(), error.column());
    assert_eq!((error.kind(), column), (ErrorKind::NotFound, None));
    assert!(path.unwrap().ends_with("no/such/file"));
    {
        use ErrorKind::*;
        let _ = [Io, Unsupported, Damaged, Limit, Changed, Schema, Unsorted, InvalidArgument, Memory, Deadline];
        let _ = [Setup, Forked, Internal];
    }
    {
        use ringscan_server::ErrorKind::*;
        let _ = [InvalidArgument, Network, Unauthenticated, Exhausted, Deadline, Changed, Failed];
    }
}

#[tokio::test]
async fn a_table_is_scanned_in_every_way() {
    let (engine, indexes) = (engine(), TempDir::new().unwrap());
    let schema = Schema::new(vec![Field::new("play_ms", DataType::Float64, true)]);
    let narrow: Snapshot = engine.table(SAMPLE).with_schema(schema.clone().into()).snapshot().await.unwrap();
    assert_eq!(**narrow.schema(), schema);

    let table: Table = engine
        .table(Source::files([SAMPLE, SAMPLE]))
        .with_column_type("play_ms", DataType::Float64)
        .with_sort_order([SortKey::ascending("time").with_nulls_first(true)])
        .with_index_dir(&indexes);
    let _: SortKey = SortKey::descending(String::from("time"));
    table.set_source(SAMPLE);
    assert_eq!(table.source(), Source::from(SAMPLE));
    let pending: Pending<Snapshot> = table.snapshot();
    let snapshot: Snapshot = pending.wait().unwrap();
    let (paths, _): (Vec<&Path>, &SchemaRef) = (snapshot.paths().collect(), snapshot.schema());
    assert_eq!((paths, snapshot.paths().len()), (vec![Path::new(SAMPLE)], 1));

    let options: ScanOptions = ScanOptions::new()
        .with_columns([Column::from("time"), Column::from(1_usize)])
        .with_rows((Bound::Included(100_u64), Bound::Excluded(350)))
        .with_ordered(true)
        .with_batch_rows_max(100_usize)
        .with_caching(true)
        .with_timeout(Duration::from_secs(600))
        .with_group(String::from("acme"), 1)
        .with_query_id(7_u64);
    let scan = || -> Scan { snapshot.scan(&options).unwrap() };
    let mut batches: Batches = scan().into_iter();
    let stream: ScanStream = scan().into_stream();
    let schemas: [SchemaRef; 3] = [scan().schema(), batches.schema(), stream.schema()];
    assert!(schemas.iter().all(|schema| schema.fields().len() == 2));
    assert_eq!(rows(&mut batches), 250);
    let usage: [Usage; 2] = [batches.usage(), stream.usage()];
    assert!(usage[0].morsels > 0 && usage[1].read_bytes == 0);
    assert_eq!(stream.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows())).await.unwrap(), 250);
    let parts: Vec<ScanStream> = scan().into_partitions(3_usize);
    assert_eq!(rows(parts.into_iter().flat_map(ScanStream::into_blocking)), 250);

    let () = snapshot.warm(&options).await.unwrap();
    let () = snapshot.evict(&options).unwrap();
    let report: IndexReport = snapshot.build_index().await.unwrap();
    assert_eq!((report.indexed_files, report.unchanged_files), (1_usize, 0_usize));
    assert!(report.written_bytes > 0_u64);
    assert_eq!(snapshot.num_rows(), Some(1000_u64));
}

#[test]
fn columns_are_prefetched_and_materialized() {
    let engine = engine();
    let snapshot = engine.table(SAMPLE).snapshot().wait().unwrap();
    let handles: Vec<BatchHandle> = snapshot.batches().wait().unwrap();
    let batch = &handles[0];
    let facts: (u64, &Path, usize, &SchemaRef) = (batch.num_rows(), batch.path(), batch.index(), batch.schema());
    assert_eq!(facts, (1000, Path::new(SAMPLE), 0, snapshot.schema()));
    let hint: Prefetch = engine.prefetch(batch, ["session_id", "time"]).unwrap();
    let _: bool = hint.is_finished();
    let pieces: Materialized = engine.materialize(batch, "session_id").unwrap();
    let whole: ArrayRef = engine.materialize(batch, 0).unwrap().into_contiguous().unwrap();
    assert_eq!((pieces.map(|piece| piece.unwrap().len()).sum::<usize>(), whole.len()), (1000, 1000));
}

#[test]
fn what_was_serialised_is_read() {
    let options = r#"{"columns":[{"root":{"Name":"device"},"fields":["os"]},{"root":{"Position":2},"fields":[]}],
        "row_start":5,"row_end":9,"ordered":false,"batch_rows_max":7,"caching":false,"timeout":{"secs":3,"nanos":0},
        "group":"acme","group_weight":2,"query":4,"shard":[0,1]}"#;
    let expected = ScanOptions::new()
        .with_columns([Column::from("device").field("os"), 2.into()])
        .with_rows(5..9)
        .with_ordered(false)
        .with_batch_rows_max(7)
        .with_caching(false)
        .with_timeout(Duration::from_secs(3))
        .with_group("acme", 2)
        .with_query_id(4);
    assert_eq!(serde_json::from_str::<ScanOptions>(options).unwrap(), expected);
    let defaults = r#"{"columns":null,"row_start":0,"row_end":null,"ordered":true,"batch_rows_max":32768,
        "caching":true,"timeout":null,"group":"","group_weight":1,"query":null,"shard":[0,1]}"#;
    assert_eq!(serde_json::from_str::<ScanOptions>(defaults).unwrap(), ScanOptions::default());
    let sources: [Source; 2] = serde_json::from_str(r#"[{"Path":"a"},{"Files":["a","b"]}]"#).unwrap();
    assert_eq!(sources, [Source::from("a"), Source::files(["a", "b"])]);
}

#[tokio::test]
async fn a_context_of_the_callers_own_reads_tables() {
    let engine: ringscan_sql::ringscan::Engine = engine();
    let mut options = RingscanOptions::default();
    (options.group, options.group_weight, options.timeout_ms) = (String::from("acme"), 2_u32, 600_000_u64);
    (options.caching, options.zone_maps, options.filter_first) = (false, false, false);
    let config = SessionConfig::new().with_option_extension(options);
    let state: SessionStateBuilder =
        ringscan_sql::with_planning_rules(SessionStateBuilder::new_with_default_features());
    let context = SessionContext::new_with_state(state.with_config(config).build());

    let table: Arc<RingscanTable> = sendable(RingscanTable::open(engine.table(SAMPLE))).await.unwrap();
    context.register_table("events", table).unwrap();
    assert_eq!(number(context.sql(COUNT).await.unwrap().execute_stream().await).await, 1000);
    assert!(engine.stats().groups.contains_key("acme"));

    let () = RingscanTableFactory::new(&engine).register(&context);
    let create = format!("CREATE EXTERNAL TABLE e STORED AS ARROW LOCATION '{SAMPLE}' OPTIONS (index_dir 'none')");
    context.sql(&create).await.unwrap();
    assert_eq!(context.table("e").await.unwrap().count().await.unwrap(), 1000);

    let error: DataFusionError = RingscanTable::open(engine.table("no/such/file")).await.unwrap_err();
    let cause: Option<&Error> = ringscan_sql::engine_error(&error);
    assert_eq!(cause.map(Error::kind), Some(ErrorKind::NotFound));
}

#[tokio::test]
async fn a_session_runs_and_limits_queries() {
    let (engine, its_engine) = (engine(), engine());
    let builder: SessionBuilder = Session::builder(&engine)
        .with_config(|config: SessionConfig| config.with_target_partitions(2))
        .with_query_memory_bytes(64_usize << 20)
        .with_concurrent_queries_max(1_usize)
        .with_waiting_queries_max(0_usize)
        .with_short_query_bytes_max(1_u64 << 20)
        .with_path_tables(move |path: &str| Some(its_engine.table(path)));
    let session: Session = builder.build().unwrap();
    let () = session.register("events", engine.table(SAMPLE));
    let _: &SessionContext = session.context();
    let (tenant, by_path): (Session, _) = (session.restricted().in_group("acme", 1_u32), format!("FROM '{SAMPLE}'"));
    assert_eq!(number(sendable(tenant.sql(COUNT)).await).await, 1000);
    assert!(tenant.sql(&by_path).await.is_err());

    let _running = session.sql(&by_path).await.unwrap();
    let Err(DataFusionError::External(cause)) = session.sql(COUNT).await else { panic!("the query was let in") };
    assert!(cause.is::<Overloaded>());
}

#[tokio::test]
async fn every_setting_has_its_default_and_is_set() {
    let session = Session::builder(&engine()).build().unwrap();
    let value = |name: &str| {
        let entries = session.context().copied_config().options().entries();
        entries.into_iter().find(|entry| entry.key.trim_start_matches("ringscan.") == name).unwrap().value.unwrap()
    };
    for (name, default, other) in [
        ("group", "", "acme"),
        ("group_weight", "1", "3"),
        ("caching", "true", "false"),
        ("timeout_ms", "0", "250"),
        ("zone_maps", "true", "false"),
        ("filter_first", "true", "false"),
    ] {
        assert_eq!(value(name), default, "{name}");
        drop(session.sql(&format!("SET ringscan.{name} = '{other}'")).await.unwrap());
        assert_eq!(value(name), other, "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_reaches_a_server_and_its_worker() {
    let (engine, indexes): (ringscan_server::ringscan::Engine, _) = (engine(), TempDir::new().unwrap());
    let (address, security): (SocketAddr, Security) = (([127, 0, 0, 1], 0).into(), Security::new().with_token("word"));
    let worker: Worker = Worker::new(&engine)
        .with_root(Path::new(SAMPLE).parent().unwrap())
        .with_index_dir(&indexes)
        .with_query_memory_bytes(64_usize << 20);
    let worker: Listener = sendable(worker.bind(address, &security)).await.unwrap();
    let cluster: Cluster = Cluster::new([worker.url()], &security).unwrap();
    tokio::spawn(worker.serve(std::future::pending()));

    let session: ringscan_server::ringscan_sql::Session = cluster.attach(Session::builder(&engine)).build().unwrap();
    session.register("events", engine.table(SAMPLE));
    let server: Server =
        Server::new(&session).with_statement_bytes_max(1000_usize).with_query_timeout(Duration::from_secs(600));
    let listener: Listener = sendable(server.bind(address, &security)).await.unwrap();
    let listener: Listener = listener.with_metrics(String::new).with_grace(Duration::ZERO);
    let (url, (stop, stopped)): (String, _) = (listener.url(), tokio::sync::oneshot::channel::<()>());
    let served = tokio::spawn(listener.serve(async { _ = stopped.await }));

    let client: Client = sendable(Client::connect(&url, &security)).await.unwrap();
    assert_eq!(number(sendable(client.sql(COUNT)).await).await, 1000);
    let refused: ringscan_server::datafusion::error::DataFusionError = client.sql("SELEKT").await.err().unwrap();
    let DataFusionError::External(cause) = refused else { panic!("{refused}") };
    let kind = cause.downcast_ref().map(ringscan_server::Error::kind);
    assert_eq!(kind, Some(ringscan_server::ErrorKind::InvalidArgument));
    drop(stop);
    let ended: ringscan_server::Result<(), ringscan_server::Error> = served.await.unwrap();
    ended.unwrap();

    let broken = Security::default().with_tls_identity("no chain", b"no key").with_tls_authority(Vec::new());
    let bound: ringscan_server::Result<Listener> = Server::new(&session).bind(address, &broken).await;
    assert_eq!(bound.unwrap_err().kind(), ringscan_server::ErrorKind::InvalidArgument);
    let _: Option<ringscan_server::arrow::array::RecordBatch> = None::<RecordBatch>;
}

#[tokio::test]
async fn objects_are_staged() {
    let (folder, bytes) = (TempDir::new().unwrap(), std::fs::read(SAMPLE).unwrap());
    let store: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
    store.put(&"a.arrow".into(), bytes.clone().into()).await.unwrap();
    let builder: StageBuilder = Stage::builder(&folder).with_limit_bytes(1_u64 << 30).with_store("s3://logs", store);
    let stage: Stage = builder.build();
    let engine = Engine::builder().with_stage(stage.clone()).build().unwrap();
    assert_eq!(rows(engine.scan("s3://logs/a.arrow", &ScanOptions::new()).unwrap()), 1000);
    let limit: std::io::Result<u64> = stage.limit_bytes();
    assert_eq!((stage.downloaded_bytes(), limit.unwrap()), (bytes.len() as u64, 1 << 30));
    let default: PathBuf = Stage::default_folder();
    assert!(default.ends_with("ringscan"));
}
