//! Output to the terminal and to files.

use std::{io::Write, path::Path};

use anyhow::Context;

/// Replaces control characters other than newline and tab with U+FFFD, so that untrusted text such as a title or patch
/// cannot inject terminal escape sequences.
pub fn sanitize_for_terminal(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace(|character: char| character.is_control() && !"\n\t".contains(character), "\u{fffd}")
}

/// Writes `text` to standard output. A broken pipe, as caused by `head`, is not an error.
pub fn print_text(text: &str) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

/// Writes `text` to `path`, creating its parent directories.
pub fn write_file(path: &Path, text: &str) -> anyhow::Result<()> {
    let result = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(path, text));
    result.with_context(|| format!("cannot write {}", path.display()))
}
