//! What a server serves from one reload to the next. A new edition is made and checked whole before it takes the old one's place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use arrow::datatypes::SchemaRef;
use ringscan::internal::conflict_of;
use ringscan::{AutoPack, Engine, ErrorKind, ScanOptions, Table};
use ringscan_server::{Security, Server};
use ringscan_sql::{FileFormat, QueryState, Session, describe, engine_error, error_message};
use tokio::task::JoinSet;

use super::config::{Config, TableConfig, ViewConfig};
use crate::arguments::ServeArguments;

pub(super) struct Edition {
    pub(super) tenants: BTreeSet<String>,
    paths: BTreeSet<PathBuf>,
    packed: Vec<Table>,
    warmed: Vec<(String, Table, Vec<String>)>,
}

/// The work that an edition does beside queries. Dropping this stops it.
pub(super) struct Background {
    _packing: Option<AutoPack>,
    pub(super) warming: JoinSet<()>,
}

fn warn(message: impl std::fmt::Display) {
    tracing::warn!(target: "ringscan::server", "{message}");
}

impl Edition {
    /// `base` has the limits. A table that `earlier` had too may be unreadable for now: that must not keep a token from being
    /// taken away.
    pub(super) async fn load(
        arguments: &ServeArguments,
        engine: &Engine,
        base: &Session,
        security: &Security,
        earlier: Option<&Self>,
    ) -> Result<(Self, Server)> {
        let flags = &arguments.session;
        let flag_tables = Vec::from_iter(flags.tables.iter().map(|(name, _)| name.as_str()));
        let config = match &arguments.config {
            Some(path) => Config::read(path, &flag_tables, security)?,
            None => Config::default(),
        };
        let session = base.without_tables()?;
        let tenants = config.tenants.iter().map(|(_, tenant)| tenant.name().to_owned()).collect();
        let mut this = Self { tenants, paths: BTreeSet::new(), packed: Vec::new(), warmed: Vec::new() };
        let was_served = |path: &PathBuf| earlier.is_some_and(|earlier| earlier.paths.contains(path));

        let mut schemas = Vec::new();
        for (name, path) in &flags.tables {
            let table = flags.table(engine, Some(name), path)?.with_empty_allowed();
            schemas
                .push(columns_of(name, &table, was_served(path)).await.with_context(|| format!("the table {name:?}"))?);
            this.add(&session, name, path, table, arguments.service.auto_pack);
        }
        if let Some(schemas) = schemas.into_iter().collect::<Option<Vec<_>>>().filter(|_| !flag_tables.is_empty()) {
            flags.reading.check(&schemas)?;
        }
        for described in &config.tables {
            let TableConfig { name, path: (path, _), .. } = described;
            let table =
                checked_table(described.options.apply(flags.table(engine, None, path)?), described, was_served(path))
                    .await?;
            if !described.warm.is_empty() {
                this.warmed.push((
                    name.clone(),
                    table.clone(),
                    described.warm.iter().map(|(column, _)| column.clone()).collect(),
                ));
            }
            this.add(&session, name, path, table, arguments.service.auto_pack || described.auto_pack);
        }
        for ViewConfig { name, sql, place } in &config.views {
            session.register_view(name, sql).map_err(|error| place.error(error_message(&error)))?;
        }
        for view in &config.views {
            check_view(&session, view).await?;
        }

        let server = Server::new(&session).with_statement_bytes_max(arguments.max_statement_size);
        let server = server.with_query_timeout(arguments.query_timeout).with_plain_types(arguments.plain_types);
        Ok((this, config.tenants.into_iter().fold(server, |server, (token, tenant)| server.with_tenant(token, tenant))))
    }

    fn add(&mut self, session: &Session, name: &str, path: &Path, table: Table, is_packed: bool) {
        self.paths.insert(path.into());
        // A file of another format has nothing to pack.
        if is_packed
            && path.extension().is_none_or(|it| it != "gz" && it.to_string_lossy().parse::<FileFormat>().is_err())
        {
            self.packed.push(table.clone());
        }
        session.register(name, table);
    }

