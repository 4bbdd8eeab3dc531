//! Ringscan's benchmark and soak test. Run them with `cargo xtask bench` and `cargo xtask soak`.

mod answer;
mod balloon;
mod bench;
mod cases;
mod child;
mod contenders;
mod data;
mod input;
mod mix;
mod packed;
mod page_cache;
mod peers;
mod process;
mod reader;
mod report;
mod rounds;
mod search;
mod series;
mod served;
mod settings;
mod soak;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Time Ringscan against its rivals, each in its own process, interleaved
    Run(settings::Settings),
    /// Run mixed queries, cancellations and injected faults, and watch for wrong answers, hangs and leaks
    Soak(soak::Settings),
    /// Write a small file of events
    Sample { path: PathBuf },
    #[command(hide = true)]
    Trial,
    #[command(hide = true)]
    Balloon { left_bytes: u64, input: String },
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(settings) => cases::run(&settings),
        Command::Soak(settings) => soak::run(&settings),
        Command::Sample { path } => data::write_events(&path, 0..1000),
        Command::Trial => contenders::serve(),
        Command::Balloon { left_bytes, input } => {
            serde_json::from_str(&input).map_err(Into::into).and_then(|input| balloon::hold(left_bytes, &input))
        }
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
