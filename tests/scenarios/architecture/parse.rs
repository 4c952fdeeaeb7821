//! Parses a crate's modules, and records the names that each defines, imports and mentions.

use std::collections::{BTreeMap, BTreeSet};

use syn::{
    Attribute, Item, UseTree, Visibility,
    buffer::{Cursor, TokenBuffer},
    visit::{self, Visit},
};

/// Path segments. The path of a module is relative to the crate root, so the root's path is empty.
pub type Segments = Vec<String>;
pub type Modules = BTreeMap<Segments, Module>;

#[derive(Default)]
pub struct Module {
    /// Maps the name of each item, including submodules, to whether the item has a `pub` modifier.
    pub definitions: BTreeMap<String, bool>,
    pub imports: Vec<Import>,
    /// Every path outside `use` declarations.
    pub inline_paths: Vec<InlinePath>,
    /// Every identifier, path and string literal outside comments, and `async` if the keyword occurs.
    pub names: BTreeSet<String>,
}

pub struct Import {
    pub path: Segments,
    /// The name that the import binds, or `None` for a glob.
    pub name: Option<String>,
    pub is_public: bool,
}

pub struct InlinePath {
    pub path: Segments,
    /// The enclosing free function.
    pub function: Option<String>,
}

/// Parses `lib.rs` and its descendants, except test modules. `read_file` takes a path relative to `src`.
pub fn parse_crate(read_file: &dyn Fn(&str) -> Option<String>) -> Modules {
    let mut parser = Parser { read_file, modules: Modules::new(), module_path: Vec::new(), function: None };
    parser.parse_module_file(&["lib.rs".to_owned()]);
    parser.modules
}

struct Parser<'a> {
    read_file: &'a dyn Fn(&str) -> Option<String>,
    modules: Modules,
    module_path: Segments,
    function: Option<String>,
}

impl Parser<'_> {
    fn get_module(&mut self) -> &mut Module {
        self.modules.entry(self.module_path.clone()).or_default()
    }

    fn parse_module_file(&mut self, candidate_paths: &[String]) {
        let source = candidate_paths.iter().find_map(|path| (self.read_file)(path));
        let source = source.unwrap_or_else(|| panic!("none of {candidate_paths:?} exists"));
        let file = syn::parse_file(&source).unwrap_or_else(|error| panic!("{candidate_paths:?}: {error}"));
        self.parse_items(&file.items);
    }

    fn parse_items(&mut self, items: &[Item]) {
        self.get_module();
        for item in items {
            self.add_definitions(item);
            self.visit_item(item);
        }
    }

    fn add_definitions(&mut self, item: &Item) {
        let (name, visibility) = match item {
            Item::Const(item) => (&item.ident, &item.vis),
            Item::Enum(item) => (&item.ident, &item.vis),
            Item::Fn(item) => (&item.sig.ident, &item.vis),
            Item::Mod(item) => (&item.ident, &item.vis),
            Item::Static(item) => (&item.ident, &item.vis),
            Item::Struct(item) => (&item.ident, &item.vis),
            Item::Trait(item) => (&item.ident, &item.vis),
            Item::Type(item) => (&item.ident, &item.vis),
            Item::Union(item) => (&item.ident, &item.vis),
            Item::Macro(item) => return self.add_macro_definitions(item),
            _ => return,
        };
        self.get_module().definitions.insert(name.to_string(), is_public(visibility));
    }

    fn add_macro_definitions(&mut self, item: &syn::ItemMacro) {
        let Some(name) = item.ident.as_ref().map(ToString::to_string) else {
            // Macros are not expanded, so an invocation is assumed to define the identifiers in its arguments.
            let buffer = TokenBuffer::new2(item.mac.tokens.clone());
            let names = std::iter::successors(Some(buffer.begin()), |cursor| Some(cursor.token_tree()?.1))
                .filter_map(|cursor| Some((cursor.ident()?.0.to_string(), true)));
            return self.get_module().definitions.extend(names);
        };
        self.get_module().definitions.insert(name.clone(), true);
        if item.attrs.iter().any(|attribute| attribute.path().is_ident("macro_export")) {
            let path = [&self.module_path[..], std::slice::from_ref(&name)].concat();
            let root = self.modules.entry(Vec::new()).or_default();
            root.imports.push(Import { path, name: Some(name), is_public: true });
        }
    }

    fn add_imports(&mut self, tree: &UseTree, mut path: Segments, is_public: bool) {
        let (last_segment, alias) = match tree {
            UseTree::Path(tree) => {
                path.push(tree.ident.to_string());
                return self.add_imports(&tree.tree, path, is_public);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_imports(tree, path.clone(), is_public));
            }
            UseTree::Name(tree) => (Some(&tree.ident), None),
            UseTree::Rename(tree) => (Some(&tree.ident), Some(tree.rename.to_string())),
            UseTree::Glob(_) => (None, None),
        };
        path.extend(last_segment.filter(|segment| *segment != "self").map(ToString::to_string));
        let name = last_segment.and(alias.or_else(|| path.last().cloned()));
        let module = self.get_module();
        module.names.extend(path.iter().cloned().chain([path.join("::")]));
        module.imports.push(Import { path, name, is_public });
    }

    fn add_inline_path(&mut self, path: Segments) {
        let function = self.function.clone();
        let module = self.get_module();
        module.names.extend(path.iter().cloned().chain([path.join("::")]));
        module.inline_paths.push(InlinePath { path, function });
    }

    /// Finds the paths and literals in the arguments of a macro or attribute, which `syn` does not parse.
    fn scan_tokens(&mut self, mut cursor: Cursor) {
        while let Some((_, next_cursor)) = cursor.token_tree() {
            if let Some((content, ..)) = cursor.any_group() {
                self.scan_tokens(content);
            } else if let Some((literal, _)) = cursor.literal() {
                self.get_module().names.insert(literal.to_string());
            } else if cursor.ident().is_some() {
                let mut path = Vec::new();
                while let Some((segment, rest)) = cursor.ident() {
                    path.push(segment.to_string());
                    cursor = rest;
                    let Some(rest) = skip_colon(rest).and_then(skip_colon) else { break };
                    cursor = rest;
                }
                self.add_inline_path(path);
                continue;
            }
            cursor = next_cursor;
        }
    }

    fn record_async(&mut self, is_async: bool) {
        self.get_module().names.extend(is_async.then(|| "async".to_owned()));
    }
}

