//! Turns a job's vertices and outputs into a checked DAG, finding every mistake that it can in one pass.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::{Field, Fields, Schema, SchemaRef};

use super::constraints::fits_mistakes;
use super::transform::InputSchema;
use super::vertex::{OnChange, Role};
use super::volatility::{VolatileCall, Volatility};
use super::wiring::{planning_order, split_input};
use super::{Blueprint, Dag, Edge, Feed, InputSchemas, Link, Node, Port, PortId, PortKind, Transform, Vertex, Work};
use crate::collector::{Collector, MAIN_PORT};
use crate::error::catch_panic;
use crate::input::unknown_input;
use crate::keyed::Keying;
use crate::names::known_names;
use crate::output::Output;
use crate::rows::{check_distinct, union_schema};
use crate::source::{Discovery, Source, SourceInput};
use crate::{Error, Result};

/// How far a check may go to learn a source's schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CheckDepth {
    Offline,
    /// Connects only for a schema that is not declared.
    AsNeeded,
    Online,
}

pub(crate) async fn resolve(vertices: &[Vertex], outputs: &[Output], reach: CheckDepth) -> Result<Dag> {
    resolve_with(vertices, Some(outputs), reach, Found::new()).await
}

/// Resolves online a DAG that writes nowhere.
pub(crate) async fn resolve_vertices(vertices: &[Vertex], found: Found) -> Result<Dag> {
    resolve_with(vertices, None, CheckDepth::Online, found).await
}

/// What some sources have discovered already, by name.
pub(crate) type Found = BTreeMap<String, Result<Discovery>>;

/// Resolves online, asking only the sources that are not among the `found`.
pub(crate) async fn resolve_found(vertices: &[Vertex], outputs: &[Output], found: Found) -> Result<Dag> {
    resolve_with(vertices, Some(outputs), CheckDepth::Online, found).await
}

async fn resolve_with(vertices: &[Vertex], outputs: Option<&[Output]>, reach: CheckDepth, found: Found) -> Result<Dag> {
    let lacks_outputs = || Error::invalid("the job has no outputs").with_help("add one, so that its rows go somewhere");
    let mistakes = Vec::from_iter(outputs.is_some_and(<[_]>::is_empty).then(lacks_outputs));
    let (writes, outputs) = (outputs.is_some(), outputs.unwrap_or_default());
    let dag = Dag { nodes: Vec::new(), feeds: Vec::new(), unchecked: Vec::new() };
    let mut resolver = Resolver { dag, by_name: HashMap::new(), tables: HashMap::new(), mistakes, outputs, found };
    for vertex in planning_order(vertices, outputs, &mut resolver.mistakes) {
        resolver.mistakes.extend(misplaced_setting(vertex).map(|mistake| mistake.at(vertex.place())));
        let planned = match &vertex.role {
            Role::Source(source) => resolver.plan_source(vertex, source, reach).await,
            Role::Transform(transform) => resolver.plan_transform(vertex, transform.as_ref()).await,
        };
        match planned.and_then(|node| node.map(|node| resolver.add(node)).transpose()) {
            Ok(Some(index)) => {
                resolver.by_name.insert(&vertex.name, index);
                resolver.add_tables(vertex, index);
            }
            Ok(None) => resolver.dag.unchecked.push(vertex.place()),
            Err(mistake) => resolver.mistakes.push(mistake.at(vertex.place())),
        }
    }
    let all_planned = resolver.by_name.len() == vertices.len();
    for output in outputs {
        match resolver.plan_outputs(output, all_planned) {
            Ok(Some(feeds)) => resolver.dag.feeds.extend(feeds),
            Ok(None) => resolver.dag.unchecked.push(output.place()),
            Err(mistake) => resolver.mistakes.push(mistake.at(output.place())),
        }
    }
    if writes {
        resolver.mistakes.extend(fits_mistakes(&resolver.dag, outputs));
    }
    // The first error decides the exit status, and a wrong job is wrong whatever else is.
    resolver.mistakes.sort_by_key(|mistake| mistake.kind() != crate::ErrorKind::Invalid);
    Error::all(resolver.mistakes)?;
    Ok(resolver.dag)
}

