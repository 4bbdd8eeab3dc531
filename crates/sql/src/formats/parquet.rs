//! Parquet. A row group is read a page at a time, so its size does not matter to memory.

use std::collections::HashSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::common::Column;
use datafusion::common::pruning::PruningStatistics;
use datafusion::datasource::physical_plan::parquet::Int96Coercer;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::basic::Type;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use datafusion::scalar::ScalarValue;

use super::file::{Batches, Contents, Part};
use crate::scan_filter::{Filter, may_pass};

const GZIP_START: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug)]
pub(super) struct Parquet(ArrowReaderMetadata);

impl Parquet {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let (file, mut start) = (File::open(path)?, [0; 2]);
        let is_archive = file.read_exact_at(&mut start, 0).is_ok() && start == GZIP_START;
        ensure!(!is_archive, "Parquet cannot be read inside a gzip archive; unpack it first");
        let footer = ArrowReaderMetadata::load(&file, ArrowReaderOptions::new());
        Ok(Self(footer.and_then(with_int96_in_micros).map_err(|error| anyhow!("{error}"))?))
    }

    fn groups(&self) -> &[RowGroupMetaData] {
        self.0.metadata().row_groups()
    }
}

/// Spark and Hive write times as INT96. In nanoseconds, which is how those are read by default, 9999-12-31 would wrap round.
fn with_int96_in_micros(footer: ArrowReaderMetadata) -> Result<ArrowReaderMetadata, ParquetError> {
    let Some(coerced) = Int96Coercer::new(footer.parquet_schema(), footer.schema(), &TimeUnit::Microsecond).coerce()
    else {
        return Ok(footer);
    };
    let with_its_zone = |(new, old): (&FieldRef, &FieldRef)| match (new.data_type(), old.data_type()) {
        (DataType::Timestamp(unit, _), DataType::Timestamp(_, zone)) => {
            Field::clone(new).with_data_type(DataType::Timestamp(*unit, zone.clone()))
        }
        _ => Field::clone(new),
    };
    let fields: Vec<_> = coerced.fields().iter().zip(footer.schema().fields()).map(with_its_zone).collect();
    let options = ArrowReaderOptions::new().with_schema(Schema::new(fields).into());
    ArrowReaderMetadata::try_new(Arc::clone(footer.metadata()), options)
}

impl Contents for Parquet {
    fn schema(&self) -> &SchemaRef {
        self.0.schema()
    }

    fn memory_bytes(&self) -> usize {
        self.schema().fields().size() + self.0.metadata().memory_size()
    }

    fn parts(&self, filters: &[Filter], scanned: &SchemaRef) -> Vec<Part> {
        let bounds = Bounds { file: self, scanned };
        let verdicts: Vec<_> = filters.iter().filter_map(|filter| may_pass(filter, scanned, &bounds)).collect();
        let kept = self.groups().iter().enumerate().filter(|(at, _)| verdicts.iter().all(|verdict| verdict[*at]));
        kept.map(|(number, group)| Part { number, rows: group.num_rows().max(0) as u64 }).collect()
    }

    fn row_bytes(&self, columns: &[usize]) -> u64 {
        /// What a value takes at least, however well it is encoded.
        const VALUE_BYTES: u64 = 8;
        let leaves = self.0.parquet_schema();
        let decoded_bytes = |chunk: &ColumnChunkMetaData| {
            let stored = chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0));
            (stored.max(0) as u64).saturating_add((chunk.num_values().max(0) as u64).saturating_mul(VALUE_BYTES))
        };
        let row_bytes = |group: &RowGroupMetaData| {
            let chunks = group.columns().iter().enumerate().take(leaves.num_columns());
            let wanted = chunks.filter(|(leaf, _)| columns.binary_search(&leaves.get_column_root_idx(*leaf)).is_ok());
            wanted.map(|(_, chunk)| decoded_bytes(chunk)).fold(0, u64::saturating_add) / group.num_rows().max(1) as u64
        };
        self.groups().iter().map(row_bytes).max().unwrap_or(0)
    }

    fn read(&self, file: File, part: usize, columns: Vec<usize>, batch_rows: usize) -> Result<Batches> {
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.0.clone())
            .with_projection(ProjectionMask::roots(self.0.parquet_schema(), columns))
            .with_row_groups(vec![part])
            .with_batch_size(batch_rows);
        let batches = reader.build().map_err(|error| anyhow!("{error}"))?;
        Ok(Box::new(batches.map(|batch| batch.map_err(|error| anyhow!("{error}")))))
    }
}

/// What the footer says of each row group.
struct Bounds<'a> {
    file: &'a Parquet,
    scanned: &'a SchemaRef,
}

impl Bounds<'_> {
    /// Only for a column that is stored in the table's type. Parquet's bounds of floats leave NaN out, and old writers have
    /// ordered bytes, unsigned numbers and INT96 times wrongly.
    fn converter<'a>(&'a self, column: &'a Column) -> Option<StatisticsConverter<'a>> {
        let (_, stored) = self.file.schema().fields().find(&column.name)?;
        let data_type = self.scanned.field_with_name(&column.name).ok()?.data_type();
        let converter =
            StatisticsConverter::try_new(&column.name, self.file.schema(), self.file.0.parquet_schema()).ok()?;
        let leaf = converter.parquet_column_index()?;
        let is_signed =
            data_type.is_signed_integer() || matches!(data_type, DataType::Date32 | DataType::Timestamp(..));
        let is_sound = |group: &RowGroupMetaData| {
            group.columns().get(leaf).is_some_and(|chunk| {
                let is_old = chunk.statistics().is_some_and(|statistics| statistics.is_min_max_deprecated());
                chunk.column_type() != Type::INT96 && (is_signed || !is_old)
            })
        };
        let is_ordered = is_signed || data_type.is_string() || data_type.is_unsigned_integer();
        (stored.data_type() == data_type && is_ordered && self.file.groups().iter().all(is_sound))
            .then(|| converter.with_missing_null_counts_as_zero(false))
    }
}

impl PruningStatistics for Bounds<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.converter(column)?.row_group_mins(self.file.groups()).ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.converter(column)?.row_group_maxes(self.file.groups()).ok()
    }

    fn num_containers(&self) -> usize {
        self.file.groups().len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(self.converter(column)?.row_group_null_counts(self.file.groups()).ok()?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter(self.file.groups().iter().map(|group| group.num_rows().try_into().ok()))))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
