//! Logging to standard error, with secrets redacted.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    io::{IsTerminal, Write},
};

use tracing::{error, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::secrets::Redactor;

/// Installs the global subscriber and a panic hook that logs to it. `THREADCREW_LOG` takes a level, or targets such as
/// `threadcrew=debug,sqlx=info`.
pub fn init_logging(redactor: &Redactor) {
    // `kube_client` would log every retry during an outage, which is already reported in the affected threads.
    let levels = [("threadcrew", LevelFilter::INFO), ("kube_client", LevelFilter::OFF)];
    let default_targets = || Targets::new().with_default(LevelFilter::ERROR).with_targets(levels);
    let targets =
        std::env::var("THREADCREW_LOG").ok().and_then(|value| value.parse().ok()).unwrap_or_else(default_targets);
    let redactor = redactor.clone();
    let format_layer = fmt::layer().with_target(false).with_ansi(std::io::stderr().is_terminal());
    tracing_subscriber::registry()
        .with(format_layer.with_writer(move || RedactingWriter(redactor.clone())).with_filter(targets))
        .init();
    // The default hook writes directly to standard error, without redaction and without the current span.
    std::panic::set_hook(Box::new(|panic| match Backtrace::capture() {
        backtrace if backtrace.status() == BacktraceStatus::Captured => error!("{panic}\n{backtrace}"),
        _ => error!("{panic}"),
    }));
}

/// Each `write` call receives one complete line, so a secret is never split across calls.
struct RedactingWriter(Redactor);

impl Write for RedactingWriter {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        std::io::stderr().write_all(&self.0.redact_bytes(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stderr().flush()
    }
}
