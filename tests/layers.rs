//! Holds the architecture: which module may use which, and where I/O and unsafe code may stand.

use std::collections::BTreeSet;
use std::path::Path;

use regex::Regex;

/// A module may use only those in earlier rows, so there can be no cycle.
const LAYERS: &[&[&str]] = &[
    &["sys"],
    &["model"],
    &["admission", "certificates", "http1", "routing", "scaling"],
    &["auth"],
    &["cors", "lease", "trace"],
    &["forwarding"],
    &["fission", "record", "yuanrong"],
    &["config"],
    &["link"],
    &["control", "worker"],
    &["cli"],
];

const SHELLS: [&str; 5] = ["cli", "control", "link", "sys", "worker"];

/// Each source file's top module, path and code, without comments or unit tests.
fn sources() -> Vec<(String, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = ignore::Walk::new(&root).map(|entry| entry.unwrap().into_path());
    let files = files.filter(|path| path.extension().is_some_and(|it| it == "rs"));
    let describe = |path: std::path::PathBuf| {
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap().to_owned();
        let module = name.split(['/', '.']).next().unwrap().to_owned();
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        let code: Vec<_> = code.filter(|line| !line.trim_start().starts_with("//")).collect();
        (module, name, code.join("\n"))
    };
    let is_product = |(module, name, _): &(String, String, String)| {
        !["lib", "main"].contains(&&**module) && !name.contains("tests")
    };
    let sources: Vec<_> = files.map(describe).filter(is_product).collect();
    assert!(sources.len() > 100);
    sources
}

fn layer(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

fn files_with(pattern: &str, is_exempt: impl Fn(&str, &str) -> bool) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let offends = |(module, name, code): &(String, String, String)| {
        !is_exempt(module, name) && pattern.is_match(code)
    };
    sources().into_iter().filter(offends).map(|(_, name, _)| name).collect()
}

#[test]
fn dependencies_point_down() {
    let import = Regex::new(r"\bcrate::(\{[^;]*|\w+)").unwrap();
    let mut upward = BTreeSet::new();
    for (module, name, code) in sources() {
        let own = layer(&module).unwrap_or_else(|| panic!("`{module}` has no layer"));
        for found in import.captures_iter(&code) {
            let used =
                found[1].split([',', '{', '}']).filter_map(|item| item.trim().split("::").next());
            let above =
                used.filter(|&used| used != module && layer(used).is_some_and(|it| it >= own));
            upward.extend(above.map(|used| format!("{name} uses {used}")));
        }
    }
    assert_eq!(upward, BTreeSet::new());
}

#[test]
fn the_parts_of_control_form_no_ring() {
    let sources = sources();
    let mut uses = BTreeSet::new();
    for (_, name, code) in &sources {
        let Some(path) = name.strip_prefix("control/").filter(|&path| path != "mod.rs") else {
            continue;
        };
        let own = path.split(['/', '.']).next().unwrap();
        let up = "super::".repeat(path.trim_end_matches("/mod.rs").split('/').count());
        let import = Regex::new(&format!(r"(?:crate::control::|{up})(\{{[^;]*|\w+)")).unwrap();
        for found in import.captures_iter(code) {
            let items = found.get(1).unwrap().as_str().split([',', '{', '}']);
            let used = items.filter_map(|item| item.trim().split("::").next());
            uses.extend(used.filter(|&used| used != own).map(|used| (own, used)));
        }
    }
    assert!(uses.contains(&("gateway", "local")));
    // Parts that use no other are peeled off, until only rings and what leads to them are left.
    while let Some(&leaf) = uses.iter().find(|(_, used)| uses.iter().all(|(user, _)| user != used))
    {
        uses.remove(&leaf);
    }
    assert_eq!(uses, BTreeSet::new());
}

/// `dependencies_point_down` sees only paths that start with `crate::`.
#[test]
fn no_relative_path_leaves_its_top_module() {
    let leaves = |(_, name, code): &(String, String, String)| {
        let depth = name.trim_end_matches("/mod.rs").split('/').count();
        code.contains(&"super::".repeat(depth))
    };
    let leaving: Vec<_> = sources().into_iter().filter(leaves).map(|(_, name, _)| name).collect();
    assert_eq!(leaving, [""; 0]);
}

#[test]
fn decisions_use_no_runtime_and_read_no_clock() {
    let impure = r"\btokio::|\bmonoio::|crate::sys|(Instant|SystemTime)::now";
    assert_eq!(files_with(impure, |module, _| SHELLS.contains(&module)), [""; 0]);
}

#[test]
fn monoio_and_unsafe_code_stay_in_sys() {
    assert_eq!(files_with(r"\bmonoio::", |_, name| name == "sys/reactor.rs"), [""; 0]);
    assert_eq!(files_with(r"\bunsafe_code\b", |module, _| module == "sys"), [""; 0]);
}

#[test]
fn workers_take_no_lock() {
    assert_eq!(files_with(r"\b(Mutex|RwLock)\b", |module, _| module != "worker"), [""; 0]);
}
