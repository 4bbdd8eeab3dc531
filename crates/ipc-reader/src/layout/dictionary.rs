//! Dictionaries: the keys are read like any integers, and the values are shared.

use arrow_array::cast::AsArray;
use arrow_array::types::ArrowDictionaryKeyType;
use arrow_array::{Array, ArrayRef, DictionaryArray, PrimitiveArray, downcast_integer, new_empty_array};
use arrow_buffer::ArrowNativeType;
use arrow_schema::DataType;

use super::{Decoding, Part, done, fixed_width};
use crate::error::{damaged, ensure};
use crate::rounds::Round;
use crate::validate;

pub(super) fn decode<'a>(part: Part<'a>, keys: &'a DataType, values: &'a DataType, round: &mut Round) -> Decoding<'a> {
    fixed_width::values(&part, keys, round)?.then(round, move |array, round| {
        let known = part.context.dictionaries.iter().find(|(id, _)| Some(*id) == part.node.dictionary_id);
        let values = known.map_or_else(|| new_empty_array(values), |(_, values)| values.clone());
        macro_rules! with_keys {
            ($t:ty) => {
                join::<$t>(&part, array.as_primitive(), values, round)
            };
        }
        downcast_integer! {
            keys => (with_keys),
            other => Err(damaged!("a dictionary has keys of type {other}")),
        }
    })
}

fn join<'a, K: ArrowDictionaryKeyType>(
    part: &Part<'a>,
    keys: &PrimitiveArray<K>,
    values: ArrayRef,
    round: &mut Round,
) -> Decoding<'a> {
    if let Some(array) = validate::dictionary(keys, &values) {
        return done(array);
    }
    // A stray key is no fault if it lies under an ancestor's null. It is replaced.
    let is_known = |key: K::Native| key.to_usize().is_some_and(|key| key < values.len());
    let stray = (0..keys.len()).find(|&row| !part.is_masked(keys.nulls(), row) && !is_known(keys.value(row)));
    let (name, len) = (part.node.field.name(), values.len());
    ensure!(stray.is_none(), "field {name:?} has a key outside its dictionary of {len} values");

    let stand_in = (len > 0).then(K::Native::default);
    let keys: PrimitiveArray<K> =
        keys.iter().map(|key| key.and_then(|key| if is_known(key) { Some(key) } else { stand_in })).collect();
    round.tally.add_heap_copy(keys.get_buffer_memory_size());
    done(DictionaryArray::try_new(keys, values)?)
}
