//! A row as the patterns see it: a time, and the conditions that it meets.

use std::cmp::Reverse;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type, TimeUnit, UInt64Type};
use datafusion::common::plan_err;
use datafusion::error::Result;

use crate::arguments::{rows_with_values, ticks, values};
use crate::records::Records;

pub(super) const CONDITIONS_MAX: usize = u32::BITS as usize;
const RECORD_BYTES: usize = 12;

#[derive(Debug, Clone, Copy)]
pub(super) struct Event {
    pub(super) time: i64,
    /// The lowest bit is for the first condition.
    pub(super) met: u32,
}

impl Event {
    pub(super) fn meets(self, condition: usize) -> bool {
        self.met >> condition & 1 == 1
    }

    /// Replaces `events` with a group's, by time. Of two with the same time, the first is the one that meets the first condition
    /// in which they differ. Events that are left tied are equal, so the order never depends on how the rows arrived.
    pub(super) fn read_in_order(records: &[u8], events: &mut Vec<Self>) {
        events.clear();
        events.extend(records.as_chunks().0.iter().map(Self::from_record));
        events.sort_unstable_by_key(|event| event.time);
        for moment in events.chunk_by_mut(|one, next| one.time == next.time).filter(|moment| moment.len() > 1) {
            moment.sort_unstable_by_key(|event| Reverse(event.met.reverse_bits()));
        }
    }

    fn to_record(self) -> [u8; RECORD_BYTES] {
        let mut record = [0; RECORD_BYTES];
        record[..8].copy_from_slice(&self.time.to_le_bytes());
        record[8..].copy_from_slice(&self.met.to_le_bytes());
        record
    }

    fn from_record(record: &[u8; RECORD_BYTES]) -> Self {
        let [time @ .., a, b, c, d] = *record;
        Self { time: i64::from_le_bytes(time), met: u32::from_le_bytes([a, b, c, d]) }
    }
}

/// The type that a time is read as, if it can be one.
pub(super) fn time_type(data_type: &DataType) -> Option<DataType> {
    match values(data_type) {
        own @ (DataType::Timestamp(..) | DataType::UInt64) => Some(own.clone()),
        DataType::Date32 | DataType::Date64 => Some(DataType::Timestamp(TimeUnit::Millisecond, None)),
        other => other.is_integer().then_some(DataType::Int64),
    }
}

/// How many of a timestamp's units make a second. `None` for an integer.
pub(super) fn second_ticks(time: &DataType) -> Option<u64> {
    let DataType::Timestamp(unit, _) = time else { return None };
    Some(ticks(*unit).unsigned_abs())
}

pub(super) fn condition_types(types: &[DataType]) -> Result<Vec<DataType>> {
    if !(1..=CONDITIONS_MAX).contains(&types.len()) {
        return plan_err!("there must be 1 to {CONDITIONS_MAX} conditions, and there are {}", types.len());
    }
    for (at, data_type) in types.iter().enumerate() {
        // ClickHouse and the `bool8` extension keep booleans in bytes.
        if !matches!(values(data_type), DataType::Boolean | DataType::Null | DataType::Int8 | DataType::UInt8) {
            return plan_err!("condition {} is {data_type}, and must be a boolean, such as event = 'play'", at + 1);
        }
    }
    Ok(vec![DataType::Boolean; types.len()])
}

/// The values of a call's conditions.
pub(super) struct Conditions<'a>(Vec<&'a BooleanBuffer>);

impl<'a> Conditions<'a> {
    pub(super) fn new(columns: &'a [ArrayRef]) -> Self {
        Self(columns.iter().map(|column| column.as_boolean().values()).collect())
    }

    /// Those of `rows` that meet some condition.
    pub(super) fn narrow(&self, rows: &BooleanBuffer) -> BooleanBuffer {
        rows & &self.0.iter().fold(BooleanBuffer::new_unset(rows.len()), |any, met| &any | met)
    }

    /// For each row, a bit for each condition that it meets.
    pub(super) fn met(&self, rows: usize) -> Vec<u32> {
        let mut met = vec![0; rows];
        for (at, condition) in self.0.iter().enumerate() {
            for (met, word) in met.chunks_mut(64).zip(condition.bit_chunks().iter_padded()) {
                // Most conditions are rare, so passing over the other rows costs less than looking at each.
                let mut left = word;
                while left != 0 {
                    met[left.trailing_zeros() as usize] |= 1 << at;
                    left &= left - 1;
                }
            }
        }
        met
    }
}

/// `columns` are the time and the conditions. With `keeps_others`, rows that meet no condition are events too.
pub(super) fn collect(
    columns: &[ArrayRef],
    groups: &[usize],
    filter: Option<&BooleanArray>,
    keeps_others: bool,
    records: &mut Records,
) -> Result<()> {
    let (times, conditions) = (times(&columns[0])?, Conditions::new(&columns[1..]));
    let mut rows = rows_with_values(groups.len(), columns, filter);
    if !keeps_others {
        rows = conditions.narrow(&rows);
    }
    let (met, mut kept) = (conditions.met(groups.len()), Vec::with_capacity(rows.count_set_bits()));
    kept.extend(rows.set_indices());
    let events = kept.iter().map(|&row| Event { time: times[row], met: met[row] }.to_record());
    records.push_each(kept.iter().map(|&row| groups[row]), events.collect());
    Ok(())
}

fn times(column: &ArrayRef) -> Result<ScalarBuffer<i64>> {
    Ok(match column.as_primitive_opt::<UInt64Type>() {
        // Moving them all down by 2^63 keeps their order and their distances.
        Some(times) => times.values().iter().map(|&time| i64::MIN.wrapping_add_unsigned(time)).collect(),
        None => cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().values().clone(),
    })
}
