//! The table provider and the session.

use std::fs;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray, StructArray};
use arrow::datatypes::Int64Type;
use datafusion::physical_plan::{ExecutionPlanProperties, collect, common};
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::{FutureExt, StreamExt, TryStreamExt};
use ringscan::ErrorKind;
use ringscan_sql::{RingscanTableFactory, Session};

use crate::support::*;

#[tokio::test]
async fn only_what_a_query_needs_is_read() {
    let fixture = Fixture::new(16);
    fixture.write_rows(100_000);
    let session = fixture.session();
    assert_eq!(ask(&session, "SELECT count(*) FROM t").await.unwrap(), "100000");
    assert_eq!(ask(&session, "SELECT down FROM t LIMIT 2 OFFSET 1").await.unwrap(), "99998|99997");
    assert!(fixture.read_bytes() < 100_000);
    assert_eq!(ask(&session, "SELECT sum(id) FROM t WHERE id < 5").await.unwrap(), "10");
    assert!(fixture.read_bytes() < 1_000_000);
}

#[tokio::test]
async fn one_batch_spreads_over_all_partitions_and_a_plan_runs_twice() {
    let fixture = Fixture::new(16);
    fixture.write("ids.arrow", [("id", ints(0..400_000))]);
    for stealing in [true, false] {
        let config = SessionConfig::new()
            .with_target_partitions(4)
            .set_bool("datafusion.execution.enable_file_stream_work_stealing", stealing);
        let context = fixture.own_context(config).await;
        let plan = context.sql("SELECT id FROM t").await.unwrap().create_physical_plan().await.unwrap();
        let mut partitions = Vec::from_iter(
            (0..plan.output_partitioning().partition_count()).map(|at| plan.execute(at, context.task_ctx()).unwrap()),
        );
        assert_eq!((plan.name(), partitions.len()), ("DataSourceExec", 4));
        for partition in &mut partitions {
            assert!(partition.next().await.unwrap().unwrap().num_rows() > 0);
        }
        let rows = |batches: Vec<RecordBatch>| batches.iter().map(RecordBatch::num_rows).sum::<usize>();
        assert_eq!(rows(collect(plan.clone(), context.task_ctx()).await.unwrap()), 400_000);
        let alone = rows(common::collect(plan.execute(2, context.task_ctx()).unwrap()).await.unwrap());
        assert_eq!(alone, if stealing { 400_000 } else { 100_000 });
    }
}

#[tokio::test]
async fn each_query_sees_the_files_of_its_moment() {
    let fixture = Fixture::new(16);
    let first = fixture.write("1.arrow", [("n", ints([1]))]);
    let (context, session) = (fixture.own_context(SessionConfig::new()).await, fixture.session());
    ask(&session, "CREATE VIEW v AS SELECT n FROM t").await.unwrap();
    let planned = session
        .prepare(Session::parse("SELECT a.n + b.n FROM t a, t b").unwrap().remove(0))
        .await
        .unwrap()
        .query()
        .await
        .unwrap();

    fs::rename(fixture.write("next", [("n", ints([2])), ("new", ints([7]))]), &first).unwrap();
    assert_eq!(ask_context(&context, "SELECT * FROM t").await.unwrap(), "2");
    assert_eq!(ask(&session, "SELECT * FROM t UNION ALL SELECT n, 0 FROM v ORDER BY 2").await.unwrap(), "2 0|2 7");
    assert_eq!(text(&planned.run().await.unwrap().try_collect::<Vec<_>>().await.unwrap()), "2");

    fixture.write("1.arrow", [("n", Arc::new(StringArray::from(vec!["3"])))]);
    let error = ask_context(&context, "SELECT * FROM t").await.unwrap_err();
    let cause = std::error::Error::source(error.find_root()).and_then(|cause| cause.downcast_ref::<ringscan::Error>());
    assert_eq!(cause.map(ringscan::Error::kind), Some(ErrorKind::Schema));
    fs::remove_file(first).unwrap();
    assert_eq!(ask_context(&context, "SELECT count(*) FROM t").await.unwrap(), "0");
}

