//! Each check against arrow's checked constructor, on valid input and on input with one fault at every position.

use std::panic::catch_unwind;
use std::sync::Arc;

use arrow_array::builder::{GenericByteViewBuilder, make_view};
use arrow_array::types::*;
use arrow_array::{NullArray, OffsetSizeTrait};
use arrow_buffer::BooleanBuffer;
use rand::prelude::*;

use super::*;

/// Lengths around the width of a vector, of an unrolled loop, and of a block.
const LENGTHS: [usize; 14] = [0, 1, 2, 7, 8, 15, 17, 33, 63, 64, 65, 128, 131, 290];

/// A bitmap that starts at any bit of its first byte, as that of a list's items does.
fn random_nulls(len: usize, valid_share: f64, rng: &mut StdRng) -> NullBuffer {
    let skipped = rng.random_range(0..8);
    let bits = BooleanBuffer::collect_bool(skipped + len + 8, |_| rng.random_bool(valid_share));
    NullBuffer::new(bits.slice(skipped, len))
}

/// How many inputs were accepted and refused, to show that a test met both.
#[derive(Debug, Default)]
struct Verdicts {
    accepted: usize,
    refused: usize,
}

impl Verdicts {
    #[track_caller]
    fn compare<A: Array>(&mut self, ours: Option<A>, arrows: Option<A>, input: &dyn std::fmt::Debug) {
        assert_eq!(ours.is_some(), arrows.is_some(), "{input:?}");
        let Some((ours, arrows)) = ours.zip(arrows) else { return self.refused += 1 };
        assert!(ours.to_data().ptr_eq(&arrows.to_data()), "{input:?}");
        self.accepted += 1;
    }

    #[track_caller]
    fn assert_both_were_met(&self) {
        assert!(self.accepted > 100 && self.refused > 100, "{self:?}");
    }
}

fn check_keys<K: ArrowDictionaryKeyType>() {
    let (mut rng, mut verdicts) = (StdRng::seed_from_u64(1), Verdicts::default());
    let bits = 8 * size_of::<K::Native>();
    let sign_bit = 1_usize << (bits - 1);
    // Some dictionaries have more values than their keys can name, so a negative key looks like one of them.
    for values_len in [0, 1, 100, sign_bit, sign_bit + 1, usize::MAX] {
        let values: ArrayRef = Arc::new(NullArray::new(values_len));
        let edges = [values_len.wrapping_sub(1), values_len, sign_bit - 1, sign_bit, usize::MAX];
        for len in LENGTHS {
            for valid_share in [None, Some(0.0), Some(0.7)] {
                let nulls = valid_share.map(|share| random_nulls(len, share, &mut rng));
                let has_garbage = rng.random_bool(0.5);
                let random_key = |row| match &nulls {
                    Some(nulls) if has_garbage && nulls.is_null(row) => rng.random::<u64>() as usize,
                    _ => rng.random_range(0..values_len.clamp(1, sign_bit)),
                };
                let sound: Vec<_> = (0..len).map(random_key).map(K::Native::usize_as).collect();
                for changed_row in 0..=len {
                    let mut keys = sound.clone();
                    if let Some(key) = keys.get_mut(changed_row) {
                        *key = K::Native::usize_as(*edges.choose(&mut rng).unwrap());
                    }
                    let keys = PrimitiveArray::<K>::new(keys.into(), nulls.clone());
                    let arrows = DictionaryArray::try_new(keys.clone(), values.clone()).ok();
                    verdicts.compare(dictionary(&keys, &values), arrows, &(values_len, changed_row, &keys));
                }
            }
        }
    }
    verdicts.assert_both_were_met();
}

#[test]
fn signed_keys_are_judged_as_arrow_judges_them() {
    check_keys::<Int8Type>();
    check_keys::<Int16Type>();
    check_keys::<Int32Type>();
    check_keys::<Int64Type>();
}

#[test]
fn unsigned_keys_are_judged_as_arrow_judges_them() {
    check_keys::<UInt8Type>();
    check_keys::<UInt16Type>();
    check_keys::<UInt32Type>();
    check_keys::<UInt64Type>();
}

