//! The modules of `src/` form no cycle: each uses only those below it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: &str = "safeguard names json error schema fail_point host store rows edge input counters options output \
    journal table report events keyed collector source dag constraints config function graph state runtime spec reconcile commit \
    incremental compiler full upkeep verify job cluster testing simulation";

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// A file without its comments and its unit tests, which may use anything.
fn production_code(path: &Path) -> String {
    let text = if path.ends_with("tests.rs") { String::new() } else { fs::read_to_string(path).unwrap() };
    let lines = text.lines().take_while(|line| *line != "mod tests {");
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// The first name of each path that follows `prefix`, also within braces.
fn names_after<'a>(prefix: &str, code: &'a str) -> Vec<&'a str> {
    let first_word =
        |path: &'a str| path.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let paths = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(group) => group.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(first_word).filter(|name| !name.is_empty()).collect()
}

#[test]
fn each_module_uses_only_those_below_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let layers: Vec<&str> = LAYERS.split_whitespace().collect();
    let mut height: BTreeMap<&str, usize> = layers.iter().copied().zip(0..).collect();
    // An item that the root re-exports lies where it is defined.
    let root = production_code(&src.join("lib.rs"));
    for export in root.lines().filter_map(|line| line.strip_prefix("pub use ")) {
        let Some((module, items)) = export.split_once("::") else { continue };
        let Some(&own) = height.get(module) else { continue };
        height.extend(
            items
                .split(|c: char| !c.is_alphanumeric())
                .filter(|item| item.starts_with(char::is_uppercase))
                .map(|item| (item, own)),
        );
    }

    let mut upward = BTreeSet::new();
    for file in rust_files(&src).into_iter().filter(|file| *file != src.join("lib.rs")) {
        let relative = file.strip_prefix(&src).unwrap();
        let module = relative.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        // Its macro expands to nothing outside unit tests.
        if module == "safeguard" {
            continue;
        }
        let own = *height.get(module).unwrap_or_else(|| panic!("`{module}` has no place in LAYERS"));
        let code = production_code(&file);
        let is_top = relative.iter().count() == 1 || relative == Path::new(module).join("mod.rs");
        for name in names_after("crate::", &code)
            .into_iter()
            .chain(names_after("super::", &code).into_iter().filter(|_| is_top))
        {
            if height.get(name).is_some_and(|&used| used > own) {
                upward.insert(format!("{} uses {name}", relative.display()));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}
