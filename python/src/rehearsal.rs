//! A run for a test: the outputs are in memory, and the journal is thrown away.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use fanfold::arrow::datatypes::Schema;
use fanfold::config::Kind;
use fanfold::store::Store;
use fanfold::testing::MemoryOutput;
use fanfold::{Error, Output, Place};
use fanfold_cli::embedded::Failure;
use fanfold_jobfile::{Loader, Scope};

use crate::batches::Batches;

const REJECTED: &str = "_fanfold_rejected";

pub(crate) async fn rehearse(loader: &Loader, path: &Path) -> Result<(Vec<(String, Batches)>, Batches), Failure> {
    let folder = tempfile::tempdir().map_err(|cause| Error::io("cannot make a temporary folder", cause))?;
    let loader = loader.clone().replace_journal(Store::local(folder.path())?);
    let outline = loader.load(path, Scope::Journal).await?.0.outline();
    let outputs = Vec::from_iter(outline.outputs.iter().map(|output| (output.name.clone(), MemoryOutput::new())));
    let loader = outputs.iter().cloned().fold(loader, |loader, (name, output)| {
        loader.replace_output(name, Kind::new("memory", (), |()| ()).map(move |()| output.clone()))
    });
    let (file, mut job) = loader.load(path, Scope::Everything).await?;
    if job.reads_log() {
        return Err(Error::invalid("a test cannot read a database's log, since it would leave a slot on the server")
            .with_help("give that source's rows in `sources`")
            .into());
    }

    // A rejected row that nothing reads still fails the job, as it would in earnest.
    let inputs = outline.transforms.iter().chain(&outline.outputs).flat_map(|part| &part.inputs);
    let ports = inputs.filter(|input| input.port.as_deref() == Some("rejected"));
    let (ports, rejected) =
        (BTreeSet::from_iter(ports.map(|input| format!("{}.rejected", input.vertex))), MemoryOutput::new());
    if !ports.is_empty() {
        job = job.output(ports.into_iter().fold(Output::new(REJECTED, rejected.clone()), Output::input));
    }
    let job = job.incremental(false);
    let parts = job.check().await.map_err(|error| file.explain(&error))?.parts;
    job.run().await.map_err(|error| file.explain(&error))?;
    let rows_of = |name: &str, output: &MemoryOutput| {
        let part = parts.iter().find(|part| part.place == Place::Output(name.to_owned()));
        let schema = part.and_then(|part| part.schema.clone()).unwrap_or_else(|| Arc::new(Schema::empty()));
        Batches { schema, batches: output.batches() }
    };
    Ok((
        outputs.iter().map(|(name, output)| (name.clone(), rows_of(name, output))).collect(),
        rows_of(REJECTED, &rejected),
    ))
}
