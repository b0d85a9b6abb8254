//! Reads a data frame, on the calling thread: a stream may be bound to it, and DuckDB allows only one to be open.

use arrow_pyarrow::FromPyArrow;
use fanfold::arrow::array::{RecordBatchIterator, RecordBatchReader};
use fanfold::arrow::error::ArrowError;
use fanfold::arrow::ffi_stream::RecordBatchStreamReader;
use fanfold_source_file::Frame;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::callable::worker_module;

pub(crate) fn read(source: &str, rows: &Bound<'_, PyAny>, is_in_memory: bool) -> PyResult<Frame> {
    let exportable = worker_module(rows.py(), "fanfold_frames")?.call_method1("exportable", (rows,))?;
    let (stream, mut interruption) = (RecordBatchStreamReader::from_pyarrow_bound(&exportable)?, None);
    let frame = rows.py().detach(|| {
        let schema = stream.schema();
        let batches = stream.map(|batch| {
            interruption = Python::attach(|py| py.check_signals()).err();
            if interruption.is_some() { Err(ArrowError::ComputeError("interrupted".to_owned())) } else { batch }
        });
        Frame::read(source, RecordBatchIterator::new(batches, schema), is_in_memory)
    });
    interruption.map_or_else(|| frame.map_err(|error| PyValueError::new_err(error.to_string())), Err)
}
