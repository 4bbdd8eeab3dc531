//! The dictionaries that are in force for one batch.

use std::sync::Arc;

use arrow_array::ArrayRef;

use crate::chunk::Dictionary;

#[derive(Default)]
pub(crate) struct DictionarySet {
    /// In the order of their ids, and in the form that the decoder takes.
    values: Vec<(i64, ArrayRef)>,
    /// In the same order.
    dictionaries: Vec<Arc<Dictionary>>,
}

impl DictionarySet {
    /// `by_id` is in the order of the ids.
    pub(crate) fn new(by_id: Vec<(i64, Arc<Dictionary>)>) -> Self {
        debug_assert!(by_id.is_sorted_by_key(|(id, _)| *id));
        let values = by_id.iter().map(|(id, dictionary)| (*id, Arc::clone(&dictionary.values))).collect();
        Self { values, dictionaries: by_id.into_iter().map(|(_, dictionary)| dictionary).collect() }
    }

    pub(super) fn values(&self) -> &[(i64, ArrayRef)] {
        &self.values
    }

    /// `None` for a dictionary that the file has not sent by this batch, whose keys must all be null.
    pub(crate) fn get(&self, id: i64) -> Option<&Arc<Dictionary>> {
        let at = self.values.binary_search_by_key(&id, |(id, _)| *id).ok()?;
        Some(&self.dictionaries[at])
    }
}
