//! Checks the direction of dependencies between top-level modules, and between the tiers of one module.

use std::collections::BTreeSet;

use super::{parse::Modules, resolve::Dependency};

/// The rules for a top-level module and its descendants.
pub struct Layer {
    pub name: &'static str,
    pub allowed_imports: &'static [&'static str],
    /// Substrings that must not occur in an identifier, a path or a string literal.
    pub banned_names: &'static [&'static str],
}

pub fn find_layer_violations(layers: &[Layer], modules: &Modules, dependencies: &BTreeSet<Dependency>) -> Vec<String> {
    let find_layer = |name: &String| layers.iter().find(|layer| layer.name == name);
    let mut violations = BTreeSet::new();
    for (path, module) in modules {
        let Some(layer_name) = path.first() else { continue };
        let Some(layer) = find_layer(layer_name) else {
            violations.insert(format!("{layer_name} has no entry in LAYERS"));
            continue;
        };
        for banned_name in layer.banned_names {
            if module.names.iter().any(|name| name.contains(banned_name)) {
                violations.insert(format!("{} contains the banned name {banned_name}", path.join("::")));
            }
        }
    }
    for dependency @ Dependency { source, target, path, .. } in dependencies {
        let Some(layer) = source.first().and_then(find_layer) else { continue };
        // A path also depends on the layer that re-exports its item.
        let exporting_layer = path.get(1).filter(|name| path[0] == "crate" && find_layer(name).is_some());
        for name in target.first().into_iter().chain(exporting_layer) {
            if name != layer.name && !layer.allowed_imports.contains(&name.as_str()) {
                violations.insert(format!("{} must not import {name}: {dependency}", layer.name));
            }
        }
    }
    violations.into_iter().collect()
}

/// `tiers` lists the submodules of the top-level module `parent`, from the highest tier to the lowest. The parent's own
/// file is above all of them.
pub fn find_tier_violations(
    parent: &str,
    tiers: &[&[&str]],
    modules: &Modules,
    dependencies: &BTreeSet<Dependency>,
) -> Vec<String> {
    let get_depth = |path: &[String]| match path {
        [name] if name == parent => Some(0),
        [name, submodule, ..] if name == parent => {
            tiers.iter().position(|tier| tier.contains(&submodule.as_str())).map(|index| index + 1)
        }
        _ => None,
    };
    let unlisted_modules = modules
        .keys()
        .filter(|path| path.len() == 2 && path[0] == parent && get_depth(path).is_none())
        .map(|path| format!("{} has no tier", path.join("::")));
    let upward_dependencies = dependencies
        .iter()
        .filter(|Dependency { source, target, .. }| {
            get_depth(source).zip(get_depth(target)).is_some_and(|(source, target)| target < source)
        })
        .map(|dependency| format!("{dependency}, which is in a higher tier"));
    unlisted_modules.chain(upward_dependencies).collect::<BTreeSet<_>>().into_iter().collect()
}
