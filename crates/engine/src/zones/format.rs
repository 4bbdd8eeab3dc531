//! The bytes of an index file. docs/formats.md gives the layout.
//!
//! Version 2 is written, and versions 1 and 2 are read. Each section of version 2 has its own checksum, so that a query
//! reads only those of its own columns.

use std::io;
use std::ops::Range;

use ringscan_kernels::Sum;
use twox_hash::XxHash64;

use super::bloom::Bloom;
use super::bounds::{Bound, RowAddress, Zone};
use crate::chunk::Identity;
use crate::io::Input;

const MAGIC: &[u8; 8] = b"RINGZONE";
pub(super) const VERSION: u32 = 2;
/// The magic, the version, the identity and the number of sections.
const HEAD_BYTES: u64 = 48;
/// What the header says of each section.
const ENTRY_BYTES: u64 = 24;
const CHECKSUM_BYTES: u64 = 8;
/// In place of a bound's length.
const NO_BOUND: u8 = u8::MAX;
const NO_SUM: u8 = 0;
const INTEGER_SUM: u8 = 1;
const FLOAT_SUM: u8 = 2;

pub(crate) type Zones = Vec<(Range<RowAddress>, Zone)>;
pub(crate) type Blooms = Vec<(Range<RowAddress>, Bloom)>;

/// What a section holds. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Holds {
    Zones = 0,
    Blooms = 1,
}

/// Some or all of an index. Each list comes with its field's id.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Index {
    pub(crate) zones: Vec<(u32, Zones)>,
    pub(crate) blooms: Vec<(u32, Blooms)>,
}

pub(crate) fn encode(file: &Identity, index: &Index) -> Vec<u8> {
    let zones = index.zones.iter().map(|(field, zones)| (*field, Holds::Zones, encode_zones(zones)));
    let blooms = index.blooms.iter().map(|(field, blooms)| (*field, Holds::Blooms, encode_blooms(blooms)));
    let sections: Vec<_> = zones.chain(blooms).collect();
    let mut bytes = [&MAGIC[..], &VERSION.to_le_bytes(), &file.lasting_bytes()].concat();
    bytes.extend((sections.len() as u32).to_le_bytes());
    for (field, holds, section) in &sections {
        bytes.extend([*field, *holds as u32].map(u32::to_le_bytes).as_flattened());
        bytes.extend([section.len() as u64, checksum(section)].map(u64::to_le_bytes).as_flattened());
    }
    bytes.extend(checksum(&bytes).to_le_bytes());
    for (_, _, section) in &sections {
        bytes.extend(section);
    }
    bytes
}

fn checksum(bytes: &[u8]) -> u64 {
    XxHash64::oneshot(0, bytes)
}

fn encode_rows(rows: &Range<RowAddress>, section: &mut Vec<u8>) {
    for (batch, row) in [rows.start, rows.end] {
        section.extend(batch.to_le_bytes().into_iter().chain(row.to_le_bytes()));
    }
}

fn encode_zones(zones: &Zones) -> Vec<u8> {
    let mut section = Vec::new();
    for (rows, zone) in zones {
        encode_rows(rows, &mut section);
        section.extend(zone.rows.to_le_bytes().into_iter().chain(zone.nulls.to_le_bytes()));
        for bound in [&zone.min, &zone.max] {
            section.push(bound.as_ref().map_or(NO_BOUND, |bound| bound.len() as u8));
            section.extend(bound.iter().flatten());
        }
        match zone.sum {
            None => section.push(NO_SUM),
            Some(Sum::Integer(sum)) => section.extend([INTEGER_SUM].into_iter().chain(sum.to_le_bytes())),
            Some(Sum::Float(bits)) => section.extend([FLOAT_SUM].into_iter().chain(bits.to_le_bytes())),
        }
    }
    section
}

fn encode_blooms(blooms: &Blooms) -> Vec<u8> {
    let mut section = Vec::new();
    for (rows, bloom) in blooms {
        encode_rows(rows, &mut section);
        section.extend((bloom.bytes().len() as u32).to_le_bytes());
        section.extend(bloom.bytes());
    }
    section
}

/// An index file of `len` bytes, any range of which `read` gives.
pub(super) struct Stored<'a> {
    pub(super) len: u64,
    pub(super) read: &'a dyn Fn(Range<u64>) -> io::Result<Vec<u8>>,
}

