//! Stdin and other pipes as tables. The engine reads files at any offset, so what a pipe gives is saved first, to a file
//! that has no name and goes with the process.

use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, ensure};
use twox_hash::XxHash3_64;

const STDIN: &str = "/dev/stdin";

struct Saved {
    pipe: PathBuf,
    file: File,
    hash: u64,
}

static SAVED: Mutex<Vec<Saved>> = Mutex::new(Vec::new());
static STDIN_HAS_STATEMENTS: AtomicBool = AtomicBool::new(false);

impl Saved {
    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }
}

pub(crate) fn keep_stdin_for_statements() {
    STDIN_HAS_STATEMENTS.store(true, Relaxed);
}

/// A path that the engine can read. Anything but a pipe or `-` stays as it is.
pub(crate) fn readable(path: &Path) -> Result<PathBuf> {
    let is_stdin = path == Path::new(STDIN) || (path == Path::new("-") && !path.exists());
    let path = if is_stdin { Path::new(STDIN) } else { path };
    ensure!(
        !is_stdin || !STDIN_HAS_STATEMENTS.load(Relaxed),
        "stdin cannot have both the statements and a table; give the statements as an argument or with -f"
    );
    ensure!(!is_stdin || !io::stdin().is_terminal(), "stdin is a terminal, and a table has to be piped in");
    let is_pipe = |metadata: fs::Metadata| metadata.file_type().is_fifo() || (is_stdin && !metadata.is_file());
    if !fs::metadata(path).is_ok_and(is_pipe) {
        return Ok(path.into());
    }
    let mut saved = SAVED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = saved.iter().find(|known| known.pipe == path) {
        return Ok(known.path());
    }
    let pipe = if is_stdin { io::stdin().as_fd().try_clone_to_owned().map(File::from) } else { File::open(path) };
    let pipe = pipe.with_context(|| format!("cannot read {}", path.display()))?;
    let (file, hash) =
        save(pipe).with_context(|| format!("cannot save {} in {}", path.display(), std::env::temp_dir().display()))?;
    let new = Saved { pipe: path.into(), file, hash };
    let readable = new.path();
    saved.push(new);
    Ok(readable)
}

fn save(mut pipe: File) -> io::Result<(File, u64)> {
    let (mut file, mut hasher, mut buffer) = (tempfile::tempfile()?, XxHash3_64::new(), vec![0; 1 << 20]);
    loop {
        match pipe.read(&mut buffer) {
            Ok(0) => return Ok((file, hasher.finish())),
            Ok(len) => {
                hasher.write(&buffer[..len]);
                file.write_all(&buffer[..len])?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// The hash of what a pipe gave, if this is the path of the file that it was saved to.
pub(crate) fn hash_of(path: &Path) -> Option<u64> {
    SAVED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .iter()
        .find(|saved| saved.path() == path)
        .map(|saved| saved.hash)
}

/// A message, with each saved file called by the name of its pipe.
pub(crate) fn named_in(message: String) -> String {
    let saved = SAVED.lock().unwrap_or_else(PoisonError::into_inner);
    let rename = |message: String, saved: &Saved| {
        message.replace(&format!("{}:", saved.path().display()), &format!("{}:", saved.pipe.display()))
    };
    saved.iter().fold(message, rename)
}
