//! Finds the currency sign that keeps a column from being read as numbers.

use fanfold::arrow::array::AsArray;
use fanfold::arrow::datatypes::Schema;
use fanfold::source::Discovery;
use fanfold::{Job, Vertex};
use fanfold_jobfile::Loader;

/// Not just any letters, since `SKU100` is no amount.
const SIGNS: [&str; 24] = [
    "$", "€", "£", "¥", "₹", "₩", "₽", "₺", "R$", "US$", "zł", "Kč", "kr", "USD", "EUR", "GBP", "CHF", "JPY", "CAD",
    "AUD", "INR", "SEK", "PLN", "BRL",
];
const SAMPLE_ROWS: usize = 1000;

/// The line that sets `currency`, and what the source finds with it, if that gives it more columns of numbers.
pub(super) async fn find(loader: &Loader, keys: &str, without: &Schema) -> Option<(String, Discovery)> {
    let job = Job::new("init").vertex(Vertex::shared_source("raw", loader.source(keys).ok()?));
    let rows = job.preview("raw", SAMPLE_ROWS).await.ok()?.rows;
    let texts = rows.columns().iter().filter_map(|column| column.as_string_opt::<i32>()?.iter().flatten().next());
    let mut signs: Vec<&str> = texts.filter_map(sign_in).collect();
    signs.sort_unstable();
    signs.dedup();
    // With several, one column would lose its sign while another kept it.
    let [sign] = signs[..] else { return None };
    let key = format!("currency = \"{sign}\"\n");
    let found = loader.source(&format!("{keys}{key}")).ok()?.discover().await.ok()?;
    let numeric = |schema: &Schema| schema.fields().iter().filter(|field| field.data_type().is_numeric()).count();
    (numeric(found.schema()) > numeric(without)).then_some((key, found))
}

fn sign_in(text: &str) -> Option<&'static str> {
    let rest = text.trim_matches(|character: char| {
        character.is_ascii_digit() || character.is_whitespace() || "-().,'".contains(character)
    });
    SIGNS.into_iter().find(|sign| *sign == rest && text.contains(|character: char| character.is_ascii_digit()))
}
