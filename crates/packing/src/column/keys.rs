//! Puts unpacked keys and their dictionary's values together.
#![allow(unsafe_code)]

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::ArrowDictionaryKeyType;
use arrow_array::{ArrayRef, DictionaryArray, PrimitiveArray, downcast_integer};
use multiversion::multiversion;

use crate::error::{Error, Result};
use crate::int::Int;

pub(super) fn with_values(keys: &ArrayRef, values: &ArrayRef) -> Result<ArrayRef> {
    macro_rules! of_type {
        ($key_type:ty) => {
            dictionary::<$key_type>(keys.as_primitive(), values)
        };
    }
    downcast_integer! {
        keys.data_type() => (of_type),
        _ => Err(Error::new("keys are not integers")),
    }
}

fn dictionary<K>(keys: &PrimitiveArray<K>, values: &ArrayRef) -> Result<ArrayRef>
where
    K: ArrowDictionaryKeyType<Native: Int>,
{
    if are_below(keys.values(), values.len() as u64) {
        // SAFETY: every key is at least zero and less than the number of values.
        return Ok(Arc::new(unsafe { DictionaryArray::new_unchecked(keys.clone(), values.clone()) }));
    }
    // The keys that are outside may all be null. arrow looks at them one by one.
    Ok(Arc::new(DictionaryArray::try_new(keys.clone(), values.clone())?))
}

#[multiversion(targets("x86_64+avx2"))]
fn are_below<T: Int>(keys: &[T], end: u64) -> bool {
    let (mut min, mut max) = (T::default(), T::default());
    for &key in keys {
        min = min.min(key);
        max = max.max(key);
    }
    min == T::default() && max.to_word() < end
}
