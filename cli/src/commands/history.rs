//! `fanfold history`.

use std::path::Path;

use fanfold::PastCommit;
use fanfold::store::resolve_path;
use fanfold_jobfile::{Loader, Scope, printable};

use super::status::describe;
use crate::args::HistoryArgs;
use crate::console::{Console, Tone};
use crate::failure::Failure;
use crate::report::json;
use crate::report::words::{aligned, counted};

/// `--json` has them all.
const MOST_FILES_SHOWN: usize = 10;

pub(super) async fn execute(args: HistoryArgs, loader: &Loader, console: &Console) -> Result<(), Failure> {
    let (file, job) = loader.load(&args.job.path, Scope::Journal).await?;
    let wanted = args.file.as_deref().map(Wanted::new);
    let mut shown = 0;
    let show = |mut commit: PastCommit| {
        if let Some(wanted) = &wanted {
            if !commit.files.iter().any(|location| wanted.is(location)) {
                return Ok(());
            }
            commit.files.sort_by_key(|location| !wanted.is(location));
        }
        shown += 1;
        console.print(&if args.json { json::past_commit(&commit, console) } else { in_words(&commit, console) })
    };
    job.history(show).await.map_err(|error| file.explain(&error))?;
    if shown == 0 {
        let what = args.file.map(|file| format!(" that loaded {file}")).unwrap_or_default();
        console.say(Tone::Note, &format!("the history of job `{}` has no commit{what}", job.name()));
    }
    Ok(())
}

fn in_words(commit: &PastCommit, console: &Console) -> String {
    let mut read = Vec::from_iter(commit.files.iter().take(MOST_FILES_SHOWN).cloned());
    let more = commit.files.len() - read.len();
    read.extend((more > 0).then(|| format!("and {}", counted(more as u64, "more file"))));
    read.extend(commit.is_replay.then(|| "the quarantine, in a replay".to_owned()));
    read.extend(commit.is_compaction.then(|| "the outputs' own files, in a compaction".to_owned()));
    printable(&describe(&commit.report, false, console)) + &aligned(&[("read".to_owned(), read)])
}

/// A file as the user names it: by its path from here, or by the end of its path. A folder or an archive stands for its
/// files.
struct Wanted {
    absolute: String,
    ending: String,
}

impl Wanted {
    fn new(path: &str) -> Self {
        let resolved = resolve_path(Path::new(path)).ok().filter(|_| !path.contains("://"));
        let absolute =
            resolved.map_or(path.trim_end_matches('/').to_owned(), |path| path.to_string_lossy().into_owned());
        Self { absolute, ending: format!("/{}", path.trim_start_matches("./").trim_end_matches('/')) }
    }

    fn is(&self, location: &str) -> bool {
        let location = format!("{location}/");
        location.starts_with(&format!("{}/", self.absolute)) || location.ends_with(&format!("{}/", self.ending))
    }
}
