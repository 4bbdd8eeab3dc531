//! Every fault of DataFusion that this crate corrects. To add a correction, add its row here and its promise to `docs/sql.md`.

pub(crate) struct Fault {
    /// Where the correction is, below `src`.
    pub(crate) module: &'static str,
    /// Its line in the manual. It is empty for a further case of the fault above it.
    pub(crate) promise: &'static str,
    pub(crate) sql: &'static str,
    pub(crate) right: Right,
}

#[derive(Clone, Copy)]
pub(crate) enum Right {
    /// Values with spaces between them, and rows with `|`. A null is empty.
    Rows(&'static str),
    /// An error that has this text.
    Error(&'static str),
    /// The fault is a cost and not a wrong answer, so only a benchmark can show that DataFusion has mended it.
    PlanWith(&'static str),
}

/// Besides these there is `sorted (id, down, at)`, in the order of `id` and of `at`, and `extended (u, b)`.
pub(crate) const SETUP: [&str; 5] = [
    "CREATE TABLE a (x INT, k INT) AS VALUES (1, 1), (1, 1), (1, 1), (2, 1), (NULL, 2), (NULL, 3)",
    "CREATE TABLE b (x INT, k INT) AS VALUES (1, 1), (NULL, 2), (3, NULL)",
    "CREATE TABLE prices AS SELECT '64.96'::decimal(10, 2) AS price",
    "CREATE TABLE words AS SELECT arrow_cast('a', 'Dictionary(Int32, Utf8)') AS word",
    "CREATE TABLE times AS SELECT near::timestamp AS ns, far::timestamp(6) AS us, far::date AS day \
     FROM (VALUES ('1995-01-01', '2020-05-05'), ('2020-01-01', '9999-12-31')) texts(near, far)",
];

pub(crate) const FAULTS: &[Fault] = &[
    // DataFusion's pull request 25140 has a fix.
    Fault {
        module: "logical/calendar",
        promise: "`extract(year FROM t)` compares rightly with any year.",
        sql: "SELECT count(*) FROM times WHERE extract(year FROM ns) < 9999",
        right: Right::Rows("2"),
    },
    Fault {
        module: "logical/calendar",
        promise: "",
        sql: "SELECT count(*) FROM times WHERE extract(year FROM ns) BETWEEN 2000 AND 3000",
        right: Right::Rows("1"),
    },
    Fault {
        module: "logical/calendar",
        promise: "`extract(epoch FROM a - b)` keeps the fraction of a second.",
        sql: "SELECT extract(epoch FROM TIMESTAMP '2026-01-01 00:00:30.9' - TIMESTAMP '2026-01-01')",
        right: Right::Rows("30.9"),
    },
    Fault {
        module: "logical/calendar",
        promise: "`date_trunc` and `date_bin` take times outside the years 1677 to 2262.",
        sql: "SELECT date_trunc('month', us) FROM times",
        right: Right::Rows("2020-05-01T00:00:00|9999-12-01T00:00:00"),
    },
    Fault {
        module: "logical/calendar",
        promise: "",
        sql: "SELECT date_bin(INTERVAL '7 days', us) FROM times",
        right: Right::Rows("2020-04-30T00:00:00|9999-12-30T00:00:00"),
    },
    Fault {
        module: "logical/casts",
        promise: "A comparison with a cast that changes values, such as `price::int` or `AT TIME ZONE`, keeps the cast.",
        sql: "SELECT count(*) FROM prices WHERE price::int = 64",
        right: Right::Rows("1"),
    },
    Fault {
        module: "logical/casts",
        promise: "A timestamp constant that is finer than its column is not cut to the column's unit.",
        sql: "SELECT count(*) FROM sorted WHERE at = TIMESTAMP '1970-01-01 01:00:00.5'",
        right: Right::Rows("0"),
    },
    Fault {
        module: "logical/casts",
        promise: "The time of day of a sorted column is not taken for sorted.",
        sql: "SELECT at::time FROM sorted ORDER BY 1",
        right: Right::Rows("00:00:00|01:00:00|01:00:00|01:00:00"),
    },
    Fault {
        module: "logical/correlation",
        promise: "A correlated subquery over a join tells columns of the same name apart.",
        sql: "SELECT count(*) FROM sorted WHERE EXISTS (SELECT * FROM b p JOIN b q ON p.x = q.x + 2 WHERE q.x = sorted.id) AND id = 1",
        right: Right::Rows("1"),
    },
    Fault {
        module: "logical/correlation",
        promise: "The subqueries that would give wrong rows are [refused](#what-is-refused).",
        sql: "SELECT x FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.k = a.k QUALIFY rank() OVER (ORDER BY b.x) = 1)",
        right: Right::Error("under a window"),
    },
    Fault {
        module: "logical/decimals",
        promise: "`price = 64.96` finds the decimal 64.96.",
        sql: "SELECT count(*) FROM prices WHERE price = 64.96",
        right: Right::Rows("1"),
    },
    Fault {
        module: "logical/empty_groups",
        promise: "A correlated `count(*)` under `IN`, `EXISTS`, `ANY` or `ALL` can be 0.",
        sql: "SELECT k FROM a WHERE 0 IN (SELECT count(*) FROM b WHERE b.k = a.k)",
        right: Right::Rows("3"),
    },
    Fault {
        module: "logical/far_times",
        promise: "Timestamps and dates of any unit and any year compare with one another, with text and with `now()`.",
        sql: "SELECT count(*) FROM times WHERE us = '9999-12-31'",
        right: Right::Rows("1"),
    },
    Fault {
        module: "logical/far_times",
        promise: "",
        sql: "SELECT count(*) FROM times WHERE day > now()",
        right: Right::Rows("1"),
    },
    Fault {
        module: "logical/far_times",
        promise: "",
        sql: "SELECT count(*) FROM times WHERE ns < us",
        right: Right::Rows("2"),
    },
    Fault {
        module: "logical/means",
        promise: "The `avg` of durations does not wrap round.",
        sql: "SELECT arrow_cast(avg(arrow_cast(id + 4000000000000000000, 'Duration(ns)')), 'Int64') FROM sorted",
        right: Right::Rows("4000000000000000001"),
    },
    Fault {
        module: "logical/membership",
        promise: "`NOT IN (subquery)` treats nulls as SQL says, also under `OR` or when it is correlated.",
        sql: "SELECT count(*) FROM a WHERE x NOT IN (SELECT x FROM b) OR k = 3",
        right: Right::Rows("1"),
    },
    Fault {
        module: "logical/projections",
        promise: "A select list that repeats the one below it is applied again.",
        sql: "SELECT id, x + 1 AS x FROM (SELECT id, x + 1 AS x FROM (SELECT id, id AS x FROM sorted)) LIMIT 1",
        right: Right::Rows("0 2"),
    },
    Fault {
        module: "physical/added_nulls",
        promise: "The nulls that an outer join, a `ROLLUP` or a running `max` adds are sorted and grouped like any others.",
        sql: "SELECT max(nullif(id, 0)) OVER (ORDER BY id) AS most FROM sorted ORDER BY most",
        right: Right::Rows("1|2|3|"),
    },
    Fault {
        module: "physical/dictionary_keys",
        promise: "Grouping by a dictionary costs no more than grouping by its text.",
        sql: "EXPLAIN SELECT word, count(*) FROM words GROUP BY word",
        right: Right::PlanWith("gby=[CAST(word@0 AS Utf8)"),
    },
    Fault {
        module: "physical/filters",
        promise: "A filter over an outer join applies to the table that it names.",
        sql: "SELECT count(q.id) FROM (SELECT * FROM sorted WHERE id < 2) p RIGHT JOIN sorted q ON p.down = q.down WHERE p.id IS NULL AND q.down >= 0",
        right: Right::Rows("2"),
    },
    Fault {
        module: "physical/offsets",
        promise: "An `OFFSET` in a subquery skips by that subquery's order.",
        sql: "SELECT sum(id) FROM (SELECT id FROM sorted ORDER BY down OFFSET 2)",
        right: Right::Rows("1"),
    },
    Fault {
        module: "physical/sorts",
        promise: "`ORDER BY ... LIMIT` applies after windows and offsets.",
        sql: "SELECT id, count(*) OVER () FROM (SELECT id FROM sorted UNION ALL SELECT id FROM sorted) ORDER BY id LIMIT 1",
        right: Right::Rows("0 8"),
    },
    Fault {
        module: "physical/sorts",
        promise: "`ORDER BY ... LIMIT` over two groupings limits the outer one.",
        sql: "SELECT DISTINCT c FROM (SELECT down, max(down / 2) AS c FROM sorted GROUP BY 1) ORDER BY 1 DESC LIMIT 2",
        right: Right::Rows("1|0"),
    },
    Fault {
        module: "physical/yielding",
        promise: "A query can be cancelled in the middle of a join.",
        sql: "EXPLAIN SELECT a.x FROM a, b",
        right: Right::PlanWith("CooperativeExec\n  CrossJoinExec"),
    },
    Fault {
        module: "session/aggregates",
        promise: "`count(DISTINCT a, b)` counts the rows that have no null, and `count(DISTINCT (a, b))` counts all.",
        sql: "SELECT count(DISTINCT x, k), count(DISTINCT (x, k)) FROM a",
        right: Right::Rows("2 4"),
    },
    Fault {
        module: "session/aggregates",
        promise: "",
        sql: "SELECT count(DISTINCT (value, value + 1)), count(*) FROM range(100000)",
        right: Right::Rows("100000 100000"),
    },
    Fault {
        module: "session/aggregates",
        promise: "`array_agg` and `string_agg` with an `ORDER BY` keep their rows packed, and sort each group by itself.",
        sql: "EXPLAIN SELECT array_agg(x ORDER BY k) FROM a",
        right: Right::PlanWith("sorted_array_agg"),
    },
    Fault {
        module: "session/arithmetic",
        promise: "Integer `+`, `-` and `*` that overflow are errors.",
        sql: "SELECT 70000::int * (k * 40000)::int FROM a",
        right: Right::Error("70000 * 40000 does not fit Int32"),
    },
    Fault {
        module: "session/arithmetic",
        promise: "",
        sql: "SELECT 9223372036854775807 + 1",
        right: Right::Error("overflow"),
    },
    Fault {
        module: "session/extension_types",
        promise: "A UUID column compares with text and casts to it, and a `bool8` column compares with booleans.",
        sql: "SELECT u::text FROM extended WHERE u = '12121212-1212-1212-1212-121212121212' AND b = true",
        right: Right::Rows("12121212-1212-1212-1212-121212121212"),
    },
    Fault {
        module: "session/sums",
        promise: "A `sum` of integers, decimals or durations that would wrap round is an error.",
        sql: "SELECT sum(id + 4000000000000000000) FROM sorted",
        right: Right::Error("the sum does not fit Int64"),
    },
    Fault {
        module: "session/windows",
        promise: "`lag`, `lead`, `row_number` and running counts and sums of integers are computed a batch at a time, except on workers.",
        sql: "EXPLAIN SELECT lag(x) OVER (PARTITION BY k ORDER BY x) FROM a",
        right: Right::PlanWith("BatchWindowExec"),
    },
    Fault {
        module: "statements/changes",
        promise: "`DELETE` and `UPDATE` change only the rows that they name.",
        sql: "DELETE FROM a WHERE 1 = 0",
        right: Right::Rows("0"),
    },
    Fault {
        module: "statements/changes",
        promise: "`EXPLAIN` never carries out a `DELETE` or an `UPDATE`.",
        sql: "EXPLAIN DELETE FROM a",
        right: Right::Error("would carry it out"),
    },
    Fault {
        module: "statements/literals",
        promise: "A literal such as `TIMESTAMP '9999-12-31'` is kept in microseconds.",
        sql: "SELECT TIMESTAMP '9999-12-31'",
        right: Right::Rows("9999-12-31T00:00:00"),
    },
    Fault {
        module: "statements/messages",
        promise: "SQL that cannot run gets one line that says what to write.",
        sql: "SELECT x IN (SELECT x FROM b) FROM a",
        right: Right::Error("LEFT JOIN the subquery"),
    },
    Fault {
        module: "statements/multisets",
        promise: "`EXCEPT ALL` and `INTERSECT ALL` count the copies of a row.",
        sql: "SELECT x FROM a EXCEPT ALL SELECT x FROM b ORDER BY 1",
        right: Right::Rows("1|1|2|"),
    },
    Fault {
        module: "statements/ranks",
        promise: "The difference of two row numbers or ranks is a `BIGINT`, and may be negative.",
        sql: "SELECT min(up - rn) FROM (SELECT row_number() OVER (ORDER BY id) AS up, rank() OVER (ORDER BY down) AS rn FROM sorted)",
        right: Right::Rows("-3"),
    },
    Fault {
        module: "statements/syntax",
        promise: "`OVER (w ORDER BY ...)` builds on the window `w`.",
        sql: "SELECT max(n) FROM (SELECT rank() OVER (w ORDER BY id) AS n FROM sorted WINDOW w AS (PARTITION BY id))",
        right: Right::Rows("1"),
    },
    Fault {
        module: "statements/syntax",
        promise: "`(a, b) < (c, d)` is null where a null decides it.",
        sql: "SELECT ((NULL::int, 1) < (1, 2)) IS NULL",
        right: Right::Rows("true"),
    },
    Fault {
        module: "statements/syntax",
        promise: "Clauses that would be ignored, such as `TABLESAMPLE`, are [refused](#what-is-refused).",
        sql: "SELECT * FROM a TABLESAMPLE BERNOULLI (0)",
        right: Right::Error("TABLESAMPLE is not supported"),
    },
    Fault {
        module: "statements/syntax",
        promise: "",
        sql: "SELECT count(*) FROM a ASOF JOIN b MATCH_CONDITION (a.k >= b.k)",
        right: Right::Error("ASOF JOIN is not supported"),
    },
    Fault {
        module: "statements/using",
        promise: "After `JOIN ... USING`, the key comes first in `*`, and has a value in every row.",
        sql: "SELECT k FROM b RIGHT JOIN a USING (k) ORDER BY 1 DESC LIMIT 1",
        right: Right::Rows("3"),
    },
];
