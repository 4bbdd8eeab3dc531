//! The offsets of strings, lists and maps: checked, and rebased in place to the part that is read.

use std::ops::Range;

use arrow_array::{ArrowNativeTypeOp, OffsetSizeTrait};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use bytemuck::Pod;
use multiversion::multiversion;

use super::{Part, Validity};
use crate::bytes::Values;
use crate::error::damaged;
use crate::rounds::{Round, Slot};
use crate::{Bytes, Result, Tally, validate};

pub(super) trait Offset: OffsetSizeTrait + ArrowNativeTypeOp + Pod + Into<i64> {}

impl Offset for i32 {}
impl Offset for i64 {}

/// Offsets and their validity, asked for.
pub(super) struct Asked {
    validity: Validity,
    offsets: Slot,
}

pub(super) struct Offsets<O: Offset> {
    /// Starts at zero.
    pub(super) rebased: OffsetBuffer<O>,
    /// The bytes or child rows that the offsets cover.
    pub(super) span: Range<u64>,
    pub(super) nulls: Option<NullBuffer>,
}

pub(super) fn ask<O: Offset>(part: &Part<'_>, round: &mut Round) -> Result<Asked> {
    let validity = Validity::ask(part, round)?;
    Ok(Asked { validity, offsets: part.ask_entries(1, size_of::<O>(), 1, part.is_partial(), round)? })
}

impl Asked {
    /// `end_max` is the length of what the offsets point into.
    pub(super) fn take<O: Offset>(self, part: &Part<'_>, end_max: u64, round: &mut Round) -> Result<Offsets<O>> {
        let nulls = self.validity.take(round);
        let offsets = Values::<O>::new(round.take(self.offsets), &mut round.tally);
        let mut unsound = match rebase(offsets, end_max, &mut round.tally) {
            Ok((rebased, span)) => return Ok(Offsets { rebased, span, nulls }),
            Err(unsound) => unsound,
        };
        mend(&mut unsound, |row| part.is_masked(nulls.as_ref(), row));
        round.tally.add_heap_copy(size_of_val(&unsound[..]));
        let mended = Values::new(Bytes::Shared(Buffer::from_vec(unsound)), &mut round.tally);
        match rebase(mended, end_max, &mut round.tally) {
            Ok((rebased, span)) => Ok(Offsets { rebased, span, nulls }),
            Err(_) => {
                Err(damaged!("field {:?} has offsets that go backwards or past its values", part.node.field.name()))
            }
        }
    }
}

/// Makes the offsets start at zero, and returns them with the range that they covered. If they go backwards or
/// past `end_max`, the error is a copy of them as they were.
fn rebase<O: Offset>(
    mut offsets: Values<O>,
    end_max: u64,
    tally: &mut Tally,
) -> Result<(OffsetBuffer<O>, Range<u64>), Vec<O>> {
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    let span = first.into() as u64..last.into() as u64;
    if first < O::default() || last < first || span.end > end_max {
        return Err(offsets.to_vec());
    }
    if first != O::default() {
        subtract(offsets.make_mut(tally), first);
    }
    // An offset that wrapped in the subtraction is now above the last one, so the check finds it.
    let offsets = offsets.freeze();
    match validate::offsets(&offsets) {
        Some(rebased) => Ok((rebased, span)),
        None => Err(offsets.iter().map(|offset| offset.add_wrapping(first)).collect()),
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn subtract<O: Offset>(offsets: &mut [O], first: O) {
    for offset in offsets {
        *offset = offset.sub_wrapping(first);
    }
}

/// Replaces each offset that only masked rows use with a neighbour that a visible row uses.
fn mend<O: Offset>(offsets: &mut [O], is_masked: impl Fn(usize) -> bool) {
    let rows = offsets.len() - 1;
    let mut kept = (0..rows).find(|&row| !is_masked(row)).map_or(O::default(), |row| offsets[row]);
    for (at, offset) in offsets.iter_mut().enumerate() {
        if (at < rows && !is_masked(at)) || (at > 0 && !is_masked(at - 1)) {
            kept = *offset;
        }
        *offset = kept;
    }
}
