//! A function that is given as an object, and so runs on the thread that called the job.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Arc;

use arrow_pyarrow::FromPyArrow;
use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::ffi_stream::RecordBatchStreamReader;
use fanfold::{ErrorKind, Result, async_trait};
use fanfold_transform_script::hosting::{Function, MODULES, Mapped, Mapper};
use pyo3::exceptions::{PyImportError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyBytes;

use crate::batches::Batches;
use crate::waiting::Caller;

pub(crate) struct Callable {
    pub(crate) function: Arc<Py<PyAny>>,
    pub(crate) definition: String,
    pub(crate) caller: Caller,
}

struct Running {
    mapper: Arc<Py<PyAny>>,
    /// Makes a `pyarrow.RecordBatchReader`, if the function maps batches and pyarrow is installed.
    open_stream: Option<Arc<Py<PyAny>>>,
    definition: String,
    caller: Caller,
}

pub(crate) fn worker_module<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyModule>> {
    static LOADED: PyOnceLock<BTreeMap<&str, Py<PyModule>>> = PyOnceLock::new();
    let load = |(name, code): (&'static str, &str)| {
        let (code, file) = (CString::new(code)?, CString::new(name)?);
        Ok((name, PyModule::from_code(py, &code, &file, &file)?.unbind()))
    };
    let loaded = LOADED.get_or_try_init(py, || MODULES.into_iter().map(load).collect::<PyResult<_>>())?;
    loaded.get(name).map(|module| module.bind(py).clone()).ok_or_else(|| PyImportError::new_err(name.to_owned()))
}

#[async_trait]
impl Function for Callable {
    async fn start(&self, _: &str, setup: &str) -> Result<Box<dyn Mapper>> {
        let (function, setup, definition) = (self.function.clone(), setup.to_owned(), self.definition.clone());
        let caller = self.caller.clone();
        let start = move |py: Python<'_>| {
            let mapper = worker_module(py, "fanfold_mapper")?.call_method1("Mapper", (function.bind(py), &setup))?;
            let pyarrow = (setup == "null").then(|| py.import("pyarrow").ok()).flatten();
            let open_stream = pyarrow.map(|pyarrow| pyarrow.getattr("RecordBatchReader")?.getattr("from_stream"));
            let open_stream = open_stream.transpose()?.map(|open| Arc::new(open.unbind()));
            Ok(Running { mapper: Arc::new(mapper.unbind()), open_stream, definition, caller })
        };
        Ok(Box::new(self.caller.run(ErrorKind::Invalid, start).await?))
    }
}

#[async_trait]
impl Mapper for Running {
    fn definition(&self) -> String {
        self.definition.clone()
    }

    async fn map_rows(&mut self, lines: Vec<u8>) -> Result<Vec<u8>> {
        let mapper = self.mapper.clone();
        let map = move |py: Python<'_>| {
            Ok(mapper.bind(py).call_method1("map_rows", (PyBytes::new(py, &lines),))?.extract::<&[u8]>()?.to_vec())
        };
        self.caller.run(ErrorKind::Data, map).await
    }

    async fn map_batch(&mut self, batch: RecordBatch) -> Result<Mapped> {
        let (mapper, open_stream) = (self.mapper.clone(), self.open_stream.clone());
        self.caller
            .run(ErrorKind::Data, move |py| {
                let mut given = Bound::new(py, Batches::from(batch))?.into_any();
                if let Some(open_stream) = open_stream {
                    given = open_stream.bind(py).call1((given,))?.call_method0("read_next_batch")?;
                }
                let result = mapper.bind(py).call_method1("map_batch", (given,))?;
                if let Ok(message) = result.extract::<Option<String>>() {
                    return Ok(message.map_or(Ok(Vec::new()), Err));
                }
                let unreadable =
                    |cause: String| PyValueError::new_err(format!("cannot read what the function returned: {cause}"));
                let stream = RecordBatchStreamReader::from_pyarrow_bound(&result)
                    .map_err(|cause| unreadable(cause.to_string()))?;
                // A lazy result may need the GIL on threads of its own.
                py.detach(|| stream.collect::<Result<Vec<_>, _>>())
                    .map(Ok)
                    .map_err(|cause| unreadable(cause.to_string()))
            })
            .await
    }
}
