//! How a table is stored, from its headers.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, stream};
use ringscan_ipc_reader::{BatchHeader, Segment};

use super::snapshot::Snapshot;
use crate::io::Derived;
use crate::scan::{TableFile, find_copies};
use crate::zones::index_file;
use crate::{Error, Result};

const RUNS_AT_ONCE: usize = 16;

/// Totals over a snapshot's files.
#[derive(Debug, Default)]
pub struct Layout {
    /// The size of the files.
    pub bytes: u64,
    /// The record batches.
    pub batches: u64,
    /// The rows.
    pub rows: u64,
    /// The kinds of compression that batches have, "none" among them.
    pub compression: BTreeSet<&'static str>,
    /// For each column of the table.
    pub columns: Vec<ColumnLayout>,
    /// For each file, in the order of [`Snapshot::paths`].
    pub files: Vec<FileLayout>,
}

/// What has been derived from one file, and is up to date.
#[derive(Debug, Clone, Copy)]
pub struct FileLayout {
    /// Whether it has an index.
    pub is_indexed: bool,
    /// The size of its packed copy.
    pub copy_bytes: Option<u64>,
}

/// Totals for one column.
#[derive(Debug, Clone, Default)]
pub struct ColumnLayout {
    /// Its buffers and dictionaries as they are stored.
    pub bytes: u64,
    /// The files that store it. In the others it is null, or comes from a folder's name.
    pub files: usize,
    /// Its units in packed copies.
    pub packed_bytes: u64,
    /// What the rows of those units take as Arrow.
    pub packed_arrow_bytes: u64,
    /// For each encoding, how many of those units have it.
    pub encodings: BTreeMap<&'static str, u64>,
}

impl Snapshot {
    /// Reads the headers that are not cached, which for small batches means reading all their bytes.
    #[doc(hidden)]
    pub async fn layout(&self) -> Result<Layout> {
        let (store, account) = (&self.scanner().store, self.scanner().accounts.open_ungrouped());
        let mut layout =
            Layout { columns: vec![ColumnLayout::default(); self.schema().fields().len()], ..Layout::default() };
        find_copies(self.scanner(), self.files(), self.file_set().index_dir.as_ref()).await?;
        for file in self.files() {
            layout.add_file(file);
            layout.add_copy(file);
        }
        let snapshot = self.clone();
        layout.files = self.scanner().file_threads().spawn(async move { Ok(snapshot.file_layouts()) }).await?;
        let segments = self
            .files()
            .iter()
            .flat_map(|file| file.metadata.ipc.segments().iter().map(move |segment| (file, segment)));
        let read = stream::iter(segments).map(async |(file, segment)| {
            let Segment::Run(run) = segment else { return Ok((file, segment, Vec::new())) };
            Ok::<_, Error>((file, segment, store.run_headers(&file.open, &file.metadata, run, &account).await?))
        });
        let mut read = std::pin::pin!(read.buffered(RUNS_AT_ONCE));
        while let Some((file, segment, headers)) = read.next().await.transpose()? {
            match segment {
                Segment::Batch { header, .. } => layout.add_batch(file, header),
                Segment::Run(_) => headers.iter().for_each(|header| layout.add_batch(file, header)),
            }
        }
        Ok(layout)
    }

    /// Call once the copies have been looked for. This blocks.
    fn file_layouts(&self) -> Vec<FileLayout> {
        let file_layout = |file: &TableFile| {
            let derived = Derived::of(&file.open, self.file_set().index_dir.as_deref());
            FileLayout {
                is_indexed: index_file::is_sound(derived.index(), &file.open.identity),
                copy_bytes: file.usable_copy().filter(|_| !derived.damage_mark().exists()).map(|copy| copy.bytes()),
            }
        };
        self.files().iter().map(file_layout).collect()
    }
}

impl Layout {
    fn add_file(&mut self, file: &TableFile) {
        let index = &file.metadata.ipc;
        self.bytes += file.open.identity.bytes;
        for (total, at) in self.columns.iter_mut().zip(file.columns.iter()) {
            let Some(column) = at.and_then(|at| index.schema().column(&[at])) else { continue };
            total.files += 1;
            let (mut ids, mut seen) = (column.dictionary_ids(), BTreeSet::new());
            while let Some(id) = ids.pop() {
                let Some(values) = index.schema().dictionary(id).filter(|_| seen.insert(id)) else { continue };
                ids.extend(values.dictionary_ids());
                let parts = index.dictionary_versions(id).iter().flat_map(|version| &version.parts);
                total.bytes = parts.fold(total.bytes, |bytes, part| bytes.saturating_add(values.stored_bytes(part)));
            }
        }
    }

    fn add_copy(&mut self, file: &TableFile) {
        let Some(copy) = file.usable_copy() else { return };
        for (total, at) in self.columns.iter_mut().zip(file.columns.iter()) {
            let Some(column) = at.and_then(|at| file.metadata.ipc.schema().column(&[at])) else { continue };
            for place in copy.directory().fields.range(column.ids()).flat_map(|(_, places)| places).flatten() {
                total.packed_bytes += u64::from(place.bytes);
                total.packed_arrow_bytes += u64::from(place.plain_bytes);
                *total.encodings.entry(place.encoding.name()).or_default() += 1;
            }
        }
    }

    fn add_batch(&mut self, file: &TableFile, header: &BatchHeader) {
        (self.batches, self.rows) = (self.batches + 1, self.rows.saturating_add(header.rows()));
        self.compression.insert(header.compression());
        for (total, at) in self.columns.iter_mut().zip(file.columns.iter()) {
            let column = at.and_then(|at| file.metadata.ipc.schema().column(&[at]));
            total.bytes = total.bytes.saturating_add(column.map_or(0, |column| column.stored_bytes(header)));
        }
    }
}
