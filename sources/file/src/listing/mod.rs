//! Finding the files that a path, a folder or a glob stands for.

mod links;
mod local;
mod tables;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use fanfold::source::SourceInput;
use fanfold::store::{ObjectInfo, Store, resolve_path};
use fanfold::{Error, Result};
use globset::{GlobBuilder, GlobMatcher};

use self::links::each_file_once;
use self::local::walk;
use crate::input::archive::is_archive;
use crate::input::{InputFile, Storage, is_member};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// The files in order of their names. A name that exists as it is written is never taken for a glob.
pub(crate) async fn list(path: &str, storage: &Storage) -> Result<Vec<InputFile>> {
    let mut files = storage.unpack(list_stored(path, storage).await?, |name| !is_hidden(name)).await?;
    if let Some((archives, inner)) = split_at_archive(path).filter(|_| files.is_empty()) {
        let inner = Pattern::new(inner)?;
        files = storage.unpack(list_stored(archives, storage).await?, |name| inner.matches(name)).await?;
        files.retain(|file| is_member(file.input().stamp()) || is_archive(file.name()));
    }
    files.sort_by(|a, b| a.name().cmp(b.name()));
    Ok(files)
}

async fn list_stored(path: &str, storage: &Storage) -> Result<Vec<InputFile>> {
    let files = if path.contains("://") { list_remote(path, storage).await } else { list_local(path).await };
    files.map_err(|error| if error.setting().is_some() { error } else { error.with_setting("path") })
}

/// Parts a path such as `in/*.zip/*.csv` into the archives, and the pattern of the files in them.
fn split_at_archive(path: &str) -> Option<(&str, &str)> {
    let slash = path.to_ascii_lowercase().rfind(".zip/")? + ".zip".len();
    Some((&path[..slash], &path[slash + 1..]))
}

/// The location of the folder, or the part of the glob, below which the files have their names.
pub(crate) fn folder(path: &str) -> String {
    if path.contains("://") {
        return remote_base(path).0.to_owned();
    }
    let (folder, _) = local_base(Path::new(path));
    resolve_path(&folder).unwrap_or(folder).to_string_lossy().into_owned()
}

/// A file's path below that folder, or else its last name.
pub(crate) fn name_below<'a>(folder: &str, location: &'a str) -> &'a str {
    let below = location.strip_prefix(folder.trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'));
    below.unwrap_or_else(|| location.rsplit('/').next().unwrap_or(location))
}

/// Whether a file at this resolved location would be listed, if it existed.
pub(crate) fn would_list(path: &str, file: &str) -> bool {
    let (folder, pattern) = if path.contains("://") {
        let (folder, pattern) = remote_base(path);
        (PathBuf::from(folder), pattern.to_owned())
    } else {
        let (folder, pattern) = local_base(Path::new(path));
        let Ok(folder) = resolve_path(&folder) else { return false };
        // What does not exist yet may become a folder.
        if pattern.contains(WILDCARDS) { (folder, pattern) } else { (folder.join(pattern), String::new()) }
    };
    let Ok(below) = Path::new(file).strip_prefix(folder) else { return false };
    let name: Vec<_> = below.iter().map(|name| name.to_string_lossy()).collect();
    Pattern::new(&pattern).is_ok_and(|pattern| pattern.matches(&name.join("/")))
}

