//! `fanfold replay`.

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::util::display::array_value_to_string;
use fanfold::{Error, ErrorKind, Job, ReplayOptions, Result, Vertex};
use fanfold_jobfile::{Loader, Scope};

use super::init::source_keys;
use super::run::state_after;
use crate::args::ReplayArgs;
use crate::console::Console;
use crate::failure::Failure;
use crate::report::progress::Watcher;
use crate::signals::stop_on_signal;

/// The columns that find a row in the quarantine, and the one that is edited.
const COLUMNS: &str =
    "schema = 'run text, vertex text not null, source text, line bigint, record text'\noptional = ['run']\n";

pub(super) async fn execute(args: ReplayArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    const UNTOUCHED: &str = "nothing was replayed";
    let loaded = loader.load(&args.job.path, Scope::Everything).await;
    let (file, job) = loaded.map_err(|failure| Failure::from(failure).with_state(UNTOUCHED))?;
    let mut options = ReplayOptions::new().force(args.force).dry_run(args.dry_run);
    if let Some(path) = &args.from {
        options = options.edited(
            read_copy(path, &args.set, loader).await.map_err(|error| Failure::from(error).with_state(UNTOUCHED))?,
        );
    }
    let (job, watcher) = Watcher::watch(job, &file.vertices, args.json, None, console);
    stop_on_signal(job.stop_handle(), console)?;
    let result = job.replay_with(options).await.map(drop);
    result.map_err(|error| Failure::from(file.explain(&error)).with_state(state_after(&error, &watcher.ended())))
}

async fn read_copy(path: &str, set: &[(String, String)], loader: &Loader) -> Result<RecordBatch> {
    let keys = source_keys(path, set, loader) + COLUMNS;
    // A record is often a line of CSV itself, which would mislead detection. Other formats refuse the key.
    let source = match loader.source(&format!("{keys}quote = '\"'\n")) {
        Ok(source) if source.discover().await.err().is_none_or(|error| error.kind() != ErrorKind::Invalid) => source,
        _ => loader.source(&keys)?,
    };
    let read = Job::new("replay").vertex(Vertex::shared_source("edited", source)).preview("edited", usize::MAX).await?;
    if read.rejected.num_rows() == 0 {
        return Ok(read.rows);
    }
    let first = read.rejected.slice(0, 1);
    let cell =
        |name| first.column_by_name(name).and_then(|column| array_value_to_string(column, 0).ok()).unwrap_or_default();
    Err(Error::data(format!("{}, line {}: {}", cell("source"), cell("line"), cell("message")))
        .with_help("fix that line, or say how the copy is saved, as in `--set encoding=windows-1252`"))
}
