//! The lasting history: before pruning deletes a commit's records, it copies them here.
//!
//! A segment, `<first>-<last>.gz`, has the commits of those runs as gzipped lines of JSON behind a sealed line. Each
//! pruning writes one to `history/recent/`, and every thousand runs those are joined into one in `history/older/`. A
//! crash may leave segments that overlap, so readers take each commit once.

use std::io::{BufRead, BufReader, Write};

use bytes::Bytes;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::history::RunRecords;
use super::records::{Abandoned, Begin, Commit, FIRST_SEQUENCE, Kind, Verdict};
use super::{Journal, envelope};
use crate::error::damaged;
use crate::fail_point::fail_point;
use crate::store::{ObjectInfo, Put, Store};
use crate::{Error, ErrorKind, Place, Result};

const RUNS_PER_OLDER_SEGMENT: u64 = 1000;
/// Segments that are larger than this in all gain little from being joined, and an epoch would wait for it.
const MOST_JOINED_BYTES: u64 = 4 << 20;
/// How often a reader starts again because a running job has moved what it was about to read.
const READINGS: usize = 20;

#[derive(Serialize, Deserialize)]
struct Entry<Outcome> {
    sequence: u64,
    begin: Begin,
    outcome: Outcome,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    abandoned: Vec<Abandoned>,
}

struct Segment {
    first: u64,
    last: u64,
    folder: Store,
    name: String,
    size: u64,
}

impl Journal {
    /// Copies the commits among these runs, which are all that there are from `first` to `last`.
    pub(super) async fn archive(&self, runs: &[&RunRecords], first: u64, last: u64) -> Result<()> {
        let mut lines = GzEncoder::new(Vec::new(), flate2::Compression::fast());
        for run in runs.iter().filter(|run| run.commit().is_some()) {
            // Only another process that has archived it deletes it.
            let Some(outcome) = self.read::<Box<RawValue>>(Kind::Outcome.at(run.sequence)).await? else {
                return Ok(());
            };
            let entry =
                Entry { sequence: run.sequence, begin: run.begin.clone(), outcome, abandoned: run.abandoned.clone() };
            lines.write_all(&encode(&entry)?).and_then(|()| lines.write_all(b"\n")).map_err(cannot_compress)?;
        }
        self.put_segment(&self.recent(), (first, last), lines).await?;
        fail_point("journal.archived");
        if (first - 1) / RUNS_PER_OLDER_SEGMENT < last / RUNS_PER_OLDER_SEGMENT {
            self.join_recent().await
        } else {
            Ok(())
        }
    }

