//! A function of Arrow batches.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Declared, Function};
use crate::Result;
use crate::collector::Collector;
use crate::dag::{Blueprint, InputSchemas, Processor};
use crate::input::Inputs;
use crate::rows::Rows;

/// Works on a task's rows a batch at a time. Implement its methods as `async fn`, and pass it to [`batches`].
///
/// It runs on the task's own thread, so it may compute and block. An error or a panic fails the attempt.
pub trait BatchFunction: Send + 'static {
    /// Declares ports and outputs, and checks the settings, before any row is read. By default there is a main port
    /// with the input's schema.
    fn declare(&self, inputs: &InputSchemas, vertex: Blueprint) -> Result<Blueprint> {
        Ok(vertex.emits(inputs.merged()?))
    }

    /// The inputs that every task gets whole, in [`start`](Self::start), such as the small side of a join.
    fn side_inputs(&self) -> Vec<String> {
        Vec::new()
    }

    /// Called before the first batch.
    fn start(&mut self, _side_inputs: Inputs, _out: &Collector) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Called for each batch. Over a [grouped](crate::dag::Edge::grouped) edge, a batch holds one key only.
    fn call(&mut self, rows: Rows, out: &Collector) -> impl Future<Output = Result<()>> + Send;

    /// Called after the last batch of each key of a grouped edge.
    fn end_group(&mut self, _out: &Collector) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Called after the last batch, even in a task that had none.
    fn finish(&mut self, _out: &Collector) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// A vertex that runs a [`BatchFunction`]. `make` is called once for each attempt, and when the DAG is checked.
pub fn batches<F: BatchFunction>(make: impl Fn() -> F + Send + Sync + 'static) -> Function {
    let make: Arc<dyn Fn() -> F + Send + Sync> = Arc::new(make);
    Function::new(move |inputs| {
        let (function, vertex) = (make(), Blueprint::new(Runner(make.clone())));
        Declared::of_batches(vertex, inputs, function.side_inputs(), |inputs, vertex| function.declare(inputs, vertex))
    })
}

struct Runner<F>(Arc<dyn Fn() -> F + Send + Sync>);

#[async_trait]
impl<F: BatchFunction> Processor for Runner<F> {
    async fn run(&self, mut inputs: Inputs, out: Collector) -> Result<()> {
        let mut function = self.0();
        let side_inputs = inputs.split_off(&function.side_inputs());
        function.start(side_inputs, &out).await?;
        let mut input = inputs.merged()?;
        if input.group_cutter()?.is_some() {
            while let Some(mut group) = input.next_group().await? {
                while let Some(rows) = group.next_rows().await? {
                    function.call(rows, &out).await?;
                }
                function.end_group(&out).await?;
            }
        } else {
            while let Some(rows) = input.next_rows().await? {
                function.call(rows, &out).await?;
            }
        }
        function.finish(&out).await
    }
}
