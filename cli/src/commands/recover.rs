//! `fanfold recover`.

use fanfold::{ErrorKind, Outcome, Report};
use fanfold_jobfile::{Loader, Scope};

use super::run::state_after;
use crate::args::RecoverArgs;
use crate::console::{Console, Tone};
use crate::failure::Failure;
use crate::report::progress::Watcher;
use crate::signals::stop_on_signal;

pub(super) async fn execute(args: RecoverArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    const UNTOUCHED: &str = "nothing was recovered";
    let loaded = loader.load(&args.job.path, Scope::Outputs).await;
    let (file, job) = loaded.map_err(|failure| Failure::from(failure).with_state(UNTOUCHED))?;
    let (job, watcher) = Watcher::watch(job, &file.vertices, args.json, None, console);
    stop_on_signal(job.stop_handle(), console)?;

    let recovered = job.recover_abandoning(&args.abandon).await.map_err(|error| match error.kind() {
        ErrorKind::Unfinished | ErrorKind::Busy => {
            Failure::from(file.explain(&error)).with_state(state_after(&error, &watcher.ended()))
        }
        _ => Failure::from(file.explain(&error)).with_state(UNTOUCHED),
    })?;
    match recovered {
        Some(run) => note_needless_abandons(&run, &args.abandon, console),
        None => console.log(&format!("nothing to recover: job `{}` has no unfinished run", job.name())),
    }
    Ok(())
}

fn note_needless_abandons(run: &Report, named: &[String], console: &Console) {
    let published = run.outputs.iter().filter(|output| run.outcome == Outcome::Committed && !output.abandoned);
    for output in published.filter(|output| named.contains(&output.name)) {
        console.say(Tone::Note, &format!("output `{}` published after all, so it was not abandoned", output.name));
    }
}
