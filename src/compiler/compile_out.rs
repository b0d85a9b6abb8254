//! The transform that gathers each output's edges, and takes the affected ones through `compile_out`.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use async_trait::async_trait;

use super::compile_in::COMPILE_IN;
use super::emitter::EdgeRow;
use super::plan::{Plan, Scope};
use super::stored::{EMPTIED, GRAPH, remember_emptied, update_output};
use super::{Compilation, Key};
use crate::collector::Collector;
use crate::dag::{Blueprint, Dependence, InputSchemas, Processor, Transform};
use crate::edge::Edge;
use crate::input::Inputs;
use crate::rows::align_columns;
use crate::table::Changes;
use crate::{Error, Result};

pub(super) const COMPILE_OUT: &str = "compile_out";
const BUILT: &str = "built";

#[derive(Clone)]
pub(super) struct CompileOut {
    pub(super) compilation: Arc<Compilation>,
    pub(super) plan: Arc<Plan>,
}

/// All that reached one output.
struct Gathered {
    output: Key,
    inputs: BTreeSet<Key>,
    values: Vec<(Key, String)>,
}

#[async_trait]
impl Transform for CompileOut {
    async fn plan(&self, _: &InputSchemas) -> Result<Blueprint> {
        let layers = &self.compilation.outputs;
        Error::all(layers.iter().filter_map(|layer| layer.partitioning().err()))?;
        let by_output = ["slot", "layer", "output", "input_layer", "input"];
        let edge = by_output.into_iter().fold(Edge::scatter_gather(["slot"]).partitioner(by_slot), Edge::sorted_by);
        let dependence = Dependence::whole_input("a compiler finds its own changes; run it without `incremental`");
        let vertex = Blueprint::new(self.clone()).edge(COMPILE_IN, edge).depends(dependence);
        Ok(layers.iter().fold(vertex, |vertex, layer| vertex.output(layer.name(), layer.schema.clone())))
    }
}

fn by_slot(slots: &RecordBatch, tasks: usize) -> Result<Vec<usize>> {
    Ok(slots
        .column(0)
        .as_primitive::<UInt64Type>()
        .values()
        .iter()
        .map(|slot| (slot % tasks as u64) as usize)
        .collect())
}

#[async_trait]
impl Processor for CompileOut {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        out.count(BUILT, 0);
        let mut rows = inputs.merged()?.typed::<EdgeRow>()?;
        let mut next = rows.next_row().await?;
        while let Some(first) = &next {
            let output = Key::new(&first.layer, &first.output);
            let mut gathered = Gathered { output: output.clone(), inputs: BTreeSet::new(), values: Vec::new() };
            while let Some(row) = next.take_if(|row| row.layer == output.layer() && row.output == output.name()) {
                gathered.add(row);
                next = rows.next_row().await?;
            }
            if self.record(&gathered, &out) {
                self.build(gathered, &out).await.map_err(|error| error.prefixed(format_args!("building {output}")))?;
            }
        }
        Ok(())
    }
}

impl Gathered {
    fn add(&mut self, row: EdgeRow) {
        let Some((layer, name)) = row.input_layer.zip(row.input) else { return };
        let input = Key::new(layer, name);
        self.values.extend(row.value.map(|value| (input.clone(), value)));
        self.inputs.insert(input);
    }
}

impl CompileOut {
    /// Stores the output's edges, unless the driver has, and says whether it is affected.
    fn record(&self, Gathered { output, inputs, .. }: &Gathered, out: &Collector) -> bool {
        let Scope::Full { changed, .. } = &self.plan.scope else { return true };
        let mut edits = Changes::default();
        let is_rewired = update_output(&out.running.table(GRAPH), &mut edits, output, inputs.iter());
        out.running.change_table(GRAPH, edits);
        is_rewired || inputs.iter().any(|input| changed.contains(input))
    }

    async fn build(&self, Gathered { output, values, .. }: Gathered, out: &Collector) -> Result<()> {
        let layer = self.compilation.layer_of(&output)?;
        let partition = layer.partition_of(&output)?;
        let built = if values.is_empty() { None } else { self.compilation.compiler.run_out(&output, values).await? };
        let Some(rows) = built.filter(|rows| rows.num_rows() > 0) else {
            let mut edits = Changes::default();
            remember_emptied(&mut edits, &output);
            out.running.change_table(EMPTIED, edits);
            out.running.replace_partition(layer.name(), partition);
            return Ok(());
        };
        let rows = align_columns(&rows, &layer.schema)?;
        layer.check_rows(&partition, &rows)?;
        out.count(BUILT, 1);
        out.write(layer.name(), rows).await
    }
}
