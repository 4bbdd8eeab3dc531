//! `ringscan sql`: statements in order, on one engine, from an argument, a file, a pipe or a shell.

mod commands;
mod completion;
mod script;
mod shell;

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use arrow::datatypes::SchemaRef;
use arrow::util::display::array_value_to_string;
use ringscan::{Engine, MemoryGrowth};
use ringscan_server::{Client, split_statements};
use ringscan_sql::Session;
use ringscan_sql::datafusion::logical_expr::LogicalPlan;
use ringscan_sql::datafusion::sql::parser;

pub(crate) use self::script::Place;
use crate::arguments::SqlArguments;
use crate::output::Output;
use crate::pipes;
use crate::progress::Progress;
use crate::runner::Runner;

/// The reader has gone, and later statements may not have run.
#[derive(Debug)]
pub(crate) struct CutShort;

impl CutShort {
    /// What a shell reports for a process that SIGPIPE has ended.
    pub(crate) const STATUS: u8 = 141;
}

impl fmt::Display for CutShort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the script was cut short")
    }
}

/// One session, and where its results go.
struct Console<'a> {
    arguments: &'a SqlArguments,
    engine: &'a Engine,
    session: Session,
    /// With `--connect`, statements go here and not to the session.
    server: Option<Client>,
    output: Output<'a>,
    is_timed: bool,
    /// Those of the tables that have been used.
    schemas: Vec<SchemaRef>,
    runner: Runner,
    /// How many scripts are being read, one from another.
    script_depth: usize,
}

pub(crate) fn run(arguments: &SqlArguments) -> Result<()> {
    let query = arguments.query.as_deref().filter(|query| *query != "-");
    let commands = query.filter(|query| query.trim_start().starts_with('.'));
    let statements = query.filter(|_| commands.is_none()).map(|query| parse(arguments, query)).transpose()?;
    ensure!(statements.as_ref().is_none_or(|statements| !statements.is_empty()), "there is no statement to run");
    let file = arguments.file.as_deref().filter(|path| *path != Path::new("-"));
    let is_shell = query.is_none() && file.is_none() && io::stdin().is_terminal();
    if query.is_none() && file.is_none() {
        pipes::keep_stdin_for_statements();
    }
    // Later statements may want what earlier ones read, so the cache is worth filling.
    let growth = if statements.as_ref().is_some_and(|it| it.len() == 1) {
        MemoryGrowth::Background
    } else {
        MemoryGrowth::OnDemand
    };

    arguments.engine.with_engine(growth, |engine| {
        let (flags, its_engine) = (arguments.session.clone(), engine.clone());
        let open = move |path: &str| flags.table(&its_engine, None, path.as_ref()).inspect_err(crate::report).ok();
        let security = arguments.credentials.security()?;
        let (session, output) = (
            arguments.session.session(engine, &security, |it| it.with_path_tables(open))?,
            Output::open(&arguments.output)?,
        );
        ensure!(!is_shell || !output.is_staged(), "--output needs a query or a script; in the shell, use COPY");
        output.check_inputs(arguments.session.tables.iter().map(|(_, path)| &**path).chain(file))?;
        let runner = Runner::new(is_shell || output.needs_cleanup())?;
        let server = arguments.connect.as_ref().map(|url| runner.wait(Client::connect(url, &security))).transpose()?;
        let mut console = Console {
            arguments,
            engine,
            session,
            server,
            output,
            is_timed: is_shell,
            schemas: Vec::new(),
            runner,
            script_depth: 0,
        };
        match (statements, file) {
            (Some(statements), _) => {
                let count = statements.len();
                statements
                    .into_iter()
                    .zip(1..)
                    .try_for_each(|(statement, number)| console.execute(statement, number == count))?;
            }
            (None, None) if is_shell => shell::run(&mut console)?,
            (None, _) => {
                let flow = match (commands, file) {
                    (Some(commands), _) => script::run(&mut console, commands.as_bytes(), "the query")?,
                    (None, Some(path)) => script::run_file(&mut console, path)?,
                    (None, None) => script::run(&mut console, io::stdin(), "stdin")?,
                };
                if flow.is_continue() {
                    arguments.session.reading.check(&console.schemas)?;
                }
            }
        }
        console.output.finish()
    })
}

enum Statement {
    Parsed(Box<parser::Statement>),
    /// For a server.
    Text(String),
}

fn parse(arguments: &SqlArguments, script: &str) -> Result<Vec<Statement>> {
    Ok(match arguments.connect {
        Some(_) => split_statements(script)?.into_iter().map(Statement::Text).collect(),
        None => Session::parse(script)?.into_iter().map(|parsed| Statement::Parsed(parsed.into())).collect(),
    })
}

impl Console<'_> {
    /// By the last statement, every `--cast` should have met its column.
    fn execute(&mut self, statement: Statement, is_last: bool) -> Result<()> {
        let began = Instant::now();
        let rows = catch_unwind(AssertUnwindSafe(|| {
            let (runner, progress) = (&self.runner, Progress::start(self.engine));
            let mut is_count = false;
            let batches = match statement {
                Statement::Text(sql) => runner.wait(self.server.as_ref().context("there is no server")?.sql(&sql))?,
                Statement::Parsed(statement) => {
                    let prepared = runner.wait(self.session.prepare(*statement))?;
                    if self.output.is_staged() {
                        self.output.check_inputs(runner.wait(prepared.input_paths())?.iter().map(AsRef::as_ref))?;
                    }
                    is_count = matches!(prepared.logical(), LogicalPlan::Copy(_) | LogicalPlan::Dml(_));
                    self.schemas.extend_from_slice(prepared.input_schemas());
                    self.schemas.dedup();
                    if is_last {
                        self.arguments.session.reading.check(&self.schemas)?;
                    }
                    runner.wait(async { prepared.query().await?.run().await })?
                }
            };
            let (schema, mut batches) = (batches.schema(), runner.batches(batches));
            if schema.fields().is_empty() {
                return batches.try_for_each(|batch| batch.map(drop)).map(|()| 0);
            }
            if is_count && !self.output.is_for_people() {
                let count = batches.collect::<Result<Vec<_>>>()?.pop().context("the statement gave no count")?;
                drop(progress);
                writeln!(io::stderr(), "rows written: {}", array_value_to_string(count.column(0), 0)?)?;
                return Ok(0);
            }
            self.output.write(&schema, batches, progress)
        }));
        let rows = match rows.unwrap_or_else(|_| Err(anyhow!("the query failed inside DataFusion, as reported above")))
        {
            Err(error) if !is_last && crate::is_broken_pipe(&error) => Err(error.context(CutShort)),
            other => other,
        }?;
        if self.is_timed {
            writeln!(
                io::stderr(),
                "{rows} {} in {:.3} s",
                if rows == 1 { "row" } else { "rows" },
                began.elapsed().as_secs_f64()
            )?;
        }
        Ok(())
    }
}
