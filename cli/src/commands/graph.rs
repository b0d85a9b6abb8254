//! `fanfold graph`.

use crate::args::{GraphArgs, GraphFormat};
use crate::console::{Console, printable};
use crate::failure::Failure;
use crate::job_file::{JobFile, Need};

pub(super) async fn execute(args: GraphArgs, console: &Console) -> Result<(), Failure> {
    let (file, job) = JobFile::load(&args.job, Need::Shape, console).await?;
    let graph = job.graph().await.map_err(|error| match &file.unset[..] {
        [] => file.explain(&error),
        unset => file.explain(&error).with_state(format!("these variables are not set: {}", unset.join(", "))),
    })?;
    let drawing = match args.format {
        GraphFormat::Text => graph.to_string(),
        GraphFormat::Mermaid => graph.to_mermaid(),
        GraphFormat::Dot => graph.to_dot(),
    };
    Ok(console.print(&printable(&drawing))?)
}
