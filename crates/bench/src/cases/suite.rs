//! A dashboard's queries on skewed events. A new query is one more entry in [`queries`].

use anyhow::Result;

use super::query_set::{MMAP, PACKED, PLAIN, QuerySet, SpeedTarget};
use crate::bench::Bench;
use crate::data::{Dataset, skewed};
use crate::input::Input;
use crate::peers::{DUCKDB_ON_ITS_FORMAT, DUCKDB_ON_PARQUET};
use crate::report::Target::AtLeast;

const FILE_ROWS: u64 = 4_000_000;

const COLD_TARGETS: [SpeedTarget; 2] = [(PLAIN, MMAP, AtLeast(1.05)), (PACKED, DUCKDB_ON_PARQUET, AtLeast(3.0))];
const WARM_TARGETS: [SpeedTarget; 3] =
    [(PACKED, DUCKDB_ON_ITS_FORMAT, AtLeast(2.0)), (PACKED, MMAP, AtLeast(2.5)), (PLAIN, MMAP, AtLeast(1.5))];

pub(super) fn run(bench: &mut Bench<'_>) -> Result<()> {
    let (input, queries) = (input(bench)?, queries(skewed::a_user()?));
    QuerySet { title: "The suite", input, queries, cold_targets: &COLD_TARGETS, warm_targets: &WARM_TARGETS }.run(bench)
}

pub(super) fn input(bench: &Bench<'_>) -> Result<Input> {
    Dataset::Skewed { files: files(bench), rows: bench.fixed(FILE_ROWS) }.prepare(&bench.dir)
}

/// A file is a day, so a larger scale has more files, and not larger ones.
fn files(bench: &Bench<'_>) -> u64 {
    (8 * bench.rows() / FILE_ROWS).max(8)
}

pub(super) fn rows(bench: &Bench<'_>) -> u64 {
    files(bench) * bench.fixed(FILE_ROWS)
}

pub(super) fn parts() -> Vec<&'static str> {
    queries(0).into_iter().map(|(name, _)| name).collect()
}

/// Every `LIMIT` follows an order with no ties, so that each query has one right answer.
pub(super) fn queries(user_id: i64) -> Vec<(&'static str, String)> {
    let one_user =
        format!("SELECT time, event, bitrate_kbps, latency_ms FROM t WHERE user_id = {user_id} ORDER BY time");
    let queries = [
        ("total", "SELECT count(*), sum(bytes_sent), avg(latency_ms), max(watch_seconds) FROM t"),
        (
            "filtered-total",
            "SELECT count(*), sum(bytes_sent), avg(watch_seconds) FROM t \
             WHERE country = 'US' AND is_live AND bitrate_kbps >= 2500",
        ),
        (
            "by-tenant",
            "SELECT tenant_id, count(*) AS events, sum(bytes_sent), avg(latency_ms) FROM t \
             GROUP BY tenant_id ORDER BY events DESC, tenant_id LIMIT 20",
        ),
        (
            "by-country-device",
            "SELECT country, device, count(*), avg(bitrate_kbps) FROM t \
             GROUP BY country, device ORDER BY country, device",
        ),
        (
            "by-hour",
            "SELECT date_trunc('hour', time) AS hour_start, count(*), sum(bytes_sent), max(latency_ms) FROM t \
             GROUP BY hour_start ORDER BY hour_start",
        ),
        ("top-urls", "SELECT url, count(*) AS events FROM t GROUP BY url ORDER BY events DESC, url LIMIT 10"),
        ("like", "SELECT count(*), sum(bytes_sent) FROM t WHERE url LIKE '%/sports/%'"),
        ("distinct-users", "SELECT count(DISTINCT user_id) FROM t"),
        ("one-user", &one_user),
        (
            "tenant-in-range",
            "SELECT event, count(*), avg(latency_ms), sum(bytes_sent) FROM t \
             WHERE tenant_id = 2 AND time >= '2026-01-05 06:00:00' AND time < '2026-01-05 18:00:00' \
             GROUP BY event ORDER BY event",
        ),
        ("top-rows", "SELECT * FROM t ORDER BY bytes_sent DESC, time LIMIT 10"),
        (
            "by-session",
            "SELECT session_id, count(*), sum(bytes_sent) AS sent, max(latency_ms) FROM t \
             GROUP BY session_id ORDER BY sent DESC, session_id LIMIT 10",
        ),
        (
            "case-in",
            "SELECT device, sum(CASE WHEN status IN (500, 502, 503) THEN 1 ELSE 0 END), \
             sum(CASE WHEN latency_ms > 500 THEN bytes_sent ELSE 0 END), count(*) FROM t \
             WHERE country IN ('US', 'GB', 'DE', 'JP') GROUP BY device ORDER BY device",
        ),
    ];
    queries.map(|(name, sql)| (name, sql.to_owned())).into()
}
