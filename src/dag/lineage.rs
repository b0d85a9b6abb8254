//! Finds the last places upstream of an output where a row shows both its file and its partition.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, Schema};

use super::flow::{Flow, flows};
use crate::dag::{Dag, Feed, KeyColumn, PortId, PortKind};
use crate::names::quoted;
use crate::{Error, Result};

/// The rows on their way from a port to one of its readers.
#[derive(Clone)]
pub(crate) struct LineagePoint {
    pub(crate) port: PortId,
    /// The node and its input's index, or `None` for the output itself.
    pub(crate) reader: Option<(usize, usize)>,
    /// From the output back to the port: each gives the columns that the one before it needs.
    steps: Vec<Vec<(KeyColumn, DataType)>>,
}

impl LineagePoint {
    /// The output's partition columns, for rows of the port.
    pub(crate) fn partition_columns(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut batch = batch.clone();
        for step in self.steps.iter().rev() {
            let columns = step.iter().map(|(key, data_type)| Ok((key.column.as_str(), value(key, data_type, &batch)?)));
            batch = assemble(columns.collect::<Result<_>>()?, batch.num_rows())?;
        }
        Ok(batch)
    }
}

fn value(key: &KeyColumn, data_type: &DataType, batch: &RecordBatch) -> Result<ArrayRef> {
    let array = match &key.compute {
        // A union leaves null a column that one of its inputs lacks.
        None => {
            batch.column_by_name(&key.column).cloned().unwrap_or_else(|| new_null_array(data_type, batch.num_rows()))
        }
        Some(compute) => {
            let indices = key.from.iter().map(|name| batch.schema_ref().index_of(name));
            compute(&batch.project(&indices.collect::<Result<Vec<_>, _>>()?)?)?
        }
    };
    Ok(cast_with_options(&array, data_type, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn assemble(columns: Vec<(&str, ArrayRef)>, rows: usize) -> Result<RecordBatch> {
    let fields: Fields =
        columns.iter().map(|(name, array)| Field::new(*name, array.data_type().clone(), true)).collect();
    let (arrays, options) = (columns.into_iter().map(|(_, array)| array), RecordBatchOptions::new());
    let schema = Arc::new(Schema::new(fields));
    Ok(RecordBatch::try_new_with_options(schema, arrays.collect(), &options.with_row_count(Some(rows)))?)
}

/// Every row that can reach the output, other than a lookup's, passes one of these. The error says why a partition
/// cannot be made from part of the input.
pub(crate) fn lineage_of(dag: &Dag, feed: &Feed) -> Result<Vec<LineagePoint>> {
    let copies = feed.partition_by.iter().filter_map(|name| {
        Some((KeyColumn::copy(name.clone()), feed.schema.field_with_name(name).ok()?.data_type().clone()))
    });
    let (tracer, steps) = (Tracer { dag, flows: flows(dag), feed }, vec![copies.collect::<Vec<_>>()]);
    let lineage_points =
        feed.from.iter().map(|&port| tracer.trace(LineagePoint { port, reader: None, steps: steps.clone() }));
    Ok(lineage_points.collect::<Result<Vec<_>>>()?.concat())
}

struct Tracer<'a> {
    dag: &'a Dag,
    flows: Vec<Flow>,
    feed: &'a Feed,
}

impl Tracer<'_> {
    fn trace(&self, point: LineagePoint) -> Result<Vec<LineagePoint>> {
        let flow = &self.flows[point.port.node];
        if self.dag.nodes[point.port.node].is_lookup {
            return Ok(Vec::new());
        }
        if !flow.lacks_origins {
            return Ok(vec![point]);
        }
        match (self.move_upstream(&point), &flow.needs_everything) {
            (Some(upstream), _) => {
                Ok(upstream.into_iter().map(|point| self.trace(point)).collect::<Result<Vec<_>>>()?.concat())
            }
            // These rows will show no file, so any change rebuilds every partition.
            (None, None) => Ok(vec![point]),
            (None, Some(cause)) => {
                let (columns, vertex) = (quoted(&self.feed.partition_by), &self.dag.nodes[point.port.node].name);
                let why = match *vertex == cause.vertex {
                    true => format!("`{vertex}` makes rows from those of several partitions, since {}", cause.reason),
                    false => {
                        format!("`{vertex}` does not show which rows of `{}` fall in which partition", cause.vertex)
                    }
                };
                Err(Error::invalid(format!("its partitions by {columns} cannot be rebuilt one by one: {why}"))
                    .with_help(format!(
                        "group by {columns}, taken from the input that changes; or remove `incremental`"
                    )))
            }
        }
    }

    /// The same point at each changing input of its node, if the node says how it gets the columns from them.
    fn move_upstream(&self, point: &LineagePoint) -> Option<Vec<LineagePoint>> {
        let (node, port) = (&self.dag.nodes[point.port.node], self.dag.port(point.port));
        if port.kind == PortKind::Rejected {
            return None;
        }
        let wanted: BTreeSet<&String> = point.steps.last()?.iter().flat_map(|(key, _)| &key.from).collect();
        let wanted: Vec<&Field> =
            wanted.into_iter().filter_map(|name| port.schema.field_with_name(name).ok()).collect();
        if wanted.is_empty() && self.flows[point.port.node].needs_everything.is_some() {
            return None;
        }
        let receiver = self.dag.receiver(point.port.node);
        let links = self.dag.nodes[receiver].inputs.iter().enumerate();
        let changing = links.filter(|(_, link)| !self.dag.nodes[link.from.node].is_lookup);
        let at_input = changing.map(|(input, link)| {
            let key = |field: &&Field| {
                Some((node.dependence.key(field.name(), &link.name)?.clone(), field.data_type().clone()))
            };
            let mut steps = point.steps.clone();
            steps.push(wanted.iter().map(key).collect::<Option<_>>()?);
            let producer = &self.dag.nodes[link.from.node];
            Some(match producer.is_combiner {
                true => LineagePoint { port: producer.inputs[0].from, reader: Some((link.from.node, 0)), steps },
                false => LineagePoint { port: link.from, reader: Some((receiver, input)), steps },
            })
        });
        at_input.collect()
    }
}
