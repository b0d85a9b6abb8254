//! Takes the place of a part that cannot be built, so that the rest of the job can still be checked.

use fanfold::arrow::datatypes::SchemaRef;
use fanfold::dag::{Blueprint, InputSchemas, Transform};
use fanfold::output::{
    Destination, JobContext, OutputCommitter, OutputFormat, Plan, Receipt, RecordWriter, SinkId, TaskContext,
};
use fanfold::runtime::Collector;
use fanfold::source::{Discovery, Source, Split};
use fanfold::{Error, Result, async_trait};

/// A vertex whose settings need a variable that is not set, or a source with a mistake. An offline check passes
/// over it, and over what reads it unless its schema is declared.
pub(crate) struct PlaceholderSource(pub(crate) Option<SchemaRef>);

/// A transform with a mistake. Its inputs are checked, and what reads it is passed over.
pub(crate) struct InvalidTransform;

/// An output with a mistake, or whose settings need a variable that is not set. Only its inputs are checked.
pub(crate) struct PlaceholderOutput;

#[derive(Debug, thiserror::Error)]
#[error("it has a mistake")]
struct Marker;

/// Whether an error only says again that a transform has a mistake.
pub(crate) fn is_marker(error: &Error) -> bool {
    error.cause().is_some_and(|cause| cause.is::<Marker>())
}

#[async_trait]
impl Source for PlaceholderSource {
    fn declared_schema(&self) -> Option<SchemaRef> {
        self.0.clone()
    }

    fn is_remote(&self) -> bool {
        true
    }

    async fn discover(&self) -> Result<Discovery> {
        Err(needs_variable())
    }

    async fn read(&self, _: &Split, _: &Collector) -> Result<()> {
        Err(needs_variable())
    }
}

#[async_trait]
impl Transform for InvalidTransform {
    async fn plan(&self, _: &InputSchemas) -> Result<Blueprint> {
        Err(Error::invalid("it cannot be planned").because(Marker))
    }
}

#[async_trait]
impl OutputFormat for PlaceholderOutput {
    fn sink(&self) -> SinkId {
        SinkId::new("unknown", 0)
    }

    async fn destination(&self, _: &str, _: &SchemaRef) -> Result<Destination> {
        Err(needs_variable())
    }

    async fn record_writer(&self, _: &TaskContext) -> Result<Box<dyn RecordWriter>> {
        Err(needs_variable())
    }

    fn committer(&self) -> Box<dyn OutputCommitter> {
        Box::new(Self)
    }
}

#[async_trait]
impl OutputCommitter for PlaceholderOutput {
    async fn prepare_job(&mut self, _: &JobContext, _: &[Receipt]) -> Result<Plan> {
        Err(needs_variable())
    }

    async fn commit_job(&mut self, _: &JobContext, _: &Plan) -> Result<()> {
        Err(needs_variable())
    }

    async fn abort_job(&mut self, _: &JobContext) -> Result<()> {
        Err(needs_variable())
    }
}

fn needs_variable() -> Error {
    Error::invalid("its settings need a variable that is not set").with_help("set its variables")
}
