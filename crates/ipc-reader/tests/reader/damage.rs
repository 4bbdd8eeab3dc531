//! Broken files give errors and never panics, and what lies under a null does not count as broken.

use std::path::Path;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field, Int32Type, UnionFields};
use arrow::ipc::CompressionType;
use rand::prelude::*;
use ringscan_ipc_reader::Error;
use ringscan_ipc_reader::in_memory::{MemoryFile, exercise};

use crate::random::{self, Style};
use crate::{file_of, read};

/// Replaces the first place that has `from`.
fn patch(mut bytes: Vec<u8>, from: impl AsRef<[u8]>, to: impl AsRef<[u8]>) -> Vec<u8> {
    let at = bytes.windows(from.as_ref().len()).position(|window| window == from.as_ref()).unwrap();
    bytes[at..at + to.as_ref().len()].copy_from_slice(to.as_ref());
    bytes
}

fn ints(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[track_caller]
fn check_error(bytes: &[u8], expected: &str) {
    let error = read(bytes).unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}

#[test]
fn flipped_bytes_never_panic() {
    let corpus = std::env::var_os("RINGSCAN_FUZZ_CORPUS");
    let mut refused = 0;
    for seed in 0..250 {
        let ((_, bytes), mut rng) = (random::file(seed, 12), StdRng::seed_from_u64(seed));
        exercise(&bytes).unwrap();
        if let Some(corpus) = &corpus {
            std::fs::create_dir_all(corpus).unwrap();
            std::fs::write(Path::new(corpus).join(format!("seed-{seed}")), &bytes).unwrap();
        }
        for _ in 0..60 {
            let mut broken = bytes.clone();
            for _ in 0..rng.random_range(1..4) {
                let at = rng.random_range(0..broken.len());
                broken[at] = [0, 0xff, 0x7f, 0x80, broken[at] ^ 1, rng.random()][rng.random_range(0..6)];
            }
            refused += usize::from(exercise(&broken).is_err());
        }
    }
    assert!(refused > 3000, "only {refused} were refused, so the flips miss the structure");
}

#[test]
fn a_cut_file_is_an_error_and_a_cut_stream_is_one_unless_it_ends_between_messages() {
    for seed in 0..30 {
        let (batches, bytes) = random::file(seed, 12);
        let opened = (0..bytes.len()).filter(|&len| MemoryFile::open(&bytes[..len], 4096).is_ok());
        for len in opened {
            let whole_message = !bytes.starts_with(b"ARROW1") && bytes[len..].starts_with(&[0xff; 4]);
            assert!(whole_message, "seed {seed}: {len} of {} bytes and {} batches", bytes.len(), batches.len());
        }
    }
}

#[test]
fn a_footer_or_an_end_marker_cannot_hide_batches() {
    let batch = RecordBatch::try_from_iter([("c", Arc::new(Int64Array::from(vec![7; 50])) as ArrayRef)]).unwrap();
    let mut bytes = random::write(&[batch.clone(), batch.clone(), batch.clone()], Style::default());
    let first_batch = (9..).find(|&at| bytes[at..].starts_with(&[0xff; 4])).unwrap();
    bytes = patch(bytes, ints(&[3, first_batch as i32, 0]), ints(&[2]));
    check_error(&bytes, "batches that its footer does not list");

    let stream = random::write(&[batch], Style { stream: true, codec: None });
    check_error(&[stream.clone(), stream].concat(), "goes on after its end marker");
}

#[test]
fn other_formats_are_named() {
    check_error(b"", "empty");
    check_error(b"FEA1\0\0\0\0", "Feather v1");
    check_error(b"PAR1\x15\x04\x15\x00", "--input-format parquet");
    check_error(b"\xef\xbb\xbfid,name\r\n1,Zo\xc3\xab\r\n", "--input-format csv");
    check_error(b"PAR1,PAR2\n1,2\n", "CSV");
    check_error(b"{\"a\": 1}\n", "JSON");
    check_error(b"\x1f\x8b\x08\0\0\0", "gzip");
    check_error(&[0; 64], "not Arrow IPC");
}

#[test]
fn bad_values_are_errors_unless_they_are_null() {
    let strings = |nulls: Option<NullBuffer>| {
        let (offsets, bytes, _) =
            StringArray::from(vec!["first", "a rather long BAD one", "third", "last"]).into_parts();
        StringArray::new(offsets, bytes, nulls)
    };
    let masks = [None, Some(NullBuffer::from(vec![true, false, false, true]))];
    for nulls in masks {
        let check = |bytes: Vec<u8>, cause: &str, expected: [&str; 4]| match nulls {
            None => check_error(&bytes, cause),
            Some(_) => assert_eq!(read(&bytes).unwrap(), expected),
        };
        let (plain, expected) = (file_of(strings(nulls.clone()), Style::default()), ["first", "∅", "∅", "last"]);
        check(patch(plain.clone(), "BAD", [0xff]), "UTF-8", expected);
        check(patch(plain, ints(&[5, 26]), ints(&[5, -9])), "offsets", expected);

        let (views, buffers, _) = StringViewArray::from(&strings(None)).into_parts();
        let views = file_of(StringViewArray::new(views, buffers, nulls.clone()), Style::default());
        check(patch(views.clone(), "BAD", [0xff]), "UTF-8", expected);
        check(patch(views, [&ints(&[21])[..], b"a ra"].concat(), ints(&[i32::MAX])), "shorter", expected);

        let values = Arc::new(StringArray::from(vec!["first", "x", "y", "last"]));
        let keys = DictionaryArray::new(Int32Array::new(vec![0, 2, 1, 3].into(), nulls.clone()), values);
        check(patch(file_of(keys.clone(), Style::default()), ints(&[0, 2, 1, 3]), ints(&[0, -1, 99])), "key", expected);

        let fields = vec![Field::new("s", DataType::Utf8, true), Field::new("k", keys.data_type().clone(), true)];
        let keys = DictionaryArray::<Int32Type>::new(vec![0, 2, 1, 3].into(), keys.values().clone());
        let nested = file_of(
            StructArray::new(fields.into(), vec![Arc::new(strings(None)), Arc::new(keys)], nulls.clone()),
            Style::default(),
        );
        let expected = ["{s: first, k: first}", "∅", "∅", "{s: last, k: last}"];
        check(patch(nested.clone(), "BAD", [0xff]), "UTF-8", expected);
        check(patch(nested, ints(&[0, 2, 1, 3]), ints(&[0, -1, 99])), "key", expected);
    }
}

#[test]
fn offsets_may_start_above_zero() {
    let bytes = file_of(StringArray::from(vec!["skipfirst", "second"]), Style::default());
    assert_eq!(read(&patch(bytes, ints(&[0, 9, 15]), ints(&[4]))).unwrap(), ["first", "second"]);
}

#[test]
fn limits_are_refused_quickly() {
    let nest = |depth| (1..depth).fold(DataType::Int8, |inner, _| DataType::new_list(inner, true));
    assert_eq!(read(&file_of(new_null_array(&nest(64), 1), Style::default())).unwrap(), ["∅"]);
    for depth in [65, 100] {
        assert!(matches!(read(&file_of(new_null_array(&nest(depth), 1), Style::default())), Err(Error::Limit(_))));
    }

    let zeros = file_of(Int64Array::from(vec![0; 12_345]), Style { stream: false, codec: Some(CompressionType::ZSTD) });
    let claim = |bytes: i64| patch(zeros.clone(), (12_345_i64 * 8).to_le_bytes(), bytes.to_le_bytes());
    assert!(matches!(read(&claim(1 << 50)), Err(Error::Limit(_))));
    check_error(&claim(1 << 30), "cannot hold");
    check_error(&claim(12_346 * 8), "the length that it claims");
}

#[test]
fn an_offset_that_wraps_when_it_is_rebased_is_an_error() {
    let bytes = file_of(StringArray::from(vec!["skipfirst", "second", "third"]), Style::default());
    for middle in [i32::MIN, i32::MIN + 3, -1, 3, 21, i32::MAX] {
        check_error(&patch(bytes.clone(), ints(&[0, 9, 15, 20]), ints(&[4, middle])), "offsets");
    }
}

#[test]
fn leftovers_after_a_short_view_are_cleared() {
    let bytes = file_of(StringViewArray::from(vec!["short", "a value that is not short"]), Style::default());
    assert_eq!(read(&patch(bytes, "short\0\0", b"short\xffx")).unwrap(), ["short", "a value that is not short"]);
}

#[test]
fn an_unknown_type_code_is_an_error_unless_it_is_under_a_null() {
    let members = UnionFields::try_new([77], [Field::new("n", DataType::Int32, true)]).unwrap();
    let numbers = Arc::new(Int32Array::from(vec![1, 2, 3]));
    for offsets in [None, Some(vec![0, 1, 2].into())] {
        let union = UnionArray::try_new(members.clone(), vec![77; 3].into(), offsets, vec![numbers.clone()]).unwrap();
        let (fields, children, _) = StructArray::try_from(vec![("u", Arc::new(union) as _)]).unwrap().into_parts();
        let damaged = |nulls| {
            let bytes = file_of(StructArray::new(fields.clone(), children.clone(), nulls), Style::default());
            patch(bytes, [77, 77, 77], [77, 5])
        };
        check_error(&damaged(None), "unknown type code 5");
        assert_eq!(read(&damaged(Some(vec![true, false, true].into()))).unwrap(), ["{u: {n=1}}", "∅", "{u: {n=3}}"]);
    }
}
