//! Bytes for each of many groups, with no allocation for any one of them.
//!
//! Records are appended to a log in the order in which they arrive, and are brought together by group only when the groups are
//! taken out. The log is kept in blocks, so that growing it never moves it.

use arrow::array::LargeBinaryArray;
use arrow::buffer::{Buffer, OffsetBuffer};
use datafusion::logical_expr::EmitTo;

/// The open block is closed once it has this much.
const BLOCK_BYTES: usize = 128 << 10;

#[derive(Debug, Default)]
pub(crate) struct Records {
    closed: Vec<Block<Buffer>>,
    closed_bytes: usize,
    closed_stretches: usize,
    open: Block<Vec<u8>>,
    group_count: usize,
}

#[derive(Debug, Default)]
struct Block<B> {
    bytes: B,
    /// Whose each stretch of `bytes` is.
    stretches: Vec<Stretch>,
}

#[derive(Debug, Clone, Copy)]
struct Stretch {
    group: u32,
    length: u32,
}

impl<B> Block<B> {
    #[inline]
    fn add_stretch(&mut self, group: usize, mut bytes: usize) {
        while bytes > 0 {
            let length = u32::try_from(bytes).unwrap_or(u32::MAX);
            self.stretches.push(Stretch { group: group as u32, length });
            bytes -= length as usize;
        }
    }
}

impl Records {
    /// A group may have no records, so the count is told apart. DataFusion's tables hold fewer than 2^32 groups.
    pub(crate) fn set_group_count(&mut self, group_count: usize) {
        self.group_count = group_count;
    }

    /// Adds whatever `write` appends to the group's bytes.
    #[inline]
    pub(crate) fn push(&mut self, group: usize, write: impl FnOnce(&mut Vec<u8>)) {
        debug_assert!(group < self.group_count);
        let start = self.open.bytes.len();
        write(&mut self.open.bytes);
        self.open.add_stretch(group, self.open.bytes.len() - start);
        if self.open.bytes.len() >= BLOCK_BYTES {
            self.close();
        }
    }

    /// Adds one record to each of `groups`, which may repeat.
    pub(crate) fn push_each<const BYTES: usize>(
        &mut self,
        groups: impl Iterator<Item = usize>,
        records: Vec<[u8; BYTES]>,
    ) {
        let stretches = Vec::from_iter(groups.map(|group| Stretch { group: group as u32, length: BYTES as u32 }));
        debug_assert_eq!(stretches.len(), records.len());
        self.close();
        self.add_block(Block { bytes: Buffer::from_vec(records.into_flattened()), stretches });
    }

    /// Adds what [`take`](Self::take) gave, with no copy.
    pub(crate) fn push_taken(&mut self, groups: &[usize], taken: &LargeBinaryArray) {
        let offsets = taken.offsets();
        let (start, end) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        let bytes = taken.values().slice_with_length(start, end - start);
        let mut block = Block { bytes, stretches: Vec::with_capacity(groups.len()) };
        for (&group, length) in groups.iter().zip(offsets.lengths()) {
            block.add_stretch(group, length);
        }
        self.close();
        self.add_block(block);
    }

    /// Copies the open block at its exact size, and uses its memory again.
    fn close(&mut self) {
        self.add_block(Block { bytes: Buffer::from(&self.open.bytes[..]), stretches: self.open.stretches.clone() });
        self.open.bytes.clear();
        self.open.stretches.clear();
    }

    fn add_block(&mut self, block: Block<Buffer>) {
        if !block.stretches.is_empty() {
            self.closed_bytes += block.bytes.len();
            self.closed_stretches += block.stretches.capacity();
            self.closed.push(block);
        }
    }

    pub(crate) fn logged_bytes(&self) -> usize {
        self.closed_bytes + self.open.bytes.len()
    }

    /// This includes the copy that [`take`](Self::take) will make, since DataFusion calls that when memory has run out.
    pub(crate) fn memory_bytes(&self) -> usize {
        let stretch_bytes = (self.closed_stretches + self.open.stretches.capacity()) * size_of::<Stretch>();
        let held = self.closed_bytes + self.open.bytes.capacity() + stretch_bytes;
        held + self.logged_bytes() + self.group_count * size_of::<i64>()
    }

    /// Removes groups, and gives each one's records in the order in which they came. The other groups are numbered from 0.
    pub(crate) fn take(&mut self, emit_to: EmitTo) -> LargeBinaryArray {
        self.close();
        let log = std::mem::take(self);
        let taken_count = match emit_to {
            EmitTo::All => log.group_count,
            EmitTo::First(count) => count,
        };
        self.group_count = log.group_count.saturating_sub(taken_count);

        // `offsets[group + 1]` is first the group's length, then where its next bytes go, and at last its end.
        let mut offsets = vec![0_i64; taken_count + 1];
        for block in &log.closed {
            for stretch in &block.stretches {
                if let Some(length) = offsets.get_mut(stretch.group as usize + 1) {
                    *length += i64::from(stretch.length);
                }
            }
        }
        let mut total = 0;
        for offset in &mut offsets[1..] {
            total += std::mem::replace(offset, total);
        }

        let mut taken = vec![0; total as usize];
        for block in log.closed {
            let mut unread = block.bytes.as_slice();
            for stretch in block.stretches {
                let (group, bytes) = (stretch.group as usize, &unread[..stretch.length as usize]);
                unread = &unread[bytes.len()..];
                if let Some(next) = offsets.get_mut(group + 1) {
                    copy(bytes, &mut taken[*next as usize..][..bytes.len()]);
                    *next += bytes.len() as i64;
                } else {
                    self.push(group - taken_count, |kept| kept.extend_from_slice(bytes));
                }
            }
        }
        LargeBinaryArray::new(OffsetBuffer::new(offsets.into()), taken.into(), None)
    }
}

/// Most records are short, and two words that may overlap cost less than a call.
#[inline(always)]
fn copy(from: &[u8], to: &mut [u8]) {
    let Some(last) = from.len().checked_sub(8).filter(|&last| last <= 8) else { return to.copy_from_slice(from) };
    to[..8].copy_from_slice(&from[..8]);
    to[last..last + 8].copy_from_slice(&from[last..last + 8]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_come_out_whole_and_the_rest_move_up() {
        let mut records = Records::default();
        records.set_group_count(5);
        for (group, text) in [(2, "c"), (0, "a"), (3, "d"), (2, "0123456789"), (0, "")] {
            records.push(group, |bytes| bytes.extend(text.bytes()));
        }
        records.push_each([3, 2].into_iter(), vec![*b"DD", *b"CC"]);
        records.push_taken(&[0, 3], &LargeBinaryArray::from_iter_values(["not this", "A", "?"]).slice(1, 2));
        let texts = |taken: LargeBinaryArray| Vec::from_iter(taken.iter().flatten().map(<[u8]>::to_vec)).join(&b'|');
        assert_eq!(texts(records.take(EmitTo::First(3))), b"aA||c0123456789CC");
        records.push(0, |bytes| bytes.push(b'!'));
        assert_eq!(texts(records.take(EmitTo::All)), b"dDD?!|");
        assert_eq!(records.memory_bytes(), 0);
    }
}
