//! Many small batches that share a large dictionary.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, AsArray, BooleanArray, DictionaryArray, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};

use crate::support::*;

const ROWS_PER_BATCH: i32 = 10;

/// Each batch uses words of its own, from the last to the first, and has a null key and a null word.
fn write_words(fixture: &Fixture, batches: i32) {
    let words = (0..batches * ROWS_PER_BATCH).map(|at| (at % 10 != 3).then(|| format!("word-{at:05}")));
    let words = Arc::new(StringArray::from_iter(words));
    let batch = |number: i32| {
        let rows = (number * ROWS_PER_BATCH..(number + 1) * ROWS_PER_BATCH).rev();
        let keys = Int32Array::from_iter(rows.map(|at| (at % 10 != 5).then_some(at)));
        RecordBatch::try_from_iter([("word", Arc::new(DictionaryArray::new(keys, words.clone())) as _)]).unwrap()
    };
    fixture.write_batches("words.arrow", &Vec::from_iter((0..batches).map(batch)), None);
}

#[tokio::test]
async fn a_filter_goes_through_values_in_proportion_to_the_file() {
    let (fixture, seen) = (Fixture::new(64), Arc::new(AtomicUsize::new(0)));
    write_words(&fixture, 1000);
    let its_seen = Arc::clone(&seen);
    let count_values = move |arguments: &[ColumnarValue]| {
        let words = arguments[0].to_array(1)?;
        its_seen.fetch_add(words.as_any_dictionary().values().len(), Relaxed);
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(vec![true; words.len()]))))
    };
    let words = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
    let session = fixture.session();
    session.context().register_udf(create_udf(
        "look",
        vec![words],
        DataType::Boolean,
        Volatility::Volatile,
        Arc::new(count_values),
    ));
    assert_eq!(ask(&session, "SELECT count(*) FROM t WHERE look(word)").await.unwrap(), "10000");
    // With the whole dictionary in every batch, it would be ten million.
    assert!(seen.load(Relaxed) < 1_500_000, "{seen:?}");
}

#[tokio::test]
async fn cut_dictionaries_give_the_same_answers_and_do_not_reach_a_file() {
    let fixture = Fixture::new(64);
    write_words(&fixture, 300);
    let (session, whole) = (fixture.session(), fixture.own_context(Default::default()).await);
    let queries = [
        "SELECT count(*), count(word), min(word), max(word) FROM t WHERE word LIKE '%7' OR word IS NULL",
        "SELECT word FROM t WHERE word LIKE 'word-02%1'",
        "SELECT word, count(*) FROM t GROUP BY 1",
    ];
    for sql in queries {
        let (cut, expected) = (ask(&session, sql).await.unwrap(), ask_context(&whole, sql).await.unwrap());
        assert!(expected.contains("word-02991") || expected.contains("word-02997"));
        assert_eq!(sorted(&cut), sorted(&expected), "{sql}");
    }
    let filtered = session.context().sql("SELECT word FROM t WHERE word LIKE 'w%'").await.unwrap();
    for batch in filtered.collect().await.unwrap() {
        assert_eq!(batch.column(0).as_any_dictionary().values().len(), 3000, "a caller got a cut dictionary");
    }
    let copy = tempfile::tempdir().unwrap();
    let sql = format!("COPY (SELECT * FROM t WHERE word LIKE 'w%') TO '{}/copy.arrow'", copy.path().display());
    assert_eq!(ask(&session, &sql).await.unwrap(), "2400");
}

#[tokio::test]
async fn a_batch_of_null_keys_is_matched_against_a_column_of_patterns() {
    let fixture = Fixture::new(64);
    let words = Arc::new(StringArray::from_iter_values((0..1000).map(|at| format!("word-{at}"))));
    let batch = |number: i32| {
        let keys = Int32Array::from(vec![(number % 2 == 0).then_some(number); 10]);
        let (word, pattern) = (DictionaryArray::new(keys, words.clone()), StringArray::from(vec!["w%"; 10]));
        let columns = [("word", Arc::new(word) as _, true), ("pattern", Arc::new(pattern) as _, true)];
        RecordBatch::try_from_iter_with_nullable(columns).unwrap()
    };
    fixture.write_batches("words.arrow", &Vec::from_iter((0..200).map(batch)), None);
    assert_eq!(ask(&fixture.session(), "SELECT count(*) FROM t WHERE word LIKE pattern").await.unwrap(), "1000");
}
