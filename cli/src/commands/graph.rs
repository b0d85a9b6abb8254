//! `fanfold graph`.

use fanfold_jobfile::{Loader, Scope, printable};

use crate::args::{GraphArgs, GraphFormat};
use crate::console::Console;
use crate::failure::Failure;

pub(super) async fn execute(args: GraphArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    let (file, job) = loader.load(&args.job.path, Scope::Shape).await?;
    let graph = job.graph().await.map_err(|error| match &file.unset[..] {
        [] => file.explain(&error).into(),
        unset => {
            Failure::from(file.explain(&error)).with_state(format!("these variables are not set: {}", unset.join(", ")))
        }
    })?;
    let graph = if args.stages { graph } else { graph.without_stages() };
    let drawing = match args.format {
        GraphFormat::Text => graph.to_string(),
        GraphFormat::Mermaid => graph.to_mermaid(),
        GraphFormat::Dot => graph.to_dot(),
    };
    Ok(console.print(&printable(&drawing))?)
}
