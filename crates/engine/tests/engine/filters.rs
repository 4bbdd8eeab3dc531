//! Exact filters for callers with no SQL.

use std::sync::Arc;

use arrow::array::*;
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, Int8Type, Int64Type, SchemaBuilder};
use rand::prelude::*;
use ringscan::internal::Hooks;
use ringscan::{Engine, ErrorKind, PackOptions, Predicate, Result, ScanOptions, Usage};

use crate::random;
use crate::support::*;

/// The values of the column `id` in the rows that pass.
fn passing(engine: &Engine, folder: &Folder, filter: Predicate) -> Result<Vec<i64>> {
    let mut found = Vec::new();
    for batch in engine.scan(folder.path(), &ScanOptions::new().with_columns(["id"]).with_filter(filter))? {
        let batch = batch?;
        assert!(batch.num_columns() == 1 && batch.num_rows() > 0);
        found.extend(batch.column(0).as_primitive::<Int64Type>().values());
    }
    Ok(found)
}

fn kinds() -> Folder {
    let prices = Decimal128Array::from(vec![Some(-150), Some(10), Some(1999), None]).with_precision_and_scale(5, 2);
    // Berlin is one hour ahead in January.
    let times = TimestampSecondArray::from(vec![Some(0), Some(3600), Some(3601), None]).with_timezone("Europe/Berlin");
    let folder = Folder::new();
    let rows = batch([
        ("id", Arc::new(Int64Array::from(vec![0, 1, 2, 3]))),
        ("small", Arc::new(UInt8Array::from(vec![Some(0), Some(2), Some(255), None]))),
        ("real", Arc::new(Float32Array::from(vec![Some(-0.0), Some(0.1), Some(f32::NAN), None]))),
        ("price", Arc::new(prices.unwrap())),
        ("time", Arc::new(times)),
        ("day", Arc::new(Date32Array::from(vec![Some(-1), Some(0), Some(1), None]))),
        ("word", Arc::new(StringArray::from(vec![Some("50%"), Some("500"), Some(""), None]))),
        ("flag", Arc::new(BooleanArray::from(vec![Some(true), Some(false), Some(true), None]))),
    ]);
    folder.write("part=7/kinds.arrow", &[rows]);
    folder
}

#[test]
fn values_are_compared_exactly_whatever_the_columns_type_can_hold() {
    let (engine, folder) = (engine(16), kinds());
    let cases: &[(Predicate, &[i64])] = &[
        (Predicate::less("small", 1000), &[0, 1, 2]),
        (Predicate::not_equal("small", -1), &[0, 1, 2]),
        (Predicate::between("small", 0.5, 2.5), &[1]),
        (Predicate::is_in("small", [2.0, 255.5, f64::NAN]), &[1]),
        (Predicate::equal("real", 0), &[0]),
        (Predicate::equal("real", 0.1_f32), &[1]),
        (Predicate::greater("real", 0.1_f64), &[1, 2]),
        (Predicate::equal("price", 19.99), &[2]),
        (Predicate::greater("price", "-1.501"), &[0, 1, 2]),
        (Predicate::less_or_equal("price", "-1.499"), &[0]),
        (Predicate::less("price", i128::MAX), &[0, 1, 2]),
        (Predicate::equal("time", "1970-01-01 02:00:00"), &[1]),
        (Predicate::greater_or_equal("time", "1970-01-01T01:00:00.5Z"), &[2]),
        (Predicate::less("time", 3600), &[0]),
        (Predicate::less("day", "1969-12-31 12:00:00"), &[0]),
        (Predicate::equal("day", "1970-01-02"), &[2]),
        (Predicate::like("word", "50\\%"), &[0]),
        (!Predicate::like("word", "5%"), &[2]),
        (Predicate::equal("flag", false).or(Predicate::is_null("flag")), &[1, 3]),
        (!Predicate::equal("flag", true).and(Predicate::equal("part", 7)), &[1]),
        (Predicate::equal("part", 8), &[]),
    ];
    for (filter, expected) in cases {
        assert_eq!(passing(&engine, &folder, filter.clone()).unwrap(), *expected, "{filter:?}");
        let options = ScanOptions::new().with_filter(filter.clone());
        assert_eq!(serde_json::from_str::<ScanOptions>(&serde_json::to_string(&options).unwrap()).unwrap(), options);
    }
}

