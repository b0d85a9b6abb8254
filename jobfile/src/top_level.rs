//! The job's own keys, and its three tables of parts.

use fanfold::config::{Key, KeySpec, OptionalKeys, Required};
use fanfold::store::Store;
use fanfold::{Error, Job, Place};

use crate::Scope;
use crate::parts::{self, Group};
use crate::section::Section;

pub(crate) const DEFAULT_JOURNAL: &str = ".fanfold";

pub(crate) struct ReadJob {
    pub(crate) job: Job,
    pub(crate) vertices: Vec<Place>,
    pub(crate) warnings: Vec<String>,
}

fn name_key() -> Key<String> {
    Key::text("name", "Names the job's folder in the journal, and marks the files that it owns.").shown()
}

/// The keys that recovery needs too.
fn commit_keys() -> OptionalKeys<Job> {
    let journal =
        Key::path("journal", "A folder, s3:// or az:// prefix that outlives the machine. Default: \".fanfold\".");
    let lease =
        Key::duration("lease", "How long a silent process keeps the lock of a journal on S3. Default: \"15s\".");
    OptionalKeys::default().key(journal.parse(Store::open), Job::journal).key(lease, Job::lease).key(
        Key::duration("retry_for", "How long each step of the commit is retried. Default: \"30s\"."),
        Job::retry_for,
    )
}

fn run_keys() -> OptionalKeys<Job> {
    let parallelism = Key::count_or("parallelism", "auto", "How many tasks run at once. Default: the cores.");
    let repeat =
        Key::flag("repeat", "Let every run append the whole of a table or a stream again, as a daily snapshot does.");
    OptionalKeys::default()
        .key(parallelism, |job, tasks| tasks.into_iter().fold(job, Job::parallelism))
        .key(Key::memory("memory", "The budget beyond which rows spill to disk. Default: \"1GiB\"."), Job::memory)
        .key(Key::count("max_attempts", "Tries per task. Default: 3."), Job::max_attempts)
        .key(Key::flag("incremental", "Read only what has changed since the last commit."), Job::incremental)
        .key(repeat, Job::repeat)
        .key(Key::duration("epoch", "How often `run --follow` commits. Default: \"1s\"."), Job::epoch)
}

/// All of the job's own keys.
pub(crate) fn specs() -> Vec<KeySpec> {
    [&name_key().specs(), commit_keys().specs(), run_keys().specs()].concat()
}

pub(crate) fn read(top: &mut Section<'_, '_>, scope: Scope) -> ReadJob {
    // Every scope checks these keys: with a misspelt `journal` it would look in the wrong place and find nothing.
    top.expect(&specs(), &Group::ALL.map(Group::key));
    let job = Job::new(top.value_of(&name_key()).unwrap_or_else(|| "unnamed".to_owned()));
    let mut job = match top.loader().stand_ins.journal.clone() {
        Some(store) => job.journal(store),
        None => top.changes(&commit_keys())(default_journal(top).into_iter().fold(job, Job::journal)),
    };
    let mut vertices = Vec::new();
    if matches!(scope, Scope::Shape | Scope::Vertices | Scope::Everything) {
        job = top.changes(&run_keys())(job);
        parts::note_auto_parallelism(top);
        let sources = read_group(top, Group::Sources, parts::source);
        for (place, vertex) in sources.into_iter().chain(read_group(top, Group::Transforms, parts::transform)) {
            vertices.push(place);
            job = job.vertex(vertex);
        }
        job = job.auto_parallelism(top.reader.is_auto_parallel);
    }
    let mut remote = Vec::new();
    if !matches!(scope, Scope::Journal | Scope::Vertices) {
        for (place, (output, is_remote)) in read_group(top, Group::Outputs, parts::output) {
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

fn default_journal(top: &mut Section<'_, '_>) -> Option<Store> {
    if top.has("journal") {
        return None;
    }
    Store::open(&top.resolve("journal", DEFAULT_JOURNAL)?).map_or_else(|error| top.refuse("journal", error), Some)
}

/// Reads each of a group's tables, in the order written.
fn read_group<T>(top: &mut Section<'_, '_>, group: Group, read: fn(&mut Section<'_, '_>) -> T) -> Vec<(Place, T)> {
    let key = group.key();
    let Some(node) = top.node(key) else { return Vec::new() };
    if !node.is_table() || node.child("type").is_some_and(|kind| !kind.is_table()) {
        let help = format!("give each its own table and name, such as `[{key}.orders]`");
        top.refuse::<()>(key, Error::invalid(format!("the {key} have no names")).with_help(help));
        return Vec::new();
    }
    let read_part = |part| Some((group.place(part), read(&mut top.open(part, Some(group.place(part)))?)));
    node.children().iter().filter_map(read_part).collect()
}
