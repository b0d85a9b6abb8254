//! What a program puts in the place of a job file's own parts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fanfold::Error;
use fanfold::config::{Kind, suggest};
use fanfold::dag::Transform;
use fanfold::output::OutputFormat;
use fanfold::source::Source;
use fanfold::store::Store;

use crate::document::{Mistake, Node};
use crate::parts::{Group, INPUTS};
use crate::{Loader, Outlet};

#[derive(Clone, Default)]
pub(crate) struct StandIns {
    pub(crate) sources: BTreeMap<String, Kind<Arc<dyn Source>>>,
    pub(crate) transforms: BTreeMap<String, Kind<Arc<dyn Transform>>>,
    pub(crate) outputs: BTreeMap<String, Kind<Arc<dyn OutputFormat>>>,
    pub(crate) journal: Option<Store>,
    pub(crate) text: Option<String>,
}

impl Loader {
    /// Makes the source of this name with this kind, whatever its `type`. The keys that the kind lacks are not read, so
    /// their variables need not be set. A source that is some part's input needs no table.
    #[must_use]
    pub fn replace_source<S: Source>(mut self, name: impl Into<String>, kind: Kind<S>) -> Self {
        Arc::make_mut(&mut self.stand_ins).sources.insert(name.into(), kind.map(|source| Arc::new(source) as _));
        self
    }

    /// Makes the transform of this name with this kind, whatever its `type`.
    #[must_use]
    pub fn replace_transform<T: Transform>(mut self, name: impl Into<String>, kind: Kind<T>) -> Self {
        Arc::make_mut(&mut self.stand_ins).transforms.insert(name.into(), kind.map(|made| Arc::new(made) as _));
        self
    }

    /// Makes the output of this name with this kind, whatever its `type`.
    #[must_use]
    pub fn replace_output<O: OutputFormat>(mut self, name: impl Into<String>, kind: Kind<O>) -> Self {
        Arc::make_mut(&mut self.stand_ins).outputs.insert(name.into(), kind.map(|format| Arc::new(format) as _));
        self
    }

    /// Keeps the journal here, whatever `journal` says.
    #[must_use]
    pub fn replace_journal(mut self, store: Store) -> Self {
        Arc::make_mut(&mut self.stand_ins).journal = Some(store);
        self
    }

    /// Has [`Loader::load`] take this text for that of the file, which need not exist.
    #[must_use]
    pub fn replace_text(mut self, text: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.stand_ins).text = Some(text.into());
        self
    }
}

impl StandIns {
    /// Gives each source a table. A misspelt name is a mistake, since the job would otherwise read its own source.
    pub(crate) fn declare_sources(&self, root: &mut Node) -> Vec<Mistake> {
        if self.sources.is_empty() {
            return Vec::new();
        }
        let readers = [Group::Transforms, Group::Outputs].into_iter().flat_map(|group| group.parts(root));
        let inputs = readers.filter_map(|part| part.child(INPUTS)).flat_map(Node::children).filter_map(Node::text);
        let mut sources = BTreeSet::from_iter(inputs.map(|input| Outlet::named(input).vertex));
        sources.retain(|name| Group::Transforms.parts(root).iter().all(|part| part.key != *name));
        sources.extend(Group::Sources.parts(root).iter().map(|part| part.key.clone()));
        let (known, unknown): (Vec<_>, Vec<_>) = self.sources.keys().partition(|name| sources.contains(*name));
        known.into_iter().for_each(|name| root.ensure_table(&[Group::Sources.key(), name]));
        let mistake = |name: &String| {
            let help = suggest(name, "sources", &Vec::from_iter(sources.iter().map(String::as_str)));
            (
                Error::invalid(format!("rows are given for `{name}`, which is no source of the job")).with_help(help),
                None,
            )
        };
        unknown.into_iter().map(mistake).collect()
    }
}
