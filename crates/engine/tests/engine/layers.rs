//! Each layer of the engine imports only those below it.

use std::fs;
use std::path::{Path, PathBuf};

/// From the top down, as in ARCHITECTURE.md.
const LAYERS: [&str; 15] = [
    "api", "table", "scan", "filter", "store", "format", "zones", "io", "cache", "memory", "chunk", "types", "runtime",
    "size", "error",
];
/// The only names that may be imported from the crate's root, which would otherwise hide the layer that a name is in.
const ERROR_NAMES: [&str; 3] = ["Error", "ErrorKind", "Result"];

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else {
            files.push(path);
        }
    }
    files
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

/// The names that follow `crate::`, outside comments. `crate::{a::B, c}` gives `a` and `c`.
fn roots_named(source: &str) -> Vec<String> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let (code, mut roots) = (code.join("\n"), Vec::new());
    for path in code.split("crate::").skip(1) {
        if !path.starts_with('{') {
            roots.push(first_word(path).to_owned());
            continue;
        }
        let mut depth = 0;
        for (at, character) in path.char_indices() {
            match character {
                '{' => depth += 1,
                '}' if depth == 1 => break,
                '}' => depth -= 1,
                _ => {}
            }
            if depth == 1 && "{,".contains(character) {
                roots.push(first_word(&path[at + 1..]).to_owned());
            }
        }
    }
    roots.retain(|root| !root.is_empty());
    roots
}

/// What is wrong with the imports of one file, whose path is below `src`.
fn faults(path: &str, source: &str) -> Vec<String> {
    let level = |name: &str| LAYERS.iter().position(|layer| *layer == name);
    let Some(own_level) = level(first_word(path)) else { return vec![format!("{path} is in no layer")] };
    let mut faults = Vec::new();
    for root in roots_named(source) {
        if level(&root).is_none_or(|level| level < own_level) && !ERROR_NAMES.contains(&root.as_str()) {
            faults.push(format!("{path} uses crate::{root}"));
        }
    }
    // From a file's own module, so many steps up reach the root.
    let depth = path.matches('/').count() + usize::from(!path.ends_with("/mod.rs"));
    let outside_tests = source.split("#[cfg(test)]").next().unwrap();
    if outside_tests.contains(&"super::".repeat(depth)) {
        faults.push(format!("{path} leaves its layer through super"));
    }
    faults
}

#[test]
fn no_import_runs_up_a_layer() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = rust_files(&root);
    assert!(files.len() > LAYERS.len());
    let mut all = Vec::new();
    for file in files.iter().filter(|file| **file != root.join("lib.rs")) {
        all.extend(faults(file.strip_prefix(&root).unwrap().to_str().unwrap(), &fs::read_to_string(file).unwrap()));
    }
    assert!(all.is_empty(), "{all:#?}");
}

#[test]
fn every_way_to_write_such_an_import_is_seen() {
    let upwards = [
        "use crate::scan::Morsel;",
        "use crate::{Error, scan::{Morsel, Request}};",
        "use crate::{\n    io::{A, B},\n    table::Table,\n};",
        "fn f(engine: &crate::Engine) {}",
        "use super::super::scan::Morsel;",
    ];
    for source in upwards {
        assert_eq!(faults("store/load.rs", source).len(), 1, "{source}");
    }
    assert_eq!(faults("store/mod.rs", "use super::scan::Morsel;").len(), 1);
    assert_eq!(faults("new_layer/mod.rs", "").len(), 1);
    let downwards = "/// See [`crate::Engine`].\nuse crate::{Error, io::{Io, Piece}};\nuse super::fetch::Fetch;";
    assert!(faults("store/load.rs", downwards).is_empty());
}
