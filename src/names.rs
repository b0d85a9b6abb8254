//! Wording shared by the errors about names.

use std::collections::HashSet;

/// Formats names as "`a`, `b`".
pub(crate) fn quoted<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    names.into_iter().map(|name| format!("`{}`", name.as_ref())).collect::<Vec<_>>().join(", ")
}

/// Help for an unknown name: the nearest real one, then all of them. `plural` is what they are, such as "inputs".
pub(crate) fn known_names<S: AsRef<str>>(wrong: &str, plural: &str, names: impl IntoIterator<Item = S>) -> String {
    let mut seen = HashSet::new();
    let names: Vec<S> = names.into_iter().filter(|name| seen.insert(name.as_ref().to_owned())).collect();
    if names.is_empty() {
        return format!("there are no {plural}");
    }
    let nearest = names
        .iter()
        .map(|name| (strsim::damerau_levenshtein(&wrong.to_lowercase(), &name.as_ref().to_lowercase()), name.as_ref()))
        .filter(|(distance, _)| *distance <= wrong.len().div_ceil(3))
        .min();
    let guess = nearest.map(|(_, name)| format!("did you mean `{name}`? ")).unwrap_or_default();
    format!("{guess}the {plural} are {}", quoted(&names))
}

/// Spells out control characters, which would break a line or reach a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() }).collect()
}
