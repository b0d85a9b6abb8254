//! The journal: numbered records that are written once and never changed.
//!
//! ```text
//! records/   the journal's id, the floor, and each run's begin, outcome, published and done
//! state/     the immutable files that commits name
//! history/   the commits that pruning has taken out of records/
//! staging/   a folder per run, for its outputs' scratch
//! notes/     a folder per sink
//! lock       or, where the store has no file locks, lease/
//! ```

mod archive;
mod envelope;
mod history;
mod lease;
mod lock;
mod prune;
mod records;
mod state_files;

pub(crate) use records::{State, TableFiles};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use self::history::{History, RunRecords};
pub(crate) use self::lock::JobLock;
pub(crate) use self::records::{Abandoned, Begin, Commit, Kind, Mark, Provenance, Verdict};
use self::records::{FIRST_SEQUENCE, Identity, Key};
use crate::error::damaged;
use crate::fail_point::fail_point;
use crate::host::Host;
use crate::store::{Put, Store};
use crate::{Error, ErrorKind, Place, Result};

pub(crate) struct Journal {
    store: Store,
    id: String,
    host: Host,
}

/// The outcome that stands for a run.
#[must_use]
#[expect(clippy::large_enum_variant, reason = "there is one for a run")]
pub(crate) enum Decision {
    Stands(Verdict),
    /// The run has been pruned, so whatever now lies under its key may not be what others acted on.
    Forgotten,
}

impl Journal {
    /// Opens the journal, or gives `None` if no run has made one.
    pub(crate) async fn open(store: &Store, host: &Host) -> Result<Option<Self>> {
        let nameless = Self { store: store.clone(), id: String::new(), host: host.clone() };
        let key = Kind::Identity.at(0);
        if nameless.list().await?.is_empty() {
            return Ok(None);
        }
        let Identity { id } = nameless.read(key).await?.ok_or_else(|| nameless.missing(key))?;
        Ok(Some(Self { id, ..nameless }))
    }

    pub(crate) async fn open_or_create(store: &Store, host: &Host) -> Result<Self> {
        if let Some(journal) = Self::open(store, host).await? {
            return Ok(journal);
        }
        host.retry(|| store.check_writes_once()).await.map_err(|error| error.at(Place::Journal))?;
        let nameless = Self { store: store.clone(), id: String::new(), host: host.clone() };
        let Identity { id } = nameless.write_once(Kind::Identity.at(0), Identity { id: host.new_id() }).await?;
        Ok(Self { id, ..nameless })
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn store(&self) -> &Store {
        &self.store
    }

    /// Claims a sequence number. Winning it proves that no run came between the history that was read and this one.
    pub(crate) async fn begin(&self, sequence: u64, begin: &Begin) -> Result<()> {
        let stored = self.write_once(Kind::Begin.at(sequence), begin.clone()).await?;
        if stored.run != begin.run {
            return Err(overtaken());
        }
        without!(FloorCheckAfterBegin, return Ok(()));
        if self.is_forgotten(sequence).await? { Err(overtaken()) } else { Ok(()) }
    }

    /// Proposes an outcome, and gives the one that stands. After an error, the proposal may yet take effect.
    pub(crate) async fn decide(&self, sequence: u64, proposal: Verdict) -> Result<Decision> {
        let stored = self.write_once(Kind::Outcome.at(sequence), proposal).await?;
        without!(FloorCheckAfterOutcome, return Ok(Decision::Stands(stored)));
        Ok(if self.is_forgotten(sequence).await? { Decision::Forgotten } else { Decision::Stands(stored) })
    }

    pub(crate) async fn mark(&self, kind: Kind, sequence: u64) -> Result<()> {
        self.write_once(kind.at(sequence), Mark { time: self.host.now().into() }).await.map(drop)
    }

    /// Writes a record unless its key is taken, and gives the one that is stored.
    pub(crate) async fn write_once<T: Serialize + DeserializeOwned>(&self, key: Key, record: T) -> Result<T> {
        let (records, name) = (self.records(), key.to_string());
        let bytes = bytes::Bytes::from(envelope::seal(&self.id, &name, &record)?);
        let write = || async {
            let put = records.put_if_absent(&name, bytes.clone()).await;
            if let Ok(Put::Created) = put {
                return Ok(None);
            }
            without!(
                ReadBackWhenTaken,
                if put.is_ok() {
                    return Ok(None);
                }
            );
            // An error can follow a write that took effect, and a taken key can be this very write's.
            match records.get(&name).await? {
                Some(stored) => records.sync().await.map(|()| Some(stored)),
                None => Err(put.err().unwrap_or_else(|| Error::transient(format!("{name} came and went")))),
            }
        };
        let stored = self.host.retry(write).await.map_err(|error| error.at(Place::Journal))?;
        fail_point(&format!("journal.{}", key.kind.name()));
        stored.map_or(Ok(record), |stored| self.unseal(&records, &name, &stored))
    }

    /// Makes durable the records of a process that died before it could, since recovery is about to act on them.
    pub(crate) async fn sync(&self) -> Result<()> {
        self.records().sync().await.map_err(|error| error.at(Place::Journal))
    }

    /// Pruning writes the floor before it deletes, so a key at or above it has never been free a second time.
    async fn is_forgotten(&self, sequence: u64) -> Result<bool> {
        Ok(sequence < floor_of(&self.list().await?))
    }

    async fn list(&self) -> Result<Vec<Key>> {
        let records = self.records();
        let objects = self.host.retry(|| records.list()).await.map_err(|error| error.at(Place::Journal))?;
        let named = objects.iter().filter_map(|object| {
            let (sequence, kind) = object.key.strip_suffix(".json")?.split_once('.')?;
            let sequence = sequence.parse().ok()?;
            let unknown = || envelope::too_new(format!("{}/{} is of an unknown kind", records.location(), object.key));
            Some(Kind::parse(kind).map(|kind| kind.at(sequence)).ok_or_else(unknown))
        });
        let mut keys = named.collect::<Result<Vec<_>>>()?;
        keys.sort();
        Ok(keys)
    }

    async fn read<T: DeserializeOwned>(&self, key: Key) -> Result<Option<T>> {
        let (records, name) = (self.records(), key.to_string());
        let bytes = self.host.retry(|| records.get(&name)).await.map_err(|error| error.at(Place::Journal))?;
        bytes.map(|bytes| self.unseal(&records, &name, &bytes)).transpose()
    }

    fn unseal<T: DeserializeOwned>(&self, folder: &Store, name: &str, bytes: &[u8]) -> Result<T> {
        envelope::unseal(&self.id, name, bytes, &format!("{}/{name}", folder.location()))
    }

    fn missing(&self, key: Key) -> Error {
        damaged(format!("the record {}/{key} is missing", self.records().location()))
    }

    /// How many records to ask for at once. In a folder each takes a thread, which costs more to start than to wait for.
    fn at_once(&self) -> usize {
        if self.store.local_path().is_some() { 2 } else { 64 }
    }

    fn records(&self) -> Store {
        self.store.child("records")
    }

    fn state_files(&self) -> Store {
        self.store.child("state")
    }
}

/// The error of a process that was slow or paused, and finds that what it read of the journal is out of date.
pub(crate) fn overtaken() -> Error {
    Error::new(ErrorKind::Busy, "another process has run this job in the meantime")
        .with_help("this one began no run; try again when the other has ended")
}

fn floor_of(keys: &[Key]) -> u64 {
    keys.iter().filter(|key| key.kind == Kind::Floor).map(|key| key.sequence).max().unwrap_or(FIRST_SEQUENCE)
}
