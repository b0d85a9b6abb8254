//! Finds committed files by how they start, so that one is known under another name, and also once it has grown.
//!
//! It is the table `contents`, whose layout the journal's manual gives.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, BufMut, Bytes};
use twox_hash::XxHash3_64;

use super::Ledger;
use super::content::{ContentId, hash_of_folder_values};
use crate::Result;
use crate::error::catch_panic;
use crate::source::{InputFiles, SourceInput};
use crate::table::{Changes, Table, Tables};

pub(super) const CONTENTS: &str = "contents";
/// Long enough to reach past the header of all but the widest files, which would otherwise all start alike.
const HEAD_BYTES: u64 = 16 << 10;
/// Stands for the head of a file of format version 1, which can therefore be found only whole.
const UNKNOWN_HEAD: u64 = 0;
/// The key that says that the files of format version 1 have been added.
const COMPLETE: &[u8] = b"";

/// Hashes of the start of a file.
pub(super) struct PrefixHashes {
    /// Of all its head.
    pub(super) own: u64,
    /// Of each part of its head that ends at a line's end, and so could have been a whole file.
    shorter: Vec<u64>,
}

impl PrefixHashes {
    pub(super) async fn read(files: &dyn InputFiles, input: &SourceInput) -> Result<Self> {
        let head = catch_panic(files.head(input, input.size().min(HEAD_BYTES))).await?;
        let ends_line = |at: usize| matches!(head[at], b'\n' | b'\r');
        let (mut hasher, mut hashed, mut shorter) = (XxHash3_64::new(), 0, Vec::new());
        for cut in (1..head.len()).filter(|&cut| ends_line(cut - 1) || ends_line(cut)) {
            hasher.write(&head[std::mem::replace(&mut hashed, cut)..cut]);
            shorter.push(hasher.finish());
        }
        Ok(Self { own: XxHash3_64::oneshot(&head), shorter })
    }

    /// The heads of the contents that the file may start with.
    pub(super) fn all(&self) -> impl Iterator<Item = u64> {
        self.shorter.iter().copied().chain([self.own])
    }
}

/// Files can stand for each other only if one source reads them, in folders that give their rows the same values.
pub(super) fn scope_of(source: &str, location: &str) -> u64 {
    XxHash3_64::oneshot(source.as_bytes()) ^ hash_of_folder_values(location) as u64
}

pub(super) struct ContentIndex {
    table: Arc<Table>,
    /// The entries for a ledger of format version 1, which the next commit stores.
    migrated: OnceLock<BTreeMap<Bytes, Bytes>>,
}

impl ContentIndex {
    pub(super) fn new(tables: &Tables) -> Self {
        Self { table: tables.get(CONTENTS), migrated: OnceLock::new() }
    }

    pub(super) fn put(changes: &mut Changes, scope: u64, head: u64, content: ContentId, location: &str) {
        changes.put(key(scope, head, content), location.to_owned());
    }
}

impl Ledger {
    /// The committed contents that a file of this size may start with, and where each was last seen.
    pub(super) fn contents_like(
        &self,
        scope: u64,
        heads: &PrefixHashes,
        size: u64,
    ) -> Result<Vec<(ContentId, String)>> {
        let read = |(key, location): (&Bytes, &Bytes)| {
            let mut rest = key.get(16..)?;
            let content = ContentId { size: rest.try_get_u64().ok()?, fingerprint: rest.try_get_u128().ok()? };
            (content.size <= size).then(|| (content, String::from_utf8_lossy(location).into_owned()))
        };
        let mut found = Vec::new();
        if !self.index.table.is_empty() {
            for head in heads.all() {
                found.extend(self.index.table.with_prefix(&prefix(scope, head)).filter_map(read));
            }
        }
        let whole = Bytes::from([prefix(scope, UNKNOWN_HEAD), size.to_be_bytes().to_vec()].concat());
        found.extend(self.index.table.with_prefix(&whole).filter_map(read));
        let migrated = self.migrated_contents()?.range(whole.clone()..);
        found.extend(migrated.take_while(|(key, _)| key.starts_with(&whole)).filter_map(read));
        Ok(found)
    }

    /// The changes that every commit of a file starts from.
    pub(super) fn complete_contents(&self) -> Result<Changes> {
        let mut changes = Changes::default();
        if self.index.table.get(COMPLETE).is_none() {
            changes.put(COMPLETE, Bytes::new());
            self.migrated_contents()?.iter().for_each(|(key, location)| changes.put(key.clone(), location.clone()));
        }
        Ok(changes)
    }

    fn migrated_contents(&self) -> Result<&BTreeMap<Bytes, Bytes>> {
        if let Some(migrated) = self.index.migrated.get() {
            return Ok(migrated);
        }
        let mut migrated = BTreeMap::new();
        for file in self.files().take_while(|_| self.index.table.get(COMPLETE).is_none()) {
            let (location, versions) = file?;
            for version in versions {
                let scope = scope_of(self.source_of(&version.by).unwrap_or_default(), &location);
                migrated.insert(key(scope, UNKNOWN_HEAD, version.content.id()), location.clone().into());
            }
        }
        Ok(self.index.migrated.get_or_init(|| migrated))
    }
}

fn prefix(scope: u64, head: u64) -> Vec<u8> {
    [scope.to_be_bytes(), head.to_be_bytes()].concat()
}

fn key(scope: u64, head: u64, content: ContentId) -> Bytes {
    let mut key = prefix(scope, head);
    key.put_u64(content.size);
    key.put_u128(content.fingerprint);
    key.into()
}
