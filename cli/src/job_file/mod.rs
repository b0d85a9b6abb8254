//! Turns a job file into a [`Job`], and shows errors at their lines.

mod document;
mod excerpt;
mod json_schema;
mod outline;
mod outputs;
mod portable;
mod section;
mod sources;
mod stand_in;
mod top_level;
mod transforms;
mod units;
mod variables;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fanfold::{Error, ErrorKind, Job, Place};

use self::document::{Node, Span};
pub(crate) use self::excerpt::Excerpt;
use self::excerpt::Listing;
pub(crate) use self::json_schema::json_schema;
pub(crate) use self::outline::{Outlet, Outline, Part};
pub(crate) use self::portable::PortableJob;
pub(crate) use self::section::is_url;
use self::section::{Reader, Section};
pub(crate) use self::sources::read_file_source;
use crate::console::Console;
use crate::failure::{Exit, Failure, Problem};

const LARGEST_FILE: u64 = 4 << 20;

/// How much of the job a command needs. What it does not need may have mistakes and unset variables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Need {
    /// The name and the journal.
    Journal,
    /// Those and the outputs.
    Outputs,
    /// Every part, as far as the variables that are set allow. The job must not be run.
    Shape,
    Everything,
}

/// What is known of a job file beyond its [`Job`].
pub(crate) struct JobFile {
    root: Node,
    listing: Arc<Listing>,
    /// The sources and then the transforms, each in the order written.
    pub(crate) vertices: Vec<Place>,
    pub(crate) warnings: Vec<String>,
    /// The variables that [`Need::Shape`] went without.
    pub(crate) unset: Vec<String>,
}

impl JobFile {
    pub(crate) async fn load(path: &Path, need: Need, console: &Console) -> Result<(Self, Job), Failure> {
        let text = read_text(path)?;
        let (root, syntax_errors) = document::parse(&text);
        let is_partial = !syntax_errors.is_empty();
        let mut reader =
            Reader { folder: folder_of(path)?, tolerates_unset: need == Need::Shape, is_partial, ..Reader::default() };
        let read = top_level::read(&mut Section::new(&mut reader, &root, None), need);
        console.hide(reader.secrets);
        let file = Self {
            listing: Listing::new(&path.to_string_lossy(), &text),
            root,
            vertices: read.vertices,
            warnings: read.warnings,
            unset: reader.unset.into_iter().collect(),
        };

        let mut mistakes = reader.mistakes;
        if is_partial {
            mistakes = document::beside_syntax_errors(&text, syntax_errors, mistakes);
        } else if mistakes.is_empty() {
            return Ok((file, read.job));
        } else if matches!(need, Need::Shape | Need::Everything)
            && let Err(errors) = read.job.check_offline().await
        {
            let is_unwired = |error: &Error| {
                error.setting() == Some("inputs") && error.place().is_some_and(|place| reader.unwired.contains(place))
            };
            let real = errors.iter().filter(|error| !stand_in::is_marker(error) && !is_unwired(error));
            mistakes.extend(real.map(|error| (error.clone(), file.root.locate(error))));
        }
        mistakes.sort_by_key(|(_, span)| span.as_ref().map(|span| span.start));
        // A key may be read both by a vertex and by its source.
        mistakes.dedup_by(|(a, at_a), (b, at_b)| at_a.is_some() && at_a == at_b && a.to_string() == b.to_string());
        Err(Failure::new(Exit::Usage, mistakes.into_iter().map(|(error, span)| file.problem(error, span)).collect()))
    }

    /// Gives each error that is about a setting its line.
    pub(crate) fn explain(&self, errors: &Error) -> Failure {
        let is_in_file = |error: &Error| error.kind() == ErrorKind::Invalid || error.setting().is_some();
        let problem =
            |error: &Error| self.problem(error.clone(), self.root.locate(error).filter(|_| is_in_file(error)));
        Failure::new(errors.kind().into(), errors.iter().map(problem).collect())
    }

    fn problem(&self, error: Error, span: Option<Span>) -> Problem {
        Problem { excerpt: span.map(|span| self.listing.excerpt(&span, error.message())), error }
    }
}

fn read_text(path: &Path) -> Result<String, Error> {
    let name = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::invalid(format!("cannot read the job file {name}")).because(cause))?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(Error::invalid(format!("{name} is over the limit of {} MiB for a job file", LARGEST_FILE >> 20))
            .with_help("if it holds data, `fanfold init` prints a job for it"));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|byte| *byte == b'\n').count();
        Error::invalid(format!("the job file {name} is not UTF-8, at line {line}")).with_help("save it as UTF-8")
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn folder_of(path: &Path) -> Result<PathBuf, Error> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fanfold::store::resolve_path(folder)
}