/// Its methods give `None` for what lies downstream of a vertex that could not be planned.
pub(super) struct Resolver<'a> {
    pub(super) dag: Dag,
    pub(super) by_name: HashMap<&'a str, usize>,
    /// By `source.table`.
    pub(super) tables: HashMap<String, usize>,
    pub(super) mistakes: Vec<Error>,
    outputs: &'a [Output],
    found: Found,
}

impl Resolver<'_> {
    async fn plan_source(
        &mut self,
        vertex: &Vertex,
        source: &Arc<dyn Source>,
        reach: CheckDepth,
    ) -> Result<Option<Node>> {
        let declared = source.declared_schema().map(Discovery::new);
        let discovery = if reach == CheckDepth::Offline && (declared.is_some() || source.is_remote()) {
            self.mistakes.extend(source.check_settings().err().map(|mistake| mistake.at(vertex.place())));
            declared
        } else if reach == CheckDepth::AsNeeded && declared.is_some() {
            // The size of local files decides how joins are planned, but the files need not exist yet.
            let found = if source.is_remote() { None } else { catch_panic(source.discover()).await.ok() };
            found.or(declared)
        } else {
            let found = match self.found.remove(&vertex.name) {
                Some(found) => found,
                None => catch_panic(source.discover()).await,
            };
            // With a declared schema, the vertices downstream can still be checked.
            found.map_err(|mistake| self.mistakes.push(mistake.at(vertex.place()))).ok().or(declared)
        };
        Ok(discovery.map(|discovery| source_node(vertex, source, discovery)))
    }

    async fn plan_transform(&mut self, vertex: &Vertex, transform: &dyn Transform) -> Result<Option<Node>> {
        let Some(ports) = self.find_ports(vertex.inputs.iter().map(|(input, _)| input))? else { return Ok(None) };
        let describe = |((name, _), port): (&(String, _), &PortId)| InputSchema {
            name: name.clone(),
            schema: self.dag.port(*port).schema.clone(),
            source_bytes: self.dag.nodes[port.node].source_bytes,
            is_lookup: self.dag.nodes[port.node].is_lookup,
            volatile_columns: self.dag.volatile_columns(*port),
        };
        let inputs = InputSchemas {
            inputs: vertex.inputs.iter().zip(&ports).map(describe).collect(),
            side_inputs: Vec::new(),
            now: SystemTime::now(),
        };
        let mut blueprint = match catch_panic(transform.plan(&inputs)).await {
            Ok(blueprint) => blueprint,
            Err(mistake) => {
                let chosen = vertex.inputs.iter().zip(inputs.iter());
                let edges = chosen.filter_map(|((name, edge), (_, schema))| edge.as_ref()?.check(name, schema).err());
                return Error::all([mistake].into_iter().chain(edges)).map(|()| None);
            }
        };

        // A wrong edge leaves the ports as they are, so the vertices downstream are still checked.
        let mut mistakes = Vec::new();
        let parallelism = if blueprint.single_task { Some(1) } else { vertex.parallelism };
        let links = match blueprint.first_half.take().map(|half| *half) {
            None => self.link_inputs(vertex, &mut blueprint, (ports, parallelism), &mut mistakes)?,
            Some((mut first, edge)) => {
                let links = self.link_inputs(vertex, &mut first, (ports, vertex.parallelism), &mut mistakes)?;
                let node = self.processing_node(vertex, first, links, vertex.parallelism);
                let node = self.add(Node { is_combiner: true, is_first_half: true, ..node })?;
                vec![Link { name: vertex.name.clone(), from: PortId { node, port: 0 }, edge }]
            }
        };
        let carried = links.iter().map(|link| (link.name.as_str(), &link.edge, &self.dag.port(link.from).schema));
        let keyed = blueprint.keying.as_ref().filter(|_| mistakes.is_empty()).map(|keying| keying.bind(carried));
        let keyed = keyed.and_then(|keyed| keyed.map_err(|mistake| mistakes.push(mistake)).ok()).map(Arc::new);
        self.mistakes.extend(mistakes.into_iter().map(|mistake| mistake.at(vertex.place())));
        blueprint.volatility.get_or_insert_with(|| inputs.joint_volatility());
        let node = self.processing_node(vertex, blueprint, links, parallelism);
        Ok(Some(Node { max_rejected: vertex.max_rejected, keyed, ..node }))
    }

    /// Adds the blueprint's combiners, and settles each input's edge.
    fn link_inputs(
        &mut self,
        vertex: &Vertex,
        blueprint: &mut Blueprint,
        (ports, parallelism): (Vec<PortId>, Option<usize>),
        mistakes: &mut Vec<Error>,
    ) -> Result<Vec<Link>> {
        let mut links = Vec::new();
        for ((name, chosen), mut from) in vertex.inputs.iter().zip(ports) {
            if let Some(combiner) = blueprint.combiners.remove(name) {
                from = self.add_combiner(vertex, name, from, combiner)?;
            }
            let required = blueprint.edges.remove(name);
            let by_key = blueprint.keying.as_ref().filter(|_| required.is_none()).map(Keying::edge);
            let edge = match (required, chosen.clone().or(by_key)) {
                (Some(required), Some(chosen)) if required != chosen => {
                    let message = format!("the transform chooses its own edge from `{name}`: {required}");
                    mistakes.push(Error::invalid(message).with_help("give that input without an edge"));
                    required
                }
                (Some(edge), _) | (None, Some(edge)) => edge,
                (None, None) if self.needs_more_tasks(parallelism, from) => Edge::round_robin(),
                (None, None) => Edge::one_to_one(),
            };
            mistakes.extend(edge.check(name, &self.dag.port(from).schema).err());
            links.push(Link { name: name.clone(), from, edge });
        }
        let unknown = blueprint.edges.keys().chain(blueprint.combiners.keys());
        mistakes.extend(unknown.map(|name| unknown_input(name, vertex.inputs.iter().map(|(input, _)| input.as_str()))));
        Ok(links)
    }

    /// A vertex that asks for its producer's number shares its tasks, even if a source then yields fewer.
    fn needs_more_tasks(&self, wanted: Option<usize>, from: PortId) -> bool {
        wanted.is_some_and(|wanted| wanted > 1 && Some(wanted) != self.dag.nodes[from.node].parallelism)
    }

    fn add_combiner(&mut self, vertex: &Vertex, input: &str, from: PortId, combiner: Blueprint) -> Result<PortId> {
        if !matches!(&combiner.ports[..], [only] if only.name == MAIN_PORT) {
            return Err(Error::invalid(format!("the combiner of `{input}` must have a main port and no other")));
        }
        let link = Link { name: input.to_owned(), from, edge: Edge::one_to_one() };
        let reads_only = combiner.reads_only.clone();
        let node = Node { is_combiner: true, reads_only, ..self.processing_node(vertex, combiner, vec![link], None) };
        Ok(PortId { node: self.add(node)?, port: 0 })
    }

    fn processing_node(&self, vertex: &Vertex, blueprint: Blueprint, inputs: Vec<Link>, tasks: Option<usize>) -> Node {
        let upstream = |link: &Link| &self.dag.nodes[link.from.node];
        let fused_to = (self.dag.fusable_input(&inputs).map(|input| (input, upstream(&inputs[input]))))
            .filter(|(_, producer)| tasks.is_none() || tasks == producer.parallelism)
            // A vertex's own combiner is none of its inputs.
            .filter(|(_, producer)| !vertex.is_separate || producer.is_combiner)
            // It may have to wait for the rows of a parent table.
            .filter(|_| blueprint.constraints.is_none());
        Node {
            name: vertex.name.clone(),
            work: Work::Process(blueprint.processor),
            is_combiner: false,
            is_first_half: false,
            ports: blueprint.ports,
            parallelism: fused_to.map_or(tasks, |(_, producer)| producer.parallelism),
            fused_input: fused_to.map(|(input, _)| input),
            cpus: vertex.cpus,
            max_rejected: None,
            holds_rows: blueprint.holds_rows,
            reads_only: None,
            looks_at: blueprint.looks_at,
            is_lookup: inputs.iter().all(|link| upstream(link).is_lookup),
            dependence: blueprint.dependence,
            origins_kept: blueprint.origins_kept,
            volatility: blueprint.volatility.unwrap_or_default().of_vertex(&vertex.name),
            files: blueprint.files,
            metadata: Vec::new(),
            on_change: OnChange::Refuse,
            is_table: false,
            is_reset: false,
            definition: format!("{}\n{}", vertex.revision, blueprint.definition),
            keyed: None,
            constraints: blueprint.constraints,
            source_bytes: inputs
                .iter()
                .map(|link| upstream(link).source_bytes)
                .sum::<Option<u64>>()
                .filter(|_| !inputs.is_empty()),
            inputs,
        }
    }

    pub(super) fn add(&mut self, node: Node) -> Result<usize> {
        let mut mistakes = Vec::new();
        let mut seen = HashSet::new();
        for port in &node.ports {
            mistakes.extend(check_distinct(&port.schema).err());
            if !seen.insert((&port.name, port.kind == PortKind::Output)) {
                mistakes.push(Error::invalid(format!("it declares the port `{}` twice", port.name)));
            }
            if port.kind == PortKind::Output && self.outputs.iter().all(|output| output.name != port.name) {
                let help = known_names(&port.name, "outputs", self.outputs.iter().map(|output| &output.name));
                mistakes
                    .push(Error::invalid(format!("it writes to an unknown output `{}`", port.name)).with_help(help));
            }
        }
        if node.max_rejected.is_some() && node.ports.iter().all(|port| port.kind != PortKind::Rejected) {
            mistakes.push(Error::invalid("it rejects no rows, so a limit has no use").with_setting("max_rejected"));
        }
        Error::all(mistakes)?;
        self.dag.nodes.push(node);
        Ok(self.dag.nodes.len() - 1)
    }

    fn plan_outputs(&self, output: &Output, all_planned: bool) -> Result<Option<Vec<Feed>>> {
        let Some(source) = output.source_of_tables() else {
            let Some(from) = self.find_ports(&output.inputs)? else { return Ok(None) };
            return Ok(self.plan_output(output, from, all_planned)?.map(|feed| vec![feed]));
        };
        let Some(outputs) = self.outputs_for_tables(output, source)? else { return Ok(None) };
        let (mut feeds, mut mistakes) = (Vec::new(), Vec::<Error>::new());
        for (output, port) in outputs {
            match self.plan_output(&output, vec![port], all_planned) {
                _ if self.outputs.iter().any(|other| other.name == output.name) => {
                    mistakes
                        .push(Error::invalid("two outputs have this name").with_help("rename one").at(output.place()));
                }
                Ok(feed) => feeds.extend(feed),
                // A wrong setting is wrong for every table.
                Err(mistake) if mistakes.iter().any(|earlier| earlier.message() == mistake.message()) => {}
                Err(mistake) => mistakes.push(mistake.at(output.place())),
            }
        }
        Error::all(mistakes).map(|()| Some(feeds))
    }

    fn plan_output(&self, output: &Output, mut from: Vec<PortId>, all_planned: bool) -> Result<Option<Feed>> {
        let mut names: Vec<&str> = output.inputs.iter().map(String::as_str).collect();
        names.resize(from.len(), &output.name);
        for (index, node) in self.dag.nodes.iter().enumerate() {
            if let Some(port) =
                node.ports.iter().position(|port| port.kind == PortKind::Output && port.name == output.name)
            {
                from.push(PortId { node: index, port });
                names.push(&node.name);
            }
        }
        if from.is_empty() && !all_planned {
            return Ok(None);
        }
        let table = self.dag.table_feeding(&mut from, output.format.mode());
        let format =
            table.as_ref().and_then(|table| output.format.fed_by(table)).unwrap_or_else(|| output.format.clone());
        let schema = union_schema(names.into_iter().zip(from.iter().map(|port| &self.dag.port(*port).schema)))?;
        format.check_settings(&schema)?;
        Ok(Some(Feed {
            output: output.name.clone(),
            schema,
            from: from.into_iter().flat_map(|port| self.dag.with_rejects_of_tables(port)).collect(),
            mode: format.mode(),
            partition_by: format.partition_columns().to_vec(),
            ignores_order: format.ignores_order(),
            format,
            table,
        }))
    }

    fn find_ports<'i>(&self, inputs: impl IntoIterator<Item = &'i String>) -> Result<Option<Vec<PortId>>> {
        let mut found = Vec::new();
        let mut mistakes = Vec::new();
        for input in inputs {
            let (vertex, wanted) = split_input(input);
            found.push(self.by_name.get(vertex).and_then(|&node| {
                if let Some(port) = self.table_port(input) {
                    return Some(port);
                }
                let readable =
                    || self.dag.nodes[node].ports.iter().enumerate().filter(|(_, port)| port.kind != PortKind::Output);
                let port = readable().find_map(|(index, port)| (port.name == wanted).then_some(index));
                if port.is_none() {
                    let tables = self.dag.tables_of(node).map(|table| split_input(&self.dag.nodes[table].name).1);
                    mistakes.push(unknown_port(input, readable().map(|(_, port)| port.name.as_str()).chain(tables)));
                }
                Some(PortId { node, port: port? })
            }));
        }
        Error::all(mistakes)?;
        Ok(found.into_iter().collect())
    }
}