#[tokio::test]
async fn names_need_no_quotes_when_nothing_else_matches() {
    let fixture = Fixture::new(16);
    let device = StructArray::try_from(vec![("osName", ints([5]))]).unwrap();
    fixture.write(
        "a.arrow",
        [
            ("userId", ints([1])),
            ("value", ints([2])),
            ("Value", ints([3])),
            ("value", ints([4])),
            ("Device", Arc::new(device)),
        ],
    );
    let session = fixture.session();
    session.register("Events", fixture.engine.table(fixture.folder.path()));
    let cases = [
        ("SELECT userId, USERID + 1, userid + 2 FROM Events", "1 2 3"),
        ("SELECT Value, \"Value\" + 0, value_1 FROM t", "2 3 4"),
        ("SELECT Device.osName, userId.userId FROM t AS userId", "5 1"),
        ("SELECT sum(userId) + 8 AS userId FROM t ORDER BY userId", "9"),
        ("SELECT count(*) FROM t JOIN events USING (userId)", "1"),
        ("WITH c AS (SELECT userId FROM t) SELECT c.userId FROM c", "1"),
    ];
    for (sql, expected) in cases {
        assert_eq!(ask(&session, sql).await.unwrap(), expected, "{sql}");
    }
    assert!(ask(&session, "SELECT \"userid\" FROM t").await.is_err());
    assert!(
        ask(&session, &format!("SELECT * FROM '{}'", fixture.folder.path().display())).await.is_err(),
        "paths are off by default"
    );
}

#[tokio::test]
async fn a_field_is_read_alone_and_is_null_where_its_struct_is() {
    let fixture = Fixture::new(16);
    let (fields, children, _) =
        StructArray::try_from(vec![("a", ints(0..100_000)), ("b", ints(0..100_000))]).unwrap().into_parts();
    fixture.write(
        "s.arrow",
        [("s", Arc::new(StructArray::new(fields, children, Some((0..100_000).map(|row| row % 2 == 0).collect()))))],
    );
    let session = fixture.session();
    assert_eq!(
        ask(&session, "SELECT count(s.a), max(s['a'] + 1) FROM t WHERE s.a > 5 OR s.a IS NULL").await.unwrap(),
        "49997 99999"
    );
    assert!(fixture.read_bytes() < 1_000_000);
    ask(&session, "SET datafusion.optimizer.enable_leaf_expression_pushdown = false").await.unwrap();
    assert_eq!(ask(&session, "SELECT count(s.b), count(s) FROM t").await.unwrap(), "50000 50000");
}

#[tokio::test(flavor = "multi_thread")]
async fn operators_that_hold_batches_finish_over_ten_times_the_pool() {
    let fixture = Fixture::new(4);
    fixture.write_rows(170_000);
    let session = fixture.session();
    let join = "SELECT count(*), min(length(a.pad) + length(b.pad)) FROM t a JOIN t b ON a.id = b.down";
    let window = "SELECT max(n), min(length(p)) FROM (SELECT row_number() OVER (ORDER BY down) AS n, lag(pad) OVER (ORDER BY down) AS p FROM t)";
    let cases = [
        (join, "170000 472"),
        ("SET datafusion.optimizer.repartition_joins = false", ""),
        (join, "170000 472"),
        (window, "170000 236"),
    ];
    for (sql, expected) in cases {
        assert_eq!(ask(&session, sql).await.unwrap(), expected);
    }
    check_sorted(&session).await;
    assert!(fixture.engine.stats().resident_bytes <= 6 * MIB);
}

async fn check_sorted(session: &Session) {
    let sorted: Vec<_> =
        session.sql("SELECT down, pad FROM t ORDER BY down").await.unwrap().try_collect().await.unwrap();
    let downs = sorted
        .iter()
        .flat_map(|batch| arrow::array::AsArray::as_primitive::<Int64Type>(batch.column(0)).values().iter().copied());
    assert!(downs.eq(0..170_000));
}

