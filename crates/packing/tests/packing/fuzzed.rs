//! The inputs of the fuzzer: a byte that picks a type, and then the packed bytes.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, StringArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, Field, IntervalUnit};
use ringscan_packing::{PLAIN_BYTES_MAX, PackedArray, Rows};

/// One for each way of packing, at each width.
pub(crate) static TYPES: LazyLock<Vec<DataType>> = LazyLock::new(|| {
    use DataType::*;
    let field = |name: &str, data_type| Arc::new(Field::new(name, data_type, name != "key"));
    let words = |keys| Dictionary(Box::new(keys), Box::new(Utf8));
    let entries = Struct(vec![field("key", Utf8), field("value", Int32)].into());
    let mut types = vec![Null, Boolean, Int8, UInt16, Int32, Int64, UInt64, Float16, Float32, Float64];
    types.extend([Decimal128(38, 2), Decimal256(76, 2), Interval(IntervalUnit::MonthDayNano), FixedSizeBinary(3)]);
    types.extend([Utf8, LargeUtf8, Utf8View, Binary, BinaryView, words(Int8), words(UInt32)]);
    types.extend([
        List(field("item", Int32)),
        LargeList(field("item", Utf8View)),
        FixedSizeList(field("item", Boolean), 3),
    ]);
    types.push(List(field("item", List(field("item", Null)))));
    types.push(Struct(vec![field("key", Int64), field("value", List(field("item", words(Int16))))].into()));
    types.push(Map(Arc::new(Field::new("entries", entries, false)), false));
    types
});

/// Tells whether the input is a packed array, after checking some of its rows.
pub(crate) fn unpack(input: &[u8]) -> bool {
    let Some((&pick, bytes)) = input.split_first() else { return false };
    let data_type = &TYPES[usize::from(pick) % TYPES.len()];
    let Ok(packed) = PackedArray::open(Buffer::from(bytes), data_type) else { return false };
    assert!(packed.plain_bytes() <= PLAIN_BYTES_MAX);
    let (rows, words): (_, ArrayRef) = (packed.rows(), Arc::new(StringArray::from(vec!["word"; 100])));
    let check = |array: ArrayRef, len| {
        assert_eq!((array.data_type(), array.len()), (data_type, len));
        assert_eq!(array.to_data().validate_full().map_err(|error| error.to_string()), Ok(()));
    };
    let (few, many) = ([0, 5, 1030], Vec::from_iter((0..90).step_by(3)));
    let ranges = [0..rows.min(2100), rows.saturating_sub(1030)..rows, rows / 2..rows.min(rows / 2 + 3)];
    let picks = [&few[..2], &few, &many].map(|distances| Rows::Picked { first: rows / 3, distances });
    for rows in ranges.map(Rows::Range).into_iter().chain(picks) {
        if let Ok(array) = packed.select(&rows, std::slice::from_ref(&words)) {
            check(array, rows.len());
        }
        if let Some(narrow) = packed.select_narrow(&rows) {
            assert_eq!(narrow.len(), rows.len());
        }
        if let Ok((codes, _)) = packed.codes(&rows) {
            assert_eq!(codes.len(), rows.len());
        }
    }
    if let (Ok(values), Some(len)) = (packed.own_dictionary(), packed.own_dictionary_len()) {
        check(values, len);
    }
    true
}