    /// Shows every commit once, oldest first, with its plans. Gives the first run that the history covers.
    pub(crate) async fn each_commit(&self, mut visit: impl FnMut(RunRecords) -> Result<()>) -> Result<u64> {
        let mut next = FIRST_SEQUENCE;
        'reading: for _ in 0..READINGS {
            // In this order, a commit that moves meanwhile is found where it has moved to.
            let held = self.history().await?;
            let mut segments = self.segments(self.recent()).await?;
            segments.extend(self.segments(self.older()).await?);
            segments.sort_by_key(|segment| (segment.first, std::cmp::Reverse(segment.last)));
            let start = segments.first().map_or(held.floor, |oldest| oldest.first.min(held.floor));
            for segment in segments {
                if segment.last < next {
                    continue;
                }
                let Some(content) = self.read_segment(&segment).await? else { continue 'reading };
                for line in BufReader::new(GzDecoder::new(&content[..])).split(b'\n') {
                    let line = line.map_err(|cause| {
                        damaged(format!("{} of the history cannot be read", segment.name)).because(cause)
                    })?;
                    let Entry { sequence, begin, outcome, abandoned } = decode(&line)?;
                    if sequence >= next {
                        let (outcome, run) = (Some(Verdict::Commit(outcome)), RunRecords::begun(sequence, begin));
                        visit(RunRecords { outcome, abandoned, published: true, done: true, ..run })?;
                        next = sequence + 1;
                    }
                }
            }
            for run in held.runs.into_values().filter(|run| run.commit().is_some()) {
                if run.sequence >= next {
                    let Some(commit) = self.read(Kind::Outcome.at(run.sequence)).await? else { continue 'reading };
                    next = run.sequence + 1;
                    visit(RunRecords { outcome: Some(Verdict::Commit(commit)), ..run })?;
                }
            }
            return Ok(start);
        }
        Err(Error::new(ErrorKind::Busy, "another process keeps changing it").at(Place::Journal))
    }

    async fn join_recent(&self) -> Result<()> {
        let segments = self.segments(self.recent()).await?;
        let (Some(first), Some(last)) =
            (segments.iter().map(|one| one.first).min(), segments.iter().map(|one| one.last).max())
        else {
            return Ok(());
        };
        if segments.iter().map(|segment| segment.size).sum::<u64>() <= MOST_JOINED_BYTES {
            let mut lines = GzEncoder::new(Vec::new(), flate2::Compression::default());
            for content in try_join_all(segments.iter().map(|segment| self.read_segment(segment))).await? {
                let Some(content) = content else { return Ok(()) };
                std::io::copy(&mut GzDecoder::new(&content[..]), &mut lines).map_err(cannot_compress)?;
            }
            self.put_segment(&self.older(), (first, last), lines).await?;
        } else {
            for Segment { folder, name, .. } in &segments {
                let Some(sealed) = folder.get(name).await? else { return Ok(()) };
                let _ = self.older().put_if_absent(name, sealed).await?;
            }
        }
        fail_point("journal.history_joined");
        self.recent().delete_many(&Vec::from_iter(segments.iter().map(|segment| &segment.name))).await
    }

    /// One of that name that is there already has the same commits.
    async fn put_segment(&self, folder: &Store, (first, last): (u64, u64), lines: GzEncoder<Vec<u8>>) -> Result<()> {
        let name = format!("{first:012}-{last:012}.gz");
        let sealed = Bytes::from(envelope::seal_bytes(&self.id, &name, &lines.finish().map_err(cannot_compress)?)?);
        match self
            .host
            .retry(|| folder.put_if_absent(&name, sealed.clone()))
            .await
            .map_err(|error| error.at(Place::Journal))?
        {
            Put::Created => Ok(()),
            Put::AlreadyExists => folder.sync().await,
        }
    }

    async fn read_segment(&self, Segment { folder, name, .. }: &Segment) -> Result<Option<Bytes>> {
        let sealed = self.host.retry(|| folder.get(name)).await.map_err(|error| error.at(Place::Journal))?;
        sealed
            .map(|sealed| envelope::unseal_bytes(&self.id, name, sealed, &format!("{}/{name}", folder.location())))
            .transpose()
    }

    async fn segments(&self, folder: Store) -> Result<Vec<Segment>> {
        let objects = self.host.retry(|| folder.list()).await.map_err(|error| error.at(Place::Journal))?;
        let segment = |object: ObjectInfo| {
            let (first, last) = object.key.strip_suffix(".gz")?.split_once('-')?;
            Some(Segment {
                first: first.parse().ok()?,
                last: last.parse().ok()?,
                folder: folder.clone(),
                size: object.size,
                name: object.key,
            })
        };
        Ok(objects.into_iter().filter_map(segment).collect())
    }

    pub(super) fn recent(&self) -> Store {
        self.store.child("history/recent")
    }

    pub(super) fn older(&self) -> Store {
        self.store.child("history/older")
    }
}

fn cannot_compress(cause: std::io::Error) -> Error {
    Error::io("cannot compress the history", cause)
}

fn encode(entry: &Entry<Box<RawValue>>) -> Result<Vec<u8>> {
    serde_json::to_vec(entry).map_err(|cause| Error::invalid("cannot serialize a commit").because(cause))
}

fn decode(line: &[u8]) -> Result<Entry<Commit>> {
    serde_json::from_slice(line)
        .map_err(|cause| envelope::too_new("a commit of the history cannot be read".to_owned()).because(cause))
}
