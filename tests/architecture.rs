//! Checks the source's imports against the table of components in ARCHITECTURE.md.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const PAGE: &str = include_str!("../ARCHITECTURE.md");

/// Each module's text, by its path from `src`, such as `["commit", "lock"]`.
type Modules = BTreeMap<Vec<String>, String>;

fn read_modules(folder: &Path, prefix: &[String], modules: &mut Modules) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_stem().unwrap().to_str().unwrap();
        let own = [prefix, &[name.into()]].concat();
        if path.is_dir() {
            read_modules(&path, &own, modules);
        } else {
            let is_root = ["mod", "lib", "main"].contains(&name);
            modules.insert(
                if is_root { prefix.into() } else { own },
                fs::read_to_string(path).unwrap(),
            );
        }
    }
}

fn source() -> Modules {
    let mut modules = Modules::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut modules);
    modules
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// What each component may use, in the table's order. The public API is the empty name.
fn components() -> Vec<(&'static str, Vec<&'static str>)> {
    let table = PAGE.split_once("| Component | Owns | Uses |").unwrap().1;
    let row = |line: &'static str| {
        let cells: Vec<_> = line.split('|').collect();
        let uses = quoted(cells[3]).chain(cells[3].contains("The public API").then_some(""));
        (quoted(cells[1]).next().unwrap(), uses.collect())
    };
    table.lines().skip(2).take_while(|line| line.starts_with('|')).map(row).collect()
}

/// Spells out `a::{b, c::{d, e}}` as three paths.
fn expand(tree: &str) -> Vec<String> {
    let Some((stem, list)) = tree.split_once('{') else { return vec![tree.trim().into()] };
    let mut depth = 0;
    let items = list.rsplit_once('}').unwrap().0.split(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == ',' && depth == 0
    });
    let items = items.filter(|item| !item.trim().is_empty());
    items.flat_map(expand).map(|item| format!("{}{item}", stem.trim())).collect()
}

/// The paths that a module's `use` lines name, and any that it spells out from `crate` or `super`.
fn paths_in(text: &str) -> Vec<String> {
    // Unit tests stand at the end, and may use anything.
    let code = text.split("#[cfg(test)]").next().unwrap().lines();
    let code = Vec::from_iter(code.map(|line| line.split("//").next().unwrap())).join("\n");
    let code = code.replace("pub(in crate::", "pub(in ");
    let prefixes = ["use ", "pub use ", "pub(crate) use ", "pub(super) use "];
    let starts = code
        .match_indices('\n')
        .map(|(at, _)| at)
        .chain([0])
        .map(|at| code[at..].trim_start_matches(['\n']).trim_start_matches(' '));
    let trees = starts.filter_map(|rest| {
        prefixes.iter().find_map(|use_| rest.strip_prefix(use_))?.split(';').next()
    });
    let words = code.split(|c: char| !(c.is_alphanumeric() || "_:".contains(c)));
    let spelled = words
        .filter(|w| (w.starts_with("crate::") || w.starts_with("super::")) && !w.ends_with(':'));
    trees.flat_map(expand).chain(spelled.map(String::from)).collect()
}

/// The modules of this package that each imports from.
fn imports(modules: &Modules) -> BTreeMap<&[String], BTreeSet<&[String]>> {
    let resolve = |from: &[String], path: String| {
        let (mut at, mut steps) = (from.to_vec(), path.split("::").peekable());
        if steps.next_if_eq(&"crate").is_some() {
            at.truncate(if from.first().is_some_and(|top| top == "bin") { 2 } else { 0 });
        }
        while steps.next_if_eq(&"super").is_some() {
            at.pop();
        }
        at.extend(steps.map(|step| step.split(' ').next().unwrap().to_owned()));
        let found = (0..=at.len()).rev().find_map(|len| modules.get_key_value(&at[..len]));
        // Another crate's path leads nowhere below this module.
        found.map(|(module, _)| &module[..]).filter(|module| *module != from)
    };
    let of =
        |from, text| paths_in(text).into_iter().filter_map(|path| resolve(from, path)).collect();
    modules.iter().map(|(module, text)| (&module[..], of(module, text))).collect()
}