/// The last part of a listed file's name. A single file keeps the name in the path, even if that is a link.
pub(crate) fn last_name(path: &str, input: &SourceInput) -> String {
    let named = Path::new(if Path::new(path).is_file() && !is_member(input.stamp()) { path } else { input.location() });
    named.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

async fn list_local(path: &str) -> Result<Vec<InputFile>> {
    let written = Path::new(path);
    if let Ok(metadata) = fs::metadata(written).map(|metadata| metadata.file_type())
        && !metadata.is_dir()
    {
        if !metadata.is_file() {
            return Err(Error::refused(format!("{path} is not a regular file, so a retry could not read it again"))
                .with_help("save its content to a file first"));
        }
        let resolved = resolve_path(written)?;
        let store = Store::local(resolved.parent().unwrap_or(&resolved))?;
        let found = store.head(file_name(&resolved)?).await?;
        let name = file_name(written)?;
        return Ok(found
            .map(|object| describe(&store, &store.location(), object).named(name.to_owned()))
            .into_iter()
            .collect());
    }

    let (folder, pattern) = local_base(written);
    let pattern = Pattern::new(&pattern)?;
    let store = Store::local(&folder)?;
    let mut entries = vec![];
    if folder.is_dir() {
        walk(&folder, "", false, &pattern, &mut vec![], &mut entries)?;
    }
    let files = describe_all(&store, each_file_once(entries));
    if let Some(table) = tables::above_partitions(&store.location()) {
        let mut logs = tables::log_folders().filter(|log| Path::new(table).join(log).is_dir());
        Error::all(logs.find_map(|log| tables::refusal(table, log, files.iter().map(InputFile::name))))?;
    }
    Ok(files)
}

/// Parts a path into the deepest folder that exists, and the pattern below it.
fn local_base(path: &Path) -> (PathBuf, String) {
    let folder = path.ancestors().find(|ancestor| ancestor.is_dir());
    let rest = folder.and_then(|folder| path.strip_prefix(folder).ok()).unwrap_or(path);
    let rest: Vec<_> = rest.iter().map(|name| name.to_string_lossy()).collect();
    (folder.unwrap_or(Path::new(".")).to_owned(), rest.join("/"))
}

async fn list_remote(url: &str, storage: &Storage) -> Result<Vec<InputFile>> {
    let (bucket, key) = storage.bucket(url)?;
    if !key.is_empty()
        && !key.ends_with('/')
        && let Some(object) = bucket.head(key).await?
    {
        let name = key.rsplit('/').next().unwrap_or(key);
        return Ok(vec![describe(&bucket, &bucket.location(), object).named(name.to_owned())]);
    }
    let (folder, pattern) = remote_base(key);
    let pattern = Pattern::new(pattern)?;
    let store = if folder.is_empty() { bucket.clone() } else { bucket.child(folder) };
    let (objects, others): (Vec<_>, Vec<_>) =
        store.list().await?.into_iter().partition(|object| pattern.matches(&object.key));
    let files = describe_all(&store, objects);
    let names = || files.iter().map(InputFile::name);
    let logs = others
        .iter()
        .flat_map(|other| tables::log_folders().filter_map(|log| Some((other.key.split_once(log)?.0, log))));
    for (table, log) in BTreeSet::from_iter(logs) {
        let location = format!("{}/{table}", store.location().trim_end_matches('/'));
        Error::all(tables::refusal(&location, log, names().filter(|name| name.starts_with(table))))?;
    }
    if let Some(table) = tables::above_partitions(folder).map(|table| bucket.child(table)) {
        for log in tables::log_folders() {
            // A role may be allowed to list only its own prefix.
            if let Some(refusal) = tables::refusal(&table.location(), log, names())
                && table.child(log).list().await.is_ok_and(|entries| !entries.is_empty())
            {
                return Err(refusal);
            }
        }
    }
    Ok(files)
}

/// Parts a key into the folder above its first wildcard, and the pattern below that.
fn remote_base(key: &str) -> (&str, &str) {
    match key.find(WILDCARDS) {
        Some(wildcard) => key.split_at(key[..wildcard].rfind('/').map_or(0, |slash| slash + 1)),
        None => (key, ""),
    }
}

fn describe_all(store: &Store, objects: impl IntoIterator<Item = ObjectInfo>) -> Vec<InputFile> {
    let folder = store.location();
    objects.into_iter().map(|object| describe(store, &folder, object)).collect()
}

fn describe(store: &Store, folder: &str, object: ObjectInfo) -> InputFile {
    let location = [folder.trim_end_matches('/'), &object.key].join("/");
    InputFile::new(store.clone(), object.key, SourceInput::new(location, object.size, object.stamp))
}

fn file_name(path: &Path) -> Result<&str> {
    path.file_name().unwrap_or_default().to_str().ok_or_else(|| not_utf8(path))
}

fn not_utf8(path: &Path) -> Error {
    Error::refused(format!("the name of {} is not valid UTF-8", path.display())).with_help("rename it")
}

/// Chooses among the names below a folder.
struct Pattern {
    /// `None` takes everything.
    glob: Option<GlobMatcher>,
    /// How many parts a matching name has, unless `**` leaves that open.
    depth: Option<usize>,
}

impl Pattern {
    fn new(pattern: &str) -> Result<Self> {
        if pattern.is_empty() {
            return Ok(Self { glob: None, depth: None });
        }
        let glob = GlobBuilder::new(pattern).literal_separator(true).allow_unclosed_class(true).build();
        let glob = glob.map_err(|cause| Error::invalid("the path is not a valid glob").because(cause))?;
        let depth = (!pattern.contains("**")).then(|| pattern.split('/').count());
        Ok(Self { glob: Some(glob.compile_matcher()), depth })
    }

    fn may_hold_matches(&self, folder: &str) -> bool {
        !is_hidden(folder) && self.depth.is_none_or(|depth| folder.split('/').count() < depth)
    }

    fn matches(&self, name: &str) -> bool {
        let is_match = |glob: &GlobMatcher| glob.is_match(name) || glob.is_match(lower_extension(name));
        !is_hidden(name) && !name.is_empty() && !name.ends_with('/') && self.glob.as_ref().is_none_or(is_match)
    }
}

/// Hadoop marks a folder on S3 with an empty object whose name ends in `_$folder$`, and Excel an open
/// workbook with a file whose name starts with `~$`.
fn is_hidden(name: &str) -> bool {
    name.split('/').any(|part| part.starts_with(['.', '_']) || part.starts_with("~$")) || name.ends_with("_$folder$")
}

/// Lets `*.csv` find `ORDERS.CSV`.
fn lower_extension(name: &str) -> String {
    let start = name.rfind('/').unwrap_or(0);
    let (stem, extension) = name.split_at(name[start..].find('.').map_or(name.len(), |dot| start + dot));
    format!("{stem}{}", extension.to_ascii_lowercase())
}
