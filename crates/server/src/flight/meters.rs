//! The server's own metrics. Those of a tenant carry its name.

use std::time::Instant;

use metrics::{Label, Unit};
use tonic::Code;

const QUERIES: &str = "ringscan_server_queries_total";
const ACTIVE: &str = "ringscan_server_active_queries";
const SECONDS: &str = "ringscan_server_query_seconds";

fn labels(tenant: &str) -> Vec<Label> {
    if tenant.is_empty() { Vec::new() } else { vec![Label::new("tenant", tenant.to_owned())] }
}

/// A series that began at 1 would have no rate.
pub(super) fn begin_series(tenant: &str) {
    metrics::describe_counter!(QUERIES, "Queries that have ended");
    metrics::describe_gauge!(ACTIVE, "Queries that are being planned, wait in line or run");
    metrics::describe_histogram!(SECONDS, Unit::Seconds, "The time from asking for a query's rows to its end");
    for code in [Code::DeadlineExceeded, Code::ResourceExhausted, Code::Internal] {
        counter(tenant, code).increment(0);
    }
}

pub(super) fn counter(tenant: &str, code: Code) -> metrics::Counter {
    let outcome = match code {
        Code::Ok => "finished",
        Code::Cancelled => "cancelled",
        Code::DeadlineExceeded => "timed_out",
        Code::ResourceExhausted => "refused",
        Code::InvalidArgument => "invalid",
        _ => "failed",
    };
    metrics::counter!(QUERIES, [vec![Label::new("outcome", outcome)], labels(tenant)].concat())
}

/// Counts a query as active for as long as it lives. Unless it has [ended](Self::end) by then, it was cancelled.
pub(super) struct Active {
    tenant: String,
    began: Instant,
    outcome: Code,
}

impl Active {
    pub(super) fn new(tenant: &str) -> Self {
        metrics::gauge!(ACTIVE, labels(tenant)).increment(1);
        Self { tenant: tenant.into(), began: Instant::now(), outcome: Code::Cancelled }
    }

    pub(super) fn end(mut self, outcome: Code) {
        self.outcome = outcome;
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        counter(&self.tenant, self.outcome).increment(1);
        metrics::histogram!(SECONDS, labels(&self.tenant)).record(self.began.elapsed());
        metrics::gauge!(ACTIVE, labels(&self.tenant)).decrement(1);
    }
}
