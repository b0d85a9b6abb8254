//! The `[sources.NAME]`, `[transforms.NAME]` and `[outputs.NAME]` tables, and the keys that all kinds have.

use std::sync::Arc;

use fanfold::config::{Key, KeySpec, Kind, OptionalKeys, Registry, Required, Role};
use fanfold::dag::{OnChange, RejectLimit};
use fanfold::{Error, Output, Place, Result, Vertex, schema};

use crate::document::{Node, Span};
use crate::placeholder::{InvalidTransform, PlaceholderOutput, PlaceholderSource};
use crate::section::Section;

pub(crate) const INPUTS: &str = "inputs";

/// One of a job file's three tables of parts.
#[derive(Clone, Copy)]
pub(crate) enum Group {
    Sources,
    Transforms,
    Outputs,
}

impl Group {
    pub(crate) const ALL: [Self; 3] = [Self::Sources, Self::Transforms, Self::Outputs];

    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Sources => "sources",
            Self::Transforms => "transforms",
            Self::Outputs => "outputs",
        }
    }

    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Sources => "Where rows come from, by name.",
            Self::Transforms => "What is done to rows, by name.",
            Self::Outputs => "Where rows go, by name. A run commits all of them or none.",
        }
    }

    pub(crate) fn place(self, part: &Node) -> Place {
        let name = part.key.clone();
        match self {
            Self::Sources => Place::Source(name),
            Self::Transforms => Place::Transform(name),
            Self::Outputs => Place::Output(name),
        }
    }

    /// Its parts, in the order written.
    pub(crate) fn parts(self, root: &Node) -> &[Node] {
        root.child(self.key()).map(Node::children).unwrap_or_default()
    }

    /// Each kind's name, and all of its keys but `type`.
    pub(crate) fn kinds(self, registry: &Registry) -> Vec<(&'static str, Vec<KeySpec>)> {
        fn with_common<T: 'static>(kinds: &[Kind<T>], common: &[KeySpec]) -> Vec<(&'static str, Vec<KeySpec>)> {
            kinds.iter().map(|kind| (kind.name(), [kind.specs(), common].concat())).collect()
        }
        match self {
            Self::Sources => with_common(registry.sources(), source_keys().specs()),
            Self::Transforms => with_common(registry.transforms(), &transform_specs()),
            Self::Outputs => with_common(registry.outputs(), &inputs_key().specs()),
        }
    }
}

fn inputs_key() -> Key<Vec<String>> {
    Key::texts(INPUTS, "What it reads: each is `vertex` or `vertex.port`.").shown().and_then(|inputs| {
        if inputs.is_empty() {
            return Err(Error::invalid("`inputs` is empty").with_help("name a source or a transform"));
        }
        Ok(inputs)
    })
}

fn vertex_keys() -> OptionalKeys<Vertex> {
    let parallelism = Key::count_or("parallelism", "auto", "Its number of tasks; for a source, the most.");
    let max_rejected = Key::amount(
        "max_rejected",
        "A count, or a share such as \"5%\". Default: 50% before an output that replaces rows.",
    );
    OptionalKeys::default()
        .key(parallelism, |vertex, tasks| tasks.into_iter().fold(vertex, Vertex::parallelism))
        .key(Key::flag("separate", "Its tasks never share a stage with its inputs."), Vertex::separate)
        .key(Key::count("cpus", "The cores that one of its tasks takes. Default: 1."), Vertex::cpus)
        .key(max_rejected.parse(str::parse::<RejectLimit>), Vertex::max_rejected)
}

