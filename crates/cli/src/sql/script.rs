//! Statements from a file or a pipe. Each runs as soon as it is complete, and the first error ends the script.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::ControlFlow;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use ringscan::internal::local_path;
use ringscan_sql::datafusion::error::DataFusionError;
use ringscan_sql::datafusion::sql::sqlparser::dialect::GenericDialect;
use ringscan_sql::datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::{Console, parse};

/// The script and the line at which a statement ends.
#[derive(Debug)]
pub(crate) struct Place(String, usize);

impl Place {
    /// The parser names a line itself, and a better one.
    fn of(error: anyhow::Error, name: &str, line: usize) -> anyhow::Error {
        let is_placed = matches!(error.downcast_ref().map(DataFusionError::find_root), Some(DataFusionError::SQL(..)));
        if is_placed || error.is::<Self>() { error } else { error.context(Self(name.into(), line)) }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}

/// Lines that have not made a whole statement yet.
#[derive(Default)]
pub(super) struct Unfinished(String);

impl Unfinished {
    /// Whether there is nothing but white space and whole comments.
    pub(super) fn is_blank(&self) -> bool {
        self.last_token() == Some(None)
    }

    /// `None` inside a string or a comment.
    fn last_token(&self) -> Option<Option<Token>> {
        let tokens = Tokenizer::new(&GenericDialect, &self.0).tokenize().ok()?;
        Some(tokens.into_iter().rfind(|token| !matches!(token, Token::Whitespace(_))))
    }

    /// Takes a line, and runs what it completes. `lines_before` lets an error name the line of the file.
    pub(super) fn feed(
        &mut self,
        console: &mut Console<'_>,
        line: &str,
        lines_before: usize,
    ) -> Result<ControlFlow<()>> {
        let word = line.trim().trim_end_matches(';').trim_end();
        if ["exit", "quit"].iter().any(|leaving| word.eq_ignore_ascii_case(leaving)) && self.is_blank() {
            return Ok(ControlFlow::Break(()));
        }
        if line.trim_start().starts_with('.') && self.is_blank() {
            self.0.clear();
            return console.command(line);
        }
        self.0.extend([line, "\n"]);
        if may_end_statement(line) && self.last_token() == Some(Some(Token::SemiColon)) {
            self.flush(console, lines_before + 1)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn flush(&mut self, console: &mut Console<'_>, lines: usize) -> Result<()> {
        let script = std::mem::take(&mut self.0);
        // The parser counts lines from the start of its text, so its error comes from a text with the earlier lines left blank.
        let at_its_line = || "\n".repeat(lines.saturating_sub(script.lines().count())) + &script;
        let statements = parse(console.arguments, &script).or_else(|_| parse(console.arguments, &at_its_line()))?;
        statements.into_iter().try_for_each(|statement| console.execute(statement, false))
    }
}

/// Whether a line has a `;` that only a comment follows, or closes a comment. Only then is the whole statement tokenised, so
/// that a long `INSERT` with `;` in its texts is not tokenised again for each row.
fn may_end_statement(line: &str) -> bool {
    let is_end = |(at, _): (usize, &str)| {
        let rest = line[at + 1..].trim_start();
        rest.is_empty() || rest.starts_with("--")
    };
    line.contains("*/") || line.match_indices(';').any(is_end)
}

pub(super) fn run_file(console: &mut Console<'_>, path: &Path) -> Result<ControlFlow<()>> {
    const DEPTH_MAX: usize = 16;
    ensure!(console.script_depth < DEPTH_MAX, "scripts read one another more than {DEPTH_MAX} deep");
    let file = File::open(local_path(path)).with_context(|| format!("cannot read {}", path.display()))?;
    console.script_depth += 1;
    let flow = run(console, file, &path.display().to_string());
    console.script_depth -= 1;
    flow
}

/// The input is UTF-8, or the UTF-16 with a byte-order mark that Windows tools write.
pub(super) fn run(console: &mut Console<'_>, input: impl Read, name: &str) -> Result<ControlFlow<()>> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let (mut unfinished, mut count) = (Unfinished::default(), 0);
    for line in BufReader::new(text).lines() {
        let line = line.with_context(|| format!("cannot read line {} of {name} as UTF-8 text", count + 1))?;
        for line in line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\u{1a}']).split('\r') {
            if unfinished.feed(console, line, count).map_err(|error| Place::of(error, name, count + 1))?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            count += 1;
        }
    }
    unfinished.flush(console, count).map_err(|error| Place::of(error, name, count))?;
    Ok(ControlFlow::Continue(()))
}
