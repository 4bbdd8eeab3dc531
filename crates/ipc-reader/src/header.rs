//! A batch's header: how long each array is, and where in the file its buffers are.

use std::ops::Range;

use arrow_ipc as fb;
use arrow_schema::{DataType, UnionMode};

use crate::compression::Codec;
use crate::error::{damaged, ensure};
use crate::limits::ROWS_MAX;
use crate::schema::Node;
use crate::{Error, Result};

/// The checked header of a record batch or a dictionary batch.
///
/// Every buffer lies inside the batch's body, and there are as many nodes and buffers as the schema needs.
#[derive(Debug)]
pub struct BatchHeader {
    rows: u64,
    body_start: u64,
    pub(crate) codec: Option<Codec>,
    nodes: Vec<NodeHeader>,
    buffers: Vec<Range<u64>>,
}

#[derive(Debug)]
pub(crate) struct NodeHeader {
    pub(crate) len: u64,
    /// The length, if the writer did not count them and there is a bitmap.
    pub(crate) null_count: u64,
    pub(crate) nulls_are_counted: bool,
    buffers: Range<u32>,
}

impl BatchHeader {
    /// `body` is the part of the file that follows the message's header.
    pub(crate) fn parse(
        message: fb::Message<'_>,
        batch: fb::RecordBatch<'_>,
        columns: &[Node],
        body: Range<u64>,
    ) -> Result<Self> {
        let listed = batch.buffers().unwrap_or_default();
        let mut buffers = Vec::with_capacity(listed.len());
        for buffer in listed {
            let (offset, len) = (buffer.offset(), buffer.length());
            let inside = offset >= 0 && len >= 0 && offset as u64 + len as u64 <= body.end - body.start;
            ensure!(inside || len == 0, "a buffer of {len} bytes at offset {offset} lies outside its batch");
            let start = if len == 0 { body.start } else { body.start + offset as u64 };
            buffers.push(start..start + len as u64);
        }
        let nodes = batch.nodes().unwrap_or_default();
        let rows = count(batch.length())?;
        let codec = Codec::of(batch, message)?;
        let mut this = Self { rows, body_start: body.start, codec, nodes: Vec::with_capacity(nodes.len()), buffers };

        let mut walk = Walk {
            nodes: nodes.iter(),
            variadic_counts: batch.variadicBufferCounts().unwrap_or_default().iter(),
            next_buffer: 0,
            unions_have_validity: message.version() < fb::MetadataVersion::V5,
        };
        for column in columns {
            this.add(column, &mut walk)?;
            let len = this.node(column).len;
            ensure!(len == rows, "column {:?} has {len} rows in a batch of {rows}", column.field.name());
        }
        let all_used = this.nodes.len() == nodes.len() && walk.next_buffer == this.buffers.len();
        ensure!(all_used, "a batch has more arrays than the schema has fields");
        Ok(this)
    }

