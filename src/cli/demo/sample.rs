//! The sample repository on which the demo's agents work.

use std::{path::Path, process::Command};

use anyhow::{Context, ensure};

use crate::cli::output::write_file;

const PROJECT_FILES: [(&str, &str); 5] = [
    ("README.md", "# till\n\nMoney sums for a small shop, in cents. `sh test.sh` runs the tests.\n"),
    // Disable line-ending conversion, which the user's git configuration may enable and which breaks shell scripts.
    (".gitattributes", "* -text\n"),
    ("till.sh", TILL_SCRIPT),
    ("test.sh", TEST_RUNNER),
    ("tests/total.sh", "expect 750 total 250 500\nexpect 0 total\n"),
];

pub const TILL_SCRIPT: &str = r#"total() {
  sum=0
  for cents in "$@"; do sum=$((sum + cents)); done
  echo "$sum"
}

money() {
  printf '$%d.%d\n' $(($1 / 100)) $(($1 % 100))
}
"#;

const TEST_RUNNER: &str = r#". ./till.sh
passed=0
expect() {
  expected=$1
  shift
  actual=$("$@")
  [ "$actual" = "$expected" ] || { echo "$*: expected $expected, got $actual"; exit 1; }
  passed=$((passed + 1))
}
for file in tests/*.sh; do . "./$file"; done
echo "$passed tests passed"
"#;

/// Creates the repository in the subdirectory `till` of `directory`.
pub fn create_sample_repository(directory: &Path) -> anyhow::Result<()> {
    let project = directory.join("till");
    PROJECT_FILES.iter().try_for_each(|(name, text)| write_file(&project.join(name), text))?;
    run_git(&project, &["init", "-q", "-b", "main"])?;
    run_git(&project, &["add", "."])?;
    run_git(&project, &["-c", "user.name=Demo", "-c", "user.email=demo@example.com", "commit", "-qm", "Add the till"])
}

/// Runs git without the user's configuration, which might sign commits or run hooks.
fn run_git(directory: &Path, arguments: &[&str]) -> anyhow::Result<()> {
    let mut git = Command::new("git");
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).env("GIT_CONFIG_NOSYSTEM", "1");
    let output = git.current_dir(directory).args(arguments).output().context("cannot run git; install it")?;
    ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}
