//! Zip archives, whose members are files like any others.
//!
//! A member's location is the archive's with its name added, as if that were a folder. Its bytes are its unpacked ones,
//! which are kept in a temporary file without a name while they are being read.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use fanfold::source::SourceInput;
use fanfold::{Error, Result};
use zip::ZipArchive;

use super::InputFile;
use super::blocking::{self, Seekable};

const STAMP: &str = "zip:";
const MEMBERS: usize = 100_000;
/// How many times its size an archive may unpack to, once that is more than `HARMLESS_BYTES`.
const EXPANSION: u128 = 500;
const HARMLESS_BYTES: u128 = 32 << 20;
/// How many unpacked members are kept.
const KEPT: usize = 8;
/// Starts the message for a member that cannot be unpacked.
const BROKEN_MEMBER: &str = "cannot unpack ";

type Unpacked = Arc<Mutex<Option<File>>>;

/// What a source keeps of its archives.
#[derive(Debug, Default)]
pub(crate) struct Archives {
    /// The members of each by its location, with its stamp at that time.
    listed: Mutex<HashMap<String, (String, Vec<SourceInput>)>>,
    /// The last that was opened, since reading its directory for each member would take quadratic time.
    open: Mutex<Option<(SourceInput, ZipArchive<Seekable>)>>,
    unpacked: Mutex<VecDeque<(SourceInput, Unpacked)>>,
}

/// Where a member's bytes come from.
#[derive(Debug)]
pub(super) struct Member {
    pub(super) archive: InputFile,
    index: usize,
    pub(super) checksum: u32,
    cache: Arc<Archives>,
}

pub(crate) fn is_member(stamp: &str) -> bool {
    stamp.starts_with(STAMP)
}

pub(crate) fn is_archive(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("zip"))
}

impl Archives {
    /// An archive's files, in its order.
    pub(super) async fn members(&self, archive: &InputFile) -> Result<Vec<SourceInput>> {
        let (location, stamp) = (archive.location(), archive.input().stamp());
        if let Some((_, members)) = lock(&self.listed).get(location).filter(|(then, _)| then == stamp) {
            return Ok(members.clone());
        }
        let members = blocking::run(archive, list).await?;
        lock(&self.listed).insert(location.to_owned(), (stamp.to_owned(), members.clone()));
        Ok(members)
    }

    pub(super) fn forget_all_but(&self, is_listed: impl Fn(&str) -> bool) {
        lock(&self.listed).retain(|location, _| is_listed(location));
    }
}

pub(super) fn list(file: &InputFile) -> Result<Vec<SourceInput>> {
    let archive = open(file, "zip archive")?;
    let (mut members, mut names) = (Vec::new(), std::collections::HashSet::new());
    let twins = || Error::refused(format!("{file} holds two files of one name")).with_help("pack it again");
    for index in 0..archive.len() {
        let entry = archive.by_index_data(index).map_err(|cause| damaged(file, "zip archive", cause))?;
        let written = entry.name().map_err(|cause| damaged(file, "zip archive", cause))?;
        let name =
            Vec::from_iter(written.split(['/', '\\']).filter(|part| !matches!(*part, "" | "." | ".."))).join("/");
        if entry.is_dir() || name.is_empty() {
            continue;
        } else if archive.has_duplicate_names() || !names.insert(name.clone()) {
            return Err(twins());
        }
        let stamp = format!("{STAMP}{index}:{}:{}:{}:{}", entry.crc32(), name.len(), file.size(), file.input().stamp());
        members.push(SourceInput::new(format!("{file}/{name}"), entry.size(), stamp));
    }
    Ok(members)
}

/// Opens a zip archive, which is a `kind` of file to the user, if it is within the limits.
pub(crate) fn open(file: &InputFile, kind: &str) -> Result<ZipArchive<Seekable>> {
    let archive = ZipArchive::new(Seekable::new(file)).map_err(|cause| damaged(file, kind, cause))?;
    let sizes =
        (0..archive.len()).filter_map(|index| archive.by_index_data(index).ok()).map(|entry| u128::from(entry.size()));
    let limit = match sizes.sum::<u128>() {
        _ if archive.len() > MEMBERS => format!("{MEMBERS} files"),
        size if size > HARMLESS_BYTES.max(u128::from(file.size()) * EXPANSION) => {
            format!("unpacking to {EXPANSION} times its size")
        }
        _ => return Ok(archive),
    };
    Err(Error::data(format!("{file} passes the limit of {limit}"))
        .with_help("if you trust it, unpack it and read its rows as CSV"))
}

