//! `fanfold init`.

mod currency;
mod database;

use std::path::Path;

use fanfold::arrow::datatypes::{DataType, Schema};
use fanfold::config::{Kind, Shape};
use fanfold::source::Source;
use fanfold::store::resolve_path;
use fanfold::{Error, Result, schema};
use fanfold_jobfile::{Loader, is_url, printable};

use super::check::{column_lines, notes_before};
use crate::args::InitArgs;
use crate::console::Console;
use crate::failure::Failure;

const SCHEMA_WIDTH: usize = 100;
const ON_TEXT: &str =
    "One odd value, such as N/A, makes a column `text`. Give it its real type to quarantine such rows,
or list the value in `null_values`.";

pub(super) async fn execute(args: InitArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    if database::is_database(&args.file) {
        return Ok(console.print(&database::mirror_job(&args.file, &args.set, loader).await?)?);
    }
    let path = source_path(&args.file)?;
    let mut keys = source_keys(&path, &args.set, loader);
    let source = loader.source(&keys)?;
    let mut found = source.discover().await.map_err(|errors| point_to_set(&errors))?;
    if args.set.iter().all(|(key, _)| key != "currency" && key != "schema")
        && let Some((key, with_currency)) = currency::find(loader, &keys, found.schema()).await
    {
        keys.push_str(&key);
        found = with_currency;
    }
    keys.extend(notes_before(found.schema(), found.notes()).iter().map(|note| comment(note)));
    if args.set.iter().all(|(key, _)| key != "schema") {
        keys.push_str(&schema_key(found.schema()));
    }
    Ok(console.print(&starter_job(&job_name(&args.file), &output_folder(&path, &*source), &keys))?)
}

/// The lines of a file source's table.
pub(super) fn source_keys(path: &str, set: &[(String, String)], loader: &Loader) -> String {
    format!("type = \"file\"\npath = {}\n{}", string(path), given_keys("file", set, loader))
}

fn given_keys(kind: &str, set: &[(String, String)], loader: &Loader) -> String {
    let (mut keys, declared) =
        (String::new(), loader.registry().sources().iter().filter(|own| own.name() == kind).flat_map(Kind::specs));
    for (key, value) in set {
        let shape = declared.clone().find(|spec| spec.name == key).map(|spec| &spec.shape);
        keys.push_str(&format!("{key} = {}\n", as_toml(shape, value)));
    }
    keys
}

/// Any other mistake becomes a string, for which the reader says what the key takes.
fn as_toml(shape: Option<&Shape>, value: &str) -> String {
    match (shape, value.parse::<toml::Value>()) {
        (Some(Shape::Texts), Ok(toml::Value::Array(_)))
        | (Some(Shape::NamedLists), Ok(toml::Value::Table(_)))
        | (Some(Shape::Flag | Shape::Count), Ok(_)) => value.to_owned(),
        (Some(Shape::Texts), _) if !value.starts_with('[') => format!("[{}]", string(value)),
        _ => string(value),
    }
}

/// The path is absolute, since nobody knows yet where the job file will be saved.
fn source_path(given: &str) -> Result<String> {
    if is_url(given) {
        return Ok(given.to_owned());
    }
    let path = std::path::absolute(given).map_err(|cause| Error::invalid("that is not a path").because(cause))?;
    path.into_os_string().into_string().map_err(|_| Error::invalid("the path of the current folder is not valid UTF-8"))
}

/// A folder that does not hold the input, wherever the job is saved, and that the source passes over if it is saved here.
fn output_folder(path: &str, source: &dyn Source) -> String {
    let resolved = |path: &str| resolve_path(Path::new(path)).unwrap_or_default();
    let is_read = source.would_read(&resolved("out/data/part-0.parquet").to_string_lossy())
        || source.would_read(&resolved("out/data/part-0.jsonl").to_string_lossy());
    let (stem, real) = (if is_read { "_out" } else { "out" }, resolved(path));
    let is_taken = |name: &str| Path::new(path).iter().chain(&real).any(|part| part.eq_ignore_ascii_case(name));
    let mut names = std::iter::once(stem.to_owned()).chain((2..).map(|number| format!("{stem}{number}")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}

/// There is no job file yet to put a key in.
fn point_to_set(errors: &Error) -> Error {
    let pointed = errors.iter().map(|error| match error.setting().filter(|key| *key != "path") {
        Some(key) => {
            let help = error.help().map(|help| format!("{help}; ")).unwrap_or_default();
            Error::new(error.kind(), error.message()).with_help(format!("{help}here, use `--set {key}=VALUE`"))
        }
        None => Error::new(error.kind(), error.message()).with_help(error.help().unwrap_or("check the path")),
    });
    Error::all(pointed).err().unwrap_or_else(|| errors.clone())
}

/// Files that carry their own types may have some that a job file cannot write, or would change by naming them.
fn schema_key(found: &Schema) -> String {
    let lines = column_lines(found, SCHEMA_WIDTH);
    let types = |schema: &Schema| schema.fields().iter().map(|field| field.data_type().clone()).collect::<Vec<_>>();
    if !schema::parse(&schema::format(found)).is_ok_and(|written| types(&written) == types(found)) {
        return comment("The columns come from the data:") + &comment(&lines.join("\n"));
    }
    let advice = if types(found).contains(&DataType::Utf8) { comment(ON_TEXT) } else { String::new() };
    format!("schema = {}\n{advice}", string(&format!("  {}\n", lines.join("\n  "))))
}

fn starter_job(name: &str, folder: &str, source_keys: &str) -> String {
    format!(
        r#"# Save this as job.toml, and run it with `fanfold run job.toml`. Relative paths start at its folder.
name = "{name}"

[sources.raw]
{source_keys}
[outputs.clean]
type = "file"
inputs = ["raw"]
path = "{folder}/{name}"
format = "parquet"
mode = "replace"

# The rows that do not fit the schema, each with its line and the reason.
[outputs.quarantine]
type = "file"
inputs = ["raw.rejected"]
path = "{folder}/{name}_quarantine"
format = "jsonl"
mode = "replace"
"#
    )
}

/// The last part of the path that has a plain word before its extensions.
fn job_name(path: &str) -> String {
    let plain = |part: &str| {
        let stem = part.split('.').next().unwrap_or_default();
        let words: Vec<&str> =
            stem.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        Some(words.join("_").chars().take(40).collect::<String>()).filter(|name| !name.is_empty())
    };
    path.rsplit(std::path::is_separator).find_map(plain).unwrap_or_else(|| "data".to_owned())
}

/// A TOML string that gives exactly this text once variables are expanded.
fn string(text: &str) -> String {
    toml::Value::from(text.replace("${", "$${")).to_string()
}

fn comment(text: &str) -> String {
    printable(text).lines().map(|line| format!("# {line}\n")).collect()
}
