//! A session's tables and views. Each statement gets a fresh snapshot of those that it names, schema and all.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, TableProvider};
use datafusion::common::{internal_datafusion_err, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::datasource::empty::EmptyTable;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::TableType;
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast;
use parking_lot::{Mutex, RwLock};
use ringscan::Table;

use crate::formats::{self, OtherTable};
use crate::planning::plan_statement;
use crate::table::QueryListing;
use crate::{Distributed, RingscanTable};

/// How long the schema of a table in object storage may stand in for a listing, where a statement is only described.
const REMEMBERED_SCHEMA_AGE_MAX: Duration = Duration::from_secs(300);

/// The tables that a statement has named so far, with the listings of those that are Arrow.
pub(crate) type Named = Arc<Mutex<BTreeMap<String, (Arc<dyn TableProvider>, Option<QueryListing>)>>>;

/// The statement that is being planned.
#[derive(Clone, Default)]
pub(crate) struct Planning {
    pub(crate) named: Named,
    /// The names in it that may be paths.
    pub(crate) paths: Vec<String>,
    /// Set if it will not run, so that a recent schema will do.
    pub(crate) is_described: bool,
    /// The views that are being planned for it, outermost first.
    pub(crate) views: Vec<String>,
}

tokio::task_local! {
    /// Set while a [`Session`](crate::Session) plans a statement.
    pub(crate) static PLANNING: Planning;
}

/// SQL lowers the case of a name without quotes, so a name that matches in no other way may ignore case.
pub(crate) fn find_name<'a>(known: impl Iterator<Item = &'a String> + Clone, name: &str) -> Option<&'a String> {
    let mut alike = known.clone().filter(|known| known.to_lowercase() == name);
    known.into_iter().find(|known| *known == name).or_else(|| alike.next().filter(|_| alike.next().is_none()))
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

#[derive(Clone)]
enum Registered {
    Table(Table),
    /// It is planned anew for each statement, and so sees the columns that new files bring.
    View(Arc<Statement>),
    /// Rows in memory.
    Rows(Arc<dyn TableProvider>),
}

pub(crate) struct Tables {
    registered: Mutex<BTreeMap<String, Registered>>,
    /// Whatever SQL has created.
    others: MemorySchemaProvider,
    /// The last schema of each table in object storage, and when it was seen.
    schemas: Mutex<BTreeMap<String, (SchemaRef, Instant)>>,
    pub(crate) paths: PathTables,
    distributed: Option<Arc<Distributed>>,
    /// What views are planned on. It has these tables in its catalog.
    state: Weak<RwLock<SessionState>>,
}

impl fmt::Debug for Tables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.table_names()).finish()
    }
}

impl Tables {
    pub(crate) fn new(paths: PathTables, state: &Arc<RwLock<SessionState>>) -> Self {
        Self {
            registered: Mutex::default(),
            others: MemorySchemaProvider::new(),
            schemas: Mutex::default(),
            paths,
            distributed: state.read().config().get_extension(),
            state: Arc::downgrade(state),
        }
    }

    pub(crate) fn register(&self, name: String, table: Table) {
        self.insert(name, Registered::Table(table));
    }

    pub(crate) fn register_view(&self, name: String, query: Statement) {
        self.insert(name, Registered::View(Arc::new(query)));
    }

    pub(crate) fn register_rows(&self, name: String, rows: Arc<dyn TableProvider>) {
        self.insert(name, Registered::Rows(rows));
    }

    fn insert(&self, name: String, registered: Registered) {
        self.registered.lock().insert(name.clone(), registered);
        self.schemas.lock().remove(&name);
        // SQL has lowered the case of a name that it was given without quotes.
        for shadow in [name.to_lowercase(), name] {
            let _ = self.others.deregister_table(&shadow);
        }
    }

    pub(crate) fn is_registered(&self, name: &str) -> bool {
        self.registered.lock().contains_key(name)
    }

    /// Whether a table or a view has this name, in this case.
    pub(crate) fn has_exactly(&self, name: &str) -> bool {
        self.is_registered(name) || self.others.table_exist(name)
    }

