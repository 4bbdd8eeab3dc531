//! Prints warnings about indexes, packed copies and workers. `--stats` and `doctor` tell of the engine's fallbacks.

use std::fmt;
use std::io::{self, Write};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::escape::printable;

struct Warnings;

pub(crate) fn install() {
    let _ = tracing::subscriber::set_global_default(Warnings);
}

impl Subscriber for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && matches!(metadata.target(), "ringscan::index" | "ringscan::cluster")
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, message: &dyn fmt::Debug| {
            let _ = writeln!(io::stderr(), "warning: {}", printable(&format!("{message:?}"), false));
        });
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
