//! Filters and aggregates inside the scan, against the same queries with that turned off.

use std::sync::Arc;

use arrow::array::{Array, DictionaryArray, Float64Array, Int64Array, StringArray, TimestampSecondArray};
use arrow::datatypes::Int32Type;
use datafusion::prelude::SessionConfig;
use rand::prelude::*;
use ringscan::internal::Hooks;
use ringscan::{Engine, PackOptions, SortKey};
use ringscan_sql::Session;

use crate::random::{Domain, domains, filter, seeds, write};
use crate::support::*;

const QUERIES_PER_SEED: usize = 70;

const KEYS: [&str; 18] = [
    "i",
    "u",
    "s",
    "v",
    "k",
    "b",
    "z",
    "part",
    "id",
    "date_trunc('hour', z)",
    "date_trunc('day', z)",
    "date_trunc('hour', n)",
    "date_trunc('month', n)",
    "date_bin(INTERVAL '45 minutes', z)",
    "date_bin(INTERVAL '2 hours', n, TIMESTAMP '2026-10-25 00:10:00')",
    "date_trunc('hour', CAST(n AS TIME))",
    "CAST(k AS VARCHAR)",
    "d",
];

/// The floats here add up exactly, in any order. DataFusion's grouped extremes of NaNs and zeros depend on the order of rows.
fn call(domains: &[Domain], is_grouped: bool, rng: &mut StdRng) -> String {
    let number = *["i", "id", "d", "part", "f", "g"].choose(rng).unwrap();
    let ordered = *["i", "u", "d", "id", "z", "n", "f", "g"][..if is_grouped { 6 } else { 8 }].choose(rng).unwrap();
    let condition = |rng: &mut StdRng| filter(domains, 0, rng);
    let call = match rng.random_range(0..10) {
        0 => "count(*)".into(),
        1 => format!("count({})", domains.choose(rng).unwrap().name),
        2 | 3 if "fg".contains(number) => format!("round(sum({number}), 6) + 0.0, count(*)"),
        2 | 3 => format!("sum({number})"),
        4 => format!("avg({})", ["i", "id", "d", "part"].choose(rng).unwrap()),
        5 => format!("min({ordered})"),
        6 => format!("max({ordered})"),
        7 => format!("sum(CASE WHEN {} THEN 1 ELSE 0 END)", condition(rng)),
        8 => format!("max(CASE WHEN {} THEN id WHEN {} THEN i END)", condition(rng), condition(rng)),
        _ => format!("avg(CASE WHEN {} THEN NULL ELSE i END)", condition(rng)),
    };
    if rng.random_bool(0.15) { format!("{call} FILTER (WHERE {})", condition(rng)) } else { call }
}

fn query(domains: &[Domain], rng: &mut StdRng) -> String {
    let condition = match rng.random_range(0..10) {
        0 | 1 => "true".into(),
        2 => format!("id BETWEEN {} AND {}", rng.random_range(0..4000), rng.random_range(4000..13_000)),
        depth => filter(domains, depth % 3, rng),
    };
    if rng.random_bool(0.2) {
        return format!("SELECT id, {} FROM t WHERE {condition}", domains.choose(rng).unwrap().name);
    }
    let key_count = *[0, 0, 1, 1, 2, 3].choose(rng).unwrap();
    let keys = Vec::from_iter(KEYS.choose_multiple(rng, key_count).map(ToString::to_string));
    let calls = (0..rng.random_range(1..4)).map(|at| format!("{} AS a{at}", call(domains, key_count > 0, rng)));
    let outputs = keys.iter().enumerate().map(|(at, key)| format!("{key} AS k{at}")).chain(calls);
    let grouping = if keys.is_empty() { String::new() } else { format!("GROUP BY {}", keys.join(", ")) };
    format!("SELECT {} FROM t WHERE {condition} {grouping}", Vec::from_iter(outputs).join(", "))
}

