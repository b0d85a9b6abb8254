//! The changes of one run, by table. Those beyond its memory are in a file that has no name.

use std::borrow::Cow;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use fanfold::source::Reader;
use fanfold::{Error, Result};

use super::message::Bytes;

const CHUNK_BYTES: usize = 1 << 20;
/// A chunk's size once the memory is full, since each table has one open.
const SMALL_CHUNK_BYTES: usize = 64 << 10;

pub(super) struct Spool {
    tables: Vec<Chunks>,
    room: usize,
    folder: PathBuf,
    file: Option<File>,
    file_bytes: u64,
}

#[derive(Default)]
struct Chunks {
    held: Vec<Vec<u8>>,
    /// Each one's start and length. They follow those that are held.
    spilled: Vec<(u64, usize)>,
    open: Vec<u8>,
}

/// A message, and its place in the log.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry<'a> {
    pub(super) commit: u64,
    pub(super) time: i64,
    /// Within its transaction.
    pub(super) number: u64,
    /// Which of its table's layouts it has.
    pub(super) layout: u32,
    pub(super) message: &'a [u8],
}

impl Spool {
    pub(super) fn new(tables: usize, reader: &Reader) -> Self {
        let folder = reader.spill_folder.clone().unwrap_or_else(std::env::temp_dir);
        Self {
            tables: (0..tables).map(|_| Chunks::default()).collect(),
            room: reader.memory,
            folder,
            file: None,
            file_bytes: 0,
        }
    }

    pub(super) fn push(&mut self, table: usize, entry: Entry<'_>) -> Result<()> {
        let Chunks { held, spilled, open } = &mut self.tables[table];
        let before = open.len();
        [entry.commit, entry.time.cast_unsigned(), entry.number]
            .iter()
            .for_each(|number| open.extend(number.to_be_bytes()));
        [entry.layout, entry.message.len() as u32].iter().for_each(|number| open.extend(number.to_be_bytes()));
        open.extend_from_slice(entry.message);
        self.room = self.room.saturating_sub(open.len() - before);
        if self.room > 0 && open.len() >= CHUNK_BYTES {
            open.shrink_to_fit();
            held.push(std::mem::take(open));
        } else if self.room == 0 && open.len() >= SMALL_CHUNK_BYTES {
            let failed = |cause| Error::io(format!("cannot spill the changes to {}", self.folder.display()), cause);
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile_in(&self.folder).map_err(failed)?),
            };
            file.write_all(open).map_err(failed)?;
            spilled.push((self.file_bytes, open.len()));
            self.file_bytes += std::mem::take(open).len() as u64;
        }
        Ok(())
    }

    /// A table's chunks in order, each of whole entries.
    pub(super) fn chunks(&self, table: usize) -> impl Iterator<Item = Result<Cow<'_, [u8]>>> {
        let Chunks { held, spilled, open } = &self.tables[table];
        let read = |&(start, length): &(u64, usize)| {
            let mut chunk = vec![0; length];
            let read = self.file.iter().try_for_each(|file| file.read_exact_at(&mut chunk, start));
            read.map(|()| chunk.into()).map_err(|cause| Error::io("cannot read the spilled changes", cause))
        };
        held.iter().map(|chunk| Ok(chunk[..].into())).chain(spilled.iter().map(read)).chain([Ok(open[..].into())])
    }
}

pub(super) fn entries(chunk: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    let mut rest = Bytes(chunk);
    std::iter::from_fn(move || {
        Some(Entry {
            commit: rest.u64()?,
            time: rest.u64()?.cast_signed(),
            number: rest.u64()?,
            layout: rest.u32()?,
            message: rest.counted()?,
        })
    })
}
