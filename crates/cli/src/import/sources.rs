//! The files that an import is given, and which of them the table has not had yet.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow::datatypes::SchemaRef;
use ringscan::internal::local_path;
use ringscan::{Engine, Table};
use ringscan_sql::{Described, describe};
use ringscan_writer::{Entry, Input, Journal};

use crate::arguments::ImportArguments;
use crate::pipes;

type Listed = (PathBuf, Vec<(String, Option<String>)>);

/// Files that are read as one table.
pub(super) struct Source {
    table: Table,
    pub(super) schema: SchemaRef,
    is_arrow: bool,
    files: Vec<(Listed, Input)>,
}

impl Source {
    pub(super) fn count_files(all: &[Self]) -> usize {
        all.iter().map(|source| source.files.len()).sum()
    }
}

/// A file that is named twice counts once.
pub(super) async fn find(arguments: &ImportArguments, engine: &Engine, dest: &Path) -> Result<Vec<Source>> {
    let (mut sources, mut seen, real_dest) = (Vec::<Source>::new(), HashSet::new(), real_path(dest)?);
    for path in &arguments.sources {
        let path = pipes::readable(&local_path(path))?;
        ensure!(
            !path.is_dir() || !real_dest.starts_with(real_path(&path)?),
            "{} is inside the source {}, which would then have its rows twice; choose a folder beside it",
            dest.display(),
            path.display()
        );
        let table = arguments.formats.options().apply(arguments.reading.apply(engine.table(&path)));
        let Described { schema, files, snapshot, .. } = describe_with_all_folders(&table).await?;
        let mut versions = snapshot.as_ref().map(|snapshot| snapshot.object_versions()).unwrap_or_default().into_iter();
        let mut fresh = Vec::new();
        for listed in files {
            let input = match versions.next().flatten() {
                Some((version, bytes)) => {
                    Input { name: listed.0.display().to_string(), version: format!("{bytes} bytes, {version}") }
                }
                None => input_of(&listed.0).with_context(|| format!("cannot read {}", listed.0.display()))?,
            };
            let is_in_table = snapshot.is_some() && Path::new(&input.name).starts_with(&real_dest);
            ensure!(!is_in_table, "{} is in {} already", listed.0.display(), dest.display());
            fresh.extend(seen.insert(input.name.clone()).then_some((listed, input)));
        }
        // What a shell has made of a glob is one table, as the glob would have been.
        match sources.last_mut().filter(|last| last.is_arrow == snapshot.is_some()) {
            Some(last) => {
                last.files.extend(fresh);
                last.schema = with_columns_of(&last.schema, &schema);
            }
            None => sources.push(Source { table, schema, is_arrow: snapshot.is_some(), files: fresh }),
        }
    }
    Ok(sources)
}

/// `day=1/a.csv` has a day however it is named, since a shell makes such sources of a glob.
async fn describe_with_all_folders(table: &Table) -> Result<Described> {
    let described = describe(table).await?;
    if table.is_in_object_storage() {
        return Ok(described);
    }
    let paths = described.files.iter().map(|(path, _)| path);
    let alone = table.of_source(ringscan::Source::files(paths)).list_any_files().await?;
    let fuller = |(found, alone): (&Listed, Listed)| if alone.1.len() > found.1.len() { alone } else { found.clone() };
    let files: Vec<_> = described.files.iter().zip(alone).map(fuller).collect();
    if files == described.files {
        return Ok(described);
    }
    Ok(describe(&table.of_source(ringscan::Source::listed(files))).await?)
}

fn with_columns_of(one: &SchemaRef, other: &SchemaRef) -> SchemaRef {
    let more = other.fields().iter().filter(|field| one.fields().find(field.name()).is_none());
    arrow::datatypes::Schema::new(Vec::from_iter(one.fields().iter().chain(more).cloned())).into()
}

/// Of a path whose last folders may not be there yet.
fn real_path(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let real =
        path.ancestors().find_map(|above| Some(fs::canonicalize(above).ok()?.join(path.strip_prefix(above).ok()?)));
    Ok(real.unwrap_or(path))
}

fn input_of(path: &Path) -> Result<Input> {
    let metadata = fs::metadata(path)?;
    if let Some(hash) = pipes::hash_of(path) {
        return Ok(Input { name: format!("pipe {hash:016x}"), version: format!("{} bytes", metadata.len()) });
    }
    let nanos = i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec());
    let version = format!("{} bytes at {nanos}, {:016x}", metadata.len(), hash_of_ends(path, metadata.len())?);
    Ok(Input { name: fs::canonicalize(path)?.display().to_string(), version })
}

