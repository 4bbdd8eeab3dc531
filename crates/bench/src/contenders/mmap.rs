//! mmap at its best: no copy, no validation, and every file cut across all partitions.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hint::black_box;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, AsArray, RecordBatch, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::{Int64Type, SchemaRef};
use arrow::error::ArrowError;
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::FileDecoder;
use arrow::ipc::{Block, MetadataVersion};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::MemTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::{SessionConfig, SessionContext};
use rayon::prelude::*;

use super::clients::{Sql, runtime, tables_for};
use super::pattern::Matcher;
use crate::data::footer_of;
use crate::input::Input;
use crate::page_cache;
use crate::reader::{Advice, Mmap};
use crate::trial::{Measurement, Runner, Work};

/// Work on one batch that needs no SQL.
type Count<'a> = Box<dyn Fn(&RecordBatch) -> Result<usize> + Sync + 'a>;

pub(super) fn prepare<'a>(settings: Mmap, input: &'a Input, work: &'a Work) -> Result<Runner<'a>> {
    let threads = settings.threads_per_core * std::thread::available_parallelism()?.get();
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build()?;
    let files = pool.install(|| {
        let open = |path| Ok((path, Arc::new(Mapped::open(Path::new(path), settings.advice)?)));
        input.files().collect::<Vec<_>>().into_par_iter().map(open).collect::<Result<HashMap<_, _>>>()
    })?;
    let count: Count<'_> = match work {
        Work::Scan(columns) => Box::new(|batch| touch(batch, columns)),
        Work::Pattern => Box::new(|batch| {
            let mut matcher = Matcher::default();
            matcher.feed(&batch["session_id"], &batch["event"]);
            Ok(matcher.matches)
        }),
        _ => {
            let config = SessionConfig::new().with_batch_size(settings.batch_rows).with_target_partitions(threads);
            let context = SessionContext::new_with_config(config);
            let mut slices = Slices::new();
            for table in tables_for(input, work) {
                let files = table.files.iter().map(|path| Arc::clone(&files[path])).collect();
                context.register_table(&table.name, provider(files, threads, &mut slices)?)?;
            }
            return Sql::Rival(context).runner(runtime(threads)?, input, work);
        }
    };
    let batches: Vec<_> = files.values().flat_map(|file| file.batches.iter().flatten().cloned()).collect();
    Ok(Box::new(move || Ok(Measurement::of_count(pool.install(|| batches.par_iter().map(&count).sum::<Result<_>>())?))))
}

/// A bare scan: one value from each page of some integer columns. It returns the rows.
fn touch(batch: &RecordBatch, columns: &[String]) -> Result<usize> {
    columns.par_iter().try_for_each(|name| {
        let values = batch[name].as_primitive_opt::<Int64Type>().context("not an integer column")?.values();
        black_box(values.iter().step_by(512).fold(0, |all, one| all ^ one));
        anyhow::Ok(())
    })?;
    Ok(batch.num_rows())
}

#[derive(Debug)]
struct Mapped {
    bytes: Buffer,
    schema: SchemaRef,
    version: MetadataVersion,
    dictionaries: Vec<Block>,
    blocks: Vec<Block>,
    /// `None` if they are compressed, and have to be decoded by each query.
    batches: Option<Vec<RecordBatch>>,
}

impl Mapped {
    fn open(path: &Path, advice: Advice) -> Result<Self> {
        let map = Arc::new(page_cache::map(path)?);
        // A kernel that does not know a kind of advice is simply not given it.
        let _ = map.advise(match advice {
            Advice::Normal => memmap2::Advice::Normal,
            Advice::Sequential => memmap2::Advice::Sequential,
            Advice::HugePage => memmap2::Advice::HugePage,
        });
        // SAFETY: the buffer owns the mapping that it points into.
        let bytes = unsafe { Buffer::from_custom_allocation(NonNull::from(&map[..]).cast(), map.len(), map.clone()) };
        let footer = footer_of(&map).with_context(|| format!("{} is not in Arrow's file format", path.display()))?;
        let mut this = Self {
            bytes,
            schema: Arc::new(fb_to_schema(footer.schema().context("a file has no schema")?)),
            version: footer.version(),
            dictionaries: footer.dictionaries().into_iter().flatten().copied().collect(),
            blocks: footer.recordBatches().into_iter().flatten().copied().collect(),
            batches: None,
        };
        let is_compressed = this.blocks.first().and_then(|block| {
            let message = arrow::ipc::root_as_message(map.get(block.offset() as usize + 8..)?).ok()?;
            message.header_as_record_batch()?.compression()
        });
        if is_compressed.is_none() {
            let decoder = this.decoder(None)?;
            this.batches =
                Some(this.blocks.iter().map(|block| this.decode(&decoder, block)).collect::<Result<_, _>>()?);
        }
        Ok(this)
    }

