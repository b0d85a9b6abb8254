//! Checks a job's settings and its DAG, and warns of what is allowed but probably not meant.

use super::JobSpec;
use crate::dag::{CheckDepth, Dag, Node, PortId, PortKind, Work, check_quarantines, resolve};
use crate::names::quoted;
use crate::output::Mode;
use crate::{Error, Result};

impl JobSpec {
    pub(crate) async fn resolve(&self, reach: CheckDepth) -> Result<Dag> {
        let dag = self.with_settings_checked(resolve(&self.vertices, &self.outputs, reach).await)?;
        if reach == CheckDepth::Online && !self.is_incremental {
            check_quarantines(&dag)?;
        }
        Ok(dag)
    }

    pub(crate) fn with_settings_checked(&self, dag: Result<Dag>) -> Result<Dag> {
        Error::all(self.check_settings().err().into_iter().chain(dag.as_ref().err().cloned()))?;
        let dag = dag?;
        if self.cluster.is_some() {
            Error::all(dag.nodes.iter().filter_map(refusal_on_cluster))?;
        }
        Ok(dag)
    }

    pub(crate) fn warnings(&self, dag: &Dag, may_repeat: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        let repeating = if may_repeat && !self.repeats { repeats_on_rerun(dag) } else { Vec::new() };
        if !repeating.is_empty() {
            let outputs = quoted(repeating);
            warnings.push(format!("running again appends the same rows to {outputs} again; give each batch a `--key`"));
        }
        for (node, vertex) in dag.nodes.iter().enumerate().filter(|_| dag.unchecked.is_empty()) {
            let current = vertex.ports.iter().position(|port| port.kind == PortKind::Current);
            for (port, declared) in vertex.ports.iter().enumerate() {
                if declared.kind == PortKind::Plain
                    && !current.into_iter().chain([port]).any(|port| dag.is_read(PortId { node, port }))
                {
                    let input = format!("{}.{}", vertex.name, declared.name);
                    warnings.push(format!("nothing reads `{}`, so its rows go nowhere", input.trim_end_matches('.')));
                }
            }
        }
        warnings
    }

    pub(super) fn check_settings(&self) -> Result<()> {
        if self.is_compiled && (self.is_incremental || self.cluster.is_some()) {
            return Err(Error::invalid("a job that compiles finds its own changes, and runs in one process")
                .with_help("neither mark it `incremental` nor give it a cluster"));
        }
        let is_plain = |character: char| character.is_alphanumeric() || "-_. ".contains(character);
        let bad_name = self.name.is_empty()
            || self.name.len() > 200
            || self.name.starts_with('.')
            || !self.name.chars().all(is_plain);
        let name = bad_name.then(|| {
            Error::invalid(format!("the job's name {:?} cannot name its folder in the journal", self.name))
                .with_help("use up to 200 letters, digits, spaces, `-`, `_` and `.`, and do not start with a dot")
                .with_setting("name")
        });
        let zeros = [
            ("parallelism", self.limits.parallelism == 0),
            ("memory", self.limits.memory == 0),
            ("max_attempts", self.limits.max_attempts == 0),
            ("lease", self.lease.is_zero()),
            ("epoch", self.epoch.is_zero()),
        ];
        let zeros = zeros.into_iter().filter(|(_, is_zero)| *is_zero);
        Error::all(
            name.into_iter()
                .chain(zeros.map(|(key, _)| Error::invalid(format!("{key} must be above zero")).with_setting(key))),
        )
    }
}

fn refusal_on_cluster(node: &Node) -> Option<Error> {
    let refusal = match node.discovery().and_then(|discovery| discovery.needs_driver) {
        Some(why) => Error::invalid(format!("a cluster's executors cannot read it: {why}"))
            .with_help("run the job on one machine"),
        None if node.fits().is_empty() => return None,
        None => Error::invalid("`fits` asks the database from a task, and a cluster's executors are not given its URL")
            .with_help("run the job on one machine, or use `rules`, `unique` and `references`")
            .with_setting("fits"),
    };
    Some(refusal.at(node.place()))
}

/// The appending outputs whose rows come from something that is not remembered, so that a run with no key repeats them.
fn repeats_on_rerun(dag: &Dag) -> Vec<&str> {
    let has_files = dag.nodes.iter().any(|node| match &node.work {
        Work::Read { discovery, lookup: false, .. } => discovery.lists_inputs(),
        _ => false,
    });
    let appending = dag.feeds.iter().filter(|feed| feed.mode == Mode::Append);
    let repeating = appending.filter(|feed| {
        let is_remembered = dag.sources_of(feed).any(|(_, source)| source.lists_inputs() || source.origin.is_some());
        !(is_remembered || has_files && dag.sources_of(feed).next().is_some())
    });
    repeating.map(|feed| feed.output.as_str()).collect()
}
