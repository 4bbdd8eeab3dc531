//! What the kernel offers in huge pages, and what to change when a pool gets none.
//!
//! The pool's reserved pages are always 2 MiB. Transparent ones are 2 MiB only where the base page is 4 KiB: an
//! aarch64 kernel with 16 KiB pages has 32 MiB ones, and one with 64 KiB pages has 512 MiB ones.

use super::System;
use crate::HUGE_PAGE_BYTES;

const RESERVED: &str = "sys/kernel/mm/hugepages/hugepages-2048kB";
const TRANSPARENT: &str = "sys/kernel/mm/transparent_hugepage";

/// The size of a transparent huge page. A smaller pool cannot get one.
pub fn transparent_page_bytes() -> usize {
    System::real().transparent_page_bytes()
}

/// How to get huge pages for a pool of `pool_bytes` that was given small ones. Each line is one way.
pub fn huge_page_advice(pool_bytes: usize) -> String {
    System::real().huge_page_advice(pool_bytes)
}

/// The reserved 2 MiB pages that nobody has mapped yet.
pub(crate) fn free_reserved_bytes() -> usize {
    System::real().free_reserved_bytes()
}

/// Whether the host gives transparent huge pages to memory that asks for them.
pub(crate) fn are_transparent_pages_allowed() -> bool {
    System::real().are_transparent_pages_allowed()
}

impl System<'_> {
    /// The reserved pages that this process has mapped or could map, if its memory limit does not count them.
    pub(super) fn uncounted_reserved_bytes(&self, mapped_bytes: usize) -> usize {
        if self.text("proc/self/mounts").contains("memory_hugetlb_accounting") {
            return 0;
        }
        // Kubernetes sets this limit to zero for a pod that requests no huge pages.
        let limit = self.cgroup_limit("hugetlb", &["hugetlb.2MB.max"], "hugetlb.2MB.limit_in_bytes");
        self.free_reserved_bytes().saturating_add(mapped_bytes).min(limit.unwrap_or(usize::MAX))
    }

    fn free_reserved_bytes(&self) -> usize {
        let pages = |name| self.number(format!("{RESERVED}/{name}")).unwrap_or(0);
        pages("free_hugepages").saturating_sub(pages("resv_hugepages")).saturating_mul(HUGE_PAGE_BYTES)
    }

    fn transparent_page_bytes(&self) -> usize {
        let bytes = self.number(format!("{TRANSPARENT}/hpage_pmd_size")).filter(|bytes| bytes.is_power_of_two());
        bytes.unwrap_or(0).max(HUGE_PAGE_BYTES)
    }

    fn are_transparent_pages_allowed(&self) -> bool {
        let setting = self.text(format!("{TRANSPARENT}/enabled"));
        setting.contains("[madvise]") || setting.contains("[always]")
    }

    fn huge_page_advice(&self, pool_bytes: usize) -> String {
        let page_bytes = self.transparent_page_bytes();
        let transparent = if pool_bytes < page_bytes {
            format!("this kernel's transparent huge pages are {} MiB; give the pool at least that", page_bytes >> 20)
        } else if !self.are_transparent_pages_allowed() {
            format!("turn transparent huge pages on: echo madvise | sudo tee /{TRANSPARENT}/enabled")
        } else if self.text("proc/self/status").contains("THP_enabled:\t0") {
            "a parent process has turned them off with PR_SET_THP_DISABLE; start Ringscan from one that has not".into()
        } else {
            format!("the kernel had none to give: echo madvise | sudo tee /{TRANSPARENT}/defrag")
        };
        // The sysctl `vm.nr_hugepages` reserves pages of the default size, which need not be 2 MiB.
        format!(
            "{transparent}\nor reserve pages: echo N | sudo tee /{RESERVED}/nr_hugepages, where N is the budget over 2 MiB"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::ask;

    const MIB: usize = 1 << 20;

    #[test]
    fn reserved_pages_count_only_as_far_as_the_process_can_have_them() {
        let host = [
            ("sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages", "10\n"),
            ("sys/kernel/mm/hugepages/hugepages-2048kB/resv_hugepages", "3\n"),
            ("proc/self/cgroup", "3:hugetlb:/pod\n0::/pod\n"),
        ];
        let check = |file: (&str, &str), expected_mib: usize| {
            let found = ask(&[&host[..], &[file]].concat(), |system| system.uncounted_reserved_bytes(4 * MIB));
            assert_eq!(found, expected_mib * MIB, "{file:?}");
        };
        check(("sys/fs/cgroup/pod/hugetlb.2MB.max", "max\n"), 18);
        check(("sys/fs/cgroup/pod/hugetlb.2MB.max", "0\n"), 0);
        check(("sys/fs/cgroup/hugetlb/pod/hugetlb.2MB.limit_in_bytes", "8388608\n"), 8);
        check(("proc/self/mounts", "cgroup2 /sys/fs/cgroup cgroup2 rw,memory_hugetlb_accounting 0 0\n"), 0);
    }

    #[test]
    fn the_advice_names_what_is_in_the_way() {
        let on = ("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never\n");
        let large = ("sys/kernel/mm/transparent_hugepage/hpage_pmd_size", "536870912\n");
        let check = |files: &[(&str, &str)], pool_mib: usize, expected: &str| {
            let advice = ask(files, |system| system.huge_page_advice(pool_mib * MIB));
            assert!(advice.contains(expected) && advice.contains("hugepages-2048kB/nr_hugepages"), "{advice}");
        };
        check(&[(on.0, "always madvise [never]\n")], 64, "transparent_hugepage/enabled");
        check(&[on], 64, "transparent_hugepage/defrag");
        check(&[on, ("proc/self/status", "THP_enabled:\t0\n")], 64, "PR_SET_THP_DISABLE");
        check(&[on, large], 256, "are 512 MiB");
        check(&[on, large], 512, "transparent_hugepage/defrag");
    }
}
