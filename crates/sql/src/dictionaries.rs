//! Cuts a large dictionary down to the values that a batch uses.
//!
//! DataFusion compares, matches and hashes all of a dictionary's values for each batch. Many small batches that share a
//! large dictionary, as a stream with deltas has, would then take quadratic time.

use arrow::array::{Array, ArrayRef, AsArray, UInt64Array, make_array, new_null_array};
use arrow::compute::{cast, take};
use arrow::error::Result;

/// A dictionary is left whole until a column's batches have had this many times its values and their rows together.
const WASTE_RATIO_MAX: usize = 16;
/// Going through so few values costs less than cutting them.
const VALUES_MIN: usize = 256;

/// What one column of one partition has handed out so far.
#[derive(Clone, Default)]
pub(crate) struct DictionaryCutter {
    rows: usize,
    values: usize,
}

impl DictionaryCutter {
    /// The same rows. Only a dictionary that is much longer than they are is changed.
    pub(crate) fn cut_if_wasteful(&mut self, array: &ArrayRef) -> Result<ArrayRef> {
        let values = array.as_any_dictionary_opt().map_or(0, |dictionary| dictionary.values().len());
        self.rows = self.rows.saturating_add(array.len());
        if values > VALUES_MIN && array.null_count() == array.len() {
            return without_values(array);
        }
        let is_large = values > VALUES_MIN.max(array.len().saturating_mul(WASTE_RATIO_MAX));
        if is_large && self.values / WASTE_RATIO_MAX > self.rows.saturating_add(values) {
            return cut(array);
        }
        self.values = self.values.saturating_add(values);
        Ok(array.clone())
    }
}

/// Rows that are all null, with only the first value of their dictionary.
///
/// Some of arrow's kernels panic on a dictionary with no values. Batches that all have the same slice keep it when they are
/// joined, where different dictionaries would be merged into an empty one. So every such batch gets it, wasteful or not.
fn without_values(array: &ArrayRef) -> Result<ArrayRef> {
    let first = array.as_any_dictionary().values().slice(0, 1);
    Ok(make_array(array.to_data().into_builder().child_data(vec![first.to_data()]).build()?))
}

/// Keeps each value that is used once, and in its order. The time does not grow with the length of the dictionary.
pub(crate) fn cut(array: &ArrayRef) -> Result<ArrayRef> {
    let dictionary = array.as_any_dictionary();
    if array.null_count() == array.len() {
        // Some of arrow's kernels panic on a dictionary with no values.
        let one_null = new_null_array(dictionary.values().data_type(), 1);
        return Ok(new_null_array(array.data_type(), array.len()).as_any_dictionary().with_values(one_null));
    }
    let (keys, old_keys, count) = (dictionary.keys(), dictionary.normalized_keys(), dictionary.values().len());
    let valid_keys = (0..keys.len()).filter(|&row| keys.is_valid(row)).map(|row| old_keys[row]);
    let (used, new_keys): (Vec<_>, Vec<_>) = if count <= keys.len() {
        let mut places = vec![None; count];
        valid_keys.for_each(|key| places[key] = Some(0));
        let used = Vec::from_iter((0..count).filter(|&key| places[key].is_some()));
        used.iter().enumerate().for_each(|(place, &key)| places[key] = Some(place as u64));
        (used, old_keys.iter().map(|&key| places[key].unwrap_or(0)).collect())
    } else {
        let mut used = Vec::from_iter(valid_keys);
        used.sort_unstable();
        used.dedup();
        let new_keys = old_keys.iter().map(|key| used.binary_search(key).unwrap_or(0) as u64).collect();
        (used, new_keys)
    };
    if used.len() == count {
        return Ok(array.clone());
    }
    let values = take(dictionary.values(), &UInt64Array::from_iter_values(used.iter().map(|&key| key as u64)), None)?;
    let new_keys = cast(&UInt64Array::new(new_keys.into(), keys.nulls().cloned()), keys.data_type())?;
    let data =
        new_keys.to_data().into_builder().data_type(array.data_type().clone()).child_data(vec![values.to_data()]);
    Ok(make_array(data.build()?))
}
