//! Unions: the same rows of each child if sparse, and the rows that the offsets pick if dense.

use arrow_array::{ArrayRef, UnionArray, new_null_array};
use arrow_schema::UnionFields;

use super::spans::{GAP_ROWS, Spans};
use super::{Decoding, Part, done, structs};
use crate::bytes::Values;
use crate::error::ensure;
use crate::rounds::{Partial, Round};
use crate::{Bytes, Result};

/// The child that each type code stands for.
struct Children([Option<u8>; 256]);

impl Children {
    fn of(fields: &UnionFields) -> Self {
        let mut children = [None; 256];
        fields.iter().zip(0..=u8::MAX).for_each(|((code, _), child)| children[code as u8 as usize] = Some(child));
        Self(children)
    }

    fn get(&self, code: i8) -> Option<usize> {
        self.0[code as u8 as usize].map(usize::from)
    }
}

pub(super) fn sparse<'a>(part: Part<'a>, fields: &'a UnionFields, round: &mut Round) -> Decoding<'a> {
    let codes = part.ask_entries(0, 1, 0, false, round)?;
    Partial::next(move |round| {
        let codes = round.take(codes).freeze();
        structs::children(&part, &part.hidden, round)?.then(round, move |children, round| {
            if let Ok(array) = UnionArray::try_new(fields.clone(), codes.clone().into(), None, children.clone()) {
                return done(array);
            }
            let codes = known_codes(&part, fields, Bytes::Shared(codes), round)?;
            done(UnionArray::try_new(fields.clone(), codes.freeze(), None, children)?)
        })
    })
}

pub(super) fn dense<'a>(part: Part<'a>, fields: &'a UnionFields, round: &mut Round) -> Decoding<'a> {
    let codes = part.ask_entries(0, 1, 0, false, round)?;
    let offsets = part.ask_entries(1, size_of::<i32>(), 0, true, round)?;
    Partial::next(move |round| {
        let (codes, children) = (known_codes(&part, fields, round.take(codes), round)?, Children::of(fields));
        let child_at = |row: usize| children.get(codes[row]).unwrap_or(0);
        let mut offsets = Values::<i32>::new(round.take(offsets), &mut round.tally);
        let is_inside = |row, offset| u64::try_from(offset).is_ok_and(|offset| offset < part.child_len(child_at(row)));

        // Children's rows interleave, so each child gets spans of its own.
        let mut spans: Vec<_> = fields.iter().map(|_| Spans::new(GAP_ROWS)).collect();
        let mut needs_stand_in = vec![false; fields.len()];
        for (row, &offset) in offsets.iter().enumerate() {
            if is_inside(row, offset) {
                spans[child_at(row)].add(child_at(row) as u32, offset as u64..offset as u64 + 1);
            } else {
                ensure!(
                    part.is_masked(None, row),
                    "union {:?} has an offset outside its child",
                    part.node.field.name()
                );
                needs_stand_in[child_at(row)] = true;
            }
        }
        spans.iter_mut().for_each(Spans::finish);
        for (row, offset) in offsets.make_mut(&mut round.tally).iter_mut().enumerate() {
            let child = child_at(row);
            *offset =
                if is_inside(row, *offset) { spans[child].gathered(child as u32, *offset as u64) as i32 } else { 0 };
        }
        let gathered = spans.iter().enumerate().map(|(child, spans)| spans.gather(&part, child, round));
        Partial::all(gathered.collect::<Result<_>>()?).then(round, move |children, _| {
            let stand_in = |(child, needed): (ArrayRef, bool)| {
                if needed && child.is_empty() { new_null_array(child.data_type(), 1) } else { child }
            };
            let children = children.into_iter().zip(needs_stand_in).map(stand_in).collect();
            done(UnionArray::try_new(fields.clone(), codes.freeze(), Some(offsets.freeze()), children)?)
        })
    })
}

/// The type codes, with a known one in place of each unknown one that lies under an ancestor's null.
fn known_codes(part: &Part<'_>, fields: &UnionFields, codes: Bytes, round: &mut Round) -> Result<Values<i8>> {
    let (mut codes, children) = (Values::<i8>::new(codes, &mut round.tally), Children::of(fields));
    for row in 0..part.len() {
        if children.get(codes[row]).is_none() {
            ensure!(
                part.is_masked(None, row),
                "union {:?} has the unknown type code {}",
                part.node.field.name(),
                codes[row]
            );
            codes.make_mut(&mut round.tally)[row] = fields.iter().next().map_or(0, |(code, _)| code);
        }
    }
    Ok(codes)
}
