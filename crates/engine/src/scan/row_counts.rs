//! Finds how many rows runs of small batches have, which takes reading them.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use ringscan_ipc_reader::Segment;

use super::file_set::TableFile;
use crate::Result;
use crate::runtime::Account;
use crate::store::ChunkStore;

/// How many segments are counted at once. The count starts at one and doubles, so that a short range reads few.
const AT_ONCE_MAX: usize = 16;

/// Makes sure that every run before row `end` knows its rows.
pub(crate) async fn count_rows(
    store: &Arc<ChunkStore>,
    files: &[TableFile],
    end: u64,
    account: &Arc<Account>,
) -> Result<()> {
    let (mut counting, mut counted_rows, mut at_once) = (FuturesOrdered::new(), 0_u64, 1);
    let (mut file, mut segment) = (0, 0);
    while counted_rows < end {
        while counting.len() < at_once && file < files.len() {
            if segment < files[file].metadata.ipc.segments().len() {
                counting.push_back(rows_of(store, &files[file], segment, account));
                segment += 1;
            } else {
                (file, segment) = (file + 1, 0);
            }
        }
        let Some(rows) = counting.next().await else { break };
        counted_rows = counted_rows.saturating_add(rows?);
        at_once = AT_ONCE_MAX.min(at_once * 2);
    }
    Ok(())
}

/// The rows of one segment. A run's headers are parsed in a task of their own, so that all workers take part.
pub(super) async fn rows_of(
    store: &Arc<ChunkStore>,
    file: &TableFile,
    segment: usize,
    account: &Arc<Account>,
) -> Result<u64> {
    if let Some(rows) = file.metadata.ipc.segments()[segment].rows() {
        return Ok(rows);
    }
    let (its_store, account) = (Arc::clone(store), Arc::clone(account));
    let (open, metadata) = (Arc::clone(&file.open), Arc::clone(&file.metadata));
    let count = async move {
        match &metadata.ipc.segments()[segment] {
            Segment::Batch { header, .. } => Ok(header.rows()),
            Segment::Run(run) => {
                let headers = its_store.run_headers(&open, &metadata, run, &account).await?;
                Ok(headers.iter().map(|header| header.rows()).sum())
            }
        }
    };
    store.io.workers.spawn(count).await
}
