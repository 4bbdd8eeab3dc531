//! Seeded columns whose values are awkward to pack, and the check that they come back.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{IntervalUnit, TimeUnit};
use rand::prelude::*;
use ringscan_packing::{PackedArray, Rows, dictionaries_of, pack};

pub(crate) const LENGTHS: [usize; 12] = [0, 1, 2, 63, 64, 65, 1023, 1024, 1025, 2048, 3000, 5121];

pub(crate) fn leaf_types() -> Vec<DataType> {
    let integers = [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
    let zoned = Timestamp(TimeUnit::Nanosecond, Some("Asia/Tokyo".into()));
    let times = [Date32, Date64, zoned, Time32(TimeUnit::Second), Duration(TimeUnit::Microsecond)];
    let intervals = [IntervalUnit::YearMonth, IntervalUnit::DayTime, IntervalUnit::MonthDayNano].map(Interval);
    let decimals = [Decimal32(9, 2), Decimal64(18, 0), Decimal128(38, 10), Decimal256(76, -3)];
    let others = [Float16, Float32, Float64, Boolean, FixedSizeBinary(5), FixedSizeBinary(16)];
    let strings = [Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView];
    [&integers[..], &times, &intervals, &decimals, &others, &strings].concat()
}

/// Whatever lies under the nulls is as random as can be.
pub(crate) fn column(data_type: &DataType, len: usize, rng: &mut StdRng) -> ArrayRef {
    let null_share = *[0.0, 0.0, 0.01, 0.5, 0.99, 1.0].choose(rng).unwrap();
    let nulls = (null_share > 0.0).then(|| NullBuffer::from_iter((0..len).map(|_| !rng.random_bool(null_share))));
    let mut words = match data_type {
        Float32 | Float64 if rng.random_bool(0.7) => decimal_floats(*data_type == Float32, len, rng),
        _ => words(len, rng),
    };
    for (word, is_valid) in words.iter_mut().zip(nulls.iter().flatten()) {
        *word = if is_valid { *word } else { rng.random() };
    }
    let width = match data_type {
        Boolean => return Arc::new(BooleanArray::new(words.iter().map(|word| word % 2 == 1).collect(), nulls)),
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => {
            let (offsets, data, _) = StringArray::from_iter_values(words.into_iter().map(text)).into_parts();
            return cast(&StringArray::new(offsets, data, nulls), data_type).unwrap();
        }
        FixedSizeBinary(width) => *width as usize,
        other => other.primitive_width().unwrap(),
    };
    // Half of the wide columns fit 64 bits.
    let high_bits = if rng.random() { 0 } else { 0x10 };
    let bytes_of = |word: u64| {
        let sign = if (word as i64) < 0 { 0xff } else { 0 };
        word.to_le_bytes().into_iter().chain(std::iter::repeat(sign ^ (high_bits & word as u8))).take(width)
    };
    let bytes = Buffer::from(Vec::from_iter(words.into_iter().flat_map(bytes_of)).as_slice());
    make_array(ArrayData::builder(data_type.clone()).len(len).nulls(nulls).add_buffer(bytes).build().unwrap())
}

fn extreme(rng: &mut StdRng) -> u64 {
    let sign_bit = 1_u64 << *[7, 15, 31, 63].choose(rng).unwrap();
    *[0, 1, u64::MAX, sign_bit, sign_bit - 1, sign_bit.wrapping_neg(), rng.random()].choose(rng).unwrap()
}

/// Values of any width around any base, or a few distinct ones, with some share of extremes among them.
fn words(len: usize, rng: &mut StdRng) -> Vec<u64> {
    let (base, width) = (extreme(rng).wrapping_sub(rng.random_range(0..3)), rng.random_range(0..=64));
    let few = Vec::from_iter((0..*[1, 2, 7, 300].choose(rng).unwrap()).map(|_| extreme(rng)));
    let (kind, extreme_share) = (rng.random_range(0..4), *[0.0, 0.0, 0.002, 0.05, 0.124].choose(rng).unwrap());
    let word_at = |row: usize| match kind {
        _ if rng.random_bool(extreme_share) => extreme(rng),
        0 => base.wrapping_add(rng.random::<u64>().unbounded_shr(64 - width)),
        1 => base.wrapping_add(rng.random::<u64>().unbounded_shr(rng.random_range(64 - width..=64))),
        2 => base.wrapping_add((row as u64) << (width / 2)),
        _ => *few.choose(rng).unwrap(),
    };
    (0..len).map(word_at).collect()
}

fn decimal_floats(is_narrow: bool, len: usize, rng: &mut StdRng) -> Vec<u64> {
    let (factor, size) = (10_f64.powi(rng.random_range(0..8)), 1_i64 << rng.random_range(1..54));
    let odd = [-0.0, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, f64::MIN_POSITIVE / 4.0, 1.0 / 3.0, 2_f64.powi(51)];
    let odd_share = *[0.0, 0.01, 0.2].choose(rng).unwrap();
    let bits = |value: f64| if is_narrow { (value as f32).to_bits().into() } else { value.to_bits() };
    let word = |_| match (rng.random_bool(odd_share), rng.random()) {
        // NaNs of either sign, quiet or not, with a payload.
        (true, true) => bits(f64::INFINITY) | 1 | rng.random::<u64>(),
        (true, false) => bits(*odd.choose(rng).unwrap()),
        (false, _) => bits(rng.random_range(-size..size) as f64 / factor),
    };
    (0..len).map(word).collect()
}

/// Of every length around those that views and the copying treat differently, and with characters of every size.
fn text(word: u64) -> String {
    let len = [0, 1, 4, 11, 12, 13, 15, 16, 17, 31, 32, 33, 63, 64, 65, 200][word as usize % 16];
    let pattern = format!("{word:x}{}", ["", "\0", "é", "語", "🦀"][(word / 16 % 5) as usize]).repeat(200);
    pattern[..pattern.floor_char_boundary(len)].into()
}

/// Packs an array that has been cut into parts at random, and checks ranges that end on and beside every boundary.
#[track_caller]
pub(crate) fn check_round_trip(array: &ArrayRef, rng: &mut StdRng) -> PackedArray {
    let mut cuts = Vec::from_iter((0..rng.random_range(0..4)).map(|_| rng.random_range(0..=array.len())));
    cuts.extend([0, array.len()]);
    cuts.sort_unstable();
    let parts = Vec::from_iter(cuts.windows(2).map(|cut| array.slice(cut[0], cut[1] - cut[0])));
    let packed = pack(&parts, usize::MAX).unwrap();
    let whole = pack(std::slice::from_ref(array), usize::MAX).unwrap();
    assert!(packed.bytes() == whole.bytes(), "the bytes depend on the parts");

    let packed = PackedArray::open(Buffer::from(packed.bytes().as_slice()), array.data_type()).unwrap();
    let ends = Vec::from_iter(LENGTHS.into_iter().filter(|&end| end <= array.len()).chain(cuts));
    check_rows(&packed, array, 0..array.len());
    for _ in 0..6 {
        let (one, other) = (*ends.choose(rng).unwrap(), *ends.choose(rng).unwrap());
        check_rows(&packed, array, one.min(other)..one.max(other));
    }
    for share in [0.01, 0.6] {
        let first = rng.random_range(0..=array.len() / 2);
        let distances = Vec::from_iter((0..(array.len() - first) as u32).filter(|_| rng.random_bool(share)));
        check_picked_rows(&packed, array, first, &distances);
    }
    packed
}

/// The same rows have to come from the array's own dictionary, if it has one.
#[track_caller]
fn check_picked_rows(packed: &PackedArray, array: &ArrayRef, first: usize, distances: &[u32]) {
    let rows = Rows::Picked { first, distances };
    let mut found = vec![packed.select(&rows, &dictionaries_of(array)).unwrap(), rows.of_array(array).unwrap()];
    // arrow's `take` would lose the rows of a type with no bytes.
    if let Some((codes, nulls)) = packed.codes(&rows).ok().filter(|_| *array.data_type() != FixedSizeBinary(0)) {
        found.push(take(&packed.own_dictionary().unwrap(), &UInt32Array::new(codes.into(), nulls), None).unwrap());
    }
    let whole = array.to_data();
    let mut expected = MutableArrayData::new(vec![&whole], false, distances.len());
    for row in distances.iter().map(|&distance| first + distance as usize) {
        expected.try_extend(0, row, row + 1).unwrap();
    }
    let expected = expected.freeze();
    for found in found {
        found.to_data().validate_full().unwrap();
        assert!(found.to_data() == expected, "picked rows of {packed:?} differ");
    }
}

/// arrow compares the bytes of floats, so this tells NaNs and zeros apart.
#[track_caller]
fn check_rows(packed: &PackedArray, array: &ArrayRef, rows: Range<usize>) {
    let unpacked = packed.unpack(rows.clone(), &dictionaries_of(array)).unwrap().to_data();
    unpacked.validate_full().unwrap();
    assert!(unpacked == array.slice(rows.start, rows.len()).to_data(), "rows {rows:?} of {packed:?} differ");
}
