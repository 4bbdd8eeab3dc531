//! The least and greatest of many numbers in one pass, with the widest vectors that the processor has.

use arrow_buffer::NullBuffer;
use multiversion::multiversion;

/// The extremes of `key` over the values that are not null. `None` if there are none.
#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
pub(super) fn extremes<T: Copy, K: Copy + Ord, F: Fn(T) -> K>(
    values: &[T],
    nulls: Option<&NullBuffer>,
    key: F,
) -> Option<(K, K)> {
    let first = key(*values.get(nulls.map_or(Some(0), |nulls| nulls.valid_indices().next())?)?);
    let (mut least, mut most) = (first, first);
    let Some(nulls) = nulls else {
        for &value in values {
            (least, most) = (least.min(key(value)), most.max(key(value)));
        }
        return Some((least, most));
    };
    for (block, valid) in values.chunks(64).zip(nulls.inner().bit_chunks().iter_padded()) {
        for (at, &value) in block.iter().enumerate() {
            let value = if valid >> at & 1 == 1 { key(value) } else { first };
            (least, most) = (least.min(value), most.max(value));
        }
    }
    Some((least, most))
}
