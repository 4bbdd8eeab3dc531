//! The store itself: what it answers at once, and what belongs to a whole file.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ringscan_buffer_pool::Pace;
use ringscan_ipc_reader::{BatchHeader, Run};

use super::fetch::Fetch;
use super::requester::Requester;
use super::views;
use crate::Result;
use crate::cache::{Cache, CacheHint, PackedTotals, Prefetched};
use crate::chunk::{Chunk, Chunks, Identity, Key, Part};
use crate::format::ipc::{FileColumns, FileMetadata, Span, read_run_headers};
use crate::io::{Io, OpenFile, RangeReader};
use crate::memory::{GrowthPolicy, Memory};
use crate::runtime::{Account, Counter, Priority};

/// A test's hook, which runs on a decode worker before each span is decoded.
pub(crate) type BeforeDecode = Arc<dyn Fn() + Send + Sync>;

pub(crate) struct StoreSettings {
    pub(crate) chunk_bytes: u64,
    pub(crate) packing: bool,
    /// The rest are for tests.
    pub(crate) packs_everything: bool,
    pub(crate) unit_rows: Option<u64>,
    pub(crate) before_decode: Option<BeforeDecode>,
}

pub(crate) struct ChunkStore {
    pub(crate) io: Arc<Io>,
    /// The size that windows are cut to. It is fixed at the start, because windows must never change under the cache.
    pub(crate) chunk_bytes: u64,
    /// Whether scans take packed chunks, unless their options say not.
    pub(crate) packing: bool,
    /// Packs every chunk that can be, as soon as it is read and however little that saves.
    pub(crate) packs_everything: bool,
    /// The rows in a unit of the copies that are written, in place of a number that follows the data.
    pub(crate) unit_rows: Option<u64>,
    pub(super) cache: Arc<Cache>,
    pub(super) before_decode: Option<BeforeDecode>,
}

impl ChunkStore {
    pub(crate) fn new(io: Arc<Io>, cache: Arc<Cache>, settings: StoreSettings) -> Self {
        let StoreSettings { chunk_bytes, packing, packs_everything, unit_rows, before_decode } = settings;
        cache.prefetched.follow_budget(io.memory.budget_bytes() as usize);
        Self { io, chunk_bytes, packing, packs_everything, unit_rows, cache, before_decode }
    }

    pub(crate) fn resize(&self, budget_bytes: usize) {
        // The room of prefetches shrinks first, or they would read on as their chunks are evicted.
        self.cache.prefetched.follow_budget(budget_bytes);
        self.memory().resize(budget_bytes);
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.io.memory
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.cache.bytes()
    }

    pub(crate) fn packed_totals(&self) -> &PackedTotals {
        &self.cache.packed
    }

    pub(crate) fn prefetched(&self) -> &Prefetched {
        &self.cache.prefetched
    }

    /// Call as a scan starts, so that what it finds cached counts as more recent than all earlier uses.
    pub(crate) fn note_scan_start(&self) {
        self.cache.tick();
    }

    /// Whether [`ready`](Self::ready) would serve the span now. Chunks that are found become less likely to be evicted
    /// before they are used.
    pub(crate) fn is_cached(&self, span: &Span) -> bool {
        let has_column =
            |at| span.covering_keys(at).any(|key| self.cache.peek(&key)) || views::is_cached(&self.cache, span, at);
        span.segment_rows().is_some() && (0..span.column_count()).all(has_column)
    }

    /// The span's chunks, if all are cached. This never waits, and does no work on the data.
    pub(crate) fn ready(&self, span: &Span, requester: &Requester) -> Option<Chunks> {
        span.segment_rows()?;
        let chunks: Chunks =
            (0..span.column_count()).map(|at| self.cached_chunk(span, at, requester)).collect::<Option<_>>()?;
        for chunk in &chunks {
            requester.count_served(Counter::CachedBytes, chunk, span.len());
        }
        Some(chunks)
    }

    pub(super) fn cached_chunk(&self, span: &Span, at: usize, requester: &Requester) -> Option<Arc<Chunk>> {
        let scan = requester.account.id;
        let window = span.covering_keys(at).find_map(|key| self.cache.get(&key, scan));
        window.or_else(|| views::cached_view(&self.cache, span, at, scan))
    }

    pub(crate) fn cached_metadata(&self, file: &OpenFile, account: &Account) -> Option<Arc<FileMetadata>> {
        self.cache.get(&metadata_key(file), account.id)
    }

    /// A file's metadata, read once for all who ask.
    pub(crate) async fn metadata(&self, file: &Arc<OpenFile>, account: &Arc<Account>) -> Result<Arc<FileMetadata>> {
        let reader = self.urgent_reader(file, account);
        let mut fetch = Fetch::new(&self.cache, &reader, vec![metadata_key(file)]);
        while fetch.next_claimed().await.is_some() {
            let metadata = Arc::new(FileMetadata::read(&reader, self.chunk_bytes).await?);
            fetch.publish(vec![metadata], FileMetadata::bytes, CacheHint::Needed);
        }
        fetch.into_value()
    }

    /// Reads the headers of a run, which are not cached. The run then knows how many rows it has.
    pub(crate) async fn run_headers(
        &self,
        file: &Arc<OpenFile>,
        metadata: &FileMetadata,
        run: &Run,
        account: &Arc<Account>,
    ) -> Result<Vec<BatchHeader>> {
        read_run_headers(&self.urgent_reader(file, account), run, metadata.ipc.schema()).await
    }

    pub(super) fn urgent_reader(&self, file: &Arc<OpenFile>, account: &Arc<Account>) -> RangeReader {
        RangeReader {
            io: Arc::clone(&self.io),
            file: Arc::clone(file),
            account: Arc::clone(account),
            priority: Priority::urgent(),
            growth_policy: GrowthPolicy::Recycle(Pace::Gentle),
        }
    }

    /// Shows `visit` the file, the field and the size of each cached chunk, and whether it is packed.
    pub(crate) fn for_each_chunk(&self, mut visit: impl FnMut(Identity, u32, usize, bool)) {
        self.cache.for_each_chunk(|key, bytes, is_packed| {
            if let Part::Window { field, .. } | Part::Run { field, .. } | Part::Unit { field, .. } = key.part {
                visit(key.file, field, bytes, is_packed);
            }
        });
    }

    /// Drops all that is cached of these files. Those who hold a chunk keep it.
    pub(crate) fn evict_files(&self, files: &HashSet<Identity>) {
        self.cache.purge(|key| files.contains(&key.file));
    }

    /// Drops the chunks of some columns, and of the fields inside them.
    pub(crate) fn evict_columns(&self, files: impl Iterator<Item = Arc<FileColumns>>) {
        let mut fields = HashMap::<Identity, HashSet<u32>>::default();
        for file in files {
            let ids = file.columns().flat_map(|column| column.ids());
            fields.entry(file.open.identity).or_default().extend(ids);
        }
        self.cache.purge(|key| match key.part {
            Part::Window { field, .. } | Part::Run { field, .. } | Part::Unit { field, .. } => {
                fields.get(&key.file).is_some_and(|ids| ids.contains(&field))
            }
            Part::Metadata | Part::Dictionary { .. } => false,
        });
    }
}

fn metadata_key(file: &OpenFile) -> Key {
    Key::plain(file.identity, Part::Metadata)
}
