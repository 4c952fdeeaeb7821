//! Tests the architecture checks on small crates.

use super::{
    cycles::find_cycles,
    layers::{Layer, find_layer_violations, find_tier_violations},
    parse::{Modules, parse_crate},
    resolve::list_dependencies,
};

fn parse_source(source: &str) -> Modules {
    parse_crate(&|path| (path == "lib.rs").then(|| source.to_owned()))
}

/// Returns the first line of each cycle's description.
fn list_cycle_paths(source: &str) -> Vec<String> {
    let cycles = find_cycles(&list_dependencies(&parse_source(source)));
    cycles.iter().map(|cycle| cycle.lines().next().unwrap().to_owned()).collect()
}

#[test]
fn cycle_across_files_is_reported_once_with_its_edges() {
    let files = [
        ("lib.rs", "mod a; mod b; mod c;"),
        ("a.rs", "use crate::b::B; pub struct A;"),
        ("b/mod.rs", "mod inner; pub struct B;"),
        ("b/inner.rs", "use crate::c::C;"),
        ("c.rs", "use super::a::A; pub struct C;"),
    ];
    let modules = parse_crate(&|path| files.iter().find(|file| file.0 == path).map(|file| file.1.to_owned()));
    assert_eq!(
        find_cycles(&list_dependencies(&modules)),
        ["a -> b -> c -> a\n  a uses crate::b::B\n  b::inner uses crate::c::C\n  c uses super::a::A"]
    );
}

#[test]
fn every_path_form_resolves_to_defining_module() {
    for (parent_items, usage) in [
        ("", "use super::{a::{self as renamed}};"),
        ("", "use super::a::*;"),
        ("", "fn run_task() { super::a::A::new(); }"),
        ("", "fn run_task() { use crate::top::a::A; }"),
        ("", "struct S(Vec<crate::top::a::A>);"),
        ("", "fn run_task() { println!(\"{}\", [super::a::A]); }"),
        ("", "#[derive(super::a::A)] struct S;"),
        ("", "use crate::exported_macro;"),
        ("pub use a::A;", "use super::A;"),
        ("pub use self::a::A as Alias;", "use crate::top::Alias;"),
        ("pub use a::*; pub use b::*;", "use super::A;"),
        ("pub use a::*;", "use super::Generated;"),
        ("pub use a::*;", "use crate::top; fn run_task(_: top::A) {}"),
        ("use a::A; pub use b::*;", "use super::*; fn run_task(_: A) {}"),
    ] {
        let source = format!(
            "mod top {{
                {parent_items}
                mod a {{
                    use super::b::B;
                    pub struct A;
                    define_types!(Generated);
                    #[macro_export] macro_rules! exported_macro {{ () => {{}} }}
                }}
                mod b {{ pub struct B; {usage} }}
            }}"
        );
        assert_eq!(list_cycle_paths(&source), ["top::a -> top::b -> top::a"], "{usage}");
    }
}

#[test]
fn parent_items_tests_comments_and_private_items_form_no_cycle() {
    let source = "
        pub use a::*;
        pub use c::*;
        pub struct Shared(a::A, b::B);
        mod a { use super::{Shared, b::B}; pub struct A; const LIMIT: u8 = 1; }
        mod b {
            use super::{LIMIT, Shared};
            /// See [`super::a::A`].
            pub struct B;
            #[cfg(test)] mod tests { use crate::a::A; }
            #[cfg(all(test, unix))] mod unix_tests { use crate::a::A; }
        }
        mod c { pub const LIMIT: u8 = 2; }";
    assert_eq!(list_cycle_paths(source), [""; 0]);
}

#[test]
fn forbidden_import_and_unlisted_layer_are_reported() {
    let layers = [
        Layer { name: "low", allowed_imports: &[], banned_names: &[] },
        Layer { name: "high", allowed_imports: &["low"], banned_names: &[] },
    ];
    let modules = parse_source(
        "mod low { pub struct L; use crate::high::{H, L as Reexported}; }
         mod high { pub use crate::low::L; pub struct H; }
         mod unlisted {}",
    );
    assert_eq!(
        find_layer_violations(&layers, &modules, &list_dependencies(&modules)),
        [
            "low must not import high: low uses crate::high::H",
            "low must not import high: low uses crate::high::L",
            "unlisted has no entry in LAYERS"
        ]
    );
}

#[test]
fn banned_names_are_found_in_code_but_not_in_comments() {
    let layers = [Layer { name: "pure", allowed_imports: &[], banned_names: &["async", "std::fs", "slack"] }];
    for (item, expected_count) in [
        ("async fn run_task() {}", 1),
        ("fn run_task() { async {}; }", 1),
        ("fn run_task() { async || (); }", 1),
        ("use std::{fmt, fs};", 1),
        ("fn run_task() { dbg!(std::fs::read(\"slack\")); }", 2),
        ("struct S { slack_id: u8 }", 1),
        ("const NAME: &str = \"slack\";", 1),
        ("/** async slack */ fn run_task() {}", 0),
    ] {
        let modules = parse_source(&format!("mod pure {{ {item} }}"));
        assert_eq!(find_layer_violations(&layers, &modules, &Default::default()).len(), expected_count, "{item}");
    }
}

#[test]
fn upward_import_and_unlisted_tier_are_reported() {
    let modules = parse_source(
        "mod top {
            pub fn run() { high::run() }
            mod high { pub fn run() { super::low::run() } }
            mod low { pub fn run() { super::high::run(); super::run() } }
            mod unlisted {}
        }",
    );
    assert_eq!(
        find_tier_violations("top", &[&["high"], &["low"]], &modules, &list_dependencies(&modules)),
        [
            "top::low uses super::high::run, which is in a higher tier",
            "top::low uses super::run, which is in a higher tier",
            "top::unlisted has no tier"
        ]
    );
}