pub(super) fn source_node(vertex: &Vertex, source: &Arc<dyn Source>, discovery: Discovery) -> Node {
    let has_rows = discovery.tables.is_none();
    let main = has_rows.then(|| Port::main(with_metadata(discovery.schema(), vertex)));
    let current = discovery.current.as_ref().map(|schema| Port {
        name: Collector::CURRENT.to_owned(),
        schema: with_metadata(schema, vertex),
        kind: PortKind::Current,
    });
    let ports = main.into_iter().chain([Port::rejected()]).chain(current).collect();
    Node {
        parallelism: vertex.parallelism,
        cpus: vertex.cpus,
        max_rejected: vertex.max_rejected,
        source_bytes: discovery.lists_inputs().then(|| discovery.inputs().iter().map(SourceInput::size).sum()),
        is_lookup: vertex.lookup,
        volatility: volatility_of_source(vertex),
        metadata: vertex.metadata.iter().filter(|_| has_rows).map(|(_, holds)| *holds).collect(),
        on_change: vertex.on_change,
        definition: format!("{}\n{}", vertex.revision, source.definition()),
        ..Node::plain(
            &vertex.name,
            Work::Read { source: source.clone(), discovery, lookup: vertex.lookup },
            ports,
            Vec::new(),
        )
    }
}

