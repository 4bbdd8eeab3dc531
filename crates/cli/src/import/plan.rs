//! Which of an import's sources the table has not had yet, by its journal.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use ringscan::{Engine, Table};
use ringscan_writer::{Entry, Input, Journal};

use super::sources::Source;
use super::types::Existing;

/// What decides the contents of an import's files.
pub(super) struct Settings {
    pub(super) flags: String,
    /// Casts to the types that the table has. Adding one for a new source is no reason to write the earlier ones again.
    casts_to_table_types: Vec<String>,
}

impl Settings {
    pub(super) async fn new(flags: String, journal: &Journal, engine: &Engine, dest: &Path) -> Self {
        let mut casts_to_table_types = Vec::new();
        // A table that cannot be read is no error here, since --replace may yet mend it.
        if journal.entries.iter().any(|entry| entry.settings != flags)
            && let Ok(existing) = Existing::read(engine, dest, &HashSet::new()).await
        {
            casts_to_table_types = existing.casts();
        }
        Self { flags, casts_to_table_types }
    }

    fn agree_with(&self, entry: &Entry) -> bool {
        self.flags == entry.settings
            || self.without_table_casts(&self.flags) == self.without_table_casts(&entry.settings)
    }

    /// Some flags, without their casts to the types that the table has.
    fn without_table_casts(&self, flags: &str) -> String {
        let mut padded = format!(" {flags} ");
        for cast in &self.casts_to_table_types {
            padded = padded.replace(&format!(" {cast} "), " ");
        }
        padded.trim().into()
    }
}

/// What one import has to do.
#[derive(Default, PartialEq)]
pub(super) struct Plan {
    /// The files to read.
    pub(super) inputs: Vec<Input>,
    /// The numbers of the earlier imports that this one takes the place of.
    pub(super) replaces: Vec<u64>,
    pub(super) replaced_files: HashSet<PathBuf>,
    pub(super) warnings: Vec<String>,
}

impl Plan {
    pub(super) fn new(sources: &[Source], journal: &Journal, settings: &Settings, may_replace: bool) -> Result<Self> {
        let given: HashMap<_, _> = Source::inputs(sources).map(|input| (&input.name, input)).collect();
        let (mut this, mut done) = (Self::default(), HashSet::new());
        for entry in &journal.entries {
            let shared: Vec<_> = entry.inputs.iter().filter_map(|old| Some((old, *given.get(&old.name)?))).collect();
            let Some((_, Input { name, .. })) = shared.first() else { continue };
            let difference = match shared.iter().find(|(old, new)| old.version != new.version) {
                Some((_, new)) => Some(format!("{} has changed since it was imported", new.name)),
                None => (!settings.agree_with(entry)).then(|| format!("{name} was imported with {}", flags_of(entry))),
            };
            if let Some(difference) = difference.filter(|_| !may_replace) {
                bail!("{difference}; give --replace to replace its rows, or give the file another name to add them");
            }
            // Writing the entry's files again would lose the rows of a source that is not given now.
            let has_files = journal.paths_of(entry).any(|path| path.exists());
            let absent = entry.inputs.iter().find(|old| has_files && !given.contains_key(&old.name));
            let is_whole = journal.is_whole(entry);
            match absent {
                Some(Input { name: other, .. }) if may_replace => bail!(
                    "the rows of {name} have to be written again, and share their files with those of {other}; give that source too"
                ),
                Some(Input { name: other, .. }) if !is_whole => this.warnings.push(format!(
                    "some files of the import of {name} have been deleted from the table, and cannot be written again without {other}"
                )),
                None if may_replace || !is_whole => {
                    this.replaces.push(entry.number);
                    this.replaced_files.extend(journal.paths_of(entry));
                    continue;
                }
                _ => {}
            }
            done.extend(shared.iter().map(|(old, _)| &old.name));
        }
        this.inputs = Source::inputs(sources).filter(|input| !done.contains(&input.name)).cloned().collect();
        Ok(this)
    }

    /// Tables of the files to read.
    pub(super) fn sources(&self, all: &[Source]) -> Vec<Table> {
        let names = self.inputs.iter().map(|input| &input.name).collect();
        all.iter().filter_map(|source| source.table_of(&names)).collect()
    }
}

/// Records the new paths of sources that have moved, so that they are still known once they change.
pub(super) fn follow_moves(sources: &[Source], journal: &mut Journal) -> Result<()> {
    let imported = || journal.entries.iter().flat_map(|entry| &entry.inputs);
    let known: HashSet<_> = imported().map(|old| &old.name).collect();
    let mut unknown = HashMap::<_, Vec<_>>::new();
    for input in Source::inputs(sources).filter(|input| !known.contains(&input.name)) {
        unknown.entry(look_of(input)).or_default().push(&input.name);
    }
    let mut moves = HashMap::new();
    for old in imported() {
        if let Some(alike) = unknown.get_mut(&look_of(old))
            && old.name.starts_with('/')
            && !Path::new(&old.name).exists()
            && let Some(new) = alike.pop()
        {
            moves.insert(old.name.clone(), new.clone());
        }
    }
    journal.rename_inputs(&moves)
}

/// What a file keeps when its table is moved: its name, its Hive folders, and its version.
fn look_of(input: &Input) -> (Vec<String>, String) {
    let parts = input.name.rsplit('/').enumerate().take_while(|(at, part)| *at == 0 || part.contains('='));
    (parts.map(|(_, part)| part.to_owned()).collect(), input.version.clone())
}

fn flags_of(entry: &Entry) -> &str {
    if entry.settings.is_empty() { "no flags" } else { &entry.settings }
}
