//! Reads the values of a dictionary.

use arrow_array::ArrayRef;
use ringscan_ipc_reader::{BatchHeader, Column, Context};

use super::dictionary_set::DictionarySet;
use super::rounds::decode_in_rounds;
use crate::Result;
use crate::io::RangeReader;
use crate::memory::{self, Stop};

/// One message of a dictionary, copied to the heap, and the bytes copied. `inner` has the dictionaries that its values
/// use in turn, and `what` names it in errors. This waits for admission, so call it without a permit.
pub(crate) async fn read_dictionary_part(
    reader: &RangeReader,
    what: &str,
    values: &Column<'_>,
    header: &BatchHeader,
    inner: &DictionarySet,
) -> Result<(ArrayRef, usize)> {
    let context = Context { header, dictionaries: inner.values(), bookmarks: &[] };
    let all_rows = [(values.clone(), 0..header.rows())];
    let mut bytes = values.bytes(header).min(reader.memory().morsel_bytes_max(1));
    loop {
        let mut allowance = reader.admit_whole(what, bytes).await?;
        match decode_in_rounds(reader, &context, &all_rows, None, &mut allowance).await {
            Ok((drafts, _)) => return Ok(memory::detach(&drafts[0].arrays[0])),
            Err(Stop::NoRoom { needed }) => bytes = needed,
            Err(stop) => return Err(reader.failure(stop)),
        }
    }
}