async fn plan_of(session: &Session, sql: &str) -> String {
    let plans = ask(session, &format!("EXPLAIN {sql}")).await.unwrap();
    plans.split_once("physical_plan").unwrap().1.into()
}

async fn without_computing(fixture: &Fixture) -> Session {
    let session = fixture.session();
    ask(&session, "SET ringscan.compute_in_scan = false").await.unwrap();
    session
}

/// The seeds take turns: plain chunks, then with an index, then packed in the cache, and then with some columns in copies.
#[tokio::test(flavor = "multi_thread")]
async fn computing_in_the_scan_never_changes_an_answer() {
    let (domains, mut taken) = (domains(), [0; 4]);
    for seed in seeds(0..4) {
        let (mut rng, mut fixture) = (StdRng::seed_from_u64(seed), Fixture::new(32));
        write(&fixture, &domains, &mut rng);
        let hooks = Hooks {
            chunk_bytes: Some(8192),
            packs_everything: seed % 4 == 2,
            unit_rows: Some(512),
            ..Hooks::default()
        };
        fixture.engine = Engine::builder().with_memory_bytes(32 * MIB).with_hooks(hooks).build().unwrap();
        let table = fixture.engine.table(fixture.folder.path());
        if seed % 4 == 1 {
            table.snapshot().await.unwrap().build_index().await.unwrap();
        } else if seed % 4 == 3 {
            table.pack(&PackOptions::new().with_columns(["id", "i", "f", "d", "s", "k", "z", "b"])).await.unwrap();
        }
        let partitions = [4, 1, 3][seed as usize % 3];
        let session = fixture.session_with(|it| it.with_config(|config| config.with_target_partitions(partitions)));
        let reference = without_computing(&fixture).await;
        ask(&reference, "SET ringscan.zone_maps = false").await.unwrap();
        for _ in 0..QUERIES_PER_SEED {
            let sql = query(&domains, &mut rng);
            let Ok(expected) = ask(&reference, &sql).await else { continue };
            let found = match ask(&session, &sql).await {
                // Whether a cast meets a value that it cannot take depends on how rows fall into batches.
                Err(_) if sql.contains("CAST") || sql.contains("abs") || sql.contains("AT TIME") => continue,
                found => found.unwrap_or_else(|error| panic!("seed {seed}: {sql}: {error}")),
            };
            assert!(sorted(&found) == sorted(&expected), "seed {seed}: {sql}\n{found:.300}\n{expected:.300}");
            let plan = plan_of(&session, &sql).await;
            taken[0] += u64::from(plan.contains(", filter="));
            taken[1] += u64::from(plan.contains("group_by=[]"));
            taken[2] += u64::from(plan.contains("group_by=[") && !plan.contains("group_by=[]"));
        }
        taken[3] += fixture.engine.stats().usage.totalled_morsels;
        assert_eq!(fixture.engine.stats().usage.packed_bytes > 0, seed % 4 >= 2);
    }
    println!("scans with filters, totals and groups, and morsels that zones answered: {taken:?}");
    assert!(taken.iter().all(|&count| count >= 8), "{taken:?}");
}

