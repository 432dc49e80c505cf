//! Tracing, for `--verbose` and `ENSEMBLE_LOG`.

use tracing::level_filters::LevelFilter;

use super::console;

/// Returns whether tracing is on.
pub fn start_tracing(verbose: u8) -> bool {
    let from_variable = std::env::var("ENSEMBLE_LOG").ok().filter(|level| !level.is_empty());
    let named = |level: String| {
        level
            .rsplit('=')
            .next()
            .filter(|level| *level != "1")
            .and_then(|level| level.parse().ok())
            .unwrap_or(LevelFilter::DEBUG)
    };
    let level = match verbose {
        0 => from_variable.map_or(LevelFilter::OFF, named),
        1 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    level != LevelFilter::OFF
        && tracing_subscriber::fmt()
            .with_max_level(level)
            .with_writer(|| console::TraceWriter)
            .with_target(false)
            .try_init()
            .is_ok()
}
