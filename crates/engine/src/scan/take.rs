//! Rows by their numbers. They are sorted, read in pieces side by side, and put back in the order that was asked.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt64Array, new_empty_array};
use arrow_cast::cast;
use arrow_schema::ArrowError;
use futures_util::{StreamExt, TryStreamExt, stream};
use ringscan_ipc_reader::{BatchHeader, Segment, join};

use super::file_set::{BatchLocation, FileSet};
use super::morsel::Morsel;
use super::options::ScanOptions;
use super::plan::sizes;
use super::request::{Purpose, Request};
use super::row_counts::count_rows;
use super::scanner::Scanner;
use super::stream::Scan;
use crate::format::ipc::FileColumns;
use crate::memory::detach_array;
use crate::runtime::Task;
use crate::{Error, ErrorKind, Result};

/// The rows of all columns in one piece. Smaller pieces let the decoding of one overlap the reads of the next.
const VALUES_PER_PIECE: usize = 192;
const PIECES_AT_ONCE: usize = 32;
/// Rows that are closer than this on average share their sectors, and a scan gets them for less.
const DENSE_GAP_ROWS: u64 = 64;
const DENSE_ROWS_MIN: usize = 64;

/// Some rows of one batch or run, in order, and counted from its start.
pub(super) struct Piece {
    pub(super) file: usize,
    pub(super) segment: usize,
    pub(super) rows: Vec<u64>,
}

pub(crate) fn take(
    scanner: &Arc<Scanner>,
    files: &Arc<FileSet>,
    options: ScanOptions,
    rows: Vec<u64>,
) -> Task<RecordBatch> {
    let (its_scanner, files) = (Arc::clone(scanner), Arc::clone(files));
    scanner.workers().spawn(async move {
        let request = Arc::new(Request::new(&its_scanner, &files, &options, Purpose::Deliver)?);
        let mut sorted = rows.clone();
        sorted.sort_unstable();
        sorted.dedup();
        let end = sorted.last().map_or(0, |last| last.saturating_add(1));
        count_rows(&its_scanner.store, &files.files, end, request.account()).await?;
        let read = read_pieces(&request, &options, cut(&request, &sorted)?).await?;

        let order = UInt64Array::from_iter_values(rows.iter().map(|row| sorted.partition_point(|it| it < row) as u64));
        let columns = read.iter().map(|column| pick(column, &order)).collect::<Result<_>>()?;
        let counted = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        RecordBatch::try_new_with_options(Arc::clone(&request.output), columns, &counted).map_err(Error::internal)
    })
}

fn pick(array: &ArrayRef, rows: &UInt64Array) -> Result<ArrayRef> {
    // For some nested types arrow reports an overflow of a dictionary's keys by panicking.
    let picked = catch_unwind(AssertUnwindSafe(|| arrow_select::take::take(array, rows, None)));
    picked.unwrap_or(Err(ArrowError::DictionaryKeyOverflowError)).map_err(|cause| {
        Error::new(ErrorKind::Limit, format_args!("the rows do not fit one batch ({cause}); take fewer"))
    })
}

/// `rows` are in order, and the segments up to the last of them have been counted.
fn cut(request: &Request, mut rows: &[u64]) -> Result<Vec<Piece>> {
    let (mut pieces, mut first_row) = (Vec::new(), 0_u64);
    let piece_rows = (VALUES_PER_PIECE / request.output.fields().len().max(1)).max(1);
    for (file, stored) in request.files.files.iter().enumerate() {
        for (segment, batches) in stored.metadata.ipc.segments().iter().enumerate() {
            let end = first_row.saturating_add(batches.rows().unwrap_or(0));
            let (own, later) = rows.split_at(rows.partition_point(|&row| row < end));
            let step = if is_scanned(batches, own) { own.len().max(1) } else { piece_rows };
            for part in own.chunks(step) {
                pieces.push(Piece { file, segment, rows: part.iter().map(|row| row - first_row).collect() });
            }
            (rows, first_row) = (later, end);
        }
    }
    match rows.first() {
        Some(row) => Err(Error::invalid(format_args!("there is no row {row}: the table has {first_row}"))),
        None => Ok(pieces),
    }
}

/// Whether all rows from the first of these to the last are read, and not these alone.
fn is_scanned(segment: &Segment, rows: &[u64]) -> bool {
    let is_dense =
        rows.len() >= DENSE_ROWS_MIN && (rows[rows.len() - 1] - rows[0]) / DENSE_GAP_ROWS < rows.len() as u64;
    is_dense || !matches!(segment, Segment::Batch { header, .. } if !header.is_compressed())
}

