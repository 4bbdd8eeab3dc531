//! One load of one span: its admission, and its chunks from the cache, from somebody else's read or from the disk.
//!
//! The size of strings, lists and compressed buffers is known only once a part of them has been read. So a load goes
//! in attempts. An attempt that runs out of room lets go of everything, and the next asks for what it now knows.

use std::sync::Arc;

use arrow_schema::DataType;
use ringscan_buffer_pool::Pace;
use ringscan_ipc_reader::BatchHeader;

use super::chunk_store::ChunkStore;
use super::dictionaries::Dictionaries;
use super::fetch::{Fetch, Origin};
use super::requester::{Caching, Requester};
use super::views::{self, Units};
use crate::cache::{CacheHint, pack_regardless};
use crate::chunk::{Chunk, Chunks, Key};
use crate::format::ipc::{Coverage, DictionarySet, Span, decode_run, decode_windows, read_run_headers};
use crate::format::packed::{PackedCopy, Unit, read_units};
use crate::io::{LocalCopy, RangeReader};
use crate::memory::{Allowance, GrowthPolicy, Permit, Stop};
use crate::runtime::{Counter, Priority};
use crate::{Error, ErrorKind, Result};

pub(crate) struct SpanLoad<'a> {
    store: &'a ChunkStore,
    requester: &'a Requester,
    span: &'a Span,
    reader: RangeReader,
    dictionaries: DictionarySet,
    /// What the next attempt is admitted for.
    admit_bytes: u64,
    /// The most that an attempt may take.
    limit_bytes: u64,
    _local_copy: Option<Arc<LocalCopy>>,
}

/// The memory that a load has been admitted for, and the chunks that it has got with it so far.
pub(crate) struct Attempt {
    allowance: Allowance,
    /// One for each of the span's columns.
    pub(crate) chunks: Vec<Option<Arc<Chunk>>>,
}

/// The span does not fit one load, and this is how it can be cut.
pub(crate) enum TooLarge {
    /// Into parts of at most this many rows.
    Rows(u64),
    /// Into the batches of its run.
    Run(Vec<BatchHeader>),
}

