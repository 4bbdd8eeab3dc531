//! Arrays of ids that stand before a hash table, so that a value which comes again is not hashed again.
//!
//! These replace `ids` with an id for each row, and leave anything at a null row. `look_up` gives the true ids of some rows.

use arrow_buffer::NullBuffer;

use super::interners::UNKNOWN;
use crate::error::Result;
use crate::strings::{ByteRows, LONG};
use crate::vector::{self, append_set_rows};

/// In place of an id that is about to be looked up.
const PENDING: u32 = UNKNOWN - 1;
const RECENT_BITS: u32 = 10;

/// For rows that each have a place in `shortcuts`, which is not empty. A place past its end stands for the last.
pub(super) fn by_place(
    shortcuts: &mut [u32],
    (places, nulls): (&[u32], Option<&NullBuffer>),
    ids: &mut Vec<u32>,
    look_up: impl FnOnce(&[u32]) -> Result<Vec<u32>>,
) -> Result<()> {
    let last = shortcuts.len() - 1;
    gather(shortcuts, places, ids);
    let unknown = unknown_rows(ids, nulls);
    if unknown.is_empty() {
        return Ok(());
    }
    let place_of = |row: u32| last.min(places[row as usize] as usize);
    // Only the first row of each place is looked up. Whether a row is the first cannot be predicted, so this has no branch.
    let (mut firsts, mut len) = (vec![0; unknown.len()], 0);
    for &row in &unknown {
        firsts[len] = row;
        len += usize::from(std::mem::replace(&mut shortcuts[place_of(row)], PENDING) == UNKNOWN);
    }
    for (&row, id) in firsts.iter().zip(look_up(&firsts[..len])?) {
        shortcuts[place_of(row)] = id;
    }
    for row in unknown {
        ids[row as usize] = shortcuts[place_of(row)];
    }
    Ok(())
}

#[inline(never)]
fn gather(shortcuts: &[u32], places: &[u32], ids: &mut Vec<u32>) {
    let Some(last) = shortcuts.len().checked_sub(1) else { return };
    ids.clear();
    ids.extend(places.iter().map(|&place| shortcuts[last.min(place as usize)]));
}

/// For so many rows, with no shortcuts at all.
pub(super) fn none(
    (len, nulls): (usize, Option<&NullBuffer>),
    ids: &mut Vec<u32>,
    look_up: impl FnOnce(&[u32]) -> Result<Vec<u32>>,
) -> Result<()> {
    ids.clear();
    ids.resize(len, UNKNOWN);
    let rows = unknown_rows(ids, nulls);
    for (&row, id) in rows.iter().zip(look_up(&rows)?) {
        ids[row as usize] = id;
    }
    Ok(())
}

/// The short forms of some texts that were looked up lately, with their ids.
pub(super) struct Recent(Box<[(u128, u32); 1 << RECENT_BITS]>);

impl Recent {
    pub(super) fn new() -> Self {
        Self(Box::new([(LONG, UNKNOWN); 1 << RECENT_BITS]))
    }

    #[inline(always)]
    fn place_of(form: u128) -> usize {
        let folded = form as u64 ^ ((form >> 64) as u64).rotate_left(13);
        (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - RECENT_BITS)) as usize
    }

    pub(super) fn assign(
        &mut self,
        array: &impl ByteRows,
        ids: &mut Vec<u32>,
        look_up: impl FnOnce(&[u32]) -> Vec<u32>,
    ) {
        let entries = &mut *self.0;
        ids.clear();
        ids.extend(array.short_forms().map(|form| {
            let (known, id) = entries[Self::place_of(form)];
            if known == form { id } else { UNKNOWN }
        }));
        let rows = unknown_rows(ids, array.nulls());
        for (&row, id) in rows.iter().zip(look_up(&rows)) {
            ids[row as usize] = id;
            let form = array.short_form(row as usize);
            if form != LONG {
                entries[Self::place_of(form)] = (form, id);
            }
        }
    }
}

fn unknown_rows(ids: &[u32], nulls: Option<&NullBuffer>) -> Vec<u32> {
    let (mut unknown, mut rows) = (vector::within(ids, UNKNOWN, UNKNOWN), Vec::new());
    if let Some(nulls) = nulls {
        unknown = &unknown & nulls.inner();
    }
    if unknown.has_true() {
        append_set_rows(&unknown, 0, &mut rows);
    }
    rows
}
