//! Infers a project's `setup` and `check` commands from the files in its root directory.

use std::path::Path;

#[derive(Debug, Default, PartialEq)]
pub struct ProjectCommands {
    pub setup: Option<String>,
    pub check: Option<String>,
}

/// Marker file, `setup` command and `check` command. Files that `setup` creates must be git-ignored, or they would be
/// committed.
const TOOLCHAINS: [(&str, Option<&str>, &str); 11] = [
    ("Cargo.toml", None, "cargo test"),
    ("go.mod", None, "go test ./..."),
    ("uv.lock", Some("uv sync"), "uv run pytest"),
    ("poetry.lock", Some("poetry install"), "poetry run pytest"),
    (
        "requirements.txt",
        Some(
            "python3 -m venv .venv && echo '*' > .venv/.gitignore && .venv/bin/pip install pytest -r requirements.txt",
        ),
        ".venv/bin/python -m pytest",
    ),
    (
        "pyproject.toml",
        Some("python3 -m venv .venv && echo '*' > .venv/.gitignore && .venv/bin/pip install pytest -e ."),
        ".venv/bin/python -m pytest",
    ),
    ("Gemfile", Some("bundle install"), "bundle exec rake"),
    ("mix.exs", Some("mix deps.get"), "mix test"),
    ("composer.json", Some("composer install"), "vendor/bin/phpunit"),
    ("gradlew", None, "./gradlew test"),
    ("pom.xml", None, "mvn -B test"),
];

/// Marker file, package manager and `setup` command.
const PACKAGE_MANAGERS: [(&str, &str, &str); 7] = [
    ("pnpm-lock.yaml", "pnpm", "pnpm install --frozen-lockfile"),
    (".yarnrc.yml", "yarn", "yarn install --immutable"),
    ("yarn.lock", "yarn", "yarn install --frozen-lockfile"),
    ("bun.lock", "bun", "bun install --frozen-lockfile"),
    ("bun.lockb", "bun", "bun install --frozen-lockfile"),
    ("package-lock.json", "npm", "npm ci"),
    ("package.json", "npm", "npm install --no-package-lock"),
];

pub fn detect_project_commands(root: &Path) -> ProjectCommands {
    let toolchain = TOOLCHAINS.into_iter().find(|(file, ..)| root.join(file).exists());
    let toolchain = toolchain
        .map(|(_, setup, check)| ProjectCommands { setup: setup.map(str::to_owned), check: Some(check.to_owned()) });
    // Projects in other languages often have a `package.json` only for development tools.
    let detected_commands = detect_node_commands(root)
        .filter(|node| node.check.is_some() || toolchain.is_none())
        .or(toolchain)
        .unwrap_or_default();
    ProjectCommands { check: detect_test_target(root).or(detected_commands.check), ..detected_commands }
}

fn read_text_file(root: &Path, file: &str) -> Option<String> {
    Some(std::fs::read_to_string(root.join(file)).ok()?.trim_start_matches('\u{feff}').to_owned())
}

fn detect_node_commands(root: &Path) -> Option<ProjectCommands> {
    let package: serde_json::Value = serde_json::from_str(&read_text_file(root, "package.json")?).ok()?;
    let (_, manager, setup) = PACKAGE_MANAGERS.into_iter().find(|(file, ..)| root.join(file).exists())?;
    let is_defined =
        |name: &&str| package["scripts"][name].as_str().is_some_and(|script| !script.contains("no test specified"));
    let check = ["test", "check"].into_iter().find(is_defined).map(|script| match (manager, script) {
        ("npm" | "pnpm" | "yarn", "test") => format!("{manager} test"),
        _ => format!("{manager} run {script}"),
    });
    Some(ProjectCommands { setup: Some(setup.to_owned()), check })
}

/// Returns the command for a `test` or `check` target in the project's `Makefile` or `justfile`.
fn detect_test_target(root: &Path) -> Option<String> {
    [("Makefile", "make"), ("justfile", "just")].into_iter().find_map(|(file, runner)| {
        let text = read_text_file(root, file)?;
        let is_defined = |name: &&str| text.lines().any(|line| line.starts_with(&format!("{name}:")));
        ["test", "check"].into_iter().find(is_defined).map(|name| format!("{runner} {name}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect_from_files(files: &[(&str, &str)]) -> [String; 2] {
        let root = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(root.path().join(name), text).unwrap());
        let ProjectCommands { setup, check } = detect_project_commands(root.path());
        [setup, check].map(Option::unwrap_or_default)
    }

    #[test]
    fn commands_are_detected_from_project_files() {
        let package_with_tests = ("package.json", r#"{ "scripts": { "test": "vitest" } }"#);
        let package_without_tests =
            ("package.json", r#"{ "scripts": { "test": "echo \"Error: no test specified\" && exit 1" } }"#);

        assert_eq!(detect_from_files(&[]), ["", ""]);
        assert_eq!(detect_from_files(&[package_with_tests, ("package-lock.json", "")]), ["npm ci", "npm test"]);
        assert_eq!(
            detect_from_files(&[package_with_tests, ("bun.lock", "")]),
            ["bun install --frozen-lockfile", "bun run test"]
        );
        assert_eq!(detect_from_files(&[package_without_tests, ("package-lock.json", "")]), ["npm ci", ""]);
        assert_eq!(detect_from_files(&[package_without_tests, ("uv.lock", "")]), ["uv sync", "uv run pytest"]);
        assert_eq!(detect_from_files(&[("go.mod", ""), ("Makefile", "build:\n\ntest: build\n")]), ["", "make test"]);
    }
}