/// Chunks that a load lacks, all from one source.
enum Wanted<'a> {
    /// From the Arrow file, by their index in the span.
    Columns(&'a [usize]),
    /// Each with the type of its field.
    Units(&'a PackedCopy, &'a [(Unit, &'a DataType)]),
}

impl<'a> SpanLoad<'a> {
    /// Gets what has to be there before any memory is set aside: the copy of an object, and the dictionaries.
    /// `estimated_bytes` is what the chunks will probably take.
    pub(crate) async fn begin(
        store: &'a ChunkStore,
        requester: &'a Requester,
        span: &'a Span,
        estimated_bytes: u64,
        priority: Arc<Priority>,
    ) -> Result<Self> {
        let file = &span.file;
        let local_copy = match &file.open.remote {
            Some(remote) if span.column_count() > 0 && span.coverage != Coverage::All => {
                requester.last_copy.get(remote).await?
            }
            _ => None,
        };
        let reader = RangeReader {
            io: Arc::clone(&store.io),
            file: Arc::clone(&file.open),
            account: Arc::clone(&requester.account),
            priority,
            growth_policy: requester.growth_policy(),
        };
        // Consumers reach a dictionary through its chunks, so one that was marked as prefetched would never be used.
        let is_needed = requester.caching == Caching::Keep(CacheHint::Needed);
        let hint = if is_needed { CacheHint::Needed } else { CacheHint::Unknown };
        let ids = file.columns().flat_map(|column| column.dictionary_ids()).collect();
        let dictionaries = Dictionaries { cache: &store.cache, reader: &reader, metadata: &file.metadata, hint };
        let dictionaries = dictionaries.in_force(ids, span.file_position()).await?;

        let morsel_bytes_max = store.memory().morsel_bytes_max(span.column_count());
        let bytes_per_row = span.compressed().map_or(0, |compressed| compressed.size_estimate().bytes_per_row);
        let admit_bytes = estimated_bytes.max(span.len().saturating_mul(bytes_per_row)).min(morsel_bytes_max);
        let limit_bytes = if span.is_indivisible() { store.memory().budget_bytes() } else { morsel_bytes_max };
        Ok(Self { store, requester, span, reader, dictionaries, admit_bytes, limit_bytes, _local_copy: local_copy })
    }

    pub(crate) fn span(&self) -> &Span {
        self.span
    }

    /// Set if earlier spans of a compressed batch have shown that this one will not fit.
    pub(crate) fn known_too_large(&self) -> Option<TooLarge> {
        let rows_max = self.span.compressed()?.size_estimate().rows_max?;
        (self.span.len() > rows_max).then_some(TooLarge::Rows(rows_max))
    }

    /// Waits for admission. The attempt before this one must have been dropped.
    pub(crate) async fn attempt(&self) -> Attempt {
        let RangeReader { priority, account, .. } = &self.reader;
        let mut allowance = self.store.memory().admit(self.admit_bytes, self.limit_bytes, priority, account).await;
        if self.span.compressed().is_some_and(|compressed| compressed.has_cursors()) {
            allowance.allow_overdraft();
        }
        Attempt { allowance, chunks: vec![None; self.span.column_count()] }
    }

    /// Adds the chunks of some of the span's columns to an attempt. Those that it has already are passed over.
    pub(crate) async fn get(&self, attempt: &mut Attempt, is_wanted: impl Fn(usize) -> bool) -> Result<(), Stop> {
        let mut missing = Vec::new();
        for at in 0..attempt.chunks.len() {
            if attempt.chunks[at].is_some() || !is_wanted(at) {
                continue;
            }
            match self.store.cached_chunk(self.span, at, self.requester) {
                Some(chunk) => self.add_chunk(attempt, at, chunk, Origin::Cache),
                None => missing.push(at),
            }
        }
        let packed: Vec<_> = missing.iter().copied().filter(|&at| self.span.units(at).is_some()).collect();
        if !packed.is_empty() {
            self.get_from_copy(attempt, &packed).await?;
            missing.retain(|&at| attempt.chunks[at].is_none());
        }
        if !missing.is_empty() {
            let keys = missing.iter().map(|&at| self.span.key(at)).collect();
            let chunks = self.fetch(keys, &Wanted::Columns(&missing), &mut attempt.allowance).await?;
            for (at, (chunk, origin)) in missing.into_iter().zip(chunks) {
                self.add_chunk(attempt, at, chunk, origin);
            }
        }
        if self.span.segment_rows().is_none() {
            // No column of this run had to be read, but its length is in its headers.
            self.decode(&self.reader, &[], &mut attempt.allowance).await?;
        }
        Ok(())
    }

    fn add_chunk(&self, attempt: &mut Attempt, at: usize, chunk: Arc<Chunk>, origin: Origin) {
        if origin != Origin::OwnRead {
            let counter = if origin == Origin::Cache { Counter::CachedBytes } else { Counter::SharedBytes };
            self.requester.count_served(counter, &chunk, self.span.len());
            attempt.allowance.add(chunk.bytes as u64);
        }
        attempt.chunks[at] = Some(chunk);
    }

    /// Adds views of some columns that the packed copy has. If the copy fails, it adds none.
    async fn get_from_copy(&self, attempt: &mut Attempt, columns: &[usize]) -> Result<(), Stop> {
        let span = self.span;
        let Some(copy) = &span.file.copy else { return Ok(()) };
        let (mut units, mut counts) = (Vec::new(), Vec::new());
        for &at in columns {
            let (data_type, before) = (span.file.column(at).data_type(), units.len());
            units.extend(span.units(at).into_iter().flatten().map(|unit| (unit, data_type)));
            counts.push(units.len() - before);
        }
        let keys = units.iter().map(|(unit, _)| views::unit_key(span, unit)).collect();
        let mut fetched = match self.fetch(keys, &Wanted::Units(copy, &units), &mut attempt.allowance).await {
            Ok(fetched) => fetched.into_iter(),
            Err(Stop::Failed(error)) if !matches!(error.kind(), ErrorKind::Memory | ErrorKind::Setup) => {
                copy.note_failure(&error, &self.store.io).await;
                return Ok(());
            }
            Err(stop) => return Err(stop),
        };
        for (&at, count) in columns.iter().zip(counts) {
            let (units, origins): (Units, Vec<_>) = fetched.by_ref().take(count).unzip();
            let view = views::view(span, at, units, |id| self.dictionaries.get(id));
            let (view, origin) =
                view.zip(origins.last()).ok_or_else(|| Error::broken("a column's units make no view"))?;
            self.add_chunk(attempt, at, view, *origin);
        }
        Ok(())
    }

    /// A chunk for each of `wanted`, whose keys are given: from the cache, from somebody else's read, or from the disk.
    async fn fetch(
        &self,
        keys: Vec<Key>,
        wanted: &Wanted<'_>,
        allowance: &mut Allowance,
    ) -> Result<Vec<(Arc<Chunk>, Origin)>, Stop> {
        let (span, cache) = (self.span, &self.store.cache);
        let Caching::Keep(hint) = self.requester.caching else {
            let chunks = self.read(&self.reader, wanted, &Vec::from_iter(0..keys.len()), allowance).await?;
            self.store.memory().evict_to_budget();
            return Ok(chunks.into_iter().map(|chunk| (chunk, Origin::OwnRead)).collect());
        };
        let mut fetch = Fetch::new(cache, &self.reader, keys);
        while let Some(claimed) = fetch.next_claimed().await {
            let mut reader = self.reader.clone();
            // A chunk that is read again soon after its eviction shows that a larger cache would be hit.
            if reader.growth_policy != GrowthPolicy::Grow && cache.remembers(fetch.key(claimed[0])) {
                reader.growth_policy = GrowthPolicy::Recycle(Pace::Full);
            }
            fetch.publish(self.read(&reader, wanted, &claimed, allowance).await?, |chunk: &Chunk| chunk.bytes, hint);
            span.file.metadata.shared_scans.notify(self.requester.account.id, span.batch_number(), &span.rows);
        }
        Ok(fetch.into_values()?)
    }

    /// Reads those of `wanted` whose indexes are given.
    async fn read(
        &self,
        reader: &RangeReader,
        wanted: &Wanted<'_>,
        indexes: &[usize],
        allowance: &mut Allowance,
    ) -> Result<Chunks, Stop> {
        match wanted {
            Wanted::Columns(columns) => {
                let columns: Vec<_> = indexes.iter().map(|&index| columns[index]).collect();
                self.decode(reader, &columns, allowance).await
            }
            Wanted::Units(copy, units) => {
                let units: Vec<_> = indexes.iter().map(|&index| &units[index]).collect();
                read_units(reader, copy, &units, allowance).await
            }
        }
    }

    async fn decode(&self, reader: &RangeReader, columns: &[usize], allowance: &mut Allowance) -> Result<Chunks, Stop> {
        if let Some(hook) = &self.store.before_decode {
            hook();
        }
        let (span, dictionaries) = (self.span, &self.dictionaries);
        let chunks = match (span.batch(), span.run()) {
            (Some(batch), _) => decode_windows(reader, span, batch, columns, dictionaries, allowance).await?,
            (_, Some(run)) => decode_run(reader, &span.file, run, columns, dictionaries, allowance).await?,
            (None, None) => return Err(Error::broken("a span is in neither a batch nor a run").into()),
        };
        if self.store.packs_everything && span.file.may_pack {
            return Ok(chunks.into_iter().map(|chunk| pack_regardless(chunk, self.store.memory())).collect());
        }
        Ok(chunks)
    }

    /// Ends an attempt that has all the span's chunks. The permit covers them for as long as it is kept.
    pub(crate) fn finish(&self, attempt: Attempt) -> Result<(Chunks, Permit<Chunks>)> {
        let chunks: Option<Chunks> = attempt.chunks.into_iter().collect();
        let chunks = chunks.ok_or_else(|| Error::broken("a load finished with a chunk missing"))?;
        if let Some(compressed) = self.span.compressed() {
            compressed.note_loaded(&chunks, &self.span.rows, attempt.allowance.used_bytes());
        }
        Ok((chunks, attempt.allowance.into_permit()))
    }

    /// Ends an attempt that has stopped. `None` means that another attempt, with more memory, may succeed.
    pub(crate) async fn give_up(&mut self, attempt: Attempt, stop: Stop) -> Result<Option<TooLarge>> {
        drop(attempt);
        let (span, path) = (self.span, &self.span.file.open.path);
        let needed = match stop {
            Stop::Failed(error) => return Err(error.in_file(path)),
            Stop::NoRoom { needed } => needed,
        };
        if needed <= self.limit_bytes {
            self.admit_bytes = (needed + needed / 4).min(self.limit_bytes);
            return Ok(None);
        }
        if span.is_indivisible() {
            return Err(self.store.memory().too_large("one row", needed).in_file(path));
        }
        if let Some(run) = span.run() {
            return Ok(Some(TooLarge::Run(
                read_run_headers(&self.reader, run, span.file.metadata.ipc.schema()).await?,
            )));
        }
        let parts = (needed / self.limit_bytes + 1).max(2);
        let rows_max = (span.len() / parts).max(1);
        if let Some(compressed) = span.compressed() {
            compressed.note_too_large(rows_max);
        }
        Ok(Some(TooLarge::Rows(rows_max)))
    }
}