fn damaged(file: &InputFile, kind: &str, why: impl std::fmt::Display) -> Error {
    Error::data(format!("{file} is not a whole, valid {kind}: {why}"))
        .with_help("get a good copy of it, or wait until it has been written")
}

impl Member {
    /// The archive that a member's stamp describes, and the member's index and checksum.
    fn parse(input: &SourceInput) -> Option<(SourceInput, usize, u32)> {
        let mut parts = input.stamp().strip_prefix(STAMP)?.splitn(5, ':');
        let (index, checksum, name): (_, _, usize) =
            (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let location = input.location().get(..input.location().len().checked_sub(name + 1)?)?;
        Some((SourceInput::new(location, parts.next()?.parse().ok()?, parts.next()?), index, checksum))
    }

    /// `None` if the input is no member.
    pub(super) fn of(
        input: &SourceInput,
        cache: &Arc<Archives>,
        open: impl Fn(SourceInput) -> Result<InputFile>,
    ) -> Result<Option<Self>> {
        let member =
            |(archive, index, checksum)| Ok(Self { archive: open(archive)?, index, checksum, cache: cache.clone() });
        Self::parse(input).map(member).transpose()
    }

    pub(super) async fn get_range(self: Arc<Self>, file: &InputFile, range: Range<u64>) -> Result<Bytes> {
        blocking::run(file, move |file| {
            let slot = self.slot(file.input());
            let mut slot = lock(&slot);
            let unpacked = match &mut *slot {
                Some(unpacked) => unpacked,
                none => none.insert(self.unpack(file)?),
            };
            let mut bytes = vec![0; (range.end - range.start) as usize];
            let read = unpacked.seek(SeekFrom::Start(range.start)).and_then(|_| unpacked.read_exact(&mut bytes));
            read.map(|()| bytes.into()).map_err(|cause| Error::io(format!("cannot read the unpacked {file}"), cause))
        })
        .await
    }

    fn slot(&self, input: &SourceInput) -> Unpacked {
        let mut kept = lock(&self.cache.unpacked);
        let found = kept.iter().position(|(other, _)| is_same(other, input)).and_then(|at| kept.remove(at));
        let slot = found.map(|(_, slot)| slot).unwrap_or_default();
        kept.push_front((input.clone(), slot.clone()));
        kept.truncate(KEPT);
        slot
    }

    fn unpack(&self, file: &InputFile) -> Result<File> {
        let last = lock(&self.cache.open).clone().filter(|(input, _)| is_same(input, self.archive.input()));
        let mut archive = last.map_or_else(|| open(&self.archive, "zip archive"), |(_, archive)| Ok(archive))?;
        *lock(&self.cache.open) = Some((self.archive.input().clone(), archive.clone()));
        let broken = |why: &dyn std::fmt::Display| {
            Error::data(format!("{BROKEN_MEMBER}{file}: {why}"))
                .with_help("get a good copy of the archive, packed with deflate and without a password")
        };
        let no_room = |cause| Error::io(format!("cannot keep {file} in the temporary folder"), cause);
        // The size that the directory gives has passed the limits, and may be a lie.
        let mut packed = archive.by_index(self.index).map_err(|cause| broken(&cause))?.take(file.size() + 1);
        let (mut unpacked, mut chunk, mut size) = (tempfile::tempfile().map_err(no_room)?, vec![0; 256 << 10], 0);
        while let length @ 1.. = packed.read(&mut chunk).map_err(|cause: io::Error| broken(&cause))? {
            unpacked.write_all(&chunk[..length]).map_err(no_room)?;
            size += length as u64;
        }
        if size == file.size() { Ok(unpacked) } else { Err(broken(&"it has another size than the archive says")) }
    }
}

pub(super) fn is_broken_member(error: &Error) -> bool {
    error.message().starts_with(BROKEN_MEMBER)
}

fn is_same(a: &SourceInput, b: &SourceInput) -> bool {
    (a.location(), a.stamp()) == (b.location(), b.stamp())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