fn damaged() -> io::Error {
    io::Error::other("it is cut short or damaged")
}

impl Stored<'_> {
    /// The version and the sections that are `wanted`, or why this is no index of `file`.
    pub(super) fn decode(&self, file: &Identity, wanted: impl Fn(u32, Holds) -> bool) -> io::Result<(u32, Index)> {
        let head = self.bytes(0..self.len.min(HEAD_BYTES))?;
        if !head.starts_with(&MAGIC[..head.len().min(MAGIC.len())]) {
            return Err(io::Error::other("it is not a Ringscan index"));
        }
        let mut input = Input(head.get(MAGIC.len()..).ok_or_else(damaged)?);
        let (version, identity, sections) = (input.u32().ok_or_else(damaged)?, input.array(), input.u32());
        // One checksum covers all of version 1, and only the header of version 2.
        let checked_end = match version {
            1 => self.len,
            VERSION => HEAD_BYTES + u64::from(sections.ok_or_else(damaged)?) * ENTRY_BYTES + CHECKSUM_BYTES,
            _ => return Err(io::Error::other("it is in a format that this version of Ringscan does not know")),
        };
        let checked = self.bytes(0..checked_end)?;
        let (body, _) = checked
            .split_last_chunk()
            .filter(|(body, sum)| checksum(body).to_le_bytes() == **sum)
            .ok_or_else(damaged)?;
        if identity != Some(file.lasting_bytes()) {
            return Err(io::Error::other("it was built for another file, or for another version of this one"));
        }
        let index = match version {
            1 => body
                .get(HEAD_BYTES as usize - 4..)
                .and_then(|fields| read_version_1(Input(fields), wanted))
                .ok_or_else(damaged)?,
            _ => self.read_sections(Input(&body[HEAD_BYTES as usize..]), checked_end, wanted)?,
        };
        Ok((version, index))
    }

    fn bytes(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        if range.end > self.len { Err(damaged()) } else { (self.read)(range) }
    }

    /// The first section is at `start`.
    fn read_sections(
        &self,
        mut entries: Input<'_>,
        mut start: u64,
        wanted: impl Fn(u32, Holds) -> bool,
    ) -> io::Result<Index> {
        let mut index = Index::default();
        while let (Some(field), Some(number), Some(len), Some(sum)) =
            (entries.u32(), entries.u32(), entries.u64(), entries.u64())
        {
            let range = start..start.saturating_add(len);
            start = range.end;
            // A section of a kind that is not known is passed over.
            let holds = [Holds::Zones, Holds::Blooms].into_iter().find(|&holds| holds as u32 == number);
            let Some(holds) = holds.filter(|&holds| wanted(field, holds)) else { continue };
            let section = Some(self.bytes(range)?).filter(|section| checksum(section) == sum).ok_or_else(damaged)?;
            match holds {
                Holds::Zones => index.zones.push((field, read_list(&section, read_zone).ok_or_else(damaged)?)),
                Holds::Blooms => index.blooms.push((field, read_list(&section, read_bloom).ok_or_else(damaged)?)),
            }
        }
        if start == self.len { Ok(index) } else { Err(damaged()) }
    }
}

fn read_version_1(mut input: Input<'_>, wanted: impl Fn(u32, Holds) -> bool) -> Option<Index> {
    let mut index = Index::default();
    while !input.is_empty() {
        let (field, len) = (input.u32()?, input.u64()?);
        let section = input.bytes(len)?;
        if wanted(field, Holds::Zones) {
            index.zones.push((field, read_list(section, read_zone_without_sum)?));
        }
    }
    Some(index)
}

