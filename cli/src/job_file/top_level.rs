//! The job's own keys, and its three tables of parts.

use fanfold::store::Store;
use fanfold::{Error, Job, Place};

use super::section::{Builder, Keys, Section};
use super::{Need, outputs, sources, transforms, units};

pub(super) const DEFAULT_JOURNAL: &str = ".fanfold";

pub(super) const KEYS: Keys = Keys {
    required: &["name"],
    optional: &[
        "journal",
        "parallelism",
        "memory",
        "max_attempts",
        "lease",
        "retry_for",
        "sources",
        "transforms",
        "outputs",
        "incremental",
        "repeat",
        "epoch",
    ],
};

pub(super) struct ReadJob {
    pub(super) job: Job,
    pub(super) vertices: Vec<Place>,
    pub(super) warnings: Vec<String>,
}

pub(super) fn read(top: &mut Section<'_>, need: Need) -> ReadJob {
    // Every command checks these keys: with a misspelt `journal` it would look in the wrong place and find nothing.
    top.expect(&[KEYS]);
    let mut job = Job::new(top.text("name").unwrap_or_else(|| "unnamed".to_owned()))
        .with(journal(top), Job::journal)
        .with(top.parsed("lease", units::duration), Job::lease)
        .with(top.parsed("retry_for", units::duration), Job::retry_for);

    let mut vertices = Vec::new();
    if matches!(need, Need::Shape | Need::Everything) {
        job = job
            .with(top.parallelism(), Job::parallelism)
            .with(top.parsed("epoch", units::duration), Job::epoch)
            .with(top.amount("memory", units::memory), Job::memory)
            .with(top.count("max_attempts"), Job::max_attempts)
            .with(top.flag("incremental"), Job::incremental)
            .with(top.flag("repeat"), Job::repeat);
        let sources = parts(top, "sources", Place::Source, sources::read);
        for (place, vertex) in sources.into_iter().chain(parts(top, "transforms", Place::Transform, transforms::read)) {
            vertices.push(place);
            job = job.vertex(vertex);
        }
        job = job.auto_parallelism(top.is_auto_parallel());
    }

    let mut remote = Vec::new();
    if need != Need::Journal {
        for (place, (output, is_remote)) in parts(top, "outputs", Place::Output, outputs::read) {
            remote.extend(is_remote.then_some(place));
            job = job.output(output);
        }
    }
    let warning = remote.first().filter(|_| !top.has("journal")).map(|output| {
        format!(
            "{output} is remote, but the journal is in `{DEFAULT_JOURNAL}` beside the job file; if this machine is \
             lost, so is the means to recover\n  help: set `journal` to an s3:// prefix or a folder that will last"
        )
    });
    ReadJob { job, vertices, warnings: warning.into_iter().collect() }
}

fn journal(top: &mut Section<'_>) -> Option<Store> {
    let location = if top.has("journal") { top.location("journal")? } else { DEFAULT_JOURNAL.to_owned() };
    Store::open(&top.resolve("journal", &location)?).map_or_else(|error| top.refuse("journal", error), Some)
}

/// Reads each `[key.NAME]` table, in the order written.
fn parts<T>(
    top: &mut Section<'_>,
    key: &str,
    place: fn(String) -> Place,
    read: fn(&mut Section<'_>) -> T,
) -> Vec<(Place, T)> {
    let Some(node) = top.node(key) else { return Vec::new() };
    let shape = format!("give each its own table and name, such as `[{key}.orders]`");
    if !node.is_table() || node.child("type").is_some_and(|kind| !kind.is_table()) {
        top.refuse::<()>(key, Error::invalid(format!("the {key} have no names")).with_help(shape));
        return Vec::new();
    }
    let read_part = |part: &super::Node| {
        let place = place(part.key.clone());
        Some((place.clone(), read(&mut top.open(part, Some(place))?)))
    };
    node.children().iter().filter_map(read_part).collect()
}
