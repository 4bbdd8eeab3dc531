//! Who may call: each token's tenant, with what the server keeps for it between calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Extensions;
use parking_lot::{Mutex, RwLock};
use ringscan_sql::{Session, Tenant};
use tokio::sync::Semaphore;

use super::bindings::Bindings;
use super::queries::KeptPlan;
use super::{Server, meters};
use crate::listener::Rights;
use crate::security::{checked_token, is_same_token};
use crate::{Error, Result, Security};

/// For each tenant, in each of its two lines.
const PLANNING_MAX: usize = 16;

pub(super) struct Callers(RwLock<Vec<Arc<Caller>>>);

/// One tenant, until the next reload.
pub(super) struct Caller {
    /// Empty for whoever has the server's own token, or needs none.
    pub(super) name: String,
    /// `None` if anybody is this caller.
    token: Option<String>,
    is_admin: bool,
    pub(super) session: Session,
    pub(super) statement_bytes_max: usize,
    pub(super) query_timeout: Duration,
    pub(super) has_plain_types: bool,
    /// The plans that its tickets stand for, by the numbers in them.
    pub(super) plans: Mutex<HashMap<u64, KeptPlan>>,
    pub(super) lasting: Arc<Lasting>,
}

/// What a tenant keeps through a reload.
pub(super) struct Lasting {
    /// Places to plan in, for short statements and for long ones, which may take minutes.
    pub(super) planning: [Arc<Semaphore>; 2],
    pub(super) waiting_to_plan: Semaphore,
    pub(super) bindings: Mutex<Bindings>,
}

impl Callers {
    pub(super) fn new(server: &Server, security: &Security) -> Result<Arc<Self>> {
        Ok(Arc::new(Self(RwLock::new(callers_of(server, security, &[])?))))
    }

    /// Whether no token is needed.
    pub(super) fn are_open(&self) -> bool {
        self.0.read().iter().any(|caller| caller.token.is_none())
    }

    pub(super) fn replace(&self, server: &Server, security: &Security) -> Result<()> {
        if security.token.is_none() && server.tenants.is_empty() && !self.are_open() {
            return Err(Error::invalid("with no tenant left, anybody could call; restart the server if that is meant"));
        }
        let callers = callers_of(server, security, &self.0.read())?;
        *self.0.write() = callers;
        Ok(())
    }

    pub(super) fn admit(&self, token: Option<&[u8]>, request: &mut Extensions) -> Rights {
        let callers = self.0.read();
        let found = callers.iter().find(|caller| caller.token.as_ref().is_none_or(|known| is_same_token(known, token)));
        let Some(caller) = found else { return Rights::None };
        request.insert(Arc::clone(caller));
        if caller.is_admin { Rights::All } else { Rights::Calls }
    }
}

fn callers_of(server: &Server, security: &Security, earlier: &[Arc<Caller>]) -> Result<Vec<Arc<Caller>>> {
    if server.tenants.iter().any(|(_, tenant)| tenant.name().is_empty()) {
        return Err(Error::invalid("a tenant needs a name"));
    }
    let operator = (security.token.is_some() || server.tenants.is_empty())
        .then(|| (security.token.as_ref(), Tenant::new("").with_admin(true)));
    let tenants = server.tenants.iter().map(|(token, tenant)| (Some(token), tenant.clone()));
    let mut callers: Vec<Arc<Caller>> = Vec::new();
    for (token, tenant) in operator.into_iter().chain(tenants) {
        let name = tenant.name().to_owned();
        if let Some(token) = token {
            checked_token(token)?;
        }
        match callers.iter().find(|other| other.token.as_ref() == token) {
            Some(other) if other.name.is_empty() => {
                return Err(Error::invalid(format!("the tenant {name} has the server's own token")));
            }
            Some(other) => {
                return Err(Error::invalid(format!("the tenants {} and {name} have the same token", other.name)));
            }
            None => {}
        }
        let lasting = earlier.iter().find(|caller| caller.name == name).map(|caller| Arc::clone(&caller.lasting));
        let lasting = lasting.unwrap_or_else(|| {
            let waiting_max = server.session.waiting_queries_max().min(Semaphore::MAX_PERMITS);
            let planning = [(); 2].map(|()| Arc::new(Semaphore::new(PLANNING_MAX)));
            Arc::new(Lasting { planning, waiting_to_plan: Semaphore::new(waiting_max), bindings: Mutex::default() })
        });
        callers.push(Arc::new(Caller {
            name,
            token: token.cloned(),
            is_admin: tenant.is_admin(),
            statement_bytes_max: server.statement_bytes_max,
            query_timeout: tenant.query_timeout().unwrap_or(server.query_timeout),
            has_plain_types: server.has_plain_types,
            session: server.session.for_tenant(tenant),
            plans: Mutex::default(),
            lasting,
        }));
    }
    callers.iter().for_each(|caller| meters::begin_series(&caller.name));
    Ok(callers)
}

impl Caller {
    /// What a client that has logged in with a password sends from then on.
    pub(super) fn bearer(&self) -> String {
        format!("Bearer {}", self.token.as_deref().unwrap_or("none"))
    }
}
