//! The files beside the job that a function's module is made of: its own, and those that it imports.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use fanfold::{Error, Result};
use regex::Regex;

/// It may match in a string too, which at worst adds a file.
static IMPORT: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    Regex::new(r"(?m)(?:^|[;:])[ \t]*(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import\b[ \t]*(\([^)]*|[^\n;]*)")
});

/// Each file's path from the folder, and its text. There is none for a module that is installed.
pub(crate) fn read_modules(folder: &Path, function: &str) -> Result<BTreeMap<String, String>> {
    let (mut files, mut waiting) = (BTreeMap::new(), vec![module_of(function)?.to_owned()]);
    while let Some(module) = waiting.pop() {
        waiting.extend(module.rsplit_once('.').map(|(package, _)| package.to_owned()));
        let stem = module.replace('.', "/");
        let path =
            [format!("{stem}/__init__.py"), format!("{stem}.py")].into_iter().find(|path| folder.join(path).is_file());
        let Some(path) = path.filter(|path| !files.contains_key(path)) else { continue };
        let text = std::fs::read_to_string(folder.join(&path))
            .map_err(|cause| Error::io(format!("cannot read {}", folder.join(&path).display()), cause))?;
        waiting.extend(imported_by(&path, &text));
        files.insert(path, text);
    }
    Ok(files)
}

pub(super) fn module_of(function: &str) -> Result<&str> {
    function
        .split_once(':')
        .filter(|(module, name)| is_dotted_name(module) && is_dotted_name(name))
        .map(|(module, _)| module)
        .ok_or_else(|| {
            Error::invalid(format!("`{function}` names no function"))
                .with_help("write \"rules:tidy\" for `tidy` in rules.py")
        })
}

fn is_dotted_name(text: &str) -> bool {
    text.split('.')
        .all(|part| !part.is_empty() && part.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter)))
}

/// Every name that may be a module, since `from a import b` does not say whether `b` is one.
fn imported_by(path: &str, text: &str) -> Vec<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(|line| line.split('#').next().unwrap_or_default());
    let code = Vec::from_iter(lines).join("\n").replace("\\\n", " ");
    let (package, mut modules) = (Vec::from_iter(path.split('/')), Vec::new());
    for statement in IMPORT.iter().flat_map(|pattern| pattern.captures_iter(&code)) {
        let [dots, from, names] = [1, 2, 3].map(|group| statement.get(group).map_or("", |found| found.as_str()));
        let base = if dots.is_empty() { &[] } else { &package[..package.len().saturating_sub(dots.len())] };
        let names = names.trim_start_matches('(').split(',').filter_map(|item| item.split_whitespace().next());
        for name in names.chain([""]) {
            let parts = base.iter().copied().chain([from, name]).filter(|part| !part.is_empty());
            modules.push(Vec::from_iter(parts).join("."));
        }
    }
    modules.retain(|module| is_dotted_name(module));
    modules
}
