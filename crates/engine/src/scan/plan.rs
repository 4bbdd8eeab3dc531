//! Cuts the rows that a scan wants into morsels, and drops those that need not be read.

use std::ops::Range;
use std::sync::Arc;

use ringscan_ipc_reader::Segment;
use ringscan_kernels::Verdict;

use super::copies::find_copies;
use super::file_order;
use super::file_set::{BatchLocation, TableFile};
use super::morsel::{Morsel, Sizes};
use super::request::Request;
use super::row_counts::count_rows;
use crate::Result;
use crate::filter::{Skipping, Verdicts, totals_of};
use crate::format::ipc::{Coverage, FileColumns};
use crate::runtime::{Counter, Task};

/// A batch is not cut into shards shorter than this.
const SHARD_ROWS_MIN: u64 = 32 << 10;

pub(super) struct Plan {
    /// The morsels that have to be read, in file order.
    pub(super) morsels: Vec<Morsel>,
    /// By [`Morsel::number`], lowest first, if some morsels are better read before the others.
    pub(super) ranks: Option<Vec<i64>>,
}

pub(super) async fn plan(request: &Request) -> Result<Plan> {
    if request.options.packing {
        let files = &request.files.files;
        let files = request.only.as_ref().map_or(&files[..], |batch| &files[batch.file..=batch.file]);
        // A scan of no columns needs only the rows of runs, which a copy tells too.
        if !request.projection.schema.fields().is_empty() || files.iter().any(has_uncounted_runs) {
            find_copies(&request.scanner, files, request.files.index_dir.as_ref()).await?;
        }
    }
    if request.relied_on_keys > 0 && request.files.files.len() > 1 && !request.is_estimate {
        file_order::check(request, request.relied_on_keys).await?;
    }
    let mut morsels = match &request.only {
        Some(batch) => cut_one_batch(request, batch),
        None => cut_files(request).await?,
    };
    request.count_morsels(Counter::Morsels, morsels.len() as u64);
    if !request.delivers() {
        morsels = with_whole_windows(&morsels, sizes(request));
    }
    if request.uses_zones {
        settle_by_zones(&mut morsels, request).await?;
    }
    for (number, morsel) in morsels.iter_mut().enumerate() {
        morsel.number = number;
    }
    let mut ranks = None;
    if let Some(skipping) = &request.skipping {
        ranks = prune(&mut morsels, skipping, request).await?;
    }
    note_dictionaries(&mut morsels);
    Ok(Plan { morsels, ranks })
}

/// About how much the scan would read, now that its zones and indexes have had their say.
pub(crate) fn estimate_bytes(request: Request) -> Task<u64> {
    let (scanner, request) = (Arc::clone(&request.scanner), Request { is_estimate: true, ..request });
    scanner.workers().spawn_for(request.account().share(), async move {
        let morsels = plan(&request).await?.morsels;
        Ok(morsels.iter().map(|morsel| morsel.own_bytes + morsel.dictionary_bytes).sum())
    })
}

fn has_uncounted_runs(file: &TableFile) -> bool {
    file.metadata.ipc.segments().iter().any(|segment| segment.rows().is_none())
}

pub(super) fn sizes(request: &Request) -> Sizes {
    let store = &request.scanner.store;
    Sizes {
        chunk_bytes: store.chunk_bytes,
        morsel_bytes_max: store.memory().morsel_bytes_max(request.projection.schema.fields().len()),
        caching: request.options.caching || !request.delivers(),
    }
}

fn cut_one_batch(request: &Request, batch: &BatchLocation) -> Vec<Morsel> {
    let in_segment = |row: u64| batch.rows.start.saturating_add(row).min(batch.rows.end);
    let rows = in_segment(request.options.row_start)..in_segment(request.options.row_end.unwrap_or(u64::MAX));
    if rows.is_empty() {
        return Vec::new();
    }
    let file = request.projection.bind(&request.files.files[batch.file], request.options.packing);
    cut_segment(&file, batch.segment, rows, sizes(request))
}

