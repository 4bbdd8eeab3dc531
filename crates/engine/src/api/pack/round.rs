//! One round of packing: list a table's files, and give each its turn. This blocks.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use foldhash::{HashMap, HashSet};
use pollster::block_on;
use ringscan_buffer_pool::sync::Mutex;
use ringscan_buffer_pool::{limits, lower_thread_priority};

use super::copy_builder::Unfinished;
use super::one_file::pack_file;
use super::options::{PackOptions, PackReport};
use super::space::{Space, Turn};
use super::tidy::Tidying;
use crate::api::stored_fields::stored_fields;
use crate::chunk::Identity;
use crate::io::{Derived, Listed, as_url};
use crate::runtime::Workers;
use crate::table::Table;
use crate::types::unknown;
use crate::{Error, ErrorKind, Result};

/// A file is packed beside others for each so much of the budget.
const BUDGET_BYTES_PER_FILE: u64 = 128 << 20;
const FILES_AT_ONCE_MAX: usize = 16;
/// A file that has failed is tried again after this long, or when it changes.
const RETRY_PERIOD: Duration = Duration::from_secs(600);

/// What the rounds of one packing share.
pub(super) struct Packer {
    pub(super) options: PackOptions,
    pub(super) is_background: bool,
    /// These pack columns and find zones.
    pub(super) tasks: Workers,
    is_stopped: AtomicBool,
}

pub(super) struct StopOnDrop(Arc<Packer>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.is_stopped.store(true, Relaxed);
    }
}

/// A file that has been listed, and not opened.
pub(super) struct Candidate {
    pub(super) table: Arc<Table>,
    pub(super) listed: Listed,
    pub(super) identity: Identity,
    pub(super) derived: Derived,
    /// If not, it is not packed now. A copy that it has still counts towards the limit.
    pub(super) is_ripe: bool,
}

/// What earlier rounds have found, for one version of each file, so that later ones need not open it.
#[derive(Default)]
pub(super) struct Memo(Mutex<HashMap<Derived, (Identity, Finding)>>);

#[derive(Clone, Copy)]
enum Finding {
    /// This version of its copy is up to date.
    Packed(Identity),
    NeedsBytes(u64),
    FailedAt(Instant),
}

enum Outcome {
    Packed {
        copy_bytes: u64,
    },
    Unchanged,
    /// For lack of room. Its copy would take about so many bytes, if that is known.
    LeftOut(Option<u64>),
    /// It has gone, is not ripe, or has failed not long ago.
    PassedOver,
}

/// The files that wait for their turn, and what has become of the others.
struct Turns {
    waiting: std::vec::IntoIter<Candidate>,
    total: usize,
    done: usize,
    report: PackReport,
    first_error: Option<Error>,
}

impl Packer {
    pub(super) fn start(options: PackOptions, is_background: bool) -> Result<Self> {
        let prepare = if is_background { lower_thread_priority } else { || () };
        let tasks = Workers::start_with("ringscan-pack", limits::cores(), prepare).map_err(setup_failed)?;
        Ok(Self { options, is_background, tasks, is_stopped: AtomicBool::new(false) })
    }

    pub(super) fn stop_on_drop(self: &Arc<Self>) -> StopOnDrop {
        StopOnDrop(Arc::clone(self))
    }

    pub(super) fn check_running(&self) -> Result<()> {
        if self.is_stopped.load(Relaxed) {
            Err(Error::new(ErrorKind::Cancelled, "packing was stopped"))
        } else {
            Ok(())
        }
    }

