//! Finds import cycles among sibling modules.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::resolve::Dependency;

/// Maps each module to the siblings on which it or a descendant depends, each with one such dependency.
type SiblingGraph<'a> = BTreeMap<&'a [String], BTreeMap<&'a [String], &'a Dependency>>;

/// Describes the shortest cycle through each module: its path, then one dependency per edge. A parent's own file is not
/// a sibling of its submodules.
pub fn find_cycles(dependencies: &BTreeSet<Dependency>) -> Vec<String> {
    let graph = build_sibling_graph(dependencies);
    let cycles: BTreeSet<_> = graph.keys().filter_map(|start| find_shortest_cycle(&graph, start)).collect();
    let describe_cycle = |cycle: Vec<&[String]>| {
        let names: Vec<_> = cycle.iter().map(|module| module.join("::")).collect();
        let edges: String = cycle.array_windows().map(|[from, to]| format!("\n  {}", graph[from][to])).collect();
        names.join(" -> ") + &edges
    };
    cycles.into_iter().map(describe_cycle).collect()
}

fn build_sibling_graph(dependencies: &BTreeSet<Dependency>) -> SiblingGraph<'_> {
    let mut graph = SiblingGraph::new();
    for dependency @ Dependency { source, target, .. } in dependencies {
        if let Some(depth) = source.iter().zip(target).position(|(left, right)| left != right) {
            graph.entry(&source[..=depth]).or_default().entry(&target[..=depth]).or_insert(dependency);
        }
    }
    graph
}

/// The result starts and ends with its alphabetically first module, so that rotations of a cycle compare equal.
fn find_shortest_cycle<'a>(graph: &SiblingGraph<'a>, start: &'a [String]) -> Option<Vec<&'a [String]>> {
    let mut paths = VecDeque::from([vec![start]]);
    let mut visited = BTreeSet::new();
    while let Some(mut path) = paths.pop_front() {
        let Some(successors) = graph.get(path.last()?) else { continue };
        if successors.contains_key(start) {
            let first_index = (0..path.len()).min_by_key(|index| path[*index])?;
            path.rotate_left(first_index);
            path.push(path[0]);
            return Some(path);
        }
        let new_successors = successors.keys().filter(|successor| visited.insert(**successor));
        paths.extend(new_successors.map(|successor| [&path[..], &[*successor]].concat()));
    }
    None
}
