//! The files that are part of a vertex's definition, such as the script that it runs.
//!
//! A file that is named beside the script may as well be the program's log. The first run that finds content in it
//! tells which: if it changes during that run, the program writes it. The table `files/VERTEX` keeps the verdict, as
//! an empty value under `read/NAME` or `written/NAME`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use bytes::Bytes;
use twox_hash::XxHash3_128;

use super::Dag;
use crate::host::lock;
use crate::table::{Changes, Table, Tables};
use crate::{Error, Result};

/// A larger file is read again only when its stamp changes, since a following job is planned for every epoch.
const REREAD_BYTES: u64 = 1 << 20;
const READ: &str = "read";
const WRITTEN: &str = "written";

#[derive(Debug, Clone)]
pub(crate) struct ProgramFile {
    /// As the job spells it.
    pub(crate) name: String,
    path: PathBuf,
    may_be_written: bool,
    /// When the vertex was planned. `None` if there was no such file.
    stamp: Option<Stamp>,
    /// Of its content, once [`Dag::with_program_digests`] has found that it defines the vertex.
    pub(crate) digest: Option<u128>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Stamp {
    size: u64,
    modified: Option<SystemTime>,
    /// The inode and the time of its last change, which a copy that keeps the other time still alters.
    inode: (u64, i64, i64),
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let found = std::fs::metadata(path).ok().filter(std::fs::Metadata::is_file)?;
        #[cfg(unix)]
        let inode = {
            use std::os::unix::fs::MetadataExt;
            (found.ino(), found.ctime(), found.ctime_nsec())
        };
        #[cfg(not(unix))]
        let inode = Default::default();
        Some(Self { size: found.len(), modified: found.modified().ok(), inode })
    }
}

impl ProgramFile {
    pub(super) fn new(name: String, path: PathBuf, may_be_written: bool) -> Self {
        Self { name, stamp: Stamp::of(&path), path, may_be_written, digest: None }
    }

    fn key(&self, verdict: &str) -> String {
        format!("{verdict}/{}", self.name)
    }

    fn is_judged(&self, verdict: &str, verdicts: &Table) -> bool {
        verdicts.get(self.key(verdict).as_bytes()).is_some()
    }

    async fn read_digest(&self) -> Result<Option<u128>> {
        let Some(stamp) = self.stamp else { return Ok(None) };
        let path = self.path.clone();
        let read = tokio::task::spawn_blocking(move || cached_digest(path, stamp)).await;
        match read.unwrap_or_else(|cause| Err(io::Error::other(cause))) {
            Ok(digest) => Ok(Some(digest)),
            // A program may be allowed to run and not to be read.
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => Ok(None),
            Err(cause) => Err(Error::io(format!("cannot read {}", self.path.display()), cause)),
        }
    }
}

pub(crate) fn verdicts_table(vertex: &str) -> String {
    format!("files/{vertex}")
}

/// The verdicts on the files that have none yet, for a task whose program has ended.
pub(crate) fn judge_program_files(files: &[ProgramFile], verdicts: &Table) -> Changes {
    let mut changes = Changes::default();
    let is_open = |file: &&ProgramFile| !file.is_judged(READ, verdicts) && !file.is_judged(WRITTEN, verdicts);
    for file in files.iter().filter(|file| file.may_be_written).filter(is_open) {
        match Stamp::of(&file.path) {
            now if now != file.stamp => changes.put(file.key(WRITTEN), Bytes::new()),
            Some(Stamp { size: 1.., .. }) => changes.put(file.key(READ), Bytes::new()),
            _ => {}
        }
    }
    changes
}

impl Dag {
    /// The same DAG, with a digest of each file that defines a vertex. Only the driver needs them.
    pub(crate) async fn with_program_digests(mut self, tables: &Tables) -> Result<Self> {
        for node in self.nodes.iter_mut().filter(|node| !node.files.is_empty()) {
            let (verdicts, place) = (tables.get(&verdicts_table(&node.name)), node.place());
            for file in node.files.iter_mut().filter(|file| !file.is_judged(WRITTEN, &verdicts)) {
                file.digest = file.read_digest().await.map_err(|error| error.at(place.clone()))?;
            }
        }
        Ok(self)
    }
}

fn cached_digest(path: PathBuf, stamp: Stamp) -> io::Result<u128> {
    static LARGE: Mutex<BTreeMap<PathBuf, (Stamp, u128)>> = Mutex::new(BTreeMap::new());
    if let Some((_, digest)) = lock(&LARGE).get(&path).filter(|(then, _)| *then == stamp) {
        return Ok(*digest);
    }
    let (mut reader, mut hasher) = (BufReader::with_capacity(256 << 10, File::open(&path)?), XxHash3_128::new());
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.write(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    if stamp.size > REREAD_BYTES {
        lock(&LARGE).insert(path, (stamp, hasher.finish_128()));
    }
    Ok(hasher.finish_128())
}
