//! Any range of rows equals the same rows of what was written, and costs about its own bytes.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{DataType, Field, Int32Type, UnionFields};
use rand::prelude::*;
use ringscan_ipc_reader::in_memory::MemoryFile;

use crate::file_of;
use crate::random::{self, CODECS, Style, values};

#[test]
fn random_windows_of_random_files_match() {
    for seed in 0..400 {
        let (batches, bytes) = random::file(seed, 150);
        let (file, mut rng) = (MemoryFile::open(&bytes, 16 << 10).unwrap(), StdRng::seed_from_u64(seed));
        assert_eq!(
            (file.index.schema().arrow(), file.batches.len()),
            (batches[0].schema_ref(), batches.len()),
            "seed {seed}"
        );
        for (batch, header) in batches.iter().zip(&file.batches) {
            for (at, written) in batch.columns().iter().enumerate() {
                let (column, expected) = (file.index.schema().column(&[at]).unwrap(), values(written));
                let mut reader = file.reader(header);
                reader.feed_bytes = rng.random_range(8..200);
                let mut cuts: Vec<_> =
                    (0..4).map(|_| rng.random_range(0..=written.len())).chain([0, written.len()]).collect();
                cuts.sort_unstable();
                for rows in cuts.windows(2).map(|cut| cut[0]..cut[1]).chain([0..written.len(), cuts[1]..cuts[3]]) {
                    let array = reader
                        .read(&column, rows.start as u64..rows.end as u64)
                        .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
                    array.to_data().validate_full().unwrap();
                    assert_eq!(
                        values(&array),
                        expected[rows.clone()],
                        "seed {seed}, rows {rows:?} of {}",
                        written.data_type()
                    );
                }
            }
        }
    }
}

const ROWS: usize = 200_000;

fn long_columns() -> Vec<ArrayRef> {
    let text = |row: usize| format!("a string that is not inline, {}", row * 7919);
    let numbers = Arc::new(Int64Array::from_iter((0..ROWS as i64).map(|row| (row % 9 != 0).then_some(row * row))));
    let run_ends = Int32Array::from_iter_values((1..=ROWS as i32 / 2).map(|run| run * 2));
    vec![
        numbers.clone(),
        Arc::new(StringArray::from_iter_values((0..ROWS).map(text))),
        Arc::new(StringViewArray::from_iter_values((0..ROWS).map(text))),
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
            (0..ROWS as i32).map(|row| Some([Some(row), None])),
        )),
        Arc::new(RunArray::try_new(&run_ends, &numbers.slice(0, ROWS / 2)).unwrap()),
    ]
}

#[test]
fn a_few_rows_of_a_long_column_need_few_bytes() {
    let scattered = (0..ROWS as i32).map(|row| (i64::from(row) * 7919 % ROWS as i64) as i32).collect();
    let item = Arc::new(Field::new("item", DataType::Int64, true));
    let list_views = ListViewArray::new(item, scattered, vec![1; ROWS].into(), long_columns().swap_remove(0), None);
    for written in long_columns().into_iter().chain([Arc::new(list_views) as _]) {
        let file = MemoryFile::open(&file_of(written.clone(), Style::default()), 1 << 20).unwrap();
        let mut reader = file.reader(&file.batches[0]);
        let array = reader.read(&file.index.schema().column(&[0]).unwrap(), 150_001..150_011).unwrap();
        assert_eq!(values(&array), values(&written.slice(150_001, 10)));
        assert!(reader.asked_bytes < 10_000, "{} bytes of {}", reader.asked_bytes, written.data_type());
    }
}

#[test]
fn windows_in_order_decompress_each_byte_once() {
    for written in long_columns() {
        let plain_bytes = file_of(written.clone(), Style::default()).len() as u64;
        for codec in &CODECS[1..] {
            let file =
                MemoryFile::open(&file_of(written.clone(), Style { codec: *codec, stream: false }), 1 << 20).unwrap();
            let (mut reader, column) = (file.reader(&file.batches[0]), file.index.schema().column(&[0]).unwrap());
            for start in (0..ROWS).step_by(5000) {
                let array = reader.read(&column, start as u64..start as u64 + 5000).unwrap();
                assert_eq!(values(&array.slice(4990, 10)), values(&written.slice(start + 4990, 10)));
            }
            assert!(reader.decompressed_bytes <= plain_bytes, "{codec:?} of {}", written.data_type());
        }
    }
}

