//! Who a session's queries are for, and what they may see and use.

use std::sync::Arc;
use std::time::Duration;

/// One of the teams that share a [`Session`](crate::Session). See [`Session::for_tenant`](crate::Session::for_tenant).
#[derive(Debug, Clone)]
#[must_use]
pub struct Tenant {
    pub(crate) name: String,
    pub(crate) weight: u32,
    pub(crate) tables: Option<Vec<String>>,
    pub(crate) queries_max: usize,
    pub(crate) memory_bytes_max: usize,
    pub(crate) timeout: Option<Duration>,
    pub(crate) is_admin: bool,
}

impl Tenant {
    /// A tenant of weight 1, with no limits of its own, that sees no tables.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            weight: 1,
            tables: None,
            queries_max: usize::MAX,
            memory_bytes_max: usize::MAX,
            timeout: None,
            is_admin: false,
        }
    }

    /// Its share of the disk, the decode workers and the waiting line, relative to other tenants. Zero counts as 1.
    pub fn with_weight(self, weight: u32) -> Self {
        Self { weight: weight.max(1), ..self }
    }

    /// The tables and views that it sees. It need not see the tables under a view.
    pub fn with_tables(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tables: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Runs at most this many of its queries at once, long and short together. Zero counts as 1.
    pub fn with_concurrent_queries_max(self, queries_max: usize) -> Self {
        Self { queries_max: queries_max.max(1), ..self }
    }

    /// The most of the session's query memory that all its queries may have together.
    pub fn with_query_memory_bytes(self, bytes: usize) -> Self {
        Self { memory_bytes_max: bytes, ..self }
    }

    /// Ends each of its queries this long after it was asked for.
    pub fn with_query_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// An admin sees and can kill every tenant's queries. Unless it is given tables, it sees them all.
    pub fn with_admin(self, is_admin: bool) -> Self {
        Self { is_admin, ..self }
    }

    /// Its name in metrics, logs and `system.queries`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is an [admin](Self::with_admin).
    pub fn is_admin(&self) -> bool {
        self.is_admin
    }

    /// Its own time limit, if it has one.
    pub fn query_timeout(&self) -> Option<Duration> {
        self.timeout
    }
}

/// What sets one clone of a session apart from the others.
#[derive(Debug, Clone, Default)]
pub(crate) struct Caller {
    pub(crate) tenant: Option<Arc<Tenant>>,
    pub(crate) group: Option<(String, u32)>,
    pub(crate) is_restricted: bool,
    pub(crate) is_isolated: bool,
}

impl Caller {
    /// Empty if there is no tenant.
    pub(crate) fn tenant_name(&self) -> &str {
        self.tenant.as_ref().map_or("", |tenant| &tenant.name)
    }

    /// `None` if it sees all.
    pub(crate) fn visible_tables(&self) -> Option<&[String]> {
        let tenant = self.tenant.as_ref()?;
        if tenant.is_admin { tenant.tables.as_deref() } else { Some(tenant.tables.as_deref().unwrap_or_default()) }
    }

    /// Whether it has `system` and `KILL`. SQL from nobody in particular cannot be told which queries are its own.
    pub(crate) fn has_system_tables(&self) -> bool {
        self.tenant.is_some() || !self.is_restricted
    }

    pub(crate) fn sees_queries_of(&self, tenant_name: &str) -> bool {
        match &self.tenant {
            Some(tenant) => tenant.is_admin || tenant.name == tenant_name,
            None => !self.is_restricted,
        }
    }

    pub(crate) fn memory_bytes_max(&self) -> usize {
        self.tenant.as_ref().map_or(usize::MAX, |tenant| tenant.memory_bytes_max)
    }
}
