//! The accumulators of every aggregate that answers from all the rows of a group.
//!
//! A [`Collector`] turns each row into a record. A group's state is its records, end to end, so states merge by
//! appending, in any order.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::utils::format_state_name;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use crate::arguments::row_count;
use crate::records::Records;

/// Below this, dropping repeated records is not worth a pass over them.
const SHRINK_BYTES_MIN: usize = 4 << 20;

pub(crate) trait Collector: Debug + Send + Sync + 'static {
    /// Whether [`shrink`](Self::shrink) can save anything.
    const SHRINKS: bool = false;

    /// Writes a record for each row that counts, under the row's entry in `groups`.
    fn collect(
        &self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        records: &mut Records,
    ) -> Result<()>;

    /// Appends those of one group's records that may matter to its answer.
    fn shrink(&self, records: &[u8], kept: &mut Vec<u8>) {
        kept.extend_from_slice(records);
    }

    /// One answer for each group's records.
    fn answer<'a>(&self, groups: impl Iterator<Item = &'a [u8]>) -> Result<ArrayRef>;
}

pub(crate) fn state_fields(name: &str) -> Vec<FieldRef> {
    vec![Field::new(format_state_name(name, "records"), DataType::LargeBinary, true).into()]
}

#[derive(Debug)]
pub(crate) struct Groups<C> {
    collector: C,
    records: Records,
    shrunk_bytes: usize,
}

impl<C: Collector> Groups<C> {
    pub(crate) fn boxed(collector: C) -> Box<dyn GroupsAccumulator> {
        Box::new(Self { collector, records: Records::default(), shrunk_bytes: 0 })
    }

    fn shrink_if_due(&mut self) {
        if !is_due::<C>(self.records.logged_bytes(), self.shrunk_bytes) {
            return;
        }
        let groups = self.records.take(EmitTo::All);
        self.records.set_group_count(groups.len());
        for (group, records) in groups.iter().flatten().enumerate() {
            self.records.push(group, |kept| self.collector.shrink(records, kept));
        }
        self.shrunk_bytes = self.records.logged_bytes();
    }
}

/// Shrinking only after the bytes have doubled keeps its total cost linear.
fn is_due<C: Collector>(bytes: usize, shrunk_bytes: usize) -> bool {
    C::SHRINKS && bytes > SHRINK_BYTES_MIN.max(2 * shrunk_bytes)
}

impl<C: Collector> GroupsAccumulator for Groups<C> {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.records.set_group_count(group_count);
        self.collector.collect(columns, groups, filter, &mut self.records)?;
        self.shrink_if_due();
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.records.set_group_count(group_count);
        self.records.push_taken(groups, states[0].as_binary());
        self.shrink_if_due();
        Ok(())
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        self.shrunk_bytes = 0;
        Ok(vec![Arc::new(self.records.take(emit_to))])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        self.shrunk_bytes = 0;
        self.collector.answer(self.records.take(emit_to).iter().flatten())
    }

    fn convert_to_state(&self, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut records, groups) = (Records::default(), Vec::from_iter(0..row_count(columns)));
        records.set_group_count(groups.len());
        self.collector.collect(columns, &groups, filter, &mut records)?;
        Ok(vec![Arc::new(records.take(EmitTo::All))])
    }

    fn size(&self) -> usize {
        self.records.memory_bytes()
    }
}

/// For a query with no `GROUP BY`, and for a window, which asks for the answer again as rows are added.
#[derive(Debug)]
pub(crate) struct Whole<C> {
    collector: C,
    records: Vec<u8>,
    shrunk_bytes: usize,
}

impl<C: Collector> Whole<C> {
    pub(crate) fn boxed(collector: C) -> Box<dyn Accumulator> {
        Box::new(Self { collector, records: Vec::new(), shrunk_bytes: 0 })
    }

    fn append<'a>(&mut self, states: impl Iterator<Item = &'a [u8]>) {
        for records in states {
            self.records.extend_from_slice(records);
        }
        if is_due::<C>(self.records.len(), self.shrunk_bytes) {
            let all = std::mem::take(&mut self.records);
            self.collector.shrink(&all, &mut self.records);
            self.shrunk_bytes = self.records.len();
        }
    }
}

impl<C: Collector> Accumulator for Whole<C> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let mut records = Records::default();
        records.set_group_count(1);
        self.collector.collect(columns, &vec![0; row_count(columns)], None, &mut records)?;
        self.append(records.take(EmitTo::All).iter().flatten());
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.append(states[0].as_binary::<i64>().iter().flatten());
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::LargeBinary(Some(std::mem::take(&mut self.records)))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.collector.answer([&self.records[..]].into_iter())?, 0)
    }

    /// Answering takes about as much again as the records.
    fn size(&self) -> usize {
        self.records.capacity() + self.records.len()
    }
}