#[test]
fn a_field_is_read_alone_and_is_null_where_its_struct_is() {
    let run_ends = RunArray::try_new(&Int32Array::from(vec![3]), &Int8Array::from(vec![5])).unwrap();
    let children: [(_, ArrayRef); 3] = [
        ("a", Arc::new(Int32Array::from(vec![Some(1), Some(2), None]))),
        ("b", Arc::new(StringArray::from(vec!["x".repeat(9000); 3]))),
        ("c", Arc::new(run_ends)),
    ];
    let (fields, children, _) = StructArray::try_from(children.to_vec()).unwrap().into_parts();
    let bytes = file_of(StructArray::new(fields, children, Some(vec![true, false, true].into())), Style::default());
    let file = MemoryFile::open(&bytes, 1 << 20).unwrap();
    let mut reader = file.reader(&file.batches[0]);
    let mut field = |at| values(&reader.read(&file.index.schema().column(&[0, at]).unwrap(), 0..3).unwrap());
    assert_eq!([field(0), field(2)], [["1", "∅", "∅"], ["5", "∅", "5"]]);
    assert!(reader.asked_bytes < 100);
}

#[test]
fn windows_of_views_match_wherever_the_views_point() {
    for seed in 0..40 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (rows, long_share) = (2000, [0.0, 0.02, 0.5, 1.0][seed as usize % 4]);
        let mut builder = StringViewBuilder::new().with_fixed_block_size(rng.random_range(100..40_000));
        for row in 0..rows {
            builder.append_value(format!("{row}{}", "é".repeat(if rng.random_bool(long_share) { 20 } else { 2 })));
        }
        let (views, buffers, _) = builder.finish().into_parts();
        let mut views = views.to_vec();
        for _ in 0..[0, 5, 2000][seed as usize % 3] {
            views.swap(rng.random_range(0..rows), rng.random_range(0..rows));
        }
        let nulls = rng.random_bool(0.5).then(|| (0..rows).map(|_| rng.random_bool(0.9)).collect());
        let written = StringViewArray::new(views.into(), buffers, nulls);
        let file = MemoryFile::open(&file_of(written.clone(), Style::default()), 1 << 20).unwrap();
        let (mut reader, column) = (file.reader(&file.batches[0]), file.index.schema().column(&[0]).unwrap());
        for start in [0, rng.random_range(0..rows), rng.random_range(0..rows)] {
            let end = rng.random_range(start..=rows);
            let array = reader.read(&column, start as u64..end as u64).unwrap();
            array.to_data().validate_full().unwrap();
            assert_eq!(array.as_string_view(), &written.slice(start, end - start), "seed {seed}");
        }
    }
}

#[test]
fn a_union_with_no_members_is_read_as_the_null_type() {
    for offsets in [None, Some(Vec::new().into())] {
        let union = UnionArray::try_new(UnionFields::empty(), Vec::new().into(), offsets, Vec::new()).unwrap();
        let item = Arc::new(Field::new("item", union.data_type().clone(), true));
        let lists = ListArray::new(item, arrow::buffer::OffsetBuffer::new_zeroed(2), Arc::new(union.clone()), None);
        let columns = [("lists", Arc::new(lists) as ArrayRef), ("after", Arc::new(Int32Array::from(vec![4, 5])))];
        let bytes = random::write(&[RecordBatch::try_from_iter(columns).unwrap()], Style::default());
        let file = MemoryFile::open(&bytes, 1 << 20).unwrap();
        let read = |at| file.reader(&file.batches[0]).read(&file.index.schema().column(&[at]).unwrap(), 0..2).unwrap();
        assert_eq!(read(0).data_type(), &DataType::new_list(DataType::Null, true));
        assert_eq!([values(&read(0)), values(&read(1))], [["[]", "[]"], ["4", "5"]]);
        assert_eq!(crate::read(&file_of(union, Style::default())), Ok(Vec::new()));
    }
}
