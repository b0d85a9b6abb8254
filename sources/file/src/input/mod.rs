//! From a stored file to UTF-8 text: fetching and fingerprinting, decompressing, then decoding.

pub(crate) mod archive;
pub(crate) mod blocking;
mod decompress;
mod encoding;
mod local;
mod part;
mod raw;
mod text;

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub(crate) use archive::is_member;
use bytes::Bytes;
pub(crate) use encoding::encoding_named;
use fanfold::source::SourceInput;
#[cfg(feature = "s3")]
use fanfold::store::S3Settings;
use fanfold::store::Store;
use fanfold::{Error, Result};
pub(crate) use part::{PrefixEnd, TextPart, cannot_resume};
pub(crate) use raw::{RawReader, fingerprint};
pub(crate) use text::{Head, TextForm, TextReader, check_not_web_page};

use self::archive::{Archives, Member};
use crate::bad_files::is_about_content;

/// Opens the places where a source's files are.
#[derive(Debug, Default)]
pub(crate) struct Storage {
    /// `None` stands for the environment's.
    #[cfg(feature = "s3")]
    s3: Option<S3Settings>,
    /// All of a source's objects are in one bucket, and share its client.
    bucket: OnceLock<Store>,
    archives: Arc<Archives>,
    /// The location of the folder that the source's path starts with.
    pub(crate) folder: OnceLock<String>,
}

impl Storage {
    #[cfg(feature = "s3")]
    pub(crate) fn with_s3(settings: S3Settings) -> Self {
        Self { s3: Some(settings), ..Self::default() }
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
        let Some(member) = Member::of(&input, &self.archives, |archive| self.open_stored(archive))? else {
            return self.open_stored(input);
        };
        let name = input.location().rsplit('/').next().unwrap_or_default().to_owned();
        let archive = member.archive.clone();
        Ok(InputFile { name, input, member: Some(Arc::new(member)), ..archive })
    }

    /// The files, with each archive's members in its place if their names pass a test. An archive that cannot be
    /// listed stays, so that it is waited for or reported like any bad file.
    pub(crate) async fn unpack(
        &self,
        files: Vec<InputFile>,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<InputFile>> {
        let (archives, mut files): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| archive::is_archive(file.name()));
        let listed: HashSet<&str> = archives.iter().map(InputFile::location).collect();
        self.archives.forget_all_but(|location| listed.contains(location));
        for archive in &archives {
            let members = match self.archives.members(archive).await {
                Err(error) if is_about_content(&error) => {
                    files.push(archive.clone());
                    continue;
                }
                members => members?,
            };
            for member in members {
                let inner = member.location()[archive.location().len() + 1..].to_owned();
                if is_wanted(&inner) {
                    files.push(self.open(member)?.named(format!("{}/{inner}", archive.name())));
                }
            }
        }
        Ok(files)
    }

    /// The file as it is now, if it is there.
    pub(crate) async fn find(file: &InputFile) -> Option<InputFile> {
        let found = file.store.head(&file.key).await.ok().flatten();
        found.map(|now| InputFile { input: SourceInput::new(file.location(), now.size, now.stamp), ..file.clone() })
    }

    fn open_stored(&self, input: SourceInput) -> Result<InputFile> {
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
    /// For a file in an archive, to which `store` and `key` then lead.
    member: Option<Arc<Member>>,
}

impl InputFile {
    pub(crate) fn new(store: Store, key: String, input: SourceInput) -> Self {
        Self { store, name: key.clone(), key, input, member: None }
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
        match &self.member {
            Some(member) => member.clone().get_range(self, range).await,
            None => self.store.get_range(&self.key, self.input.stamp(), range).await,
        }
    }

    /// Fails if the file is no longer as it was listed, which a reader may have taken for damage.
    pub(crate) async fn check_unchanged(&self) -> Result<()> {
        let stored = self.member.as_ref().map_or(self, |member| &member.archive);
        stored.get_range(0..stored.size().min(1)).await.map(drop)
    }

    /// Says why an archive is listed as itself, and not as its members.
    pub(crate) async fn check_not_archive(&self) -> Result<()> {
        if !archive::is_archive(&self.name) {
            return Ok(());
        } else if self.member.is_some() {
            return Err(
                Error::refused(format!("{self} is an archive within an archive")).with_help("unpack the outer one")
            );
        }
        blocking::run(self, archive::list).await?;
        Err(Error::transient(format!("{self} changed while it was being listed")))
    }

    /// What stands for the fingerprint of a member that cannot be unpacked. Any other error stays one.
    pub(crate) fn identity_if_damaged(&self, error: Error) -> Result<u128> {
        let member = self.member.as_ref().filter(|_| archive::is_broken_member(&error));
        member.map(|member| (u128::from(self.size()) << 32) | u128::from(member.checksum)).ok_or(error)
    }

    fn local_path(&self) -> Option<PathBuf> {
        Some(self.store.local_path().filter(|_| self.member.is_none())?.join(&self.key))
    }
}

impl fmt::Display for InputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.location())
    }
}
