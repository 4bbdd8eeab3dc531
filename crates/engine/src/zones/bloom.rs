//! A Bloom filter of the values in some rows of a column of ids, whose bounds rule nothing out.
//!
//! It is split in blocks of eight 32-bit words. A value sets one bit in each word of one block. docs/formats.md says which.

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, downcast_integer_array};
use arrow_schema::DataType;
use arrow_select::take::take;
use foldhash::HashSet;
use ringscan_kernels::Constant;
use twox_hash::XxHash3_64;

use super::bounds::value_type;

const BLOCK_BYTES: usize = 32;
/// With so many, about one filter in 200 passes a value that it does not have.
const BITS_PER_VALUE: usize = 12;
/// These are the odd numbers that Parquet's filters use.
const SALTS: [u32; 8] =
    [0x47b6_137b, 0x4497_4d91, 0x8824_ad5b, 0xa2b7_289d, 0x7054_95c7, 0x2df1_424b, 0x9efc_4947, 0x5c6b_fb31];

/// It has at least one block.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Bloom(Vec<u8>);

impl Bloom {
    pub(crate) fn of(hashes: &HashSet<u64>) -> Self {
        let blocks = (hashes.len() * BITS_PER_VALUE).div_ceil(BLOCK_BYTES * 8).max(1);
        let mut bytes = vec![0; blocks * BLOCK_BYTES];
        for bit in hashes.iter().flat_map(|&hash| bits_of(hash, blocks)) {
            bytes[bit / 8] |= 1 << (bit % 8);
        }
        Self(bytes)
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        (!bytes.is_empty() && bytes.len().is_multiple_of(BLOCK_BYTES)).then(|| Self(bytes.into()))
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn may_have(&self, hash: u64) -> bool {
        bits_of(hash, self.0.len() / BLOCK_BYTES).iter().all(|bit| self.0[bit / 8] >> (bit % 8) & 1 == 1)
    }
}

fn bits_of(hash: u64, blocks: usize) -> [usize; 8] {
    let block = (((hash >> 32) * blocks as u64) >> 32) as usize;
    std::array::from_fn(|word| (block * 8 + word) * 32 + ((hash as u32).wrapping_mul(SALTS[word]) >> 27) as usize)
}

/// Whether values of one type can be looked for in the filters of another. It also tells which types have filters.
pub(crate) fn hash_alike(one: &DataType, other: &DataType) -> bool {
    let is_bytes = |data_type: &DataType| data_type.is_string() || data_type.is_binary();
    let (one, other) = (value_type(one), value_type(other));
    (one.is_integer() && other.is_integer()) || (is_bytes(one) && is_bytes(other))
}

/// An integer of any width is hashed as 64 bits, so a column may be widened.
fn hash_of_word(word: u64) -> u64 {
    XxHash3_64::oneshot(&word.to_le_bytes())
}

pub(crate) fn hash_of(constant: &Constant) -> Option<u64> {
    match constant {
        Constant::Integer(integer) => Some(hash_of_word(*integer as u64)),
        Constant::Bytes(bytes) => Some(XxHash3_64::oneshot(bytes)),
        _ => None,
    }
}

/// The hashes of the values that are not null. `None` for a type that has no filters.
pub(crate) fn hashes_in(array: &ArrayRef) -> Option<HashSet<u64>> {
    fn of_bytes<'a, T: AsRef<[u8]> + ?Sized + 'a>(values: impl IntoIterator<Item = Option<&'a T>>) -> HashSet<u64> {
        values.into_iter().flatten().map(|value| XxHash3_64::oneshot(value.as_ref())).collect()
    }
    if let Some(encoded) = array.as_any_dictionary_opt() {
        return hashes_in(&take(encoded.values(), encoded.keys(), None).ok()?);
    }
    let array = array.as_ref();
    Some(downcast_integer_array! {
        array => {
            let words: HashSet<u64> = array.iter().flatten().map(|value| i128::from(value) as u64).collect();
            words.into_iter().map(hash_of_word).collect()
        }
        DataType::Utf8 => of_bytes(array.as_string::<i32>()),
        DataType::LargeUtf8 => of_bytes(array.as_string::<i64>()),
        DataType::Utf8View => of_bytes(array.as_string_view()),
        DataType::Binary => of_bytes(array.as_binary::<i32>()),
        DataType::LargeBinary => of_bytes(array.as_binary::<i64>()),
        DataType::BinaryView => of_bytes(array.as_binary_view()),
        DataType::FixedSizeBinary(_) => of_bytes(array.as_fixed_size_binary()),
        _ => return None,
    })
}

#[cfg(test)]
#[cfg(not(feature = "loom"))]
mod tests {
    use super::*;

    #[test]
    fn a_filter_passes_all_its_values_and_few_others() {
        let bloom = Bloom::of(&(0..10_000).map(hash_of_word).collect());
        assert!((0..10_000).all(|word| bloom.may_have(hash_of_word(word))));
        let wrongly_passed = (10_000..110_000).filter(|&word| bloom.may_have(hash_of_word(word))).count();
        assert!(wrongly_passed < 800, "{wrongly_passed}");
    }
}
