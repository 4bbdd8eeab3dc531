//! A DataFusion context that is set up for serving Ringscan tables.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList, SchemaProvider,
    TableProvider,
};
use datafusion::common::{ParamValues, config_datafusion_err, plan_err};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::{DFParser, Statement};
use ringscan::{Engine, Table};
use ringscan_datafusion_fixes::explain_syntax_error;

use crate::catalog::{PLANNING, PathTables, Planning, Tables, quoted_names};
use crate::planning::{ONLY_QUERIES, plan_statement};
use crate::query::{Prepared, with_remedy};
use crate::running::{Begun, Host};
use crate::source::InFileOrder;
use crate::spills::with_locked_spills;
use crate::table::{QueryListing, providers_in};
use crate::tenant::Caller;
use crate::views::{Confined, Explaining, conceal_metadata};
use crate::{QueryStream, RingscanOptions, RingscanTable, SessionBuilder, Tenant, statement, system, text};

/// What [`Session::sql_with`] takes besides the statement.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct QueryOptions {
    parameters: Option<ParamValues>,
    timeout: Option<Duration>,
}

impl QueryOptions {
    /// No parameters, and no time limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// A list of values for `?` or `$1`, or pairs of names and values for `$name`.
    pub fn with_parameters(self, values: impl Into<ParamValues>) -> Self {
        Self { parameters: Some(values.into()), ..self }
    }

    /// Ends the query with [`Stopped::TimedOut`](crate::Stopped::TimedOut) this long after it was asked for. Planning,
    /// time in line and time that its rows go unread all count.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

/// Runs SQL over Ringscan tables. Clones share tables, settings and limits.
///
/// ```
/// use futures::TryStreamExt;
/// use ringscan::Engine;
/// use ringscan_sql::Session;
///
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
/// let engine = Engine::builder().build()?;
/// let session = Session::builder(&engine).with_concurrent_queries_max(4).build()?;
/// session.register("events", engine.table(path));
///
/// let rows = session.in_group("acme", 1).sql("SELECT max(bitrate_kbps) FROM events").await?;
/// assert_eq!(rows.try_collect::<Vec<_>>().await?[0].num_rows(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Session {
    context: SessionContext,
    tables: Arc<Tables>,
    host: Arc<Host>,
    caller: Caller,
}

impl Session {
    /// The default settings, on `engine`.
    pub fn builder(engine: &Engine) -> SessionBuilder {
        SessionBuilder::new(engine)
    }

    /// A session with no tables yet.
    pub(crate) fn on(context: SessionContext, paths: PathTables, host: Arc<Host>) -> Result<Self> {
        let names = context.copied_config().options().catalog.clone();
        let tables = Arc::new(Tables::new(paths, &context.state_ref()));
        let catalog = context.catalog(&names.default_catalog);
        let catalog = catalog.ok_or_else(|| config_datafusion_err!("a session needs the default catalog"))?;
        catalog.register_schema(&names.default_schema, tables.clone())?;
        Ok(Self { context, tables, host, caller: Caller::default() })
    }

    /// A session that shares this one's limits and queries, and has tables of its own. A server reloads by making one.
    #[doc(hidden)]
    pub fn without_tables(&self) -> Result<Self> {
        let (mut state, catalogs) = (self.context.state(), MemoryCatalogProviderList::new());
        let name = state.config_options().catalog.default_catalog.clone();
        catalogs.register_catalog(name, Arc::new(MemoryCatalogProvider::new()));
        state.register_catalog_list(Arc::new(catalogs));
        let fresh =
            Self::on(SessionContext::new_with_state(state), Arc::clone(&self.tables.paths), Arc::clone(&self.host))?;
        Ok(Self { caller: self.caller.clone(), ..fresh })
    }

