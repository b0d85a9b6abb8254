//! Tells a vertex with `unique` or `fits` whether its rows are new, or were judged when they were first read.

use super::attempt::Attempt;
use super::pass::Gate;
use crate::collector::{ConstraintPass, KeyMemory};
use crate::constraints::file_key;
use crate::dag::{Dag, OrderedConstraints};
use crate::options::RunKind;
use crate::output::{JobContext, JudgeContext};
use crate::{Error, Result};

pub(super) fn constraint_pass(attempt: &Attempt, index: usize) -> Result<ConstraintPass> {
    let (dag, config) = (&attempt.schedule().dag, &attempt.worker.task_config);
    let (node, pass) = (&dag.nodes[index], config.pass.as_ref());
    let OrderedConstraints { fits, has_unique } = node.constraints.clone().unwrap_or_default();
    let gates = || dag.feeds.iter().zip(pass.into_iter().flat_map(|pass| &pass.gates));

    // New rows all go through a run's first pass, to the outputs that append or upsert.
    let is_whole = config.run_kind == RunKind::Full || node.is_lookup;
    let adds_rows = gates().any(|(feed, gate)| matches!(gate, Gate::Open { .. }) && dag.upstream_of(feed)[index]);
    let is_judged = is_whole || (adds_rows && pass.is_some_and(|pass| pass.number == 0));
    if is_judged && has_unique && !is_whole && pass.is_some_and(|pass| pass.catches_up) {
        return Err(Error::refused(
            "every output lacks committed files, whose rows `unique` would take for duplicates",
        )
        .with_help("empty the outputs, and use `--reset-state`"));
    }
    let is_shut = |output: &str| gates().any(|(feed, gate)| feed.output == output && !gate.admits(index));
    let judging =
        attempt.worker.targets.iter().filter(|target| {
            is_judged && fits.iter().any(|output| output == target.context.output() && !is_shut(output))
        });
    let context = |job: &JobContext| JudgeContext { job: job.clone(), staged: attempt.spec.staged.clone() };
    Ok(ConstraintPass {
        outputs: judging.map(|target| (target.format.clone(), context(&target.context))).collect(),
        recalls: !is_judged || (is_whole && fits.iter().any(|output| is_shut(output))),
        remembers: is_judged
            && config.replay.is_none()
            && dag
                .feeds
                .iter()
                .any(|feed| dag.upstream_of(feed)[index] && (node.is_lookup || dag.has_files_upstream(feed))),
        keys: match (has_unique && is_judged, is_whole) {
            (false, _) => KeyMemory::Unchecked,
            (true, false) => KeyMemory::KeptAndChecked,
            (true, true) if node.is_lookup || !dag.feeds_added_rows(index) => KeyMemory::Forgotten,
            (true, true) => KeyMemory::Kept,
        },
    })
}

pub(super) fn key_of_file(dag: &Dag, node: usize, location: &str) -> String {
    dag.source_of_file(node, location)
        .map_or_else(|| location.to_owned(), |(name, source)| file_key(name, source, location))
}
