//! `ringscan doctor`: tries each thing that the fast path needs, and says how to get what is missing.

mod disk;

use std::io::{self, Write};
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result};
use memmap2::MmapMut;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use ringscan::internal::{Size, limits};
use ringscan::{Engine, IoBackend, MemoryGrowth, PageSize};

use ringscan_writer::text::printable;

const POOL_BYTES: usize = 64 << 20;
const LOCKED_BYTES: u64 = 1 << 20;
const RAISE_LOCKED_MEMORY: &str =
    "raise the limit on locked memory: ulimit -l 65536; Docker: --ulimit memlock=67108864; systemd: LimitMEMLOCK=64M";

struct Finding {
    what: &'static str,
    found: String,
    /// Set for a shortfall.
    fix: Option<String>,
}

impl Finding {
    fn fine(what: &'static str, found: impl fmt::Display) -> Self {
        Self { what, found: found.to_string(), fix: None }
    }

    fn short(what: &'static str, found: impl fmt::Display, fix: &str) -> Self {
        Self { what, found: found.to_string(), fix: Some(fix.to_owned()) }
    }
}

pub(crate) fn run(path: &Path) -> Result<()> {
    // A pool that is smaller than one transparent huge page cannot show whether the kernel gives them.
    let pool_bytes = POOL_BYTES.max(limits::transparent_page_bytes()).min(limits::memory_bytes() / 4);
    let engine = Engine::builder().with_memory_bytes(pool_bytes).with_memory_growth(MemoryGrowth::AtStart).build()?;
    let disk = disk::examine(&engine, path).with_context(|| format!("cannot examine {}", path.display()))?;
    let findings = [io_uring(&engine), huge_pages(&engine), locked_memory()?, memory()].into_iter().chain(disk);
    let mut out = io::stdout().lock();
    for Finding { what, found, fix } in findings {
        writeln!(out, "{} {what:14} {}", if fix.is_some() { "[!!]" } else { "[ok]" }, printable(&found, false))?;
        for (line, lead) in fix.unwrap_or_default().lines().zip(["fix:"].into_iter().chain(std::iter::repeat(""))) {
            writeln!(out, "{lead:>19} {line}")?;
        }
    }
    Ok(())
}

fn setting(path: &str) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

fn io_uring(engine: &Engine) -> Finding {
    let stats = engine.stats();
    if stats.io_backend == IoBackend::Uring {
        return Finding::fine(
            "io_uring",
            format_args!("available, on Linux {}", setting("/proc/sys/kernel/osrelease")),
        );
    }
    let is_filtered =
        setting("/proc/self/status").lines().any(|line| line.starts_with("Seccomp:") && line.ends_with('2'));
    let reason = stats.io_fallback_reason.unwrap_or_default();
    let fix = match &*setting("/proc/sys/kernel/io_uring_disabled") {
        _ if reason.contains("ulimit -l") => RAISE_LOCKED_MEMORY,
        "1" | "2" => "sudo sysctl -w kernel.io_uring_disabled=0",
        _ if is_filtered => {
            "allow io_uring_setup, io_uring_enter and io_uring_register in the seccomp profile\n\
             Docker: --security-opt seccomp=PROFILE.json, a copy of the default profile with those three added\n\
             Kubernetes: securityContext.seccompProfile: {type: Localhost, localhostProfile: PROFILE.json}"
        }
        _ => "use Linux 5.15 or later, built with CONFIG_IO_URING=y",
    };
    Finding::short("io_uring", format_args!("not available, so reads go through pread threads ({reason})"), fix)
}

fn huge_pages(engine: &Engine) -> Finding {
    let stats = engine.stats();
    match stats.page_size {
        PageSize::ReservedHuge => Finding::fine("huge pages", "the pool got reserved huge pages"),
        PageSize::TransparentHuge => {
            let page = Size(limits::transparent_page_bytes() as u64);
            Finding::fine("huge pages", format_args!("the pool got transparent huge pages of {page}"))
        }
        _ => Finding::short(
            "huge pages",
            "the pool got small pages, which can make direct reads several times slower",
            &limits::huge_page_advice(stats.budget_bytes),
        ),
    }
}

/// The pool is never locked, so this matters only where a ring's own memory is counted.
fn locked_memory() -> Result<Finding> {
    let limit = match getrlimit(Resource::RLIMIT_MEMLOCK)?.0 {
        RLIM_INFINITY => "no limit".to_owned(),
        bytes => format!("the limit is {}", Size(bytes)),
    };
    Ok(match MmapMut::map_anon(LOCKED_BYTES as usize)?.lock() {
        Ok(()) => Finding::fine("locked memory", format_args!("available; {limit}")),
        Err(_) => Finding::short(
            "locked memory",
            format_args!(
                "{} cannot be locked; {limit}. That matters only if io_uring fails for lack of memory",
                Size(LOCKED_BYTES)
            ),
            RAISE_LOCKED_MEMORY,
        ),
    })
}

fn memory() -> Finding {
    let (limit, cores) = (limits::memory_bytes() as u64, limits::cores());
    let host_kib = setting("/proc/meminfo").split_whitespace().nth(1).and_then(|kib| kib.parse::<u64>().ok());
    let source = if host_kib.is_some_and(|kib| limit < kib * 1024) {
        "the cgroup's limit"
    } else {
        "the host's, with no cgroup limit"
    };
    Finding::fine(
        "memory",
        format_args!("{} ({source}) and {cores} cores; --memory defaults to {}", Size(limit), Size(limit / 4)),
    )
}
