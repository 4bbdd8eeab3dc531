//! Damaged bytes give an error or a valid array, and never a panic.

use std::fs;
use std::path::PathBuf;

use arrow::array::{Array, ArrayData, ArrayRef, Int64Array, RecordBatch, StringArray, make_array};
use arrow::buffer::Buffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use rand::prelude::*;
use ringscan_packing::{PLAIN_BYTES_MAX, PackedArray, dictionaries_of, pack};

use crate::values::{column, leaf_types};
use crate::{fuzzed, random};

fn damaged(bytes: &[u8], rng: &mut StdRng) -> Buffer {
    let mut bytes = bytes.to_vec();
    // Lengths, encodings and descriptors are near the two ends.
    let near = rng.random_range(0..bytes.len()).min(rng.random_range(0..200));
    let at = *[near, bytes.len() - 1 - near, rng.random_range(0..bytes.len())].choose(rng).unwrap();
    match rng.random_range(0..4) {
        0 => bytes.truncate(at / 8 * 8),
        1 => bytes[at] = *[0, 1, 0x80, 0xff].choose(rng).unwrap(),
        _ => bytes[at] ^= 1 << rng.random_range(0..8),
    }
    Buffer::from(bytes.as_slice())
}

#[test]
fn flipped_and_cut_bytes_give_an_error_or_a_valid_array() {
    let (mut rng, mut counts) = (StdRng::seed_from_u64(0), [0, 0]);
    let mut arrays: Vec<ArrayRef> =
        leaf_types().iter().cycle().take(150).map(|it| column(it, 1100, &mut rng)).collect();
    for seed in 0..60 {
        arrays.extend(random::file(seed, 300).0.iter().flat_map(RecordBatch::columns).cloned());
    }
    for array in &arrays {
        let Some(packed) = pack(std::slice::from_ref(array), usize::MAX) else { continue };
        for _ in 0..30 {
            let unpacked = PackedArray::open(damaged(packed.bytes(), &mut rng), array.data_type()).and_then(|opened| {
                assert!(opened.plain_bytes() <= PLAIN_BYTES_MAX);
                opened.unpack(0..opened.rows().min(5000), &dictionaries_of(array))
            });
            if let Ok(unpacked) = &unpacked {
                unpacked.to_data().validate_full().unwrap();
                assert_eq!(unpacked.data_type(), array.data_type());
            }
            counts[usize::from(unpacked.is_ok())] += 1;
        }
    }
    assert!(counts.iter().all(|&count| count > 2000), "{counts:?}");
}

/// Random rows of one of the fuzzer's types.
fn seed_array(data_type: &DataType, len: usize, rng: &mut StdRng) -> ArrayRef {
    let mut child = |field: &FieldRef, len| match seed_array(field.data_type(), len, rng) {
        array if field.is_nullable() || array.null_count() == 0 => array.to_data(),
        _ => cast(&Int64Array::from_iter_values(0..len as i64), field.data_type()).unwrap().to_data(),
    };
    let data = ArrayData::builder(data_type.clone()).len(len);
    let data = match data_type {
        DataType::Null => data,
        DataType::Dictionary(..) => {
            return cast(&StringArray::from_iter_values((0..len).map(|row| (row % 9).to_string())), data_type).unwrap();
        }
        DataType::List(item) | DataType::Map(item, _) => {
            data.add_buffer(Buffer::from_iter((0..=len as i32).map(|row| row / 2))).add_child_data(child(item, len / 2))
        }
        DataType::LargeList(item) => {
            data.add_buffer(Buffer::from_iter(0..=len as i64)).add_child_data(child(item, len))
        }
        DataType::FixedSizeList(item, size) => data.add_child_data(child(item, len * *size as usize)),
        DataType::Struct(fields) => data.child_data(fields.iter().map(|field| child(field, len)).collect()),
        leaf => return column(leaf, len, rng),
    };
    make_array(data.build().unwrap())
}

#[test]
fn the_fuzzers_seeds_are_sound_before_any_damage() {
    let (corpus, mut rng) = (std::env::var_os("RINGSCAN_FUZZ_CORPUS").map(PathBuf::from), StdRng::seed_from_u64(0));
    for (pick, data_type) in (0_u8..).zip(fuzzed::TYPES.iter()) {
        for (seed, len) in [3, 70, 70, 300, 300, 1100, 1100, 2100].into_iter().enumerate() {
            let packed = pack(&[seed_array(data_type, len, &mut rng)], usize::MAX).unwrap();
            let input = [&[pick], packed.bytes().as_slice()].concat();
            assert!(fuzzed::unpack(&input), "{data_type}");
            if let Some(corpus) = &corpus {
                fs::create_dir_all(corpus)
                    .and_then(|()| fs::write(corpus.join(format!("seed-{pick}-{seed}")), input))
                    .unwrap();
            }
        }
    }
}

#[test]
fn a_few_bytes_cannot_stand_for_a_huge_array() {
    let constant = |rows: u64| Buffer::from_vec(vec![rows, 1, 0, 7]);
    let open = |rows| PackedArray::open(constant(rows), &arrow::datatypes::DataType::Int64);
    assert_eq!(open(1000).unwrap().plain_bytes(), 8000);
    assert!(open(PLAIN_BYTES_MAX as u64 / 8 + 1).is_err() && open(u64::MAX).is_err());
}
