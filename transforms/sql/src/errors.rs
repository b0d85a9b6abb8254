//! DataFusion's errors in plain words.

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use fanfold::Error;
use fanfold::arrow::error::ArrowError;

/// The cause alone, without the names of DataFusion's phases.
pub(crate) fn plain_message(error: &DataFusionError) -> String {
    if let Some(overflow) = overflow(error) {
        return overflow;
    }
    let message = match error.find_root() {
        DataFusionError::ArrowError(cause, _) => match cause.as_ref() {
            ArrowError::DivideByZero => "division by zero".to_owned(),
            ArrowError::CastError(text)
            | ArrowError::ParseError(text)
            | ArrowError::ComputeError(text)
            | ArrowError::InvalidArgumentError(text) => text.clone(),
            other => other.to_string(),
        },
        DataFusionError::SQL(cause, _) => match cause.as_ref() {
            ParserError::ParserError(text) | ParserError::TokenizerError(text) => format!("bad SQL: {}", lower(text)),
            ParserError::RecursionLimitExceeded => "the SQL is nested too deeply".to_owned(),
        },
        DataFusionError::NotImplemented(text) => format!("not supported: {}", lower(text)),
        DataFusionError::Internal(text) => text.clone(),
        other => other.message().into_owned(),
    };
    lower(message.trim())
}

/// For a failure before any row is read.
pub(crate) fn mistake(error: DataFusionError) -> Error {
    Error::invalid(plain_message(&error))
}

fn overflow(error: &DataFusionError) -> Option<String> {
    let DataFusionError::ArrowError(cause, _) = error.find_root() else { return None };
    let ArrowError::ArithmeticOverflow(text) = cause.as_ref() else { return None };
    Some(format!("{} overflows its type", text.trim_start_matches("Overflow happened on: ")))
}

/// Lowers a sentence's first letter, but not that of a keyword such as `WHERE`.
fn lower(text: &str) -> String {
    let mut letters = text.chars();
    match (letters.next(), letters.clone().next()) {
        (Some(first), Some(second)) if !second.is_uppercase() => first.to_lowercase().chain(letters).collect(),
        _ => text.to_owned(),
    }
}

/// For a failure while rows flow. An error that came from an input keeps its kind and place.
pub(crate) fn run_error(error: DataFusionError) -> Error {
    let mut cause: Option<&(dyn std::error::Error + 'static)> = Some(&error);
    while let Some(current) = cause {
        if let Some(own) = current.downcast_ref::<Error>() {
            return own.clone();
        }
        if let Some(io) = current.downcast_ref::<std::io::Error>() {
            return Error::io("the query cannot spill to disk", std::io::Error::new(io.kind(), io.to_string()));
        }
        cause = current.source();
    }
    let message = plain_message(&error);
    match error.find_root() {
        DataFusionError::ResourcesExhausted(_) => {
            Error::refused(format!("the query ran out of memory: {message}")).with_help("raise the job's `memory`")
        }
        _ => Error::data(format!("the query failed: {message}")).with_help(ROW_HELP),
    }
}

pub(crate) const ROW_HELP: &str =
    "guard the expression with try_cast, nullif or a wider type, or reject such rows first in a `validate` transform";

/// Carries one of our errors through DataFusion.
pub(crate) fn external(error: impl Into<Error>) -> DataFusionError {
    DataFusionError::External(Box::new(error.into()))
}

/// Help for an unknown name: the nearest real one, then all of them.
pub(crate) fn known_names<'a>(wrong: &str, plural: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let mut distinct = Vec::new();
    for name in names {
        if !distinct.contains(&name) {
            distinct.push(name);
        }
    }
    if distinct.is_empty() {
        return format!("there are no {plural} here");
    }
    let distance = |name: &str| strsim::damerau_levenshtein(&wrong.to_lowercase(), &name.to_lowercase());
    let nearest = distinct.iter().min_by_key(|name| distance(name));
    let guess = nearest.filter(|name| **name != wrong && distance(name) <= wrong.len().div_ceil(3));
    let guess = guess.map(|name| format!("did you mean `{name}`? ")).unwrap_or_default();
    format!("{guess}the {plural} are `{}`", distinct.join("`, `"))
}

/// Every value, or else every mistake.
pub(crate) fn all_or_mistakes<T>(results: impl IntoIterator<Item = fanfold::Result<T>>) -> fanfold::Result<Vec<T>> {
    let mut mistakes = Vec::new();
    let values = results.into_iter().filter_map(|result| result.map_err(|error| mistakes.push(error)).ok()).collect();
    Error::all(mistakes).map(|()| values)
}

/// Names the setting in an error and in those joined to it.
pub(crate) fn in_setting(error: Error, setting: &str) -> Error {
    let restate = |one: &Error| {
        let restated = Error::new(one.kind(), one.message()).with_setting(setting);
        one.help().into_iter().fold(restated, Error::with_help)
    };
    Error::all(error.iter().map(restate)).err().unwrap_or(error)
}
