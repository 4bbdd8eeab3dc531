//! Rules spans out by their zones, at the start of a scan and as its dynamic filters tighten, and learns the zones of
//! those that are read.

use std::sync::Arc;
use std::time::Instant;

use arrow_schema::SchemaRef;
use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::indexes::Indexes;
use super::scan_filter::{ScanFilter, ZoneTable};
use super::zone_table;
use crate::Result;
use crate::chunk::Chunk;
use crate::format::ipc::Span;
use crate::zones::{Kind, Zone, ZoneBudget};

/// After judging the spans again, a scan rests from that for this many times as long as it took.
const REST_RATIO: u32 = 20;
/// The same for a filter that has ruled out nearly all spans, and so is worth following closely.
const SELECTIVE_REST_RATIO: u32 = 2;
/// Less than this of a batch is a span that had to be split, and not worth a zone.
const ZONE_ROWS_MIN: u64 = 64;
/// Bounds of strings cost about as much as filtering them. Once this many zones in a row overlap the one
/// before and have not helped, only one in so many is learnt.
const FUTILE_ZONES_MAX: u32 = 4;
const FUTILE_STRIDE: u32 = 64;

pub(crate) struct Pruning {
    filter: Arc<dyn ScanFilter>,
    schema: SchemaRef,
    budget: Arc<ZoneBudget>,
    /// `None` while a consumer is using it, and for filters that do not change.
    watch: Mutex<Option<Watch>>,
    last_text_zone: Mutex<Option<Zone>>,
    futile_zones: AtomicU32,
}

/// What is needed to judge the spans again when a dynamic filter changes.
struct Watch {
    zones: ZoneTable,
    rests_until: Instant,
    is_ranked: bool,
}

/// A judgement of the spans that [`Pruning::judge`] was given, by their index.
#[derive(Default)]
pub(crate) struct Verdicts {
    keep: Option<Vec<bool>>,
    /// The order in which to read, lowest first.
    pub(crate) ranks: Option<Vec<i64>>,
}

impl Verdicts {
    pub(crate) fn keeps(&self, span: usize) -> bool {
        self.keep.as_ref().and_then(|keep| keep.get(span)) != Some(&false)
    }
}

impl Pruning {
    pub(super) fn new(filter: Arc<dyn ScanFilter>, schema: SchemaRef, budget: Arc<ZoneBudget>) -> Self {
        Self {
            filter,
            schema,
            budget,
            watch: Mutex::default(),
            last_text_zone: Mutex::default(),
            futile_zones: AtomicU32::new(0),
        }
    }

    /// Judges all of a scan's spans by the fixed part of the filter, and loads the indexes that this needs. Also tells,
    /// for each span, whether it has a zone left to [`learn`](Self::learn).
    pub(crate) async fn judge(&self, spans: &[&Span], indexes: &Indexes<'_>) -> Result<(Verdicts, Vec<bool>)> {
        let (zones, has_unknown_zones) = indexes.line_up(spans, &self.schema, self.filter.zoned_columns()).await?;
        let verdicts = Verdicts { keep: self.filter.prune(&zones), ranks: None };
        if self.filter.is_dynamic() {
            *self.watch.lock() = Some(Watch { zones, rests_until: Instant::now(), is_ranked: false });
        }
        Ok((verdicts, has_unknown_zones))
    }

    /// Judges the spans by the dynamic part of the filter. `None` if there is nothing new.
    pub(crate) fn judge_again(&self) -> Option<Verdicts> {
        if !self.filter.is_dynamic() {
            return None;
        }
        let began = Instant::now();
        let mut watch = self.watch.lock().take_if(|watch| watch.rests_until <= began)?;
        let keep = self.filter.prune_dynamic(&watch.zones);
        let mut ranks = None;
        if !watch.is_ranked
            && let Some((column, descending)) = self.filter.best_first()
        {
            watch.is_ranked = true;
            ranks = zone_table::ranks(&watch.zones, column, descending);
        }
        let is_selective =
            keep.as_ref().is_some_and(|keep| keep.iter().filter(|&&kept| kept).count() < keep.len() / 16);
        watch.rests_until = began + began.elapsed() * if is_selective { SELECTIVE_REST_RATIO } else { REST_RATIO };
        *self.watch.lock() = Some(watch);
        (keep.is_some() || ranks.is_some()).then_some(Verdicts { keep, ranks })
    }

    /// Records the zones of the filter's columns. `chunk` gives the chunk of one of the span's columns, if it was loaded.
    pub(crate) fn learn<'a>(&self, span: &Span, chunk: impl Fn(usize) -> Option<&'a Arc<Chunk>>) {
        if !self.budget.has_room() {
            return;
        }
        let maps = &span.file.metadata.zones;
        for at in span.file.stored(self.filter.zoned_columns()) {
            let Some(chunk) = chunk(at) else { continue };
            let (field, rows) =
                (span.file.column(at), span.addresses_of(chunk.first_row..chunk.first_row + chunk.rows));
            let is_sliver = chunk.rows < ZONE_ROWS_MIN && rows.start.0 == rows.end.0;
            if is_sliver || maps.cover(field.id(), rows.clone()).is_some() {
                continue;
            }
            let is_text = matches!(Kind::of(field.data_type()), Some(Kind::Text | Kind::Bytes))
                && field.dictionary_ids().is_empty();
            if is_text && !self.wants_text_zone() {
                continue;
            }
            let Some(zone) = zone_of(chunk) else { continue };
            if is_text {
                self.note_text_zone(&zone);
            }
            maps.add(field.id(), [(rows, zone)], &self.budget);
        }
    }

    fn wants_text_zone(&self) -> bool {
        let futile = self.futile_zones.fetch_add(1, Relaxed);
        futile < FUTILE_ZONES_MAX || futile.is_multiple_of(FUTILE_STRIDE)
    }

    fn note_text_zone(&self, zone: &Zone) {
        let last = self.last_text_zone.lock().replace(zone.clone());
        if last.is_some_and(|last| last.max <= zone.min || zone.max <= last.min) {
            self.note_useful();
        }
    }

    /// Zones have shown that they can rule something out.
    pub(super) fn note_useful(&self) {
        self.futile_zones.store(0, Relaxed);
    }
}

/// One zone for all the rows of a chunk. `None` for a type that has no zones.
fn zone_of(chunk: &Chunk) -> Option<Zone> {
    let arrays = chunk.arrays(0..chunk.rows as usize).ok()?;
    let (first, rest) = arrays.split_first()?;
    let mut zone = Zone::of(first)?;
    for array in rest {
        zone.merge(&Zone::of(array)?);
    }
    Some(zone)
}
