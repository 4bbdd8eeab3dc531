//! The readers that are compared. This is the code that runs in a trial's own process.

mod bare_ring;
mod clients;
mod fio;
mod first_port;
mod layout;
mod mmap;
mod ours;
#[path = "../../../engine/examples/sessions/pattern.rs"]
mod pattern;

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use datafusion::execution::options::ArrowReadOptions;
use datafusion::prelude::{SessionConfig, SessionContext};
use nix::sys::resource::{Resource, setrlimit};
use ringscan_server::{Client, Security};
use tokio::runtime::Runtime;

pub(crate) use self::clients::Sql;
use crate::input::{Input, Table};
use crate::process;
use crate::reader::{BATCH_ROWS, Reader};
use crate::trial::{Figures, Runner, Start, Trial, Work};

/// Plays the child's part in the protocol of [`crate::trial`].
pub(crate) fn serve() -> Result<()> {
    let mut lines = io::stdin().lines();
    let trial: Trial = serde_json::from_str(&lines.next().context("no trial was given")??)?;
    if let Some(limit) = trial.open_files_max {
        setrlimit(Resource::RLIMIT_NOFILE, limit, limit)?;
    }
    let mut runner = (trial.start != Start::NewProcess).then(|| prepare(&trial)).transpose()?;
    writeln!(io::stdout(), "ready")?;
    let mut before = Figures::new();
    for _ in lines {
        if runner.is_some() && !matches!(trial.reader, Reader::Server(..)) {
            before = process::counters()?;
        }
        let began = Instant::now();
        let mut measurement = match &mut runner {
            Some(run) => run(),
            None => runner.insert(prepare(&trial)?)(),
        }?;
        measurement.figures.entry("seconds".into()).or_insert(began.elapsed().as_secs_f64());
        for (name, count) in process::counters()? {
            let count = count - before.insert(name.clone(), count).unwrap_or(0.0);
            measurement.figures.insert(name, count);
        }
        measurement.figures.insert("peak MiB".into(), process::status("VmHWM")? / 1024.0);
        let own_kib = process::status("RssAnon")? + process::status("RssShmem")?;
        measurement.figures.insert("own memory MB".into(), own_kib * 1024.0 / 1e6);
        writeln!(io::stdout(), "{}", serde_json::to_string(&measurement)?)?;
    }
    // Unmapping gigabytes in order would only make the next trial wait.
    std::process::exit(0)
}

fn prepare(Trial { reader, work, input, .. }: &Trial) -> Result<Runner<'_>> {
    match (reader, work) {
        (Reader::Ringscan(ours), _) => ours::prepare(ours, input, work),
        (Reader::Server(ours, address), _) => ours::serve(ours, input, work, *address),
        (Reader::Client(address), _) => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            Sql::Server(runtime.block_on(Client::connect(&address.to_string(), &Security::new()))?)
                .runner(runtime, input, work)
        }
        (Reader::Mmap(mmap), _) => mmap::prepare(*mmap, input, work),
        (Reader::FirstPort(step), Work::Sql(sql, 1)) => first_port::prepare(*step, input, sql),
        (Reader::BareRing(options), Work::Scan(columns)) => bare_ring::prepare(input, columns, *options),
        (Reader::Fio { depth }, Work::Scan(columns)) => fio::prepare(input, columns, *depth),
        (Reader::DataFusion, _) => {
            let runtime = Runtime::new()?;
            runtime.block_on(datafusion_reader(input))?.runner(runtime, input, work)
        }
        _ => bail!("this reader cannot do this work"),
    }
}

pub(crate) async fn datafusion_reader(input: &Input) -> Result<Sql> {
    let context = SessionContext::new_with_config(SessionConfig::new().with_batch_size(BATCH_ROWS));
    for Table { name, path, files } in &input.tables {
        let extension = files.first().and_then(|file| file.extension()?.to_str()).unwrap_or_default();
        let paths = match path.as_ref().filter(|path| path.is_dir()) {
            Some(folder) => vec![format!("{}/", folder.display())],
            None => files.iter().map(|path| path.display().to_string()).collect(),
        };
        let options = ArrowReadOptions { file_extension: extension, ..ArrowReadOptions::default() };
        context.register_table(name, context.read_arrow(paths, options).await?.into_view())?;
    }
    Ok(Sql::Rival(context))
}
