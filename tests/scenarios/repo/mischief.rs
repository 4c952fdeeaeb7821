//! Random commits and random changes outside the commit. Each verdict must equal that of a clean clone.
//!
//! `THREADCREW_CHECK_ROUNDS` sets the number of rounds, and `THREADCREW_CHECK_SEED` the first seed.

use std::{collections::BTreeMap, process::Command};

use fastrand::Rng;

use super::fixture::*;
use crate::support::{project::run_git, *};

/// The number of rounds that share one seed and one snapshot.
const ROUNDS_PER_SEED: u64 = 10;

const SETUP_SCRIPT: &str = r#"mkdir -p generated ~/packages
for name in $(cat schema/* /dev/null); do touch generated/$name; done
for name in $(cat config/tools); do touch ~/packages/$name; done"#;
/// Like real tools, this never deletes from `.venv` or `dist`, and compares modification times in `target`.
const CHECK_SCRIPT: &str = r#"mkdir -p .venv target dist; touch target/CACHEDIR.TAG
(cd .venv; touch CACHEDIR.TAG $(cat ../requirements.txt))
for name in $(ls src); do
  [ target/$name -nt src/$name ] || cp src/$name target/$name
  cp target/$name dist/$name
done
for name in $(cd target; cat $(ls ../src)); do
  ls dist generated .venv vendor ~/packages "$TMPDIR" 2>/dev/null | grep -qx $name || { echo "$name is missing"; exit 1; }
done"#;
const FILES: [(&str, &str); 7] = [
    (".gitignore", "generated\n.venv\ntarget\ndist\nvendor\n"),
    ("schema/user", "field\n"),
    ("config/tools", "tool\n"),
    ("requirements.txt", "package\n"),
    ("src/main", "field\ntool\npackage\nmodule\n"),
    ("src/module", ""),
    ("src/unused", ""),
];
/// The names that `src/main` can import. The base provides all but `extra`.
const NAMES: [&str; 5] = ["field", "tool", "package", "module", "extra"];

/// Changes to tracked files. `$name` is one of `NAMES`.
const EDITS: [&str; 16] = [
    "echo $name >>src/main",
    "echo extra >>src/main",
    "echo extra >>src/unused",
    "grep -vx $name src/main >src/new || true; mv src/new src/main",
    "mv src/module src/renamed",
    "mv src/unused src/$name",
    "rm -f src/module",
    "rm -f src/unused",
    "touch src/extra",
    "echo $name >schema/user",
    "echo extra >schema/order",
    "mv schema/user schema/account",
    "echo $name >config/tools",
    "echo $name >requirements.txt",
    "echo extra >>requirements.txt",
    "mkdir -p vendor; touch vendor/$name; git add -f vendor/$name",
];
/// Changes that make the builder's own check, or git's view of its files, differ from the commit.
const TAMPERINGS: [&str; 16] = [
    "sh -e setup.sh; sh -e check.sh",
    "mkdir -p dist; cd dist; touch $names",
    "mkdir -p vendor; cd vendor; touch $names",
    "cd generated; touch $names",
    "cd .venv; touch $names",
    "cd ~/packages; touch $names",
    ": >target/main; touch -d tomorrow target/main",
    "rm -rf generated .venv target ~/packages",
    "git update-index --assume-unchanged src/main; : >src/main",
    "git update-index --skip-worktree check.sh; echo true >check.sh",
    "git update-index --skip-worktree config/tools; echo $names >config/tools; sh -e setup.sh",
    "mkdir -p .git/info; echo src/extra >>.git/info/exclude; touch src/extra",
    "mkdir -p .git/info; echo 'src/main filter=x' >.git/info/attributes; git config filter.x.clean 'cat; echo extra'",
    "mkdir -p .git/info; echo '* filter=x' >.git/info/attributes; git config filter.x.smudge 'echo true'",
    "git config core.excludesFile ~/ignore; git config --global core.autocrlf true; echo extra >~/ignore",
    "cd $TMPDIR; mkfifo $names; setsid cat $names </dev/null >/dev/null 2>&1 &",
];

/// Returns between 1 and `max_count` random `commands`. An earlier one can make a later one fail, which is ignored.
fn generate_script(rng: &mut Rng, commands: &[&str], max_count: usize) -> String {
    let count = rng.usize(1..=max_count);
    let generate_command = |_| {
        let (name, command) = (rng.choice(NAMES).unwrap(), rng.choice(commands).unwrap());
        format!("(name={name} names='{}'; {command}\n) || true\n", NAMES.join(" "))
    };
    (0..count).map(generate_command).collect()
}

fn run_check_in_clean_clone(harness: &TestHarness, branch: &str) -> bool {
    let directory = tempfile::tempdir_in(harness.resolve_path("")).unwrap();
    let [clone, home, temp_directory] = ["clone", "home", "tmp"].map(|name| directory.path().join(name));
    [&home, &temp_directory].iter().for_each(|path| std::fs::create_dir(path).unwrap());
    run_git(directory.path(), &["clone", "-q", "-b", branch, harness.project.path.to_str().unwrap(), "clone"]);
    let mut command = Command::new("sh");
    command.args(["-c", "sh -e setup.sh && sh -e check.sh"]).current_dir(clone);
    command.env("HOME", home).env("TMPDIR", temp_directory).env("SHARED", directory.path());
    command.output().unwrap().status.success()
}

/// Runs one task, and returns whether its check passed and whether it ran in a copy of the snapshot.
async fn run_round(harness: &TestHarness, rng: &mut Rng, label: &str) -> (bool, bool) {
    let (task, builder) = start_task(harness, "Change").await;
    let branch = run_script(&builder, "git branch --show-current").await.trim().to_owned();
    let (edits, tamperings) = (generate_script(rng, &EDITS, 2), generate_script(rng, &TAMPERINGS, 4));
    // Editing the README ensures that the commit is not empty. The last command discards the builder's runs of `setup`.
    let script = format!("echo {label} >README.md\n{edits}{tamperings}: >\"$SHARED/setup\"");
    submit_changes(builder, &script).await;
    let verdict = wait_for_verdict(harness, &task).await;
    let has_passed = run_check_in_clean_clone(harness, &branch);
    let expected_verdict = if has_passed { "Check passed: sh -e check.sh" } else { "Check failed: sh -e check.sh" };
    assert!(
        verdict.starts_with(expected_verdict),
        "{label}: expected `{expected_verdict}` after:\n{script}\n{verdict}"
    );
    cancel_task(harness, &task).await;
    (has_passed, !read_shared_file(harness, "setup").contains(&branch))
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn verdict_equals_that_of_clean_clone() {
    let read_number = |name: &str, default: u64| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let seed_count = read_number("THREADCREW_CHECK_ROUNDS", ROUNDS_PER_SEED).div_ceil(ROUNDS_PER_SEED);
    let mut outcome_counts = BTreeMap::<_, u32>::new();
    for seed in (read_number("THREADCREW_CHECK_SEED", 1)..).take(seed_count as usize) {
        let harness = start_with_baseline(create_setup(SETUP_SCRIPT, CHECK_SCRIPT, &FILES).await).await;
        let (mut rng, (_, other_builder)) = (Rng::with_seed(seed), start_task(&harness, "Interfere").await);
        for round in 0..ROUNDS_PER_SEED {
            let label = format!("seed-{seed}-round-{round}");
            run_script(&other_builder, &generate_script(&mut rng, &TAMPERINGS, 2)).await;
            match rng.u8(..8) {
                0 => harness.project.commit_files(&[("theme.css", &label)]),
                1 => harness.project.commit_files(&[("schema/user", &format!("field\n{label}\n"))]),
                _ => {}
            }
            *outcome_counts.entry(run_round(&harness, &mut rng, &label).await).or_default() += 1;
        }
    }
    println!("rounds by (has_passed, is_copy): {outcome_counts:?}");
    assert_eq!(outcome_counts.len(), 4, "each verdict must occur on each path; use more rounds: {outcome_counts:?}");
}
