//! The rows that a window holds between batches, and which of them have all that their answers need.
//!
//! ```text
//! │ given already, kept for `lag` │ ready │ waiting for `lead`, or for rows with the same order │
//! ```

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{concat_batches, partition};
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::WindowExpr;

use super::calls::{Call, Layout};

pub(super) struct HeldRows {
    /// Any of the windows, which all have the same partitions and order.
    window: Arc<dyn WindowExpr>,
    calls: Vec<Call>,
    schema: SchemaRef,
    /// These stay slices of the input. One that was cut from joined batches would keep the text of all batches before it.
    batches: VecDeque<RecordBatch>,
    given_rows: usize,
    /// After a try that gave nothing, the next waits for twice the rows, so that a long run of ties takes linear time.
    next_try_rows: usize,
}

impl HeldRows {
    pub(super) fn new(window: Arc<dyn WindowExpr>, calls: Vec<Call>, schema: SchemaRef) -> Self {
        Self { window, calls, schema, batches: VecDeque::new(), given_rows: 0, next_try_rows: 0 }
    }

    pub(super) fn push(&mut self, batch: RecordBatch) {
        self.batches.push_back(batch);
    }

    /// The ready rows with their answers, if there are any.
    pub(super) fn take_ready(&mut self, has_ended: bool) -> Result<Option<RecordBatch>> {
        let len: usize = self.batches.iter().map(RecordBatch::num_rows).sum();
        if len == self.given_rows || (len < self.next_try_rows && !has_ended) {
            return Ok(None);
        }
        let rows = concat_batches(self.batches[0].schema_ref(), &self.batches)?;
        let layout = self.layout(&rows, has_ended)?;
        if layout.ready.is_empty() {
            self.next_try_rows = 2 * len;
            return Ok(None);
        }
        let (_, mut columns, _) = rows.slice(layout.ready.start, layout.ready.len()).into_parts();
        for call in &mut self.calls {
            columns.push(call.evaluate(&rows, &layout)?);
        }
        // At least one row is kept, to show whether the next one starts a partition.
        let kept_rows = self.calls.iter().map(Call::rows_behind).fold(1, usize::max).min(layout.ready.end);
        self.forget(layout.ready.end - kept_rows);
        (self.given_rows, self.next_try_rows) = (kept_rows, 0);
        Ok(Some(RecordBatch::try_new(Arc::clone(&self.schema), columns)?))
    }

    fn layout(&self, rows: &RecordBatch, has_ended: bool) -> Result<Layout> {
        let len = rows.num_rows();
        let evaluate = |key: &Arc<dyn PhysicalExpr>| key.evaluate(rows)?.into_array(len);
        let mut keys = self.window.partition_by().iter().map(evaluate).collect::<Result<Vec<_>>>()?;
        let (partitions, mut ties) = (runs(&keys, len)?, Vec::new());
        if self.calls.iter().any(Call::needs_ties) {
            for key in self.window.order_by() {
                keys.push(evaluate(&key.expr)?);
            }
            ties = runs(&keys, len)?;
        }
        let mut end = len;
        if !has_ended {
            end = len.saturating_sub(self.calls.iter().map(Call::rows_ahead).fold(0, usize::max));
            // The last run of ties may go on in the next batch, and no run is given out in parts.
            end = ties.iter().rfind(|run| run.start <= end).map_or(end, |run| run.start);
        }
        Ok(Layout { partitions, ties, ready: self.given_rows..end.max(self.given_rows) })
    }

    fn forget(&mut self, mut rows: usize) {
        while let Some(first) = self.batches.pop_front() {
            if first.num_rows() > rows {
                self.batches.push_front(first.slice(rows, first.num_rows() - rows));
                return;
            }
            rows -= first.num_rows();
        }
    }
}

/// The runs of rows that have the same keys.
fn runs(keys: &[ArrayRef], len: usize) -> Result<Vec<Range<usize>>> {
    Ok(if keys.is_empty() { std::iter::once(0..len).collect() } else { partition(keys)?.ranges() })
}
