//! A job file in the form that travels to executors: without comments, secrets or what only the driver needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fanfold::config::{KeySpec, Presence, Role, Shape};
use fanfold::store::resolve_path;
use fanfold::{Error, Job, Place, Result};
use serde::{Deserialize, Serialize};

use crate::document::{self, Node, Value};
use crate::parts::Group;
use crate::secrets::{names_a_secret, url_passwords};
use crate::section::{Reader, Section};
use crate::variables::{Expansion, expand};
use crate::{JobFile, Loader, Scope, is_url, top_level};

/// A job file as a cluster's executors get it. It holds no secret, and only the same release reads its serialized form.
#[derive(Serialize, Deserialize)]
pub struct PortableJob {
    folder: PathBuf,
    text: String,
    /// Each variable that the driver used. One without a value may be a secret, and the executor takes its own.
    variables: BTreeMap<String, Option<String>>,
}

impl PortableJob {
    /// The job as an executor needs it. The variables that were not sent come from this process's environment.
    pub fn load(self, loader: &Loader) -> Result<Job> {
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
        let loader = loader.clone().variables(variables.collect::<Result<Vec<_>>>()?);
        // Without the job's folder only a `command` could miss it, and that may well be on the PATH.
        let folder = if self.folder.is_dir() { self.folder } else { resolve_path(Path::new("."))? };
        let mut reader = Reader::new(&loader, folder);
        let (root, syntax_errors) = document::parse(&self.text);
        let read = top_level::read(&mut Section::new(&mut reader, &root, None), Scope::Everything);
        Error::all(syntax_errors.into_iter().chain(reader.mistakes).map(|(error, _)| error))?;
        Ok(read.job)
    }
}

impl JobFile {
    /// The job for a cluster's executors. It is an error if the file spells out a secret that they would need.
    pub fn portable(&self) -> Result<PortableJob> {
        let mut packer = Packer { file: self, variables: BTreeMap::new() };
        let mut lines = packer.entries(&self.root, &top_level::specs())?;
        for group in Group::ALL {
            let parts = group.parts(&self.root).iter().map(|part| {
                let entries =
                    packer.entries(part, &self.specs_of(group, part)).map_err(|error| error.at(group.place(part)))?;
                let kind = assignment("type", &quoted(&self.kind_of(part)));
                Ok(assignment(&part.key, &table(std::iter::once(kind).chain(entries).map(Ok))?))
            });
            lines.push(assignment(group.key(), &table(parts)?));
        }
        Ok(PortableJob { folder: self.folder.clone(), text: lines.join("\n"), variables: packer.variables })
    }

    /// Refuses each file and folder that tasks use, unless it lies in one of those that the executors share.
    pub fn check_shared(&self, shared: &[PathBuf]) -> Result<()> {
        let journal = self.root.child("journal").and_then(|node| self.text(node));
        let mut used =
            vec![(Place::Journal, "journal", journal.unwrap_or_else(|| top_level::DEFAULT_JOURNAL.to_owned()))];
        used.extend(self.files(|spec| !spec.is_driver_only));
        let mut mistakes = Vec::new();
        for (place, key, location) in used.into_iter().filter(|(.., location)| !is_url(location)) {
            let location = resolve_path(&self.folder.join(location))?;
            if !shared.iter().any(|folder| location.starts_with(folder)) {
                let help = "use an s3:// location, or name a folder that they all mount there with `--shared-folder`";
                let message = format!("the executors of a remote master cannot share {}", location.display());
                mistakes.push(Error::invalid(message).with_help(help).with_setting(key).at(place));
            }
        }
        Error::all(mistakes)
    }

    /// The files that its URLs name, as those of SQLite do.
    pub fn database_files(&self) -> Vec<PathBuf> {
        let files = self.files(|spec| matches!(spec.role, Role::Url { .. }));
        files.into_iter().map(|(.., file)| self.folder.join(file)).collect()
    }

    /// The locations that the wanted keys name, as they are written.
    fn files(&self, is_wanted: fn(&KeySpec) -> bool) -> Vec<(Place, &'static str, String)> {
        let mut files = Vec::new();
        for group in Group::ALL {
            for part in group.parts(&self.root) {
                for spec in self.specs_of(group, part).into_iter().filter(is_wanted) {
                    let text = part.child(spec.name).and_then(|node| self.text(node));
                    let file = match spec.role {
                        Role::Path => text.as_deref(),
                        Role::Url { local_file, .. } => text.as_deref().and_then(local_file),
                        _ => None,
                    };
                    files.extend(file.map(|file| (group.place(part), spec.name, file.to_owned())));
                }
            }
        }
        files
    }

    /// Whether the job fixes how many tasks run at once, and does not leave that to the cluster's size.
    pub fn sets_parallelism(&self) -> bool {
        self.root.child("parallelism").is_some_and(|node| node.text() != Some("auto"))
    }

    fn kind_of(&self, part: &Node) -> String {
        part.child("type").and_then(|kind| self.text(kind)).unwrap_or_default()
    }

