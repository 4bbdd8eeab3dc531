//! How much memory and how many cores this process may use.
//!
//! Reserved huge pages are part of the host's memory, but a cgroup's memory limit usually leaves them out: they
//! have a limit of their own. A pool on reserved pages can therefore be larger than [`memory_bytes`].

mod huge_pages;

use std::fs;
use std::num::NonZero;
use std::path::Path;

pub(crate) use self::huge_pages::{are_transparent_pages_allowed, free_reserved_bytes};
pub use self::huge_pages::{huge_page_advice, transparent_page_bytes};
use crate::region;

/// The host's memory, or the tightest cgroup limit above this process if that is less.
pub fn memory_bytes() -> usize {
    System::real().pool_bytes_max(0)
}

/// The largest pool that can be faulted in. If it may use huge pages, the reserved ones add to the cgroup's limit.
pub fn pool_bytes_max(huge_pages: bool) -> usize {
    System::real().pool_bytes_max(reserved_bytes_if(huge_pages))
}

/// The memory that a full pool of `pool_bytes` leaves for the rest of the process.
pub fn spare_bytes(pool_bytes: usize, is_on_reserved_pages: bool) -> usize {
    System::real().spare_bytes(pool_bytes, reserved_bytes_if(is_on_reserved_pages))
}

fn reserved_bytes_if(is_wanted: bool) -> usize {
    if is_wanted { System::real().uncounted_reserved_bytes(region::mapped_reserved_bytes()) } else { 0 }
}

/// The memory that this process has touched and not given back, without files and reserved huge pages.
pub fn anonymous_bytes() -> usize {
    let status = System::real().text("proc/self/status");
    let kib = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.split_whitespace().next()?.parse().ok());
    kib.unwrap_or(0_usize) * 1024
}

/// The cores that this process can keep busy, given its affinity and its cgroup's quota.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// The kernel's files in `/proc` and `/sys`, under a root that tests replace.
struct System<'a> {
    root: &'a Path,
}

impl System<'_> {
    fn real() -> Self {
        Self { root: Path::new("/") }
    }

    /// `reserved_bytes` is what the process can have in reserved pages, outside its memory limit.
    fn pool_bytes_max(&self, reserved_bytes: usize) -> usize {
        let cgroup_bytes = self.cgroup_limit("memory", &["memory.max", "memory.high"], "memory.limit_in_bytes");
        let limits = [self.host_bytes(), cgroup_bytes.map(|bytes| bytes.saturating_add(reserved_bytes))];
        limits.into_iter().flatten().min().unwrap_or(1 << 30)
    }

    fn spare_bytes(&self, pool_bytes: usize, reserved_bytes: usize) -> usize {
        // Reserved pages that the pool does not need are of no use to the heap.
        self.pool_bytes_max(reserved_bytes.min(pool_bytes)).saturating_sub(pool_bytes)
    }

    fn host_bytes(&self) -> Option<usize> {
        self.text("proc/meminfo").lines().find_map(|line| {
            let kib = line.strip_prefix("MemTotal:")?.split_whitespace().next()?;
            Some(kib.parse::<usize>().ok()? * 1024)
        })
    }

    /// The tightest limit that `controller` sets on this process's cgroup or on one above it.
    fn cgroup_limit(&self, controller: &str, v2_files: &[&str], v1_file: &str) -> Option<usize> {
        let (mut limits, cgroups) = (Vec::new(), Path::new("sys/fs/cgroup"));
        for line in self.text("proc/self/cgroup").lines() {
            let mut parts = line.splitn(3, ':').skip(1);
            let (Some(controllers), Some(group)) = (parts.next(), parts.next()) else { continue };
            let (mount, files) = match controllers {
                "" => (cgroups.to_owned(), v2_files),
                _ if controllers.split(',').any(|name| name == controller) => {
                    (cgroups.join(controller), &[v1_file][..])
                }
                _ => continue,
            };
            // A container may see only the lower part of this path, mounted as the root.
            for group in Path::new(group.trim_start_matches('/')).ancestors() {
                limits.extend(files.iter().filter_map(|file| self.number(mount.join(group).join(file))));
            }
        }
        limits.into_iter().min()
    }

    /// A file that cannot be read counts as empty.
    fn text(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_default()
    }

    fn number(&self, path: impl AsRef<Path>) -> Option<usize> {
        self.text(path).trim().parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks `question` of a host that has 1000 KiB of memory, and these files.
    pub(super) fn ask<T>(files: &[(&str, &str)], question: impl FnOnce(&System<'_>) -> T) -> T {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal:  1000 kB\n")].iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        question(&System { root: root.path() })
    }

    #[track_caller]
    fn check(files: &[(&str, &str)], expected: usize) {
        assert_eq!(ask(files, |system| system.pool_bytes_max(0)), expected);
    }

    #[test]
    fn the_tightest_limit_wins() {
        let v2 = ("proc/self/cgroup", "0::/pod/app\n");
        let v1 = ("proc/self/cgroup", "5:cpu:/\n4:memory:/docker/abc\n");
        check(&[], 1_024_000);
        check(&[v2, ("sys/fs/cgroup/pod/app/memory.max", "max\n")], 1_024_000);
        check(&[v2, ("sys/fs/cgroup/pod/app/memory.max", "900\n"), ("sys/fs/cgroup/pod/memory.max", "500\n")], 500);
        check(&[v2, ("sys/fs/cgroup/pod/app/memory.high", "400\n")], 400);
        check(&[v1, ("sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n")], 700);
        check(&[v1, ("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n")], 1_024_000);
    }

    #[test]
    fn reserved_pages_add_to_a_cgroups_limit_and_not_to_the_hosts_memory() {
        ask(&[("proc/self/cgroup", "0::/\n"), ("sys/fs/cgroup/memory.max", "16\n")], |system| {
            assert_eq!(system.pool_bytes_max(48), 64);
            assert_eq!(system.pool_bytes_max(usize::MAX), 1_024_000);
            assert_eq!([0, 40, 48, 100].map(|reserved| system.spare_bytes(48, reserved)), [0, 8, 16, 16]);
        });
        ask(&[], |system| assert_eq!(system.spare_bytes(24_000, 24_000), 1_000_000));
    }
}