/// Archives give files one mtime, so that and the size do not tell two exports apart.
fn hash_of_ends(path: &Path, len: u64) -> Result<u64> {
    const END_BYTES: u64 = 64 << 10;
    let (file, end_bytes) = (fs::File::open(path)?, END_BYTES.min(len));
    let mut ends = vec![0; 2 * end_bytes as usize];
    let (head, tail) = ends.split_at_mut(end_bytes as usize);
    file.read_exact_at(head, 0)?;
    file.read_exact_at(tail, len - end_bytes)?;
    Ok(twox_hash::XxHash3_64::oneshot(&ends))
}

/// What one import has to do.
#[derive(Default, PartialEq)]
pub(super) struct Plan {
    /// The files to read.
    pub(super) inputs: Vec<Input>,
    /// The numbers of the earlier imports that this one takes the place of.
    pub(super) replaces: Vec<u64>,
    pub(super) replaced_files: HashSet<PathBuf>,
}

impl Plan {
    pub(super) fn new(sources: &[Source], journal: &Journal, settings: &str, may_replace: bool) -> Result<Self> {
        let given: Vec<_> = sources.iter().flat_map(|source| &source.files).map(|(_, input)| input).collect();
        let by_name: HashMap<_, _> = given.iter().map(|&input| (&input.name, input)).collect();
        let by_look: HashMap<_, _> = given.iter().map(|&input| (look_of(input), input)).collect();
        let now = |old: &Input| {
            let is_gone = || old.name.starts_with('/') && !Path::new(&old.name).exists();
            by_name.get(&old.name).or_else(|| by_look.get(&look_of(old)).filter(|_| is_gone())).copied()
        };

        let (mut this, mut done) = (Self::default(), HashSet::new());
        for entry in &journal.entries {
            let shared: Vec<_> = entry.inputs.iter().filter_map(|old| Some((old, now(old)?))).collect();
            let Some((_, first)) = shared.first() else { continue };
            let changed = shared.iter().find(|(old, new)| old.version != new.version);
            let difference = match changed {
                Some((_, new)) => Some(format!("{} has changed since it was imported", new.name)),
                None => (entry.settings != settings)
                    .then(|| format!("{} was imported with {}", first.name, flags_of(entry))),
            };
            match difference {
                Some(difference) if !may_replace => {
                    bail!("{difference}; give --replace to replace its rows, or give the file another name to add them")
                }
                None if !may_replace && journal.is_whole(entry) => done.extend(shared.iter().map(|(_, new)| &new.name)),
                _ => {
                    if let Some(missing) = entry.inputs.iter().find(|old| now(old).is_none()) {
                        let (name, other) = (&first.name, &missing.name);
                        bail!(
                            "the rows of {name} have to be written again, and share their files with those of {other}; give that source too"
                        );
                    }
                    this.replaces.push(entry.number);
                    this.replaced_files.extend(journal.paths_of(entry));
                }
            }
        }
        this.inputs = given.into_iter().filter(|input| !done.contains(&input.name)).cloned().collect();
        Ok(this)
    }

    /// Tables of the files to read.
    pub(super) fn sources(&self, all: &[Source]) -> Vec<Table> {
        let names: HashSet<_> = self.inputs.iter().map(|input| &input.name).collect();
        let table = |source: &Source| {
            let files = source.files.iter().filter(|(_, input)| names.contains(&input.name));
            let files: Vec<_> = files.map(|(listed, _)| listed.clone()).collect();
            (!files.is_empty()).then(|| source.table.of_source(ringscan::Source::listed(files)))
        };
        all.iter().filter_map(table).collect()
    }
}

/// What a file keeps when its table is moved: its name, its Hive folders, and its version.
fn look_of(input: &Input) -> (Vec<String>, String) {
    let parts = input.name.rsplit('/').enumerate().take_while(|(at, part)| *at == 0 || part.contains('='));
    (parts.map(|(_, part)| part.to_owned()).collect(), input.version.clone())
}

fn flags_of(entry: &Entry) -> &str {
    if entry.settings.is_empty() { "no flags" } else { &entry.settings }
}
