//! A stored file as a local one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};

use fanfold::store::Store;
use fanfold::{Error, Result};

use crate::target::Checksum;

const CHUNK_BYTES: u64 = 8 << 20;

/// An object is copied to a temporary file, so that memory does not grow with it.
pub(crate) async fn open(store: &Store, key: &str) -> Result<File> {
    let failed = failed(store, key);
    if let Some(root) = store.local_path() {
        return File::open(root.join(key)).map_err(failed);
    }
    let object = store.head(key).await?.ok_or_else(|| failed(io::ErrorKind::NotFound.into()))?;
    let mut copy = tempfile::tempfile().map_err(&failed)?;
    for start in (0..object.size).step_by(CHUNK_BYTES as usize) {
        copy.write_all(&store.get_range(key, &object.stamp, start..object.size.min(start + CHUNK_BYTES)).await?)
            .map_err(&failed)?;
    }
    copy.rewind().map(|()| copy).map_err(failed)
}

pub(crate) async fn checksum_of(store: &Store, key: &str) -> Result<String> {
    let (mut file, mut checksum) = (BufReader::with_capacity(1 << 18, open(store, key).await?), Checksum::default());
    while let chunk @ [_, ..] = file.fill_buf().map_err(failed(store, key))? {
        let length = chunk.len();
        checksum.add(chunk);
        file.consume(length);
    }
    Ok(checksum.finish())
}

fn failed(store: &Store, key: &str) -> impl Fn(io::Error) -> Error + use<> {
    let doing = format!("cannot read {}/{key}", store.location());
    move |cause| Error::io(&doing, cause)
}
