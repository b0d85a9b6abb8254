//! From a job file's text to its job, or to all of its mistakes.

use std::collections::BTreeMap;
use std::env::VarError;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fanfold::config::Registry;
use fanfold::source::Source;
use fanfold::store::resolve_path;
use fanfold::{Error, ErrorKind, Job, Result};

use crate::excerpt::Listing;
use crate::section::{Reader, Section};
use crate::stand_ins::StandIns;
use crate::variables::{Expansion, expand};
use crate::{Diagnostics, JobFile, Secrets, document, parts, placeholder, top_level};

const LARGEST_FILE: u64 = 4 << 20;

/// How much of a job file to read. The rest may have mistakes and unset variables.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The name and the journal, which are enough for [`Job::status`].
    Journal,
    /// Those and the outputs, which are enough for [`Job::recover`].
    Outputs,
    /// Every part, as far as the variables that are set allow. The job may be checked offline, and must not be run.
    Shape,
    /// All but the outputs, which is enough for [`Job::preview`].
    Vertices,
    /// All of it.
    Everything,
}

/// Reads job files. Cloning is cheap, and clones share their [`Secrets`].
#[derive(Clone)]
pub struct Loader {
    registry: Arc<Registry>,
    variables: Arc<BTreeMap<String, String>>,
    uses_environment: bool,
    secrets: Secrets,
    pub(crate) stand_ins: Arc<StandIns>,
}

impl Loader {
    /// A loader for job files that use these kinds. It takes variables from the environment.
    pub fn new(registry: Registry) -> Self {
        Self {
            registry: Arc::new(registry),
            variables: Arc::default(),
            uses_environment: true,
            secrets: Secrets::default(),
            stand_ins: Arc::default(),
        }
    }

    /// Takes variables from these names and values, and none from the environment.
    #[must_use]
    pub fn variables(self, variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        let variables = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { variables: Arc::new(variables), uses_environment: false, ..self }
    }

    /// Sets one variable, whatever the environment or [`Loader::variables`] has for it.
    #[must_use]
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.variables).insert(name.into(), value.into());
        self
    }

    /// The kinds that its job files may name.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// The secrets of every job file that it has read, or failed to. Scrub the job's errors and logs with them.
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Reads a job file of up to 4 MiB. Relative paths in it start at its folder.
    pub async fn load(&self, path: &Path, scope: Scope) -> Result<(JobFile, Job), Diagnostics> {
        let text = self.stand_ins.text.clone().map_or_else(|| read_text(path), Ok);
        let text = text.map_err(|error| Diagnostics::without_lines(&error, &self.secrets))?;
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        self.parse(&path.to_string_lossy(), &text, folder, scope).await
    }

    /// Reads a job file's text. Messages call it `name`, and relative paths start at `folder`.
    pub async fn parse(
        &self,
        name: &str,
        text: &str,
        folder: &Path,
        scope: Scope,
    ) -> Result<(JobFile, Job), Diagnostics> {
        let folder = resolve_path(folder).map_err(|error| Diagnostics::without_lines(&error, &self.secrets))?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let (mut root, syntax_errors) = document::parse(&text);
        let mut reader = Reader::new(self, folder.clone());
        reader.mistakes = self.stand_ins.declare_sources(&mut root);
        (reader.tolerates_unset, reader.is_partial) = (scope == Scope::Shape, !syntax_errors.is_empty());
        let read = top_level::read(&mut Section::new(&mut reader, &root, None), scope);
        let file = JobFile {
            loader: self.clone(),
            folder,
            listing: Listing::new(name, &text, parts::secret_spans(&root, &self.registry)),
            root,
            vertices: read.vertices,
            warnings: read.warnings,
            unset: reader.unset.into_iter().collect(),
        };
        let mut mistakes = reader.mistakes;
        if reader.is_partial {
            mistakes = document::beside_syntax_errors(&text, syntax_errors, mistakes);
        } else if mistakes.is_empty() {
            return Ok((file, read.job));
        } else if matches!(scope, Scope::Shape | Scope::Everything)
            && let Err(errors) = read.job.check_offline().await
        {
            let is_unwired = |error: &Error| {
                error.setting() == Some("inputs") && error.place().is_some_and(|place| reader.unwired.contains(place))
            };
            let real = errors.iter().filter(|error| !placeholder::is_marker(error) && !is_unwired(error));
            mistakes.extend(real.map(|error| (error.clone(), file.root.locate(error))));
        }
        mistakes.sort_by_key(|(_, span)| span.as_ref().map(|span| span.start));
        // A key may be read both for a vertex and for its source.
        mistakes.dedup_by(|(a, at_a), (b, at_b)| at_a.is_some() && at_a == at_b && a.to_string() == b.to_string());
        Err(file.diagnose(ErrorKind::Invalid, mistakes))
    }

    /// Makes a source from the lines of its table alone. Its paths are taken as they are.
    pub fn source(&self, text: &str) -> Result<Arc<dyn Source>> {
        let (root, syntax_errors) = document::parse(text);
        Error::all(syntax_errors.into_iter().map(|(error, _)| error))?;
        let mut reader = Reader::new(self, PathBuf::new());
        let source = Section::new(&mut reader, &root, None).part(self.registry.sources(), parts::source_keys().specs());
        Error::all(reader.mistakes.into_iter().map(|(error, _)| error))?;
        source.ok_or_else(|| Error::invalid("the keys do not describe a source"))
    }

    pub(crate) fn expand(&self, written: &str) -> Result<Expansion> {
        expand(written, &|name| match self.variables.get(name) {
            Some(value) => Ok(value.clone()),
            None if self.uses_environment => std::env::var(name),
            None => Err(VarError::NotPresent),
        })
    }
}

fn read_text(path: &Path) -> Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::invalid(format!("cannot read the job file {name}")).because(cause))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(Error::invalid(format!("{name} is over the limit of {} MiB for a job file", LARGEST_FILE >> 20))
            .with_help("if it holds data, `fanfold init` prints a job for it"));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
        Error::invalid(format!("the job file {name} is not UTF-8, at line {line}")).with_help("save it as UTF-8")
    })
}
