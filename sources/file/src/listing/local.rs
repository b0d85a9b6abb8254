//! Walks a local folder.

use std::io::ErrorKind;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use fanfold::{Error, Result};

use super::links::Entry;
use super::{Pattern, not_utf8, tables};

/// Fewer would not pay for starting a thread.
const FILES_PER_THREAD: usize = 256;

/// Adds the matching files below `folder`, whose names start with `prefix`, in any order. `is_indirect` says
/// that a link led to the folder.
pub(super) fn walk(
    folder: &Path,
    prefix: &str,
    is_indirect: bool,
    pattern: &Pattern,
    above: &mut Vec<PathBuf>,
    objects: &mut Vec<Entry>,
) -> Result<()> {
    let failed = |cause| Error::io(format!("cannot list {}", folder.display()), cause);
    let real = folder.canonicalize().map_err(failed)?;
    // A link to a folder above would give every file again, without end.
    if above.contains(&real) {
        return Ok(());
    }
    above.push(real);
    let (mut matches, mut log, earlier) = (Vec::new(), None, objects.len());
    for entry in fs::read_dir(folder).map_err(failed)? {
        let entry = entry.map_err(failed)?;
        let (kind, written) = (entry.file_type().map_err(failed)?, entry.file_name());
        let name = [prefix, &written.to_string_lossy()].concat();
        let is_folder = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
        log = log.or_else(|| tables::log_folders().find(|log| is_folder && written == *log));
        let goes_down = is_folder && pattern.may_hold_matches(&name);
        if !(goes_down || pattern.matches(&name)) {
            continue;
        }
        if written.to_str().is_none() {
            return Err(not_utf8(&entry.path()));
        }
        let is_indirect = is_indirect || kind.is_symlink();
        match goes_down {
            true => walk(&entry.path(), &format!("{name}/"), is_indirect, pattern, above, objects)?,
            false => matches.push(Match { entry, name, is_link: kind.is_symlink(), is_indirect }),
        }
    }
    above.pop();
    let names = matches.iter().map(|found| found.name.as_str()).chain(objects[earlier..].iter().map(Entry::name));
    Error::all(log.and_then(|log| tables::refusal(&folder.to_string_lossy(), log, names)))?;

    let cores = || thread::available_parallelism().map_or(1, usize::from);
    let threads = if matches.len() < 2 * FILES_PER_THREAD { 1 } else { cores().min(matches.len() / FILES_PER_THREAD) };
    let mut shares = matches.chunks(matches.len().div_ceil(threads).max(1));
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let start = |share| (share, thread::Builder::new().spawn_scoped(scope, move || look_up(share)));
        let others: Vec<_> = shares.map(start).collect();
        objects.extend(look_up(own)?);
        for (share, started) in others {
            objects.extend(match started {
                Ok(other) => other.join().unwrap_or_else(|panic| resume_unwind(panic))?,
                // The process is at its limit of threads.
                Err(_) => look_up(share)?,
            });
        }
        Ok(())
    })
}

struct Match {
    entry: fs::DirEntry,
    name: String,
    is_link: bool,
    is_indirect: bool,
}

/// The sizes and times of those that are files, which take most of a listing's time.
fn look_up(matches: &[Match]) -> Result<Vec<Entry>> {
    let mut objects = Vec::with_capacity(matches.len());
    for Match { entry, name, is_link, is_indirect } in matches {
        let metadata = match if *is_link { fs::metadata(entry.path()) } else { entry.metadata() } {
            // It was moved away while the folder was being listed.
            Err(cause) if cause.kind() == ErrorKind::NotFound && !is_link => continue,
            found => found.map_err(|cause| Error::io(format!("cannot read {}", entry.path().display()), cause))?,
        };
        objects.extend(metadata.is_file().then(|| Entry::new(name.clone(), &metadata, *is_indirect)));
    }
    Ok(objects)
}