fn check_offsets<O: OffsetSizeTrait + std::panic::RefUnwindSafe>() {
    let (mut rng, mut refused) = (StdRng::seed_from_u64(2), 0);
    let sign_bit = 1_usize << (8 * size_of::<O>() - 1);
    for len in LENGTHS {
        let mut sound: Vec<usize> = (0..len).map(|_| rng.random_range(0..=len)).collect();
        sound.sort_unstable();
        for changed in 0..=len {
            let mut numbers = sound.clone();
            if let Some(offset) = numbers.get_mut(changed) {
                let edges = [offset.wrapping_sub(1), *offset + 1, sign_bit - 1, sign_bit, usize::MAX];
                *offset = *edges.choose(&mut rng).unwrap();
            }
            let numbers: Vec<O> = numbers.into_iter().map(O::usize_as).collect();
            // arrow refuses offsets only by panicking.
            let arrows = catch_unwind(|| OffsetBuffer::new(numbers.clone().into())).ok();
            refused += usize::from(arrows.is_none());
            assert_eq!(offsets(&numbers.clone().into()), arrows, "{numbers:?}");
        }
    }
    assert!(refused > 100);
}

#[test]
fn offsets_are_judged_as_arrow_judges_them() {
    check_offsets::<i32>();
    check_offsets::<i64>();
}

/// Text of up to 24 bytes, in which about `wide_share` of the characters take several bytes.
fn random_text(wide_share: f64, rng: &mut StdRng) -> String {
    let (mut text, len) = (String::new(), rng.random_range(0..22));
    while text.len() < len {
        let choices = if rng.random_bool(wide_share) { ['é', '€', '😀'] } else { ['a', '\0', '\x7f'] };
        text.push(*choices.choose(rng).unwrap());
    }
    text
}

/// ASCII, continuation bytes, first bytes of each length, and bytes that UTF-8 never has.
const ODD_BYTES: [u8; 9] = [0, b'a', 0x80, 0xbf, 0xc0, 0xc3, 0xed, 0xf0, 0xff];

fn check_strings<T: ByteArrayType>() {
    let (mut rng, mut verdicts) = (StdRng::seed_from_u64(3), Verdicts::default());
    for len in LENGTHS {
        for wide_share in [0.0, 0.002, 0.5] {
            let texts: Vec<_> = (0..len).map(|_| random_text(wide_share, &mut rng)).collect();
            let (sound, bytes) =
                (OffsetBuffer::from_lengths(texts.iter().map(String::len)), texts.concat().into_bytes());
            let nulls = rng.random_bool(0.5).then(|| random_nulls(len, 0.7, &mut rng));
            let mut compare = |offsets: &OffsetBuffer<T::Offset>, bytes: &[u8], nulls: Option<&NullBuffer>| {
                // The bytes start anywhere in a word, as those of a window do.
                let skew = offsets.len() % 8;
                let data = Buffer::from([&[0; 8][..skew], bytes].concat()).slice(skew);
                let arrows = GenericByteArray::<T>::try_new(offsets.clone(), data.clone(), nulls.cloned()).ok();
                verdicts.compare(strings(offsets, &data, nulls), arrows, &(offsets, bytes));
            };
            compare(&sound, &bytes, nulls.as_ref());
            compare(&sound, &bytes, Some(&NullBuffer::new_null(len + 1)));
            for at in 0..bytes.len() {
                let mut changed = bytes.clone();
                changed[at] = *ODD_BYTES.choose(&mut rng).unwrap();
                compare(&sound, &changed, nulls.as_ref());
            }
            for at in 0..=len {
                let mut moved = sound.to_vec();
                moved[at] += T::Offset::usize_as(1);
                moved.sort_unstable();
                compare(&OffsetBuffer::new(moved.into()), &bytes, nulls.as_ref());
                compare(&sound, &bytes[..bytes.len().saturating_sub(at)], nulls.as_ref());
            }
        }
    }
    verdicts.assert_both_were_met();
}

