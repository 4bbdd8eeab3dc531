//! Plans that DataFusion alone would get wrong, and filters that mean something else in a scan.

use std::sync::Arc;

use arrow::array::{Float64Array, Int32Array, RunArray, StructArray, TimestampSecondArray};
use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use ringscan::SortKey;
use ringscan_sql::{RingscanTable, Session};

use crate::support::*;

const ROWS: i64 = 1 << 19;

/// A session, and a context that has none of its rules. Each file is a table, with an index.
async fn both(fixture: &Fixture, names: &[&str], partitions: usize) -> (Session, SessionContext) {
    let tuned = |config: SessionConfig| {
        config
            .with_target_partitions(partitions)
            .set_usize("datafusion.optimizer.hash_join_single_partition_threshold", 0)
    };
    let session = fixture.session_with(|builder| builder.with_config(tuned));
    let context = SessionContext::new_with_config(tuned(SessionConfig::new()));
    for name in names {
        let table = fixture.engine.table(fixture.folder.path().join(format!("{name}.arrow")));
        let table = if *name == "sorted" { table.with_sort_order([SortKey::ascending("id")]) } else { table };
        table.snapshot().await.unwrap().build_index().await.unwrap();
        session.register(*name, table.clone());
        context.register_table(*name, RingscanTable::open(table).await.unwrap()).unwrap();
    }
    (session, context)
}

