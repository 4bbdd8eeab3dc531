//! The directory of a packed copy: how long the Arrow file's batches are, and where each unit is.

use std::collections::BTreeMap;
use std::ops::Range;

use ringscan_ipc_reader::{FileIndex, Segment};
use ringscan_packing::Encoding;

use crate::io::Input;

/// Units start at multiples of this, so that they can be used where they are read.
pub(super) const UNIT_ALIGN_BYTES: u64 = 64;
/// One unit's place, as it is stored.
pub(super) const PLACE_BYTES: u64 = 25;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Directory {
    /// A power of two. Only the last unit of a field is shorter.
    pub(crate) unit_rows: u64,
    /// The rows of the whole file.
    pub(crate) rows: u64,
    stretches: Vec<Stretch>,
    /// For each field's id, a place for each unit. `None` for a unit that is left out.
    pub(crate) fields: BTreeMap<u32, Vec<Option<Place>>>,
}

/// Neighbouring batches of one length.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Stretch {
    first_batch: u32,
    first_row: u64,
    batches: u32,
    batch_rows: u64,
}

/// Where a unit is in the copy, and what it holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Place {
    pub(super) offset: u64,
    pub(crate) bytes: u32,
    /// The size of its rows as Arrow.
    pub(crate) plain_bytes: u32,
    pub(crate) encoding: Encoding,
    pub(super) checksum: u64,
}

/// One field over some rows of the file.
#[derive(Debug, Clone)]
pub(crate) struct Unit {
    pub(crate) field: u32,
    pub(crate) rows: Range<u64>,
    pub(crate) place: Place,
}

impl Directory {
    /// One with no fields and no rows yet.
    pub(super) fn new(unit_rows: u64) -> Self {
        Self { unit_rows, rows: 0, stretches: Vec::new(), fields: BTreeMap::new() }
    }

    /// Adds batches of one length at the end. `None` if the file would have more batches or rows than can be counted.
    pub(super) fn add_batches(&mut self, batches: u32, batch_rows: u64) -> Option<()> {
        let (first_batch, first_row) = (self.batch_count(), self.rows);
        first_batch.checked_add(batches)?;
        self.rows = first_row.checked_add(batch_rows.checked_mul(batches.into())?).filter(|&rows| rows < 1 << 62)?;
        match self.stretches.last_mut() {
            Some(last) if last.batch_rows == batch_rows => last.batches += batches,
            _ => self.stretches.push(Stretch { first_batch, first_row, batches, batch_rows }),
        }
        Some(())
    }

    fn batch_count(&self) -> u32 {
        self.stretches.last().map_or(0, |last| last.first_batch + last.batches)
    }

    /// The rows of the file that one batch has.
    pub(crate) fn batch_rows(&self, batch: u32) -> Option<Range<u64>> {
        let at = self.stretches.partition_point(|stretch| stretch.first_batch + stretch.batches <= batch);
        let stretch = self.stretches.get(at)?;
        let start = stretch.first_row + u64::from(batch - stretch.first_batch) * stretch.batch_rows;
        Some(start..start + stretch.batch_rows)
    }

