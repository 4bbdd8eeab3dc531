//! The group of each row, by any number of keys.
//!
//! Each key numbers its own values. The ids of the first two are then numbered as pairs, those with the ids of the third,
//! and so on. The last numbers are the groups.

use arrow_array::{ArrayRef, UInt32Array};
use arrow_schema::DataType;
use arrow_select::take::take;

use super::interners::{UNKNOWN, Words};
use super::keys::KeyIds;
use super::plan::Key;
use super::shortcuts;
use super::states::Targets;
use crate::error::Result;
use crate::step::Step;

/// Pairs get shortcuts if a table of all that could occur has no more places than two to this power.
const PAIR_BITS_MAX: u32 = 17;

pub(super) struct Groups {
    /// There is at least one.
    keys: Vec<KeyIds>,
    /// One for each key but the first.
    pairs: Vec<Pairs>,
    /// Once grouping has proved futile, each row is a group of its own. This then has the keys of the last step.
    ungrouped: Option<Vec<ArrayRef>>,
    ids: Vec<u32>,
    next_ids: Vec<u32>,
    paired_ids: Vec<u32>,
}

#[derive(Default)]
struct Pairs {
    words: Words,
    shortcuts: Vec<u32>,
    /// How many bits of a shortcut's place the left and the right id have.
    bits: (u32, u32),
}

impl Groups {
    pub(super) fn new(keys: &[Key], types: &[DataType]) -> Result<Self> {
        Ok(Self {
            keys: keys.iter().map(|key| KeyIds::new(key, types)).collect::<Result<_>>()?,
            pairs: keys.iter().skip(1).map(|_| Pairs::default()).collect(),
            ungrouped: None,
            ids: Vec::new(),
            next_ids: Vec::new(),
            paired_ids: Vec::new(),
        })
    }

    pub(super) fn has_stepped_aside(&self) -> bool {
        self.ungrouped.is_some()
    }

    /// How many groups there can be, where a file's dictionary tells.
    pub(super) fn known_limit(&self) -> Option<usize> {
        let [key] = &self.keys[..] else { return None };
        Some(key.file_dictionary_len? + 1)
    }

    pub(super) fn bytes(&self) -> usize {
        let pairs = self.pairs.iter().map(|pairs| pairs.words.bytes() + pairs.shortcuts.capacity() * size_of::<u32>());
        self.keys.iter().map(KeyIds::bytes).chain(pairs).sum()
    }

    /// The groups of a step's rows, of which there is at least one, and how many groups there now are.
    pub(super) fn assign(&mut self, step: &mut Step<'_>) -> Result<(Targets<'_>, usize)> {
        if let Some(arrays) = &mut self.ungrouped {
            debug_assert!(arrays.is_empty(), "the last step's states were not taken");
            *arrays = self.keys.iter().map(|key| key.array(step)).collect::<Result<_>>()?;
            self.ids.clear();
            self.ids.extend(0..step.len() as u32);
            return Ok((Targets::Each(&self.ids), step.len()));
        }
        self.keys[0].assign(step, &mut self.ids)?;
        let mut groups = self.keys[0].len();
        for (key, pairs) in self.keys[1..].iter_mut().zip(&mut self.pairs) {
            key.assign(step, &mut self.next_ids)?;
            pairs.assign((&self.ids, groups), (&self.next_ids, key.len()), &mut self.paired_ids)?;
            std::mem::swap(&mut self.ids, &mut self.paired_ids);
            groups = pairs.words.words.len();
        }
        let first = self.ids[0];
        let is_one = self.ids.chunks(64).all(|ids| ids.iter().fold(true, |is_one, &id| is_one & (id == first)));
        Ok((if is_one { Targets::One(first) } else { Targets::Each(&self.ids) }, groups))
    }

    /// The keys of each group, after which all are forgotten.
    pub(super) fn take_keys(&mut self, steps_aside: bool) -> Result<Vec<ArrayRef>> {
        if let Some(arrays) = self.ungrouped.as_mut().filter(|arrays| !arrays.is_empty()) {
            return Ok(std::mem::take(arrays));
        }
        if steps_aside {
            self.ungrouped = Some(Vec::new());
        }
        // Going from the last pairs to the first, these are each group's ids among the pairs before.
        let mut left_ids: Option<Vec<u32>> = None;
        let mut arrays = Vec::new();
        for (key, pairs) in self.keys[1..].iter_mut().zip(&mut self.pairs).rev() {
            let mut words = std::mem::take(pairs).words.words;
            if let Some(ids) = &left_ids {
                words = ids.iter().map(|&id| words[id as usize]).collect();
            }
            let right_ids = UInt32Array::from_iter_values(words.iter().map(|&word| word as u32));
            arrays.push(take(&key.take_values()?, &right_ids, None)?);
            left_ids = Some(words.iter().map(|&word| (word >> 32) as u32).collect());
        }
        let first = self.keys[0].take_values()?;
        arrays.push(match left_ids {
            Some(ids) => take(&first, &UInt32Array::from(ids), None)?,
            None => first,
        });
        arrays.reverse();
        Ok(arrays)
    }
}

impl Pairs {
    /// Replaces `ids` with the id of each row's pair. Each side comes with how many ids it has.
    fn assign(
        &mut self,
        (left, lefts): (&[u32], usize),
        (right, rights): (&[u32], usize),
        ids: &mut Vec<u32>,
    ) -> Result<()> {
        let word_of = |&row: &u32| u64::from(left[row as usize]) << 32 | u64::from(right[row as usize]);
        let look_up = |rows: &[u32]| Ok(self.words.ids_of(rows.iter().map(word_of)));
        let bits = (lefts.next_power_of_two().ilog2(), rights.next_power_of_two().ilog2());
        if bits.0 + bits.1 > PAIR_BITS_MAX {
            return shortcuts::none((left.len(), None), ids, look_up);
        }
        if bits != self.bits || self.shortcuts.is_empty() {
            (self.bits, self.shortcuts) = (bits, vec![UNKNOWN; 1 << (bits.0 + bits.1)]);
        }
        let places = Vec::from_iter(left.iter().zip(right).map(|(left, right)| left << bits.1 | right));
        shortcuts::by_place(&mut self.shortcuts, (&places, None), ids, look_up)
    }
}
