//! What Tab completes in the shell: commands, keywords, tables, columns, and paths inside quotes.

use std::cell::RefCell;
use std::collections::BTreeSet;

use ringscan_writer::text::printable;
use rustyline::completion::{Completer, FilenameCompleter};
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::validate::Validator;
use rustyline::{Context, Helper};

use super::Console;
use super::commands::{HELP, quoted};

const KEYWORDS: &str = "ALL ANALYZE AND AS ASC BETWEEN BY CASE CAST COPY CREATE CROSS DESC DESCRIBE DISTINCT DROP ELSE END \
    EXCEPT EXISTS EXPLAIN EXTERNAL FALSE FILTER FROM FULL GROUP HAVING ILIKE IN INNER INSERT INTERSECT INTERVAL INTO IS JOIN \
    LEFT LIKE LIMIT NOT NULL OFFSET ON OR ORDER OVER PARTITION QUALIFY RIGHT SELECT SET SHOW TABLE THEN TIMESTAMP TRUE UNION \
    USING VALUES VIEW WHEN WHERE WITH";
/// Until a statement names a table, so many are opened for their columns.
const UNNAMED_TABLES_MAX: usize = 16;

pub(super) struct Completion<'a, 'b> {
    /// The shell borrows it too, between lines.
    pub(super) console: &'a RefCell<&'a mut Console<'b>>,
    /// The statement's earlier lines.
    pub(super) earlier: String,
}

impl Completion<'_, '_> {
    /// The tables, and the columns of those that `text` names. One that cannot be read has none.
    fn names(&self, text: &str, wants_columns: bool) -> Vec<String> {
        let console = self.console.borrow();
        let (tables, lower) = (console.tables().unwrap_or_default(), text.to_lowercase());
        let mut names: Vec<_> = tables.iter().map(|(name, _)| name.clone()).collect();
        if !wants_columns {
            return names;
        }
        let named =
            tables.iter().filter(|(name, _)| lower.contains(&name.to_lowercase())).map(|(_, spelt)| spelt.clone());
        let pieces: Vec<_> = text.split('\'').collect();
        let paths = pieces.chunks_exact(2).filter(|pair| precedes_table(pair[0])).map(|pair| quoted(pair[1]));
        let mut opened: Vec<_> = named.chain(paths).collect();
        if opened.is_empty() {
            opened.extend(tables.into_iter().take(UNNAMED_TABLES_MAX).map(|(_, spelt)| spelt));
        }
        for schema in opened.iter().filter_map(|spelt| console.schema_of(spelt).ok()) {
            names.extend(schema.fields().iter().map(|field| field.name().clone()));
        }
        names
    }
}

fn precedes_table(text: &str) -> bool {
    let last = text.split_whitespace().next_back().unwrap_or_default().to_lowercase();
    matches!(&*last, "from" | "join" | "describe" | ".schema")
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

impl Completer for Completion<'_, '_> {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        let typed = &line[..cursor];
        if typed.matches('\'').count() % 2 == 1 || typed.trim_start().starts_with(".read ") {
            let (start, paths) = FilenameCompleter::new().complete_path(line, cursor)?;
            return Ok((start, paths.into_iter().map(|path| path.replacement).collect()));
        }
        let before = typed.trim_end_matches(is_in_word);
        let word = typed[before.len()..].to_lowercase();
        let fits = |name: &str| name.to_lowercase().starts_with(&word) && printable(name, false) == name;
        if before.trim_start() == "." {
            let commands = HELP.lines().filter_map(|line| line.strip_prefix('.')?.split(' ').next()).chain(["help"]);
            return Ok((before.len(), commands.filter(|name| fits(name)).map(Into::into).collect()));
        }

        let wants_table = precedes_table(before);
        let names = self.names(&format!("{}{line}", self.earlier), !wants_table);
        let spelt = |name: &String| match name.chars().all(|it| is_in_word(it) || (wants_table && it == '.')) {
            _ if before.ends_with('"') => quoted(name)[1..].to_owned(),
            true => name.clone(),
            false => quoted(name),
        };
        let mut candidates: BTreeSet<_> = names.iter().filter(|name| fits(name)).map(spelt).collect();
        if !wants_table && !word.is_empty() && !before.ends_with(['.', '"']) {
            let is_lower = typed.ends_with(char::is_lowercase);
            let keywords = KEYWORDS.split(' ').filter(|keyword| fits(keyword));
            candidates.extend(keywords.map(|keyword| if is_lower { keyword.to_lowercase() } else { keyword.into() }));
        }
        Ok((before.len(), candidates.into_iter().collect()))
    }
}

impl Hinter for Completion<'_, '_> {
    type Hint = String;
}

impl Highlighter for Completion<'_, '_> {}

impl Validator for Completion<'_, '_> {}

impl Helper for Completion<'_, '_> {}