impl Visit<'_> for Parser<'_> {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.attrs.iter().any(is_test_condition) {
            return;
        }
        self.module_path.push(item.ident.to_string());
        let stem = self.module_path.join("/");
        match &item.content {
            Some((_, items)) => self.parse_items(items),
            None => self.parse_module_file(&[format!("{stem}.rs"), format!("{stem}/mod.rs")]),
        }
        self.module_path.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_imports(&item.tree, Vec::new(), is_public(&item.vis));
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        let outer_function = self.function.replace(item.sig.ident.to_string());
        visit::visit_item_fn(self, item);
        self.function = outer_function;
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_inline_path(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, invocation: &syn::Macro) {
        self.visit_path(&invocation.path);
        self.scan_tokens(TokenBuffer::new2(invocation.tokens.clone()).begin());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.visit_path(&list.path);
        self.scan_tokens(TokenBuffer::new2(list.tokens.clone()).begin());
    }

    fn visit_attribute(&mut self, attribute: &Attribute) {
        if !attribute.path().is_ident("doc") {
            visit::visit_attribute(self, attribute);
        }
    }

    fn visit_ident(&mut self, identifier: &syn::Ident) {
        self.get_module().names.insert(identifier.to_string());
    }

    fn visit_lit_str(&mut self, literal: &syn::LitStr) {
        self.get_module().names.insert(format!("{:?}", literal.value()));
    }

    fn visit_signature(&mut self, signature: &syn::Signature) {
        self.record_async(signature.asyncness.is_some());
        visit::visit_signature(self, signature);
    }

    fn visit_expr(&mut self, expression: &syn::Expr) {
        use syn::{Expr, ExprClosure};
        self.record_async(matches!(expression, Expr::Async(_) | Expr::Closure(ExprClosure { asyncness: Some(_), .. })));
        visit::visit_expr(self, expression);
    }
}

fn is_public(visibility: &Visibility) -> bool {
    !matches!(visibility, Visibility::Inherited)
}

/// Matches `#[cfg(test)]` and `#[cfg(all(test, …))]`.
fn is_test_condition(attribute: &Attribute) -> bool {
    let Ok(list) = attribute.meta.require_list() else { return false };
    let condition = list.tokens.to_string().replace(' ', "");
    list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
}

fn skip_colon(cursor: Cursor) -> Option<Cursor> {
    cursor.punct().filter(|(punctuation, _)| punctuation.as_char() == ':').map(|(_, rest)| rest)
}
