//! Tables that number distinct values from zero, in the order in which they are first seen.
//!
//! A large table does not fit the processor's caches, and a lookup then spends its time waiting for memory. So values are
//! looked up in lots. A first loop, with no branch that depends on what it loads, has all their memory fetched at once.

use std::hash::BuildHasher;
use std::hint::black_box;

use foldhash::fast::RandomState;

use crate::strings::ByteRows;

/// In place of an id that has not been looked up, or that a slot does not have.
pub(super) const UNKNOWN: u32 = u32::MAX;
const LOT_LEN: usize = 64;

/// A hash table from 64-bit keys to ids, with linear probing. It is at most half full.
#[derive(Default)]
struct Table {
    /// A power of two of them, or none.
    slots: Vec<(u64, u32)>,
    len: usize,
    hasher: RandomState,
}

impl Table {
    #[inline(always)]
    fn first_place(&self, key: u64) -> usize {
        self.hasher.hash_one(key) as usize & (self.slots.len() - 1)
    }

    /// Makes room for a lot of keys, and returns the id in each one's first slot. That is most often its own.
    fn prepare(&mut self, keys: &[u64]) -> [u32; LOT_LEN] {
        if (self.len + LOT_LEN) * 2 > self.slots.len() {
            let larger = vec![(0, UNKNOWN); (self.slots.len() * 2).max(LOT_LEN * 2)];
            let old = std::mem::replace(&mut self.slots, larger);
            self.len = 0;
            for (key, id) in old.into_iter().filter(|(_, id)| *id != UNKNOWN) {
                self.find_or_insert(key, |_| false, id);
            }
        }
        let mut likely_ids = [UNKNOWN; LOT_LEN];
        for (id, &key) in likely_ids.iter_mut().zip(keys) {
            *id = self.slots[self.first_place(key)].1;
        }
        black_box(likely_ids)
    }

    /// The id that is under this key and `is_same`, or else `new_id`, which is then put there.
    #[inline(always)]
    fn find_or_insert(&mut self, key: u64, is_same: impl Fn(u32) -> bool, new_id: u32) -> u32 {
        let mut place = self.first_place(key);
        loop {
            match self.slots[place] {
                (_, UNKNOWN) => break,
                (known, id) if known == key && is_same(id) => return id,
                _ => place = (place + 1) & (self.slots.len() - 1),
            }
        }
        self.slots[place] = (key, new_id);
        self.len += 1;
        new_id
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }
}

/// Values of up to 64 bits.
#[derive(Default)]
pub(super) struct Words {
    table: Table,
    /// By id.
    pub(super) words: Vec<u64>,
}

impl Words {
    pub(super) fn ids_of(&mut self, words: impl Iterator<Item = u64>) -> Vec<u32> {
        let words = Vec::from_iter(words);
        let mut ids = Vec::with_capacity(words.len());
        for lot in words.chunks(LOT_LEN) {
            self.table.prepare(lot);
            for &word in lot {
                let id = self.table.find_or_insert(word, |_| true, self.words.len() as u32);
                if id as usize == self.words.len() {
                    self.words.push(word);
                }
                ids.push(id);
            }
        }
        ids
    }

    /// An id that no value has.
    pub(super) fn spare_id(&mut self) -> u32 {
        self.words.push(0);
        self.words.len() as u32 - 1
    }

    pub(super) fn bytes(&self) -> usize {
        self.table.bytes() + self.words.capacity() * size_of::<u64>()
    }
}

/// Strings and bytes. Their keys in the table are their hashes.
#[derive(Default)]
pub(super) struct Texts {
    table: Table,
    pub(super) values: TextList,
}

/// Values by id.
#[derive(Default)]
pub(super) struct TextList {
    /// Where each one ends in `data`.
    pub(super) ends: Vec<usize>,
    pub(super) data: Vec<u8>,
}

impl Texts {
    /// The ids of some of an array's rows.
    pub(super) fn ids_of(&mut self, array: &impl ByteRows, rows: &[u32]) -> Vec<u32> {
        let (mut ids, mut hashes) = (Vec::with_capacity(rows.len()), [0; LOT_LEN]);
        for lot in rows.chunks(LOT_LEN) {
            fetch(lot.iter().map(|&row| array.bytes(row as usize)));
            for (hash, &row) in hashes.iter_mut().zip(lot) {
                *hash = self.table.hasher.hash_one(array.bytes(row as usize));
            }
            let likely_ids = self.table.prepare(&hashes[..lot.len()]);
            if let Some(last) = self.values.ends.len().checked_sub(1) {
                fetch(likely_ids[..lot.len()].iter().map(|&id| self.values.get(last.min(id as usize))));
            }
            for (&hash, &row) in hashes.iter().zip(lot) {
                let (bytes, new_id) = (array.bytes(row as usize), self.values.ends.len() as u32);
                let id = self.table.find_or_insert(hash, |id| self.values.get(id as usize) == bytes, new_id);
                if id == new_id {
                    self.values.push(bytes);
                }
                ids.push(id);
            }
        }
        ids
    }

    /// An id that no value has.
    pub(super) fn spare_id(&mut self) -> u32 {
        self.values.push(&[]);
        self.values.ends.len() as u32 - 1
    }

    pub(super) fn bytes(&self) -> usize {
        self.table.bytes() + self.values.ends.capacity() * size_of::<usize>() + self.values.data.capacity()
    }
}

impl TextList {
    #[inline(always)]
    fn get(&self, id: usize) -> &[u8] {
        &self.data[id.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[id]]
    }

    fn push(&mut self, bytes: &[u8]) {
        self.data.extend_from_slice(bytes);
        self.ends.push(self.data.len());
    }
}

/// Has the processor fetch both ends of each value.
#[inline(always)]
fn fetch<'a>(values: impl Iterator<Item = &'a [u8]>) {
    black_box(values.fold(0, |mix, bytes| mix ^ bytes.first().unwrap_or(&0) ^ bytes.last().unwrap_or(&0)));
}
