//! Batches on disk, as Arrow IPC in files that have no name, so that not even a killed process leaves one.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;

use crate::host::lock;
use crate::rows::Rows;
use crate::store::create_private_folders;
use crate::{Error, Result};

/// A run's folder for spilling, made when it is first needed and removed on drop.
///
/// It lies in a local journal's staging, where recovery finds it, and which unlike the temporary folder is rarely
/// held in memory.
pub(crate) struct SpillFolder(PathBuf);

impl SpillFolder {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(path)
    }

    /// For an executor, on whose machine other attempts of the run come and go.
    pub(crate) fn for_attempt(id: &str) -> Self {
        Self(std::env::temp_dir().join(format!("fanfold-spill-{id}")))
    }

    pub(crate) fn path(&self) -> Result<PathBuf> {
        create_private_folders(&self.0).map_err(|cause| failed(&self.0, cause))?;
        Ok(self.0.clone())
    }

    pub(crate) fn file(&self) -> Result<SpillFile> {
        let folder = self.path()?;
        let file = tempfile::tempfile_in(&folder).map_err(|cause| failed(&folder, cause))?;
        Ok(SpillFile(Arc::new((Mutex::new(file), folder))))
    }
}

impl Drop for SpillFolder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[derive(Clone)]
pub(crate) struct SpillFile(Arc<(Mutex<File>, PathBuf)>);

pub(crate) struct Spilled {
    file: SpillFile,
    offset: u64,
    length: usize,
}

impl SpillFile {
    pub(crate) fn append(&self, rows: &Rows) -> Result<Spilled> {
        let bytes = encode_rows(rows)?;
        let offset = self.with_file(|file| {
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(&bytes).map(|()| offset)
        })?;
        Ok(Spilled { file: self.clone(), offset, length: bytes.len() })
    }

    fn with_file<T>(&self, work: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let (file, folder) = &*self.0;
        work(&mut lock(file)).map_err(|cause| failed(folder, cause))
    }
}

impl Spilled {
    pub(crate) fn load(&self, schema: &SchemaRef) -> Result<Rows> {
        decode_rows(self.bytes()?, schema)
    }

    pub(crate) fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.length];
        self.file
            .with_file(|file| file.seek(SeekFrom::Start(self.offset)).and_then(|_| file.read_exact(&mut bytes)))?;
        Ok(bytes)
    }
}

/// Each batch is a stream of its own, so that it can be read alone.
pub(crate) fn encode_rows(rows: &Rows) -> Result<Vec<u8>> {
    let batch = rows.pack()?;
    let mut writer = StreamWriter::try_new(Vec::with_capacity(rows.footprint()), batch.schema_ref())?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?)
}

pub(crate) fn decode_rows(bytes: Vec<u8>, schema: &SchemaRef) -> Result<Rows> {
    let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(bytes))?;
    Rows::unpack(&batch.ok_or_else(|| Error::transient("a spilled batch is missing"))?, schema)
}

fn failed(folder: &Path, cause: io::Error) -> Error {
    Error::io(format!("cannot spill rows to {}", folder.display()), cause)
}
