//! The marker files by which a folder shows each job's latest commit.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fanfold::output::{CommitMark, Destination, JobContext, Published};
use fanfold::{Error, Result, fail_point};

use super::KnownFit;
use crate::FileOutput;
use crate::names::{Marker, PartName, hash};
use crate::target::{Entry, Target};

/// What this process last saw of a job at a destination, so that an epoch need not list the folder. Clones share it.
#[derive(Debug, Clone, Default)]
pub(crate) struct MarkCache(Arc<Mutex<Option<(MarkOwner, Seen)>>>);

/// The job's name and the destination's identity.
type MarkOwner = (String, String);

#[derive(Debug, Clone)]
enum Seen {
    /// At least one. They are taken to be all for as long as they are there, since a later run would delete its own.
    Markers(Vec<Marker>),
    /// No marker. That is taken to hold for as long as the file `witness` is there.
    Files { witness: String, inferred: Option<CommitMark> },
}

impl MarkCache {
    pub(crate) fn clear(&self) {
        *self.lock() = None;
    }

    fn lock(&self) -> MutexGuard<'_, Option<(MarkOwner, Seen)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One job's marks at one destination.
pub(crate) struct Marks<'a> {
    target: &'a dyn Target,
    cache: &'a MarkCache,
    known_fit: &'a KnownFit,
    job: &'a str,
    whose: MarkOwner,
}

impl<'a> Marks<'a> {
    pub(crate) fn new(output: &'a FileOutput, target: &'a dyn Target, job: &'a str, at: &Destination) -> Self {
        let whose = (job.to_owned(), at.identity().to_owned());
        Self { target, cache: &output.mark_cache, known_fit: &output.known_fit, job, whose }
    }

    pub(crate) async fn published(&self) -> Result<Published> {
        if let Some(Seen::Files { witness, inferred }) = self.seen()
            && self.target.store().head(&witness).await?.is_some()
        {
            return Ok(Published::new(Vec::from_iter(inferred)));
        }
        let mut markers = self.markers().await?;
        if markers.is_empty() {
            // The files that were found to fit may have gone as well.
            self.known_fit.clear();
            return self.infer().await;
        }
        markers.sort_by_key(|marker| marker.sequence);
        let highest: BTreeMap<_, _> = markers.iter().map(|marker| (&marker.journal_id, marker)).collect();
        let mark = |marker: &Marker| CommitMark::new(&marker.journal_id, marker.sequence, &marker.run_id);
        Ok(Published::new(highest.into_values().map(mark).collect()))
    }

    /// Refuses if the folder was deleted since the run began. Publishing would make it again with a current marker,
    /// and no later run could tell that the earlier rows are lost.
    pub(crate) async fn check_not_deleted(&self) -> Result<()> {
        let seen = self.seen();
        let had_marks = matches!(seen, Some(Seen::Markers(_) | Seen::Files { inferred: Some(_), .. }));
        if !had_marks || self.published().await?.exists() {
            return Ok(());
        }
        let location = self.target.store().location();
        Err(Error::refused(format!("{location} was deleted during the run, with the job's earlier rows"))
            .with_help("restore it, and run the job again"))
    }

    /// The names of the markers that the job left under other journals.
    pub(crate) async fn of_other_journals(&self, job: &JobContext) -> Result<Vec<String>> {
        let markers = self.markers().await?.into_iter();
        Ok(markers.filter(|marker| marker.journal_id != job.run().journal_id()).map(|marker| marker.name).collect())
    }

    /// Leaves the run's marker and `_SUCCESS`, unless a later run has left its own, and removes the earlier markers.
    pub(crate) async fn leave(&self, job: &JobContext) -> Result<()> {
        let (own, mut markers) = (Marker::of(job.run()), self.markers().await?);
        let is_of_journal = |marker: &Marker| marker.journal_id == own.journal_id;
        if markers.iter().any(|marker| is_of_journal(marker) && marker.sequence > own.sequence) {
            return self.target.mark_success(None).await;
        }
        self.target.mark_success(Some(&own.name)).await?;
        fail_point("file.marked");
        let earlier = markers.extract_if(.., |marker| is_of_journal(marker)).map(|marker| marker.name);
        let earlier: Vec<_> = earlier.filter(|name| *name != own.name).collect();
        // The highest marker counts, so one that cannot be deleted must not leave the run unfinished.
        let _ = self.target.store().delete_many(&earlier).await;
        fail_point("file.marker_deleted");
        markers.push(own);
        self.remember(Some(Seen::Markers(markers)));
        Ok(())
    }

    async fn markers(&self) -> Result<Vec<Marker>> {
        if let Some(Seen::Markers(markers)) = self.seen()
            && self.are_present(&markers).await?
        {
            return Ok(markers);
        }
        let names = self.target.store().list_names(&Marker::prefix(self.job)).await?;
        let markers: Vec<_> = names.into_iter().filter_map(Marker::parse).collect();
        self.remember((!markers.is_empty()).then(|| Seen::Markers(markers.clone())));
        Ok(markers)
    }

    async fn are_present(&self, markers: &[Marker]) -> Result<bool> {
        for marker in markers {
            if self.target.store().head(&marker.name).await?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Goes by the job's newest file with rows, in a folder from before markers or whose markers were removed.
    async fn infer(&self) -> Result<Published> {
        let (files, job_hash) = (self.target.list().await?, hash(self.job));
        let Some(any) = files.last().map(|file| file.key.clone()) else { return self.target.when_bare().await };
        let is_own =
            |file: &Entry| PartName::parse(&file.key).is_some_and(|part| part.has_rows && part.job_hash == job_hash);
        let own = self.target.stat(files.into_iter().filter(is_own).collect()).await?;
        let parts = own.iter().filter_map(|file| Some((file, PartName::parse(&file.key)?)));
        let newest = parts.max_by_key(|(file, part)| (file.modified, part.sequence));
        let inferred = newest.as_ref().map(|(_, part)| CommitMark::inferred(part.sequence, part.run_id));
        let witness = newest.map_or(any, |(file, _)| file.key.clone());
        self.remember(Some(Seen::Files { witness, inferred: inferred.clone() }));
        Ok(Published::new(Vec::from_iter(inferred)))
    }

    fn seen(&self) -> Option<Seen> {
        self.cache.lock().as_ref().filter(|(whose, _)| *whose == self.whose).map(|(_, seen)| seen.clone())
    }

    fn remember(&self, seen: Option<Seen>) {
        *self.cache.lock() = seen.map(|seen| (self.whose.clone(), seen));
    }
}
