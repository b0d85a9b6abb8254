//! From a stored file to UTF-8 text: fetching and fingerprinting, decompressing, then decoding.

mod decompress;
mod encoding;
mod local;
mod part;
mod raw;
mod text;

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use bytes::Bytes;
pub(crate) use encoding::encoding_named;
use fanfold::source::SourceInput;
#[cfg(feature = "s3")]
use fanfold::store::S3Settings;
use fanfold::store::Store;
use fanfold::{Error, Result};
pub(crate) use part::{PrefixEnd, TextPart, cannot_resume};
pub(crate) use raw::{RawReader, fingerprint};
pub(crate) use text::{Head, TextForm, TextReader};

/// Opens the places where a source's files are.
#[derive(Debug, Default)]
pub(crate) struct Storage {
    /// `None` stands for the environment's.
    #[cfg(feature = "s3")]
    s3: Option<S3Settings>,
    /// All of a source's objects are in one bucket, and share its client.
    bucket: OnceLock<Store>,
}

impl Storage {
    #[cfg(feature = "s3")]
    pub(crate) fn with_s3(settings: S3Settings) -> Self {
        Self { s3: Some(settings), bucket: OnceLock::new() }
    }

    /// The bucket of a URL, and the key in it.
    pub(crate) fn bucket<'a>(&self, url: &'a str) -> Result<(Store, &'a str)> {
        let name_start = url.find("://").map_or(0, |scheme| scheme + 3);
        let (bucket, key) = url.split_at(url[name_start..].find('/').map_or(url.len(), |slash| name_start + slash));
        let store = match self.bucket.get() {
            Some(store) => store,
            None => {
                #[cfg(feature = "s3")]
                let store = Store::open_with(bucket, &self.s3.clone().unwrap_or_else(S3Settings::from_env))?;
                #[cfg(not(feature = "s3"))]
                let store = Store::open(bucket)?;
                self.bucket.get_or_init(|| store)
            }
        };
        Ok((store.clone(), key.trim_start_matches('/')))
    }

    /// A file that was listed before, perhaps by another process.
    pub(crate) fn open(&self, input: SourceInput) -> Result<InputFile> {
        let location = input.location();
        let (store, key) = if location.contains("://") {
            self.bucket(location)?
        } else {
            let path = Path::new(location);
            let parts = path.parent().zip(path.file_name().and_then(|name| name.to_str()));
            let (folder, name) = parts.ok_or_else(|| Error::invalid(format!("{location} is not a file's path")))?;
            (Store::local(folder)?, name)
        };
        Ok(InputFile::new(store, key.to_owned(), input.clone()))
    }
}

/// One file, as it was when it was listed. It displays as its location.
#[derive(Debug, Clone)]
pub(crate) struct InputFile {
    store: Store,
    key: String,
    name: String,
    input: SourceInput,
}

impl InputFile {
    pub(crate) fn new(store: Store, key: String, input: SourceInput) -> Self {
        Self { store, name: key.clone(), key, input }
    }

    pub(crate) fn named(self, name: String) -> Self {
        Self { name, ..self }
    }

    /// Its path below the folder or the glob's fixed part; for a single file, its name.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn input(&self) -> &SourceInput {
        &self.input
    }

    pub(crate) fn location(&self) -> &str {
        self.input.location()
    }

    pub(crate) fn size(&self) -> u64 {
        self.input.size()
    }

    /// In lower case, and before any that shows a compression.
    pub(crate) fn extension(&self) -> String {
        let name = self.name.to_ascii_lowercase();
        let mut extensions = name.rsplit('/').next().unwrap_or_default().split('.').skip(1).collect::<Vec<_>>();
        extensions.pop_if(|last| decompress::Compression::of_extension(last).is_some());
        extensions.pop().unwrap_or_default().to_owned()
    }

    /// Reads exactly these stored bytes. It is an error if the file has changed since it was listed.
    pub(crate) async fn get_range(&self, range: Range<u64>) -> Result<Bytes> {
        self.store.get_range(&self.key, self.input.stamp(), range).await
    }

    fn local_path(&self) -> Option<PathBuf> {
        Some(self.store.local_path()?.join(&self.key))
    }
}

impl fmt::Display for InputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.location())
    }
}
