//! Rows on their way to Python.

use fanfold::arrow::array::{RecordBatch, RecordBatchIterator};
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::arrow::ffi_stream::FFI_ArrowArrayStream;
use fanfold::arrow::util::display::array_value_to_string;
use fanfold::schema::column_type;
use fanfold_transform_script::hosting::as_json;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyList};

use crate::callable::worker_module;

/// Exports an Arrow stream, as often as it is asked to.
#[pyclass(frozen)]
pub(crate) struct Batches {
    pub(crate) schema: SchemaRef,
    pub(crate) batches: Vec<RecordBatch>,
}

impl From<RecordBatch> for Batches {
    fn from(batch: RecordBatch) -> Self {
        Self { schema: batch.schema(), batches: vec![batch] }
    }
}

#[pymethods]
impl Batches {
    /// The protocol lets a producer pass over the schema that is asked for.
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        drop(requested_schema);
        let reader = RecordBatchIterator::new(self.batches.clone().into_iter().map(Ok), self.schema.clone());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }

    fn __len__(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Each one's name and type.
    fn columns(&self) -> Vec<(String, String)> {
        self.schema.fields().iter().map(|field| (field.name().clone(), column_type(field))).collect()
    }

    /// The first rows, as they are shown.
    fn texts(&self, limit: usize) -> Vec<Vec<Option<String>>> {
        let row = |batch: &RecordBatch, row| {
            let cells = batch.columns().iter().map(|column| column.is_valid(row).then_some(column));
            cells.map(|column| array_value_to_string(column?, row).ok()).collect()
        };
        self.batches
            .iter()
            .flat_map(|batch| (0..batch.num_rows()).map(move |index| row(batch, index)))
            .take(limit)
            .collect()
    }

    fn dicts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let (all, values) = (PyList::empty(py), worker_module(py, "fanfold_values")?);
        for batch in &self.batches {
            let (columns, lines) = as_json(batch).map_err(|error| PyValueError::new_err(error.to_string()))?;
            let columns = py.import("json")?.call_method1("loads", (columns,))?;
            let (rows, misfits): (Bound<'_, PyAny>, std::collections::BTreeMap<usize, (String, String)>) =
                values.call_method1("read_rows", (columns, PyBytes::new(py, &lines)))?.extract()?;
            if let Some((column, message)) = misfits.into_values().next() {
                return Err(PyValueError::new_err(format!("column `{column}`: {message}")));
            }
            all.call_method1("extend", (rows,))?;
        }
        Ok(all)
    }
}
