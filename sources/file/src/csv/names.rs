//! Naming a file's columns, and matching them to a schema's.

use std::collections::{HashMap, HashSet};

use fanfold_formats::names::normalized;
use fanfold_formats::values::show;

/// How many names a message lists.
const LISTED: usize = 20;

/// Gives each column its own name: `column_3` where it has none, and `price_2` for a second `price`.
pub(super) fn distinct<'a>(written: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let reserved: HashSet<&str> = written.clone().collect();
    let mut uses = HashMap::<String, usize>::new();
    let name = |(index, written): (usize, &str)| {
        let base = if written.is_empty() { numbered(index) } else { written.to_owned() };
        let count = uses.entry(base.clone()).or_insert(usize::from(written.is_empty() && reserved.contains(&*base)));
        loop {
            *count += 1;
            let name = if *count == 1 { base.clone() } else { format!("{base}_{count}") };
            if *count == 1 || !reserved.contains(&*name) {
                return name;
            }
        }
    };
    written.enumerate().map(name).collect()
}

pub(super) fn numbered(index: usize) -> String {
    format!("column_{}", index + 1)
}

/// For each wanted name, the column that has it exactly, or else the only other that has it when normalized.
pub(crate) fn positions(wanted: &[&str], names: &[String]) -> Vec<Option<usize>> {
    let exact: HashMap<&str, usize> = names.iter().enumerate().map(|(index, name)| (name.as_str(), index)).collect();
    let found: Vec<Option<usize>> = wanted.iter().map(|name| exact.get(name).copied()).collect();
    if !found.contains(&None) {
        return found;
    }
    let claimed: HashSet<usize> = found.iter().flatten().copied().collect();
    let mut loose = HashMap::<String, Option<usize>>::new();
    for (index, name) in names.iter().enumerate().filter(|(index, _)| !claimed.contains(index)) {
        loose.entry(normalized(name)).and_modify(|only| *only = None).or_insert(Some(index));
    }
    wanted.iter().zip(found).map(|(name, found)| found.or_else(|| loose.remove(&normalized(name))?)).collect()
}

pub(crate) fn listed(names: &[impl AsRef<str>]) -> String {
    let shown: Vec<_> = names.iter().take(LISTED).map(|name| show(name.as_ref())).collect();
    let more = if names.len() > LISTED { format!(" and {} more", names.len() - LISTED) } else { String::new() };
    shown.join(", ") + &more
}