#[tokio::test(flavor = "multi_thread")]
async fn past_the_query_memory_sorts_and_aggregates_spill_and_a_join_names_the_flag() {
    let fixture = Fixture::new(16);
    fixture.write_rows(170_000);
    let session = fixture.session_with(|builder| builder.with_query_memory_bytes(24 * MIB));
    check_sorted(&session).await;
    assert_eq!(
        ask(&session, "SELECT count(*) FROM (SELECT pad, sum(id) FROM t GROUP BY pad)").await.unwrap(),
        "170000"
    );
    let error = ask(&session, "SELECT max(a.pad || b.pad) FROM t a JOIN t b ON a.id = b.down").await.unwrap_err();
    assert!(error.to_string().contains("--query-memory"), "{error}");
}

#[tokio::test]
async fn long_queries_wait_in_line_and_short_ones_pass_them() {
    let fixture = Fixture::new(16);
    fixture.write_rows(20_000);
    let session =
        fixture.session_with(|builder| builder.with_concurrent_queries_max(1).with_short_query_bytes_max(MIB as u64));
    let running = session.sql("SELECT pad FROM t").await.unwrap();
    let mut waiting = Box::pin(
        session
            .prepare(Session::parse("SELECT pad FROM t").unwrap().remove(0))
            .await
            .unwrap()
            .query()
            .await
            .unwrap()
            .run(),
    );
    assert!((&mut waiting).now_or_never().is_none());
    assert_eq!(ask(&session, "SELECT max(id) FROM t").await.unwrap(), "19999");
    drop(running);
    assert!(waiting.now_or_never().is_some());
}

#[tokio::test]
async fn a_group_is_set_in_the_api_or_in_the_config() {
    let fixture = Fixture::new(16);
    fixture.write_rows(1000);
    let session = fixture.session();
    ask(&session.in_group("by api", 2), "SELECT max(id) FROM t").await.unwrap();
    ask(&session, "SET ringscan.group = 'by config'").await.unwrap();
    ask(&session, "SELECT max(down) FROM t").await.unwrap();
    let groups = fixture.engine.stats().groups;
    assert!(groups["by api"].read_bytes >= 8000 && groups["by config"].read_bytes >= 8000);
}

#[tokio::test]
async fn an_external_table_is_served_by_the_engine() {
    let (fixture, context) = (Fixture::new(32), SessionContext::new());
    fixture.write("day=1/a.arrow", [("id", ints(0..3))]);
    fixture.write("day=2/a.arrow", [("id", ints(3..5))]);
    RingscanTableFactory::new(&fixture.engine).register(&context);
    let folder = fixture.folder.path().display();
    for (create, expected) in [
        (format!("e STORED AS ARROW LOCATION '{folder}'"), "10 Int64"),
        (format!("e STORED AS ARROW PARTITIONED BY (day TEXT) LOCATION 'file://{folder}/'"), "10 Utf8View"),
        (format!("e (id INT, day SMALLINT) STORED AS ARROW WITH ORDER (id) LOCATION '{folder}'"), "10 Int16"),
    ] {
        context.sql(&format!("CREATE OR REPLACE EXTERNAL TABLE {create}")).await.unwrap();
        assert_eq!(ask_context(&context, "SELECT sum(id), max(arrow_typeof(day)) FROM e").await.unwrap(), expected);
        assert!(ask_context(&context, "EXPLAIN SELECT id FROM e").await.unwrap().contains("ringscan"));
    }
    assert!(!ask_context(&context, "EXPLAIN SELECT id FROM e ORDER BY id").await.unwrap().contains("SortExec"));
}

#[tokio::test]
async fn a_registered_table_replaces_any_other_and_a_config_of_ones_own_keeps_groups() {
    let fixture = Fixture::new(32);
    fixture.write_rows(3);
    let session = fixture.session_with(|builder| builder.with_config(|_| SessionConfig::new()));
    ask(&session, "CREATE TABLE u AS SELECT 7 AS id").await.unwrap();
    ask(&session, "EXPLAIN DELETE FROM u").await.unwrap_err();
    assert_eq!(ask(&session, "SELECT sum(id) FROM u").await.unwrap(), "7");
    session.register("u", fixture.engine.table(fixture.folder.path()));
    assert_eq!(ask(&session.in_group("acme", 1), "SELECT sum(id) FROM u").await.unwrap(), "3");
    assert!(fixture.engine.stats().groups.contains_key("acme"));
}
