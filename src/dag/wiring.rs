//! The checks that need only names, and the order in which vertices can be planned.

use std::collections::{HashMap, HashSet};

use super::Vertex;
use super::vertex::Role;
use crate::collector::MAIN_PORT;
use crate::names::{known_names, quoted};
use crate::output::Output;
use crate::{Error, Place};

/// Splits `vertex` or `vertex.port`.
pub(crate) fn split_input(input: &str) -> (&str, &str) {
    input.split_once('.').unwrap_or((input, MAIN_PORT))
}

/// The vertices, each after those that it reads. Those in a cycle, or whose name is taken, are left out.
pub(super) fn planning_order<'a>(
    vertices: &'a [Vertex],
    outputs: &[Output],
    mistakes: &mut Vec<Error>,
) -> Vec<&'a Vertex> {
    let mut by_name = HashMap::new();
    let mut waiting = Vec::new();
    for vertex in vertices {
        if by_name.contains_key(vertex.name.as_str()) {
            mistakes.push(Error::invalid("two vertices have this name").with_help("rename one").at(vertex.place()));
        } else {
            by_name.insert(vertex.name.as_str(), vertex);
            waiting.push(vertex);
        }
        mistakes.extend(settings_mistakes(vertex).map(|mistake| mistake.at(vertex.place())));
        check_inputs(vertex.inputs.iter().map(|(input, _)| input), vertices, vertex.place(), mistakes);
    }
    check_output_names(outputs, mistakes);
    for output in outputs {
        check_inputs(&output.inputs, vertices, output.place(), mistakes);
    }

    let mut order: Vec<&Vertex> = Vec::new();
    while !waiting.is_empty() {
        let unplaced: HashSet<&str> = waiting.iter().map(|vertex| vertex.name.as_str()).collect();
        let blocker = |vertex: &Vertex| upstream(vertex).find_map(|name| unplaced.get(name).map(|name| by_name[name]));
        let (ready, blocked): (Vec<_>, Vec<_>) = waiting.iter().partition(|vertex| blocker(vertex).is_none());
        waiting = blocked;
        if ready.is_empty() {
            let cycle = cycle_from(waiting[0], blocker);
            waiting.retain(|vertex| cycle.iter().all(|member| member.name != vertex.name));
            mistakes.push(cycle_mistake(&cycle));
        }
        order.extend(ready);
    }
    order
}

fn check_output_names(outputs: &[Output], mistakes: &mut Vec<Error>) {
    let mut seen = HashSet::new();
    for output in outputs.iter().filter(|output| !seen.insert(&output.name)) {
        mistakes.push(Error::invalid("two outputs have this name").with_help("rename one").at(output.place()));
    }
}

fn upstream(vertex: &Vertex) -> impl Iterator<Item = &str> {
    vertex.inputs.iter().map(|(input, _)| split_input(input).0)
}

fn settings_mistakes(vertex: &Vertex) -> impl Iterator<Item = Error> {
    let is_source = matches!(vertex.role, Role::Source(_));
    let bad_name = vertex.name.is_empty() || vertex.name.contains('.');
    [
        bad_name.then(|| Error::invalid("a vertex's name cannot be empty or hold a dot, which marks a port")),
        (vertex.parallelism == Some(0))
            .then(|| Error::invalid("parallelism must be at least 1").with_setting("parallelism")),
        (vertex.cpus == 0).then(|| Error::invalid("cpus must be at least 1").with_setting("cpus")),
        (is_source && !vertex.inputs.is_empty())
            .then(|| Error::invalid("a source has no inputs").with_setting("inputs")),
        (!is_source && vertex.lookup).then(|| Error::invalid("only a source can be a lookup").with_setting("lookup")),
        (!is_source && vertex.allow_empty)
            .then(|| Error::invalid("only a source can be allowed to be empty").with_setting("allow_empty")),
    ]
    .into_iter()
    .flatten()
}

fn check_inputs<'a>(
    inputs: impl IntoIterator<Item = &'a String>,
    vertices: &[Vertex],
    place: Place,
    mistakes: &mut Vec<Error>,
) {
    let mut seen = HashSet::new();
    for input in inputs {
        let name = split_input(input).0;
        let mistake = if !seen.insert(input) {
            Error::invalid(format!("the input `{input}` is given twice")).with_help("remove one")
        } else if input.ends_with('.') {
            Error::invalid(format!("the input `{input}` names no port")).with_help("write `vertex` or `vertex.port`")
        } else if vertices.iter().all(|vertex| vertex.name != name) {
            Error::invalid(format!("unknown input `{input}`")).with_help(known_names(
                name,
                "vertices",
                vertices.iter().map(|vertex| &vertex.name),
            ))
        } else {
            continue;
        };
        mistakes.push(mistake.with_setting("inputs").at(place.clone()));
    }
}

fn cycle_from<'a>(start: &'a Vertex, blocker: impl Fn(&Vertex) -> Option<&'a Vertex>) -> Vec<&'a Vertex> {
    let mut path = vec![start];
    while let Some(next) = blocker(path[path.len() - 1]) {
        if let Some(first) = path.iter().position(|vertex| vertex.name == next.name) {
            return path.split_off(first);
        }
        path.push(next);
    }
    path
}

fn cycle_mistake(cycle: &[&Vertex]) -> Error {
    let chain = quoted(cycle.iter().chain(&cycle[..1]).map(|vertex| &vertex.name)).replace("`, `", "` reads `");
    Error::invalid(format!("its inputs form a cycle: {chain}"))
        .with_help("rows flow one way: remove one of these inputs")
        .with_setting("inputs")
        .at(cycle[0].place())
}
