//! Statements from a file or a pipe. Each runs as soon as it is complete, and the first error ends the script.

use std::fmt;
use std::io::BufRead;
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow};
use ringscan_sql::datafusion::error::DataFusionError;
use ringscan_sql::datafusion::sql::sqlparser::dialect::GenericDialect;
use ringscan_sql::datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::Console;

/// The script and the line at which a statement ends.
#[derive(Debug)]
pub(crate) struct Place(String, usize);

impl Place {
    /// The parser names a line itself, and a better one.
    fn of(error: anyhow::Error, name: &str, line: usize) -> anyhow::Error {
        let is_placed = matches!(error.downcast_ref().map(DataFusionError::find_root), Some(DataFusionError::SQL(..)));
        if is_placed { error } else { error.context(Self(name.into(), line)) }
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
        if line.trim_start().starts_with('.') && self.is_blank() {
            self.0.clear();
            return console.command(line);
        }
        self.0.extend([line, "\n"]);
        if line.contains([';', '/']) && self.last_token() == Some(Some(Token::SemiColon)) {
            self.flush(console, lines_before + 1)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    fn flush(&mut self, console: &mut Console<'_>, lines: usize) -> Result<()> {
        let script = std::mem::take(&mut self.0);
        console.execute_all(&("\n".repeat(lines.saturating_sub(script.lines().count())) + &script))
    }
}

pub(super) fn run(console: &mut Console<'_>, input: impl BufRead, name: &str) -> Result<()> {
    let (mut unfinished, mut count) = (Unfinished::default(), 0);
    for line in lines(input).with_context(|| format!("cannot read {name}"))? {
        let line = line.with_context(|| format!("cannot read line {} of {name}", count + 1))?;
        for line in line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\u{1a}']).split('\r') {
            if unfinished.feed(console, line, count).map_err(|error| Place::of(error, name, count + 1))?.is_break() {
                return Ok(());
            }
            count += 1;
        }
    }
    unfinished.flush(console, count).map_err(|error| Place::of(error, name, count))?;
    console.arguments.session.casts.check(&console.schemas)
}

/// UTF-8, or the UTF-16 with a byte-order mark that Windows tools write.
fn lines<'a>(mut input: impl BufRead + 'a) -> Result<Box<dyn Iterator<Item = Result<String>> + 'a>> {
    let unit: fn([u8; 2]) -> u16 = match input.fill_buf()? {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => {
            let text = |line| String::from_utf8(line).ok().filter(|line| !line.contains('\0'));
            return Ok(Box::new(
                input
                    .split(b'\n')
                    .map(move |line| text(line?).ok_or_else(|| anyhow!("it is not UTF-8 text; save it as that"))),
            ));
        }
    };
    let mut bytes = Vec::new();
    input.read_to_end(&mut bytes)?;
    let text = String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())?;
    Ok(Box::new(text.lines().map(|line| Ok(line.to_owned())).collect::<Vec<_>>().into_iter()))
}