async fn check(fixture: &Fixture, names: &[&str], cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for partitions in [1, 2] {
        let (session, context) = both(fixture, names, partitions).await;
        for (sql, expected) in cases {
            let answers = [ask(&session, sql).await.unwrap(), ask_context(&context, sql).await.unwrap()];
            wrong.extend((answers != [*expected; 2]).then(|| format!("{sql}, in {partitions}: {answers:?}")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

async fn check_session(session: &Session, cases: &[(&str, &str)]) {
    let mut answers = Vec::new();
    for (sql, _) in cases {
        answers.push((*sql, ask(session, sql).await.unwrap()));
    }
    assert_eq!(Vec::from_iter(answers.iter().map(|(sql, answer)| (*sql, answer.as_str()))), cases);
}

#[tokio::test]
async fn a_filter_skips_no_rows_of_another_table_with_a_column_of_that_name() {
    let fixture = Fixture::new(32);
    fixture.write("a.arrow", [("id", ints(0..ROWS / 2)), ("k", ints(0..ROWS / 2))]);
    fixture.write("b.arrow", [("id", ints(ROWS..2 * ROWS)), ("k", ints(0..ROWS))]);
    fixture.write("c.arrow", [("bid", ints([ROWS + 5, ROWS + 6]))]);
    let cases = [
        ("SELECT count(b.id) FROM a RIGHT JOIN b ON a.k = b.k WHERE a.id IS NULL", "262144"),
        ("SELECT sum(a.id) FROM a JOIN b ON a.k = b.k JOIN c ON c.bid = b.id", "11"),
        ("SELECT a.id, b.id FROM a JOIN b ON a.k = b.k ORDER BY b.id DESC LIMIT 1", "262143 786431"),
        (
            "SELECT count(*) FROM (VALUES (5), (6)) v(n) JOIN \
             (SELECT id FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.id AND b.id > a.k)) ON id = n",
            "2",
        ),
    ];
    check(&fixture, &["a", "b", "c"], &cases).await;

    // DataFusion alone moves the first filter to where the second is.
    let sql = "SELECT count(b.id) FROM a RIGHT JOIN b ON a.k = b.k WHERE a.id IS NULL AND b.k > 5";
    assert_eq!(ask(&both(&fixture, &["a", "b"], 2).await.0, sql).await.unwrap(), "262144");
}

#[tokio::test]
async fn a_top_k_with_one_key_inside_another_skips_no_rows_that_it_needs() {
    let fixture = Fixture::new(32);
    let zeros = ints((0..ROWS).map(|_| 0));
    fixture.write("a.arrow", [("x", ints(0..ROWS)), ("y", zeros.clone()), ("z", zeros)]);
    let cases = [
        ("SELECT y, x, z FROM a ORDER BY x + y DESC, y LIMIT 1", "0 524287 0"),
        ("SELECT z, y, x FROM a ORDER BY y, y - x LIMIT 1", "0 0 524287"),
    ];
    check(&fixture, &["a"], &cases).await;
}

#[tokio::test]
async fn a_join_does_not_change_which_rows_a_limit_keeps() {
    let fixture = Fixture::new(32);
    fixture.write("sorted.arrow", [("id", ints(0..ROWS)), ("a", ints(0..ROWS))]);
    let sql = "SELECT count(*) FROM (VALUES (400000)) v(n) JOIN \
               (SELECT id FROM sorted WHERE a % 2 = 0 ORDER BY id LIMIT 100000) ON id = n";
    check(&fixture, &["sorted"], &[(sql, "0")]).await;
}

#[tokio::test]
async fn a_limit_stays_above_windows_and_offsets_and_an_offset_keeps_its_order() {
    let fixture = Fixture::new(32);
    fixture.write("sorted.arrow", [("id", ints(0..ROWS)), ("down", ints((0..ROWS).rev()))]);
    let (session, _) = both(&fixture, &["sorted"], 2).await;
    let cases = [
        ("SELECT id, count(*) OVER () FROM sorted ORDER BY id LIMIT 1", "0 524288"),
        (
            "SELECT id, max(down) OVER (ORDER BY id ROWS BETWEEN 5 FOLLOWING AND 9 FOLLOWING) FROM sorted ORDER BY id LIMIT 1",
            "0 524282",
        ),
        (
            "SELECT down, rank() OVER (PARTITION BY down ORDER BY id), count(*) OVER () FROM sorted WHERE id < 9 ORDER BY down LIMIT 1",
            "524279 1 9",
        ),
        ("SELECT count(*) FROM (SELECT id FROM (SELECT id FROM sorted OFFSET 50) ORDER BY id LIMIT 2)", "2"),
        ("SELECT sum(id) FROM (SELECT id FROM sorted ORDER BY down OFFSET 524285)", "3"),
        ("SELECT id FROM sorted ORDER BY down OFFSET 524285", "2|1|0"),
        ("SELECT * FROM (SELECT down FROM sorted ORDER BY down LIMIT 3 OFFSET 2) ORDER BY down", "2|3|4"),
        ("SELECT * FROM (SELECT id FROM sorted ORDER BY down LIMIT 3 OFFSET 2) ORDER BY id", "524283|524284|524285"),
        ("SELECT * FROM (SELECT down FROM sorted ORDER BY down OFFSET 7) ORDER BY down DESC LIMIT 1", "524287"),
        ("SELECT DISTINCT down FROM sorted WHERE id < 2 ORDER BY down LIMIT 100000000000", "524286|524287"),
    ];
    check_session(&session, &cases).await;
}

#[tokio::test]
async fn a_projection_that_repeats_the_one_below_it_is_applied_again() {
    let fixture = Fixture::new(32);
    fixture.write("a.arrow", [("id", ints([0]))]);
    let sql = "SELECT id, x + 1 AS x FROM (SELECT id, x + 1 AS x FROM (SELECT id, id AS x FROM t))";
    assert_eq!(ask(&fixture.session(), sql).await.unwrap(), "0 2");
}

#[tokio::test]
async fn copies_are_counted_and_a_null_member_makes_a_miss_unknown() {
    let session = Fixture::new(32).session();
    for sql in [
        "CREATE TABLE a (x INT, k INT) AS VALUES (1, 1), (1, 1), (1, 1), (2, 1), (NULL, 2), (NULL, 3)",
        "CREATE TABLE b (x INT, k INT) AS VALUES (1, 1), (NULL, 2), (3, NULL)",
        "CREATE VIEW rest AS SELECT x FROM a EXCEPT ALL SELECT x FROM b",
        "CREATE TABLE kept AS SELECT x FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.x IS NOT DISTINCT FROM a.x)",
    ] {
        ask(&session, sql).await.unwrap();
    }
    let cases = [
        ("SELECT * FROM rest ORDER BY 1", "1|1|2|"),
        ("SELECT * FROM rest EXCEPT ALL SELECT x FROM b ORDER BY 1", "1|2"),
        ("SELECT x FROM a INTERSECT ALL SELECT x FROM b ORDER BY 1", "1|"),
        ("SELECT count(*) FROM kept", "5"),
        ("SELECT DISTINCT ON (k) 7 FROM a EXCEPT ALL SELECT 7", "7|7"),
        ("SELECT count(*) FROM (SELECT * FROM (VALUES (0.0), (-0.0)) EXCEPT ALL SELECT 0.0)", "1"),
        ("SELECT k FROM a WHERE 0 IN (SELECT count(*) FROM b WHERE b.k = a.k)", "3"),
        ("SELECT count(*) FROM a WHERE k - 3 NOT IN (SELECT count(*) FROM b WHERE b.k = a.k)", "5"),
        ("SELECT count(*) FROM a WHERE 9 NOT IN (SELECT max(x) FROM b)", "6"),
        ("SELECT count(*) FROM a WHERE 9 NOT IN (SELECT * FROM (VALUES (1), (2)))", "6"),
        ("SELECT count(*) FROM a WHERE k = 3 OR x IN (SELECT max(x) FROM b GROUP BY k)", "4"),
        ("SELECT count(*) FROM a WHERE x NOT IN (SELECT x FROM b) OR k = 3", "1"),
        ("SELECT count(*) FROM a WHERE 5 NOT IN (SELECT x FROM b)", "0"),
        ("SELECT count(*) FROM a WHERE (x IN (SELECT x FROM b)) IS NULL", "3"),
        ("SELECT x, k FROM a WHERE x NOT IN (SELECT x FROM b WHERE b.k = a.k) ORDER BY k", "2 1| 3"),
    ];
    check_session(&session, &cases).await;
}

#[tokio::test]
async fn added_nulls_are_sorted_and_grouped_like_any_others() {
    let fixture = Fixture::new(32);
    fixture.write("sorted.arrow", [("id", ints(0..4))]);
    let (session, _) = both(&fixture, &["sorted"], 2).await;
    let cases = [
        (
            "SELECT id FROM sorted LEFT JOIN (SELECT id, 1 AS flag FROM sorted WHERE id % 2 = 0) b USING (id) \
             ORDER BY flag NULLS FIRST, id",
            "1|3|0|2",
        ),
        (
            "SELECT a, b FROM (SELECT max(id) AS a, max(id) AS b FROM sorted) GROUP BY CUBE (a, b) ORDER BY a, b DESC",
            "3 |3 3| | 3",
        ),
        ("SELECT id, count(*) FROM sorted GROUP BY ROLLUP (id) ORDER BY id", "0 1|1 1|2 1|3 1| 4"),
        ("SELECT max(nullif(id, 0)) OVER (ORDER BY id) AS most FROM sorted ORDER BY most", "1|2|3|"),
    ];
    check_session(&session, &cases).await;
    let unordered = ask(&session, "EXPLAIN SELECT max(nullif(id, 0)) OVER (ORDER BY id) FROM sorted").await.unwrap();
    assert!(!unordered.contains("with_metadata"), "{unordered}");
}

#[tokio::test]
async fn a_limit_reaches_only_the_groups_that_it_is_about() {
    let fixture = Fixture::new(32);
    fixture.write("a.arrow", [("id", ints(0..4))]);
    let cases = [
        ("SELECT DISTINCT c FROM (SELECT id, max(id / 2) AS c FROM t GROUP BY 1) ORDER BY 1 DESC LIMIT 2", "1|0"),
        ("SELECT -id AS id FROM (SELECT DISTINCT id % 7 AS id FROM t) ORDER BY 1 LIMIT 1", "-3"),
    ];
    check_session(&fixture.session(), &cases).await;
}

#[tokio::test]
async fn the_time_of_day_of_a_sorted_column_is_not_sorted() {
    let fixture = Fixture::new(32);
    fixture.write("sorted.arrow", [("id", Arc::new(TimestampSecondArray::from(vec![3600, 86_400, 90_000])))]);
    let cases = [("SELECT id::time AS at, count(*) FROM sorted GROUP BY 1 ORDER BY 1", "00:00:00 1|01:00:00 2")];
    check_session(&both(&fixture, &["sorted"], 2).await.0, &cases).await;
}

#[tokio::test]
async fn a_constant_that_is_finer_than_its_column_still_skips() {
    let fixture = Fixture::new(32);
    fixture.write("s.arrow", [("s", Arc::new(TimestampSecondArray::from_iter_values(0..ROWS)))]);
    let (session, _) = both(&fixture, &["s"], 2).await;
    let sql = "EXPLAIN SELECT s FROM s WHERE s < TIMESTAMP '1970-01-01 00:00:02.5'";
    assert!(ask(&session, sql).await.unwrap().contains("predicate=s@0 < 3"));
}

#[tokio::test]
async fn both_zeros_are_kept_wherever_the_plan_keeps_them() {
    let fixture = Fixture::new(32);
    let zeros = Arc::new(Float64Array::from(vec![-0.0; ROWS as usize]));
    fixture.write("z.arrow", [("f", zeros), ("n", ints((0..ROWS).map(|_| 1)))]);
    fixture.write("y.arrow", [("g", Arc::new(Float64Array::from(vec![0.0])))]);
    let cases = [
        ("SELECT sum(n) FROM y JOIN z ON g = f", "524288"),
        ("SELECT sum(n) FROM z WHERE f NOT IN (0.0, 1.0, 2.0, 3.0, 4.0)", "524288"),
    ];
    check(&fixture, &["y", "z"], &cases).await;
}

#[tokio::test]
async fn a_run_end_encoded_struct_has_fields() {
    let fixture = Fixture::new(32);
    let values = StructArray::try_from(vec![("x", ints([1, 10])), ("y", ints([0, 0]))]).unwrap();
    let runs = Arc::new(RunArray::try_new(&Int32Array::from(vec![2, 3]), &values).unwrap());
    let outer = StructArray::try_from(vec![("s", runs.clone() as _)]).unwrap();
    fixture.write("r.arrow", [("s", runs), ("o", Arc::new(outer))]);
    check(&fixture, &["r"], &[("SELECT sum(s.x), sum(o['s']['x']) FROM r WHERE s.y = 0", "12 12")]).await;
}

/// A caller's table that plans a query of its own.
#[derive(Debug)]
struct Planned(LogicalPlan);

#[async_trait::async_trait]
impl TableProvider for Planned {
    fn schema(&self) -> SchemaRef {
        Arc::clone(self.0.schema().inner())
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        session: &dyn datafusion::catalog::Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        session.create_physical_plan(&self.0).await
    }
}

#[tokio::test]
async fn a_join_that_a_callers_table_has_planned_is_optimized_again_rightly() {
    let (session, _) = both(&Fixture::new(16), &[], 2).await;
    let numbers = "SELECT value n FROM range(5) UNION ALL SELECT value FROM range(7)";
    // An alias would put a projection between the aggregate and the join.
    let m = r#""max(n)""#;
    let join = format!("SELECT {m} + value n FROM (SELECT max(n) FROM ({numbers})) JOIN range(100) ON {m} > value");
    let join = session.context().sql(&join).await.unwrap().into_unoptimized_plan();
    session.context().register_table("planned", Arc::new(Planned(join))).unwrap();
    check_session(&session, &[("SELECT sum(n) FROM planned", "51")]).await;
}
