//! `fanfold compact`.

use fanfold_jobfile::{Loader, Scope};

use super::run::state_after;
use crate::args::CompactArgs;
use crate::console::Console;
use crate::failure::Failure;
use crate::report::progress::Watcher;
use crate::signals::stop_on_signal;

pub(super) async fn execute(args: CompactArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    let loaded = loader.load(&args.job.path, Scope::Everything).await;
    let (file, job) = loaded.map_err(|failure| Failure::from(failure).with_state("nothing was compacted"))?;
    let (job, watcher) = Watcher::watch(job, &file.vertices, args.json, None, console);
    stop_on_signal(job.stop_handle(), console)?;
    let result = job.compact().await.map(drop);
    result.map_err(|error| Failure::from(file.explain(&error)).with_state(state_after(&error, &watcher.ended())))
}
