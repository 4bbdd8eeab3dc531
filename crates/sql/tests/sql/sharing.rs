//! What a service that embeds a session gets: parameters, deadlines, usage and cancellation, with and without isolation.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::error::Result;
use datafusion::scalar::ScalarValue;
use futures::{StreamExt, TryStreamExt};
use ringscan::Engine;
use ringscan_sql::{QueryOptions, QueryState, Session, Stopped, Tenant};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
const ENDLESS_JOIN: &str = "SELECT count(*) FROM range(1000000) a, range(1000000) b WHERE a.value + b.value = -7";

fn sessions() -> [Session; 2] {
    let engine = Engine::builder().with_memory_bytes(16 << 20).build().unwrap();
    let session = Session::builder(&engine).with_concurrent_queries_max(1).build().unwrap();
    session.register("events", engine.table(SAMPLE));
    [session.isolated(), session]
}

async fn number(session: &Session, sql: &str, options: &QueryOptions) -> Result<i64> {
    let batches: Vec<_> = session.sql_with(sql, options).await?.try_collect().await?;
    Ok(batches[0].column(0).as_primitive::<Int64Type>().value(0))
}

#[tokio::test]
async fn parameters_are_bound_by_position_or_by_name() {
    for session in sessions() {
        let listed = QueryOptions::new().with_parameters(vec![ScalarValue::from(3_i64), ScalarValue::from("exit")]);
        let named = QueryOptions::new().with_parameters(vec![("id", ScalarValue::from(3_i64))]);
        let count = "SELECT count(*) FROM events WHERE session_id =";
        assert_eq!(number(&session, &format!("{count} ? AND event <> ? AND '?' <> ''"), &listed).await.unwrap(), 19);
        assert_eq!(number(&session, &format!("{count} $id"), &named).await.unwrap(), 20);
        assert!(number(&session, "SELECT $1", &listed).await.unwrap_err().to_string().contains("2 values"));
    }
}

/// With one thread, the join would keep a timer of the caller's from ever firing.
#[tokio::test]
async fn a_deadline_ends_a_query_that_never_yields_and_one_that_is_not_read() {
    let limit = Duration::from_millis(500);
    let hasty = QueryOptions::new().with_timeout(limit);
    for session in sessions() {
        let error = number(&session, ENDLESS_JOIN, &hasty).await.unwrap_err();
        assert_eq!(Stopped::of(&error), Some(Stopped::TimedOut(limit)));

        let unread = session.sql_with("SELECT * FROM range(1000000000000)", &hasty).await.unwrap();
        assert_eq!(number(&session, "SELECT 7", &QueryOptions::new()).await.unwrap(), 7);
        assert_eq!(unread.handle().stopped().await, Stopped::TimedOut(limit));
        assert!(unread.try_collect::<Vec<_>>().await.is_err());
    }
}

#[tokio::test]
async fn a_cancelled_query_gives_an_error_and_never_just_ends() {
    for session in sessions() {
        let mut rows = session.sql_with("SELECT * FROM range(1000000000000)", &QueryOptions::new()).await.unwrap();
        rows.next().await.unwrap().unwrap();
        let query = rows.handle();
        assert!(session.restricted().sql(&format!("KILL QUERY {}", query.record().id)).await.is_err());
        assert!(session.restricted().sql("SELECT * FROM system.queries").await.is_err());
        query.cancel();
        assert_eq!(Stopped::of(&rows.next().await.unwrap().unwrap_err()), Some(Stopped::Killed));
        assert!(rows.next().await.is_none() && query.record().state == QueryState::Cancelled);
    }
}

#[tokio::test]
async fn the_log_gets_each_query_once_with_its_usage() {
    let (engine, log) =
        (Engine::builder().with_memory_bytes(16 << 20).build().unwrap(), Arc::new(Mutex::new(Vec::new())));
    let its_log = Arc::clone(&log);
    let session = Session::builder(&engine).with_query_log(move |query| its_log.lock().unwrap().push(query.clone()));
    let session = session.build().unwrap();
    session.register("events", engine.table(SAMPLE));
    let acme = session.for_tenant(Tenant::new("acme").with_tables(["events"]));
    for sql in ["SELECT sum(play_ms) FROM events", "SELECT max(play_ms) FROM events", "SELECT nothing"] {
        let _ = number(&acme, sql, &QueryOptions::new()).await;
    }
    let log = log.lock().unwrap();
    let seen =
        log.iter().map(|query| (&*query.tenant, query.state, query.rows, query.read_bytes > 0, query.cached_bytes > 0));
    let expected = [
        ("acme", QueryState::Finished, 1, true, false),
        ("acme", QueryState::Finished, 1, false, true),
        ("acme", QueryState::Invalid, 0, false, false),
    ];
    assert_eq!(Vec::from_iter(seen), expected);
}
