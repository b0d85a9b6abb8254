//! A job file or a dict's text, with its variables and what stands in for its parts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use fanfold::{CheckedPart, Place};
use fanfold_jobfile::{Loader, Scope};
use fanfold_source_file::Frame;
use fanfold_transform_script::hosting::python_with;
use pyo3::prelude::*;
use serde_json::json;

use crate::batches::Batches;
use crate::callable::Callable;
use crate::rehearsal::rehearse;
use crate::waiting::Inbox;

/// Each method that takes `hear` calls it with every line of text.
#[pyclass]
pub(crate) struct Job {
    path: PathBuf,
    loader: Loader,
    inbox: Inbox,
}

#[pymethods]
impl Job {
    #[new]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        text: Option<String>,
        variables: BTreeMap<String, String>,
        module_path: Vec<String>,
    ) -> PyResult<Self> {
        let library = py.import("fanfold._engine")?.filename()?.extract()?;
        let loader =
            text.into_iter().fold(Loader::new(crate::registry(py, library, module_path)?), Loader::replace_text);
        Ok(Self {
            path,
            inbox: Inbox::new(),
            loader: variables.into_iter().fold(loader, |loader, (name, value)| loader.variable(name, value)),
        })
    }

    /// Gives the number of rows.
    fn give_frame(&mut self, source: &str, rows: &Bound<'_, PyAny>, is_in_memory: bool, key: &str) -> PyResult<usize> {
        let frame = crate::frame::read(source, rows, is_in_memory)?.key(key);
        let count = frame.rows();
        self.loader = self.loader.clone().replace_source(source, frame.kind());
        Ok(count)
    }

    fn give_no_frame(&mut self, source: &str) {
        self.loader = self.loader.clone().replace_source(source, Frame::absent(source).kind());
    }

    fn give_function(&mut self, transform: &str, function: Py<PyAny>, definition: String) {
        let callable =
            Arc::new(Callable { function: Arc::new(function), definition, caller: self.inbox.caller.clone() });
        self.loader = self.loader.clone().replace_transform(transform, python_with(callable));
    }

    fn command(&self, hear: &Bound<'_, PyAny>, mut words: Vec<OsString>) -> PyResult<()> {
        words.extend(["--".into(), self.path.clone().into()]);
        self.inbox.wait_for(&self.loader, hear, |call| call.command(words))
    }

    /// Gives the rows, and those that were rejected on the way.
    fn preview(&self, hear: &Bound<'_, PyAny>, vertex: String, limit: usize) -> PyResult<(Batches, Batches)> {
        let path = self.path.clone();
        self.inbox.wait_for(&self.loader, hear, move |call| {
            call.read(async |loader| {
                let (file, job) = loader.load(&path, Scope::Vertices).await?;
                let preview = job.preview(&vertex, limit).await.map_err(|error| file.explain(&error))?;
                Ok((preview.rows.into(), preview.rejected.into()))
            })
        })
    }

    /// Gives JSON.
    fn check(&self, hear: &Bound<'_, PyAny>, is_offline: bool) -> PyResult<String> {
        let path = self.path.clone();
        self.inbox.wait_for(&self.loader, hear, move |call| {
            call.read(async |loader| {
                let (file, job) = loader.load(&path, if is_offline { Scope::Shape } else { Scope::Everything }).await?;
                let checked = if is_offline { job.check_offline().await } else { job.check().await };
                let checked = checked.map_err(|error| file.explain(&error))?;
                let scrub = |text: &String| loader.secrets().scrub(text);
                let parts = checked.parts.iter().filter_map(|part| describe(part, &scrub));
                let refusal = checked.refusal.map(|refusal| file.explain(&refusal).to_string());
                let warnings = Vec::from_iter(file.warnings.iter().chain(&checked.warnings).map(scrub));
                Ok(json!({ "parts": Vec::from_iter(parts), "warnings": warnings, "refusal": refusal }).to_string())
            })
        })
    }

    /// Gives each output's rows, and the rejected ones.
    fn rehearse(&self, hear: &Bound<'_, PyAny>) -> PyResult<(Vec<(String, Batches)>, Batches)> {
        let path = self.path.clone();
        self.inbox.wait_for(&self.loader, hear, move |call| call.read(async |loader| rehearse(loader, &path).await))
    }

    fn leftovers(&self, hear: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
        let path = self.path.clone();
        self.inbox.wait_for(&self.loader, hear, move |call| {
            call.read(async |loader| Ok(loader.load(&path, Scope::Journal).await?.1.leftovers().await?))
        })
    }

    fn database_files(&self, hear: &Bound<'_, PyAny>) -> PyResult<Vec<PathBuf>> {
        let path = self.path.clone();
        self.inbox.wait_for(&self.loader, hear, move |call| {
            let load = async |loader: &Loader| loader.load(&path, Scope::Journal).await;
            call.read(async |loader| Ok(load(loader).await.map(|(file, _)| file.database_files()).unwrap_or_default()))
        })
    }
}

fn describe(part: &CheckedPart, scrub: &dyn Fn(&String) -> String) -> Option<serde_json::Value> {
    let (role, name) = match &part.place {
        Place::Source(name) => ("source", name),
        Place::Transform(name) => ("transform", name),
        Place::Output(name) => ("output", name),
        _ => return None,
    };
    let (schema, notes) =
        (part.schema.as_deref().map(fanfold::schema::format), Vec::from_iter(part.notes.iter().map(scrub)));
    Some(json!({ "role": role, "name": name, "schema": schema, "notes": notes }))
}
