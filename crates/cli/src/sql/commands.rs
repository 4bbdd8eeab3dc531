//! The lines that start with a dot.

use std::io::{self, Write};
use std::ops::ControlFlow;

use anyhow::{Context, Result, bail};
use arrow::datatypes::SchemaRef;
use arrow::util::display::array_value_to_string;
use clap::ValueEnum;
use futures::TryStreamExt;
use ringscan_sql::datafusion::execution::SendableRecordBatchStream;

use super::{Console, script};
use crate::arguments::Format;
use ringscan_writer::text::printable;

pub(super) const HELP: &str = "\
.tables             list the tables and views
.schema [NAME]      show the columns of a table or a path, or of every table
.mode [FORMAT]      print rows as a table, csv or json
.read FILE          run the statements in a file
.timing on|off      print each statement's time
.stats              show what has been read and cached
.quit               leave, as exit and Ctrl-D do
A statement ends with a semicolon. Ctrl-C cancels it, and Tab completes a word.";

impl Console<'_> {
    pub(super) fn command(&mut self, line: &str) -> Result<ControlFlow<()>> {
        let line = line.trim().trim_end_matches(';');
        let (name, rest) = line.split_once(char::is_whitespace).map_or((line, ""), |(name, rest)| (name, rest.trim()));
        let text = match (name, rest) {
            (".quit" | ".exit" | ".q", "") => return Ok(ControlFlow::Break(())),
            (".help", _) => vec![HELP.into()],
            (".tables", "") => self.tables()?.into_iter().map(|(name, _)| name).collect(),
            (".stats", "") if self.server.is_some() => bail!("a server's figures are at its /metrics"),
            (".stats", "") => vec![self.engine.stats().to_string()],
            (".timing" | ".timer", "" | "on" | "off") => {
                self.is_timed = rest == "on" || (rest.is_empty() && !self.is_timed);
                Vec::new()
            }
            (".mode", "") => {
                Vec::from_iter(self.output.format().to_possible_value().map(|it| it.get_name().to_owned()))
            }
            (".mode", name) => {
                let format =
                    Format::from_str(name, true).ok().filter(|it| !matches!(it, Format::Arrow | Format::Parquet));
                self.output.set_format(
                    format.with_context(|| format!("there is no mode {name}; there are table, csv and json"))?,
                )?;
                Vec::new()
            }
            (".read", "") => bail!(".read needs the name of a file"),
            (".read", path) => return script::run_file(self, path.trim_matches(['\'', '"']).as_ref()),
            (".schema", "") => {
                self.tables()?.iter().map(|(name, spelt)| self.describe(name, spelt)).collect::<Result<_>>()?
            }
            (".schema", name) => vec![self.describe_named(name.trim_matches(['\'', '"']))?],
            _ => bail!("there is no command {line}; .help lists them"),
        };
        text.iter().try_for_each(|text| writeln!(io::stdout(), "{}", printable(text, true)))?;
        Ok(ControlFlow::Continue(()))
    }

    fn ask(&self, sql: &str) -> Result<SendableRecordBatchStream> {
        match &self.server {
            Some(server) => self.runner.wait(server.sql(sql)),
            None => self.runner.wait(self.session.sql(sql)),
        }
    }

    /// Each table's name, and how SQL spells it.
    pub(super) fn tables(&self) -> Result<Vec<(String, String)>> {
        let sql = "SELECT table_catalog, table_schema, table_name FROM information_schema.tables \
                   WHERE table_schema <> 'information_schema' ORDER BY 3, 2";
        let (batches, mut tables): (Vec<_>, _) = (self.runner.wait(self.ask(sql)?.try_collect())?, Vec::new());
        for (batch, row) in batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row))) {
            let [catalog, schema, name] = [0, 1, 2].map(|column| array_value_to_string(batch.column(column), row));
            let (catalog, schema, name) = (catalog?, schema?, name?);
            let spelt = [&catalog, &schema, &name].map(|part| quoted(part)).join(".");
            tables.push((if schema == "public" { name } else { format!("{schema}.{name}") }, spelt));
        }
        Ok(tables)
    }

    /// Any name that no table has is tried as a path.
    fn describe_named(&self, name: &str) -> Result<String> {
        let tables = self.tables()?;
        match [name, &name.to_lowercase()].into_iter().find_map(|name| tables.iter().find(|table| table.0 == name)) {
            Some((name, spelt)) => self.describe(name, spelt),
            None => self.describe(name, &quoted(name)),
        }
    }

    pub(super) fn schema_of(&self, spelt: &str) -> Result<SchemaRef> {
        Ok(self.ask(&format!("SELECT * FROM {spelt} LIMIT 0"))?.schema())
    }

    fn describe(&self, name: &str, spelt: &str) -> Result<String> {
        let schema = self.schema_of(spelt)?;
        let columns = schema.fields().iter().map(|field| {
            format!(
                "\n  {} {}{}",
                printable(field.name(), false),
                field.data_type(),
                if field.is_nullable() { "" } else { " NOT NULL" }
            )
        });
        Ok(columns.fold(name.to_owned(), |text, column| text + &column))
    }
}

pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