    fn specs_of(&self, group: Group, part: &Node) -> Vec<KeySpec> {
        let (kinds, kind) = (group.kinds(self.loader.registry()), self.kind_of(part));
        kinds.into_iter().find(|(name, _)| *name == kind).map(|(_, specs)| specs).unwrap_or_default()
    }
}

/// Writes a job file's tables again, and gathers the variables in them.
struct Packer<'a> {
    file: &'a JobFile,
    variables: BTreeMap<String, Option<String>>,
}

impl Packer<'_> {
    /// The declared keys of a table, with their values.
    fn entries(&mut self, table: &Node, specs: &[KeySpec]) -> Result<Vec<String>> {
        let entries = table.children().iter().filter_map(|node| {
            let spec = specs.iter().find(|spec| spec.name == node.key)?;
            self.entry(node, spec).map_err(|error| error.with_setting(spec.name)).transpose()
        });
        let entries = Vec::from_iter(entries);
        entries.into_iter().chain(specs.iter().filter_map(|spec| self.modules(table, spec))).collect()
    }

    /// The files of the code that a key names, unless the table has them itself.
    fn modules(&self, part: &Node, spec: &KeySpec) -> Option<Result<String>> {
        let Role::Module { sent_as, read } = spec.role else { return None };
        let name = self.file.text(part.child(spec.name).filter(|_| part.child(sent_as).is_none())?)?;
        Some(read(&self.file.folder, &name).and_then(|files| {
            Ok(assignment(sent_as, &table(files.iter().map(|(path, text)| Ok(assignment(path, &quoted(text)))))?))
        }))
    }

    fn entry(&mut self, node: &Node, spec: &KeySpec) -> Result<Option<String>> {
        let text = || self.file.text(node).unwrap_or_default();
        let (key, value) = match (spec.role, node.text()) {
            _ if spec.is_driver_only && spec.presence == Presence::Optional => return Ok(None),
            (Role::Url { .. }, _) if spec.is_driver_only => {
                (spec.name, quoted(&format!("{}://unused/unused", text().split(':').next().unwrap_or_default())))
            }
            (_, Some(_)) if spec.is_driver_only => (spec.name, quoted("unused")),
            (Role::ScriptFile { sent_as }, _) => {
                let path = self.file.folder.join(text());
                let unreadable = |cause| Error::io(format!("cannot read {}", path.display()), cause);
                (sent_as, quoted(&std::fs::read_to_string(&path).map_err(unreadable)?))
            }
            _ => (spec.name, self.value(node, spec)?),
        };
        Ok(Some(assignment(key, &value)))
    }

    fn value(&mut self, node: &Node, spec: &KeySpec) -> Result<String> {
        Ok(match (&node.value, &spec.shape) {
            (Value::Text(script), _) if matches!(spec.role, Role::Script) => quoted(script),
            (Value::Text(written), _) => {
                self.note_variables(spec, written)?;
                quoted(written)
            }
            (Value::Integer(Some(number)), _) => number.to_string(),
            (Value::Flag(flag), _) => flag.to_string(),
            (Value::List(items), _) => {
                format!("[{}]", items.iter().map(|item| self.value(item, spec)).collect::<Result<Vec<_>>>()?.join(", "))
            }
            (Value::Table(_), Shape::Options) => table(
                node.leaves()
                    .iter()
                    .map(|(name, leaf)| Ok(assignment(name, &self.value(leaf, &spec.of_option(name))?))),
            )?,
            (Value::Table(_), Shape::Tables(specs)) => table(self.entries(node, specs)?.into_iter().map(Ok))?,
            (Value::Table(entries), _) => {
                table(entries.iter().map(|entry| Ok(assignment(&entry.key, &self.value(entry, spec)?))))?
            }
            (Value::Integer(None) | Value::Other(_), _) => {
                return Err(Error::invalid(format!("`{}` has an odd value", spec.name)));
            }
        })
    }

    fn note_variables(&mut self, spec: &KeySpec, written: &str) -> Result<()> {
        let is_declared_secret = matches!(spec.role, Role::Secret);
        // What is left with every variable empty is in the file itself, defaults included.
        let spelled = expand(written, &|_| Ok(String::new()))?.text;
        if credentials(&spelled).iter().any(|login| !login.ends_with(':'))
            || (is_declared_secret && !spelled.is_empty())
        {
            return Err(Error::invalid(format!(
                "`{}` spells out a password, which would be sent to the executors",
                spec.name
            ))
            .with_help("write it as `${NAME}`, and set that variable for the driver and for the workers"));
        }
        let Expansion { text, used, .. } = self.file.loader.expand(written)?;
        let credentials = credentials(&text);
        for (name, value) in used {
            let overlaps = |secret: &&str| value.contains(secret) || (!value.is_empty() && secret.contains(&value));
            let is_secret = is_declared_secret
                || names_a_secret(&name)
                || credentials.iter().any(overlaps)
                || (matches!(spec.role, Role::Code) && !is_number_date_or_short(&value));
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
