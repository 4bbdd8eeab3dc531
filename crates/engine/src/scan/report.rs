//! A scan's tracing span, and what is recorded when it ends.

use std::time::Instant;

use tracing::Span;
use tracing::field::Empty;

use super::request::Request;
use crate::runtime::telemetry::{self, Outcome};
use crate::{ErrorKind, Result};

pub(super) struct Report {
    pub(super) trace: Span,
    made: Instant,
}

impl Report {
    pub(super) fn new(request: &Request) -> Self {
        let trace = tracing::info_span!(
            "ringscan.scan",
            files = request.files.files.len(),
            columns = request.projection.schema.fields().len(),
            group = request.options.group,
            outcome = Empty,
            read_bytes = Empty,
            cached_bytes = Empty,
            io_wait_ms = Empty,
        );
        Self { trace, made: Instant::now() }
    }

    /// `end` is `None` for a scan that was dropped before its end.
    pub(super) fn close(&self, request: &Request, end: Option<Result<()>>) {
        let outcome = match &end {
            Some(Ok(())) => Outcome::Finished,
            None => Outcome::Dropped,
            Some(Err(error)) => match error.kind() {
                ErrorKind::Cancelled => Outcome::Dropped,
                ErrorKind::Deadline => Outcome::TimedOut,
                _ => Outcome::Failed,
            },
        };
        let usage = request.account().usage();
        self.trace.record("outcome", outcome.label()).record("read_bytes", usage.read_bytes);
        self.trace.record("cached_bytes", usage.cached_bytes).record("io_wait_ms", usage.io_wait.as_millis() as u64);
        if let Some(Err(error)) = end {
            tracing::debug!(parent: &self.trace, %error, "the scan failed");
        }
        telemetry::scan_ended(&request.options.group, outcome, self.made.elapsed());
        request.scanner.gauges.follow();
    }
}
