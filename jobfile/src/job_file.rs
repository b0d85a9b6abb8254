//! What is known of a job file beyond its job.

use std::path::PathBuf;
use std::sync::Arc;

use fanfold::{Error, ErrorKind, Place};

use crate::document::{Node, Span};
use crate::excerpt::Listing;
use crate::{Diagnostic, Diagnostics, Loader};

/// What is known of a job file beyond its [`Job`](fanfold::Job).
pub struct JobFile {
    pub(crate) loader: Loader,
    pub(crate) folder: PathBuf,
    pub(crate) root: Node,
    pub(crate) listing: Arc<Listing>,
    /// The sources and then the transforms, each in the order written.
    pub vertices: Vec<Place>,
    /// What is allowed but risky, each with its help.
    pub warnings: Vec<String>,
    /// The variables that [`Scope::Shape`](crate::Scope::Shape) went without.
    pub unset: Vec<String>,
}

impl JobFile {
    /// Takes an error from checking or running the job, and adds the line of each setting that it is about.
    pub fn explain(&self, errors: &Error) -> Diagnostics {
        let is_in_file = |error: &Error| error.kind() == ErrorKind::Invalid || error.setting().is_some();
        let located = errors.iter().map(|error| (error.clone(), self.root.locate(error).filter(|_| is_in_file(error))));
        self.diagnose(errors.kind(), located.collect())
    }

    pub(crate) fn diagnose(&self, kind: ErrorKind, errors: Vec<(Error, Option<Span>)>) -> Diagnostics {
        let diagnostic = |(error, span): (Error, Option<Span>)| Diagnostic {
            excerpt: span.map(|span| self.listing.excerpt(&span, error.message())),
            error,
        };
        Diagnostics { kind, all: errors.into_iter().map(diagnostic).collect(), secrets: self.loader.secrets().clone() }
    }
}
