//! Any range of rows comes back exactly.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use rand::prelude::*;
use ringscan_packing::{Encoding, PLAIN_BYTES_MAX, Rows, can_pack, dictionaries_of, pack};

use crate::random;
use crate::values::{LENGTHS, check_round_trip, column, leaf_types};

#[test]
fn every_leaf_type_comes_back_bit_for_bit() {
    let (mut encodings, types) = (BTreeSet::new(), leaf_types());
    for seed in 0..40 * types.len() {
        let (data_type, mut rng) = (&types[seed % types.len()], StdRng::seed_from_u64(seed as u64));
        println!("seed {seed}: {data_type}");
        let (skipped, len) = (rng.random_range(0..11), *LENGTHS.choose(&mut rng).unwrap());
        let array = column(data_type, skipped + len + 3, &mut rng).slice(skipped, len);
        encodings.insert(check_round_trip(&array, &mut rng).encoding());
    }
    assert_eq!(encodings, Encoding::ALL.into_iter().filter(|&encoding| encoding != Encoding::Nested).collect());
}

#[test]
fn every_width_comes_back_with_outliers_on_both_sides() {
    let mut rng = StdRng::seed_from_u64(1);
    for width in 0..=64 {
        for base in [i64::MIN, -(1 << 40), -1, 0, i64::MAX - 100] {
            let near_base = |_| base.wrapping_add(rng.random::<u64>().unbounded_shr(64 - width) as i64);
            let mut values = Vec::from_iter((0..2050).map(near_base));
            (values[0], values[1023], values[1024], values[2049]) = (i64::MIN, i64::MAX, 0, -1);
            check_round_trip(&(Arc::new(Int64Array::from(values)) as _), &mut rng);
        }
    }
}

#[test]
fn nested_types_come_back_or_are_declined() {
    let mut counts = [0, 0];
    for seed in 0..250 {
        println!("seed {seed}");
        let mut rng = StdRng::seed_from_u64(seed);
        for array in random::file(seed, 1100).0.iter().flat_map(RecordBatch::columns) {
            if can_pack(array.data_type()) {
                let skipped = rng.random_range(0..=array.len() / 2);
                check_round_trip(&array.slice(skipped, array.len() - skipped), &mut rng);
            } else {
                assert!(pack(std::slice::from_ref(array), usize::MAX).is_none());
            }
            counts[usize::from(can_pack(array.data_type()))] += 1;
        }
    }
    assert!(counts[0] > 100 && counts[1] > 500, "{counts:?}");
}

#[test]
fn types_with_no_bytes_keep_their_rows() {
    let nulls = Some(NullBuffer::from(vec![true, false, true]));
    let item = Arc::new(Field::new("item", DataType::Int32, true));
    let no_items = Arc::new(Int32Array::from(Vec::<i32>::new()));
    let arrays: [ArrayRef; 5] = [
        Arc::new(NullArray::new(3)),
        Arc::new(StructArray::new_empty_fields(3, nulls.clone())),
        Arc::new(FixedSizeBinaryArray::try_new_with_len(0, Vec::<u8>::new().into(), nulls.clone(), 3).unwrap()),
        Arc::new(FixedSizeListArray::try_new_with_length(item.clone(), 0, no_items.clone(), None, 3).unwrap()),
        Arc::new(ListArray::new(item, OffsetBuffer::new_zeroed(3), no_items, nulls)),
    ];
    for array in arrays {
        assert_eq!(check_round_trip(&array, &mut StdRng::seed_from_u64(0)).rows(), 3);
    }
}

