//! Compatibility with released versions: their stored data loads, and machine-readable output keeps its names.

mod database;
mod documents;
mod fixture;
mod monitoring;
mod state;
mod templates;

use std::path::{Path, PathBuf};

fn resolve_path(relative_path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scenarios/upgrade").join(relative_path)
}

fn read_file(relative_path: &str) -> String {
    std::fs::read_to_string(resolve_path(relative_path)).unwrap_or_else(|error| panic!("{relative_path}: {error}"))
}

/// Compares `actual` with `expected/{file_name}`. On a mismatch, writes `actual` to a file for `diff`.
#[track_caller]
fn assert_snapshot(file_name: &str, actual: &str) {
    let expected_path = resolve_path("expected").join(file_name);
    if !std::fs::read_to_string(&expected_path).is_ok_and(|expected| expected == actual) {
        let actual_path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(file_name);
        std::fs::write(&actual_path, actual).unwrap();
        panic!("snapshot mismatch: diff {} {}", expected_path.display(), actual_path.display());
    }
}
