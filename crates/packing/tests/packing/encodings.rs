//! Each kind of column gets the encoding that suits it, and is as small as that encoding allows.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use rand::prelude::*;
use ringscan_packing::Encoding::{self, *};
use ringscan_packing::pack;

use crate::values::check_round_trip;

const ROWS: usize = 16 << 10;

fn values<T>(mut value_at: impl FnMut(usize, &mut StdRng) -> T) -> Vec<T> {
    let mut rng = StdRng::seed_from_u64(0);
    (0..ROWS).map(|row| value_at(row, &mut rng)).collect()
}

fn int64(value_at: impl FnMut(usize, &mut StdRng) -> i64) -> Int64Array {
    values(value_at).into()
}

#[track_caller]
fn check(array: impl Array + 'static, encoding: Encoding, bits_per_row_max: f64) {
    let packed = check_round_trip(&(Arc::new(array) as _), &mut StdRng::seed_from_u64(0));
    let bits_per_row = (packed.bytes().len() * 8) as f64 / ROWS as f64;
    assert!(
        packed.encoding() == encoding && bits_per_row <= bits_per_row_max,
        "{:?}: {bits_per_row}",
        packed.encoding()
    );
}

#[test]
fn one_value_or_none_is_a_constant() {
    check(int64(|_, _| i64::MIN), Constant, 0.02);
    check(Int64Array::new_null(ROWS), Constant, 0.01);
    check(BooleanArray::from(vec![true; ROWS]), Constant, 0.02);
    check(StringArray::from(vec!["always"; ROWS]), Constant, 0.3);
}

#[test]
fn integers_take_the_bits_of_their_range_in_each_block() {
    check(int64(|_, rng| rng.random_range(-500_000..500_000)), BitPacked, 20.2);
    check(int64(|row, _| 1_767_225_600_000 + row as i64), BitPacked, 10.2);
    check(UInt8Array::from(values(|_, rng| rng.random_range(120..136))), BitPacked, 4.2);
    check(Decimal128Array::from(values(|_, rng| rng.random_range(-9999..9999))), BitPacked, 15.2);
    let keys = Int32Array::from(values(|_, rng| rng.random_range(0..4)));
    check(DictionaryArray::new(keys, Arc::new(StringArray::from(vec!["a", "b", "c", "d"]))), BitPacked, 2.2);
}

#[test]
fn outliers_and_what_lies_under_nulls_do_not_widen_a_block() {
    let time = |rng: &mut StdRng| 1_767_225_600_000 + rng.random_range(0..1 << 20);
    check(
        int64(|row, rng| if row % 100 == 7 { rng.random_range(1 << 50..1 << 60) } else { time(rng) }),
        BitPacked,
        21.1,
    );
    check(int64(|row, rng| if row % 100 == 7 { 0 } else { time(rng) }), BitPacked, 21.1);
    let nulls = NullBuffer::from(values(|row, _| row % 3 != 0));
    let over_garbage = values(|row, rng| if row % 3 == 0 { rng.random() } else { time(rng) });
    check(Int64Array::new(over_garbage.into(), Some(nulls)), BitPacked, 21.2);
}

#[test]
fn few_distinct_values_get_a_dictionary() {
    check(int64(|_, rng| rng.random_range(0..256_i64).wrapping_mul(0x2545_f491_4f6c_dd1d)), Dictionary, 9.2);
    check(Int32Array::from(values(|_, rng| 235 << rng.random_range(0..8))), Dictionary, 3.2);
    check(Float64Array::from(values(|_, rng| f64::from(rng.random_range(1..5)).sqrt() / 7.0)), Dictionary, 2.2);
    let words = values(|_, rng| format!("a word that is long: {}", rng.random_range(0..16)));
    check(StringArray::from(words.clone()), Dictionary, 4.5);
    check(StringViewArray::from(words), Dictionary, 4.5);
    check(LargeStringArray::from(values(|row, _| format!("session {:08}", row / 20))), Dictionary, 14.5);
}

#[test]
fn short_decimals_are_scaled_and_the_others_are_exceptions() {
    check(Float64Array::from(values(|_, rng| f64::from(rng.random_range(0..60_000)) / 100.0)), Scaled, 16.2);
    check(Float32Array::from(values(|_, rng| rng.random_range(-2000..2000) as f32 / 10.0)), Scaled, 12.2);
    let with_nan = |row, rng: &mut StdRng| if row % 100 == 0 { f64::NAN } else { rng.random_range(0..4000).into() };
    check(Float64Array::from(values(with_nan)), Scaled, 13.2);
}

#[test]
fn the_leaves_of_lists_and_structs_are_packed() {
    let (id, word) = (int64(|row, _| row as i64), StringArray::from(values(|row, _| ["left", "right"][row % 2])));
    let pairs = StructArray::try_from(vec![("id", Arc::new(id) as ArrayRef), ("word", Arc::new(word) as _)]).unwrap();
    let item = Arc::new(Field::new("item", DataType::Struct(pairs.fields().clone()), false));
    check(pairs.clone(), Nested, 11.5);
    check(ListArray::new(item, OffsetBuffer::from_lengths(vec![1; ROWS]), Arc::new(pairs), None), Nested, 22.0);
}

#[test]
fn values_that_do_not_pack_are_declined_under_a_limit() {
    let arrays: [ArrayRef; 4] = [
        Arc::new(int64(|_, rng| rng.random())),
        Arc::new(Float64Array::from(values(|_, rng| rng.random::<f64>() - 0.5))),
        Arc::new(StringArray::from(values(|_, rng| format!("{:032x}", rng.random::<u128>())))),
        Arc::new(BooleanArray::from(values(|_, rng| rng.random::<bool>()))),
    ];
    for array in arrays {
        let plain_bytes = check_round_trip(&array, &mut StdRng::seed_from_u64(0)).plain_bytes();
        assert!(pack(&[array], plain_bytes / 5 * 4).is_none());
    }
}
