//! Resolves each path in a crate, through re-exports, to the module that defines its item.

use std::{collections::BTreeSet, fmt};

use super::parse::{Modules, Segments};

/// A path in the module `source` that names the module `target` or an item that it defines.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Dependency {
    pub source: Segments,
    pub target: Segments,
    /// The name under which `target` defines the item, or `None` if the path names `target` itself.
    pub item: Option<String>,
    /// The path as it is written.
    pub path: Segments,
    pub location: Location,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    Import,
    FreeFunction(String),
    OtherItem,
}

impl fmt::Display for Dependency {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} uses {}", self.source.join("::"), self.path.join("::"))
    }
}

/// Omits paths to other crates.
pub fn list_dependencies(modules: &Modules) -> BTreeSet<Dependency> {
    let mut resolver = Resolver { modules, active_lookups: Vec::new() };
    let mut dependencies = BTreeSet::new();
    for (source, module) in modules {
        let imports = module.imports.iter().map(|import| (&import.path, Location::Import));
        let inline_paths = module.inline_paths.iter().map(|inline_path| {
            (&inline_path.path, inline_path.function.clone().map_or(Location::OtherItem, Location::FreeFunction))
        });
        for (path, location) in imports.chain(inline_paths) {
            let (target, item) = match resolver.resolve_path(source, path) {
                Some(Resolution::Item { module, name }) => (module, Some(name)),
                Some(Resolution::Module(target)) if location == Location::Import => (target, None),
                // An inline path never ends in a module, so this is a variable with the name of one.
                Some(Resolution::Module(_)) | None => continue,
            };
            dependencies.insert(Dependency { source: source.clone(), target, item, path: path.clone(), location });
        }
    }
    dependencies
}

enum Resolution {
    Module(Segments),
    Item { module: Segments, name: String },
}

struct Resolver<'a> {
    modules: &'a Modules,
    /// The stack of `(module, name)` lookups. Glob imports can refer to each other, so a repeated lookup fails.
    active_lookups: Vec<(Segments, String)>,
}

impl Resolver<'_> {
    fn resolve_path(&mut self, scope: &[String], path: &[String]) -> Option<Resolution> {
        let mut module_path = scope.to_vec();
        for segment in path {
            match segment.as_str() {
                "crate" => module_path.clear(),
                "super" => drop(module_path.pop()),
                "self" => {}
                name => match self.look_up_name(&module_path, &module_path, name)? {
                    Resolution::Module(path) => module_path = path,
                    // The remaining segments name a variant or an associated item.
                    item => return Some(item),
                },
            }
        }
        Some(Resolution::Module(module_path))
    }

    /// Looks up `name` in `module_path`, among the names that a glob import in `scope` would import.
    fn look_up_name(&mut self, scope: &[String], module_path: &[String], name: &str) -> Option<Resolution> {
        let lookup = (module_path.to_vec(), name.to_owned());
        if self.active_lookups.contains(&lookup) {
            return None;
        }
        let module = &self.modules[module_path];
        let is_visible = |is_public: bool| is_public || scope.starts_with(module_path);
        if module.definitions.get(name).is_some_and(|is_public| is_visible(*is_public)) {
            let submodule_path = [module_path, &[name.to_owned()]].concat();
            return Some(if self.modules.contains_key(&submodule_path) {
                Resolution::Module(submodule_path)
            } else {
                Resolution::Item { module: module_path.to_vec(), name: name.to_owned() }
            });
        }

        self.active_lookups.push(lookup);
        let imports = || module.imports.iter().filter(|import| is_visible(import.is_public));
        let resolution = match imports().find(|import| import.name.as_deref() == Some(name)) {
            Some(import) => self.resolve_path(module_path, &import.path),
            None => imports().filter(|import| import.name.is_none()).find_map(|glob| {
                let Resolution::Module(glob_module) = self.resolve_path(module_path, &glob.path)? else { return None };
                self.look_up_name(module_path, &glob_module, name)
            }),
        };
        self.active_lookups.pop();
        resolution
    }
}
