//! The public source.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use fanfold::arrow::array::Int64Array;
use fanfold::runtime::{Collector, Rows};
use fanfold::source::{Discovery, Since, Source, Split};
use fanfold::store::Store;
use fanfold::{Error, Result, async_trait};
use fanfold_delta::{FileReader, Storage, Table, blocking};

use crate::plan::{Work, plan};

/// Reads a Delta Lake table, with its deletion vectors and its column mapping.
#[derive(Clone)]
#[must_use]
pub struct DeltaSource {
    path: String,
    version: Option<u64>,
    storage: Arc<OnceLock<Result<Storage>>>,
    /// Spares each epoch from replaying the log.
    known: Arc<Mutex<Option<Table>>>,
}

impl DeltaSource {
    /// The table in a folder, or under an `s3://` or `az://` prefix.
    pub fn new(path: impl Into<String>) -> Self {
        Self { path: path.into(), version: None, storage: Arc::default(), known: Arc::default() }
    }

    /// Reads this version, and not the latest. An incremental job reads up to it.
    pub fn version(self, version: u64) -> Self {
        Self { version: Some(version), ..self }
    }

    fn storage(&self) -> Result<Storage> {
        self.storage
            .get_or_init(|| Storage::new(Store::open(&self.path).map_err(|error| error.with_setting("path"))?))
            .clone()
    }

    fn look(&self, since: &Since) -> Result<Discovery> {
        let (storage, mut known) = (self.storage()?, self.known.lock().unwrap_or_else(PoisonError::into_inner));
        *known = Table::latest(&storage, known.take())?;
        let location = storage.location();
        let Some(latest) = &mut *known else {
            if since.is_following() && since.memory::<serde::de::IgnoredAny>()?.is_none() {
                return Ok(Discovery::new(Arc::new(fanfold::arrow::datatypes::Schema::empty()))
                    .waiting_for(format!("a Delta table at {location}")));
            }
            return Err(Error::refused(format!("{location} is not a Delta table"))
                .with_help("give the folder that holds `_delta_log`")
                .with_setting("path"));
        };
        let Some(version) = self.version.filter(|version| *version != latest.version) else {
            return plan(latest, since);
        };
        let lacked = || {
            Error::refused(format!("{location} has no version {version}; its latest is {}", latest.version))
                .with_help("choose one that its log still has")
                .with_setting("version")
        };
        let older = if version < latest.version { Table::open(&storage, Some(version))? } else { None };
        plan(&mut older.ok_or_else(lacked)?, since)
    }
}

#[async_trait]
impl Source for DeltaSource {
    fn is_remote(&self) -> bool {
        self.path.contains("://")
    }

    fn would_read(&self, file: &str) -> bool {
        Store::open(&self.path).is_ok_and(|store| file.starts_with(&format!("{}/", store.location())))
    }

    async fn discover(&self) -> Result<Discovery> {
        Ok(self.discover_since(&Since::start()).await?.identified_by(&self.storage()?.location()))
    }

    async fn discover_since(&self, since: &Since) -> Result<Discovery> {
        let (source, since) = (self.clone(), since.clone());
        let found = blocking(move || source.look(&since)).await?;
        let log = format!("{}/{}", self.storage()?.location(), fanfold_delta::LOG);
        Ok(found.stored_in(log.as_ref()))
    }

    async fn splits(&self, discovery: &Discovery, parallelism: usize) -> Result<Vec<Split>> {
        if discovery.schema().fields().is_empty() {
            return Ok(Vec::new());
        }
        let Work { metadata, files } = discovery.details()?;
        let share = files.iter().map(|file| file.size).sum::<u64>().div_ceil(parallelism.max(1) as u64).max(1);
        let mut before = 0;
        let placed = Vec::from_iter(files.into_iter().map(|file| {
            before += file.size;
            ((before - file.size.div_ceil(2)) / share, file)
        }));
        let split = |group: &[(u64, fanfold_delta::Add)]| {
            let files = Vec::from_iter(group.iter().map(|(_, file)| file.clone()));
            let size = files.iter().map(|file| file.size).sum();
            Split::new(&Work { metadata: metadata.clone(), files }, size)
        };
        placed.chunk_by(|a, b| a.0 == b.0).map(split).collect()
    }

    async fn read(&self, split: &Split, out: &Collector) -> Result<()> {
        let (Work { metadata, files }, storage) = (split.decode()?, self.storage()?);
        let reader = FileReader::new(&storage, &metadata, None)?;
        for file in files {
            let (location, mut last) = (format!("{}/{}", storage.location(), file.key()), 0);
            for batch in reader.read(&file)? {
                let (batch, first) = (batch?, last + 1);
                last += batch.num_rows() as i64;
                out.emit(Rows::from_lines(batch, &location, Int64Array::from_iter_values(first..=last))?).await?;
            }
            out.advance(file.size);
        }
        Ok(())
    }
}

impl fmt::Debug for DeltaSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeltaSource").field("path", &self.path).field("version", &self.version).finish_non_exhaustive()
    }
}