    fn decoder(&self, projection: Option<Vec<usize>>) -> Result<FileDecoder, ArrowError> {
        // SAFETY: the files are the benchmark's own, or its user vouches for them as any user of mmap does.
        let decoder = unsafe { FileDecoder::new(self.schema.clone(), self.version).with_skip_validation(true) };
        let mut decoder = projection.into_iter().fold(decoder, FileDecoder::with_projection);
        self.dictionaries.iter().try_for_each(|block| decoder.read_dictionary(block, &self.block(block)))?;
        Ok(decoder)
    }

    fn decode(&self, decoder: &FileDecoder, block: &Block) -> Result<RecordBatch, ArrowError> {
        decoder.read_record_batch(block, &self.block(block))?.ok_or_else(|| ArrowError::IpcError("not a batch".into()))
    }

    fn block(&self, block: &Block) -> Buffer {
        let len = block.metaDataLength() as usize + block.bodyLength() as usize;
        self.bytes.slice_with_length(block.offset() as usize, len)
    }
}

/// The slices of each file that has been cut, by the address of its mapping. Tables that share a file share these,
/// since in the production case their memory would otherwise come out of the page cache.
type Slices = HashMap<*const u8, Partitions>;

/// The batches of each partition.
type Partitions = Vec<Vec<RecordBatch>>;

/// A few large batches are cut evenly, and many small ones are dealt out in long stretches.
fn provider(files: Vec<Arc<Mapped>>, partitions: usize, slices: &mut Slices) -> Result<Arc<dyn TableProvider>> {
    let schema = files.first().context("there are no files")?.schema.clone();
    let Some(batches) = files.iter().map(|file| file.batches.as_deref()).collect::<Option<Vec<_>>>() else {
        return Ok(Arc::new(Compressed { files, schema, projection: None, part: (0, partitions) }));
    };
    let count: usize = batches.iter().map(|batches| batches.len()).sum();
    let mut parts = vec![Vec::new(); partitions];
    if count >= 16 * partitions {
        for (number, batch) in batches.into_iter().flatten().enumerate() {
            parts[number * partitions / count].push(batch.clone());
        }
    } else {
        for (file, batches) in files.iter().zip(batches) {
            let its_slices = match slices.entry(file.bytes.as_ptr()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => unknown.insert(cut_evenly(batches, partitions)?),
            };
            for (part, slices) in parts.iter_mut().zip(its_slices) {
                part.extend_from_slice(slices);
            }
        }
    }
    Ok(Arc::new(MemTable::try_new(schema, parts)?))
}

/// Gives each partition an equal slice of every batch.
pub(super) fn cut_evenly(batches: &[RecordBatch], partitions: usize) -> Result<Partitions> {
    let mut parts = vec![Vec::new(); partitions];
    for batch in batches {
        let cut = |part: usize| batch.num_rows() * part / partitions;
        for (at, part) in parts.iter_mut().enumerate() {
            let slice = batch.slice(cut(at), cut(at + 1) - cut(at));
            part.push(RecordBatch::try_new(slice.schema(), slice.columns().iter().map(with_true_size).collect())?);
        }
    }
    Ok(parts)
}

/// The same array, with no copy. A slice of a mapping reports the whole file as its size, which would mislead
/// DataFusion when it plans a join.
fn with_true_size(array: &ArrayRef) -> ArrayRef {
    let exact = |buffer: &Buffer| {
        let (start, owner) = (NonNull::from(buffer.as_slice()).cast(), Arc::new(buffer.clone()));
        // SAFETY: the new buffer owns the old one, and covers the same bytes.
        unsafe { Buffer::from_custom_allocation(start, buffer.len(), owner) }
    };
    let data = array.to_data();
    let buffers = data.buffers().iter().map(exact).collect();
    // SAFETY: each buffer is replaced by one with the same bytes, so the array is as valid as it was.
    make_array(unsafe { data.into_builder().buffers(buffers).build_unchecked() })
}

/// A table, or one partition of a scan of it, that decompresses only the columns asked for.
#[derive(Debug, Clone)]
struct Compressed {
    files: Vec<Arc<Mapped>>,
    schema: SchemaRef,
    projection: Option<Vec<usize>>,
    /// This partition, and how many there are.
    part: (usize, usize),
}

#[async_trait]
impl TableProvider for Compressed {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let schema = datafusion::common::project_schema(&self.schema, projection)?;
        let part = |at| {
            let (schema, projection) = (schema.clone(), projection.cloned());
            Arc::new(Self { schema, projection, part: (at, self.part.1), ..self.clone() }) as _
        };
        let parts = (0..self.part.1).map(part).collect();
        Ok(Arc::new(StreamingTableExec::try_new(schema, parts, None, [], false, limit)?))
    }
}

impl PartitionStream for Compressed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let Self { files, schema, projection, part: (at, count) } = self.clone();
        let batches = files.into_iter().flat_map(move |file| {
            let (decoder, blocks) = (file.decoder(projection.clone()), file.blocks.len());
            (blocks * at / count..blocks * (at + 1) / count).map(move |block| {
                let decoder = decoder.as_ref().map_err(|error| ArrowError::IpcError(error.to_string()))?;
                Ok(file.decode(decoder, &file.blocks[block])?)
            })
        });
        Box::pin(RecordBatchStreamAdapter::new(schema, futures::stream::iter(batches)))
    }
}
