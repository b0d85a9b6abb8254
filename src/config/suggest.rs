//! Suggestions for a misspelt key, type or word.

/// Help for an unknown name: the nearest real one, or else all of them.
pub fn suggest(wrong: &str, plural: &str, names: &[&str]) -> String {
    match nearest(wrong, names) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the {plural} are `{}`", names.join("`, `")),
    }
}

/// The name that `wrong` is most likely a slip for, if any is close.
pub fn nearest<'a>(wrong: &str, names: &[&'a str]) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    let distances = names.iter().map(|name| (strsim::damerau_levenshtein(&wrong, name), *name));
    let close = distances.filter(|(distance, name)| *distance <= wrong.len().max(name.len()) / 3).min();
    let is_longer_form = |name: &&str| wrong.len() >= 4 && name.starts_with(&wrong);
    close.map(|(_, name)| name).or_else(|| names.iter().copied().find(is_longer_form))
}
