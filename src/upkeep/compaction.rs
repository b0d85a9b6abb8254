//! Plans a run with no rows, in which the outputs merge their small files.

use super::Upkeep;
use super::graph::add_source;
use crate::Result;
use crate::commit::{Driver, Planned};
use crate::dag::{Dag, Feed};
use crate::error::catch_panic;
use crate::options::RunKind;
use crate::output::{Mode, Replaced};
use crate::runtime::TaskConfig;
use crate::source::MemorySource;
use crate::spec::JobSpec;

pub(crate) async fn plan_compaction(job: &JobSpec, driver: &mut Driver<'_>) -> Result<Planned> {
    let Upkeep { dag, mut members, reconciliation } = Upkeep::begin(job, driver, false).await?;
    let (mut outputs, mut taking_part) = (Vec::from_iter(dag.feeds.iter().map(Feed::to_output)), Vec::new());
    let mut rowless = Dag { nodes: Vec::new(), feeds: Vec::new(), unchecked: Vec::new() };
    for ((output, member), feed) in outputs.iter_mut().zip(&mut members).zip(dag.feeds) {
        let found = catch_panic(output.format.compacting(&job.name, &member.destination)).await;
        let Some(format) = found.map_err(|error| error.at(output.place()))? else { continue };
        (output.format, member.mode) = (format, Mode::Append);
        let nothing = add_source(&mut rowless, "no.rows", MemorySource::new(feed.schema.clone(), []), &feed.schema);
        rowless.feeds.push(Feed { from: vec![nothing], mode: Mode::Append, ..feed });
        taking_part.push(member.number);
    }
    if taking_part.is_empty() {
        return Ok(Planned::NothingNew(
            "nothing to compact: no output has small files to merge, or old ones to remove".to_owned(),
        ));
    }
    let task_config = TaskConfig { is_compaction: true, ..TaskConfig::new(RunKind::Incremental, job.host.now()) };
    Ok(Upkeep { dag: rowless, members, reconciliation }.ready(outputs, &taking_part, task_config, Replaced::new()))
}
