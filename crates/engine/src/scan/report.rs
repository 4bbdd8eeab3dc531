//! A scan's span, and what is recorded when it ends.

use std::time::Instant;

use tracing::Span;
use tracing::field::Empty;

use super::Request;
use crate::telemetry::{self, Outcome};
use crate::{Error, ErrorKind};

pub(super) struct Report {
    pub(super) span: Span,
    made: Instant,
}

impl Report {
    pub(super) fn new(request: &Request) -> Self {
        let span = tracing::info_span!(
            "ringscan.scan",
            files = request.snapshot.files().len(),
            columns = request.projection.schema.fields().len(),
            group = request.options.group,
            outcome = Empty,
            read_bytes = Empty,
            cached_bytes = Empty,
            io_wait_ms = Empty,
        );
        Self { span, made: Instant::now() }
    }

    /// `end` is `None` for a scan that was dropped before its end.
    pub(super) fn close(&self, request: &Request, end: Option<Option<&Error>>) {
        let outcome = match end {
            None => Outcome::Dropped,
            Some(None) => Outcome::Finished,
            Some(Some(error)) if error.kind() == ErrorKind::Deadline => Outcome::TimedOut,
            Some(Some(_)) => Outcome::Failed,
        };
        let usage = request.account.usage();
        self.span.record("outcome", outcome.label()).record("read_bytes", usage.read_bytes);
        self.span.record("cached_bytes", usage.cached_bytes).record("io_wait_ms", usage.io_wait.as_millis() as u64);
        if let Some(Some(error)) = end {
            tracing::debug!(parent: &self.span, %error, "the scan failed");
        }
        request.account.last_copy.release();
        telemetry::scan_ended(&request.options.group, outcome, self.made.elapsed());
        request.snapshot.engine().core.follow_gauges();
    }
}