/// For each of the request's columns, the rows of all pieces end to end. `options` are those that it was made from.
pub(super) async fn read_pieces(
    request: &Arc<Request>,
    options: &ScanOptions,
    pieces: Vec<Piece>,
) -> Result<Vec<ArrayRef>> {
    let start = |piece: Piece| {
        let (its_request, options) = (Arc::clone(request), options.clone());
        request.scanner.workers().spawn(async move { read_piece(&its_request, &options, &piece).await })
    };
    let parts: Vec<_> = stream::iter(pieces).map(start).buffered(PIECES_AT_ONCE).try_concat().await?;
    let column = |(at, field): (usize, &arrow_schema::FieldRef)| {
        let arrays: Vec<_> = parts.iter().map(|part| Arc::clone(&part[at])).collect();
        if arrays.is_empty() {
            return Ok(new_empty_array(field.data_type()));
        }
        join_parts(&arrays).map_err(|error| Error::from_reader(&error).in_column(field.name()))
    };
    request.output.fields().iter().enumerate().map(column).collect()
}

/// A plain join would repeat a dictionary's values for each part, which pandas refuses.
fn join_parts(parts: &[ArrayRef]) -> ringscan_ipc_reader::Result<ArrayRef> {
    let Some(first) = parts[0].as_any_dictionary_opt() else { return join(parts) };
    let values = first.values().to_data();
    let has_same_values = |part: &ArrayRef| {
        let own = part.as_any_dictionary().values().to_data();
        own.ptr_eq(&values) || own == values
    };
    if parts.iter().all(has_same_values) {
        return join(&Vec::from_iter(
            parts.iter().map(|part| part.as_any_dictionary().with_values(Arc::clone(first.values()))),
        ));
    }
    let joined = join(parts)?;
    let encoded_again = cast(&joined, values.data_type()).and_then(|plain| cast(&plain, joined.data_type()));
    Ok(encoded_again.unwrap_or(joined))
}

/// The piece in parts, each with an array for each column.
async fn read_piece(request: &Request, options: &ScanOptions, piece: &Piece) -> Result<Vec<Vec<ArrayRef>>> {
    let stored = &request.files.files[piece.file];
    let segment = &stored.metadata.ipc.segments()[piece.segment];
    let (Segment::Batch { number, header }, false) = (segment, is_scanned(segment, &piece.rows)) else {
        return scan_piece(request, options, piece).await;
    };
    let (store, file) = (&request.scanner.store, request.projection.bind(stored, request.options.packing));
    let parts = match cached_rows(request, &file, (*number, header), &piece.rows)? {
        Some(arrays) => vec![arrays],
        None => store.scattered_rows(&file, header, &ranges_of(&piece.rows), request.account()).await?,
    };
    let as_in_table = |part: Vec<ArrayRef>| {
        let rows = part.first().map_or(piece.rows.len(), |array| array.len());
        let columns = file.sources.iter().zip(request.output.fields()).map(|(source, field)| {
            source.array(&part, field, rows).map_err(|error| error.in_column(field.name()).in_file(&file.open.path))
        });
        columns.collect()
    };
    parts.into_iter().map(as_in_table).collect()
}

/// Some rows of each of the file's columns, if the cache has them all.
fn cached_rows(
    request: &Request,
    file: &Arc<FileColumns>,
    (number, header): (u32, &Arc<BatchHeader>),
    rows: &[u64],
) -> Result<Option<Vec<ArrayRef>>> {
    let mut columns = vec![Vec::new(); file.paths.len()];
    for &row in rows {
        let morsel = Morsel::cut_batch(file, number, Arc::clone(header), row..row + 1, sizes(request)).pop();
        let Some(chunks) = morsel.and_then(|it| request.scanner.store.ready(&it.span, &request.requester)) else {
            return Ok(None);
        };
        for (values, chunk) in columns.iter_mut().zip(&chunks) {
            let at = (row - chunk.first_row) as usize;
            values.push(chunk.array(at..at + 1)?);
        }
    }
    columns
        .iter()
        .map(|values| Ok(Some(detach_array(&join(values).map_err(|error| Error::from_reader(&error))?))))
        .collect()
}

fn ranges_of(rows: &[u64]) -> Vec<Range<u64>> {
    rows.chunk_by(|one, next| one + 1 == *next).map(|run| run[0]..run[0] + run.len() as u64).collect()
}

async fn scan_piece(request: &Request, options: &ScanOptions, piece: &Piece) -> Result<Vec<Vec<ArrayRef>>> {
    let (Some(&first), Some(&last)) = (piece.rows.first(), piece.rows.last()) else { return Ok(Vec::new()) };
    let batch = BatchLocation { file: piece.file, segment: piece.segment, rows: first..last + 1 };
    let scan = Request::new(&request.scanner, &request.files, options, Purpose::Deliver)?.within(batch);
    let (mut batches, mut parts) = (Scan::new(scan)?.into_stream(), Vec::new());
    let (mut rows, mut first_row) = (&piece.rows[..], first);
    while let Some(batch) = batches.try_next().await? {
        let end = first_row + batch.num_rows() as u64;
        let (own, later) = rows.split_at(rows.partition_point(|&row| row < end));
        if !own.is_empty() {
            let own = UInt64Array::from_iter_values(own.iter().map(|row| row - first_row));
            parts.push(
                batch.columns().iter().map(|column| Ok(detach_array(&pick(column, &own)?))).collect::<Result<_>>()?,
            );
        }
        (rows, first_row) = (later, end);
    }
    Ok(parts)
}
