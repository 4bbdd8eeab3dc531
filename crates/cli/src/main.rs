//! The `ringscan` command.

mod allocator;
mod arguments;
mod cat;
mod doctor;
mod import;
mod index;
mod inspect;
mod log;
mod output;
mod pack;
mod pipes;
mod progress;
mod runner;
mod serve;
mod sql;
mod stage;

use std::io::{self, Write};
use std::process::ExitCode;
use std::thread;

use anyhow::Result;
use clap::CommandFactory;
use ringscan_sql::STACK_BYTES;

use crate::arguments::{Arguments, Command};
use crate::runner::Cancelled;
use crate::sql::CutShort;

fn main() -> ExitCode {
    let arguments = match Arguments::from_process() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { ExitCode::FAILURE } else { ExitCode::SUCCESS };
        }
    };
    log::install();
    hush_cancelled_tasks();
    match run(&arguments.command) {
        Err(error) if error.is::<Cancelled>() => ExitCode::from(Cancelled::STATUS),
        Err(error) if error.is::<CutShort>() => ExitCode::from(CutShort::STATUS),
        Err(error) if !is_broken_pipe(&error) => {
            report(&error);
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(command: &Command) -> Result<()> {
    match command {
        Command::Sql(arguments) => thread::scope(|scope| {
            let planner = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || sql::run(arguments))?;
            planner.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }),
        Command::Import(arguments) => import::run(arguments),
        Command::Cat(arguments) => cat::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Index(arguments) => index::run(arguments),
        Command::Pack(arguments) => pack::run(arguments),
        Command::Stage(arguments) => stage::run(arguments),
        Command::Serve(arguments) => serve::serve(arguments),
        Command::Worker(arguments) => serve::work(arguments),
        Command::Doctor { path } => doctor::run(path),
        Command::Completions { shell } => {
            // clap panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Arguments::command(), "ringscan", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

/// As a runtime shuts down, a task of `datafusion-distributed` may see others cancelled before it is itself, and panic.
fn hush_cancelled_tasks() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.payload_as_str().is_some_and(|text| text.starts_with("task ") && text.ends_with(" was cancelled")) {
            print(panic);
        }
    }));
}

/// An error and its causes. They end with an error of the engine, whose message includes its own cause.
fn causes(error: &anyhow::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    let engine_at = error.chain().position(|cause| cause.is::<ringscan::Error>());
    error.chain().take(engine_at.map_or(usize::MAX, |at| at + 1))
}

/// The reader has all that it wants, as with `| head`.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    causes(error)
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn report(error: &anyhow::Error) {
    let _ = writeln!(
        io::stderr(),
        "error: {}",
        ringscan_writer::text::printable(&pipes::named_in(message_of(error)), true)
    );
}

fn message_of(error: &anyhow::Error) -> String {
    let place = error.downcast_ref::<sql::Place>().map(|place| format!("{place}: ")).unwrap_or_default();
    match error.downcast_ref() {
        Some(sql_error) => place + &ringscan_sql::error_message(sql_error),
        None => causes(error).map(ToString::to_string).collect::<Vec<_>>().join(": "),
    }
}
