//! Tells formats apart by their first bytes, and says how to convert those that are not Arrow IPC.

use crate::message::CONTINUATION;
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = b"ARROW1";

pub(super) enum Format {
    File,
    Stream,
}

pub(super) fn format(head: &[u8]) -> Result<Format> {
    let with_pyarrow = |name: &str, reader: &str| {
        format!(
            "this is {name}, not Arrow IPC; to convert it, run \
             pyarrow.feather.write_feather(pyarrow.{reader}(old), new, compression=\"uncompressed\")"
        )
    };
    let importable = |name: &str, format: &str| {
        format!(
            "this is {name}, not Arrow IPC; `ringscan import` and SQL read it from a local file, if its name ends in \
             .{format} or --input-format {format} is given"
        )
    };
    let archive = |name: &str| format!("this is a {name} archive, not Arrow IPC; unpack it first");
    let text = head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(head);
    let is_text = text.iter().take(512).all(|&byte| byte >= b' ' || byte.is_ascii_whitespace());
    Err(Error::Unsupported(match head {
        _ if head.starts_with(MAGIC) || MAGIC.starts_with(head) => return Ok(Format::File),
        _ if head.starts_with(&CONTINUATION) || CONTINUATION.starts_with(head) => return Ok(Format::Stream),
        [b'F', b'E', b'A', b'1', ..] => with_pyarrow("Feather v1", "feather.read_table"),
        [b'P', b'A', b'R', b'1' | b'E', ..] if !is_text || head.len() == 4 => importable("Parquet", "parquet"),
        [b'O', b'R', b'C', ..] if !is_text => with_pyarrow("ORC", "orc.read_table"),
        [0x1f, 0x8b, 0x08, ..] => archive("gzip"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => archive("zstd"),
        [b'P', b'K', 3, 4, ..] => archive("zip"),
        _ if text.starts_with(b"version https://git-lfs") => {
            "this is a Git LFS pointer, not Arrow IPC; run `git lfs pull`".into()
        }
        _ if is_text && matches!(text.trim_ascii_start(), [b'{' | b'[', ..]) => importable("JSON", "json"),
        _ if is_text => importable("CSV or other text", "csv"),
        [0xff, 0xfe, _, 0, ..] | [0xfe, 0xff, 0, ..] => importable("CSV or other text in UTF-16", "csv"),
        // Before Arrow 0.15 a stream began with the length of its schema, which leaves the body aligned.
        [low, _, _, 0..16, ..] if low % 4 == 0 && head[..4] != [0; 4] => return Ok(Format::Stream),
        _ => "this is not Arrow IPC: it starts with neither ARROW1 nor a stream's first message".into(),
    }))
}
