//! What goes to stderr besides results and errors: warnings, or whatever `RUST_LOG` asks for.

use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, SystemTime};

use chrono::{DateTime, SecondsFormat, Utc};
use tracing::field::Field;
use tracing::{Event, Subscriber};
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{EnvFilter, Layer};

use ringscan_writer::text::printable;

/// `--stats` and `doctor` tell of the engine's fallbacks, so those are not among these.
const WARNINGS: &str =
    "ringscan::files=warn,ringscan::index=warn,ringscan::cluster=warn,ringscan::query=warn,ringscan::server=warn";
const LINES_WAITING_MAX: usize = 1024;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

enum Message {
    Line(String),
    /// Dropped when all lines before it have been written.
    Flush(SyncSender<()>),
}

/// Set in a service.
static WRITER: OnceLock<SyncSender<Message>> = OnceLock::new();

pub(crate) fn install() {
    let asked = std::env::var("RUST_LOG").ok().filter(|filter| !filter.is_empty());
    let filter = EnvFilter::new(asked.as_deref().unwrap_or(WARNINGS));
    let subscriber = tracing_subscriber::registry().with(filter).with(Lines { is_detailed: asked.is_some() });
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// Has a thread write the lines from now on. If nobody reads them, lines are dropped, and no query waits.
pub(crate) fn write_in_background() -> io::Result<()> {
    let (sender, messages) = mpsc::sync_channel(LINES_WAITING_MAX);
    std::thread::Builder::new().name("ringscan-log".into()).spawn(move || {
        for message in messages {
            match message {
                Message::Line(line) => _ = io::stderr().write_all(line.as_bytes()),
                Message::Flush(waiter) => drop(waiter),
            }
        }
    })?;
    let _ = WRITER.set(sender);
    Ok(())
}

pub(crate) fn flush() {
    let (waiter, flushed) = mpsc::sync_channel(0);
    if WRITER.get().is_some_and(|writer| writer.try_send(Message::Flush(waiter)).is_ok()) {
        let _ = flushed.recv_timeout(FLUSH_PATIENCE);
    }
}

/// Writes one line, whatever the text has in it.
pub(crate) fn say(text: &str) {
    let line = format!("{}\n", printable(text, false));
    match WRITER.get() {
        Some(writer) => _ = writer.try_send(Message::Line(line)),
        None => _ = io::stderr().write_all(line.as_bytes()),
    }
}

/// As RFC 3339 has it, in UTC.
pub(crate) fn timestamp(time: SystemTime) -> String {
    DateTime::<Utc>::from(time).to_rfc3339_opts(SecondsFormat::Micros, true)
}

struct Lines {
    is_detailed: bool,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (level, target) = (event.metadata().level(), event.metadata().target());
        let mut line = if self.is_detailed {
            format!("{} {level} {target}:", timestamp(SystemTime::now()))
        } else {
            "warning:".into()
        };
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ =
                if field.name() == "message" { write!(line, " {value:?}") } else { write!(line, " {field}={value:?}") };
        });
        say(&line);
    }
}
