//! `ringscan serve` and `ringscan worker`.

mod config;
mod edition;
mod process;
mod query_log;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringscan::internal::limits;
use ringscan::{Engine, Table};
use ringscan_server::{Reloader, Worker};
use ringscan_sql::{Session, SessionBuilder};
use tokio::signal::unix::{SignalKind, signal};

use self::edition::{Background, Edition};
use self::process::Process;
use self::query_log::QueryLog;
use crate::arguments::{ServeArguments, WorkerArguments};
use crate::{log, message_of};

/// How long a new server waits for its tables to be warm before it listens. The warming goes on after that.
const WARMING_PATIENCE: Duration = Duration::from_secs(10);
const PACK_LIMIT_ALONE: &str = "--pack-limit needs --auto-pack";

pub(crate) fn serve(arguments: &ServeArguments) -> Result<()> {
    let (flags, service, has_config) = (&arguments.session, &arguments.service, arguments.config.is_some());
    ensure!(!flags.tables.is_empty() || has_config, "a server needs at least one --table NAME=PATH, or --config FILE");
    ensure!(service.pack_limit.is_none() || service.auto_pack || has_config, PACK_LIMIT_ALONE);
    let query_log = arguments.query_log.as_deref().map(QueryLog::open).transpose()?.map(Arc::new);
    Process::run(service, async |process, engine| {
        // With nothing to read again, SIGHUP ends the process, as a closed terminal expects.
        let hangups = (has_config || query_log.is_some()).then(|| signal(SignalKind::hangup())).transpose()?;
        let security = service.security()?;
        let base = flags.session(engine, &security, |builder| with_limits(builder, arguments, query_log.clone()))?;
        let (edition, server) = Edition::load(arguments, engine, &base, &security, None).await?;
        let (listener, reloader) = server.bind_reloadable(arguments.listen, &security).await?;
        let mut background = edition.start(arguments, engine)?;
        let _ =
            tokio::time::timeout(WARMING_PATIENCE, async { while background.warming.join_next().await.is_some() {} })
                .await;

        let mut serving = Serving { arguments, engine, process, base, reloader, edition, background: Some(background) };
        let reloads = async {
            if let Some(mut hangups) = hangups {
                while hangups.recv().await.is_some() {
                    serving.hang_up(query_log.as_deref()).await;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            served = process.serve(listener, engine) => served,
            () = reloads => Ok(()),
        }
    })
}

fn with_limits(
    builder: SessionBuilder,
    arguments: &ServeArguments,
    query_log: Option<Arc<QueryLog>>,
) -> SessionBuilder {
    let queries_max = arguments.max_queries.map_or_else(limits::cores, usize::from);
    let builder = builder.with_concurrent_queries_max(queries_max).with_waiting_queries_max(arguments.max_waiting);
    match query_log {
        Some(query_log) => builder.with_query_log(move |query| query_log.write(query)),
        None => builder,
    }
}

struct Serving<'a> {
    arguments: &'a ServeArguments,
    engine: &'a Engine,
    process: &'a Process<'a>,
    base: Session,
    reloader: Reloader,
    edition: Edition,
    background: Option<Background>,
}

impl Serving<'_> {
    async fn hang_up(&mut self, query_log: Option<&QueryLog>) {
        if let Some(Err(error)) = query_log.map(QueryLog::reopen) {
            log::say(&format!("error: {}; the query log goes on in its old file", message_of(&error)));
        }
        let Some(path) = &self.arguments.config else { return };
        match self.reload().await {
            Ok(()) => log::say(&format!("reloaded {}", path.display())),
            Err(error) => log::say(&format!("error: {}; nothing has changed", message_of(&error))),
        }
    }

    async fn reload(&mut self) -> Result<()> {
        let security = self.arguments.service.security()?;
        let (edition, server) =
            Edition::load(self.arguments, self.engine, &self.base, &security, Some(&self.edition)).await?;
        self.reloader.replace(&server, &security)?;
        self.process.note_tenants(&self.edition.tenants, &edition.tenants);
        (self.edition, self.background) = (edition, None);
        match self.edition.start(self.arguments, self.engine) {
            Ok(background) => self.background = Some(background),
            Err(error) => log::say(&format!("warning: nothing is being packed or warmed: {}", message_of(&error))),
        }
        Ok(())
    }
}

pub(crate) fn work(arguments: &WorkerArguments) -> Result<()> {
    let service = &arguments.service;
    ensure!(service.pack_limit.is_none() || service.auto_pack, PACK_LIMIT_ALONE);
    Process::run(service, async |process, engine| {
        let worker = arguments.roots.iter().fold(Worker::new(engine), Worker::with_root);
        let worker = arguments.index_dir.iter().fold(worker, Worker::with_index_dir);
        let worker = arguments.query_memory.into_iter().fold(worker, Worker::with_query_memory_bytes);
        let worker = arguments.spill_limit.into_iter().fold(worker, Worker::with_spill_bytes_max);
        let listener = worker.bind(arguments.listen, &service.security()?).await?;
        let packing = service.auto_pack.then(|| service.start_packing(engine)).transpose()?;
        if let Some(packing) = &packing {
            for root in &arguments.roots {
                packing.watch_staged(&arguments.index_dir.iter().fold(engine.table(root), Table::with_index_dir));
            }
        }
        process.serve(listener, engine).await
    })
}