    /// A session with no tables, in which a query that only picks rows and columns keeps the order of the files. Its
    /// [partitions](crate::Query::into_partitions) then follow one another.
    #[doc(hidden)]
    pub fn in_file_order(&self, partitions_max: usize) -> Result<Self> {
        let fresh = self.without_tables()?;
        let state = fresh.context.state_ref();
        let mut state = state.write();
        let config = state.config().clone().with_target_partitions(partitions_max).with_round_robin_repartition(false);
        *state.config_mut() = config.with_extension(Arc::new(InFileOrder));
        Ok(fresh)
    }

    fn with_caller(&self, caller: Caller) -> Self {
        Self { caller, ..self.clone() }
    }

    /// Gives a table a name, in place of any that had it. Nothing is read until a statement uses it.
    ///
    /// SQL finds `Events` without quotes too, so that name also replaces a table or view that SQL created as `events`.
    pub fn register(&self, name: impl Into<String>, table: Table) {
        self.tables.register(name.into(), table);
    }

    /// Gives rows in memory a name, in place of any table that had it.
    #[doc(hidden)]
    pub fn register_rows(&self, name: impl Into<String>, schema: &Schema, batches: &[RecordBatch]) -> Result<()> {
        let (schema, batches) = crate::adapt::adapt_all(schema, batches)?;
        self.tables.register_rows(name.into(), Arc::new(MemTable::try_new(schema, vec![batches])?));
        Ok(())
    }

    /// Takes away the table or view that has this name, and returns whether there was one. Its files stay.
    pub fn unregister(&self, name: &str) -> bool {
        self.tables.table_exist(name) && self.tables.deregister_table(name).is_ok()
    }

    /// Gives a query a name, in place of any table or view that had it. Each statement that uses it plans it anew, so it
    /// sees the columns that new files bring. Only its syntax is checked here.
    pub fn register_view(&self, name: impl Into<String>, query: &str) -> Result<()> {
        match <[_; 1]>::try_from(Self::parse(query)?) {
            Ok([query]) if statement::is_select(&query) => {
                statement::check_size(&query)?;
                self.tables.register_view(name.into(), query);
                Ok(())
            }
            _ => plan_err!("a view must be exactly one query"),
        }
    }

    /// The same session, with its scans in a [group](ringscan::ScanOptions::with_group).
    #[must_use]
    pub fn in_group(&self, name: impl Into<String>, weight: u32) -> Self {
        self.with_caller(Caller { group: Some((name.into(), weight)), ..self.caller.clone() })
    }

    /// Whether SQL has left this name to the table that was registered under it.
    #[doc(hidden)]
    pub fn is_registered(&self, name: &str) -> bool {
        self.tables.is_registered(name)
    }

    /// The same session, for SQL that you did not write. It only queries the tables that have names: no paths,
    /// DDL, `INSERT`, `COPY` or `SET`.
    ///
    /// ```
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let session = ringscan_sql::Session::builder(&ringscan::Engine::builder().build()?).build()?;
    /// let tenant = session.restricted().in_group("acme", 1);
    /// assert!(tenant.sql("SELECT 1").await.is_ok() && tenant.sql("SET ringscan.caching = false").await.is_err());
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn restricted(&self) -> Self {
        self.with_caller(Caller { is_restricted: true, ..self.caller.clone() })
    }

    /// The same session, [restricted](Self::restricted), as one tenant sees it. Its scans are in a group of its name.
    ///
    /// It cannot see other tables, other tenants' queries, or the rows that its views leave out.
    ///
    /// ```
    /// use futures::TryStreamExt;
    /// use ringscan_sql::{Session, Tenant};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// let engine = ringscan::Engine::builder().build()?;
    /// let session = Session::builder(&engine).build()?.isolated();
    /// session.register("events", engine.table(path));
    /// session.register_view("german_events", "SELECT * FROM events WHERE country = 'DE'")?;
    ///
    /// let acme = session.for_tenant(Tenant::new("acme").with_tables(["german_events"]));
    /// let countries: Vec<_> = acme.sql("SELECT DISTINCT country FROM german_events").await?.try_collect().await?;
    /// assert!(countries[0].num_rows() == 1 && acme.sql("SELECT * FROM events").await.is_err());
    /// # Ok(())
    /// # }
    /// ```
    #[must_use]
    pub fn for_tenant(&self, tenant: Tenant) -> Self {
        let own_group = (!tenant.name.is_empty()).then(|| (tenant.name.clone(), tenant.weight));
        let group = own_group.or_else(|| self.caller.group.clone());
        self.with_caller(Caller { tenant: Some(Arc::new(tenant)), group, is_restricted: true, ..self.caller.clone() })
    }

