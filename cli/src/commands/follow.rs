//! `fanfold run --follow`.

use std::pin::pin;

use fanfold::{Error, ErrorKind, Job, RunOptions};
use fanfold_jobfile::JobFile;

use crate::console::{Console, Tone};
use crate::failure::Failure;
use crate::monitor::{Monitor, drawing};
use crate::report::progress::Watcher;
use crate::signals::{Hangups, on_signal};

/// `load` reads the job file again.
pub(super) async fn follow(
    (mut file, job): (JobFile, Job),
    load: impl AsyncFn() -> Result<(JobFile, Job), Failure>,
    options: RunOptions,
    watcher: &Watcher,
    monitor: Option<&Monitor>,
    console: &Console,
) -> Result<(), Failure> {
    watcher.follow_epochs();
    let (handle, mut hangups) = (job.follow_handle(), Hangups::listen()?);
    let finishing = handle.clone();
    on_signal(move || finishing.finish(), "finishing the epoch that is under way", console)?;
    console.say(Tone::Note, &format!("following {}", describe(&job)));

    let reload = async || {
        let (file, job) = load().await?;
        let (description, drawing) = (describe(&job), drawing(&file, &job));
        handle.reload(job).await.map_err(|error| file.explain(&error))?;
        file.warnings.iter().for_each(|warning| console.say(Tone::Warning, warning));
        console.say(Tone::Note, &format!("reloaded {description}"));
        if let Some(monitor) = monitor {
            monitor.show(drawing);
        }
        Ok::<_, Failure>(file)
    };
    let result = {
        let mut reloading = pin!(async {
            loop {
                hangups.next().await;
                match reload().await {
                    Ok(reloaded) => file = reloaded,
                    Err(failure) => failure.with_state("the job was not reloaded, and goes on as it was").show(console),
                }
            }
        });
        tokio::select! {
            biased;
            result = &mut reloading => result,
            result = job.follow_with(options) => result,
        }
    };
    watcher.sum_up();
    result.map_err(|error| Failure::from(file.explain(&error)).with_state(state_after(&error, watcher)))
}

fn describe(job: &Job) -> String {
    format!("job `{}`, with an epoch of {}", job.name(), humantime::format_duration(job.epoch_length()))
}

fn state_after(error: &Error, watcher: &Watcher) -> String {
    match error.kind() {
        ErrorKind::Unfinished => super::run::state_after(error, &watcher.ended()),
        _ => "earlier epochs stay committed, and nothing else was published".to_owned(),
    }
}
