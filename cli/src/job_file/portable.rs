//! A job file in the form that travels to executors: without comments, secrets or the outputs' databases.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fanfold::store::resolve_path;
use fanfold::{Error, Job, Place, Result};
use serde::{Deserialize, Serialize};

use super::document::{self, Node, Value};
use super::section::{Reader, Section, is_url};
use super::variables::{Expansion, expand};
use super::{JobFile, Need, folder_of, top_level};
use crate::console::Console;
use crate::secrets::{names_a_secret, url_passwords};

/// The keys that hold code, in which a variable may be a salt or a key, whatever its name.
const CODE_KEYS: [&str; 6] = ["query", "where", "rules", "routes", "aggregates", "argv"];

#[derive(Serialize, Deserialize)]
pub(crate) struct PortableJob {
    folder: PathBuf,
    text: String,
    /// Each variable that the driver used. One without a value may be a secret, and the executor takes its own.
    variables: BTreeMap<String, Option<String>>,
}

impl PortableJob {
    /// The job as an executor needs it.
    pub(crate) fn load(self, console: &Console) -> Result<Job> {
        let own = |name: &str| {
            std::env::var(name).map_err(|_| {
                Error::refused(format!("the variable `{name}` is not set on an executor")).with_help(format!(
                    "it may be a secret, so it is not sent: set it in the workers' environment, or if it is none, \
                     give `--spark-conf spark.executorEnv.{name}=VALUE`"
                ))
            })
        };
        let variables = self.variables.into_iter().map(|(name, value)| {
            let value = value.map_or_else(|| own(&name), Ok)?;
            Ok((name, value))
        });
        // Without the job's folder only a `command` could miss it, and that may well be on the PATH.
        let folder = if self.folder.is_dir() { self.folder } else { resolve_path(Path::new("."))? };
        let mut reader = Reader { folder, variables: Some(variables.collect::<Result<_>>()?), ..Reader::default() };
        let (root, syntax_errors) = document::parse(&self.text);
        let read = top_level::read(&mut Section::new(&mut reader, &root, None), Need::Everything);
        console.hide(reader.secrets);
        Error::all(syntax_errors.into_iter().chain(reader.mistakes).map(|(error, _)| error))?;
        Ok(read.job)
    }
}

impl JobFile {
    pub(crate) fn portable(&self, path: &Path) -> Result<PortableJob> {
        let mut job = PortableJob { folder: folder_of(path)?, text: String::new(), variables: BTreeMap::new() };
        let mut lines = Vec::new();
        for node in self.root.children() {
            let value = match place_maker(&node.key) {
                Some(place) => table(node.children().iter().map(|part| {
                    let place = place(part.key.clone());
                    let keys = part.children().iter().map(|node| job.entry(node, Some(&place)));
                    Ok(assignment(&part.key, &table(keys).map_err(|error| error.at(place.clone()))?))
                }))
                .map(|parts| assignment(&node.key, &parts)),
                None => job.entry(node, None),
            };
            lines.push(value?);
        }
        Ok(PortableJob { text: lines.join("\n"), ..job })
    }

    /// Refuses each file and folder that tasks use, unless it lies in one of those that the executors share.
    pub(crate) fn check_shared(&self, path: &Path, shared: &[PathBuf]) -> Result<()> {
        let value = |part: &Node, key| match &part.child(key)?.value {
            Value::Text(written) => expanded(written).ok().map(|expansion| expansion.text),
            _ => None,
        };
        let journal = value(&self.root, "journal").unwrap_or_else(|| top_level::DEFAULT_JOURNAL.to_owned());
        let mut used = vec![(Place::Journal, "journal", journal)];
        let parts = |key| self.root.child(key).map(Node::children).unwrap_or_default();
        for source in parts("sources") {
            let place = || Place::Source(source.key.clone());
            used.extend(value(source, "path").map(|path| (place(), "path", path)));
            let database = value(source, "url").and_then(|url| Some(url.strip_prefix("sqlite:")?.to_owned()));
            used.extend(database.map(|file| (place(), "url", file.strip_prefix("//").unwrap_or(&file).to_owned())));
        }
        // Only the driver opens an output's database.
        for output in parts("outputs") {
            used.extend(value(output, "path").map(|path| (Place::Output(output.key.clone()), "path", path)));
        }

        let mut mistakes = Vec::new();
        for (place, key, location) in used.into_iter().filter(|(.., location)| !is_url(location)) {
            let location = resolve_path(&folder_of(path)?.join(location))?;
            if !shared.iter().any(|folder| location.starts_with(folder)) {
                let help = "use an s3:// location, or name a folder that they all mount there with `--shared-folder`";
                let message = format!("the executors of a remote master cannot share {}", location.display());
                mistakes.push(Error::invalid(message).with_help(help).with_setting(key).at(place));
            }
        }
        Error::all(mistakes)
    }