#[test]
fn strings_are_judged_as_arrow_judges_them() {
    check_strings::<Utf8Type>();
    check_strings::<LargeUtf8Type>();
    check_strings::<BinaryType>();
    check_strings::<LargeBinaryType>();
}

#[test]
fn a_character_may_straddle_two_steps_of_the_search_for_ascii() {
    for ascii_bytes in 2 * ASCII_STEP_BYTES - 5..2 * ASCII_STEP_BYTES + 2 {
        let text = "a".repeat(ascii_bytes) + "😀";
        assert_eq!(encoding(&text.as_bytes()[..ascii_bytes]), Encoding::Ascii);
        assert_eq!(encoding(&text.as_bytes()[..ascii_bytes + 3]), Encoding::Invalid);
        assert_eq!(encoding(text.as_bytes()), Encoding::Utf8);
    }
}

fn check_views<T: ByteViewType>() {
    let (mut rng, mut verdicts) = (StdRng::seed_from_u64(4), Verdicts::default());
    let mut compare = |numbers: &[u128], buffers: &[Buffer], nulls: Option<&NullBuffer>| {
        let numbers = ScalarBuffer::from(numbers.to_vec());
        let arrows = GenericByteViewArray::<T>::try_new(numbers.clone(), buffers, nulls.cloned()).ok();
        // arrow has the last word on what the vector check refuses, which would hide a check that refuses too much.
        if nulls.is_none() && buffers.iter().all(|buffer| str::from_utf8(buffer).is_ok()) {
            let is_sound = views_are_sound(bytemuck::cast_slice(&numbers), buffers, T::IS_UTF8);
            assert_eq!(is_sound, arrows.is_some(), "{numbers:x?}");
        }
        verdicts.compare(views(&numbers, buffers, nulls).ok(), arrows, &(&numbers, buffers));
    };
    for len in [0, 1, 7, 9, 33, 64, 65, 131] {
        for wide_share in [0.0, 0.01, 0.5] {
            let mut builder = GenericByteViewBuilder::<StringViewType>::new().with_fixed_block_size(300);
            for _ in 0..len {
                builder.append_value(random_text(wide_share, &mut rng));
            }
            let (sound, buffers, _) = builder.finish().into_parts();
            compare(&sound, &buffers, None);
            compare(&sound, &buffers, Some(&random_nulls(len, 0.7, &mut rng)));
            compare(&sound, &buffers, Some(&NullBuffer::new_null(len + 1)));
            for at in 0..len * size_of::<u128>() {
                let mut changed = sound.to_vec();
                let byte = &mut bytemuck::cast_slice_mut::<_, u8>(&mut changed)[at];
                let choices = [byte.wrapping_add(1), byte.wrapping_sub(1), *ODD_BYTES.choose(&mut rng).unwrap()];
                *byte = *choices.choose(&mut rng).unwrap();
                compare(&changed, &buffers, None);
            }
            for (index, buffer) in buffers.iter().enumerate() {
                let mut changed = buffers.to_vec();
                changed[index] = buffer.slice_with_length(0, buffer.len() - 1);
                compare(&sound, &changed, None);
                for at in 0..buffer.len() {
                    let mut bytes = buffer.to_vec();
                    bytes[at] = *ODD_BYTES.choose(&mut rng).unwrap();
                    changed[index] = bytes.into();
                    compare(&sound, &changed, None);
                }
            }
        }
    }
    // These views have the right prefix, and start and end at every byte of some characters.
    let text = Buffer::from("a😀é€".repeat(4).as_bytes());
    for start in 0..12 {
        for end in start..=text.len() {
            compare(&[make_view(&text[start..end], 0, start as u32)], std::slice::from_ref(&text), None);
        }
    }
    // A character that is cut between two short values is whole in neither.
    let halves = [&b"0123456789a\xc3"[..], b"\xa9"].map(|half| make_view(half, 0, 0));
    compare(&halves, &[], None);
    verdicts.assert_both_were_met();
}

#[test]
fn views_are_judged_as_arrow_judges_them() {
    check_views::<StringViewType>();
    check_views::<BinaryViewType>();
}