    /// The same session, in which no query can take the others' threads, places or memory.
    ///
    /// - Each query runs on threads of its own, ahead of its reader by a batch. Long ones give way to short ones.
    /// - A query gives up its place while its rows go unread, and may lose it for a time to a tenant that has had less.
    /// - A query that holds more than the query memory is ended. To see all that it holds, the program's allocator has to
    ///   be a [`MeteredAllocator`](crate::MeteredAllocator).
    #[must_use]
    pub fn isolated(&self) -> Self {
        self.with_caller(Caller { is_isolated: true, ..self.caller.clone() })
    }

    /// The context underneath, for registering functions. Queries run on it directly skip the waiting line.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// Runs one statement. It keeps its place among the running queries until the stream ends or is dropped.
    ///
    /// Unless the session is [`restricted`](Self::restricted), that may be any statement. `SET` and `CREATE` hold for
    /// all clones, `COPY` writes wherever the process can, and `CREATE TABLE AS` runs outside the line and the group.
    pub async fn sql(&self, sql: &str) -> Result<SendableRecordBatchStream> {
        Ok(Box::pin(self.sql_with(sql, &QueryOptions::new()).await?))
    }

    /// The same, with parameters or a time limit. The stream's [handle](QueryStream::handle) tells what the query has used.
    ///
    /// ```
    /// use futures::TryStreamExt;
    /// use ringscan_sql::datafusion::scalar::ScalarValue;
    /// use ringscan_sql::{QueryOptions, QueryState, Session};
    ///
    /// # #[tokio::main]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../samples/events.arrow");
    /// let engine = ringscan::Engine::builder().build()?;
    /// let session = Session::builder(&engine).build()?;
    /// session.register("events", engine.table(path));
    ///
    /// let options = QueryOptions::new().with_timeout(std::time::Duration::from_secs(30));
    /// let options = options.with_parameters(vec![ScalarValue::from("DE")]);
    /// let rows = session.sql_with("SELECT max(play_ms) FROM events WHERE country = ?", &options).await?;
    /// let query = rows.handle();
    /// rows.try_collect::<Vec<_>>().await?;
    /// assert!(query.record().state == QueryState::Finished && query.record().read_bytes > 0);
    /// # Ok(())
    /// # }
    /// ```
    pub async fn sql_with(&self, sql: &str, options: &QueryOptions) -> Result<QueryStream> {
        let begun = self.begin(sql, options.timeout)?;
        let planning = async {
            let Some(values) = &options.parameters else { return self.prepare_text(sql).await?.query().await };
            begun.note_parameters();
            self.prepare_text(&text::with_numbered_marks(sql)?).await?.bind(values.clone())?.query().await
        };
        let planned = begun.note(begun.handle().attend(planning).await)?;
        planned.run_as(begun).await
    }

    async fn prepare_text(&self, sql: &str) -> Result<Prepared> {
        let state = self.context.state();
        let statement = state.sql_to_statement(sql, &state.config_options().sql_parser.dialect);
        self.plan(statement.map_err(|error| explain_syntax_error(sql, error))?, false).await
    }

    /// Starts a query's clock and its record.
    #[doc(hidden)]
    pub fn begin(&self, sql: &str, timeout: Option<Duration>) -> Result<Begun> {
        Begun::new(&self.host, &self.caller, sql, timeout)
    }

