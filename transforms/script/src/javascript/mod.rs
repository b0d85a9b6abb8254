//! The `javascript` transform.

mod columns;
mod emitted;
mod engine;
mod exact;
mod supervisor;
mod tokens;
mod values;
mod volatility;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fanfold::arrow::datatypes::SchemaRef;
use fanfold::dag::{Blueprint, Dependence, InputSchemas, Processor, Transform};
use fanfold::runtime::{Collector, Inputs};
use fanfold::{Error, Result, async_trait};
use tokio::sync::OnceCell;

use self::columns::Columns;
use self::engine::Script;
use self::supervisor::Supervisor;

/// Calls a script's `transform(row, emit)` for each row. The script can reach no file and no network.
///
/// A row for which it throws, or passes a limit, is rejected, and what it had emitted for that row is discarded.
///
/// ```
/// use fanfold::Vertex;
/// use fanfold_transform_script::JavaScript;
///
/// let script = "function transform(row, emit) { if (row.amount > 100) emit(row, 'large'); else emit(row); }";
/// let sizes = Vertex::transform("sizes", JavaScript::new(script).ports(["large"])).input("raw");
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct JavaScript {
    code: Code,
    schema: Option<SchemaRef>,
    ports: Vec<String>,
    time_limit: Duration,
    memory_limit: usize,
}

#[derive(Debug, Clone)]
enum Code {
    Text(String),
    /// With its text, once read. A following job is planned for each epoch, and must not pick up a half-edited script.
    File(PathBuf, OnceCell<String>),
}

impl JavaScript {
    /// A script given as text.
    pub fn new(script: impl Into<String>) -> Self {
        Self::of(Code::Text(script.into()))
    }

    /// A script that is read from a file when the job is first planned.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::of(Code::File(path.into(), OnceCell::new()))
    }

    fn of(code: Code) -> Self {
        Self { code, schema: None, ports: Vec::new(), time_limit: Duration::from_secs(3), memory_limit: 256 << 20 }
    }

    /// The columns of the emitted rows, on every port. The default is the input's.
    pub fn schema(mut self, schema: SchemaRef) -> Self {
        self.schema = Some(schema);
        self
    }

    /// The ports that `emit(row, port)` may name.
    pub fn ports<S: Into<String>>(mut self, ports: impl IntoIterator<Item = S>) -> Self {
        self.ports = ports.into_iter().map(Into::into).collect();
        self
    }

    /// How long one row may take. The default is 3 seconds.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = limit;
        self
    }

    /// How many bytes the script may hold in each task, and may emit for one row. The default is 256 MiB.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = bytes.max(1 << 20);
        self
    }

    fn port_mistakes(&self) -> impl Iterator<Item = Error> {
        let reserved = self.ports.iter().filter(|port| ["", "rejected"].contains(&port.as_str()));
        reserved.map(|port| {
            Error::invalid(format!("a port cannot be named `{port}`"))
                .with_help("choose another name; to reject a row, throw an error")
                .with_setting("ports")
        })
    }

    async fn load(&self, input: &SchemaRef, output: &SchemaRef) -> Result<Arc<Script>> {
        let (text, setting) = match &self.code {
            Code::Text(text) => (text.clone(), "script"),
            Code::File(path, text) => {
                let unreadable =
                    |cause| Error::io(format!("cannot read {}", path.display()), cause).with_setting("file");
                (text.get_or_try_init(|| tokio::fs::read_to_string(path)).await.map_err(unreadable)?.clone(), "file")
            }
        };
        let script = Arc::new(Script {
            text,
            input: Columns::of(input).map_err(|error| error.with_setting("inputs"))?,
            output: Columns::of(output).map_err(|error| error.with_setting("schema"))?,
            ports: self.ports.clone(),
            time_limit: self.time_limit,
            memory_limit: self.memory_limit,
        });
        Supervisor::check(script.clone()).await.map_err(|error| error.with_setting(setting))?;
        Ok(script)
    }
}

#[async_trait]
impl Transform for JavaScript {
    async fn plan(&self, inputs: &InputSchemas) -> Result<Blueprint> {
        let input = inputs.merged()?;
        let output = self.schema.as_ref().unwrap_or(&input);
        let script = self.load(&input, output).await;
        Error::all(script.as_ref().err().cloned().into_iter().chain(self.port_mistakes()))?;
        let script = script?;
        let columns = self.schema.as_deref().map(fanfold::schema::format).unwrap_or_default();
        let definition = format!("{columns}\0{}", script.text);
        let volatility = volatility::of_script(&script.text, inputs.volatility());
        let blueprint = Blueprint::new(RunScript(script))
            .volatility(volatility)
            .depends(Dependence::row_by_row())
            .defined_by(definition)
            .emits(output.clone())
            .rejects();
        Ok(self.ports.iter().fold(blueprint, |so_far, port| so_far.port(port, output.clone())))
    }
}

struct RunScript(Arc<Script>);

#[async_trait]
impl Processor for RunScript {
    async fn run(&self, inputs: Inputs, out: Collector) -> Result<()> {
        let mut input = inputs.merged()?;
        let (sender, mut engine) = Supervisor::start(self.0.clone())?;
        let feed = async move {
            // An engine that has stopped says why through its results.
            while let Some(rows) = input.next_rows().await?
                && sender.send(rows).await.is_ok()
            {}
            Ok(())
        };
        let drain = async {
            while let Some(results) = engine.next().await? {
                out.reject_rows(&results.input, results.rejections).await?;
                if results.dropped > 0 {
                    out.count("dropped", results.dropped);
                }
                let mut ports = results.ports.into_iter();
                if let Some(main) = ports.next() {
                    out.emit(main).await?;
                }
                for (port, rows) in self.0.ports.iter().zip(ports) {
                    out.emit_to(port, rows).await?;
                }
            }
            Ok(())
        };
        futures::future::try_join(feed, drain).await.map(drop)
    }
}
