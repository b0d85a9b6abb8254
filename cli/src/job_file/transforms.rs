//! The `[transforms.NAME]` tables.

use fanfold::{Vertex, schema};
use fanfold_transform_script::{Command, JavaScript};
use fanfold_transform_sql::{Filter, IdFrom, Query, Route, RowId, Validate, Window};

use super::section::{Builder, Keys, Kind, Section};
use super::stand_in::{Mistaken, Unknown};
use super::units;

pub(super) const COMMON: Keys = Keys { required: &["inputs"], optional: &["parallelism", "max_rejected"] };

pub(super) const ROUTE_KEYS: Keys = Keys { required: &["port", "where"], optional: &[] };

pub(super) const KINDS: [Kind<Vertex>; 8] = [
    Kind { name: "validate", keys: Keys { required: &["rules"], optional: &[] }, build: validate },
    Kind { name: "filter", keys: Keys { required: &["where"], optional: &[] }, build: filter },
    Kind { name: "route", keys: Keys { required: &["routes"], optional: &[] }, build: route },
    Kind { name: "sql", keys: Keys { required: &["query"], optional: &[] }, build: sql },
    Kind {
        name: "javascript",
        keys: Keys { required: &[], optional: &["script", "file", "schema", "ports", "time_limit", "memory_limit"] },
        build: javascript,
    },
    Kind { name: "command", keys: Keys { required: &["argv"], optional: &["schema"] }, build: command },
    Kind { name: "row_id", keys: Keys { required: &["column"], optional: &["from"] }, build: row_id },
    Kind {
        name: "window",
        keys: Keys { required: &["time", "size", "aggregates"], optional: &["slide", "lateness", "key"] },
        build: window,
    },
];

pub(super) fn read(keys: &mut Section<'_>) -> Vertex {
    let built = keys.part(COMMON, &KINDS);
    let (inputs, parallelism, limit) = (keys.inputs(), keys.parallelism(), keys.amount("max_rejected", str::parse));
    let vertex = match built.filter(|_| inputs.is_some()) {
        Some(vertex) => vertex,
        None if keys.found_mistakes() => Vertex::transform(keys.name(), Mistaken),
        None => return Vertex::source(keys.name(), Unknown(None)),
    };
    let vertex = vertex.with(parallelism, Vertex::parallelism).with(limit, Vertex::max_rejected);
    inputs.into_iter().flatten().fold(vertex, Vertex::input)
}

fn validate(keys: &mut Section<'_>) -> Option<Vertex> {
    let rules = keys.named_texts("rules")?.into_iter().zip(keys.texts_as_written("rules"));
    Some(Vertex::transform(
        keys.name(),
        rules.fold(Validate::new(), |all, ((name, condition), written)| all.rule_shown_as(name, condition, written)),
    ))
}

fn filter(keys: &mut Section<'_>) -> Option<Vertex> {
    Some(Vertex::transform(keys.name(), Filter::new(keys.text("where")?)))
}

fn route(keys: &mut Section<'_>) -> Option<Vertex> {
    let routes = keys.tables("routes", |route| {
        route.expect(&[ROUTE_KEYS]);
        route.text("port").zip(route.text("where"))
    })?;
    let route = routes.into_iter().fold(Route::new(), |all, (port, condition)| all.route(port, condition));
    Some(Vertex::transform(keys.name(), route))
}

fn sql(keys: &mut Section<'_>) -> Option<Vertex> {
    Some(Vertex::transform(keys.name(), Query::new(keys.text("query")?)))
}

fn javascript(keys: &mut Section<'_>) -> Option<Vertex> {
    let (schema, ports) = (keys.parsed("schema", schema::parse), keys.texts("ports"));
    let (time, memory) = (keys.parsed("time_limit", units::duration), keys.amount("memory_limit", units::memory));
    let code = match keys.one_of("script", "file")? {
        "script" => JavaScript::new(keys.verbatim("script")?),
        _ => JavaScript::file(keys.location("file").map(|file| keys.folder().join(file))?),
    };
    let script = code
        .with(schema, JavaScript::schema)
        .with(ports, JavaScript::ports)
        .with(time, JavaScript::time_limit)
        .with(memory, JavaScript::memory_limit);
    Some(Vertex::transform(keys.name(), script))
}

fn command(keys: &mut Section<'_>) -> Option<Vertex> {
    let schema = keys.parsed("schema", schema::parse);
    let command = Command::new(keys.texts("argv")?).working_folder(keys.folder()).with(schema, Command::schema);
    Some(Vertex::transform(keys.name(), command))
}

fn row_id(keys: &mut Section<'_>) -> Option<Vertex> {
    let from =
        if keys.is_list("from") { keys.texts("from").map(IdFrom::Columns) } else { keys.parsed("from", str::parse) };
    Some(Vertex::transform(keys.name(), RowId::new(keys.text("column")?).with(from, RowId::from)))
}

fn window(keys: &mut Section<'_>) -> Option<Vertex> {
    let [size, slide, lateness] = ["size", "slide", "lateness"].map(|key| keys.parsed(key, units::duration));
    let (time, key, aggregates) = (keys.text("time"), keys.texts("key"), keys.named_texts("aggregates"));
    let window = Window::new(time?, size?).with(slide, Window::slide).with(lateness, Window::lateness);
    let window = aggregates?.into_iter().fold(window, |all, (name, sql)| all.aggregate(name, sql));
    Some(Vertex::transform(keys.name(), window.with(key, Window::key)))
}