fn with_metadata(own: &SchemaRef, source: &Vertex) -> SchemaRef {
    if source.metadata.is_empty() {
        return own.clone();
    }
    let added = source.metadata.iter().map(|(name, holds)| Arc::new(Field::new(name, holds.data_type(), true)));
    Arc::new(Schema::new(own.fields().iter().cloned().chain(added).collect::<Fields>()))
}

fn volatility_of_source(source: &Vertex) -> Volatility {
    let volatile = source.metadata.iter().filter(|(_, holds)| holds.is_volatile());
    let columns = volatile.map(|(name, holds)| (name.clone(), VolatileCall::new(format!("metadata {}", holds.name()))));
    Volatility { columns: columns.collect(), ..Volatility::default() }.of_vertex(&source.name)
}

fn misplaced_setting(vertex: &Vertex) -> Option<Error> {
    if vertex.on_change != OnChange::Refuse && !vertex.lookup {
        return Some(
            Error::invalid("`on_change` is for a lookup")
                .with_help("set `lookup = true`, or remove it")
                .with_setting("on_change"),
        );
    }
    let mistake = match &vertex.role {
        Role::Transform(_) => vertex.metadata.first().map(|_| Error::invalid("only a source has metadata")),
        Role::Source(source) => {
            let unknown = vertex.metadata.iter().find(|(_, holds)| holds.is_of_message() && !source.has_messages());
            unknown.map(|(_, holds)| {
                Error::invalid(format!("its rows have no `{}`, as the messages of a topic do", holds.name()))
                    .with_help("write \"file\", \"line\", \"run\" or \"time\"")
            })
        }
    };
    mistake.map(|mistake| mistake.with_setting("metadata"))
}

fn unknown_port<'a>(input: &str, ports: impl Iterator<Item = &'a str>) -> Error {
    let (vertex, wanted) = split_input(input);
    let message = if wanted == MAIN_PORT {
        format!("`{vertex}` has no main port")
    } else if wanted == "*" {
        format!("only an output can stand for each table of `{input}`")
    } else {
        format!("unknown port: `{vertex}` has no port `{wanted}`")
    };
    let names = ports.map(|port| if port == MAIN_PORT { vertex.to_owned() } else { format!("{vertex}.{port}") });
    Error::invalid(message).with_help(known_names(input, "ports", names)).with_setting("inputs")
}
