//! Matching names that people spell in several ways.

/// What is left of a name without its case, spaces and punctuation.
pub fn normalized(name: &str) -> String {
    let normalized: String = name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect();
    if normalized.is_empty() { name.to_owned() } else { normalized }
}

/// The nearest of `others` that is a slip of the keyboard away from `name`. `line1` and `line2` are two names.
pub fn misspelling<'a>(name: &str, others: &[&'a str]) -> Option<&'a str> {
    let name = normalized(name);
    let letters = |text: &str| text.replace(|character: char| character.is_ascii_digit(), "");
    let distances = others.iter().filter_map(|&written| {
        let other = normalized(written);
        let allowed = match name.chars().count().max(other.chars().count()) {
            4..=9 => 1,
            10..=100 => 2,
            _ => return None,
        };
        let distance = strsim::osa_distance(&name, &other);
        (distance <= allowed && letters(&name) != letters(&other)).then_some((distance, written))
    });
    distances.min().map(|(_, written)| written)
}

/// Whether pandas made the column of an index with no name, such as the row numbers that a filter leaves.
pub fn is_unnamed_index(name: &str) -> bool {
    name.starts_with("__index_level_")
}
