//! Refuses a job whose incremental runs would not leave what a full run does.

use super::drift::check_drift;
use crate::dag::{Cause, Dag, Feed, Flow, Work, flows, lineage_of};
use crate::options::RunKind;
use crate::output::{Mode, Partitioning, SourceTable};
use crate::{Error, Place, Result};

/// Reports every mistake. `has_asked_sources` is false offline, where no source has said what it can do.
pub(crate) fn check_rules(dag: &Dag, run_kind: RunKind, has_asked_sources: bool) -> Result<()> {
    let flows = flows(dag);
    let sources =
        dag.nodes.iter().filter(|node| has_asked_sources && !node.is_table).filter_map(|node| match &node.work {
            Work::Read { discovery, lookup: false, .. }
                if !discovery.lists_inputs() && discovery.has_new_rows.is_none() =>
            {
                let mistake =
                    Error::invalid("it cannot tell which of its rows are new").with_help(match discovery.tables {
                        Some(_) => "set `changes = \"log\"`, or run the job without `incremental` and `--follow`",
                        None => "give a SQL source a `cursor`, or mark reference data with `lookup = true`",
                    });
                Some(mistake.at(node.place()))
            }
            _ => None,
        });
    let outputs = dag.feeds.iter().filter_map(|feed| {
        let changing = feed.from.iter().filter(|port| !dag.nodes[port.node].is_lookup);
        let changing: Vec<&Flow> = changing.map(|port| &flows[port.node]).collect();
        let is_logged = feed.table.as_ref().is_some_and(SourceTable::is_logged);
        let checked = match feed.mode {
            Mode::Mirror if is_logged => Ok(()),
            Mode::Mirror => Err(Error::invalid(
                "a mirror needs all the rows in every run, or a table's changes as they are",
            )
            .with_help(
                "feed it straight from a table of a source with `changes = \"log\"`; or use `upsert` with `deleted_if`",
            )),
            Mode::Upsert if is_logged => {
                Err(Error::invalid("an upsert would store the table's deletes as rows").with_help("use mode `mirror`"))
            }
            Mode::Append => check_adding(&changing, run_kind),
            Mode::Upsert if feed.ignores_order => check_adding(&changing, run_kind),
            Mode::Upsert => check_adding(&changing, run_kind).and_then(|()| check_order(&changing)),
            Mode::Replace if changing.is_empty() && run_kind != RunKind::Epoch => Ok(()),
            Mode::Replace => {
                Err(Error::invalid(format!("`replace` would leave only the rows of {}", latest(run_kind)))
                    .with_help("use `append`, `upsert`, or `replace_partitions` with `partition_by`"))
            }
            Mode::ReplacePartitions => check_partitions(dag, feed, &changing),
        };
        let checked = checked.and_then(|()| check_drift(dag, feed));
        checked.err().map(|mistake| mistake.at(Place::Output(feed.output.clone())))
    });
    let constraints = (0..dag.nodes.len()).filter_map(|node| constraint_mistake(dag, node));
    let verdict =
        if run_kind == RunKind::Epoch { "the job cannot be followed" } else { "the job cannot be incremental" };
    Error::all(sources.chain(outputs).chain(constraints).map(|mistake| mistake.prefixed(verdict)))
}

/// Each row must be judged once, when it is first added to an output.
fn constraint_mistake(dag: &Dag, index: usize) -> Option<Error> {
    let node = &dag.nodes[index];
    let constraints = node.constraints.as_ref().filter(|_| !node.is_lookup && dag.unchecked.is_empty())?;
    let rebuilt =
        dag.feeds.iter().find(|feed| feed.mode == Mode::ReplacePartitions && constraints.fits.contains(&feed.output));
    let mistake = match rebuilt {
        Some(feed) => {
            Error::invalid(format!("output `{}` is rebuilt from rows that `fits` has judged before", feed.output))
                .with_help("let that output append or upsert, or check its constraints with `rules`")
                .with_setting("fits")
        }
        None if dag.feeds_added_rows(index) => return None,
        None => {
            Error::invalid("`unique` judges each row once, but a changed file would take the place of its earlier rows")
                .with_help("send its rejected rows to a quarantine that appends")
                .with_setting("unique")
        }
    };
    Some(mistake.at(node.place()))
}

fn latest(run_kind: RunKind) -> &'static str {
    if run_kind == RunKind::Epoch { "the latest epoch" } else { "the latest change" }
}

fn check_adding(flows: &[&Flow], run_kind: RunKind) -> Result<()> {
    let Some(Cause { vertex, reason }) = flows.iter().find_map(|flow| flow.needs_everything.as_ref()) else {
        return Ok(());
    };
    let runs = if run_kind == RunKind::Epoch { "epochs" } else { "runs" };
    Err(Error::invalid(format!("the rows of `{vertex}` would depend on where {runs} are cut, since {reason}"))
        .with_help(
            "use `replace_partitions`, partitioned by columns that it groups by; or a `window`; or mark the other \
             side of a join with `lookup = true`",
        ))
}

fn check_order(flows: &[&Flow]) -> Result<()> {
    let why = match flows {
        [Flow { disorder: Some(Cause { vertex, reason }), .. }] => {
            format!("`{vertex}` loses that order, since {reason}")
        }
        [] | [_] => return Ok(()),
        _ => "its several inputs have no such order".to_owned(),
    };
    Err(Error::invalid(format!("of two rows with one key the later in source order must win, but {why}")).with_help(
        "set `latest_by`; or feed it from one source, through row-by-row transforms with no `parallelism` of their own",
    ))
}

fn check_partitions(dag: &Dag, feed: &Feed, flows: &[&Flow]) -> Result<()> {
    Partitioning::new(&feed.partition_by, &feed.schema)?;
    let mut upstream = dag.nodes.iter().zip(dag.upstream_of(feed)).filter(|(_, is_upstream)| *is_upstream);
    let resuming = upstream.find_map(|(node, _)| match &node.work {
        Work::Read { discovery, lookup: false, .. } if discovery.has_new_rows.is_some() => Some(&node.name),
        _ => None,
    });
    if let Some(vertex) = resuming.or(flows.iter().find_map(|flow| flow.stateful.as_ref())) {
        return Err(Error::invalid(format!(
            "a partition is rebuilt from all its rows, and `{vertex}` gives each only once"
        ))
        .with_help("use `append` or `upsert`"));
    }
    lineage_of(dag, feed).map(drop)
}