/// 1,048,576 rows in two files, one for each second.
fn events() -> Fixture {
    let fixture = Fixture::new(64);
    for (name, rows) in [("0.arrow", 0..1 << 19), ("1.arrow", 1 << 19..1 << 20)] {
        let latency = Int64Array::from_iter(rows.clone().map(|row| (row % 10 > 0).then_some(row % 777)));
        let columns = [
            ("time", Arc::new(TimestampSecondArray::from_iter_values(rows.clone())) as _),
            ("user_id", ints(rows.clone().map(|row| row % 1000 * 8 + (row >> 17)))),
            ("latency", Arc::new(latency) as _),
            ("watched", Arc::new(Float64Array::from_iter_values(rows.clone().map(|row| (row % 9) as f64 / 4.0))) as _),
            (
                "country",
                Arc::new(StringArray::from_iter_values(rows.map(|row| ["DE", "FR", "US"][row as usize % 3]))) as _,
            ),
        ];
        fixture.write(name, columns);
    }
    fixture
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dashboards_queries_leave_no_filter_and_no_partial_aggregate_in_the_plan() {
    let fixture = events();
    let (session, reference) = (fixture.session(), without_computing(&fixture).await);
    for sql in [
        "SELECT count(*), sum(latency), avg(latency), max(watched) FROM t WHERE country = 'US' AND latency BETWEEN 5 AND 500",
        "SELECT country, user_id, avg(watched) FILTER (WHERE latency IS NULL) FROM t WHERE user_id < 30 GROUP BY 1, 2",
        "SELECT date_trunc('day', time), sum(CASE WHEN country IN ('DE', 'FR') THEN latency ELSE 0 END) FROM t GROUP BY 1",
        "SELECT date_bin(INTERVAL '50 hours', time), min(time) FROM t WHERE NOT (country LIKE 'D%' OR watched > 1) GROUP BY 1",
        "SELECT count(*), sum(latency), min(latency) FROM t WHERE latency = 1000",
        "SELECT DISTINCT country FROM t",
    ] {
        let (plan, other) = (plan_of(&session, sql).await, plan_of(&reference, sql).await);
        assert!(
            plan.contains("aggregates=[") && !plan.contains("FilterExec") && !plan.contains("mode=Partial"),
            "{plan}"
        );
        assert!(other.contains("mode=Partial") && !other.contains(", filter="), "{other}");
        assert_eq!(sorted(&ask(&session, sql).await.unwrap()), sorted(&ask(&reference, sql).await.unwrap()), "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_is_exact_in_a_context_with_no_rules_and_the_rest_of_it_stays_in_the_plan() {
    let fixture = events();
    let context = fixture.own_context(SessionConfig::new()).await;
    let sql = "SELECT latency FROM t WHERE user_id = 4003 AND country = 'US' AND latency < 20";
    let plan = ask_context(&context, &format!("EXPLAIN {sql}")).await.unwrap();
    assert!(plan.contains(", filter=") && !plan.contains("FilterExec"), "{plan}");
    let expected = ask(&without_computing(&fixture).await, sql).await.unwrap();
    assert_eq!(sorted(&ask_context(&context, sql).await.unwrap()), sorted(&expected));

    let plan =
        ask_context(&context, "EXPLAIN SELECT time FROM t WHERE country = 'US' AND latency % 2 = 0").await.unwrap();
    assert!(plan.contains("filter=country@") && plan.contains("FilterExec: latency@"), "{plan}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_total_over_a_time_range_reads_only_its_two_ends_and_one_users_rows_only_their_part() {
    let mut fixture = events();
    fixture.engine.table(fixture.folder.path()).snapshot().await.unwrap().build_index().await.unwrap();
    let calls =
        "SELECT count(*), count(latency), sum(latency), avg(watched), min(latency), max(watched), max(time) FROM t";
    let range = "time BETWEEN '1970-01-02' AND '1970-01-13'";
    // The eighths of the morsels that are ruled out, and those that zones answer for.
    for (sql, expected) in [
        (calls.into(), (0, 8)),
        (format!("{calls} WHERE {range}"), (0, 6)),
        (format!("SELECT count(*) FROM t WHERE {range}"), (0, 6)),
        (format!("{calls} WHERE {range} AND latency >= 0"), (0, 0)),
        (format!("{calls} WHERE user_id = 4003"), (7, 0)),
        // A zone cannot tell which of the two zeros it has.
        ("SELECT min(watched) FROM t".into(), (0, 0)),
    ] {
        fixture.engine = Engine::builder().with_memory_bytes(512 * MIB).build().unwrap();
        let (found, usage) = (ask(&fixture.session(), &sql).await.unwrap(), fixture.engine.stats().usage);
        let eighths = |morsels| morsels * 8 / usage.morsels;
        assert_eq!((eighths(usage.pruned_morsels), eighths(usage.totalled_morsels)), expected, "{sql}");
        assert!(usage.read_bytes < (8 - expected.0 - expected.1) * 4300 * 1024 + 100_000, "{sql}: {usage:?}");
        assert_eq!(found, ask(&without_computing(&fixture).await, &sql).await.unwrap(), "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn groups_that_do_not_fit_the_querys_memory_are_handed_on_early() {
    let fixture = events();
    let session = fixture.session_with(|builder| builder.with_query_memory_bytes(16 * MIB));
    let sql =
        "SELECT count(*), sum(n) FROM (SELECT date_bin(INTERVAL '2 seconds', time), count(*) AS n FROM t GROUP BY 1)";
    assert!(plan_of(&session, sql).await.contains("aggregates=[count("));
    assert_eq!(ask(&session, sql).await.unwrap(), "524288 1048576");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sum_that_does_not_fit_is_an_error_and_one_that_fits_is_right_whatever_its_parts_are() {
    // The larger files are each read by a partition of their own.
    for rows in [2, 40_000] {
        let fixture = Fixture::new(16);
        for (file, values) in [[i64::MAX, i64::MAX], [-i64::MAX, -9], [5, 0], [5, 0]].into_iter().enumerate() {
            let n = ints(values.into_iter().chain(std::iter::repeat(0)).take(rows));
            fixture.write(&format!("{file}.arrow"), [("n", n), ("g", ints(vec![file as i64; rows]))]);
        }
        let shards =
            |config: SessionConfig| config.set_bool("datafusion.execution.enable_file_stream_work_stealing", false);
        let session = fixture.session_with(|builder| builder.with_config(shards));
        assert_eq!(ask(&session, "SELECT sum(n) FROM t WHERE g < 3").await.unwrap(), (i64::MAX - 4).to_string());
        for sql in ["SELECT sum(n) FROM t", "SELECT g, sum(n) FROM t GROUP BY g"] {
            let error = ask(&session, sql).await.unwrap_err().to_string();
            assert!(error.contains("the sum does not fit"), "{error}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dictionary_is_grouped_as_text_and_keeps_its_type() {
    let fixture = Fixture::new(16);
    let words = DictionaryArray::<Int32Type>::from_iter([Some("b"), None, Some("a"), Some("b")]);
    let expected = words.data_type().clone();
    fixture.write("t.arrow", [("word", Arc::new(words) as _), ("n", ints(0..4))]);
    let session = fixture.session();
    // The second aggregate is not one for the scan.
    for call in ["sum(n)", "sum(n % 9)"] {
        let sql = format!("SELECT word, {call} FROM t GROUP BY word ORDER BY word");
        assert!(plan_of(&session, &sql).await.contains("AS Utf8)"));
        assert_eq!(*session.sql(&sql).await.unwrap().schema().field(0).data_type(), expected);
        assert_eq!(ask(&session, &sql).await.unwrap(), "a 2|b 3| 1");
    }
}

#[tokio::test]
async fn rows_that_are_filtered_to_one_value_of_the_first_key_need_no_sort_by_the_second() {
    let fixture = Fixture::new(16);
    fixture.write("t.arrow", [("a", ints([1, 1, 2, 2])), ("b", ints([5, 6, 3, 4]))]);
    let session = fixture.session();
    session
        .register("s", fixture.engine.table(fixture.folder.path()).with_sort_order(["a", "b"].map(SortKey::ascending)));
    let sql = "SELECT b FROM s WHERE a = 2 ORDER BY b";
    assert!(!plan_of(&session, sql).await.contains("SortExec"));
    assert_eq!(ask(&session, sql).await.unwrap(), "3|4");
}