    /// Lists a table's files, and removes what was derived from those that are gone. Also returns how many those were.
    pub(super) fn survey(&self, table: &Table) -> Result<(Vec<Candidate>, usize)> {
        let (table, source) = (Arc::new(table.clone()), table.source());
        let stage_folder = table.scanner.store.io.remote.as_ref().map(|remote| remote.index_dir());
        let shared_folder =
            |is_object: bool| table.index_dir.as_deref().or(stage_folder.as_deref().filter(|_| is_object));
        let mut files = Vec::new();
        for listed in block_on(table.list_unopened(source.clone()))? {
            let identity = match (&listed.object, fs::metadata(&listed.path)) {
                (Some(object), _) => Identity::of_object(&object.url, &object.version, object.bytes),
                (None, Ok(metadata)) => Identity::of(&metadata),
                (None, Err(error)) if listed.discovered && error.kind() == io::ErrorKind::NotFound => continue,
                (None, Err(error)) => return Err(Error::io(&listed.path, error)),
            };
            let derived = Derived::of_path(&listed.path, shared_folder(listed.object.is_some()));
            files.push(Candidate { table: Arc::clone(&table), listed, identity, derived, is_ripe: true });
        }
        let tidying = Tidying {
            source: source.path(),
            files: files.iter().map(|file| (file.listed.path.as_path(), &file.derived)).collect(),
            store: table.scanner.store.io.remote.as_deref(),
            shared_folder: shared_folder(source.path().and_then(as_url).is_some()),
        };
        let removed_files = tidying.run();
        Ok((files, removed_files))
    }

    /// Fails if the options name a column that no file has.
    pub(super) fn check_columns(&self, files: &[Candidate]) -> Result<()> {
        let mut unseen: BTreeSet<_> = self.options.columns.iter().flatten().collect();
        let mut first_schema = None;
        for file in files {
            if unseen.is_empty() {
                break;
            }
            for (key, _) in &file.listed.partitions {
                unseen.remove(key);
            }
            // A file that cannot be opened fails in its turn.
            let Ok(Some(snapshot)) = block_on(file.table.open_as_stored(&file.listed)) else { continue };
            for field in stored_fields(snapshot.files()[0].metadata.ipc.schema()) {
                unseen.remove(&field.name);
            }
            first_schema.get_or_insert_with(|| Arc::clone(snapshot.schema()));
        }
        unseen.first().zip(first_schema).map_or(Ok(()), |(name, schema)| Err(unknown("column", name, schema.fields())))
    }

    /// Gives each file its turn, newest first. Also returns the first error.
    pub(super) fn pack_all(&self, mut files: Vec<Candidate>, memo: &Memo) -> (PackReport, Option<Error>) {
        let mut listed = HashSet::default();
        files.retain(|file| listed.insert(file.derived.clone()));
        files.sort_by_cached_key(|file| Reverse((file.identity.modified_nanos(), file.listed.path.clone())));
        memo.0.lock().retain(|derived, _| listed.contains(derived));

        let copies = files.iter().map(|file| file.derived.copy());
        let space = self.options.disk_bytes_max.map(|bytes_max| Space::new(bytes_max, copies));
        // A limit on disk space needs the files to go one by one.
        let budget_bytes =
            files.first().filter(|_| space.is_none()).map(|file| file.table.scanner.store.memory().budget_bytes());
        let at_once = (budget_bytes.unwrap_or(0) / BUDGET_BYTES_PER_FILE) as usize;
        let at_once = at_once.min(limits::cores()).min(FILES_AT_ONCE_MAX).min(files.len());

        let (total, report) = (files.len(), PackReport::default());
        let turns = Mutex::new(Turns { waiting: files.into_iter(), total, done: 0, report, first_error: None });
        self.options.progress.iter().for_each(|progress| progress(0, total));
        thread::scope(|scope| {
            for _ in 1..at_once {
                // A thread that cannot start leaves its files to the others.
                let helper = thread::Builder::new().name("ringscan-pack".into()).stack_size(Workers::STACK_BYTES);
                let _ = helper.spawn_scoped(scope, || self.take_turns(&turns, memo, None));
            }
            self.take_turns(&turns, memo, space);
        });
        let mut turns = turns.lock();
        (turns.report, turns.first_error.take())
    }

