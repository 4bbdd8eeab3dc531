//! io_uring without a redesign: one thread on compio, one read for each column, all at once.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::buffer::{BooleanBuffer, Buffer};
use compio::buf::{IntoInner, IoBuf};
use compio::fs::{File, OpenOptions};
use compio::io::AsyncReadAtExt;
use datafusion::datasource::MemTable;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::future::try_join_all;
use tokio::runtime::Runtime;

use super::clients::Sql;
use super::layout::{self, ALIGN_BYTES, Stored};
use super::mmap;
use crate::data::events::QUERY_COLUMNS;
use crate::input::Input;
use crate::reader::{BATCH_ROWS, PortStep};
use crate::trial::{Measurement, Runner};

pub(super) fn prepare<'a>(step: PortStep, input: &'a Input, sql: &'a str) -> Result<Runner<'a>> {
    let (ring, runtime) = (compio::runtime::Runtime::new()?, Runtime::new()?);
    Ok(Box::new(move || {
        let batches = ring.block_on(try_join_all(input.files().map(|path| read_file(step, path))))?;
        let config = SessionConfig::new().with_batch_size(BATCH_ROWS);
        let table = MemTable::try_new(batches[0].schema(), mmap::cut_evenly(&batches, config.target_partitions())?)?;
        let context = SessionContext::new_with_config(config);
        context.register_table("t", Arc::new(table))?;
        Ok(Measurement::of(sql, runtime.block_on(Sql::Rival(context).answer(sql))?))
    }))
}

async fn read_file(step: PortStep, path: &Path) -> Result<RecordBatch> {
    let flags = if step == PortStep::Buffered { 0 } else { libc::O_DIRECT };
    let file = OpenOptions::new().read(true).custom_flags(flags).open(path).await?;
    let columns = layout::columns(path, &QUERY_COLUMNS)?;
    let arrays = try_join_all(columns.iter().map(|column| read_column(step, &file, column))).await?;
    let named = columns.iter().zip(arrays).map(|(it, array)| (it.field.name(), array, it.field.is_nullable()));
    Ok(RecordBatch::try_from_iter_with_nullable(named)?)
}

async fn read_column(step: PortStep, file: &File, column: &Stored) -> Result<ArrayRef> {
    let blocks = column.blocks();
    let len = (blocks.end - blocks.start) as usize;
    let mut memory = Vec::<u8>::with_capacity(len + ALIGN_BYTES as usize);
    let skip = memory.as_ptr().align_offset(ALIGN_BYTES as usize);
    memory.resize(skip, 0);
    let read = file.read_exact_at(memory.slice(skip..skip + len), blocks.start).await;
    read.0?;
    let bytes = Buffer::from_vec(read.1.into_inner()).slice(skip);
    let bytes = if step == PortStep::InPlace { bytes } else { Buffer::from_slice_ref(bytes.as_slice()) };

    let from = |start: u64| bytes.slice((start - blocks.start) as usize);
    let nulls = (!column.validity.is_empty()).then(|| BooleanBuffer::new(from(column.validity.start), 0, column.rows));
    let values = from(column.values.start).slice_with_length(0, column.rows * 8);
    Ok(Arc::new(Int64Array::try_new(values.into(), nulls.map(Into::into))?))
}
