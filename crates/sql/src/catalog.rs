//! A session's tables. Each statement gets a fresh snapshot of those that it names, schema and all.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::TableType;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast;
use parking_lot::Mutex;
use ringscan::Table;

use crate::table::QueryListing;
use crate::{Distributed, RingscanTable};

/// The tables that a statement has named so far.
pub(crate) type Named = Arc<Mutex<BTreeMap<String, (Arc<RingscanTable>, QueryListing)>>>;

tokio::task_local! {
    /// Set while a [`Session`](crate::Session) plans a statement.
    pub(crate) static NAMED: Named;
    /// Likewise: the names in the statement that may be paths.
    pub(crate) static PATHS: Vec<String>;
}

/// The tables that a statement reads and names in quotes. Any other name means the same in every folder.
pub(crate) fn quoted_names(statement: &Statement) -> Vec<String> {
    fn quoted(name: &ast::ObjectName) -> impl Iterator<Item = String> {
        let parts = name.0.iter().filter_map(ast::ObjectNamePart::as_ident);
        parts.filter(|part| part.quote_style.is_some()).map(|part| part.value.clone())
    }
    fn within(sql: &impl ast::Visit) -> Vec<String> {
        let mut names = Vec::new();
        let _ = ast::visit_relations(sql, |name| {
            names.extend(quoted(name));
            ControlFlow::<()>::Continue(())
        });
        names
    }
    match statement {
        Statement::Statement(sql) => match &**sql {
            ast::Statement::CreateTable(create) => within(&create.query),
            ast::Statement::CreateView(create) => within(&create.query),
            other => within(other),
        },
        Statement::Explain(explain) => quoted_names(&explain.statement),
        Statement::CopyTo(copy) => match &copy.source {
            CopyToSource::Query(query) => within(query),
            CopyToSource::Relation(name) => quoted(name).collect(),
        },
        Statement::CreateExternalTable(_) | Statement::Reset(_) => Vec::new(),
    }
}

/// Turns the text in `FROM 'path'` into a table.
pub(crate) type PathTables = Arc<dyn Fn(&str) -> Option<Table> + Send + Sync>;

pub(crate) struct Tables {
    registered: Mutex<BTreeMap<String, Table>>,
    /// Views, and whatever else SQL has created.
    others: MemorySchemaProvider,
    paths: PathTables,
    distributed: Option<Arc<Distributed>>,
}

impl fmt::Debug for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.table_names()).finish()
    }
}

impl Tables {
    pub(crate) fn new(paths: PathTables, distributed: Option<Arc<Distributed>>) -> Self {
        Self { registered: Mutex::default(), others: MemorySchemaProvider::new(), paths, distributed }
    }

    pub(crate) fn register(&self, name: String, table: Table) {
        self.registered.lock().insert(name.clone(), table);
        // SQL has lowered the case of a name that it was given without quotes.
        for shadow in [name.to_lowercase(), name] {
            let _ = self.others.deregister_table(&shadow);
        }
    }

    pub(crate) fn is_registered(&self, name: &str) -> bool {
        self.registered.lock().contains_key(name)
    }

    /// Adds the most similar name to the error for a table that is not there.
    pub(crate) fn with_suggestion(&self, missing: &str, error: DataFusionError) -> DataFusionError {
        /// Names that are much longer are no slips, and comparing them takes quadratic time.
        const NAME_BYTES_MAX: usize = 256;
        let names = self.table_names().into_iter().filter(|name| name.len().max(missing.len()) <= NAME_BYTES_MAX);
        let nearest =
            names.map(|name| (strsim::osa_distance(&name.to_lowercase(), &missing.to_lowercase()), name)).min();
        match nearest.filter(|(edits, _)| *edits <= (missing.chars().count() / 3).max(2)) {
            Some((_, name)) => {
                DataFusionError::Plan(format!("{}; did you mean '{name}'?", error.find_root().message()))
            }
            None => error,
        }
    }

    /// SQL lowers the case of a name without quotes, so a name that matches in no other way may ignore case.
    fn find_registered(&self, name: &str) -> Option<(String, Table)> {
        let registered = self.registered.lock();
        let mut alike = registered.iter().filter(|(known, _)| known.to_lowercase() == name);
        let found = registered.get_key_value(name).or_else(|| alike.next().filter(|_| alike.next().is_none()));
        found.map(|(name, table)| (name.clone(), table.clone()))
    }

    async fn find(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if let Some(other) = self.others.table(name).await? {
            return Ok(Some(other));
        }
        let Some((name, table)) = self.find_registered(name).or_else(|| self.find_path(name)) else { return Ok(None) };
        let named = NAMED.try_with(Arc::clone).unwrap_or_default();
        if let Some((provider, _)) = named.lock().get(&name) {
            return Ok(Some(provider.clone()));
        }
        let (provider, snapshot) = RingscanTable::for_statement(table).await?;
        named.lock().insert(name, (Arc::clone(&provider), snapshot));
        Ok(Some(provider))
    }

    fn find_path(&self, name: &str) -> Option<(String, Table)> {
        if !PATHS.try_with(|paths| paths.iter().any(|path| path == name)).unwrap_or(true) {
            return None;
        }
        let is_path = name.contains(['/', '.', '*', '?', '[']) || Path::new(name).exists();
        Some((name.to_owned(), is_path.then(|| (self.paths)(name))??))
    }
}

#[async_trait]
impl SchemaProvider for Tables {
    fn table_names(&self) -> Vec<String> {
        self.registered.lock().keys().cloned().chain(self.others.table_names()).collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        match (self.find(name).await?, &self.distributed) {
            (Some(table), Some(distributed)) if table.is::<RingscanTable>() => {
                (distributed.adapt)(name, table).map(Some)
            }
            (table, _) => Ok(table),
        }
    }

    async fn table_type(&self, name: &str) -> Result<Option<TableType>> {
        if self.find_registered(name).is_some() {
            Ok(Some(TableType::Base))
        } else {
            self.others.table_type(name).await
        }
    }

    fn register_table(&self, name: String, table: Arc<dyn TableProvider>) -> Result<Option<Arc<dyn TableProvider>>> {
        self.others.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if let Some((name, _)) = self.find_registered(name).filter(|_| !self.others.table_exist(name)) {
            self.registered.lock().remove(&name);
        }
        self.others.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.find_registered(name).is_some() || self.others.table_exist(name)
    }
}
