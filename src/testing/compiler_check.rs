//! Checks a compiler's runs after changes against its own full run.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::util::display::{ArrayFormatter, FormatOptions};
use tempfile::TempDir;

use super::MemoryOutput;
use crate::commit::Driver;
use crate::compiler::{Compilation, DepGraph, Key, load_graph};
use crate::names::known_names;
use crate::output::Mode;
use crate::store::Store;
use crate::{Error, Job, Result};

const STEPS: usize = 12;
const MOST_EDITS_PER_STEP: usize = 3;

/// Plays a random history of adding, changing, touching and removing inputs. After each step, it checks that a run
/// leaves the rows of a fresh full run, and a graph with all of that run's edges.
///
/// `samples` are input files. Give a key several times, with other contents, for it to change. Any choice among them
/// must compile. The layers' own folders and destinations are never touched: temporary ones take their place.
///
/// A seed always plays the same history, which the error spells out.
pub async fn check_compiler(compilation: &Compilation, samples: &[(Key, impl AsRef<[u8]>)], seed: u64) -> Result<()> {
    let mut history = History::new(compilation, samples, seed)?;
    let kept = Build::new(compilation, &history.store)?;
    for step in 0..STEPS {
        let edits = if step == 0 { samples.len() } else { history.random.usize(1..=MOST_EDITS_PER_STEP) };
        for _ in 0..edits {
            history.edit().await?;
        }
        history.log.push("run".to_owned());
        let checked = kept.equals_full_run(&Build::new(compilation, &history.store)?).await;
        checked.map_err(|error| error.with_help(format!("the history of seed {seed}: {}", history.log.join("; "))))?;
    }
    Ok(())
}

struct History<'a> {
    _folder: TempDir,
    /// With a folder for each layer, named by its number.
    store: Store,
    files: Vec<SampleFile<'a>>,
    random: fastrand::Rng,
    log: Vec<String>,
}

struct SampleFile<'a> {
    key: &'a Key,
    layer: Store,
    versions: Vec<&'a [u8]>,
    present: Option<usize>,
}

impl<'a> History<'a> {
    fn new(compilation: &Compilation, samples: &'a [(Key, impl AsRef<[u8]>)], seed: u64) -> Result<Self> {
        let (folder, names) = (temporary_folder()?, compilation.inputs.iter().map(|layer| &layer.name));
        let (store, mut files) = (Store::local(folder.path())?, BTreeMap::new());
        for number in 0..names.len() {
            std::fs::create_dir(folder.path().join(number.to_string()))
                .map_err(|cause| Error::io("cannot make a folder for a layer", cause))?;
        }
        for (key, content) in samples {
            let number = names.clone().position(|name| name == key.layer()).ok_or_else(|| {
                let known = known_names(key.layer(), "input layers", names.clone());
                Error::invalid(format!("the sample {key} is of no input layer")).with_help(known)
            })?;
            if key.name().split('/').any(|part| ["", ".", ".."].contains(&part)) {
                return Err(Error::invalid(format!("the sample {key} is not named by a plain relative path")));
            }
            let file = SampleFile { key, layer: store.child(&number.to_string()), versions: Vec::new(), present: None };
            files.entry(key).or_insert(file).versions.push(content.as_ref());
        }
        if files.is_empty() {
            return Err(Error::invalid("there are no samples to check the compiler with"));
        }
        let (files, random) = (files.into_values().collect(), fastrand::Rng::with_seed(seed));
        Ok(Self { _folder: folder, store, files, random, log: Vec::new() })
    }

    async fn edit(&mut self) -> Result<()> {
        let chosen = self.random.usize(..self.files.len());
        let file = &mut self.files[chosen];
        let (key, version) = (file.key, self.random.usize(..file.versions.len()));
        if file.present.is_some() && self.random.u8(..3) == 0 {
            file.present = None;
            self.log.push(format!("remove {key}"));
            return file.layer.delete(key.name()).await;
        }
        self.log.push(match file.present.replace(version) {
            None => format!("add {key} as its sample {}", version + 1),
            Some(old) if old == version => format!("touch {key}"),
            Some(_) => format!("change {key} to its sample {}", version + 1),
        });
        file.layer.put(key.name(), file.versions[version].to_vec()).await
    }
}

/// A job with a journal and outputs of its own.
struct Build {
    _journal: TempDir,
    job: Job,
    outputs: Vec<(String, MemoryOutput)>,
}

impl Build {
    fn new(compilation: &Compilation, inputs: &Store) -> Result<Self> {
        let (mut compilation, mut outputs) = (compilation.clone(), Vec::new());
        for (number, layer) in compilation.inputs.iter_mut().enumerate() {
            layer.store = inputs.child(&number.to_string());
        }
        for layer in &mut compilation.outputs {
            layer.partitioning()?;
            let columns = layer.output.format.partition_columns();
            let memory = MemoryOutput::new().mode(Mode::ReplacePartitions).partition_by(columns);
            layer.output.format = Arc::new(memory.clone());
            outputs.push((layer.output.name.clone(), memory));
        }
        let journal = temporary_folder()?;
        let job = Job::new("check").journal(Store::local(journal.path())?).parallelism(2).compile(compilation);
        Ok(Self { _journal: journal, job, outputs })
    }

    async fn equals_full_run(&self, fresh: &Self) -> Result<()> {
        fresh.job.run().await.map_err(|error| error.prefixed("the full run failed"))?;
        self.job.run().await.map_err(|error| error.prefixed("the run after the changes failed"))?;
        for ((layer, kept), (_, full)) in self.outputs.iter().zip(&fresh.outputs) {
            let (kept, full) = (count_rows(kept)?, count_rows(full)?);
            let Some(row) = kept.keys().chain(full.keys()).find(|row| kept.get(*row) != full.get(*row)) else {
                continue;
            };
            let (found, wanted) = (kept.get(row).unwrap_or(&0), full.get(row).unwrap_or(&0));
            return Err(Error::data(format!(
                "layer `{layer}` has {found} of the row {row}, and a full run has {wanted}"
            )));
        }
        let (kept, full) = (self.graph().await?, fresh.graph().await?);
        for input in full.inputs() {
            if let Some(output) = full.outputs_of(input).find(|output| !kept.contains(input, output)) {
                return Err(Error::data(format!(
                    "in a full run {output} depends on {input}, but not in the updated graph"
                )));
            }
        }
        Ok(())
    }

    async fn graph(&self) -> Result<DepGraph> {
        let mut driver = Driver::take_over(&self.job.spec, &self.job.spec.journal_store()?).await?;
        let tables = driver.tables().await;
        driver.release().await;
        load_graph(&tables?)
    }
}

/// How often each row occurs, as text.
fn count_rows(output: &MemoryOutput) -> Result<BTreeMap<String, usize>> {
    let (options, mut counts) = (FormatOptions::new().with_null("\\N"), BTreeMap::new());
    for batch in output.batches() {
        let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        for row in 0..batch.num_rows() {
            let fields = batch.schema_ref().fields().iter().zip(&columns);
            let values = fields.map(|(field, column)| format!("{}={}", field.name(), column.value(row)));
            *counts.entry(format!("({})", values.collect::<Vec<_>>().join(", "))).or_default() += 1;
        }
    }
    Ok(counts)
}

fn temporary_folder() -> Result<TempDir> {
    tempfile::tempdir().map_err(|cause| Error::io("cannot make a temporary folder", cause))
}