    pub(super) fn start(&self, arguments: &ServeArguments, engine: &Engine) -> Result<Background> {
        let packing = (!self.packed.is_empty()).then(|| arguments.service.start_packing(engine)).transpose()?;
        if let Some(packing) = &packing {
            self.packed.iter().for_each(|table| packing.watch(table));
        }
        let warm = |(name, table, columns): (String, Table, Vec<String>)| async move {
            if let Err(error) = warm(table, columns).await {
                warn(format_args!("the table {name:?} could not be warmed: {error}"));
            }
        };
        Ok(Background { _packing: packing, warming: self.warmed.iter().cloned().map(warm).collect() })
    }
}

async fn warm(table: Table, columns: Vec<String>) -> ringscan::Result<()> {
    let snapshot = table.with_deferred_conflicts().snapshot().await?;
    if snapshot.paths().len() == 0 { Ok(()) } else { snapshot.warm(&ScanOptions::new().with_columns(columns)).await }
}

/// `None` if the table has no files yet, or cannot be read and `may_fail`.
async fn columns_of(name: &str, table: &Table, may_fail: bool) -> Result<Option<SchemaRef>> {
    let described = match describe(&table.clone().with_deferred_conflicts()).await {
        Ok(described) => described,
        Err(error) if may_fail && engine_error(&error).is_none_or(|it| it.kind() != ErrorKind::InvalidArgument) => {
            warn(format_args!("the table {name:?} cannot be read now: {}", error_message(&error)));
            return Ok(None);
        }
        Err(error) => bail!(error_message(&error)),
    };
    for conflict in described.schema.fields().iter().filter_map(|field| conflict_of(field)) {
        warn(format_args!("in the table {name:?}, queries that use this will fail: {conflict}"));
    }
    Ok((!described.files.is_empty()).then_some(described.schema))
}

/// `table` has what the flags say of all tables.
async fn checked_table(mut table: Table, described: &TableConfig, may_fail: bool) -> Result<Table> {
    let TableConfig { name, path: (_, place), sorted_by, casts, index_dir, warm, .. } = described;
    for (column, to, _) in casts {
        table = table.with_column_type(column, to.clone());
    }
    table = index_dir.iter().fold(table.with_empty_allowed(), Table::with_index_dir);
    let schema = columns_of(name, &table, may_fail).await.map_err(|error| place.error(error))?;
    if let Some((_, place)) = sorted_by.first() {
        table = table.with_sort_order(sorted_by.iter().map(|(key, _)| key.clone()));
        if schema.is_some() {
            describe(&table.clone().with_deferred_conflicts())
                .await
                .map_err(|error| place.error(error_message(&error)))?;
        }
    }
    let mut named = casts
        .iter()
        .map(|(column, _, place)| (column, place))
        .chain(warm.iter().map(|(column, place)| (column, place)));
    match named.find(|(column, _)| schema.as_ref().is_some_and(|schema| schema.fields().find(column).is_none())) {
        Some((column, place)) => Err(place.error(format_args!("no file of the table has the column {column:?}"))),
        None => Ok(table),
    }
}

/// Only a view whose SQL is wrong is an error. One whose table has no files yet cannot be judged.
async fn check_view(session: &Session, ViewConfig { name, place, .. }: &ViewConfig) -> Result<()> {
    let all_of_it = Session::parse(&format!("SELECT * FROM \"{}\"", name.replace('"', "\"\"")))?.swap_remove(0);
    match async { session.plan(all_of_it, true).await?.query().await }.await {
        Err(error) if QueryState::after(&error) == QueryState::Invalid => {
            return Err(place.error(error_message(&error)));
        }
        Err(error) => warn(format_args!("the view {name:?} cannot be read now: {}", error_message(&error))),
        Ok(_) => {}
    }
    Ok(())
}
