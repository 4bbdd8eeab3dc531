//! Ringscan's packed copies of a dataset. They have a folder of their own, so that other contenders do not find them.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use ringscan::{Engine, PackOptions, Source};

use crate::bench::Bench;
use crate::input::Input;
use crate::reader::{Ours, Reader};

#[derive(Clone)]
pub(crate) struct Packed {
    pub(crate) folder: PathBuf,
    /// The size of the copies and their indexes.
    pub(crate) disk_bytes: u64,
}

impl Packed {
    /// The copies are written unless they are up to date.
    pub(crate) fn prepare(bench: &Bench<'_>, input: &Input) -> Result<Self> {
        let folder = bench.dir.join(format!("{}.packed", input.dataset));
        let table = Engine::builder().build()?.table(Source::files(input.files()));
        table.with_index_dir(&folder).pack(&PackOptions::new()).wait()?;
        let mut disk_bytes = 0;
        for entry in fs::read_dir(&folder)? {
            disk_bytes += entry?.metadata()?.len();
        }
        Ok(Self { folder, disk_bytes })
    }

    pub(crate) fn reader(&self, ours: Ours) -> Reader {
        Reader::Ringscan(Ours { index_dir: Some(self.folder.clone()), ..ours })
    }
}
