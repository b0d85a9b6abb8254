//! A [`Store`] as the kernel's engine wants it, so that a table is reached with the same clients as all else.

use std::fmt;

use bytes::Bytes;
use fanfold::async_trait;
use fanfold::store::{ObjectInfo, Put, Store};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetRange, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, UploadPart,
};

/// The folder in which the kernel is told that the table lies.
pub(crate) const ROOT: &str = "table/";

#[derive(Debug, Clone)]
pub(crate) struct Objects(pub(crate) Store);

/// A checkpoint, which must appear whole.
#[derive(Debug)]
struct Gathered(Objects, Path, Vec<Bytes>);

#[async_trait]
impl ObjectStore for Objects {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let (key, bytes) = (key_of(path)?, Bytes::from(payload));
        if options.mode == PutMode::Overwrite {
            self.0.put(key, bytes).await.map_err(failed)?;
        } else if self.0.put_if_absent(key, bytes).await.map_err(failed)? == Put::AlreadyExists {
            return Err(Error::AlreadyExists { path: path.to_string(), source: "it is there".into() });
        }
        Ok(PutResult { e_tag: None, version: None, extensions: Default::default() })
    }

    async fn put_multipart_opts(&self, path: &Path, _: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        Ok(Box::new(Gathered(self.clone(), path.clone(), Vec::new())))
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let (store, key) = (&self.0, key_of(path)?);
        let missing = || Error::NotFound { path: path.to_string(), source: "it is missing".into() };
        let sized = |size| ObjectMeta {
            location: path.clone(),
            last_modified: Default::default(),
            size,
            e_tag: None,
            version: None,
        };
        let (meta, start, bytes) = match options.range {
            None if !options.head => {
                let bytes = store.get(key).await.map_err(failed)?.ok_or_else(missing)?;
                (sized(bytes.len() as u64), 0, bytes)
            }
            // A table's files never change, so a server need not be asked for the stamp.
            Some(GetRange::Bounded(range)) if store.local_path().is_none() => {
                (sized(range.end), range.start, store.get_range(key, "", range).await.map_err(failed)?)
            }
            range => {
                let file = store.head(key).await.map_err(failed)?.ok_or_else(missing)?;
                let range = range.map_or(Ok(0..0), |range| range.as_range(file.size)).map_err(failed)?;
                let bytes = store.get_range(key, &file.stamp, range.clone()).await.map_err(failed)?;
                (describe(path.clone(), &file), range.start, bytes)
            }
        };
        let (range, payload) =
            (start..start + bytes.len() as u64, GetResultPayload::Stream(stream::iter([Ok(bytes)]).boxed()));
        Ok(GetResult { payload, meta, range, attributes: Default::default(), extensions: Default::default() })
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        paths.map(|_| Err(unused("delete"))).boxed()
    }

    fn list(&self, folder: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.list_with_offset(folder, &Path::default())
    }

    // The kernel lists only the log's own folder.
    fn list_with_offset(&self, folder: Option<&Path>, after: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, folder) = (self.0.clone(), folder.cloned().unwrap_or_default());
        let after = after.as_ref().strip_prefix(&format!("{folder}/")).unwrap_or_default().to_owned();
        let listing = async move {
            let files = store.child(key_of(&folder)?).list_after(&after).await.map_err(failed)?;
            Result::<_>::Ok(
                stream::iter(files)
                    .map(move |file| Ok(describe(Path::parse(format!("{folder}/{}", file.key))?, &file))),
            )
        };
        stream::once(listing).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        Err(unused("list"))
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        Err(unused("copy"))
    }
}

#[async_trait]
impl MultipartUpload for Gathered {
    fn put_part(&mut self, part: PutPayload) -> UploadPart {
        self.2.extend(part);
        Box::pin(async { Ok(()) })
    }

    async fn complete(&mut self) -> Result<PutResult> {
        self.0.put(&self.1, self.2.drain(..).collect()).await
    }

    async fn abort(&mut self) -> Result<()> {
        Ok(())
    }
}

impl fmt::Display for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.location())
    }
}

fn key_of(path: &Path) -> Result<&str> {
    path.as_ref().strip_prefix(ROOT).ok_or_else(|| failed(outside(path.as_ref())))
}

pub(crate) fn outside(path: &str) -> fanfold::Error {
    // A URL may end in a signature.
    let path = path.split('?').next().unwrap_or_default();
    fanfold::Error::refused(format!("the table's log names {path}, which lies outside its folder"))
        .with_help("make a deep clone of the table")
}

fn describe(location: Path, file: &ObjectInfo) -> ObjectMeta {
    ObjectMeta { location, last_modified: file.modified.into(), size: file.size, e_tag: None, version: None }
}

fn failed(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::Generic { store: "fanfold", source: Box::new(cause) }
}

fn unused(operation: &str) -> Error {
    Error::NotImplemented { operation: operation.to_owned(), implementer: "fanfold".to_owned() }
}