    /// How many of one tenant's queries may wait in line.
    #[doc(hidden)]
    pub fn waiting_queries_max(&self) -> usize {
        self.host.limits.waiting_max
    }

    /// The tables that have names, as this caller sees them.
    #[doc(hidden)]
    pub fn visible_tables(&self) -> Arc<dyn SchemaProvider> {
        self.tables_for(Explaining::No)
    }

    /// The columns of one of those.
    #[doc(hidden)]
    pub async fn table_schema(&self, name: &str) -> Result<Option<SchemaRef>> {
        let table = PLANNING.scope(Planning::default(), self.visible_tables().table(name)).await?;
        Ok(table.map(|table| match self.caller.visible_tables() {
            Some(_) => conceal_metadata(&table.schema()),
            None => table.schema(),
        }))
    }

    fn tables_for(&self, explaining: Explaining) -> Arc<dyn SchemaProvider> {
        match self.caller.visible_tables() {
            Some(visible) => {
                Arc::new(Confined { tables: Arc::clone(&self.tables), visible: visible.into(), explaining })
            }
            None => self.tables.clone(),
        }
    }

    /// Splits a script into statements for [`prepare`](Self::prepare).
    #[doc(hidden)]
    pub fn parse(script: &str) -> Result<Vec<Statement>> {
        let script = script.trim_start_matches('\u{feff}');
        Ok(DFParser::parse_sql(script).map_err(|error| explain_syntax_error(script, error))?.into())
    }

    /// Lists the files of the tables that a statement names, and plans it. `SET`, `CREATE` and `KILL` take effect here.
    #[doc(hidden)]
    pub async fn prepare(&self, statement: Statement) -> Result<Prepared> {
        statement::check_size(&statement)?;
        let text = statement.to_string().into();
        Ok(Prepared { text, ..self.plan(statement, false).await? })
    }

    /// The same, with values for its parameters, which `CREATE TABLE AS` and `CREATE VIEW` may have too.
    #[doc(hidden)]
    pub async fn prepare_with(&self, statement: Statement, values: &ParamValues) -> Result<Prepared> {
        statement::check_size(&statement)?;
        let text = statement.to_string().into();
        Ok(Prepared { text, ..self.plan_with(statement, false, Some(values)).await? })
    }

    /// Like [`prepare`](Self::prepare), for a query that has [begun](Self::begin). One that `is_described` must not be run,
    /// since it may have only the recent schemas of tables in object storage.
    #[doc(hidden)]
    pub async fn plan(&self, statement: Statement, is_described: bool) -> Result<Prepared> {
        self.plan_with(statement, is_described, None).await
    }

    async fn plan_with(
        &self,
        mut statement: Statement,
        is_described: bool,
        values: Option<&ParamValues>,
    ) -> Result<Prepared> {
        let killed = statement::query_to_kill(&statement).filter(|_| self.caller.has_system_tables());
        if let Some(id) = killed {
            if !is_described {
                self.host.registry.kill(&self.caller, id)?;
            }
            statement = Self::parse(&format!("SELECT CAST({id} AS BIGINT) AS killed"))?.swap_remove(0);
        }
        let is_restricted = self.caller.is_restricted;
        if is_restricted && !statement::is_query(&statement) {
            return plan_err!("{ONLY_QUERIES}");
        }
        statement::check_size(&statement)?;
        let paths = if is_restricted { Vec::new() } else { quoted_names(&statement) };
        let planning = Planning { paths, is_described, ..Planning::default() };
        let named = Arc::clone(&planning.named);
        let planned = PLANNING.scope(planning, async {
            let logical = plan_statement(&self.state_for(&statement)?, statement, is_restricted).await?;
            let logical = match values {
                Some(values) => logical.replace_params_with_values(values)?,
                None => logical,
            };
            Ok((providers_in(&logical), self.execute(logical).await?))
        });
        let (tables, planned) = planned.await.map_err(with_remedy)?;
        let (mut state, logical) = planned.into_parts();
        if let (Some(group), Some(options)) =
            (&self.caller.group, state.config_mut().options_mut().extensions.get_mut::<RingscanOptions>())
        {
            (options.group, options.group_weight) = group.clone();
        }
        // A view that this statement has made would go on using these files for as long as they are kept.
        let has_rows = !logical.schema().fields().is_empty();
        let input_schemas = named.lock().values().map(input_schema).collect();
        let ours = tables.iter().filter(|_| has_rows).filter_map(|table| table.downcast_ref::<RingscanTable>());
        let mut listings: Vec<_> = ours.map(|table| table.query_listing(&state)).collect();
        listings.extend(named.lock().values().filter(|_| has_rows).filter_map(|(_, listing)| listing.clone()));
        Ok(Prepared {
            state: Arc::new(state),
            logical,
            text: Arc::default(),
            _listings: listings,
            tables,
            input_schemas,
            is_kill: killed.is_some(),
            host: Arc::clone(&self.host),
            caller: self.caller.clone(),
        })
    }

