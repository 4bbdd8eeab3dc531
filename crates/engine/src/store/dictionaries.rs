//! Gets the dictionaries that a batch needs, from the cache or from the file.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};
use ringscan_ipc_reader::{Column, DictionaryVersion};

use super::fetch::Fetch;
use crate::cache::{Cache, CacheHint};
use crate::chunk::{Block, Dictionary, Key, Part};
use crate::format::ipc::{DictionarySet, FileMetadata, read_dictionary_part};
use crate::io::{OpenFile, RangeReader};
use crate::memory::Stop;
use crate::runtime::Counter;
use crate::{Error, Result};

pub(super) fn dictionary_key(file: &OpenFile, id: i64, version: &DictionaryVersion) -> Key {
    Key::plain(file.identity, Part::Dictionary { id, position: version.position })
}

/// The dictionaries of one file, as one load sees them.
pub(super) struct Dictionaries<'a> {
    pub(super) cache: &'a Cache,
    pub(super) reader: &'a RangeReader,
    pub(super) metadata: &'a FileMetadata,
    pub(super) hint: CacheHint,
}

impl Dictionaries<'_> {
    /// The versions of these dictionaries that are in force for the batch at `file_position`. They are read side by
    /// side. This waits for admission and for other loads, so call it without a permit.
    ///
    /// The future is boxed because a dictionary's values may use dictionaries. Their types nest, so that always ends.
    pub(super) fn in_force(&self, mut ids: Vec<i64>, file_position: u64) -> BoxFuture<'_, Result<DictionarySet>> {
        ids.sort_unstable();
        ids.dedup();
        let mut fetches = Vec::new();
        for id in ids {
            if let Some(version) = self.metadata.ipc.dictionary(id, file_position) {
                fetches.push(async move { Ok::<_, Error>((id, self.get(id, version).await?)) });
            }
        }
        async move { Ok(DictionarySet::new(try_join_all(fetches).await?)) }.boxed()
    }

    async fn get(&self, id: i64, version: &DictionaryVersion) -> Result<Arc<Dictionary>> {
        let key = dictionary_key(&self.reader.file, id, version);
        let mut fetch = Fetch::new(self.cache, self.reader, vec![key]);
        while fetch.next_claimed().await.is_some() {
            let values = self.metadata.ipc.schema().dictionary(id);
            let values = values.ok_or_else(|| Error::broken("a file has a dictionary that its schema lacks"))?;
            let dictionary = Arc::new(self.read(&values, version).await?);
            fetch.publish(vec![dictionary], |dictionary| dictionary.block.bytes, self.hint);
        }
        fetch.into_value()
    }

    /// Reads a dictionary and its deltas, and joins them.
    async fn read(&self, values: &Column<'_>, version: &DictionaryVersion) -> Result<Dictionary> {
        let (reader, memory) = (self.reader, self.reader.memory());
        let what = format!("the dictionary of column {:?}", values.name());
        let (mut parts, mut total_bytes) = (Vec::new(), 0);
        for header in &version.parts {
            let inner = self.in_force(values.dictionary_ids(), header.position()).await?;
            let (part, bytes) = read_dictionary_part(reader, &what, values, header, &inner).await?;
            total_bytes += bytes as u64;
            if total_bytes > memory.budget_bytes() {
                return Err(memory.too_large(&what, total_bytes).in_file(&reader.file.path));
            }
            parts.push(part);
        }
        // Each part has been copied to the heap, and joining several copies them again.
        reader.account.add(Counter::CopiedBytes, if parts.len() > 1 { 2 * total_bytes } else { total_bytes });
        let joined = ringscan_ipc_reader::join(&parts)
            .map_err(|error| reader.failure(Stop::from(error).in_column(|| values.name())))?;
        Ok(Dictionary { block: Block::on_heap(memory.pool.charge(joined.get_array_memory_size())), values: joined })
    }
}