pub(crate) fn source_keys() -> OptionalKeys<Vertex> {
    let lookup = Key::flag("lookup", "Reference data, which every run reads whole.");
    let on_change = Key::word(
        "on_change",
        &["refuse", "new_rows"],
        [OnChange::Refuse, OnChange::NewRows],
        "For a lookup. `new_rows` lets an incremental job apply a change to new rows only. Default: \"refuse\".",
    );
    let metadata = Key::named_texts(
        "metadata",
        "Columns to add, each holding the row's \"file\", \"line\", \"run\" or \"time\". A topic has more.",
    )
    .and_then(|columns| {
        columns.into_iter().map(|column| Ok((column.name, column.text.parse()?))).collect::<Result<Vec<_>>>()
    });
    vertex_keys()
        .key(on_change, Vertex::on_change)
        .key(metadata, |vertex, columns| {
            columns.into_iter().fold(vertex, |vertex, (name, holds)| vertex.metadata(name, holds))
        })
        .key(lookup, |vertex, is_lookup| if is_lookup { vertex.lookup() } else { vertex })
        .key(Key::allow_empty(), Vertex::allow_empty)
}

fn transform_specs() -> Vec<KeySpec> {
    [&inputs_key().specs(), vertex_keys().specs()].concat()
}

pub(crate) fn source(table: &mut Section<'_, '_>) -> Vertex {
    let keys = source_keys();
    let kinds = (table.loader().registry().sources(), &table.loader().stand_ins.sources);
    let source = table.part_or_stand_in(kinds, keys.specs()).unwrap_or_else(|| {
        let declared = table.peek(Key::schema().spec().name).and_then(|text| schema::parse(&text).ok());
        Arc::new(PlaceholderSource(declared))
    });
    note_auto_parallelism(table);
    table.changes(&keys)(Vertex::shared_source(table.name(), source))
}

pub(crate) fn transform(table: &mut Section<'_, '_>) -> Vertex {
    let kinds = (table.loader().registry().transforms(), &table.loader().stand_ins.transforms);
    let built = table.part_or_stand_in(kinds, &transform_specs());
    let (inputs, change) = (inputs(table), table.changes(&vertex_keys()));
    note_auto_parallelism(table);
    let vertex = match built.filter(|_| inputs.is_some()) {
        Some(transform) => Vertex::shared_transform(table.name(), transform),
        None if !table.reader.mistakes.is_empty() => Vertex::transform(table.name(), InvalidTransform),
        None => return Vertex::source(table.name(), PlaceholderSource(None)),
    };
    inputs.into_iter().flatten().fold(change(vertex), Vertex::input)
}

/// The output, and whether it is on another machine.
pub(crate) fn output(table: &mut Section<'_, '_>) -> (Output, bool) {
    let kinds = (table.loader().registry().outputs(), &table.loader().stand_ins.outputs);
    let format = table.part_or_stand_in(kinds, &inputs_key().specs());
    let is_remote = format.as_ref().is_some_and(|format| format.is_remote());
    let output = Output::shared(table.name(), format.unwrap_or_else(|| Arc::new(PlaceholderOutput)));
    (inputs(table).into_iter().flatten().fold(output, Output::input), is_remote)
}

fn inputs(table: &mut Section<'_, '_>) -> Option<Vec<String>> {
    let inputs = table.value_of(&inputs_key());
    table.reader.unwired.extend(table.place.clone().filter(|_| inputs.is_none()));
    inputs
}

pub(crate) fn note_auto_parallelism(table: &mut Section<'_, '_>) {
    table.reader.is_auto_parallel |= table.peek("parallelism").is_some_and(|text| text == "auto");
}

/// The values of the keys that any kind declares secret. A part's own `type` is not asked, since it may be misspelt.
pub(crate) fn secret_spans(root: &Node, registry: &Registry) -> Vec<Span> {
    let mut spans = Vec::new();
    for group in Group::ALL {
        let specs = group.kinds(registry).into_iter().flat_map(|(_, specs)| specs);
        for spec in specs {
            for value in group.parts(root).iter().filter_map(|part| part.child(spec.name)) {
                let options = value.leaves().into_iter().map(|(name, leaf)| (spec.of_option(&name).role, leaf));
                let secrets = options.chain([(spec.role, value)]).filter(|(role, _)| matches!(role, Role::Secret));
                spans.extend(secrets.map(|(_, secret)| secret.span.clone()));
            }
        }
    }
    spans
}
