//! Lets an accumulator of many groups serve a query with no `GROUP BY`, or a window. It suits small states.

use std::fmt::Debug;

use arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use crate::arguments::row_count;

#[derive(Debug)]
pub(crate) struct OneGroup<G>(G);

impl<G: GroupsAccumulator + Debug + Sync> OneGroup<G> {
    /// `states` are those of no rows, which tell the accumulator that it has a group.
    pub(crate) fn boxed(mut groups: G, states: &[ArrayRef]) -> Result<Box<dyn Accumulator>> {
        groups.merge_batch(states, &vec![0; row_count(states)], 1)?;
        Ok(Box::new(Self(groups)))
    }

    /// Taking a state out removes it, so it is put back.
    fn copy_of_state(&mut self) -> Result<Vec<ArrayRef>> {
        let state = self.0.state(EmitTo::All)?;
        self.0.merge_batch(&state, &[0], 1)?;
        Ok(state)
    }
}

impl<G: GroupsAccumulator + Debug + Sync> Accumulator for OneGroup<G> {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(columns, &vec![0; row_count(columns)], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; row_count(states)], 1)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.copy_of_state()?.iter().map(|column| ScalarValue::try_from_array(column, 0)).collect()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let state = self.copy_of_state()?;
        let answer = self.0.evaluate(EmitTo::All)?;
        self.0.merge_batch(&state, &[0], 1)?;
        ScalarValue::try_from_array(&answer, 0)
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}
