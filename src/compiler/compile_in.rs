//! The source that takes groups of inputs through `compile_in`.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::emitter::{EdgeRow, EdgeWriter};
use super::plan::{Plan, Scope};
use super::stored::{INPUTS, remember_input};
use super::{Compilation, Input, Inputs};
use crate::collector::Collector;
use crate::rows::schema_of;
use crate::source::{Discovery, Source, Split};
use crate::table::Changes;
use crate::{Error, Result};

pub(super) const COMPILE_IN: &str = "compile_in";
const FILES: &str = "files";
/// Splits are cut by count and dealt by size, so it takes several for each task to even the work out.
const SPLITS_PER_TASK: usize = 16;

pub(super) struct CompileIn {
    pub(super) compilation: Arc<Compilation>,
    pub(super) plan: Arc<Plan>,
}

#[derive(Serialize, Deserialize)]
enum Work {
    Groups(Range<usize>),
    EarlierOutputs,
}

#[async_trait]
impl Source for CompileIn {
    /// Its rows are the edges of what changed, and removing an input leaves none.
    fn allows_empty(&self) -> bool {
        true
    }

    async fn discover(&self) -> Result<Discovery> {
        let (layers, mut names) = (&self.compilation.inputs, BTreeSet::new());
        let none = layers.is_empty().then(|| Error::invalid("the compilation has no input layer"));
        let twins = layers.iter().filter(|layer| !names.insert(&layer.name));
        let twins = twins.map(|layer| Error::invalid(format!("two input layers are named `{}`", layer.name)));
        Error::all(none.into_iter().chain(twins).chain(layers.iter().filter_map(|layer| layer.check_present().err())))?;
        let notes = layers.iter().map(|layer| format!("layer `{}` is {}", layer.name, layer.store.location()));
        Ok(notes.fold(Discovery::new(schema_of::<EdgeRow>()?), Discovery::with_note))
    }

    async fn splits(&self, _: &Discovery, parallelism: usize) -> Result<Vec<Split>> {
        let groups = &self.plan.groups;
        let step = groups.len().div_ceil(parallelism.saturating_mul(SPLITS_PER_TASK)).max(1);
        let split = |start: usize| {
            let range = start..groups.len().min(start + step);
            Split::new(&Work::Groups(range.clone()), groups[range].iter().map(size_of).sum())
        };
        let mut splits = (0..groups.len()).step_by(step).map(split).collect::<Result<Vec<_>>>()?;
        if matches!(&self.plan.scope, Scope::Full { earlier, .. } if !earlier.is_empty()) {
            splits.push(Split::new(&Work::EarlierOutputs, 0)?);
        }
        Ok(splits)
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        let mut edges = EdgeWriter::new(self.compilation.clone(), self.plan.clone(), out.clone())?;
        match (split.decode()?, &self.plan.scope) {
            (Work::Groups(range), _) => {
                for group in &self.plan.groups[range] {
                    edges = self.compile(group, edges, out).await?;
                }
            }
            (Work::EarlierOutputs, Scope::Full { earlier, .. }) => {
                for output in earlier {
                    edges.mention(output).await?;
                }
            }
            (Work::EarlierOutputs, Scope::Pruned { .. }) => {}
        }
        edges.flush().await
    }
}

impl CompileIn {
    async fn compile(&self, group: &Inputs, edges: EdgeWriter, out: &Collector) -> Result<EdgeWriter> {
        let compiled = match &self.plan.scope {
            Scope::Full { .. } => self.compilation.compiler.run_in(group, edges).await,
            Scope::Pruned { pruned, compiler, .. } => compiler.run_in(group, pruned, edges).await,
        };
        let edges = compiled.map_err(|error| error.prefixed(describe(group)))?;
        let mut digests = Changes::default();
        group
            .iter()
            .filter(|input| input.digest().is_some())
            .try_for_each(|input| remember_input(&mut digests, input))?;
        out.running.change_table(INPUTS, digests);
        out.count(FILES, group.iter().len() as u64);
        out.advance(size_of(group));
        Ok(edges)
    }
}

fn size_of(group: &Inputs) -> u64 {
    group.iter().map(Input::size).sum()
}

fn describe(group: &Inputs) -> String {
    match group.iter().as_slice() {
        [] => "compiling".to_owned(),
        [only] => format!("compiling {}", only.key()),
        [first, ..] => format!("compiling the group of {}", first.key()),
    }
}
