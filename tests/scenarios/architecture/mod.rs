//! Enforces the module structure that `docs/architecture.md` describes.

mod checker_tests;
mod cycles;
mod layers;
mod parse;
mod resolve;

use std::{collections::BTreeSet, path::Path, sync::LazyLock};

use self::{
    layers::Layer,
    parse::Modules,
    resolve::{Dependency, Location},
};

const LAYERS: &[Layer] = &[
    Layer { name: "atomic_file", allowed_imports: &[], banned_names: &["sqlx", "discord", "slack"] },
    Layer { name: "panic_safety", allowed_imports: &[], banned_names: &["sqlx", "discord", "slack"] },
    Layer {
        name: "domain",
        allowed_imports: &[],
        banned_names: &["async", "tokio", "sqlx", "Utc::now", "discord", "slack"],
    },
    Layer {
        name: "rules",
        allowed_imports: &["domain"],
        banned_names: &["async", "tokio", "sqlx", "Utc::now", "std::fs", "discord", "slack"],
    },
    Layer { name: "prompt", allowed_imports: &["domain"], banned_names: &["sqlx", "async", "discord", "slack"] },
    Layer {
        name: "secrets",
        allowed_imports: &["domain", "panic_safety"],
        banned_names: &["sqlx", "async", "discord", "slack"],
    },
    Layer { name: "store", allowed_imports: &["atomic_file", "domain"], banned_names: &["discord", "slack"] },
    Layer { name: "ports", allowed_imports: &["domain"], banned_names: &["sqlx", "discord", "slack"] },
    Layer { name: "config", allowed_imports: &["domain", "prompt", "secrets"], banned_names: &["sqlx", "async"] },
    Layer {
        name: "launcher",
        allowed_imports: &["atomic_file", "config", "domain", "panic_safety", "ports", "secrets"],
        banned_names: &["sqlx", "discord", "slack"],
    },
    Layer {
        name: "agent",
        allowed_imports: &["config", "domain", "launcher", "panic_safety", "ports", "secrets"],
        banned_names: &["sqlx", "process::Command", "discord", "slack"],
    },
    Layer {
        name: "repo",
        allowed_imports: &["atomic_file", "config", "domain", "launcher", "panic_safety", "ports", "secrets"],
        banned_names: &["sqlx", "discord", "slack"],
    },
    Layer {
        name: "github",
        allowed_imports: &["config", "domain", "panic_safety", "ports", "secrets"],
        banned_names: &["sqlx", "discord", "slack"],
    },
    Layer {
        name: "orchestrator",
        allowed_imports: &["atomic_file", "domain", "panic_safety", "ports", "prompt", "rules", "secrets", "store"],
        banned_names: &["sqlx", "twilight", "discord", "slack"],
    },
    Layer {
        name: "chat",
        allowed_imports: &[
            "atomic_file",
            "config",
            "domain",
            "orchestrator",
            "panic_safety",
            "ports",
            "rules",
            "secrets",
            "store",
        ],
        banned_names: &["sqlx", "rules::decide"],
    },
    Layer {
        name: "cli",
        allowed_imports: &[
            "agent",
            "atomic_file",
            "chat",
            "config",
            "domain",
            "github",
            "launcher",
            "orchestrator",
            "panic_safety",
            "ports",
            "prompt",
            "repo",
            "rules",
            "secrets",
            "store",
        ],
        banned_names: &["sqlx", "rules::decide"],
    },
];

/// The submodules of `rules`, from the highest tier to the lowest.
const RULES_TIERS: &[&[&str]] = &[
    &["handlers", "query_plan"],
    &["scheduler"],
    &["operations"],
    &["messages"],
    &["policy"],
    &["parse"],
    &["context"],
];

static MODULES: LazyLock<Modules> = LazyLock::new(|| {
    let source_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    parse::parse_crate(&|path| std::fs::read_to_string(source_directory.join(path)).ok())
});
static DEPENDENCIES: LazyLock<BTreeSet<Dependency>> = LazyLock::new(|| resolve::list_dependencies(&MODULES));

#[track_caller]
fn assert_no_violations(violations: Vec<String>) {
    assert!(violations.is_empty(), "architecture violations:\n{}", violations.join("\n"));
}

#[test]
fn layers_use_only_allowed_imports_and_names() {
    assert_no_violations(layers::find_layer_violations(LAYERS, &MODULES, &DEPENDENCIES));
}

#[test]
fn sibling_modules_have_no_import_cycles() {
    assert_no_violations(cycles::find_cycles(&DEPENDENCIES));
}

#[test]
fn rules_import_only_lower_tiers() {
    assert_no_violations(layers::find_tier_violations("rules", RULES_TIERS, &MODULES, &DEPENDENCIES));
}

#[test]
fn only_decide_calls_scheduler() {
    let is_in_scheduler = |module: &[String]| module.iter().take(2).eq(["rules", "scheduler"]);
    let callers: BTreeSet<_> = DEPENDENCIES
        .iter()
        .filter(|dependency| is_in_scheduler(&dependency.target) && !is_in_scheduler(&dependency.source))
        .filter_map(|Dependency { source, location, .. }| match location {
            Location::Import => None,
            Location::FreeFunction(name) => Some(format!("{}::{name}", source.join("::"))),
            Location::OtherItem => Some(source.join("::")),
        })
        .collect();
    assert_eq!(Vec::from_iter(callers), ["rules::decide"]);
}

#[test]
fn chat_does_not_name_store_type() {
    let layers_using_store: BTreeSet<_> = DEPENDENCIES
        .iter()
        .filter(|dependency| dependency.item.as_deref() == Some("Store"))
        .filter_map(|dependency| dependency.source.first().map(String::as_str))
        .collect();
    assert!(layers_using_store.contains("orchestrator"), "the type `Store` was not found; has it been renamed?");
    assert!(!layers_using_store.contains("chat"), "chat names `Store`; give it a handle to only the data it needs");
}