    /// The registered tables, without the views.
    pub(crate) fn registered(&self) -> Vec<(String, Table)> {
        let table = |(name, registered): (&String, &Registered)| match registered {
            Registered::Table(table) => Some((name.clone(), table.clone())),
            Registered::View(_) | Registered::Rows(_) => None,
        };
        self.registered.lock().iter().filter_map(table).collect()
    }

    fn find_registered(&self, name: &str) -> Option<(String, Registered)> {
        let registered = self.registered.lock();
        let name = find_name(registered.keys(), name)?;
        Some((name.clone(), registered.get(name)?.clone()))
    }

    async fn find(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if let Some(other) = self.others.table(name).await? {
            return Ok(Some(other));
        }
        match self.find_registered(name).or_else(|| self.find_path(name)) {
            Some((name, Registered::Table(table))) => self.list(name, table).await.map(Some),
            Some((name, Registered::View(query))) => self.plan_view(name, &query).await.map(Some),
            Some((_, Registered::Rows(rows))) => Ok(Some(rows)),
            None => Ok(None),
        }
    }

    async fn list(&self, name: String, table: Table) -> Result<Arc<dyn TableProvider>> {
        let Planning { named, is_described, .. } = PLANNING.try_with(Clone::clone).unwrap_or_default();
        if let Some((provider, _)) = named.lock().get(&name) {
            return Ok(provider.clone());
        }
        if let Some((schema, seen)) = self.schemas.lock().get(&name).filter(|_| is_described)
            && seen.elapsed() < REMEMBERED_SCHEMA_AGE_MAX
        {
            return Ok(Arc::new(EmptyTable::new(Arc::clone(schema))));
        }
        let is_remembered = table.is_in_object_storage() && self.is_registered(&name);
        let (provider, snapshot) = open(table).await?;
        if is_remembered {
            self.schemas.lock().insert(name.clone(), (provider.schema(), Instant::now()));
        }
        named.lock().insert(name, (Arc::clone(&provider), snapshot));
        Ok(provider)
    }

    async fn plan_view(&self, name: String, query: &Statement) -> Result<Arc<dyn TableProvider>> {
        let mut planning = Planning { paths: Vec::new(), ..PLANNING.try_with(Clone::clone).unwrap_or_default() };
        if planning.views.contains(&name) {
            return plan_err!("the view {name} is defined by itself");
        }
        planning.views.push(name);
        let state = self.state.upgrade().ok_or_else(|| internal_datafusion_err!("the view's session is gone"))?;
        let state = state.read().clone();
        let plan = PLANNING.scope(planning, plan_statement(&state, query.clone(), true)).await?;
        Ok(Arc::new(ViewTable::new(plan, None)))
    }

    fn find_path(&self, name: &str) -> Option<(String, Registered)> {
        if !PLANNING.try_with(|planning| planning.paths.iter().any(|path| path == name)).unwrap_or(true) {
            return None;
        }
        let is_path =
            name.contains(['/', '.', '*', '?', '[']) || name == "-" || name == "~" || Path::new(name).exists();
        Some((name.to_owned(), Registered::Table(is_path.then(|| (self.paths)(name))??)))
    }
}

/// A table as Arrow, or failing that in another format.
async fn open(table: Table) -> Result<(Arc<dyn TableProvider>, Option<QueryListing>)> {
    let as_arrow = RingscanTable::for_statement(table.clone()).await;
    let may_be_other = match &as_arrow {
        Ok((_, listing)) => listing.get().is_some_and(|listing| listing.schema().fields().is_empty()),
        Err(error) => crate::engine_error(error).is_some_and(formats::may_be_other),
    };
    if may_be_other && let Some(other) = OtherTable::open(&table.with_deferred_conflicts()).await? {
        return Ok((Arc::new(other), None));
    }
    as_arrow.map(|(provider, listing)| (provider as _, Some(listing)))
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
        match self.find_registered(name).filter(|_| !self.others.table_exist(name)) {
            Some((_, Registered::Table(_) | Registered::Rows(_))) => Ok(Some(TableType::Base)),
            Some((_, Registered::View(_))) => Ok(Some(TableType::View)),
            None => self.others.table_type(name).await,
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