    pub(crate) fn sets_parallelism(&self) -> bool {
        self.root.child("parallelism").is_some_and(|node| !matches!(&node.value, Value::Text(text) if text == "auto"))
    }
}

impl PortableJob {
    /// One key of the job or of a part, with its value.
    fn entry(&mut self, node: &Node, place: Option<&Place>) -> Result<String> {
        let (key, value) = match (place, node.key.as_str(), &node.value) {
            // Tasks only stage the rows, for which the kind of database is enough.
            (Some(Place::Output(_)), "url", Value::Text(written)) => {
                let url = expanded(written)?.text;
                ("url", quoted(&format!("{}://unused/unused", url.split(':').next().unwrap_or_default())))
            }
            (Some(Place::Transform(_)), "script", Value::Text(script)) => ("script", quoted(script)),
            (Some(Place::Transform(_)), "file", Value::Text(written)) => {
                let path = self.folder.join(expanded(written)?.text);
                let unreadable =
                    |cause| Error::io(format!("cannot read {}", path.display()), cause).with_setting("file");
                ("script", quoted(&std::fs::read_to_string(&path).map_err(unreadable)?))
            }
            (_, key, value) => (key, self.value(key, value).map_err(|error| error.with_setting(key))?),
        };
        Ok(assignment(key, &value))
    }

    fn value(&mut self, key: &str, value: &Value) -> Result<String> {
        Ok(match value {
            Value::Text(written) => {
                self.note_variables(key, written)?;
                quoted(written)
            }
            Value::Integer(Some(number)) => number.to_string(),
            Value::Flag(flag) => flag.to_string(),
            Value::List(items) => {
                let items = items.iter().map(|item| self.value(key, &item.value));
                format!("[{}]", items.collect::<Result<Vec<_>>>()?.join(", "))
            }
            Value::Table(entries) => {
                table(entries.iter().map(|entry| Ok(assignment(&entry.key, &self.value(key, &entry.value)?))))?
            }
            Value::Integer(None) | Value::Other(_) => return Err(Error::invalid(format!("`{key}` has an odd value"))),
        })
    }

    fn note_variables(&mut self, key: &str, written: &str) -> Result<()> {
        // What is left with every variable empty is in the file itself, defaults included.
        let spelled = expand(written, &|_| Ok(String::new()))?.text;
        if credentials(&spelled).iter().any(|login| !login.ends_with(':')) {
            return Err(Error::invalid(format!("`{key}` spells out a password, which would be sent to the executors"))
                .with_help("write it as `${NAME}`, and set that variable for the driver and for the workers"));
        }
        let Expansion { text, used, .. } = expanded(written)?;
        let credentials = credentials(&text);
        for (name, value) in used {
            let overlaps = |secret: &&str| value.contains(secret) || (!value.is_empty() && secret.contains(&value));
            let is_secret = names_a_secret(&name)
                || credentials.iter().any(overlaps)
                || (CODE_KEYS.contains(&key) && !is_number_date_or_short(&value));
            let sent = self.variables.entry(name).or_insert(Some(value));
            sent.take_if(|_| is_secret);
        }
        Ok(())
    }
}

fn credentials(text: &str) -> Vec<&str> {
    url_passwords(text).into_iter().map(|range| &text[range]).filter(|secret| !secret.is_empty()).collect()
}

fn is_number_date_or_short(value: &str) -> bool {
    value.len() < 4 || value.chars().all(|character| character.is_ascii_digit() || "+-./: TZ".contains(character))
}

fn place_maker(key: &str) -> Option<fn(String) -> Place> {
    match key {
        "sources" => Some(Place::Source),
        "transforms" => Some(Place::Transform),
        "outputs" => Some(Place::Output),
        _ => None,
    }
}

fn expanded(written: &str) -> Result<Expansion> {
    expand(written, &|name| std::env::var(name))
}

fn table(entries: impl Iterator<Item = Result<String>>) -> Result<String> {
    Ok(format!("{{ {} }}", entries.collect::<Result<Vec<_>>>()?.join(", ")))
}

fn assignment(key: &str, value: &str) -> String {
    format!("{} = {value}", quoted(key))
}

/// A string of JSON is one of TOML too, unless it holds a DEL.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}
