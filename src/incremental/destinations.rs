//! Keeps the outputs' destinations from one epoch to the next.

use std::collections::HashMap;

use arrow::datatypes::SchemaRef;

use crate::Result;
use crate::dag::{Dag, Feed};
use crate::output::{GroupMember, SourceTable, find_destinations};
use crate::spec::JobSpec;

#[derive(Default)]
pub(super) struct DestinationCache {
    /// By output, with what it was found for.
    known: HashMap<String, (SchemaRef, Option<SourceTable>, GroupMember)>,
    /// Those of the latest DAG.
    pub(super) members: Vec<GroupMember>,
}

impl DestinationCache {
    pub(super) async fn find(&mut self, job: &JobSpec, dag: &Dag) -> Result<()> {
        let is_known = |feed: &Feed| {
            self.known
                .get(&feed.output)
                .is_some_and(|(schema, table, _)| *schema == feed.schema && *table == feed.table)
        };
        let unknown = Vec::from_iter(dag.feeds.iter().filter(|feed| !is_known(feed)));
        let outputs = Vec::from_iter(unknown.iter().map(|feed| (feed.to_output(), feed.schema.clone())));
        let found = find_destinations(&job.name, &outputs, &job.observer.listener()).await?;
        let mut found = HashMap::<_, _>::from_iter(found.into_iter().map(|member| (member.name.clone(), member)));
        let mut members = Vec::new();
        for (number, feed) in dag.feeds.iter().enumerate() {
            let member = found.remove(&feed.output).or_else(|| Some(self.known.get(&feed.output)?.2.clone()));
            members.extend(member.map(|member| GroupMember { number, ..member }));
        }
        if !unknown.is_empty() {
            job.check_places(dag, &members)?;
            if self.known.is_empty() {
                job.warnings(dag, false).iter().for_each(|warning| job.observer.warn(warning));
            }
            let entry = |(feed, member): (&Feed, &GroupMember)| {
                (feed.output.clone(), (feed.schema.clone(), feed.table.clone(), member.clone()))
            };
            self.known.extend(dag.feeds.iter().zip(&members).map(entry));
        }
        self.members = members;
        Ok(())
    }
}
