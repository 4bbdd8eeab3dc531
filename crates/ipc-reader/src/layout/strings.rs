//! Strings and binary: the offsets first, and then the bytes that they cover.

use arrow_array::types::ByteArrayType;
use arrow_buffer::ArrowNativeType;

use super::offsets::{self, Offset, Offsets};
use super::{Decoding, Part, done};
use crate::error::damaged;
use crate::rounds::{Partial, Round};
use crate::validate;

pub(super) fn decode<'a, T: ByteArrayType<Offset: Offset>>(part: Part<'a>, round: &mut Round) -> Decoding<'a> {
    let asked = offsets::ask::<T::Offset>(&part, round)?;
    Partial::next(move |round| {
        let Offsets { rebased, span, nulls } = asked.take::<T::Offset>(&part, part.buffer_bytes_max(2), round)?;
        let data = part.ask(2, span, false, round)?;
        Partial::next(move |round| {
            let data = round.take(data).freeze();
            if let Some(array) = validate::strings::<T>(&rebased, &data, nulls.as_ref()) {
                return done(array);
            }
            // Bytes that are not UTF-8 are no fault if they lie under a null. They are blanked.
            let mut blanked = data.to_vec();
            round.tally.add_heap_copy(blanked.len());
            for row in (0..part.len()).filter(|&row| part.is_masked(nulls.as_ref(), row)) {
                blanked[rebased[row].as_usize()..rebased[row + 1].as_usize()].fill(0);
            }
            match validate::strings::<T>(&rebased, &blanked.into(), nulls.as_ref()) {
                Some(array) => done(array),
                None => Err(damaged!("field {:?} has a string that is not valid UTF-8", part.node.field.name())),
            }
        })
    })
}