/// A stream may replace a dictionary between two batches that are packed together.
#[test]
fn keys_are_checked_against_the_dictionary_that_is_given() {
    let words = |count| Arc::new(StringArray::from_iter_values((0..count).map(|at| format!("w{at}"))));
    let first: ArrayRef = Arc::new(DictionaryArray::new(Int8Array::from(vec![99, 98]), words(100)));
    let second: ArrayRef = Arc::new(DictionaryArray::new(Int8Array::from(vec![None, Some(1)]), words(2)));
    let packed = pack(&[first.clone(), second.clone()], usize::MAX).unwrap();
    assert_eq!(&packed.unpack(0..2, &dictionaries_of(&first)).unwrap(), &first);
    assert_eq!(&packed.unpack(2..4, &dictionaries_of(&second)).unwrap(), &second);
    assert!(packed.unpack(0..2, &dictionaries_of(&second)).is_err());
    assert!(packed.unpack(0..2, &[]).is_err());
    assert!(packed.unpack(0..2, &[Arc::new(Int8Array::from(vec![0; 100]))]).is_err());
    assert!(packed.unpack(3..5, &dictionaries_of(&second)).is_err());
}

#[test]
fn unpacked_arrays_do_not_keep_the_packed_bytes_alive() {
    let mut rng = StdRng::seed_from_u64(2);
    for data_type in leaf_types().iter().cycle().take(300) {
        let packed = pack(&[column(data_type, 1500, &mut rng)], usize::MAX).unwrap();
        let holders = packed.bytes().strong_count();
        let _arrays = [packed.unpack(0..1500, &[]).unwrap(), packed.unpack(8..10, &[]).unwrap()];
        assert_eq!(packed.bytes().strong_count(), holders, "{data_type}");
    }
}

#[test]
fn arrays_past_the_limit_or_of_mixed_types_are_declined() {
    let large = StringViewArray::from(vec!["x".repeat(1 << 20)]);
    let repeated = |times| arrow::compute::take(&large, &UInt8Array::from(vec![0; times]), None).unwrap();
    assert!(pack(&[repeated(3)], usize::MAX).is_some());
    assert!(pack(&[repeated((PLAIN_BYTES_MAX >> 20) + 1)], usize::MAX).is_none());
    assert!(pack(&[repeated(1), Arc::new(StringArray::from(vec!["x"]))], usize::MAX).is_none());
    assert!(pack(&[], usize::MAX).is_none());
}

#[test]
fn wide_integers_come_back_in_32_bits_only_from_blocks_where_all_fit() {
    let (least, greatest) = (i64::from(i32::MIN), i64::from(i32::MAX));
    // The second block starts at `first`, has 1,024 different values, and may have an outlier.
    for (first, outlier, fits) in [
        (-5, None, true),
        (least, None, true),
        (least - 1, None, false),
        (greatest - 1023, None, true),
        (greatest - 1022, None, false),
        (0, Some(greatest), true),
        (0, Some(greatest + 1), false),
        (0, Some(1 << 32), false),
    ] {
        let mut values = Vec::from_iter((0..1024).chain(first..first + 1024));
        values[1500] = outlier.unwrap_or(values[1500]);
        let integers: ArrayRef = Arc::new(Int64Array::from(values.clone()));
        for data_type in [DataType::Int64, DataType::Decimal128(20, 0)] {
            let packed = pack(&[arrow::compute::cast(&integers, &data_type).unwrap()], usize::MAX).unwrap();
            let narrow =
                |rows| Some(Vec::from_iter(packed.select_narrow(&rows)?.values().iter().map(|&it| i64::from(it))));
            assert_eq!(narrow(Rows::Range(3..1024)).unwrap(), values[3..1024]);
            assert_eq!(narrow(Rows::Range(1000..2048)), fits.then(|| values[1000..].to_vec()), "{first} {outlier:?}");
            let picked = narrow(Rows::Picked { first: 1000, distances: &[0, 500] });
            assert_eq!(picked, fits.then(|| vec![1000, values[1500]]));
        }
    }
    // These bits are -1 to -2,048 only to a reader that takes them for signed.
    let huge: ArrayRef = Arc::new(UInt64Array::from_iter_values(u64::MAX - 2047..=u64::MAX));
    assert_eq!(pack(&[huge], usize::MAX).unwrap().select_narrow(&Rows::Range(0..2048)), None);
}
