//! String and binary views: the views first, and then the bytes of those longer than twelve.
//!
//! Each span that is read becomes a data buffer of the array, and the views are repointed in place. Writers
//! append values in order, so a block of views nearly always covers one stretch of one buffer. Such a block is
//! measured and repointed with vector instructions, and any other one view at a time.

use std::ops::Range;

use arrow_array::GenericByteViewArray;
use arrow_array::types::ByteViewType;
use arrow_buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow_data::MAX_INLINE_VIEW_LEN;
use multiversion::multiversion;

use super::spans::Spans;
use super::{Decoding, Part, Validity, done};
use crate::bytes::Values;
use crate::error::{damaged, ensure};
use crate::rounds::{Partial, Round};
use crate::validate::{self, ViewWords};
use crate::{Error, Result, Tally};

const GAP_BYTES: u64 = 4096;
const FIRST_DATA_BUFFER: usize = 2;
const BLOCK_VIEWS: usize = 128;

pub(super) fn decode<'a, T: ByteViewType>(part: Part<'a>, round: &mut Round) -> Decoding<'a> {
    let validity = Validity::ask(&part, round)?;
    let views = part.ask_entries(1, size_of::<u128>(), 0, true, round)?;
    Partial::next(move |round| {
        let nulls = validity.take(round);
        let mut views = Values::<u128>::new(round.take(views), &mut round.tally);
        clear_masked(&part, nulls.as_ref(), &mut views, &mut round.tally);
        let (mut spans, blocks) = find_spans(&part, bytemuck::cast_slice(&views))?;
        let moved =
            spans.all().iter().enumerate().any(|(at, span)| span.source as usize != at || span.range.start != 0);
        if moved {
            repoint(bytemuck::cast_slice_mut(views.make_mut(&mut round.tally)), &blocks, &mut spans);
        }
        let data = spans
            .all()
            .iter()
            .map(|span| part.ask(FIRST_DATA_BUFFER + span.source as usize, span.range.clone(), false, round));
        let data = data.collect::<Result<Vec<_>>>()?;
        Partial::next(move |round| {
            let data: Vec<_> = data.into_iter().map(|slot| round.take(slot).freeze()).collect();
            done(build::<T>(&part, &views.freeze(), &data, nulls.as_ref(), &mut round.tally)?)
        })
    })
}

/// Empties the views under nulls, which may point anywhere.
fn clear_masked(part: &Part<'_>, nulls: Option<&NullBuffer>, views: &mut Values<u128>, tally: &mut Tally) {
    let mut masked = Vec::new();
    if part.hidden.is_some() {
        masked.extend((0..part.len()).filter(|&row| part.is_masked(nulls, row)));
    } else if let Some(nulls) = nulls {
        masked.extend((!nulls.inner()).set_indices());
    }
    let read: &[u128] = views;
    if masked.iter().any(|&row| read[row] != 0) {
        let views = views.make_mut(tally);
        for row in masked {
            views[row] = 0;
        }
    }
}

/// Where the long views of one block point.
enum Block {
    /// It has no long view.
    Short,
    /// They cover these bytes of one buffer, with little between them.
    Together {
        buffer: u32,
        bytes: Range<u64>,
    },
    Scattered,
}

/// The ranges of the data buffers that the views need, and what was found for each block.
fn find_spans(part: &Part<'_>, views: &[ViewWords]) -> Result<(Spans, Vec<Block>)> {
    let (mut spans, mut blocks) = (Spans::new(GAP_BYTES), Vec::new());
    for views in views.chunks(BLOCK_VIEWS) {
        let block = measure(views);
        match &block {
            Block::Short => {}
            Block::Together { buffer, bytes } => spans.add(*buffer, bytes.clone()),
            Block::Scattered => {
                for &[len, _, buffer, offset] in views.iter().filter(|view| view[0] > MAX_INLINE_VIEW_LEN) {
                    ensure!(
                        (len | offset) <= i32::MAX as u32,
                        "field {:?} has a negative view",
                        part.node.field.name()
                    );
                    spans.add(buffer, u64::from(offset)..u64::from(offset) + u64::from(len));
                }
            }
        }
        blocks.push(block);
    }
    spans.finish();
    Ok((spans, blocks))
}

#[multiversion(targets("x86_64+avx2"))]
fn measure(views: &[ViewWords]) -> Block {
    let (mut buffer_min, mut buffer_max, mut start, mut end) = (u32::MAX, 0, u32::MAX, 0);
    let (mut value_bytes, mut sign_bits) = (0_u32, 0);
    for &[len, _, buffer, offset] in views {
        // The mask makes a short view count for nothing, with no branch.
        let long = if len > MAX_INLINE_VIEW_LEN { u32::MAX } else { 0 };
        buffer_min = buffer_min.min(buffer | !long);
        buffer_max = buffer_max.max(buffer & long);
        start = start.min(offset | !long);
        end = end.max(offset.wrapping_add(len) & long);
        // A sum that wraps is too small, which only sends the block the slow way.
        value_bytes = value_bytes.wrapping_add(len & long);
        sign_bits |= (len | offset) & long;
    }
    if sign_bits == 0 {
        return Block::Short;
    }
    let bytes = u64::from(start)..u64::from(end);
    let is_negative = sign_bits > i32::MAX as u32;
    if is_negative || buffer_min != buffer_max || bytes.end - bytes.start > u64::from(value_bytes) + GAP_BYTES {
        return Block::Scattered;
    }
    Block::Together { buffer: buffer_min, bytes }
}

/// Makes each long view point into its span.
#[multiversion(targets("x86_64+avx2"))]
fn repoint(views: &mut [ViewWords], blocks: &[Block], spans: &mut Spans) {
    for (views, block) in views.chunks_mut(BLOCK_VIEWS).zip(blocks) {
        match block {
            Block::Short => {}
            Block::Together { buffer, bytes } => {
                let (span, offset) = spans.locate(*buffer, bytes.start);
                let change = [0, 0, buffer.wrapping_sub(span as u32), (bytes.start - offset) as u32];
                for view in views {
                    let long = if view[0] > MAX_INLINE_VIEW_LEN { u32::MAX } else { 0 };
                    *view = std::array::from_fn(|word| view[word].wrapping_sub(change[word] & long));
                }
            }
            Block::Scattered => {
                for [_, _, buffer, offset] in views.iter_mut().filter(|view| view[0] > MAX_INLINE_VIEW_LEN) {
                    let (span, offset_in_span) = spans.locate(*buffer, u64::from(*offset));
                    (*buffer, *offset) = (span as u32, offset_in_span as u32);
                }
            }
        }
    }
}

fn build<T: ByteViewType>(
    part: &Part<'_>,
    views: &ScalarBuffer<u128>,
    data: &[Buffer],
    nulls: Option<&NullBuffer>,
    tally: &mut Tally,
) -> Result<GenericByteViewArray<T>> {
    if let Ok(array) = validate::views(views, data, nulls) {
        return Ok(array);
    }
    // The only fault that can be mended is a writer's leftovers after a short value.
    let tidied: ScalarBuffer<u128> = views.iter().map(|&view| without_padding(view)).collect();
    tally.add_heap_copy(tidied.inner().len());
    validate::views(&tidied, data, nulls)
        .map_err(|error| damaged!("field {:?}: {}", part.node.field.name(), Error::from(error)))
}

/// The view with zeros after the last byte of a short value, which comparisons rely on.
fn without_padding(view: u128) -> u128 {
    view & (u128::MAX >> (8 * MAX_INLINE_VIEW_LEN.saturating_sub(view as u32)))
}