    fn take_turns(&self, turns: &Mutex<Turns>, memo: &Memo, mut space: Option<Space>) {
        // The size of a copy over that of its file, for the last that did not fit. It saves trying every older file.
        let mut packed_share = None;
        while self.check_running().is_ok() {
            let Some(file) = turns.lock().waiting.next() else { return };
            let mut turn = space.as_mut().map(|space| space.begin_turn(file.derived.copy()));
            let expected_bytes = packed_share.map(|share: f64| (share * file.identity.bytes as f64) as u64);
            let is_hopeless = !file.derived.copy().exists()
                && expected_bytes.zip(turn.as_mut()).is_some_and(|(bytes, turn)| bytes > turn.room_bytes());
            let mut outcome =
                if is_hopeless { Ok(Outcome::LeftOut(None)) } else { self.take_turn(&file, memo, turn.as_mut()) };
            if turn.is_some_and(|turn| !turn.end()) {
                outcome = Ok(Outcome::LeftOut(None));
            }
            match &outcome {
                Ok(Outcome::LeftOut(Some(bytes))) => {
                    packed_share = Some(*bytes as f64 / file.identity.bytes.max(1) as f64)
                }
                Err(error) if self.is_background && self.check_running().is_ok() => warn(error),
                _ => {}
            }
            let mut turns = turns.lock();
            turns.count(&file, outcome);
            self.options.progress.iter().for_each(|progress| progress(turns.done, turns.total));
        }
    }

    fn take_turn(&self, file: &Candidate, memo: &Memo, mut space: Option<&mut Turn<'_>>) -> Result<Outcome> {
        if !file.is_ripe {
            return Ok(Outcome::PassedOver);
        }
        let copy_version = || fs::metadata(file.derived.copy()).ok().map(|metadata| Identity::of(&metadata));
        let known = memo.0.lock().get(&file.derived).copied().filter(|(version, _)| *version == file.identity);
        match known.map(|(_, finding)| finding) {
            Some(Finding::Packed(copy)) if copy_version() == Some(copy) && !file.derived.damage_mark().exists() => {
                return Ok(Outcome::Unchanged);
            }
            Some(Finding::NeedsBytes(bytes)) if space.as_mut().is_some_and(|space| bytes > space.room_bytes()) => {
                return Ok(Outcome::LeftOut(Some(bytes)));
            }
            Some(Finding::FailedAt(time)) if time.elapsed() < RETRY_PERIOD => return Ok(Outcome::PassedOver),
            _ => {}
        }
        let packed = match block_on(file.table.open_as_stored(&file.listed)) {
            Ok(Some(snapshot)) => pack_file(self, &snapshot, space),
            Ok(None) => return Ok(Outcome::PassedOver),
            Err(error) => Err(error.into()),
        };
        let (finding, outcome) = match packed {
            Ok(Some(copy_bytes)) => (copy_version().map(Finding::Packed), Ok(Outcome::Packed { copy_bytes })),
            Ok(None) => (copy_version().map(Finding::Packed), Ok(Outcome::Unchanged)),
            Err(Unfinished::NoRoom { needed_bytes }) => {
                (Some(Finding::NeedsBytes(needed_bytes)), Ok(Outcome::LeftOut(Some(needed_bytes))))
            }
            Err(Unfinished::Failed(error)) => (Some(Finding::FailedAt(Instant::now())), Err(error)),
        };
        memo.0.lock().extend(finding.map(|finding| (file.derived.clone(), (file.identity, finding))));
        outcome
    }
}

impl Turns {
    fn count(&mut self, file: &Candidate, outcome: Result<Outcome>) {
        self.done += 1;
        match outcome {
            Ok(Outcome::Packed { copy_bytes }) => {
                self.report.packed_files += 1;
                self.report.arrow_bytes += file.identity.bytes;
                self.report.written_bytes += copy_bytes;
            }
            Ok(Outcome::Unchanged) => self.report.unchanged_files += 1,
            Ok(Outcome::LeftOut(_)) => self.report.left_out_files += 1,
            Ok(Outcome::PassedOver) => {}
            Err(error) => _ = self.first_error.get_or_insert(error),
        }
    }
}

pub(super) fn setup_failed(error: io::Error) -> Error {
    Error::new(ErrorKind::Setup, format_args!("packing cannot start its threads: {error}")).with_source(error)
}

/// For packing in the background, which has nobody to return an error to.
pub(super) fn warn(error: &Error) {
    tracing::warn!(target: "ringscan::index", "automatic packing has failed: {error}");
}
