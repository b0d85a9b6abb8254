//! Watches the rows on a route during a pass, and holds back those of partitions that are not being rebuilt.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Write;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Int32Type};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use twox_hash::XxHash3_128;

use super::pass::{Gate, OutputTrace, Pass, Traces};
use super::vertex::Route;
use super::{Rows, SeenRejects};
use crate::Result;
use crate::dag::{Dag, LineagePoint, PortId, PortKind, Work, lineage_of};
use crate::output::{PartitionKey, Partitioning};
use crate::rows::align_columns;

pub(super) enum PartitionFilter {
    /// Hashes a lookup's rows, from this column on.
    Digest { node: usize, first_column: usize },
    /// Before a vertex. If it `narrows`, a row passes only if some output rebuilds its partition.
    Link { watches: Vec<Watch>, narrows: bool },
    /// Before an output. The watch has no lineage point if the rows' files are learned further upstream.
    Output(Box<Watch>),
    /// Before a quarantine.
    Unseen { output: usize, seen: SeenRejects, is_of_lookup: bool },
}

pub(super) struct Watch {
    output: usize,
    point: Option<LineagePoint>,
    schema: arrow::datatypes::SchemaRef,
    partitioning: Partitioning,
    is_rejected_port: bool,
    /// `None` stands for all.
    rebuilt: Option<BTreeSet<PartitionKey>>,
}

/// Makes the routes of one attempt in a pass.
pub(super) struct PartitionFilters<'a> {
    dag: &'a Dag,
    pass: &'a Pass,
    /// With their outputs' numbers.
    lineage_points: Vec<(usize, LineagePoint)>,
}

impl<'a> PartitionFilters<'a> {
    pub(super) fn new(dag: &'a Dag, pass: &'a Pass) -> Result<Self> {
        let mut lineage_points = Vec::new();
        for (output, feed) in dag.feeds.iter().enumerate() {
            if matches!(pass.gates[output], Gate::Probe | Gate::Rebuild(_)) {
                lineage_points.extend(lineage_of(dag, feed)?.into_iter().map(|point| (output, point)));
            }
        }
        Ok(Self { dag, pass, lineage_points })
    }

    pub(super) fn before_output(&self, port: PortId, output: usize, route: Route) -> Result<Route> {
        let gate = &self.pass.gates[output];
        let route = if gate.admits(port.node) { route } else { Route::Nowhere };
        let point = self
            .lineage_points
            .iter()
            .find(|(of, point)| *of == output && point.port == port && point.reader.is_none());
        let watch = || self.watch(port, output, point.map(|(_, point)| point.clone()));
        Ok(match gate {
            Gate::Noted | Gate::Rebuild(_) => {
                Route::Filtered(PartitionFilter::Output(Box::new(watch()?)), Box::new(route))
            }
            Gate::Unseen(seen) => {
                let is_of_lookup = self.dag.nodes[port.node].is_lookup;
                Route::Filtered(PartitionFilter::Unseen { output, seen: seen.clone(), is_of_lookup }, Box::new(route))
            }
            Gate::Probe if point.is_some() => {
                Route::Filtered(PartitionFilter::Link { watches: vec![watch()?], narrows: false }, Box::new(route))
            }
            _ => route,
        })
    }

    pub(super) fn before_reader(&self, port: PortId, reader: (usize, usize), route: Route) -> Result<Route> {
        let lineage_points = self.lineage_points.iter().filter(|(_, point)| point.reader == Some(reader));
        let watches = lineage_points
            .map(|(output, point)| self.watch(port, *output, Some(point.clone())))
            .collect::<Result<Vec<_>>>()?;
        let mut downstream = self.dag.feeds.iter().enumerate().filter(|(_, feed)| self.dag.upstream_of(feed)[reader.0]);
        // Half a group could give an error that the whole group does not.
        let narrows = downstream.all(|(output, _)| match self.pass.gates[output] {
            Gate::Shut => true,
            Gate::Rebuild(Some(_)) => watches.iter().any(|watch| watch.output == output),
            _ => false,
        });
        Ok(if watches.is_empty() {
            route
        } else {
            Route::Filtered(PartitionFilter::Link { watches, narrows }, Box::new(route))
        })
    }

    /// A further route for a port that has some, if it belongs to a lookup that lists no files.
    pub(super) fn digest(&self, port: PortId) -> Option<Route> {
        let Work::Read { discovery, lookup: true, .. } = &self.dag.nodes[port.node].work else { return None };
        // A rejected row starts with its run's id.
        let first_column = usize::from(self.dag.port(port).kind == PortKind::Rejected);
        let partition_filter = PartitionFilter::Digest { node: port.node, first_column };
        (!discovery.lists_inputs()).then(|| Route::Filtered(partition_filter, Box::new(Route::Nowhere)))
    }

    fn watch(&self, port: PortId, output: usize, point: Option<LineagePoint>) -> Result<Watch> {
        let feed = &self.dag.feeds[output];
        Ok(Watch {
            output,
            point,
            schema: feed.schema.clone(),
            partitioning: Partitioning::new(&feed.partition_by, &feed.schema)?,
            is_rejected_port: self.dag.port(port).kind == PortKind::Rejected,
            rebuilt: match &self.pass.gates[output] {
                Gate::Rebuild(partitions) => partitions.clone(),
                _ => None,
            },
        })
    }
}

