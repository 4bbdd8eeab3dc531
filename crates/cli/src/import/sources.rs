//! The files that an import is given.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use arrow::datatypes::SchemaRef;
use ringscan::internal::local_path;
use ringscan::{Engine, Table};
use ringscan_sql::{Described, describe};
use ringscan_writer::Input;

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
    pub(super) fn inputs(all: &[Self]) -> impl Iterator<Item = &Input> {
        all.iter().flat_map(|source| &source.files).map(|(_, input)| input)
    }

    /// A table of those of its files that have one of these names, if it has any.
    pub(super) fn table_of(&self, names: &HashSet<&String>) -> Option<Table> {
        let files = self.files.iter().filter(|(_, input)| names.contains(&input.name));
        let files: Vec<_> = files.map(|(listed, _)| listed.clone()).collect();
        (!files.is_empty()).then(|| self.table.of_source(ringscan::Source::listed(files)))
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