async fn cut_files(request: &Request) -> Result<Vec<Morsel>> {
    let (options, files, sizes) = (&request.options, &request.files.files, sizes(request));
    let wanted = options.row_start..options.row_end.unwrap_or(u64::MAX);
    count_rows(&request.scanner.store, files, options.row_end.unwrap_or(wanted.start), request.account()).await?;
    let (mut morsels, mut first_row, mut turn) = (Vec::new(), 0_u64, 0);
    for file in files {
        let mut columns = None;
        for (at, segment) in file.metadata.ipc.segments().iter().enumerate() {
            // If a run has not been counted, it lies past the start of the range and the range has no end, or it lies
            // past the end. Either way, its length does not matter.
            let segment_rows = segment.rows();
            let end = wanted.end.saturating_sub(first_row).min(segment_rows.unwrap_or(u64::MAX));
            let rows = shard(wanted.start.saturating_sub(first_row)..end, segment, turn, options.shard);
            if !rows.is_empty() {
                let columns = columns.get_or_insert_with(|| request.projection.bind(file, options.packing));
                morsels.extend(cut_segment(columns, at, rows, sizes));
            }
            turn += 1;
            first_row = first_row.saturating_add(segment_rows.unwrap_or(0));
        }
    }
    Ok(morsels)
}

fn cut_segment(file: &Arc<FileColumns>, segment: usize, rows: Range<u64>, sizes: Sizes) -> Vec<Morsel> {
    match &file.metadata.ipc.segments()[segment] {
        Segment::Batch { number, header } => Morsel::cut_batch(file, *number, Arc::clone(header), rows, sizes),
        Segment::Run(run) => vec![Morsel::of_run(file, segment, run, rows, sizes)],
    }
}

/// One shard's part of some rows of a segment. Batches are cut evenly and runs are dealt out in turn, so the
/// parts depend on nothing but the files.
fn shard(rows: Range<u64>, segment: &Segment, turn: usize, (index, count): (usize, usize)) -> Range<u64> {
    let len = rows.end.saturating_sub(rows.start);
    if matches!(segment, Segment::Run(_)) || len / (count as u64) < SHARD_ROWS_MIN {
        return if turn % count == index { rows } else { 0..0 };
    }
    let cut = |index: usize| rows.start + (u128::from(len) * index as u128 / count as u128) as u64;
    cut(index)..cut(index + 1)
}

/// Drops the morsels in which no row passes the exact filter, and those whose totals will do in place of their rows.
async fn settle_by_zones(morsels: &mut Vec<Morsel>, request: &Request) -> Result<()> {
    let (schema, indexes) = (&request.projection.schema, request.indexes());
    let spans: Vec<_> = morsels.iter().map(|morsel| &morsel.span).collect();
    let verdicts = match &request.exact_filter {
        Some(filter) => filter.judge(&spans, schema, &indexes).await?,
        None => vec![Verdict::AllRows; spans.len()],
    };
    let mut is_kept: Vec<_> = verdicts.iter().map(|&verdict| verdict != Verdict::NoRows).collect();
    request.count_morsels(Counter::PrunedMorsels, is_kept.iter().filter(|&&is_kept| !is_kept).count() as u64);

    // A range of rows could end inside a run, and zones know only whole runs.
    let has_all_rows = request.options.row_start == 0 && request.options.row_end.is_none();
    if let Some(wanted) = request.wanted_totals.as_ref().filter(|_| has_all_rows) {
        let passing: Vec<_> = (0..spans.len()).filter(|&at| verdicts[at] == Verdict::AllRows).collect();
        let passing_spans: Vec<_> = passing.iter().map(|&at| spans[at]).collect();
        let (totals, is_totalled) = totals_of(&passing_spans, wanted, schema, &indexes).await?;
        for (at, is_totalled) in passing.into_iter().zip(is_totalled) {
            is_kept[at] = !is_totalled;
            request.count_morsels(Counter::TotalledMorsels, is_totalled.into());
        }
        *request.totals.lock() = totals;
    }
    let mut is_kept = is_kept.into_iter();
    morsels.retain(|_| is_kept.next().unwrap_or(true));
    Ok(())
}