    fn add<'a>(
        &mut self,
        node: &Node,
        walk: &mut Walk<impl Iterator<Item = &'a fb::FieldNode>, impl Iterator<Item = i64>>,
    ) -> Result<()> {
        let name = node.field.name();
        let listed = walk.nodes.next().ok_or_else(|| damaged!("a batch has no array for field {name:?}"))?;
        let len = count(listed.length())?;
        let mut buffer_count = fixed_buffer_count(node.stored_type());
        match node.stored_type() {
            DataType::Utf8View | DataType::BinaryView => {
                let data_buffers = walk.variadic_counts.next().and_then(|count| u32::try_from(count).ok());
                buffer_count +=
                    data_buffers.ok_or_else(|| damaged!("field {name:?} has no count of its buffers"))? as usize;
            }
            DataType::Union(..) if walk.unions_have_validity => {
                if listed.null_count() > 0 {
                    return Err(Error::Unsupported(format!(
                        "union {name:?} has nulls of its own, which Arrow 1.0 removed; rewrite the file without them"
                    )));
                }
                walk.next_buffer += 1;
            }
            _ => {}
        }
        let buffers = walk.next_buffer..walk.next_buffer + buffer_count;
        ensure!(buffers.end <= self.buffers.len(), "a batch has too few buffers for field {name:?}");
        walk.next_buffer = buffers.end;

        let stored = &self.buffers[buffers.clone()];
        let null_count = match listed.null_count() {
            _ if !has_validity(node.data_type()) => 0,
            // The count is unknown, so the bitmap decides.
            -1 => {
                if stored[0].is_empty() {
                    0
                } else {
                    len
                }
            }
            nulls => u64::try_from(nulls).map_err(|_| damaged!("field {name:?} has {nulls} nulls"))?,
        };
        ensure!(null_count <= len, "field {name:?} has {null_count} nulls in {len} rows");
        if let Some((buffer, bits)) = bits_per_row(node.data_type()) {
            let stored_bytes = stored[buffer].end - stored[buffer].start;
            let room = self.codec.map_or(stored_bytes, |codec| codec.decompressed_bytes_max(stored_bytes));
            ensure!(
                len.saturating_mul(bits).div_ceil(8) <= room,
                "field {name:?} has {len} rows in {stored_bytes} bytes"
            );
        }
        self.nodes.push(NodeHeader {
            len,
            null_count,
            nulls_are_counted: listed.null_count() >= 0,
            buffers: buffers.start as u32..buffers.end as u32,
        });
        node.children.iter().try_for_each(|child| self.add(child, walk))
    }

    /// The number of rows.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Where the batch is in its file, which decides the version of each dictionary that it uses.
    pub fn position(&self) -> u64 {
        self.body_start
    }

    /// Whether the buffers are compressed.
    pub fn is_compressed(&self) -> bool {
        self.codec.is_some()
    }

    /// The name of the compression, or "none".
    pub fn compression(&self) -> &'static str {
        match self.codec {
            None => "none",
            Some(Codec::Lz4) => "lz4",
            Some(Codec::Zstd) => "zstd",
        }
    }

    pub(crate) fn node(&self, node: &Node) -> &NodeHeader {
        &self.nodes[node.index]
    }

    /// The node's buffers, as ranges of the file.
    pub(crate) fn buffers(&self, node: &Node) -> &[Range<u64>] {
        let buffers = &self.node(node).buffers;
        &self.buffers[buffers.start as usize..buffers.end as usize]
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.nodes) + size_of_val(&*self.buffers)
    }
}

struct Walk<N, V> {
    nodes: N,
    variadic_counts: V,
    next_buffer: usize,
    unions_have_validity: bool,
}

fn count(rows: i64) -> Result<u64> {
    match u64::try_from(rows) {
        Ok(rows) if rows <= ROWS_MAX => Ok(rows),
        Ok(_) => Err(Error::Limit(format!("an array claims {rows} rows, and the limit for one batch is {ROWS_MAX}"))),
        Err(_) => Err(damaged!("an array has {rows} rows")),
    }
}

pub(crate) fn has_validity(data_type: &DataType) -> bool {
    !matches!(data_type, DataType::Null | DataType::Union(..) | DataType::RunEndEncoded(..))
}

fn fixed_buffer_count(data_type: &DataType) -> usize {
    use DataType::*;
    match data_type {
        Null | RunEndEncoded(..) => 0,
        Struct(_) | FixedSizeList(..) | Union(_, UnionMode::Sparse) => 1,
        Utf8 | LargeUtf8 | Binary | LargeBinary | ListView(_) | LargeListView(_) => 3,
        _ => 2,
    }
}

/// The buffer that has an entry for every row, if there is one, and the size of that entry.
pub(crate) fn bits_per_row(data_type: &DataType) -> Option<(usize, u64)> {
    use DataType::*;
    Some(match data_type {
        Boolean => (1, 1),
        Union(..) => (0, 8),
        Utf8 | Binary | List(_) | ListView(_) | Map(..) => (1, 32),
        LargeUtf8 | LargeBinary | LargeList(_) | LargeListView(_) => (1, 64),
        Utf8View | BinaryView => (1, 128),
        FixedSizeBinary(width) => (1, *width as u64 * 8),
        Dictionary(keys, _) => return bits_per_row(keys),
        other => (1, other.primitive_width()? as u64 * 8),
    })
}
