//! The `python` transform.
#![cfg_attr(not(feature = "internal-api"), allow(unreachable_pub))]

mod batches;
mod modules;
mod named;
mod rows;
mod wire;

use std::path::PathBuf;
use std::sync::Arc;

use fanfold::arrow::array::RecordBatch;
use fanfold::arrow::datatypes::SchemaRef;
use fanfold::dag::{Blueprint, Dependence, InputSchemas, OriginsKept, Processor, Transform};
use fanfold::runtime::{Collector, Inputs};
use fanfold::{Result, async_trait};
use serde_json::json;
use tokio::sync::OnceCell;

pub(crate) use self::modules::read_modules;
pub use self::named::Interpreter;
use self::named::Named;
use self::wire::Wire;
#[cfg(feature = "internal-api")]
pub use self::wire::as_json;

/// The reason of a row for which the function raised, as for JavaScript.
const REASON: &str = "script_error";

/// The Python code on the other side, by module name, in the order in which to load it.
pub const MODULES: [(&str, &str); 3] = [
    ("fanfold_frames", include_str!("worker/fanfold_frames.py")),
    ("fanfold_values", include_str!("worker/fanfold_values.py")),
    ("fanfold_mapper", include_str!("worker/fanfold_mapper.py")),
];

/// Calls a Python function for each row, or for each batch. Each task starts `python3`, or what `FANFOLD_PYTHON` names.
///
/// A row for which the function raises is rejected, with the line of the user's code. The module, and those beside it that
/// it imports, are read once and are part of the definition.
///
/// ```
/// use fanfold::Vertex;
/// use fanfold_transform_script::Python;
///
/// let tidy = Vertex::transform("tidy", Python::new("rules:tidy").folder("/srv/orders")).input("raw");
/// ```
#[derive(Clone)]
#[must_use]
pub struct Python {
    named: Named,
    hosted: Option<Arc<dyn Function>>,
    schema: Option<SchemaRef>,
    maps_batches: bool,
    /// A following job is planned for each epoch, and must not pick up a half-edited module.
    loaded: OnceCell<(Arc<dyn Function>, String)>,
}

/// A function, wherever it runs.
#[async_trait]
pub trait Function: Send + Sync {
    /// Makes a `fanfold_mapper.Mapper` from this JSON, for one attempt.
    async fn start(&self, vertex: &str, setup: &str) -> Result<Box<dyn Mapper>>;
}

/// What the function made of a batch, or what it raised.
pub type Mapped = Result<Vec<RecordBatch>, String>;

/// The calls of a `fanfold_mapper.Mapper`. Dropping it ends the one that is under way.
#[async_trait]
pub trait Mapper: Send {
    /// The code that decides the rows.
    fn definition(&self) -> String;

    /// Maps rows, from and to JSON.
    async fn map_rows(&mut self, lines: Vec<u8>) -> Result<Vec<u8>>;

    /// Maps a batch.
    async fn map_batch(&mut self, batch: RecordBatch) -> Result<Mapped>;

    /// Lets it end by itself.
    async fn close(self: Box<Self>) {}
}

impl Python {
    /// `function` is `module:name`. The module is looked for in the [folder](Self::folder), and then as Python does.
    pub fn new(function: impl Into<String>) -> Self {
        let named = Named { function: function.into(), folder: PathBuf::from("."), ..Named::default() };
        Self { named, hosted: None, schema: None, maps_batches: false, loaded: OnceCell::new() }
    }

    #[cfg(feature = "internal-api")]
    pub(crate) fn hosted(function: Arc<dyn Function>) -> Self {
        Self { hosted: Some(function), ..Self::new("") }
    }

    /// Where the module is, and where the function runs. The default is this process's folder.
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.named.folder = folder.into();
        self
    }

    /// Gives the code by file name, such as `rules.py`, in place of the folder's files.
    pub fn modules(mut self, files: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Self {
        self.named.modules = Some(files.into_iter().map(|(path, text)| (path.into(), text.into())).collect());
        self
    }

    /// The columns of the rows that the function returns. The default is the input's.
    pub fn schema(mut self, schema: SchemaRef) -> Self {
        self.schema = Some(schema);
        self
    }

    /// Has the function take a `pyarrow.RecordBatch`, and return anything that exports an Arrow stream.
    pub fn batches(mut self, maps_batches: bool) -> Self {
        self.maps_batches = maps_batches;
        self
    }

    pub(crate) fn interpreter(mut self, interpreter: Interpreter) -> Self {
        self.named.interpreter = interpreter;
        self
    }

    async fn load(&self, setup: &str) -> Result<(Arc<dyn Function>, String)> {
        let function = match &self.hosted {
            Some(function) => function.clone(),
            None => Arc::new(self.named.clone().with_modules_read()?),
        };
        let mapper = function.start(&self.named.function, setup).await?;
        let definition = mapper.definition();
        mapper.close().await;
        Ok((function, definition))
    }
}

#[async_trait]
impl Transform for Python {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        let input = inputs.merged()?;
        let output = self.schema.clone().unwrap_or(input.clone());
        let wires = match self.maps_batches {
            true => None,
            false => Some((
                Wire::of(&input).map_err(|error| error.with_setting("inputs"))?,
                Wire::of(&output).map_err(|error| error.with_setting("schema"))?,
            )),
        };
        let setup = json!(wires.as_ref().map(|(input, output)| [&input.columns, &output.columns])).to_string();
        let loaded = self.loaded.get_or_try_init(|| self.load(&setup)).await;
        let (function, code) = loaded.map_err(|error| error.with_setting("function"))?;
        let columns = self.schema.as_deref().map(fanfold::schema::format).unwrap_or_default();
        Ok(Blueprint::new(RunFunction { function: function.clone(), setup, wires, output: output.clone() })
            .keeps_origins(if self.maps_batches { OriginsKept::Some } else { OriginsKept::All })
            .depends(Dependence::row_by_row())
            .defined_by(format!("{columns}\0{}\0{code}", self.maps_batches))
            .emits(output)
            .rejects())
    }
}

struct RunFunction {
    function: Arc<dyn Function>,
    setup: String,
    /// Of the input and the output, unless it maps batches.
    wires: Option<(Wire, Wire)>,
    output: SchemaRef,
}

#[async_trait]
impl Processor for RunFunction {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        let (mut input, mut started) = (inputs.merged()?, None);
        while let Some(rows) = input.next_rows().await? {
            if rows.is_empty() {
                continue;
            }
            let mapper = match &mut started {
                Some(mapper) => mapper,
                none => none.insert(self.function.start(out.vertex(), &self.setup).await?),
            };
            match &self.wires {
                Some(wires) => rows::map(mapper.as_mut(), &rows, wires, &out).await?,
                None => batches::map(mapper.as_mut(), rows, &self.output, &out).await?,
            }
        }
        if let Some(mapper) = started {
            mapper.close().await;
        }
        Ok(())
    }
}
