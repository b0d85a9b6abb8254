//! The job at one moment, as `/api/status` gives it. Keys are only ever added.

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

use crate::report::waits::Wait;
use fanfold_jobfile::Part;
use serde::Serialize;

use super::board::{Board, Progress, Run};
use super::health::{Problem, seconds};

#[derive(Serialize)]
pub(super) struct Snapshot {
    job: String,
    version: &'static str,
    following: bool,
    time: String,
    uptime_seconds: f64,
    phase: &'static str,
    healthy: bool,
    pub(super) problem: Option<Problem>,
    current: Option<Progress>,
    waiting_for: Vec<Wait>,
    exit_status: Option<u8>,
    pub(super) lag_seconds: Option<f64>,
    last_commit: Option<String>,
    outcomes: BTreeMap<String, u64>,
    retries: u64,
    vertices: Vec<Vertex>,
    outputs: Vec<Output>,
    pub(super) edges: Vec<Edge>,
    runs: Vec<Run>,
    unfinished: Option<Run>,
}

#[derive(Serialize)]
struct Vertex {
    name: String,
    role: &'static str,
    r#type: String,
    rows: u64,
    rejected: u64,
    reasons: BTreeMap<String, u64>,
    backlog: Option<u64>,
    lookup: bool,
}

#[derive(Serialize)]
struct Output {
    name: String,
    r#type: String,
    rows: u64,
    deleted: u64,
}

#[derive(Serialize)]
pub(super) struct Edge {
    from: String,
    port: Option<String>,
    to: String,
    /// An output may have the name of a transform.
    to_role: &'static str,
    pub(super) rows: u64,
    pub(super) rows_per_second: f64,
}

impl Snapshot {
    pub(super) fn of(board: &Board, now: Instant) -> Self {
        let outline = &board.outline;
        let sources = outline.sources.iter().map(|part| (part, "source"));
        let transforms = outline.transforms.iter().map(|part| (part, "transform"));
        let readers = transforms.clone().chain(outline.outputs.iter().map(|part| (part, "output")));
        let output = |part: &Part| Output {
            name: part.name.clone(),
            r#type: part.kind.clone(),
            rows: board.written.get(&part.name).copied().unwrap_or(0),
            deleted: board.deleted.get(&part.name).copied().unwrap_or(0),
        };
        let problem = board.health.problem(now);
        Self {
            job: board.job.clone(),
            version: env!("CARGO_PKG_VERSION"),
            following: board.is_following,
            time: timestamp(SystemTime::now()),
            uptime_seconds: seconds(now.duration_since(board.started)),
            phase: board.phase,
            healthy: problem.is_none(),
            problem,
            current: board.current.clone(),
            waiting_for: board.health.waits.all(),
            exit_status: board.exit_status,
            lag_seconds: board.is_following.then(|| seconds(now.duration_since(board.caught_up))),
            last_commit: board.last_commit.map(timestamp),
            outcomes: board.outcomes.clone(),
            retries: board.retries,
            vertices: sources.chain(transforms).map(|(part, role)| vertex(board, part, role)).collect(),
            outputs: outline.outputs.iter().map(output).collect(),
            edges: readers.flat_map(|(part, role)| edges_into(board, part, role, now)).collect(),
            runs: board.runs.iter().cloned().collect(),
            unfinished: board.unfinished.clone(),
        }
    }
}

fn vertex(board: &Board, part: &Part, role: &'static str) -> Vertex {
    let (rows, rejected) = board.live.of_vertex(&part.name);
    let reasons = board.live.reasons.iter().filter(|((vertex, _), _)| *vertex == part.name);
    let has_backlog = board.is_following && role == "source";
    Vertex {
        name: part.name.clone(),
        role,
        r#type: part.kind.clone(),
        rows,
        rejected,
        lookup: board.lookups.contains(&part.name),
        reasons: reasons.map(|((_, reason), rows)| (reason.clone(), *rows)).collect(),
        backlog: has_backlog.then(|| board.backlog.get(&part.name).copied().unwrap_or(0)),
    }
}

fn edges_into(board: &Board, part: &Part, to_role: &'static str, now: Instant) -> impl Iterator<Item = Edge> {
    part.inputs.iter().map(move |outlet| {
        let rows = board.live.through(outlet);
        Edge {
            from: outlet.vertex.clone(),
            port: outlet.port.clone(),
            to: part.name.clone(),
            to_role,
            rows,
            rows_per_second: (board.rates.of(outlet, rows, board.started, now) * 10.0).round() / 10.0,
        }
    })
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}