/// Drops the morsels that zones rule out, and returns the ranks of the others if the filter gives any.
async fn prune(morsels: &mut Vec<Morsel>, skipping: &Skipping, request: &Request) -> Result<Option<Vec<i64>>> {
    let spans: Vec<_> = morsels.iter().map(|morsel| &morsel.span).collect();
    let (fixed, has_unknown_zones) = skipping.pruning.judge(&spans, &request.indexes()).await?;
    for (morsel, has_unknown_zones) in morsels.iter_mut().zip(has_unknown_zones) {
        morsel.has_unknown_zones = has_unknown_zones;
    }
    let mut apply = |verdicts: &Verdicts, counter| {
        let before = morsels.len();
        morsels.retain(|morsel| verdicts.keeps(morsel.number));
        request.count_morsels(counter, (before - morsels.len()) as u64);
    };
    apply(&fixed, Counter::PrunedMorsels);
    let dynamic = skipping.pruning.judge_again().unwrap_or_default();
    apply(&dynamic, Counter::DynamicallyPrunedMorsels);
    Ok(dynamic.ranks)
}

/// Puts the size of each dictionary on the first morsel that needs it.
fn note_dictionaries(morsels: &mut [Morsel]) {
    for morsels in morsels.chunk_by_mut(|one, other| Arc::ptr_eq(&one.span.file, &other.span.file)) {
        let file = Arc::clone(&morsels[0].span.file);
        let ipc = &file.metadata.ipc;
        for id in file.columns().flat_map(|column| column.dictionary_ids()) {
            let Some(values) = ipc.schema().dictionary(id) else { continue };
            let mut noted_version = None;
            for morsel in morsels.iter_mut() {
                let Some(version) = ipc.dictionary(id, morsel.span.file_position()) else { continue };
                if noted_version != Some(version.position) {
                    noted_version = Some(version.position);
                    let parts = version.parts.iter().map(|part| values.bytes(part));
                    morsel.dictionary_bytes = parts.fold(morsel.dictionary_bytes, u64::saturating_add);
                }
            }
        }
    }
}

/// The same rows and columns, for filling the cache. Where a batch has too many columns for whole windows, it is read
/// in groups of columns, since whole windows serve later scans of any width.
fn with_whole_windows(morsels: &[Morsel], sizes: Sizes) -> Vec<Morsel> {
    let is_same_batch = |one: &Morsel, other: &Morsel| {
        Arc::ptr_eq(&one.span.file, &other.span.file) && one.span.batch_number() == other.span.batch_number()
    };
    let mut regrouped = Vec::new();
    for morsels in morsels.chunk_by(is_same_batch) {
        let (first, last) = (&morsels[0].span, &morsels[morsels.len() - 1].span);
        let batch = match first.batch() {
            Some(batch)
                if !first.reads_whole_windows && first.coverage != Coverage::All && first.column_count() > 1 =>
            {
                batch
            }
            _ => {
                regrouped.extend_from_slice(morsels);
                continue;
            }
        };
        for paths in first.file.paths.chunks(first.column_count().div_ceil(2)) {
            let (open, metadata) = (Arc::clone(&first.file.open), Arc::clone(&first.file.metadata));
            let (may_pack, copy) = (first.file.may_pack, first.file.copy.clone());
            let half =
                Arc::new(FileColumns { open, metadata, paths: paths.into(), sources: Vec::new(), may_pack, copy });
            let rows = first.rows.start..last.rows.end;
            let parts = Morsel::cut_batch(&half, batch.number, Arc::clone(&batch.header), rows, sizes);
            regrouped.extend(with_whole_windows(&parts, sizes));
        }
    }
    regrouped
}