    /// The state that a statement is planned on. Its catalog has only what the caller may see, and has the system tables
    /// only if the statement names them, so that no list of tables shows them.
    fn state_for(&self, statement: &Statement) -> Result<SessionState> {
        let mut state = self.context.state();
        let tables = state.resolve_table_references(statement)?;
        let wants_system =
            self.caller.has_system_tables() && tables.iter().any(|table| table.schema() == Some(system::SCHEMA));
        let is_confined = self.caller.visible_tables().is_some();
        if !wants_system && !is_confined {
            return Ok(state);
        }
        let names = state.config_options().catalog.clone();
        let (catalogs, catalog) = (MemoryCatalogProviderList::new(), MemoryCatalogProvider::new());
        if wants_system {
            catalog.register_schema(system::SCHEMA, system::schema(&self.host, &self.tables, &self.caller)?)?;
        }
        if is_confined {
            catalog.register_schema(&names.default_schema, self.tables_for(statement::explaining(statement)))?;
        } else {
            let all = state.catalog_list();
            for (name, other) in
                all.catalog_names().into_iter().filter_map(|name| Some((name.clone(), all.catalog(&name)?)))
            {
                for schema_name in other.schema_names().iter().filter(|_| name == names.default_catalog) {
                    other.schema(schema_name).map(|schema| catalog.register_schema(schema_name, schema)).transpose()?;
                }
                catalogs.register_catalog(name, other);
            }
        }
        catalogs.register_catalog(names.default_catalog, Arc::new(catalog));
        state.register_catalog_list(Arc::new(catalogs));
        Ok(state)
    }

    /// A `SET` or `RESET` of where or how much to spill makes DataFusion go back to spill folders of its own.
    async fn execute(&self, logical: LogicalPlan) -> Result<DataFrame> {
        let is_setting = matches!(logical, LogicalPlan::Statement(_));
        let before = self.context.runtime_env();
        let planned = self.context.execute_logical_plan(logical).await?;
        let after = self.context.runtime_env();
        if is_setting && !Arc::ptr_eq(&before.disk_manager, &after.disk_manager) {
            let (runtime, state) = (with_locked_spills(&after)?, self.context.state_ref());
            let mut state = state.write();
            *state = SessionStateBuilder::from(state.clone()).with_runtime_env(runtime).build();
        }
        Ok(planned)
    }
}

/// A table's columns as its files have them.
fn input_schema((table, listing): &(Arc<dyn TableProvider>, Option<QueryListing>)) -> SchemaRef {
    listing
        .as_ref()
        .and_then(|listing| listing.get())
        .map_or_else(|| table.schema(), |listing| Arc::clone(listing.schema()))
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("tables", &self.tables).finish_non_exhaustive()
    }
}
