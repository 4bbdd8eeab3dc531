//! Checks that a table's files follow one another in its declared order, before a scan gives a row.
//!
//! A scan checks the rows that it reads, but `ORDER BY ... LIMIT 1` reads only the first file. So the first and the last row
//! of every file are compared. They are read once for each version of a file.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::file_set::{FileSet, TableFile};
use super::options::ScanOptions;
use super::request::{Purpose, Request};
use super::row_counts::rows_of;
use super::sorted::SortCheck;
use super::take::{Piece, read_pieces};
use crate::types::ColumnSource;
use crate::{Error, ErrorKind, Result};

const FILES_AT_ONCE: usize = 32;

/// Checks the first `keys` of the declared order.
pub(super) async fn check(request: &Request, keys: usize) -> Result<()> {
    let FileSet { schema, files, sort_order, .. } = &*request.files;
    let (columns, options): (Vec<_>, Vec<_>) = sort_order.iter().copied().take(keys).unzip();
    let check = SortCheck::new(options.into_iter().enumerate().collect());
    let key_schema = Arc::new(schema.project(&columns).map_err(Error::internal)?);
    let reads: Vec<_> = files.iter().map(|file| ends_of(request, file, &columns)).collect();
    let ends: Vec<_> = stream::iter(reads).buffered(FILES_AT_ONCE).try_collect().await?;

    let mut before: Option<&TableFile> = None;
    for (at, (file, ends)) in files.iter().zip(ends).enumerate() {
        let Some(ends) = ends else { continue };
        let ends = RecordBatch::try_new(Arc::clone(&key_schema), ends).map_err(Error::internal)?;
        if let (Err(_), Some(before)) = (check.check((at, (0, 0)), &ends.slice(0, 1)), before) {
            let message = format!(
                "the rows are not in the declared order (--sorted-by): this file is read after {}, and starts before that \
                 one ends; files are read in the order of their paths, byte by byte, so 10 comes before 2, and 02 before 10",
                before.open.path.display()
            );
            let error = Error::new(ErrorKind::Unsorted, message);
            return Err(error.in_column(key_schema.field(0).name()).in_file(&file.open.path));
        }
        check.check((at, (0, 0)), &ends.slice(1, 1)).map_err(|error| error.in_file(&file.open.path))?;
        before = Some(file);
    }
    Ok(())
}

/// The first and the last value of some of the table's columns in one file. `None` if it has no rows.
async fn ends_of(request: &Request, file: &TableFile, columns: &[usize]) -> Result<Option<Vec<ArrayRef>>> {
    let Some(pieces) = end_rows(request, file).await? else { return Ok(None) };
    let mut ends = Vec::new();
    for &column in columns {
        let (source, stored) = match (file.columns[column], file.constants.iter().find(|(at, _)| *at == column)) {
            (Some(at), _) => (ColumnSource::Stored(0), vec![stored_ends(request, file, at, pieces).await?]),
            (None, Some((_, value))) => (ColumnSource::Constant(Arc::clone(value)), Vec::new()),
            (None, None) => (ColumnSource::Missing, Vec::new()),
        };
        let field = request.files.schema.field(column);
        let array = source.array(&stored, field, 2);
        ends.push(array.map_err(|error| error.in_column(field.name()).in_file(&file.open.path))?);
    }
    Ok(Some(ends))
}

/// The segment of a file's first row and its place in it, and those of the last.
type EndRows = [(usize, u64); 2];

async fn end_rows(request: &Request, file: &TableFile) -> Result<Option<EndRows>> {
    let segments = 0..file.metadata.ipc.segments().len();
    let rows = |segment| rows_of(&request.scanner.store, file, segment, request.account());
    for first in segments.clone() {
        if rows(first).await? == 0 {
            continue;
        }
        for last in segments.clone().rev() {
            if let Some(row) = rows(last).await?.checked_sub(1) {
                return Ok(Some([(first, 0), (last, row)]));
            }
        }
    }
    Ok(None)
}

/// The two values of the file's column `at`, in the type that they are stored in.
async fn stored_ends(request: &Request, file: &TableFile, at: usize, rows: EndRows) -> Result<ArrayRef> {
    if let Some(known) = file.metadata.ends.lock().get(&at) {
        return Ok(Arc::clone(known));
    }
    let field = Field::clone(file.metadata.ipc.schema().arrow().field(at)).with_nullable(true);
    let alone = TableFile { columns: [Some(at)].into(), constants: Vec::new(), ..file.clone() };
    let files = Arc::new(FileSet {
        schema: Schema::new([Arc::new(field)]).into(),
        files: vec![alone],
        sort_order: Vec::new(),
        index_dir: request.files.index_dir.clone(),
    });
    let options =
        ScanOptions::new().with_group(&request.options.group, request.options.group_weight).with_caching(false);
    let own = Arc::new(Request::new(&request.scanner, &files, &options, Purpose::Deliver)?);
    let pieces = rows.into_iter().map(|(segment, row)| Piece { file: 0, segment, rows: vec![row] }).collect();
    let ends = read_pieces(&own, &options, pieces).await?.pop().ok_or_else(|| Error::broken("a key has no values"))?;
    file.metadata.ends.lock().insert(at, Arc::clone(&ends));
    Ok(ends)
}