fn find_circle<'a>(
    graph: &BTreeMap<&'a [String], BTreeSet<&'a [String]>>,
    path: &mut Vec<&'a [String]>,
    cleared: &mut BTreeSet<&'a [String]>,
) -> Option<String> {
    let last = *path.last()?;
    if let Some(start) = path[..path.len() - 1].iter().position(|module| *module == last) {
        return Some(Vec::from_iter(path[start..].iter().map(|m| m.join("::"))).join(" -> "));
    }
    for &next in &graph[last] {
        path.push(next);
        if !cleared.contains(next)
            && let Some(circle) = find_circle(graph, path, cleared)
        {
            return Some(circle);
        }
        path.pop();
    }
    cleared.insert(last);
    None
}

fn violations(modules: &Modules) -> Vec<String> {
    let (components, graph) = (BTreeMap::from_iter(components()), imports(modules));
    let mut found = Vec::new();
    for (from, targets) in graph.iter().filter(|(from, _)| !from.is_empty()) {
        let uses =
            components.get(&*from[0]).unwrap_or_else(|| panic!("{from:?} is not in the table"));
        // The crate's root is the public API, whose re-exports would hide who uses whom.
        let is_allowed = |to: &[String]| {
            let top = to.first().map_or("", String::as_str);
            top == from[0] || uses.contains(&top)
        };
        let wrong = targets.iter().filter(|to| !is_allowed(to));
        found.extend(wrong.map(|to| format!("{} uses crate::{}", from.join("::"), to.join("::"))));
    }
    // Public types have a few methods that are not public.
    let inner = modules.iter().filter(|(module, _)| module.first().is_some_and(|top| top == "api"));
    let methods = inner.flat_map(|(_, text)| text.split("pub(crate) fn ").skip(1));
    for name in methods.filter_map(|rest| rest.split(['(', '<']).next()) {
        let calls =
            |text: &String| [".", "::"].iter().any(|by| text.contains(&format!("{by}{name}(")));
        let callers = modules
            .iter()
            .filter(|(m, text)| m.first().is_some_and(|top| top == "server") && calls(text));
        found.extend(callers.map(|(module, _)| format!("{} calls {name}", module.join("::"))));
    }
    let mut cleared = BTreeSet::new();
    found.extend(
        graph.keys().find_map(|&start| find_circle(&graph, &mut vec![start], &mut cleared)),
    );
    found
}

#[test]
fn the_table_of_components_points_one_way() {
    let mut above = vec![""];
    for (name, uses) in components() {
        assert!(uses.iter().all(|used| above.contains(used)), "{name}");
        above.push(name);
    }
}

#[test]
fn imports_follow_the_table_and_make_no_circle() {
    let modules = source();
    assert_eq!(violations(&modules), [""; 0]);
    assert!(
        !modules[&Vec::new()].contains("pub(crate) use"),
        "the root exports only what is public"
    );
}

#[test]
fn each_kind_of_wrong_import_is_found() {
    for (module, line, expected) in [
        ("state::live", "use crate::{types::Name, fs::{Mode}};", "state::live uses crate::fs"),
        ("state::live", "fn f(_: super::super::journal::Journal) {}", "uses crate::journal"),
        ("state::live", "use crate::Name;", "state::live uses crate::"),
        ("server::args", "use crate::types::Name;", "server::args uses crate::types"),
        ("server::args", "fn f() { store.engine(); }", "server::args calls engine"),
        ("server::failure", "use super::args::is;", "server::args -> server::failure"),
    ] {
        let mut modules = source();
        let text = modules.get_mut(&Vec::from_iter(module.split("::").map(String::from))).unwrap();
        text.insert_str(0, &format!("{line}\n"));
        let found = violations(&modules);
        assert!(found.iter().any(|text| text.contains(expected)), "{line}: {found:?}");
    }
}

#[test]
fn the_files_that_the_page_names_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let prose = Vec::from_iter(PAGE.split("```").step_by(2)).concat();
    for name in quoted(&prose).filter(|name| name.ends_with(".rs") || name.ends_with('/')) {
        assert!(
            ["", "src", "tests"].iter().any(|top| root.join(top).join(name).exists()),
            "{name}"
        );
    }
}
