//! The schema and the parser agree on what each key holds.

use super::keys::{Shape, describe, either};
use super::{forms, names};
use crate::job_file::section::{Keys, Reader, Section};
use crate::job_file::{Need, document, top_level};

const TEXT: &str = "\"1\"";
const COUNT: &str = "1";
const FLAG: &str = "true";
const TEXTS: &str = "[\"a\"]";
const NAMED_TEXTS: &str = "{ a = \"b\" }";
const ROUTES: &str = "[{ port = \"a\", where = \"b\" }]";

/// The types of value that a shape takes, and the words that it offers.
fn takes(shape: Shape) -> (&'static [&'static str], Vec<&'static str>) {
    match shape {
        Shape::Text => (&[TEXT], vec![]),
        Shape::Choice(words) => (&[TEXT], words.to_vec()),
        Shape::Flag => (&[FLAG], vec![]),
        Shape::Count => (&[COUNT], vec![]),
        Shape::CountOr(word) => (&[COUNT], vec![word]),
        Shape::Amount => (&[COUNT, TEXT], vec![]),
        Shape::Texts => (&[TEXTS], vec![]),
        Shape::TextsOr(words) => (&[TEXTS], words.to_vec()),
        Shape::NamedTexts => (&[NAMED_TEXTS], vec![]),
        Shape::Routes => (&[ROUTES], vec![]),
        Shape::Parts => (&["{}"], vec![]),
    }
}

/// What the parser says of the value that follows `start`.
fn mistakes(start: &str, value: &str) -> Vec<String> {
    let (root, syntax_errors) = document::parse(&format!("{start}{value}"));
    assert!(syntax_errors.is_empty(), "{start}{value}");
    let mut reader = Reader::default();
    top_level::read(&mut Section::new(&mut reader, &root, None), Need::Everything);
    let in_value =
        reader.mistakes.iter().filter(|(_, span)| span.as_ref().is_some_and(|span| span.start >= start.len()));
    in_value.map(|(error, _)| error.message().to_owned()).collect()
}

fn disagreements(table: &str, kind: &str, keys: &[Keys], key: &str) -> Vec<String> {
    let shape = |key| describe(table, kind, key).unwrap_or_else(|| panic!("keys.rs lacks `{key}` of {table} {kind}")).0;
    let mut start = if table.is_empty() { String::new() } else { format!("[{table}.a]\ntype = \"{kind}\"\n") };
    let one_of_two = either(table, kind).filter(|pair| !pair.contains(&key)).map(|[first, _]| first);
    for other in keys.iter().flat_map(|keys| keys.required).copied().chain(one_of_two).filter(|other| *other != key) {
        start.push_str(&format!("{other} = {}\n", takes(shape(other)).0[0]));
    }
    start.push_str(&format!("{key} = "));

    let (types, words) = takes(shape(key));
    let is_misjudged = |value: &&str| {
        let mistakes = mistakes(&start, value);
        let is_wrong_type = mistakes.iter().any(|mistake| mistake.contains(" must be ") && mistake.contains(", not "));
        if types.contains(value) { is_wrong_type } else { mistakes.is_empty() }
    };
    let misjudged = [TEXT, COUNT, FLAG, TEXTS, NAMED_TEXTS, ROUTES].into_iter().filter(is_misjudged);
    let refused = words.into_iter().filter(|word| !mistakes(&start, &format!("\"{word}\"")).is_empty());
    misjudged.chain(refused).map(|value| format!("{table} {kind}: {key} = {value}")).collect()
}

#[test]
fn every_key_is_described_and_takes_what_the_schema_says() {
    let top = [top_level::KEYS];
    let mut found: Vec<String> = names(&top).flat_map(|key| disagreements("", "", &top, key)).collect();
    for form in forms() {
        found.extend(names(&form.keys).flat_map(|key| disagreements(form.table, form.kind, &form.keys, key)));
    }
    assert!(found.is_empty(), "the parser and the schema disagree on {found:#?}");
}
