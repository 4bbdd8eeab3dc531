//! Reads index files. This blocks.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::format::{Holds, Index, Stored, VERSION};
use super::maps::{ZoneBudget, ZoneMaps};
use crate::chunk::Identity;
use crate::io::{Derived, OpenFile, drop_from_page_cache};

pub(crate) const INDEX_BYTES_MAX: u64 = 256 << 20;

/// Adds the stored zones, or Bloom filters, of some fields to a file's maps. Each version of an index is read once for each.
pub(crate) fn load_index(
    file: &OpenFile,
    maps: &ZoneMaps,
    (fields, holds): (&[u32], Holds),
    index_dir: Option<&Path>,
    budget: &Arc<ZoneBudget>,
) {
    let derived = Derived::of(file, index_dir);
    let path = derived.index();
    let Ok(version) = fs::metadata(path).map(|metadata| Identity::of(&metadata)) else { return };
    let unseen: Vec<_> = fields.iter().copied().filter(|&field| !maps.has_seen(field, holds, version)).collect();
    if unseen.is_empty() {
        return;
    }
    if !budget.has_room_for(holds) {
        return budget.warn_full();
    }
    match read(path, &file.identity, |field, its| its == holds && unseen.contains(&field)) {
        Ok((_, index)) => {
            let all_fit = index.zones.into_iter().all(|(field, zones)| maps.add(field, zones, budget))
                && index.blooms.into_iter().all(|(field, blooms)| maps.add_blooms(field, blooms, budget));
            if !all_fit {
                // The index stays unseen, so that the rest is loaded once there is room.
                return budget.warn_full();
            }
        }
        Err(_) if !maps.note_warned(version) => {}
        Err(cause) => tracing::warn!(
            target: "ringscan::index",
            "the index {} is ignored: {cause}; run `ringscan index` again",
            path.display()
        ),
    }
    for field in unseen {
        maps.note_seen(field, holds, version);
    }
}

/// Whether this is a whole index of the file, of any version.
pub(crate) fn is_sound(path: &Path, file: &Identity) -> bool {
    read(path, file, |_, _| true).is_ok()
}

/// Whether it is also of the version that is written now.
pub(crate) fn is_current(path: &Path, file: &Identity) -> bool {
    read(path, file, |_, _| true).is_ok_and(|(version, _)| version == VERSION)
}

fn read(path: &Path, file: &Identity, wanted: impl Fn(u32, Holds) -> bool) -> io::Result<(u32, Index)> {
    // Opening a pipe would never return.
    if fs::metadata(path).map(|metadata| !metadata.is_file() || metadata.len() > INDEX_BYTES_MAX)? {
        return Err(io::Error::other("it is not a Ringscan index"));
    }
    let index = File::open(path)?;
    // This is only advice. Without it the kernel would also read the sections after those that are wanted.
    let _ = posix_fadvise(&index, 0, 0, PosixFadviseAdvice::POSIX_FADV_RANDOM);
    let read = |range: Range<u64>| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        index.read_exact_at(&mut bytes, range.start).map(|()| bytes)
    };
    let decoded = Stored { len: index.metadata()?.len().min(INDEX_BYTES_MAX), read: &read }.decode(file, wanted);
    drop_from_page_cache(&index);
    decoded
}
