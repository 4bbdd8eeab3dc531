//! Partial aggregates of the rows that pass a filter, with no batch in between.
//!
//! ```text
//! step ─▶ filter ─▶ mask, or the rows that pass ─▶ groups ─▶ a group for each row ─▶ accumulators ─▶ states
//! ```
//!
//! The states may be taken at any time, and a group may be in several lots of them. Whoever takes them merges them.

mod accumulator;
mod groups;
mod interners;
mod keys;
mod plan;
mod shortcuts;
mod states;
mod totals;

use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;
use ringscan_packing::Rows;

use self::accumulator::Accumulator;
use self::groups::Groups;
pub use self::plan::{Aggregate, Aggregation, Branch, Function, Key, KeyFunction, Operand};
use self::states::Targets;
pub use self::totals::{ColumnTotals, Sum, Totals};
use crate::column::Columns;
use crate::error::Result;
use crate::filter::Filter;
use crate::step::Step;
use crate::vector::{ByteMasks, append_set_rows};

/// More groups than this no longer fit the processor's caches, so their states are better handed on.
const GROUPS_MAX: usize = 500_000;
/// Codes are so cheap to group by that all of a dictionary's groups are kept, if they are no more than this.
const DICTIONARY_GROUPS_MAX: usize = 4_000_000;
/// So many rows show whether grouping pays.
const TRIAL_ROWS: usize = 100_000;
/// With no keys, the rows that pass are picked out if they are fewer than one in so many. Otherwise they are masked.
const MASKED_ROWS_PER_PASSING_ROW_MAX: usize = 16;

/// One thread's groups and their states.
pub struct Aggregator {
    filter: Option<Filter>,
    /// `None` if there are no keys.
    groups: Option<Groups>,
    accumulators: Vec<Accumulator>,
    /// For each group, the rows that it has had.
    rows: Vec<u64>,
    /// The rows of all groups together.
    held_rows: usize,
    positions: Vec<u32>,
}

impl Aggregator {
    /// Fails if the aggregation does something with a column that the kernels do not do with its type.
    pub fn new(aggregation: &Aggregation, types: &[DataType]) -> Result<Self> {
        let Aggregation { filter, keys, aggregates } = aggregation;
        Ok(Self {
            filter: filter.as_ref().map(|filter| Filter::new(filter, types)).transpose()?,
            groups: (!keys.is_empty()).then(|| Groups::new(keys, types)).transpose()?,
            accumulators: aggregates.iter().map(|it| Accumulator::new(it, types)).collect::<Result<_>>()?,
            rows: Vec::new(),
            held_rows: 0,
            positions: Vec::new(),
        })
    }

    /// Takes in a step of rows, and returns how many of them passed. Before the next, look at [`is_full`](Self::is_full).
    pub fn update(&mut self, columns: &dyn Columns, rows: Range<usize>) -> Result<usize> {
        let mut step = Step::new(columns, Rows::Range(rows));
        let mask = self.filter.as_mut().map(|filter| filter.evaluate(&mut step)).transpose()?;
        let passed = mask.as_ref().map_or(step.len(), BooleanBuffer::count_set_bits);
        match mask {
            _ if passed == 0 => {}
            Some(mask) if passed < step.len() => {
                if self.groups.is_none() && passed * MASKED_ROWS_PER_PASSING_ROW_MAX >= step.len() {
                    self.accumulate(&mut step, Some(&mask))?;
                } else {
                    let mut positions = std::mem::take(&mut self.positions);
                    positions.clear();
                    append_set_rows(&mask, 0, &mut positions);
                    step.narrowed(&positions, |narrow| self.accumulate(narrow, None))?;
                    self.positions = positions;
                }
            }
            _ => self.accumulate(&mut step, None)?,
        }
        self.held_rows += passed;
        Ok(passed)
    }

    /// There is a mask only if there are no keys.
    fn accumulate(&mut self, step: &mut Step<'_>, mask: Option<&BooleanBuffer>) -> Result<()> {
        let (targets, groups) = match &mut self.groups {
            Some(groups) => groups.assign(step)?,
            None => (Targets::One(0), 1),
        };
        self.rows.resize(groups, 0);
        targets.count(mask, step.len(), &mut self.rows);
        let mut byte_masks = ByteMasks::default();
        for accumulator in &mut self.accumulators {
            accumulator.update(step, &targets, mask, groups, &mut byte_masks)?;
        }
        Ok(())
    }

    /// Takes in rows that were not read. They must have all that [`Aggregation::totalled_columns`] names.
    pub fn add_totals(&mut self, totals: &Totals) -> Result<()> {
        self.rows.resize(1, 0);
        self.rows[0] += totals.rows;
        self.accumulators.iter_mut().try_for_each(|accumulator| accumulator.add_totals(totals))
    }

    /// Whether the states have to be taken before any more rows are.
    pub fn is_full(&self) -> bool {
        let Some(groups) = &self.groups else { return false };
        (self.rows.len() >= GROUPS_MAX && !self.keeps_all())
            || self.is_futile()
            || (groups.has_stepped_aside() && !self.rows.is_empty())
    }

    /// Whether nearly every row has made a group of its own.
    fn is_futile(&self) -> bool {
        self.held_rows >= TRIAL_ROWS && self.rows.len() > self.held_rows / 5 * 4 && !self.keeps_all()
    }

    fn keeps_all(&self) -> bool {
        let limit = self.groups.as_ref().and_then(Groups::known_limit);
        limit.is_some_and(|limit| limit.max(self.rows.len()) <= DICTIONARY_GROUPS_MAX)
    }

    /// The memory that the groups and their states take.
    pub fn bytes(&self) -> usize {
        let states: usize = self.accumulators.iter().map(Accumulator::bytes).sum();
        states + self.rows.capacity() * size_of::<u64>() + self.groups.as_ref().map_or(0, Groups::bytes)
    }

    /// The keys and then the states, with a row for each group, after which it starts anew. Keys have no dictionary encoding.
    /// With no keys there is always one row.
    pub fn take_states(&mut self) -> Result<Vec<ArrayRef>> {
        let (is_futile, mut columns) = (self.is_futile(), Vec::new());
        match &mut self.groups {
            Some(groups) => columns = groups.take_keys(is_futile)?,
            None => self.rows.resize(1, 0),
        }
        let rows = std::mem::take(&mut self.rows);
        self.held_rows = 0;
        for (at, accumulator) in self.accumulators.iter_mut().enumerate() {
            accumulator.take_states(&rows, at, &mut columns)?;
        }
        Ok(columns)
    }
}