impl PartitionFilter {
    /// Notes what the rows show, and gives those that pass.
    pub(super) fn apply(&self, rows: &Rows, traces: &mut Traces) -> Result<Rows> {
        let mut passes = vec![false; rows.len()];
        match self {
            Self::Digest { node, first_column } => traces.add_digest(*node, digest(rows.batch(), *first_column)?),
            Self::Link { watches, narrows } => {
                for watch in watches {
                    let trace = traces.outputs.entry(watch.output).or_default();
                    let columns = watch.point.as_ref().map(|point| point.partition_columns(rows.batch()));
                    // A value that fails here may belong to a row that a condition downstream leaves out.
                    match columns.and_then(|columns| watch.partitioning.split(&columns.ok()?).ok()) {
                        Some((keys, of_rows)) => {
                            watch.note_inputs(rows, &keys, &of_rows, trace)?;
                            watch.admit(&keys, &of_rows, &mut passes);
                        }
                        None => {
                            trace.has_untraced_rows = true;
                            passes.fill(true);
                        }
                    }
                }
                if !narrows {
                    return Ok(rows.clone());
                }
            }
            Self::Unseen { output, seen, is_of_lookup } => {
                seen.admit(
                    rows.batch(),
                    *is_of_lookup,
                    &mut passes,
                    &mut traces.outputs.entry(*output).or_default().rejects,
                );
            }
            Self::Output(watch) => {
                let trace = traces.outputs.entry(watch.output).or_default();
                let (keys, of_rows) = watch.partitioning.split(&align_columns(rows.batch(), &watch.schema)?)?;
                if watch.point.is_some() {
                    watch.note_inputs(rows, &keys, &of_rows, trace)?;
                }
                watch.admit(&keys, &of_rows, &mut passes);
                trace.written.extend(keys.into_iter().filter(|key| watch.rebuilds(key)));
            }
        }
        if passes.contains(&false) { rows.filter(&BooleanArray::from(passes)) } else { Ok(rows.clone()) }
    }
}

impl Watch {
    fn rebuilds(&self, key: &PartitionKey) -> bool {
        self.rebuilt.as_ref().is_none_or(|rebuilt| rebuilt.contains(key))
    }

    fn admit(&self, keys: &[PartitionKey], of_rows: &[usize], passes: &mut [bool]) {
        let rebuilt: Vec<bool> = keys.iter().map(|key| self.rebuilds(key)).collect();
        passes.iter_mut().zip(of_rows).for_each(|(passes, &key)| *passes |= rebuilt[key]);
    }

    fn note_inputs(
        &self,
        rows: &Rows,
        keys: &[PartitionKey],
        of_rows: &[usize],
        trace: &mut OutputTrace,
    ) -> Result<()> {
        let packed = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
        let inputs = match rows.batch().column_by_name("source").filter(|_| self.is_rejected_port) {
            Some(column) => Some(arrow::compute::cast(column, &packed)?),
            None => rows.inputs().cloned(),
        };
        let Some(inputs) = inputs.filter(|inputs| inputs.null_count() == 0) else {
            trace.has_untraced_rows = true;
            return Ok(());
        };
        let inputs = inputs.as_dictionary::<Int32Type>();
        let (mut seen, mut previous) = (HashSet::new(), None);
        for pair in inputs.keys().values().iter().zip(of_rows) {
            if previous.replace(pair) != Some(pair) && seen.insert(pair) {
                let location = inputs.values().as_string::<i32>().value(*pair.0 as usize);
                trace.by_input.entry(location.to_owned()).or_default().insert(keys[*pair.1].clone());
            }
        }
        Ok(())
    }
}

/// Hashes the values as text, since the state keeps the result and Arrow's own encodings may change.
fn digest(batch: &RecordBatch, first_column: usize) -> Result<u64> {
    let options = FormatOptions::new().with_null("\u{1}");
    let columns = batch.columns().iter().skip(first_column).map(|column| ArrayFormatter::try_new(column, &options));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let (mut sum, mut text) = (0u64, String::new());
    for row in 0..batch.num_rows() {
        text.clear();
        columns.iter().for_each(|column| _ = write!(text, "{}\0", column.value(row)));
        sum = sum.wrapping_add(XxHash3_128::oneshot(text.as_bytes()) as u64);
    }
    Ok(sum)
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;
    use arrow::datatypes::TimeUnit;

    use super::*;

    #[test]
    fn digests_keep_their_spelling() {
        let cases = [
            (DataType::Boolean, "true"),
            (DataType::Int64, "-7"),
            (DataType::Float64, "1e21"),
            (DataType::Decimal128(9, 2), "-1.50"),
            (DataType::Date32, "2024-02-29"),
            (DataType::Time64(TimeUnit::Microsecond), "23:59:59.000001"),
            (DataType::Timestamp(TimeUnit::Microsecond, None), "2024-02-29T12:00:00.250"),
            (DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), "2024-02-29T12:00:00Z"),
        ];
        for (data_type, text) in cases {
            let column = arrow::compute::cast(&StringArray::from(vec![text]), &data_type).unwrap();
            let expected = XxHash3_128::oneshot(format!("{text}\0").as_bytes()) as u64;
            assert_eq!(digest(&RecordBatch::try_from_iter([("c", column)]).unwrap(), 0).unwrap(), expected, "{text}");
        }
    }
}