#[test]
fn a_filter_that_makes_no_sense_names_its_column() {
    let (engine, folder) = (engine(16), kinds());
    let term = || Predicate::is_null("id");
    let deep =
        (0..100_000).fold(term(), |inner, level| if level % 2 == 0 { inner.and(term()) } else { inner.or(term()) });
    for (filter, expected) in [
        (Predicate::equal("smal", 1), "small"),
        (Predicate::equal("small", "1"), r#"column "small": the filter cannot compare values of type UInt8 with "1""#),
        (Predicate::less("time", "yesterday"), r#"with "yesterday""#),
        (Predicate::less("price", "1,5"), r#"with "1,5""#),
        (Predicate::like("id", "1%"), r#"column "id": the filter cannot be used: only text"#),
        (Predicate::equal("real", (1_i64 << 53) + 1), "with 9007199254740993"),
        (deep, "more than 32 deep"),
    ] {
        let error = passing(&engine, &folder, filter).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(expected), "{error}");
    }
    let long = (0..100_000).fold(Predicate::equal("id", 2), |list, id| list.or(Predicate::equal("id", id + 10)));
    assert_eq!(passing(&engine, &folder, long).unwrap(), [2]);
}

#[test]
fn the_rows_that_pass_come_back_in_columns_of_every_type() {
    for seed in 0..24 {
        let (folder, rng) = (Folder::new(), &mut StdRng::seed_from_u64(seed));
        let batches = random::file(seed, 600).0;
        let with_dice = |batch: &RecordBatch| {
            let dice: ArrayRef =
                Arc::new(Int8Array::from_iter_values((0..batch.num_rows()).map(|_| rng.random_range(0..100))));
            let mut schema = SchemaBuilder::from(batch.schema_ref().as_ref());
            schema.push(Field::new("dice", dice.data_type().clone(), false));
            RecordBatch::try_new(schema.finish().into(), [batch.columns(), &[dice]].concat()).unwrap()
        };
        let batches = Vec::from_iter(batches.iter().map(with_dice));
        let path =
            folder.put("t.arrows", &random::write(&batches, random::Style { stream: true, ..Default::default() }));
        let hooks = Hooks { chunk_bytes: Some(4096), packs_everything: seed % 2 == 0, ..Hooks::default() };
        let engine = builder(32).with_hooks(hooks).build().unwrap();
        let (width, limit) = (batches[0].num_columns(), [2, 50, 100][seed as usize % 3]);
        let dice = Vec::from_iter(
            batches.iter().flat_map(|batch| batch.column(width - 1).as_primitive::<Int8Type>().values()),
        );
        let options = ScanOptions::new().with_batch_rows_max(200).with_filter(Predicate::less("dice", limit));
        for _ in 0..2 {
            let found = engine.scan(&path, &options).unwrap().into_iter().collect::<Result<Vec<_>>>().unwrap();
            assert!(found.iter().all(|batch| batch.num_rows() <= 200));
            for at in 0..width {
                let expected = column(&batches, at).into_iter().zip(&dice).filter(|(_, dice)| ***dice < limit);
                assert!(
                    column(&found, at).into_iter().eq(expected.map(|(value, _)| value)),
                    "seed {seed}, column {at}"
                );
            }
        }
    }
}

/// What a filter costs a new engine, and the rows that pass it.
fn cold(folder: &Folder, filter: Predicate) -> (Usage, Vec<i64>) {
    let engine = engine(64);
    let found = passing(&engine, folder, filter).unwrap();
    (engine.stats().usage, found)
}

#[test]
fn an_index_finds_a_range_by_its_zones_and_an_id_by_its_bloom_filters() {
    let (folder, rows) = (Folder::new(), 1 << 20);
    // Neighbouring ids are in different parts of the file, so bounds rule nothing out.
    let owner = |row: i64| row % 1000 * 8 + row / (128 << 10);
    let hash = |owner: i64| owner.wrapping_mul(0x2545_f491_4f6c_dd1d);
    let columns = batch([
        ("id", Arc::new(Int64Array::from_iter_values(0..rows))),
        ("userId", Arc::new(Int32Array::from_iter_values((0..rows).map(|row| owner(row) as i32)))),
        ("grid", Arc::new(Int32Array::from_iter_values((0..rows).map(|row| owner(row) as i32)))),
        ("device", Arc::new(Int64Array::from_iter_values((0..rows).map(|row| hash(owner(row)))))),
        ("trace_id", strings((0..rows).map(|row| owner(row).to_string()))),
    ]);
    folder.write("t.arrow", &[columns]);
    let expected = Vec::from_iter((0..rows).filter(|&row| owner(row) == 4003));
    let filters = [
        Predicate::equal("userId", 4003),
        Predicate::is_in("device", [hash(4003), 5]),
        Predicate::equal("trace_id", "4003"),
    ];
    engine(64).table(folder.path()).snapshot().wait().unwrap().build_index().wait().unwrap();
    for is_packed in [false, true] {
        if is_packed {
            engine(64).table(folder.path()).pack(&PackOptions::new()).wait().unwrap();
        }
        for filter in &filters {
            let (usage, found) = cold(&folder, filter.clone());
            assert!(found == expected && usage.pruned_morsels * 8 == usage.morsels * 7, "{filter:?}: {usage:?}");
        }
        let (usage, found) = cold(&folder, Predicate::equal("grid", 4003));
        assert!(found == expected && usage.pruned_morsels == 0, "{usage:?}");
        let (usage, found) = cold(&folder, Predicate::between("id", 500_000, 500_009));
        assert!(found.len() == 10 && usage.pruned_morsels == usage.morsels - 1, "{usage:?}");
    }
}

#[test]
fn a_filter_holds_in_a_range_of_rows_in_one_batch_and_for_columns_that_files_lack() {
    let (engine, folder) = (engine(16), Folder::new());
    let first = folder.write("0.arrow", &[numbers(0..100), numbers(100..200)]);
    folder.write("1.arrow", &[batch([("id", Arc::new(Int32Array::from(vec![200, 201])))])]);
    assert_eq!(passing(&engine, &folder, Predicate::is_null("twice")).unwrap(), [200, 201]);
    assert_eq!(passing(&engine, &folder, Predicate::greater("id", 198)).unwrap(), [199, 200, 201]);

    let options = ScanOptions::new()
        .with_rows(10..50)
        .with_filter(Predicate::greater("twice", 90))
        .with_filter(Predicate::less("id", 148));
    let all = |scan: ringscan::Scan| {
        concat_batches(&scan.schema(), &scan.into_iter().collect::<Result<Vec<_>>>().unwrap()).unwrap()
    };
    assert_eq!(ids(&all(engine.scan(&first, &options).unwrap())), 46..50);
    let second = &engine.table(&first).snapshot().wait().unwrap().batches().wait().unwrap()[1];
    engine.prefetch_with(second, &options).unwrap().wait().unwrap();
    assert_eq!(ids(&all(engine.materialize_with(second, &options).unwrap())), 110..148);
}

#[test]
fn a_few_rows_of_views_do_not_keep_the_text_of_all_and_a_type_of_no_bytes_keeps_its_rows() {
    let (engine, folder) = (engine(16), Folder::new());
    let texts = StringViewArray::from_iter_values((0..10_000).map(|row| format!("{row:050}")));
    let nothing = FixedSizeBinaryArray::try_new_with_len(0, Vec::<u8>::new().into(), None, 10_000).unwrap();
    let ids = Int64Array::from_iter_values(0..10_000);
    let path = folder
        .write("t.arrow", &[batch([("id", Arc::new(ids)), ("text", Arc::new(texts)), ("nothing", Arc::new(nothing))])]);
    let found = scan(&engine, &path, &ScanOptions::new().with_filter(Predicate::is_in("id", [7, 9]))).unwrap();
    assert!(
        found[0].num_rows() == 2 && found[0].get_array_memory_size() < 2000,
        "{}",
        found[0].get_array_memory_size()
    );
}
