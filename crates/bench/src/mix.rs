//! What the clients of the production case ask: one of several queries, over a short or a long range of files.

use std::ops::Range;

use rand::prelude::*;

use crate::data::events::QUERY;
use crate::input::{Input, Table};

/// How many of ten queries are over a long range.
const LONG_IN_TEN: usize = 3;

/// What a row takes in all the columns that any of the queries reads: seven of eight bytes, and two of one.
pub(crate) const ROW_BYTES: u64 = 58;

/// Each query, and what a row takes in its columns.
const QUERIES: [(&str, u64); 4] = [
    (QUERY, 48),
    (
        "SELECT customer_id, sum(play_ms), sum(bytes_sent), max(bitrate_kbps) FROM t \
         GROUP BY customer_id ORDER BY 2 DESC, 1 LIMIT 20",
        32,
    ),
    (
        "SELECT country, count(*), avg(buffer_ms), avg(rtt_ms), sum(dropped_frames) FROM t \
         WHERE event = 'buffering' GROUP BY country",
        26,
    ),
    (
        "SELECT count(*), avg(rtt_ms), sum(play_ms), sum(bytes_sent) FROM t \
         WHERE customer_id <= 25 AND bitrate_kbps < 2000",
        40,
    ),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Request {
    pub(crate) sql: String,
    /// The bytes of the columns that it reads.
    pub(crate) bytes: u64,
}

/// One client's queries. A short range is one or two files, and a long one a quarter to three quarters of
/// them all. Recent files are asked for most: a range's age is the square of a uniform draw.
pub(crate) fn draw(seed: u64, count: usize, input: &Input) -> Vec<Request> {
    let (mut rng, files) = (StdRng::seed_from_u64(seed), input.files().count());
    let file_rows = input.bytes / ROW_BYTES / files as u64;
    let request = |_| {
        let lens = if rng.random_range(0..10) < LONG_IN_TEN { files / 4..=files * 3 / 4 } else { 1..=2 };
        let len = rng.random_range(lens).clamp(1, files);
        let end = files - (rng.random::<f64>().powi(2) * (files - len + 1) as f64) as usize;
        let (sql, row_bytes) = QUERIES[rng.random_range(0..QUERIES.len())];
        let sql = sql.replace("FROM t", &format!("FROM {}", table_name(&(end - len..end))));
        Request { sql, bytes: len as u64 * file_rows * row_bytes }
    };
    (0..count).map(request).collect()
}

/// One table for each range that a client may ask for, so that no contender opens a file outside the range.
pub(crate) fn tables(input: &Input) -> Vec<Table> {
    let files: Vec<_> = input.files().cloned().collect();
    let ranges = (0..files.len()).flat_map(|start| (start + 1..=files.len()).map(move |end| start..end));
    ranges.map(|range| Table { name: table_name(&range), path: None, files: files[range].into() }).collect()
}

fn table_name(files: &Range<usize>) -> String {
    format!("files_{}_{}", files.start, files.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_fixes_the_requests_and_every_query_is_drawn() {
        let files = (0..32).map(|file| file.to_string().into()).collect();
        let input =
            Input { dataset: String::new(), tables: vec![Table { name: "t".into(), path: None, files }], bytes: 0 };
        let requests = draw(1, 100, &input);
        assert_eq!(requests, draw(1, 100, &input));
        assert_ne!(requests, draw(2, 100, &input));
        for (sql, _) in QUERIES {
            let select_list = sql.split("FROM").next().unwrap();
            assert!(requests.iter().any(|request| request.sql.starts_with(select_list)), "{sql}");
        }
    }
}
