//! Holds memory, so that the page cache and the trials have only so much. No limit of the machine is changed.

use std::process::Command;
use std::sync::mpsc;
use std::{fmt, io};

use anyhow::{Context, Result, bail, ensure};
use memmap2::{Advice, MmapMut};
use ringscan::internal::limits;

use crate::child::Child;
use crate::input::Input;
use crate::{page_cache, process};

const STEP_BYTES: u64 = 8 << 20;
const CORRECTIONS_MAX: usize = 6;
/// How far the memory that is left may be from what was asked for, as a share of that.
const ERROR_MAX: f64 = 0.05;
const ATTEMPTS_MAX: usize = 2;

/// A process that holds the machine's other memory until this is dropped.
pub(crate) struct Balloon {
    process: Child,
    left_bytes: u64,
    /// What the page cache could hold at each check.
    readings_bytes: Vec<u64>,
}

impl Balloon {
    /// Leaves the machine `left_bytes`. The files of `input` serve to measure that.
    pub(crate) fn inflate(left_bytes: u64, input: &Input) -> Result<Self> {
        eprintln!("taking away all memory but {} MB", left_bytes / 1_000_000);
        let arguments = ["balloon".into(), left_bytes.to_string(), serde_json::to_string(input)?];
        let process = Child::spawn(Command::new(std::env::current_exe()?).args(arguments))?;
        Ok(Self { process, left_bytes, readings_bytes: Vec::new() })
    }

    /// Has the balloon correct its size, and fails unless the page cache then holds what it should.
    pub(crate) fn check(&mut self) -> Result<()> {
        let mut reading_bytes: u64 = 0;
        for _ in 0..ATTEMPTS_MAX {
            let line = self.process.say("correct").and_then(|()| self.process.hear());
            reading_bytes = line.context("the balloon failed, so no figure under it holds")?.trim().parse()?;
            if reading_bytes.abs_diff(self.left_bytes) as f64 <= self.left_bytes as f64 * ERROR_MAX {
                self.readings_bytes.push(reading_bytes);
                return Ok(());
            }
        }
        bail!(
            "the balloon leaves {} MB and not {} MB, so no figure under it holds; stop what else is using memory",
            reading_bytes / 1_000_000,
            self.left_bytes / 1_000_000
        )
    }
}

impl fmt::Display for Balloon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let megabytes = |bytes: Option<&u64>| bytes.map_or(0, |bytes| bytes / 1_000_000);
        let (least, most) = (megabytes(self.readings_bytes.iter().min()), megabytes(self.readings_bytes.iter().max()));
        write!(f, "{least} to {most} MB, where {} MB was asked for", self.left_bytes / 1_000_000)
    }
}

/// The balloon's own process. For each line of its input, it corrects its size and prints what the page cache can
/// still hold of `input`, which has to be larger than `left_bytes`.
pub(crate) fn hold(left_bytes: u64, input: &Input) -> Result<()> {
    // If memory does run out, the kernel should pick this process.
    std::fs::write("/proc/self/oom_score_adj", "1000")?;
    // The parent's end of the pipe closes when it dies, however it dies.
    let (ask, asked) = mpsc::channel();
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            let _ = ask.send(line);
        }
        std::process::exit(0)
    });
    let mut held = Vec::new();
    let under_limit = |held: usize| (limits::memory_bytes() as u64).saturating_sub(held as u64 * STEP_BYTES);
    while memory_bytes("MemAvailable")?.min(under_limit(held.len())) > left_bytes {
        held.push(step()?);
    }
    // That figure can be off by hundreds of megabytes, and the room grows as other files' hot pages go stale.
    for _ in asked {
        let mut room = page_cache::room_bytes(input, 2 * left_bytes)?;
        for _ in 0..CORRECTIONS_MAX {
            match (room.abs_diff(left_bytes) / STEP_BYTES, room > left_bytes) {
                (0..2, _) => break,
                (steps, true) => held.extend((0..steps).map(|_| step()).collect::<Result<Vec<_>>>()?),
                (steps, false) => held.truncate(held.len().saturating_sub(steps as usize)),
            }
            room = page_cache::room_bytes(input, 2 * left_bytes)?;
        }
        println!("{room}");
    }
    Ok(())
}

fn memory_bytes(name: &str) -> Result<u64> {
    process::figure("/proc/meminfo", name).map(|kib| kib as u64 * 1024)
}

fn step() -> Result<MmapMut> {
    let mut memory = MmapMut::map_anon(STEP_BYTES as usize)?;
    let _ = memory.advise(Advice::HugePage);
    memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
    let is_pinned = memory_bytes("SwapTotal")? == 0 || memory.lock().is_ok();
    ensure!(is_pinned, "the balloon would be swapped out; turn swap off, or raise `ulimit -l`");
    Ok(memory)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks a balloon that is to leave 800 MB, and whose process gives these readings.
    fn check(readings_mb: &str) -> Result<String> {
        let script = format!("for mb in {readings_mb}; do read line; echo ${{mb}}000000; done");
        let process = Child::spawn(Command::new("sh").args(["-c", &script]))?;
        let mut balloon = Balloon { process, left_bytes: 800_000_000, readings_bytes: Vec::new() };
        balloon.check().map(|()| balloon.to_string())
    }

    #[test]
    fn a_reading_that_stays_off_is_an_error() {
        assert!(check("790").unwrap().starts_with("790 to 790 MB"));
        assert!(check("1200 810").unwrap().starts_with("810 to 810 MB"));
        assert!(check("1200 900").unwrap_err().to_string().contains("leaves 900 MB and not 800 MB"));
        assert!(check("500 700").unwrap_err().to_string().contains("leaves 700 MB"));
        assert!(check("").unwrap_err().to_string().contains("the balloon failed"));
    }
}