/// Each item of a section follows the rows that it is about.
fn read_list<T>(section: &[u8], read_item: fn(&mut Input<'_>) -> Option<T>) -> Option<Vec<(Range<RowAddress>, T)>> {
    let (mut input, mut items) = (Input(section), Vec::new());
    while !input.is_empty() {
        let rows = (input.u32()?, input.u64()?)..(input.u32()?, input.u64()?);
        if rows.is_empty() {
            return None;
        }
        items.push((rows, read_item(&mut input)?));
    }
    Some(items)
}

fn read_zone_without_sum(input: &mut Input<'_>) -> Option<Zone> {
    let zone =
        Zone { rows: input.u64()?, nulls: input.u64()?, min: read_bound(input)?, max: read_bound(input)?, sum: None };
    (zone.nulls <= zone.rows).then_some(zone)
}

fn read_zone(input: &mut Input<'_>) -> Option<Zone> {
    let zone = read_zone_without_sum(input)?;
    let sum = match input.array()? {
        [NO_SUM] => None,
        [INTEGER_SUM] => Some(Sum::Integer(i128::from_le_bytes(input.array()?))),
        [FLOAT_SUM] => Some(Sum::Float(input.u64()?)),
        _ => return None,
    };
    Some(Zone { sum, ..zone })
}

fn read_bound(input: &mut Input<'_>) -> Option<Option<Bound>> {
    match input.array()? {
        [NO_BOUND] => Some(None),
        [len] => Some(Some(Bound::from_slice(input.bytes(len.into())?))),
    }
}

fn read_bloom(input: &mut Input<'_>) -> Option<Bloom> {
    let len = input.u32()?;
    Bloom::from_bytes(input.bytes(len.into())?)
}

#[cfg(test)]
#[cfg(not(feature = "loom"))]
mod tests {
    use super::*;

    /// From row 5 of batch 0 to the start of batch 1.
    const ROWS: &[u8] = b"\0\0\0\0\x05\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0\0\0\0";
    /// Nine rows, two nulls, a minimum and no maximum.
    const ZONE: &[u8] = b"\x09\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x02ab\xff";

    fn zones(sum: Option<Sum>) -> Vec<(u32, Zones)> {
        vec![(
            3,
            vec![((0, 5)..(1, 0), Zone { rows: 9, nulls: 2, min: Some(Bound::from_slice(b"ab")), max: None, sum })],
        )]
    }

    fn decode(bytes: &[u8]) -> Option<(u32, Index)> {
        let read = |range: Range<u64>| Ok(bytes[range.start as usize..range.end as usize].to_vec());
        Stored { len: bytes.len() as u64, read: &read }.decode(&Identity::ZERO, |_, _| true).ok()
    }

    fn with_checksum(parts: &[&[u8]]) -> Vec<u8> {
        [&parts.concat()[..], &checksum(&parts.concat()).to_le_bytes()].concat()
    }

    fn version_1() -> Vec<u8> {
        with_checksum(&[b"RINGZONE\x01\0\0\0", &[0; 32], b"\x03\0\0\0", b"\x2c\0\0\0\0\0\0\0", ROWS, ZONE])
    }

    fn version_2() -> Vec<u8> {
        let zones = [ROWS, ZONE, b"\x01\xfe", &[0xff; 15]].concat();
        let blooms = [ROWS, b"\x20\0\0\0", &[7; 32]].concat();
        let header = with_checksum(&[
            b"RINGZONE\x02\0\0\0",
            &[0; 32],
            b"\x02\0\0\0",
            b"\x03\0\0\0\0\0\0\0\x3d\0\0\0\0\0\0\0",
            &checksum(&zones).to_le_bytes(),
            b"\x04\0\0\0\x01\0\0\0\x3c\0\0\0\0\0\0\0",
            &checksum(&blooms).to_le_bytes(),
        ]);
        [header, zones, blooms].concat()
    }

    /// Users have files like these. A change to the layout needs a new version, and must still read them.
    #[test]
    fn both_versions_are_as_documented() {
        assert_eq!(decode(&version_1()), Some((1, Index { zones: zones(None), blooms: Vec::new() })));
        let blooms = vec![(4, vec![((0, 5)..(1, 0), Bloom::from_bytes(&[7; 32]).unwrap())])];
        let index = Index { zones: zones(Some(Sum::Integer(-2))), blooms };
        assert_eq!(encode(&Identity::ZERO, &index), version_2());
        assert_eq!(decode(&version_2()), Some((2, index)));
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_refused() {
        for bytes in [version_1(), version_2()] {
            for at in 0..bytes.len() {
                assert_eq!(decode(&bytes[..at]), None);
                for bit in 0..8 {
                    let mut flipped = bytes.clone();
                    flipped[at] ^= 1 << bit;
                    assert_eq!(decode(&flipped), None);
                }
            }
        }
    }
}