    /// The units of a field that have some rows of the file. `None` unless the copy has all of them.
    pub(crate) fn units(&self, field: u32, rows: Range<u64>) -> Option<impl Iterator<Item = Unit> + Clone + use<'_>> {
        let numbers = rows.start / self.unit_rows..rows.end.div_ceil(self.unit_rows);
        let places = self.fields.get(&field)?.get(numbers.start as usize..numbers.end as usize)?;
        if rows.is_empty() || places.iter().any(Option::is_none) {
            return None;
        }
        Some(numbers.zip(places.iter().flatten()).map(move |(number, &place)| {
            let start = number * self.unit_rows;
            Unit { field, rows: start..self.rows.min(start + self.unit_rows), place }
        }))
    }

    /// Whether the Arrow file has the batches that this says. Its runs then know their rows without being read.
    pub(super) fn agrees_with(&self, file: &FileIndex) -> bool {
        let len = |batch: u32| self.batch_rows(batch).map(|rows| rows.end - rows.start);
        let mut batch_count = 0;
        let all_agree = file.segments().iter().all(|segment| match segment {
            Segment::Batch { number, header } => {
                batch_count += 1;
                len(*number) == Some(header.rows())
            }
            Segment::Run(run) => {
                batch_count += run.batch_count();
                let lengths: Option<Vec<_>> = (run.first_batch()..).take(run.batch_count()).map(len).collect();
                lengths.is_some_and(|lengths| run.set_batch_rows(&lengths))
            }
        });
        all_agree && batch_count == self.batch_count() as usize
    }

    pub(super) fn heap_bytes(&self) -> usize {
        let places = self.fields.values().map(|places| size_of_val(&places[..]) + 64);
        places.sum::<usize>() + size_of_val(&self.stretches[..]) + 256
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let mut bytes = self.unit_rows.to_le_bytes().to_vec();
        bytes.extend((self.stretches.len() as u32).to_le_bytes());
        for stretch in &self.stretches {
            bytes.extend(stretch.batches.to_le_bytes());
            bytes.extend(stretch.batch_rows.to_le_bytes());
        }
        for (field, places) in &self.fields {
            bytes.extend(field.to_le_bytes());
            for place in places {
                match place {
                    Some(place) => place.encode(&mut bytes),
                    None => bytes.extend([0; PLACE_BYTES as usize]),
                }
            }
        }
        bytes
    }

    /// `None` unless the bytes are a directory, all of whose units lie in `units_area` of the copy.
    pub(super) fn decode(bytes: &[u8], units_area: &Range<u64>) -> Option<Self> {
        let mut input = Input(bytes);
        let mut this = Self::new(input.u64().filter(|&rows| rows.is_power_of_two() && rows <= 1 << 24)?);
        for _ in 0..input.u32()? {
            this.add_batches(input.u32().filter(|&batches| batches > 0)?, input.u64()?)?;
        }
        let unit_count = this.rows.div_ceil(this.unit_rows);
        while !input.is_empty() {
            let field = input.u32()?;
            let mut section = Input(input.bytes(unit_count.checked_mul(PLACE_BYTES)?)?);
            let mut places = Vec::with_capacity(unit_count as usize);
            while !section.is_empty() {
                places.push(Place::decode(&mut section, units_area)?);
            }
            if this.fields.insert(field, places).is_some() {
                return None;
            }
        }
        Some(this)
    }
}

impl Place {
    pub(super) fn range(&self) -> Range<u64> {
        self.offset..self.offset + u64::from(self.bytes)
    }

    fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.offset.to_le_bytes());
        bytes.extend(self.bytes.to_le_bytes());
        bytes.extend(self.plain_bytes.to_le_bytes());
        bytes.push(self.encoding as u8);
        bytes.extend(self.checksum.to_le_bytes());
    }

    /// The inner `None` is a unit that is left out.
    fn decode(input: &mut Input<'_>, units_area: &Range<u64>) -> Option<Option<Self>> {
        let (offset, bytes, plain_bytes) = (input.u64()?, input.u32()?, input.u32()?);
        let ([encoding], checksum) = (input.array()?, input.u64()?);
        if bytes == 0 {
            return Some(None);
        }
        let encoding = *Encoding::ALL.get(usize::from(encoding))?;
        let is_inside = units_area.start <= offset && offset.checked_add(bytes.into())? <= units_area.end;
        (is_inside && offset.is_multiple_of(UNIT_ALIGN_BYTES)).then_some(Some(Self {
            offset,
            bytes,
            plain_bytes,
            encoding,
            checksum,
        }))
    }
}

/// Whether bytes are a directory, after using all of it. This is for fuzzing.
pub fn is_packed_directory(bytes: &[u8]) -> bool {
    let Some(directory) = Directory::decode(bytes, &(0..u64::MAX)) else { return false };
    for &field in directory.fields.keys().take(16) {
        for stretch in directory.stretches.iter().take(16) {
            let rows = directory.batch_rows(stretch.first_batch + stretch.batches - 1).unwrap_or_default();
            let mut units = directory.units(field, rows.clone()).into_iter().flatten();
            assert!(units.all(|unit| unit.rows.start < rows.end && rows.start < unit.rows.end));
        }
    }
    Directory::decode(&directory.encode(), &(0..u64::MAX)) == Some(directory)
}
